/* The inner loops, compiled once for each instruction set and chosen at run time. */
#ifndef SHARD_SIMD_H
#define SHARD_SIMD_H

#include "base/base.h"

/* Two dimensions of a copy. Strides are in bytes. */
typedef struct {
  int64_t rows, dst_row, src_row;
  int64_t columns, dst_column, src_column;
  size_t item;
  int64_t dst_next, src_next; /* the way to the next tile, or 0 if this is the only one */
} tile;

typedef struct {
  const char *name;
  /* Continues a CRC-32C, without the inversions before and after. */
  uint32_t (*crc32c)(uint32_t state, const uint8_t *data, size_t size);
  void (*copy_tile)(uint8_t *dst, const uint8_t *src, const tile *shape);
  /* Reverses each word of 2, 4 or 8 bytes. dst may be src. */
  void (*swap)(uint8_t *dst, const uint8_t *src, size_t size, size_t word);
  /* Whether `size` bytes consist of repeats of one item. */
  bool (*is_filled)(const uint8_t *data, size_t size, const uint8_t *item, size_t item_size);
  /* How many of `count` numbers, at least 1, go up in steps of 1 from the first. */
  size_t (*run_length)(const int64_t *numbers, size_t count);
  /* Gathers byte k of each of `count` items into plane k, and the reverse. */
  void (*shuffle)(uint8_t *dst, const uint8_t *src, size_t count, size_t item);
  void (*unshuffle)(uint8_t *dst, const uint8_t *src, size_t count, size_t item);
  /* Transposes each 8 bytes as a matrix of bits. dst may be src. */
  void (*transpose_bits)(uint8_t *dst, const uint8_t *src, size_t size);
} kernels;

/* The best variant that the processor has, or the one that SHARD_SIMD names. */
extern const kernels *simd;

/* The variants that this processor can run, the portable one first. NULL past the last. */
const kernels *simd_variant(int number);

static inline uint32_t crc32c(const uint8_t *data, size_t size) {
  return ~simd->crc32c(~0u, data, size);
}

uint32_t crc32c_portable(uint32_t state, const uint8_t *data, size_t size);
uint32_t crc32c_hardware(uint32_t state, const uint8_t *data, size_t size);
/* The state after `count` more zero bytes. */
uint32_t crc32c_skip_zeros(uint32_t state, uint64_t count);

#endif
