/* Which items of a view lie in a box. */
#ifndef SHARD_SELECTION_H
#define SHARD_SELECTION_H

#include "extension.h"
#include "format/layout.h"

/* NULL for a view of whole items. Otherwise the view's `data` is not its buffer. */
const shard_fields *fields_of(const shard_view *view);

/* A view, or some of its points. */
typedef struct {
  const shard_view *view;
  const int64_t *points; /* NULL: all of them */
  size_t point_count;
  bool pending;
} part;

/* A chunk or a shard, its place in the array, and the parts to apply to it in order. */
typedef struct {
  const shard_layout *layout;
  int64_t origin[SHARD_MAX_DIMS];
  const part *parts;
  size_t part_count;
} box;

/* Checks the arguments that reads and writes share. */
shard_status objects_check(const shard_layout *layout, const shard_object *objects, size_t count,
                           shard_error *error);

/* The same for the functions that ignore views, and cannot work on a part of an object. */
shard_status whole_objects_check(const shard_layout *layout, const shard_object *objects,
                                 size_t count, shard_error *error);

/* The box of a whole object. Its parts live in `storage`. */
shard_status box_of_object(box *self, const shard_layout *layout, const shard_object *object,
                           buffer *storage, shard_error *error);

/* The items `first` to `first + count - 1` of an axis. */
typedef struct {
  int64_t first, count;
} span;

static inline int64_t axis_coord(const shard_axis *axis, int64_t i) {
  return axis->coords ? axis->coords[i] : axis->start + i * MAX(axis->step, 1);
}

/* In bytes, from the start of the decoded chunk. */
static inline int64_t offset_in_chunk(const box *in, int dim, const shard_axis *axis, int64_t i) {
  return (axis_coord(axis, i) - in->origin[dim]) * in->layout->strides[dim];
}

/* The axis that has the count, the stride and the positions of a view's points. */
static inline const shard_axis *point_axis(const shard_view *view, int ndim) {
  for (int d = 0; d < ndim; d++)
    if (view->axes[d].coords) return &view->axes[d];
  return view->axes;
}

/* Without what the axes beside the points add. */
static inline int64_t offset_of_point(const box *in, const shard_view *view, int64_t point) {
  int64_t offset = 0;
  for (int d = 0; d < in->layout->ndim; d++)
    if (view->axes[d].coords) offset += offset_in_chunk(in, d, &view->axes[d], point);
  return offset;
}

/* Whether a dimension is one of those that a view's points select together. */
static inline bool is_of_points(const shard_view *view, int dim) {
  return view->points && view->axes[dim].coords;
}

/* The items whose coordinates lie in [start, start + length). */
span axis_clip(const shard_axis *axis, int64_t start, int64_t length);

/* The number in its view of a part's point `i`, or -1 if it lies outside the box. */
int64_t part_point(const part *self, size_t i, const box *in);

/* Whether one part has all of every item of the box that lies within `bounds` (which may be NULL).
 */
bool box_is_covered(const box *self, const int64_t *bounds);
/* Whether all of the box lies within `bounds`. */
bool box_is_inside(const box *self, const int64_t *bounds);
/* Whether every part is one broadcast item, the fill value, and that is not to be stored. */
bool box_writes_only_fill(const box *self);

/* The address of a chunk within its only part's buffer, if it lies there as it is stored. */
uint8_t *box_contiguous_data(const box *self);
/* The stored bytes that reading it takes: all of `stored`, unless they are the items themselves. */
shard_range box_stored_bytes(const box *self, shard_range stored);

#endif
