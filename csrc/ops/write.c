/* The planner: for each object, whether to append to it, rewrite it, delete it or leave it. */
#include "io/create.h"
#include "io/sync_queue.h"
#include "ops/encode.h"
#include "ops/orphan.h"
#include "ops/tail.h"

#define MAX_STAGED (128 * MIB)   /* an append is one write, so it must fit in memory */
#define CHEAP_REWRITE (64 * KIB) /* copying this much costs no more than a direct write */
#define FREE_DEAD_BYTES MIB

typedef struct {
  uint64_t kept, added, index; /* live bytes */
  uint64_t size_if_appended;
} shard_sizes;

static bool prefers_appending(const target *file) {
  const shard_context *context = context_of(file->old.call);
  return context && context->prefer_appending;
}

static bool is_worth_appending(const target *file, shard_sizes sizes) {
  uint64_t live = sizes.kept + sizes.added + sizes.index;
  return sizes.kept > (prefers_appending(file) ? 0 : MAX(sizes.added, CHEAP_REWRITE)) &&
         sizes.size_if_appended <= live + MAX(live, FREE_DEAD_BYTES);
}

/* Whether an append could come of it, judged before anything is encoded. */
static bool may_append(const target *file, const cell_plan *plan) {
  const shard_layout *shard = plan->shard->layout;
  if (!file->lock || !file->old.entries || file->old.call->options.rewrite || shard->index_at_start)
    return false;
  if (plan->count > MAX_STAGED / shard->inner->raw_size && !prefers_appending(file)) return false;
  uint64_t replaced = 0;
  for (size_t i = 0; i < plan->count; i++) {
    shard_range entry = file->old.entries[plan->visits[i].cell];
    replaced += is_absent(entry) ? 0 : entry.size;
  }
  return replaced <= file->old.size / 2;
}

static shard_status finish_rewrite(target *file, assembler *shard, shard_error *error) {
  TRY(assemble_finish(shard, error));
  return shard->has_chunks ? target_commit(file, error) : target_delete(file, error);
}

/* Streams the kept chunks and those of the plan, if there is one, into a replacement. */
static shard_status rewrite(target *file, const shard_layout *layout, const cell_plan *plan,
                            shard_error *error) {
  ASSEMBLER(shard);
  TRY(target_begin(file, error));
  TRY(assemble_begin(&shard, layout, &file->old, &file->out, 0, error));
  if (plan) TRY(encode_cells(plan, &shard, error));
  return finish_rewrite(file, &shard, error);
}

static shard_status rewrite_afresh(target *file, shard_error *error) {
  source_close(&file->old);
  TRY(source_open_file(&file->old, file->lock->path, error));
  TRY(source_load_index(&file->old, file->layout, error));
  TRY(rewrite(file, file->layout, NULL, error));
  return file->pending ? target_finish(file, error) : SHARD_OK;
}

/* Readers who keep the file open go on with it, and its name leads to a copy without old values. */
static shard_status rewrite_if_unerased(target *file, shard_error *error) {
  if (!file->is_unerased) return SHARD_OK;
  return in_context(rewrite_afresh(file, error), error,
                    "the write is stored, but the old values are not erased yet");
}

static shard_status finish_pending(target *file, shard_error *error) {
  if (file->pending != SHARD_APPENDED) return target_finish(file, error);
  TRY(target_finish_append(file, error));
  return rewrite_if_unerased(file, error);
}

static shard_status append_or_rewrite(target *file, const cell_plan *plan, shard_error *error) {
  const shard_layout *layout = plan->shard->layout;
  uint64_t erased_to;
  TRY(find_erased_to(&file->old, layout, &erased_to, error));
  if (erased_to == ERASURE_UNKNOWN) return rewrite(file, layout, plan, error);
  SCRATCH(tail);
  TRY(buffer_reserve(&tail, layout->index_size + layout->inner->raw_size / 2, error));
  sink memory = {.call = file->old.call, .memory = &tail};
  ASSEMBLER(shard);
  uint64_t tail_offset = target_tail_offset(file);
  TRY(assemble_begin(&shard, layout, &file->old, &memory, tail_offset, error));
  TRY(encode_cells(plan, &shard, error));
  const shard_range *entries = assembler_entries(&shard);
  if (!tail.size && !memcmp(entries, file->old.entries, layout->cell_count * sizeof *entries)) {
    file->result->outcome = SHARD_UNCHANGED;
    return SHARD_OK;
  }

  size_t added = tail.size;
  shard_tail staging = {plan, entries, &tail, tail.data, erased_to};
  if (is_worth_appending(
          file, (shard_sizes){index_chunk_bytes(layout, entries) - added, added, layout->index_size,
                              tail_offset + tail_size(file, layout, added)})) {
    TRY(tail_append(&staging, file, error));
    if (file->result->outcome || file->pending) return rewrite_if_unerased(file, error);
  }
  TRY(target_begin(file, error));
  TRY(assemble_restart(&shard, (bytes){staging.staged, added}, &file->out, error));
  return finish_rewrite(file, &shard, error);
}

