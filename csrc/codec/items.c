/* Items of variable length, as Zarr's vlen-utf8 and vlen-bytes store them: a 32-bit count, and then
 * a record for each item, which is its 32-bit size and its bytes. A handle is the address of a
 * record that the table owns, or NULL for the fill value. */
#include <stdatomic.h>

#include "base/scratch.h"
#include "extension.h"

typedef const uint8_t *handle;

typedef struct block {
  struct block *next;
  uint8_t records[];
} block;

struct shard_items {
  _Atomic(block *) blocks;
  bool is_text;
  uint8_t fill[]; /* a record */
};

shard_items *shard_items_create(const void *fill, uint32_t fill_size, bool is_text) {
  shard_items *self = malloc(sizeof *self + 4 + fill_size);
  if (!self) return NULL;
  atomic_init(&self->blocks, NULL);
  self->is_text = is_text;
  store32(self->fill, fill_size);
  if (fill_size) memcpy(self->fill + 4, fill, fill_size);
  return self;
}

void shard_items_free(shard_items *self) {
  for (block *each = self ? self->blocks : NULL, *next; each; each = next) {
    next = each->next;
    free(each);
  }
  free(self);
}

/* Memory that lasts as long as the table. */
static uint8_t *add_block(shard_items *self, size_t size) {
  block *added = malloc(sizeof *added + size);
  if (!added) return NULL;
  added->next = atomic_exchange(&self->blocks, added);
  return added->records;
}

static handle handle_of(const shard_items *self, const uint8_t *record) {
  uint32_t size = load32(record);
  return size == load32(self->fill) && !memcmp(record + 4, self->fill + 4, size) ? NULL : record;
}

/* Handles in a chunk that libshard has passed need not be aligned. */
static const uint8_t *record_at(const shard_items *self, const void *handles, size_t i) {
  handle found;
  memcpy(&found, (const uint8_t *)handles + i * sizeof found, sizeof found);
  return found ? found : self->fill;
}

/* As strict as Python: the shortest form only, no surrogates, and nothing past U+10FFFF. */
static bool is_utf8(const uint8_t *at, const uint8_t *end) {
  static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
  while (at < end) {
    if (end - at >= 8 && !(load64(at) & 0x8080808080808080)) {
      at += 8;
      continue;
    }
    uint32_t code = *at++;
    if (code < 0x80) continue;
    int more = code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : 1;
    if (code < 0xC0 || code > 0xF4 || end - at < more) return false;
    code &= 0x3Fu >> more;
    for (int i = 0; i < more; i++) {
      if ((*at & 0xC0) != 0x80) return false;
      code = code << 6 | (*at++ & 0x3F);
    }
    if (code < lowest[more] || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) return false;
  }
  return true;
}

shard_status shard_items_split(shard_items *self, const void *data, size_t size, void *handles,
                               size_t count, shard_error *error) {
  if (size < 4 || load32(data) != count)
    return fail(error, SHARD_CORRUPT, "wrong size: it does not hold %zu items", count);
  uint8_t *at = add_block(self, size);
  if (!at) return fail_memory(error);
  const uint8_t *end = (uint8_t *)memcpy(at, data, size) + size;
  at += 4;
  for (size_t i = 0; i < count; i++) {
    if (end - at < 4 || load32(at) > (size_t)(end - at) - 4)
      return fail(error, SHARD_CORRUPT, "truncated: item %zu runs past the end", i);
    uint8_t *next = at + 4 + load32(at);
    if (self->is_text && !is_utf8(at + 4, next))
      return fail(error, SHARD_CORRUPT, "item %zu is not valid UTF-8", i);
    ((handle *)handles)[i] = handle_of(self, at);
    at = next;
  }
  return SHARD_OK;
}

size_t shard_items_joined_size(const shard_items *self, const void *handles, size_t count) {
  size_t size = 4 + 4 * count;
  for (size_t i = 0; i < count; i++) size += load32(record_at(self, handles, i));
  return size;
}

void shard_items_join(const shard_items *self, const void *handles, size_t count, void *data) {
  store32(data, (uint32_t)count);
  uint8_t *at = (uint8_t *)data + 4;
  for (size_t i = 0; i < count; i++) {
    const uint8_t *record = record_at(self, handles, i);
    size_t size = 4 + (size_t)load32(record);
    at = (uint8_t *)memcpy(at, record, size) + size;
  }
}

shard_status shard_items_transform(void *user, bool encode, const void *data, size_t size,
                                   shard_output *output, shard_error *error) {
  const shard_items_codec *codec = user;
  size_t made = encode ? shard_items_joined_size(codec->table, data, codec->count)
                       : codec->count * sizeof(handle);
  if (made > codec->max_size)
    return fail(error, SHARD_LIMIT, "it encodes to more than the limit of %" PRIu64 " bytes",
                codec->max_size);
  TRY(buffer_reserve(output, made, error));
  if (encode)
    shard_items_join(codec->table, data, codec->count, buffer_end(output));
  else
    TRY(shard_items_split(codec->table, data, size, buffer_end(output), codec->count, error));
  output->size += made;
  return SHARD_OK;
}

static shard_status copy_strings(shard_items *self, const shard_strings *from, void *allocator,
                                 handle *handles, shard_error *error) {
  size_t size = 0;
  shard_string text;
  for (size_t i = 0; i < from->count; i++) {
    if (from->load(allocator, from->data + i * from->stride, &text) < 0)
      return fail(error, SHARD_INVALID, "string %zu cannot be loaded", i);
    if (text.size > INT32_MAX) return fail(error, SHARD_LIMIT, "a string exceeds 2 GiB");
    size += 4 + text.size;
  }
  uint8_t *at = add_block(self, size);
  if (!at) return fail_memory(error);
  for (size_t i = 0; i < from->count; i++, at += 4 + text.size) {
    from->load(allocator, from->data + i * from->stride, &text);
    store32(at, (uint32_t)text.size);
    if (text.size) memcpy(at + 4, text.data, text.size);
    handles[i] = handle_of(self, at);
  }
  return SHARD_OK;
}

shard_status shard_items_from_strings(shard_items *self, const shard_strings *from, void *handles,
                                      shard_error *error) {
  void *allocator = from->acquire(from->type); /* which also keeps the strings as they are */
  shard_status status = copy_strings(self, from, allocator, handles, error);
  from->release(allocator);
  return status;
}

shard_status shard_items_to_strings(const shard_items *self, const void *handles,
                                    const shard_strings *to, shard_error *error) {
  void *allocator = to->acquire(to->type);
  bool failed = false;
  for (size_t i = 0; i < to->count && !failed; i++) {
    const uint8_t *record = record_at(self, handles, i);
    failed = to->pack(allocator, to->data + i * to->stride, record + 4, load32(record)) < 0;
  }
  to->release(allocator);
  return failed ? fail_memory(error) : SHARD_OK;
}
