#include "format/selection.h"

/* Coordinates stay below this, so that sums of two cannot overflow. */
#define MAX_COORD ((int64_t)1 << 62)

/* No caller's buffer has this address, so it can say that a view's axes are in a shard_fields. */
static char is_of_fields;

void shard_fields_attach(const shard_fields *fields, shard_view *view) {
  view->data = &is_of_fields;
  view->axes = fields->axes;
}

const shard_fields *fields_of(const shard_view *view) {
  if (view->data != &is_of_fields) return NULL;
  return (const shard_fields *)((const char *)view->axes - offsetof(shard_fields, axes));
}

static bool axis_is_valid(const shard_axis *axis, const shard_axis *of_points) {
  if (of_points && !of_points->coords) return !axis->count;
  if (of_points && axis->coords) return axis->count == of_points->count;
  if (axis->coords) {
    for (int64_t i = 0; i < axis->count; i++)
      if (axis->coords[i] < (i ? axis->coords[i - 1] : 0) || axis->coords[i] > MAX_COORD)
        return false;
    return true;
  }
  return axis->start >= 0 && axis->start <= MAX_COORD && axis->step >= 0 && !axis->positions &&
         axis->count - 1 <= (MAX_COORD - axis->start) / MAX(axis->step, 1);
}

static shard_status check_view(const shard_view *view, int ndim, shard_error *error) {
  if (!view->data || (ndim && !view->axes) || (view->points && !ndim))
    return fail(error, SHARD_INVALID, "a view needs data and axes");
  const shard_axis *of_points = view->points ? point_axis(view, ndim) : NULL;
  for (int d = 0; d < ndim; d++)
    if (view->axes[d].count < 0 || !axis_is_valid(&view->axes[d], of_points))
      return fail(error, SHARD_INVALID, "axis %d of a view is negative, unsorted or too large", d);
  return SHARD_OK;
}

static shard_status check_object(const shard_layout *layout, const shard_object *object,
                                 const shard_object *previous, shard_error *error) {
  if ((object->view_count && !object->views) || object->pending_count > object->view_count)
    return fail(error, SHARD_INVALID, "views are missing");
  if (object->path && (object->data || object->index))
    return fail(error, SHARD_INVALID, "an object has a path or bytes, not both");
  if (object->index && (!layout_is_indexed(layout) || (object->size && !object->data)))
    return fail(error, SHARD_INVALID, "reading in parts needs bytes, and a layout with an index");
  for (int d = 0; d < layout->ndim; d++) {
    int64_t origin = object->origin ? object->origin[d] : 0;
    if (origin < 0 || origin >= MAX_COORD || layout->shape[d] > MAX_COORD)
      return fail(error, SHARD_INVALID, "the origin is negative or too large");
  }
  if (previous && previous->views == object->views && previous->view_count == object->view_count)
    return SHARD_OK;
  for (size_t i = 0; i < object->view_count; i++)
    TRY(check_view(&object->views[i], layout->ndim, error));
  return SHARD_OK;
}

shard_status objects_check(const shard_layout *layout, const shard_object *objects, size_t count,
                           shard_error *error) {
  if (!layout || (count && !objects))
    return fail(error, SHARD_INVALID, "a layout and objects are needed");
  for (size_t i = 0; i < count; i++)
    TRY(in_object(check_object(layout, &objects[i], i ? &objects[i - 1] : NULL, error), error, i));
  return SHARD_OK;
}

shard_status whole_objects_check(const shard_layout *layout, const shard_object *objects,
                                 size_t count, shard_error *error) {
  if (!layout || (count && !objects))
    return fail(error, SHARD_INVALID, "a layout and objects are needed");
  for (size_t i = 0; i < count; i++) {
    shard_object bare = objects[i];
    bare.view_count = bare.pending_count = 0;
    shard_status status = bare.index ? fail(error, SHARD_INVALID, "a whole object is needed")
                                     : check_object(layout, &bare, NULL, error);
    TRY(in_object(status, error, i));
  }
  return SHARD_OK;
}

span axis_clip(const shard_axis *axis, int64_t start, int64_t length) {
  int64_t edges[2] = {start, start + length};
  for (int side = 0; side < 2; side++) { /* each becomes the number of items below it */
    int64_t low = 0, high = axis->count;
    if (!axis->coords) {
      low = MAX(edges[side] - axis->start, 0);
      if (axis->step > 1) low = (int64_t)divide_up((uint64_t)low, (uint64_t)axis->step);
      low = high = MIN(low, high);
    }
    while (low < high) {
      int64_t middle = low + (high - low) / 2;
      if (axis->coords[middle] < edges[side])
        low = middle + 1;
      else
        high = middle;
    }
    edges[side] = low;
  }
  return (span){edges[0], edges[1] - edges[0]};
}

static span clip(const shard_view *view, const box *in, int dim) {
  return axis_clip(&view->axes[dim], in->origin[dim], in->layout->shape[dim]);
}

int64_t part_point(const part *self, size_t i, const box *in) {
  int64_t point = self->points ? self->points[i] : (int64_t)i;
  for (int d = 0; d < in->layout->ndim; d++) {
    if (!self->view->axes[d].coords) continue;
    int64_t coord = self->view->axes[d].coords[point];
    if (coord < in->origin[d] || coord - in->origin[d] >= in->layout->shape[d]) return -1;
  }
  return point;
}

