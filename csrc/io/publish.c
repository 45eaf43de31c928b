/* Replacement by rename, which is atomic on every file system. */
#include "io/publish.h"

#include <errno.h>

#include "io/waits.h"

static void discard_temporary(target *self) {
  if (self->out.fd < 0) return;
  os_close(self->out.fd);
  self->out.fd = -1;
  os_delete(self->temporary_path);
}

void target_drop_lease(target *self) {
  if (self->has_lease) os_drop_lease(self->old.fd);
  self->has_lease = false;
}

os_file target_take_replaced(target *self) {
  shard_outcome outcome = self->result ? self->result->outcome : SHARD_NOT_DONE;
  if (outcome != SHARD_REWRITTEN && outcome != SHARD_CLONED) return -1;
  target_drop_lease(self);
  os_file replaced = self->old.fd;
  self->old.fd = -1;
  return replaced;
}

void target_close(target *self) {
  discard_temporary(self);
  target_drop_lease(self);
  if (self->owns_lock) shard_lock_release(self->lock);
  bool is_worth_a_thread = self->old.size >= 256 * KIB || !self->defers;
  os_file replaced = is_worth_a_thread ? target_take_replaced(self) : -1;
  if (replaced >= 0) close_replaced(self->old.call, &replaced, 1);
  source_close(&self->old);
  buffer_release(&self->memory);
  free(self->temporary_path);
  index_release(self->new_index);
  erasure_release(&self->erasure);
}

shard_status target_open(target *self, const shard_object *object, shard_error *error) {
  self->owns_lock = !self->relay;
  if (object->path) {
    TRY(lock_acquire(self->old.call, object->path, self->relay ? self->relay : &self->lock, error));
    if (self->relay) self->lock = *self->relay;
    self->is_alone = lock_is_exclusive(self->lock, self->old.call);
    if (self->is_alone && self->lock->refusal) lock_remove_leftovers(self->lock);
  }
  return source_open(&self->old, object, error);
}

static const char *old_path(const target *self) {
  return self->old.is_orphan ? self->lock->temporary_path : self->lock->path;
}

/* A rename would replace a read-only file without complaint, as would anything that root does. */
shard_status target_check_writable(const target *self, shard_error *error) {
  if (!self->lock || !self->old.present) return SHARD_OK;
  if (os_may_replace(old_path(self), &self->old.info)) return SHARD_OK;
  return fail_os(error, EACCES, "write to a read-only file");
}

/* After a power cut, a name can lead to a file whose bytes never reached the disk. That may lose a
 * new file, but nothing may be given up for one. */
static bool needs_sync(const target *self) {
  const shard_context *context = context_of(self->old.call);
  return self->old.call->options.durable ||
         (self->old.present && !(context && context->is_unpublished));
}

shard_status target_sync_if_needed(const target *self, os_file fd, shard_error *error) {
  return needs_sync(self) ? sync_file(fd, error) : SHARD_OK;
}

/* Without locks, the usual name may be that of another writer's file. */
static char *unique_temporary_path(const char *path) {
  uint64_t number = mix(mix(os_monotonic_ns(), os_process_id()), (uintptr_t)&path);
  return format_text("%s.__%016" PRIx64 TEMPORARY_SUFFIX, path, number);
}

static shard_status create_temporary(target *self, shard_error *error) {
  const shard_lock *lock = self->lock;
  /* Under the usual name, a first write would pass for an orphan, or take the place of one. */
  bool is_first = self->old.is_orphan || (network_was_met() && !self->old.present);
  free(self->temporary_path);
  self->temporary_path = strdup(is_first ? lock->first_path : lock->temporary_path);
  while (self->temporary_path) {
    self->out.fd = os_create(self->temporary_path, self->old.present ? &self->old.info : NULL);
    if (self->out.fd >= 0) return SHARD_OK;
    if (errno == EEXIST && !self->is_alone) {
      free(self->temporary_path);
      self->temporary_path = unique_temporary_path(lock->path);
    } else if (errno != EEXIST || !os_delete(self->temporary_path)) {
      return fail_os(error, errno, "create its temporary file");
    }
  }
  return fail_memory(error);
}

shard_status target_begin(target *self, shard_error *error) {
  discard_temporary(self);
  target_drop_lease(self);
  self->out = (sink){.call = self->old.call, .fd = -1, .memory = self->lock ? NULL : &self->memory};
  if (!self->lock) return SHARD_OK;
  TRY(target_check_writable(self, error));
  self->out.write_back = needs_sync(self);
  TRY(create_temporary(self, error));
  if (!self->old.present) return SHARD_OK;
  const char *failure = os_copy_permissions(self->out.fd, self->old.fd, &self->old.info);
  return failure ? fail_os(error, errno, failure) : SHARD_OK;
}

