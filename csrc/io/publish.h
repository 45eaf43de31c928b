/* Makes an object's new bytes visible, atomically: in a locked file, or as a result in memory. */
#ifndef SHARD_PUBLISH_H
#define SHARD_PUBLISH_H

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

  /* If set, a step that needs a sync is left pending, and folders are left for the caller. */
  bool defers;
  shard_outcome pending; /* what is still to be completed, if anything */
  bool is_synced;

  /* Of an append. */
  const shard_layout *layout;
  shared_index *new_index;
  erasure erasure;
  bool has_lease;
  bool is_unerased; /* it is stored, but only a rewrite can remove what it replaced */
} target;

/* The old file if it has been replaced, which the caller must then close. Otherwise -1. */
os_file target_take_replaced(target *self);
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
static inline os_file target_pending_fd(const target *self) {
  return self->pending == SHARD_APPENDED ? self->old.fd : self->out.fd;
}

/* Syncs it, unless that is done. After a failure, nothing is pending any more. */
shard_status target_sync(target *self, shard_error *error);
/* That, and then renames a pending replacement. */
shard_status target_finish(target *self, shard_error *error);

/* For append.h. */
shard_status target_check_writable(const target *self, shard_error *error);
shard_status target_sync_if_needed(const target *self, os_file fd, shard_error *error);
shard_status target_commit_as(target *self, shard_outcome outcome, shard_error *error);
void target_drop_lease(target *self);

#endif
