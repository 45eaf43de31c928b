/* The Blosc 1 container and its own compressor, BloscLZ. Sizes work as in libraries.h. */
#ifndef SHARD_BLOSC_H
#define SHARD_BLOSC_H

#include "base/base.h"

/* `dst` must have room for compress_bound(src.size) bytes. */
shard_status blosc_encode(const shard_codec *codec, bytes src, uint8_t *dst, size_t *size,
                          shard_error *error);
shard_status blosc_decode(bytes src, uint8_t *dst, size_t *size, shard_error *error);

/* Returns the compressed size, or 0 if it does not fit. */
size_t blosclz_compress(bytes src, uint8_t *dst, size_t room);
/* Whether the stream is valid and decodes to exactly `size` bytes. */
bool blosclz_decompress(bytes src, uint8_t *dst, size_t size);

#endif
