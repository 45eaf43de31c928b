/* Preloaded, to stop the process ahead of one call to the file system, whoever makes it. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int calls_made, pause_at;

static void step(void) {
  if (__atomic_add_fetch(&calls_made, 1, __ATOMIC_SEQ_CST) == pause_at) raise(SIGSTOP);
}

#define WRAP(result, name, parameters, arguments) \
  result name parameters { return step(), REAL(name) arguments; }

WRAP(int, fsync, (int fd), (fd))
WRAP(int, fdatasync, (int fd), (fd))
WRAP(int, rename, (const char *from, const char *to), (from, to))
WRAP(int, unlink, (const char *path), (path))
WRAP(int, rmdir, (const char *path), (path))
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode))
WRAP(int, linkat, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e))
WRAP(int, fallocate64, (int fd, int mode, off64_t at, off64_t size), (fd, mode, at, size))
WRAP(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), (fd, data, size, at))
WRAP(DIR *, opendir, (const char *path), (path))

/* Looking for a file that is not there changes nothing, and would make up most of the calls. */
int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (flags & O_CREAT || !access(path, F_OK)) step();
  return REAL(open64)(path, flags, mode);
}
