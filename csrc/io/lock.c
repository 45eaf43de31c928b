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
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif
#include <time.h>
#include <unistd.h>

#include "io/guard.h"

enum { FIRST_PAUSE_NS = 20000, LONGEST_PAUSE_NS = 2000000 };

/* A forked child shares its parent's locks, and would keep them alive if the parent died. */
static pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;
static shard_lock *held;

static void before_fork(void) { pthread_mutex_lock(&held_mutex); }
static void after_fork(void) { pthread_mutex_unlock(&held_mutex); }

static void drop_locks_in_child(void) {
  for (shard_lock *each = held; each; each = each->next) {
    close(each->fd);
    each->fd = -1;
  }
  held = NULL;
  after_fork();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, after_fork, drop_locks_in_child);
}

bool shard_refresh_name(const char *path, bool has_failed) {
  pthread_mutex_lock(&held_mutex);
  bool is_under_lock = held;
  pthread_mutex_unlock(&held_mutex);
  return network_refresh_name(path, has_failed, is_under_lock);
}

/* Returns 0 or an errno. */
static int set_lock(int fd, bool locked) {
#ifdef F_OFD_SETLK
  struct flock whole = {.l_type = locked ? F_WRLCK : F_UNLCK, .l_whence = SEEK_SET};
  if (fcntl(fd, F_OFD_SETLK, &whole) == 0) return 0;
  if (errno != EINVAL && errno != ENOTSUP) return errno;
#endif
  return flock(fd, locked ? LOCK_EX | LOCK_NB : LOCK_UN) ? errno : 0;
}

static void close_lock_file(shard_lock *self) {
  if (self->fd < 0) return;
  if (!self->refusal) set_lock(self->fd, false);
  pthread_mutex_lock(&held_mutex);
  *(self->previous ? &self->previous->next : &held) = self->next;
  if (self->next) self->next->previous = self->previous;
  pthread_mutex_unlock(&held_mutex);
  close(self->fd);
  self->fd = -1;
}

static void give_up(shard_lock *self) {
  if (self->fd >= 0 && self->owns_file) unlink(self->lock_path);
  close_lock_file(self);
}

static shard_status make_parent(const char *path, int *made, shard_error *error) {
  char *parent AUTO_FREE = parent_of(path);
  if (!parent) return fail_memory(error);
  int failed = mkdir(parent, 0777);
  if (failed && errno == ENOENT && strcmp(parent, path)) {
    TRY(make_parent(parent, made, error));
    failed = mkdir(parent, 0777);
  }
  if (failed && errno != EEXIST) return fail_os(error, errno, "make its directory");
  ++*made;
  return SHARD_OK;
}

static int open_or_create(shard_lock *self) {
  int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  int fd = open(self->lock_path, flags | O_EXCL, 0666);
  self->owns_file = fd >= 0;
  if (fd >= 0 || errno != EEXIST) return fd;
  if ((fd = open(self->lock_path, flags & ~O_CREAT)) >= 0 || errno != ENOENT) return fd;
  self->owns_file = true; /* its holder has just unlinked it */
  return open(self->lock_path, flags, 0666);
}

