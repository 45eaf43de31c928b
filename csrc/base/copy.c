#include "base/copy.h"

void copy_prepare(copy_plan *plan, const copy_dim *dims, int ndim, size_t item) {
  copy_dim *loops = plan->loops;
  int count = 0;
  for (int d = 0; d < ndim; d++) { /* sorted so that the destination is written in order */
    if (dims[d].count == 1) continue;
    int at = count++;
    for (; at && llabs(loops[at - 1].dst) < llabs(dims[d].dst); at--) loops[at] = loops[at - 1];
    loops[at] = dims[d];
  }
  int merged = 0;
  for (int d = 0; d < count; d++) {
    copy_dim inner = loops[d];
    if (merged && loops[merged - 1].dst == inner.dst * inner.count &&
        loops[merged - 1].src == inner.src * inner.count)
      inner.count *= loops[--merged].count;
    loops[merged++] = inner;
  }

  copy_dim columns = {1, (int64_t)item, (int64_t)item}, rows = {1, 0, 0};
  if (merged) columns = loops[--merged];
  if (merged) {
    /* In a transposition, the rows are the dimension that is contiguous in the source. */
    int chosen = merged - 1;
    for (int d = 0; d < merged && columns.src != (int64_t)item; d++)
      if (loops[d].src == (int64_t)item) chosen = d;
    rows = loops[chosen];
    merged--;
    memmove(loops + chosen, loops + chosen + 1, (size_t)(merged - chosen) * sizeof *loops);
  }
  plan->loop_count = merged;
  plan->tile = (tile){rows.count,
                      rows.dst,
                      rows.src,
                      columns.count,
                      columns.dst,
                      columns.src,
                      item,
                      merged ? loops[merged - 1].dst : 0,
                      merged ? loops[merged - 1].src : 0};
}

static void run_from(const copy_plan *plan, int depth, uint8_t *dst, const uint8_t *src) {
  if (depth == plan->loop_count) {
    simd->copy_tile(dst, src, &plan->tile);
    return;
  }
  copy_dim loop = plan->loops[depth];
  for (int64_t i = 0; i < loop.count; i++)
    run_from(plan, depth + 1, dst + i * loop.dst, src + i * loop.src);
}

void copy_run(const copy_plan *plan, uint8_t *dst, const uint8_t *src) {
  run_from(plan, 0, dst, src);
}

void copy_enqueue(copy_queue *queue, const copy_dim *dims, int ndim, size_t item, uint8_t *dst,
                  const uint8_t *src) {
  if (queue->count == COPY_QUEUE_LENGTH) copy_flush(queue);
  copy_plan *plan = &queue->copies[queue->count].plan;
  copy_prepare(plan, dims, ndim, item);
  if (plan->loop_count == 0) {
    copy_run(plan, dst, src);
    return;
  }
  queue->copies[queue->count].dst = dst;
  queue->copies[queue->count++].src = src;
}

void copy_flush(copy_queue *queue) {
  int64_t slices = 0;
  for (int i = 0; i < queue->count; i++) slices = MAX(slices, queue->copies[i].plan.loops[0].count);
  for (int64_t slice = 0; slice < slices; slice++) {
    for (int i = 0; i < queue->count; i++) {
      const copy_plan *plan = &queue->copies[i].plan;
      if (slice < plan->loops[0].count)
        run_from(plan, 1, queue->copies[i].dst + slice * plan->loops[0].dst,
                 queue->copies[i].src + slice * plan->loops[0].src);
    }
  }
  queue->count = 0;
}
