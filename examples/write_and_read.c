/* Writes a Zarr array of one shard, and reads a box back, with the engine's layouts and objects.
 * cat_array.c and stream_frames.c show the simpler way, by an array's path.
 *
 *   cc write_and_read.c $(pkg-config --cflags --libs libshard) -o write_and_read
 *   ./write_and_read example.zarr
 */
#include <shard.h>
#include <stdio.h>
#include <string.h>

enum { SIDE = 256 };

/* The engine parses no JSON, so this and the layout below must say the same. */
static const char METADATA[] =
    "{\"zarr_format\": 3, \"node_type\": \"array\", \"shape\": [256, 256],\n"
    " \"data_type\": \"uint16\", \"fill_value\": 0, \"chunk_key_encoding\": {\"name\": "
    "\"default\"},\n"
    " \"chunk_grid\": {\"name\": \"regular\", \"configuration\": {\"chunk_shape\": [256, 256]}},\n"
    " \"codecs\": [{\"name\": \"sharding_indexed\", \"configuration\": {\"chunk_shape\": [64, "
    "64],\n"
    "   \"codecs\": [{\"name\": \"bytes\", \"configuration\": {\"endian\": \"little\"}},\n"
    "     {\"name\": \"zstd\", \"configuration\": {\"level\": 3, \"checksum\": true}}],\n"
    "   \"index_codecs\": [{\"name\": \"bytes\", \"configuration\": {\"endian\": \"little\"}},\n"
    "     {\"name\": \"crc32c\"}]}}]}\n";

static shard_status make_layout(shard_layout **layout, shard_error *error) {
  shard_codec zstd = {.id = SHARD_CODEC_ZSTD, .level = 3, .checksum = true};
  shard_layout_spec chunk = {.ndim = 2,
                             .shape = (int64_t[]){64, 64},
                             .item_size = sizeof(uint16_t),
                             .codecs = &zstd,
                             .codec_count = 1};
  shard_layout_spec shard = {.ndim = 2, .shape = (int64_t[]){SIDE, SIDE}, .inner = &chunk};
  return shard_layout_create(&shard, layout, error);
}

static shard_status write_metadata(const char *path, shard_error *error) {
  shard_lock *lock;
  shard_status status = shard_lock_acquire(path, NULL, &lock, error);
  if (status == SHARD_OK)
    status = shard_lock_replace(lock, METADATA, strlen(METADATA), NULL, error);
  shard_lock_release(lock);
  return status;
}

static shard_status write_image(const shard_layout *layout, const char *path, shard_error *error) {
  static uint16_t image[SIDE][SIDE];
  for (int y = 0; y < SIDE; y++)
    for (int x = 0; x < SIDE; x++) image[y][x] = (uint16_t)(y * SIDE + x);
  shard_axis axes[] = {{.count = SIDE, .stride = sizeof image[0]},
                       {.count = SIDE, .stride = sizeof image[0][0]}};
  shard_view view = {.data = image, .axes = axes};
  shard_object object = {.path = path, .views = &view, .view_count = 1};
  return shard_write(layout, &object, 1, NULL, NULL, error);
}

static shard_status print_box(const shard_layout *layout, const char *path, shard_error *error) {
  uint16_t box[2][3];
  shard_axis axes[] = {{.start = 63, .count = 2, .stride = sizeof box[0]},
                       {.start = 127, .count = 3, .stride = sizeof box[0][0]}};
  shard_view view = {.data = box, .axes = axes};
  shard_object object = {.path = path, .views = &view, .view_count = 1};
  shard_status status = shard_read(layout, &object, 1, NULL, error);
  for (int y = 0; status == SHARD_OK && y < 2; y++)
    printf("%d %d %d\n", box[y][0], box[y][1], box[y][2]);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s NEW_FOLDER (libshard %s)\n", argv[0], shard_version());
    return 2;
  }
  char metadata[4096], shard[4096];
  snprintf(metadata, sizeof metadata, "%s/zarr.json", argv[1]);
  snprintf(shard, sizeof shard, "%s/c/0/0", argv[1]);

  shard_error error;
  shard_layout *layout = NULL;
  bool failed = make_layout(&layout, &error) || write_metadata(metadata, &error) ||
                write_image(layout, shard, &error) || print_box(layout, shard, &error);
  if (failed) fprintf(stderr, "%s: %s\n", shard_status_name(error.status), error.message);
  shard_layout_free(layout);
  return failed;
}
