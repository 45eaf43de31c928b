/* The reducers for one width of item. Items become unsigned keys of the same order, so one loop
 * serves every type. A signed item's key is the item plus an even bias, which a mean keeps. */
#define NAME(name) JOIN(name, VARIANT, BITS)
#define LANES (STRIP_BYTES / sizeof(ITEM))
#define SIGN ((ITEM)1 << (BITS - 1))
#define KERNEL static TARGET __attribute__((noinline)) void

INLINE ITEM NAME(load)(const uint8_t *at) {
  ITEM item;
  memcpy(&item, at, sizeof item);
  return item;
}

/* One item of each block. */
KERNEL NAME(gather)(const strip *self, ITEM *restrict keys, const uint8_t *restrict from,
                    size_t count, ITEM bias) {
  int64_t step = self->step;
  if (step == sizeof(ITEM))
    EACH_BLOCK(keys[lane] = NAME(load)(row + i * sizeof(ITEM)) ^ bias);
  else
    EACH_BLOCK(keys[lane] = NAME(load)(row + (int64_t)i * step) ^ bias);
}

#define OF_PAIR(which) (ITEM)(NAME(load)(row + (2 * i + which) * sizeof(ITEM)) ^ bias)

/* Both items of each of adjacent pairs. */
KERNEL NAME(gather_pairs)(const strip *self, ITEM *restrict keys, const uint8_t *restrict from,
                          size_t count, ITEM bias) {
  EACH_BLOCK((keys[lane] = OF_PAIR(0), keys[LANES + lane] = OF_PAIR(1)));
}

KERNEL NAME(add_pairs)(const strip *self, SUM *restrict sums, const uint8_t *restrict from,
                       size_t count, ITEM bias) {
  EACH_BLOCK(sums[lane] += (SUM)OF_PAIR(0) + (SUM)OF_PAIR(1));
}

/* Gathers the next one or two items of each block into rows of LANES keys, and says how many. */
INLINE size_t NAME(next_rows)(const strip *self, cursor *at, size_t count, ITEM bias, ITEM *rows) {
  if (at->paired)
    NAME(gather_pairs)(self, rows, at->item, count, bias);
  else
    NAME(gather)(self, rows, at->item, count, bias);
  cursor_advance(at, &self->block);
  return at->paired ? 2 : 1;
}

KERNEL NAME(mean)(const strip *self, const uint8_t *from, size_t count, ITEM bias,
                  ITEM *restrict out) {
  SUM sums[LANES] = {0};
  uint64_t items = self->block.count;
  CURSOR(at, self, from, sizeof(ITEM));
  for (uint64_t done = 0; done < items; done += at.paired ? 2 : 1) {
    if (at.paired) {
      NAME(add_pairs)(self, sums, at.item, count, bias);
    } else {
      NAME(gather)(self, out, at.item, count, bias);
      for (size_t i = 0; i < count; i++) sums[i] += out[i];
    }
    cursor_advance(&at, &self->block);
  }
  if (items & (items - 1)) {
    for (size_t i = 0; i < count; i++) out[i] = (ITEM)DIVIDE_TO_EVEN(sums[i], (SUM)items);
    return;
  }
  int shift = __builtin_ctzll(items) & 15; /* the mask tells the compiler that narrow lanes do */
  SUM almost_half = (SUM)(items / 2 - 1);
  for (size_t i = 0; i < count; i++)
    out[i] = (ITEM)((SUM)(sums[i] + almost_half + ((sums[i] >> shift) & 1)) >> shift);
}

KERNEL NAME(mean_of_many)(const strip *self, const uint8_t *from, size_t count, ITEM bias,
                          ITEM *restrict out) {
  wide_sum sums[LANES] = {0};
  CURSOR(at, self, from, 0);
  for (uint64_t done = 0; done < self->block.count; done++) {
    NAME(next_rows)(self, &at, count, bias, out);
    for (size_t i = 0; i < count; i++) sums[i] += out[i];
  }
  for (size_t i = 0; i < count; i++) out[i] = (ITEM)DIVIDE_TO_EVEN(sums[i], self->block.count);
}

/* The maximum is the minimum of inverted keys. */
KERNEL NAME(minimum)(const strip *self, const uint8_t *from, size_t count, ITEM bias,
                     ITEM *restrict out) {
  ITEM rows[2 * LANES];
  memset(out, 0xFF, STRIP_BYTES);
  CURSOR(at, self, from, sizeof(ITEM));
  for (uint64_t done = 0; done < self->block.count;) {
    size_t got = NAME(next_rows)(self, &at, count, bias, rows);
    for (const ITEM *row = rows; row < rows + got * LANES; row += LANES)
      for (size_t i = 0; i < count; i++) out[i] = MIN(out[i], row[i]);
    done += got;
  }
}

