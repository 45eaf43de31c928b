/* Shard indexes and range merging. */
#include "check.h"

static void check_index(bool at_start, bool big_endian, bool unchecked) {
  shard_layout_spec chunk = {.ndim = 1, .shape = (int64_t[]){4}, .item_size = 1};
  shard_layout_spec spec = {.ndim = 1,
                            .shape = (int64_t[]){12},
                            .inner = &chunk,
                            .index_at_start = at_start,
                            .index_big_endian = big_endian,
                            .index_without_checksum = unchecked};
  shard_layout *layout;
  shard_error error;
  CHECK(shard_layout_create(&spec, &layout, &error) == SHARD_OK);
  size_t size = shard_index_size(layout);
  CHECK(shard_index_count(layout) == 3 && size == (unchecked ? 48 : 52));

  uint64_t first = at_start ? size : 0, total = size + 8;
  shard_range entries[] = {{first + 4, 4}, {SHARD_ABSENT, SHARD_ABSENT}, {first, 4}}, found[3];
  uint8_t data[52];
  shard_index_encode(layout, entries, data);
  CHECK(data[big_endian ? 15 : 8] == 4);
  CHECK(shard_index_decode(layout, data, size, total, found, &error) == SHARD_OK);
  CHECK(memcmp(entries, found, sizeof found) == 0);
  CHECK(shard_index_decode(layout, data, size - 1, total, found, NULL) == SHARD_CORRUPT);
  CHECK(shard_index_decode(layout, data, size, size - 1, found, NULL) == SHARD_CORRUPT);
  data[size - 1] ^= 1;
  CHECK(unchecked || shard_index_decode(layout, data, size, total, found, NULL) == SHARD_CORRUPT);

  shard_range bad[] = {{first + 5, 4},    {first - 1, 4},
                       {first, 0},        {first + 1, SHARD_ABSENT},
                       {SHARD_ABSENT, 4}, {SHARD_ABSENT - 1, 4}};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
    entries[2] = bad[i];
    shard_index_encode(layout, entries, data);
    CHECK(shard_index_decode(layout, data, size, total, found, &error) == SHARD_CORRUPT);
    CHECK(strstr(error.message, "index entry 2"));
  }
  shard_layout_free(layout);
}

static void check_known_merges(void) {
  const shard_range wanted[] = {{30, 5}, {0, 10}, {SHARD_ABSENT, SHARD_ABSENT}, {10, 10}, {2, 3}};
  shard_range ranges[5];
  memcpy(ranges, wanted, sizeof ranges);
  CHECK(shard_ranges_merge(ranges, 5, 9, 0) == 2 && ranges[0].size == 20 && ranges[1].offset == 30);
  memcpy(ranges, wanted, sizeof ranges);
  CHECK(shard_ranges_merge(ranges, 5, 10, 0) == 1 && ranges[0].size == 35);
  memcpy(ranges, wanted, sizeof ranges);
  CHECK(shard_ranges_merge(ranges, 5, UINT64_MAX, 19) == 3);
}

static void check_random_merges(void) {
  shard_range wanted[20], merged[20];
  uint64_t max_size = 30 + random_below(100);
  for (int i = 0; i < 20; i++)
    merged[i] = wanted[i] = (shard_range){random_below(500), 1 + random_below(30)};
  size_t count = shard_ranges_merge(merged, 20, random_below(20), max_size);
  for (int i = 0; i < 20; i++) {
    bool inside = false;
    for (shard_range *m = merged; m < merged + count; m++) {
      CHECK(m->size <= max_size);
      inside |=
          m->offset <= wanted[i].offset && wanted[i].offset + wanted[i].size <= m->offset + m->size;
    }
    CHECK(inside);
  }
}

int main(void) {
  for (int bits = 0; bits < 8; bits++) check_index(bits & 1, bits & 2, bits & 4);
  check_known_merges();
  for (int round = 0; round < 2000; round++) check_random_merges();
  return 0;
}
