/* Removing from a shard's file what an append has replaced.
 *
 * A writer can die between the append and the erasure, and earlier releases erased nothing. So each
 * tail has a mark in its padding, just ahead of the index. The mark holds an offset, at which an
 * earlier index ended. That index is erased last. Once its end is gone, no unused byte holds a
 * value, and no index ahead of it is valid. */
#ifndef SHARD_ERASE_H
#define SHARD_ERASE_H

#include "io/source.h"

enum { MARK_SIZE = 20 };

void mark_encode(const shard_layout *shard, const shard_range *entries, uint64_t erased_to,
                 uint8_t *mark);

/* Whether a shard's chunks and its index make up all of it. Chunks may share bytes. */
shard_status check_all_used(const source *file, const shard_layout *shard, bool *is_all_used,
                            shard_error *error);

/* The offset in a file's mark, or 0 if all its bytes are used. ERASURE_UNKNOWN if its unused bytes
 * may hold old values, or its chunks may share bytes. The index must be loaded. */
shard_status find_erased_to(const source *file, const shard_layout *shard, uint64_t *erased_to,
                            shard_error *error);

/* The changes to make to a file, in order. */
typedef struct {
  buffer steps;
  buffer fill_chunk;      /* which steps may point to */
  bool shuts_readers_out; /* since a chunk that is half erased could be decoded */
} erasure;

void erasure_release(erasure *self);
static inline bool erasure_is_empty(const erasure *self) { return !self->steps.size; }

/* Puts `data` in a range or, if that is NULL, zeros. */
shard_status erasure_add(erasure *self, shard_range range, const uint8_t *data, shard_error *error);

/* Adds the file's index, and the earlier ones after `erased_to`. The padding runs up to `end`. */
shard_status erasure_add_indexes(erasure *self, const source *file, const shard_layout *shard,
                                 uint64_t erased_to, uint64_t end, shard_error *error);

shard_status erasure_apply(const erasure *self, const call *in, os_file fd, bool is_clone,
                           shard_error *error);

#endif
