/* Thins out items before they are sorted for their distinct values. Each slot of a table holds the
 * last pattern that fell there, so the table never grows and no input makes it slow. */
#include "base/base.h"
#include "extension.h"

enum { MOST_BITS = 16, RUN_BYTES = 64 };

/* Labels come in long runs, which are passed over by comparing the items with their neighbours. */
INLINE bool continues_run(const uint8_t *at, size_t item_size) {
  uint64_t differences = 0;
  for (size_t i = 0; i < RUN_BYTES; i += 8)
    differences |= load64(at + i) ^ load64(at + i - item_size);
  return !differences;
}

#define DEFINE_DROP(name, ITEM)                                                                    \
  static size_t name(ITEM *items, size_t count, ITEM *table, int bits) {                           \
    enum { RUN = RUN_BYTES / sizeof(ITEM) };                                                       \
    for (size_t slot = 0; slot < (size_t)1 << bits; slot++) table[slot] = items[0];                \
    size_t kept = 1;                                                                               \
    for (size_t first = 1; first < count; first += RUN) {                                          \
      size_t end = MIN(first + RUN, count);                                                        \
      if (end - first == RUN && continues_run((uint8_t *)(items + first), sizeof(ITEM))) continue; \
      for (size_t i = first; i < end; i++) {                                                       \
        ITEM item = items[i];                                                                      \
        size_t slot = sizeof item <= 2 ? item : item * 0x9E3779B97F4A7C15u >> (64 - bits);         \
        if (table[slot] != item) table[slot] = items[kept++] = item;                               \
      }                                                                                            \
    }                                                                                              \
    return kept;                                                                                   \
  }

DEFINE_DROP(drop_8, uint8_t)
DEFINE_DROP(drop_16, uint16_t)
DEFINE_DROP(drop_32, uint32_t)
DEFINE_DROP(drop_64, uint64_t)

shard_status shard_drop_repeats(void *items, size_t *count, size_t item_size, shard_error *error) {
  if (!item_size || item_size > 8 || (item_size & (item_size - 1)) || (uintptr_t)items % item_size)
    return fail(error, SHARD_INVALID, "the items must be aligned, and have 1, 2, 4 or 8 bytes");
  if (*count < 2) return SHARD_OK;
  int bits = item_size <= 2 ? 8 * (int)item_size : MIN(64 - __builtin_clzll(*count), MOST_BITS);
  AUTO_FREE void *table = allocate((size_t)1 << bits, item_size);
  if (!table) return fail_memory(error);
  if (item_size == 1) *count = drop_8(items, *count, table, bits);
  if (item_size == 2) *count = drop_16(items, *count, table, bits);
  if (item_size == 4) *count = drop_32(items, *count, table, bits);
  if (item_size == 8) *count = drop_64(items, *count, table, bits);
  return SHARD_OK;
}
