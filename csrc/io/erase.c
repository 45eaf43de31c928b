#include "io/erase.h"

#include "base/simd.h"
#include "io/sink.h"

#define MAGIC "pyshard1"

/* Without a checksum, zeros would be an index of empty chunks, which some readers take for absent
 * ones. This byte makes entries that lie beyond any file. */
static uint8_t erased_index_byte(const shard_layout *shard) {
  return shard->index_checksum && !shard->index_transform ? 0 : 0xFE;
}

/* The checksum ties the mark to its index, which another program may change in place. */
void mark_encode(const shard_layout *shard, const shard_range *entries, uint64_t erased_to,
                 uint8_t *mark) {
  memcpy(mark, MAGIC, 8);
  store64(mark + 8, erased_to);
  store32(mark + 16, crc32c((const uint8_t *)entries, shard->cell_count * sizeof *entries));
}

/* The ranges that the chunks from `start` on take up, ascending and merged. */
static shard_status used_ranges(const source *file, const shard_layout *shard, uint64_t start,
                                buffer *ranges, size_t *count, shard_error *error) {
  TRY(buffer_reserve(ranges, shard->cell_count * sizeof(shard_range), error));
  shard_range *used = (shard_range *)ranges->data;
  size_t found = 0;
  for (const shard_range *each = file->entries; each < file->entries + shard->cell_count; each++)
    if (each->offset >= start && !is_absent(*each)) used[found++] = *each;
  *count = shard_ranges_merge(used, found, 0, 0);
  return SHARD_OK;
}

shard_status check_all_used(const source *file, const shard_layout *shard, bool *is_all_used,
                            shard_error *error) {
  SCRATCH(ranges);
  size_t count;
  TRY(used_ranges(file, shard, 0, &ranges, &count, error));
  uint64_t first_run = count ? ((const shard_range *)ranges.data)->size : 0;
  *is_all_used = first_run == file->size - shard->index_size;
  return SHARD_OK;
}

static shard_status read_mark(const source *file, const shard_layout *shard, uint64_t *erased_to,
                              shard_error *error) {
  *erased_to = ERASURE_UNKNOWN;
  if (file->size < shard->index_size + MARK_SIZE) return SHARD_OK;
  uint64_t at = file->size - shard->index_size - MARK_SIZE;
  uint8_t found[MARK_SIZE], expected[MARK_SIZE];
  TRY(source_read_into(file, (shard_range){at, MARK_SIZE}, found, error));
  uint64_t offset = load64(found + 8);
  mark_encode(shard, file->entries, offset, expected);
  if (memcmp(found, expected, MARK_SIZE) || offset > at) return SHARD_OK;
  if (offset) { /* no index ends with an entry's worth of the byte that erases it */
    size_t size = MIN(offset, sizeof(shard_range));
    TRY(source_read_into(file, (shard_range){offset - size, size}, found, error));
    memset(expected, erased_index_byte(shard), size);
    if (memcmp(found, expected, size)) return SHARD_OK;
  }
  *erased_to = offset;
  return SHARD_OK;
}

shard_status find_erased_to(const source *file, const shard_layout *shard, uint64_t *erased_to,
                            shard_error *error) {
  if ((*erased_to = file->index->erased_to) != ERASURE_UNKNOWN) return SHARD_OK;
  bool is_tight = index_chunk_bytes(shard, file->entries) == file->size - shard->index_size;
  if (is_tight) TRY(check_all_used(file, shard, &is_tight, error));
  *erased_to = 0;
  if (!is_tight) TRY(read_mark(file, shard, erased_to, error));
  file->index->erased_to = *erased_to;
  return SHARD_OK;
}

typedef struct {
  shard_range range;
  const uint8_t *data;
  uint8_t byte; /* repeated, if there is no data */
} step;

void erasure_release(erasure *self) {
  buffer_release(&self->steps);
  buffer_release(&self->fill_chunk);
}

static shard_status add_step(erasure *self, step next, shard_error *error) {
  if (!next.range.size) return SHARD_OK;
  step *last = self->steps.size ? (step *)buffer_end(&self->steps) - 1 : NULL;
  if (!last || last->range.offset + last->range.size != next.range.offset ||
      last->byte != next.byte || next.data != (last->data ? last->data + last->range.size : NULL))
    return shard_output_append(&self->steps, &next, sizeof next, error);
  last->range.size += next.range.size;
  return SHARD_OK;
}

shard_status erasure_add(erasure *self, shard_range range, const uint8_t *data,
                         shard_error *error) {
  return add_step(self, (step){range, data, 0}, error);
}

shard_status erasure_add_indexes(erasure *self, const source *file, const shard_layout *shard,
                                 uint64_t erased_to, uint64_t end, shard_error *error) {
  SCRATCH(ranges);
  size_t count;
  TRY(used_ranges(file, shard, erased_to, &ranges, &count, error));
  uint8_t byte = erased_index_byte(shard);
  uint64_t start = erased_to;
  for (size_t i = 0; i <= count; i++) {
    shard_range used = i < count ? ((const shard_range *)ranges.data)[i] : (shard_range){end, 0};
    /* An index holds no values, so it is enough to erase the block that has its checksum. */
    uint64_t last_block = (file->size - sizeof(shard_range)) / (4 * KIB) * (4 * KIB);
    if (i == count && !byte) start = MAX(start, last_block);
    TRY(add_step(self, (step){{start, used.offset - start}, NULL, byte}, error));
    start = used.offset + used.size;
  }
  return SHARD_OK;
}

/* A small hole costs far more than its zeros, above all where the disk is told of freed blocks. A
 * clone, though, would need new blocks for them. */
static shard_status apply_step(step self, sink *out, bool is_clone, shard_error *error) {
  shard_range range = self.range;
  if (self.data) return sink_patch(out, (bytes){self.data, range.size}, range.offset, error);
  if (!self.byte && (is_clone || range.size > MIB) &&
      os_punch_hole(out->fd, range.offset, range.size))
    return SHARD_OK;
  SCRATCH(filler);
  size_t size = MIN(range.size, MIB);
  TRY(buffer_reserve(&filler, size, error));
  memset(filler.data, self.byte, size);
  for (uint64_t done = 0; done < range.size; done += size)
    TRY(sink_patch(out, (bytes){filler.data, MIN(size, range.size - done)}, range.offset + done,
                   error));
  return SHARD_OK;
}

shard_status erasure_apply(const erasure *self, const call *in, os_file fd, bool is_clone,
                           shard_error *error) {
  /* It is not cancelled: the write is stored, and the callback might read the leased file. */
  call uninterrupted = {.options.stats = in->options.stats};
  sink out = {.call = &uninterrupted, .fd = fd};
  const step *steps = (const step *)self->steps.data;
  for (size_t i = 0; i < self->steps.size / sizeof *steps; i++)
    TRY(apply_step(steps[i], &out, is_clone, error));
  return SHARD_OK;
}
