/* Included once for each instruction set and ITEM. The loops have no branches once `statistic` and
 * `skips_nan` are constants, so compilers vectorise them. */
#define OWN(name) JOIN(name, VARIANT, ITEM)

#ifdef FLOAT_BITS
#define IS_FLOAT true
#define IS_NAN(item) ((item) != (item))

/* With a mask, since compilers turn `?:` ahead of an addition into a branch. */
TARGET INLINE ITEM OWN(zero_if_nan)(ITEM value, ITEM item) {
  FLOAT_BITS bits;
  memcpy(&bits, &value, sizeof bits);
  bits &= -(FLOAT_BITS)!IS_NAN(item);
  memcpy(&value, &bits, sizeof bits);
  return value;
}
#else
#define IS_FLOAT false
#define IS_NAN(item) false
TARGET INLINE ITEM OWN(zero_if_nan)(ITEM value, ITEM item) { return (void)item, value; }
#endif

/* Takes item `i` into result `i * step`, where `step` is 0 or 1, and so for each of `rows` rows
 * that lie `stride` items apart. */
TARGET INLINE void OWN(take)(shard_statistic statistic, bool skips_nan, const ITEM *restrict items,
                             size_t count, size_t step, size_t rows, size_t stride,
                             void *restrict target, double *restrict errors,
                             double *restrict counts) {
#pragma GCC unroll 1
  for (size_t i = 0; i < count; i++) {
#pragma GCC unroll 4
    for (size_t row = 0, at = i * step; row < rows; row++) {
      ITEM item = items[row * stride + i];
      if (statistic == SHARD_WRAPPING_SUM) {
        ((uint64_t *)target)[at] += (uint64_t)item;
      } else if (statistic == SHARD_REAL_SUM) {
        if (skips_nan) counts[at] += OWN(zero_if_nan)(1, item), item = OWN(zero_if_nan)(item, item);
        if (sizeof item == 8)
          add_exactly((double *)target + at, errors + at, (double)item);
        else
          ((double *)target)[at] += sizeof item < 4 ? (double)(int32_t)item : (double)item;
      } else {
        ITEM best = ((ITEM *)target)[at];
        ITEM better = (statistic == SHARD_LEAST ? item < best : item > best) ? item : best;
        ((ITEM *)target)[at] = IS_NAN(skips_nan ? best : item) ? item : better;
      }
    }
  }
}

/* Likewise, into the sheet's results from `first` on. */
TARGET INLINE void OWN(take_at)(shard_statistic statistic, bool skips_nan, const sheet *self,
                                const ITEM *items, size_t count, size_t step, size_t rows,
                                size_t first) {
  bool is_real = statistic == SHARD_REAL_SUM;
  void *target = (char *)self->target + first * (statistic <= SHARD_GREATEST ? sizeof(ITEM) : 8);
  double *errors = is_real && sizeof(ITEM) == 8 ? self->errors + first : NULL;
  double *counts = is_real && skips_nan ? self->counts + first : NULL;
  OWN(take)(statistic, skips_nan, items, count, step, rows, self->columns, target, errors, counts);
}

/* A compiler may not reorder arithmetic on floats, so here each lane gets a result of its own.
 * `count` is a multiple of LANES. */
TARGET INLINE void OWN(take_in_lanes)(shard_statistic statistic, bool skips_nan, const sheet *self,
                                      const ITEM *items, size_t count, size_t row) {
  if (statistic != SHARD_REAL_SUM) {
    ITEM best[LANES];
    memcpy(best, items, sizeof best);
    for (size_t done = LANES; done < count; done += LANES)
      OWN(take)(statistic, skips_nan, items + done, LANES, 1, 1, 0, best, NULL, NULL);
    OWN(take)(statistic, skips_nan, best + LANES / 4, LANES / 4, 1, 3, LANES / 4, best, NULL, NULL);
    OWN(take_at)(statistic, skips_nan, self, best, LANES / 4, 0, 1, row);
    return;
  }
  double sums[LANES] = {0}, errors[LANES] = {0}, counts[LANES] = {0};
  for (size_t done = 0; done < count; done += LANES)
    OWN(take)(statistic, skips_nan, items + done, LANES, 1, 1, 0, sums, errors, counts);
  double sum = ((double *)self->target)[row], error = 0, present = 0;
  for (size_t lane = 0; lane < LANES; lane++) {
    if (sizeof(ITEM) == 8)
      add_exactly(&sum, &error, sums[lane]), error += errors[lane];
    else
      sum += sums[lane];
    present += counts[lane];
  }
  ((double *)self->target)[row] = sum;
  if (sizeof(ITEM) == 8) self->errors[row] += error;
  if (skips_nan) self->counts[row] += present;
}

TARGET INLINE void OWN(take_row)(shard_statistic statistic, bool skips_nan, const sheet *self,
                                 const ITEM *items, size_t row) {
  size_t count = self->columns, done = 0;
  bool is_real = statistic == SHARD_REAL_SUM;
  if (is_real && !IS_FLOAT && sizeof(ITEM) < 8) { /* so few that they cannot wrap around */
    for (size_t part; (part = MIN(count - done, (size_t)1 << 20)); done += part) {
      uint64_t sum = 0;
      OWN(take)(SHARD_WRAPPING_SUM, false, items + done, part, 0, 1, 0, &sum, NULL, NULL);
      ((double *)self->target)[row] += (double)(int64_t)sum;
    }
    return;
  }
  if ((is_real || IS_FLOAT) && count >= (is_real ? 2 : 1) * LANES)
    OWN(take_in_lanes)(statistic, skips_nan, self, items, done = count / LANES * LANES, row);
  OWN(take_at)(statistic, skips_nan, self, items + done, count - done, 0, 1, row);
}

TARGET INLINE void OWN(take_sheet)(shard_statistic statistic, bool skips_nan, const sheet *given) {
  const sheet self = *given; /* which no store to the target can change */
  const ITEM *items = self.source;
  size_t row = 0, columns = self.columns;
  if (self.keeps_rows) {
    for (; row < self.rows; row++)
      OWN(take_row)(statistic, skips_nan, &self, items + row * columns, row);
    return;
  }
  for (; row + ROWS <= self.rows; row += ROWS)
    OWN(take_at)(statistic, skips_nan, &self, items + row * columns, columns, 1, ROWS, 0);
  for (; row < self.rows; row++)
    OWN(take_at)(statistic, skips_nan, &self, items + row * columns, columns, 1, 1, 0);
}

#define CASE(wanted, skips)                                      \
  if (self->statistic == (wanted) && self->skips_nan == (skips)) \
  OWN(take_sheet)(wanted, skips, self)

TARGET static void OWN(accumulate)(const sheet *self) {
  CASE(SHARD_LEAST, false);
  CASE(SHARD_GREATEST, false);
  CASE(SHARD_REAL_SUM, false);
#ifdef FLOAT_BITS
  CASE(SHARD_LEAST, true);
  CASE(SHARD_GREATEST, true);
  CASE(SHARD_REAL_SUM, true);
#else
  CASE(SHARD_WRAPPING_SUM, false);
#endif
}

#undef CASE
#undef IS_NAN
#undef IS_FLOAT
#undef FLOAT_BITS
#undef ITEM
#undef OWN
