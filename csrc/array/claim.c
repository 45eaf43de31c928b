#include "array/claim.h"

#include <errno.h>

#include "io/lock.h"

#define PATIENCE_SECONDS 1 /* others hold JOB_LOCK for an instant too, such as to add a member */

static void release_lock(shard_lock **lock) {
  /* Releasing deletes the lock's file, and after a replacement that name may be another's. */
  if (*lock && !keeps_its_name(&(*lock)->file)) (*lock)->owns_file = false;
  shard_lock_release(*lock);
  *lock = NULL;
}

void claim_release(claim *self) {
  release_lock(&self->rows);
  release_lock(&self->job);
}

static shard_status refuse(const char *folder, shard_error *error) {
  fail(error, SHARD_IO, "it is busy: a stream is open on it, or another job is writing it");
  if (error) error->os_error = EBUSY;
  return in_file(SHARD_IO, error, folder);
}

static shard_status check_above(const shard_array *array, bool *is_busy, shard_error *error) {
  char *folder AUTO_FREE = real_path_of(array->folder);
  if (!folder) return in_file(fail_os(error, errno, "resolve its path"), error, array->folder);
  for (char *slash; (slash = strrchr(folder, '/'));) {
    *slash = '\0';
    char *lock AUTO_FREE = join_path(folder, JOB_LOCK);
    if (!lock) return fail_memory(error);
    if ((*is_busy = shard_lock_is_held(lock))) return refuse(folder, error);
  }
  return SHARD_OK;
}

typedef shard_status (*lock_taker)(claim *, shard_array *, const char *job_lock,
                                   const shard_options *, shard_error *);

/* The check ahead of the locks keeps us from making files inside a job's group. The one after them
 * decides: a job takes its lock first and looks below afterwards, so one of us sees the other. */
static shard_status take(claim *self, shard_array *array, lock_taker take_locks,
                         const shard_options *options, shard_error *error) {
  char *job_lock AUTO_FREE = join_path(array->folder, JOB_LOCK);
  if (!job_lock) return fail_memory(error);
  CALL(waiting, options);
  for (uint64_t deadline = 0;;) {
    bool is_busy = false;
    shard_error cause;
    shard_status status = check_above(array, &is_busy, &cause);
    if (status == SHARD_OK) {
      TRY(take_locks(self, array, job_lock, options, error));
      if (!self->job) return refuse(array->folder, error);
      if ((status = check_above(array, &is_busy, &cause)) == SHARD_OK) return SHARD_OK;
      claim_release(self);
    }
    if (!deadline) deadline = os_monotonic_ns() + PATIENCE_SECONDS * OS_SECOND;
    if (!is_busy || os_monotonic_ns() > deadline) {
      if (error) *error = cause;
      return status;
    }
    os_sleep(2000000);
    TRY(call_poll(&waiting, error));
  }
}

static shard_status lock_for_stream(claim *self, shard_array *array, const char *job_lock,
                                    const shard_options *options, shard_error *error) {
  char *rows_lock AUTO_FREE = join_path(array->folder, ROWS_LOCK);
  if (!rows_lock) return fail_memory(error);
  TRY(array_lock(array, job_lock, PATIENCE_SECONDS, options, &self->job, error));
  return self->job ? array_lock(array, rows_lock, -1, options, &self->rows, error) : SHARD_OK;
}

static shard_status lock_for_creation(claim *self, shard_array *array, const char *job_lock,
                                      const shard_options *options, shard_error *error) {
  shard_status status = shard_lock_try(job_lock, PATIENCE_SECONDS, options, &self->job, error);
  return in_file(status, error, array->folder);
}

shard_status claim_for_stream(claim *self, shard_array *array, const shard_options *options,
                              shard_error *error) {
  return take(self, array, lock_for_stream, options, error);
}

shard_status claim_for_creation(claim *self, shard_array *array, const shard_options *options,
                                shard_error *error) {
  return take(self, array, lock_for_creation, options, error);
}
