#include "array/consolidated.h"

#include <errno.h>

#include "io/lock.h"

#define COPIES "consolidated_metadata"
#define NO_COPIES "{\"kind\": \"inline\", \"must_understand\": false, \"metadata\": {}}"
#define IMPLICIT_GROUP "{\"zarr_format\": 3, \"node_type\": \"group\", \"attributes\": {}}"

struct holder {
  holder *next;
  char *folder, *path; /* of the group, and of the file with its copies */
  char *name;          /* of the array's entry */
  int version;
  bool gains_entry;
};

void holders_release(holder **list) {
  for (holder *each; (each = *list); free(each)) {
    *list = each->next;
    free(each->folder), free(each->path), free(each->name);
  }
}

/* ---- Reading a group's copies ---------------------------------------------------------------- */

/* Leaves `text` empty if the file is missing, or is no JSON that any reader could use. */
static shard_status read_json(const char *path, const char *needed_word, buffer *text,
                              shard_error *error) {
  bytes found;
  shard_error cause;
  shard_status status = read_metadata_file(path, &found, &cause);
  void *owned AUTO_FREE = (void *)found.data;
  if (status == SHARD_OK && owned && bytes_contain(found, needed_word)) {
    JSON(root);
    status = in_file(json_parse(found, &root, &cause), &cause, path);
    if (status == SHARD_OK && json_kind_of(root) == JSON_OBJECT)
      return shard_output_append(text, found.data, found.size, error);
  }
  if (status == SHARD_OK || status == SHARD_CORRUPT) return SHARD_OK;
  if (error) *error = cause;
  return status;
}

static shard_status read_copies_file(const holder *self, buffer *text, shard_error *error) {
  return read_json(self->path, self->version == 3 ? COPIES : "metadata", text, error);
}

/* Leaves `*value` empty unless the member is an object. `object` may be empty. */
static shard_status object_in(bytes object, const char *name, bytes *value, shard_error *error) {
  TRY(json_member_text(object, name, value, error));
  if (value->size && *value->data != '{') *value = (bytes){0};
  return SHARD_OK;
}

static shard_status copies_in(bytes group, int version, bytes *copies, shard_error *error) {
  if (version == 3) TRY(object_in(group, COPIES, &group, error));
  return object_in(group, "metadata", copies, error);
}

/* Finds an entry of this name whose text is not `unless`. In v3, the entry of a group on the way
 * may hold copies of its own. */
static shard_status find_entry(bytes group, int version, const char *name, bytes unless,
                               bytes *entry, shard_error *error) {
  bytes copies, inner;
  TRY(copies_in(group, version, &copies, error));
  TRY(json_member_text(copies, name, entry, error));
  if (entry->size && entry->size == unless.size && !memcmp(entry->data, unless.data, unless.size))
    *entry = (bytes){0};
  for (const char *slash = name;
       version == 3 && copies.size && !entry->size && (slash = strchr(slash, '/')); slash++) {
    char *parent AUTO_FREE = copy_text(name, (size_t)(slash - name));
    if (!parent) return fail_memory(error);
    TRY(object_in(copies, parent, &inner, error));
    TRY(find_entry(inner, version, slash + 1, unless, entry, error));
  }
  return SHARD_OK;
}

/* ---- Finding the groups ---------------------------------------------------------------------- */

static shard_status is_concerned(const holder *self, bool *result, shard_error *error) {
  SCRATCH(text);
  bytes found;
  TRY(read_copies_file(self, &text, error));
  if (self->gains_entry)
    TRY(copies_in(buffer_bytes(&text), self->version, &found, error));
  else
    TRY(find_entry(buffer_bytes(&text), self->version, self->name, (bytes){0}, &found, error));
  *result = found.size;
  return SHARD_OK;
}

/* libshard leaves a read-only file alone, even for root. */
static bool is_writable(const char *path) {
  os_info file;
  if (!os_examine_target(path, &file) || !file.is_read_only) return os_permits(path, OS_WRITING);
  return errno = EACCES, false;
}

