/* Lists of codecs: crc32c, LZ4's header, gzip's members, and the limits between them. */
#include "codec/codecs.h"
#include "fuzz.h"

static shard_status decode(const codec_chain *chain, bytes stored, const uint8_t *expected) {
  SCRATCH(spare);
  uint8_t *target AUTO_FREE = allocate(chain->limits[0], 1);
  TRY(chain_decode(chain, &stored, target, &spare, NULL));
  REQUIRE(stored.size == chain->limits[0]);
  REQUIRE(!expected || memcmp(stored.data, expected, stored.size) == 0);
  return SHARD_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes input = {data, size};
  shard_codec codecs[3];
  size_t count = 1 + take(&input, 3);
  for (size_t i = 0; i < count; i++) codecs[i] = take_codec(&input);
  if (!input.size) return 0;
  codec_chain chain;
  REQUIRE(chain_init(&chain, codecs, count, 1, input.size, NULL) == SHARD_OK);
  decode(&chain, input, NULL);

  SCRATCH(encoded);
  REQUIRE(chain_encode(&chain, input, &encoded, NULL) == SHARD_OK);
  uint8_t *stored AUTO_FREE = exact_copy(encoded.data, encoded.size);
  REQUIRE(decode(&chain, (bytes){stored, encoded.size}, input.data) == SHARD_OK);
  damage(&input, stored, encoded.size);
  decode(&chain, (bytes){stored, encoded.size}, NULL);
  return 0;
}
