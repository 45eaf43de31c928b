#ifndef SHARD_INDEX_H
#define SHARD_INDEX_H

#include "format/layout.h"

static inline bool is_absent(shard_range entry) { return entry.offset == SHARD_ABSENT; }

static inline bool range_contains(shard_range outer, shard_range inner) {
  return inner.offset >= outer.offset && inner.size <= outer.size &&
         inner.offset - outer.offset <= outer.size - inner.size;
}

static inline shard_range entry_or_absent(const shard_range *entries, size_t cell) {
  return entries ? entries[cell] : (shard_range){SHARD_ABSENT, SHARD_ABSENT};
}

/* Where the index of a shard of `shard_size` bytes starts. Fails if the shard is too short. */
shard_status index_locate(const shard_layout *shard, uint64_t shard_size, uint64_t *offset,
                          shard_error *error);

/* As shard_index_decode, for a shard at any depth. `data` may be `entries`. */
shard_status index_decode(const shard_layout *shard, const uint8_t *data, uint64_t shard_size,
                          shard_range *entries, shard_error *error);

/* As shard_index_encode, likewise. */
shard_status index_encode(const shard_layout *layout, const shard_range *entries, void *data,
                          shard_error *error);

/* The stored bytes of all chunks. */
uint64_t index_chunk_bytes(const shard_layout *shard, const shard_range *entries);

#endif
