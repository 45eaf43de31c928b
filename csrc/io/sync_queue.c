#include "io/sync_queue.h"

#include "io/waits.h"

#define MAX_BYTES (128 * MIB) /* the disk holds both the old and the new files meanwhile */
enum { MAX_FILES = 256, LONGEST_WAIT_NS = 100 * 1000 * 1000 }; /* others may want their locks */

struct queued_file {
  target file;
  size_t object;
  queued_file *next;
};

static atomic_size_t files_in_process;

/* A file has up to three descriptors, and most of the process's must stay free. */
static bool has_too_many_files(void) {
  uint64_t limit = os_open_file_limit();
  return files_in_process >= MIN(limit / 16, MAX_FILES);
}

static void note_failure(sync_queue *self, shard_status status, size_t object, shard_error *cause) {
  if (in_object(status, cause, object) == SHARD_OK) return;
  pthread_mutex_lock(&self->mutex);
  if (self->failure.status == SHARD_OK) self->failure = *cause;
  pthread_mutex_unlock(&self->mutex);
}

/* Some of the files that are being finished. */
typedef struct {
  sync_queue *queue;
  size_t count;
  queued_file *files[MAX_FILES];
} batch;

static void sync_one(void *argument, size_t i) {
  batch *self = argument;
  queued_file *each = self->files[i];
  shard_error cause;
  if (each->file.pending)
    note_failure(self->queue, target_sync(&each->file, &cause), each->object, &cause);
}

static void sync_all(sync_queue *self, queued_file *first) {
  while (first) {
    batch some = {.queue = self};
    for (; first && some.count < MAX_FILES; first = first->next) some.files[some.count++] = first;
    wait_side_by_side(self->call, some.count, sync_one, &some);
  }
}

static void finish_all(void *queue) {
  sync_queue *self = queue;
  pthread_mutex_lock(&self->mutex);
  queued_file *first = self->first;
  self->first = self->last = NULL, self->bytes = 0;
  pthread_mutex_unlock(&self->mutex);

  shard_error cause;
  for (queued_file *each = first; each && first->next; each = each->next) {
    if (os_await_write_back(target_pending_fd(&each->file))) continue;
    each->file.pending = SHARD_NOT_DONE;
    note_failure(self, fail_os(&cause, errno, "sync it"), each->object, &cause);
  }
  /* All syncs come first. A rename in between would give the next one more to commit. */
  sync_all(self, first);
  os_file replaced[MAX_FILES];
  size_t count = 0;
  for (queued_file *each = first, *next; each; each = next) {
    if (each->file.pending)
      note_failure(self, self->finish(&each->file, &cause), each->object, &cause);
    if (count < MAX_FILES && (replaced[count] = target_take_replaced(&each->file)) >= 0) count++;
    next = each->next;
    target_close(&each->file);
    free(each);
    files_in_process--;
  }
  close_replaced(self->call, replaced, count);
}

void sync_queue_begin(sync_queue *self, call *in, shard_status (*finish)(target *, shard_error *)) {
  *self = (sync_queue){.call = in, .finish = finish, .mutex = PTHREAD_MUTEX_INITIALIZER};
  in->before_waiting = finish_all, in->waiter = self;
}

/* Leaves `file` with nothing to close. */
static queued_file *take_over(target *file, size_t object) {
  queued_file *taken = malloc(sizeof *taken);
  if (!taken) return NULL;
  *taken = (queued_file){*file, object, NULL};
  if (file->relay) *file->relay = NULL;
  taken->file.relay = NULL, taken->file.owns_lock = true;
  *file = (target){.old = {.fd = -1}, .out = {.fd = -1}};
  files_in_process++;
  return taken;
}

/* It needs the mutex. */
static shard_status note_folders(sync_queue *self, const target *file, size_t object,
                                 shard_error *error) {
  if (!file->old.call->options.durable) return SHARD_OK;
  self->object_in_folders = object;
  return folder_set_add(&self->folders, file->lock->path, file->lock->made_folders + 1, error);
}

shard_status sync_queue_add(sync_queue *self, target *file, size_t object, shard_error *error) {
  if (!file->lock) return SHARD_OK;
  pthread_mutex_lock(&self->mutex);
  shard_status status = note_folders(self, file, object, error);
  pthread_mutex_unlock(&self->mutex);
  TRY(in_object(status, error, object));

  queued_file *taken = NULL;
  uint64_t size = file->pending == SHARD_APPENDED ? 0 : file->result->size;
  if (file->pending) {
    os_start_write_back(target_pending_fd(file), 0, 0);
    if (!(taken = take_over(file, object))) return in_object(fail_memory(error), error, object);
  }
  pthread_mutex_lock(&self->mutex);
  if (taken) {
    if (!self->first) self->since = os_monotonic_ns();
    *(self->last ? &self->last->next : &self->first) = taken;
    self->last = taken;
    self->bytes += size;
  }
  bool is_due = self->first &&
                (self->bytes >= MAX_BYTES || os_monotonic_ns() - self->since > LONGEST_WAIT_NS);
  if ((status = self->failure.status) != SHARD_OK && error) *error = self->failure;
  pthread_mutex_unlock(&self->mutex);
  if (is_due || (taken && has_too_many_files())) finish_all(self);
  return status;
}

shard_status sync_queue_end(sync_queue *self, shard_status status, shard_error *error) {
  finish_all(self);
  shard_error cause;
  note_failure(self, folder_set_sync(&self->folders, self->call, &cause), self->object_in_folders,
               &cause);
  folder_set_release(&self->folders);
  pthread_mutex_destroy(&self->mutex);
  /* It comes first, since a caller that meets SHARD_STALE goes on as if all before had worked. */
  if (self->failure.status == SHARD_OK) return status;
  if (error) *error = self->failure;
  return self->failure.status;
}
