/* One variant of the kernels. simd.c includes this once for each, with VARIANT, TARGET, VECTORS
 * and CRC32C defined. Helpers are inlined with constant sizes, so that they vectorise. */

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define QUOTE_(a) #a
#define QUOTE(a) QUOTE_(a)
#define NAMED(name) JOIN(name, VARIANT)

/* Rows of `size` bytes, where move <= size <= 2 * move, as two moves that may overlap. */
TARGET INLINE void NAMED(copy_short_rows)(uint8_t *dst, const uint8_t *src, tile t, size_t size,
                                          size_t move) {
  /* No processor foresees short rows that lie far apart, so the next tile's are prefetched. */
  bool scatters = llabs(t.dst_row) >= llabs(t.src_row);
  for (int64_t row = 0; row < t.rows; row++, dst += t.dst_row, src += t.src_row) {
    uintptr_t next =
        scatters ? (uintptr_t)dst + (uintptr_t)t.dst_next : (uintptr_t)src + (uintptr_t)t.src_next;
    for (size_t at = 0; move >= 32 && at < size + 63; at += 64)
      __builtin_prefetch((void *)(next + MIN(at, size - 1)), 0, 2);
    memcpy(dst, src, move);
    if (size != move) memcpy(dst + size - move, src + size - move, move);
  }
}

TARGET static void NAMED(copy_rows)(uint8_t *dst, const uint8_t *src, tile t) {
  size_t size = (size_t)t.columns * t.item;
  if (size > 256) {
    for (int64_t row = 0; row < t.rows; row++)
      memcpy(dst + row * t.dst_row, src + row * t.src_row, size);
  } else if (size >= 128) {
    NAMED(copy_short_rows)(dst, src, t, size, 128);
  } else if (size >= 64) {
    NAMED(copy_short_rows)(dst, src, t, size, 64);
  } else if (size >= 32) {
    NAMED(copy_short_rows)(dst, src, t, size, 32);
  } else if (size >= 16) {
    NAMED(copy_short_rows)(dst, src, t, size, 16);
  } else if (size >= 8) {
    NAMED(copy_short_rows)(dst, src, t, size, 8);
  } else if (size >= 4) {
    NAMED(copy_short_rows)(dst, src, t, size, 4);
  } else if (size >= 2) {
    NAMED(copy_short_rows)(dst, src, t, size, 2);
  } else {
    NAMED(copy_short_rows)(dst, src, t, 1, 1);
  }
}

TARGET INLINE void NAMED(copy_items)(uint8_t *restrict dst, const uint8_t *restrict src, tile t,
                                     size_t item) {
  for (int64_t row = 0; row < t.rows; row++, dst += t.dst_row, src += t.src_row) {
    if (t.src_column == 0 && t.dst_column == (int64_t)item) {
      for (int64_t i = 0; i < t.columns; i++) memcpy(dst + i * (int64_t)item, src, item);
    } else if (llabs(t.src_column) >= 64) {
      /* Each item has a cache line to itself, as in a side plane, so later rows are asked for. */
      uintptr_t ahead = (uintptr_t)src + 4 * (uintptr_t)t.src_row;
      for (int64_t i = 0; i < t.columns; i++) {
        __builtin_prefetch((void *)(ahead + (uintptr_t)(i * t.src_column)), 0, 2);
        memcpy(dst + i * t.dst_column, src + i * t.src_column, item);
      }
    } else {
      for (int64_t i = 0; i < t.columns; i++)
        memcpy(dst + i * t.dst_column, src + i * t.src_column, item);
    }
  }
}

TARGET INLINE void NAMED(copy_strided)(uint8_t *dst, const uint8_t *src, tile t, size_t item) {
#if VECTORS
  if (t.dst_column == (int64_t)item && t.src_row == (int64_t)item) {
    int side = (int)(16 / item);
    int64_t rows = t.rows / side * side, columns = t.columns / side * side;
    for (int64_t row = 0; row < rows; row += side)
      for (int64_t column = 0; column < columns; column += side)
        zip_block(dst + row * t.dst_row + column * t.dst_column, t.dst_row,
                  src + row * t.src_row + column * t.src_column, t.src_column, side, item,
                  __builtin_ctz((unsigned)side));
    tile right = t;
    right.rows = rows;
    right.columns -= columns;
    if (right.columns)
      NAMED(copy_items)(dst + columns * t.dst_column, src + columns * t.src_column, right, item);
    dst += rows * t.dst_row;
    src += rows * t.src_row;
    t.rows -= rows;
  }
#endif
  NAMED(copy_items)(dst, src, t, item);
}

TARGET static void NAMED(copy_tile)(uint8_t *dst, const uint8_t *src, const tile *t) {
  if (t->dst_column == (int64_t)t->item && t->src_column == (int64_t)t->item)
    NAMED(copy_rows)(dst, src, *t);
  else if (t->item == 1)
    NAMED(copy_strided)(dst, src, *t, 1);
  else if (t->item == 2)
    NAMED(copy_strided)(dst, src, *t, 2);
  else if (t->item == 4)
    NAMED(copy_strided)(dst, src, *t, 4);
  else if (t->item == 8)
    NAMED(copy_strided)(dst, src, *t, 8);
  else
    NAMED(copy_items)(dst, src, *t, t->item);
}

