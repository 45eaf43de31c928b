/* Whether an array's metadata is still what the caller loaded. */
#ifndef SHARD_GUARD_H
#define SHARD_GUARD_H

#include "io/source.h"

/* For a writer that holds an object's lock: SHARD_STALE unless the call's guard holds. */
shard_status guard_write(const call *in, shard_error *error);

/* For a reader that has opened an object, and loaded its index if it has one. An object that was
 * opened while the metadata still held belongs to this array, and not to one that replaced it. */
shard_status guard_object(const source *object, shard_error *error);

/* Ends a read whose outcome is `status`, with the check that guard_object has put off. */
shard_status guard_read(const call *in, shard_status status, shard_error *error);

#endif
