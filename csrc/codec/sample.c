/* The sample is a few windows of words, spread over the chunk. A word is priced as zstd would store
 * it: for nothing if it goes on with a match, and by its distance if the sample has had it before.
 * The chunk may hold earlier copies of the other words too. How often the sample repeats itself
 * tells how many different words there are, and so how likely that is. */
#include "codec/sample.h"

enum {
  WINDOWS = 16,
  FEWEST_WORDS = 512,
  MOST_WORDS = 2048,
  SLOT_BITS = 13,
  MATCH_BITS = 5,      /* what a match costs beside its distance */
  SHORT_MATCH_BITS = 7 /* likewise for words of two bytes, of which a match needs several */
};

static uint64_t bits_of(uint64_t number) { return 64 - (uint64_t)__builtin_clzll(number | 1); }

static void take_sample(bytes items, size_t item_size, size_t width, uint32_t *words,
                        size_t window) {
  size_t starts = (items.size - window * width) / item_size / WINDOWS;
  for (size_t i = 0; i < WINDOWS; i++) {
    /* Even spacing would meet the same part of each row of an image. */
    size_t slack = starts > window ? starts - window : 1;
    const uint8_t *at = items.data + (i * starts + mix(1, i) % slack) * item_size;
    for (size_t j = 0; j < window; j++, at += width)
      *words++ = width == 4 ? load32(at) : (uint32_t)(at[0] | at[1] << 8);
  }
}

uint64_t guess_unshuffled_size(bytes items, size_t item_size) {
  size_t width = item_size % 4 ? 2 : 4, total = items.size / width;
  if (total < 2 * FEWEST_WORDS) return 0; /* trying costs no more than a sample */
  size_t most = MOST_WORDS * width / 4;
  size_t count = MIN(MAX(total / 32, FEWEST_WORDS), most) / WINDOWS * WINDOWS;
  uint32_t words[MOST_WORDS];
  take_sample(items, item_size, width, words, count / WINDOWS);

  uint16_t last_seen[1 << SLOT_BITS] = {0};
  uint64_t match = width == 4 ? MATCH_BITS : SHORT_MATCH_BITS, bits = 0, unseen = 1, seen = 0;
  for (size_t i = 1, distance = 1; i < count; i++) {
    uint16_t *slot = &last_seen[words[i] * 0x9E3779B1u >> (32 - SLOT_BITS)];
    size_t earlier = *slot;
    *slot = (uint16_t)i;
    if (words[i] == words[i - 1] || words[i] == words[i - distance]) continue;
    if (words[i] == words[earlier]) {
      distance = i - earlier;
      bits += bits_of(distance) + match, seen++;
    } else {
      unseen++;
    }
  }
  /* Long runs, as in labels, also repeat whole rows, which the windows are too short to show. */
  if (seen + unseen < count / 3) return 0;
  uint64_t different = unseen * unseen / (2 * seen + 1), in_chunk = unseen * total / count;
  uint64_t literals = MIN(different, in_chunk), far_match = bits_of(different) + match;
  if (item_size % 8 == 0) far_match /= 2; /* one match serves both words of an item */
  return (bits * total / count + literals * 8 * width +
          (in_chunk - literals) * MIN(far_match, 8 * width)) /
         8;
}
