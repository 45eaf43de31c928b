#include "io/waits.h"

enum { MOST_WAITERS = 8, MOST_CLOSERS = 2 };
enum { STEPS_PER_WAITER = 4 }; /* fewer are not worth starting a thread */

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

static size_t waiters_of(const call *in) {
  return in->options.threads > 0 ? MIN(in->options.threads, MOST_WAITERS) : MOST_WAITERS;
}

static void run_steps(size_t most, size_t count, void (*step)(void *, size_t), void *argument) {
  waits self = {step, argument, count, .mutex = PTHREAD_MUTEX_INITIALIZER,
                .all_ended = PTHREAD_COND_INITIALIZER};
  pthread_mutex_lock(&self.mutex);
  size_t waiters = MIN(most, divide_up(count, STEPS_PER_WAITER));
  while (self.helpers + 1 < waiters && os_start_thread(help, &self)) self.helpers++;
  pthread_mutex_unlock(&self.mutex);
  take_steps(&self);
  pthread_mutex_lock(&self.mutex);
  while (self.helpers) pthread_cond_wait(&self.all_ended, &self.mutex);
  pthread_mutex_unlock(&self.mutex);
  pthread_cond_destroy(&self.all_ended);
  pthread_mutex_destroy(&self.mutex);
}

void wait_side_by_side(const call *in, size_t count, void (*step)(void *, size_t), void *argument) {
  run_steps(waiters_of(in), count, step, argument);
}

typedef struct {
  size_t waiters, count;
  os_file files[];
} closing;

static atomic_int closers;

static void close_one(void *files, size_t i) { os_close(((const os_file *)files)[i]); }

static void *close_and_exit(void *argument) {
  closing *self = argument;
  run_steps(self->waiters, self->count, close_one, self->files);
  free(self);
  closers--;
  return NULL;
}

void close_replaced(const call *in, const os_file *files, size_t count) {
  if (!count) return;
  closing *later = closers++ < MOST_CLOSERS ? malloc(sizeof *later + count * sizeof *files) : NULL;
  if (later) {
    later->waiters = waiters_of(in), later->count = count;
    memcpy(later->files, files, count * sizeof *files);
    if (os_start_thread(close_and_exit, later)) return;
  }
  free(later);
  closers--;
  wait_side_by_side(in, count, close_one, (void *)files);
}
