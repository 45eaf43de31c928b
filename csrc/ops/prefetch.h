/* Keeping the disk busy when files are not in the page cache. A thread waits for one read at a
 * time, so once a read has had to wait, it tells the system what will be read next. These are only
 * hints: they report no errors, and leave those to the read itself. */
#ifndef SHARD_PREFETCH_H
#define SHARD_PREFETCH_H

#include "format/cells.h"
#include "io/source.h"

/* Asks for the scattered chunks of a plan. The system foresees long runs by itself. */
void prefetch_cells(const cell_plan *plan, const source *from);

/* Asks for a shard's index, or for all of another object. */
void prefetch_start(call *in, const shard_layout *layout, const shard_object *object);

/* Waits for a shard's index, and asks for the first chunks that its views touch. */
void prefetch_chunks(call *in, const shard_layout *layout, const shard_object *object);

#endif
