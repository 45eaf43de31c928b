#include "ops/assemble.h"

/* Appended chunks are scattered and not cached. Asked for together, they arrive far sooner than
 * one by one. Long runs are left to the kernel's own readahead. */
static void prefetch_scattered(const assembler *self) {
  uint64_t budget = 256 * MIB;
  shard_range run = {0, 0};
  for (size_t cell = 0; cell <= self->shard->cell_count; cell++) {
    bool last = cell == self->shard->cell_count;
    shard_range entry = last ? (shard_range){0, 0} : assembler_entries(self)[cell];
    if (entry.offset >= self->old->size) continue; /* absent, or staged */
    if (!last && entry.offset == run.offset + run.size) {
      run.size += entry.size;
      continue;
    }
    if (run.size && run.size <= MIN(2 * MIB, budget)) {
      source_prefetch(self->old, run);
      budget -= run.size;
    }
    run = entry;
  }
}

static shard_status start_output(assembler *self, sink *out, shard_error *error) {
  self->out = out;
  self->next_cell = 0;
  self->has_chunks = false;
  if (self->old->fd >= 0 && self->old->entries && !self->tail_offset) prefetch_scattered(self);
  if (!self->shard->index_at_start) return SHARD_OK;
  TRY(sink_write(out, (bytes){self->entries.data, self->shard->index_size}, error)); /* its room */
  return sink_flush(out, error);
}

shard_status assemble_begin(assembler *self, const shard_layout *shard, const source *old,
                            sink *out, uint64_t tail_offset, shard_error *error) {
  self->shard = shard;
  self->old = old;
  self->tail_offset = tail_offset;
  size_t size = shard->cell_count * sizeof(shard_range);
  TRY(buffer_reserve(&self->entries, shard->index_size, error));
  if (old->entries)
    memcpy(self->entries.data, old->entries, size);
  else
    memset(self->entries.data, 0xFF, size);
  memset(self->entries.data + size, 0, shard->index_size - size);
  return start_output(self, out, error);
}

shard_status assemble_restart(assembler *self, bytes staged, sink *out, shard_error *error) {
  self->tail = (source){.fd = -1, .data = staged.data, .offset = self->tail_offset};
  self->tail_offset = 0;
  return start_output(self, out, error);
}

static shard_status keep_cells_before(assembler *self, size_t end, shard_error *error) {
  for (; !self->tail_offset && self->next_cell < end; self->next_cell++) {
    shard_range *entry = &assembler_entries(self)[self->next_cell], kept = *entry;
    if (is_absent(kept)) continue;
    TRY(in_cell(layout_check_stored_size(self->shard->inner, kept.size, error), error, self->shard,
                self->next_cell));
    entry->offset = self->out->size;
    self->has_chunks = true;
    bool staged = self->tail.data && kept.offset >= self->tail.offset;
    TRY(sink_copy(self->out, staged ? &self->tail : self->old, kept, error));
  }
  return SHARD_OK;
}

shard_status assemble_put(assembler *self, size_t cell, bytes chunk, shard_error *error) {
  TRY(keep_cells_before(self, cell, error));
  self->next_cell = cell + 1;
  shard_range *entry = &assembler_entries(self)[cell];
  *entry = (shard_range){SHARD_ABSENT, SHARD_ABSENT};
  if (!chunk.size) return SHARD_OK;
  *entry = (shard_range){self->tail_offset + self->out->size, chunk.size};
  self->has_chunks = true;
  return sink_write(self->out, chunk, error);
}

shard_status assemble_finish(assembler *self, shard_error *error) {
  TRY(keep_cells_before(self, self->shard->cell_count, error));
  TRY(index_encode(self->shard, assembler_entries(self), self->entries.data, error));
  bytes index = {self->entries.data, self->shard->index_size};
  if (!self->shard->index_at_start) TRY(sink_write(self->out, index, error));
  TRY(sink_flush(self->out, error));
  return self->shard->index_at_start ? sink_patch(self->out, index, 0, error) : SHARD_OK;
}
