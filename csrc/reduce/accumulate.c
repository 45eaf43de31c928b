/* Minima, maxima and sums along any axes of a buffer. */
#include "base/simd.h"
#include "extension.h"

#define PASTE(name, variant, type) name##_##variant##_##type
#define JOIN(name, variant, type) PASTE(name, variant, type)

enum {
  LANES = 32, /* the results that a long row of floats is first reduced to */
  ROWS = 4,   /* that are taken at once, so that their results are loaded and stored once */
};

/* The last two axes of a source, of which one is reduced, and the first of their results. */
typedef struct {
  shard_statistic statistic;
  bool skips_nan, keeps_rows;
  size_t rows, columns;
  const void *source;
  void *target;
  double *errors, *counts;
} sheet;

typedef void (*accumulator)(const sheet *self);

/* Knuth's two-sum: it finds exactly what the addition has rounded away, with no branch. */
INLINE void add_exactly(double *sum, double *error, double item) {
  double total = *sum + item, taken = total - *sum;
  *error += (*sum - (total - taken)) + (item - taken);
  *sum = total;
}

#define VARIANT portable
#define TARGET
#include "reduce/accumulate_kernels.h"

/* NEON is part of aarch64's baseline, so there the loops above are vectorised with it already. */
#if defined(__x86_64__)
#define VARIANT avx2
#define TARGET __attribute__((target("avx2")))
#include "reduce/accumulate_kernels.h"
#endif

static accumulator accumulator_for(const shard_accumulation *job) {
  int width = __builtin_ctzll(job->item_size);
#if defined(__x86_64__)
  if (strncmp(simd->name, "avx", 3) == 0) return accumulators_avx2_all[job->number][width];
#endif
  return accumulators_portable_all[job->number][width];
}

static bool is_aligned(const void *buffer, size_t item_size) {
  return buffer && (uintptr_t)buffer % item_size == 0;
}

static size_t result_size(const shard_accumulation *job) {
  return job->statistic <= SHARD_GREATEST ? job->item_size : 8;
}

static shard_status check(const shard_accumulation *job, shard_error *error) {
  size_t size = job->item_size;
  bool is_float = job->number == SHARD_FLOAT, is_real = job->statistic == SHARD_REAL_SUM;
  if ((unsigned)job->statistic > SHARD_REAL_SUM || (unsigned)job->number > SHARD_FLOAT ||
      size < (is_float ? 4 : 1) || size > 8 || (size & (size - 1)) ||
      (is_float ? job->statistic == SHARD_WRAPPING_SUM : job->skips_nan))
    return fail(error, SHARD_INVALID, "there is no such statistic for this type");
  if (!is_aligned(job->source, size) || !is_aligned(job->target, result_size(job)) ||
      (is_real && size == 8 && !is_aligned(job->errors, 8)) ||
      (is_real && job->skips_nan && !is_aligned(job->counts, 8)))
    return fail(error, SHARD_INVALID, "a buffer is missing or not aligned");
  if (job->ndim < 0) return fail(error, SHARD_INVALID, "ndim is negative");
  int64_t bytes = 8;
  for (int d = 0; d < job->ndim; d++) {
    int64_t length = job->shape[d], kept = job->target_shape[d];
    if (length < 1 || (kept != 1 && kept != length) ||
        __builtin_mul_overflow(bytes, length, &bytes))
      return fail(error, SHARD_INVALID, "the shapes do not fit along axis %d", d);
  }
  return SHARD_OK;
}

shard_status shard_accumulate(const shard_accumulation *job, shard_error *error) {
  TRY(check(job, error));
  /* Neighbouring axes that are both reduced or both kept are one. The fastest comes first here.
   * Each has at least two items, so fewer than 64 pass the check. */
  size_t lengths[64] = {1, 1}, sheets = 1;
  bool is_kept[64] = {false};
  int count = 0;
  for (int d = job->ndim - 1; d >= 0; d--) {
    if (job->shape[d] == 1) continue;
    bool keeps = job->target_shape[d] != 1;
    if (!count || is_kept[count - 1] != keeps) is_kept[count] = keeps, lengths[count++] = 1;
    lengths[count - 1] *= (size_t)job->shape[d];
  }
  for (int d = 2; d < count; d++) sheets *= lengths[d];

  accumulator accumulate = accumulator_for(job);
  sheet each = {job->statistic, job->skips_nan, !is_kept[0], .rows = lengths[1],
                .columns = lengths[0]};
  for (size_t number = 0; number < sheets; number++) {
    size_t first = 0, stride = each.keeps_rows ? each.rows : each.columns, rest = number;
    for (int d = 2; d < count; rest /= lengths[d++])
      if (is_kept[d]) first += rest % lengths[d] * stride, stride *= lengths[d];
    each.source = (const char *)job->source + number * each.rows * each.columns * job->item_size;
    each.target = (char *)job->target + first * result_size(job);
    each.errors = job->errors ? job->errors + first : NULL;
    each.counts = job->counts ? job->counts + first : NULL;
    accumulate(&each);
  }
  return SHARD_OK;
}
