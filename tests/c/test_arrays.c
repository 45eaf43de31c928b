/* Reading and writing through the public API, against an array in memory. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

enum { ROWS = 240, COLUMNS = 480, WRITERS = 4 };
typedef uint16_t image[ROWS][COLUMNS];

static char path[64];
static const shard_options threaded = {.threads = 3};

static shard_codec random_codec(void) {
  shard_codec codec = {.id = (shard_codec_id)(1 + random_below(6)),
                       .level = (int)random_below(4),
                       .compressor = (shard_blosc_compressor)random_below(5),
                       .shuffle = (shard_blosc_shuffle)random_below(3),
                       .typesize = random_below(9),
                       .blocksize = random_below(3) * 500};
#ifdef NO_LIBRARIES /* as under qemu, where only our own codecs are at hand */
  if (codec.id != SHARD_CODEC_CRC32C) codec.id = SHARD_CODEC_BLOSC;
  codec.compressor = SHARD_BLOSC_BLOSCLZ;
#endif
  return codec;
}

static shard_layout *random_layout(void) {
  shard_codec codecs[] = {random_codec(), random_codec()};
  shard_layout_spec chunk = {.ndim = 2,
                             .shape = (int64_t[]){20, 48},
                             .item_size = 2,
                             .order = random_below(2) ? (int[]){1, 0} : NULL,
                             .swap_size = 2 * random_below(2),
                             .codecs = codecs,
                             .codec_count = random_below(3)};
  shard_layout_spec nested = {.ndim = 2,
                              .shape = (int64_t[]){60, 96},
                              .inner = &chunk,
                              .codecs = codecs,
                              .codec_count = random_below(2)};
  shard_layout_spec shard = {.ndim = 2,
                             .shape = (int64_t[]){ROWS, COLUMNS},
                             .inner = random_below(4) ? &chunk : &nested,
                             .index_at_start = !random_below(4)};
  shard_layout *layout;
  CHECK(shard_layout_create(&shard, &layout, NULL) == SHARD_OK);
  return layout;
}

static shard_axis random_axis(int64_t length, int64_t stride) {
  int64_t start = (int64_t)random_below((uint64_t)length), step = 1 + (int64_t)random_below(2);
  int64_t count = 1 + (int64_t)random_below((uint64_t)(length - 1 - start) / (uint64_t)step + 1);
  return (shard_axis){.start = start, .count = count, .step = step, .stride = stride * step};
}

static const shard_axis whole[] = {{.count = ROWS, .stride = 2 * COLUMNS},
                                   {.count = COLUMNS, .stride = 2}};

static void check_equals(const shard_layout *layout, shard_object object, image model) {
  uint8_t *found AUTO_FREE = random_bytes(sizeof(image), 256);
  object.views = &(shard_view){.data = found, .axes = whole};
  object.view_count = 1;
  CHECK(shard_read(layout, &object, 1, &threaded, NULL) == SHARD_OK);
  CHECK(memcmp(found, model, sizeof(image)) == 0);
}

static void never_called(void *user, int64_t entry, const char *message) {
  (void)user, (void)entry;
  CHECK(!message);
}

static void check_random_writes(bool in_file) {
  static image model;
  memset(model, 0, sizeof model);
  shard_layout *layout = random_layout();
  shard_object object = {.path = in_file ? path : NULL};
  for (int round = 0; round < 8; round++) {
    shard_axis axes[] = {random_axis(ROWS, 2 * COLUMNS), random_axis(COLUMNS, 2)};
    unsigned limit = round % 3 ? 4 : round ? 1 : 65536;
    for (int64_t y = 0; y < axes[0].count; y++)
      for (int64_t x = 0; x < axes[1].count; x++)
        model[axes[0].start + y * axes[0].step][axes[1].start + x * axes[1].step] =
            (uint16_t)random_below(limit);
    object.views = &(shard_view){.data = &model[axes[0].start][axes[1].start], .axes = axes};
    object.view_count = 1;
    shard_result result;
    CHECK(shard_write(layout, &object, 1, &threaded, &result, NULL) == SHARD_OK);
    if (!in_file) {
      shard_free((void *)object.data);
      object.data = result.data, object.size = result.size;
    }
    check_equals(layout, object, model);
    CHECK(shard_verify(layout, &object, &threaded, never_called, NULL, NULL) == SHARD_OK);
  }
  shard_free((void *)object.data);
  shard_layout_free(layout);
  unlink(path);
}

