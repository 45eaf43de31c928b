#include "ops/verify.h"

#include "format/selection.h"
#include "ops/decode.h"

static shard_status verify_range(const source *from, const shard_layout *layout, shard_range range,
                                 shard_error *error) {
  SCRATCH(spare);
  SCRATCH(decoded);
  bytes stored;
  TRY(layout_check_stored_size(layout, range.size, error));
  TRY(source_read(from, range, &spare, &stored, error));
  if (layout->inner) {
    SOURCE(nested, from->call);
    TRY(open_nested(&nested, layout, stored, &decoded, error));
    return verify_chunks(&nested, layout, error);
  }
  TRY(buffer_reserve(&decoded, layout->raw_size, error));
  return decode_chunk(from->call, layout, stored, decoded.data, error);
}

/* As opposed to a reason why the check itself cannot go on. */
static bool is_fault(shard_status status) {
  return status == SHARD_CORRUPT || status == SHARD_UNSUPPORTED || status == SHARD_IO;
}

typedef struct {
  const source *from;
  const shard_layout *shard;
  char **faults; /* by cell; NULL to fail on the first */
} verify_job;

static shard_status verify_cell(void *argument, size_t cell, shard_error *error) {
  const verify_job *job = argument;
  shard_range entry = job->from->entries[cell];
  if (is_absent(entry)) return SHARD_OK;
  shard_status status =
      in_cell(verify_range(job->from, job->shard->inner, entry, error), error, job->shard, cell);
  if (!job->faults || !is_fault(status)) return status;
  return (job->faults[cell] = strdup(error->message)) ? SHARD_OK : fail_memory(error);
}

shard_status verify_chunks(const source *from, const shard_layout *shard, shard_error *error) {
  verify_job job = {from, shard, NULL};
  return parallel_for(from->call, shard->cell_count, verify_cell, &job, error);
}

shard_status verify_whole(source *from, const shard_layout *layout, shard_error *error) {
  if (!layout_is_indexed(layout))
    return verify_range(from, layout, (shard_range){0, from->size}, error);
  TRY(source_load_index(from, layout, error));
  return verify_chunks(from, layout, error);
}

static shard_status verify_object(source *from, const shard_layout *layout,
                                  const shard_object *object, shard_report report, void *user,
                                  shard_error *error) {
  TRY(source_open(from, object, error));
  if (!from->present) return SHARD_OK;
  if (!layout_is_indexed(layout)) return verify_whole(from, layout, error);
  TRY(source_load_index(from, layout, error));
  char **faults AUTO_FREE = calloc(layout->cell_count, sizeof *faults);
  if (!faults) return fail_memory(error);
  verify_job job = {from, layout, faults};
  shard_status status = parallel_for(from->call, layout->cell_count, verify_cell, &job, error);
  for (size_t cell = 0; cell < layout->cell_count; cell++) {
    if (faults[cell]) report(user, (int64_t)cell, faults[cell]);
    free(faults[cell]);
  }
  return status;
}

shard_status shard_verify(const shard_layout *layout, const shard_object *object,
                          const shard_options *options, shard_report report, void *user,
                          shard_error *error) {
  TRY(whole_objects_check(layout, object, 1, error));
  if (!report) return fail(error, SHARD_INVALID, "a report function is needed");
  CALL(self, options);
  SOURCE(from, &self);
  shard_error found;
  shard_status status = verify_object(&from, layout, object, report, user, &found);
  if (status == SHARD_OK) return SHARD_OK;
  if (is_fault(status)) {
    report(user, -1, found.message);
    return SHARD_OK;
  }
  if (error) *error = found;
  return status;
}
