#include "base/scratch.h"

#include <pthread.h>

enum { SPARE_COUNT = 12 };
#define IDLE_BYTES (12 * MIB)

typedef struct {
  buffer spare[SPARE_COUNT];
  int spare_count;
  thread_slot slots[SLOT_COUNT];
} thread_state;

/* The state is on the heap: _Thread_local memory may be gone before a key's destructor runs. */
static pthread_key_t state_key;
static bool has_key;

void scratch_clear_slot(thread_slot *slot) {
  if (slot->object) slot->destroy(slot->object);
  slot->object = NULL;
}

static void destroy_state(void *argument) {
  thread_state *state = argument;
  for (int i = 0; i < state->spare_count; i++) free(state->spare[i].data);
  for (int i = 0; i < SLOT_COUNT; i++) scratch_clear_slot(&state->slots[i]);
  free(state);
}

__attribute__((constructor)) static void create_key(void) {
  has_key = !pthread_key_create(&state_key, destroy_state);
}

static thread_state *this_thread(void) {
  static _Thread_local thread_state last_resort; /* whose buffers are never freed */
  thread_state *state = has_key ? pthread_getspecific(state_key) : &last_resort;
  if (state) return state;
  if ((state = calloc(1, sizeof *state)) && !pthread_setspecific(state_key, state)) return state;
  free(state);
  return &last_resort;
}

thread_slot *scratch_slot(slot_id id) { return &this_thread()->slots[id]; }

/* The smallest spare that is large enough, or an empty buffer. */
static buffer take_spare(size_t needed) {
  thread_state *state = this_thread();
  int best = -1;
  for (int i = 0; i < state->spare_count; i++)
    if (state->spare[i].capacity >= needed &&
        (best < 0 || state->spare[i].capacity <= state->spare[best].capacity))
      best = i;
  if (best < 0) return (buffer){0};
  buffer taken = state->spare[best];
  state->spare[best] = state->spare[--state->spare_count];
  return taken;
}

shard_status buffer_reserve(buffer *self, size_t extra, shard_error *error) {
  if (self->data && extra <= self->capacity - self->size) return SHARD_OK;
  if (extra > SIZE_MAX / 4 || self->size > SIZE_MAX / 4) return fail_memory(error);
  size_t needed = MAX(self->size + extra, 2 * self->size);
  buffer larger = take_spare(needed);
  if (!larger.data) {
    /* Some slack lets the next chunk, of a slightly different size, fit as well. */
    larger.capacity = align_up(needed + needed / 8 + 1, 4 * KIB);
    if (!(larger.data = malloc(larger.capacity))) return fail_memory(error);
  }
  larger.size = self->size;
  if (self->size) memcpy(larger.data, self->data, self->size);
  free(self->data);
  *self = larger;
  return SHARD_OK;
}

void buffer_release(buffer *self) {
  if (!self->data) return;
  thread_state *state = this_thread();
  int slot = state->spare_count;
  if (slot == SPARE_COUNT) {
    slot = 0;
    for (int i = 1; i < SPARE_COUNT; i++)
      if (state->spare[i].capacity < state->spare[slot].capacity) slot = i;
    free(state->spare[slot].data);
  } else {
    state->spare_count++;
  }
  state->spare[slot] = (buffer){.data = self->data, .capacity = self->capacity};
  *self = (buffer){0};
}

void scratch_trim(void) {
  thread_state *state = this_thread();
  size_t total = 0;
  int kept = 0;
  for (int i = 0; i < state->spare_count; i++) {
    if (total + state->spare[i].capacity > IDLE_BYTES) {
      free(state->spare[i].data);
    } else {
      total += state->spare[i].capacity;
      state->spare[kept++] = state->spare[i];
    }
  }
  state->spare_count = kept;
}

shard_status shard_output_append(buffer *output, const void *data, size_t size,
                                 shard_error *error) {
  TRY(buffer_reserve(output, size, error));
  if (size) memcpy(buffer_end(output), data, size);
  output->size += size;
  return SHARD_OK;
}