TARGET static void NAMED(swap)(uint8_t *dst, const uint8_t *src, size_t size, size_t word) {
  if (dst != src) memcpy(dst, src, size);
  if (word == 2) {
    for (size_t i = 0; i < size / 2; i++) {
      uint16_t value;
      memcpy(&value, dst + 2 * i, 2);
      value = __builtin_bswap16(value);
      memcpy(dst + 2 * i, &value, 2);
    }
  } else if (word == 4) {
    for (size_t i = 0; i < size / 4; i++)
      store32(dst + 4 * i, __builtin_bswap32(load32(dst + 4 * i)));
  } else {
    for (size_t i = 0; i < size / 8; i++)
      store64(dst + 8 * i, __builtin_bswap64(load64(dst + 8 * i)));
  }
}

TARGET static size_t NAMED(run_length)(const int64_t *numbers, size_t count) {
  enum { BLOCK = 128 };
  uint64_t first = (uint64_t)numbers[0];
  size_t at = 0;
  for (; at + BLOCK <= count; at += BLOCK) {
    uint64_t difference = 0;
    for (size_t i = at; i < at + BLOCK; i++) difference |= (uint64_t)numbers[i] ^ (first + i);
    if (difference) break;
  }
  while (at < count && (uint64_t)numbers[at] == first + at) at++;
  return at;
}

/* If the first item is the fill and every byte equals the one an item earlier, all are. */
TARGET static bool NAMED(is_filled)(const uint8_t *data, size_t size, const uint8_t *item,
                                    size_t item_size) {
  enum { BLOCK = 256 };
  if (memcmp(data, item, item_size)) return false;
  size_t at = 0, rest = size - item_size;
  for (; at + BLOCK <= rest; at += BLOCK) {
    uint64_t difference = 0;
    for (size_t i = 0; i < BLOCK; i += 8)
      difference |= load64(data + at + i) ^ load64(data + at + i + item_size);
    if (difference) return false;
  }
  return memcmp(data + at, data + at + item_size, rest - at) == 0;
}

TARGET INLINE void NAMED(move_plane_bytes)(uint8_t *dst, const uint8_t *src, size_t first,
                                           size_t count, size_t item, bool to_planes) {
  for (size_t i = first; i < count; i++) {
    for (size_t k = 0; k < item; k++) {
      if (to_planes)
        dst[k * count + i] = src[i * item + k];
      else
        dst[i * item + k] = src[k * count + i];
    }
  }
}

/* For items of 2, 4, 8 or 16 bytes. */
TARGET INLINE void NAMED(move_planes)(uint8_t *dst, const uint8_t *src, size_t count, size_t item,
                                      bool to_planes) {
  size_t done = 0;
#if VECTORS
  for (; done + 16 <= count; done += 16) {
    if (to_planes)
      zip_block(dst + done, (int64_t)count, src + done * item, 16, (int)item, 1, 4);
    else
      zip_block(dst + done * item, 16, src + done, (int64_t)count, (int)item, 1,
                __builtin_ctzll(item));
  }
#endif
  NAMED(move_plane_bytes)(dst, src, done, count, item, to_planes);
}

TARGET INLINE void NAMED(move_any_planes)(uint8_t *dst, const uint8_t *src, size_t count,
                                          size_t item, bool to_planes) {
  switch (item) {
    case 1: memcpy(dst, src, count); break;
    case 2: NAMED(move_planes)(dst, src, count, 2, to_planes); break;
    case 4: NAMED(move_planes)(dst, src, count, 4, to_planes); break;
    case 8: NAMED(move_planes)(dst, src, count, 8, to_planes); break;
    case 16: NAMED(move_planes)(dst, src, count, 16, to_planes); break;
    default: NAMED(move_plane_bytes)(dst, src, 0, count, item, to_planes);
  }
}

TARGET static void NAMED(shuffle)(uint8_t *dst, const uint8_t *src, size_t count, size_t item) {
  NAMED(move_any_planes)(dst, src, count, item, true);
}

TARGET static void NAMED(unshuffle)(uint8_t *dst, const uint8_t *src, size_t count, size_t item) {
  NAMED(move_any_planes)(dst, src, count, item, false);
}

/* Swaps the off-diagonal quarters of every 2x2, then 4x4, then 8x8 block. */
TARGET static void NAMED(transpose_bits)(uint8_t *dst, const uint8_t *src, size_t size) {
  if (dst != src) memcpy(dst, src, size);
  for (size_t i = 0; i < size / 8; i++) {
    uint64_t bits = load64(dst + 8 * i);
    uint64_t moved = (bits ^ (bits >> 7)) & 0x00AA00AA00AA00AA;
    bits ^= moved ^ (moved << 7);
    moved = (bits ^ (bits >> 14)) & 0x0000CCCC0000CCCC;
    bits ^= moved ^ (moved << 14);
    moved = (bits ^ (bits >> 28)) & 0x00000000F0F0F0F0;
    store64(dst + 8 * i, bits ^ moved ^ (moved << 28));
  }
}

static const kernels NAMED(kernels) = {
    .name = QUOTE(VARIANT),
    .crc32c = CRC32C,
    .copy_tile = NAMED(copy_tile),
    .swap = NAMED(swap),
    .is_filled = NAMED(is_filled),
    .run_length = NAMED(run_length),
    .shuffle = NAMED(shuffle),
    .unshuffle = NAMED(unshuffle),
    .transpose_bits = NAMED(transpose_bits),
};

#undef VARIANT
#undef TARGET
#undef VECTORS
#undef CRC32C
