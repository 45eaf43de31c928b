/* A stream is a series of tokens. The top 3 bits of a token's first byte are 0 for a run of
 * (low bits + 1) literals, or else a match's length - 2, where 7 is continued by bytes that add up
 * until one is below 255. The low 5 bits and the next byte are the distance - 1; if they are all
 * ones, two more bytes add to it. The first token is always literal, and the last must be. */
#include "codec/blosc.h"

enum {
  MAX_RUN = 32,
  LONG_MATCH = 7,
  FAR_MARK = 8191,
  MAX_DISTANCE = FAR_MARK + 65535,
  HASH_BITS = 13,
  LITERAL_TAIL = 12
};

static void copy_match(uint8_t *dst, size_t distance, size_t length) {
  const uint8_t *from = dst - distance;
  for (size_t part; length; dst += part, length -= part) { /* the pattern doubles each time */
    part = MIN(length, (size_t)(dst - from));
    memcpy(dst, from, part);
  }
}

bool blosclz_decompress(bytes src, uint8_t *dst, size_t size) {
  size_t in = 0, out = 0;
  while (in < src.size) {
    size_t token = in ? src.data[in] : src.data[0] & 31, length = token >> 5;
    in++;
    if (length == 0) {
      length = token + 1;
      if (length > src.size - in || length > size - out) return false;
      if (MAX_RUN <= src.size - in && MAX_RUN <= size - out)
        memcpy(dst + out, src.data + in, MAX_RUN);
      else
        memcpy(dst + out, src.data + in, length);
      in += length;
    } else {
      for (size_t more = length == LONG_MATCH ? 255 : 0; more == 255; length += more) {
        if (in == src.size) return false;
        more = src.data[in++];
      }
      length += 2;
      if (in == src.size) return false;
      size_t distance = (token & 31) << 8 | src.data[in++];
      if (distance == FAR_MARK) {
        if (src.size - in < 2) return false;
        distance += (size_t)src.data[in] << 8 | src.data[in + 1];
        in += 2;
      }
      if (++distance > out || length > size - out) return false;
      if (length <= 16 && distance >= 16 && size - out >= 16)
        memcpy(dst + out, dst + out - distance, 16);
      else
        copy_match(dst + out, distance, length);
    }
    out += length;
  }
  return out == size;
}

typedef struct {
  uint8_t *at, *end;
} writer;

static bool put_literals(writer *out, const uint8_t *data, size_t count) {
  if (count + divide_up(count, MAX_RUN) > (size_t)(out->end - out->at)) return false;
  for (size_t run; count; data += run, count -= run) {
    run = MIN(count, MAX_RUN);
    *out->at++ = (uint8_t)(run - 1);
    memcpy(out->at, data, run);
    out->at += run;
  }
  return true;
}

static bool put_match(writer *out, size_t distance, size_t length) {
  if (length / 255 + 5 > (size_t)(out->end - out->at)) return false;
  distance -= 1;
  length -= 2;
  size_t near = MIN(distance, FAR_MARK);
  *out->at++ = (uint8_t)(MIN(length, LONG_MATCH) << 5 | near >> 8);
  if (length >= LONG_MATCH) {
    for (length -= LONG_MATCH; length >= 255; length -= 255) *out->at++ = 255;
    *out->at++ = (uint8_t)length;
  }
  *out->at++ = (uint8_t)near;
  if (near == FAR_MARK) {
    *out->at++ = (uint8_t)((distance - FAR_MARK) >> 8);
    *out->at++ = (uint8_t)(distance - FAR_MARK);
  }
  return true;
}

static size_t common_length(const uint8_t *a, const uint8_t *b, size_t limit) {
  size_t length = 0;
  for (; length + 8 <= limit; length += 8) {
    uint64_t difference = load64(a + length) ^ load64(b + length);
    if (difference) return length + (size_t)__builtin_ctzll(difference) / 8;
  }
  while (length < limit && a[length] == b[length]) length++;
  return length;
}

size_t blosclz_compress(bytes src, uint8_t *dst, size_t room) {
  if (src.size <= LITERAL_TAIL) return 0;
  uint32_t last_seen[1 << HASH_BITS] = {0};
  writer out = {dst, dst + room};
  size_t pending = 0, limit = src.size - LITERAL_TAIL, misses = 0;
  for (size_t at = 1; at < limit;) {
    uint32_t word = load32(src.data + at);
    uint32_t *slot = &last_seen[word * 2654435761u >> (32 - HASH_BITS)];
    size_t earlier = *slot, distance = at - earlier, length = 0;
    *slot = (uint32_t)at;
    if (distance <= MAX_DISTANCE && load32(src.data + earlier) == word)
      length = common_length(src.data + earlier, src.data + at, limit - at);
    if (length < (distance > FAR_MARK ? 6 : 4)) {
      at += 1 + (misses++ >> 6); /* hurry through what does not compress */
      continue;
    }
    if (!put_literals(&out, src.data + pending, at - pending) || !put_match(&out, distance, length))
      return 0;
    pending = at += length;
    misses = 0;
  }
  if (!put_literals(&out, src.data + pending, src.size - pending)) return 0;
  dst[0] |= 1 << 5; /* the format's level marker */
  return (size_t)(out.at - dst);
}
