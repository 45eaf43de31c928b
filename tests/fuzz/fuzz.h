/* What the libFuzzer targets share. */
#ifndef SHARD_FUZZ_H
#define SHARD_FUZZ_H

#include "codec/libraries.h"

#define REQUIRE(condition) ((condition) ? (void)0 : __builtin_trap())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes a choice from the front of the input. */
static inline unsigned take(bytes *input, unsigned choices) {
  if (!input->size) return 0;
  input->size--;
  return *input->data++ % choices;
}

static inline shard_codec take_codec(bytes *input) {
  shard_codec codec = {.id = (shard_codec_id)(1 + take(input, 6))};
  codec.level = (int)take(input, 4);
  codec.compressor = (shard_blosc_compressor)take(input, 5);
  codec.shuffle = (shard_blosc_shuffle)take(input, 3);
  codec.typesize = 1 + take(input, 20);
  codec.blocksize = 37 * take(input, 32);
  return codec;
}

/* Random bytes seldom get past a header, so valid ones are damaged too, as the input says. */
static inline void damage(bytes *input, uint8_t *data, size_t size) {
  for (unsigned edits = take(input, 5); size && edits; edits--) {
    size_t at = take(input, 256);
    at += take(input, 256) << 8;
    data[at % size] = (uint8_t)take(input, 256);
  }
}

/* Exactly as large as its contents, so that the sanitizer sees any overrun. */
static inline uint8_t *exact_copy(const uint8_t *data, size_t size) {
  return memcpy(allocate(size, 1), data, size);
}

#endif
