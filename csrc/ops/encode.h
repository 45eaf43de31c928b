/* Writing: from the views' buffers, and old bytes where they are still needed, to new bytes. */
#ifndef SHARD_ENCODE_H
#define SHARD_ENCODE_H

#include "format/cells.h"
#include "ops/assemble.h"

/* Whether a plan's parts, together, replace every in-bounds item of its shard. */
bool plan_covers(const cell_plan *plan, const int64_t *bounds);

/* Encodes the touched cells, in parallel, and puts them into the assembler. */
shard_status encode_cells(const cell_plan *plan, assembler *out, shard_error *error);

/* Encodes an object that has no index. `out` stays empty if it holds only the fill value. */
shard_status encode_whole(const box *whole, const source *old, buffer *out, shard_error *error);

#endif
