/* Creating a small file without its lock, which would cost more than the file itself.
 *
 * The bytes go into a nameless file, which link() then publishes only if the name is free. The one
 * danger is a writer who holds the lock, saw no file, and renames its own over ours. So afterwards
 * we check that nobody holds the lock, and then that the name is still ours. If either fails, the
 * write is simply done again under the lock.
 *
 * Looking for a missing name waits for every link() in its folder, and delays the next. So all
 * files of a call are created first, and checked after. */
#include "io/create.h"

#include "io/guard.h"
#include "io/network.h"
#include "io/path.h"
#include "io/sink.h"

bool creation_stands(const creation *made, const char *path) {
  char lock[OS_PATH_BYTES];
  os_info named;
  return name_companion(lock, path, LOCK_SUFFIX) && path_is_missing(lock) &&
         os_examine_name(path, &named) && named.version.identity.number == made->number &&
         named.version.modified == made->mtime;
}

os_file create_begin(const char *path) {
  char *parent AUTO_FREE = parent_of(path);
  return parent ? os_create_nameless(parent) : -1;
}

shard_status create_commit(call *in, os_file fd, const char *path, bytes data, creation *made,
                           shard_error *error) {
  sink out = {.call = in, .fd = fd};
  TRY(sink_write(&out, data, error));
  TRY(sink_flush(&out, error));
  TRY(guard_write(in, error));
  os_info own;
  /* Once closed, the inode may be reused. Whole seconds would not tell the two files apart. */
  if (advance_mtime(fd, 0, &own) && own.version.modified % OS_SECOND && os_give_name(fd, path))
    *made = (creation){own.version.identity.number, own.version.modified, data.size};
  return SHARD_OK;
}
