/* The libraries for compression and JSON, reached through tables of functions from their stable
 * ABIs. */
#ifndef SHARD_LIBRARIES_H
#define SHARD_LIBRARIES_H

#include "base/base.h"

/* Binds the library from the default providers unless it is bound. Required before its use. */
shard_status library_require(shard_library library, shard_error *error);

/* Each such list makes a table's fields and the names of its symbols. */
#define JSON_FUNCTIONS(X)                                          \
  X(int, json_c_version_num, void)                                 \
  X(void *, json_tokener_new_ex, int)                              \
  X(void, json_tokener_set_flags, void *, int)                     \
  X(json *, json_tokener_parse_ex, void *, const char *, int)      \
  X(int, json_tokener_get_error, void *)                           \
  X(size_t, json_tokener_get_parse_end, void *)                    \
  X(const char *, json_tokener_error_desc, int)                    \
  X(void, json_tokener_free, void *)                               \
  X(int, json_object_put, json *)                                  \
  X(int, json_object_get_type, json *)                             \
  X(int, json_object_object_get_ex, json *, const char *, json **) \
  X(size_t, json_object_array_length, json *)                      \
  X(json *, json_object_array_get_idx, json *, size_t)             \
  X(const char *, json_object_get_string, json *)                  \
  X(int, json_object_get_string_len, json *)                       \
  X(int64_t, json_object_get_int64, json *)                        \
  X(uint64_t, json_object_get_uint64, json *)                      \
  X(double, json_object_get_double, json *)
#define LIBRARY_FIELD(result, name, ...) result (*name)(__VA_ARGS__);

/* json-c, for array/json.c. */
typedef struct json_object json;
extern struct json_functions {
  JSON_FUNCTIONS(LIBRARY_FIELD)
} json_c;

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
