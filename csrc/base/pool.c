#include "base/pool.h"

#include "base/scratch.h"

enum { MAX_THREADS = 256, POLL_NS = 20 * 1000 * 1000, LINGER_NS = 200 * 1000 };

typedef struct job {
  call *call;
  task_function run;
  void *argument;
  size_t count;
  atomic_size_t next;
  struct job *parent; /* the job whose task started this one */
  /* Guarded by the pool's mutex. */
  struct job *later;
  int guests;
  shard_status status;
  shard_error *error;
} job;

static struct {
  pthread_mutex_t mutex;
  pthread_cond_t work, progress;
  job *jobs; /* oldest first, so that threads take whole objects before they share one */
  int workers;
  int running; /* callers and workers inside jobs */
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER,
          .work = PTHREAD_COND_INITIALIZER,
          .progress = PTHREAD_COND_INITIALIZER};

static atomic_uint events; /* counts jobs that were posted or left */
static _Thread_local job *current_job;

/* The child of a fork has none of the threads, and starts its own when it needs them. */
static void reset_in_child(void) {
  pthread_mutex_init(&pool.mutex, NULL);
  pthread_cond_init(&pool.work, NULL);
  pthread_cond_init(&pool.progress, NULL);
  pool.jobs = NULL;
  pool.workers = pool.running = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  os_watch_forks(NULL, NULL, reset_in_child);
}

static _Thread_local uint64_t calls_of_thread;

/* Unlike a pthread_t, it is never used again. */
static uint64_t thread_serial(void) {
  static atomic_uint_fast64_t threads;
  static _Thread_local uint64_t serial;
  if (!serial) serial = ++threads;
  return serial;
}

void call_begin(call *self, const shard_options *options) {
  *self = (call){.caller = pthread_self()};
  self->id = (call_id){thread_serial(), ++calls_of_thread};
  if (options) self->options = *options;
  self->threads =
      MIN(self->options.threads > 0 ? self->options.threads : shard_usable_cpus(), MAX_THREADS);
  self->began = os_monotonic_ns();
  self->next_poll = self->began + POLL_NS;
}

/* No file has this size, so it can say that shard_options.guard is a context. */
#define IS_CONTEXT SIZE_MAX

void shard_context_attach(shard_context *context, shard_options *options) {
  options->guard_path = NULL;
  options->guard = context;
  options->guard_size = IS_CONTEXT;
}

shard_context *context_of(const call *in) {
  return in->options.guard_size == IS_CONTEXT ? (shard_context *)in->options.guard : NULL;
}

void call_end(call *self) {
  (void)self;
  scratch_trim();
}

shard_status call_poll(call *self, shard_error *error) {
  if (self->options.cancelled && !self->cancelled && pthread_equal(self->caller, pthread_self()) &&
      os_monotonic_ns() >= self->next_poll) {
    self->cancelled = self->options.cancelled(self->options.user);
    self->next_poll = os_monotonic_ns() + POLL_NS;
  }
  return self->cancelled ? fail(error, SHARD_CANCELLED, "cancelled") : SHARD_OK;
}

static void run_tasks(job *self) {
  job *outer = current_job;
  current_job = self;
  shard_error error;
  /* Poll before claiming: a claimed task must run, because later ones may wait for it. */
  shard_status status;
  while ((status = call_poll(self->call, &error)) == SHARD_OK) {
    size_t task = self->next++;
    if (task >= self->count || (status = self->run(self->argument, task, &error))) break;
  }
  current_job = outer;
  if (status == SHARD_OK) return;
  pthread_mutex_lock(&pool.mutex);
  self->next = self->count;
  if (self->status == SHARD_OK) {
    self->status = status;
    if (self->error) *self->error = error;
  }
  pthread_mutex_unlock(&pool.mutex);
}

/* Waking a sleeping processor takes as long as a task, so look for news briefly before sleeping.
 * Entered and left with the mutex held. Returns whether there is any. */
static bool linger(void) {
  unsigned seen = events;
  pthread_mutex_unlock(&pool.mutex);
  for (uint64_t end = os_monotonic_ns() + LINGER_NS; events == seen && os_monotonic_ns() < end;)
    os_yield();
  pthread_mutex_lock(&pool.mutex);
  return events != seen;
}