/* A network file system may have said from its cache that there is no old file. If there is one
 * after all, the write starts again. */
static bool may_start_again(const target *self) {
  return network_was_met() && !self->old.present && !self->is_covered;
}

/* Unlike a rename, a link fails if there is an old file, and corrects the cache. */
static bool give_name(const target *self) {
  const char *from = self->temporary_path, *to = self->lock->path;
  if (may_start_again(self)) {
    if (os_link(from, to)) return os_delete(from), true;
    if (errno == EEXIST) return errno = ESTALE, false;
  }
  return os_rename(from, to);
}

static shard_status rename_temporary(target *self, shard_error *error) {
  os_file fd = self->out.fd;
  self->out.fd = -1;
  /* NFS moves a file that is open here out of the way first, and its name would lead nowhere until
   * the rename is done. Other systems may refuse the rename. */
  if ((network_was_met() || os_minds_open_files()) && self->old.fd >= 0)
    os_close(self->old.fd), self->old.fd = -1;
  /* NFS reports a full disk only on closing. */
  if (os_close(fd) && give_name(self)) {
    if (self->old.is_orphan) os_delete(old_path(self));
    return SHARD_OK;
  }
  int cause = errno;
  /* NFS may have moved the old file aside already, which makes this one an orphan. */
  if (!self->old.present || self->old.is_orphan || !shard_has_orphan(self->lock->path))
    os_delete(self->temporary_path);
  return fail_os(error, cause, "replace it");
}

static shard_status finish(target *self, shard_outcome outcome, shard_error *error) {
  self->result->outcome = outcome;
  if (!self->lock || self->defers || !self->old.call->options.durable) return SHARD_OK;
  return lock_sync_folders(self->lock, self->old.call, error);
}

shard_status target_sync(target *self, shard_error *error) {
  if (self->is_synced) return SHARD_OK;
  shard_status status = target_sync_if_needed(self, target_pending_fd(self), error);
  if (!(self->is_synced = status == SHARD_OK)) self->pending = SHARD_NOT_DONE;
  return status;
}

shard_status target_finish(target *self, shard_error *error) {
  TRY(target_sync(self, error));
  shard_outcome outcome = self->pending;
  self->pending = SHARD_NOT_DONE, self->is_synced = false;
  TRY(rename_temporary(self, error));
  return finish(self, outcome, error);
}

shard_status target_commit_as(target *self, shard_outcome outcome, shard_error *error) {
  TRY(sink_flush(&self->out, error));
  self->result->size = self->out.size;
  if (!self->lock) {
    self->result->data = self->memory.data;
    self->memory = (buffer){0};
    return finish(self, outcome, error);
  }
  /* Some file systems refuse to set times. The new inode is then enough. */
  os_info unused;
  advance_mtime(self->out.fd, self->old.present ? self->old.info.version.modified : 0, &unused);
  self->pending = outcome;
  bool waits = self->defers && needs_sync(self) && !may_start_again(self);
  return waits ? SHARD_OK : target_finish(self, error);
}

shard_status target_commit(target *self, shard_error *error) {
  return target_commit_as(self, SHARD_REWRITTEN, error);
}

shard_status target_delete(target *self, shard_error *error) {
  /* A caller that knew the write covers an object in memory may have left its bytes out. */
  if (!self->lock) return finish(self, SHARD_DELETED, error);
  if (!self->old.present) return finish(self, SHARD_UNCHANGED, error);
  TRY(target_check_writable(self, error));
  if (!os_delete(old_path(self)) && errno != ENOENT) return fail_os(error, errno, "delete it");
  return finish(self, SHARD_DELETED, error);
}

shard_status target_replace(target *self, bytes data, shard_error *error) {
  if (!data.data) return target_delete(self, error);
  TRY(target_begin(self, error));
  TRY(sink_write(&self->out, data, error));
  return target_commit(self, error);
}

shard_status shard_lock_replace(shard_lock *lock, const void *data, size_t size,
                                const shard_options *options, shard_error *error) {
  if (!lock || lock->fd < 0) return fail(error, SHARD_INVALID, "this process holds no such lock");
  CALL(self, options);
  shard_result result = {0};
  TARGET(file, &self, &result);
  file.lock = lock;
  /* Where there are no locks, even writers who are not alone may replace whole files. */
  file.is_alone = !lock->refusal;
  TRY(source_open_file(&file.old, lock->path, error));
  return target_replace(&file, (bytes){data, size}, error);
}
