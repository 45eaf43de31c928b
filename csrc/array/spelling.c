/* The text of new and changed documents. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "array/metadata.h"

#define LITTLE_ENDIAN_BYTES "{\"name\": \"bytes\", \"configuration\": {\"endian\": \"little\"}}"

/* Remembers a failure, so that it is checked only once. */
typedef struct {
  buffer *text;
  shard_status status;
} writer;

static void put_bytes(writer *out, const void *data, size_t size) {
  if (!out->status) out->status = shard_output_append(out->text, data, size, NULL);
}

/* For short pieces only. */
__attribute__((format(printf, 2, 3))) static void put(writer *out, const char *format, ...) {
  char piece[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(piece, sizeof piece, format, arguments);
  va_end(arguments);
  put_bytes(out, piece, strlen(piece));
}

static void put_shape(writer *out, int ndim, const int64_t *shape) {
  put(out, "[");
  for (int d = 0; d < ndim; d++) put(out, "%s%" PRId64, d ? ", " : "", shape[d]);
  put(out, "]");
}

static void put_string(writer *out, const char *string) {
  if (!string) return put(out, "null");
  if (!out->status) out->status = json_quote(string, out->text, NULL);
}

static double from_half(uint64_t bits) {
  unsigned exponent = bits >> 10 & 31, steps = bits & 1023;
  double size = exponent == 31 ? (steps ? NAN : INFINITY)
                : exponent     ? (steps + 1024) * 0x1p-25 * (1u << exponent)
                               : steps * 0x1p-24;
  return bits >> 15 ? -size : size;
}

static void put_float(writer *out, const uint8_t *item, size_t size) {
  union {
    uint64_t bits;
    double wide;
    float narrow;
  } value = {0};
  memcpy(&value, item, size);
  double real = size == 8 ? value.wide : size == 4 ? value.narrow : from_half(value.bits);
  uint64_t plain_nan = size == 8 ? 0x7FF8000000000000 : size == 4 ? 0x7FC00000 : 0x7E00;
  if (value.bits == plain_nan) return put(out, "\"NaN\"");
  if (isnan(real)) return put(out, "\"0x%0*" PRIx64 "\"", (int)(2 * size), value.bits);
  if (isinf(real)) return put(out, "\"%sInfinity\"", real < 0 ? "-" : "");
  char digits[48]; /* with the decimal point of the program's locale */
  snprintf(digits, sizeof digits, "%.17g", real);
  size_t whole = strspn(digits, "-0123456789");
  const char *rest = digits + whole + strcspn(digits + whole, "0123456789e");
  put(out, "%.*s%s%s", (int)whole, digits, *rest == 'e' ? "" : ".", *rest ? rest : "0");
}

static void put_fill(writer *out, const data_type *type, const void *fill) {
  uint8_t item[16] = {0};
  if (fill) memcpy(item, fill, type->size);
  size_t unused_bits = 64 - 8 * MIN(type->size, 8);
  if (type->kind == 'b') put(out, item[0] ? "true" : "false");
  if (type->kind == 'u') put(out, "%" PRIu64, load64(item));
  if (type->kind == 'i')
    put(out, "%" PRId64, (int64_t)(load64(item) << unused_bits) >> unused_bits);
  if (type->kind == 'f') put_float(out, item, type->size);
  if (type->kind != 'c') return;
  put(out, "[");
  put_float(out, item, type->size / 2);
  put(out, ", ");
  put_float(out, item + type->size / 2, type->size / 2);
  put(out, "]");
}

#define CODEC(name, settings) ",\n    {\"name\": \"" name "\", \"configuration\": {" settings "}}"

/* False for a codec that Zarr has no name for. */
static bool put_codec(writer *out, const shard_codec *codec, size_t item_size) {
  int deflate_level = codec->level < 0 ? 6 : codec->level;
  switch (codec->id) {
    case SHARD_CODEC_CRC32C: put(out, ",\n    {\"name\": \"crc32c\"}"); return true;
    case SHARD_CODEC_GZIP: put(out, CODEC("gzip", "\"level\": %d"), deflate_level); return true;
    case SHARD_CODEC_ZLIB:
      put(out, CODEC("numcodecs.zlib", "\"level\": %d"), deflate_level);
      return true;
    case SHARD_CODEC_LZ4:
      put(out, CODEC("numcodecs.lz4", "\"acceleration\": %d"), codec->level);
      return true;
    case SHARD_CODEC_ZSTD:
      put(out, CODEC("zstd", "\"level\": %d, \"checksum\": %s"), codec->level,
          codec->checksum ? "true" : "false");
      return true;
    case SHARD_CODEC_BLOSC:
      if ((unsigned)codec->compressor > SHARD_BLOSC_ZSTD ||
          (unsigned)codec->shuffle > SHARD_SHUFFLE_BIT)
        return false;
      put(out,
          CODEC("blosc",
                "\"cname\": \"%s\", \"clevel\": %d, \"shuffle\": \"%s\", \"typesize\": %zu, "
                "\"blocksize\": %zu"),
          BLOSC_COMPRESSOR_NAMES[codec->compressor], codec->level,
          BLOSC_SHUFFLE_NAMES[codec->shuffle], codec->typesize ? codec->typesize : item_size,
          codec->blocksize);
      return true;
    default: return false;
  }
}

static shard_status put_codecs(writer *out, const shard_array_spec *spec, size_t item_size,
                               shard_error *error) {
  if (spec->shards) {
    put(out, "[{\"name\": \"sharding_indexed\", \"configuration\": {\"chunk_shape\": ");
    put_shape(out, spec->ndim, spec->chunks);
    put(out, ", \"codecs\": ");
  }
  put(out, "[\n    " LITTLE_ENDIAN_BYTES);
  for (size_t i = 0; i < spec->codec_count; i++)
    if (!put_codec(out, &spec->codecs[i], item_size))
      return fail(error, SHARD_INVALID,
                  "codec %zu is custom or unknown, so Zarr has no name for it", i);
  put(out, "\n  ]");
  if (spec->shards)
    put(out, ", \"index_codecs\": [\n    " LITTLE_ENDIAN_BYTES
             ",\n    {\"name\": \"crc32c\"}\n"
             "  ], \"index_location\": \"end\"}}]");
  return SHARD_OK;
}

static shard_status check_spec(const shard_array_spec *spec, data_type *type, shard_error *error) {
  if (spec->ndim > SHARD_MAX_DIMS)
    return fail(error, SHARD_LIMIT, "%d dimensions exceed the limit of %d", spec->ndim,
                SHARD_MAX_DIMS);
  if (spec->ndim < 0 || (spec->ndim && (!spec->shape || !spec->chunks)))
    return fail(error, SHARD_INVALID, "an array needs a shape and a chunk shape");
  if (!spec->ndim && spec->shards)
    return fail(error, SHARD_INVALID, "an array without dimensions has no shards");
  if (spec->codec_count && !spec->codecs)
    return fail(error, SHARD_INVALID, "the codecs are missing");
  if (!spec->data_type || !type_of_number(spec->data_type, type))
    return fail(error, SHARD_INVALID,
                "the data type must be a name such as \"uint16\", not \"%.100s\"",
                spec->data_type ? spec->data_type : "");
  if (!spec->attributes) return SHARD_OK;
  bytes attributes = text_of(spec->attributes);
  TRY(in_context(json_check_strictly(attributes, error), error, "the attributes"));
  if (spec->attributes[strspn(spec->attributes, " \t\r\n")] == '{') return SHARD_OK;
  return fail(error, SHARD_INVALID, "the attributes must be a JSON object");
}

shard_status metadata_spell(const shard_array_spec *spec, buffer *text, shard_error *error) {
  data_type type;
  TRY(check_spec(spec, &type, error));
  writer *out = &(writer){text, SHARD_OK};
  put(out, "{\n  \"zarr_format\": 3,\n  \"node_type\": \"array\",\n  \"shape\": ");
  put_shape(out, spec->ndim, spec->shape);
  put(out, ",\n  \"data_type\": \"%s\",\n  \"fill_value\": ", type.name);
  put_fill(out, &type, spec->fill);
  put(out, ",\n  \"chunk_grid\": {\"name\": \"regular\", \"configuration\": {\"chunk_shape\": ");
  put_shape(out, spec->ndim, spec->shards ? spec->shards : spec->chunks);
  put(out,
      "}},\n  \"chunk_key_encoding\": {\"name\": \"default\", \"configuration\": "
      "{\"separator\": \"/\"}},\n  \"codecs\": ");
  TRY(put_codecs(out, spec, type.size, error));
  if (spec->dimension_names) {
    put(out, ",\n  \"dimension_names\": [");
    for (int d = 0; d < spec->ndim; d++) {
      if (d) put(out, ", ");
      put_string(out, spec->dimension_names[d]);
    }
    put(out, "]");
  }
  const char *attributes = spec->attributes ? spec->attributes : "{}";
  put(out, ",\n  \"attributes\": ");
  put_bytes(out, attributes, strlen(attributes));
  put(out, "\n}\n");
  if (out->status) return fail_memory(error);
  return json_check_strictly(buffer_bytes(text), error); /* the names may not be UTF-8 */
}

/* `names` lead from the root to the member, and end with NULL. */
static shard_status replace_lengths(buffer *text, const char *const *names, int ndim,
                                    const int64_t *lengths, shard_error *error) {
  bytes place = buffer_bytes(text);
  for (; *names; names++) TRY(json_member_text(place, *names, &place, error));
  SCRATCH(list);
  writer *out = &(writer){&list, SHARD_OK};
  put_shape(out, ndim, lengths);
  return out->status ? fail_memory(error) : json_splice(text, place, buffer_bytes(&list), error);
}

shard_status metadata_reshape(bytes old, const metadata *parsed, const int64_t *shape, buffer *text,
                              shard_error *error) {
  static const char *const SHAPE[] = {"shape", NULL}, *const V2_CHUNKS[] = {"chunks", NULL};
  static const char *const V3_CHUNKS[] = {"chunk_grid", "configuration", "chunk_shape", NULL};
  const storage *stored = &parsed->storage;
  TRY(shard_output_append(text, old.data, old.size, error));
  TRY(replace_lengths(text, SHAPE, stored->ndim, shape, error));
  if (!parsed->has_empty_chunks) return SHARD_OK;
  return replace_lengths(text, stored->version == 3 ? V3_CHUNKS : V2_CHUNKS, stored->ndim,
                         stored->levels->shape, error);
}
