#include "io/waits.h"

enum { MOST_WAITERS = 8 };

typedef struct {
  void (*step)(void *, size_t);
  void *argument;
  size_t count;
  atomic_size_t next;
  pthread_mutex_t mutex;
  pthread_cond_t all_ended;
  size_t helpers; /* guarded by the mutex */
} waits;

static void take_steps(waits *self) {
  for (size_t i; (i = self->next++) < self->count;) self->step(self->argument, i);
}

static void *help(void *argument) {
  waits *self = argument;
  take_steps(self);
  pthread_mutex_lock(&self->mutex);
  if (--self->helpers == 0) pthread_cond_signal(&self->all_ended);
  pthread_mutex_unlock(&self->mutex);
  return NULL;
}

void wait_side_by_side(const call *in, size_t count, void (*step)(void *, size_t), void *argument) {
  waits self = {step, argument, count, .mutex = PTHREAD_MUTEX_INITIALIZER,
                .all_ended = PTHREAD_COND_INITIALIZER};
  size_t most = in->options.threads > 0 ? MIN(in->options.threads, MOST_WAITERS) : MOST_WAITERS;
  pthread_mutex_lock(&self.mutex);
  while (self.helpers + 1 < MIN(most, count) && os_start_thread(help, &self)) self.helpers++;
  pthread_mutex_unlock(&self.mutex);
  take_steps(&self);
  pthread_mutex_lock(&self.mutex);
  while (self.helpers) pthread_cond_wait(&self.all_ended, &self.mutex);
  pthread_mutex_unlock(&self.mutex);
  pthread_cond_destroy(&self.all_ended);
  pthread_mutex_destroy(&self.mutex);
}
