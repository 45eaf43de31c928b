/* Splits the parts of a shard among the cells that they touch. */
#ifndef SHARD_CELLS_H
#define SHARD_CELLS_H

#include "base/copy.h"
#include "base/pool.h"
#include "format/selection.h"

typedef struct {
  size_t cell;
  size_t first_part, part_count;
} visit;

typedef struct {
  const box *shard;
  visit *visits; /* by ascending cell */
  size_t count;
  part *parts;
  int64_t *points;
} cell_plan;

/* Cells that only pending parts touch are left out. */
shard_status plan_cells(cell_plan *plan, const box *shard, shard_error *error);
void plan_free(cell_plan *plan);
#define CELL_PLAN(name) cell_plan name SCOPED(plan_free) = {0}

void plan_box(const cell_plan *plan, size_t number, box *result);

/* How many visits make one task: enough to fill whole cache lines of the array and to share a
 * system call, but few enough to stay in cache and to keep every thread busy. */
enum { MAX_GROUP = COPY_QUEUE_LENGTH };
size_t plan_group_size(const cell_plan *plan, const call *in);

#endif
