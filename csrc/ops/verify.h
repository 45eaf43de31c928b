#ifndef SHARD_VERIFY_H
#define SHARD_VERIFY_H

#include "io/source.h"

/* Decodes every chunk of a shard whose index is loaded, and fails on the first bad one. */
shard_status verify_chunks(const source *from, const shard_layout *shard, shard_error *error);

/* Fails on the first fault of an object that is present. */
shard_status verify_whole(source *from, const shard_layout *layout, shard_error *error);

#endif
