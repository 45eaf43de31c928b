#include "format/split.h"

enum { BATCH_OBJECTS = 2048, MAX_DIGITS = 19 };

/* An object, and the view or the point of it that touches the object. */
typedef struct {
  uint32_t object, view;
  int64_t point;
} touch;

static size_t dims_of(const shard_split *self) { return (size_t)self->grid->layout->ndim; }

static int64_t *position_of(const shard_split *self, size_t object) {
  return (int64_t *)self->positions.data + object * dims_of(self);
}

static shard_status add_position(shard_split *self, const int64_t *position, shard_error *error) {
  self->found++;
  return shard_output_append(&self->positions, position, dims_of(self) * sizeof *position, error);
}

/* Moves along one dimension to the first touched position after `passed`, if there is one. */
static bool cursor_seek(cursor *self, const shard_layout *layout, int dim, int64_t passed) {
  const shard_axis *axis = &self->view->axes[dim];
  int64_t length = layout->shape[dim];
  span behind = passed < 0 ? (span){0, 0} : axis_clip(axis, passed * length, length);
  if (behind.first + behind.count == axis->count) return false;
  self->position[dim] = axis_coord(axis, behind.first + behind.count) / length;
  return !self->high || self->position[dim] <= self->high[dim];
}

static bool cursor_rewind(cursor *self, const shard_layout *layout, int dim) {
  return cursor_seek(self, layout, dim, self->low ? self->low[dim] - 1 : -1);
}

/* A cursor leaves the dimensions of points where its caller has put them. */
static void cursor_begin(cursor *self, const shard_layout *layout) {
  self->ended = false;
  for (int d = 0; d < layout->ndim; d++)
    if (!is_of_points(self->view, d)) self->ended |= !cursor_rewind(self, layout, d);
}

static void cursor_advance(cursor *self, const shard_layout *layout) {
  for (int d = layout->ndim - 1; d >= 0; d--) {
    if (is_of_points(self->view, d)) continue;
    if (cursor_seek(self, layout, d, self->position[d])) return;
    cursor_rewind(self, layout, d);
  }
  self->ended = true;
}

/* Finds objects by their positions while the touches are collected. */
typedef struct {
  shard_split *split;
  uint32_t *slots; /* an object's number plus 1, or 0; at most half are in use */
  size_t slot_count;
  buffer touches;
  int64_t low[SHARD_MAX_DIMS], high[SHARD_MAX_DIMS]; /* around the objects found */
} collector;

static void collector_end(collector *self) {
  free(self->slots);
  buffer_release(&self->touches);
}

static uint32_t *slot_for(const collector *self, const int64_t *position) {
  size_t ndim = dims_of(self->split);
  uint64_t hash = 0;
  for (size_t d = 0; d < ndim; d++) hash = mix(hash, (uint64_t)position[d]);
  for (;; hash++) {
    uint32_t *slot = &self->slots[hash & (self->slot_count - 1)];
    if (!*slot || !memcmp(position_of(self->split, *slot - 1), position, ndim * sizeof *position))
      return slot;
  }
}

static shard_status make_room(collector *self, shard_error *error) {
  size_t found = self->split->found;
  if (2 * found < self->slot_count) return SHARD_OK;
  if (found >> 31) return fail(error, SHARD_LIMIT, "the views touch too many objects at once");
  free(self->slots);
  self->slot_count = MAX(2 * self->slot_count, 64);
  if (!(self->slots = calloc(self->slot_count, sizeof *self->slots))) return fail_memory(error);
  for (size_t i = 0; i < found; i++) *slot_for(self, position_of(self->split, i)) = (uint32_t)i + 1;
  return SHARD_OK;
}

/* A pending view matters only to objects that are read. */
static shard_status add_touch(collector *self, const int64_t *position, size_t view, int64_t point,
                              shard_error *error) {
  shard_split *split = self->split;
  TRY(make_room(self, error));
  uint32_t *slot = slot_for(self, position);
  if (!*slot) {
    if (view < split->pending_count) return SHARD_OK;
    for (size_t d = 0; d < dims_of(split); d++) {
      self->low[d] = split->found ? MIN(self->low[d], position[d]) : position[d];
      self->high[d] = MAX(self->high[d], position[d]);
    }
    TRY(add_position(split, position, error));
    *slot = (uint32_t)split->found;
  }
  touch added = {*slot - 1, (uint32_t)view, point};
  return shard_output_append(&self->touches, &added, sizeof added, error);
}

static shard_status collect_view(collector *self, size_t number, shard_error *error) {
  const shard_layout *layout = self->split->grid->layout;
  const shard_view *view = &self->split->views[number];
  cursor at = {.view = view};
  if (number < self->split->pending_count) at.low = self->low, at.high = self->high;
  int64_t count = view->points ? point_axis(view, layout->ndim)->count : 1;
  TRY(buffer_reserve(&self->touches, (size_t)count * sizeof(touch), error));
  for (int64_t point = 0; point < count; point++) {
    for (int d = 0; d < layout->ndim; d++) {
      if (!is_of_points(view, d)) continue;
      int64_t coord = view->axes[d].coords[point];
      if (coord < 0) return fail(error, SHARD_INVALID, "a point's coordinate is negative");
      at.position[d] = coord / layout->shape[d];
    }
    for (cursor_begin(&at, layout); !at.ended; cursor_advance(&at, layout))
      TRY(add_touch(self, at.position, number, view->points ? point : -1, error));
  }
  return SHARD_OK;
}

