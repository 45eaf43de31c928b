/* What a writer does about the orphan that a dead one left on NFS; see io/network.h. */
#ifndef SHARD_ORPHAN_H
#define SHARD_ORPHAN_H

#include "io/publish.h"

/* Whether there is no such file, nor a living or dead writer's work on one. */
bool object_is_vacant(const shard_object *object);

/* target_open. An orphan becomes the object if all of it decodes, and is deleted if it does not. */
shard_status open_and_adopt(target *file, const shard_layout *layout, const shard_object *object,
                            shard_error *error);

#endif
