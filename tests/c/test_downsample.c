/* Every variant of the downsampling kernels, against plain arithmetic and the portable variant. */
#include <math.h>

#include "base/simd.h"
#include "check.h"

__extension__ typedef __int128 wide;

static wide load_integer(const shard_downsampling *job, const uint8_t *at) {
  uint64_t bits = 0;
  memcpy(&bits, at, job->item_size);
  bool negative = job->number == SHARD_SIGNED && at[job->item_size - 1] & 0x80;
  return (wide)bits - (negative ? (wide)1 << 8 * job->item_size : 0);
}

static int compare(const void *a, const void *b) {
  return (*(const wide *)a > *(const wide *)b) - (*(const wide *)a < *(const wide *)b);
}

static wide reduce(shard_method method, wide *items, int count) {
  if (method == SHARD_STRIDE) return items[0];
  qsort(items, (size_t)count, sizeof *items, compare);
  if (method == SHARD_MIN) return items[0];
  if (method == SHARD_MAX) return items[count - 1];
  if (method == SHARD_MEDIAN) return items[(count - 1) / 2];
  wide best = 0, above = 0;
  for (int start = 0, end, longest = 0; start < count; start = end) {
    for (end = start; end < count && items[end] == items[start]; end++)
      above += items[end] - items[0];
    if (end - start > longest) longest = end - start, best = items[start];
  }
  if (method == SHARD_MODE) return best;
  wide floor = items[0] + above / count, twice_rest = above % count * 2;
  return floor + (twice_rest > count || (twice_rest == count && floor % 2));
}

static void check_integers(const shard_downsampling *job) {
  static wide items[2000];
  const int64_t *shape = job->shape, *by = job->factors;
  for (int64_t y = 0; y * by[0] < shape[0]; y++)
    for (int64_t x = 0; x * by[1] < shape[1]; x++) {
      int count = 0;
      for (int64_t row = y * by[0]; row < MIN((y + 1) * by[0], shape[0]); row++)
        for (int64_t column = x * by[1]; column < MIN((x + 1) * by[1], shape[1]); column++)
          items[count++] =
              load_integer(job, (const uint8_t *)job->source + row * job->source_strides[0] +
                                    column * job->source_strides[1]);
      const uint8_t *found = job->target;
      found += y * job->target_strides[0] + x * job->target_strides[1];
      CHECK(load_integer(job, found) == reduce(job->method, items, count));
    }
}

/* Which NaN a sum of NaNs gives depends on the order of an instruction's operands. */
static bool is_nan(const shard_downsampling *job, const uint8_t *at) {
  if (job->number != SHARD_FLOAT) return false;
  return job->item_size == 4 ? load32(at) << 1 > 0xFFu << 24 : load64(at) << 1 > 0x7FFull << 53;
}

static void try_case(shard_downsampling job, const int64_t *shape, const int64_t *by, bool odd) {
  int64_t item = (int64_t)job.item_size;
  int64_t rows = (shape[0] + by[0] - 1) / by[0], columns = (shape[1] + by[1] - 1) / by[1];
  size_t size = (size_t)(shape[0] * shape[1] * item), out_size = (size_t)(rows * columns * item);
  /* Of the exact size and unaligned, for the sanitizers. */
  uint8_t *source AUTO_FREE = malloc(size + 1), *out AUTO_FREE = malloc(out_size + 1);
  uint8_t *portable AUTO_FREE = malloc(out_size);
  CHECK(source && out && portable);
  uint64_t few[] = {0, ~0ull, 1ull << (8 * item - 1), random_bits(), random_bits()};
  for (size_t at = 0; at < size; at += job.item_size) {
    uint64_t value = random_bits() % 2 ? few[random_bits() % 5] : random_bits();
    memcpy(source + 1 + at, &value, job.item_size);
  }
  job.ndim = 2, job.shape = shape, job.factors = by;
  /* The odd case reads rows backwards, and writes in Fortran order. */
  job.source = source + 1 + (odd ? (shape[1] - 1) * item : 0);
  job.source_strides = (int64_t[]){shape[1] * item, odd ? -item : item};
  job.target = out + 1;
  job.target_strides = (int64_t[]){odd ? item : columns * item, odd ? rows * item : item};
  for (int number = 0; simd_variant(number); number++) {
    simd = simd_variant(number);
    memset(job.target, 0x5A + number, out_size);
    CHECK(shard_downsample(&job, &(shard_options){.threads = 3}, NULL) == SHARD_OK);
    if (number == 0) memcpy(portable, job.target, out_size);
    if (number == 0 && job.number != SHARD_FLOAT) check_integers(&job);
    for (size_t at = 0; at < out_size; at += job.item_size)
      CHECK(!memcmp(portable + at, out + 1 + at, job.item_size) ||
            (is_nan(&job, portable + at) && is_nan(&job, out + 1 + at)));
  }
}

