#include "array/array.h"

#include <errno.h>
#include <pthread.h>

#include "io/lock.h"

#define SHARED_CACHE_BYTES (256 * MIB)

/* Guards every array's `latest`, and the shared cache. There is only one, so that a fork can hold
 * it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

__attribute__((constructor)) static void watch_forks(void) { os_watch_forks(lock, unlock, unlock); }

static const storage *storage_of(const shard_array *self) {
  return &self->first->metadata->storage;
}

/* ---- The cache of decoded chunks ------------------------------------------------------------- */

static shard_cache *shared_cache;
static size_t sharers;

static shard_status join_shared_cache(shard_array *self, shard_error *error) {
  static uint64_t last_number;
  lock();
  if (!shared_cache) shared_cache = shard_cache_create(SHARED_CACHE_BYTES);
  if ((self->cache = shared_cache)) sharers++;
  self->number = ++last_number;
  unlock();
  return self->cache ? SHARD_OK : fail_memory(error);
}

static void leave_cache(shard_array *self) {
  shard_cache *unused = self->cache;
  lock();
  if (unused && unused == shared_cache) {
    if (--sharers)
      unused = NULL;
    else
      shared_cache = NULL;
  }
  unlock();
  if (unused) shard_cache_free(unused);
  self->cache = NULL;
}

static void use_cache(const shard_array *self, document *seen) {
  seen->ordinary.cache = self->cache;
  seen->ordinary.array_number = self->number;
  seen->ordinary.array_shape = seen->metadata->shape;
}

shard_status shard_array_set_cache(shard_array *array, size_t capacity, shard_error *error) {
  if (!array) return fail(error, SHARD_INVALID, "an array is needed");
  shard_cache *own = capacity ? shard_cache_create(capacity) : NULL;
  if (capacity && !own) return fail_memory(error);
  leave_cache(array);
  array->cache = own;
  use_cache(array, array->latest);
  return SHARD_OK;
}

/* ---- Opening --------------------------------------------------------------------------------- */

shard_status array_begin(const char *path, shard_mode mode, shard_array **array,
                         shard_error *error) {
  if (!path || !*path || (unsigned)mode > SHARD_READ_WRITE)
    return fail(error, SHARD_INVALID, "a path and a known mode are needed");
  if (strstr(path, "://"))
    return fail(error, SHARD_UNSUPPORTED, "libshard opens only local folders, not URLs");
  if (!(*array = calloc(1, sizeof **array))) return fail_memory(error);
  (*array)->mode = mode;
  char *folder = (*array)->folder = os_absolute_path(path);
  if (!folder && errno == ENOMEM) return fail_memory(error);
  if (!folder) return fail_os(error, errno, "find the current directory");
  for (size_t end = strlen(folder); end > 1 && folder[end - 1] == '/';) folder[--end] = '\0';
  return SHARD_OK;
}

/* With the wrong separator, every chunk would read as the fill value. */
static shard_status find_separator(shard_array *self, shard_error *error) {
  os_listing *listing SCOPED(os_end_listing) = os_list(self->folder);
  if (!listing) return fail_os(error, errno, "list it, to see whether its keys are nested");
  bool has_dots = false, has_folders = false;
  for (const char *name; (name = os_next_name(listing));) {
    if (*name == '.' || name[strspn(name, "0123456789.")]) continue;
    *(strchr(name, '.') ? &has_dots : &has_folders) = true;
  }
  if (has_folders) self->grid.separator = '/';
  if (!has_folders || !has_dots) return SHARD_OK;
  return fail(error, SHARD_CORRUPT,
              "it has no 'dimension_separator', and only some of its keys are nested");
}

shard_status array_check_keys(const shard_array *self, const shard_view *views, size_t count,
                              shard_error *error) {
  if (!storage_of(self)->keys_are_unannounced) return SHARD_OK;
  shard_grid other = self->grid;
  other.separator = other.separator == '/' ? '.' : '/';
  shard_split *split SCOPED(free_split) = NULL;
  TRY(shard_split_create(&other, views, count, 0, &split, error));
  for (const shard_object *objects;;) {
    TRY(shard_split_next(split, &objects, &count, error));
    if (!count) return SHARD_OK;
    for (size_t i = 0; i < count; i++) {
      if (path_is_missing(objects[i].path)) continue;
      fail(error, SHARD_CORRUPT,
           "the array has no 'dimension_separator', and was opened with '%c' in its keys: add that "
           "field to .zarray, or open it again",
           self->grid.separator);
      return in_file(SHARD_CORRUPT, error, objects[i].path);
    }
  }
}

shard_status array_adopt(shard_array *self, document *first, shard_error *error) {
  first->references += 2;
  self->first = self->latest = first;
  TRY(join_shared_cache(self, error));
  use_cache(self, first);
  TRY(in_file(metadata_layout(first->metadata, &self->layout, error), error, first->path));
  const storage *stored = storage_of(self);
  const char *start = !stored->ndim               ? (stored->keys_have_prefix ? "c" : "0")
                      : !stored->keys_have_prefix ? ""
                      : stored->keys_have_slashes ? "c/"
                                                  : "c.";
  if (!(self->prefix = join_path(self->folder, start))) return fail_memory(error);
  self->grid = (shard_grid){.layout = self->layout,
                            .prefix = self->prefix,
                            .key_start = strlen(self->folder) + 1,
                            .separator = stored->keys_have_slashes ? '/' : '.'};
  if (!stored->keys_are_unannounced) return SHARD_OK;
  return in_file(find_separator(self, error), error, self->folder);
}

