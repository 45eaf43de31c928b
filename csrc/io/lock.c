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
 * thread's wait can be cancelled. */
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
#include "io/network.h"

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

bool any_lock_is_open(void) {
  pthread_mutex_lock(&held_mutex);
  bool found = held;
  pthread_mutex_unlock(&held_mutex);
  return found;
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
  set_lock(self->fd, false);
  pthread_mutex_lock(&held_mutex);
  *(self->previous ? &self->previous->next : &held) = self->next;
  if (self->next) self->next->previous = self->previous;
  pthread_mutex_unlock(&held_mutex);
  close(self->fd);
  self->fd = -1;
}

static void give_up(shard_lock *self) {
  if (self->fd >= 0) unlink(self->lock_path);
  close_lock_file(self);
}

shard_status sync_file(int fd, shard_error *error) {
#ifdef F_FULLFSYNC
  if (fcntl(fd, F_FULLFSYNC) == 0) return SHARD_OK;
#endif
  while (fsync(fd))
    if (errno != EINTR) return fail_os(error, errno, "sync it");
  return SHARD_OK;
}

bool path_is_missing(const char *path) {
  struct stat unused;
  network_refresh(path);
  return lstat(path, &unused) && errno == ENOENT;
}

char *parent_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? strndup(path, (size_t)MAX(slash - path, 1)) : strdup(".");
}

shard_status sync_parent(const char *path, shard_error *error) {
  char *parent AUTO_FREE = parent_of(path);
  if (!parent) return fail_memory(error);
  int fd;
  while ((fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
    if (errno != EINTR) return fail_os(error, errno, "open its directory");
  shard_status status = sync_file(fd, error);
  close(fd);
  return status;
}

static shard_status make_parent(const char *path, bool durable, shard_error *error) {
  char *parent AUTO_FREE = parent_of(path);
  if (!parent) return fail_memory(error);
  int failed = mkdir(parent, 0777);
  if (failed && errno == ENOENT && strcmp(parent, path)) {
    TRY(make_parent(parent, durable, error));
    failed = mkdir(parent, 0777);
  }
  if (failed && errno != EEXIST) return fail_os(error, errno, "make its directory");
  return durable ? sync_parent(parent, error) : SHARD_OK;
}

static shard_status open_lock_file(shard_lock *self, const call *in, shard_error *error) {
  int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, tries = 0;
  for (bool made_parent = false; (self->fd = open(self->lock_path, flags, 0666)) < 0;) {
    if (errno == EINTR || (errno == ESTALE && ++tries < MAX_STALE_TRIES)) continue;
    if (errno != ENOENT || made_parent) return fail_os(error, errno, "create its lock file");
    TRY(guard_write(in, error)); /* so as not to bring back the folders of a deleted array */
    TRY(make_parent(self->path, in->options.durable, error));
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

static void note_holder(shard_lock *self, const call *in, const struct stat *file) {
  pthread_mutex_lock(&held_mutex);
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
  bool is_gone = fstat(self->fd, &locked) || lstat(self->lock_path, &named);
  if (is_gone && errno != ENOENT && errno != ESTALE)
    return fail_os(error, errno, "examine its lock file");
  if (!is_gone && locked.st_dev == named.st_dev && locked.st_ino == named.st_ino)
    note_holder(self, in, &locked);
  else
    close_lock_file(self);
  return SHARD_OK;
}

static shard_status wait_for_lock(shard_lock *self, call *in, shard_error *error) {
  for (long pause = FIRST_PAUSE_NS;; pause = MIN(pause + pause / 4, LONGEST_PAUSE_NS)) {
    if (self->fd < 0) TRY(open_lock_file(self, in, error));
    int refusal = set_lock(self->fd, true);
    if (refusal == 0) {
      TRY(confirm_lock(self, in, error));
      if (self->fd >= 0) return SHARD_OK;
    } else if (was_unlinked(self, refusal)) {
      close_lock_file(self);
    } else if (refusal == EAGAIN || refusal == EACCES || refusal == EINTR) {
      TRY(check_worth_waiting(self, in, error));
      nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
    } else {
      return fail_os(error, refusal, "lock it, and writing unlocked could lose data");
    }
    TRY(call_poll(in, error));
  }
}

static shard_status set_paths(shard_lock *self, const char *path, shard_error *error) {
  size_t room = strlen(path) + sizeof LOCK_SUFFIX;
  if (!(self->path = allocate(3, room))) return fail_memory(error);
  self->lock_path = self->path + room;
  self->temporary_path = self->lock_path + room;
  strcpy(self->path, path);
  snprintf(self->lock_path, room, "%s" LOCK_SUFFIX, path);
  snprintf(self->temporary_path, room, "%s" TEMPORARY_SUFFIX, path);
  return SHARD_OK;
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
  if (self->fd >= 0 && !rename_if_free(self->lock_path, named.lock_path)) give_up(self);
  free(self->path);
  self->path = named.path;
  self->lock_path = named.lock_path;
  self->temporary_path = named.temporary_path;
  if (self->fd < 0) {
    shard_status status = wait_for_lock(self, in, error);
    if (status != SHARD_OK) close_lock_file(self);
    TRY(status);
    unlink(self->temporary_path); /* a dead writer's */
    network_look_up(self->path);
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

shard_status shard_lock_acquire(const char *path, const shard_options *options, shard_lock **lock,
                                shard_error *error) {
  if (!path || !lock) return fail(error, SHARD_INVALID, "a path and a result are needed");
  CALL(self, options);
  *lock = NULL;
  return lock_acquire(&self, path, lock, error);
}

shard_status shard_lock_try(const char *path, double seconds, const shard_options *options,
                            shard_lock **lock, shard_error *error) {
  CALL(self, options);
  if (!(*lock = malloc(sizeof **lock))) return fail_memory(error);
  **lock = (shard_lock){.fd = -1, .deadline = monotonic_ns() + (uint64_t)(seconds * 1e9)};
  shard_error cause;
  shard_status status = lock_acquire(&self, path, lock, &cause);
  if (status == SHARD_IO && (cause.os_error == EBUSY || cause.os_error == EDEADLK)) return SHARD_OK;
  if (status != SHARD_OK && error) *error = cause;
  return status;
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
  close(fd);
  return is_held;
}

void shard_lock_release(shard_lock *lock) {
  if (!lock) return;
  give_up(lock);
  free(lock->path);
  free(lock);
}
