/* Cuts a downsampling into strips of blocks for the reducers, and shares them among threads. */
#include "base/pool.h"
#include "base/scratch.h"
#include "reduce/reduce.h"

#define TASK_BYTES (256 * KIB) /* of the source */
#define SHORT_ROW 16           /* fewer results than this leave most lanes empty */

typedef struct {
  shard_downsampling job;
  reducer reduce;
  int axis;                        /* along which strips run */
  int across;                      /* along which a strip takes several runs, if it does */
  int64_t factors[SHARD_MAX_DIMS]; /* no larger than the shape */
  int64_t grid[SHARD_MAX_DIMS];    /* of strips */
  int64_t extents[SHARD_MAX_DIMS]; /* of a strip, in blocks */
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

INLINE void copy_runs(uint8_t *to, int64_t stride, const uint8_t *from, size_t size, int64_t runs) {
  for (int64_t i = 0; i < runs; i++) memcpy(to + i * stride, from + (size_t)i * size, size);
}

static void scatter(const plan *self, const uint8_t *results, int64_t runs, int64_t count,
                    uint8_t *to) {
  size_t item = self->job.item_size, size = (size_t)count * item;
  int64_t step = self->job.target_strides[self->axis],
          stride = self->job.target_strides[self->across];
  if (step != (int64_t)item)
    for (int64_t i = 0; i < runs; i++)
      copy_runs(to + i * stride, step, results + (size_t)i * size, item, count);
  else if (size == 16)
    copy_runs(to, stride, results, 16, runs);
  else if (size == 32)
    copy_runs(to, stride, results, 32, runs);
  else if (size == 64)
    copy_runs(to, stride, results, 64, runs);
  else
    copy_runs(to, stride, results, size, runs);
}

/* Makes runs of `count` results from blocks of one shape, starting at the target's item `first`. */
static void run_strip(const plan *self, strip *work, const int64_t *first, int64_t count) {
  const shard_downsampling *job = &self->job;
  const uint8_t *from = job->source;
  uint8_t *to = job->target;
  for (int d = 0; d < job->ndim; d++) {
    from += first[d] * self->factors[d] * job->source_strides[d];
    to += first[d] * job->target_strides[d];
  }
  shape_block(self, first, &work->block);
  int across = self->across;
  int64_t runs =
      across == self->axis
          ? 1
          : MIN(self->extents[across], job->shape[across] / self->factors[across] - first[across]);
  work->run = (size_t)count;
  _Alignas(64) uint8_t results[STRIP_BYTES];
  self->reduce(work, from, (size_t)(runs * count), results);
  scatter(self, results, runs, count, to);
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
                .run_step = self->factors[self->across] * job->source_strides[self->across],
                .scratch = scratch.data};
  int64_t whole_blocks = job->shape[axis] / self->factors[axis];
  bool has_edge = job->shape[axis] % self->factors[axis];

  uint64_t start = task * self->strips_per_task, rest = start;
  int64_t position[SHARD_MAX_DIMS], first[SHARD_MAX_DIMS];
  for (int d = job->ndim - 1; d >= 0; rest /= (uint64_t)self->grid[d--])
    position[d] = (int64_t)(rest % (uint64_t)self->grid[d]);
  for (uint64_t left = MIN(self->strips_per_task, self->strip_count - start); left; left--) {
    for (int d = 0; d < job->ndim; d++) first[d] = position[d] * self->extents[d];
    run_strip(self, &work, first, MIN(self->extents[axis], whole_blocks - first[axis]));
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
  self->axis = job->ndim - 1;
  self->block_items = self->strip_count = 1;
  int64_t blocks[SHARD_MAX_DIMS] = {0};
  for (int d = job->ndim - 1; d >= 0; d--) {
    self->factors[d] = MIN(job->factors[d], job->shape[d]);
    self->block_items *= (uint64_t)self->factors[d];
    blocks[d] = job->shape[d] / self->factors[d];
    if (blocks[self->axis] < SHORT_ROW && blocks[d] > blocks[self->axis]) self->axis = d;
  }
  int64_t lanes = (int64_t)(STRIP_BYTES / job->item_size), run = MIN(lanes, blocks[self->axis]);
  self->across = self->axis;
  for (int d = 0; d < job->ndim; d++) {
    self->extents[d] = d == self->axis ? run : 1;
    /* All blocks of a strip need one shape, and huge ones are not reduced in lanes. */
    if (d != self->axis && blocks[d] > 1 && job->shape[d] % self->factors[d] == 0 &&
        self->block_items <= MAX_NETWORK)
      self->across = d;
  }
  int64_t runs = self->across == self->axis ? 1 : MIN(lanes / run, blocks[self->across]);
  self->extents[self->across] *= runs;
  for (int d = 0; d < job->ndim; d++) {
    bool has_edge = d != self->axis && job->shape[d] % self->factors[d];
    self->grid[d] = (int64_t)divide_up((uint64_t)blocks[d], (uint64_t)self->extents[d]) + has_edge;
    self->strip_count *= (uint64_t)self->grid[d];
  }
  uint64_t strip_items = self->block_items * (uint64_t)(run * runs);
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
