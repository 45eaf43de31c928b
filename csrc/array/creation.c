/* Creating an array where there is nothing yet. */
#include <errno.h>

#include "array/claim.h"
#include "array/consolidated.h"
#include "io/lock.h"

static bool is_in_the_way(const char *name) {
  if (!strncmp(name, "zarr.json.__", strlen("zarr.json.__"))) return false; /* see io/path.h */
  return *name != '.' || !strcmp(name, ".zarray") || !strcmp(name, ".zgroup");
}

static shard_status check_vacant(const char *folder, shard_error *error) {
  os_listing *listing SCOPED(os_end_listing) = os_list(folder);
  if (!listing) return errno == ENOENT ? SHARD_OK : fail_os(error, errno, "create an array there");
  const char *name;
  while ((name = os_next_name(listing)) && !is_in_the_way(name)) continue;
  if (!name) return errno ? fail_os(error, errno, "list it") : SHARD_OK;
  fail(error, SHARD_IO, "cannot create an array there, since '%.200s' exists", name);
  if (error) error->os_error = EEXIST;
  return SHARD_IO;
}

static shard_status store_document(const shard_array *self, const shard_options *options,
                                   shard_error *error) {
  shard_lock *lock SCOPED(lock_release) = NULL;
  TRY(shard_lock_acquire(self->first->path, options, &lock, error));
  TRY(check_vacant(self->folder, error));
  return shard_lock_replace(lock, self->first->text.data, self->first->text.size, options, error);
}

static shard_status publish_first(shard_array *self, const shard_options *options,
                                  shard_error *error) {
  /* Refusals come first, so as not to put even a lock among others' files. */
  TRY(in_file(check_vacant(self->folder, error), error, self->folder));
  holder *holders SCOPED(holders_release) = NULL;
  TRY(holders_find(self, true, &holders, error));
  claim held SCOPED(claim_release) = {0};
  shard_status status = claim_for_creation(&held, self, options, error);
  if (status != SHARD_OK) TRY(in_file(check_vacant(self->folder, error), error, self->folder));
  TRY(status);
  TRY(in_file(store_document(self, options, error), error, self->folder));
  TRY(holders_find(self, true, &holders, error)); /* a group may have been consolidated since */
  return holders_renew(holders, self, options, error);
}

/* The document goes through the same parser as any other, which checks most of the spec. */
static shard_status describe(shard_array *self, const shard_array_spec *spec, shard_error *error) {
  SCRATCH(text);
  DOCUMENT(first);
  TRY(metadata_spell(spec, &text, error));
  TRY(document_create(self->folder, 3, buffer_bytes(&text), &first, error));
  return array_adopt(self, first, error);
}

shard_status shard_array_create(const char *path, const shard_array_spec *spec,
                                const shard_options *options, shard_array **array,
                                shard_error *error) {
  if (array) *array = NULL;
  if (!spec || !array) return fail(error, SHARD_INVALID, "a spec and a result are needed");
  shard_array *made SCOPED(array_release) = NULL;
  TRY(array_begin(path, SHARD_READ_WRITE, &made, error));
  shard_status status = describe(made, spec, error);
  if (status == SHARD_CORRUPT) status = SHARD_INVALID;
  if (status != SHARD_OK && error) error->status = status;
  TRY(status);
  shard_options own = array_options(options);
  TRY(publish_first(made, &own, error));
  *array = made, made = NULL;
  return SHARD_OK;
}
