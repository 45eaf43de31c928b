/* The stored side of a stream: claiming the rows, storing frames and publishing the shape. A "row"
 * is one index of the first axis. Frames are numbered in C order from the start of the array.
 *
 * A stream holds the array's claim. It stores and syncs its rows first, and publishes the shape
 * last. */
#ifndef SHARD_FRAMES_H
#define SHARD_FRAMES_H

#include "array/claim.h"
#include "array/consolidated.h"

typedef struct {
  shard_array *array;
  shard_options options;
  claim claim;
  shard_context context;
  holder *holders;
  uint64_t next_search;           /* for holders, in os_monotonic_ns */
  int ndim, leading;              /* all axes, and those ahead of a frame's */
  int64_t shape[SHARD_MAX_DIMS];  /* with the rows that are stored but not yet published */
  shard_axis row[SHARD_MAX_DIMS]; /* the counts and strides of one row in C order */
  size_t frame_size;
  int64_t row_frames;
  int64_t layer_frames; /* of a whole layer */
  int64_t layer_period; /* layers start anew after this many frames */
  int64_t frame_limit;  /* no frame may have this number */
  int64_t shown_rows;   /* in the stored document */
  int64_t old_rows;     /* before the stream */
  int64_t padded_end;   /* of the last row whose missing frames were set to the fill value */
} frame_store;

/* Takes the claim, and sets `*first` to the number of the first frame. `self` starts as zeros. */
shard_status frames_claim(frame_store *self, shard_array *array, int64_t start,
                          const shard_options *options, int64_t *first, shard_error *error);
void frames_release(frame_store *self);

/* The number of the first frame after the layer that `frame` is in. */
int64_t frames_layer_end(const frame_store *self, int64_t frame);

/* Stores the frames from `first` up to `end`, and publishes the rows that are now whole. With
 * `is_flush`, also the one that is not. */
shard_status frames_store(frame_store *self, const uint8_t *data, int64_t first, int64_t end,
                          bool is_flush, shard_error *error);

#endif
