/* The state of one public call, and the process's one thread pool. */
#ifndef SHARD_POOL_H
#define SHARD_POOL_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/base.h"
#include "extension.h"

typedef struct {
  uint64_t thread, number;
} call_id;

typedef struct {
  shard_options options;
  call_id id;
  int threads;
  int helpers; /* pool threads now working for this call; guarded by the pool's mutex */
  pthread_t caller;
  uint64_t began, next_poll;
  atomic_bool cancelled;
  atomic_bool met_unchecked;  /* a read must check its guard before it returns */
  atomic_bool met_cold;       /* a read has found bytes that are not in the page cache */
  atomic_size_t newly_cached; /* the bytes of chunks that the cache had never seen */
  /* If set, this gives up the locks of finished files, so that two calls never wait for each other.
   */
  void (*before_waiting)(void *waiter);
  void *waiter;
} call;

void call_begin(call *self, const shard_options *options);
void call_end(call *self);
#define CALL(name, options)   \
  call name SCOPED(call_end); \
  call_begin(&name, options)

/* NULL if the caller gave none. */
shard_context *context_of(const call *in);

/* SHARD_CANCELLED once the caller has asked to stop. Cheap, and safe on any thread. */
shard_status call_poll(call *self, shard_error *error);

#define COUNT(call, counter, amount)                                                   \
  do {                                                                                 \
    if ((call)->options.stats)                                                         \
      __atomic_fetch_add(&(call)->options.stats->counter, (amount), __ATOMIC_RELAXED); \
  } while (0)

typedef shard_status (*task_function)(void *argument, size_t task, shard_error *error);

/* Runs tasks 0 to count - 1 on this thread and on idle pool threads, starting them in order. After
 * a failure no more are started. A task may call parallel_for itself. */
shard_status parallel_for(call *self, size_t count, task_function run, void *argument,
                          shard_error *error);

/* A permutation of the tasks that keeps threads far apart. Neighbouring tasks fill the same pages
 * of a new buffer, and threads that fault on one huge page together each clear a copy of it. */
size_t spread_task(const call *self, size_t task, size_t count);

#endif
