/* tensorstore's locking protocol, so that both can write one array at once:
 *
 * 1. Open PATH.__lock, creating it if need be, and take an open-file-description lock on it.
 * 2. Its last holder may have unlinked or renamed it. Start again unless the name still leads to
 * it.
 * 3. Only now look at PATH, and publish.
 * 4. Unlink the lock file, and then release the lock.
 *
 * tensorstore writes into the lock file, without truncating it, and renames it. So we leave it
 * empty, and write PATH.__tmp, which the lock also guards. Waiting is by polling, so that any
 * thread's wait can be cancelled.
 *
 * On a file system without locks the steps are the same, but only keep one process's threads apart.
 */
#include "io/lock.h"

#include <errno.h>
#include <stdio.h>

#include "io/guard.h"

enum { FIRST_PAUSE_NS = 20000, LONGEST_PAUSE_NS = 2000000 };

/* A forked child shares its parent's locks, and would keep them alive if the parent died. */
static pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;
static shard_lock *held;

static void before_fork(void) { pthread_mutex_lock(&held_mutex); }
static void after_fork(void) { pthread_mutex_unlock(&held_mutex); }

static void drop_locks_in_child(void) {
  for (shard_lock *each = held; each; each = each->next) {
    os_close(each->fd);
    each->fd = -1;
  }
  held = NULL;
  after_fork();
}

__attribute__((constructor)) static void watch_forks(void) {
  os_watch_forks(before_fork, after_fork, drop_locks_in_child);
}

bool shard_refresh_name(const char *path, bool has_failed) {
  pthread_mutex_lock(&held_mutex);
  bool is_under_lock = held;
  pthread_mutex_unlock(&held_mutex);
  return network_refresh_name(path, has_failed, is_under_lock);
}

static void close_lock_file(shard_lock *self) {
  if (self->fd < 0) return;
  if (!self->refusal) os_unlock(self->fd);
  pthread_mutex_lock(&held_mutex);
  *(self->previous ? &self->previous->next : &held) = self->next;
  if (self->next) self->next->previous = self->previous;
  pthread_mutex_unlock(&held_mutex);
  os_close(self->fd);
  self->fd = -1;
}

static void give_up(shard_lock *self) {
  if (self->fd >= 0 && self->owns_file) os_delete(self->file.path);
  close_lock_file(self);
}

static shard_status make_parent(const char *path, int *made, shard_error *error) {
  char *parent AUTO_FREE = parent_of(path);
  if (!parent) return fail_memory(error);
  bool is_made = os_make_folder(parent);
  if (!is_made && errno == ENOENT && strcmp(parent, path)) {
    TRY(make_parent(parent, made, error));
    is_made = os_make_folder(parent);
  }
  if (!is_made && errno != EEXIST) return fail_os(error, errno, "make its directory");
  ++*made;
  return SHARD_OK;
}

static shard_status open_lock_file(shard_lock *self, const call *in, shard_error *error) {
  bool made_parent = false;
  for (int tries = 0; (self->fd = os_open_lock(self->file.path, &self->owns_file)) < 0;) {
    if (errno == ESTALE && ++tries < MAX_STALE_TRIES) continue;
    if (errno != ENOENT || made_parent) return fail_os(error, errno, "create its lock file");
    TRY(guard_write(in, error)); /* so as not to bring back the folders of a deleted array */
    TRY(make_parent(self->path, &self->made_folders, error));
    made_parent = true;
  }
  pthread_mutex_lock(&held_mutex);
  self->previous = NULL;
  self->holder = (call_id){0};
  if ((self->next = held)) held->previous = self;
  held = self;
  pthread_mutex_unlock(&held_mutex);
  return SHARD_OK;
}

static atomic_bool refuses_deadlocks;

void shard_refuse_deadlocks(void) { refuses_deadlocks = true; }

/* The call in this process that holds a lock file, or zero. It needs the mutex. */
static call_id holder_of(os_identity file) {
  for (const shard_lock *each = held; each; each = each->next)
    if (each->holder.thread && os_is_same_file(each->file.identity, file)) return each->holder;
  return (call_id){0};
}

static call_id find_holder(os_file fd) {
  os_info file;
  if (!os_examine(fd, &file)) return (call_id){0};
  pthread_mutex_lock(&held_mutex);
  call_id holder = holder_of(file.version.identity);
  pthread_mutex_unlock(&held_mutex);
  return holder;
}

/* Without locks, this is what keeps the process's threads apart. */
static void become_holder(shard_lock *self, const call *in, os_identity file) {
  pthread_mutex_lock(&held_mutex);
  if (!self->refusal || !holder_of(file).thread) self->holder = in->id, self->file.identity = file;
  pthread_mutex_unlock(&held_mutex);
}

/* The other call cannot go on before this one returns. */
static bool is_held_by_own_thread(const shard_lock *self, const call *in) {
  if (!refuses_deadlocks) return false;
  call_id holder = find_holder(self->fd);
  return holder.thread == in->id.thread && holder.number != in->id.number;
}

