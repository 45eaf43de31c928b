/* What Linux does in its own way, and its shortcuts. */
#include "os/os.h"

#ifdef __linux__
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/cgroups.h"
#include "os/posix.h"

/* From the kernel's stable ABI, so that old or absent kernel headers do not matter. */
#define CLONE_FILE _IOW(0x94, 9, int)
#define GET_FILE_FLAGS _IOR('f', 1, long)
enum { EXT4_MAGIC = 0xEF53, XFS_MAGIC = 0x58465342, OVERLAY_MAGIC = 0x794C7630 };
enum { NFS_MAGIC = 0x6969, USES_EXTENTS = 0x80000, NO_REPLACE = 1 };
enum { FORCE_SYNC = 0x2000, WANT_BASICS = 0x7FF, WANT_DIO_ALIGN = 0x2000, IS_DAX = 0x200000 };
enum { MAX_ATTRIBUTE_BYTES = 64 << 10 }; /* of a value, and of all names */

typedef struct {
  uint32_t mask, block_size;
  uint64_t attributes;
  uint8_t before[136];
  uint32_t dio_memory_align, dio_offset_align;
  uint8_t after[96];
} kernel_statx;

static bool ask_statx(os_file file, int flags, int wanted, kernel_statx *answer) {
  return syscall(SYS_statx, file, "", AT_EMPTY_PATH | flags, wanted, answer) == 0;
}

/* ---- Attributes ------------------------------------------------------------------------------ */

static const char *unless_forbidden(const char *failure) {
  return posix_is_forbidden(errno) ? NULL : failure;
}

static const char *copy_each_attribute(os_file file, os_file old, char *names, char *value) {
  ssize_t size = flistxattr(old, names, MAX_ATTRIBUTE_BYTES);
  if (size < 0) return unless_forbidden("list its attributes");
  for (char *name = names; name - names < size; name += strlen(name) + 1) {
    /* These are signatures of the old contents. */
    if (!strcmp(name, "security.ima") || !strcmp(name, "security.evm")) continue;
    ssize_t length = fgetxattr(old, name, value, MAX_ATTRIBUTE_BYTES);
    if ((length < 0 || fsetxattr(file, name, value, (size_t)length, 0)) && errno != ENODATA &&
        !posix_is_forbidden(errno))
      return "keep its extended attributes";
  }
  return NULL;
}

/* Linux keeps an ACL as an extended attribute. */
const char *posix_copy_attributes(os_file file, os_file old) {
  fremovexattr(file, "system.posix_acl_access"); /* the folder's default, which may grant more */
  ssize_t size = flistxattr(old, NULL, 0);
  if (size == 0) return NULL;
  char *room = size > 0 ? malloc(2 * MAX_ATTRIBUTE_BYTES) : NULL;
  if (!room) return unless_forbidden("list its attributes");
  const char *failure = copy_each_attribute(file, old, room, room + MAX_ATTRIBUTE_BYTES);
  int cause = errno;
  free(room);
  return errno = cause, failure;
}

/* ---- File systems ---------------------------------------------------------------------------- */

bool os_examine_file_system(const char *folder, os_file_system *found) {
  static const uint32_t COHERENT[] = {
      EXT4_MAGIC,    /* and ext2 and ext3 */
      XFS_MAGIC,     /* XFS */
      OVERLAY_MAGIC, /* overlayfs */
      0x9123683E,    /* btrfs */
      0x01021994,    /* tmpfs */
      0x2FC12FC1,    /* ZFS */
      0xF2F52010,    /* F2FS */
      0x73717368,    /* SquashFS */
      0x0BD00BD0,    /* Lustre, whose servers call back what clients have cached */
      0x47504653,    /* GPFS, likewise */
  };
  struct statfs system;
  if (statfs(folder, &system)) return false;
  *found = (os_file_system){.is_nfs = system.f_type == NFS_MAGIC};
  for (size_t i = 0; i < sizeof COHERENT / sizeof *COHERENT; i++)
    if (COHERENT[i] == (uint32_t)system.f_type) found->is_coherent = true;
  return true;
}

/* With a delegation (see os_ask_server), a client would read a replaced file from its cache for
 * ever. This asks the server all the same. */
