#include "format/layout.h"

#include <stdio.h>

#include "extension.h"

#define MAX_STORED ((uint64_t)1 << 48)

static uint64_t saturating_product(uint64_t a, uint64_t b, uint64_t limit) {
  uint64_t product;
  return __builtin_mul_overflow(a, b, &product) ? limit : MIN(product, limit);
}

static shard_status take_box(shard_layout *layout, const shard_layout_spec *spec,
                             shard_error *error) {
  if (spec->ndim > SHARD_MAX_DIMS)
    return fail(error, SHARD_LIMIT, "%d dimensions exceed the limit of %d", spec->ndim,
                SHARD_MAX_DIMS);
  if (spec->ndim < 0 || (spec->ndim && !spec->shape))
    return fail(error, SHARD_INVALID, "a layout needs a shape");
  layout->ndim = spec->ndim;
  uint64_t seen = 0;
  for (int d = 0; d < spec->ndim; d++) {
    int dim = layout->order[d] = spec->order ? spec->order[d] : d;
    if (dim < 0 || dim >= spec->ndim || seen >> dim & 1)
      return fail(error, SHARD_INVALID, "the order is not a permutation of the dimensions");
    seen |= (uint64_t)1 << dim;
    if ((layout->shape[d] = spec->shape[d]) < 1)
      return fail(error, SHARD_INVALID, "the shape must be positive, in dimension %d", d);
  }
  return SHARD_OK;
}

/* Sets the strides of a box of `extents`, and returns its size, or limit + 1 if it is larger. */
static uint64_t set_strides(shard_layout *layout, const int64_t *extents, uint64_t unit,
                            uint64_t limit) {
  for (int d = layout->ndim - 1; d >= 0; d--) {
    layout->strides[layout->order[d]] = (int64_t)unit;
    unit = saturating_product(unit, (uint64_t)extents[layout->order[d]], limit + 1);
  }
  return unit;
}

static shard_status init_chunk(shard_layout *layout, const shard_layout_spec *spec,
                               shard_error *error) {
  size_t word = spec->swap_size == 1 ? 0 : spec->swap_size;
  if (!spec->item_size) return fail(error, SHARD_INVALID, "the item size must be positive");
  if (word && ((word != 2 && word != 4 && word != 8) || spec->item_size % word))
    return fail(error, SHARD_INVALID, "the swap size must be 2, 4 or 8 and divide the item size");
  layout->raw_size = set_strides(layout, layout->shape, spec->item_size, SHARD_MAX_CHUNK_BYTES);
  if (layout->raw_size > SHARD_MAX_CHUNK_BYTES)
    return fail(error, SHARD_LIMIT, "a chunk exceeds the limit of %lld bytes",
                (long long)SHARD_MAX_CHUNK_BYTES);
  layout->item_size = spec->item_size;
  layout->swap_size = word;
  layout->store_fill = spec->store_fill;
  if (!(layout->fill = calloc(1, spec->item_size))) return fail_memory(error);
  if (spec->fill) memcpy(layout->fill, spec->fill, spec->item_size);
  return chain_init(&layout->chain, spec->codecs, spec->codec_count, spec->item_size,
                    layout->raw_size, error);
}

static shard_status init_shard(shard_layout *layout, const shard_layout_spec *spec,
                               shard_error *error) {
  const shard_layout *inner = layout->inner;
  if (inner->ndim != layout->ndim)
    return fail(error, SHARD_INVALID, "a shard and its chunks differ in dimensions");
  for (int d = 0; d < layout->ndim; d++) {
    if (layout->shape[d] % inner->shape[d])
      return fail(error, SHARD_INVALID, "the chunk shape does not divide the shard shape");
    layout->grid[d] = layout->shape[d] / inner->shape[d];
  }
  layout->cell_count = set_strides(layout, layout->grid, 1, SHARD_MAX_INDEX_ENTRIES);
  if (layout->cell_count > SHARD_MAX_INDEX_ENTRIES)
    return fail(error, SHARD_LIMIT, "a shard's index exceeds the limit of %d chunks",
                SHARD_MAX_INDEX_ENTRIES);
  layout->index_at_start = spec->index_at_start;
  layout->index_big_endian = spec->index_big_endian;
  layout->index_checksum = !spec->index_without_checksum;
  layout->index_size = layout->cell_count * sizeof(shard_range) + (layout->index_checksum ? 4 : 0);
  layout->raw_size = saturating_product(layout->cell_count, inner->raw_size, MAX_STORED);
  layout->item_size = inner->item_size;
  layout->fill = inner->fill;
  layout->store_fill = inner->store_fill;
  /* A shard that is read whole may hold unused bytes too. */
  uint64_t chunks =
      saturating_product(layout->cell_count, inner->chain.limits[inner->chain.count], MAX_STORED);
  return chain_init(&layout->chain, spec->codecs, spec->codec_count, 1,
                    2 * (chunks + layout->index_size) + 16 * MIB, error);
}

