#include "base/base.h"
#include "extension.h"

enum { STRIDE = 64 };

/* Without a branch, so that the compiler vectorises it. */
static bool goes_on(const int64_t *coords) {
  uint64_t differences = 0;
  for (size_t i = 0; i < STRIDE; i++)
    differences |= ((uint64_t)coords[i + 1] - (uint64_t)coords[i]) ^ 1;
  return !differences;
}

size_t shard_find_runs(const int64_t *coords, size_t count, int64_t *places, size_t most) {
  size_t found = 0;
  for (size_t i = 0; i < count; i++) {
    if (found == most) return 0;
    places[found++] = (int64_t)i;
    while (i + STRIDE < count && goes_on(coords + i)) i += STRIDE;
    while (i + 1 < count && (uint64_t)coords[i + 1] - (uint64_t)coords[i] == 1) i++;
  }
  return found;
}