bool os_is_stale(os_file file) {
  kernel_statx unused;
  return !ask_statx(file, FORCE_SYNC, WANT_BASICS, &unused) && errno == ESTALE;
}

/* ---- Processors ------------------------------------------------------------------------------ */

int os_count_cpus(void) {
  int cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  int quota = cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  return quota < cpus ? quota : cpus;
}

bool os_has_arm_crc32(void) {
#ifdef __aarch64__
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  return false;
#endif
}

/* ---- Appending ------------------------------------------------------------------------------- */

/* A buffered write is not atomic, since the size grows page by page. ext4 and XFS move the size of
 * a direct write once, when all has succeeded.
 *
 * A tail must share no page with the old bytes: ext4 buffers a direct write after all if it cannot
 * drop the cached page. Network and parallel file systems give a transfer size of many megabytes as
 * their block size, which would only be padding. */
size_t os_append_alignment(const os_info *info) {
  enum { LARGEST_USEFUL_BLOCK = 128 << 10 };
  size_t page = (size_t)sysconf(_SC_PAGESIZE), block = info->system.block_size;
  return block > page && block <= LARGEST_USEFUL_BLOCK && block % page == 0 ? block : page;
}

static uint64_t tail_offset(const os_info *info) {
  size_t alignment = os_append_alignment(info);
  return (info->version.size + alignment - 1) / alignment * alignment;
}

/* ext4 accepts O_DIRECT and quietly buffers it under data=journal, encryption or inline data. Only
 * Linux 6.1 and later say so. */
static bool direct_io_is_real(os_file file, size_t alignment) {
  kernel_statx info;
  return ask_statx(file, 0, WANT_DIO_ALIGN, &info) && info.mask & WANT_DIO_ALIGN &&
         !(info.attributes & IS_DAX) && info.dio_offset_align &&
         alignment % info.dio_offset_align == 0 &&
         info.dio_memory_align <= OS_APPEND_MEMORY_ALIGNMENT;
}

/* overlayfs hands writes and stat() to the file system beneath, but hides its name. Of those that
 * confirm direct I/O, only ext4 gives its files this flag. */
static bool lies_on_ext4(os_file file) {
  int flags[2] = {0};
  return ioctl(file, GET_FILE_FLAGS, flags) == 0 && flags[0] & USES_EXTENTS;
}

static bool moves_size_once(os_file file, const os_info *info) {
  struct statfs system;
  size_t alignment = os_append_alignment(info);
  if (fstatfs(file, &system) || system.f_bsize <= 0 || alignment % (size_t)system.f_bsize)
    return false;
  /* XFS zeroes a gap through the page cache, which some kernels let move the size. */
  return (system.f_type == EXT4_MAGIC ||
          (system.f_type == XFS_MAGIC && info->version.size % alignment == 0) ||
          (system.f_type == OVERLAY_MAGIC && lies_on_ext4(file))) &&
         direct_io_is_real(file, alignment);
}

/* Only the owner can set the mtime. A size limit would cut the write short. */
bool os_can_append_atomically(os_file file, const os_info *info, size_t size) {
  struct rlimit limit;
  return info->system.owner == geteuid() && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         tail_offset(info) + size <= limit.rlim_cur && moves_size_once(file, info);
}

/* On overlayfs, opening copies a file of a lower layer up, perhaps to another file system. */
os_file os_open_to_append(const char *path, const os_info *info) {
  os_file file = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  os_info now;
  if (file >= 0 && os_examine(file, &now) &&
      now.version.identity.number == info->version.identity.number &&
      now.version.size == info->version.size && moves_size_once(file, info))
    return file;
  os_close_if_open(&file);
  return -1;
}

os_append_result os_append(os_file file, const os_info *info, const void *tail, size_t size) {
  if (fcntl(file, F_SETFL, O_DIRECT)) return OS_DECLINED;
  int64_t put;
  do put = os_write_at(file, tail, size, tail_offset(info));
  while (put < 0 && errno == EINTR);
  int cause = put < 0 ? errno : ENOSPC;
  bool is_complete = put == (int64_t)size;
  if (!is_complete && !os_truncate(file, info->version.size) && put > 0) return OS_TORN;
  /* Should this fail, so does any unaligned transfer, and the file is then rewritten. */
  fcntl(file, F_SETFL, 0);
  if (is_complete) return OS_APPENDED;
  return errno = cause, OS_UNDONE;
}

