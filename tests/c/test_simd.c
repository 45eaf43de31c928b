/* Every variant that the processor has, against definitions written out here. */
#include "base/simd.h"
#include "check.h"

static void check_crc32c(const kernels *k) {
  CHECK(~k->crc32c(~0u, (const uint8_t *)"123456789", 9) == 0xE3069283); /* the standard's check */
  for (int round = 0; round < 50; round++) {
    size_t size = random_below(40000);
    uint8_t *data AUTO_FREE = random_bytes(size, 256);
    uint32_t state = ~0u;
    for (size_t bit = 0; bit < 8 * size; bit++)
      state = state >> 1 ^ ((state ^ data[bit / 8] >> bit % 8) & 1 ? 0x82F63B78 : 0);
    CHECK(k->crc32c(~0u, data, size) == state);
    memset(data, 0, size);
    CHECK(crc32c_skip_zeros(state, size) == k->crc32c(state, data, size));
  }
}

static void check_items(const kernels *k, size_t item, size_t count) {
  size_t size = item * count;
  uint8_t *src AUTO_FREE = random_bytes(size, 256), *dst AUTO_FREE = random_bytes(size, 1);
  k->shuffle(dst, src, count, item);
  for (size_t i = 0; i < size; i++) CHECK(dst[i % item * count + i / item] == src[i]);
  k->unshuffle(dst, src, count, item);
  for (size_t i = 0; i < size; i++) CHECK(src[i % item * count + i / item] == dst[i]);
  if (item == 2 || item == 4 || item == 8) {
    k->swap(dst, src, size, item);
    for (size_t i = 0; i < size; i++) CHECK(dst[i ^ (item - 1)] == src[i]);
  }
  if (item == 8) {
    k->transpose_bits(dst, src, size);
    for (size_t i = 0; i < size; i++)
      for (size_t bit = 0; bit < 8; bit++)
        CHECK((dst[i - i % 8 + bit] >> i % 8 & 1) == (src[i] >> bit & 1));
  }
  for (size_t i = 0; i < size; i++) dst[i] = src[i % item];
  CHECK(k->is_filled(dst, size, src, item));
  dst[random_below(size)] ^= 0x10;
  CHECK(!k->is_filled(dst, size, src, item));
}

static void check_tile(const kernels *k, int64_t item) {
  int64_t rows = 1 + (int64_t)random_below(40),
          columns = 1 + (int64_t)random_below(300 / item + 20);
  int64_t sources[][2] = {{columns * item, item}, {item, rows * item}, {0, 0}, {item, 0}};
  int64_t *from = sources[random_below(4)];
  tile t = {rows, (columns + 1) * item, from[0], columns, item, from[1], (size_t)item, 0, 0};
  uint8_t *src AUTO_FREE = random_bytes((size_t)(rows * columns * item), 256);
  uint8_t *dst AUTO_FREE = random_bytes((size_t)(rows * t.dst_row), 1);
  k->copy_tile(dst, src, &t);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < t.dst_row; i++)
      CHECK(dst[row * t.dst_row + i] ==
            (i < columns * item ? src[row * t.src_row + i / item * t.src_column + i % item] : 0));
}

int main(void) {
  for (int number = 0; simd_variant(number); number++) {
    const kernels *k = simd_variant(number);
    check_crc32c(k);
    for (size_t item = 1; item <= 17; item++) {
      for (int round = 0; round < 60; round++) {
        check_items(k, item, 1 + random_below(400));
        check_tile(k, (int64_t)item);
      }
    }
    printf("%s ", k->name);
  }
#if defined(__aarch64__) || defined(__x86_64__)
  CHECK(simd_variant(1));
#endif
  return 0;
}
