#include "io/version.h"

#include "io/network.h"

/* File times come from a clock that ticks, as slowly as every two seconds where they are whole. */
static bool changed_within(const os_version *file, int64_t ticks) {
  int64_t coarseness = file->changed % OS_SECOND ? 0 : 2 * OS_SECOND;
  return os_wall_ns() - file->changed <= coarseness + ticks * 10000000;
}

/* A file changed during this tick could change again and keep its times. That needs the two to be
 * equal, since a later write sets both. */
bool may_change_unseen(const os_version *file) {
  return file->modified == file->changed && changed_within(file, 1);
}

/* Stricter, because an unknown version costs a cached chunk only a comparison of its bytes. A
 * file server sets the times by its own clock, which may be minutes behind ours. */
object_version version_of_file(const os_version *file) {
  int64_t ticks = network_was_met() ? 30000 : 10;
  return (object_version){!changed_within(file, ticks),
                          {file->identity.device, file->identity.number, file->size,
                           (uint64_t)file->modified, (uint64_t)file->changed}};
}

/* tensorstore knows a version of a file by its device, inode and mtime. Inodes are reused, and an
 * append keeps its own, so the mtime has to rise, however coarsely it is stored. */
bool advance_mtime(os_file fd, int64_t shown, os_info *stored) {
  for (int64_t step = 1; step < 10 * OS_SECOND && shown < INT64_MAX - step; step *= 2) {
    int64_t now = os_wall_ns();
    if (!os_set_modified(fd, MAX(now, shown + step)) || !os_examine(fd, stored)) return false;
    if (stored->version.modified > shown) return true;
  }
  return false;
}