static shard_layout *shared_layout;
static image shared_model;

static void *write_one_column(void *column) {
  for (int row = 0; row < ROWS; row += 8) {
    uint16_t *item = &shared_model[row][(intptr_t)column];
    *item = (uint16_t)(row + 1);
    shard_axis axes[] = {{.start = row, .count = 1}, {.start = (intptr_t)column, .count = 1}};
    shard_object object = {
        .path = path, .views = &(shard_view){.data = item, .axes = axes}, .view_count = 1};
    uint16_t written = *item;
    CHECK(shard_write(shared_layout, &object, 1, NULL, NULL, NULL) == SHARD_OK);
    CHECK(shard_read(shared_layout, &object, 1, NULL, NULL) == SHARD_OK && *item == written);
  }
  return NULL;
}

static void check_threads_and_upkeep(void) {
  shard_layout_spec chunk = {.ndim = 2, .shape = (int64_t[]){20, 48}, .item_size = 2};
  shard_layout_spec spec = {.ndim = 2, .shape = (int64_t[]){ROWS, COLUMNS}, .inner = &chunk};
  CHECK(shard_layout_create(&spec, &shared_layout, NULL) == SHARD_OK);
  memset(shared_model, 1, sizeof shared_model);
  shard_object object = {
      .path = path, .view_count = 1, .views = &(shard_view){.data = shared_model, .axes = whole}};
  CHECK(shard_write(shared_layout, &object, 1, NULL, NULL, NULL) == SHARD_OK);
  pthread_t threads[WRITERS];
  for (intptr_t i = 0; i < WRITERS; i++)
    pthread_create(&threads[i], NULL, write_one_column, (void *)i);
  for (int i = 0; i < WRITERS; i++) pthread_join(threads[i], NULL);
  CHECK(shard_compact(shared_layout, &object, 1, NULL, NULL, NULL) == SHARD_OK);

  FILE *file = fopen(path, "ab");
  CHECK(fputs("a torn tail", file) >= 0 && fclose(file) == 0);
  shard_result result;
  CHECK(shard_read(shared_layout, &object, 1, NULL, NULL) == SHARD_CORRUPT);
  CHECK(shard_repair(shared_layout, &object, NULL, &result, NULL) == SHARD_OK);
  CHECK(result.size == sizeof(image) + shard_index_size(shared_layout));
  check_equals(shared_layout, object, shared_model);

  shard_axis unsorted[] = {{.count = 2, .coords = (int64_t[]){5, 1}}, {.count = 1}};
  object.views = &(shard_view){.data = shared_model, .axes = unsorted};
  CHECK(shard_read(shared_layout, &object, 1, NULL, NULL) == SHARD_INVALID);
  shard_layout_free(shared_layout);
  unlink(path);
}

/* Columns as points, beside every third row. */
static void check_points_beside_a_range(bool is_compressed) {
  enum { POINTS = 300, PICKED = ROWS / 3 };
  static image model;
  static uint16_t items[PICKED][POINTS];
  shard_codec blosc = {.id = SHARD_CODEC_BLOSC, .level = 1, .blocksize = 1000};
  shard_layout_spec chunk = {.ndim = 2, .shape = (int64_t[]){ROWS / 2, COLUMNS}, .item_size = 2};
  chunk.codecs = &blosc, chunk.codec_count = is_compressed;
  shard_layout_spec spec = {.ndim = 2, .shape = (int64_t[]){ROWS, COLUMNS}, .inner = &chunk};
  shard_layout *layout;
  CHECK(shard_layout_create(&spec, &layout, NULL) == SHARD_OK);
  int64_t columns[POINTS];
  memset(model, 0, sizeof model);
  for (int i = 0; i < POINTS; i++) {
    columns[i] = (int64_t)random_below(COLUMNS);
    for (int row = 0; row < PICKED; row++)
      model[1 + 3 * row][columns[i]] = items[row][i] = (uint16_t)random_bits();
  }
  shard_axis axes[] = {{.start = 1, .count = PICKED, .stride = sizeof items[0], .step = 3},
                       {.count = POINTS, .stride = 2, .coords = columns}};
  shard_object object = {.path = path, .views = &(shard_view){items, axes, true}, .view_count = 1};
  CHECK(shard_write(layout, &object, 1, NULL, NULL, NULL) == SHARD_OK);
  check_equals(layout, object, model);
  memset(items, 0, sizeof items);
  CHECK(shard_read(layout, &object, 1, NULL, NULL) == SHARD_OK);
  for (int i = 0; i < POINTS * PICKED; i++)
    CHECK(items[i / POINTS][i % POINTS] == model[1 + i / POINTS * 3][columns[i % POINTS]]);

  axes[0].coords = columns; /* fewer than the other's */
  CHECK(shard_read(layout, &object, 1, NULL, NULL) == SHARD_INVALID);
  axes[0].coords = axes[1].coords = NULL;
  CHECK(shard_read(layout, &object, 1, NULL, NULL) == SHARD_INVALID);
  shard_layout_free(layout);
  unlink(path);
}

