/* A list of bytes-to-bytes codecs. */
#ifndef SHARD_CODECS_H
#define SHARD_CODECS_H

#include "base/scratch.h"
#include "codec/blosc.h"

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

static inline bool chain_starts_with_blosc(const codec_chain *chain) {
  return chain->count && chain->codecs[0].id == SHARD_CODEC_BLOSC;
}

/* For such a chain: undoes the other codecs, and opens the frame, which must decode to limits[0]
 * bytes. It lies in `spare` or in the input. */
shard_status chain_open_blosc(const codec_chain *chain, bytes stored, buffer *spare,
                              blosc_frame *frame, shard_error *error);

#endif
