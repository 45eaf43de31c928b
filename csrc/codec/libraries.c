#include "codec/libraries.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/scratch.h"

typedef struct {
  const void *data;
  size_t size, position;
} zstd_buffer;

#define ZSTD_FUNCTIONS(X)                                                      \
  X(unsigned, ZSTD_versionNumber, void)                                        \
  X(void *, ZSTD_createCCtx, void)                                             \
  X(size_t, ZSTD_freeCCtx, void *)                                             \
  X(size_t, ZSTD_CCtx_reset, void *, int)                                      \
  X(size_t, ZSTD_CCtx_setParameter, void *, int, int)                          \
  X(size_t, ZSTD_CCtx_setPledgedSrcSize, void *, unsigned long long)           \
  X(size_t, ZSTD_compressStream2, void *, zstd_buffer *, zstd_buffer *, int)   \
  X(void *, ZSTD_createDCtx, void)                                             \
  X(size_t, ZSTD_freeDCtx, void *)                                             \
  X(size_t, ZSTD_decompressDCtx, void *, void *, size_t, const void *, size_t) \
  X(unsigned, ZSTD_isError, size_t)                                            \
  X(const char *, ZSTD_getErrorName, size_t)

#define LZ4_FUNCTIONS(X)                                         \
  X(int, LZ4_versionNumber, void)                                \
  X(int, LZ4_compress_fast, const void *, void *, int, int, int) \
  X(int, LZ4_compress_HC, const void *, void *, int, int, int)   \
  X(int, LZ4_decompress_safe, const void *, void *, int, int)

#define DEFLATE_FUNCTIONS(X)                                                                    \
  X(void *, libdeflate_alloc_compressor, int)                                                   \
  X(void, libdeflate_free_compressor, void *)                                                   \
  X(size_t, libdeflate_gzip_compress, void *, const void *, size_t, void *, size_t)             \
  X(size_t, libdeflate_zlib_compress, void *, const void *, size_t, void *, size_t)             \
  X(void *, libdeflate_alloc_decompressor, void)                                                \
  X(void, libdeflate_free_decompressor, void *)                                                 \
  X(int, libdeflate_gzip_decompress_ex, void *, const void *, size_t, void *, size_t, size_t *, \
    size_t *)                                                                                   \
  X(int, libdeflate_zlib_decompress, void *, const void *, size_t, void *, size_t, size_t *)

#define SYMBOL(result, name, ...) #name,
enum { MAX_SYMBOLS = 24 };

static struct {
  ZSTD_FUNCTIONS(LIBRARY_FIELD)
} zstd;
static struct {
  LZ4_FUNCTIONS(LIBRARY_FIELD)
} lz4;
static struct {
  DEFLATE_FUNCTIONS(LIBRARY_FIELD)
} deflate;
struct json_functions json_c;

enum {
  ZSTD_PARAMETER_LEVEL = 100,
  ZSTD_PARAMETER_CHECKSUM = 201,
  ZSTD_PARAMETER_SPLITTER = 1017,
  ZSTD_SPLITTER_OFF = 1,
  ZSTD_RESET_SESSION = 1,
  ZSTD_CONTINUE = 0,
  ZSTD_END = 2,
  ZSTD_BLOCK_BYTES = 128 << 10,
  ZSTD_ERROR_MEMORY = 64,
  ZSTD_ERROR_NO_ROOM = 70,
  DEFLATE_NO_ROOM = 3,
  LZ4_MAX_INPUT = 0x7E000000
};

typedef struct {
  const char *name, *stem, *version; /* the last two make the name of its file */
  const char *symbols[MAX_SYMBOLS];
  void *table;
  size_t table_size;
  stream_format trial;
} library_info;

static const library_info libraries[] = {
    {"zstd", "libzstd", "1", {ZSTD_FUNCTIONS(SYMBOL)}, &zstd, sizeof zstd, FORMAT_ZSTD},
    {"LZ4", "liblz4", "1", {LZ4_FUNCTIONS(SYMBOL)}, &lz4, sizeof lz4, FORMAT_LZ4},
    {"libdeflate",
     "libdeflate",
     "0",
     {DEFLATE_FUNCTIONS(SYMBOL)},
     &deflate,
     sizeof deflate,
     FORMAT_GZIP},
    {"json-c", "libjson-c", "5", {JSON_FUNCTIONS(SYMBOL)}, &json_c, sizeof json_c, 0},
};
enum { LIBRARY_COUNT = sizeof libraries / sizeof *libraries };

