#include "codec/blosc.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes input = {data, size};
  size_t room = take(&input, 256);
  room += take(&input, 256) << 8;
  uint8_t *out AUTO_FREE = allocate(room, 1), *back AUTO_FREE = allocate(input.size, 1);
  blosclz_decompress(input, out, room);
  size_t packed = blosclz_compress(input, out, room);
  if (packed) {
    REQUIRE(blosclz_decompress((bytes){out, packed}, back, input.size));
    REQUIRE(memcmp(back, input.data, input.size) == 0);
  }
  return 0;
}
