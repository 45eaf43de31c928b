/* The public functions do what their comments in shard.h say, also at the edges. */
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

static const int64_t CHUNK[] = {4}, SHARD[] = {8};
static const shard_codec CHECKSUM = {.id = SHARD_CODEC_CRC32C};

static shard_layout *make_layout(bool sharded, size_t shard_codecs) {
  shard_layout_spec chunk = {1, CHUNK, .item_size = 1};
  shard_layout_spec shard = {1, SHARD, NULL, &CHECKSUM, shard_codecs, .inner = &chunk};
  shard_layout *layout;
  CHECK(!shard_layout_create(sharded ? &shard : &chunk, &layout, NULL));
  return layout;
}

static shard_result make_shard(const shard_layout *layout) {
  uint8_t items[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  shard_view view = {items, &(shard_axis){.count = 8, .stride = 1}, false};
  shard_result made;
  CHECK(!shard_write(layout, &(shard_object){NULL, &view, .view_count = 1}, 1, NULL, &made, NULL));
  return made;
}

static void an_index_of_no_bytes_is_not_written(void) {
  shard_layout *layouts[] = {make_layout(false, 0), make_layout(true, 1), NULL};
  for (size_t i = 0; i < 3; i++) {
    uint8_t room[64] = {0}, zeros[64] = {0};
    CHECK(!shard_index_size(layouts[i]) && !shard_index_count(layouts[i]));
    shard_index_encode(layouts[i], (shard_range[]){{1, 2}, {3, 4}}, room);
    CHECK(!memcmp(room, zeros, sizeof room));
    shard_layout_free(layouts[i]);
  }
}

static void no_fault(void *user, int64_t entry, const char *message) {
  (void)user, (void)entry;
  CHECK(!message);
}

static void maintenance_ignores_views(const shard_layout *layout, shard_result shard) {
  shard_object object = {.view_count = 3, .pending_count = 9, .data = shard.data};
  object.size = shard.size;
  shard_result result;
  CHECK(!shard_verify(layout, &object, NULL, no_fault, NULL, NULL));
  CHECK(!shard_compact(layout, &object, 1, NULL, &result, NULL));
  CHECK(!shard_repair(layout, &object, NULL, &result, NULL) && result.outcome == SHARD_UNCHANGED);
}

static void a_repair_that_succeeds_leaves_the_error_alone(const shard_layout *layout,
                                                          shard_result shard) {
  uint8_t torn[256] = {0};
  memcpy(torn, shard.data, shard.size);
  shard_error error = {.message = "untouched"};
  shard_result result;
  shard_object object = {.data = torn, .size = shard.size + 5};
  CHECK(!shard_repair(layout, &object, NULL, &result, &error) && result.size == shard.size);
  CHECK(!error.status && !strcmp(error.message, "untouched"));
  shard_free(result.data);
}

static void a_repair_makes_no_folder(const shard_layout *layout) {
  char folder[] = "/tmp/libshard-XXXXXX", path[64];
  CHECK(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/c/0", folder);
  shard_result result;
  CHECK(!shard_repair(layout, &(shard_object){.path = path}, NULL, &result, NULL));
  CHECK(result.outcome == SHARD_UNCHANGED && rmdir(folder) == 0);
}

static void misuse_is_refused_and_names_its_object(const shard_layout *layout, shard_result shard) {
  shard_error error;
  shard_object objects[] = {{.path = "/nowhere"}, {.data = shard.data, .size = shard.size}};
  CHECK(shard_write_covers(layout, objects, NULL, NULL, NULL) == SHARD_INVALID);
  CHECK(shard_write(layout, objects, 2, NULL, NULL, &error) == SHARD_INVALID && error.object == 1);

  uint8_t target[8];
  int64_t start = 0, two = 2, one = 1, length = 16;
  shard_downsampling job = {SHARD_MAX, SHARD_UNSIGNED, 1,    1,      &length,
                            &two,      NULL,           NULL, target, &one};
  CHECK(shard_read_downsampled(layout, objects + 1, 1, &start, &two, &job, NULL, NULL) ==
        SHARD_INVALID);
  length = 8;
  CHECK(!shard_read_downsampled(layout, objects + 1, 1, &start, &two, &job, NULL, NULL));
  CHECK(!memcmp(target, (uint8_t[]){2, 4, 6, 8}, 4));
}

int main(void) {
  an_index_of_no_bytes_is_not_written();
  shard_layout *layout = make_layout(true, 0);
  shard_result shard = make_shard(layout);
  maintenance_ignores_views(layout, shard);
  a_repair_that_succeeds_leaves_the_error_alone(layout, shard);
  a_repair_makes_no_folder(layout);
  misuse_is_refused_and_names_its_object(layout, shard);
  shard_free(shard.data);
  shard_layout_free(layout);
}
