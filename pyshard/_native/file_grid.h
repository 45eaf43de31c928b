/* Names the files that a box of an array touches, and hands them to libshard. In Python, that takes
 * longer than a small chunk does. This is part of the extension, and not of libshard. */
#ifndef PYSHARD_FILE_GRID_H
#define PYSHARD_FILE_GRID_H

#include "shard.h"

typedef struct {
  const shard_layout *layout;
  const shard_options *options;
  int ndim; /* at least 1 */
  const int64_t *object_shape;
  const char *prefix; /* a path is this, and then the position's numbers, */
  char separator;     /* with this between them */
} file_grid;

/* Every count is at least 1. In an error, the files are numbered in row-major order. */
shard_status file_grid_transfer(const file_grid *self, bool write, const int64_t *starts,
                                const int64_t *counts, const int64_t *strides, void *data,
                                shard_error *error);

#endif
