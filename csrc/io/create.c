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

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "io/guard.h"
#include "io/publish.h"

bool creation_stands(const creation *made, const char *path) {
  char lock[PATH_MAX];
  struct stat named;
  return (size_t)snprintf(lock, sizeof lock, "%s" LOCK_SUFFIX, path) < sizeof lock &&
         path_is_missing(lock) && lstat(path, &named) == 0 && named.st_ino == made->inode &&
         nanoseconds(named.st_mtim) == made->mtime;
}

#ifdef O_TMPFILE
int create_begin(const char *path) {
  char *parent AUTO_FREE = parent_of(path);
  return parent ? open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

static bool give_name(int fd, const char *path) {
  if (linkat(fd, "", AT_FDCWD, path, AT_EMPTY_PATH) == 0) return true;
  if (errno != ENOENT) return false; /* which is how Linux before 6.10 refuses all but root */
  char own_name[32];
  snprintf(own_name, sizeof own_name, "/proc/self/fd/%d", fd);
  return linkat(AT_FDCWD, own_name, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

shard_status create_commit(call *in, int fd, const char *path, bytes data, creation *made,
                           shard_error *error) {
  sink out = {.call = in, .fd = fd};
  TRY(sink_write(&out, data, error));
  TRY(sink_flush(&out, error));
  TRY(guard_write(in, error));
  struct stat own;
  /* Once closed, the inode may be reused. Whole seconds would not tell the two files apart. */
  if (advance_mtime(fd, 0, &own) && own.st_mtim.tv_nsec && give_name(fd, path))
    *made = (creation){own.st_ino, nanoseconds(own.st_mtim), data.size};
  return SHARD_OK;
}

#else
int create_begin(const char *path) {
  (void)path;
  return -1;
}

shard_status create_commit(call *in, int fd, const char *path, bytes data, creation *made,
                           shard_error *error) {
  (void)in, (void)fd, (void)path, (void)data, (void)made, (void)error;
  return SHARD_OK;
}
#endif
