/* The files of one call that wait for the disk together. Each stays locked until it is finished. */
#ifndef SHARD_SYNC_QUEUE_H
#define SHARD_SYNC_QUEUE_H

#include "io/publish.h"

typedef struct queued_file queued_file;

typedef struct {
  const call *call;
  shard_status (*finish)(target *, shard_error *); /* completes what is pending */
  pthread_mutex_t mutex;
  /* Guarded by the mutex. */
  queued_file *first, *last;
  uint64_t bytes, since; /* of those files, and when the first came */
  folder_set folders;
  size_t object_in_folders; /* to name, should a folder fail */
  shard_error failure;      /* the first */
} sync_queue;

void sync_queue_begin(sync_queue *self, call *in, shard_status (*finish)(target *, shard_error *));

/* For every file that the call has opened, once the work on it is over. If a step is pending, the
 * queue takes the file over. It may report the failure of an earlier one. */
shard_status sync_queue_add(sync_queue *self, target *file, size_t object, shard_error *error);

/* Finishes all files, and syncs their folders if the call is durable, even if its `status` is a
 * failure. */
shard_status sync_queue_end(sync_queue *self, shard_status status, shard_error *error);

#endif
