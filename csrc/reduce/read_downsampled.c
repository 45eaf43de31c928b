/* Each thread reads and reduces pieces by itself, so a piece never leaves its core's cache and no
 * thread waits for another between the two steps. A piece's buffer holds it in portions of
 * whole chunks, so that each is decoded straight to its place. */
#include "base/pool.h"
#include "format/selection.h"
#include "io/guard.h"
#include "reduce/reduce.h"

#define MIN_PORTION (16 * KIB) /* a smaller one costs more to set up than to copy */
#define MAX_PORTIONS 64        /* in a piece */

/* A box, cut by a grid that starts at the array's corner. */
typedef struct {
  int ndim;
  int64_t start[SHARD_MAX_DIMS], shape[SHARD_MAX_DIMS];
} region;

static int64_t cells_along(const region *self, const int64_t *cell, int d) {
  return (self->start[d] + self->shape[d] - 1) / cell[d] - self->start[d] / cell[d] + 1;
}

static size_t count_cells(const region *self, const int64_t *cell) {
  size_t count = 1;
  for (int d = 0; d < self->ndim; d++) count *= (size_t)cells_along(self, cell, d);
  return count;
}

static void cut_cell(const region *self, const int64_t *cell, size_t number, region *result) {
  result->ndim = self->ndim;
  for (int d = self->ndim - 1; d >= 0; d--) {
    size_t count = (size_t)cells_along(self, cell, d);
    int64_t low = (self->start[d] / cell[d] + (int64_t)(number % count)) * cell[d];
    result->start[d] = MAX(low, self->start[d]);
    result->shape[d] = MIN(low + cell[d], self->start[d] + self->shape[d]) - result->start[d];
    number /= count;
  }
}

typedef struct {
  const shard_layout *layout;
  const shard_object *objects;
  size_t count;
  const shard_downsampling *job;
  region whole;
  const int64_t *piece;
  int64_t portion[SHARD_MAX_DIMS]; /* the part of a piece that is contiguous in its buffer */
  shard_options serial;
} pieces;

static int64_t greatest_divisor(int64_t a, int64_t b) { return b ? greatest_divisor(b, a % b) : a; }

/* The fewest chunks that hold whole blocks or, if that does not pay, the piece. */
static void choose_portion(pieces *self) {
  const shard_layout *chunk = self->layout;
  while (chunk->inner) chunk = chunk->inner;
  double size = (double)chunk->item_size, count = 1;
  for (int d = 0; d < chunk->ndim; d++) {
    int64_t common = greatest_divisor(chunk->shape[d], self->job->factors[d]);
    bool fits = self->piece[d] % chunk->shape[d] == 0; /* then it is a multiple of both */
    self->portion[d] = fits ? chunk->shape[d] / common * self->job->factors[d] : self->piece[d];
    size *= (double)self->portion[d];
    count *= (double)(self->piece[d] / self->portion[d]);
  }
  if (size < MIN_PORTION || count > MAX_PORTIONS)
    memcpy(self->portion, self->piece, (size_t)chunk->ndim * sizeof *self->piece);
}

static uint64_t items_inside(const pieces *self, const shard_object *object, const region *box) {
  uint64_t items = 1;
  for (int d = 0; d < box->ndim && items; d++) {
    shard_axis axis = {.start = box->start[d], .count = box->shape[d]};
    int64_t origin = object->origin ? object->origin[d] : 0;
    items *= (uint64_t)axis_clip(&axis, origin, self->layout->shape[d]).count;
  }
  return items;
}

static shard_status reduce_view(const pieces *self, const shard_view *view, shard_error *error) {
  shard_downsampling job = *self->job;
  int64_t shape[SHARD_MAX_DIMS], strides[SHARD_MAX_DIMS];
  for (int d = 0; d < job.ndim; d++) {
    shape[d] = view->axes[d].count, strides[d] = view->axes[d].stride;
    int64_t skipped = (view->axes[d].start - self->whole.start[d]) / job.factors[d];
    job.target = (uint8_t *)job.target + skipped * job.target_strides[d];
  }
  job.shape = shape, job.source = view->data, job.source_strides = strides;
  return shard_downsample(&job, &self->serial, error);
}

