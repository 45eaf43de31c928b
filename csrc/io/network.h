/* What a network file system needs. Its client remembers which file each name in a folder led to,
 * or that it led to none, until it sees that the folder has changed. And a file that another client
 * replaces does not live on for those who have it open: using it gives ESTALE. */
#ifndef SHARD_NETWORK_H
#define SHARD_NETWORK_H

#include "base/base.h"

/* Looks at the file system that a path is on, or would be on. Once the process has met one that is
 * not known to be coherent, it takes the precautions everywhere, since they only cost time. */
void network_notice(const char *path);
bool network_was_met(void);

/* To replace a file that is open on its own machine, an NFS client first moves it aside. If the
 * writer dies just then, the name leads nowhere, and the only copy of the contents is its temporary
 * file: an orphan. Elsewhere, a temporary file beside a missing one is only a first write. */
bool shard_has_orphan(const char *path);

/* Opens a file for reading, once its name is refreshed, or its orphan if it is missing. */
os_file network_open(const char *path, bool *is_orphan);

bool path_is_missing(const char *path);
/* Whether there is a file named `path` and then `suffix`. Its folder is not refreshed. */
bool companion_exists(const char *path, const char *suffix);

/* os_examine for a file that was just opened by `path`, which also notices its file system. */
bool network_examine(os_file fd, const char *path, os_info *file);

/* A file that is held open, and the name that it had. Others may delete or move its folder. */
typedef struct named_file {
  char *path;
  os_identity identity;
} named_file;

bool keeps_its_name(const named_file *file);

/* Makes the next use of a name ask the server, if its folder has changed. */
void network_refresh(const char *path);

/* For writers. A folder can change unseen within one tick of the server's clock, so this also asks
 * about the name itself, if it is known to exist. */
void network_look_up(const char *path);

/* As shard_refresh_name. */
bool network_refresh_name(const char *path, bool has_failed, bool is_under_lock);

enum { MAX_STALE_TRIES = 100 };

/* Whether work on a file failed because another client replaced it, and is worth another try. */
bool network_wants_retry(shard_status status, const shard_error *error, const char *path,
                         int *tries);

#endif
