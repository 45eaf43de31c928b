#include "base/base.h"

static int by_offset(const void *a, const void *b) {
  const shard_range *left = a, *right = b;
  if (left->offset != right->offset) return left->offset < right->offset ? -1 : 1;
  return (left->size < right->size) - (left->size > right->size);
}

size_t shard_ranges_merge(shard_range *ranges, size_t count, uint64_t max_gap, uint64_t max_size) {
  size_t wanted = 0;
  bool sorted = true;
  for (size_t i = 0; i < count; i++) {
    if (ranges[i].size == 0 || ranges[i].size > UINT64_MAX - ranges[i].offset) continue;
    sorted = sorted && (!wanted || ranges[wanted - 1].offset < ranges[i].offset);
    ranges[wanted++] = ranges[i];
  }
  if (!sorted) qsort(ranges, wanted, sizeof *ranges, by_offset);

  size_t merged = 0;
  for (size_t i = 0; i < wanted; i++) {
    shard_range next = ranges[i];
    if (merged) {
      shard_range *last = &ranges[merged - 1];
      uint64_t end = last->offset + last->size, size = next.offset + next.size - last->offset;
      if (size <= last->size) continue;
      if ((next.offset <= end || next.offset - end <= max_gap) && (!max_size || size <= max_size)) {
        last->size = size;
        continue;
      }
    }
    ranges[merged++] = next;
  }
  return merged;
}