static atomic_bool bound[LIBRARY_COUNT];
static char providers[LIBRARY_COUNT][512];
static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;

static void reset_in_child(void) { pthread_mutex_init(&binding, NULL); }

__attribute__((constructor)) static void watch_forks(void) {
  os_watch_forks(NULL, NULL, reset_in_child);
}

static bool is_library(shard_library library) { return (unsigned)library < LIBRARY_COUNT; }

shard_library library_of(stream_format format) {
  if (format == FORMAT_ZSTD) return SHARD_LIBRARY_ZSTD;
  return format == FORMAT_GZIP || format == FORMAT_ZLIB ? SHARD_LIBRARY_DEFLATE : SHARD_LIBRARY_LZ4;
}

const char *const *shard_library_symbols(shard_library library) {
  return is_library(library) ? libraries[library].symbols : NULL;
}

const char *shard_library_provider(shard_library library) {
  return is_library(library) && bound[library] ? providers[library] : NULL;
}

static bool round_trips(stream_format format) {
  static const uint8_t text[] = "shard shard shard shard shard shard";
  uint8_t packed[256], unpacked[sizeof text];
  size_t packed_size = sizeof packed, unpacked_size = sizeof unpacked;
  bool passed =
      !stream_compress(format, 1, true, (bytes){text, sizeof text}, packed, &packed_size, NULL) &&
      !stream_decompress(format, (bytes){packed, packed_size}, unpacked, &unpacked_size, NULL) &&
      unpacked_size == sizeof text && memcmp(text, unpacked, sizeof text) == 0;
  /* A context made by a rejected provider must not meet the next one. */
  for (int id = 0; id < SLOT_COUNT; id++) scratch_clear_slot(scratch_slot((slot_id)id));
  return passed;
}

static bool parses_json(void) {
  static const char text[] = "18446744073709551615";
  void *parser = json_c.json_tokener_new_ex(2);
  if (!parser) return false;
  json *value = json_c.json_tokener_parse_ex(parser, text, sizeof text);
  bool passed = value && json_c.json_object_get_uint64(value) == UINT64_MAX;
  json_c.json_object_put(value);
  json_c.json_tokener_free(parser);
  return passed;
}

/* As the decimal digits MMmmpp, or 0 if the library does not tell. */
static unsigned version_of(shard_library library) {
  if (library == SHARD_LIBRARY_ZSTD) return zstd.ZSTD_versionNumber();
  if (library == SHARD_LIBRARY_LZ4) return (unsigned)lz4.LZ4_versionNumber();
  unsigned packed = library == SHARD_LIBRARY_JSON ? (unsigned)json_c.json_c_version_num() : 0;
  return (packed >> 16) * 10000 + (packed >> 8 & 255) * 100 + (packed & 255);
}

shard_status shard_library_bind(shard_library library, const shard_function *functions,
                                const char *provider, shard_error *error) {
  if (!is_library(library) || !functions || !provider)
    return fail(error, SHARD_INVALID, "a known library, its functions and a label are needed");
  if (bound[library]) return SHARD_OK;
  const library_info *info = &libraries[library];
  for (int i = 0; info->symbols[i]; i++)
    if (!functions[i])
      return fail(error, SHARD_NO_LIBRARY, "%s lacks %s", provider, info->symbols[i]);

  pthread_mutex_lock(&binding);
  if (!bound[library]) {
    memcpy(info->table, functions, info->table_size);
    if (library == SHARD_LIBRARY_JSON ? parses_json() : round_trips(info->trial)) {
      unsigned version = version_of(library);
      snprintf(providers[library], sizeof providers[library], version ? "%s (%u.%u.%u)" : "%s",
               provider, version / 10000, version / 100 % 100, version % 100);
      bound[library] = true;
    }
  }
  pthread_mutex_unlock(&binding);
  if (bound[library]) return SHARD_OK;
  return fail(error, SHARD_NO_LIBRARY, "%s from %s fails a round trip", info->name, provider);
}

