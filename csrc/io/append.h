/* Adding a tail to a shard, under one rule: bytes that a reader can be using never change, and the
 * file is a valid shard at every size that it shows. */
#ifndef SHARD_APPEND_H
#define SHARD_APPEND_H

#include "io/publish.h"

/* A tail starts at, and is as long as, a multiple of this. */
static inline size_t target_tail_alignment(const target *self) {
  return os_append_alignment(&self->old.info);
}

static inline uint64_t target_tail_offset(const target *self) {
  return align_up(self->old.size, target_tail_alignment(self));
}

/* The appends below need `layout`, `new_index` and `erasure`. If the file system has no atomic way
 * to do one, it succeeds and leaves the outcome SHARD_NOT_DONE, with nothing pending. */

/* Whether the old file itself can take a tail of this size. If so, it is now open for that. */
bool target_open_directly(target *self, size_t size);
/* If that needs a sync, SHARD_APPENDED is left pending. */
shard_status target_append_directly(target *self, bytes tail, shard_error *error);
/* Syncs a pending append, and erases what it has replaced. */
shard_status target_finish_append(target *self, shard_error *error);

shard_status target_append_to_clone(target *self, bytes tail, shard_error *error);

/* Waits until nobody else has the file open, for about as long as a rewrite would take. Others who
 * open it then wait, until the lease is given up. */
bool target_take_lease(target *self);

/* For the holder of the lease, whose erasure overwrites live chunks. The tail ends with copies of
 * those and an index, which stand in for them meanwhile. Then the file is cut to `final_size`. */
shard_status target_overwrite(target *self, bytes tail, uint64_t final_size, shard_error *error);

#endif
