/* Adding a tail to a shard, under one rule: bytes that a reader can be using never change, and the
 * file is a valid shard at every size that it shows. A buffered write breaks that, since the size
 * grows page by page. ext4 and XFS move the size of a direct write once, when all has succeeded. */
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
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>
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

bool target_open_directly(target *self, size_t size) {
  source *old = &self->old;
  uint64_t offset = target_tail_offset(self);
  if (!can_append_directly(self, offset, size)) return false;
  int fd SCOPED(close_descriptor) = open(self->lock->path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  struct stat now;
  /* On overlayfs, opening has copied a file of a lower layer up, perhaps to another file system. */
  if (fd < 0 || fstat(fd, &now) || now.st_ino != old->stat.st_ino ||
      now.st_size != old->stat.st_size || !moves_size_once(self, fd, offset))
    return false;
  int reading = old->fd; /* a second descriptor would count as a reader */
  old->fd = fd, fd = reading;
  return true;
}

/* A change sets a time of its own, which readers may have seen beside the bytes from before it. */
static bool renew_mtime(source *file) {
  struct stat now;
  return fstat(file->fd, &now) == 0 &&
         advance_mtime(file->fd, MAX(nanoseconds(now.st_mtim), nanoseconds(file->stat.st_mtim)),
                       &file->stat);
}

static shard_status write_tail(target *self, bytes tail, shard_error *error) {
  source *old = &self->old;
  uint64_t offset = target_tail_offset(self);
  if (fcntl(old->fd, F_SETFL, O_DIRECT)) return SHARD_OK;
  ssize_t put;
  do put = pwrite(old->fd, tail.data, tail.size, (off_t)offset);
  while (put < 0 && errno == EINTR);
  int cause = put < 0 ? errno : ENOSPC;
  bool complete = put == (ssize_t)tail.size;
  if (!complete && ftruncate(old->fd, (off_t)old->size) && put > 0)
    return fail_os(error, errno, "undo a short write; the shard needs repair");
  /* Should this fail, so does any unaligned transfer, and the file is then rewritten. */
  fcntl(old->fd, F_SETFL, 0);
  bool advanced = renew_mtime(old);
  if (!complete) return cause == EINVAL ? SHARD_OK : fail_os(error, cause, "write it");

  COUNT(old->call, write_requests, 1);
  COUNT(old->call, bytes_written, tail.size);
  *self->result = (shard_result){.outcome = SHARD_APPENDED, .size = offset + tail.size};
  return advanced ? SHARD_OK : fail_os(error, errno, "set its time, after the write was stored");
}

/* The kernel grants a lease for writing only on a file that is open nowhere else. Whoever opens it
 * meanwhile causes a signal, so that is made one which is ignored by default. */
bool target_take_lease(target *self) {
  enum {
    LEAST_WAIT_NS = 2000000,
    NS_PER_BYTE = 1,
    FIRST_PAUSE_NS = 20000,
    LONGEST_PAUSE_NS = 500000
  };
  int fd = self->old.fd;
  uint64_t deadline = monotonic_ns() + LEAST_WAIT_NS + self->old.size * NS_PER_BYTE;
  if (fcntl(fd, F_SETSIG, SIGURG)) return false;
  for (long pause = FIRST_PAUSE_NS; fcntl(fd, F_SETLEASE, F_WRLCK);
       pause = MIN(2 * pause, LONGEST_PAUSE_NS)) {
    if (errno != EAGAIN || monotonic_ns() > deadline) return false;
    nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
  }
  self->has_lease = true;
  struct stat now; /* a snapshot may have been taken since the write began */
  if (fstat(fd, &now) || now.st_nlink != 1) target_drop_lease(self);
  return self->has_lease;
}

void target_drop_lease(target *self) {
  if (self->has_lease) fcntl(self->old.fd, F_SETLEASE, F_UNLCK);
  self->has_lease = false;
}

/* A direct write leaves no cached pages, so the next read or write would wait for the index. */
static shard_status end_append(target *self, bool has_erased, shard_error *error) {
  bool advanced = !has_erased || renew_mtime(&self->old);
  int cause = errno;
  target_drop_lease(self);
  if (!advanced) return fail_os(error, cause, "set its time, after the write was stored");
  if (self->is_unerased) return SHARD_OK;
  cache_insert(&self->old.stat, self->layout, self->new_index);
  return has_erased && self->old.call->options.durable ? sync_file(self->old.fd, error) : SHARD_OK;
}

shard_status finish_append(target *self, shard_error *error) {
  if (erasure_is_empty(&self->erasure)) return end_append(self, false, error);
  self->is_unerased = !target_take_lease(self);
  if (self->is_unerased) return SHARD_OK;
  /* Some programs fail instead of waiting when they open a file under a lease. */
  if (!self->erasure.shuts_readers_out) target_drop_lease(self);
  self->is_unerased =
      erasure_apply(&self->erasure, self->old.call, self->old.fd, false, NULL) != SHARD_OK;
  return end_append(self, true, error);
}

shard_status target_append_directly(target *self, bytes tail, shard_error *error) {
  TRY(write_tail(self, tail, error));
  if (self->result->outcome == SHARD_NOT_DONE) return SHARD_OK;
  if (erasure_is_empty(&self->erasure) && !self->old.call->options.durable)
    return end_append(self, false, error);
  self->pending = SHARD_APPENDED;
  return self->defers ? SHARD_OK : target_finish(self, error);
}

shard_status target_overwrite(target *self, bytes tail, uint64_t final_size, shard_error *error) {
  int fd = self->old.fd;
  TRY(write_tail(self, tail, error));
  if (self->result->outcome == SHARD_NOT_DONE) return SHARD_OK;
  TRY(sync_if_needed(self, fd, error));
  self->is_unerased = erasure_apply(&self->erasure, self->old.call, fd, false, NULL) != SHARD_OK;
  if (!self->is_unerased) {
    TRY(sync_if_needed(self, fd, error));
    self->is_unerased = ftruncate(fd, (off_t)final_size) != 0;
    self->result->size = final_size;
  }
  return end_append(self, true, error);
}

shard_status target_append_to_clone(target *self, bytes tail, shard_error *error) {
  TRY(target_begin(self, error));
  if (ioctl(self->out.fd, CLONE_FILE, self->old.fd)) return SHARD_OK;
  self->out.size = target_tail_offset(self);
  TRY(sink_write(&self->out, tail, error));
  TRY(sink_flush(&self->out, error));
  TRY(erasure_apply(&self->erasure, self->old.call, self->out.fd, true, error));
  return commit_as(self, SHARD_CLONED, error);
}

#else
bool target_open_directly(target *self, size_t size) { return (void)self, (void)size, false; }
bool target_take_lease(target *self) { return (void)self, false; }
void target_drop_lease(target *self) { (void)self; }

shard_status target_append_to_clone(target *self, bytes tail, shard_error *error) {
  (void)self, (void)tail, (void)error;
  return SHARD_OK;
}

shard_status target_append_directly(target *self, bytes tail, shard_error *error) {
  return target_append_to_clone(self, tail, error);
}

shard_status target_overwrite(target *self, bytes tail, uint64_t final_size, shard_error *error) {
  (void)final_size;
  return target_append_to_clone(self, tail, error);
}

shard_status finish_append(target *self, shard_error *error) {
  (void)self, (void)error;
  return SHARD_OK;
}
#endif
