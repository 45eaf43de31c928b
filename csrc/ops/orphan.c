#include "ops/orphan.h"

#include "ops/verify.h"

/* A writer leaves its lock file until it has published. So in this order, one of them is seen. */
bool object_is_vacant(const shard_object *object) {
  if (!object->path) return false;
  network_refresh(object->path);
  if (companion_exists(object->path, LOCK_SUFFIX)) return false;
  return path_is_missing(object->path) && !shard_has_orphan(object->path);
}

shard_status open_and_adopt(target *file, const shard_layout *layout, const shard_object *object,
                            shard_error *error) {
  TRY(target_open(file, object, error));
  if (!file->old.is_orphan) return SHARD_OK;
  TRY(lock_check_exclusive(file->lock, file->old.call, error)); /* or its writer may be alive */
  shard_error cause;
  shard_status status = verify_whole(&file->old, layout, &cause);
  if (status != SHARD_OK && status != SHARD_CORRUPT) {
    if (error) *error = cause;
    return status;
  }
  source_close(&file->old);
  TRY(lock_resolve_orphan(file->lock, status == SHARD_OK, error));
  return source_open(&file->old, object, error);
}
