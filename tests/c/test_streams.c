/* Arrays by path and their streams, with threads, for the sanitizers. tests/native compares them
 * with Python and with other libraries. */
#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "check.h"

static char root[] = "/tmp/libshard-XXXXXX", path[64];
static shard_error error;

static shard_array *create(int ndim, const int64_t *shape, const int64_t *chunks,
                           const int64_t *shards) {
  static int number;
  snprintf(path, sizeof path, "%s/%d", root, number++);
  shard_array_spec spec = {ndim,
                           shape,
                           chunks,
                           shards,
                           "uint32",
                           .fill = &(uint32_t){7},
                           .codec_count = 1,
                           .codecs = &(shard_codec){.id = SHARD_CODEC_ZSTD},
                           .attributes = "{\"a\": 1}"};
  shard_array *array, *second;
  CHECK(!shard_array_create(path, &spec, NULL, &array, &error));
  CHECK(shard_array_create(path, &spec, NULL, &second, &error) == SHARD_IO && !second);
  CHECK(error.os_error == EEXIST);
  return array;
}

/* Returns the rows. The first `streamed` items count up from 100, and the rest are the fill value.
 */
static int64_t check_items(shard_array *array, size_t streamed) {
  int64_t shape[SHARD_MAX_DIMS];
  CHECK(!shard_array_refresh(array, NULL));
  shard_array_shape(array, shape);
  size_t count = 1;
  for (int d = 0; d < shard_array_ndim(array); d++) count *= (size_t)shape[d];
  uint32_t *items AUTO_FREE = allocate(count, 4);
  CHECK(!shard_array_read(array, NULL, shape, items, 4 * count, NULL, NULL));
  for (size_t i = 0; i < count; i++) CHECK(items[i] == (i < streamed ? 100 + i : 7));
  return shape[0];
}

static void deliver(shard_stream *stream, size_t *streamed, size_t count) {
  uint32_t *items AUTO_FREE = allocate(count, 4);
  for (size_t i = 0; i < count; i++) items[i] = (uint32_t)(100 + (*streamed)++);
  CHECK(!shard_stream_write(stream, items, 4 * count, &error));
}

static void test_any_geometry(void) {
  int ndim = 1 + (int)random_below(5);
  int64_t shape[5], chunks[5], shards[5];
  size_t frame = 1, row = 1, streamed = 0;
  for (int d = 0; d < ndim; d++) {
    shape[d] = d ? 1 + (int64_t)random_below(4) : 0;
    chunks[d] = 1 + (int64_t)random_below(4);
    shards[d] = chunks[d] * (1 + (int64_t)random_below(3));
    if (d) row *= (size_t)shape[d];
    if (d && d >= ndim - 2) frame *= (size_t)shape[d];
  }
  shard_array *array = create(ndim, shape, chunks, random_below(4) ? shards : NULL);
  shard_stream *stream;
  CHECK(!shard_stream_open(array, SHARD_AT_END, NULL, &stream, &error));
  for (int step = 0; step < 5; step++) {
    deliver(stream, &streamed, frame * random_below(6));
    if (random_below(3)) continue;
    CHECK(!shard_stream_flush(stream, &error));
    CHECK(check_items(array, streamed) == (int64_t)divide_up(streamed, row));
  }
  CHECK(!shard_stream_close(stream, &error));
  CHECK(check_items(array, streamed) == (int64_t)divide_up(streamed, row));
  shard_array_close(array);
}

static atomic_bool is_over;

static void *read_along(void *array) {
  for (int64_t last = 0; !is_over; usleep(200)) {
    int64_t rows = check_items(array, SIZE_MAX);
    CHECK(rows >= last && rows % 2 == 0);
    last = rows;
  }
  return NULL;
}

static void *write_along(void *array) {
  for (uint32_t same = 100; !is_over; usleep(200))
    CHECK(!shard_array_write(array, NULL, (int64_t[]){1, 1, 1}, &same, 4, NULL, NULL));
  return NULL;
}

static void test_threads_share_a_handle(void) {
  shard_array *array = create(3, (int64_t[]){0, 8, 8}, (int64_t[]){2, 4, 4}, (int64_t[]){64, 8, 4});
  shard_stream *stream, *second;
  size_t streamed = 0;
  CHECK(!shard_stream_open(array, 0, NULL, &stream, &error));
  CHECK(shard_stream_open(array, 0, NULL, &second, &error) == SHARD_IO && error.os_error == EBUSY);
  CHECK(shard_stream_write(stream, "", 1, &error) == SHARD_INVALID);
  deliver(stream, &streamed, 128);
  CHECK(!shard_stream_flush(stream, &error));
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    CHECK(!pthread_create(&threads[i], NULL, i ? read_along : write_along, array));
  for (int frame = 2; frame < 60; frame++) deliver(stream, &streamed, 64);
  CHECK(!shard_stream_close(stream, &error));
  is_over = true;
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  CHECK(check_items(array, streamed) == 60);
  char *attributes;
  CHECK(!shard_array_attributes(array, &attributes, &error) && !strcmp(attributes, "{\"a\": 1}"));
  shard_free(attributes);
  shard_array_close(array);
}

static int remove_one(const char *name, const struct stat *file, int kind, struct FTW *walk) {
  (void)file, (void)kind, (void)walk;
  return remove(name);
}

int main(void) {
  shard_array *array;
  CHECK(mkdtemp(root));
  CHECK(shard_array_open(root, SHARD_READ_ONLY, &array, &error) == SHARD_IO && !array);
  CHECK(error.os_error == ENOENT);
#ifdef NO_LIBRARIES
  CHECK(shard_array_create(root, &(shard_array_spec){.data_type = "bool"}, NULL, &array, &error) ==
        SHARD_NO_LIBRARY);
  CHECK(strstr(error.message, "json-c is needed"));
  return rmdir(root);
#endif
  for (int round = 0; round < 60; round++) test_any_geometry();
  test_threads_share_a_handle();
  return nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
