/* CRC-32C (Castagnoli). States are polynomials over GF(2), with x^0 in the top bit. */
#include "base/simd.h"

#define POLYNOMIAL 0x82F63B78u
enum { LANE_BYTES = 4096 };

static uint32_t byte_tables[8][256];
static uint32_t skip_one_lane; /* x^(8 * LANE_BYTES) */

static uint32_t times_x(uint32_t a) { return (a >> 1) ^ (-(a & 1) & POLYNOMIAL); }

static uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (int bit = 31; bit >= 0; bit--, b = times_x(b)) product ^= -(a >> bit & 1) & b;
  return product;
}

uint32_t crc32c_skip_zeros(uint32_t state, uint64_t count) {
  for (uint32_t power = 1u << (31 - 8); count; count >>= 1, power = multiply(power, power))
    if (count & 1) state = multiply(state, power);
  return state;
}

__attribute__((constructor)) static void make_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t state = byte;
    for (int table = 0; table < 8; table++) {
      for (int bit = 0; bit < 8; bit++) state = times_x(state);
      byte_tables[table][byte] = state;
    }
  }
  skip_one_lane = crc32c_skip_zeros(1u << 31, LANE_BYTES);
}

uint32_t crc32c_portable(uint32_t state, const uint8_t *data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word = load64(data) ^ state;
    state = 0;
    for (int i = 0; i < 8; i++) state ^= byte_tables[7 - i][word >> 8 * i & 0xFF];
  }
  for (; size; size--) state = (state >> 8) ^ byte_tables[0][(state ^ *data++) & 0xFF];
  return state;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define CRC_WORD(state, word) ((uint32_t)_mm_crc32_u64(state, word))
#elif defined(__aarch64__) && defined(__clang__)
#define HARDWARE __attribute__((target("crc")))
#define CRC_WORD __builtin_arm_crc32cd
#elif defined(__aarch64__)
#define HARDWARE __attribute__((target("+crc")))
#define CRC_WORD __builtin_aarch64_crc32cx
#endif

#ifdef HARDWARE
/* The instruction takes three cycles but can start on each, so three lanes run side by side. */
HARDWARE uint32_t crc32c_hardware(uint32_t state, const uint8_t *data, size_t size) {
  for (; size >= 3 * LANE_BYTES; data += 3 * LANE_BYTES, size -= 3 * LANE_BYTES) {
    uint32_t second = 0, third = 0;
    for (size_t i = 0; i < LANE_BYTES; i += 8) {
      state = CRC_WORD(state, load64(data + i));
      second = CRC_WORD(second, load64(data + LANE_BYTES + i));
      third = CRC_WORD(third, load64(data + 2 * LANE_BYTES + i));
    }
    state = multiply(multiply(state, skip_one_lane) ^ second, skip_one_lane) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) state = CRC_WORD(state, load64(data));
  return crc32c_portable(state, data, size);
}
#endif