#ifdef REAL
/* Sums in the order of the source's dimensions, so that no variant rounds differently. */
KERNEL NAME(fold_reals)(const strip *self, const uint8_t *from, size_t count, ITEM *out) {
  shard_method method = self->method;
  REAL totals[LANES];
  union {
    ITEM bits[2 * LANES];
    REAL values[2 * LANES];
  } rows;
  for (size_t i = 0; i < LANES; i++)
    totals[i] = method == SHARD_MEAN ? 0 : method == SHARD_MIN ? INFINITY : -INFINITY;
  CURSOR(at, self, from, sizeof(ITEM));
  for (uint64_t done = 0; done < self->block.count;) {
    size_t got = NAME(next_rows)(self, &at, count, 0, rows.bits);
    for (size_t row = 0; row < got * LANES; row += LANES) {
      if (method == SHARD_MEAN)
        for (size_t i = 0; i < count; i++) totals[i] += rows.values[row + i];
      else if (method == SHARD_MIN)
        for (size_t i = 0; i < count; i++) totals[i] = MIN(rows.values[row + i], totals[i]);
      else
        for (size_t i = 0; i < count; i++) totals[i] = MAX(rows.values[row + i], totals[i]);
    }
    done += got;
  }
  if (method == SHARD_MEAN)
    for (size_t i = 0; i < LANES; i++) totals[i] /= (REAL)self->block.count;
  memcpy(out, totals, sizeof totals);
}

/* Both zeros get one key, and so do all NaNs. */
KERNEL NAME(keys_of_reals)(ITEM *keys, size_t count) {
  const ITEM infinity = NAME(load)((const uint8_t *)&(REAL){INFINITY});
  const ITEM quiet_nan = (infinity | infinity >> 1) & ~SIGN;
  for (size_t i = 0; i < count; i++) {
    ITEM size = keys[i] & ~SIGN;
    keys[i] = size > infinity ? SIGN + quiet_nan : keys[i] & SIGN ? SIGN - size : SIGN + size;
  }
}

INLINE void NAME(reals_of_keys)(ITEM *keys, size_t count) {
  for (size_t i = 0; i < count; i++)
    keys[i] = keys[i] & SIGN ? keys[i] - SIGN : (SIGN - keys[i]) | SIGN;
}
#endif

INLINE void NAME(order_rows)(ITEM *restrict low, ITEM *restrict high) {
  for (size_t i = 0; i < LANES; i++) {
    ITEM a = low[i], b = high[i];
    low[i] = MIN(a, b);
    high[i] = MAX(a, b);
  }
}

/* Sorts every lane by Batcher's merge exchange, which has no branch that depends on the data. */
KERNEL NAME(sort_lanes)(ITEM *rows, size_t count) {
  size_t top = (size_t)1 << (63 - __builtin_clzll(count - 1));
  for (size_t p = top; p; p /= 2)
    for (size_t q = top, r = 0, d = p; d; d = q - p, q /= 2, r = p)
      for (size_t i = 0; i + d < count; i++)
        if ((i & p) == r) NAME(order_rows)(rows + i * LANES, rows + (i + d) * LANES);
}

KERNEL NAME(longest_runs)(const ITEM *rows, size_t count, ITEM *restrict out) {
  TALLY run[LANES] = {0}, longest[LANES] = {0};
  memcpy(out, rows, STRIP_BYTES);
  for (const ITEM *row = rows; row < rows + (count - 1) * LANES; row += LANES)
    for (size_t i = 0; i < LANES; i++) {
      ITEM value = row[LANES + i], best = out[i];
      TALLY length = (TALLY)(run[i] + 1) & -(TALLY)(value == row[i]), record = longest[i];
      run[i] = length;
      out[i] = length > record ? value : best;
      longest[i] = MAX(length, record);
    }
}

/* The same two steps for 2x2 and 2x2x2 blocks, unrolled so that they stay in registers.
 * `median` is a mask, because a branch on it would keep the loop from being vectorised. */
