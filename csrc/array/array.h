/* An array that was opened by its path. */
#ifndef SHARD_ARRAY_H
#define SHARD_ARRAY_H

#include "array/document.h"

struct shard_array {
  char *folder; /* absolute, so that chdir does no harm */
  char *prefix;
  shard_mode mode;
  shard_layout *layout;
  shard_grid grid;
  shard_cache *cache; /* the shared one, its own, or NULL */
  uint64_t number;    /* in the cache */
  document *first;    /* for all that never changes */
  document *latest;   /* reached through array_latest */
};

/* A handle that has only its folder. array_adopt completes it. */
shard_status array_begin(const char *path, shard_mode mode, shard_array **array,
                         shard_error *error);
shard_status array_adopt(shard_array *self, document *first, shard_error *error);
static inline void array_release(shard_array **self) { shard_array_close(*self); }
static inline void free_split(shard_split **split) { shard_split_free(*split); }

/* A new reference to the document that was last seen. */
document *array_latest(const shard_array *self);

/* Replaces `*seen` by the document that is stored now. SHARD_STALE if that is another array's. */
shard_status array_reload(shard_array *self, document **seen, shard_error *error);

/* Takes a lock while the array exists, so that a deleted one's folder is not made again. With a
 * negative `seconds` it waits, and otherwise it may leave `*lock` NULL. */
shard_status array_lock(shard_array *self, const char *path, double seconds,
                        const shard_options *options, shard_lock **lock, shard_error *error);

/* For a v2 array that does not say how its keys are spelled: fails if an object that the views
 * touch is stored under the other spelling, which a read would miss and a write would hide. */
shard_status array_check_keys(const shard_array *self, const shard_view *views, size_t count,
                              shard_error *error);

shard_status array_check_writable(const shard_array *self, shard_error *error);

/* The caller's options without the fields that an array sets itself. */
shard_options array_options(const shard_options *given);

/* Sets the strides of a box in C order, and returns its bytes, or SIZE_MAX if it is too large. */
size_t set_c_strides(shard_axis *axes, int ndim, size_t item_size);

/* Decides how to go on, before a write's first try and after each that met other metadata or a
 * claim. It sets options->array_shape and attaches a context. */
typedef shard_status (*write_preparer)(void *user, document *seen, bool met_claim,
                                       shard_options *options, shard_error *error);

/* Stores the views, whatever others do to the shape and the attributes meanwhile. */
shard_status array_store(shard_array *self, const shard_view *views, size_t count,
                         shard_options options, write_preparer prepare, void *user,
                         shard_error *error);

#endif
