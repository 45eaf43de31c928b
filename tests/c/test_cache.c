/* Threads read through a cache that is too small, while another thread rewrites the shard. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "check.h"
#include "extension.h"

enum { COLUMNS = 1024, CHUNKS = 3, READERS = 3, VERSIONS = 4, TILE = 8 };

static char path[64];
static shard_layout *layout;
static int64_t shape[2];
static shard_context context;
static atomic_int stored_version;
static atomic_bool is_done;

static uint16_t value_at(int version, int64_t row, int64_t column) {
  return (uint16_t)(version << 12 | ((row + column / 64) & 0xFFF));
}

static void write_version(int version) {
  uint16_t *items AUTO_FREE = allocate((size_t)shape[0], COLUMNS * 2);
  for (int64_t i = 0; i < shape[0] * COLUMNS; i++)
    items[i] = value_at(version, i / COLUMNS, i % COLUMNS);
  shard_axis axes[] = {{.count = shape[0], .stride = COLUMNS * 2}, {.count = COLUMNS, .stride = 2}};
  shard_object object = {.views = &(shard_view){items, axes, false}, .view_count = 1, .path = path};
  CHECK(shard_write(layout, &object, 1, NULL, NULL, NULL) == SHARD_OK);
  stored_version = version;
}

/* A tile has one version, which is no older than the last that was stored before the read. */
static uint64_t read_tile(int64_t row) {
  uint16_t tile[TILE][COLUMNS];
  shard_axis axes[] = {{.start = row, .count = TILE, .stride = COLUMNS * 2},
                       {.count = COLUMNS, .stride = 2}};
  shard_object object = {.views = &(shard_view){tile, axes, false}, .view_count = 1, .path = path};
  shard_stats stats = {0};
  shard_options options = {.threads = 2, .stats = &stats};
  shard_context_attach(&context, &options);
  int oldest = stored_version;
  CHECK(shard_read(layout, &object, 1, &options, NULL) == SHARD_OK);
  int version = tile[0][0] >> 12;
  CHECK(version >= oldest);
  for (int i = 0; i < TILE * COLUMNS; i += 61)
    CHECK(tile[i / COLUMNS][i % COLUMNS] == value_at(version, row + i / COLUMNS, i % COLUMNS));
  return stats.chunks_decoded;
}

static void *read_tiles(void *skipped) {
  for (uintptr_t i = 0; i < (uintptr_t)skipped; i++) random_bits();
  while (!is_done) read_tile((int64_t)random_below((uint64_t)shape[0] - TILE));
  return NULL;
}

static void race(int64_t chunk_rows) {
  shard_codec codecs[] = {{.id = SHARD_CODEC_BLOSC, .level = 1, .blocksize = 20000},
                          {.id = SHARD_CODEC_CRC32C}};
  shard_layout_spec chunk = {.ndim = 2,
                             .shape = (int64_t[]){chunk_rows, COLUMNS},
                             .item_size = 2,
                             .codecs = codecs,
                             .codec_count = 2};
  shape[0] = CHUNKS * chunk_rows, shape[1] = COLUMNS;
  shard_layout_spec shard = {.ndim = 2, .shape = shape, .inner = &chunk};
  CHECK(shard_layout_create(&shard, &layout, NULL) == SHARD_OK);
  size_t capacity = (size_t)chunk_rows * COLUMNS * 2 * (CHUNKS - 1) * 5 / 4;
  context = (shard_context){.cache = shard_cache_create(capacity), .array_shape = shape};

  write_version(1);
  CHECK(read_tile(0) == 1 && read_tile(0) == 0);
  is_done = false;
  pthread_t readers[READERS];
  for (uintptr_t i = 0; i < READERS; i++)
    CHECK(pthread_create(&readers[i], NULL, read_tiles, (void *)i) == 0);
  for (int version = 2; version <= VERSIONS; version++) {
    if (version == 3) usleep(150000); /* long enough for the file's times to be trusted */
    write_version(version);
    CHECK(shard_cache_used(context.cache) <= capacity);
  }
  is_done = true;
  for (int i = 0; i < READERS; i++) pthread_join(readers[i], NULL);
  shard_cache_free(context.cache);
  shard_layout_free(layout);
  CHECK(unlink(path) == 0);
}

int main(void) {
  char folder[] = "/tmp/libshard-XXXXXX";
  CHECK(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/shard", folder);
  race(40);   /* chunks that are cached whole */
  race(1100); /* and block by block */
  CHECK(rmdir(folder) == 0);
  return 0;
}
