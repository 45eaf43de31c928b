/* The packer: the same bytes as one write, and nothing changed unless it commits. */
#include <unistd.h>

#include "check.h"

enum { CHUNK = 8, CHUNKS = 100, LENGTH = CHUNK * CHUNKS, MISSING = 51 };

static uint8_t items[LENGTH];
static char shard_path[4200], chunk_path[4200], no_path[4200];

static void save(const char *path, const void *data, size_t size) {
  FILE *file = fopen(path, "wb");
  CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static bool holds(const char *path, const shard_result *expected) {
  static uint8_t found[4 * LENGTH];
  FILE *file = fopen(path, "rb");
  CHECK(file);
  size_t size = fread(found, 1, sizeof found, file);
  fclose(file);
  return size == expected->size && !memcmp(found, expected->data, size);
}

static shard_status encode(shard_packer *packer, int first, int count) {
  shard_axis axis = {.start = first * CHUNK, .count = count * CHUNK, .stride = 1};
  shard_view view = {.data = items + first * CHUNK, .axes = &axis};
  return shard_packer_encode(packer, &(shard_object){.views = &view, .view_count = 1}, NULL);
}

/* Encodes some chunks, and copies others from memory and from files. */
static void pack(const shard_layout *layout, const char *path, shard_result *result) {
  shard_packer *packer;
  shard_piece pieces[80];
  for (int i = 0; i < 80; i++)
    pieces[i] = (shard_piece){(uint64_t)(10 + i), NULL, items + (10 + i) * CHUNK, CHUNK};
  pieces[50 - 10] = (shard_piece){.entry = 50, .path = chunk_path};
  pieces[MISSING - 10] = (shard_piece){.entry = MISSING, .path = no_path};
  save(chunk_path, items + 50 * CHUNK, CHUNK);
  CHECK(!shard_packer_open(layout, path, &(shard_options){.threads = 3}, &packer, NULL));
  CHECK(!encode(packer, 0, 10));
  CHECK(!shard_packer_copy(packer, pieces, 80, NULL));
  CHECK(!shard_packer_copy(packer, NULL, 0, NULL));
  CHECK(!encode(packer, 90, 10));
  CHECK(!shard_packer_commit(packer, result, NULL));
  CHECK(shard_packer_commit(packer, result, NULL) == SHARD_INVALID);
  shard_packer_free(packer);
}

static void refuse(const shard_layout *layout, shard_piece second, shard_status why, size_t who) {
  shard_packer *packer;
  shard_error error;
  shard_piece pieces[] = {{5, NULL, items, CHUNK}, second};
  CHECK(!shard_packer_open(layout, shard_path, NULL, &packer, NULL));
  CHECK(shard_packer_copy(packer, pieces, 2, &error) == why && error.object == who);
  CHECK(shard_packer_commit(packer, NULL, NULL) == SHARD_INVALID);
  shard_packer_free(packer);
}

static void test_layout(bool index_at_start) {
  shard_layout_spec chunk = {.ndim = 1, .shape = (int64_t[]){CHUNK}, .item_size = 1};
  shard_layout_spec spec = {
      .ndim = 1, .shape = (int64_t[]){LENGTH}, .inner = &chunk, .index_at_start = index_at_start};
  shard_layout *layout, *unsharded;
  CHECK(!shard_layout_create(&spec, &layout, NULL));
  CHECK(!shard_layout_create(&chunk, &unsharded, NULL));
  shard_view all = {.data = items, .axes = &(shard_axis){.count = LENGTH, .stride = 1}};
  shard_result written, packed;
  CHECK(!shard_write(layout, &(shard_object){.views = &all, .view_count = 1}, 1, NULL, &written,
                     NULL));

  pack(layout, NULL, &packed);
  CHECK(packed.size == written.size && !memcmp(packed.data, written.data, packed.size));
  save(shard_path, "not a shard", 11);
  pack(layout, shard_path, NULL);
  CHECK(holds(shard_path, &written));

  save(chunk_path, "", 0);
  refuse(layout, (shard_piece){5, NULL, items, CHUNK}, SHARD_INVALID, 2);
  refuse(layout, (shard_piece){CHUNKS, NULL, items, CHUNK}, SHARD_INVALID, 2);
  refuse(layout, (shard_piece){6, NULL, items, CHUNK - 1}, SHARD_CORRUPT, 1);
  refuse(layout, (shard_piece){.entry = 6, .path = chunk_path}, SHARD_CORRUPT, 1);
  shard_packer *packer;
  CHECK(!shard_packer_open(layout, shard_path, NULL, &packer, NULL));
  CHECK(!encode(packer, 3, 2) && encode(packer, 4, 1) == SHARD_INVALID);
  shard_packer_free(packer);
  CHECK(shard_packer_open(unsharded, shard_path, NULL, &packer, NULL) == SHARD_INVALID && !packer);
  CHECK(holds(shard_path, &written));

  shard_result emptied;
  CHECK(!shard_packer_open(layout, shard_path, NULL, &packer, NULL));
  CHECK(!encode(packer, MISSING, 1) && !shard_packer_commit(packer, &emptied, NULL));
  shard_packer_free(packer);
  CHECK(emptied.outcome == SHARD_DELETED);

  shard_free(written.data);
  shard_free(packed.data);
  shard_layout_free(layout);
  shard_layout_free(unsharded);
}

int main(void) {
  char folder[4096];
  snprintf(folder, sizeof folder, "%s/pack-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  CHECK(mkdtemp(folder));
  snprintf(shard_path, sizeof shard_path, "%s/shard", folder);
  snprintf(chunk_path, sizeof chunk_path, "%s/chunk", folder);
  snprintf(no_path, sizeof no_path, "%s/none", folder);
  for (int i = 0; i < LENGTH; i++) items[i] = i / CHUNK == MISSING ? 0 : (uint8_t)(1 + i % 251);
  test_layout(false);
  test_layout(true);
  CHECK(unlink(chunk_path) == 0 && rmdir(folder) == 0); /* so no lock or temporary file is left */
  return 0;
}
