#include "array/metadata.h"

#define NUMCODECS "numcodecs."
#define N5_SETTINGS "nthreads numThreads nbWorkers useZlib"

/* Some tools write lengths as text, or as 3.0. -1 for anything else. */
static int64_t length_of(json *value) {
  const char *text = json_text(value);
  JSON(unquoted);
  if (json_kind_of(value) == JSON_STRING) {
    if (*text && !text[strspn(text, "0123456789")]) return strtoll(text, NULL, 10);
    if (text[strspn(text, "0123456789.eE+-")] || json_parse(text_of(text), &unquoted, NULL))
      return -1;
    value = unquoted;
  }
  if (json_kind_of(value) == JSON_INTEGER) return json_integer(value);
  double real = json_kind_of(value) == JSON_REAL ? json_real(value) : -1;
  return real >= 0 && real < 0x1p53 && real == (double)(int64_t)real ? (int64_t)real : -1;
}

/* Sets `*ndim` if it is negative, and otherwise checks it. R writes one length without a list. */
static shard_status parse_shape(json *holder, const char *name, int lowest, int *ndim,
                                int64_t *shape, shard_error *error) {
  json *list = json_member(holder, name);
  bool is_bare = length_of(list) >= 0;
  if (!is_bare) TRY(json_require(holder, name, JSON_LIST, &list, error));
  size_t length = is_bare ? 1 : json_length(list);
  if (length > SHARD_MAX_DIMS)
    return fail(error, SHARD_LIMIT, "%zu dimensions exceed the limit of %d", length,
                SHARD_MAX_DIMS);
  for (size_t d = 0; d < length; d++) {
    if ((shape[d] = length_of(is_bare ? list : json_item(list, d))) < lowest)
      return fail(error, SHARD_CORRUPT, "'%s' must hold integers from %d up, not %.200s", name,
                  lowest, json_text(list));
    if (shape[d] > MAX_EXTENT)
      return fail(error, SHARD_LIMIT, "'%s' exceeds the limit of 2**62 in a dimension", name);
  }
  if (*ndim < 0) *ndim = (int)length;
  if (*ndim == (int)length) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "'%s' has %zu dimensions, and the array has %d", name, length,
              *ndim);
}

/* Some tools give an empty axis a chunk length of 0. It stands for the smallest possible, which
 * settle_chunks chooses once the codecs are known. */
static shard_status parse_chunks(metadata *self, json *holder, const char *name,
                                 shard_error *error) {
  storage *stored = &self->storage;
  int64_t *lengths = stored->levels->shape;
  TRY(parse_shape(holder, name, 0, &stored->ndim, lengths, error));
  for (int d = 0; d < stored->ndim; d++)
    if (!lengths[d] && self->shape[d])
      return parse_shape(holder, name, 1, &stored->ndim, lengths, error);
  return SHARD_OK;
}

static void settle_chunks(metadata *self) {
  encoding *levels = self->storage.levels;
  for (int d = 0; d < self->storage.ndim; d++) {
    if (levels->shape[d]) continue;
    levels->shape[d] = self->storage.level_count > 1 ? levels[1].shape[d] : 1;
    self->has_empty_chunks = true;
  }
}

static void set_plain_order(int *order, int ndim, bool is_fortran) {
  for (int d = 0; d < ndim; d++) order[d] = is_fortran ? ndim - 1 - d : d;
}

static shard_status add_codec(const storage *self, encoding *level, const char *name,
                              json *settings, const char *spare, shard_error *error) {
  if (level->codec_count == SHARD_MAX_CODECS)
    return fail(error, SHARD_LIMIT, "the codecs exceed the limit of %d", SHARD_MAX_CODECS);
  if (self->version == 3 && !strncmp(name, NUMCODECS, strlen(NUMCODECS))) name += strlen(NUMCODECS);
  return codec_parse(name, settings, spare, self->type.size, &level->codecs[level->codec_count++],
                     error);
}

/* ---- Version 2 ------------------------------------------------------------------------------- */

static bool means_no_codec(json *spelling, json *id) {
  const char *text = json_text(spelling);
  if (json_kind_of(spelling) != JSON_STRING && !text[strspn(text, "[]{} ")]) return true;
  return json_is_in_any_case(id, "raw") || json_is_in_any_case(id, "none") ||
         json_is_in_any_case(id, "null") || json_is(id, "");
}

