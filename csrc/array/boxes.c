/* Reading and writing an open array, while others may resize, append to or replace it. */
#include "array/array.h"
#include "array/witness.h"
#include "io/guard.h"

enum { GUARDED_TRIES = 3, MOST_TRIES = 100 };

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

typedef struct {
  shard_array *array;
  shard_view view;
  size_t size;
  shard_options options;
  document *seen;
  witness lock;
  int64_t rows_under_lock; /* the first length that was seen after `lock` was found */
} reading;

static void reading_end(reading *self) {
  document_release(&self->seen);
  witness_release(&self->lock);
}

static shard_status read_once(const reading *self, shard_context *guard, shard_error *error) {
  shard_options options = self->options;
  if (guard) shard_context_attach(guard, &options);
  shard_grid_error failure = {0};
  shard_status status = shard_grid_read(&self->array->grid, &self->view, 1, 0, &options, &failure);
  return in_key(status, self->array, &failure, error);
}

static shard_status follow_changes(reading *self, shard_error *error) {
  TRY(array_reload(self->array, &self->seen, error));
  return check_bounds(self->seen, self->view.axes, error);
}

/* Listing an array without objects is quick enough to fit between two changes. */
static shard_status read_if_empty(reading *self, bool *is_done, shard_error *error) {
  shard_options options = self->options;
  shard_context_attach(&self->seen->ordinary, &options);
  CALL(in, &options);
  READ_GUARD(guard);
  WITNESS(object);
  if (guard_begin(&guard, &in, NULL)) return SHARD_OK;
  TRY(witness_find_object(&object, self->array, error));
  in.met_unchecked = true;
  *is_done = !object.path && guard_read(&in, SHARD_OK, NULL) == SHARD_OK;
  size_t item_size = shard_array_item_size(self->array);
  for (size_t at = 0; *is_done && at < self->size; at += item_size)
    memcpy((uint8_t *)self->view.data + at, shard_array_fill(self->array), item_size);
  return SHARD_OK;
}

/* Beside a busy appender, the metadata changes during every read. This one has no guard, and counts
 * if a witness shows that the array stayed the same one. */
static shard_status read_with_witness(reading *self, bool *is_done, shard_error *error) {
  WITNESS(object);
  TRY(witness_find_object(&object, self->array, error));
  bool is_new_lock = !witness_stands(&self->lock);
  if (is_new_lock) {
    witness_release(&self->lock);
    TRY(witness_find_lock(&self->lock, self->array, error));
  }
  TRY(follow_changes(self, error));
  if (is_new_lock) self->rows_under_lock = self->seen->metadata->shape[0];
  if (!object.path) return read_if_empty(self, is_done, error);
  bool is_streaming = self->seen->metadata->shape[0] > self->rows_under_lock;
  shard_status status = read_once(self, NULL, error);
  if (status == SHARD_CANCELLED) return status;
  TRY(follow_changes(self, error));
  *is_done = witness_stands(&object) || (is_streaming && witness_stands(&self->lock));
  return *is_done ? status : SHARD_OK;
}

static shard_status read_one_array(reading *self, shard_error *error) {
  for (int tries = 1; tries <= MOST_TRIES; tries++) {
    shard_status status = read_once(self, &self->seen->ordinary, error);
    if (status != SHARD_STALE) return status;
    bool is_done = false;
    TRY(tries < GUARDED_TRIES ? follow_changes(self, error)
                              : read_with_witness(self, &is_done, error));
    if (is_done) return SHARD_OK;
  }
  fail(error, SHARD_STALE, "the array was replaced or rewritten during each of %d reads",
       MOST_TRIES);
  return in_file(SHARD_STALE, error, self->array->folder);
}

shard_status shard_array_read(shard_array *array, const int64_t *start, const int64_t *count,
                              void *data, size_t size, const shard_options *options,
                              shard_error *error) {
  shard_axis axes[SHARD_MAX_DIMS];
  TRY(make_box(array, start, count, data, size, axes, error));
  if (!size) return SHARD_OK;
  reading self SCOPED(reading_end) = {.array = array,
                                      .view = {.data = data, .axes = axes},
                                      .size = size,
                                      .options = array_options(options),
                                      .seen = array_latest(array),
                                      .lock.fd = -1};
  shard_error cause; /* of a try that may be made up for */
  shard_status status = read_one_array(&self, &cause);
  if (status != SHARD_OK && error) *error = cause;
  TRY(status);
  return array_check_keys(array, &self.view, 1, error);
}

shard_status array_store(shard_array *self, const shard_view *views, size_t count,
                         shard_options options, write_preparer prepare, void *user,
                         shard_error *error) {
  TRY(array_check_keys(self, views, count, error));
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