/* `member` is the array's path from the folder, which has the first `length` bytes of `path`. */
static shard_status consider(const char *path, size_t length, const char *member, int version,
                             bool is_new, holder **list, shard_error *error) {
  holder *made SCOPED(holders_release) = calloc(1, sizeof *made);
  if (!made || !(made->folder = copy_text(path, length))) return fail_memory(error);
  made->version = version, made->gains_entry = is_new;
  made->path = join_path(made->folder, version == 3 ? "zarr.json" : ".zmetadata");
  made->name = version == 3 ? strdup(member)
               : *member    ? join_path(member, ".zarray")
                            : strdup(".zarray");
  if (!made->path || !made->name) return fail_memory(error);
  bool is_holder = false;
  if (os_permits(made->path, OS_READING)) TRY(is_concerned(made, &is_holder, error));
  if (!is_holder) return SHARD_OK;
  if (!is_writable(made->path) || !os_permits(length ? made->folder : "/", OS_WRITING))
    return in_file(fail_os(error, errno, "renew its consolidated metadata, which would go stale"),
                   error, made->path);
  made->next = *list, *list = made, made = NULL;
  return SHARD_OK;
}

/* A .zmetadata may also lie in the array's own folder. */
static shard_status search_above(const char *path, int version, bool is_new, holder **list,
                                 shard_error *error) {
  if (version == 2) TRY(consider(path, strlen(path), "", version, is_new, list, error));
  for (size_t at = strlen(path); at--;) {
    if (path[at] != '/') continue;
    const char *member = path + at + 1;
    if (strspn(member, ".") == strcspn(member, "/")) break; /* "", "." and ".." name no member */
    TRY(consider(path, at, member, version, is_new, list, error));
  }
  return SHARD_OK;
}

shard_status holders_find(const shard_array *array, bool is_new, holder **list,
                          shard_error *error) {
  holders_release(list);
  int version = array->first->metadata->storage.version;
  char *real AUTO_FREE = real_path_of(array->folder);
  if (!real) return in_file(fail_os(error, errno, "resolve its path"), error, array->folder);
  TRY(search_above(real, version, is_new, list, error));
  if (!strcmp(real, array->folder)) return SHARD_OK;
  return search_above(array->folder, version, is_new, list, error); /* a member may be a link */
}

/* ---- Changing the copies --------------------------------------------------------------------- */

static size_t parent_length(const char *name) {
  const char *slash = strrchr(name, '/');
  return slash ? (size_t)(slash - name) : 0;
}

/* Sets a member of an object in `text`. A new one follows the last with the same parent, since
 * zarr-python expects a group's members together. */
static shard_status put_member(buffer *text, bytes object, const char *name, bytes value,
                               shard_error *error) {
  bytes old, last = {0}, sibling = {0};
  TRY(json_member_text(object, name, &old, error));
  if (old.size) return json_splice(text, old, value, error);
  for (bytes rest = object, key; (key = json_next_text(&rest)).size;) {
    JSON(other);
    TRY(json_parse(key, &other, error));
    last = json_next_text(&rest);
    size_t length = parent_length(name);
    if (parent_length(json_text(other)) == length && !memcmp(json_text(other), name, length))
      sibling = last;
  }
  SCRATCH(added);
  if (last.size) TRY(shard_output_append(&added, ",\n", 2, error));
  TRY(json_quote(name, &added, error));
  TRY(shard_output_append(&added, ": ", 2, error));
  TRY(shard_output_append(&added, value.data, value.size, error));
  bytes ahead = sibling.size ? sibling : last.size ? last : (bytes){object.data, 1};
  return json_splice(text, (bytes){ahead.data + ahead.size, 0}, buffer_bytes(&added), error);
}

