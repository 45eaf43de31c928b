#include "io/sync.h"

#include <errno.h>

#include "io/path.h"
#include "io/waits.h"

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

typedef struct {
  char **paths;
  atomic_bool has_failed;
  shard_error failure; /* the first */
} folder_syncs;

static void sync_one(void *argument, size_t i) {
  folder_syncs *self = argument;
  shard_error cause;
  if (sync_folder(self->paths[i], &cause) && !atomic_exchange(&self->has_failed, true))
    self->failure = cause;
}

shard_status folder_set_sync(folder_set *self, const call *in, shard_error *error) {
  char **paths = paths_of(self);
  if (!count_of(self)) return SHARD_OK;
  qsort(paths, count_of(self), sizeof *paths, by_name);
  size_t distinct = 1;
  for (size_t i = 1; i < count_of(self); i++) {
    if (strcmp(paths[i], paths[distinct - 1]))
      paths[distinct++] = paths[i];
    else
      free(paths[i]);
  }
  self->paths.size = distinct * sizeof *paths;
  folder_syncs syncs = {.paths = paths};
  wait_side_by_side(in, distinct, sync_one, &syncs);
  if (!syncs.has_failed) return SHARD_OK;
  if (error) *error = syncs.failure;
  return syncs.failure.status;
}
