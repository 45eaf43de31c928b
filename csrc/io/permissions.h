#ifndef SHARD_PERMISSIONS_H
#define SHARD_PERMISSIONS_H

#include "io/source.h"

/* Gives a new file the owner, mode, ACL and extended attributes of the one that it will replace,
 * as far as the file system has them and the user may set them. */
shard_status keep_permissions(int fd, const source *old, shard_error *error);

#endif
