/* The stored bytes of one object, in a file or in memory, and its index. */
#ifndef SHARD_SOURCE_H
#define SHARD_SOURCE_H

#include <sys/stat.h>

#include "base/pool.h"
#include "format/index.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static inline int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

#define ERASURE_UNKNOWN UINT64_MAX

/* Shared. Its entries never change. */
typedef struct {
  atomic_int references;
  atomic_uint_fast64_t checked_under; /* the version of the metadata that its file belongs to */
  atomic_uint_fast64_t erased_to;     /* see erase.h */
  shard_range entries[];
} shared_index;

/* Its entries are not set. NULL if there is no memory. */
shared_index *index_allocate(const shard_layout *shard);
void index_release(shared_index *index);

#define LOCAL_GAP (4 * KIB) /* reading this much is about as dear as another system call */

/* One state of an object. Two that are known and equal have the same bytes. */
typedef struct {
  bool is_known;
  uint64_t parts[5];
} object_version;

typedef struct {
  call *call;
  bool present;
  bool is_orphan; /* see network.h */
  int fd;         /* -1 if in memory */
  struct stat stat;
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

/* Whether the file changed so recently that its times may not show another change. */
bool may_change_unseen(const struct stat *file);

/* Known only if the file is old enough for any further change to show in its times. */
object_version version_of_file(const struct stat *file);

/* The process's cache of indexes, by the identity and times of their files. */
shared_index *cache_find(const struct stat *file, const shard_layout *shard);
void cache_insert(const struct stat *file, const shard_layout *shard, shared_index *index);

#endif
