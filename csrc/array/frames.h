/* The stored side of a stream: claiming the rows, storing frames and publishing the shape. A "row"
 * is one index of the first axis. Frames are numbered in C order from the start of the array.
 *
 * The protocol is shared with pyshard. Whoever changes the shape holds ROWS_LOCK, whose file tells
 * other writers to keep what lies beyond the shape. It stores its rows first, and publishes the
 * shape last. A stream takes STREAM_LOCK before that, so that others refuse instead of waiting. */
#ifndef SHARD_FRAMES_H
#define SHARD_FRAMES_H

#include "array/array.h"

typedef struct {
  shard_array *array;
  shard_options options;
  shard_lock *stream_lock, *rows_lock;
  int ndim, leading;              /* all axes, and those ahead of a frame's */
  int64_t shape[SHARD_MAX_DIMS];  /* with the rows that are stored but not yet published */
  shard_axis row[SHARD_MAX_DIMS]; /* the counts and strides of one row in C order */
  size_t frame_size;
  int64_t row_frames;
  int64_t layer_frames; /* of a whole layer */
  int64_t layer_period; /* layers start anew after this many frames */
  int64_t frame_limit;  /* no frame may have this number */
  int64_t seen_rows;    /* the most that the stored document has shown */
  int64_t padded_end;   /* of the last row whose missing frames were set to the fill value */
} frame_store;

/* Takes both locks, and sets `*first` to the number of the first frame. `self` starts as zeros. */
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
