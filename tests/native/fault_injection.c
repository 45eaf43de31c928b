/* Preloaded into a writer, to log its system calls and to make the FAULT_AT-th one fail. Only calls
 * made while FAULT_LOG is set count. FAULT is an errno, "short" or "kill". Apart from that,
 * every request for a lock fails with the errno in FAULT_LOCKS, if that is set. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* 0 to go on, -1 to fail, or 1 to do only part of it. */
static int step(const char *name, int fd) {
  static _Atomic int count, last_round; /* a call syncs on several threads */
  const char *log = getenv("FAULT_LOG"), *fault = getenv("FAULT");
  if (!log) return 0;
  int round = atoi(getenv("FAULT_ROUND"));
  if (round != last_round) count = 0, last_round = round;
  struct stat info;
  int is_directory = fd >= 0 && fstat(fd, &info) == 0 && S_ISDIR(info.st_mode);
  dprintf(atoi(log), "%s%s ", name, is_directory ? "(directory)" : "");
  if (++count != atoi(getenv("FAULT_AT"))) return 0;
  if (strcmp(fault, "short") == 0) return 1;
  if (strcmp(fault, "kill") == 0) raise(SIGKILL);
  errno = atoi(fault);
  return -1;
}

#define WRAP(result, name, fd, parameters, arguments) \
  result name parameters { return step(#name, fd) < 0 ? -1 : REAL(name) arguments; }

WRAP(int, fsync, fd, (int fd), (fd))
WRAP(int, fallocate64, -1, (int fd, int mode, off64_t at, off64_t size), (fd, mode, at, size))
WRAP(int, ftruncate64, -1, (int fd, off64_t size), (fd, size))
WRAP(int, sync_file_range, -1, (int fd, off64_t a, off64_t b, unsigned c), (fd, a, b, c))
WRAP(int, rename, -1, (const char *from, const char *to), (from, to))
WRAP(int, unlink, -1, (const char *path), (path))
WRAP(int, mkdir, -1, (const char *path, mode_t mode), (path, mode))
WRAP(int, futimens, -1, (int fd, const struct timespec times[2]), (fd, times))
WRAP(int, linkat, -1, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e))

#define WRAP_VARIADIC(name, first, second)                 \
  int name(first a, second b, ...) {                       \
    va_list rest;                                          \
    va_start(rest, b);                                     \
    void *c = va_arg(rest, void *);                        \
    va_end(rest);                                          \
    return step(#name, -1) < 0 ? -1 : REAL(name)(a, b, c); \
  }

int ioctl(int, unsigned long, ...);
WRAP_VARIADIC(open64, const char *, int)
WRAP_VARIADIC(ioctl, int, unsigned long)

static int refuses_locks(void) {
  const char *refusal = getenv("FAULT_LOCKS");
  if (refusal) errno = atoi(refusal);
  return refusal != NULL;
}

int flock(int fd, int operation) { return refuses_locks() ? -1 : REAL(flock)(fd, operation); }

int fcntl64(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  int is_lock = command == F_OFD_SETLK || command == F_OFD_GETLK || command == F_SETLK;
  if ((is_lock && refuses_locks()) || step(is_lock ? "lock" : "fcntl64", -1) < 0) return -1;
  return REAL(fcntl64)(fd, command, argument);
}

/* What a Python that was built for an old glibc calls. */
int old_fcntl(int fd, int command, void *argument) __asm__("fcntl");
int old_fcntl(int fd, int command, void *argument) { return fcntl64(fd, command, argument); }

/* Whole blocks where there are several, since a direct write must stay aligned. */
static size_t part_of(size_t size) { return size > 4096 ? (size - 1) / 4096 * 4096 : size / 2 + 1; }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
  int fault = step("pwrite64", -1);
  return fault < 0 ? -1 : REAL(pwrite64)(fd, data, fault ? part_of(size) : size, at);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t at) {
  int fault = step("pread64", -1);
  return fault < 0 ? -1 : REAL(pread64)(fd, data, fault ? part_of(size) : size, at);
}

ssize_t copy_file_range(int in, off64_t *from, int out, off64_t *to, size_t size, unsigned flags) {
  int fault = step("copy_file_range", -1);
  return fault < 0 ? -1
                   : REAL(copy_file_range)(in, from, out, to, fault ? part_of(size) : size, flags);
}
