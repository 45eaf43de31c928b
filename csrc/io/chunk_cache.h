/* Decoded chunks that reads keep for later reads.
 *
 * An entry is used only if it is known to come from the bytes that are stored now. Either the read
 * has just seen the same version of the object, or, where versions cannot be trusted, it has read
 * the stored bytes again and they equal the entry's copy of them. */
#ifndef SHARD_CHUNK_CACHE_H
#define SHARD_CHUNK_CACHE_H

#include "io/source.h"

typedef struct {
  uint64_t place; /* a hash of the array and the position; it only says where to look */
  uint64_t array; /* shard_context.array_number, which says how the bytes are decoded */
  object_version version;
  uint64_t offset; /* of the stored bytes in that version */
  uint64_t now;    /* when the read began */
} chunk_key;

/* Up to this size, the cache takes all of a chunk in at most two steps. */
#define LARGEST_CACHED_WHOLE (2 * MIB)
#define SMALLEST_CACHED_BLOCK (4 * KIB)

/* A Blosc chunk is filled block by block, as reads need it. Bytes that are ready never change. */
typedef struct {
  uint8_t *items;
  atomic_bool is_filling; /* whoever sets it may write the bytes that are not ready */
  atomic_bool is_complete;
  atomic_size_t block_size; /* 0 until a block is ready */
  atomic_bool *is_ready;    /* for each block */
} cached_chunk;

/* The entry for this version of the chunk, or NULL. It stays valid until it is released. */
cached_chunk *chunk_cache_find(shard_cache *cache, const chunk_key *key);

/* The entry for these stored bytes, which may be a new and empty one of `size` bytes. NULL if the
 * cache prefers what it has, or waits to see the chunk again. `newly_cached` counts for one read,
 * and may be NULL if the cache should not wait. */
cached_chunk *chunk_cache_obtain(shard_cache *cache, const chunk_key *key, bytes stored,
                                 size_t size, atomic_size_t *newly_cached);

/* NULL is allowed. */
void chunk_cache_release(cached_chunk *chunk);

#endif
