#include "array/frames.h"

#include "io/lock.h"

#define SEARCH_INTERVAL_NS 1000000000 /* a group may be consolidated during the stream */

static shard_status find_holders(frame_store *self, shard_error *error) {
  self->next_search = os_monotonic_ns() + SEARCH_INTERVAL_NS;
  return holders_find(self->array, false, &self->holders, error);
}

static int64_t frames_per_index(const frame_store *self, int dim) {
  return self->row[dim].stride / (int64_t)self->frame_size;
}

static shard_status measure(frame_store *self, shard_error *error) {
  self->leading = self->ndim < 3 ? 1 : self->ndim - 2;
  for (int d = 0; d < self->ndim; d++) self->row[d].count = d ? self->shape[d] : 1;
  size_t row_size = set_c_strides(self->row, self->ndim, shard_array_item_size(self->array));
  if (!row_size) return fail(error, SHARD_INVALID, "in a stream, only the first axis may be empty");
  if (row_size > MAX_EXTENT) return fail(error, SHARD_LIMIT, "the array is too large to stream");
  self->frame_size = (size_t)self->row[self->leading - 1].stride;
  self->row_frames = frames_per_index(self, 0);
  self->frame_limit = MAX_EXTENT / self->row_frames * self->row_frames;

  /* The first axis along which a chunk spans several frames makes the layers. */
  const int64_t *chunks = shard_array_chunks(self->array);
  int dim = 0;
  while (dim < self->leading - 1 && (chunks[dim] == 1 || (dim && self->shape[dim] == 1))) dim++;
  int64_t depth = dim ? MIN(chunks[dim], self->shape[dim]) : chunks[dim], layer_size;
  if (__builtin_mul_overflow(depth, self->row[dim].stride, &layer_size) ||
      layer_size > MAX_EXTENT / 2)
    return fail(error, SHARD_LIMIT, "a layer of chunks is too large to stream");
  self->layer_frames = depth * frames_per_index(self, dim);
  self->layer_period = dim ? frames_per_index(self, dim - 1) : self->layer_frames;
  return SHARD_OK;
}

shard_status frames_claim(frame_store *self, shard_array *array, int64_t start,
                          const shard_options *options, int64_t *first, shard_error *error) {
  TRY(array_check_writable(array, error));
  self->array = array, self->ndim = shard_array_ndim(array);
  if (!self->ndim) return fail(error, SHARD_INVALID, "a stream needs an array with dimensions");
  self->options = array_options(options);
  TRY(claim_for_stream(&self->claim, array, &self->options, error));
  TRY(find_holders(self, error));
  DOCUMENT(seen);
  TRY(array_reload(array, &seen, error));
  self->options.cancelled = NULL;
  memcpy(self->shape, seen->metadata->shape, sizeof self->shape);
  self->shown_rows = self->old_rows = self->shape[0];
  if (start == SHARD_AT_END) start = self->shape[0];
  if (start < 0 || start > self->shape[0])
    return fail(error, SHARD_INVALID,
                "a stream cannot start at %" PRId64 " of an axis of length %" PRId64, start,
                self->shape[0]);
  TRY(measure(self, error));
  if (start > self->frame_limit / self->row_frames)
    return fail(error, SHARD_LIMIT, "the array is too large to stream");
  *first = start * self->row_frames;
  return SHARD_OK;
}

void frames_release(frame_store *self) {
  holders_release(&self->holders);
  claim_release(&self->claim);
}

int64_t frames_layer_end(const frame_store *self, int64_t frame) {
  int64_t within = frame % self->layer_period;
  return frame - within +
         MIN(within - within % self->layer_frames + self->layer_frames, self->layer_period);
}

/* A run of frames needs at most two boxes for each leading axis, and its padding one. */
typedef struct {
  size_t count;
  shard_view views[3 * SHARD_MAX_DIMS];
  shard_axis axes[3 * SHARD_MAX_DIMS][SHARD_MAX_DIMS];
} boxes;

