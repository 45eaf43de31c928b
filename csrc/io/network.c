#include "io/network.h"

#include <errno.h>
#include <stdatomic.h>

#include "io/path.h"

static atomic_bool was_met, nfs_was_met;

bool network_was_met(void) { return was_met; }

/* Tries the folders above a path, from the nearest, until one exists. */
static void visit_folder(const char *path, bool (*visit)(const char *folder)) {
  char *folder AUTO_FREE = parent_of(path);
  if (folder && !visit(folder) && (errno == ENOENT || errno == ESTALE) && strcmp(folder, path))
    visit_folder(folder, visit);
}

static bool examine(const char *folder) {
  os_file_system system;
  if (!os_examine_file_system(folder, &system)) return false;
  if (system.is_nfs) nfs_was_met = true;
  if (!system.is_coherent) was_met = true;
  return true;
}

/* NFS asks the server about whatever is opened. */
static bool reopen(const char *folder) {
  os_file fd SCOPED(os_close_if_open) = os_open(folder, OS_AS_FOLDER);
  return fd >= 0;
}

void network_notice(const char *path) {
  if (!nfs_was_met) visit_folder(path, examine);
}

bool network_examine(os_file fd, const char *path, os_info *file) {
  static _Atomic uint64_t last_device = UINT64_MAX;
  if ((nfs_was_met && os_is_stale(fd)) || !os_examine(fd, file)) return false;
  if (last_device != file->version.identity.device) {
    network_notice(path);
    last_device = file->version.identity.device;
  }
  return true;
}

void network_refresh(const char *path) {
  if (was_met) visit_folder(path, reopen);
}

bool path_is_missing(const char *path) {
  os_info unused;
  network_refresh(path);
  return !os_examine_name(path, &unused) && errno == ENOENT;
}

bool companion_exists(const char *path, const char *suffix) {
  char name[OS_PATH_BYTES];
  os_info unused;
  return name_companion(name, path, suffix) && os_examine_name(name, &unused);
}

bool keeps_its_name(const named_file *file) {
  os_info named;
  network_refresh(file->path);
  return os_examine_name(file->path, &named) &&
         os_is_same_file(named.version.identity, file->identity);
}

void network_look_up(const char *path) {
  network_refresh(path);
  if (nfs_was_met) os_ask_server(path);
}

bool network_wants_retry(shard_status status, const shard_error *error, const char *path,
                         int *tries) {
  if (status != SHARD_IO || !error || error->os_error != ESTALE || !path) return false;
  network_notice(path);
  network_look_up(path);
  return ++*tries < MAX_STALE_TRIES;
}

static os_file open_now(const char *path) {
  network_refresh(path);
  return os_open(path, OS_TO_READ);
}

/* The server itself, and a copy of the folder, show NFS only by the files that were moved aside. */
static bool is_served_by_nfs(const char *folder) {
  os_file_system system;
  if (os_examine_file_system(folder, &system) && system.is_nfs) return true;
  os_listing *listing SCOPED(os_end_listing) = os_list(folder);
  for (const char *name; listing && (name = os_next_name(listing));)
    if (!strncmp(name, ".nfs", 4)) return true;
  return false;
}

bool shard_has_orphan(const char *path) {
  if (!companion_exists(path, TEMPORARY_SUFFIX) || !path_is_missing(path)) return false;
  char *folder AUTO_FREE = parent_of(path);
  return !folder || is_served_by_nfs(folder);
}

/* A living writer needs only an instant to give an orphan its name. */
static void await_replacement(const char *path) {
  enum { PAUSES = 50, PAUSE_NS = 4000000 };
  for (int i = 0; i < PAUSES && shard_has_orphan(path); i++) os_sleep(PAUSE_NS);
}

os_file network_open(const char *path, bool *is_orphan) {
  *is_orphan = false;
  os_file fd = open_now(path);
  if (fd >= 0 || errno != ENOENT) return fd;
  if (nfs_was_met) await_replacement(path);
  if (shard_has_orphan(path)) {
    char temporary[OS_PATH_BYTES];
    name_companion(temporary, path, TEMPORARY_SUFFIX);
    if ((fd = open_now(temporary)) < 0 && errno != ENOENT) return fd;
    /* If the file is back, this is the next writer's, and may be half written. */
    if ((*is_orphan = fd >= 0 && path_is_missing(path))) return fd;
    os_close_if_open(&fd);
    return open_now(path);
  }
  errno = ENOENT;
  return nfs_was_met ? open_now(path) : -1;
}

static bool leads_to_stale_file(const char *path) {
  os_file fd SCOPED(os_close_if_open) = open_now(path);
  return fd >= 0 && os_is_stale(fd);
}

bool network_refresh_name(const char *path, bool has_failed, bool is_under_lock) {
  network_notice(path);
  if (nfs_was_met && has_failed) await_replacement(path);
  network_refresh(path);
  /* What is read under a lock may decide a write, as the shape decides where an append goes. */
  if (nfs_was_met && (has_failed || is_under_lock || leads_to_stale_file(path)))
    network_look_up(path);
  return nfs_was_met;
}