shard_status shard_array_open(const char *path, shard_mode mode, shard_array **array,
                              shard_error *error) {
  if (!array) return fail(error, SHARD_INVALID, "a result is needed");
  *array = NULL;
  shard_array *made SCOPED(array_release) = NULL;
  DOCUMENT(first);
  TRY(array_begin(path, mode, &made, error));
  TRY(document_load(made->folder, &first, error));
  TRY(array_adopt(made, first, error));
  *array = made, made = NULL;
  return SHARD_OK;
}

void shard_array_close(shard_array *array) {
  if (!array) return;
  document_release(&array->first);
  document_release(&array->latest);
  leave_cache(array);
  shard_layout_free(array->layout);
  free(array->prefix);
  free(array->folder);
  free(array);
}

/* ---- Metadata -------------------------------------------------------------------------------- */

int shard_array_ndim(const shard_array *array) { return storage_of(array)->ndim; }
const char *shard_array_data_type(const shard_array *array) { return storage_of(array)->type.name; }
size_t shard_array_item_size(const shard_array *array) { return storage_of(array)->type.size; }
const void *shard_array_fill(const shard_array *array) { return array->first->metadata->fill; }

const int64_t *shard_array_chunks(const shard_array *array) {
  return storage_of(array)->levels[storage_of(array)->level_count > 1].shape;
}

const int64_t *shard_array_shards(const shard_array *array) {
  return storage_of(array)->level_count > 1 ? storage_of(array)->levels->shape : NULL;
}

document *array_latest(const shard_array *self) {
  lock();
  document *latest = self->latest;
  latest->references++;
  unlock();
  return latest;
}

void shard_array_shape(const shard_array *array, int64_t *shape) {
  DOCUMENT(seen);
  seen = array_latest(array);
  for (int d = 0; d < shard_array_ndim(array); d++) shape[d] = seen->metadata->shape[d];
}

static bool has_same_text(const document *a, const document *b) {
  return a->text.size == b->text.size && !memcmp(a->text.data, b->text.data, a->text.size);
}

static shard_status load_same_array(const shard_array *self, document **now, shard_error *error) {
  shard_error cause;
  shard_status status = document_load(self->folder, now, &cause);
  if (status == SHARD_NO_MEMORY || (status == SHARD_IO && cause.os_error != ENOENT)) {
    if (error) *error = cause;
    return status;
  }
  if (status != SHARD_OK)
    return fail(error, SHARD_STALE, "the array was deleted or replaced: %.450s", cause.message);
  if (metadata_stores_alike(self->first->metadata, (*now)->metadata)) return SHARD_OK;
  fail(error, SHARD_STALE, "the array was replaced by another since it was opened");
  return in_file(SHARD_STALE, error, self->folder);
}

shard_status array_reload(shard_array *self, document **seen, shard_error *error) {
  for (;;) {
    DOCUMENT(before);
    DOCUMENT(now);
    before = array_latest(self);
    TRY(load_same_array(self, &now, error));
    use_cache(self, now);
    lock();
    /* If another thread has loaded something else meanwhile, nothing says which is the newer. */
    bool is_known = has_same_text(self->latest, now),
         is_newer = !is_known && self->latest == before;
    if (is_newer) self->latest = now, now = before;
    unlock();
    if (is_known || is_newer) break;
  }
  document_release(seen);
  *seen = array_latest(self);
  return SHARD_OK;
}

shard_status shard_array_refresh(shard_array *array, shard_error *error) {
  if (!array) return fail(error, SHARD_INVALID, "an array is needed");
  DOCUMENT(seen);
  return array_reload(array, &seen, error);
}

static shard_status copy_attributes(bytes found, char **text, shard_error *error) {
  JSON(value);
  if (found.data) TRY(json_parse(found, &value, error));
  if (value && json_kind_of(value) != JSON_OBJECT)
    return fail(error, SHARD_CORRUPT, "the attributes are not a JSON object");
  const uint8_t *start = value ? memchr(found.data, '{', found.size) : NULL;
  *text = start ? copy_text((const char *)start, found.size - (size_t)(start - found.data))
                : strdup("{}");
  return *text ? SHARD_OK : fail_memory(error);
}

shard_status shard_array_attributes(shard_array *array, char **text, shard_error *error) {
  if (!array || !text) return fail(error, SHARD_INVALID, "an array and a result are needed");
  *text = NULL;
  DOCUMENT(seen);
  bytes found;
  TRY(array_reload(array, &seen, error));
  if (storage_of(array)->version == 3) {
    TRY(json_member_text(seen->text, "attributes", &found, error));
    return in_file(copy_attributes(found, text, error), error, seen->path);
  }
  char *path AUTO_FREE = join_path(array->folder, ".zattrs");
  if (!path) return fail_memory(error);
  TRY(read_metadata_file(path, &found, error));
  shard_status status = copy_attributes(found, text, error);
  free((void *)found.data);
  return in_file(status, error, path);
}

shard_status array_lock(shard_array *self, const char *path, double seconds,
                        const shard_options *options, shard_lock **lock, shard_error *error) {
  for (;;) {
    DOCUMENT(seen);
    TRY(array_reload(self, &seen, error));
    shard_context context = document_context(seen);
    shard_options guarded = *options;
    shard_context_attach(&context, &guarded);
    shard_error cause;
    shard_status status = seconds < 0 ? shard_lock_acquire(path, &guarded, lock, &cause)
                                      : shard_lock_try(path, seconds, &guarded, lock, &cause);
    if (status == SHARD_STALE) continue;
    if (status != SHARD_OK && error) *error = cause;
    return in_file(status, error, path);
  }
}

shard_status array_check_writable(const shard_array *self, shard_error *error) {
  if (self->mode == SHARD_READ_WRITE) return SHARD_OK;
  fail(error, SHARD_INVALID, "the array was opened for reading only");
  return in_file(SHARD_INVALID, error, self->folder);
}
