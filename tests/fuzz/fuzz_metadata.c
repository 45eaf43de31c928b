/* A zarr.json or .zarray. What is accepted must survive a change of shape, and serve a write and a
 * read. The folder `metadata` has documents to start from. */
#include "array/metadata.h"
#include "format/layout.h"
#include "fuzz.h"

static void change_shape(bytes text, const metadata *parsed) {
  int64_t shape[SHARD_MAX_DIMS] = {0};
  for (int d = 0; d < parsed->storage.ndim; d++) shape[d] = parsed->shape[d] / 2 + 1;
  SCRATCH(changed);
  metadata *again AUTO_FREE = NULL;
  REQUIRE(!metadata_reshape(text, parsed, shape, &changed, NULL));
  REQUIRE(!metadata_parse(buffer_bytes(&changed), parsed->storage.version, &again, NULL));
  REQUIRE(metadata_stores_alike(parsed, again) && !memcmp(again->shape, shape, sizeof shape));
}

static void store_one_item(const shard_layout *layout) {
  uint8_t *item AUTO_FREE = memset(allocate(layout->item_size, 1), 1, layout->item_size);
  uint8_t *back AUTO_FREE = calloc(layout->item_size, 1);
  shard_axis axes[SHARD_MAX_DIMS];
  for (int d = 0; d < layout->ndim; d++) axes[d] = (shard_axis){.count = 1};
  shard_view view = {.data = item, .axes = axes};
  shard_object object = {.views = &view, .view_count = 1};
  shard_options serial = {.threads = 1};
  shard_result stored;
  REQUIRE(!shard_write(layout, &object, 1, &serial, &stored, NULL));
  view.data = back, object.data = stored.data, object.size = stored.size;
  REQUIRE(!shard_read(layout, &object, 1, &serial, NULL) && !memcmp(item, back, layout->item_size));
  shard_free(stored.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes text = {data, size};
  shard_error error;
  json_check_strictly(text, &error);
  for (int version = 2; version <= 3; version++) {
    metadata *parsed AUTO_FREE = NULL;
    shard_layout *layout;
    if (metadata_parse(text, version, &parsed, &error)) {
      REQUIRE(error.status != SHARD_NO_LIBRARY && error.message[0]);
      continue;
    }
    change_shape(text, parsed);
    if (metadata_layout(parsed, &layout, &error)) continue;
    if (layout->raw_size < 64 * KIB) store_one_item(layout);
    shard_layout_free(layout);
  }
  return 0;
}
