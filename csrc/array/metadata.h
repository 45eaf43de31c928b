/* What an array's document says, whichever version of Zarr it is in. pyshard has a parser of its
 * own, and a test holds the two to the same answers. */
#ifndef SHARD_METADATA_H
#define SHARD_METADATA_H

#include "array/types.h"
#include "base/scratch.h"

#define MAX_EXTENT ((int64_t)1 << 62)

/* How a shard or, at the last level, a chunk is stored. */
typedef struct {
  int64_t shape[SHARD_MAX_DIMS];
  int order[SHARD_MAX_DIMS];
  shard_codec codecs[SHARD_MAX_CODECS];
  size_t codec_count;
  bool index_at_start, index_big_endian, index_without_checksum;
} encoding;

/* All that a resize leaves alone. It starts as zeros and is set field by field, so that two can be
 * compared as bytes. */
typedef struct {
  int version, ndim;
  data_type type;
  bool big_endian;
  bool fill_is_null; /* v2: other tools may read anything where no chunk is stored */
  bool keys_have_prefix, keys_have_slashes;
  bool keys_are_unannounced; /* v2: early tools nested the keys without saying so */
  int level_count;
  encoding levels[SHARD_MAX_NESTING + 1];
} storage;

typedef struct {
  storage storage;
  int64_t shape[SHARD_MAX_DIMS];
  bool has_empty_chunks; /* it gave an empty axis a chunk length of 0, which a resize must mend */
  _Alignas(int64_t) uint8_t fill[];
} metadata;

/* `version` is 2 for a .zarray and 3 for a zarr.json. The result is to be freed. */
shard_status metadata_parse(bytes text, int version, metadata **result, shard_error *error);

/* Whether files that were written for one are right for the other. */
bool metadata_stores_alike(const metadata *a, const metadata *b);

shard_status metadata_layout(const metadata *self, shard_layout **layout, shard_error *error);

/* A bytes-to-bytes codec by its name in v2. `spare` names what else the settings may hold, as for
 * json_check_settings. `codec` starts as zeros. */
shard_status codec_parse(const char *name, json *settings, const char *spare, size_t item_size,
                         shard_codec *codec, shard_error *error);

extern const char *const BLOSC_COMPRESSOR_NAMES[SHARD_BLOSC_ZSTD + 1];
extern const char *const BLOSC_SHUFFLE_NAMES[SHARD_SHUFFLE_BIT + 1];

/* The zarr.json of a new array, which metadata_parse has yet to check. */
shard_status metadata_spell(const shard_array_spec *spec, buffer *text, shard_error *error);

/* A document that metadata_parse has accepted, with another shape and all else as it is. */
shard_status metadata_reshape(bytes old, const metadata *parsed, const int64_t *shape, buffer *text,
                              shard_error *error);

#endif
