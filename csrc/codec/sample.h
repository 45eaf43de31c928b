/* How much a compressor can gain from values that repeat. */
#ifndef SHARD_SAMPLE_H
#define SHARD_SAMPLE_H

#include "base/base.h"

/* A hopeful guess, from a sample, at the size of these items when zstd gets them unshuffled. It
 * uses only integers, so it is the same on every machine. */
uint64_t guess_unshuffled_size(bytes items, size_t item_size);

#endif
