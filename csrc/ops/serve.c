#include "ops/serve.h"

#include "ops/decode.h"

shard_status request_locate(request *self, shard_range stored, shard_error *error) {
  self->range = (shard_range){0, 0};
  self->start = 0;
  self->done = false;
  self->cache = NULL, self->cached = NULL;
  if (is_absent(stored)) return SHARD_OK;
  TRY(layout_check_stored_size(self->box.layout, stored.size, error));
  if (stored.size == 0) return fail(error, SHARD_CORRUPT, "truncated: it is empty");
  self->range = box_stored_bytes(&self->box, stored);
  self->start = self->range.offset - stored.offset;
  return SHARD_OK;
}

shard_status request_cell(request *self, const cell_plan *plan, size_t number,
                          const shard_range *entries, shard_error *error) {
  self->cell = plan->visits[number].cell;
  plan_box(plan, number, &self->box);
  shard_range stored = entry_or_absent(entries, self->cell);
  return in_cell(request_locate(self, stored, error), error, plan->shard->layout, self->cell);
}

/* A chunk is worth keeping if it needs decoding, and the read leaves some of it unused. */
static shard_cache *cache_for(const request *self, const shard_context *context) {
  const box *chunk = &self->box;
  if (!self->range.size || chunk->layout->inner || layout_is_plain(chunk->layout) ||
      chunk->parts[0].pending || box_is_covered(chunk, context->array_shape))
    return NULL;
  return context->cache;
}

static chunk_key key_of(const request *self, const source *from) {
  uint64_t array = context_of(from->call)->array_number, place = mix(0, array);
  for (int d = 0; d < self->box.layout->ndim; d++)
    place = mix(place, (uint64_t)self->box.origin[d]);
  return (chunk_key){mix(place, array), array, from->version, self->range.offset,
                     from->call->began};
}

static void transfer(const box *self, chunk_memory chunk, workspace *work) {
  for (const part *each = self->parts; each < self->parts + self->part_count; each++)
    part_transfer(each, self, chunk, each->pending ? TO_CHUNK : TO_VIEW,
                  each->pending ? NULL : &work->queue);
}

static void transfer_cached(request *self, workspace *work) {
  transfer(&self->box, (chunk_memory){self->cached->items, 0, false}, work);
}

static void look_up(const source *from, request *requests, size_t count, workspace *work) {
  const shard_context *context = context_of(from->call);
  if (!context || !context->cache) return;
  for (request *each = requests; each < requests + count; each++) {
    if (!(each->cache = cache_for(each, context))) continue;
    chunk_key key = key_of(each, from);
    each->cached = chunk_cache_find(each->cache, &key);
    each->done = each->cached && cached_has_selected(each->cached, &each->box);
    if (each->done) transfer_cached(each, work);
  }
}

/* Leaves `*is_served` false if the cache declines it, or another thread is filling its entry. */
static shard_status read_through_cache(const source *from, workspace *work, request *self,
                                       bytes stored, bool *is_served, shard_error *error) {
  chunk_key key = key_of(self, from);
  bool saves_fetch = from->fd < 0 && from->version.is_known; /* which is worth any memory */
  if (!self->cached)
    self->cached = chunk_cache_obtain(self->cache, &key, stored, self->box.layout->raw_size,
                                      saves_fetch ? NULL : &from->call->newly_cached);
  if (!self->cached) return SHARD_OK;
  if (!cached_has_selected(self->cached, &self->box)) {
    if (atomic_exchange(&self->cached->is_filling, true)) return SHARD_OK;
    shard_status status =
        decode_into_cached(from->call, &self->box, stored, self->cached, saves_fetch, error);
    self->cached->is_filling = false;
    TRY(status);
  }
  transfer_cached(self, work);
  *is_served = true;
  return SHARD_OK;
}

static shard_status read_box(const source *from, workspace *work, request *wanted, bytes stored,
                             shard_error *error) {
  const box *self = &wanted->box;
  const shard_layout *layout = self->layout;
  bool pending = self->parts[0].pending, is_served = false;
  if (layout->inner && (stored.data || pending)) {
    SCRATCH(spare);
    SOURCE(nested, from->call);
    TRY(open_nested(&nested, layout, stored, &spare, error));
    return read_shard(self, &nested, error);
  }
  if (wanted->cache) TRY(read_through_cache(from, work, wanted, stored, &is_served, error));
  if (is_served) return SHARD_OK;

  chunk_memory chunk = {layout->fill, 0, true};
  if (pending) {
    chunk.constant = false;
    TRY(workspace_take(work, layout->raw_size, &chunk.data, error));
    if (stored.data)
      TRY(decode_chunk(from->call, layout, stored, chunk.data, error));
    else
      chunk_fill(layout, chunk.data);
  } else if (stored.data) {
    uint8_t *direct = box_contiguous_data(self);
    if (direct) return decode_chunk(from->call, layout, stored, direct, error);
    TRY(decode_selected(from->call, self, stored, work, &chunk, error));
    chunk.start += wanted->start;
  }
  transfer(self, chunk, work);
  return SHARD_OK;
}

static shard_status read_rest(const source *from, const shard_layout *shard, request *requests,
                              size_t count, workspace *work, shard_error *error) {
  shard_range reads[MAX_GROUP + 1];
  size_t read_count = 0, total = 0;
  for (size_t i = 0; i < count; i++)
    if (requests[i].range.size && !requests[i].done) reads[read_count++] = requests[i].range;
  if (from->fd >= 0) read_count = shard_ranges_merge(reads, read_count, LOCAL_GAP, 0);
  for (size_t i = 0; i < read_count; i++) total += reads[i].size;
  reads[read_count] = (shard_range){0, 0}; /* which "holds" the absent chunks */

  SCRATCH(input);
  if (from->fd >= 0 && total) TRY(buffer_reserve(&input, total, error));
  for (const shard_range *read = reads; read <= reads + read_count; read++) {
    const uint8_t *data = NULL;
    if (read->size && from->fd >= 0) {
      data = buffer_end(&input);
      TRY(source_read_shared(from, *read, buffer_end(&input), error));
      input.size += read->size;
    } else if (read->size) {
      data = source_address(from, *read);
    }
    for (request *each = requests; each < requests + count; each++) {
      if (each->done || !range_contains(*read, each->range) || !each->range.size != !data) continue;
      each->done = true;
      bytes stored = {data ? data + (each->range.offset - read->offset) : NULL, each->range.size};
      shard_status status = read_box(from, work, each, stored, error);
      TRY(shard ? in_cell(status, error, shard, each->cell) : status);
    }
  }
  copy_flush(&work->queue);
  return SHARD_OK;
}

static void release_cached(request *requests, size_t count) {
  for (size_t i = 0; i < count; i++) chunk_cache_release(requests[i].cached);
}

shard_status serve(const source *from, const shard_layout *shard, request *requests, size_t count,
                   shard_error *error) {
  WORKSPACE(work, count);
  look_up(from, requests, count, &work);
  shard_status status = read_rest(from, shard, requests, count, &work, error);
  release_cached(requests, count);
  return status;
}

void serve_cached(const source *from, request *requests, size_t count) {
  WORKSPACE(work, count);
  look_up(from, requests, count, &work);
  copy_flush(&work.queue);
  release_cached(requests, count);
}
