/* The thread pool: nesting, failure, cancellation, budgets and many callers. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "check.h"

typedef struct {
  call *call;
  atomic_int done, active, most_active;
  size_t failing;
} tally;

static shard_status leaf(void *argument, size_t task, shard_error *error) {
  tally *self = argument;
  int active = ++self->active, most = self->most_active;
  while (active > most && !atomic_compare_exchange_weak(&self->most_active, &most, active)) {
  }
  usleep(20);
  self->active--;
  self->done++;
  return task == self->failing ? fail(error, SHARD_CORRUPT, "task %zu", task) : SHARD_OK;
}

static shard_status branch(void *argument, size_t task, shard_error *error) {
  return parallel_for(((tally *)argument)->call, task + 1, leaf, argument, error);
}

static void *check_nested_jobs(void *unused) {
  for (int threads = 1; threads <= 5; threads++) {
    CALL(in, &(shard_options){.threads = threads});
    tally all = {.call = &in, .failing = SIZE_MAX}, failing = {.call = &in, .failing = 7};
    shard_error error;
    CHECK(parallel_for(&in, 20, branch, &all, &error) == SHARD_OK);
    CHECK(all.done == 210 && all.most_active <= threads);
    CHECK(parallel_for(&in, 2000, branch, &failing, &error) == SHARD_CORRUPT);
    CHECK(strcmp(error.message, "task 7") == 0 && failing.done < 20000 && failing.active == 0);
  }
  return unused;
}

static bool on_calling_thread(void *caller) {
  CHECK(pthread_equal(*(pthread_t *)caller, pthread_self()));
  return true;
}

static void check_cancellation(void) {
  pthread_t caller = pthread_self();
  CALL(in, (&(shard_options){.threads = 4, .cancelled = on_calling_thread, .user = &caller}));
  tally endless = {.call = &in, .failing = SIZE_MAX};
  CHECK(parallel_for(&in, SIZE_MAX / 2, leaf, &endless, NULL) == SHARD_CANCELLED);
  CHECK(endless.most_active > 1);
}

static void check_spreading(void) {
  for (size_t count = 0; count < 64; count++) {
    CALL(in, &(shard_options){.threads = 1 + (int)count % 5});
    uint64_t seen = 0;
    for (size_t task = 0; task < count; task++)
      seen |= (uint64_t)1 << spread_task(&in, task, count);
    CHECK(seen == ((uint64_t)1 << count) - 1);
  }
}

int main(void) {
  pthread_t callers[4];
  for (int i = 0; i < 4; i++)
    CHECK(pthread_create(&callers[i], NULL, check_nested_jobs, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(callers[i], NULL);
  check_cancellation();
  check_spreading();
#ifndef NO_THREADS_AFTER_FORK /* the sanitizers and qemu cannot start any then */
  pid_t child = fork();
  if (child == 0) {
    check_cancellation();
    _exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
  return 0;
}
