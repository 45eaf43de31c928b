/* The inner loops of downsampling. Each reduces a strip of neighbouring blocks at once, one block
 * to a vector lane. */
#ifndef SHARD_REDUCE_H
#define SHARD_REDUCE_H

#include "base/base.h"

#define STRIP_BYTES 512  /* of results */
#define MAX_NETWORK 1024 /* the items of a block that is sorted in lanes */
#define MAX_SUMMED 256   /* the items of a block whose sum fits twice the width of any item */

/* The items of one block. Dimensions with a single item are left out. */
typedef struct {
  int ndim;
  int64_t extents[SHARD_MAX_DIMS], strides[SHARD_MAX_DIMS];
  uint64_t count;
} block;

typedef struct {
  shard_method method;
  shard_number number;
  block block;
  int64_t step;     /* bytes from one block to the next */
  size_t run;       /* blocks. Where rows are short, a strip is several runs, */
  int64_t run_step; /* this many bytes apart */
  void *scratch;    /* reduce_scratch_size bytes, aligned */
} strip;

/* Writes `count` adjacent results: whole runs, and at most STRIP_BYTES of them. */
typedef void (*reducer)(const strip *self, const uint8_t *from, size_t count, uint8_t *to);

/* For the variant of `simd`. */
reducer reducer_for(size_t item_size);

/* Checks a job, and counts the items of its source. */
shard_status downsampling_check(const shard_downsampling *job, uint64_t *items, shard_error *error);

/* Saturates. */
size_t reduce_scratch_size(shard_method method, uint64_t block_items, size_t item_size);

#endif
