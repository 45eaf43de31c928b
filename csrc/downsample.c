/* Cuts a downsampling into strips of blocks for the reducers, and shares them among threads. */
#include "pool.h"
#include "reduce.h"
#include "scratch.h"

#define TASK_BYTES (256 * KIB) /* of the source */
#define SHORT_ROW 16           /* fewer results than this leave most lanes empty */

typedef struct {
  shard_downsampling job;
  reducer reduce;
  int axis;                        /* along which strips run */
  int64_t factors[SHARD_MAX_DIMS]; /* no larger than the shape */
  int64_t grid[SHARD_MAX_DIMS];    /* of strips */
  int64_t lanes;
  uint64_t block_items, strip_count, strips_per_task;
} plan;

static void shape_block(const plan *self, const int64_t *first, block *result) {
  result->ndim = 0;
  result->count = 1;
  for (int d = 0; d < self->job.ndim; d++) {
    int64_t extent = MIN(self->factors[d], self->job.shape[d] - first[d] * self->factors[d]);
    if (extent == 1) continue;
    result->extents[result->ndim] = extent;
    result->strides[result->ndim++] = self->job.source_strides[d];
    result->count *= (uint64_t)extent;
  }
}

/* Makes `count` results from blocks of one shape, starting at the target's item `first`. */
static void run_strip(const plan *self, strip *work, const int64_t *first, int64_t count) {
  const shard_downsampling *job = &self->job;
  const uint8_t *from = job->source;
  uint8_t *to = job->target;
  for (int d = 0; d < job->ndim; d++) {
    from += first[d] * self->factors[d] * job->source_strides[d];
    to += first[d] * job->target_strides[d];
  }
  shape_block(self, first, &work->block);
  int64_t stride = job->target_strides[self->axis];
  uint8_t results[STRIP_BYTES];
  bool adjacent = stride == (int64_t)job->item_size;
  self->reduce(work, from, (size_t)count, adjacent ? to : results);
  for (int64_t i = 0; !adjacent && i < count; i++)
    memcpy(to + i * stride, results + (size_t)i * job->item_size, job->item_size);
}

static shard_status run_task(void *argument, size_t task, shard_error *error) {
  const plan *self = argument;
  const shard_downsampling *job = &self->job;
  int axis = self->axis;
  SCRATCH(scratch);
  TRY(buffer_reserve(&scratch, reduce_scratch_size(job->method, self->block_items, job->item_size),
                     error));
  strip work = {.method = job->method,
                .number = job->number,
                .step = self->factors[axis] * job->source_strides[axis],
                .scratch = scratch.data};
  int64_t whole_blocks = job->shape[axis] / self->factors[axis];
  bool has_edge = job->shape[axis] % self->factors[axis];

  uint64_t start = task * self->strips_per_task, rest = start;
  int64_t position[SHARD_MAX_DIMS], first[SHARD_MAX_DIMS];
  for (int d = job->ndim - 1; d >= 0; rest /= (uint64_t)self->grid[d--])
    position[d] = (int64_t)(rest % (uint64_t)self->grid[d]);
  for (uint64_t left = MIN(self->strips_per_task, self->strip_count - start); left; left--) {
    for (int d = 0; d < job->ndim; d++) first[d] = position[d] * (d == axis ? self->lanes : 1);
    run_strip(self, &work, first, MIN(self->lanes, whole_blocks - first[axis]));
    if (has_edge && position[axis] == self->grid[axis] - 1) {
      first[axis] = whole_blocks;
      run_strip(self, &work, first, 1);
    }
    for (int d = job->ndim - 1; d >= 0 && ++position[d] == self->grid[d]; d--) position[d] = 0;
  }
  return SHARD_OK;
}

shard_status downsampling_check(const shard_downsampling *job, uint64_t *items,
                                shard_error *error) {
  if (!job || job->ndim < 0 || job->ndim > SHARD_MAX_DIMS || (unsigned)job->method > SHARD_STRIDE)
    return fail(error, SHARD_INVALID, "no such method or number of dimensions");
  size_t size = job->item_size;
  if ((unsigned)job->number > SHARD_FLOAT || size > 8 || size & (size - 1) ||
      size < (job->number == SHARD_FLOAT ? 4 : 1))
    return fail(error, SHARD_INVALID, "no such type of item");
  if (job->ndim && !(job->shape && job->factors && job->source_strides && job->target_strides))
    return fail(error, SHARD_INVALID, "the shape, factors or strides are NULL");
  int64_t count = 1, source_span = 0, target_span = 0;
  for (int d = 0; d < job->ndim; d++) {
    int64_t length = job->shape[d], a, b;
    if (length < 0 || job->factors[d] < 1)
      return fail(error, SHARD_INVALID, "a length is negative, or a factor below 1");
    int64_t results = (int64_t)divide_up((uint64_t)length, (uint64_t)job->factors[d]);
    if (__builtin_mul_overflow(count, length, &count) || count > INT64_MAX / 8 ||
        __builtin_mul_overflow(length, job->source_strides[d], &a) || a == INT64_MIN ||
        __builtin_mul_overflow(results, job->target_strides[d], &b) || b == INT64_MIN ||
        __builtin_add_overflow(source_span, MAX(a, -a), &source_span) ||
        __builtin_add_overflow(target_span, MAX(b, -b), &target_span))
      return fail(error, SHARD_LIMIT, "the buffers are too large to address");
  }
  if (count && !(job->source && job->target)) return fail(error, SHARD_INVALID, "a buffer is NULL");
  *items = (uint64_t)count;
  return SHARD_OK;
}

static void make_plan(plan *self) {
  shard_downsampling *job = &self->job;
  static const int64_t one = 1;
  if (!job->ndim) {
    job->ndim = 1;
    job->shape = job->factors = job->source_strides = job->target_strides = &one;
  }
  self->reduce = reducer_for(job->item_size);
  self->lanes = (int64_t)(STRIP_BYTES / job->item_size);
  self->axis = job->ndim - 1;
  self->block_items = self->strip_count = 1;
  int64_t blocks[SHARD_MAX_DIMS];
  for (int d = job->ndim - 1; d >= 0; d--) {
    self->factors[d] = MIN(job->factors[d], job->shape[d]);
    self->block_items *= (uint64_t)self->factors[d];
    blocks[d] = job->shape[d] / self->factors[d];
    if (blocks[self->axis] < SHORT_ROW && blocks[d] > blocks[self->axis]) self->axis = d;
  }
  for (int d = 0; d < job->ndim; d++) {
    self->grid[d] =
        (int64_t)(d == self->axis ? divide_up((uint64_t)blocks[d], (uint64_t)self->lanes)
                                  : divide_up((uint64_t)job->shape[d], (uint64_t)self->factors[d]));
    self->strip_count *= (uint64_t)self->grid[d];
  }
  uint64_t strip_items = self->block_items * (uint64_t)MIN(self->lanes, blocks[self->axis]);
  self->strips_per_task = divide_up(TASK_BYTES / job->item_size, strip_items);
}

shard_status shard_downsample(const shard_downsampling *job, const shard_options *options,
                              shard_error *error) {
  uint64_t items = 0;
  TRY(downsampling_check(job, &items, error));
  if (!items) return SHARD_OK;
  plan work = {.job = *job};
  make_plan(&work);
  CALL(self, options);
  return parallel_for(&self, divide_up(work.strip_count, work.strips_per_task), run_task, &work,
                      error);
}
