/* Makes runs of chunks on many threads and hands them to an assembler in order. A thread that
 * finishes early parks its run and goes on, so few wait, and only a few runs exist at once. */
#ifndef SHARD_ORDERED_H
#define SHARD_ORDERED_H

#include "format/cells.h"
#include "ops/assemble.h"

typedef struct {
  buffer data; /* the chunks, end to end */
  size_t count;
  size_t cells[MAX_GROUP], sizes[MAX_GROUP]; /* a size of 0 removes the cell */
} chunk_run;

typedef shard_status (*run_maker)(void *argument, size_t task, chunk_run *run, shard_error *error);

/* Holds at most `per_thread` runs for each thread. */
shard_status assemble_in_order(assembler *out, size_t tasks, size_t per_thread, run_maker make,
                               void *argument, shard_error *error);

#endif