static void check_binding(void) {
  shard_function missing[16] = {0};
  shard_error error;
  CHECK(shard_library_bind(SHARD_LIBRARY_ZSTD, missing, "mine", &error) == SHARD_NO_LIBRARY);
  CHECK(strstr(error.message, shard_library_symbols(SHARD_LIBRARY_ZSTD)[0]));
  CHECK(shard_library_load(SHARD_LIBRARY_ZSTD, "libc.so.6", NULL) == SHARD_NO_LIBRARY);
  CHECK(shard_library_provider(SHARD_LIBRARY_ZSTD) == NULL);
}

/* A box of 3x3 files, or of one shard of such chunks, against the same in memory. */
static void check_reading_downsampled(bool sharded) {
  static image model, found, expected;
  for (size_t i = 0; i < ROWS * COLUMNS; i++)
    model[i / COLUMNS][i % COLUMNS] = (uint16_t)random_below(5);
  const int64_t chunk_shape[] = {80, 160}, lengths[] = {ROWS, COLUMNS},
                strides[] = {2 * COLUMNS, 2};
  shard_layout_spec chunk = {.ndim = 2, .shape = chunk_shape, .item_size = 2};
  shard_layout_spec shard = {.ndim = 2, .shape = lengths, .inner = &chunk};
  shard_layout *layout;
  CHECK(shard_layout_create(sharded ? &shard : &chunk, &layout, NULL) == SHARD_OK);
  size_t count = sharded ? 1 : 9;
  shard_view view = {.data = model, .axes = whole};
  shard_object objects[9];
  int64_t origins[9][2];
  char paths[9][80];
  for (size_t i = 0; i < count; i++) {
    origins[i][0] = (int64_t)i / 3 * 80, origins[i][1] = (int64_t)i % 3 * 160;
    snprintf(paths[i], sizeof paths[i], "%s.%d", path, (int)i);
    objects[i] = (shard_object){origins[i], &view, 1, .path = paths[i]};
  }
  CHECK(shard_write(layout, objects, count, &(shard_options){.threads = 1}, NULL, NULL) ==
        SHARD_OK);

  for (int round = 0; round < 100; round++) {
    int64_t factors[2], start[2], shape[2], piece[2];
    for (int d = 0; d < 2; d++) {
      factors[d] = 1 + (int64_t)random_below(4);
      start[d] = factors[d] * (int64_t)random_below(40);
      shape[d] = lengths[d] - start[d] - (int64_t)random_below(50);
      piece[d] = factors[d] * (random_below(4) ? chunk_shape[d] : 37);
    }
    shard_downsampling job = {
        (shard_method)random_below(6), SHARD_UNSIGNED, 2,        2,      shape, factors,
        &model[start[0]][start[1]],    strides,        expected, strides};
    CHECK(shard_downsample(&job, NULL, NULL) == SHARD_OK);
    job.source = NULL, job.target = found;
    CHECK(shard_read_downsampled(layout, objects, count, start, piece, &job, &threaded, NULL) ==
          SHARD_OK);
    CHECK(memcmp(found, expected, sizeof found) == 0);
  }
  for (size_t i = 0; i < count; i++) CHECK(unlink(paths[i]) == 0);
  shard_layout_free(layout);
}

int main(void) {
  char folder[] = "/tmp/libshard-XXXXXX";
  CHECK(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/shard", folder);
  check_binding();
  for (int round = 0; round < 60; round++) check_random_writes(round % 2);
  check_threads_and_upkeep();
  check_points_beside_a_range(false);
  check_points_beside_a_range(true);
  check_reading_downsampled(false);
  check_reading_downsampled(true);
  CHECK(rmdir(folder) == 0); /* so nothing was left behind */
  return 0;
}
