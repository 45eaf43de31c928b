/* The delivery side of a stream: the caller fills one buffer while a thread stores the other. */
#include <errno.h>

#include "array/frames.h"
#include "base/pool.h"

typedef struct {
  uint8_t *data;
  int64_t first, end;
  bool is_flush;
} layer;

struct shard_stream {
  frame_store store;
  uint64_t process;
  layer filling;

  pthread_mutex_t mutex; /* guards the rest */
  pthread_cond_t changed;
  layer storing;
  bool is_busy; /* `storing` is the thread's */
  bool has_thread, must_end;
  shard_error failure;
};

static void *store_layers(void *argument) {
  shard_stream *self = argument;
  pthread_mutex_lock(&self->mutex);
  while (!self->must_end) {
    if (!self->is_busy) {
      pthread_cond_wait(&self->changed, &self->mutex);
      continue;
    }
    layer job = self->storing;
    pthread_mutex_unlock(&self->mutex);
    shard_error failure;
    shard_status status =
        frames_store(&self->store, job.data, job.first, job.end, job.is_flush, &failure);
    pthread_mutex_lock(&self->mutex);
    if (status != SHARD_OK) self->failure = failure;
    self->is_busy = false;
    pthread_cond_broadcast(&self->changed);
  }
  self->has_thread = false;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->mutex);
  return NULL;
}

/* Reports a failure of the thread, if `wait` is set once it is idle. */
static shard_status check_thread(shard_stream *self, bool wait, shard_error *error) {
  if (!self) return fail(error, SHARD_INVALID, "a stream is needed");
  if (self->process != os_process_id())
    return fail(error, SHARD_INVALID, "a stream belongs to the process that opened it");
  pthread_mutex_lock(&self->mutex);
  while (wait && self->is_busy) pthread_cond_wait(&self->changed, &self->mutex);
  shard_status status = self->failure.status;
  if (status != SHARD_OK && error) *error = self->failure;
  pthread_mutex_unlock(&self->mutex);
  return status;
}

static shard_status hand_over(shard_stream *self, bool is_flush, shard_error *error) {
  TRY(check_thread(self, true, error));
  pthread_mutex_lock(&self->mutex);
  layer full = self->filling;
  self->filling = (layer){.data = self->storing.data, .first = full.end, .end = full.end};
  self->storing = full;
  self->storing.is_flush = is_flush;
  self->is_busy = true;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->mutex);
  return SHARD_OK;
}

static void free_stream(shard_stream **stream) {
  shard_stream *self = *stream;
  if (!self) return;
  if (self->process ==
      os_process_id()) { /* a forked child has no thread, and the mutex may be held */
    pthread_mutex_lock(&self->mutex);
    self->must_end = true;
    pthread_cond_broadcast(&self->changed);
    while (self->has_thread) pthread_cond_wait(&self->changed, &self->mutex);
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->mutex);
  }
  frames_release(&self->store);
  free(self->filling.data);
  free(self->storing.data);
  free(self);
}

shard_status shard_stream_open(shard_array *array, int64_t start, const shard_options *options,
                               shard_stream **stream, shard_error *error) {
  if (stream) *stream = NULL;
  if (!array || !stream) return fail(error, SHARD_INVALID, "an array and a result are needed");
  shard_stream *self SCOPED(free_stream) = calloc(1, sizeof *self);
  if (!self) return fail_memory(error);
  self->process = os_process_id();
  pthread_mutex_init(&self->mutex, NULL);
  pthread_cond_init(&self->changed, NULL);
  TRY(frames_claim(&self->store, array, start, options, &self->filling.first, error));
  self->filling.end = self->filling.first;
  size_t size = (size_t)self->store.layer_frames * self->store.frame_size;
  if (!(self->filling.data = malloc(size)) || !(self->storing.data = malloc(size)))
    return fail(error, SHARD_NO_MEMORY, "no memory for two layers of %zu bytes: use thinner chunks",
                size);
  self->has_thread = true;
  if (!os_start_thread(store_layers, self)) {
    self->has_thread = false;
    return fail_os(error, EAGAIN, "start the stream's thread");
  }
  *stream = self, self = NULL;
  return SHARD_OK;
}

shard_status shard_stream_write(shard_stream *stream, const void *frames, size_t size,
                                shard_error *error) {
  TRY(check_thread(stream, false, error));
  const frame_store *store = &stream->store;
  layer *filling = &stream->filling;
  if (size % store->frame_size || (size && !frames))
    return fail(error, SHARD_INVALID, "%zu bytes are not whole frames of %zu bytes", size,
                store->frame_size);
  if (size / store->frame_size > (uint64_t)(store->frame_limit - filling->end))
    return fail(error, SHARD_LIMIT, "the array would exceed the limit of 2**62 frames");
  for (size_t done = 0; done < size;) {
    int64_t layer_end = frames_layer_end(store, filling->end);
    size_t part = MIN(size - done, (size_t)(layer_end - filling->end) * store->frame_size);
    memcpy(filling->data + (size_t)(filling->end - filling->first) * store->frame_size,
           (const uint8_t *)frames + done, part);
    done += part;
    filling->end += (int64_t)(part / store->frame_size);
    if (filling->end == layer_end) TRY(hand_over(stream, false, error));
  }
  return SHARD_OK;
}

shard_status shard_stream_flush(shard_stream *stream, shard_error *error) {
  TRY(hand_over(stream, true, error));
  return check_thread(stream, true, error);
}

shard_status shard_stream_close(shard_stream *stream, shard_error *error) {
  shard_status status = stream ? shard_stream_flush(stream, error) : SHARD_OK;
  free_stream(&stream);
  return status;
}
