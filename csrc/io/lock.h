#ifndef SHARD_LOCK_H
#define SHARD_LOCK_H

#include <sys/types.h>

#include "base/pool.h"

#define LOCK_SUFFIX ".__lock"
#define TEMPORARY_SUFFIX ".__tmp"

struct shard_lock {
  int fd;
  call_id holder; /* zero while the lock is only waited for */
  dev_t device;
  ino_t inode;                             /* of the lock file */
  uint64_t deadline;                       /* of the wait, in monotonic_ns, or 0 */
  char *path, *lock_path, *temporary_path; /* one allocation */
  struct shard_lock *previous, *next;
};

/* If `*lock` holds another file's lock, that is given up. On failure `*lock` is NULL. */
shard_status lock_acquire(call *in, const char *path, shard_lock **lock, shard_error *error);
static inline void lock_release(shard_lock **lock) { shard_lock_release(*lock); }

/* Whether this process holds, or waits for, any lock. */
bool any_lock_is_open(void);

bool path_is_missing(const char *path);
/* To be freed. NULL if there is no memory. */
char *parent_of(const char *path);

/* Makes a file's contents, or the directory entry of `path`, survive a power cut. */
shard_status sync_file(int fd, shard_error *error);
shard_status sync_parent(const char *path, shard_error *error);

#endif
