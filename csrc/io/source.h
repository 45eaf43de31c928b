/* The stored bytes of one object, in a file or in memory, and its index. */
#ifndef SHARD_SOURCE_H
#define SHARD_SOURCE_H

#include "base/pool.h"
#include "io/index_cache.h"
#include "io/version.h"

#define LOCAL_GAP (4 * KIB) /* reading this much is about as dear as another system call */

typedef struct {
  call *call;
  bool present;
  bool is_orphan; /* see network.h */
  os_file fd;     /* -1 if in memory */
  os_info info;
  object_version version;
  const uint8_t *data;
  uint64_t offset, size; /* of `data` within the object; all of a file */
  /* If set, only these parts of the object are at hand. They ascend, and do not overlap. */
  const shard_object *windows;
  size_t window_count;
  const shard_range *entries;
  shared_index *index; /* owns `entries`, unless the caller gave them */
} source;

void source_close(source *self);
#define SOURCE(name, in) source name SCOPED(source_close) = {.call = (in), .fd = -1}

/* A missing file is no failure: it leaves `present` false. */
shard_status source_open_file(source *self, const char *path, shard_error *error);
shard_status source_open(source *self, const shard_object *object, shard_error *error);
/* Where a range of a source in memory is, or NULL if no window holds all of it. */
const uint8_t *source_address(const source *self, shard_range range);
void source_wrap(source *self, bytes data);

shard_status source_read_into(const source *self, shard_range range, uint8_t *dst,
                              shard_error *error);
/* The same from a file, with idle threads sharing a large range. */
shard_status source_read_shared(const source *self, shard_range range, uint8_t *dst,
                                shard_error *error);
/* Points `result` at the bytes, which are read into the start of `spare` if need be. */
shard_status source_read(const source *self, shard_range range, buffer *spare, bytes *result,
                         shard_error *error);

/* Starts reading a range of a file into the page cache, without waiting. */
void source_prefetch(const source *self, shard_range range);

/* Whether reading a range of a file would wait for the disk, where the system can tell. If so, it
 * sets the call's `met_cold`. */
bool source_would_wait(const source *self, shard_range range);

/* Sets `entries`, if the source is present. */
shard_status source_load_index(source *self, const shard_layout *shard, shard_error *error);

#endif
