/* Some readers open the file again between the index and a chunk, so no wait can protect them.
 * Where they would refuse zeros, a replaced chunk is erased. Where zeros would pass for values, the
 * new chunk takes the old one's place for good. */
#include "ops/tail.h"

#include "base/simd.h"
#include "format/transfer.h"

/* Every built-in codec has a header or a checksum that zeros do not satisfy. A reader of a nested
 * shard may hold its index already. */
static bool refuses_zeros(const shard_layout *layout) {
  for (int i = 0; i < layout->chain.count; i++)
    if (layout->chain.codecs[i].id != SHARD_CODEC_CUSTOM) return true;
  return layout->inner && layout->index_checksum && refuses_zeros(layout->inner);
}

static bool has_checksum(const shard_layout *layout) {
  for (int i = 0; i < layout->chain.count; i++) {
    const shard_codec *codec = &layout->chain.codecs[i];
    if (codec->id == SHARD_CODEC_CRC32C || codec->id == SHARD_CODEC_GZIP ||
        codec->id == SHARD_CODEC_ZLIB || (codec->id == SHARD_CODEC_ZSTD && codec->checksum))
      return true;
  }
  return false;
}

size_t tail_size(const target *file, const shard_layout *layout, size_t chunk_bytes) {
  return align_up(chunk_bytes + MARK_SIZE + layout->index_size, target_tail_alignment(file));
}

/* One chunk that the write touches. */
typedef struct {
  size_t cell;
  shard_range old, new;
  const uint8_t *data; /* NULL if it is absent now */
} change;

static change change_at(const shard_tail *self, const target *file, size_t i) {
  size_t cell = self->plan->visits[i].cell;
  shard_range new = self->entries[cell];
  return (change){cell, file->old.entries[cell], new,
                  is_absent(new) ? NULL : self->staged + (new.offset - target_tail_offset(file))};
}

/* The stored form of an uncompressed chunk of the fill value, or NULL if that is all zeros. */
static shard_status encode_fill(erasure *owner, const shard_layout *chunk, const uint8_t **data,
                                shard_error *error) {
  buffer *out = &owner->fill_chunk;
  *data = NULL;
  if (simd->is_filled(chunk->fill, chunk->item_size, &(uint8_t){0}, 1)) return SHARD_OK;
  if (!out->data) {
    TRY(buffer_reserve(out, chunk->raw_size, error));
    chunk_fill(chunk, out->data);
    if (chunk->swap_size) simd->swap(out->data, out->data, chunk->raw_size, chunk->swap_size);
  }
  *data = out->data;
  return SHARD_OK;
}

typedef enum { BY_APPENDING, BY_OVERWRITING, BY_REWRITING } method;

static bool fits_old_place(const shard_layout *chunk, change each) {
  if (each.data) return !chunk->inner && each.new.size == each.old.size;
  return layout_is_plain(chunk) && each.old.size == chunk->raw_size;
}

static method choose_method(const shard_tail *self, const target *file) {
  const shard_layout *chunk = file->layout->inner;
  method chosen = BY_APPENDING;
  if (refuses_zeros(chunk)) return chosen;
  for (size_t i = 0; i < self->plan->count; i++) {
    change each = change_at(self, file, i);
    if (is_absent(each.old)) continue;
    if (!fits_old_place(chunk, each)) return BY_REWRITING;
    if (each.data) chosen = BY_OVERWRITING;
  }
  return chosen;
}

static shard_status erase_old_chunks(const shard_tail *self, target *file, shard_error *error) {
  const shard_layout *chunk = file->layout->inner;
  bool needs_values = !refuses_zeros(chunk);
  file->erasure.shuts_readers_out = !has_checksum(chunk);
  for (size_t i = 0; i < self->plan->count; i++) {
    change each = change_at(self, file, i);
    if (is_absent(each.old)) continue;
    const uint8_t *data = needs_values ? each.data : NULL;
    if (needs_values && !data) TRY(encode_fill(&file->erasure, chunk, &data, error));
    TRY(erasure_add(&file->erasure, each.old, data, error));
  }
  return SHARD_OK;
}

/* Pads `size` bytes of chunks, and ends them with an index and, unless it is unknown, a mark. */
static shard_status end_tail(const target *file, const shard_range *entries, uint64_t erased_to,
                             uint8_t *tail, size_t *size, shard_error *error) {
  const shard_layout *layout = file->layout;
  size_t index_offset = tail_size(file, layout, *size) - layout->index_size;
  memset(tail + *size, 0, index_offset - *size);
  if (erased_to != ERASURE_UNKNOWN)
    mark_encode(layout, entries, erased_to, tail + index_offset - MARK_SIZE);
  *size = index_offset + layout->index_size;
  return index_encode(layout, entries, tail + index_offset, error);
}

