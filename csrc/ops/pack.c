/* Streams chunks, encoded here or elsewhere, into a shard that replaces the old one. */
#include "io/publish.h"
#include "ops/encode.h"
#include "ops/ordered.h"
#include "ops/orphan.h"

#define RUN_BYTES (512 * KIB) /* decoded; small chunks share a write */
#define LOADED_PER_THREAD 2   /* runs; loading outpaces the one writer, so more would only wait */
#define BLOSC_HEADER 16

struct shard_packer {
  call call;
  const shard_layout *layout;
  target file;
  assembler shard;
  shard_result result;
  bool usable;
};

void shard_packer_free(shard_packer *self) {
  if (!self) return;
  assembler_release(&self->shard);
  target_close(&self->file);
  call_end(&self->call);
  free(self);
}

static shard_status start(shard_packer *self, const char *path, shard_error *error) {
  TRY(open_and_adopt(&self->file, self->layout, &(shard_object){.path = path}, error));
  TRY(target_begin(&self->file, error));
  return assemble_begin(&self->shard, self->layout, &self->file.old, &self->file.out, 0, error);
}

shard_status shard_packer_open(const shard_layout *layout, const char *path,
                               const shard_options *options, shard_packer **packer,
                               shard_error *error) {
  if (packer) *packer = NULL;
  if (!packer || !layout || !layout_is_indexed(layout))
    return fail(error, SHARD_INVALID, "packing needs a layout with an index");
  shard_packer *self = calloc(1, sizeof *self);
  if (!self) return fail_memory(error);
  call_begin(&self->call, options);
  self->layout = layout;
  self->file = (target){.old = {.call = &self->call, .fd = -1},
                        .out = {.call = &self->call, .fd = -1},
                        .is_covered = true,
                        .result = &self->result};
  shard_status status = start(self, path, error);
  self->usable = status == SHARD_OK;
  if (self->usable)
    *packer = self;
  else
    shard_packer_free(self);
  return status;
}

/* The packer stays unusable unless the step succeeds. */
static shard_status begin_step(shard_packer *self, shard_error *error) {
  if (!self || !self->usable) return fail(error, SHARD_INVALID, "the packer has failed or ended");
  self->usable = false;
  self->call.caller = pthread_self();
  return SHARD_OK;
}

static shard_status out_of_order(shard_error *error) {
  return fail(error, SHARD_INVALID, "chunks must be those of the shard, in the order of its index");
}

shard_status shard_packer_encode(shard_packer *self, const shard_object *object,
                                 shard_error *error) {
  TRY(begin_step(self, error));
  if (!object) return fail(error, SHARD_INVALID, "an object is needed");
  object = &(shard_object){object->origin, object->views, .view_count = object->view_count};
  TRY(objects_check(self->layout, object, 1, error));
  box whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole, self->layout, object, &parts, error));
  CELL_PLAN(plan);
  if (whole.part_count) TRY(plan_cells(&plan, &whole, error));
  if (plan.count && plan.visits[0].cell < self->shard.next_cell) return out_of_order(error);
  if (plan.count) TRY(encode_cells(&plan, &self->shard, error));
  self->usable = true;
  return SHARD_OK;
}

typedef struct {
  call *call;
  const shard_layout *chunk;
  const shard_piece *pieces;
  size_t count, run_length;
} copy_job;

/* Whether it is exactly one zstd frame, by the headers of RFC 8878. */
static bool is_one_zstd_frame(bytes frame) {
  static const uint8_t id_bytes[] = {0, 1, 2, 4}, size_bytes[] = {0, 2, 4, 8};
  if (frame.size < 5 || load32(frame.data) != 0xFD2FB528) return false;
  unsigned flags = frame.data[4];
  bool has_window = !(flags & 0x20);
  size_t at = 5 + id_bytes[flags & 3] + size_bytes[flags >> 6] + (has_window || flags >> 6 == 0);
  while (at + 3 <= frame.size) {
    uint32_t block = frame.data[at] | frame.data[at + 1] << 8 | frame.data[at + 2] << 16;
    at += 3 + ((block >> 1 & 3) == 1 ? 1 : block >> 3);
    if (block & 1) return at + (flags & 4 ? 4 : 0) == frame.size;
  }
  return false;
}

/* libshard reads more forms of a stream than other readers do: zlib for gzip, several members or
 * frames, and bytes after the end. This judges a chain of one compressor and its checksums. */
static bool is_portable(const shard_layout *chunk, bytes stored) {
  const codec_chain *chain = &chunk->chain;
  size_t checksums = 0;
  for (int i = 1; i < chain->count; i++, checksums += 4)
    if (chain->codecs[i].id != SHARD_CODEC_CRC32C) return true;
  if (!chain->count) return true;
  const uint8_t *data = stored.data;
  size_t size = stored.size - MIN(checksums, stored.size);
  switch (chain->codecs[0].id) {
    case SHARD_CODEC_ZSTD: return is_one_zstd_frame((bytes){data, size});
    case SHARD_CODEC_BLOSC:
      return size >= BLOSC_HEADER && data[0] == 2 && data[1] == 1 && load32(data + 12) == size;
    case SHARD_CODEC_GZIP: /* a member ends with its decoded size */
      return size >= 18 && data[0] == 0x1F && data[1] == 0x8B &&
             load32(data + size - 4) == (uint32_t)chunk->raw_size;
    default: return true;
  }
}