static void test_floats(void) {
  float source[] = {1, NAN, -2, 1}, result = 0;
  const float expected[] = {NAN, 1, 1, -2, 1, 1};
  for (shard_method method = SHARD_MEAN; method <= SHARD_STRIDE; method++) {
    const int64_t four = 4;
    shard_downsampling job = {method, SHARD_FLOAT, 4,     1,       &four,
                              &four,  source,      &four, &result, &four};
    CHECK(shard_downsample(&job, NULL, NULL) == SHARD_OK);
    CHECK(method == SHARD_MEAN ? isnan(result) : result == expected[method]);
  }
}

static void test_refusals(void) {
  uint8_t source[2] = {0}, result;
  const int64_t zero = 0, one = 1, two = 2, huge = INT64_MAX;
  const shard_downsampling good = {0, 0, 1, 1, &two, &two, source, &one, &result, &one};
  shard_downsampling bad[7] = {good, good, good, good, good, good, good};
  bad[0].factors = &zero;
  bad[1].item_size = 3;
  bad[2].number = SHARD_FLOAT;
  bad[3].method = (shard_method)6;
  bad[4].ndim = SHARD_MAX_DIMS + 1;
  bad[5].source = NULL;
  bad[6].source_strides = &huge;
  CHECK(shard_downsample(&good, NULL, NULL) == SHARD_OK);
  for (int i = 0; i < 7; i++)
    CHECK(shard_downsample(&bad[i], NULL, NULL) == (i == 6 ? SHARD_LIMIT : SHARD_INVALID));
  CHECK(shard_downsample(NULL, NULL, NULL) == SHARD_INVALID);
}

int main(void) {
  static const int64_t cases[][4] = {
      {5, 1101, 2, 2},  {7, 100, 3, 5},   {90, 3, 2, 1}, {9, 70, 4, 1},  {17, 33, 16, 16},
      {19, 40, 17, 17}, {41, 70, 40, 33}, {3, 5, 7, 9},  {2, 600, 1, 1}, {74, 32, 2, 2},
      {33, 65, 3, 2},   {80, 66, 40, 33}, {35, 12, 2, 3}};
  shard_downsampling job = {0};
  for (job.number = SHARD_UNSIGNED; job.number <= SHARD_FLOAT; job.number++)
    for (job.item_size = job.number == SHARD_FLOAT ? 4 : 1; job.item_size <= 8; job.item_size *= 2)
      for (job.method = SHARD_MEAN; job.method <= SHARD_STRIDE; job.method++)
        for (size_t i = 0; i < 2 * (sizeof cases / sizeof *cases); i++)
          try_case(job, cases[i / 2], cases[i / 2] + 2, i % 2);
  job = (shard_downsampling){.method = SHARD_MODE, .item_size = 8};
  try_case(job, (int64_t[]){301, 403}, (int64_t[]){2, 2}, false); /* enough for several threads */
  test_floats();
  test_refusals();
  return 0;
}
