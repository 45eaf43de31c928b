/* A shortcut for many small files that do not exist yet. */
#ifndef SHARD_CREATE_H
#define SHARD_CREATE_H

#include <sys/types.h>

#include "base/pool.h"

/* A file that was published without its lock. The size is 0 if there is none. */
typedef struct {
  ino_t inode;
  int64_t mtime;
  size_t size;
} creation;

/* A descriptor for the caller to close, or -1 if there is no shortcut. */
int create_begin(const char *path);

/* Leaves `made` alone if the name is taken, or if there is no shortcut after all. */
shard_status create_commit(call *in, int fd, const char *path, bytes data, creation *made,
                           shard_error *error);

/* A creation counts only once this has been true. */
bool creation_stands(const creation *made, const char *path);

#endif