static shard_status create(const shard_layout_spec *spec, int depth, shard_layout **result,
                           shard_error *error) {
  if (depth > SHARD_MAX_NESTING)
    return fail(error, SHARD_LIMIT, "shards nest deeper than the limit of %d", SHARD_MAX_NESTING);
  shard_layout *layout = *result = calloc(1, sizeof *layout);
  if (!layout) return fail_memory(error);
  TRY(take_box(layout, spec, error));
  if (!spec->inner) return init_chunk(layout, spec, error);
  TRY(create(spec->inner, depth + 1, &layout->inner, error));
  return init_shard(layout, spec, error);
}

shard_status shard_layout_create(const shard_layout_spec *spec, shard_layout **layout,
                                 shard_error *error) {
  if (!spec || !layout) return fail(error, SHARD_INVALID, "a spec and a result are needed");
  shard_status status = create(spec, 0, layout, error);
  if (status != SHARD_OK) {
    shard_layout_free(*layout);
    *layout = NULL;
  }
  return status;
}

shard_status shard_layout_set_index_codec(shard_layout *layout, int depth, const shard_codec *codec,
                                          shard_error *error) {
  for (; layout && depth > 0; depth--) layout = layout->inner;
  if (!layout || !layout->inner || !codec->transform)
    return fail(error, SHARD_INVALID, "an index codec needs a shard and a transform");
  uint64_t entries = layout->cell_count * sizeof(shard_range);
  if (codec->max_size < entries || codec->max_size > entries + MIB)
    return fail(error, SHARD_INVALID, "an index codec may only add a few bytes to the entries");
  layout->index_transform = codec->transform;
  layout->index_user = codec->user;
  layout->index_size = codec->max_size;
  layout->index_big_endian = layout->index_checksum = false;
  return SHARD_OK;
}

void shard_layout_free(shard_layout *layout) {
  if (!layout) return;
  if (layout->inner)
    shard_layout_free(layout->inner);
  else
    free(layout->fill);
  free(layout);
}

static int64_t cell_position(const shard_layout *shard, size_t cell, int dim) {
  return (uint32_t)cell / (uint32_t)shard->strides[dim] % (uint32_t)shard->grid[dim];
}

void cell_origin(const shard_layout *shard, const int64_t *origin, size_t cell, int64_t *result) {
  for (int d = 0; d < shard->ndim; d++)
    result[d] = origin[d] + cell_position(shard, cell, d) * shard->inner->shape[d];
}

shard_status layout_check_stored_size(const shard_layout *layout, uint64_t size,
                                      shard_error *error) {
  if (layout_is_plain(layout) && size != layout->raw_size)
    return fail(error, SHARD_CORRUPT, "wrong size: %" PRIu64 " bytes, expected %" PRIu64, size,
                layout->raw_size);
  if (size > layout->chain.limits[layout->chain.count])
    return fail(error, SHARD_CORRUPT, "wrong size: %" PRIu64 " bytes is too large for this chunk",
                size);
  return SHARD_OK;
}

shard_status in_cell(shard_status status, shard_error *error, const shard_layout *shard,
                     size_t cell) {
  if (status == SHARD_OK) return status;
  char position[SHARD_MAX_DIMS * 12] = "";
  for (int d = 0, length = 0; d < shard->ndim; d++)
    length += snprintf(position + length, sizeof position - (size_t)length, "%s%" PRId64,
                       d ? ", " : "", cell_position(shard, cell, d));
  return in_context(status, error, "index entry %zu, chunk (%.200s)", cell, position);
}