/* A counting sort by object. It starts at `first` and wraps around, and otherwise is stable. */
static shard_status sort_touches(shard_split *self, bytes unsorted, size_t first,
                                 shard_error *error) {
  const touch *from = (const touch *)unsorted.data;
  size_t count = unsorted.size / sizeof *from, size = (self->found + 2) * sizeof(size_t);
  TRY(buffer_reserve(&self->touches, unsorted.size, error));
  TRY(buffer_reserve(&self->starts, size, error));
  size_t *starts = memset(self->starts.data, 0, size);
  for (size_t i = 0; i < count; i++) starts[from[i].object + 2]++;
  for (size_t i = 1; i <= self->found; i++) starts[i + 1] += starts[i];
  for (size_t i = first; i < first + count; i++) {
    touch each = from[i < count ? i : i - count];
    ((touch *)self->touches.data)[starts[each.object + 1]++] = each;
  }
  return SHARD_OK;
}

static shard_status collect_all(shard_split *self, shard_error *error) {
  collector found SCOPED(collector_end) = {.split = self};
  for (size_t i = self->pending_count; i < self->view_count; i++)
    TRY(collect_view(&found, i, error));
  size_t first_pending = found.touches.size / sizeof(touch);
  for (size_t i = 0; i < self->pending_count; i++) TRY(collect_view(&found, i, error));
  return sort_touches(self, buffer_bytes(&found.touches), first_pending, error);
}

static shard_status collect_lazily(shard_split *self, shard_error *error) {
  self->positions.size = self->found = self->next = 0;
  for (; !self->lazy.ended && self->found < BATCH_OBJECTS;
       cursor_advance(&self->lazy, self->grid->layout))
    TRY(add_position(self, self->lazy.position, error));
  return SHARD_OK;
}

shard_status split_begin(shard_split *self, const shard_grid *grid, const shard_view *views,
                         size_t count, size_t pending_count, shard_error *error) {
  *self = (shard_split){grid, views, count, pending_count, .lazy.view = views};
  shard_object all = {.views = views, .view_count = count, .pending_count = pending_count};
  TRY(objects_check(grid->layout, &all, 1, error));
  if (count > UINT32_MAX) return fail(error, SHARD_LIMIT, "too many views");
  self->is_lazy = count == 1 && !pending_count && !views->points;
  if (!self->is_lazy) return collect_all(self, error);
  cursor_begin(&self->lazy, grid->layout);
  return SHARD_OK;
}

void split_end(shard_split *self) {
  buffer_release(&self->positions);
  buffer_release(&self->touches);
  buffer_release(&self->starts);
  buffer_release(&self->batch);
}

static const touch *touches_of(const shard_split *self, size_t object, size_t *count) {
  static const touch only_view = {0, 0, -1};
  const size_t *starts = (const size_t *)self->starts.data;
  *count = self->is_lazy ? 1 : starts[object + 1] - starts[object];
  return self->is_lazy ? &only_view : (const touch *)self->touches.data + starts[object];
}

static size_t run_of_one_view(const touch *touches, size_t count) {
  size_t length = 1;
  while (length < count && touches[length].view == touches->view) length++;
  return length;
}

/* The batch's memory is reserved beforehand, so that pointers into it stay valid. */
static void *take(shard_split *self, size_t size) {
  void *start = buffer_end(&self->batch);
  self->batch.size += align_up(size, sizeof(int64_t));
  return start;
}

/* Makes `part` a copy of a view, and returns its axes for changing. `*data` leads to its buffer. */
static shard_axis *copy_view(shard_split *self, const shard_view *whole, shard_view *part,
                             void ***data) {
  size_t size = dims_of(self) * sizeof(shard_axis);
  const shard_fields *fields = fields_of(whole);
  *part = *whole;
  if (fields) {
    shard_fields *own = memcpy(take(self, sizeof *own + size), fields, sizeof *own + size);
    shard_fields_attach(own, part);
    *data = &own->data;
    return own->axes;
  }
  shard_axis *axes = memcpy(take(self, size), whole->axes, size);
  part->axes = axes;
  *data = &part->data;
  return axes;
}

