/* The settings of libshard's codecs, with the defaults that real files rely on. */
#include <stdio.h>

#include "array/metadata.h"

const char *const BLOSC_COMPRESSOR_NAMES[] = {"blosclz", "lz4", "lz4hc", "zlib", "zstd"};
const char *const BLOSC_SHUFFLE_NAMES[] = {"noshuffle", "shuffle", "bitshuffle"};
static const char *const GDAL_SHUFFLE_NAMES[] = {"NONE", "BYTE", "BIT"};

static int compressor_named(json *name) {
  int number = SHARD_BLOSC_ZSTD;
  while (number >= 0 && !json_is(name, BLOSC_COMPRESSOR_NAMES[number])) number--;
  return number;
}

static int shuffle_named(json *name) {
  int number = SHARD_SHUFFLE_BIT;
  while (number >= 0 && !json_is_in_any_case(name, BLOSC_SHUFFLE_NAMES[number]) &&
         !json_is_in_any_case(name, GDAL_SHUFFLE_NAMES[number]))
    number--;
  return number;
}

static shard_status parse_level(json *settings, const char *name, int64_t level, int64_t low,
                                int64_t high, shard_codec *codec, shard_error *error) {
  TRY(json_bounded(settings, name, low, high, &level, error));
  codec->level = (int)level;
  return SHARD_OK;
}

static shard_status parse_blosc(json *settings, size_t item_size, shard_codec *codec,
                                shard_error *error) {
  json *name = json_member(settings, "cname");
  int compressor = name ? compressor_named(name) : SHARD_BLOSC_LZ4;
  if (compressor < 0)
    return fail(error, SHARD_UNSUPPORTED, "Blosc's compressor '%.100s' is not supported",
                json_text(name));
  int64_t shuffle = shuffle_named(json_member(settings, "shuffle"));
  if (shuffle < 0) {
    shuffle = SHARD_SHUFFLE_BYTE;
    TRY(json_bounded(settings, "shuffle", -1, SHARD_SHUFFLE_BIT, &shuffle, error));
    if (shuffle < 0) shuffle = item_size == 1 ? SHARD_SHUFFLE_BIT : SHARD_SHUFFLE_BYTE;
  }
  int64_t typesize = 0, blocksize = 0;
  TRY(json_bounded(settings, "typesize", 0, INT32_MAX, &typesize, error));
  TRY(json_bounded(settings, "blocksize", 0, INT32_MAX, &blocksize, error));
  codec->compressor = (shard_blosc_compressor)compressor;
  codec->shuffle = (shard_blosc_shuffle)shuffle;
  codec->typesize = typesize ? (size_t)typesize : item_size;
  codec->blocksize = (size_t)blocksize;
  return parse_level(settings, "clevel", 5, 0, 9, codec, error);
}

static shard_status parse_zstd(json *settings, shard_codec *codec, shard_error *error) {
  json *checksum = json_member(settings, "checksum");
  if (checksum && json_kind_of(checksum) != JSON_INTEGER)
    TRY(json_require(settings, "checksum", JSON_BOOLEAN, &checksum, error));
  codec->checksum = json_integer(checksum);
  return parse_level(settings, "level", 0, -131072, 22, codec, error);
}

shard_status codec_parse(const char *name, json *settings, const char *spare, size_t item_size,
                         shard_codec *codec, shard_error *error) {
  static const struct {
    const char *name, *settings;
  } CODECS[] = {[SHARD_CODEC_CRC32C] = {"crc32c", "location"},
                [SHARD_CODEC_ZSTD] = {"zstd", "level checksum"},
                [SHARD_CODEC_GZIP] = {"gzip", "level"},
                [SHARD_CODEC_ZLIB] = {"zlib", "level"},
                [SHARD_CODEC_LZ4] = {"lz4", "acceleration"},
                [SHARD_CODEC_BLOSC] = {"blosc", "cname clevel shuffle typesize blocksize"}};
  for (int id = SHARD_CODEC_CRC32C; id <= SHARD_CODEC_BLOSC; id++) {
    if (strcmp(name, CODECS[id].name)) continue;
    char known[128];
    snprintf(known, sizeof known, "%s %s", spare, CODECS[id].settings);
    TRY(json_check_settings(settings, name, known, error));
    codec->id = (shard_codec_id)id;
  }
  json *location = json_member(settings, "location");
  switch (codec->id) {
    case SHARD_CODEC_ZSTD: return parse_zstd(settings, codec, error);
    case SHARD_CODEC_BLOSC: return parse_blosc(settings, item_size, codec, error);
    case SHARD_CODEC_GZIP:
    case SHARD_CODEC_ZLIB: return parse_level(settings, "level", 5, -1, 9, codec, error);
    case SHARD_CODEC_LZ4:
      return parse_level(settings, "acceleration", 1, INT32_MIN, INT32_MAX, codec, error);
    case SHARD_CODEC_CRC32C:
      if (!location || json_is(location, "end")) return SHARD_OK;
      return fail(error, SHARD_UNSUPPORTED, "the codec 'crc32c' is supported only at the end");
    default: return fail(error, SHARD_UNSUPPORTED, "the codec '%.100s' is not supported", name);
  }
}
