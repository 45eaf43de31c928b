/* What the Python package uses beyond shard.h. This header is not installed, its names are not
 * exported, and unlike those of shard.h they may change in any release. */
#ifndef SHARD_EXTENSION_H
#define SHARD_EXTENSION_H

#include "shard.h"

/* The default number of threads: the CPUs that the process may run on, within its CPU quota. */
int shard_usable_cpus(void);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* What the calls on one open array share. shard_options cannot grow, so it points to one of these
 * in place of its guard. Zero it, and keep it alive as long as the options. */
typedef struct shard_context {
  /* The array's metadata, and the bytes that it must hold; otherwise calls give SHARD_STALE. Writes
   * check it under each lock, and reads unless they meet only shards that it was checked for. The
   * file is read again only when its times have changed. */
  const char *document_path;
  const void *document;
  size_t document_size;
  /* A file that exists while an append has claimed rows beyond the array's shape. A write with
   * shard_options.array_shape would drop those, so it gives SHARD_STALE instead. */
  const char *claim_path;
  /* Append to a shard even where a rewrite would be cheaper this once, since more is to come. */
  bool prefer_appending;

  uint64_t confirmed; /* libshard's own: the version of the file that last held the bytes, or 0 */
} shard_context;

void shard_context_attach(shard_context *context, shard_options *options);

/* ---- Locks ----------------------------------------------------------------------------------- */

/* Like shard_lock_acquire, but leaves `*lock` NULL if another holds it for over `seconds`. */
shard_status shard_lock_try(const char *path, double seconds, const shard_options *options,
                            shard_lock **lock, shard_error *error);

/* From now on, waiting for a lock that an unfinished call of the same thread holds fails with
 * EDEADLK. Python runs signal handlers in the middle of calls, and they may write. */
void shard_refuse_deadlocks(void);

/* Before a file is opened by other means: makes a network file system see what other clients have
 * done to its name. `was_stale` says that the last try gave ESTALE. */
void shard_refresh_name(const char *path, bool was_stale);

/* ---- Whole arrays ---------------------------------------------------------------------------- */

/* An array's objects, which all have one layout. An object's path is `prefix`, and then the numbers
 * of its position with `separator` between them. Its key is the path from `key_start` on. */
typedef struct shard_grid {
  const shard_layout *layout;
  const char *prefix;
  size_t key_start;
  char separator;
} shard_grid;

typedef struct shard_grid_error {
  shard_error cause;
  char key[704]; /* of the object that failed, or empty */
} shard_grid_error;

/* shard_read, on the files that the views touch. The first `pending_count` views are writes. */
shard_status shard_grid_read(const shard_grid *grid, const shard_view *views, size_t count,
                             size_t pending_count, const shard_options *options,
                             shard_grid_error *error);

/* The objects that some views touch, each with its own part of them, a batch at a time. The grid
 * and the views must outlive it. */
typedef struct shard_split shard_split;
shard_status shard_split_create(const shard_grid *grid, const shard_view *views, size_t count,
                                size_t pending_count, shard_split **split, shard_error *error);
void shard_split_free(shard_split *split);

/* The next batch, which is valid until the one after. It is empty at the end. */
shard_status shard_split_next(shard_split *split, const shard_object **objects, size_t *count,
                              shard_error *error);

/* shard_write, on all of the files. After a failure, another call writes those that are left. */
shard_status shard_split_write(shard_split *split, const shard_options *options,
                               shard_grid_error *error);

#endif
