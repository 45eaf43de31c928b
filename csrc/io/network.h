/* What a network file system needs. Its client remembers which file each name in a folder led to,
 * or that it led to none, until it sees that the folder has changed. And a file that another client
 * replaces does not live on for those who have it open: using it gives ESTALE. */
#ifndef SHARD_NETWORK_H
#define SHARD_NETWORK_H

#include <errno.h>

#include "base/base.h"

/* Looks at the file system that a path is on, or would be on. Once the process has met one that is
 * not known to be local, it takes the precautions everywhere, since they only cost time. */
void network_notice(const char *path);
bool network_was_met(void);

/* Makes the next use of a name ask the server, if its folder has changed. */
void network_refresh(const char *path);

enum { MAX_STALE_TRIES = 100 };

/* Whether a read failed because another client replaced the file, and is worth another try. */
static inline bool network_wants_retry(shard_status status, const shard_error *error, int *tries) {
  return status == SHARD_IO && error && error->os_error == ESTALE && ++*tries < MAX_STALE_TRIES;
}

#endif