typedef struct update_job update_job;
typedef shard_status (*updater)(update_job *, target *, const shard_object *, shard_error *);

struct update_job {
  updater update;
  const shard_layout *layout;
  const shard_object *objects;
  size_t count;
  shard_result *results;
  call *call;
  size_t per_task; /* small files pass one lock along */
  creation *made;  /* one for each object, if the shortcut is worth trying */
  sync_queue queue;
  atomic_bool covers_all; /* once that has been found */
};

/* Without locks, only whole objects may be stored. All are looked at before the first is. */
static shard_status check_may_write(update_job *job, const target *file, shard_error *error) {
  if (!file->lock || file->is_alone || job->covers_all) return SHARD_OK;
  for (const shard_object *each = job->objects; each < job->objects + job->count; each++) {
    bool covers;
    TRY(shard_write_covers(job->layout, each, &job->call->options, &covers, error));
    if (!covers) return lock_check_exclusive(file->lock, job->call, error);
  }
  job->covers_all = true;
  return SHARD_OK;
}

static shard_status write_object(update_job *job, target *file, const shard_object *object,
                                 shard_error *error) {
  const shard_layout *layout = job->layout;
  const int64_t *bounds = file->old.call->options.array_shape;
  box whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole, layout, object, &parts, error));
  bool only_fill = box_writes_only_fill(&whole);
  if (!whole.part_count || (only_fill && object_is_vacant(object))) {
    file->result->outcome = SHARD_UNCHANGED;
    return SHARD_OK;
  }
  TRY(open_and_adopt(file, layout, object, error));
  TRY(check_may_write(job, file, error));
  file->is_covered = box_is_covered(&whole, bounds);
  if (only_fill && (!file->old.present || file->is_covered)) return target_delete(file, error);
  if (!layout_is_indexed(layout)) {
    SCRATCH(encoded);
    TRY(encode_whole(&whole, &file->old, &encoded, error));
    return target_replace(file, encoded.size ? buffer_bytes(&encoded) : (bytes){0}, error);
  }
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, &whole, error));
  file->is_covered = plan_covers(&plan, bounds);
  if (!file->is_covered) TRY(source_load_index(&file->old, layout, error));
  if (may_append(file, &plan)) return append_or_rewrite(file, &plan, error);
  return rewrite(file, layout, &plan, error);
}

static shard_status compact_object(update_job *job, target *file, const shard_object *object,
                                   shard_error *error) {
  const shard_layout *layout = job->layout;
  bool is_all_used = true;
  if (layout_is_indexed(layout) && !object_is_vacant(object)) {
    TRY(open_and_adopt(file, layout, object, error));
    TRY(source_load_index(&file->old, layout, error));
    if (file->old.present) TRY(check_all_used(&file->old, layout, &is_all_used, error));
  }
  if (is_all_used) {
    file->result->outcome = SHARD_UNCHANGED;
    return SHARD_OK;
  }
  TRY(lock_check_exclusive(file->lock, job->call, error));
  return rewrite(file, layout, NULL, error);
}

static shard_status update_one(update_job *job, size_t i, shard_lock **relay, shard_error *error) {
  for (int tries = 0;;) {
    TARGET(file, job->call, &job->results[i]);
    file.relay = relay, file.defers = true;
    shard_status status = job->update(job, &file, &job->objects[i], error);
    if (status == SHARD_OK) return sync_queue_add(&job->queue, &file, i, error);
    if (job->results[i].outcome ||
        !network_wants_retry(status, error, job->objects[i].path, &tries))
      return in_object(status, error, i);
  }
}

static shard_status try_creating(const update_job *job, size_t i, shard_error *error) {
  const shard_object *object = &job->objects[i];
  box whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole, job->layout, object, &parts, error));
  if (!whole.part_count || box_writes_only_fill(&whole)) return SHARD_OK;
  if (!box_is_covered(&whole, job->call->options.array_shape) && shard_has_orphan(object->path))
    return SHARD_OK;
  os_file fd SCOPED(os_close_if_open) = create_begin(object->path);
  if (fd < 0) return SHARD_OK;
  SOURCE(absent, job->call);
  SCRATCH(encoded);
  TRY(encode_whole(&whole, &absent, &encoded, error));
  if (encoded.size)
    return create_commit(job->call, fd, object->path, buffer_bytes(&encoded), &job->made[i], error);
  if (object_is_vacant(object)) job->results[i].outcome = SHARD_UNCHANGED;
  return SHARD_OK;
}

