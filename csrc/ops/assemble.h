/* Lays out a shard: chunks in the order of the index, so that equal input gives equal bytes. */
#ifndef SHARD_ASSEMBLE_H
#define SHARD_ASSEMBLE_H

#include "io/sink.h"

typedef struct {
  const shard_layout *shard;
  sink *out;
  const source *old;
  /* Set for a tail, which will start at this offset of the old shard and leaves its chunks where
   * they are. Otherwise the chunks that are kept are copied. */
  uint64_t tail_offset;
  source tail; /* a finished tail, as a second place where kept chunks can lie */
  buffer entries;
  size_t next_cell;
  bool has_chunks;
} assembler;

static inline shard_range *assembler_entries(const assembler *self) {
  return (shard_range *)self->entries.data;
}

static inline void assembler_release(assembler *self) { buffer_release(&self->entries); }
#define ASSEMBLER(name) assembler name SCOPED(assembler_release) = {0}

/* Starts from the old shard's entries, if they are loaded, or else from none. */
shard_status assemble_begin(assembler *self, const shard_layout *shard, const source *old,
                            sink *out, uint64_t tail_offset, shard_error *error);

/* Turns an unfinished tail, whose chunks are `staged`, into a whole shard that goes to `out`. */
shard_status assemble_restart(assembler *self, bytes staged, sink *out, shard_error *error);

/* Replaces a cell, or removes it if `chunk` is empty. Cells must come in ascending order. */
shard_status assemble_put(assembler *self, size_t cell, bytes chunk, shard_error *error);

/* Writes the remaining kept chunks and the index, and flushes. */
shard_status assemble_finish(assembler *self, shard_error *error);

#endif
