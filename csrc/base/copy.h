/* Copies between strided boxes of any number of dimensions. */
#ifndef SHARD_COPY_H
#define SHARD_COPY_H

#include "base/simd.h"

typedef struct {
  int64_t count, dst, src; /* strides in bytes */
} copy_dim;

/* A copy reduced to a tile and the fewest loops around it, outermost first. */
typedef struct {
  tile tile;
  int loop_count;
  copy_dim loops[SHARD_MAX_DIMS];
} copy_plan;

/* Every count must be positive. */
void copy_prepare(copy_plan *plan, const copy_dim *dims, int ndim, size_t item);
void copy_run(const copy_plan *plan, uint8_t *dst, const uint8_t *src);

/* Copies that are run together, a slice of each in turn. A row of one chunk is often shorter than
 * a cache line of the array; its neighbours then complete the line while it is still cached. */
enum { COPY_QUEUE_LENGTH = 32 };
typedef struct {
  int count;
  struct {
    uint8_t *dst;
    const uint8_t *src;
    copy_plan plan;
  } copies[COPY_QUEUE_LENGTH];
} copy_queue;

void copy_enqueue(copy_queue *queue, const copy_dim *dims, int ndim, size_t item, uint8_t *dst,
                  const uint8_t *src);
void copy_flush(copy_queue *queue);

#endif
