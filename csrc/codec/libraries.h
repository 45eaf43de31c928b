/* The compression libraries, reached through tables of functions from their stable ABIs. */
#ifndef SHARD_LIBRARIES_H
#define SHARD_LIBRARIES_H

#include "base/base.h"

/* Binds the library from the default providers unless it is bound. Required before its use. */
shard_status library_require(shard_library library, shard_error *error);

typedef enum { FORMAT_ZSTD, FORMAT_GZIP, FORMAT_ZLIB, FORMAT_LZ4, FORMAT_LZ4HC } stream_format;

shard_library library_of(stream_format format);

/* A room of this size holds any stream of `size` decoded bytes, and any Blosc frame. */
static inline uint64_t compress_bound(uint64_t size) { return size + size / 128 + 1024; }

/* `*size` is the room at `dst` on entry, and the bytes written on return: 0 if they did not fit. */
shard_status stream_compress(stream_format format, int level, bool checksum, bytes src,
                             uint8_t *dst, size_t *size, shard_error *error);

/* Likewise, but a result that does not fit gives SHARD_LIMIT. */
shard_status stream_decompress(stream_format format, bytes src, uint8_t *dst, size_t *size,
                               shard_error *error);

#endif