static shard_status open_lock_file(shard_lock *self, const call *in, shard_error *error) {
  int tries = 0;
  for (bool made_parent = false; (self->fd = open_or_create(self)) < 0;) {
    if (errno == EINTR || (errno == ESTALE && ++tries < MAX_STALE_TRIES)) continue;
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

/* It needs the mutex. */
static bool has_holder(const struct stat *file) {
  for (const shard_lock *each = held; each; each = each->next)
    if (each->holder.thread && each->device == file->st_dev && each->inode == file->st_ino)
      return true;
  return false;
}

/* Without locks, this is what keeps the process's threads apart. */
static void become_holder(shard_lock *self, const call *in, const struct stat *file) {
  pthread_mutex_lock(&held_mutex);
  if (!self->refusal || !has_holder(file))
    self->holder = in->id, self->device = file->st_dev, self->inode = file->st_ino;
  pthread_mutex_unlock(&held_mutex);
}

/* The other call cannot go on before this one returns. */
static bool is_held_by_own_thread(const shard_lock *self, const call *in) {
  struct stat file;
  if (!refuses_deadlocks || fstat(self->fd, &file)) return false;
  bool found = false;
  pthread_mutex_lock(&held_mutex);
  for (const shard_lock *each = held; each; each = each->next)
    found |= each->holder.thread == in->id.thread && each->holder.number != in->id.number &&
             each->device == file.st_dev && each->inode == file.st_ino;
  pthread_mutex_unlock(&held_mutex);
  return found;
}

static shard_status check_worth_waiting(const shard_lock *self, const call *in,
                                        shard_error *error) {
  if (self->deadline && monotonic_ns() > self->deadline)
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
  network_notice(self->lock_path);
  network_look_up(self->lock_path);
  struct stat locked, named;
  return fstat(self->fd, &locked) || lstat(self->lock_path, &named) ||
         locked.st_ino != named.st_ino;
}

/* Keeps the lock that was just taken if its name still leads to it, and otherwise closes it. */
static shard_status confirm_lock(shard_lock *self, const call *in, shard_error *error) {
  network_notice(self->lock_path);
  network_look_up(self->lock_path);
  struct stat locked, named;
  bool is_gone = fstat(self->fd, &locked);
  /* Without locks this is the taking, so it must come before the look at the name. */
  if (!is_gone) become_holder(self, in, &locked);
  is_gone = is_gone || lstat(self->lock_path, &named);
  if (is_gone && errno != ENOENT && errno != ESTALE)
    return fail_os(error, errno, "examine its lock file");
  if (is_gone || locked.st_dev != named.st_dev || locked.st_ino != named.st_ino)
    close_lock_file(self);
  return SHARD_OK;
}

static bool means_no_locks(int refusal) {
  return refusal == ENOSYS || refusal == ENOLCK || refusal == EOPNOTSUPP || refusal == ENOTSUP;
}

static shard_status wait_for_lock(shard_lock *self, call *in, shard_error *error) {
  for (long pause = FIRST_PAUSE_NS;; pause = MIN(pause + pause / 4, LONGEST_PAUSE_NS)) {
    if (self->fd < 0) TRY(open_lock_file(self, in, error));
    int refusal = set_lock(self->fd, true);
    self->refusal = means_no_locks(refusal) ? refusal : 0;
    if (was_unlinked(self, refusal)) {
      close_lock_file(self);
    } else if (refusal == 0 || self->refusal) {
      TRY(confirm_lock(self, in, error));
      if (self->fd >= 0 && self->holder.thread) return SHARD_OK;
    } else if (refusal != EAGAIN && refusal != EACCES && refusal != EINTR) {
      return fail_os(error, refusal, "lock it, and writing unlocked could lose data");
    }
    if (self->fd >= 0) {
      if (in->before_waiting) in->before_waiting(in->waiter);
      TRY(check_worth_waiting(self, in, error));
      nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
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
  self->lock_path = self->path + room;
  self->temporary_path = self->lock_path + room;
  self->first_path = self->temporary_path + room;
  strcpy(self->path, path);
  snprintf(self->lock_path, room, "%s" LOCK_SUFFIX, path);
  snprintf(self->temporary_path, room, "%s" TEMPORARY_SUFFIX, path);
  snprintf(self->first_path, room, "%s" FIRST_SUFFIX, path);
  return SHARD_OK;
}

shard_status lock_resolve_orphan(const shard_lock *self, bool is_whole, shard_error *error) {
  if (is_whole ? rename(self->temporary_path, self->path) : unlink(self->temporary_path))
    return fail_os(error, errno, "take over what a dead writer left");
  return SHARD_OK;
}

void lock_remove_leftovers(const shard_lock *self) {
  if (network_was_met()) unlink(self->first_path);
  if (companion_exists(self->path, TEMPORARY_SUFFIX) && !shard_has_orphan(self->path))
    unlink(self->temporary_path);
}

/* Renaming a held lock file to a free name gives up one lock and takes another, at a fraction of
 * the cost of a new inode. Those who wait for the old name find it gone, as after an unlink. */
static bool rename_if_free(const char *from, const char *to) {
#ifdef SYS_renameat2
  enum { NO_REPLACE = 1 };
  return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, NO_REPLACE) == 0;
#else
  (void)from, (void)to;
  return false;
#endif
}

static shard_status take_lock(shard_lock *self, call *in, const char *path, shard_error *error) {
  shard_lock named = {0};
  TRY(set_paths(&named, path, error));
  if (self->fd >= 0 && (self->refusal || !rename_if_free(self->lock_path, named.lock_path)))
    give_up(self);
  free(self->path);
  self->path = named.path;
  self->lock_path = named.lock_path;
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
  if (!in->options.durable || !self->made_folders) return SHARD_OK;
  FOLDER_SET(folders);
  TRY(folder_set_add(&folders, self->path, self->made_folders + 1, error));
  return folder_set_sync(&folders, error);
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
  **lock = (shard_lock){.fd = -1, .deadline = monotonic_ns() + (uint64_t)(seconds * 1e9)};
  shard_error cause;
  shard_status status = acquire_for_caller(path, options, lock, &cause);
  if (status == SHARD_IO && (cause.os_error == EBUSY || cause.os_error == EDEADLK)) return SHARD_OK;
  if (status != SHARD_OK && error) *error = cause;
  return status;
}

static bool is_held_here(int fd) {
  struct stat file;
  if (fstat(fd, &file)) return false;
  pthread_mutex_lock(&held_mutex);
  bool found = has_holder(&file);
  pthread_mutex_unlock(&held_mutex);
  return found;
}

bool shard_lock_is_held(const char *path) {
  char lock_path[PATH_MAX];
  snprintf(lock_path, sizeof lock_path, "%s" LOCK_SUFFIX, path);
  network_refresh(lock_path);
  int fd = open(lock_path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (fd < 0) return false;
  bool is_held;
#ifdef F_OFD_GETLK
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(fd, F_OFD_GETLK, &whole) == 0)
    is_held = whole.l_type != F_UNLCK;
  else
#endif
    is_held = flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
  is_held = is_held || is_held_here(fd);
  close(fd);
  return is_held;
}

void shard_lock_release(shard_lock *lock) {
  if (!lock) return;
  give_up(lock);
  free(lock->path);
  free(lock);
}
