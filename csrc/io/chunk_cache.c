/* The entry that was used longest ago makes room. On its own, that rule keeps nothing of use when
 * reads cycle through more chunks than fit. So the cache also remembers when it last saw the chunks
 * that it does not hold, and such a chunk displaces only an entry that was last used before it.
 * All chunks of one read count as used at the same time, whichever thread gets to them first.
 *
 * New memory can cost more than decoding does. So a large read keeps only some of the chunks that
 * the cache has never seen, and the others are kept when they are needed again. */
#include "io/chunk_cache.h"

#include "base/pages.h"
#include "base/scratch.h"

#define BYTES_PER_SLOT (8 * KIB)
#define MOST_NEW_BYTES (8 * MIB) /* for each read */
enum { MIN_SLOTS = 1 << 12, MAX_SLOTS = 1 << 20 };

typedef struct entry {
  cached_chunk chunk;
  atomic_int references; /* one is the cache's, while it lists the entry */
  size_t size;
  pages memory; /* which holds the entry too */
  pages stored; /* a copy, if the version was unknown */
  /* Guarded by the mutex. */
  chunk_key key;
  uint64_t last_used;
  struct entry *next_in_slot, *older, *newer;
} entry;

typedef struct {
  entry *entries;
  uint64_t absent_place, absent_last_used;
} slot;

struct shard_cache {
  size_t capacity, used;
  entry *oldest, *newest;
  size_t slot_count;
  slot slots[];
};

/* One for all caches, so that a fork finds each of them in order. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

__attribute__((constructor)) static void watch_forks(void) { os_watch_forks(lock, unlock, unlock); }

static size_t flag_count(size_t size) { return divide_up(size, SMALLEST_CACHED_BLOCK); }
static size_t allocation(size_t size) { return sizeof(entry) + flag_count(size) + 64 + size; }
static size_t cost_of(const entry *self) { return allocation(self->size) + self->stored.size; }

static slot *slot_of(shard_cache *cache, uint64_t place) {
  return &cache->slots[place & (cache->slot_count - 1)];
}

static entry *entry_at(shard_cache *cache, const chunk_key *key) {
  entry *each = slot_of(cache, key->place)->entries;
  while (each && (each->key.place != key->place || each->key.array != key->array))
    each = each->next_in_slot;
  return each;
}

static void leave_order(shard_cache *cache, entry *self) {
  *(self->older ? &self->older->newer : &cache->oldest) = self->newer;
  *(self->newer ? &self->newer->older : &cache->newest) = self->older;
}

static void become_newest(shard_cache *cache, entry *self, uint64_t now) {
  self->last_used = now;
  self->older = cache->newest, self->newer = NULL;
  *(cache->newest ? &cache->newest->newer : &cache->oldest) = self;
  cache->newest = self;
}

static entry *use(shard_cache *cache, entry *self, uint64_t now) {
  leave_order(cache, self);
  become_newest(cache, self, now);
  self->references++;
  return self;
}

/* Moves it to a list of entries to release once the mutex is free. */
static void remove_entry(shard_cache *cache, entry *self, entry **removed) {
  entry **link = &slot_of(cache, self->key.place)->entries;
  while (*link != self) link = &(*link)->next_in_slot;
  *link = self->next_in_slot;
  leave_order(cache, self);
  cache->used -= cost_of(self);
  self->next_in_slot = *removed;
  *removed = self;
}

void chunk_cache_release(cached_chunk *chunk) {
  entry *self = (entry *)chunk;
  if (!self || --self->references) return;
  pages_release(self->stored);
  pages_release(self->memory);
}

static void release_all(entry *removed) {
  for (entry *next; removed; removed = next) {
    next = removed->next_in_slot;
    chunk_cache_release(&removed->chunk);
  }
}

static bool has_version(const entry *self, const chunk_key *key) {
  return key->version.is_known && self->key.version.is_known && self->key.offset == key->offset &&
         !memcmp(self->key.version.parts, key->version.parts, sizeof key->version.parts);
}

cached_chunk *chunk_cache_find(shard_cache *cache, const chunk_key *key) {
  if (!key->version.is_known) return NULL;
  lock();
  entry *found = entry_at(cache, key);
  found = found && has_version(found, key) ? use(cache, found, key->now) : NULL;
  unlock();
  return (cached_chunk *)found;
}

