/* No descriptor is cached: each read opens its file, which also makes NFS revalidate it, and finds
 * the index by that descriptor's device, inode, size and times. */
#include <time.h>

#include "io/network.h"
#include "io/source.h"

enum { SLOT_BITS = 13, SLOTS = 1 << SLOT_BITS, WAYS = 4 };
#define BUDGET (32 * MIB)

typedef struct {
  uint64_t device, inode, size, format;
  int64_t modified, changed;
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

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, unlock); }

static version version_of(const struct stat *file, const shard_layout *shard) {
  uint64_t format = shard->index_size << 2 | shard->index_at_start << 1 | shard->index_big_endian;
  return (version){(uint64_t)file->st_dev,     file->st_ino,
                   (uint64_t)file->st_size,    format,
                   nanoseconds(file->st_mtim), nanoseconds(file->st_ctim)};
}

/* The file's own slot, or else the oldest of those that it may take. With a single choice, two
 * files of one read could keep evicting each other. It needs the lock. */
static slot *slot_of(version key) {
  size_t hash = (key.inode ^ key.device << 40) * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
  slot *first = &slots[hash - hash % WAYS], *oldest = first;
  for (slot *each = first; each < first + WAYS; each++) {
    if (each->version.inode == key.inode && each->version.device == key.device) return each;
    if (each->turn < oldest->turn) oldest = each;
  }
  return oldest;
}

shared_index *cache_find(const struct stat *file, const shard_layout *shard) {
  version key = version_of(file, shard);
  lock();
  slot *found = slot_of(key);
  shared_index *index = memcmp(&found->version, &key, sizeof key) ? NULL : found->index;
  if (index) index->references++;
  unlock();
  return index;
}

/* File times come from a clock that ticks, as slowly as every two seconds where they are whole. */
static bool changed_within(const struct stat *file, int64_t ticks) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  int64_t changed = nanoseconds(file->st_ctim), coarseness = changed % 1000000000 ? 0 : 2000000000;
  return nanoseconds(now) - changed <= coarseness + ticks * 10000000;
}

/* A file changed during this tick could change again and keep its times. That needs the two to be
 * equal, since a later write sets both. */
bool may_change_unseen(const struct stat *file) {
  return nanoseconds(file->st_mtim) == nanoseconds(file->st_ctim) && changed_within(file, 1);
}

/* Stricter, because an unknown version costs a cached chunk only a comparison of its bytes. A
 * file server sets the times by its own clock, which may be minutes behind ours. */
object_version version_of_file(const struct stat *file) {
  int64_t ticks = network_was_met() ? 30000 : 10;
  return (object_version){
      !changed_within(file, ticks),
      {(uint64_t)file->st_dev, file->st_ino, (uint64_t)file->st_size,
       (uint64_t)nanoseconds(file->st_mtim), (uint64_t)nanoseconds(file->st_ctim)}};
}

static void evict(slot *victim) {
  index_release(victim->index);
  used -= victim->size;
  *victim = (slot){0};
}

void cache_insert(const struct stat *file, const shard_layout *shard, shared_index *index) {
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
