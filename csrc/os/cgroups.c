#include "os/cgroups.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "os/os.h"

/* Leaves alone the numbers that the file lacks, as for a quota of "max". */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
  char path[2 * OS_PATH_BYTES + 32];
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
  long long cpus = (quota + period - 1) / period;
  return cpus < INT_MAX ? (int)cpus : INT_MAX;
}

/* Every group above limits it too. In a container, only some of those folders exist. */
static int quota_along(const char *mount, const char *hierarchy, char *group) {
  for (int least = INT_MAX;;) {
    char folder[2 * OS_PATH_BYTES];
    snprintf(folder, sizeof folder, "%s%s%s", mount, hierarchy, group);
    int quota = quota_of_group(folder);
    if (quota < least) least = quota;
    char *slash = strrchr(group, '/');
    if (!slash) return least;
    *slash = '\0';
  }
}

int cpu_quota(const char *membership, const char *mount) {
  FILE *file = fopen(membership, "re");
  int least = INT_MAX;
  /* Each line is "number:controllers:group". Version 2 names no controllers. */
  for (char line[OS_PATH_BYTES]; file && fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(controllers + 1, ':') : 0;
    if (!group) continue;
    bool is_version_2 = group == controllers + 1;
    *controllers = *group = ',';
    const char *cpu = strstr(controllers, ",cpu,");
    if (!is_version_2 && !(cpu && cpu < group)) continue;
    int quota = quota_along(mount, is_version_2 ? "" : "/cpu", group + 1);
    if (quota < least) least = quota;
  }
  if (file) fclose(file);
  return least;
}
