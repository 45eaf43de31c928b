/* Pieces keep their bytes when their neighbours are released, and when their thread has ended. */
#include <pthread.h>

#include "base/pages.h"
#include "check.h"

enum { COUNT = 300 };
static pages pieces[COUNT];

static void *take_pieces(void *unused) {
  for (int i = 0; i < COUNT; i++) {
    size_t size = i == COUNT / 2 ? 33 * MIB : 1 + random_below(300 * KIB);
    pieces[i] = pages_take(size);
    CHECK(pieces[i].data);
    pages_prepare(pieces[i].data, size);
    memset(pieces[i].data, 1 + i % 255, size);
  }
  return unused;
}

int main(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, take_pieces, NULL) == 0 && pthread_join(thread, NULL) == 0);
  for (int first = 0; first < 2; first++) {
    for (int i = first; i < COUNT; i += 2) {
      CHECK(pieces[i].data[0] == 1 + i % 255);
      CHECK(!memcmp(pieces[i].data, pieces[i].data + 1, pieces[i].size - 1));
      pages_release(pieces[i]);
    }
  }
  return 0;
}
