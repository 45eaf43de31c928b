/* Making files and their names survive a power cut. */
#ifndef SHARD_SYNC_H
#define SHARD_SYNC_H

#include "base/pool.h"
#include "base/scratch.h"

shard_status sync_file(os_file fd, shard_error *error);

/* Folders that are to be synced, each once. */
typedef struct {
  buffer paths; /* of char *, which it owns */
} folder_set;

void folder_set_release(folder_set *self);
#define FOLDER_SET(name) folder_set name SCOPED(folder_set_release) = {0}

/* Adds the nearest `levels` folders above `path`. */
shard_status folder_set_add(folder_set *self, const char *path, int levels, shard_error *error);
shard_status folder_set_sync(folder_set *self, const call *in, shard_error *error);

#endif
