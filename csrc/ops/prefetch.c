#include "ops/prefetch.h"

#define LONG_RUN (2 * MIB)
#define MAX_BYTES_NOW (64 * MIB)  /* of the shard that is being read */
#define MAX_BYTES_AHEAD (2 * MIB) /* of each object that is still to come */

static void ask_for_cells(const cell_plan *plan, const source *from, uint64_t budget) {
  shard_range *ranges AUTO_FREE = allocate(plan->count, sizeof *ranges);
  if (!ranges) return;
  size_t count = 0;
  for (size_t i = 0; i < plan->count; i++) {
    box cell;
    plan_box(plan, i, &cell);
    shard_range stored = from->entries[plan->visits[i].cell];
    if (!is_absent(stored)) ranges[count++] = box_stored_bytes(&cell, stored);
  }
  count = shard_ranges_merge(ranges, count, LOCAL_GAP, 0);
  for (size_t i = 0; i < count && ranges[i].size <= budget; i++) {
    if (ranges[i].size <= LONG_RUN) source_prefetch(from, ranges[i]);
    budget -= ranges[i].size;
  }
}

void prefetch_cells(const cell_plan *plan, const source *from) {
  ask_for_cells(plan, from, MAX_BYTES_NOW);
}

static bool open_object(source *from, const shard_object *object) {
  return object->path && !source_open_file(from, object->path, NULL) && from->present;
}

void prefetch_start(call *in, const shard_layout *layout, const shard_object *object) {
  SOURCE(from, in);
  if (!open_object(&from, object)) return;
  shard_range wanted = {0, from.size};
  if (layout_is_indexed(layout)) {
    wanted.size = layout->index_size;
    if (index_locate(layout, from.size, &wanted.offset, NULL)) return;
  } else {
    box whole;
    SCRATCH(parts);
    if (box_of_object(&whole, layout, object, &parts, NULL) || !whole.part_count) return;
    wanted = box_stored_bytes(&whole, wanted);
  }
  wanted.size = MIN(wanted.size, MAX_BYTES_AHEAD);
  if (wanted.size) source_prefetch(&from, wanted);
}

void prefetch_chunks(call *in, const shard_layout *layout, const shard_object *object) {
  box whole;
  SCRATCH(parts);
  SOURCE(from, in);
  CELL_PLAN(plan);
  /* The index of a file that has only just changed is not kept, and would be read twice. */
  if (layout_is_indexed(layout) && open_object(&from, object) &&
      !may_change_unseen(&from.info.version) &&
      !box_of_object(&whole, layout, object, &parts, NULL) &&
      !source_load_index(&from, layout, NULL) && !plan_cells(&plan, &whole, NULL))
    ask_for_cells(&plan, &from, MAX_BYTES_AHEAD);
}
