/* CPU quotas, from files laid out as the kernel's control groups are. */
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "os/cgroups.h"

static void put(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static int quota_for(const char *membership) {
  put("membership", membership);
  return cpu_quota("membership", ".");
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *depth) {
  (void)info, (void)kind, (void)depth;
  return remove(path);
}

int main(void) {
  char folder[] = "/tmp/libshard-XXXXXX";
  CHECK(mkdtemp(folder) && !chdir(folder));
  CHECK(!mkdir("pod", 0700) && !mkdir("pod/job", 0700) && !mkdir("cpu", 0700));
  CHECK(cpu_quota("missing", ".") == INT_MAX);

  put("pod/job/cpu.max", "max 100000\n");
  CHECK(quota_for("0::/pod/job\n") == INT_MAX);
  put("pod/cpu.max", "250000 100000\n");
  CHECK(quota_for("0::/pod/job\n") == 3);
  put("pod/job/cpu.max", "50000 100000\n");
  CHECK(quota_for("0::/pod/job\n") == 1);
  put("cpu.max", "800000 100000\n");
  CHECK(quota_for("0::/\n") == 8);

  /* Version 1 in a container: the group has the host's path, and is mounted at the top. */
  put("cpu/cpu.cfs_period_us", "100000\n");
  put("cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(quota_for("4:cpu,cpuacct:/docker/abc\n") == INT_MAX);
  put("cpu/cpu.cfs_quota_us", "400000\n");
  CHECK(quota_for("5:memory:/a\n4:cpu,cpuacct:/docker/abc\n") == 4);
  CHECK(quota_for("3:cpuset:/docker/abc\nnonsense\n") == INT_MAX);
  CHECK(!nftw(folder, remove_entry, 8, FTW_DEPTH));
}
