/* Makes an object's new bytes visible, atomically: in a locked file, or as a result in memory. */
#ifndef SHARD_PUBLISH_H
#define SHARD_PUBLISH_H

#include <unistd.h>

#include "io/erase.h"
#include "io/lock.h"
#include "io/sink.h"

typedef struct {
  shard_lock *lock; /* NULL for an object in memory */
  bool owns_lock;
  bool is_alone;      /* no other process can be writing this file */
  shard_lock **relay; /* if set, the lock is taken from there and left there, for the next file */
  source old;
  bool is_covered; /* nothing of the old object goes into the new one */
  sink out;        /* between target_begin and target_commit */
  char *temporary_path;
  buffer memory;
  shard_result *result;

  /* If set, a step that needs a sync is left for target_finish, and folders for the caller. */
  bool defers;
  shard_outcome pending; /* what target_finish has to complete, if anything */
  bool is_synced;

  /* Of an append. */
  const shard_layout *layout;
  shared_index *new_index;
  erasure erasure;
  bool has_lease;
  bool is_unerased; /* it is stored, but only a rewrite can remove what it replaced */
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

/* The file that a pending step has to sync. */
static inline int target_pending_fd(const target *self) {
  return self->pending == SHARD_APPENDED ? self->old.fd : self->out.fd;
}

/* Syncs it, unless that is done. After a failure, nothing is pending any more. */
shard_status target_sync(target *self, shard_error *error);
/* That, and then renames it or erases what it has replaced. */
shard_status target_finish(target *self, shard_error *error);

/* Of a tail's address in memory. Where the kernel asks for more, no direct I/O is used. */
#define DIRECT_ALIGNMENT 4096

/* A tail starts at, and is as long as, a multiple of this. */
size_t target_tail_alignment(const target *self);

static inline uint64_t target_tail_offset(const target *self) {
  return align_up(self->old.size, target_tail_alignment(self));
}

/* The appends below need `layout`, `new_index` and `erasure`. If the file system has no atomic way
 * to do one, it succeeds and leaves the outcome SHARD_NOT_DONE, with nothing pending. */

/* Whether the old file itself can take a tail of this size. If so, it is now open for that. */
bool target_open_directly(target *self, size_t size);
shard_status target_append_directly(target *self, bytes tail, shard_error *error);
shard_status target_append_to_clone(target *self, bytes tail, shard_error *error);

/* Waits until nobody else has the file open, for about as long as a rewrite would take. Others who
 * open it then wait, until the lease is given up. */
bool target_take_lease(target *self);
void target_drop_lease(target *self);

/* For the holder of the lease, whose erasure overwrites live chunks. The tail ends with copies of
 * those and an index, which stand in for them meanwhile. Then the file is cut to `final_size`. */
shard_status target_overwrite(target *self, bytes tail, uint64_t final_size, shard_error *error);

static inline void close_descriptor(const int *fd) {
  if (*fd >= 0) close(*fd);
}

/* For the publishers. */
shard_status check_writable(const target *self, shard_error *error);
shard_status sync_if_needed(const target *self, int fd, shard_error *error);
shard_status commit_as(target *self, shard_outcome outcome, shard_error *error);
shard_status finish_append(target *self, shard_error *error);
bool advance_mtime(int fd, int64_t shown, struct stat *stored);

#endif
