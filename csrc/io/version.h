/* How far a file's times can be trusted to tell its states apart. */
#ifndef SHARD_VERSION_H
#define SHARD_VERSION_H

#include "base/base.h"

/* One state of an object. Two that are known and equal have the same bytes. */
typedef struct {
  bool is_known;
  uint64_t parts[5];
} object_version;

/* Known only if the file is old enough for any further change to show in its times. */
object_version version_of_file(const os_version *file);

/* Whether the file changed so recently that its times may not show another change. */
bool may_change_unseen(const os_version *file);

/* Sets a file's mtime to now, and at any rate beyond `shown`. `stored` then describes the file. */
bool advance_mtime(os_file fd, int64_t shown, os_info *stored);

#endif
