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

static bool has_gap(const shard_axis *axis, span items, int64_t near) {
  const int64_t *coords = axis->coords + items.first;
  if (coords[items.count - 1] - coords[0] <= near) return false;
  for (int64_t i = 1; i < items.count; i++)
    if (coords[i] - coords[i - 1] > near) return true;
  return false;
}

/* Walks the slowest dimensions for as long as one step along them can skip a block. `offset` has
 * what a point adds. */
static void mark_grid(const marking *self, int depth, int64_t offset) {
  const shard_layout *layout = self->chunk->layout;
  while (depth < layout->ndim && is_of_points(self->view, layout->order[depth])) depth++;
  if (depth < layout->ndim) {
    int dim = layout->order[depth];
    const shard_axis *axis = &self->view->axes[dim];
    span items = inside(self, dim);
    /* No block fits between coordinates that are at most this far apart. */
    int64_t near = (int64_t)self->block_size / layout->strides[dim];
    if (items.count == 1 ||
        (axis->coords ? has_gap(axis, items, near) : MAX(axis->step, 1) > near)) {
      for (int64_t i = items.first; i < items.first + items.count; i++)
        mark_grid(self, depth + 1, offset + offset_along(self, dim, i));
      return;
    }
  }
  int64_t first = offset, last = offset;
  for (; depth < layout->ndim; depth++) {
    int dim = layout->order[depth];
    if (is_of_points(self->view, dim)) continue;
    span items = inside(self, dim);
    first += offset_along(self, dim, items.first);
    last += offset_along(self, dim, items.first + items.count - 1);
  }
  mark_items(self, first, last);
}

void box_mark_blocks(const box *chunk, size_t block_size, uint8_t *needed) {
  size_t count = divide_up(chunk->layout->raw_size, block_size);
  for (const part *each = chunk->parts; each < chunk->parts + chunk->part_count; each++) {
    marking self = {chunk, each->view, block_size, needed};
    if (!each->view->points) mark_grid(&self, 0, 0);
    for (size_t i = 0; i < each->point_count; i++) {
      int64_t point = part_point(each, i, chunk);
      if (point >= 0) mark_grid(&self, 0, offset_of_point(chunk, each->view, point));
      if (i % 16 == 0 && !memchr(needed, 0, count)) return;
    }
  }
}
