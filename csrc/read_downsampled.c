/* Each thread reads and reduces pieces by itself, so a piece never leaves its core's cache and no
 * thread waits for another between the two steps. */
#include "pool.h"
#include "reduce.h"
#include "selection.h"

typedef struct {
  const shard_layout *layout;
  const shard_object *objects;
  size_t count;
  const shard_downsampling *job;
  const int64_t *start, *piece;
  int64_t grid[SHARD_MAX_DIMS];
  shard_options serial;
} pieces;

static bool touches(const pieces *self, const shard_object *object, const shard_axis *axes) {
  for (int d = 0; d < self->layout->ndim; d++)
    if (!axis_clip(&axes[d], object->origin ? object->origin[d] : 0, self->layout->shape[d]).count)
      return false;
  return true;
}

static shard_status reduce_piece(void *argument, size_t task, shard_error *error) {
  const pieces *self = argument;
  shard_downsampling job = *self->job;
  shard_axis axes[SHARD_MAX_DIMS];
  int64_t shape[SHARD_MAX_DIMS], strides[SHARD_MAX_DIMS], size = (int64_t)job.item_size;
  for (int d = job.ndim - 1; d >= 0; task /= (size_t)self->grid[d--]) {
    int64_t cell = self->start[d] / self->piece[d] + (int64_t)(task % (size_t)self->grid[d]);
    int64_t first = MAX(cell * self->piece[d], self->start[d]);
    shape[d] = MIN((cell + 1) * self->piece[d], self->start[d] + job.shape[d]) - first;
    axes[d] = (shard_axis){.start = first, .count = shape[d], .stride = strides[d] = size};
    size *= shape[d];
    job.target =
        (uint8_t *)job.target + (first - self->start[d]) / job.factors[d] * job.target_strides[d];
  }
  SCRATCH(items);
  TRY(buffer_reserve(&items, (size_t)size + 64, error));
  shard_view view = {.data = align_pointer(items.data, 64), .axes = axes};
  for (size_t i = 0; i < self->count; i++) {
    if (!touches(self, &self->objects[i], axes)) continue;
    shard_object object = self->objects[i];
    object.views = &view, object.view_count = 1, object.pending_count = 0;
    TRY(in_object(shard_read(self->layout, &object, 1, &self->serial, error), error, i));
  }
  job.shape = shape, job.source = view.data, job.source_strides = strides;
  return shard_downsample(&job, &self->serial, error);
}

shard_status shard_read_downsampled(const shard_layout *layout, const shard_object *objects,
                                    size_t count, const int64_t *start, const int64_t *piece,
                                    const shard_downsampling *job, const shard_options *options,
                                    shard_error *error) {
  TRY(objects_check(layout, objects, count, error));
  if (!job || !start || !piece || !job->ndim || job->ndim != layout->ndim ||
      job->item_size != layout->item_size)
    return fail(error, SHARD_INVALID, "a box, a piece and a job that fits the layout are needed");
  shard_downsampling checked = *job;
  checked.source = job->target, checked.source_strides = job->target_strides;
  uint64_t items;
  TRY(downsampling_check(&checked, &items, error));
  if (!items) return SHARD_OK;

  CALL(in, options);
  pieces self = {layout, objects, count, job, start, piece, {0}, {.threads = 1}};
  self.serial.stats = in.options.stats;
  size_t tasks = 1;
  for (int d = 0; d < job->ndim; d++) {
    if (start[d] < 0 || piece[d] < 1 || (start[d] | piece[d]) >> 61 || start[d] % job->factors[d] ||
        piece[d] % job->factors[d])
      return fail(error, SHARD_INVALID, "the start and the piece must be multiples of the factors");
    self.grid[d] = (start[d] + job->shape[d] - 1) / piece[d] - start[d] / piece[d] + 1;
    tasks *= (size_t)self.grid[d];
  }
  return parallel_for(&in, tasks, reduce_piece, &self, error);
}
