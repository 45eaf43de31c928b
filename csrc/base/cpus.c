/* A container sees all of its host's CPUs, but is throttled if it uses more than its quota. */
#include "base/cpus.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/base.h"

enum { PATH_BYTES = 4096 };

/* Leaves alone the numbers that the file lacks, as for a quota of "max". */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
  char path[2 * PATH_BYTES + 32];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  if (fscanf(file, "%18lld", first) == 1 && second && fscanf(file, "%18lld", second) != 1)
    *second = 0;
  fclose(file);
}

static int quota_of_group(const char *folder) {
  long long quota = 0, period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
  read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
  if (quota <= 0 || period <= 0) return INT_MAX;
  return (int)MIN(divide_up((uint64_t)quota, (uint64_t)period), INT_MAX);
}

/* Every group above limits it too. In a container, only some of those folders exist. */
static int quota_along(const char *mount, const char *hierarchy, char *group) {
  for (int least = INT_MAX;;) {
    char folder[2 * PATH_BYTES];
    snprintf(folder, sizeof folder, "%s%s%s", mount, hierarchy, group);
    int quota = quota_of_group(folder);
    least = MIN(least, quota);
    char *slash = strrchr(group, '/');
    if (!slash) return least;
    *slash = '\0';
  }
}

int cpu_quota(const char *membership, const char *mount) {
  FILE *file = fopen(membership, "re");
  int least = INT_MAX;
  /* Each line is "number:controllers:group". Version 2 names no controllers. */
  for (char line[PATH_BYTES]; file && fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(controllers + 1, ':') : 0;
    if (!group) continue;
    bool is_version_2 = group == controllers + 1;
    *controllers = *group = ',';
    const char *cpu = strstr(controllers, ",cpu,");
    if (!is_version_2 && !(cpu && cpu < group)) continue;
    int quota = quota_along(mount, is_version_2 ? "" : "/cpu", group + 1);
    least = MIN(least, quota);
  }
  if (file) fclose(file);
  return least;
}

static atomic_int known_cpus;

static void forget_in_child(void) { known_cpus = 0; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_in_child);
}

int shard_usable_cpus(void) {
  int cpus = known_cpus;
  if (cpus) return cpus;
  cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  int quota = cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  cpus = MIN(cpus, quota);
#endif
  cpus = MAX(cpus, 1);
  known_cpus = cpus;
  return cpus;
}