static shard_status update_run(void *argument, size_t task, shard_error *error) {
  update_job *job = argument;
  size_t first = spread_task(job->call, task, divide_up(job->count, job->per_task)) * job->per_task;
  shard_lock *relay SCOPED(lock_release) = NULL;
  bool follows_new = false; /* then this file is likely new too, and link() will tell */
  for (size_t i = first; i < MIN(first + job->per_task, job->count); i++) {
    if (job->made && job->objects[i].path &&
        (follows_new || path_is_missing(job->objects[i].path))) {
      TRY(in_object(try_creating(job, i, error), error, i));
      if ((follows_new = job->made[i].size) || job->results[i].outcome) continue;
    }
    TRY(update_one(job, i, &relay, error));
  }
  return SHARD_OK;
}

/* False for a file that was created, and then perhaps replaced by a writer who never saw it. */
static bool confirm(const update_job *job, size_t i) {
  if (!job->made[i].size || job->results[i].outcome) return true;
  if (!creation_stands(&job->made[i], job->objects[i].path)) return false;
  job->results[i] = (shard_result){.outcome = SHARD_REWRITTEN, .size = job->made[i].size};
  return true;
}

static shard_status confirm_run(void *argument, size_t task, shard_error *error) {
  update_job *job = argument;
  for (size_t i = task * job->per_task; i < MIN((task + 1) * job->per_task, job->count); i++)
    if (!confirm(job, i)) TRY(update_one(job, i, NULL, error));
  return SHARD_OK;
}

static shard_status update_all(update_job job, const shard_options *options, shard_error *error) {
  if (job.results) memset(job.results, 0, job.count * sizeof *job.results);
  bool has_views = job.update == write_object;
  TRY((has_views ? objects_check : whole_objects_check)(job.layout, job.objects, job.count, error));
  for (size_t i = 0; i < job.count; i++) {
    const shard_object *each = &job.objects[i];
    if (each->index || (has_views && each->pending_count) || (!each->path && !job.results)) {
      fail(error, SHARD_INVALID, "a write needs whole objects, and results without paths");
      return in_object(SHARD_INVALID, error, i);
    }
  }
  if (job.count && job.objects->path) network_notice(job.objects->path);
  CALL(self, options);
  job.call = &self;
  size_t share = job.count / (4 * (size_t)self.threads);
  job.per_task = MAX(MIN(MIN(share, 2 * MIB / job.layout->raw_size), 64), 1);
  shard_result *unreported AUTO_FREE =
      job.results ? NULL : calloc(job.count + 1, sizeof *unreported);
  if (!job.results && !(job.results = unreported)) return fail_memory(error);
  bool has_shortcut = has_views && job.per_task > 1 && !job.layout->inner && !self.options.durable;
  creation *made AUTO_FREE = job.made = has_shortcut ? calloc(job.count, sizeof *made) : NULL;
  size_t tasks = divide_up(job.count, job.per_task);
  sync_queue_begin(&job.queue, &self, finish_pending);
  shard_status status = parallel_for(&self, tasks, update_run, &job, error);
  if (made && status == SHARD_OK) status = parallel_for(&self, tasks, confirm_run, &job, error);
  status = sync_queue_end(&job.queue, status, error);
  for (size_t i = 0; made && status != SHARD_OK && i < job.count; i++) confirm(&job, i);
  return status;
}

shard_status shard_write(const shard_layout *layout, const shard_object *objects, size_t count,
                         const shard_options *options, shard_result *results, shard_error *error) {
  return update_all((update_job){write_object, layout, objects, count, .results = results}, options,
                    error);
}

shard_status shard_compact(const shard_layout *layout, const shard_object *objects, size_t count,
                           const shard_options *options, shard_result *results,
                           shard_error *error) {
  return update_all((update_job){compact_object, layout, objects, count, .results = results},
                    options, error);
}

shard_status shard_write_covers(const shard_layout *layout, const shard_object *object,
                                const shard_options *options, bool *covers, shard_error *error) {
  TRY(objects_check(layout, object, 1, error));
  if (!covers) return fail(error, SHARD_INVALID, "a result is needed");
  const int64_t *bounds = options ? options->array_shape : NULL;
  box whole;
  SCRATCH(parts);
  TRY(box_of_object(&whole, layout, object, &parts, error));
  *covers = box_is_covered(&whole, bounds);
  if (*covers || !layout_is_indexed(layout)) return SHARD_OK;
  CELL_PLAN(plan);
  TRY(plan_cells(&plan, &whole, error));
  *covers = plan_covers(&plan, bounds);
  return SHARD_OK;
}
