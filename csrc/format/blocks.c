#include "format/blocks.h"

typedef struct {
  const box *chunk;
  const shard_view *view;
  size_t block_size;
  uint8_t *needed;
} marking;

static void mark_items(const marking *self, int64_t first, int64_t last) {
  size_t low = (size_t)first / self->block_size;
  size_t high = ((size_t)last + self->chunk->layout->item_size - 1) / self->block_size;
  memset(self->needed + low, 1, high - low + 1);
}

static span inside(const marking *self, int dim) {
  const box *chunk = self->chunk;
  return axis_clip(&self->view->axes[dim], chunk->origin[dim], chunk->layout->shape[dim]);
}

static int64_t offset_along(const marking *self, int dim, int64_t i) {
  return offset_in_chunk(self->chunk, dim, &self->view->axes[dim], i);
}

/* Walks the slowest dimensions for as long as one step along them can skip a block. */
static void mark_grid(const marking *self, int depth, int64_t offset) {
  const shard_layout *layout = self->chunk->layout;
  if (depth < layout->ndim) {
    int dim = layout->order[depth];
    const shard_axis *axis = &self->view->axes[dim];
    span items = inside(self, dim);
    if (items.count == 1 || axis->coords ||
        layout->strides[dim] * MAX(axis->step, 1) > (int64_t)self->block_size) {
      for (int64_t i = items.first; i < items.first + items.count; i++)
        mark_grid(self, depth + 1, offset + offset_along(self, dim, i));
      return;
    }
  }
  int64_t first = offset, last = offset;
  for (; depth < layout->ndim; depth++) {
    int dim = layout->order[depth];
    span items = inside(self, dim);
    first += offset_along(self, dim, items.first);
    last += offset_along(self, dim, items.first + items.count - 1);
  }
  mark_items(self, first, last);
}

void box_mark_blocks(const box *chunk, size_t block_size, uint8_t *needed) {
  for (const part *each = chunk->parts; each < chunk->parts + chunk->part_count; each++) {
    marking self = {chunk, each->view, block_size, needed};
    if (!each->view->points) mark_grid(&self, 0, 0);
    for (size_t i = 0; i < each->point_count; i++) {
      int64_t point = part_point(each, i, chunk);
      if (point < 0) continue;
      int64_t offset = offset_of_point(chunk, each->view, point);
      mark_items(&self, offset, offset);
    }
  }
}
