#include "base/simd.h"
#include "extension.h"

size_t shard_find_runs(const int64_t *coords, size_t count, int64_t *places, size_t most) {
  size_t found = 0;
  for (size_t i = 0; i < count; i += simd->run_length(coords + i, count - i)) {
    if (found == most) return 0;
    places[found++] = (int64_t)i;
  }
  return found;
}
