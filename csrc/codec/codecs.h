/* A list of bytes-to-bytes codecs. */
#ifndef SHARD_CODECS_H
#define SHARD_CODECS_H

#include "base/scratch.h"

typedef struct {
  int count;
  shard_codec codecs[SHARD_MAX_CODECS];
  /* limits[i] bounds the bytes ahead of codec i, and limits[count] the stored ones. */
  uint64_t limits[SHARD_MAX_CODECS + 1];
} codec_chain;

shard_status chain_init(codec_chain *chain, const shard_codec *codecs, size_t count,
                        size_t item_size, uint64_t decoded_limit, shard_error *error);

/* Appends the encoded form to `out`. */
shard_status chain_encode(const codec_chain *chain, bytes src, buffer *out, shard_error *error);

/* Decodes `*data`, and points it at the result. If `exact` is not NULL, the result must have
 * limits[0] bytes. It lies at `exact`, in `spare`, or, if no codec had to move it, in the input. */
shard_status chain_decode(const codec_chain *chain, bytes *data, uint8_t *exact, buffer *spare,
                          shard_error *error);

#endif