shard_status shard_library_load(shard_library library, const char *file, shard_error *error) {
  if (!is_library(library)) return fail(error, SHARD_INVALID, "unknown library");
  if (bound[library]) return SHARD_OK;
  const char *why;
  void *handle = os_load_library(file, &why);
  if (!handle) return fail(error, SHARD_NO_LIBRARY, "%s", why);
  shard_function functions[MAX_SYMBOLS];
  for (int i = 0; libraries[library].symbols[i]; i++) {
    void *address = os_find_symbol(handle, libraries[library].symbols[i]);
    memcpy(&functions[i], &address, sizeof address);
  }
  shard_status status = shard_library_bind(library, functions, file ? file : "global scope", error);
  if (status != SHARD_OK) os_unload_library(handle);
  return status;
}

shard_status library_require(shard_library library, shard_error *error) {
  if (shard_library_load(library, NULL, NULL) == SHARD_OK) return SHARD_OK;
  const library_info *info = &libraries[library];
  char file[64];
  os_name_library(info->stem, info->version, file, sizeof file);
  return in_context(shard_library_load(library, file, error), error, "%s is needed", info->name);
}

static void free_zstd_encoder(void *context) { zstd.ZSTD_freeCCtx(context); }
static void free_zstd_decoder(void *context) { zstd.ZSTD_freeDCtx(context); }

static shard_status zstd_result(size_t result, size_t *size, shard_error *error) {
  *size = result;
  if (!zstd.ZSTD_isError(result)) return SHARD_OK;
  *size = 0;
  if (-result == ZSTD_ERROR_NO_ROOM) return SHARD_LIMIT;
  if (-result == ZSTD_ERROR_MEMORY) return fail_memory(error);
  return fail(error, SHARD_CORRUPT, "zstd: %s", zstd.ZSTD_getErrorName(result));
}

/* Given several blocks at once, zstd 1.5.7 and later search for places to split them, which makes
 * smooth data up to a fifth slower to compress. The switch is outside the stable ABI, so it is used
 * only on the versions that are known to have it. */
static bool turn_off_splitting(void *encoder) {
  unsigned version = zstd.ZSTD_versionNumber();
  return version < 10507 ||
         (version <= 10600 && !zstd.ZSTD_isError(zstd.ZSTD_CCtx_setParameter(
                                  encoder, ZSTD_PARAMETER_SPLITTER, ZSTD_SPLITTER_OFF)));
}

static shard_status zstd_compress(int level, bool checksum, bytes src, uint8_t *dst, size_t *size,
                                  shard_error *error) {
  thread_slot *slot = scratch_slot(SLOT_ZSTD_ENCODER);
  if (!slot->object) *slot = (thread_slot){zstd.ZSTD_createCCtx(), free_zstd_encoder, 0};
  if (!slot->object) return fail_memory(error);
  zstd.ZSTD_CCtx_reset(slot->object, ZSTD_RESET_SESSION); /* the last frame may not have fitted */
  zstd.ZSTD_CCtx_setParameter(slot->object, ZSTD_PARAMETER_LEVEL, level);
  zstd.ZSTD_CCtx_setParameter(slot->object, ZSTD_PARAMETER_CHECKSUM, checksum);
  zstd.ZSTD_CCtx_setPledgedSrcSize(slot->object, src.size);
  zstd_buffer in = {src.data, src.size, 0}, out = {dst, *size, 0};
  size_t result = 0;
  /* As a stream, it takes a block at a time, at the cost of a copy. */
  if (src.size > ZSTD_BLOCK_BYTES && !turn_off_splitting(slot->object))
    result = zstd.ZSTD_compressStream2(slot->object, &out, &in, ZSTD_CONTINUE);
  if (!zstd.ZSTD_isError(result))
    result = zstd.ZSTD_compressStream2(slot->object, &out, &in, ZSTD_END);
  shard_status status = zstd_result(result, size, error);
  *size = result == 0 ? out.position : 0; /* otherwise, some of it has found no room */
  return status == SHARD_LIMIT ? SHARD_OK : status;
}

