#include "array/document.h"

#include <errno.h>

#include "io/lock.h"
#include "io/network.h"
#include "io/source.h"

char *join_path(const char *folder, const char *name) { return format_text("%s/%s", folder, name); }

char *real_path_of(const char *path) {
  char *found = os_real_path(path);
  if (found || errno != ENOENT || !strcmp(path, "/")) return found;
  char *parent AUTO_FREE = parent_of(path);
  char *real_parent AUTO_FREE = parent ? real_path_of(parent) : NULL;
  if (!real_parent) return NULL;
  return join_path(real_parent[1] ? real_parent : "", strrchr(path, '/') + 1);
}

shard_status in_file(shard_status status, shard_error *error, const char *path) {
  enum { LONGEST = 200 };
  size_t cut = MAX(strlen(path), LONGEST) - LONGEST;
  return in_context(status, error, "%s%s", cut ? "..." : "", path + cut);
}

static shard_status read_whole(const char *path, bytes *text, shard_error *error) {
  CALL(uncounted, NULL);
  SOURCE(file, &uncounted);
  *text = (bytes){0};
  TRY(source_open_file(&file, path, error));
  if (!file.present) return SHARD_OK;
  if (file.size > SHARD_MAX_METADATA_BYTES)
    return fail(error, SHARD_LIMIT, "metadata exceeds the limit of %d bytes",
                SHARD_MAX_METADATA_BYTES);
  uint8_t *data AUTO_FREE = allocate(file.size, 1);
  if (!data) return fail_memory(error);
  TRY(source_read_into(&file, (shard_range){0, file.size}, data, error));
  *text = (bytes){data, file.size};
  data = NULL;
  return SHARD_OK;
}

shard_status read_metadata_file(const char *path, bytes *text, shard_error *error) {
  shard_error cause;
  shard_status status;
  int tries = 0;
  network_notice(path);
  do status = read_whole(path, text, &cause);
  while (network_wants_retry(status, &cause, path, &tries));
  if (status != SHARD_OK && error) *error = cause;
  return in_file(status, error, path);
}

void document_release(document **self) {
  document *old = *self;
  *self = NULL;
  if (!old || --old->references) return;
  free(old->path);
  free(old->claim_path);
  free((void *)old->text.data);
  free(old->metadata);
  free(old);
}

shard_context document_context(const document *self) {
  return (shard_context){
      .document_path = self->path, .document = self->text.data, .document_size = self->text.size};
}

static const char *name_of(int version) { return version == 3 ? "zarr.json" : ".zarray"; }

shard_status document_create(const char *folder, int version, bytes text, document **result,
                             shard_error *error) {
  DOCUMENT(made);
  if (!(made = calloc(1, sizeof *made))) return fail_memory(error);
  made->references = 1;
  made->path = join_path(folder, name_of(version));
  made->claim_path = join_path(folder, ROWS_LOCK LOCK_SUFFIX);
  made->text = (bytes){allocate(text.size, 1), text.size};
  if (!made->path || !made->claim_path || !made->text.data) return fail_memory(error);
  memcpy((void *)made->text.data, text.data, text.size);
  TRY(in_file(metadata_parse(text, version, &made->metadata, error), error, made->path));
  made->ordinary = document_context(made);
  made->ordinary.claim_path = made->claim_path;
  *result = made, made = NULL;
  return SHARD_OK;
}

shard_status document_load(const char *folder, document **result, shard_error *error) {
  for (int version = 3; version >= 2; version--) {
    char *path AUTO_FREE = join_path(folder, name_of(version));
    if (!path) return fail_memory(error);
    bytes text;
    TRY(read_metadata_file(path, &text, error));
    void *owned AUTO_FREE = (void *)text.data;
    if (owned) return document_create(folder, version, text, result, error);
  }
  char *group AUTO_FREE = join_path(folder, ".zgroup");
  if (group && !path_is_missing(group))
    return in_file(fail(error, SHARD_INVALID, "this is a group, not an array"), error, folder);
  return in_file(fail_os(error, ENOENT, "find zarr.json or .zarray"), error, folder);
}