/* Ends the tail that will stay. If it replaces any chunk, the earlier indexes go too. */
static shard_status end_lasting_tail(const shard_tail *self, target *file, uint8_t *tail,
                                     size_t *size, shard_error *error) {
  shared_index *index = file->new_index;
  if (!erasure_is_empty(&file->erasure)) {
    TRY(erasure_add_indexes(&file->erasure, &file->old, file->layout, self->erased_to,
                            target_tail_offset(file), error));
    index->erased_to = file->old.size;
  }
  return end_tail(file, index->entries, index->erased_to, tail, size, error);
}

static shard_status append(shard_tail *self, target *file, shard_error *error) {
  size_t size = self->chunks->size;
  TRY(buffer_reserve(self->chunks,
                     tail_size(file, file->layout, size) - size + OS_APPEND_MEMORY_ALIGNMENT,
                     error));
  self->staged = memmove(align_pointer(self->chunks->data, OS_APPEND_MEMORY_ALIGNMENT),
                         self->chunks->data, size);
  TRY(erase_old_chunks(self, file, error));
  TRY(end_lasting_tail(self, file, self->staged, &size, error));
  bytes tail = {self->staged, size};
  if (target_open_directly(file, size)) TRY(target_append_directly(file, tail, error));
  if (file->result->outcome != SHARD_NOT_DONE) return SHARD_OK;
  return target_append_to_clone(file, tail, error);
}

/* Copies the chunks that replace others, or those that do not, to `tail`. That will lie at
 * `offset`, and `entries` are pointed there. Returns their size. */
static size_t gather(const shard_tail *self, const target *file, bool replacing, uint8_t *tail,
                     uint64_t offset, shard_range *entries) {
  size_t size = 0;
  for (size_t i = 0; i < self->plan->count; i++) {
    change each = change_at(self, file, i);
    if (!each.data) continue;
    if (is_absent(each.old) != replacing) {
      memcpy(tail + size, each.data, each.new.size);
      entries[each.cell].offset = offset + size;
      size += each.new.size;
    } else if (!replacing) {
      entries[each.cell] = each.old;
    }
  }
  return size;
}

static shard_status overwrite(const shard_tail *self, target *file, shard_error *error) {
  const shard_layout *layout = file->layout;
  size_t entry_bytes = layout->cell_count * sizeof(shard_range);
  size_t room = tail_size(file, layout, self->chunks->size) + tail_size(file, layout, 0) +
                target_tail_alignment(file);
  SCRATCH(memory);
  SCRATCH(interim);
  TRY(buffer_reserve(&memory, room + OS_APPEND_MEMORY_ALIGNMENT, error));
  uint8_t *tail = align_pointer(memory.data, OS_APPEND_MEMORY_ALIGNMENT);
  uint64_t offset = target_tail_offset(file);
  shard_range *lasting = file->new_index->entries;
  size_t size = gather(self, file, false, tail, offset, lasting);
  TRY(erase_old_chunks(self, file, error));
  /* No reader may see the interim index, whose chunks are about to be cut off again. */
  bool is_direct = target_open_directly(file, room) && target_take_lease(file);
  if (!is_direct || memcmp(lasting, file->old.entries, entry_bytes))
    TRY(end_lasting_tail(self, file, tail, &size, error));
  if (!is_direct) return target_append_to_clone(file, (bytes){tail, size}, error);

  TRY(shard_output_append(&interim, lasting, entry_bytes, error));
  shard_range *entries = (shard_range *)interim.data;
  size_t copied = gather(self, file, true, tail + size, offset + size, entries);
  TRY(end_tail(file, entries, ERASURE_UNKNOWN, tail + size, &copied, error));
  return target_overwrite(file, (bytes){tail, size + copied}, size ? offset + size : file->old.size,
                          error);
}

shard_status tail_append(shard_tail *self, target *file, shard_error *error) {
  const shard_layout *layout = file->layout = self->plan->shard->layout;
  method chosen = choose_method(self, file);
  if (chosen == BY_REWRITING) return SHARD_OK;
  TRY(target_check_writable(file, error));
  if (!(file->new_index = index_allocate(layout))) return fail_memory(error);
  memcpy(file->new_index->entries, self->entries, layout->cell_count * sizeof *self->entries);
  file->new_index->erased_to = self->erased_to;
  return chosen == BY_OVERWRITING ? overwrite(self, file, error) : append(self, file, error);
}
