#include "base/simd.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes input = {data, size};
  unsigned flags = take(&input, 8), max_gap = take(&input, 256), max_size = take(&input, 256);
  if (input.size < 8 + 20) return 0;
  uint64_t shard_size = load64(input.data);
  int64_t count = (int64_t)(input.size - 12) / 16;
  shard_layout_spec chunk = {.ndim = 1, .shape = (int64_t[]){1}, .item_size = 1};
  shard_layout_spec spec = {.ndim = 1,
                            .shape = &count,
                            .inner = &chunk,
                            .index_at_start = flags & 1,
                            .index_big_endian = flags & 2,
                            .index_without_checksum = flags & 4};
  shard_layout *layout;
  REQUIRE(shard_layout_create(&spec, &layout, NULL) == SHARD_OK);
  size_t index_size = shard_index_size(layout);
  uint8_t *index AUTO_FREE = exact_copy(input.data + 8, index_size);
  if (!(flags & 4)) store32(index + index_size - 4, crc32c(index, index_size - 4));
  shard_range *entries AUTO_FREE = allocate((size_t)count, sizeof *entries);
  shard_error error;
  if (shard_index_decode(layout, index, index_size, shard_size, entries, &error) == SHARD_OK) {
    size_t merged = shard_ranges_merge(entries, (size_t)count, max_gap, max_size);
    for (size_t i = 0; i < merged; i++)
      REQUIRE((unsigned __int128)entries[i].offset + entries[i].size <= shard_size);
  }
  shard_layout_free(layout);
  return 0;
}
