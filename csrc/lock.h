#ifndef SHARD_LOCK_H
#define SHARD_LOCK_H

#include "pool.h"

struct shard_lock {
  int fd;
  char *lock_path, *temporary_path; /* both live after `path` */
  struct shard_lock *previous, *next;
  char path[];
};

shard_status lock_acquire(call *in, const char *path, shard_lock **lock, shard_error *error);

/* Makes a file's contents, or the directory entry of `path`, survive a power cut. */
shard_status sync_file(int fd, shard_error *error);
shard_status sync_parent(const char *path, shard_error *error);

#endif