/* With NULL data, the frames are the fill value. */
static void add_boxes(const frame_store *self, const uint8_t *data, int64_t first, int64_t end,
                      boxes *made) {
  for (int64_t frame = first; frame < end;) {
    shard_axis *axes = made->axes[made->count];
    const void *items =
        data ? data + (size_t)(frame - first) * self->frame_size : shard_array_fill(self->array);
    made->views[made->count++] = (shard_view){.data = (void *)items, .axes = axes};
    int64_t taken = 0;
    for (int d = 0; d < self->ndim; d++) {
      axes[d] = self->row[d];
      if (!data) axes[d].stride = 0;
      if (taken) continue;
      int64_t step = frames_per_index(self, d), index = frame / step;
      axes[d].start = d ? index % self->shape[d] : index;
      axes[d].count = 1;
      if (frame % step || end - frame < step) continue;
      axes[d].count = (end - frame) / step;
      if (d) axes[d].count = MIN(axes[d].count, self->shape[d] - axes[d].start);
      taken = axes[d].count * step;
    }
    frame += taken;
  }
}

/* Only a program that takes no claim can have resized or replaced the array. Deleting or moving the
 * array takes the lock's file along, which tells also of a new one with the same document. */
static shard_status check_same_array(const frame_store *self, const document *seen,
                                     shard_error *error) {
  const int64_t *stored = seen->metadata->shape;
  if (keeps_its_name(&self->claim.rows->file) && stored[0] == self->shown_rows &&
      !memcmp(stored + 1, self->shape + 1, (size_t)(self->ndim - 1) * sizeof *stored))
    return SHARD_OK;
  fail(error, SHARD_STALE, "the array was resized or replaced during the stream");
  return in_file(SHARD_STALE, error, self->array->folder);
}

static shard_status prepare_frames(void *user, document *seen, bool met_claim,
                                   shard_options *options, shard_error *error) {
  (void)met_claim;
  frame_store *self = user;
  self->context = document_context(seen);
  self->context.prefer_appending = true;
  self->context.held = &self->claim.rows->file;
  options->array_shape = self->shape;
  shard_context_attach(&self->context, options);
  return check_same_array(self, seen, error);
}

static shard_status store_shape(frame_store *self, int64_t rows, shard_error *error) {
  shard_lock *lock SCOPED(lock_release) = NULL;
  TRY(array_lock(self->array, self->array->first->path, -1, &self->options, &lock, error));
  DOCUMENT(seen);
  TRY(array_reload(self->array, &seen, error));
  TRY(check_same_array(self, seen, error));
  int64_t shape[SHARD_MAX_DIMS];
  memcpy(shape, seen->metadata->shape, sizeof shape);
  shape[0] = rows;
  SCRATCH(text);
  TRY(metadata_reshape(seen->text, seen->metadata, shape, &text, error));
  TRY(in_file(shard_lock_replace(lock, text.data, text.size, &self->options, error), error,
              seen->path));
  self->shown_rows = rows;
  return array_reload(self->array, &seen, error);
}

static shard_status publish_rows(frame_store *self, int64_t rows, bool is_flush,
                                 shard_error *error) {
  bool grows = rows > self->shown_rows;
  if (!grows && !is_flush) return SHARD_OK;
  if (grows) TRY(store_shape(self, rows, error));
  if (is_flush || os_monotonic_ns() > self->next_search) TRY(find_holders(self, error));
  return holders_renew(self->holders, self->array, &self->options, error);
}

shard_status frames_store(frame_store *self, const uint8_t *data, int64_t first, int64_t end,
                          bool is_flush, shard_error *error) {
  boxes *made AUTO_FREE = malloc(sizeof *made);
  if (!made) return fail_memory(error);
  made->count = 0;
  add_boxes(self, data, first, end, made);
  int64_t begun_rows = (int64_t)divide_up((uint64_t)end, (uint64_t)self->row_frames);
  bool is_new = begun_rows > self->old_rows;
  /* The rest of a new row may hold what a killed writer left. */
  if (is_new && is_flush && self->padded_end < end) {
    self->padded_end = begun_rows * self->row_frames;
    add_boxes(self, NULL, end, self->padded_end, made);
  }
  self->shape[0] = MAX(self->shape[0], begun_rows);
  shard_options options = self->options;
  options.durable |= is_new; /* after a power cut, the shape must not show rows that were lost */
  if (made->count)
    TRY(array_store(self->array, made->views, made->count, options, prepare_frames, self, error));
  return publish_rows(self, is_flush ? begun_rows : end / self->row_frames, is_flush, error);
}
