#ifndef SHARD_LOCK_H
#define SHARD_LOCK_H

#include "base/pool.h"
#include "io/network.h"
#include "io/path.h"
#include "io/sync.h"

struct shard_lock {
  os_file fd;
  call_id holder;    /* zero while the lock is only waited for */
  named_file file;   /* the lock file */
  uint64_t deadline; /* of the wait, in os_monotonic_ns, or 0 */
  /* The errno of a file system without locks, or 0. Only this process's threads then take turns. */
  int refusal;
  bool owns_file;                           /* so it unlinks the lock file */
  int made_folders;                         /* how many of those above the file had to be made */
  char *path, *temporary_path, *first_path; /* one allocation, with file.path */
  struct shard_lock *previous, *next;
};

/* If `*lock` holds another file's lock, that is given up. On failure `*lock` is NULL. It succeeds
 * on a file system without locks, so a caller that will store what it has read asks the next. */
shard_status lock_acquire(call *in, const char *path, shard_lock **lock, shard_error *error);
static inline void lock_release(shard_lock **lock) { shard_lock_release(*lock); }

/* Whether no other writer can be at work: the lock is real, or the user has said so. */
bool lock_is_exclusive(const shard_lock *self, const call *in);
/* The same as a failure with ENOLCK. A NULL lock passes. */
shard_status lock_check_exclusive(const shard_lock *self, const call *in, shard_error *error);

/* Deletes a dead writer's temporary file, unless it is an orphan. Real locks do so by themselves.
 */
void lock_remove_leftovers(const shard_lock *self);

/* Syncs the folder of the file, and those that hold the folders which were made for it. */
shard_status lock_sync_folders(const shard_lock *self, const call *in, shard_error *error);

/* Gives the file's orphan its name if it is whole, and otherwise deletes it. */
shard_status lock_resolve_orphan(const shard_lock *self, bool is_whole, shard_error *error);

#endif
