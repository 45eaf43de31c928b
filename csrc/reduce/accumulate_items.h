/* Included once for each instruction set and ITEM. The loops have no branches once `statistic` and
 * `skips_nan` are constants, so compilers vectorise them. */
#define OWN(name) JOIN(name, VARIANT, ITEM)

#ifdef IS_FLOAT
#define IS_NAN(item) ((item) != (item))
#define IN_ANY_ORDER(statistic) false
#else
#define IS_NAN(item) false
#define IN_ANY_ORDER(statistic) ((statistic) != SHARD_REAL_SUM)
#endif

/* Takes item `i` into result `i * step`, where `step` is 0 or 1. */
TARGET INLINE void OWN(take)(shard_statistic statistic, bool skips_nan, const ITEM *restrict items,
                             size_t count, size_t step, void *restrict target,
                             double *restrict errors, double *restrict counts) {
  for (size_t i = 0, at = 0; i < count; i++, at += step) {
    ITEM item = items[i];
    if (statistic == SHARD_WRAPPING_SUM) {
      ((uint64_t *)target)[at] += (uint64_t)item;
    } else if (statistic == SHARD_REAL_SUM) {
      if (skips_nan) {
        counts[at] += IS_NAN(item) ? 0.0 : 1.0;
        item = IS_NAN(item) ? 0 : item;
      }
      if (sizeof item == 8)
        add_exactly((double *)target + at, errors + at, (double)item);
      else
        ((double *)target)[at] += (double)item;
    } else {
      ITEM best = ((ITEM *)target)[at];
      ITEM better = (statistic == SHARD_LEAST ? item < best : item > best) ? item : best;
      ((ITEM *)target)[at] = IS_NAN(skips_nan ? best : item) ? item : better;
    }
  }
}

/* Takes `count` items into the results from `first` on. */
TARGET INLINE void OWN(take_at)(shard_statistic statistic, bool skips_nan, const sheet *self,
                                const ITEM *items, size_t count, size_t step, size_t first) {
  bool is_real = statistic == SHARD_REAL_SUM;
  size_t size = statistic <= SHARD_GREATEST ? sizeof(ITEM) : 8;
  OWN(take)(statistic, skips_nan, items, count, step, (char *)self->target + first * size,
            is_real && sizeof(ITEM) == 8 ? self->errors + first : NULL,
            is_real && skips_nan ? self->counts + first : NULL);
}

/* A compiler may not reorder arithmetic on floats, so here each lane gets a result of its own.
 * `count` is a multiple of LANES. */
TARGET INLINE void OWN(take_in_lanes)(shard_statistic statistic, bool skips_nan, const sheet *self,
                                      const ITEM *items, size_t count, size_t row) {
  if (statistic != SHARD_REAL_SUM) {
    ITEM best[LANES];
    memcpy(best, items, sizeof best);
    for (size_t done = LANES; done < count; done += LANES)
      OWN(take)(statistic, skips_nan, items + done, LANES, 1, best, NULL, NULL);
    OWN(take)(statistic, skips_nan, best + LANES / 2, LANES / 2, 1, best, NULL, NULL);
    OWN(take)(statistic, skips_nan, best + LANES / 4, LANES / 4, 1, best, NULL, NULL);
    OWN(take_at)(statistic, skips_nan, self, best, LANES / 4, 0, row);
    return;
  }
  double sums[LANES] = {0}, errors[LANES] = {0}, counts[LANES] = {0};
  for (size_t done = 0; done < count; done += LANES)
    OWN(take)(statistic, skips_nan, items + done, LANES, 1, sums, errors, counts);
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

TARGET INLINE void OWN(take_sheet)(shard_statistic statistic, bool skips_nan, const sheet *given) {
  const sheet self = *given; /* which no store to the target can change */
  const ITEM *items = self.source;
  if (self.keeps_rows) {
    bool has_lanes = !IN_ANY_ORDER(statistic) && self.columns >= 2 * LANES;
    size_t most = has_lanes ? self.columns / LANES * LANES : 0;
    for (size_t row = 0; row < self.rows; row++, items += self.columns) {
      if (has_lanes) OWN(take_in_lanes)(statistic, skips_nan, &self, items, most, row);
      OWN(take_at)(statistic, skips_nan, &self, items + most, self.columns - most, 0, row);
    }
    return;
  }
  for (size_t first = 0; first < self.columns; first += COLUMNS) {
    size_t count = MIN(self.columns - first, (size_t)COLUMNS);
    for (size_t row = 0; row < self.rows; row++)
      OWN(take_at)(statistic, skips_nan, &self, items + row * self.columns + first, count, 1,
                   first);
  }
}

#define CASE(wanted, skips)                                      \
  if (self->statistic == (wanted) && self->skips_nan == (skips)) \
  OWN(take_sheet)(wanted, skips, self)

TARGET static void OWN(accumulate)(const sheet *self) {
  CASE(SHARD_LEAST, false);
  CASE(SHARD_GREATEST, false);
  CASE(SHARD_REAL_SUM, false);
#ifdef IS_FLOAT
  CASE(SHARD_LEAST, true);
  CASE(SHARD_GREATEST, true);
  CASE(SHARD_REAL_SUM, true);
#else
  CASE(SHARD_WRAPPING_SUM, false);
#endif
}

#undef CASE
#undef IN_ANY_ORDER
#undef IS_NAN
#undef IS_FLOAT
#undef ITEM
#undef OWN
