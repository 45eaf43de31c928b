#include "io/source.h"

#include <errno.h>

#include "io/network.h"

#define MAX_TRANSFER (256 * MIB)   /* macOS refuses 2 GiB, and a call can be cancelled in between */
#define SMALLEST_PIECE (512 * KIB) /* of a read that threads share */

void source_close(source *self) {
  os_close_if_open(&self->fd);
  index_release(self->index);
  *self = (source){.call = self->call, .fd = -1};
}

shard_status source_open_file(source *self, const char *path, shard_error *error) {
  if ((self->fd = network_open(path, &self->is_orphan)) < 0) {
    if (errno != ENOENT) return fail_os(error, errno, "open it");
    /* A link to nowhere is data that has not been fetched, not an empty chunk. */
    if (os_examine_name(path, &self->info) && self->info.is_link)
      return fail_os(error, ENOENT, "follow its symbolic link");
    return SHARD_OK;
  }
  if (!network_examine(self->fd, path, &self->info)) return fail_os(error, errno, "examine it");
  if (!self->info.is_regular) return fail(error, SHARD_CORRUPT, "not a regular file");
  self->present = true;
  self->size = self->info.version.size;
  self->version = version_of_file(&self->info.version);
  return SHARD_OK;
}

void source_wrap(source *self, bytes data) {
  self->present = data.data != NULL;
  self->data = data.data;
  self->size = data.size;
}

shard_status source_open(source *self, const shard_object *object, shard_error *error) {
  if (object->path) return source_open_file(self, object->path, error);
  source_wrap(self, (bytes){object->data, object->size});
  if (object->index) {
    self->present = true;
    self->windows = object, self->window_count = 1;
    self->entries = object->index;
    self->offset = object->offset;
  }
  return SHARD_OK;
}

const uint8_t *source_address(const source *self, shard_range range) {
  if (!self->windows) return self->data + (range.offset - self->offset);
  const shard_object *window = self->windows;
  for (size_t left = self->window_count; left > 1; left -= left / 2)
    if (window[left / 2].offset <= range.offset) window += left / 2;
  if (!range_contains((shard_range){window->offset, window->size}, range)) return NULL;
  return (const uint8_t *)window->data + (range.offset - window->offset);
}

static shard_status read_fully(const source *self, shard_range range, uint8_t *dst,
                               shard_error *error) {
  for (uint64_t done = 0; done < range.size;) {
    if (done) TRY(call_poll(self->call, error));
    int64_t got =
        os_read_at(self->fd, dst + done, MIN(range.size - done, MAX_TRANSFER), range.offset + done);
    if (got < 0 && errno != EINTR) return fail_os(error, errno, "read it");
    if (got == 0) return fail(error, SHARD_CORRUPT, "truncated while it was being read");
    if (got > 0) done += (uint64_t)got;
  }
  return SHARD_OK;
}

shard_status source_read_into(const source *self, shard_range range, uint8_t *dst,
                              shard_error *error) {
  if (self->fd < 0) {
    memcpy(dst, self->data + (range.offset - self->offset), range.size);
    return SHARD_OK;
  }
  COUNT(self->call, read_requests, 1);
  COUNT(self->call, bytes_read, range.size);
  return read_fully(self, range, dst, error);
}

typedef struct {
  const source *from;
  shard_range range;
  uint8_t *dst;
  uint64_t piece_size;
} shared_read;

static shard_status read_piece(void *argument, size_t task, shard_error *error) {
  const shared_read *job = argument;
  uint64_t at = task * job->piece_size, size = MIN(job->piece_size, job->range.size - at);
  return read_fully(job->from, (shard_range){job->range.offset + at, size}, job->dst + at, error);
}

shard_status source_read_shared(const source *self, shard_range range, uint8_t *dst,
                                shard_error *error) {
  call *in = self->call;
  if (range.size < 2 * SMALLEST_PIECE || in->met_cold) /* a disk prefers one long read */
    return source_read_into(self, range, dst, error);
  COUNT(in, read_requests, 1);
  COUNT(in, bytes_read, range.size);
  shared_read job = {self, range, dst, MAX(range.size / (4 * (size_t)in->threads), SMALLEST_PIECE)};
  return parallel_for(in, divide_up(range.size, job.piece_size), read_piece, &job, error);
}

shard_status source_read(const source *self, shard_range range, buffer *spare, bytes *result,
                         shard_error *error) {
  if (self->fd < 0) {
    *result = (bytes){self->data + (range.offset - self->offset), range.size};
    return SHARD_OK;
  }
  spare->size = 0;
  TRY(buffer_reserve(spare, range.size, error));
  *result = (bytes){spare->data, range.size};
  return source_read_into(self, range, spare->data, error);
}

void source_prefetch(const source *self, shard_range range) {
  os_prefetch(self->fd, range.offset, range.size);
}

bool source_would_wait(const source *self, shard_range range) {
  if (self->fd < 0 || !range.size || !os_read_would_wait(self->fd, range.offset)) return false;
  self->call->met_cold = true;
  return true;
}

shard_status source_load_index(source *self, const shard_layout *shard, shard_error *error) {
  if (!self->present || self->entries) return SHARD_OK;
  if (self->fd < 0 || !(self->index = index_cache_find(&self->info.version, shard))) {
    shard_range where = {.size = shard->index_size};
    TRY(index_locate(shard, self->size, &where.offset, error));
    if (!(self->index = index_allocate(shard))) return fail_memory(error);
    uint8_t *encoded = (uint8_t *)self->index->entries;
    /* Judged before the read, since the file may change unseen right after it. */
    bool is_settled = self->fd >= 0 && !may_change_unseen(&self->info.version);
    source_would_wait(self, where);
    TRY(source_read_into(self, where, encoded, error));
    TRY(index_decode(shard, encoded, self->size, self->index->entries, error));
    if (is_settled) index_cache_insert(&self->info.version, shard, self->index);
  }
  self->entries = self->index->entries;
  return SHARD_OK;
}