static shard_status check_worth_waiting(const shard_lock *self, const call *in,
                                        shard_error *error) {
  if (self->deadline && os_monotonic_ns() > self->deadline)
    return fail_os(error, EBUSY, "lock it in time");
  if (is_held_by_own_thread(self, in))
    return fail_os(error, EDEADLK,
                   "lock it, since this thread is in the middle of writing it (a signal handler "
                   "should set a flag, or write to another array)");
  return SHARD_OK;
}

/* NFS cannot lock a file that another client has unlinked, and version 3 says only ENOLCK. */
static bool was_unlinked(const shard_lock *self, int refusal) {
  if (refusal != ENOLCK) return refusal == ESTALE;
  network_notice(self->file.path);
  network_look_up(self->file.path);
  os_info locked, named;
  return !os_examine(self->fd, &locked) || !os_examine_name(self->file.path, &named) ||
         locked.version.identity.number != named.version.identity.number;
}

/* Keeps the lock that was just taken if its name still leads to it, and otherwise closes it. */
static shard_status confirm_lock(shard_lock *self, const call *in, shard_error *error) {
  network_notice(self->file.path);
  network_look_up(self->file.path);
  os_info locked, named;
  bool is_gone = !os_examine(self->fd, &locked);
  /* Without locks this is the taking, so it must come before the look at the name. */
  if (!is_gone) become_holder(self, in, locked.version.identity);
  is_gone = is_gone || !os_examine_name(self->file.path, &named);
  if (is_gone && errno != ENOENT && errno != ESTALE)
    return fail_os(error, errno, "examine its lock file");
  if (is_gone || !os_is_same_file(locked.version.identity, named.version.identity))
    close_lock_file(self);
  return SHARD_OK;
}

static bool means_no_locks(int refusal) {
  return refusal == ENOSYS || refusal == ENOLCK || refusal == ENOTSUP;
}

static shard_status wait_for_lock(shard_lock *self, call *in, shard_error *error) {
  for (int64_t pause = FIRST_PAUSE_NS;; pause = MIN(pause + pause / 4, LONGEST_PAUSE_NS)) {
    if (self->fd < 0) TRY(open_lock_file(self, in, error));
    int refusal = os_try_lock(self->fd);
    self->refusal = means_no_locks(refusal) ? refusal : 0;
    if (was_unlinked(self, refusal)) {
      close_lock_file(self);
    } else if (refusal == 0 || self->refusal) {
      TRY(confirm_lock(self, in, error));
      if (self->fd >= 0 && self->holder.thread) return SHARD_OK;
    } else if (refusal != EAGAIN) {
      return fail_os(error, refusal, "lock it, and writing unlocked could lose data");
    }
    if (self->fd >= 0) {
      if (in->before_waiting) in->before_waiting(in->waiter);
      TRY(check_worth_waiting(self, in, error));
      os_sleep(pause);
    }
    TRY(call_poll(in, error));
  }
}

bool lock_is_exclusive(const shard_lock *self, const call *in) {
  if (!self->refusal) return true;
  const shard_context *context = context_of(in);
  const char *setting = getenv("PYSHARD_SINGLE_WRITER");
  return (context && context->single_writer) || (setting && !strcmp(setting, "1"));
}

shard_status lock_check_exclusive(const shard_lock *self, const call *in, shard_error *error) {
  if (!self || lock_is_exclusive(self, in)) return SHARD_OK;
  fail(error, SHARD_IO,
       "cannot lock it (%s), so this write could undo another's. If nobody else writes here, pass "
       "single_writer=True or set PYSHARD_SINGLE_WRITER=1",
       strerror(self->refusal));
  if (error) error->os_error = ENOLCK;
  return SHARD_IO;
}

static shard_status set_paths(shard_lock *self, const char *path, shard_error *error) {
  size_t room = strlen(path) + sizeof FIRST_SUFFIX;
  if (!(self->path = allocate(4, room))) return fail_memory(error);
  self->file.path = self->path + room;
  self->temporary_path = self->file.path + room;
  self->first_path = self->temporary_path + room;
  strcpy(self->path, path);
  snprintf(self->file.path, room, "%s" LOCK_SUFFIX, path);
  snprintf(self->temporary_path, room, "%s" TEMPORARY_SUFFIX, path);
  snprintf(self->first_path, room, "%s" FIRST_SUFFIX, path);
  return SHARD_OK;
}

shard_status lock_sync_folders(const shard_lock *self, const call *in, shard_error *error) {
  FOLDER_SET(folders);
  TRY(folder_set_add(&folders, self->path, self->made_folders + 1, error));
  return folder_set_sync(&folders, in, error);
}

shard_status lock_resolve_orphan(const shard_lock *self, bool is_whole, shard_error *error) {
  if (!(is_whole ? os_rename(self->temporary_path, self->path) : os_delete(self->temporary_path)))
    return fail_os(error, errno, "take over what a dead writer left");
  return SHARD_OK;
}

