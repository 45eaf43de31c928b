/* The tail that a small write adds to a shard, and what becomes of the chunks that it replaces. */
#ifndef SHARD_TAIL_H
#define SHARD_TAIL_H

#include "format/cells.h"
#include "io/append.h"

typedef struct {
  const cell_plan *plan;
  const shard_range *entries; /* the new index, in which the new chunks lie end to end */
  buffer *chunks;             /* holds those */
  uint8_t *staged;            /* where they begin in it */
  uint64_t erased_to;         /* of the old file; see erase.h */
} shard_tail;

/* The size of a tail with this many bytes of chunks. */
size_t tail_size(const target *file, const shard_layout *layout, size_t chunk_bytes);

/* Leaves the outcome SHARD_NOT_DONE, with nothing pending, if the shard has to be rewritten. The
 * chunks may have moved by then, to a new `staged`. */
shard_status tail_append(shard_tail *self, target *file, shard_error *error);

#endif
