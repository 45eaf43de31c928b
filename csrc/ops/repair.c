/* An earlier index can end at any byte. A rolling checksum finds the candidates in one pass. A
 * write erases the indexes that lead to what it has replaced, so those are never found. */
#include "base/simd.h"
#include "format/selection.h"
#include "ops/orphan.h"
#include "ops/verify.h"

typedef struct {
  uint32_t entering[256], leaving[256];
  uint32_t inversions; /* turns the rolling state into the stored checksum */
  size_t window;
} rolling_crc;

static void rolling_init(rolling_crc *self, size_t window) {
  self->window = window;
  self->inversions = ~crc32c_skip_zeros(~0u, window);
  for (int byte = 0; byte < 256; byte++) {
    self->entering[byte] = crc32c_portable(0, &(uint8_t){(uint8_t)byte}, 1);
    self->leaving[byte] = crc32c_skip_zeros(self->entering[byte], window);
  }
}

/* Lists the offsets in `block` of the windows that their own checksum follows. */
static shard_status find_checksums(const rolling_crc *crc, bytes block, buffer *starts,
                                   shard_error *error) {
  uint32_t state = simd->crc32c(0, block.data, crc->window);
  for (size_t start = 0; start + crc->window + 4 <= block.size; start++) {
    const uint8_t *end = block.data + start + crc->window;
    if ((state ^ crc->inversions) == load32(end))
      TRY(shard_output_append(starts, &start, sizeof start, error));
    state = (state >> 8) ^ crc->entering[(state ^ *end) & 0xFF] ^ crc->leaving[block.data[start]];
  }
  return SHARD_OK;
}

/* Chunk data can look like an index, as that of a nested shard does, so its chunks are checked. */
static shard_status check_prefix(const source *file, const shard_layout *layout,
                                 const uint8_t *index, uint64_t size, shard_error *error) {
  shard_range *entries AUTO_FREE = allocate(layout->cell_count, sizeof *entries);
  if (!entries) return fail_memory(error);
  TRY(index_decode(layout, index, size, entries, error));
  if (index_chunk_bytes(layout, entries) == 0) return SHARD_CORRUPT;
  source prefix = *file;
  prefix.entries = entries;
  return verify_chunks(&prefix, layout, error);
}

static shard_status find_valid_size(const source *file, const shard_layout *layout, uint64_t *size,
                                    shard_error *error) {
  rolling_crc crc;
  rolling_init(&crc, layout->index_size - 4);
  SCRATCH(spare);
  SCRATCH(starts);
  for (uint64_t end = file->size; end >= layout->index_size;) {
    TRY(call_poll(file->call, error));
    uint64_t begin = end - MIN(end, 2 * layout->index_size + 4 * MIB);
    bytes block;
    TRY(source_read(file, (shard_range){begin, end - begin}, &spare, &block, error));
    starts.size = 0;
    TRY(find_checksums(&crc, block, &starts, error));
    for (size_t i = starts.size / sizeof(size_t); i--;) {
      size_t start = ((const size_t *)starts.data)[i];
      *size = begin + start + layout->index_size;
      shard_status status = check_prefix(file, layout, block.data + start, *size, error);
      if (status != SHARD_CORRUPT) return status;
    }
    end = begin + layout->index_size - 1;
  }
  return fail(error, SHARD_CORRUPT, "its index is invalid, and it holds no earlier valid one");
}

static shard_status repair_object(target *file, const shard_layout *layout,
                                  const shard_object *object, shard_error *error) {
  shard_status status = SHARD_OK;
  if (layout_is_indexed(layout) && !object_is_vacant(object)) {
    TRY(open_and_adopt(file, layout, object, error));
    status = source_load_index(&file->old, layout, error);
  }
  if (status == SHARD_OK) file->result->outcome = SHARD_UNCHANGED;
  if (status != SHARD_CORRUPT) return status;
  if (layout->index_at_start || !layout->index_checksum)
    return in_context(status, error, "only a checksummed index at the end can be rolled back");

  TRY(lock_check_exclusive(file->lock, file->old.call, error));
  uint64_t size = 0;
  TRY(find_valid_size(&file->old, layout, &size, error));
  TRY(target_begin(file, error));
  TRY(sink_copy(&file->out, &file->old, (shard_range){0, size}, error));
  return target_commit(file, error);
}

shard_status shard_repair(const shard_layout *layout, const shard_object *object,
                          const shard_options *options, shard_result *result, shard_error *error) {
  if (!result) return fail(error, SHARD_INVALID, "a result is needed");
  *result = (shard_result){0};
  TRY(whole_objects_check(layout, object, 1, error));
  CALL(self, options);
  TARGET(file, &self, result);
  shard_error cause; /* a repair that succeeds has met failures on its way */
  shard_status status = repair_object(&file, layout, object, &cause);
  if (status != SHARD_OK && error) *error = cause;
  return status;
}
