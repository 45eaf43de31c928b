/* A checked layout. A "cell" is one box of a shard's grid, numbered as its index entry. */
#ifndef SHARD_LAYOUT_H
#define SHARD_LAYOUT_H

#include "codec/codecs.h"

struct shard_layout {
  int ndim;
  int64_t shape[SHARD_MAX_DIMS];
  int order[SHARD_MAX_DIMS];
  int64_t strides[SHARD_MAX_DIMS]; /* of a chunk in bytes, or of a shard's grid in cells */
  uint64_t raw_size;               /* all items, decoded; saturates */
  codec_chain chain;
  size_t item_size, swap_size;
  uint8_t *fill;
  bool store_fill;

  struct shard_layout *inner;
  int64_t grid[SHARD_MAX_DIMS];
  size_t cell_count, index_size;
  bool index_at_start, index_big_endian, index_checksum;
  shard_transform index_transform; /* takes the place of those last two; see extension.h */
  void *index_user;
};

/* Whether a stored object's index and chunks can be read by range. */
static inline bool layout_is_indexed(const shard_layout *layout) {
  return layout->inner && layout->chain.count == 0;
}

/* Whether the stored bytes are the items themselves, so that any of them can be read by range. */
static inline bool layout_is_plain(const shard_layout *layout) {
  return !layout->inner && layout->chain.count == 0;
}

void cell_origin(const shard_layout *shard, const int64_t *origin, size_t cell, int64_t *result);

/* Refuses a stored size that cannot be right, before anything that large is read. */
shard_status layout_check_stored_size(const shard_layout *layout, uint64_t size,
                                      shard_error *error);

/* Names a cell in the message of a failure. */
shard_status in_cell(shard_status status, shard_error *error, const shard_layout *shard,
                     size_t cell);

#endif