void lock_remove_leftovers(const shard_lock *self) {
  if (network_was_met()) os_delete(self->first_path);
  if (companion_exists(self->path, TEMPORARY_SUFFIX) && !shard_has_orphan(self->path))
    os_delete(self->temporary_path);
}

/* Renaming a held lock file to a free name gives up one lock and takes another, at a fraction of
 * the cost of a new inode. Those who wait for the old name find it gone, as after an unlink. */
static shard_status take_lock(shard_lock *self, call *in, const char *path, shard_error *error) {
  shard_lock named = {0};
  TRY(set_paths(&named, path, error));
  if (self->fd >= 0 && (self->refusal || !os_rename_if_free(self->file.path, named.file.path)))
    give_up(self);
  free(self->path);
  self->path = named.path;
  self->file.path = named.file.path;
  self->temporary_path = named.temporary_path;
  self->first_path = named.first_path;
  self->made_folders = 0;
  if (self->fd < 0) {
    shard_status status = wait_for_lock(self, in, error);
    if (status != SHARD_OK) close_lock_file(self);
    TRY(status);
    /* A writer whose locks still work may hold a lock file that this one did not create. */
    self->owns_file |= lock_is_exclusive(self, in);
    network_look_up(self->path);
    if (!self->refusal) lock_remove_leftovers(self);
  }
  return guard_write(in, error);
}

shard_status lock_acquire(call *in, const char *path, shard_lock **lock, shard_error *error) {
  if (!*lock) {
    if (!(*lock = malloc(sizeof **lock))) return fail_memory(error);
    **lock = (shard_lock){.fd = -1};
  }
  shard_status status = take_lock(*lock, in, path, error);
  if (status != SHARD_OK) {
    shard_lock_release(*lock);
    *lock = NULL;
  }
  return status;
}

/* Whether a text that begins a JSON object also ends it. */
static bool closes_its_braces(bytes text) {
  size_t depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size; i++) {
    uint8_t byte = text.data[i];
    if (byte == '"') is_in_string = !is_in_string;
    if (is_in_string && byte == '\\') i++;
    if (!is_in_string && byte == '{') depth++;
    if (!is_in_string && byte == '}' && --depth == 0) return true;
  }
  return false;
}

/* Only a document shows whether it is whole. Any other orphan stays until its file is replaced. */
static shard_status adopt_document(const shard_lock *self, shard_error *error) {
  if (!shard_has_orphan(self->path)) return SHARD_OK;
  CALL(uncounted, NULL);
  SOURCE(file, &uncounted);
  TRY(source_open_file(&file, self->temporary_path, error));
  if (!file.present || file.size > SHARD_MAX_METADATA_BYTES) return SHARD_OK;
  SCRATCH(spare);
  bytes text;
  TRY(source_read(&file, (shard_range){0, file.size}, &spare, &text, error));
  source_close(&file);
  if (text.size && text.data[0] != '{') return SHARD_OK;
  return lock_resolve_orphan(self, closes_its_braces(text), error);
}

static shard_status prepare_for_caller(const shard_lock *self, const call *in, shard_error *error) {
  TRY(lock_check_exclusive(self, in, error));
  TRY(adopt_document(self, error));
  return in->options.durable && self->made_folders ? lock_sync_folders(self, in, error) : SHARD_OK;
}

static shard_status acquire_for_caller(const char *path, const shard_options *options,
                                       shard_lock **lock, shard_error *error) {
  CALL(self, options);
  TRY(lock_acquire(&self, path, lock, error));
  shard_status status = prepare_for_caller(*lock, &self, error);
  if (status != SHARD_OK) shard_lock_release(*lock), *lock = NULL;
  return status;
}

shard_status shard_lock_acquire(const char *path, const shard_options *options, shard_lock **lock,
                                shard_error *error) {
  if (!path || !lock) return fail(error, SHARD_INVALID, "a path and a result are needed");
  *lock = NULL;
  return acquire_for_caller(path, options, lock, error);
}

shard_status shard_lock_try(const char *path, double seconds, const shard_options *options,
                            shard_lock **lock, shard_error *error) {
  if (!(*lock = malloc(sizeof **lock))) return fail_memory(error);
  **lock = (shard_lock){.fd = -1, .deadline = os_monotonic_ns() + (uint64_t)(seconds * 1e9)};
  shard_error cause;
  shard_status status = acquire_for_caller(path, options, lock, &cause);
  if (status == SHARD_IO && (cause.os_error == EBUSY || cause.os_error == EDEADLK)) return SHARD_OK;
  if (status != SHARD_OK && error) *error = cause;
  return status;
}

bool shard_lock_is_held(const char *path) {
  char lock_path[OS_PATH_BYTES];
  if (!name_companion(lock_path, path, LOCK_SUFFIX)) return false;
  network_refresh(lock_path);
  os_file fd SCOPED(os_close_if_open) = os_open(lock_path, OS_TO_PROBE);
  return fd >= 0 && (os_is_locked(fd) || find_holder(fd).thread);
}

void shard_lock_release(shard_lock *lock) {
  if (!lock) return;
  give_up(lock);
  free(lock->path);
  free(lock);
}
