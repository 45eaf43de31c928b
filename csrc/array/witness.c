#include "array/witness.h"

#include <errno.h>

#include "io/lock.h"
#include "io/network.h"

enum { MOST_CANDIDATES = 256 };

/* The object that changed longest ago is the least likely to be rewritten next. */
typedef struct {
  witness *oldest;
  int64_t changed;
  int candidates;
  int dots; /* between the numbers in a name */
} search;

void witness_release(witness *self) {
  os_close_if_open(&self->fd);
  free(self->path);
  *self = (witness){.fd = -1};
}

static void hold(witness *self) {
  network_refresh(self->path);
  self->fd = os_open(self->path, OS_TO_PIN);
}

static bool is_part_of_key(const search *self, const char *name, const char *start) {
  if (*name == '.' || strncmp(name, start, strlen(start))) return false;
  int dots = 0;
  for (name += strlen(start); *name == '.' || (*name >= '0' && *name <= '9'); name++)
    dots += *name == '.';
  return !*name && dots == self->dots;
}

static void consider(search *self, char **path) {
  os_info file;
  int64_t changed = os_examine_target(*path, &file) ? file.version.changed : INT64_MAX;
  if (self->candidates++ && changed >= self->changed) return;
  free(self->oldest->path);
  self->oldest->path = *path, *path = NULL;
  self->changed = changed;
}

static shard_status search_folder(search *self, const char *folder, const char *start, int levels,
                                  shard_error *error) {
  os_listing *listing SCOPED(os_end_listing) = os_list(folder);
  if (!listing && errno == ENOENT) return SHARD_OK;
  while (listing && self->candidates < MOST_CANDIDATES) {
    const char *name = os_next_name(listing);
    if (!name) break;
    if (!is_part_of_key(self, name, start)) continue;
    char *path AUTO_FREE = join_path(folder, name);
    if (!path) return fail_memory(error);
    if (levels > 1)
      TRY(search_folder(self, path, "", levels - 1, error));
    else
      consider(self, &path);
  }
  if (self->candidates || !errno) return SHARD_OK;
  return in_file(fail_os(error, errno, "list it"), error, folder);
}

shard_status witness_find_object(witness *self, const shard_array *array, shard_error *error) {
  char *folder AUTO_FREE = parent_of(array->prefix);
  if (!folder) return fail_memory(error);
  int numbers = MAX(shard_array_ndim(array), 1);
  bool is_nested = array->grid.separator == '/';
  search objects = {self, .dots = is_nested ? 0 : numbers - 1};
  TRY(search_folder(&objects, folder, strrchr(array->prefix, '/') + 1, is_nested ? numbers : 1,
                    error));
  if (self->path) hold(self);
  return SHARD_OK;
}

shard_status witness_find_lock(witness *self, const shard_array *array, shard_error *error) {
  char *lock AUTO_FREE = join_path(array->folder, ROWS_LOCK);
  if (!lock || !(self->path = join_path(array->folder, ROWS_LOCK LOCK_SUFFIX)))
    return fail_memory(error);
  if (shard_lock_is_held(lock)) hold(self);
  return SHARD_OK;
}

bool witness_stands(const witness *self) {
  os_info held, named;
  if (self->fd < 0) return false;
  network_refresh(self->path);
  return os_examine(self->fd, &held) && os_examine_target(self->path, &named) &&
         os_is_same_file(held.version.identity, named.version.identity);
}