INLINE void NAME(rank_few)(const ITEM *restrict rows, int count, ITEM median, ITEM *restrict out) {
  static const uint8_t network[19][2] = {{0, 1}, {2, 3}, {0, 2}, {1, 3}, {1, 2}, {4, 5}, {6, 7},
                                         {4, 6}, {5, 7}, {5, 6}, {0, 4}, {1, 5}, {2, 6}, {3, 7},
                                         {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
  const int steps = count == 4 ? 5 : 19;
  for (size_t i = 0; i < LANES; i++) {
    ITEM v[8];
#pragma GCC unroll 8
    for (int k = 0; k < count; k++) v[k] = rows[(size_t)k * LANES + i];
#pragma GCC unroll 19
    for (int k = 0; k < steps; k++) {
      ITEM a = v[network[k][0]], b = v[network[k][1]];
      v[network[k][0]] = MIN(a, b);
      v[network[k][1]] = MAX(a, b);
    }
    ITEM best = v[0], run = 0, longest = 0;
#pragma GCC unroll 8
    for (int k = 1; k < count; k++) {
      run = (ITEM)(run + 1) & -(ITEM)(v[k] == v[k - 1]);
      best = run > longest ? v[k] : best;
      longest = MAX(run, longest);
    }
    out[i] = (v[(count - 1) / 2] & median) | (best & ~median);
  }
}

KERNEL NAME(rank_in_lanes)(const strip *self, const uint8_t *from, size_t count, ITEM bias,
                           ITEM *out) {
  ITEM *rows = self->scratch;
  size_t items = self->block.count;
  if (count < LANES) memset(rows, 0, items * STRIP_BYTES);
  CURSOR(at, self, from, sizeof(ITEM));
  for (size_t done = 0; done < items;)
    done += NAME(next_rows)(self, &at, count, bias, rows + done * LANES);
#ifdef REAL
  if (self->number == SHARD_FLOAT) NAME(keys_of_reals)(rows, items * LANES);
#endif
  if (items == 8 || items == 4) {
    if (items == 8) NAME(rank_few)(rows, 8, -(ITEM)(self->method == SHARD_MEDIAN), out);
    if (items == 4) NAME(rank_few)(rows, 4, -(ITEM)(self->method == SHARD_MEDIAN), out);
    return;
  }
  /* Labels are mostly constant, and then every row equals the next. */
  bool constant = !memcmp(rows, rows + LANES, (items - 1) * STRIP_BYTES);
  if (!constant) NAME(sort_lanes)(rows, items);
  if (constant || self->method == SHARD_MEDIAN)
    memcpy(out, rows + (items - 1) / 2 * LANES, STRIP_BYTES);
  else
    NAME(longest_runs)(rows, items, out);
}

static int NAME(compare)(const void *a, const void *b) {
  return (*(const ITEM *)a > *(const ITEM *)b) - (*(const ITEM *)a < *(const ITEM *)b);
}

static ITEM NAME(rank_one)(const strip *self, const uint8_t *from, ITEM bias) {
  ITEM *keys = self->scratch;
  size_t items = self->block.count;
  CURSOR(at, self, from, 0);
  for (size_t i = 0; i < items; i++, cursor_advance(&at, &self->block))
    keys[i] = NAME(load)(at.item) ^ bias;
#ifdef REAL
  if (self->number == SHARD_FLOAT) NAME(keys_of_reals)(keys, items);
#endif
  qsort(keys, items, sizeof *keys, NAME(compare));
  if (self->method == SHARD_MEDIAN) return keys[(items - 1) / 2];
  size_t best = 0;
  for (size_t i = 1, longest = 1; i < items; i++)
    if (keys[i] == keys[i - longest]) best = i, longest++;
  return keys[best];
}

KERNEL NAME(reduce)(const strip *self, const uint8_t *from, size_t count, uint8_t *to) {
  _Alignas(64) ITEM out[LANES];
  shard_method method = self->method;
  uint64_t items = self->block.count;
  ITEM bias = self->number == SHARD_SIGNED ? SIGN : 0;
  if (method == SHARD_STRIDE || (items == 1 && self->number != SHARD_FLOAT)) {
    NAME(gather)(self, out, from, count, bias);
  } else if (method == SHARD_MEDIAN || method == SHARD_MODE) {
    if (items <= MAX_NETWORK)
      NAME(rank_in_lanes)(self, from, count, bias, out);
    else
      for (size_t i = 0; i < count; i++)
        out[i] = NAME(rank_one)(self, from + (int64_t)i * self->step, bias);
#ifdef REAL
    if (self->number == SHARD_FLOAT) NAME(reals_of_keys)(out, count);
  } else if (self->number == SHARD_FLOAT) {
    NAME(fold_reals)(self, from, count, out);
#endif
  } else if (method == SHARD_MEAN) {
    (items <= MAX_SUMMED ? NAME(mean) : NAME(mean_of_many))(self, from, count, bias, out);
  } else {
    bias = method == SHARD_MAX ? (ITEM)~bias : bias;
    NAME(minimum)(self, from, count, bias, out);
  }
  for (size_t i = 0; bias && i < count; i++) out[i] ^= bias;
  memcpy(to, out, count * sizeof(ITEM));
}

#undef NAME
#undef OF_PAIR
#undef LANES
#undef SIGN
#undef KERNEL
#undef BITS
#undef ITEM
#undef SUM
#undef TALLY
#undef REAL
