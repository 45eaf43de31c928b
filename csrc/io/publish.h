/* Makes an object's new bytes visible, atomically: in a locked file, or as a result in memory. */
#ifndef SHARD_PUBLISH_H
#define SHARD_PUBLISH_H

#include <unistd.h>

#include "io/lock.h"
#include "io/sink.h"

typedef struct {
  shard_lock *lock; /* NULL for an object in memory */
  bool owns_lock;
  shard_lock **relay; /* if set, the lock is taken from there and left there, for the next file */
  struct stat published; /* the file, after an append */
  source old;
  bool is_covered; /* nothing of the old object goes into the new one */
  sink out;        /* between target_begin and target_commit */
  buffer memory;
  shard_result *result;
} target;

void target_close(target *self);
#define TARGET(name, in, outcome)      \
  target name SCOPED(target_close) = { \
      .old = {.call = (in), .fd = -1}, .out = {.call = (in), .fd = -1}, .result = (outcome)}

/* Takes the lock, and opens the old object. */
shard_status target_open(target *self, const shard_object *object, shard_error *error);

/* Starts a replacement, to be written to `out`. Without a commit, it leaves no trace. */
shard_status target_begin(target *self, shard_error *error);
shard_status target_commit(target *self, shard_error *error);
shard_status target_delete(target *self, shard_error *error);
/* All of that for bytes that are at hand. NULL data deletes. */
shard_status target_replace(target *self, bytes data, shard_error *error);

/* Of a tail's address in memory. Where the kernel asks for more, no direct I/O is used. */
#define DIRECT_ALIGNMENT 4096

/* A tail starts at, and is as long as, a multiple of this. */
size_t target_tail_alignment(const target *self);

/* Adds a tail to the old file, at the first aligned offset past its end. If the file system has no
 * atomic way to, this succeeds and leaves the outcome SHARD_NOT_DONE. */
shard_status target_append(target *self, bytes tail, shard_error *error);

static inline void close_descriptor(const int *fd) {
  if (*fd >= 0) close(*fd);
}

/* For the publishers. */
shard_status check_writable(const target *self, shard_error *error);
bool advance_mtime(int fd, int64_t shown, struct stat *stored);

#endif
