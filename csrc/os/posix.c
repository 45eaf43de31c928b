/* What Linux, macOS and the BSDs share. */
#include "os/os.h"

#if defined __unix__ || defined __APPLE__
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "os/posix.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * OS_SECOND + (uint64_t)time.tv_nsec);
}

static struct timespec timespec_of(int64_t ns) {
  return (struct timespec){ns / OS_SECOND, ns % OS_SECOND};
}

static bool describe(const struct stat *file, os_info *info) {
  *info =
      (os_info){.version = {{(uint64_t)file->st_dev, file->st_ino},
                            (uint64_t)file->st_size,
                            nanoseconds(file->st_mtim),
                            nanoseconds(file->st_ctim)},
                .is_regular = S_ISREG(file->st_mode),
                .is_link = S_ISLNK(file->st_mode),
                .is_read_only = !(file->st_mode & 0222),
                .has_other_name = file->st_nlink != 1,
                .system = {file->st_uid, file->st_gid, file->st_mode, (uint32_t)file->st_blksize}};
  return true;
}

/* ---- Open files ------------------------------------------------------------------------------ */

static os_file open_through_signals(const char *path, int flags, mode_t mode) {
  os_file file;
  do file = open(path, flags | O_CLOEXEC, mode);
  while (file < 0 && errno == EINTR);
  return file;
}

os_file os_open(const char *path, os_purpose purpose) {
  static const int FLAGS[] = {[OS_TO_READ] = O_RDONLY | O_NONBLOCK,
#ifdef O_PATH
                              [OS_TO_PIN] = O_PATH, /* which stands in the way of no lease */
#else
                              [OS_TO_PIN] = O_RDONLY | O_NONBLOCK,
#endif
                              [OS_TO_PROBE] = O_RDONLY | O_NONBLOCK | O_NOFOLLOW,
                              [OS_TO_SYNC] = O_RDONLY | O_NONBLOCK,
                              [OS_AS_FOLDER] = O_RDONLY | O_DIRECTORY};
  os_file file = open_through_signals(path, FLAGS[purpose], 0);
  bool is_leased =
      file < 0 && errno == EWOULDBLOCK && (purpose == OS_TO_READ || purpose == OS_TO_SYNC);
  return is_leased ? open_through_signals(path, O_RDONLY, 0) : file;
}

os_file os_create(const char *path, const os_info *like) {
  return open_through_signals(path, O_WRONLY | O_CREAT | O_EXCL,
                              like ? like->system.mode & 0777 : 0666);
}

bool os_close(os_file file) { return close(file) == 0; }

bool os_examine(os_file file, os_info *info) {
  struct stat found;
  return fstat(file, &found) == 0 && describe(&found, info);
}

int64_t os_read_at(os_file file, void *data, size_t size, uint64_t offset) {
  return pread(file, data, size, (off_t)offset);
}

int64_t os_write_at(os_file file, const void *data, size_t size, uint64_t offset) {
  return pwrite(file, data, size, (off_t)offset);
}

void os_prefetch(os_file file, uint64_t offset, uint64_t size) {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(file, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
#else
  (void)file, (void)offset, (void)size;
#endif
}

bool os_truncate(os_file file, uint64_t size) { return ftruncate(file, (off_t)size) == 0; }

bool os_set_modified(os_file file, int64_t time) {
  return futimens(file, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, timespec_of(time)}) == 0;
}

/* Only root can keep the owner, and only a member the group; the rest is the best that can be. */
static void copy_ownership(os_file file, uid_t owner, gid_t group) {
  if (fchown(file, owner, group) && fchown(file, (uid_t)-1, group)) return;
}

const char *os_copy_permissions(os_file file, os_file old, const os_info *old_info) {
  copy_ownership(file, old_info->system.owner, old_info->system.group);
  const char *failure = posix_copy_attributes(file, old);
  /* This undoes the umask, where modes exist. */
  if (!failure) fchmod(file, old_info->system.mode & 07777);
  return failure;
}

