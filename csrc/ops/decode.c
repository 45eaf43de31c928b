/* A Blosc frame's blocks can be decoded one by one. So a read decodes only those that it needs, and
 * threads share them. A checksum around the frame is still checked first, over all of it. */
#include "ops/decode.h"

#include "base/pages.h"
#include "format/blocks.h"

#define SMALLEST_DIVIDED (64 * KIB) /* a smaller chunk is decoded as a whole */
#define LARGEST_UNSHARED (512 * KIB)
#define TASK_BYTES (128 * KIB)

/* Some blocks of a frame, and where they go. */
typedef struct {
  call *call;
  blosc_frame frame;
  buffer spare;   /* may back the frame */
  buffer numbers; /* ascending, as uint32_t */
  size_t count, per_task;
  uint8_t *target;
  uint64_t start; /* the offset in the chunk that `target` stands for */
  bool is_target_new;
} block_job;

static void block_job_end(block_job *self) {
  buffer_release(&self->spare);
  buffer_release(&self->numbers);
}
#define BLOCK_JOB(name, in) block_job name SCOPED(block_job_end) = {.call = (in)}

static bool has_blocks(const shard_layout *chunk) {
  return chain_starts_with_blosc(&chunk->chain) && chunk->raw_size >= SMALLEST_DIVIDED &&
         !chunk->swap_size;
}

static uint32_t *block_numbers(const block_job *self) { return (uint32_t *)self->numbers.data; }

/* Lists the blocks that `selected` needs, or all of them if it is NULL. */
static shard_status choose_blocks(block_job *self, const box *selected, shard_error *error) {
  size_t count = self->frame.block_count;
  SCRATCH(needed);
  TRY(buffer_reserve(&needed, count, error));
  TRY(buffer_reserve(&self->numbers, count * sizeof(uint32_t), error));
  memset(needed.data, !selected, count);
  if (selected) box_mark_blocks(selected, self->frame.blocksize, needed.data);
  for (size_t i = 0; i < count; i++)
    if (needed.data[i]) block_numbers(self)[self->count++] = (uint32_t)i;
  return SHARD_OK;
}

static shard_status decode_run(void *argument, size_t task, shard_error *error) {
  const block_job *job = argument;
  size_t first = spread_task(job->call, task, divide_up(job->count, job->per_task)) * job->per_task;
  for (size_t i = first; i < MIN(first + job->per_task, job->count); i++) {
    size_t number = block_numbers(job)[i];
    uint8_t *target = job->target + (number * job->frame.blocksize - job->start);
    size_t rest = job->frame.size - number * job->frame.blocksize;
    if (job->is_target_new) pages_prepare(target, MIN(job->frame.blocksize, rest));
    TRY(blosc_decode_block(&job->frame, number, target, error));
  }
  return SHARD_OK;
}

static shard_status decode_blocks(block_job *self, shard_error *error) {
  if (!self->count) return SHARD_OK;
  bool is_shared = self->frame.size > LARGEST_UNSHARED;
  self->per_task = is_shared ? divide_up(TASK_BYTES, self->frame.blocksize) : self->count;
  return parallel_for(self->call, divide_up(self->count, self->per_task), decode_run, self, error);
}

/* Points `*data` at the decoded items, which are in `target` unless they needed no change. */
static shard_status decode_items(call *in, const shard_layout *chunk, bytes *data, uint8_t *target,
                                 bool must_move, shard_error *error) {
  SCRATCH(spare);
  COUNT(in, chunks_decoded, 1);
  if (chunk->chain.count) TRY(chain_decode(&chunk->chain, data, target, &spare, error));
  if (chunk->swap_size)
    simd->swap(target, data->data, data->size, chunk->swap_size);
  else if (data->data != target && (must_move || spare.data))
    memcpy(target, data->data, data->size);
  else
    return SHARD_OK;
  data->data = target;
  return SHARD_OK;
}

shard_status decode_chunk(call *in, const shard_layout *chunk, bytes stored, uint8_t *target,
                          shard_error *error) {
  TRY(layout_check_stored_size(chunk, stored.size, error));
  if (!has_blocks(chunk)) return decode_items(in, chunk, &stored, target, true, error);
  BLOCK_JOB(job, in);
  TRY(chain_open_blosc(&chunk->chain, stored, &job.spare, &job.frame, error));
  TRY(choose_blocks(&job, NULL, error));
  job.target = target;
  COUNT(in, chunks_decoded, 1);
  return decode_blocks(&job, error);
}

