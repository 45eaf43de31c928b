#ifndef SHARD_DECODE_H
#define SHARD_DECODE_H

#include "io/source.h"

/* Decodes a whole chunk into `target`. */
shard_status decode_chunk(call *in, const shard_layout *chunk, bytes stored, uint8_t *target,
                          shard_error *error);

/* Undoes a shard's own codecs, and opens the result with its index. `spare` may back it. */
shard_status open_nested(source *nested, const shard_layout *shard, bytes stored, buffer *spare,
                         shard_error *error);

#endif
