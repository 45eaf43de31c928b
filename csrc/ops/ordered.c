#include "ops/ordered.h"

typedef struct {
  chunk_run run;
  bool ready;
} parked_run;

typedef struct {
  assembler *out;
  run_maker make;
  void *argument;
  size_t window;
  pthread_mutex_t mutex;
  pthread_cond_t advanced;
  /* Guarded by the mutex. */
  parked_run *parked; /* by task, modulo the window */
  buffer *unused;     /* a stack, so that the warmest is used next */
  size_t unused_count, delivered;
  size_t begun_by_caller; /* buffers */
  bool delivering, failed;
} line;

static shard_status deliver(assembler *out, const chunk_run *run, shard_error *error) {
  for (size_t i = 0, at = 0; i < run->count; at += run->sizes[i++]) {
    bytes chunk = {run->sizes[i] ? run->data.data + at : NULL, run->sizes[i]};
    TRY(assemble_put(out, run->cells[i], chunk, error));
  }
  return sink_flush(out->out, error);
}

/* Entered and left with the mutex held. One thread at a time delivers, without holding it. */
static shard_status deliver_ready(line *self, shard_error *error) {
  parked_run *next;
  while (!self->delivering && !self->failed &&
         (next = &self->parked[self->delivered % self->window])->ready) {
    self->delivering = true;
    pthread_mutex_unlock(&self->mutex);
    shard_status status = deliver(self->out, &next->run, error);
    pthread_mutex_lock(&self->mutex);
    self->delivering = false;
    TRY(status);
    self->unused[self->unused_count++] = next->run.data;
    next->run.data = (buffer){0};
    next->ready = false;
    self->delivered++;
    pthread_cond_broadcast(&self->advanced);
  }
  return SHARD_OK;
}

static shard_status make_run(void *argument, size_t task, shard_error *error) {
  line *self = argument;
  parked_run *own = &self->parked[task % self->window];
  pthread_mutex_lock(&self->mutex);
  while (!self->failed && task >= self->delivered + self->window)
    pthread_cond_wait(&self->advanced, &self->mutex);
  bool abandoned = self->failed; /* the task that failed reports it */
  if (!abandoned && self->unused_count)
    own->run.data = self->unused[--self->unused_count];
  else if (pthread_equal(pthread_self(), self->out->out->call->caller))
    self->begun_by_caller++;
  pthread_mutex_unlock(&self->mutex);
  if (abandoned) return SHARD_OK;

  own->run.data.size = own->run.count = 0;
  shard_status status = self->make(self->argument, task, &own->run, error);

  pthread_mutex_lock(&self->mutex);
  own->ready = status == SHARD_OK;
  if (status == SHARD_OK) status = deliver_ready(self, error);
  if (status != SHARD_OK) {
    self->failed = true;
    pthread_cond_broadcast(&self->advanced);
  }
  pthread_mutex_unlock(&self->mutex);
  return status;
}

shard_status assemble_in_order(assembler *out, size_t tasks, size_t per_thread, run_maker make,
                               void *argument, shard_error *error) {
  call *in = out->out->call;
  size_t window = MAX(MIN(per_thread * (size_t)in->threads, tasks), 1);
  parked_run *parked AUTO_FREE = calloc(window, sizeof *parked);
  buffer *unused AUTO_FREE = calloc(window, sizeof *unused);
  if (!parked || !unused) return fail_memory(error);
  line self = {.out = out,
               .make = make,
               .argument = argument,
               .window = window,
               .mutex = PTHREAD_MUTEX_INITIALIZER,
               .advanced = PTHREAD_COND_INITIALIZER,
               .parked = parked,
               .unused = unused};
  shard_status status = parallel_for(in, tasks, make_run, &self, error);
  for (size_t i = 0; i < window; i++) buffer_release(&parked[i].run.data);
  /* Helpers never draw on this thread's spares, so keeping their buffers would only pile up. */
  for (size_t i = 0; i < self.unused_count; i++)
    if (i < self.begun_by_caller)
      buffer_release(&unused[i]);
    else
      free(unused[i].data);
  pthread_mutex_destroy(&self.mutex);
  pthread_cond_destroy(&self.advanced);
  return status;
}
