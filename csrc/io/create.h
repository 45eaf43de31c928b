/* A shortcut for many small files that do not exist yet. */
#ifndef SHARD_CREATE_H
#define SHARD_CREATE_H

#include "base/pool.h"

/* A file that was published without its lock. The size is 0 if there is none. */
typedef struct {
  uint64_t number; /* of its identity */
  int64_t mtime;
  size_t size;
} creation;

/* A descriptor for the caller to close, or -1 if there is no shortcut. */
os_file create_begin(const char *path);

/* Leaves `made` alone if the name is taken, or if there is no shortcut after all. */
shard_status create_commit(call *in, os_file fd, const char *path, bytes data, creation *made,
                           shard_error *error);

/* A creation counts only once this has been true. */
bool creation_stands(const creation *made, const char *path);

#endif