/* A codec may be a bare name, and may have N5's "type" in place of its "id". */
static shard_status add_v2_codec(storage *self, json *spelling, shard_error *error) {
  const char *key = json_member(spelling, "type") && !json_member(spelling, "id") ? "type" : "id";
  json *id = json_kind_of(spelling) == JSON_STRING ? spelling : json_member(spelling, key);
  if (!spelling || means_no_codec(spelling, id)) return SHARD_OK;
  if (id != spelling)
    TRY(in_context(json_require(spelling, key, JSON_STRING, &id, error), error, "a codec"));
  const char *name = json_is(id, "zstandard") ? "zstd" : json_text(id);
  /* N5's settings for its encoders are of no use to a reader. */
  bool has_type = json_is(json_member(spelling, "type"), json_text(id));
  const char *spare = has_type ? "type id " N5_SETTINGS : "id " N5_SETTINGS;
  return add_codec(self, self->levels, name, spelling, spare, error);
}

static shard_status parse_v2(metadata *whole, json *root, shard_error *error) {
  storage *self = &whole->storage;
  TRY(type_from_v2(json_member(root, "dtype"), &self->type, &self->big_endian, error));
  TRY(parse_chunks(whole, root, "chunks", error));
  json *filters = json_member(root, "filters"), *order = json_member(root, "order");
  if (json_kind_of(filters) == JSON_OBJECT)
    TRY(add_v2_codec(self, filters, error));
  else if (filters)
    TRY(json_require(root, "filters", JSON_LIST, &filters, error));
  for (size_t i = 0; i < json_length(filters); i++)
    TRY(add_v2_codec(self, json_item(filters, i), error));
  TRY(add_v2_codec(self, json_member(root, "compressor"), error));
  bool is_fortran = json_is(order, "f");
  if (!is_fortran && !json_is(order, "c"))
    TRY(json_either(root, "order", "C", "F", &is_fortran, error));
  set_plain_order(self->levels->order, self->ndim, is_fortran);
  self->keys_are_unannounced = self->ndim > 1 && !json_member(root, "dimension_separator");
  self->fill_is_null = !json_member(root, "fill_value");
  return json_either(root, "dimension_separator", ".", "/", &self->keys_have_slashes, error);
}

/* ---- Version 3 ------------------------------------------------------------------------------- */

static shard_status transpose(encoding *level, int ndim, json *settings, shard_error *error) {
  TRY(json_check_settings(settings, "transpose", "order", error));
  json *spelling = json_member(settings, "order");
  int order[SHARD_MAX_DIMS], before[SHARD_MAX_DIMS];
  set_plain_order(order, ndim, json_is(spelling, "F"));
  if (!json_is(spelling, "C") && !json_is(spelling, "F")) {
    uint64_t seen = 0;
    for (int d = 0; d < ndim; d++) {
      json *each = json_item(spelling, (size_t)d);
      if (json_kind_of(each) == JSON_INTEGER && (uint64_t)json_integer(each) < (uint64_t)ndim)
        seen |= (uint64_t)1 << (order[d] = (int)json_integer(each));
    }
    if (json_kind_of(spelling) != JSON_LIST || json_length(spelling) != (size_t)ndim ||
        seen + 1 != (uint64_t)1 << ndim)
      return fail(error, SHARD_CORRUPT,
                  "the transpose order %.100s is no permutation of the dimensions",
                  json_text(spelling));
  }
  memcpy(before, level->order, sizeof before);
  for (int d = 0; d < ndim; d++) level->order[d] = before[order[d]];
  return SHARD_OK;
}

static shard_status parse_bytes(json *settings, bool *big_endian, shard_error *error) {
  TRY(json_check_settings(settings, "bytes", "endian", error));
  return json_either(settings, "endian", "little", "big", big_endian, error);
}

static shard_status parse_index(encoding *shard, json *settings, shard_error *error) {
  json *list, *configurations[2] = {0};
  const char *names[2] = {"", "crc32c"};
  TRY(json_require(settings, "index_codecs", JSON_LIST, &list, error));
  for (size_t i = 0; i < MIN(json_length(list), 2); i++)
    TRY(json_named(json_item(list, i), "a codec", &names[i], &configurations[i], error));
  if (json_length(list) > 2 || strcmp(names[0], "bytes") || strcmp(names[1], "crc32c"))
    return fail(error, SHARD_UNSUPPORTED, "the index codecs %.200s are not supported",
                json_text(list));
  shard->index_without_checksum = json_length(list) == 1;
  TRY(json_either(settings, "index_location", "end", "start", &shard->index_at_start, error));
  TRY(codec_parse("crc32c", configurations[1], "id", 1, &(shard_codec){0}, error));
  return parse_bytes(configurations[0], &shard->index_big_endian, error);
}

