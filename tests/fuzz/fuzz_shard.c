/* A whole shard of any layout: read, written to, verified, compacted and repaired. */
#include "fuzz.h"

enum { ROWS = 8, COLUMNS = 36 };
static const shard_options serial = {.threads = 1};

static void ignore(void *user, int64_t entry, const char *message) {
  (void)user, (void)entry, (void)message;
}

static shard_layout *take_layout(bytes *input) {
  shard_codec codecs[] = {take_codec(input), {.id = SHARD_CODEC_CRC32C}};
  unsigned flags = take(input, 256);
  shard_layout_spec chunk = {.ndim = 2,
                             .shape = (int64_t[]){4, 18},
                             .item_size = 2,
                             .order = flags & 1 ? (int[]){1, 0} : NULL,
                             .swap_size = flags & 2,
                             .codecs = codecs,
                             .codec_count = take(input, 3)};
  shard_layout_spec nested = {.ndim = 2,
                              .shape = (int64_t[]){8, 18},
                              .inner = &chunk,
                              .index_without_checksum = true,
                              .codecs = codecs,
                              .codec_count = flags >> 2 & 1};
  shard_layout_spec shard = {.ndim = 2,
                             .shape = (int64_t[]){ROWS, COLUMNS},
                             .inner = flags & 8 ? &nested : &chunk,
                             .index_at_start = flags & 16,
                             .index_big_endian = flags & 32,
                             .index_without_checksum = flags & 64};
  shard_layout *layout;
  REQUIRE(shard_layout_create(flags & 128 ? shard.inner : &shard, &layout, NULL) == SHARD_OK);
  return layout;
}

static void use(const shard_layout *layout, shard_object object) {
  shard_error error;
  shard_result results[3] = {0};
  shard_write(layout, &object, 1, &serial, &results[0], &error);
  shard_read(layout, &object, 1, &serial, &error);
  shard_verify(layout, &object, &serial, ignore, NULL, &error);
  shard_compact(layout, &object, 1, &serial, &results[1], &error);
  shard_repair(layout, &object, &serial, &results[2], &error);
  for (int i = 0; i < 3; i++) shard_free(results[i].data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes input = {data, size};
  shard_layout *layout = take_layout(&input);
  uint16_t items[ROWS][COLUMNS] = {0};
  memcpy(items, data, MIN(size, sizeof items));
  shard_axis axes[] = {{.count = ROWS, .stride = 2 * COLUMNS}, {.count = COLUMNS, .stride = 2}};
  shard_object object = {.views = &(shard_view){.data = items, .axes = axes}, .view_count = 1};
  shard_result valid;
  REQUIRE(shard_write(layout, &object, 1, &serial, &valid, NULL) == SHARD_OK);

  for (int d = 0; d < 2; d++) {
    axes[d].start = take(&input, 10);
    axes[d].step = take(&input, 4);
    axes[d].count = take(&input, (unsigned)axes[d].count + 1);
  }
  int64_t coords[ROWS];
  shard_view view = {.data = items, .axes = axes, .points = take(&input, 2)};
  object.views = &view;
  if (view.points) { /* along one dimension, beside a range along the other */
    shard_axis *listed = &axes[take(&input, 2)];
    listed->coords = coords, listed->count = MIN(listed->count, ROWS);
    for (int i = 0; i < ROWS; i++) coords[i] = take(&input, 2 * COLUMNS);
  }
  if (valid.data) {
    uint8_t *damaged AUTO_FREE = exact_copy(valid.data, valid.size);
    damage(&input, damaged, valid.size);
    object.data = damaged, object.size = valid.size;
    use(layout, object);
  }
  object.data = input.data, object.size = input.size;
  use(layout, object);
  shard_free(valid.data);
  shard_layout_free(layout);
  return 0;
}
