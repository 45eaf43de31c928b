#include "io/append.h"

#include <errno.h>

bool target_open_directly(target *self, size_t size) {
  source *old = &self->old;
  if (old->info.has_other_name) return false; /* which is somebody's snapshot */
  if (!os_can_append_atomically(old->fd, &old->info, size)) return false;
  os_file fd = os_open_to_append(self->lock->path, &old->info);
  if (fd < 0) return false;
  os_close(old->fd); /* a second descriptor would count as a reader */
  old->fd = fd;
  return true;
}

/* A change sets a time of its own, which readers may have seen beside the bytes from before it. */
static bool renew_mtime(source *file) {
  os_info now;
  return os_examine(file->fd, &now) &&
         advance_mtime(file->fd, MAX(now.version.modified, file->info.version.modified),
                       &file->info);
}

static shard_status write_tail(target *self, bytes tail, shard_error *error) {
  source *old = &self->old;
  uint64_t offset = target_tail_offset(self);
  os_append_result result = os_append(old->fd, &old->info, tail.data, tail.size);
  int cause = errno;
  if (result == OS_DECLINED) return SHARD_OK;
  if (result == OS_TORN) return fail_os(error, cause, "undo a short write; the shard needs repair");
  bool advanced = renew_mtime(old);
  if (result == OS_UNDONE) return cause == EINVAL ? SHARD_OK : fail_os(error, cause, "write it");

  COUNT(old->call, write_requests, 1);
  COUNT(old->call, bytes_written, tail.size);
  *self->result = (shard_result){.outcome = SHARD_APPENDED, .size = offset + tail.size};
  return advanced ? SHARD_OK : fail_os(error, errno, "set its time, after the write was stored");
}

bool target_take_lease(target *self) {
  enum { LEAST_WAIT_NS = 2000000, NS_PER_BYTE = 1 };
  self->has_lease = os_take_lease(self->old.fd, LEAST_WAIT_NS + self->old.size * NS_PER_BYTE);
  os_info now; /* a snapshot may have been taken since the write began */
  if (self->has_lease && (!os_examine(self->old.fd, &now) || now.has_other_name))
    target_drop_lease(self);
  return self->has_lease;
}

/* A direct write leaves no cached pages, so the next read or write would wait for the index. */
static shard_status end_append(target *self, bool has_erased, shard_error *error) {
  bool advanced = !has_erased || renew_mtime(&self->old);
  int cause = errno;
  target_drop_lease(self);
  if (!advanced) return fail_os(error, cause, "set its time, after the write was stored");
  if (self->is_unerased) return SHARD_OK;
  index_cache_insert(&self->old.info.version, self->layout, self->new_index);
  return has_erased && self->old.call->options.durable ? sync_file(self->old.fd, error) : SHARD_OK;
}

shard_status target_finish_append(target *self, shard_error *error) {
  TRY(target_sync(self, error));
  self->pending = SHARD_NOT_DONE, self->is_synced = false;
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
  return SHARD_OK;
}

shard_status target_overwrite(target *self, bytes tail, uint64_t final_size, shard_error *error) {
  os_file fd = self->old.fd;
  TRY(write_tail(self, tail, error));
  if (self->result->outcome == SHARD_NOT_DONE) return SHARD_OK;
  TRY(target_sync_if_needed(self, fd, error));
  self->is_unerased = erasure_apply(&self->erasure, self->old.call, fd, false, NULL) != SHARD_OK;
  if (!self->is_unerased) {
    TRY(target_sync_if_needed(self, fd, error));
    self->is_unerased = !os_truncate(fd, final_size);
    self->result->size = final_size;
  }
  return end_append(self, true, error);
}

shard_status target_append_to_clone(target *self, bytes tail, shard_error *error) {
  if (!os_may_clone()) return SHARD_OK;
  TRY(target_begin(self, error));
  if (!os_clone(self->out.fd, self->old.fd)) return SHARD_OK;
  self->out.size = target_tail_offset(self);
  TRY(sink_write(&self->out, tail, error));
  TRY(sink_flush(&self->out, error));
  TRY(erasure_apply(&self->erasure, self->old.call, self->out.fd, true, error));
  return target_commit_as(self, SHARD_CLONED, error);
}
