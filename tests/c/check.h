/* What the C tests share. Each is a program that exits non-zero at its first failed check. */
#ifndef SHARD_CHECK_H
#define SHARD_CHECK_H

#include <stdio.h>

#include "base/base.h"

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                                \
    }                                                                         \
  } while (0)

static inline uint64_t random_bits(void) {
  static _Thread_local uint64_t state = 88172645463325252;
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return state;
}

static inline uint64_t random_below(uint64_t limit) { return random_bits() % limit; }

/* Exactly `size` bytes, so that a sanitizer sees any overrun, each below `limit`. */
static inline uint8_t *random_bytes(size_t size, unsigned limit) {
  uint8_t *data = allocate(size, 1);
  CHECK(data);
  for (size_t i = 0; i < size; i++) data[i] = (uint8_t)random_below(limit);
  return data;
}

#endif
