#include "format/transfer.h"

enum { MOST_PLACES = 256 };

/* The ranges of a view make one strided copy. Its lists or its points give the places at which that
 * copy is made, and those are collected and moved a batch at a time. */
typedef struct {
  const box *in;
  const shard_view *view;
  direction way;
  bool is_constant;
  size_t item;
  uint8_t *dst;
  const uint8_t *src;

  int range_count, list_count;
  copy_dim ranges[SHARD_MAX_DIMS]; /* in the chunk's order */
  copy_plan plan;
  bool has_rows; /* a place's items lie side by side in the chunk */
  int lists[SHARD_MAX_DIMS];
  span spans[SHARD_MAX_DIMS];

  size_t place_count;
  int64_t dst_places[MOST_PLACES], src_places[MOST_PLACES];
  int64_t in_view, in_chunk; /* what the ranges add to each place */
} transfer;

INLINE void move_items(const transfer *self, int64_t dst_offset, int64_t src_offset, size_t size) {
  uint8_t *dst = self->dst;
  const uint8_t *src = self->src;
  for (size_t i = 0, count = self->place_count; i < count; i++)
    memcpy(dst + (dst_offset + self->dst_places[i]), src + (src_offset + self->src_places[i]),
           size);
}

/* Takes one item of every place in turn, since those share the chunk's cache lines. */
static void move_across(const transfer *self, int depth, int64_t dst, int64_t src) {
  if (depth < self->range_count) {
    copy_dim range = self->ranges[depth];
    for (int64_t i = 0; i < range.count; i++)
      move_across(self, depth + 1, dst + i * range.dst, src + i * range.src);
    return;
  }
  switch (self->item) {
    case 1: move_items(self, dst, src, 1); break;
    case 2: move_items(self, dst, src, 2); break;
    case 4: move_items(self, dst, src, 4); break;
    case 8: move_items(self, dst, src, 8); break;
    default: move_items(self, dst, src, self->item);
  }
}

static void move_places(transfer *self) {
  if (self->has_rows || self->place_count < 4)
    for (size_t i = 0; i < self->place_count; i++)
      copy_run(&self->plan, self->dst + self->dst_places[i], self->src + self->src_places[i]);
  else
    move_across(self, 0, 0, 0);
  self->place_count = 0;
}

INLINE void add_place(transfer *self, int64_t in_view, int64_t in_chunk) {
  if (self->is_constant) in_chunk = 0;
  size_t at = self->place_count++;
  self->dst_places[at] = self->way == TO_VIEW ? in_view : in_chunk;
  self->src_places[at] = self->way == TO_VIEW ? in_chunk : in_view;
  if (at + 1 == MOST_PLACES) move_places(self);
}

static int64_t offset_in_view(const shard_axis *axis, int64_t i) {
  return (axis->positions ? axis->positions[i] : i) * axis->stride;
}

static void add_listed(transfer *self, int depth, int64_t in_view, int64_t in_chunk) {
  int dim = self->lists[depth];
  shard_axis axis = self->view->axes[dim];
  int64_t origin = self->in->origin[dim], stride = self->in->layout->strides[dim];
  bool is_last = depth + 1 == self->list_count;
  for (int64_t i = self->spans[dim].first, end = i + self->spans[dim].count; i < end; i++) {
    int64_t view = in_view + offset_in_view(&axis, i);
    int64_t chunk = in_chunk + (axis.coords[i] - origin) * stride;
    if (is_last)
      add_place(self, view, chunk);
    else
      add_listed(self, depth + 1, view, chunk);
  }
}

static void add_points(transfer *self, const part *points) {
  const shard_axis *axis = point_axis(self->view, self->in->layout->ndim);
  for (size_t i = 0; i < points->point_count; i++) {
    int64_t point = part_point(points, i, self->in);
    if (point < 0) continue;
    add_place(self, self->in_view + offset_in_view(axis, point),
              self->in_chunk + offset_of_point(self->in, self->view, point));
  }
}

static void sort_axes(transfer *self) {
  const shard_layout *layout = self->in->layout;
  for (int depth = 0; depth < layout->ndim; depth++) {
    int dim = layout->order[depth];
    if (is_of_points(self->view, dim)) continue;
    const shard_axis *axis = &self->view->axes[dim];
    span inside = self->spans[dim] = axis_clip(axis, self->in->origin[dim], layout->shape[dim]);
    if (axis->coords) {
      self->lists[self->list_count++] = dim;
      continue;
    }
    self->in_view += inside.first * axis->stride;
    self->in_chunk += offset_in_chunk(self->in, dim, axis, inside.first);
    if (inside.count == 1) continue;
    int64_t stride = layout->strides[dim] * MAX(axis->step, 1);
    self->has_rows = stride == (int64_t)layout->item_size && inside.count >= 8;
    if (self->is_constant) stride = 0;
    self->ranges[self->range_count++] = self->way == TO_VIEW
                                            ? (copy_dim){inside.count, axis->stride, stride}
                                            : (copy_dim){inside.count, stride, axis->stride};
  }
}

/* Moves `item` bytes from the start of each item. */
static void transfer_bytes(const part *selected, const box *in, uint8_t *buffer, chunk_memory chunk,
                           size_t item, direction way, copy_queue *queue) {
  transfer self; /* field by field, because clearing it would cost more than a small chunk */
  self.in = in, self.view = selected->view, self.way = way, self.item = item;
  self.is_constant = chunk.constant, self.has_rows = false;
  self.range_count = self.list_count = 0, self.place_count = 0;
  self.in_view = 0, self.in_chunk = -(int64_t)chunk.start;
  self.dst = way == TO_VIEW ? buffer : chunk.data;
  self.src = way == TO_VIEW ? chunk.data : buffer;
  sort_axes(&self);

  if (self.view->points || self.list_count) {
    copy_prepare(&self.plan, self.ranges, self.range_count, item);
    if (self.view->points)
      add_points(&self, selected);
    else
      add_listed(&self, 0, self.in_view, self.in_chunk);
    move_places(&self);
    return;
  }
  add_place(&self, self.in_view, self.in_chunk);
  if (queue) {
    copy_enqueue(queue, self.ranges, self.range_count, item, self.dst + self.dst_places[0],
                 self.src + self.src_places[0]);
  } else {
    copy_prepare(&self.plan, self.ranges, self.range_count, item);
    move_places(&self);
  }
}

void part_transfer(const part *self, const box *in, chunk_memory chunk, direction way,
                   copy_queue *queue) {
  const shard_fields *fields = fields_of(self->view);
  if (!fields) transfer_bytes(self, in, self->view->data, chunk, in->layout->item_size, way, queue);
  for (size_t i = 0; fields && i < fields->range_count; i++) {
    shard_range range = fields->ranges[i];
    chunk_memory shifted = {chunk.data + range.offset, chunk.start, chunk.constant};
    transfer_bytes(self, in, (uint8_t *)fields->data + range.offset, shifted, range.size, way,
                   NULL);
  }
}

void chunk_fill(const shard_layout *chunk, uint8_t *data) {
  int64_t item = (int64_t)chunk->item_size;
  simd->copy_tile(data, chunk->fill,
                  &(tile){.rows = 1,
                          .columns = (int64_t)chunk->raw_size / item,
                          .dst_column = item,
                          .item = chunk->item_size});
}
