/* What the Python package uses beyond shard.h. This header is not installed, its names are not
 * exported, and unlike those of shard.h they may change in any release. */
#ifndef SHARD_EXTENSION_H
#define SHARD_EXTENSION_H

#include "shard.h"

/* The default number of threads: the CPUs that the process may run on, within its CPU quota. */
int shard_usable_cpus(void);

/* The instruction set of the inner loops, such as "avx2" or "portable". */
const char *shard_simd_name(void);

/* ---- The cache of decoded chunks ------------------------------------------------------------- */

/* Reads whose context names it keep the chunks that they use only in part, up to `capacity` bytes.
 * Any number of threads and arrays may share it. NULL if there is no memory. */
typedef struct shard_cache shard_cache;
shard_cache *shard_cache_create(size_t capacity);
void shard_cache_free(shard_cache *cache);
size_t shard_cache_used(shard_cache *cache);

/* shard_read, with a number for the version of each object that is not a file. Objects with equal
 * numbers must have equal bytes. 0 is unknown: the cache then compares the stored bytes. */
shard_status shard_read_versions(const shard_layout *layout, const shard_object *objects,
                                 const uint64_t *versions, size_t count,
                                 const shard_options *options, shard_error *error);

/* Fills the views from what the cache holds of that version, without any stored bytes. `served` has
 * a zeroed flag for each entry of object->index or, without an index, one for the object. Those of
 * the chunks that need not be fetched are set. */
shard_status shard_read_cached(const shard_layout *layout, const shard_object *object,
                               uint64_t version, const shard_options *options, bool *served,
                               shard_error *error);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* What the calls on one open array share. shard_options cannot grow, so it points to one of these
 * in place of its guard. Zero it, and keep it alive as long as the options. */
typedef struct shard_context {
  /* The array's metadata, and the bytes that it must hold; otherwise calls give SHARD_STALE. Writes
   * check it under each lock. A read needs it to be one and the same file before and after, unless
   * it meets only shards that were checked under that file; after SHARD_STALE, another try may
   * succeed. The file is read again only when its times have changed. */
  const char *document_path;
  const void *document;
  size_t document_size;
  /* A file that exists while an append has claimed rows beyond the array's shape. A write with
   * shard_options.array_shape would drop those, so it gives SHARD_STALE instead. */
  const char *claim_path;
  /* Append to a shard even where a rewrite would be cheaper this once, since more is to come. */
  bool prefer_appending;
  /* Nobody else writes here, so a file system without locks is written all the same. */
  bool single_writer;
  /* The files belong to a node that a job is still filling, so no old data depends on them. */
  bool is_unpublished;

  /* Where reads keep decoded chunks, or NULL. Contexts with the same `array_number` share entries,
   * and must have the same layout. A read of all of a chunk within `array_shape` passes it by. */
  shard_cache *cache;
  uint64_t array_number;
  const int64_t *array_shape;

  /* The rest is libshard's own. */
  const struct named_file *held; /* a lock's file; a write gives SHARD_STALE once that is gone */
  struct read_guard *read;       /* set in the copy that one read makes for itself */
  uint64_t confirmed;            /* the version of the file that last held the bytes, or 0 */
} shard_context;

void shard_context_attach(shard_context *context, shard_options *options);

/* ---- Views of fields ------------------------------------------------------------------------- */

/* A view that moves only some bytes of each item. A write through it keeps the other bytes as it
 * finds them under the object's lock, so it never covers a chunk. */
typedef struct shard_fields {
  void *data;                /* as in shard_view; it holds whole items */
  const shard_range *ranges; /* within an item */
  size_t range_count;
  shard_axis axes[];
} shard_fields;

/* shard_view cannot grow, so this makes it stand for `fields`, which must outlive it. */
void shard_fields_attach(const shard_fields *fields, shard_view *view);

/* ---- Index arrays ---------------------------------------------------------------------------- */

/* Lists the place at which each run of consecutive numbers begins, and returns how many runs there
 * are. If that is over `most`, it soon gives up and returns 0. */
size_t shard_find_runs(const int64_t *coords, size_t count, int64_t *places, size_t most);

/* ---- Items of variable length ---------------------------------------------------------------- */

/* Owns strings or bytes. Views and chunks hold a handle for each: a pointer, which is NULL for the
 * fill value. Threads may share a table. With `is_text`, what is decoded must be valid UTF-8. */
typedef struct shard_items shard_items;
shard_items *shard_items_create(const void *fill, uint32_t fill_size, bool is_text);
void shard_items_free(shard_items *table);

