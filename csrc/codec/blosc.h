/* The Blosc 1 container and its own compressor, BloscLZ. Sizes work as in libraries.h. */
#ifndef SHARD_BLOSC_H
#define SHARD_BLOSC_H

#include "base/base.h"

/* `dst` must have room for compress_bound(src.size) bytes. */
shard_status blosc_encode(const shard_codec *codec, bytes src, uint8_t *dst, size_t *size,
                          shard_error *error);
shard_status blosc_decode(bytes src, uint8_t *dst, size_t *size, shard_error *error);

/* A frame whose header has been checked. Its blocks can be decoded in any order, on any thread. */
typedef struct {
  unsigned flags;
  size_t typesize, size, blocksize, block_count;
  shard_blosc_compressor compressor;
  bytes stored;
} blosc_frame;

/* SHARD_LIMIT, without a message, if it decodes to more than `limit` bytes. */
shard_status blosc_open(bytes src, size_t limit, blosc_frame *frame, shard_error *error);
/* Writes `blocksize` bytes to `dst`, or what is left for the last block. */
shard_status blosc_decode_block(const blosc_frame *frame, size_t number, uint8_t *dst,
                                shard_error *error);

/* Returns the compressed size, or 0 if it does not fit. */
size_t blosclz_compress(bytes src, uint8_t *dst, size_t room);
/* Whether the stream is valid and decodes to exactly `size` bytes. */
bool blosclz_decompress(bytes src, uint8_t *dst, size_t size);

#endif
