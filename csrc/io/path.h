/* The names of the files that accompany one that is being written. */
#ifndef SHARD_PATH_H
#define SHARD_PATH_H

#include "base/base.h"

#define LOCK_SUFFIX ".__lock"
#define TEMPORARY_SUFFIX ".__tmp"
/* On a network file system, the temporary file of one that does not exist yet. */
#define FIRST_SUFFIX ".__new" TEMPORARY_SUFFIX

/* To be freed. NULL if there is no memory. */
static inline char *parent_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? strndup(path, (size_t)MAX(slash - path, 1)) : strdup(".");
}

#endif