/* The kernel grants a lease for writing only on a file that is open nowhere else. Whoever opens it
 * meanwhile causes a signal, so that is made one which is ignored by default. */
bool os_take_lease(os_file file, uint64_t patience) {
  enum { FIRST_PAUSE_NS = 20000, LONGEST_PAUSE_NS = 500000 };
  uint64_t deadline = os_monotonic_ns() + patience;
  if (fcntl(file, F_SETSIG, SIGURG)) return false;
  for (int64_t pause = FIRST_PAUSE_NS; fcntl(file, F_SETLEASE, F_WRLCK);) {
    if (errno != EAGAIN || os_monotonic_ns() > deadline) return false;
    os_sleep(pause);
    if ((pause *= 2) > LONGEST_PAUSE_NS) pause = LONGEST_PAUSE_NS;
  }
  return true;
}

void os_drop_lease(os_file file) { fcntl(file, F_SETLEASE, F_UNLCK); }

/* ---- The other shortcuts --------------------------------------------------------------------- */

bool os_may_clone(void) { return true; }
bool os_clone(os_file file, os_file from) { return ioctl(file, CLONE_FILE, from) == 0; }

size_t os_copy_range(os_file file, uint64_t offset, os_file from, uint64_t from_offset,
                     size_t size) {
  off_t in = (off_t)from_offset, out = (off_t)offset;
  ssize_t copied = copy_file_range(from, &in, file, &out, size, 0);
  return copied > 0 ? (size_t)copied : 0;
}

bool os_punch_hole(os_file file, uint64_t offset, uint64_t size) {
  return !fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

void os_start_write_back(os_file file, uint64_t offset, uint64_t size) {
  sync_file_range(file, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

bool os_await_write_back(os_file file) {
  if (sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) == 0) return true;
  bool is_unsupported = errno == ENOSYS || errno == EINVAL || errno == EPERM || errno == ENOTSUP;
  return is_unsupported || errno == EINTR;
}

bool os_read_would_wait(os_file file, uint64_t offset) {
#ifdef RWF_NOWAIT
  uint8_t byte;
  return preadv2(file, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) < 0 &&
         errno == EAGAIN;
#else
  return (void)file, (void)offset, false;
#endif
}

os_file os_create_nameless(const char *folder) {
  return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
}

bool os_give_name(os_file file, const char *path) {
  if (linkat(file, "", AT_FDCWD, path, AT_EMPTY_PATH) == 0) return true;
  if (errno != ENOENT) return false; /* which is how Linux before 6.10 refuses all but root */
  char own_name[32];
  snprintf(own_name, sizeof own_name, "/proc/self/fd/%d", file);
  return linkat(AT_FDCWD, own_name, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

bool os_rename_if_free(const char *from, const char *to) {
  return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, NO_REPLACE) == 0;
}

void os_populate(void *memory, size_t size) {
  enum { PAGE = 4096, POPULATE_WRITE = 23 };
  if (size > PAGE) madvise((char *)memory + -(uintptr_t)memory % PAGE, size - PAGE, POPULATE_WRITE);
}

void *os_map_huge(size_t size) {
  if (sysconf(_SC_PAGESIZE) != 4096) return NULL; /* huge pages are then far larger */
  char *start =
      mmap(NULL, size + OS_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  size_t skipped = -(uintptr_t)start % OS_HUGE_PAGE;
  if (skipped) munmap(start, skipped);
  munmap(start + skipped + size, OS_HUGE_PAGE - skipped);
  madvise(start + skipped, size, MADV_HUGEPAGE);
  return start + skipped;
}

void os_end_huge(void *memory, size_t size) { madvise(memory, size, MADV_NOHUGEPAGE); }
void os_unmap(void *memory, size_t size) { munmap(memory, size); }

void os_discard(void *memory, size_t size) {
  enum { PAGE = 4096 };
  size_t skipped = -(uintptr_t)memory % PAGE;
  if (size >= skipped + PAGE)
    madvise((char *)memory + skipped, (size - skipped) / PAGE * PAGE, MADV_DONTNEED);
}

#endif