/* Entered and left with the mutex held. */
static void help(job *other) {
  other->guests++;
  pthread_mutex_unlock(&pool.mutex);
  run_tasks(other);
  pthread_mutex_lock(&pool.mutex);
  if (--other->guests) return;
  events++;
  pthread_cond_broadcast(&pool.progress);
}

static bool has_tasks(const job *self) { return self->next < self->count; }

/* Callers count as running too, so many of them at once get no extra threads. */
static job *job_for_worker(void) {
  for (job *each = pool.jobs; each; each = each->later)
    if (has_tasks(each) && each->call->helpers + 1 < each->call->threads &&
        pool.running < MAX(shard_usable_cpus(), each->call->threads))
      return each;
  return NULL;
}

static void *worker_main(void *unused) {
  pthread_mutex_lock(&pool.mutex);
  for (;;) {
    job *found = job_for_worker();
    if (!found && pool.running < shard_usable_cpus()) {
      linger();
      found = job_for_worker();
    }
    if (!found) {
      scratch_trim();
      pthread_cond_wait(&pool.work, &pool.mutex);
      continue;
    }
    pool.running++;
    found->call->helpers++;
    help(found);
    found->call->helpers--;
    pool.running--;
  }
  return unused;
}

/* If a thread cannot be started, the work is done by fewer. */
static void start_workers(int wanted) {
  while (pool.workers < wanted && os_start_thread(worker_main, NULL)) pool.workers++;
}

/* A waiting thread may hold a file's lock, so it helps only with work that its own job started. */
static job *descendant_with_tasks(const job *self) {
  for (job *each = pool.jobs; each; each = each->later)
    for (const job *up = each->parent; up && has_tasks(each); up = up->parent)
      if (up == self) return each;
  return NULL;
}

static void wait_for_guests(job *self) {
  while (self->guests) {
    job *descendant = descendant_with_tasks(self);
    if (descendant) {
      help(descendant);
      continue;
    }
    pthread_mutex_unlock(&pool.mutex);
    call_poll(self->call, NULL);
    pthread_mutex_lock(&pool.mutex);
    if (!self->guests || linger()) continue;
    int64_t end = os_wall_ns() + POLL_NS;
    struct timespec deadline = {.tv_sec = end / OS_SECOND, .tv_nsec = end % OS_SECOND};
    pthread_cond_timedwait(&pool.progress, &pool.mutex, &deadline);
  }
}

shard_status parallel_for(call *self, size_t count, task_function run, void *argument,
                          shard_error *error) {
  if (count <= 1 || self->threads == 1) {
    for (size_t task = 0; task < count; task++) {
      TRY(call_poll(self, error));
      TRY(run(argument, task, error));
    }
    return SHARD_OK;
  }
  job own = {.call = self,
             .run = run,
             .argument = argument,
             .count = count,
             .parent = current_job,
             .error = error};
  int wanted = (int)MIN(count, (size_t)self->threads) - 1;

  pthread_mutex_lock(&pool.mutex);
  start_workers(own.parent ? self->threads - 1 : wanted);
  job **link = &pool.jobs;
  while (*link) link = &(*link)->later;
  *link = &own;
  events++;
  pool.running += !own.parent;
  pthread_mutex_unlock(&pool.mutex);
  for (int i = 0; i < wanted; i++) pthread_cond_signal(&pool.work);
  if (own.parent) pthread_cond_broadcast(&pool.progress);

  run_tasks(&own);

  pthread_mutex_lock(&pool.mutex);
  wait_for_guests(&own);
  for (link = &pool.jobs; *link != &own;) link = &(*link)->later;
  *link = own.later;
  pool.running -= !own.parent;
  if (job_for_worker()) pthread_cond_signal(&pool.work);
  pthread_mutex_unlock(&pool.mutex);
  return own.status;
}

size_t spread_task(const call *self, size_t task, size_t count) {
  size_t lanes = (size_t)self->threads, length = count / lanes;
  return task < length * lanes ? task % lanes * length + task / lanes : task;
}
