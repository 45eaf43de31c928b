/* Creating a small file without its lock, which would cost more than the file itself.
 *
 * The bytes go into a nameless file, which link() then publishes only if the name is free. The one
 * danger is a writer who holds the lock, saw no file, and renames its own over ours. So afterwards
 * we check that nobody holds the lock, and then that the name is still ours. If either fails, the
 * write is simply done again under the lock. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "publish.h"

#ifdef O_TMPFILE
static bool is_unlocked(const char *path) {
  char name[4096];
  return (size_t)snprintf(name, sizeof name, "%s" LOCK_SUFFIX, path) < sizeof name &&
         path_is_missing(name);
}

int create_begin(const char *path) {
  if (!path_is_missing(path) || !is_unlocked(path)) return -1;
  char *parent AUTO_FREE = parent_of(path);
  return parent ? open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

shard_status create_commit(target *self, int fd, const char *path, bytes data, shard_error *error) {
  sink out = {.call = self->old.call, .fd = fd};
  TRY(sink_write(&out, data, error));
  TRY(sink_flush(&out, error));
  TRY(check_guard(self->old.call, error));
  char own_name[32];
  snprintf(own_name, sizeof own_name, "/proc/self/fd/%d", fd);
  struct stat own, named;
  if (advance_mtime(fd, 0, &own) &&
      linkat(AT_FDCWD, own_name, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 && is_unlocked(path) &&
      lstat(path, &named) == 0 && named.st_ino == own.st_ino)
    *self->result = (shard_result){.outcome = SHARD_REWRITTEN, .size = data.size};
  return SHARD_OK;
}

#else
int create_begin(const char *path) {
  (void)path;
  return -1;
}

shard_status create_commit(target *self, int fd, const char *path, bytes data, shard_error *error) {
  (void)self, (void)fd, (void)path, (void)data, (void)error;
  return SHARD_OK;
}
#endif
