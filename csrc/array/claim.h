/* Who may change a node. The table is shared with pyshard, and has two locks in the node's folder:
 *
 * - JOB_LOCK is held for long, by a job or a stream. Whoever finds it held is refused. It also
 *   covers everything below the node.
 * - ROWS_LOCK is held by whoever changes an array's shape, and others wait for it. Its file tells
 *   writers to keep what lies beyond the shape.
 *
 * They are taken in this order, and then the folders above are checked for a job. */
#ifndef SHARD_CLAIM_H
#define SHARD_CLAIM_H

#include "array/array.h"

typedef struct {
  shard_lock *job, *rows;
} claim;

/* Each gives SHARD_IO with EBUSY if a job or a stream is in the way. `self` starts as zeros, and
 * must be released also after a failure. */
shard_status claim_for_stream(claim *self, shard_array *array, const shard_options *options,
                              shard_error *error);
shard_status claim_for_creation(claim *self, shard_array *array, const shard_options *options,
                                shard_error *error);
void claim_release(claim *self);

#endif