static bool part_touches(const part *self, const box *in) {
  for (int d = 0; d < in->layout->ndim; d++)
    if (!is_of_points(self->view, d) && clip(self->view, in, d).count == 0) return false;
  for (size_t i = 0; i < self->point_count; i++)
    if (part_point(self, i, in) >= 0) return true;
  return !self->view->points;
}

shard_status box_of_object(box *self, const shard_layout *layout, const shard_object *object,
                           buffer *storage, shard_error *error) {
  TRY(buffer_reserve(storage, object->view_count * sizeof(part), error));
  part *parts = (part *)storage->data;
  self->layout = layout;
  self->parts = parts;
  self->part_count = 0;
  for (int d = 0; d < layout->ndim; d++) self->origin[d] = object->origin ? object->origin[d] : 0;
  for (size_t i = 0; i < object->view_count; i++) {
    const shard_view *view = &object->views[i];
    part each = {view, NULL, view->points ? (size_t)point_axis(view, layout->ndim)->count : 0,
                 i < object->pending_count};
    if (part_touches(&each, self)) parts[self->part_count++] = each;
  }
  return SHARD_OK;
}

static bool axis_covers(const shard_axis *axis, int64_t start, int64_t length) {
  span inside = axis_clip(axis, start, length);
  int64_t distinct = inside.count;
  for (int64_t i = 1; axis->coords && i < inside.count; i++)
    distinct -= axis->coords[inside.first + i] == axis->coords[inside.first + i - 1];
  return distinct == length;
}

bool box_is_covered(const box *self, const int64_t *bounds) {
  for (size_t i = 0; i < self->part_count; i++) {
    const shard_view *view = self->parts[i].view;
    bool covers = !view->points && !fields_of(view);
    for (int d = 0; covers && d < self->layout->ndim; d++) {
      int64_t length = self->layout->shape[d];
      if (bounds) length = MIN(length, bounds[d] - self->origin[d]);
      covers = length > 0 && axis_covers(&view->axes[d], self->origin[d], length);
    }
    if (covers) return true;
  }
  return false;
}

bool box_is_inside(const box *self, const int64_t *bounds) {
  for (int d = 0; bounds && d < self->layout->ndim; d++)
    if (self->layout->shape[d] > bounds[d] - self->origin[d]) return false;
  return true;
}

static bool starts_with_fill(const shard_view *view, const shard_layout *layout) {
  const shard_fields *fields = fields_of(view);
  if (!fields) return !memcmp(view->data, layout->fill, layout->item_size);
  for (const shard_range *each = fields->ranges; each < fields->ranges + fields->range_count;
       each++)
    if (memcmp((uint8_t *)fields->data + each->offset, layout->fill + each->offset, each->size))
      return false;
  return true;
}

bool box_writes_only_fill(const box *self) {
  for (size_t i = 0; i < self->part_count; i++) {
    const shard_view *view = self->parts[i].view;
    for (int d = 0; d < self->layout->ndim; d++)
      if (view->axes[d].stride != 0) return false;
    if (!starts_with_fill(view, self->layout)) return false;
  }
  return !self->layout->store_fill;
}

uint8_t *box_contiguous_data(const box *self) {
  const shard_view *view = self->parts[0].view;
  if (self->part_count != 1 || view->points || fields_of(view)) return NULL;
  uint8_t *data = view->data;
  for (int d = 0; d < self->layout->ndim; d++) {
    span inside = clip(view, self, d);
    if (view->axes[d].coords || inside.count != self->layout->shape[d]) return NULL;
    if (inside.count > 1 && view->axes[d].stride != self->layout->strides[d]) return NULL;
    data += inside.first * view->axes[d].stride;
  }
  return data;
}

/* The smallest range of a decoded chunk that holds all selected items. */
static shard_range box_needed_bytes(const box *self) {
  int64_t low = INT64_MAX, high = 0;
  for (const part *each = self->parts; each < self->parts + self->part_count; each++) {
    if (each->pending) return (shard_range){0, self->layout->raw_size};
    const shard_view *view = each->view;
    int64_t first = 0, last = 0;
    for (int d = 0; d < self->layout->ndim; d++) {
      if (is_of_points(view, d)) continue;
      span inside = clip(view, self, d);
      first += offset_in_chunk(self, d, &view->axes[d], inside.first);
      last += offset_in_chunk(self, d, &view->axes[d], inside.first + inside.count - 1);
    }
    if (!view->points) low = MIN(low, first), high = MAX(high, last);
    for (size_t i = 0; i < each->point_count; i++) {
      int64_t point = part_point(each, i, self);
      if (point < 0) continue;
      int64_t offset = offset_of_point(self, view, point);
      low = MIN(low, offset + first);
      high = MAX(high, offset + last);
    }
  }
  return (shard_range){(uint64_t)low, (uint64_t)(high - low) + self->layout->item_size};
}

shard_range box_stored_bytes(const box *self, shard_range stored) {
  if (!layout_is_plain(self->layout)) return stored;
  shard_range needed = box_needed_bytes(self);
  return (shard_range){stored.offset + needed.offset, needed.size};
}
