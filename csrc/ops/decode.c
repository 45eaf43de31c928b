/* Reading: from an object's stored bytes to the views' buffers. */
#include "ops/decode.h"

#include "base/workspace.h"
#include "format/cells.h"
#include "io/guard.h"
#include "io/network.h"

#define LOCAL_GAP (4 * KIB) /* about as dear as another system call */

static shard_status read_shard(const box *shard, source *from, shard_error *error);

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
  return decode_items(in, chunk, &stored, target, true, error);
}

shard_status open_nested(source *nested, const shard_layout *shard, bytes stored, buffer *spare,
                         shard_error *error) {
  if (stored.data) TRY(chain_decode(&shard->chain, &stored, NULL, spare, error));
  source_wrap(nested, stored);
  return source_load_index(nested, shard, error);
}

/* One box to read, and the stored bytes that it needs. */
typedef struct {
  box box;
  shard_range range; /* empty if the box is absent */
  uint64_t start;    /* where that range starts in a plain chunk */
  size_t cell;
  bool done;
} request;

static shard_status locate(request *self, shard_range stored, shard_error *error) {
  self->range = (shard_range){0, 0};
  self->start = 0;
  self->done = false;
  if (is_absent(stored)) return SHARD_OK;
  TRY(layout_check_stored_size(self->box.layout, stored.size, error));
  if (stored.size == 0) return fail(error, SHARD_CORRUPT, "truncated: it is empty");
  self->range = stored;
  if (layout_is_plain(self->box.layout)) {
    self->range = box_needed_bytes(&self->box);
    self->start = self->range.offset;
    self->range.offset += stored.offset;
  }
  return SHARD_OK;
}

static shard_status read_box(call *in, workspace *work, const request *wanted, bytes stored,
                             shard_error *error) {
  const box *self = &wanted->box;
  const shard_layout *layout = self->layout;
  bool pending = self->parts[0].pending;
  if (layout->inner && (stored.data || pending)) {
    SCRATCH(spare);
    SOURCE(nested, in);
    TRY(open_nested(&nested, layout, stored, &spare, error));
    return read_shard(self, &nested, error);
  }

  chunk_memory chunk = {layout->fill, 0, true};
  if (stored.data || pending) {
    uint8_t *direct = box_contiguous_data(self), *target = direct;
    bool as_stored = layout_is_plain(layout) && !layout->swap_size && !pending;
    if (!direct && !as_stored) TRY(workspace_take(work, layout->raw_size, &target, error));
    if (stored.data)
      TRY(decode_items(in, layout, &stored, target, direct || pending, error));
    else
      chunk_fill(layout, target);
    if (direct) return SHARD_OK;
    chunk = (chunk_memory){stored.data ? (uint8_t *)stored.data : target, wanted->start, false};
  }
  for (const part *each = self->parts; each < self->parts + self->part_count; each++)
    part_transfer(each, self, chunk, each->pending ? TO_CHUNK : TO_VIEW,
                  each->pending ? NULL : &work->queue);
  return SHARD_OK;
}

/* Reads the requests' bytes with as few system calls as it can, and decodes them. `shard` is NULL
 * if the one request is a whole object. */
static shard_status serve(const source *from, const shard_layout *shard, request *requests,
                          size_t count, shard_error *error) {
  WORKSPACE(work, count);
  shard_range reads[MAX_GROUP + 1];
  size_t read_count = 0, total = 0;
  for (size_t i = 0; i < count; i++)
    if (requests[i].range.size) reads[read_count++] = requests[i].range;
  if (from->fd >= 0) read_count = shard_ranges_merge(reads, read_count, LOCAL_GAP, 0);
  for (size_t i = 0; i < read_count; i++) total += reads[i].size;
  reads[read_count] = (shard_range){0, 0}; /* which "holds" the absent chunks */

  SCRATCH(input);
  if (from->fd >= 0) TRY(buffer_reserve(&input, total, error));
  for (const shard_range *read = reads; read <= reads + read_count; read++) {
    const uint8_t *data = NULL;
    if (read->size && from->fd >= 0) {
      data = buffer_end(&input);
      TRY(source_read_into(from, *read, buffer_end(&input), error));
      input.size += read->size;
    } else if (read->size) {
      data = source_address(from, *read);
    }
    for (request *each = requests; each < requests + count; each++) {
      if (each->done || !range_contains(*read, each->range) || !each->range.size != !data) continue;
      each->done = true;
      bytes stored = {data ? data + (each->range.offset - read->offset) : NULL, each->range.size};
      shard_status status = read_box(from->call, &work, each, stored, error);
      TRY(shard ? in_cell(status, error, shard, each->cell) : status);
    }
  }
  copy_flush(&work.queue);
  return SHARD_OK;
}

static shard_status request_cell(request *self, const cell_plan *plan, size_t number,
                                 const shard_range *entries, shard_error *error) {
  self->cell = plan->visits[number].cell;
  plan_box(plan, number, &self->box);
  shard_range stored = entry_or_absent(entries, self->cell);
  return in_cell(locate(self, stored, error), error, plan->shard->layout, self->cell);
}

