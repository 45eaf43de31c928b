/* Whether an array's metadata is still what the caller loaded.
 *
 * An array may be replaced by one whose metadata has the same bytes. So what a read finds belongs
 * to one array only if the metadata was the same file, unchanged, before and after. */
#ifndef SHARD_GUARD_H
#define SHARD_GUARD_H

#include "io/source.h"

/* For a writer that holds an object's lock: SHARD_STALE unless the call's guard holds. */
shard_status guard_write(const call *in, shard_error *error);

/* Ties one read, with every call that it makes, to the version of the metadata that it began with.
 */
typedef struct read_guard {
  shard_context context; /* the read's own copy */
  shard_context *shared;
  uint64_t version;
  /* The metadata, held open while its times are too recent to tell it from a file that reuses its
   * inode. Otherwise -1. */
  os_file fd;
} read_guard;

void guard_release(read_guard *self);
#define READ_GUARD(name)                 \
  read_guard name SCOPED(guard_release); \
  name.fd = -1

/* Comes first in a read, and changes the call's options. Within another read it does nothing. */
shard_status guard_begin(read_guard *self, call *in, shard_error *error);

/* For a reader that has opened an object, and loaded its index if it has one. */
shard_status guard_object(const source *object, shard_error *error);

/* Ends a read whose outcome is `status`, with the check that guard_object has put off. */
shard_status guard_read(const call *in, shard_status status, shard_error *error);

#endif
