/* Adding a tail to a shard, under one rule: visible bytes never change, and the file is a valid
 * shard at every size that it shows. A buffered write breaks that, since the size grows page by
 * page. ext4 and XFS move the size of a direct write once, when all of it has succeeded. */
#include "io/publish.h"

/* A tail must share no page with the old bytes: ext4 buffers a direct write after all if it cannot
 * drop the cached page. Network and parallel file systems give a transfer size of many megabytes as
 * their block size, which would only be padding. */
size_t target_tail_alignment(const target *self) {
  enum { LARGEST_USEFUL_BLOCK = 128 * KIB };
  size_t page = (size_t)sysconf(_SC_PAGESIZE), block = (size_t)self->old.stat.st_blksize;
  return block > page && block <= LARGEST_USEFUL_BLOCK && block % page == 0 ? block : page;
}

#ifdef __linux__
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/* From the kernel's stable ABI, so that old or absent kernel headers do not matter. */
#define CLONE_FILE _IOW(0x94, 9, int)
#define GET_FILE_FLAGS _IOR('f', 1, long)
enum { EXT4_MAGIC = 0xEF53, XFS_MAGIC = 0x58465342, OVERLAY_MAGIC = 0x794C7630 };
enum { USES_EXTENTS = 0x80000, WANT_DIO_ALIGN = 0x2000, IS_DAX = 0x200000 };
typedef struct {
  uint32_t mask, block_size;
  uint64_t attributes;
  uint8_t before[136];
  uint32_t dio_memory_align, dio_offset_align;
  uint8_t after[96];
} kernel_statx;

/* ext4 accepts O_DIRECT and quietly buffers it under data=journal, encryption or inline data. Only
 * Linux 6.1 and later say so. */
static bool direct_io_is_real(int fd, size_t alignment) {
  kernel_statx info;
  return syscall(SYS_statx, fd, "", AT_EMPTY_PATH, WANT_DIO_ALIGN, &info) == 0 &&
         info.mask & WANT_DIO_ALIGN && !(info.attributes & IS_DAX) && info.dio_offset_align &&
         alignment % info.dio_offset_align == 0 && info.dio_memory_align <= DIRECT_ALIGNMENT;
}

/* overlayfs hands writes and stat() to the file system beneath, but hides its name. Of those that
 * confirm direct I/O, only ext4 gives its files this flag. */
static bool lies_on_ext4(int fd) {
  int flags[2] = {0};
  return ioctl(fd, GET_FILE_FLAGS, flags) == 0 && flags[0] & USES_EXTENTS;
}

static bool moves_size_once(const target *self, int fd, uint64_t offset) {
  struct statfs system;
  size_t alignment = target_tail_alignment(self);
  if (fstatfs(fd, &system) || system.f_bsize <= 0 || alignment % (size_t)system.f_bsize)
    return false;
  /* XFS zeroes a gap through the page cache, which some kernels let move the size. */
  return (system.f_type == EXT4_MAGIC || (system.f_type == XFS_MAGIC && offset == self->old.size) ||
          (system.f_type == OVERLAY_MAGIC && lies_on_ext4(fd))) &&
         direct_io_is_real(fd, alignment);
}

static bool can_append_directly(const target *self, uint64_t offset, size_t size) {
  const source *old = &self->old;
  struct rlimit limit;
  /* Another link is somebody's snapshot. Only the owner can set the mtime. A size limit would cut
   * the write short. */
  return old->stat.st_nlink == 1 && old->stat.st_uid == geteuid() &&
         getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size <= limit.rlim_cur &&
         moves_size_once(self, old->fd, offset);
}

static shard_status append_directly(target *self, bytes tail, uint64_t offset, shard_error *error) {
  const source *old = &self->old;
  int fd SCOPED(close_descriptor) =
      open(self->lock->path, O_WRONLY | O_DIRECT | O_NOFOLLOW | O_CLOEXEC);
  struct stat now;
  /* On overlayfs, opening has copied a file of a lower layer up, perhaps to another file system. */
  if (fd < 0 || fstat(fd, &now) || now.st_ino != old->stat.st_ino ||
      now.st_size != old->stat.st_size || !moves_size_once(self, fd, offset))
    return SHARD_OK;

  ssize_t put;
  do put = pwrite(fd, tail.data, tail.size, (off_t)offset);
  while (put < 0 && errno == EINTR);
  int cause = put < 0 ? errno : ENOSPC;
  bool complete = put == (ssize_t)tail.size;
  if (!complete && ftruncate(fd, old->stat.st_size) && put > 0)
    return fail_os(error, errno, "undo a short write; the shard needs repair");
  /* The write set a time of its own, which readers may have seen beside the old size. */
  bool advanced = fstat(fd, &now) == 0 &&
                  advance_mtime(fd, MAX(nanoseconds(now.st_mtim), nanoseconds(old->stat.st_mtim)),
                                &self->published);
  if (!complete) return cause == EINVAL ? SHARD_OK : fail_os(error, cause, "write it");

  COUNT(old->call, write_requests, 1);
  COUNT(old->call, bytes_written, tail.size);
  *self->result = (shard_result){.outcome = SHARD_APPENDED, .size = offset + tail.size};
  if (!advanced) return fail_os(error, errno, "set its time, after the write was stored");
  if (!old->call->options.durable) return SHARD_OK;
  TRY(sync_file(fd, error));
  return sync_parent(self->lock->path, error); /* its creator may not have synced */
}

static shard_status append_to_clone(target *self, bytes tail, uint64_t offset, shard_error *error) {
  TRY(target_begin(self, error));
  if (ioctl(self->out.fd, CLONE_FILE, self->old.fd)) return SHARD_OK;
  self->out.size = offset;
  TRY(sink_write(&self->out, tail, error));
  TRY(target_commit(self, error));
  self->result->outcome = SHARD_CLONED;
  return SHARD_OK;
}

shard_status target_append(target *self, bytes tail, shard_error *error) {
  TRY(check_writable(self, error));
  uint64_t offset = align_up(self->old.size, target_tail_alignment(self));
  if (can_append_directly(self, offset, tail.size)) TRY(append_directly(self, tail, offset, error));
  if (self->result->outcome != SHARD_NOT_DONE) return SHARD_OK;
  return append_to_clone(self, tail, offset, error);
}

#else
shard_status target_append(target *self, bytes tail, shard_error *error) {
  (void)self, (void)tail, (void)error;
  return SHARD_OK;
}
#endif
