/* No descriptor is cached: each read opens its file, which also makes NFS revalidate it, and finds
 * the index by that descriptor's device, inode, size and times. */
#include "io/index_cache.h"

#include <pthread.h>

#include "io/version.h"

shared_index *index_allocate(const shard_layout *shard) {
  shared_index *index = malloc(sizeof *index + shard->index_size);
  if (!index) return NULL;
  atomic_init(&index->references, 1);
  atomic_init(&index->checked_under, 0);
  atomic_init(&index->erased_to, ERASURE_UNKNOWN);
  return index;
}

void index_release(shared_index *index) {
  if (index && --index->references == 0) free(index);
}

enum { SLOT_BITS = 13, SLOTS = 1 << SLOT_BITS, WAYS = 4 };
#define BUDGET (32 * MIB)

typedef struct {
  os_version file;
  uint64_t format;
} version;

typedef struct {
  version version;
  shared_index *index;
  size_t size;
  uint64_t turn; /* at which it was filled; 0 if it is empty */
} slot;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static slot slots[SLOTS];
static size_t used, next_victim;
static uint64_t turns;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

__attribute__((constructor)) static void watch_forks(void) { os_watch_forks(lock, unlock, unlock); }

static version version_of(const os_version *file, const shard_layout *shard) {
  uint64_t format = shard->index_size << 2 | shard->index_at_start << 1 | shard->index_big_endian;
  return (version){*file, format};
}

/* The file's own slot, or else the oldest of those that it may take. With a single choice, two
 * files of one read could keep evicting each other. It needs the lock. */
static slot *slot_of(version key) {
  os_identity file = key.file.identity;
  size_t hash = (file.number ^ file.device << 40) * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
  slot *first = &slots[hash - hash % WAYS], *oldest = first;
  for (slot *each = first; each < first + WAYS; each++) {
    if (os_is_same_file(each->version.file.identity, file)) return each;
    if (each->turn < oldest->turn) oldest = each;
  }
  return oldest;
}

shared_index *index_cache_find(const os_version *file, const shard_layout *shard) {
  version key = version_of(file, shard);
  lock();
  slot *found = slot_of(key);
  shared_index *index = memcmp(&found->version, &key, sizeof key) ? NULL : found->index;
  if (index) index->references++;
  unlock();
  return index;
}

static void evict(slot *victim) {
  index_release(victim->index);
  used -= victim->size;
  *victim = (slot){0};
}

void index_cache_insert(const os_version *file, const shard_layout *shard, shared_index *index) {
  version key = version_of(file, shard);
  if (shard->index_size > BUDGET || may_change_unseen(file)) return;
  lock();
  slot *target = slot_of(key);
  evict(target);
  while (used + shard->index_size > BUDGET) evict(&slots[next_victim++ % SLOTS]);
  index->references++;
  *target = (slot){key, index, shard->index_size, ++turns};
  used += shard->index_size;
  unlock();
}