static shard_status parse_codecs(storage *self, encoding *level, json *holder, shard_error *error);

static shard_status parse_shard(storage *self, encoding *shard, json *settings,
                                shard_error *error) {
  if (self->level_count > SHARD_MAX_NESTING)
    return fail(error, SHARD_LIMIT, "shards nest deeper than the limit of %d", SHARD_MAX_NESTING);
  TRY(json_check_settings(settings, "sharding_indexed",
                          "chunk_shape codecs index_codecs index_location", error));
  encoding *inner = &self->levels[self->level_count++];
  int64_t transposed[SHARD_MAX_DIMS];
  TRY(parse_shape(settings, "chunk_shape", 1, &self->ndim, transposed, error));
  for (int d = 0; d < self->ndim; d++) {
    int dim = inner->order[d] = shard->order[d];
    if (shard->shape[dim] % (inner->shape[dim] = transposed[d]))
      return fail(error, SHARD_CORRUPT, "the chunk shape does not divide the shard shape");
  }
  TRY(parse_index(shard, settings, error));
  return parse_codecs(self, inner, settings, error);
}

static shard_status parse_codecs(storage *self, encoding *level, json *holder, shard_error *error) {
  json *list, *settings;
  TRY(json_require(holder, "codecs", JSON_LIST, &list, error));
  bool has_bytes = false;
  for (size_t i = 0; i < json_length(list); i++) {
    const char *name;
    TRY(json_named(json_item(list, i), "a codec", &name, &settings, error));
    if (!has_bytes && !strcmp(name, "transpose")) {
      TRY(transpose(level, self->ndim, settings, error));
    } else if (!has_bytes && !strcmp(name, "sharding_indexed")) {
      TRY(parse_shard(self, level, settings, error));
      has_bytes = true;
    } else if (!has_bytes && (!strcmp(name, "bytes") || !strcmp(name, "endian"))) {
      TRY(parse_bytes(settings, &self->big_endian, error));
      has_bytes = true;
    } else {
      TRY(add_codec(self, level, name, settings, "id", error));
      if (!has_bytes)
        return fail(error, SHARD_CORRUPT, "the codec '%s' must come after the codec 'bytes'", name);
    }
  }
  return has_bytes ? SHARD_OK
                   : fail(error, SHARD_CORRUPT, "'codecs' has none that turns an array into bytes");
}

static shard_status parse_keys(storage *self, json *root, shard_error *error) {
  const char *name;
  json *settings;
  TRY(json_named(json_member(root, "chunk_key_encoding"), "'chunk_key_encoding'", &name, &settings,
                 error));
  self->keys_have_prefix = self->keys_have_slashes = !strcmp(name, "default");
  if (!self->keys_have_prefix && strcmp(name, "v2"))
    return fail(error, SHARD_UNSUPPORTED, "unknown chunk key encoding '%.100s'", name);
  TRY(json_check_settings(settings, "chunk_key_encoding", "separator", error));
  return json_either(settings, "separator", ".", "/", &self->keys_have_slashes, error);
}

static shard_status parse_v3(metadata *whole, json *root, shard_error *error) {
  storage *self = &whole->storage;
  json *transformers = json_member(root, "storage_transformers"), *settings;
  if (transformers)
    TRY(json_require(root, "storage_transformers", JSON_LIST, &transformers, error));
  if (json_length(transformers))
    return fail(error, SHARD_UNSUPPORTED, "unknown storage transformer %.100s",
                json_text(json_item(transformers, 0)));
  TRY(type_from_v3(json_member(root, "data_type"), &self->type, error));
  const char *grid;
  TRY(json_named(json_member(root, "chunk_grid"), "'chunk_grid'", &grid, &settings, error));
  if (strcmp(grid, "regular"))
    return fail(error, SHARD_UNSUPPORTED,
                "the chunk grid '%.100s' is not supported, only 'regular' is", grid);
  TRY(json_check_settings(settings, "chunk_grid", "chunk_shape", error));
  TRY(parse_chunks(whole, settings, "chunk_shape", error));
  set_plain_order(self->levels->order, self->ndim, false);
  TRY(parse_keys(self, root, error));
  return parse_codecs(self, self->levels, root, error);
}

/* ---- Either version -------------------------------------------------------------------------- */

static bool is_v3_member(json *name) {
  static const char *const NAMES[] = {
      "zarr_format", "node_type", "attributes",      "consolidated_metadata",
      "shape",       "data_type", "chunk_grid",      "chunk_key_encoding",
      "fill_value",  "codecs",    "dimension_names", "storage_transformers"};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    if (json_is(name, NAMES[i])) return true;
  return false;
}

