/* Room for the decoded chunks of one task, which stay there until the queued copies have run. */
#ifndef SHARD_WORKSPACE_H
#define SHARD_WORKSPACE_H

#include "base/copy.h"
#include "base/scratch.h"

typedef struct {
  buffer slots;
  size_t slot_count;
  copy_queue queue;
} workspace;

static inline void workspace_release(workspace *self) { buffer_release(&self->slots); }

/* Field by field, because clearing the queue would cost more than a small chunk. */
#define WORKSPACE(name, chunks)             \
  workspace name SCOPED(workspace_release); \
  name.slots = (buffer){0}, name.slot_count = (chunks), name.queue.count = 0

static inline shard_status workspace_take(workspace *self, size_t size, uint8_t **slot,
                                          shard_error *error) {
  /* The odd spacing keeps equal offsets in several slots out of one cache set. */
  size_t spacing = align_up(size, 64) + 192;
  if (!self->slots.data) TRY(buffer_reserve(&self->slots, self->slot_count * spacing + 64, error));
  *slot = align_pointer(buffer_end(&self->slots), 64);
  self->slots.size += spacing;
  return SHARD_OK;
}

#endif
