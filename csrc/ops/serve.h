/* Filling the views of a few chunks of one object, from the cache or from their stored bytes. */
#ifndef SHARD_SERVE_H
#define SHARD_SERVE_H

#include "format/cells.h"
#include "io/chunk_cache.h"

/* One box to read, and the stored bytes that it needs. */
typedef struct {
  box box;
  shard_range range; /* empty if the box is absent */
  uint64_t start;    /* where that range starts in a plain chunk */
  size_t cell;
  bool done;
  shard_cache *cache;   /* NULL if the box passes it by */
  cached_chunk *cached; /* held until the queued copies have run */
} request;

/* Completes a request whose box is set. */
shard_status request_locate(request *self, shard_range stored, shard_error *error);
shard_status request_cell(request *self, const cell_plan *plan, size_t number,
                          const shard_range *entries, shard_error *error);

/* Serves at most MAX_GROUP requests, with as few system calls as it can. `shard` is NULL if the one
 * request is a whole object. */
shard_status serve(const source *from, const shard_layout *shard, request *requests, size_t count,
                   shard_error *error);

/* Serves only those that the cache holds for the source's version, and marks them as done. */
void serve_cached(const source *from, request *requests, size_t count);

/* Reads the chunks of a shard. It is in read.c, and serves the shards within shards too. */
shard_status read_shard(const box *shard, source *from, shard_error *error);

#endif
