#include "format/index.h"

#include "base/simd.h"

size_t shard_index_count(const shard_layout *layout) {
  return layout && layout_is_indexed(layout) ? layout->cell_count : 0;
}

size_t shard_index_size(const shard_layout *layout) {
  return layout && layout_is_indexed(layout) ? layout->index_size : 0;
}

shard_status index_locate(const shard_layout *shard, uint64_t shard_size, uint64_t *offset,
                          shard_error *error) {
  if (shard_size < shard->index_size)
    return fail(error, SHARD_CORRUPT,
                "truncated shard: %" PRIu64 " bytes cannot hold an index of %zu", shard_size,
                shard->index_size);
  *offset = shard->index_at_start ? 0 : shard_size - shard->index_size;
  return SHARD_OK;
}

static void copy_entries(const shard_layout *shard, void *dst, const void *src) {
  size_t size = shard->cell_count * sizeof(shard_range);
  if (shard->index_big_endian)
    simd->swap(dst, src, size, 8);
  else if (dst != src)
    memcpy(dst, src, size);
}

/* `dst` may be `src`. */
static shard_status transform_entries(const shard_layout *shard, bool encode, void *dst,
                                      const void *src, shard_error *error) {
  size_t plain = shard->cell_count * sizeof(shard_range);
  size_t given = encode ? plain : shard->index_size, wanted = encode ? shard->index_size : plain;
  SCRATCH(made);
  shard_error own = {0};
  shard_status status = shard->index_transform(shard->index_user, encode, src, given, &made, &own);
  if (status != SHARD_OK) return fail(error, status, "%.500s", own.message);
  if (made.size != wanted)
    return fail(error, encode ? SHARD_INVALID : SHARD_CORRUPT,
                "shard index: its codecs gave %zu bytes, expected %zu", made.size, wanted);
  memcpy(dst, made.data, wanted);
  return SHARD_OK;
}

/* Written without a sum, which could overflow. */
static bool is_valid(shard_range entry, uint64_t first, uint64_t end) {
  bool absent = (entry.offset & entry.size) == SHARD_ABSENT;
  bool inside = (entry.offset - first <= end - first) & (entry.size - 1 < end - entry.offset);
  return absent | inside;
}

shard_status index_decode(const shard_layout *shard, const uint8_t *data, uint64_t shard_size,
                          shard_range *entries, shard_error *error) {
  size_t size = shard->cell_count * sizeof(shard_range);
  if (shard->index_checksum && crc32c(data, size) != load32(data + size))
    return fail(error, SHARD_CORRUPT,
                "shard index: crc32c checksum mismatch (the shard is corrupt or truncated)");
  if (shard->index_transform)
    TRY(transform_entries(shard, false, entries, data, error));
  else
    copy_entries(shard, entries, data);

  uint64_t first = shard->index_at_start ? shard->index_size : 0;
  uint64_t end = shard->index_at_start ? shard_size : shard_size - shard->index_size;
  for (size_t cell = 0; cell < shard->cell_count; cell++) {
    if (is_valid(entries[cell], first, end)) continue;
    fail(error, SHARD_CORRUPT,
         "offset %" PRIu64 " and size %" PRIu64 " are out of bounds: chunks lie in bytes %" PRIu64
         " to %" PRIu64 " (the shard is corrupt or truncated)",
         entries[cell].offset, entries[cell].size, first, end);
    return in_cell(SHARD_CORRUPT, error, shard, cell);
  }
  return SHARD_OK;
}

shard_status shard_index_decode(const shard_layout *layout, const void *data, size_t size,
                                uint64_t shard_size, shard_range *entries, shard_error *error) {
  if (!layout || !layout_is_indexed(layout) || !entries || (size && !data))
    return fail(error, SHARD_INVALID, "a layout with an index, its bytes and entries are needed");
  uint64_t offset;
  TRY(index_locate(layout, shard_size, &offset, error));
  if (size != layout->index_size)
    return fail(error, SHARD_CORRUPT, "the index has %zu bytes, expected %zu", size,
                layout->index_size);
  return index_decode(layout, data, shard_size, entries, error);
}

shard_status index_encode(const shard_layout *layout, const shard_range *entries, void *data,
                          shard_error *error) {
  if (layout->index_transform) return transform_entries(layout, true, data, entries, error);
  size_t size = layout->cell_count * sizeof(shard_range);
  copy_entries(layout, data, entries);
  if (layout->index_checksum) store32((uint8_t *)data + size, crc32c(data, size));
  return SHARD_OK;
}

void shard_index_encode(const shard_layout *layout, const shard_range *entries, void *data) {
  /* Only an index codec can fail, and shard.h cannot give a layout one. */
  if (shard_index_size(layout)) (void)index_encode(layout, entries, data, NULL);
}

uint64_t index_chunk_bytes(const shard_layout *shard, const shard_range *entries) {
  uint64_t total = 0;
  for (size_t cell = 0; cell < shard->cell_count; cell++)
    total += is_absent(entries[cell]) ? 0 : entries[cell].size;
  return total;
}
