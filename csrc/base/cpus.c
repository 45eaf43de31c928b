#include <pthread.h>
#include <stdatomic.h>

#include "base/base.h"
#include "extension.h"

static atomic_int known_cpus;

static void forget_in_child(void) { known_cpus = 0; }

__attribute__((constructor)) static void watch_forks(void) {
  os_watch_forks(NULL, NULL, forget_in_child);
}

int shard_usable_cpus(void) {
  int cpus = known_cpus;
  if (cpus) return cpus;
  cpus = os_count_cpus();
  cpus = MAX(cpus, 1);
  known_cpus = cpus;
  return cpus;
}
