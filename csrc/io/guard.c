#include "io/guard.h"

#include "io/network.h"

static uint64_t fingerprint(const object_version *file) {
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof file->parts / sizeof *file->parts; i++)
    hash = mix(hash, file->parts[i]);
  return hash | 1;
}

/* Whether every later state of this file, and every later file with its inode, has other times.
 * Times in whole seconds are trusted only once they are old. */
static bool is_settled(const source *file) {
  const os_version *times = &file->info.version;
  return file->version.is_known || (times->changed % OS_SECOND && !may_change_unseen(times));
}

static shard_status changed(shard_error *error) {
  return fail(error, SHARD_STALE, "the array's metadata has changed");
}

/* A file that held the expected bytes. */
typedef struct {
  uint64_t version;
  bool is_settled;
  os_file fd;
} sighting;

static void sighting_end(sighting *self) { os_close_if_open(&self->fd); }
#define SIGHTING(name) sighting name SCOPED(sighting_end) = {.fd = -1}

/* The file is opened, since a network file system may answer stat() from its cache. It is read
 * unless it has the `known` version. */
static shard_status compare_once(const char *path, bytes expected, uint64_t known, sighting *seen,
                                 shard_error *error) {
  call uncounted = {0};
  SOURCE(file, &uncounted);
  TRY(in_context(source_open_file(&file, path, error), error, "metadata"));
  if (!file.present || file.size != expected.size) return changed(error);
  seen->version = fingerprint(&file.version);
  seen->is_settled = seen->version == known || is_settled(&file); /* judged before the read */
  if (seen->version != known && file.size) {
    SCRATCH(spare);
    bytes found;
    TRY(source_read(&file, (shard_range){0, file.size}, &spare, &found, error));
    if (memcmp(found.data, expected.data, found.size)) return changed(error);
  }
  seen->fd = file.fd, file.fd = -1;
  return SHARD_OK;
}

static shard_status compare(const char *path, bytes expected, uint64_t known, sighting *seen,
                            shard_error *error) {
  shard_status status;
  int tries = 0;
  do status = compare_once(path, expected, known, seen, error);
  while (network_wants_retry(status, error, path, &tries));
  return status;
}

static uint64_t confirmed_version(const shard_context *context) {
  return __atomic_load_n(&context->confirmed, __ATOMIC_RELAXED);
}

/* Compares the bytes, and remembers the version that has them. */
static shard_status check_document(shard_context *context, sighting *seen, shard_error *error) {
  uint64_t known = confirmed_version(context);
  bytes expected = {context->document, context->document_size};
  shard_status status = compare(context->document_path, expected, known, seen, error);
  uint64_t now = status == SHARD_OK && seen->is_settled ? seen->version : 0;
  if (now != known) __atomic_store_n(&context->confirmed, now, __ATOMIC_RELAXED);
  return status;
}

shard_status guard_write(const call *in, shard_error *error) {
  const shard_options *options = &in->options;
  shard_context *context = context_of(in);
  SIGHTING(seen);
  if (!context) {
    bytes expected = {options->guard, options->guard_size};
    return options->guard_path ? compare(options->guard_path, expected, 0, &seen, error) : SHARD_OK;
  }
  if (context->held && !keeps_its_name(context->held))
    return fail(error, SHARD_STALE, "the array was deleted, moved or replaced");
  /* An append publishes its shape before it gives up its claim, so in this order one is seen. */
  if (options->array_shape && context->claim_path && !path_is_missing(context->claim_path))
    return fail(error, SHARD_STALE, "an append has claimed rows beyond the array's shape");
  if (!context->document_path) return SHARD_OK;
  network_look_up(context->document_path);
  return check_document(context, &seen, error);
}

void guard_release(read_guard *self) { os_close_if_open(&self->fd); }

shard_status guard_begin(read_guard *self, call *in, shard_error *error) {
  shard_context *shared = context_of(in);
  if (!shared || !shared->document_path || shared->read) return SHARD_OK;
  if (!(self->version = confirmed_version(shared))) {
    SIGHTING(seen);
    TRY(check_document(shared, &seen, error));
    self->version = seen.version;
    if (!seen.is_settled) self->fd = seen.fd, seen.fd = -1;
  }
  self->shared = shared;
  memcpy(&self->context, shared, offsetof(shard_context, confirmed)); /* which others may change */
  self->context.confirmed = 0;
  self->context.read = self;
  shard_context_attach(&self->context, &in->options);
  return SHARD_OK;
}

static const read_guard *guard_of(const call *in) {
  const shard_context *context = context_of(in);
  return context ? context->read : NULL;
}

static shard_status check_same_version(const read_guard *self, shard_error *error) {
  SIGHTING(seen);
  TRY(check_document(self->shared, &seen, error));
  return seen.version == self->version ? SHARD_OK : changed(error);
}

shard_status guard_object(const source *object, shard_error *error) {
  const read_guard *guard = guard_of(object->call);
  if (!guard) return SHARD_OK;
  if (!object->index || guard->fd >= 0) { /* no answer can be noted, so all share one check */
    object->call->met_unchecked = true;
    return SHARD_OK;
  }
  if (object->index->checked_under == guard->version) return SHARD_OK;
  TRY(check_same_version(guard, error));
  object->index->checked_under = guard->version;
  return SHARD_OK;
}

shard_status guard_read(const call *in, shard_status status, shard_error *error) {
  const read_guard *guard = guard_of(in);
  /* Another array's shards look corrupt. */
  if (guard && (status == SHARD_OK ? in->met_unchecked : status == SHARD_CORRUPT))
    TRY(check_same_version(guard, error));
  return status;
}