static shard_status reduce_piece(void *argument, size_t task, shard_error *error) {
  const pieces *self = argument;
  region piece, portion;
  cut_cell(&self->whole, self->piece, task, &piece);
  size_t count = count_cells(&piece, self->portion), size = self->job->item_size;
  for (int d = 0; d < piece.ndim; d++) size *= (size_t)piece.shape[d];
  size_t axes_size = count * (size_t)piece.ndim * sizeof(shard_axis);
  SCRATCH(memory);
  TRY(buffer_reserve(&memory, axes_size + 64 + size, error));
  shard_axis *axes = (shard_axis *)memory.data;
  uint8_t *items = align_pointer(memory.data + axes_size, 64);

  shard_view views[MAX_PORTIONS];
  for (size_t i = 0; i < count; i++, axes += piece.ndim) {
    cut_cell(&piece, self->portion, i, &portion);
    int64_t stride = (int64_t)self->job->item_size;
    for (int d = piece.ndim - 1; d >= 0; stride *= portion.shape[d--])
      axes[d] =
          (shard_axis){.start = portion.start[d], .count = portion.shape[d], .stride = stride};
    views[i] = (shard_view){.data = items, .axes = axes};
    items += stride;
  }
  for (size_t i = 0; i < self->count; i++) {
    if (!items_inside(self, &self->objects[i], &piece)) continue;
    shard_object object = self->objects[i];
    object.views = views, object.view_count = count, object.pending_count = 0;
    TRY(in_object(shard_read(self->layout, &object, 1, &self->serial, error), error, i));
  }
  for (size_t i = count; i--;) TRY(reduce_view(self, &views[i], error)); /* the warmest first */
  return SHARD_OK;
}

shard_status shard_read_downsampled(const shard_layout *layout, const shard_object *objects,
                                    size_t count, const int64_t *start, const int64_t *piece,
                                    const shard_downsampling *job, const shard_options *options,
                                    shard_error *error) {
  TRY(whole_objects_check(layout, objects, count, error));
  if (!job || !start || !piece || !job->ndim || job->ndim != layout->ndim ||
      job->item_size != layout->item_size)
    return fail(error, SHARD_INVALID, "a box, a piece and a job that fits the layout are needed");
  shard_downsampling checked = *job;
  checked.source = job->target, checked.source_strides = job->target_strides;
  uint64_t items;
  TRY(downsampling_check(&checked, &items, error));
  if (!items) return SHARD_OK;

  CALL(in, options);
  READ_GUARD(guard);
  TRY(guard_begin(&guard, &in, error));
  pieces self = {layout,
                 objects,
                 count,
                 job,
                 .whole.ndim = job->ndim,
                 .piece = piece,
                 .serial = {.threads = 1, .stats = in.options.stats}};
  if (context_of(&in)) shard_context_attach(context_of(&in), &self.serial);
  for (int d = 0; d < job->ndim; d++) {
    if (start[d] < 0 || piece[d] < 1 || (start[d] | piece[d]) >> 61 || start[d] % job->factors[d] ||
        piece[d] % job->factors[d])
      return fail(error, SHARD_INVALID, "the start and the piece must be multiples of the factors");
    self.whole.start[d] = start[d], self.whole.shape[d] = job->shape[d];
  }
  uint64_t covered = 0;
  for (size_t i = 0; i < count; i++) covered += items_inside(&self, &objects[i], &self.whole);
  if (covered < items) return fail(error, SHARD_INVALID, "the objects do not cover the box");
  choose_portion(&self);
  return parallel_for(&in, count_cells(&self.whole, piece), reduce_piece, &self, error);
}
