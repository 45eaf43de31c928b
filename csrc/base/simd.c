#include "base/simd.h"

#include "extension.h"

#define VARIANT portable
#define TARGET
#define VECTORS 0
#define CRC32C crc32c_portable
#include "base/simd_kernels.h"

#if defined(__x86_64__)
#include <emmintrin.h>

typedef __m128i vec;
INLINE vec vec_load(const uint8_t *at) { return _mm_loadu_si128((const vec *)at); }
INLINE void vec_store(uint8_t *at, vec value) { _mm_storeu_si128((vec *)at, value); }
#define ZIP(bits, a, b, low, high) \
  (low = _mm_unpacklo_epi##bits(a, b), high = _mm_unpackhi_epi##bits(a, b))
#define HAVE_VECTORS

#elif defined(__aarch64__)
#include <arm_neon.h>

typedef uint8x16_t vec;
INLINE vec vec_load(const uint8_t *at) { return vld1q_u8(at); }
INLINE void vec_store(uint8_t *at, vec value) { vst1q_u8(at, value); }
typedef uint8x16_t lanes8;
typedef uint16x8_t lanes16;
typedef uint32x4_t lanes32;
typedef uint64x2_t lanes64;
#define ZIP(bits, a, b, low, high)                            \
  (low = (vec)vzip1q_u##bits((lanes##bits)a, (lanes##bits)b), \
   high = (vec)vzip2q_u##bits((lanes##bits)a, (lanes##bits)b))
#define HAVE_VECTORS
#endif

#ifdef HAVE_VECTORS
/* Interleaves the first half of `count` vectors with the second, `rounds` times. A round rotates
 * the bits of each item's position by one, which is all that a transposition or a shuffle is. */
INLINE void zip_rounds(vec *v, int count, size_t item, int rounds) {
#pragma GCC unroll 4
  for (int round = 0; round < rounds; round++) {
    vec out[16];
#pragma GCC unroll 8
    for (int i = 0; i < count / 2; i++) {
      vec a = v[i], b = v[i + count / 2];
      if (item == 1) ZIP(8, a, b, out[2 * i], out[2 * i + 1]);
      if (item == 2) ZIP(16, a, b, out[2 * i], out[2 * i + 1]);
      if (item == 4) ZIP(32, a, b, out[2 * i], out[2 * i + 1]);
      if (item == 8) ZIP(64, a, b, out[2 * i], out[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) v[i] = out[i];
  }
}

/* Loads `count` vectors, zips them and stores them. */
INLINE void zip_block(uint8_t *dst, int64_t dst_stride, const uint8_t *src, int64_t src_stride,
                      int count, size_t item, int rounds) {
  vec v[16];
#pragma GCC unroll 16
  for (int i = 0; i < count; i++) v[i] = vec_load(src + i * src_stride);
  zip_rounds(v, count, item, rounds);
#pragma GCC unroll 16
  for (int i = 0; i < count; i++) vec_store(dst + i * dst_stride, v[i]);
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

#define VARIANT sse42
#define TARGET __attribute__((target("sse4.2")))
#define VECTORS 1
#define CRC32C crc32c_hardware
#include "base/simd_kernels.h"

#define VARIANT avx2
#define TARGET __attribute__((target("avx2")))
#define VECTORS 1
#define CRC32C crc32c_hardware
#include "base/simd_kernels.h"

/* Only the reducers gain from AVX-512, so the rest is AVX2's. */
static kernels kernels_avx512;

/* The number of the best variant. It asks the processor itself, since zig's __builtin_cpu_supports
 * always says no. VBMI marks the processors that do not lower their clock for AVX-512. */
static int best_variant(void) {
  enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xE6 }; /* the registers that the system keeps */
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512VL | bit_AVX512DQ;
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_SSE4_2)) return 0;
  if (!(c & bit_OSXSAVE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 1;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!(b & bit_AVX2) || (saved & SAVES_AVX) != SAVES_AVX) return 1;
  bool has_avx512 = (b & avx512) == avx512 && (saved & SAVES_AVX512) == SAVES_AVX512;
  return has_avx512 && (c & bit_AVX512VBMI) ? 3 : 2;
}

#elif defined(__aarch64__)
#define VARIANT neon
#define TARGET
#define VECTORS 1
#define CRC32C crc32c_hardware
#include "base/simd_kernels.h"
#endif

const kernels *simd = &kernels_portable;

const kernels *simd_variant(int number) {
  if (number == 0) return &kernels_portable;
#if defined(__x86_64__)
  static const kernels *const variants[] = {&kernels_sse42, &kernels_avx2, &kernels_avx512};
  if (number > 0 && number <= best_variant()) return variants[number - 1];
#elif defined(__aarch64__)
  if (number == 1 && os_has_arm_crc32()) return &kernels_neon;
#endif
  return NULL;
}

const char *shard_simd_name(void) { return simd->name; }

__attribute__((constructor)) static void choose_variant(void) {
#if defined(__x86_64__)
  kernels_avx512 = kernels_avx2;
  kernels_avx512.name = "avx512";
#endif
  const char *wanted = getenv("SHARD_SIMD");
  for (int number = 0; simd_variant(number); number++) {
    simd = simd_variant(number);
    if (wanted && strcmp(wanted, simd->name) == 0) break;
  }
}
