/* Growable buffers that each thread recycles, so that no chunk costs an allocation. */
#ifndef SHARD_SCRATCH_H
#define SHARD_SCRATCH_H

#include "base/base.h"

struct shard_output {
  uint8_t *data;
  size_t size, capacity;
};
typedef struct shard_output buffer;

/* Makes room for `extra` bytes after `size`. On success `data` is not NULL. */
shard_status buffer_reserve(buffer *self, size_t extra, shard_error *error);
/* Hands the memory to this thread for reuse. */
void buffer_release(buffer *self);
#define SCRATCH(name) buffer name SCOPED(buffer_release) = {0}

static inline bytes buffer_bytes(const buffer *self) { return (bytes){self->data, self->size}; }
static inline uint8_t *buffer_end(const buffer *self) { return self->data + self->size; }

static inline uint8_t *align_pointer(uint8_t *pointer, size_t alignment) {
  return pointer + -(uintptr_t)pointer % alignment;
}

static inline void buffer_swap(buffer *a, buffer *b) {
  buffer held = *a;
  *a = *b;
  *b = held;
}

/* Frees this thread's large spare buffers. Called when it runs out of work. */
void scratch_trim(void);

/* An object that a thread keeps until it ends, such as a compressor's context. */
typedef struct {
  void *object;
  void (*destroy)(void *);
  int tag;
} thread_slot;

typedef enum {
  SLOT_ZSTD_ENCODER,
  SLOT_ZSTD_DECODER,
  SLOT_DEFLATE_ENCODER,
  SLOT_DEFLATE_DECODER,
  SLOT_REGION,
  SLOT_COUNT
} slot_id;

thread_slot *scratch_slot(slot_id id);
void scratch_clear_slot(thread_slot *slot);

#endif
