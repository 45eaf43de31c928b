/* What a network file system needs. Its client remembers which file each name in a folder led to,
 * or that it led to none, until it sees that the folder has changed. And a file that another client
 * replaces does not live on for those who have it open: using it gives ESTALE. */
#ifndef SHARD_NETWORK_H
#define SHARD_NETWORK_H

#include <sys/stat.h>

#include "base/base.h"

/* Looks at the file system that a path is on, or would be on. Once the process has met one that is
 * not known to be coherent, it takes the precautions everywhere, since they only cost time. */
void network_notice(const char *path);
bool network_was_met(void);

/* open() for reading, once the name is refreshed. */
int network_open(const char *path);

/* fstat for a file that was just opened by `path`, which also notices its file system. */
int network_examine(int fd, const char *path, struct stat *file);

/* Makes the next use of a name ask the server, if its folder has changed. */
void network_refresh(const char *path);

/* For writers. A folder can change unseen within one tick of the server's clock, so this also asks
 * about the name itself, if it is known to exist. */
void network_look_up(const char *path);

enum { MAX_STALE_TRIES = 100 };

/* Whether work on a file failed because another client replaced it, and is worth another try. */
bool network_wants_retry(shard_status status, const shard_error *error, const char *path,
                         int *tries);

#endif
