/* Decoded indexes, and the process's cache of them. */
#ifndef SHARD_INDEX_CACHE_H
#define SHARD_INDEX_CACHE_H

#include <stdatomic.h>

#include "format/index.h"

#define ERASURE_UNKNOWN UINT64_MAX

/* Shared. Its entries never change. */
typedef struct {
  atomic_int references;
  atomic_uint_fast64_t checked_under; /* the version of the metadata that its file belongs to */
  atomic_uint_fast64_t erased_to;     /* see erase.h */
  shard_range entries[];
} shared_index;

/* Its entries are not set. NULL if there is no memory. */
shared_index *index_allocate(const shard_layout *shard);
void index_release(shared_index *index);

/* A new reference, or NULL. */
shared_index *index_cache_find(const os_version *file, const shard_layout *shard);
void index_cache_insert(const os_version *file, const shard_layout *shard, shared_index *index);

#endif