static bool has_nul(bytes text) { return bytes_contain(text, "\\u0000"); }

static shard_status check_members(bytes text, json *root, int version, shard_error *error) {
  for (bytes key; (key = json_next_text(&text)).size;) {
    bytes value = json_next_text(&text);
    JSON(name);
    TRY(json_parse(key, &name, error));
    /* json-c cuts a name short at a NUL, so that it could pass for another. */
    bool is_free_text = json_is(name, "attributes") || json_is(name, "fill_value") ||
                        json_is(name, "dimension_names");
    if (has_nul(key) || (!is_free_text && has_nul(value)))
      return fail(error, SHARD_CORRUPT, "'%.100s' has a NUL character in it", json_text(name));
    if (version == 2 || is_v3_member(name)) continue;
    if (!json_may_be_ignored(json_member(root, json_text(name))))
      return fail(error, SHARD_UNSUPPORTED, "unknown extension '%.100s'", json_text(name));
  }
  return SHARD_OK;
}

static shard_status check_node(json *root, int version, shard_error *error) {
  if (json_kind_of(root) != JSON_OBJECT)
    return fail(error, SHARD_CORRUPT, "malformed: the JSON is not an object");
  if (json_member(root, "pyshard_unfinished"))
    return fail(error, SHARD_CORRUPT,
                "this is the output of an unfinished job (it has the mark 'pyshard_unfinished'): "
                "wait for the job, or run it again");
  int64_t stated = 0;
  TRY(json_bounded(root, "zarr_format", 0, INT32_MAX, &stated, error));
  if (stated != version)
    return fail(error, stated ? SHARD_UNSUPPORTED : SHARD_CORRUPT,
                "'zarr_format' must be %d here, not %.100s", version,
                json_text(json_member(root, "zarr_format")));
  if (version == 2) return SHARD_OK;
  json *kind;
  bool is_group = false;
  TRY(json_require(root, "node_type", JSON_STRING, &kind, error));
  TRY(json_either(root, "node_type", "array", "group", &is_group, error));
  return is_group ? fail(error, SHARD_INVALID, "this is a group, not an array") : SHARD_OK;
}

shard_status metadata_parse(bytes text, int version, metadata **result, shard_error *error) {
  JSON(root);
  TRY(json_parse(text, &root, error));
  TRY(check_node(root, version, error));
  TRY(check_members(text, root, version, error));
  metadata *made AUTO_FREE = calloc(1, sizeof *made);
  if (!made) return fail_memory(error);
  storage *stored = &made->storage;
  stored->version = version, stored->ndim = -1, stored->level_count = 1;
  TRY(parse_shape(root, "shape", 0, &stored->ndim, made->shape, error));
  TRY((version == 2 ? parse_v2 : parse_v3)(made, root, error));
  settle_chunks(made);

  bytes fill;
  TRY(json_member_text(text, "fill_value", &fill, error));
  metadata *whole = calloc(1, sizeof *made + stored->type.size);
  if (!whole) return fail_memory(error);
  memcpy(whole, made, sizeof *made);
  shard_status status = fill_parse(fill, &stored->type, whole->fill, error);
  if (status == SHARD_OK) return *result = whole, SHARD_OK;
  free(whole);
  return status;
}

bool metadata_stores_alike(const metadata *a, const metadata *b) {
  return !memcmp(&a->storage, &b->storage, sizeof a->storage) &&
         !memcmp(a->fill, b->fill, a->storage.type.size);
}

shard_status metadata_layout(const metadata *self, shard_layout **layout, shard_error *error) {
  const storage *stored = &self->storage;
  shard_layout_spec specs[SHARD_MAX_NESTING + 1];
  for (int i = 0; i < stored->level_count; i++) {
    const encoding *level = &stored->levels[i];
    specs[i] =
        (shard_layout_spec){.ndim = stored->ndim,
                            .shape = level->shape,
                            .order = level->order,
                            .codecs = level->codecs,
                            .codec_count = level->codec_count,
                            .item_size = stored->type.size,
                            .swap_size = stored->big_endian ? type_word_size(&stored->type) : 0,
                            .fill = self->fill,
                            .store_fill = stored->fill_is_null,
                            .inner = i + 1 < stored->level_count ? &specs[i + 1] : NULL,
                            .index_at_start = level->index_at_start,
                            .index_big_endian = level->index_big_endian,
                            .index_without_checksum = level->index_without_checksum};
  }
  return shard_layout_create(specs, layout, error);
}