/* The entry whose copy equals the stored bytes. It takes on the key's version. */
static entry *find_by_content(shard_cache *cache, const chunk_key *key, bytes stored) {
  lock();
  entry *found = entry_at(cache, key);
  found = found && found->stored.size == stored.size ? use(cache, found, key->now) : NULL;
  unlock();
  if (!found) return NULL;
  if (memcmp(found->stored.data, stored.data, stored.size)) {
    chunk_cache_release(&found->chunk);
    return NULL;
  }
  lock();
  found->key = *key;
  unlock();
  return found;
}

static void remember_absent(shard_cache *cache, uint64_t place, uint64_t last_used) {
  slot *home = slot_of(cache, place);
  home->absent_place = place, home->absent_last_used = last_used;
}

/* Sets `cost` bytes aside, unless the chunk is worth less than what it would displace. */
static bool make_room(shard_cache *cache, const chunk_key *key, size_t size, size_t cost,
                      atomic_size_t *newly_cached, entry **removed) {
  entry *outdated = entry_at(cache, key);
  if (outdated) remove_entry(cache, outdated, removed);
  const slot *home = slot_of(cache, key->place);
  bool was_seen = !outdated && home->absent_place == key->place;
  if (newly_cached && !was_seen && !outdated &&
      atomic_fetch_add(newly_cached, size) >= MOST_NEW_BYTES) {
    remember_absent(cache, key->place, key->now);
    return false;
  }
  uint64_t last_used = was_seen ? home->absent_last_used : key->now;
  while (cost > cache->capacity - cache->used) {
    entry *victim = cache->oldest;
    if (!victim || victim->last_used >= last_used) {
      remember_absent(cache, key->place, key->now);
      return false;
    }
    remember_absent(cache, victim->key.place, victim->last_used);
    remove_entry(cache, victim, removed);
  }
  cache->used += cost;
  return true;
}

/* Takes over a removed entry's memory if it can, which saves faulting new pages in. */
static entry *new_entry(size_t size, bytes copied, entry *removed) {
  pages memory = {0};
  if (removed && removed->size == size && removed->references == 1) {
    memory = removed->memory;
    pages_release(removed->stored);
    removed = removed->next_in_slot;
  }
  release_all(removed);
  if (!memory.data) memory = pages_take(allocation(size));
  entry *self = (entry *)memory.data;
  if (!self) return NULL;
  memset(self, 0, sizeof *self + flag_count(size));
  self->chunk.is_ready = (atomic_bool *)(self + 1);
  self->chunk.items = align_pointer((uint8_t *)(self + 1) + flag_count(size), 64);
  self->references = 2; /* the cache's and the caller's */
  self->size = size, self->memory = memory;
  if (!copied.size) return self;
  self->stored = pages_take(copied.size);
  if (!self->stored.data) {
    pages_release(memory);
    return NULL;
  }
  pages_prepare(self->stored.data, copied.size);
  memcpy(self->stored.data, copied.data, copied.size);
  return self;
}

cached_chunk *chunk_cache_obtain(shard_cache *cache, const chunk_key *key, bytes stored,
                                 size_t size, atomic_size_t *newly_cached) {
  entry *self = find_by_content(cache, key, stored), *removed = NULL;
  if (self) return &self->chunk;
  bytes copied = key->version.is_known ? (bytes){0} : stored;
  size_t cost = allocation(size) + copied.size;
  if (cost > cache->capacity) return NULL;
  lock();
  bool has_room = make_room(cache, key, size, cost, newly_cached, &removed);
  unlock();
  if (!has_room) {
    release_all(removed);
    return NULL;
  }

  self = new_entry(size, copied, removed);
  removed = NULL;
  lock();
  if (self) {
    entry *rival = entry_at(cache, key);
    if (rival) remove_entry(cache, rival, &removed);
    slot *home = slot_of(cache, key->place);
    self->key = *key;
    self->next_in_slot = home->entries;
    home->entries = self;
    become_newest(cache, self, key->now);
  } else {
    cache->used -= cost;
  }
  unlock();
  release_all(removed);
  return (cached_chunk *)self;
}

shard_cache *shard_cache_create(size_t capacity) {
  size_t slots = MIN_SLOTS;
  while (slots < MAX_SLOTS && slots < capacity / BYTES_PER_SLOT) slots *= 2;
  shard_cache *cache = calloc(1, sizeof *cache + slots * sizeof(slot));
  if (cache) cache->capacity = capacity, cache->slot_count = slots;
  return cache;
}

size_t shard_cache_used(shard_cache *cache) {
  lock();
  size_t used = cache->used;
  unlock();
  return used;
}

void shard_cache_free(shard_cache *cache) {
  entry *removed = NULL;
  while (cache && cache->oldest) remove_entry(cache, cache->oldest, &removed);
  release_all(removed);
  free(cache);
}
