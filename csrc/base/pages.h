/* Memory that is about to be filled and then kept for long. Faulting it in page by page can cost as
 * much as decoding into it, so it is cut from huge pages where the system has them. */
#ifndef SHARD_PAGES_H
#define SHARD_PAGES_H

#include "base/base.h"

typedef struct {
  uint8_t *data; /* NULL if there is no memory */
  size_t size;
  struct region *region; /* NULL if it is from malloc */
} pages;

pages pages_take(size_t size);
/* Call it just before a part is first written, in case its pages are small. */
void pages_prepare(uint8_t *part, size_t size);
/* On any thread. */
void pages_release(pages self);

#endif