static shard_status put_entry(buffer *text, const char *name, bytes entry, shard_error *error) {
  bytes copies;
  TRY(copies_in(buffer_bytes(text), 3, &copies, error));
  return put_member(text, copies, name, entry, error);
}

static bool is_group(bytes document_text) {
  JSON(root);
  return document_text.size && !json_parse(document_text, &root, NULL) &&
         json_is(json_member(root, "node_type"), "group");
}

/* zarr-python needs an entry for each group on the way, also for an implicit one. `*is_member`
 * becomes false if something else lies on the way. */
static shard_status add_parent(const holder *self, const char *name, buffer *text, bool *is_member,
                               shard_error *error) {
  bytes old;
  TRY(find_entry(buffer_bytes(text), 3, name, (bytes){0}, &old, error));
  char *folder AUTO_FREE = join_path(self->folder, name);
  char *path AUTO_FREE = folder ? join_path(folder, "zarr.json") : NULL;
  if (!path) return fail_memory(error);
  if (is_group(old)) return SHARD_OK;
  SCRATCH(entry);
  TRY(path_is_missing(path)
          ? shard_output_append(&entry, IMPLICIT_GROUP, strlen(IMPLICIT_GROUP), error)
          : read_json(path, "group", &entry, error));
  if (!(*is_member = is_group(buffer_bytes(&entry)))) return SHARD_OK;
  TRY(put_member(&entry, json_trim(buffer_bytes(&entry)), COPIES, text_of(NO_COPIES), error));
  return put_entry(text, name, json_trim(buffer_bytes(&entry)), error);
}

static shard_status add_entry(const holder *self, bytes entry, buffer *text, bool *has_changed,
                              shard_error *error) {
  bytes copies;
  SCRATCH(key);
  TRY(copies_in(buffer_bytes(text), 3, &copies, error));
  TRY(json_quote(self->name, &key, error));
  /* No reader can reach a member whose name is not UTF-8. */
  bool is_member = copies.size && !json_check_strictly(buffer_bytes(&key), NULL);
  for (const char *slash = self->name; is_member && (slash = strchr(slash, '/')); slash++) {
    char *parent AUTO_FREE = copy_text(self->name, (size_t)(slash - self->name));
    if (!parent) return fail_memory(error);
    TRY(add_parent(self, parent, text, &is_member, error));
  }
  *has_changed = is_member;
  return is_member ? put_entry(text, self->name, entry, error) : SHARD_OK;
}

/* Both documents are read under the group's lock, so that the last to renew stores the newest. */
static shard_status renew(const holder *self, shard_array *array, const shard_options *options,
                          shard_error *error) {
  shard_lock *lock SCOPED(lock_release) = NULL;
  TRY(shard_lock_acquire(self->path, options, &lock, error));
  SCRATCH(text);
  DOCUMENT(seen);
  TRY(read_copies_file(self, &text, error));
  TRY(array_reload(array, &seen, error));
  bytes entry = json_trim(seen->text), old;
  bool has_changed = false;
  if (self->gains_entry) TRY(add_entry(self, entry, &text, &has_changed, error));
  if (self->gains_entry && !has_changed) return SHARD_OK;
  for (;; has_changed = true) {
    TRY(find_entry(buffer_bytes(&text), self->version, self->name, entry, &old, error));
    if (!old.size) break;
    TRY(json_splice(&text, old, entry, error));
  }
  if (!has_changed) return SHARD_OK;
  JSON(checked); /* the copy must not take the group past a limit */
  TRY(json_parse(buffer_bytes(&text), &checked, error));
  return shard_lock_replace(lock, text.data, text.size, options, error);
}

shard_status holders_renew(const holder *list, shard_array *array, const shard_options *options,
                           shard_error *error) {
  for (const holder *each = list; each; each = each->next)
    TRY(in_file(in_context(renew(each, array, options, error), error, "its consolidated metadata"),
                error, each->path));
  return SHARD_OK;
}
