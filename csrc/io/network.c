#include "io/network.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "io/path.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <sys/vfs.h>

static bool is_coherent(const struct statfs *system) {
  static const uint32_t KINDS[] = {
      0xEF53,     /* ext4 */
      0x58465342, /* XFS */
      0x9123683E, /* btrfs */
      0x01021994, /* tmpfs */
      0x794C7630, /* overlayfs */
      0x2FC12FC1, /* ZFS */
      0xF2F52010, /* F2FS */
      0x73717368, /* SquashFS */
      0x0BD00BD0, /* Lustre, whose servers call back what clients have cached */
      0x47504653, /* GPFS, likewise */
  };
  for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++)
    if (KINDS[i] == (uint32_t)system->f_type) return true;
  return false;
}
static bool is_nfs(const struct statfs *system) { return system->f_type == 0x6969; }
#else
#include <sys/mount.h>

static bool is_coherent(const struct statfs *system) { return system->f_flags & MNT_LOCAL; }
static bool is_nfs(const struct statfs *system) { return !strcmp(system->f_fstypename, "nfs"); }
#endif

static atomic_bool was_met, nfs_was_met;

bool network_was_met(void) { return was_met; }

/* Tries the folders above a path, from the nearest, until one exists. */
static void visit_folder(const char *path, bool (*visit)(const char *folder)) {
  char *folder AUTO_FREE = parent_of(path);
  if (folder && !visit(folder) && (errno == ENOENT || errno == ESTALE) && strcmp(folder, path))
    visit_folder(folder, visit);
}

static bool examine(const char *folder) {
  struct statfs system;
  if (statfs(folder, &system)) return false;
  if (is_nfs(&system)) nfs_was_met = true;
  if (!is_coherent(&system)) was_met = true;
  return true;
}

/* NFS asks the server about whatever is opened. */
static bool reopen(const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd >= 0) close(fd);
  return fd >= 0;
}

void network_notice(const char *path) {
  if (!nfs_was_met) visit_folder(path, examine);
}

/* With a delegation (see network_look_up), a client would read a replaced file from its cache for
 * ever. This asks the server all the same. */
static bool is_stale(int fd) {
#ifdef SYS_statx
  enum { FORCE_SYNC = 0x2000, WANT_BASICS = 0x7FF };
  uint64_t unused[32];
  return syscall(SYS_statx, fd, "", AT_EMPTY_PATH | FORCE_SYNC, WANT_BASICS, unused) &&
         errno == ESTALE;
#else
  (void)fd;
  return false;
#endif
}

int network_examine(int fd, const char *path, struct stat *file) {
  static _Atomic uint64_t last_device = UINT64_MAX;
  if ((nfs_was_met && is_stale(fd)) || fstat(fd, file)) return -1;
  if (last_device != (uint64_t)file->st_dev) {
    network_notice(path);
    last_device = (uint64_t)file->st_dev;
  }
  return 0;
}

void network_refresh(const char *path) {
  if (was_met) visit_folder(path, reopen);
}

bool path_is_missing(const char *path) {
  struct stat unused;
  network_refresh(path);
  return lstat(path, &unused) && errno == ENOENT;
}

bool companion_exists(const char *path, const char *suffix) {
  char name[PATH_MAX];
  struct stat unused;
  return (size_t)snprintf(name, sizeof name, "%s%s", path, suffix) < sizeof name &&
         lstat(name, &unused) == 0;
}

void network_look_up(const char *path) {
  network_refresh(path);
  if (!nfs_was_met) return;
  /* A client that holds a delegation for reading trusts the file's name, even if it got that just
   * after the file was replaced. Opening for writing hands the delegation back. */
  int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd >= 0) close(fd);
  /* Linux asks the server about a known name that is to be created. This link always fails. */
  if (link("/", path)) return;
}

bool network_wants_retry(shard_status status, const shard_error *error, const char *path,
                         int *tries) {
  if (status != SHARD_IO || !error || error->os_error != ESTALE || !path) return false;
  network_notice(path);
  network_look_up(path);
  return ++*tries < MAX_STALE_TRIES;
}

static int open_now(const char *path) {
  network_refresh(path);
  /* A FIFO must not block. A file that a writer holds a lease on is worth waiting for. */
  for (int flags = O_NONBLOCK;;) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | flags);
    if (fd >= 0 || (errno != EINTR && (errno != EWOULDBLOCK || !flags))) return fd;
    if (errno == EWOULDBLOCK) flags = 0;
  }
}

/* The server itself, and a copy of the folder, show NFS only by the files that were moved aside. */
static bool is_served_by_nfs(const char *folder) {
  struct statfs system;
  if (statfs(folder, &system) == 0 && is_nfs(&system)) return true;
  DIR *entries = opendir(folder);
  if (!entries) return false;
  const struct dirent *entry;
  while ((entry = readdir(entries)) && strncmp(entry->d_name, ".nfs", 4)) continue;
  bool found = entry;
  closedir(entries);
  return found;
}

bool shard_has_orphan(const char *path) {
  if (!companion_exists(path, TEMPORARY_SUFFIX) || !path_is_missing(path)) return false;
  char *folder AUTO_FREE = parent_of(path);
  return !folder || is_served_by_nfs(folder);
}

/* A living writer needs only an instant to give an orphan its name. */
static void await_replacement(const char *path) {
  enum { PAUSES = 50, PAUSE_NS = 4000000 };
  for (int i = 0; i < PAUSES && shard_has_orphan(path); i++)
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
}

int network_open(const char *path, bool *is_orphan) {
  *is_orphan = false;
  int fd = open_now(path);
  if (fd >= 0 || errno != ENOENT) return fd;
  if (nfs_was_met) await_replacement(path);
  if (shard_has_orphan(path)) {
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, path);
    if ((fd = open_now(temporary)) < 0 && errno != ENOENT) return fd;
    /* If the file is back, this is the next writer's, and may be half written. */
    if ((*is_orphan = fd >= 0 && path_is_missing(path))) return fd;
    if (fd >= 0) close(fd);
    return open_now(path);
  }
  errno = ENOENT;
  return nfs_was_met ? open_now(path) : -1;
}

static bool leads_to_stale_file(const char *path) {
  int fd = open_now(path);
  bool found = fd >= 0 && is_stale(fd);
  if (fd >= 0) close(fd);
  return found;
}

bool network_refresh_name(const char *path, bool has_failed, bool is_under_lock) {
  network_notice(path);
  if (nfs_was_met && has_failed) await_replacement(path);
  network_refresh(path);
  /* What is read under a lock may decide a write, as the shape decides where an append goes. */
  if (nfs_was_met && (has_failed || is_under_lock || leads_to_stale_file(path)))
    network_look_up(path);
  return nfs_was_met;
}
