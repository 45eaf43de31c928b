#include "array/witness.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/lock.h"
#include "io/network.h"
#include "io/source.h"

enum { MOST_CANDIDATES = 256 };

/* The object that changed longest ago is the least likely to be rewritten next. */
typedef struct {
  witness *oldest;
  int64_t changed;
  int candidates;
  int dots; /* between the numbers in a name */
} search;

void witness_release(witness *self) {
  if (self->fd >= 0) close(self->fd);
  free(self->path);
  *self = (witness){.fd = -1};
}

static void hold(witness *self) {
  network_refresh(self->path);
#ifdef O_PATH
  self->fd = open(self->path, O_PATH | O_CLOEXEC); /* which no writer takes for a reader */
#else
  self->fd = open(self->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
#endif
}

static bool is_part_of_key(const search *self, const char *name, const char *start) {
  if (*name == '.' || strncmp(name, start, strlen(start))) return false;
  int dots = 0;
  for (name += strlen(start); *name == '.' || (*name >= '0' && *name <= '9'); name++)
    dots += *name == '.';
  return !*name && dots == self->dots;
}

static void consider(search *self, char **path) {
  struct stat file;
  int64_t changed = stat(*path, &file) ? INT64_MAX : nanoseconds(file.st_ctim);
  if (self->candidates++ && changed >= self->changed) return;
  free(self->oldest->path);
  self->oldest->path = *path, *path = NULL;
  self->changed = changed;
}

static void close_listing(DIR **listing) {
  if (*listing) closedir(*listing);
}

static shard_status search_folder(search *self, const char *folder, const char *start, int levels,
                                  shard_error *error) {
  DIR *listing SCOPED(close_listing) = opendir(folder);
  if (!listing && errno == ENOENT) return SHARD_OK;
  while (listing && self->candidates < MOST_CANDIDATES) {
    errno = 0;
    struct dirent *entry = readdir(listing);
    if (!entry) break;
    if (!is_part_of_key(self, entry->d_name, start)) continue;
    char *path AUTO_FREE = join_path(folder, entry->d_name);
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
  struct stat held, named;
  if (self->fd < 0) return false;
  network_refresh(self->path);
  return !fstat(self->fd, &held) && !stat(self->path, &named) && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}