bool os_sync(os_file file) {
#ifdef F_FULLFSYNC
  if (fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
  while (fsync(file))
    if (errno != EINTR) return false;
  return true;
}

/* ---- Locks ----------------------------------------------------------------------------------- */

os_file os_open_lock(const char *path, bool *is_new) {
  int flags = O_WRONLY | O_NOFOLLOW | O_NONBLOCK;
  os_file file = open_through_signals(path, flags | O_CREAT | O_EXCL, 0666);
  *is_new = file >= 0;
  if (file >= 0 || errno != EEXIST) return file;
  if ((file = open_through_signals(path, flags, 0)) >= 0 || errno != ENOENT) return file;
  *is_new = true; /* its holder has just unlinked it */
  return open_through_signals(path, flags | O_CREAT, 0666);
}

static bool set_lock(os_file file, bool is_locked) {
#ifdef F_OFD_SETLK
  struct flock whole = {.l_type = is_locked ? F_WRLCK : F_UNLCK, .l_whence = SEEK_SET};
  if (fcntl(file, F_OFD_SETLK, &whole) == 0) return true;
  if (errno != EINVAL && errno != ENOTSUP) return false;
#endif
  return flock(file, is_locked ? LOCK_EX | LOCK_NB : LOCK_UN) == 0;
}

int os_try_lock(os_file file) {
  if (set_lock(file, true)) return 0;
  if (errno == EACCES || errno == EINTR) return EAGAIN;
  return errno == EOPNOTSUPP ? ENOTSUP : errno;
}

void os_unlock(os_file file) { set_lock(file, false); }

bool os_is_locked(os_file file) {
#ifdef F_OFD_GETLK
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file, F_OFD_GETLK, &whole) == 0) return whole.l_type != F_UNLCK;
#endif
  return flock(file, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
}

/* ---- Names ----------------------------------------------------------------------------------- */

bool os_examine_name(const char *path, os_info *info) {
  struct stat found;
  return lstat(path, &found) == 0 && describe(&found, info);
}

bool os_examine_target(const char *path, os_info *info) {
  struct stat found;
  return stat(path, &found) == 0 && describe(&found, info);
}

bool os_permits(const char *path, os_use use) {
  return faccessat(AT_FDCWD, path, use == OS_WRITING ? W_OK : R_OK, AT_EACCESS) == 0;
}

bool os_may_replace(const char *path, const os_info *info) {
  if (info->system.owner == geteuid() && info->system.mode & S_IWUSR) return true;
  if (info->is_read_only) return errno = EACCES, false;
  return os_permits(path, OS_WRITING);
}

bool os_minds_open_files(void) { return false; }
bool os_rename(const char *from, const char *to) { return rename(from, to) == 0; }
bool os_link(const char *from, const char *to) { return link(from, to) == 0; }
bool os_delete(const char *path) { return unlink(path) == 0; }
bool os_make_folder(const char *path) { return mkdir(path, 0777) == 0; }

os_listing *os_list(const char *folder) { return (os_listing *)opendir(folder); }

const char *os_next_name(os_listing *listing) {
  errno = 0;
  const struct dirent *entry = readdir((DIR *)listing);
  return entry ? entry->d_name : NULL;
}

void os_end_listing(os_listing **listing) {
  if (*listing) closedir((DIR *)*listing);
}

char *os_absolute_path(const char *path) {
  if (*path == '/') return strdup(path);
  char *current = getcwd(NULL, 0), *joined;
  if (!current || asprintf(&joined, "%s/%s", current, path) < 0) joined = NULL;
  free(current);
  return joined;
}

char *os_real_path(const char *path) { return realpath(path, NULL); }

/* ---- Network file systems -------------------------------------------------------------------- */

void os_ask_server(const char *path) {
  /* A client that holds a delegation for reading trusts the file's name, even if it got that just
   * after the file was replaced. Opening for writing hands the delegation back. */
  os_file file = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  os_close_if_open(&file);
  /* Linux asks the server about a known name that is to be created. This link always fails. */
  os_link("/", path);
}

/* ---- Clocks ---------------------------------------------------------------------------------- */

static int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return nanoseconds(now);
}

uint64_t os_monotonic_ns(void) { return (uint64_t)read_clock(CLOCK_MONOTONIC); }
int64_t os_wall_ns(void) { return read_clock(CLOCK_REALTIME); }

void os_sleep(int64_t ns) {
  struct timespec pause = timespec_of(ns);
  nanosleep(&pause, NULL);
}

/* ---- The process ----------------------------------------------------------------------------- */

uint64_t os_process_id(void) { return (uint64_t)getpid(); }

uint64_t os_open_file_limit(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) ? 0 : limit.rlim_cur;
}

void os_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}

bool os_start_thread(void *(*run)(void *), void *argument) {
  enum { STACK_BYTES = 4 << 20 };
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous); /* signals belong to the program's threads */
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_t thread;
  int cause = pthread_create(&thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (cause) errno = cause;
  return !cause;
}

void os_yield(void) { sched_yield(); }

/* ---- Shared libraries ------------------------------------------------------------------------ */

void os_name_library(const char *name, const char *version, char *file, size_t size) {
#ifdef __APPLE__
  snprintf(file, size, "%s.%s.dylib", name, version);
#else
  snprintf(file, size, "%s.so.%s", name, version);
#endif
}

void *os_load_library(const char *file, const char **why) {
  void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (!library) *why = dlerror();
  return library;
}

void *os_find_symbol(void *library, const char *name) { return dlsym(library, name); }
void os_unload_library(void *library) { dlclose(library); }

#endif