static shard_status zstd_decompress(bytes src, uint8_t *dst, size_t *size, shard_error *error) {
  thread_slot *slot = scratch_slot(SLOT_ZSTD_DECODER);
  if (!slot->object) *slot = (thread_slot){zstd.ZSTD_createDCtx(), free_zstd_decoder, 0};
  if (!slot->object) return fail_memory(error);
  return zstd_result(zstd.ZSTD_decompressDCtx(slot->object, dst, *size, src.data, src.size), size,
                     error);
}

static shard_status deflate_compress(bool gzip, int level, bytes src, uint8_t *dst, size_t *size,
                                     shard_error *error) {
  level = level < 0 ? 6 : MIN(level, 12);
  thread_slot *slot = scratch_slot(SLOT_DEFLATE_ENCODER);
  if (slot->tag != level) scratch_clear_slot(slot);
  if (!slot->object)
    *slot = (thread_slot){deflate.libdeflate_alloc_compressor(level),
                          deflate.libdeflate_free_compressor, level};
  if (!slot->object) return fail_memory(error);
  *size = (gzip ? deflate.libdeflate_gzip_compress : deflate.libdeflate_zlib_compress)(
      slot->object, src.data, src.size, dst, *size);
  return SHARD_OK;
}

static shard_status deflate_decompress(bool gzip, bytes src, uint8_t *dst, size_t *size,
                                       shard_error *error) {
  thread_slot *slot = scratch_slot(SLOT_DEFLATE_DECODER);
  if (!slot->object)
    *slot = (thread_slot){deflate.libdeflate_alloc_decompressor(),
                          deflate.libdeflate_free_decompressor, 0};
  if (!slot->object) return fail_memory(error);
  int result;
  if (gzip) {
    size_t room = *size, used = 0, made = 0;
    *size = 0;
    do { /* a gzip file is a series of members, and may be padded with zeros */
      result = deflate.libdeflate_gzip_decompress_ex(slot->object, src.data, src.size, dst + *size,
                                                     room - *size, &used, &made);
      if (result) break;
      *size += made;
      while (used < src.size && src.data[used] == 0) used++;
      src = (bytes){src.data + used, src.size - used};
    } while (src.size);
  } else {
    result = deflate.libdeflate_zlib_decompress(slot->object, src.data, src.size, dst, *size, size);
  }
  if (result == DEFLATE_NO_ROOM) return SHARD_LIMIT;
  if (result) return fail(error, SHARD_CORRUPT, "%s: invalid stream", gzip ? "gzip" : "zlib");
  return SHARD_OK;
}

shard_status stream_compress(stream_format format, int level, bool checksum, bytes src,
                             uint8_t *dst, size_t *size, shard_error *error) {
  if (format == FORMAT_ZSTD) return zstd_compress(level, checksum, src, dst, size, error);
  if (format == FORMAT_GZIP || format == FORMAT_ZLIB)
    return deflate_compress(format == FORMAT_GZIP, level, src, dst, size, error);
  if (src.size > LZ4_MAX_INPUT)
    return fail(error, SHARD_LIMIT, "LZ4 cannot hold %zu bytes; use smaller chunks", src.size);
  *size = (size_t)(format == FORMAT_LZ4 ? lz4.LZ4_compress_fast : lz4.LZ4_compress_HC)(
      src.data, dst, (int)src.size, (int)MIN(*size, INT_MAX), level);
  return SHARD_OK;
}

shard_status stream_decompress(stream_format format, bytes src, uint8_t *dst, size_t *size,
                               shard_error *error) {
  if (format == FORMAT_ZSTD) return zstd_decompress(src, dst, size, error);
  if (format == FORMAT_GZIP || format == FORMAT_ZLIB)
    return deflate_decompress(format == FORMAT_GZIP, src, dst, size, error);
  int made = src.size > INT_MAX
                 ? -1
                 : lz4.LZ4_decompress_safe(src.data, dst, (int)src.size, (int)MIN(*size, INT_MAX));
  if (made < 0) return fail(error, SHARD_CORRUPT, "LZ4: invalid block");
  *size = (size_t)made;
  return SHARD_OK;
}
