/* What posix.c needs from the file of its own system. */
#ifndef SHARD_POSIX_H
#define SHARD_POSIX_H

#include "os/os.h"

/* The ACL and the extended attributes. It returns as os_copy_permissions does. */
const char *posix_copy_attributes(os_file file, os_file old);

/* The user may not, or the file system cannot. */
static inline bool posix_is_forbidden(int cause) {
  return cause == EPERM || cause == EACCES || cause == ENOTSUP;
}

#endif
