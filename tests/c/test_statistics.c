/* Every variant of the statistics' kernels, against one item at a time and the portable variant. */
#include <math.h>

#include "base/simd.h"
#include "check.h"
#include "extension.h"

enum { NDIM = 4 };

typedef struct {
  uint8_t *target;
  double *errors, *counts;
} results;

static size_t product(const int64_t *shape) {
  size_t count = 1;
  for (int d = 0; d < NDIM; d++) count *= (size_t)shape[d];
  return count;
}

static uint64_t widened(const shard_accumulation *job, const void *items, size_t i) {
  uint64_t bits = 0, sign = (uint64_t)1 << (8 * job->item_size - 1);
  memcpy(&bits, (const uint8_t *)items + i * job->item_size, job->item_size);
  return job->number == SHARD_SIGNED ? (bits ^ sign) - sign : bits;
}

static long double value(const shard_accumulation *job, const void *items, size_t i) {
  if (job->number == SHARD_UNSIGNED) return widened(job, items, i);
  if (job->number == SHARD_SIGNED) return (int64_t)widened(job, items, i);
  return job->item_size == 4 ? ((const float *)items)[i] : ((const double *)items)[i];
}

static size_t result_of(const shard_accumulation *job, size_t item) {
  size_t at = 0, stride = 1;
  for (int d = NDIM - 1; d >= 0; item /= (size_t)job->shape[d--]) {
    at += item % (size_t)job->shape[d] % (size_t)job->target_shape[d] * stride;
    stride *= (size_t)job->target_shape[d];
  }
  return at;
}

static results run(shard_accumulation job) {
  size_t count = product(job.target_shape), size = job.item_size;
  bool is_sum = job.statistic > SHARD_GREATEST;
  results found = {calloc(count, is_sum ? 8 : size), calloc(count, 8), calloc(count, 8)};
  for (size_t i = 0; !is_sum && i < product(job.shape); i++)
    memcpy(found.target + result_of(&job, i) * size, (const uint8_t *)job.source + i * size, size);
  job.target = found.target, job.errors = found.errors, job.counts = found.counts;
  CHECK(shard_accumulate(&job, NULL) == SHARD_OK);
  return found;
}

static void release(results each) { free(each.target), free(each.errors), free(each.counts); }

static bool same(long double a, long double b) { return a == b || (isnan(a) && isnan(b)); }

static void check_results(const shard_accumulation *job, results found, results portable) {
  size_t count = product(job->target_shape);
  struct {
    long double best, sum, magnitude;
    uint64_t wrapped, count;
  } *all = calloc(count, sizeof *all), *own;
  for (size_t i = 0; i < product(job->shape); i++) {
    long double item = value(job, job->source, i);
    if (job->skips_nan && isnan(item)) continue;
    own = all + result_of(job, i);
    bool wins = job->statistic == SHARD_LEAST ? item < own->best : item > own->best;
    if (!own->count++ || wins || isnan(item)) own->best = item;
    own->sum += item, own->magnitude += fabsl(item), own->wrapped += widened(job, job->source, i);
  }
  for (size_t i = 0; i < count; i++) {
    own = all + i;
    if (job->statistic <= SHARD_GREATEST) {
      CHECK(same(value(job, found.target, i), own->count ? own->best : NAN));
    } else if (job->statistic == SHARD_WRAPPING_SUM) {
      CHECK(((uint64_t *)found.target)[i] == own->wrapped);
    } else {
      double sum = ((double *)found.target)[i] + found.errors[i];
      CHECK(same(sum, own->sum) || fabsl(sum - own->sum) <= own->magnitude * 1e-14);
      CHECK(same(sum, ((double *)portable.target)[i] + portable.errors[i]));
      CHECK(found.counts[i] == (job->skips_nan ? (double)own->count : 0));
    }
  }
  free(all);
}

