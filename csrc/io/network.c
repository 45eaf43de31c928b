#include "io/network.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "io/lock.h"

#ifdef __linux__
#include <sys/vfs.h>

static bool is_local(const struct statfs *system) {
  enum {
    EXT4 = 0xEF53,
    XFS = 0x58465342,
    TMPFS = 0x01021994,
    OVERLAY = 0x794C7630,
    ZFS = 0x2FC12FC1
  };
  static const uint32_t BTRFS = 0x9123683E, F2FS = 0xF2F52010;
  uint32_t kind = (uint32_t)system->f_type;
  return kind == EXT4 || kind == XFS || kind == TMPFS || kind == OVERLAY || kind == ZFS ||
         kind == BTRFS || kind == F2FS;
}
#else
#include <sys/mount.h>

static bool is_local(const struct statfs *system) { return system->f_flags & MNT_LOCAL; }
#endif

static atomic_bool was_met;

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
  if (!is_local(&system)) was_met = true;
  return true;
}

/* NFS asks the server about whatever is opened. */
static bool reopen(const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd >= 0) close(fd);
  return fd >= 0;
}

void network_notice(const char *path) {
  if (!was_met) visit_folder(path, examine);
}

void network_refresh(const char *path) {
  if (was_met) visit_folder(path, reopen);
}
