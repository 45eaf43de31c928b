#include "io/sync.h"

#include <errno.h>

#include "io/path.h"

shard_status sync_file(os_file fd, shard_error *error) {
  return os_sync(fd) ? SHARD_OK : fail_os(error, errno, "sync it");
}

static shard_status sync_folder(const char *path, shard_error *error) {
  os_file fd SCOPED(os_close_if_open) = os_open(path, OS_AS_FOLDER);
  if (fd < 0) return fail_os(error, errno, "open its directory");
  /* Some file systems, such as SMB, have no way to sync a folder. */
  return os_sync(fd) || errno == EINVAL ? SHARD_OK : fail_os(error, errno, "sync its directory");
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
