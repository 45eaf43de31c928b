#include "io/guard.h"

#include "io/lock.h"
#include "io/network.h"

static uint64_t fingerprint(const struct stat *file) {
  uint64_t parts[] = {(uint64_t)file->st_dev, file->st_ino, (uint64_t)file->st_size,
                      (uint64_t)nanoseconds(file->st_mtim), (uint64_t)nanoseconds(file->st_ctim)};
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) hash = mix(hash, parts[i]);
  return hash | 1;
}

/* Sets `*version` if the file's times will show its next change. */
static shard_status compare_once(const char *path, bytes expected, uint64_t *version,
                                 shard_error *error) {
  CALL(uncounted, NULL);
  SOURCE(file, &uncounted);
  SCRATCH(spare);
  TRY(in_context(source_open_file(&file, path, error), error, "metadata"));
  if (file.present && file.size == expected.size) {
    bool is_settled = !may_change_unseen(&file.stat);
    bytes found;
    TRY(source_read(&file, (shard_range){0, file.size}, &spare, &found, error));
    *version = is_settled ? fingerprint(&file.stat) : 0;
    if (!found.size || memcmp(found.data, expected.data, found.size) == 0) return SHARD_OK;
  }
  return fail(error, SHARD_STALE, "the array's metadata has changed");
}

static shard_status compare(const char *path, bytes expected, uint64_t *version,
                            shard_error *error) {
  shard_status status;
  int tries = 0;
  do status = compare_once(path, expected, version, error);
  while (network_wants_retry(status, error, path, &tries));
  return status;
}

static uint64_t confirmed_version(const shard_context *context) {
  return __atomic_load_n(&context->confirmed, __ATOMIC_RELAXED);
}

/* The file is opened, since a network file system may answer stat() from its cache. */
static bool is_confirmed(const shard_context *context) {
  call uncounted = {0};
  SOURCE(file, &uncounted);
  return confirmed_version(context) && !source_open_file(&file, context->document_path, NULL) &&
         file.present && fingerprint(&file.stat) == confirmed_version(context);
}

static shard_status check_document(shard_context *context, shard_error *error) {
  if (!context->document_path || is_confirmed(context)) return SHARD_OK;
  uint64_t version = 0;
  bytes expected = {context->document, context->document_size};
  TRY(compare(context->document_path, expected, &version, error));
  __atomic_store_n(&context->confirmed, version, __ATOMIC_RELAXED);
  return SHARD_OK;
}

shard_status guard_write(const call *in, shard_error *error) {
  const shard_options *options = &in->options;
  shard_context *context = context_of(in);
  if (!context) {
    uint64_t unused;
    bytes expected = {options->guard, options->guard_size};
    return options->guard_path ? compare(options->guard_path, expected, &unused, error) : SHARD_OK;
  }
  /* An append publishes its shape before it gives up its claim, so in this order one is seen. */
  if (options->array_shape && context->claim_path && !path_is_missing(context->claim_path))
    return fail(error, SHARD_STALE, "an append has claimed rows beyond the array's shape");
  if (context->document_path) network_look_up(context->document_path);
  return check_document(context, error);
}

shard_status guard_object(const source *object, shard_error *error) {
  shard_context *context = context_of(object->call);
  if (!context || !context->document_path) return SHARD_OK;
  if (!object->index) { /* nothing to note the answer in, so the whole read shares one check */
    object->call->met_unchecked = true;
    return SHARD_OK;
  }
  uint64_t version = confirmed_version(context);
  if (version && object->index->checked_under == version) return SHARD_OK;
  TRY(check_document(context, error));
  object->index->checked_under = confirmed_version(context);
  return SHARD_OK;
}

shard_status guard_read(const call *in, shard_status status, shard_error *error) {
  shard_context *context = context_of(in);
  /* Another array's shards look corrupt. */
  if (context && (status == SHARD_OK ? in->met_unchecked : status == SHARD_CORRUPT))
    TRY(check_document(context, error));
  return status;
}
