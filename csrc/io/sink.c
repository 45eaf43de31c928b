#include "io/sink.h"

#include <errno.h>

#define STEP (16 * MIB) /* between polls for cancellation */

static void start_write_back(sink *self, uint64_t end) {
  end -= end % (4 * MIB);
  if (!self->write_back || end <= self->written_back) return;
  os_start_write_back(self->fd, self->written_back, end - self->written_back);
  self->written_back = end;
}

static shard_status write_at(sink *self, bytes data, uint64_t offset, shard_error *error) {
  COUNT(self->call, write_requests, 1);
  COUNT(self->call, bytes_written, data.size);
  for (size_t done = 0; done < data.size;) {
    TRY(call_poll(self->call, error));
    int64_t put =
        os_write_at(self->fd, data.data + done, MIN(data.size - done, STEP), offset + done);
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) return fail_os(error, put ? errno : EIO, "write it");
    done += (size_t)put;
    start_write_back(self, offset + done);
  }
  return SHARD_OK;
}

/* Copies what the kernel will, and returns how much that was. The caller reports any failure when
 * it meets it again. */
static uint64_t copy_in_kernel(sink *self, const source *from, shard_range range, uint64_t offset) {
  size_t copied = os_copy_range(self->fd, offset, from->fd, range.offset, MIN(range.size, STEP));
  if (!copied) return 0;
  COUNT(self->call, write_requests, 1);
  COUNT(self->call, bytes_written, copied);
  start_write_back(self, offset + copied);
  return copied;
}

static shard_status copy_file(sink *self, const source *from, shard_range range, uint64_t offset,
                              shard_error *error) {
  SCRATCH(spare);
  while (range.size) {
    TRY(call_poll(self->call, error));
    uint64_t done = self->memory ? 0 : copy_in_kernel(self, from, range, offset);
    if (!done) {
      bytes piece;
      done = MIN(range.size, MIB);
      TRY(source_read(from, (shard_range){range.offset, done}, &spare, &piece, error));
      TRY(self->memory ? shard_output_append(self->memory, piece.data, piece.size, error)
                       : write_at(self, piece, offset, error));
    }
    range = (shard_range){range.offset + done, range.size - done};
    offset += done;
  }
  return SHARD_OK;
}

shard_status sink_flush(sink *self, shard_error *error) {
  bytes held = self->held;
  shard_range range = self->held_range;
  self->held = (bytes){0};
  self->held_range = (shard_range){0, 0};
  if (range.size) return copy_file(self, self->held_source, range, self->size - range.size, error);
  if (!held.size) return SHARD_OK;
  if (self->memory) return shard_output_append(self->memory, held.data, held.size, error);
  return write_at(self, held, self->size - held.size, error);
}

shard_status sink_write(sink *self, bytes data, shard_error *error) {
  if (!self->held.size || self->held.data + self->held.size != data.data) {
    TRY(sink_flush(self, error));
    self->held.data = data.data;
  }
  self->held.size += data.size;
  self->size += data.size;
  return SHARD_OK;
}

shard_status sink_copy(sink *self, const source *from, shard_range range, shard_error *error) {
  if (from->fd < 0)
    return sink_write(self, (bytes){from->data + (range.offset - from->offset), range.size}, error);
  shard_range *held = &self->held_range;
  if (!held->size || self->held_source != from || held->offset + held->size != range.offset) {
    TRY(sink_flush(self, error));
    self->held_source = from;
    held->offset = range.offset;
  }
  held->size += range.size;
  self->size += range.size;
  return SHARD_OK;
}

shard_status sink_patch(sink *self, bytes data, uint64_t offset, shard_error *error) {
  if (!self->memory) return write_at(self, data, offset, error);
  memcpy(self->memory->data + offset, data.data, data.size);
  return SHARD_OK;
}
