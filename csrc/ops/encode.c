#include "ops/encode.h"

#include "base/workspace.h"
#include "ops/decode.h"
#include "ops/ordered.h"

bool plan_covers(const cell_plan *plan, const int64_t *bounds) {
  const box *shard = plan->shard;
  if (box_is_covered(shard, bounds)) return true;
  size_t in_bounds = 1, covered = 0;
  for (int d = 0; d < shard->layout->ndim; d++) {
    int64_t length = shard->layout->shape[d];
    if (bounds) length = MIN(length, bounds[d] - shard->origin[d]);
    if (length <= 0) return false;
    in_bounds *= divide_up((uint64_t)length, (uint64_t)shard->layout->inner->shape[d]);
  }
  for (size_t i = 0; plan->count >= in_bounds && i < plan->count; i++) {
    box cell;
    plan_box(plan, i, &cell);
    covered += box_is_covered(&cell, bounds);
  }
  return covered == in_bounds;
}

/* One box to encode. */
typedef struct {
  box box;
  shard_range old; /* empty if there is none, or it is not needed */
  uint8_t *items;  /* a chunk's new items; NULL if they are all the fill value */
} change;

static shard_status read_old(const change *self, const source *from, buffer *spare, bytes *result,
                             shard_error *error) {
  *result = (bytes){0};
  if (!self->old.size) return SHARD_OK;
  TRY(layout_check_stored_size(self->box.layout, self->old.size, error));
  return source_read(from, self->old, spare, result, error);
}

static shard_status encode_nested(const change *self, const source *from, buffer *out,
                                  shard_error *error) {
  const shard_layout *layout = self->box.layout;
  SCRATCH(stored);
  SCRATCH(decoded);
  SCRATCH(packed);
  SOURCE(nested, from->call);
  bytes old;
  TRY(read_old(self, from, &stored, &old, error));
  TRY(open_nested(&nested, layout, old, &decoded, error));
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, &self->box, error));
  sink memory = {.call = from->call, .memory = &packed};
  ASSEMBLER(shard);
  TRY(assemble_begin(&shard, layout, &nested, &memory, 0, error));
  TRY(encode_cells(&plan, &shard, error));
  TRY(assemble_finish(&shard, error));
  if (!shard.has_chunks) return SHARD_OK;
  return chain_encode(&layout->chain, buffer_bytes(&packed), out, error);
}

/* Builds a chunk's new items, in the view's own buffer if they lie there as they are stored. */
static shard_status gather(change *self, const source *from, workspace *work, bool covered,
                           shard_error *error) {
  const box *chunk = &self->box;
  if (!chunk->layout->swap_size && (self->items = box_contiguous_data(chunk))) return SHARD_OK;
  TRY(workspace_take(work, chunk->layout->raw_size, &self->items, error));
  if (self->old.size) {
    SCRATCH(spare);
    bytes old;
    TRY(read_old(self, from, &spare, &old, error));
    TRY(decode_chunk(from->call, chunk->layout, old, self->items, error));
  } else if (!covered || !box_is_inside(chunk, from->call->options.array_shape)) {
    chunk_fill(chunk->layout, self->items);
  }
  for (size_t i = 0; i < chunk->part_count; i++) /* several must be applied in order */
    part_transfer(&chunk->parts[i], chunk, (chunk_memory){self->items, 0, false}, TO_CHUNK,
                  chunk->part_count == 1 ? &work->queue : NULL);
  return SHARD_OK;
}

static shard_status prepare(change *self, shard_range old, const source *from, workspace *work,
                            shard_error *error) {
  bool covered = box_is_covered(&self->box, from->call->options.array_shape);
  self->items = NULL;
  self->old = (shard_range){0, 0};
  if (!covered && !is_absent(old)) {
    if (!old.size) return fail(error, SHARD_CORRUPT, "truncated: it is empty");
    self->old = old;
  }
  if (self->box.layout->inner || (!self->old.size && box_writes_only_fill(&self->box)))
    return SHARD_OK;
  return gather(self, from, work, covered, error);
}

static shard_status finish(const change *self, const source *from, buffer *out,
                           shard_error *error) {
  const shard_layout *layout = self->box.layout;
  if (layout->inner) return encode_nested(self, from, out, error);
  size_t size = layout->raw_size;
  if (!self->items ||
      (!layout->store_fill && simd->is_filled(self->items, size, layout->fill, layout->item_size)))
    return SHARD_OK;
  if (layout->swap_size) simd->swap(self->items, self->items, size, layout->swap_size);
  COUNT(from->call, chunks_encoded, 1);
  return chain_encode(&layout->chain, (bytes){self->items, size}, out, error);
}

shard_status encode_whole(const box *whole, const source *old, buffer *out, shard_error *error) {
  WORKSPACE(work, 1);
  change self = {.box = *whole};
  TRY(prepare(&self, (shard_range){old->present ? 0 : SHARD_ABSENT, old->size}, old, &work, error));
  copy_flush(&work.queue);
  return finish(&self, old, out, error);
}

typedef struct {
  const cell_plan *plan;
  const source *old;
  size_t group_size;
} encode_job;

static shard_status encode_group(void *argument, size_t task, chunk_run *run, shard_error *error) {
  const encode_job *job = argument;
  const shard_layout *shard = job->plan->shard->layout;
  size_t first = task * job->group_size;
  run->count = MIN(job->group_size, job->plan->count - first);
  WORKSPACE(work, run->count);
  change changes[MAX_GROUP];
  for (size_t i = 0; i < run->count; i++) {
    size_t cell = run->cells[i] = job->plan->visits[first + i].cell;
    plan_box(job->plan, first + i, &changes[i].box);
    shard_range old = entry_or_absent(job->old->entries, cell);
    TRY(in_cell(prepare(&changes[i], old, job->old, &work, error), error, shard, cell));
  }
  copy_flush(&work.queue);
  for (size_t i = 0; i < run->count; i++) {
    size_t start = run->data.size;
    TRY(in_cell(finish(&changes[i], job->old, &run->data, error), error, shard, run->cells[i]));
    run->sizes[i] = run->data.size - start;
  }
  return SHARD_OK;
}

/* Chunks that were appended are not cached, so ask for those of a small write all at once. */
static void prefetch_old(const cell_plan *plan, const source *old) {
  if (old->fd < 0 || !old->entries || plan->count < 2 || plan->count > 256) return;
  for (size_t i = 0; i < plan->count; i++) {
    shard_range entry = old->entries[plan->visits[i].cell];
    box cell;
    plan_box(plan, i, &cell);
    if (!is_absent(entry) && !box_is_covered(&cell, old->call->options.array_shape))
      source_prefetch(old, entry);
  }
}

shard_status encode_cells(const cell_plan *plan, assembler *out, shard_error *error) {
  prefetch_old(plan, out->old);
  encode_job job = {plan, out->old, plan_group_size(plan, out->out->call)};
  size_t per_thread = out->shard->inner->raw_size > 2 * MIB ? 2 : 4;
  return assemble_in_order(out, divide_up(plan->count, job.group_size), per_thread, encode_group,
                           &job, error);
}
