/* Moving the selected items between a view's buffer and a decoded chunk. */
#ifndef SHARD_TRANSFER_H
#define SHARD_TRANSFER_H

#include "base/copy.h"
#include "format/selection.h"

/* A decoded chunk in memory, of which only the bytes from `start` on need exist. */
typedef struct {
  uint8_t *data;
  uint64_t start;
  bool constant; /* `data` is one item, which stands for all */
} chunk_memory;

typedef enum { TO_VIEW, TO_CHUNK } direction;

/* With a queue, the copy may be left for copy_flush. */
void part_transfer(const part *self, const box *in, chunk_memory chunk, direction way,
                   copy_queue *queue);

/* Sets all of a chunk to the fill value. */
void chunk_fill(const shard_layout *chunk, uint8_t *data);

#endif
