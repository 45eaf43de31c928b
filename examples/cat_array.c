/* Writes an array's values to standard output, in C order and the machine's byte order.
 *
 *   cat_array image.zarr/0 > values.raw
 */
#include <shard.h>
#include <stdio.h>
#include <stdlib.h>

/* The array is read in slabs of whole chunks, as near to this size as they allow. */
#define SLAB_BYTES ((int64_t)16 << 20)
/* Beyond this size, a slab is thinner than a chunk, and chunks are decoded more than once. */
#define MAX_SLAB_BYTES ((int64_t)1 << 30)

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* A slab is whole along the last axes, and one item thick along the first. Returns its bytes. */
static int64_t choose_slab(const shard_array *array, const int64_t *shape, int64_t *slab) {
  int ndim = shard_array_ndim(array), first_thick = 0;
  const int64_t *chunks = shard_array_chunks(array);
  while (first_thick < ndim && smaller(chunks[first_thick], shape[first_thick]) == 1) first_thick++;
  int64_t size = (int64_t)shard_array_item_size(array);
  bool is_whole = true;
  for (int d = ndim - 1; d >= 0; d--) {
    int64_t wanted = SLAB_BYTES / size / chunks[d] * chunks[d];
    if (wanted < chunks[d]) wanted = chunks[d];
    if (d > first_thick) wanted = shape[d];
    slab[d] = is_whole ? smaller(smaller(wanted, shape[d]), MAX_SLAB_BYTES / size) : 1;
    is_whole &= slab[d] == shape[d];
    size *= slab[d];
  }
  return size;
}

/* Returns NULL, or the cause of a failure. */
static const char *cat(shard_array *array, shard_error *error) {
  int ndim = shard_array_ndim(array);
  int64_t shape[SHARD_MAX_DIMS], slab[SHARD_MAX_DIMS], start[SHARD_MAX_DIMS] = {0};
  shard_array_shape(array, shape);
  for (int d = 0; d < ndim; d++)
    if (shape[d] == 0) return NULL;
  void *values = malloc((size_t)choose_slab(array, shape, slab));
  const char *failure = values ? NULL : "out of memory";

  for (bool more = true; more && !failure;) {
    int64_t count[SHARD_MAX_DIMS];
    size_t size = shard_array_item_size(array);
    for (int d = 0; d < ndim; d++) {
      count[d] = smaller(slab[d], shape[d] - start[d]);
      size *= (size_t)count[d];
    }
    if (shard_array_read(array, start, count, values, size, NULL, error))
      failure = error->message;
    else if (fwrite(values, 1, size, stdout) != size || fflush(stdout))
      failure = "cannot write to standard output";

    more = false;
    for (int d = ndim - 1; d >= 0 && !more; d--) {
      start[d] += slab[d];
      more = start[d] < shape[d];
      if (!more) start[d] = 0;
    }
  }
  free(values);
  return failure;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: cat_array PATH\n");
    return 1;
  }
  shard_array *array;
  shard_error error;
  const char *failure = shard_array_open(argv[1], SHARD_READ_ONLY, &array, &error)
                            ? error.message
                            : cat(array, &error);
  shard_array_close(array);
  if (failure) fprintf(stderr, "cat_array: %s\n", failure);
  return failure ? 1 : 0;
}
