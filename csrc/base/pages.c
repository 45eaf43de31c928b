/* Each thread cuts pieces off a region of its own, since two that fault on one huge page each clear
 * a copy of it. No place is used twice: a released piece's memory goes back to the system, and a
 * region's addresses do with its last piece. */
#include "base/pages.h"

#include <stdatomic.h>

#include "base/scratch.h"

#define REGION_BYTES (32 * MIB)
#define SMALLEST_PIECE (16 * KIB)
#define WARM_UP_BYTES OS_HUGE_PAGE /* a thread that takes less never pays for a huge page */

typedef struct region {
  atomic_size_t references; /* one for each piece, and one while a thread cuts from it */
  uint8_t *start;
  size_t size, used;
} region;

static void region_release(void *argument) {
  region *self = argument;
  if (--self->references) return;
  os_unmap(self->start, self->size);
  free(self);
}

static void region_leave(void *argument) {
  region *self = argument;
  os_end_huge(self->start, self->size);
  os_discard(self->start + self->used, self->size - self->used);
  region_release(self);
}

static region *region_create(size_t size) {
  region *self = malloc(sizeof *self);
  if (!self) return NULL;
  *self = (region){1, os_map_huge(size), size, 0};
  if (self->start) return self;
  free(self);
  return NULL;
}

/* NULL if malloc is to serve the piece. */
static region *region_with_room(size_t size) {
  static _Thread_local size_t taken;
  if (size < SMALLEST_PIECE || (taken += size) <= WARM_UP_BYTES) return NULL;
  thread_slot *slot = scratch_slot(SLOT_REGION);
  region *own = slot->object;
  if (own && size <= own->size - own->used) return own;
  scratch_clear_slot(slot);
  own = region_create(MAX(align_up(size, OS_HUGE_PAGE), REGION_BYTES));
  *slot = (thread_slot){own, region_leave, 0};
  return own;
}

pages pages_take(size_t size) {
  pages self = {.size = size, .region = region_with_room(size)};
  if (self.region) {
    self.data = self.region->start + self.region->used;
    self.region->used += align_up(size, 64);
    self.region->references++;
  } else {
    self.data = malloc(size);
  }
  return self;
}

void pages_prepare(uint8_t *part, size_t size) {
  if (size >= SMALLEST_PIECE) os_populate(part, size);
}

void pages_release(pages self) {
  if (!self.region) {
    free(self.data);
    return;
  }
  os_discard(self.data, self.size);
  region_release(self.region);
}
