/* From one chunk's stored bytes to its items. */
#ifndef SHARD_DECODE_H
#define SHARD_DECODE_H

#include "base/workspace.h"
#include "format/transfer.h"
#include "io/chunk_cache.h"

/* Decodes a whole chunk into `target`. */
shard_status decode_chunk(call *in, const shard_layout *chunk, bytes stored, uint8_t *target,
                          shard_error *error);

/* Decodes at least the items that a box selects. They are left in the workspace, or in `stored` if
 * they need no change. */
shard_status decode_selected(call *in, const box *chunk, bytes stored, workspace *work,
                             chunk_memory *result, shard_error *error);

/* Whether an entry of the cache has all the items that a box selects. */
bool cached_has_selected(const cached_chunk *entry, const box *chunk);

/* Decodes those that it lacks. The caller has set entry->is_filling. With `saves_fetch`, it decodes
 * the rest of a small chunk too, so that nobody has to fetch it again. */
shard_status decode_into_cached(call *in, const box *chunk, bytes stored, cached_chunk *entry,
                                bool saves_fetch, shard_error *error);

/* Undoes a shard's own codecs, and opens the result with its index. `spare` may back it. */
shard_status open_nested(source *nested, const shard_layout *shard, bytes stored, buffer *spare,
                         shard_error *error);

#endif
