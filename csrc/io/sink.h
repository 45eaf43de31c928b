/* Where a new object's bytes go: a file or memory. Adjacent pieces are joined into one transfer, so
 * what is written must stay valid until sink_flush. */
#ifndef SHARD_SINK_H
#define SHARD_SINK_H

#include "io/source.h"

typedef struct {
  call *call;
  os_file fd;
  buffer *memory;  /* used instead of `fd` if set; it must start empty */
  uint64_t size;   /* with what is held back */
  bool write_back; /* start writing to the disk as the file grows */
  uint64_t written_back;
  bytes held;
  const source *held_source;
  shard_range held_range;
} sink;

shard_status sink_write(sink *self, bytes data, shard_error *error);
shard_status sink_copy(sink *self, const source *from, shard_range range, shard_error *error);
shard_status sink_flush(sink *self, shard_error *error);
/* Overwrites bytes that are there already, after a flush. */
shard_status sink_patch(sink *self, bytes data, uint64_t offset, shard_error *error);

#endif
