#include "codec/blosc.h"
#include "codec/sample.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes input = {data, size};
  size_t room = 8192;
  uint8_t *out AUTO_FREE = allocate(room, 1);
  blosc_decode(input, out, &room, NULL);

  shard_codec codec = take_codec(&input);
  guess_unshuffled_size(input, codec.typesize);
  size_t stored, made = input.size;
  uint8_t *packed AUTO_FREE = allocate(compress_bound(input.size), 1);
  uint8_t *back AUTO_FREE = allocate(input.size, 1);
  REQUIRE(blosc_encode(&codec, input, packed, &stored, NULL) == SHARD_OK);
  uint8_t *frame AUTO_FREE = exact_copy(packed, stored);
  REQUIRE(blosc_decode((bytes){frame, stored}, back, &made, NULL) == SHARD_OK);
  REQUIRE(made == input.size && memcmp(back, input.data, made) == 0);
  damage(&input, frame, stored);
  blosc_decode((bytes){frame, stored}, back, &made, NULL);
  return 0;
}
