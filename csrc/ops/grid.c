/* Reading and writing an array's files, at no cost to the caller for each of them. */
#include <stdio.h>

#include "format/split.h"
#include "io/guard.h"

static shard_status name_key(shard_status status, const shard_split *split,
                             shard_grid_error *error) {
  if (status != SHARD_OK && error->cause.object < split->count)
    snprintf(error->key, sizeof error->key, "%s",
             split->objects[error->cause.object].path + split->grid->key_start);
  return status;
}

/* The call for a batch may end before it first polls. */
static shard_status next_batch(shard_split *split, call *in, shard_error *error) {
  TRY(split_advance(split, error));
  return split->count ? call_poll(in, error) : SHARD_OK;
}

shard_status shard_grid_read(const shard_grid *grid, const shard_view *views, size_t count,
                             size_t pending_count, const shard_options *options,
                             shard_grid_error *error) {
  CALL(self, options);
  READ_GUARD(guard);
  TRY(guard_begin(&guard, &self, &error->cause));
  shard_split split SCOPED(split_end);
  TRY(split_begin(&split, grid, views, count, pending_count, &error->cause));
  for (;;) {
    TRY(next_batch(&split, &self, &error->cause));
    if (!split.count) return SHARD_OK;
    shard_status status =
        shard_read(grid->layout, split.objects, split.count, &self.options, &error->cause);
    TRY(name_key(status, &split, error));
  }
}

/* Leaves in the batch the objects that were not written. */
static shard_status write_batch(shard_split *split, const shard_options *options,
                                shard_grid_error *error) {
  shard_result *results AUTO_FREE = allocate(split->count, sizeof *results);
  if (!results) return fail_memory(&error->cause);
  shard_status status = shard_write(split->grid->layout, split->objects, split->count, options,
                                    results, &error->cause);
  name_key(status, split, error);
  size_t left = 0;
  for (size_t i = 0; status != SHARD_OK && i < split->count; i++)
    if (results[i].outcome == SHARD_NOT_DONE) split->objects[left++] = split->objects[i];
  split->count = left;
  return status;
}

shard_status shard_split_write(shard_split *split, const shard_options *options,
                               shard_grid_error *error) {
  CALL(self, options);
  for (;;) {
    if (!split->count) TRY(next_batch(split, &self, &error->cause));
    if (!split->count) return SHARD_OK;
    TRY(write_batch(split, options, error));
  }
}
