/* Replacing a whole file whose only copy is what a dead writer left on NFS. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

static void put(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static bool holds(const char *path, const char *text) {
  char found[16] = "";
  FILE *file = fopen(path, "r");
  if (!file) return false;
  CHECK(fgets(found, sizeof found, file) && !fclose(file));
  return !strcmp(found, text);
}

static shard_status replace(const char *text) {
  shard_lock *lock;
  CHECK(!shard_lock_acquire("key", NULL, &lock, NULL));
  shard_status status = shard_lock_replace(lock, text, text ? strlen(text) : 0, NULL, NULL);
  shard_lock_release(lock);
  return status;
}

static void a_failed_write_keeps_it(void) {
  struct rlimit usual;
  put("key.__tmp", "old");
  signal(SIGXFSZ, SIG_IGN);
  CHECK(!getrlimit(RLIMIT_FSIZE, &usual));
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, usual.rlim_max}));
  shard_status status = replace("new");
  CHECK(!setrlimit(RLIMIT_FSIZE, &usual));
  CHECK(status == SHARD_IO && holds("key.__tmp", "old") && access("key", F_OK));
}

static void it_is_replaced_or_deleted(const char *text) {
  put("key.__tmp", "old");
  if (geteuid() == 0) CHECK(!chown("key.__tmp", 1, 1)); /* as if the writer was another user */
  CHECK(!replace(text) && access("key.__tmp", F_OK));
  CHECK(text ? holds("key", text) && !unlink("key") : access("key", F_OK));
}

int main(void) {
  char folder[] = "/tmp/libshard-XXXXXX";
  CHECK(mkdtemp(folder) && !chdir(folder));
  put(".nfs0001", "older");
  it_is_replaced_or_deleted("new");
  it_is_replaced_or_deleted(NULL);
  a_failed_write_keeps_it();
  CHECK(!unlink(".nfs0001") && !unlink("key.__tmp") && !rmdir(folder));
}