typedef struct {
  const cell_plan *plan;
  const source *from;
  size_t group_size, group_count;
} shard_job;

static shard_status read_group(void *argument, size_t task, shard_error *error) {
  const shard_job *job = argument;
  size_t first = spread_task(job->from->call, task, job->group_count) * job->group_size;
  size_t count = MIN(job->group_size, job->plan->count - first);
  request requests[MAX_GROUP];
  for (size_t i = 0; i < count; i++)
    TRY(request_cell(&requests[i], job->plan, first + i, job->from->entries, error));
  return serve(job->from, job->plan->shard->layout, requests, count, error);
}

/* Drops the visits that the windows of the shard cannot serve. */
static shard_status keep_window(cell_plan *plan, const source *from, shard_error *error) {
  size_t kept = 0;
  for (size_t i = 0; i < plan->count; i++) {
    request each;
    TRY(request_cell(&each, plan, i, from->entries, error));
    if (each.range.size ? source_address(from, each.range) != NULL : from->size == 0)
      plan->visits[kept++] = plan->visits[i];
  }
  plan->count = kept;
  return SHARD_OK;
}

static shard_status read_shard(const box *shard, source *from, shard_error *error) {
  TRY(source_load_index(from, shard->layout, error));
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, shard, error));
  if (from->windows) TRY(keep_window(&plan, from, error));
  shard_job job = {&plan, from, plan_group_size(&plan, from->call), 0};
  job.group_count = divide_up(plan.count, job.group_size);
  return parallel_for(from->call, job.group_count, read_group, &job, error);
}

static shard_status read_object(call *in, const shard_layout *layout, const shard_object *object,
                                size_t windows, shard_error *error) {
  request whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole.box, layout, object, &parts, error));
  if (!whole.box.part_count || whole.box.parts[whole.box.part_count - 1].pending) return SHARD_OK;
  SOURCE(from, in);
  TRY(source_open(&from, object, error));
  from.window_count = windows;
  if (layout_is_indexed(layout)) TRY(source_load_index(&from, layout, error));
  if (object->path) TRY(guard_object(&from, error));
  if (from.present && layout_is_indexed(layout)) return read_shard(&whole.box, &from, error);
  TRY(locate(&whole, (shard_range){from.present ? 0 : SHARD_ABSENT, from.size}, error));
  return serve(&from, NULL, &whole, 1, error);
}

typedef struct {
  call *call;
  const shard_layout *layout;
  const shard_object *objects;
  size_t count, per_task;
} read_job;

/* Finding the chunks that the views touch costs as much for one part of a shard as for all, so
 * parts that follow each other are read as one. */
static bool continues(const read_job *job, size_t i) {
  if (i == 0 || i >= job->count) return false;
  const shard_object *a = &job->objects[i - 1], *b = a + 1;
  return b->index && a->index == b->index && a->origin == b->origin && a->views == b->views &&
         a->view_count == b->view_count && a->pending_count == b->pending_count && a->size &&
         b->size && b->offset > a->offset && b->offset - a->offset >= a->size;
}

static shard_status read_objects(void *argument, size_t task, shard_error *error) {
  const read_job *job = argument;
  size_t first = spread_task(job->call, task, divide_up(job->count, job->per_task)) * job->per_task;
  for (size_t i = first; i < MIN(first + job->per_task, job->count); i++) {
    if (continues(job, i)) continue;
    size_t windows = 1;
    while (continues(job, i + windows)) windows++;
    shard_status status;
    int tries = 0;
    do status = read_object(job->call, job->layout, &job->objects[i], windows, error);
    while (network_wants_retry(status, error, job->objects[i].path, &tries));
    TRY(in_object(status, error, i));
  }
  return SHARD_OK;
}

shard_status shard_read(const shard_layout *layout, const shard_object *objects, size_t count,
                        const shard_options *options, shard_error *error) {
  TRY(objects_check(layout, objects, count, error));
  CALL(self, options);
  read_job job = {&self, layout, objects, count, MAX(MIN(64 * KIB / layout->raw_size, 8), 1)};
  size_t tasks = divide_up(count, job.per_task);
  return guard_read(&self, parallel_for(&self, tasks, read_objects, &job, error), error);
}

shard_status shard_plan_read(const shard_layout *layout, const shard_object *object,
                             uint64_t max_gap, uint64_t max_size, shard_range *ranges,
                             size_t *count, shard_error *error) {
  TRY(objects_check(layout, object, 1, error));
  if (!object->index || !ranges || !count)
    return fail(error, SHARD_INVALID, "an index and room for the ranges are needed");
  box shard;
  SCRATCH(parts);
  CELL_PLAN(plan);
  TRY(box_of_object(&shard, layout, object, &parts, error));
  TRY(plan_cells(&plan, &shard, error));
  for (size_t i = 0; i < plan.count; i++) {
    request each;
    TRY(request_cell(&each, &plan, i, object->index, error));
    ranges[i] = each.range;
  }
  *count = shard_ranges_merge(ranges, plan.count, max_gap, max_size);
  return SHARD_OK;
}
