/* Runs in index arrays, with a break at every place of the vectorised loop. */
#include "check.h"
#include "extension.h"

int main(void) {
  int64_t places[2];
  for (size_t count = 2; count < 300; count++) {
    int64_t *coords AUTO_FREE = allocate(count, sizeof *coords);
    for (size_t gap = 1; gap < count; gap++) {
      for (size_t i = 0; i < count; i++) coords[i] = (int64_t)i - (i >= gap);
      CHECK(shard_find_runs(coords, count, places, 2) == 2);
      CHECK(places[0] == 0 && places[1] == (int64_t)gap);
      CHECK(shard_find_runs(coords, gap, places, 1) == 1);
      CHECK(shard_find_runs(coords, count, places, 1) == 0);
    }
  }
  CHECK(shard_find_runs((int64_t[]){INT64_MIN, INT64_MAX}, 2, places, 2) == 2);
  CHECK(shard_find_runs(NULL, 0, places, 2) == 0);
  return 0;
}