shard_status decode_selected(call *in, const box *chunk, bytes stored, workspace *work,
                             chunk_memory *result, shard_error *error) {
  const shard_layout *layout = chunk->layout;
  if (!has_blocks(layout)) {
    uint8_t *target = NULL;
    if (!layout_is_plain(layout) || layout->swap_size)
      TRY(workspace_take(work, layout->raw_size, &target, error));
    TRY(decode_items(in, layout, &stored, target, false, error));
    *result = (chunk_memory){(uint8_t *)stored.data, 0, false};
    return SHARD_OK;
  }
  BLOCK_JOB(job, in);
  TRY(chain_open_blosc(&layout->chain, stored, &job.spare, &job.frame, error));
  TRY(choose_blocks(&job, chunk, error));
  job.start = block_numbers(&job)[0] * job.frame.blocksize;
  uint64_t end = (block_numbers(&job)[job.count - 1] + 1) * job.frame.blocksize;
  /* The slots of a workspace have one size, so only a lone chunk can take less. */
  size_t size = work->slot_count == 1 ? MIN(end, layout->raw_size) - job.start : layout->raw_size;
  TRY(workspace_take(work, size, &job.target, error));
  *result = (chunk_memory){job.target, job.start, false};
  COUNT(in, chunks_decoded, 1);
  return decode_blocks(&job, error);
}

bool cached_has_selected(const cached_chunk *entry, const box *chunk) {
  if (entry->is_complete) return true;
  size_t block_size = entry->block_size;
  if (!block_size) return false;
  size_t count = divide_up(chunk->layout->raw_size, block_size);
  SCRATCH(needed);
  if (buffer_reserve(&needed, count, NULL)) return false;
  memset(needed.data, 0, count);
  box_mark_blocks(chunk, block_size, needed.data);
  for (size_t i = 0; i < count; i++)
    if (needed.data[i] && !entry->is_ready[i]) return false;
  return true;
}

/* A first read decodes no more than it would without the cache. A second one takes the rest of a
 * small chunk, which then counts as decoded once. */
static shard_status add_blocks(block_job *job, const box *chunk, cached_chunk *entry,
                               bool saves_fetch, shard_error *error) {
  bool is_small = job->frame.size <= LARGEST_CACHED_WHOLE, is_first = !entry->block_size;
  TRY(choose_blocks(job, is_small && (saves_fetch || !is_first) ? NULL : chunk, error));
  bool completes = job->count == job->frame.block_count;
  uint32_t *numbers = block_numbers(job);
  size_t lacking = 0;
  for (size_t i = 0; i < job->count; i++)
    if (!entry->is_ready[numbers[i]]) numbers[lacking++] = numbers[i];
  job->count = lacking;
  if (lacking && (is_first || !is_small)) COUNT(job->call, chunks_decoded, 1);
  TRY(decode_blocks(job, error));
  for (size_t i = 0; i < lacking; i++) entry->is_ready[numbers[i]] = true;
  entry->block_size = job->frame.blocksize;
  entry->is_complete = completes;
  return SHARD_OK;
}

shard_status decode_into_cached(call *in, const box *chunk, bytes stored, cached_chunk *entry,
                                bool saves_fetch, shard_error *error) {
  const shard_layout *layout = chunk->layout;
  if (entry->is_complete) return SHARD_OK;
  BLOCK_JOB(job, in);
  job.target = entry->items, job.is_target_new = true;
  if (has_blocks(layout)) {
    TRY(chain_open_blosc(&layout->chain, stored, &job.spare, &job.frame, error));
    if (entry->block_size && entry->block_size != job.frame.blocksize)
      return fail(error, SHARD_CORRUPT, "it changed while it was being read");
    if (job.frame.blocksize >= SMALLEST_CACHED_BLOCK)
      return add_blocks(&job, chunk, entry, saves_fetch, error);
  }
  pages_prepare(entry->items, layout->raw_size);
  TRY(decode_chunk(in, layout, stored, entry->items, error));
  entry->is_complete = true;
  return SHARD_OK;
}

shard_status open_nested(source *nested, const shard_layout *shard, bytes stored, buffer *spare,
                         shard_error *error) {
  if (stored.data) TRY(chain_decode(&shard->chain, &stored, NULL, spare, error));
  source_wrap(nested, stored);
  return source_load_index(nested, shard, error);
}
