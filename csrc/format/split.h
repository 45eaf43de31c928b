/* Splits views among the objects of an array. cells.h does the same within one shard. */
#ifndef SHARD_SPLIT_H
#define SHARD_SPLIT_H

#include "extension.h"
#include "format/selection.h"

/* The positions that a view touches between two corners of the grid, in row-major order. */
typedef struct {
  const shard_view *view;
  const int64_t *low, *high; /* NULL: no bounds */
  int64_t position[SHARD_MAX_DIMS];
  bool ended;
} cursor;

struct shard_split {
  const shard_grid *grid;
  const shard_view *views;
  size_t view_count, pending_count;

  /* One view without points may touch any number of objects, so it is split as it is needed. */
  bool is_lazy;
  cursor lazy;
  buffer positions; /* of the objects found, `ndim` numbers each */
  size_t found;
  buffer touches, starts; /* by object, and where each object's begin */
  size_t next;            /* the first object that no batch has had */

  buffer batch;
  shard_object *objects;
  size_t count;
};

shard_status split_begin(shard_split *self, const shard_grid *grid, const shard_view *views,
                         size_t count, size_t pending_count, shard_error *error);
/* Replaces `objects` and `count` by the next batch. */
shard_status split_advance(shard_split *self, shard_error *error);
void split_end(shard_split *self);

#endif