static void try_case(shard_accumulation job, const int64_t *shape, int reduced) {
  int64_t target_shape[NDIM];
  for (int d = 0; d < NDIM; d++) target_shape[d] = reduced >> d & 1 ? 1 : shape[d];
  size_t count = product(shape);
  void *source = random_bytes(count * job.item_size, 256);
  uint64_t rarity = random_below(2) ? 2 : 2 * count;
  for (size_t i = 0; job.number == SHARD_FLOAT && i < count; i++) {
    double item = random_below(rarity) ? (double)(int32_t)random_bits() / 777 : NAN;
    if (job.item_size == 4) ((float *)source)[i] = (float)item;
    if (job.item_size == 8) ((double *)source)[i] = item;
  }
  job.ndim = NDIM, job.shape = shape, job.target_shape = target_shape, job.source = source;
  simd = simd_variant(0);
  results portable = run(job);
  for (int number = 0; simd_variant(number); number++) {
    simd = simd_variant(number);
    results found = run(job);
    check_results(&job, found, portable);
    release(found);
  }
  release(portable), free(source);
}

static void test_rounding_is_kept(void) {
  double items[201] = {1e30};
  for (int i = 1; i < 200; i++) items[i] = 1;
  items[200] = -1e30;
  double sum = 0, error = 0;
  shard_accumulation job = {SHARD_REAL_SUM, SHARD_FLOAT, 8,    false,  1,   (int64_t[]){201},
                            (int64_t[]){1}, items,       &sum, &error, NULL};
  CHECK(shard_accumulate(&job, NULL) == SHARD_OK && sum + error == 199);

  shard_accumulation bad[] = {job, job, job, job, job, job};
  bad[0].errors = NULL;
  bad[1].skips_nan = true;
  bad[2].item_size = 2;
  bad[3].statistic = SHARD_WRAPPING_SUM;
  bad[4].target_shape = (int64_t[]){2};
  bad[5].source = (char *)items + 1;
  for (int i = 0; i < 6; i++) CHECK(shard_accumulate(&bad[i], NULL) == SHARD_INVALID);
}

static void try_repeats(size_t size, size_t count, uint64_t patterns, uint64_t run) {
  shard_accumulation type = {.item_size = size};
  uint8_t *items = allocate(count, size), *seen = calloc(patterns, 1);
  uint64_t pattern = 0;
  for (size_t i = 0; i < count; i++) {
    if (!i || !random_below(run)) pattern = random_below(patterns);
    memcpy(items + i * size, &pattern, size);
    seen[pattern] = 1;
  }
  size_t kept = count;
  CHECK(shard_drop_repeats(items, &kept, size, NULL) == SHARD_OK && kept <= count);
  CHECK(patterns > 200 || kept <= patterns + count / 10);
  for (size_t i = 0; i < kept; i++) {
    pattern = widened(&type, items, i);
    CHECK(pattern < patterns && seen[pattern]);
    seen[pattern] = 2;
  }
  CHECK(!memchr(seen, 1, patterns));
  free(items), free(seen);
}

int main(void) {
  static const int64_t shapes[][NDIM] = {
      {1, 1, 1, 1}, {3, 2, 4, 5}, {2, 1, 3, 97}, {2, 1, 1, 1100}};
  shard_accumulation job = {0};
  for (job.number = SHARD_UNSIGNED; job.number <= SHARD_FLOAT; job.number++) {
    bool is_float = job.number == SHARD_FLOAT;
    for (job.item_size = is_float ? 4 : 1; job.item_size <= 8; job.item_size *= 2)
      for (job.statistic = SHARD_LEAST; job.statistic <= SHARD_REAL_SUM; job.statistic++)
        for (int i = 0; i < (is_float ? 128 : 64); i++) {
          job.skips_nan = i >= 64;
          if (!is_float || job.statistic != SHARD_WRAPPING_SUM)
            try_case(job, shapes[i / 16 % 4], i % 16);
        }
  }
  test_rounding_is_kept();
  for (size_t size = 1; size <= 8; size *= 2)
    for (size_t count = 0; count < 200000; count = 3 * count + 1)
      for (uint64_t run = 1; run < 1000; run *= 9) {
        try_repeats(size, count, 200, run);
        try_repeats(size, count, size <= 2 ? 1u << 8 * size : 300000, run);
      }
  CHECK(shard_drop_repeats(&job, &(size_t){2}, 3, NULL) == SHARD_INVALID);
  return 0;
}
