/* Thins out items before they are sorted for their distinct values. */
#include "base/base.h"
#include "extension.h"

enum { MOST_BITS = 16, RUN_BYTES = 64 };

INLINE uint64_t item_at(const uint8_t *items, size_t i, size_t size) {
  uint64_t item = 0;
  memcpy(&item, items + i * size, size);
  return item;
}

/* Labels come in long runs, which are passed over by comparing the items with their neighbours. */
INLINE bool continues_run(const uint8_t *at, size_t size) {
  uint64_t differences = 0;
  for (size_t i = 0; i < RUN_BYTES; i += 8) differences |= load64(at + i) ^ load64(at + i - size);
  return !differences;
}

/* `table` has a flag for each pattern of small items. For others, each of its slots holds the last
 * pattern that fell there, so it never grows and no input makes it slow. */
INLINE size_t drop(uint8_t *items, size_t count, size_t size, uint8_t *table, int bits) {
  size_t kept = 1, run = RUN_BYTES / size, slots = (size_t)1 << bits;
  bool has_flags = size <= 2;
  if (has_flags) memset(table, 0, slots);
  for (size_t slot = 0; !has_flags && slot < slots; slot++)
    memcpy(table + slot * size, items, size);
  for (size_t first = 1; first < count; first += run) {
    size_t end = MIN(first + run, count);
    if (end - first == run && continues_run(items + first * size, size)) continue;
    for (size_t i = first; i < end; i++) {
      uint64_t item = item_at(items, i, size);
      size_t slot = item * 0x9E3779B97F4A7C15 >> (64 - bits);
      if (has_flags) {
        table[item] = 1;
      } else if (item_at(table, slot, size) != item) {
        memcpy(table + slot * size, &item, size);
        memcpy(items + kept++ * size, &item, size);
      }
    }
  }
  if (!has_flags) return kept;
  table[item_at(items, 0, size)] = 0; /* the first stays where it is */
  for (uint8_t *flag = table; (flag = memchr(flag, 1, slots - (size_t)(flag - table))); flag++)
    memcpy(items + kept++ * size, &(uint16_t){(uint16_t)(flag - table)}, size);
  return kept;
}

shard_status shard_drop_repeats(void *items, size_t *count, size_t item_size, shard_error *error) {
  if (!item_size || item_size > 8 || (item_size & (item_size - 1)))
    return fail(error, SHARD_INVALID, "the items must have 1, 2, 4 or 8 bytes");
  if (*count < 2) return SHARD_OK;
  int bits = item_size <= 2 ? 8 * (int)item_size : MIN(64 - __builtin_clzll(*count), MOST_BITS);
  AUTO_FREE uint8_t *table = allocate((size_t)1 << bits, item_size);
  if (!table) return fail_memory(error);
  if (item_size == 1) *count = drop(items, *count, 1, table, bits);
  if (item_size == 2) *count = drop(items, *count, 2, table, bits);
  if (item_size == 4) *count = drop(items, *count, 4, table, bits);
  if (item_size == 8) *count = drop(items, *count, 8, table, bits);
  return SHARD_OK;
}
