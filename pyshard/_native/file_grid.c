#include "file_grid.h"

#include "base/base.h"

enum { FILES_PER_CALL = 2048, MAX_DIGITS = 19 };

static char *put_number(char *at, int64_t number) {
  if (number > 9) at = put_number(at, number / 10);
  *at = (char)('0' + number % 10);
  return at + 1;
}

static void name_file(const file_grid *self, const int64_t *position, int64_t *origin, char *path) {
  char *end = stpcpy(path, self->prefix);
  for (int d = 0; d < self->ndim; d++) {
    origin[d] = position[d] * self->object_shape[d];
    end = put_number(end, position[d]);
    *end++ = d + 1 < self->ndim ? self->separator : '\0';
  }
}

shard_status file_grid_transfer(const file_grid *self, bool write, const int64_t *starts,
                                const int64_t *counts, const int64_t *strides, void *data,
                                shard_error *error) {
  size_t ndim = (size_t)self->ndim, total = 1; /* which is at most the items of the box */
  shard_axis axes[SHARD_MAX_DIMS];
  int64_t first[SHARD_MAX_DIMS], last[SHARD_MAX_DIMS], position[SHARD_MAX_DIMS];
  for (size_t d = 0; d < ndim; d++) {
    axes[d] = (shard_axis){.start = starts[d], .count = counts[d], .stride = strides[d]};
    first[d] = position[d] = starts[d] / self->object_shape[d];
    last[d] = (starts[d] + counts[d] - 1) / self->object_shape[d];
    total *= (size_t)(last[d] - first[d] + 1);
  }
  shard_view view = {.data = data, .axes = axes};

  size_t most = MIN(total, FILES_PER_CALL);
  size_t path_size = strlen(self->prefix) + ndim * (MAX_DIGITS + 1);
  shard_object *objects AUTO_FREE =
      allocate(most, sizeof *objects + ndim * sizeof(int64_t) + path_size);
  if (!objects) return fail_memory(error);
  int64_t *origins = (int64_t *)(objects + most);
  char *paths = (char *)(origins + most * ndim);

  const shard_options *options = self->options;
  for (size_t done = 0; done < total; done += most) {
    /* A call may end before it first polls. */
    if (done && options->cancelled(options->user)) return fail(error, SHARD_CANCELLED, "cancelled");
    size_t count = MIN(most, total - done);
    for (size_t i = 0; i < count; i++) {
      name_file(self, position, origins + i * ndim, paths + i * path_size);
      objects[i] = (shard_object){origins + i * ndim, &view, 1, .path = paths + i * path_size};
      for (size_t d = ndim; d-- && ++position[d] > last[d];) position[d] = first[d];
    }
    shard_status status = write ? shard_write(self->layout, objects, count, options, NULL, error)
                                : shard_read(self->layout, objects, count, options, error);
    TRY(in_object(status, error, done + error->object));
  }
  return SHARD_OK;
}
