/* Which runs of a decoded chunk's bytes a selection needs. */
#ifndef SHARD_BLOCKS_H
#define SHARD_BLOCKS_H

#include "format/selection.h"

/* With the chunk cut into blocks of `block_size` bytes, sets needed[i] to 1 for each block that
 * holds a selected item. It may also set some that lie between selected items. */
void box_mark_blocks(const box *chunk, size_t block_size, uint8_t *needed);

#endif