/* A Blosc frame tells its length, so a truncated one shows without decoding. */
static shard_status check_chunk(const shard_layout *chunk, bytes stored, shard_error *error) {
  if (!stored.size) return fail(error, SHARD_CORRUPT, "truncated: it is empty");
  TRY(layout_check_stored_size(chunk, stored.size, error));
  size_t count = chunk->chain.count;
  if (count && chunk->chain.codecs[count - 1].id == SHARD_CODEC_BLOSC &&
      (stored.size < BLOSC_HEADER || load32(stored.data + 12) > stored.size))
    return fail(error, SHARD_CORRUPT, "truncated: it is shorter than its Blosc frame");
  if (!is_portable(chunk, stored))
    return fail(error, SHARD_UNSUPPORTED, "other readers could not decode it as it is stored");
  return SHARD_OK;
}

static shard_status load_piece(const copy_job *job, const shard_piece *piece, buffer *out,
                               shard_error *error) {
  SOURCE(from, job->call);
  shard_object object = {.path = piece->path, .data = piece->data, .size = piece->size};
  TRY(source_open(&from, &object, error));
  if (!from.present) return SHARD_OK;
  if (from.size) TRY(layout_check_stored_size(job->chunk, from.size, error));
  TRY(buffer_reserve(out, from.size, error));
  TRY(source_read_into(&from, (shard_range){0, from.size}, buffer_end(out), error));
  TRY(check_chunk(job->chunk, (bytes){buffer_end(out), from.size}, error));
  out->size += from.size;
  return SHARD_OK;
}

static shard_status load_run(void *argument, size_t task, chunk_run *run, shard_error *error) {
  copy_job *job = argument;
  size_t first = task * job->run_length;
  run->count = MIN(job->run_length, job->count - first);
  /* At once, since growing by steps leaves the allocator holding every smaller size. */
  TRY(buffer_reserve(&run->data, job->run_length > 1 ? RUN_BYTES : 0, error));
  for (size_t i = 0; i < run->count; i++) {
    size_t before = run->data.size;
    shard_status status = load_piece(job, &job->pieces[first + i], &run->data, error);
    /* Numbered from 1 here, so that a failure of the output can be told apart. */
    TRY(in_object(status, error, first + i + 1));
    run->cells[i] = job->pieces[first + i].entry;
    run->sizes[i] = run->data.size - before;
  }
  return SHARD_OK;
}

/* Without files to wait for, there is nothing for threads or buffers to do. */
static shard_status put_from_memory(shard_packer *self, const shard_piece *pieces, size_t count,
                                    shard_error *error) {
  for (size_t i = 0; i < count; i++) {
    if (!pieces[i].data) continue;
    bytes chunk = {pieces[i].data, pieces[i].size};
    TRY(in_object(check_chunk(self->layout->inner, chunk, error), error, i + 1));
    TRY(assemble_put(&self->shard, pieces[i].entry, chunk, error));
  }
  return sink_flush(&self->file.out, error);
}

static shard_status copy_pieces(shard_packer *self, const shard_piece *pieces, size_t count,
                                shard_error *error) {
  TRY(begin_step(self, error));
  if (count && !pieces) return fail(error, SHARD_INVALID, "the pieces are NULL");
  for (size_t i = 0, next = self->shard.next_cell; i < count; next = pieces[i++].entry + 1)
    if (pieces[i].entry < next || pieces[i].entry >= self->layout->cell_count)
      return out_of_order(error);
  const shard_layout *chunk = self->layout->inner;
  size_t run_length = MAX(MIN(RUN_BYTES / chunk->raw_size, MAX_GROUP), 1);
  copy_job job = {&self->call, chunk, pieces, count, run_length};
  bool has_files = false;
  for (size_t i = 0; i < count; i++) has_files |= pieces[i].path != NULL;
  if (has_files)
    TRY(assemble_in_order(&self->shard, divide_up(count, run_length), LOADED_PER_THREAD, load_run,
                          &job, error));
  else
    TRY(put_from_memory(self, pieces, count, error));
  self->usable = true;
  return SHARD_OK;
}

shard_status shard_packer_copy(shard_packer *self, const shard_piece *pieces, size_t count,
                               shard_error *error) {
  shard_status status = copy_pieces(self, pieces, count, error);
  return in_object(status, error, status && error && error->object ? error->object - 1 : count);
}

shard_status shard_packer_commit(shard_packer *self, shard_result *result, shard_error *error) {
  TRY(begin_step(self, error));
  if (!result && !self->file.lock) return fail(error, SHARD_INVALID, "the result is NULL");
  shard_status status = assemble_finish(&self->shard, error);
  if (status == SHARD_OK)
    status = (self->shard.has_chunks ? target_commit : target_delete)(&self->file, error);
  if (result) *result = self->result;
  return status;
}
