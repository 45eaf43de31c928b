#include "format/cells.h"

#define GROUP_BYTES (512 * KIB)
#define SMALLEST_TASK_BYTES (32 * KIB) /* about as much work as waking a thread */

/* A cell, and the part or the point that touches it. Keys sort by cell, then in order of writing.
 */
typedef struct {
  uint32_t cell;
  uint32_t part;
  int64_t point;
} touch;

static shard_status add_touch(buffer *touches, size_t cell, size_t part_number, int64_t point,
                              shard_error *error) {
  touch added = {(uint32_t)cell, (uint32_t)part_number, point};
  return shard_output_append(touches, &added, sizeof added, error);
}

/* Jumps from one touched cell to the next along each dimension, in the order of the index. `cell`
 * has what a point adds. */
static shard_status touch_grid(const box *shard, size_t number, int64_t point, int depth,
                               int64_t cell, buffer *touches, shard_error *error) {
  const shard_layout *layout = shard->layout;
  const shard_view *view = shard->parts[number].view;
  while (depth < layout->ndim && is_of_points(view, layout->order[depth])) depth++;
  if (depth == layout->ndim) return add_touch(touches, (size_t)cell, number, point, error);
  int d = layout->order[depth];
  const shard_axis *axis = &view->axes[d];
  int64_t length = layout->inner->shape[d];
  for (int64_t position = 0; position < layout->grid[d]; position++) {
    span rest =
        axis_clip(axis, shard->origin[d] + position * length, layout->shape[d] - position * length);
    if (rest.count == 0) break;
    position = (axis_coord(axis, rest.first) - shard->origin[d]) / length;
    TRY(touch_grid(shard, number, point, depth + 1, cell + position * layout->strides[d], touches,
                   error));
  }
  return SHARD_OK;
}

static shard_status touch_points(const box *shard, size_t number, buffer *touches,
                                 shard_error *error) {
  const part *each = &shard->parts[number];
  const shard_layout *layout = shard->layout;
  TRY(buffer_reserve(touches, each->point_count * sizeof(touch), error));
  for (size_t i = 0; i < each->point_count; i++) {
    int64_t point = part_point(each, i, shard), cell = 0;
    if (point < 0) continue;
    for (int d = 0; d < layout->ndim; d++) {
      const int64_t *coords = each->view->axes[d].coords;
      if (coords)
        cell += (coords[point] - shard->origin[d]) / layout->inner->shape[d] * layout->strides[d];
    }
    TRY(touch_grid(shard, number, point, 0, cell, touches, error));
  }
  return SHARD_OK;
}

/* A stable radix sort by cell, which keeps each cell's touches in the order of writing. */
static shard_status sort_touches(buffer *touches, size_t cell_count, shard_error *error) {
  size_t count = touches->size / sizeof(touch), sorted = 1;
  const touch *list = (const touch *)touches->data;
  while (sorted < count && list[sorted - 1].cell <= list[sorted].cell) sorted++;
  if (sorted >= count) return SHARD_OK;
  SCRATCH(other);
  TRY(buffer_reserve(&other, touches->size, error));
  other.size = touches->size;
  for (int shift = 0; (cell_count - 1) >> shift; shift += 8) {
    const touch *from = (const touch *)touches->data;
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++) starts[(from[i].cell >> shift & 255) + 1]++;
    for (int digit = 0; digit < 256; digit++) starts[digit + 1] += starts[digit];
    for (size_t i = 0; i < count; i++)
      ((touch *)other.data)[starts[from[i].cell >> shift & 255]++] = from[i];
    buffer_swap(touches, &other);
  }
  return SHARD_OK;
}

static bool starts_part(const touch *touches, size_t i) {
  return i == 0 || touches[i].cell != touches[i - 1].cell || touches[i].part != touches[i - 1].part;
}

static shard_status group_touches(cell_plan *plan, const touch *touches, size_t count,
                                  shard_error *error) {
  size_t part_count = 0, point_count = 0;
  for (size_t i = 0; i < count; i++) {
    part_count += starts_part(touches, i);
    point_count += touches[i].point >= 0;
  }
  plan->parts = allocate(part_count, sizeof(part));
  plan->visits = allocate(MIN(part_count, plan->shard->layout->cell_count), sizeof(visit));
  plan->points = allocate(point_count, sizeof(int64_t));
  if (!plan->parts || !plan->visits || !plan->points) return fail_memory(error);

  size_t parts = 0, points = 0, first_part = 0;
  for (size_t i = 0; i < count; i++) {
    const part *whole = &plan->shard->parts[touches[i].part];
    if (starts_part(touches, i))
      plan->parts[parts++] = (part){whole->view, plan->points + points, 0, whole->pending};
    if (touches[i].point >= 0) {
      plan->points[points++] = touches[i].point;
      plan->parts[parts - 1].point_count++;
    }
    if (i + 1 < count && touches[i + 1].cell == touches[i].cell) continue;
    if (!whole->pending) /* pending parts come first, so this is a cell's last word */
      plan->visits[plan->count++] = (visit){touches[i].cell, first_part, parts - first_part};
    first_part = parts;
  }
  return SHARD_OK;
}

shard_status plan_cells(cell_plan *plan, const box *shard, shard_error *error) {
  plan->shard = shard;
  if (shard->part_count > UINT32_MAX) return fail(error, SHARD_LIMIT, "too many views");
  SCRATCH(touches);
  for (size_t i = 0; i < shard->part_count; i++)
    TRY(shard->parts[i].view->points ? touch_points(shard, i, &touches, error)
                                     : touch_grid(shard, i, -1, 0, 0, &touches, error));
  TRY(sort_touches(&touches, shard->layout->cell_count, error));
  return group_touches(plan, (const touch *)touches.data, touches.size / sizeof(touch), error);
}

void plan_free(cell_plan *plan) {
  free(plan->visits);
  free(plan->parts);
  free(plan->points);
}

void plan_box(const cell_plan *plan, size_t number, box *result) {
  const visit *each = &plan->visits[number];
  result->layout = plan->shard->layout->inner;
  result->parts = plan->parts + each->first_part;
  result->part_count = each->part_count;
  cell_origin(plan->shard->layout, plan->shard->origin, each->cell, result->origin);
}

size_t plan_group_size(const cell_plan *plan, const call *in) {
  uint64_t chunk = plan->shard->layout->inner->raw_size;
  size_t fitting = GROUP_BYTES / chunk;
  size_t shared = MAX(plan->count / (8 * (size_t)in->threads), SMALLEST_TASK_BYTES / chunk);
  return MAX(MIN(MIN(fitting, shared), (size_t)MAX_GROUP), 1);
}
