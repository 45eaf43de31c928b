/* System calls that wait for the disk and not for a CPU, such as syncs. Side by side, they share
 * the disk's flushes. The pool cannot run them, since it has only a thread for each CPU. */
#ifndef SHARD_WAITS_H
#define SHARD_WAITS_H

#include "base/pool.h"

/* Runs steps 0 to count - 1, on this thread and some that end with them, and returns after all. */
void wait_side_by_side(const call *in, size_t count, void (*step)(void *argument, size_t i),
                       void *argument);

/* Closes files that have been replaced, if possible in the background. The last close frees a
 * file's blocks. After many appends, or on a disk that is told of free blocks, that takes longer
 * than the rewrite did, and nobody needs to wait for it. */
void close_replaced(const call *in, const os_file *files, size_t count);

#endif
