/* Reading and writing an open array, while others may resize, append to or replace it. */
#include "array/array.h"

shard_options array_options(const shard_options *given) {
  shard_options options = given ? *given : (shard_options){0};
  options.array_shape = NULL, options.guard_path = NULL, options.guard = NULL;
  options.guard_size = 0;
  return options;
}

size_t set_c_strides(shard_axis *axes, int ndim, size_t item_size) {
  int64_t size = (int64_t)item_size;
  for (int d = 0; d < ndim; d++)
    if (!axes[d].count) return 0;
  for (int d = ndim - 1; d >= 0; d--) {
    axes[d].stride = size;
    if (__builtin_mul_overflow(size, axes[d].count, &size)) return SIZE_MAX;
  }
  return (size_t)size;
}

static shard_status in_key(shard_status status, const shard_array *self,
                           const shard_grid_error *failure, shard_error *error) {
  if (status == SHARD_OK || !error) return status;
  *error = failure->cause;
  char *path AUTO_FREE = *failure->key ? join_path(self->folder, failure->key) : NULL;
  return in_file(status, error, path ? path : self->folder);
}

static shard_status check_bounds(const document *seen, const shard_axis *axes, shard_error *error) {
  for (int d = 0; d < seen->metadata->storage.ndim; d++) {
    int64_t start = axes[d].start, count = axes[d].count, length = seen->metadata->shape[d];
    if (start < 0 || count < 0 || start > length || count > length - start)
      return fail(error, SHARD_INVALID,
                  "%" PRId64 " items from %" PRId64
                  " are out of bounds for axis %d, of length %" PRId64,
                  count, start, d, length);
  }
  return SHARD_OK;
}

static shard_status make_box(shard_array *self, const int64_t *start, const int64_t *count,
                             const void *data, size_t size, shard_axis *axes, shard_error *error) {
  if (!self || (size && !data) || (shard_array_ndim(self) && !count))
    return fail(error, SHARD_INVALID, "an array, the counts and a buffer are needed");
  int ndim = shard_array_ndim(self);
  for (int d = 0; d < ndim; d++)
    axes[d] = (shard_axis){.start = start ? start[d] : 0, .count = count[d]};
  DOCUMENT(seen);
  seen = array_latest(self);
  if (check_bounds(seen, axes, NULL)) TRY(array_reload(self, &seen, error)); /* it may have grown */
  TRY(check_bounds(seen, axes, error));
  size_t needed = set_c_strides(axes, ndim, shard_array_item_size(self));
  if (needed == SIZE_MAX) return fail(error, SHARD_LIMIT, "the box is larger than any buffer");
  if (needed == size) return SHARD_OK;
  return fail(error, SHARD_INVALID, "the box has %zu bytes, and the buffer %zu", needed, size);
}

shard_status shard_array_read(shard_array *array, const int64_t *start, const int64_t *count,
                              void *data, size_t size, const shard_options *options,
                              shard_error *error) {
  shard_axis axes[SHARD_MAX_DIMS];
  TRY(make_box(array, start, count, data, size, axes, error));
  if (!size) return SHARD_OK;
  shard_view view = {.data = data, .axes = axes};
  DOCUMENT(seen);
  seen = array_latest(array);
  shard_options guarded = array_options(options), unguarded = guarded;
  shard_context_attach(&seen->ordinary, &guarded);
  shard_grid_error failure = {0};
  shard_status status = shard_grid_read(&array->grid, &view, 1, 0, &guarded, &failure);
  if (status == SHARD_STALE) {
    /* A stream may change the shape during every try. So the second has no guard, and counts if
     * the array is the same one before and after it. */
    TRY(array_reload(array, &seen, error));
    failure.key[0] = '\0';
    status = shard_grid_read(&array->grid, &view, 1, 0, &unguarded, &failure);
    TRY(array_reload(array, &seen, error));
    TRY(check_bounds(seen, axes, error));
  }
  return in_key(status, array, &failure, error);
}

static void free_split(shard_split **split) { shard_split_free(*split); }

shard_status array_store(shard_array *self, const shard_view *views, size_t count,
                         shard_options options, write_preparer prepare, void *user,
                         shard_error *error) {
  shard_split *split SCOPED(free_split) = NULL;
  TRY(shard_split_create(&self->grid, views, count, 0, &split, error));
  DOCUMENT(seen);
  seen = array_latest(self);
  for (bool met_claim = false;;) {
    TRY(prepare(user, seen, met_claim, &options, error));
    shard_grid_error failure = {0};
    shard_status status = shard_split_write(split, &options, &failure);
    if (status != SHARD_STALE) return in_key(status, self, &failure, error);
    DOCUMENT(before);
    before = seen, seen = NULL;
    TRY(array_reload(self, &seen, error));
    met_claim |= seen == before;
  }
}

/* Without the shape, a write keeps whatever a file holds beyond it. */
static shard_status prepare_box(void *axes, document *seen, bool met_claim, shard_options *options,
                                shard_error *error) {
  options->array_shape = met_claim ? NULL : seen->metadata->shape;
  shard_context_attach(&seen->ordinary, options);
  return check_bounds(seen, axes, error);
}

shard_status shard_array_write(shard_array *array, const int64_t *start, const int64_t *count,
                               const void *data, size_t size, const shard_options *options,
                               shard_error *error) {
  shard_axis axes[SHARD_MAX_DIMS];
  TRY(make_box(array, start, count, data, size, axes, error));
  TRY(array_check_writable(array, error));
  if (!size) return SHARD_OK;
  shard_view view = {.data = (void *)data, .axes = axes};
  return array_store(array, &view, 1, array_options(options), prepare_box, axes, error);
}
