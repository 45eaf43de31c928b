/* The names of the files that accompany one that is being written. */
#ifndef SHARD_PATH_H
#define SHARD_PATH_H

#include <stdio.h>

#include "base/base.h"

#define LOCK_SUFFIX ".__lock"
#define TEMPORARY_SUFFIX ".__tmp"
/* On a network file system, the temporary file of one that does not exist yet. */
#define FIRST_SUFFIX ".__new" TEMPORARY_SUFFIX

/* False if it would be too long for a path. */
static inline bool name_companion(char name[OS_PATH_BYTES], const char *path, const char *suffix) {
  return (size_t)snprintf(name, OS_PATH_BYTES, "%s%s", path, suffix) < OS_PATH_BYTES;
}

/* To be freed. NULL if there is no memory. */
static inline char *parent_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? copy_text(path, (size_t)MAX(slash - path, 1)) : strdup(".");
}

#endif
