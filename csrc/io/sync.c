#include "io/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/path.h"

#ifdef SYNC_FILE_RANGE_WRITE
void write_back_start(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }

/* A failed write is reported only once, so the sync would not repeat what this finds. */
shard_status write_back_wait(int fd, shard_error *error) {
  if (sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) == 0) return SHARD_OK;
  bool is_unsupported = errno == ENOSYS || errno == EINVAL || errno == EPERM || errno == ENOTSUP;
  return is_unsupported || errno == EINTR ? SHARD_OK : fail_os(error, errno, "sync it");
}
#else
void write_back_start(int fd) { (void)fd; }

shard_status write_back_wait(int fd, shard_error *error) {
  (void)fd, (void)error;
  return SHARD_OK;
}
#endif

/* Returns 0 or an errno. */
static int sync_descriptor(int fd) {
#ifdef F_FULLFSYNC
  if (fcntl(fd, F_FULLFSYNC) == 0) return 0;
#endif
  while (fsync(fd))
    if (errno != EINTR) return errno;
  return 0;
}

shard_status sync_file(int fd, shard_error *error) {
  int cause = sync_descriptor(fd);
  return cause ? fail_os(error, cause, "sync it") : SHARD_OK;
}

static shard_status sync_folder(const char *path, shard_error *error) {
  int fd;
  while ((fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
    if (errno != EINTR) return fail_os(error, errno, "open its directory");
  int cause = sync_descriptor(fd);
  close(fd);
  /* EINVAL comes from file systems that have no way to sync a folder, such as SMB. */
  return cause && cause != EINVAL ? fail_os(error, cause, "sync its directory") : SHARD_OK;
}

shard_status sync_parent(const char *path, shard_error *error) {
  char *parent AUTO_FREE = parent_of(path);
  return parent ? sync_folder(parent, error) : fail_memory(error);
}

static char **paths_of(const folder_set *self) { return (char **)self->paths.data; }
static size_t count_of(const folder_set *self) { return self->paths.size / sizeof(char *); }

void folder_set_release(folder_set *self) {
  for (size_t i = 0; i < count_of(self); i++) free(paths_of(self)[i]);
  buffer_release(&self->paths);
}

shard_status folder_set_add(folder_set *self, const char *path, int levels, shard_error *error) {
  for (; levels > 0; levels--) {
    TRY(buffer_reserve(&self->paths, sizeof path, error));
    if (!(path = paths_of(self)[count_of(self)] = parent_of(path))) return fail_memory(error);
    self->paths.size += sizeof path;
  }
  return SHARD_OK;
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

shard_status folder_set_sync(folder_set *self, shard_error *error) {
  char **paths = paths_of(self);
  if (paths) qsort(paths, count_of(self), sizeof *paths, by_name);
  for (size_t i = 0; i < count_of(self); i++)
    if (i == 0 || strcmp(paths[i], paths[i - 1])) TRY(sync_folder(paths[i], error));
  return SHARD_OK;
}