static shard_view points_in_object(shard_split *self, const touch *touches, size_t count) {
  const shard_view *whole = &self->views[touches->view];
  const shard_axis *all = point_axis(whole, self->grid->layout->ndim);
  if (count == (size_t)all->count) return *whole;
  shard_view part;
  void **data;
  shard_axis *axes = copy_view(self, whole, &part, &data);
  int64_t *positions = take(self, count * sizeof *positions);
  const int64_t *given = all->positions;
  for (size_t i = 0; i < count; i++)
    positions[i] = given ? given[touches[i].point] : touches[i].point;
  for (size_t d = 0; d < dims_of(self); d++) {
    if (!whole->axes[d].coords) continue;
    int64_t *coords = take(self, count * sizeof *coords);
    for (size_t i = 0; i < count; i++) coords[i] = whole->axes[d].coords[touches[i].point];
    axes[d] = (shard_axis){0, (int64_t)count, all->stride, 0, coords, positions};
  }
  return part;
}

/* Lists of coordinates are cut down, since each object's are checked again from end to end. */
static shard_view view_in_object(shard_split *self, const shard_view *whole,
                                 const int64_t *origin) {
  shard_view part = *whole;
  void **data = NULL;
  shard_axis *axes = NULL;
  for (size_t d = 0; d < dims_of(self); d++) {
    if (!whole->axes[d].coords) continue;
    if (!axes) axes = copy_view(self, whole, &part, &data);
    span inside = axis_clip(&axes[d], origin[d], self->grid->layout->shape[d]);
    axes[d].coords += inside.first, axes[d].count = inside.count;
    if (axes[d].positions)
      axes[d].positions += inside.first;
    else
      *data = (uint8_t *)*data + inside.first * axes[d].stride;
  }
  return part;
}

static char *put_number(char *at, int64_t number) {
  if (number > 9) at = put_number(at, number / 10);
  *at = (char)('0' + number % 10);
  return at + 1;
}

static size_t path_size(const shard_split *self) {
  return align_up(strlen(self->grid->prefix) + dims_of(self) * (MAX_DIGITS + 1) + 1, 8);
}

static const char *spell_path(shard_split *self, const int64_t *position) {
  char *path = strcpy(take(self, path_size(self)), self->grid->prefix);
  char *end = path + strlen(path);
  for (size_t d = 0; d < dims_of(self); d++) {
    if (d) *end++ = self->grid->separator;
    end = put_number(end, position[d]);
  }
  *end = '\0';
  return path;
}

static size_t count_views(const touch *touches, size_t count) {
  size_t views = 0;
  for (size_t i = 0; i < count; i += run_of_one_view(touches + i, count - i)) views++;
  return views;
}

/* At least what make_object takes. */
static size_t object_size(const shard_split *self, size_t number) {
  size_t count, ndim = dims_of(self);
  const touch *touches = touches_of(self, number, &count);
  return sizeof(shard_object) + path_size(self) + (count + 1) * (ndim + 1) * sizeof(int64_t) +
         count_views(touches, count) *
             (sizeof(shard_view) + sizeof(shard_fields) + ndim * sizeof(shard_axis));
}

static shard_object make_object(shard_split *self, size_t number) {
  const int64_t *position = position_of(self, number);
  int64_t *origin = take(self, dims_of(self) * sizeof *origin);
  for (size_t d = 0; d < dims_of(self); d++) origin[d] = position[d] * self->grid->layout->shape[d];
  size_t count;
  const touch *touches = touches_of(self, number, &count);
  shard_view *views = take(self, count_views(touches, count) * sizeof *views);
  shard_object object = {origin, views, .path = spell_path(self, position)};
  for (size_t i = 0, length; i < count; i += length) {
    const shard_view *whole = &self->views[touches[i].view];
    length = run_of_one_view(touches + i, count - i);
    views[object.view_count++] = whole->points ? points_in_object(self, touches + i, length)
                                               : view_in_object(self, whole, origin);
    object.pending_count += touches[i].view < self->pending_count;
  }
  return object;
}

shard_status split_advance(shard_split *self, shard_error *error) {
  self->count = self->batch.size = 0;
  if (self->is_lazy) TRY(collect_lazily(self, error));
  size_t count = MIN(self->found - self->next, BATCH_OBJECTS), size = 0;
  if (!count) return SHARD_OK;
  for (size_t i = 0; i < count; i++) size += object_size(self, self->next + i);
  TRY(buffer_reserve(&self->batch, size, error));
  self->objects = take(self, count * sizeof *self->objects);
  while (self->count < count) self->objects[self->count++] = make_object(self, self->next++);
  return SHARD_OK;
}

shard_status shard_split_create(const shard_grid *grid, const shard_view *views, size_t count,
                                size_t pending_count, shard_split **split, shard_error *error) {
  if (!(*split = malloc(sizeof **split))) return fail_memory(error);
  shard_status status = split_begin(*split, grid, views, count, pending_count, error);
  if (status == SHARD_OK) return SHARD_OK;
  shard_split_free(*split);
  *split = NULL;
  return status;
}

shard_status shard_split_next(shard_split *split, const shard_object **objects, size_t *count,
                              shard_error *error) {
  shard_status status = split_advance(split, error);
  *objects = split->objects, *count = split->count;
  return status;
}

void shard_split_free(shard_split *split) {
  if (split) split_end(split);
  scratch_trim();
  free(split);
}