/* From `count` items in the form of Zarr's vlen-bytes to their handles, and back. */
shard_status shard_items_split(shard_items *table, const void *data, size_t size, void *handles,
                               size_t count, shard_error *error);
size_t shard_items_joined_size(const shard_items *table, const void *handles, size_t count);
void shard_items_join(const shard_items *table, const void *handles, size_t count, void *data);

/* The same as a custom codec, for chunks of `count` handles. `user` is a shard_items_codec. */
typedef struct shard_items_codec {
  shard_items *table;
  size_t count;
  uint64_t max_size;
} shard_items_codec;
shard_status shard_items_transform(void *user, bool encode, const void *data, size_t size,
                                   shard_output *output, shard_error *error);

/* An array of NumPy's StringDType, with the functions of NumPy's C API that reach its strings. */
typedef struct shard_string {
  size_t size;
  const void *data;
} shard_string;

typedef struct shard_strings {
  char *data;
  size_t count, stride;
  void *type;
  void *(*acquire)(void *type);
  void (*release)(void *allocator);
  int (*load)(void *allocator, const void *item, shard_string *result);
  int (*pack)(void *allocator, void *item, const void *data, size_t size);
} shard_strings;

shard_status shard_items_from_strings(shard_items *table, const shard_strings *from, void *handles,
                                      shard_error *error);
shard_status shard_items_to_strings(const shard_items *table, const void *handles,
                                    const shard_strings *to, shard_error *error);

/* ---- Other codecs on a shard's index --------------------------------------------------------- */

/* For the shard at `depth` (0: the outermost) of a layout that is not in use yet. The custom codec
 * turns the entries, as they are in memory, into exactly `max_size` bytes, and back. */
shard_status shard_layout_set_index_codec(shard_layout *layout, int depth, const shard_codec *codec,
                                          shard_error *error);

/* ---- Statistics ------------------------------------------------------------------------------ */

typedef enum shard_statistic {
  SHARD_LEAST,        /* the target has the source's type, and must start with one of its items */
  SHARD_GREATEST,     /* likewise */
  SHARD_WRAPPING_SUM, /* of integers, in 64 bits */
  SHARD_REAL_SUM      /* in doubles */
} shard_statistic;

/* All buffers are aligned, in C order without gaps, and do not overlap. */
typedef struct shard_accumulation {
  shard_statistic statistic;
  shard_number number;
  size_t item_size; /* 1, 2, 4 or 8; of floats, 4 or 8 */
  bool skips_nan;   /* only for floats. Otherwise a NaN makes its result NaN. */
  int ndim;
  const int64_t *shape;
  const int64_t *target_shape; /* 1 along the axes that are reduced, and otherwise `shape` */
  const void *source;
  void *target;
  /* Of the target's shape, for real sums. Those of 8-byte items need `errors`, and add to it what
   * rounding took from the target. Those that skip NaNs need `counts`, of the other items. */
  double *errors, *counts;
} shard_accumulation;

/* Takes the source into the target, on this thread. The order of the additions depends only on the
 * shapes, so every processor gives the same sums. */
shard_status shard_accumulate(const shard_accumulation *job, shard_error *error);

/* Moves some of `*count` items of 1, 2, 4 or 8 bytes to the front, and counts those. Every
 * bit pattern is among them, and few are there twice unless there are thousands of patterns. */
shard_status shard_drop_repeats(void *items, size_t *count, size_t item_size, shard_error *error);

/* ---- Locks ----------------------------------------------------------------------------------- */

/* Like shard_lock_acquire, but leaves `*lock` NULL if another holds it for over `seconds`. */
shard_status shard_lock_try(const char *path, double seconds, const shard_options *options,
                            shard_lock **lock, shard_error *error);

/* Whether a living process holds the lock on `path`. It takes nothing and changes nothing. */
bool shard_lock_is_held(const char *path);

/* From now on, waiting for a lock that an unfinished call of the same thread holds fails with
 * EDEADLK. Python runs signal handlers in the middle of calls, and they may write. */
void shard_refuse_deadlocks(void);

/* Before a file is opened by other means: makes a network file system see what other clients have
 * done to its name. `has_failed` says that the last try gave ESTALE or found nothing. Returns
 * whether NFS may be in use, where a file that is being replaced can seem to be missing. */
bool shard_refresh_name(const char *path, bool has_failed);

/* Whether a file is missing because a writer died on NFS while replacing it. Its contents are then
 * in its temporary file. */
bool shard_has_orphan(const char *path);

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
