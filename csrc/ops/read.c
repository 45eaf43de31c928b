/* Reading: which objects and chunks the views touch, and which thread takes each. */
#include "io/guard.h"
#include "io/network.h"
#include "ops/prefetch.h"
#include "ops/serve.h"

enum { TASKS_AHEAD = 16 }; /* whose files are asked for early, on a cold page cache */

typedef struct {
  const cell_plan *plan;
  const source *from;
  size_t group_size, group_count;
  atomic_bool has_prefetched;
} shard_job;

static shard_status request_group(const shard_job *job, size_t group, request *requests,
                                  size_t *count, shard_error *error) {
  size_t first = group * job->group_size;
  *count = MIN(job->group_size, job->plan->count - first);
  for (size_t i = 0; i < *count; i++)
    TRY(request_cell(&requests[i], job->plan, first + i, job->from->entries, error));
  return SHARD_OK;
}

static shard_status read_group(void *argument, size_t task, shard_error *error) {
  shard_job *job = argument;
  const source *from = job->from;
  request requests[MAX_GROUP];
  size_t count;
  TRY(request_group(job, spread_task(from->call, task, job->group_count), requests, &count, error));
  /* Asking costs a system call, so only some of the tasks do. */
  if (task % 4 == 0 && job->plan->count > 1 && !job->has_prefetched &&
      source_would_wait(from, requests[0].range) && !atomic_exchange(&job->has_prefetched, true))
    prefetch_cells(job->plan, from);
  return serve(from, job->plan->shard->layout, requests, count, error);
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

shard_status read_shard(const box *shard, source *from, shard_error *error) {
  TRY(source_load_index(from, shard->layout, error));
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, shard, error));
  if (from->windows) TRY(keep_window(&plan, from, error));
  shard_job job = {&plan, from, plan_group_size(&plan, from->call), 0, false};
  job.group_count = divide_up(plan.count, job.group_size);
  return parallel_for(from->call, job.group_count, read_group, &job, error);
}

typedef struct {
  call *call;
  const shard_layout *layout;
  const shard_object *objects;
  const uint64_t *versions;
  size_t count, per_task, task_count;
  atomic_size_t started, planned; /* the tasks whose files have been through each prefetch */
} read_job;

static object_version numbered_version(uint64_t number) {
  return (object_version){.is_known = number != 0, .parts = {number}};
}

static shard_status read_object(const read_job *job, size_t i, size_t windows, shard_error *error) {
  const shard_layout *layout = job->layout;
  const shard_object *object = &job->objects[i];
  request whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole.box, layout, object, &parts, error));
  if (!whole.box.part_count || whole.box.parts[whole.box.part_count - 1].pending) return SHARD_OK;
  SOURCE(from, job->call);
  TRY(source_open(&from, object, error));
  from.window_count = windows;
  if (job->versions) from.version = numbered_version(job->versions[i]);
  if (layout_is_indexed(layout)) TRY(source_load_index(&from, layout, error));
  if (object->path) TRY(guard_object(&from, error));
  if (from.present && layout_is_indexed(layout)) return read_shard(&whole.box, &from, error);
  TRY(request_locate(&whole, (shard_range){from.present ? 0 : SHARD_ABSENT, from.size}, error));
  if (job->task_count > 1 && i % (4 * job->per_task) == 0) source_would_wait(&from, whole.range);
  return serve(&from, NULL, &whole, 1, error);
}

/* Finding the chunks that the views touch costs as much for one part of a shard as for all, so
 * parts that follow each other are read as one. */
static bool continues(const read_job *job, size_t i) {
  if (i == 0 || i >= job->count) return false;
  const shard_object *a = &job->objects[i - 1], *b = a + 1;
  return b->index && a->index == b->index && a->origin == b->origin && a->views == b->views &&
         a->view_count == b->view_count && a->pending_count == b->pending_count && a->size &&
         b->size && b->offset > a->offset && b->offset - a->offset >= a->size;
}

static size_t first_object(const read_job *job, size_t task) {
  return spread_task(job->call, task, job->task_count) * job->per_task;
}

/* Prefetches for the tasks after `task` and before `end` that no other thread has claimed. */
static void look_ahead(read_job *job, atomic_size_t *claimed, size_t task, size_t end,
                       void (*prefetch)(call *, const shard_layout *, const shard_object *)) {
  for (size_t seen = *claimed, next; (next = MAX(seen, task + 1)) < MIN(end, job->task_count);) {
    if (!atomic_compare_exchange_weak(claimed, &seen, next + 1)) continue;
    size_t first = first_object(job, next);
    for (size_t i = first; i < MIN(first + job->per_task, job->count); i++)
      prefetch(job->call, job->layout, &job->objects[i]);
  }
}

static shard_status read_objects(void *argument, size_t task, shard_error *error) {
  read_job *job = argument;
  if (job->call->met_cold) {
    look_ahead(job, &job->started, task, task + 2 * TASKS_AHEAD, prefetch_start);
    look_ahead(job, &job->planned, task, task + TASKS_AHEAD, prefetch_chunks);
  }
  size_t first = first_object(job, task);
  for (size_t i = first; i < MIN(first + job->per_task, job->count); i++) {
    if (continues(job, i)) continue;
    size_t windows = 1;
    while (continues(job, i + windows)) windows++;
    shard_status status;
    int tries = 0;
    do status = read_object(job, i, windows, error);
    while (network_wants_retry(status, error, job->objects[i].path, &tries));
    TRY(in_object(status, error, i));
  }
  return SHARD_OK;
}

shard_status shard_read_versions(const shard_layout *layout, const shard_object *objects,
                                 const uint64_t *versions, size_t count,
                                 const shard_options *options, shard_error *error) {
  TRY(objects_check(layout, objects, count, error));
  CALL(self, options);
  READ_GUARD(guard);
  TRY(guard_begin(&guard, &self, error));
  size_t per_task = MAX(MIN(64 * KIB / layout->raw_size, 8), 1), tasks = divide_up(count, per_task);
  read_job job = {&self, layout, objects, versions, count, per_task, tasks, 0, 0};
  return guard_read(&self, parallel_for(&self, tasks, read_objects, &job, error), error);
}

shard_status shard_read(const shard_layout *layout, const shard_object *objects, size_t count,
                        const shard_options *options, shard_error *error) {
  return shard_read_versions(layout, objects, NULL, count, options, error);
}

shard_status shard_read_cached(const shard_layout *layout, const shard_object *object,
                               uint64_t version, const shard_options *options, bool *served,
                               shard_error *error) {
  TRY(objects_check(layout, object, 1, error));
  CALL(self, options);
  SOURCE(from, &self);
  from.version = numbered_version(version), from.entries = object->index;
  request requests[MAX_GROUP];
  box whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole, layout, object, &parts, error));
  if (!whole.part_count) return SHARD_OK;
  if (!object->index) {
    requests[0] = (request){.box = whole, .range = {0, 1}}; /* its size plays no part */
    serve_cached(&from, requests, 1);
    *served = requests[0].done;
    return SHARD_OK;
  }
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, &whole, error));
  shard_job job = {&plan, &from, MAX_GROUP, divide_up(plan.count, MAX_GROUP), false};
  for (size_t group = 0, count; group < job.group_count; group++) {
    TRY(request_group(&job, group, requests, &count, error));
    serve_cached(&from, requests, count);
    for (size_t i = 0; i < count; i++) served[requests[i].cell] = requests[i].done;
  }
  return SHARD_OK;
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
