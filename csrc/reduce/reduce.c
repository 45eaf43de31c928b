#include "reduce/reduce.h"

#include <math.h>

#include "base/simd.h"

#define PASTE(name, variant, bits) name##_##variant##_##bits
#define JOIN(name, variant, bits) PASTE(name, variant, bits)

__extension__ typedef unsigned __int128 wide_sum;

#define DIVIDE_TO_EVEN(sum, count) \
  ((sum) / (count) + (2 * ((sum) % (count)) + ((sum) / (count) & 1) > (count)))

/* Walks the items of a block in C order. If the blocks of a strip are adjacent pairs along their
 * last dimension, which is the usual case, it walks pairs. */
typedef struct {
  const uint8_t *item;
  bool paired;
  int ndim;
  int64_t position[SHARD_MAX_DIMS];
} cursor;

/* An `item_size` of 0 asks for single items. */
static void cursor_start(cursor *self, const strip *over, const uint8_t *from, int64_t item_size) {
  const block *shape = &over->block;
  int last = shape->ndim - 1;
  self->item = from;
  self->paired = item_size && last >= 0 && shape->extents[last] == 2 &&
                 shape->strides[last] == item_size && over->step == 2 * item_size;
  self->ndim = shape->ndim - self->paired;
  memset(self->position, 0, (size_t)self->ndim * sizeof *self->position);
}

#define CURSOR(name, over, from, item_size) \
  cursor name;                              \
  cursor_start(&name, over, from, item_size)

INLINE void cursor_advance(cursor *self, const block *shape) {
  for (int d = self->ndim - 1; d >= 0; d--) {
    if (++self->position[d] < shape->extents[d]) {
      self->item += shape->strides[d];
      return;
    }
    self->position[d] = 0;
    self->item -= (shape->extents[d] - 1) * shape->strides[d];
  }
}

#define EACH_BLOCK_IN_RUNS_OF(length, action)                                             \
  for (size_t done = 0, run = (length); done < count; done += run) {                      \
    const uint8_t *row = from + offset;                                                   \
    offset += run_step;                                                                   \
    _Pragma("GCC unroll 1") for (size_t i = 0, lane = done; i < run; i++, lane++) action; \
  }

/* Does `action` for block `i` of each `row` of a strip. The rows of 32^3 chunks are so short that
 * their length is worth knowing at compile time. */
#define EACH_BLOCK(action)                         \
  do {                                             \
    int64_t offset = 0, run_step = self->run_step; \
    if (self->run == 16)                           \
      EACH_BLOCK_IN_RUNS_OF(16, action)            \
    else                                           \
      EACH_BLOCK_IN_RUNS_OF(self->run, action)     \
  } while (0)

#define VARIANT portable
#define TARGET
#include "reduce/reduce_kernels.h"

/* NEON is part of aarch64's baseline, so there the loops above are vectorised with it already. */
#if defined(__x86_64__)
#define VARIANT sse42
#define TARGET __attribute__((target("sse4.2")))
#include "reduce/reduce_kernels.h"

#define VARIANT avx2
#define TARGET __attribute__((target("avx2")))
#include "reduce/reduce_kernels.h"

#define VARIANT avx512
#define TARGET __attribute__((target("avx512bw,avx512vl,avx512dq,avx512vbmi")))
#include "reduce/reduce_kernels.h"
#endif

reducer reducer_for(size_t item_size) {
  const reducer *chosen = reducers_portable_all;
#if defined(__x86_64__)
  if (strcmp(simd->name, "sse42") == 0) chosen = reducers_sse42_all;
  if (strcmp(simd->name, "avx2") == 0) chosen = reducers_avx2_all;
  if (strcmp(simd->name, "avx512") == 0) chosen = reducers_avx512_all;
#endif
  return chosen[__builtin_ctzll(item_size)];
}

size_t reduce_scratch_size(shard_method method, uint64_t block_items, size_t item_size) {
  if (method != SHARD_MEDIAN && method != SHARD_MODE) return 0;
  size_t one_block;
  if (__builtin_mul_overflow(block_items, item_size, &one_block)) return SIZE_MAX;
  /* A smaller block at an edge may still be sorted in lanes. */
  return MAX(one_block, MIN(block_items, MAX_NETWORK) * STRIP_BYTES);
}
