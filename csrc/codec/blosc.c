/* A frame is a 16-byte header, the offset of each block from the frame's start, and the blocks. A
 * block is shuffled, and stored as one stream or as one for each byte of the type. A stream is a
 * 32-bit size and its data, which is raw if that size is the decoded one. */
#include "codec/blosc.h"

#include "base/scratch.h"
#include "base/simd.h"
#include "codec/libraries.h"
#include "codec/sample.h"

enum {
  HEADER = 16,
  FORMAT_VERSION = 2,
  MAX_DECODED = INT32_MAX - HEADER,
  MIN_ITEMS = 128, /* below this, blocks are not split and buffers are not compressed */
  MAX_STREAMS = 16,
  RAW_BLOCK = 128 << 10 /* a raw frame has no blocks, so it is cut anywhere */
};
enum { BYTE_SHUFFLE = 0x01, STORED_RAW = 0x02, BIT_SHUFFLE = 0x04, UNSPLIT = 0x10 };
enum { ID_BLOSCLZ, ID_LZ4, ID_SNAPPY, ID_ZLIB, ID_ZSTD };

static const struct {
  unsigned id;
  stream_format format;
} compressors[] = {[SHARD_BLOSC_BLOSCLZ] = {.id = ID_BLOSCLZ},
                   [SHARD_BLOSC_LZ4] = {ID_LZ4, FORMAT_LZ4},
                   [SHARD_BLOSC_LZ4HC] = {ID_LZ4, FORMAT_LZ4HC},
                   [SHARD_BLOSC_ZLIB] = {ID_ZLIB, FORMAT_ZLIB},
                   [SHARD_BLOSC_ZSTD] = {ID_ZSTD, FORMAT_ZSTD}};

static size_t stream_count(const blosc_frame *self, size_t block_size) {
  bool split = !(self->flags & UNSPLIT) && self->typesize <= MAX_STREAMS &&
               block_size / self->typesize >= MIN_ITEMS && block_size == self->blocksize;
  return split ? self->typesize : 1;
}

/* Which shuffle applies to a block, as a flag; 0 if none does. */
static unsigned shuffle_of(const blosc_frame *self, size_t block_size) {
  if (self->flags & BYTE_SHUFFLE && self->typesize > 1) return BYTE_SHUFFLE;
  return block_size / self->typesize % 8 == 0 ? self->flags & BIT_SHUFFLE : 0;
}

/* Bit planes are byte planes whose bytes have been transposed and shuffled in eights. */
static void shuffle_block(const blosc_frame *self, bytes block, uint8_t *dst, uint8_t *spare) {
  size_t count = block.size / self->typesize, whole = count * self->typesize;
  if (shuffle_of(self, block.size) == BYTE_SHUFFLE) {
    simd->shuffle(dst, block.data, count, self->typesize);
  } else {
    simd->shuffle(spare, block.data, count, self->typesize);
    simd->transpose_bits(spare, spare, whole);
    for (size_t at = 0; at < whole; at += count) simd->shuffle(dst + at, spare + at, count / 8, 8);
  }
  memcpy(dst + whole, block.data + whole, block.size - whole);
}

static void unshuffle_block(const blosc_frame *self, bytes block, uint8_t *dst, uint8_t *spare) {
  size_t count = block.size / self->typesize, whole = count * self->typesize;
  if (shuffle_of(self, block.size) == BYTE_SHUFFLE) {
    simd->unshuffle(dst, block.data, count, self->typesize);
  } else {
    for (size_t at = 0; at < whole; at += count)
      simd->unshuffle(spare + at, block.data + at, count / 8, 8);
    simd->transpose_bits(spare, spare, whole);
    simd->unshuffle(dst, spare, count, self->typesize);
  }
  memcpy(dst + whole, block.data + whole, block.size - whole);
}

static shard_status prepare(const blosc_frame *self, buffer *work, shard_error *error) {
  if (self->compressor != SHARD_BLOSC_BLOSCLZ)
    TRY(library_require(library_of(compressors[self->compressor].format), error));
  return buffer_reserve(work, 2 * self->blocksize, error);
}

static shard_status corrupt(shard_error *error, const char *cause) {
  return fail(error, SHARD_CORRUPT, "Blosc: %s", cause);
}

static shard_status decode_stream(const blosc_frame *self, bytes src, uint8_t *dst, size_t size,
                                  shard_error *error) {
  if (src.size == size) {
    memcpy(dst, src.data, size);
    return SHARD_OK;
  }
  if (self->compressor == SHARD_BLOSC_BLOSCLZ)
    return blosclz_decompress(src, dst, size) ? SHARD_OK : corrupt(error, "invalid BloscLZ stream");
  size_t made = size;
  shard_status status =
      stream_decompress(compressors[self->compressor].format, src, dst, &made, error);
  if (status == SHARD_LIMIT || (status == SHARD_OK && made != size))
    return corrupt(error, "a stream decodes to the wrong size");
  return in_context(status, error, "Blosc");
}

static shard_status decode_streams(const blosc_frame *self, bytes src, size_t at, uint8_t *dst,
                                   size_t size, shard_error *error) {
  size_t streams = stream_count(self, size), each = size / streams;
  if (size % streams) return corrupt(error, "the block size is no multiple of the type size");
  for (size_t i = 0; i < streams; i++) {
    if (at > src.size - 4) return corrupt(error, "a block starts past the frame's end");
    size_t stored = load32(src.data + at);
    at += 4;
    if (stored > src.size - at) return corrupt(error, "a stream runs past the frame's end");
    TRY(decode_stream(self, (bytes){src.data + at, stored}, dst + i * each, each, error));
    at += stored;
  }
  return SHARD_OK;
}

static shard_status open_blocks(blosc_frame *self, shard_error *error) {
  switch (self->flags >> 5) {
    case ID_BLOSCLZ: self->compressor = SHARD_BLOSC_BLOSCLZ; break;
    case ID_LZ4: self->compressor = SHARD_BLOSC_LZ4; break;
    case ID_ZLIB: self->compressor = SHARD_BLOSC_ZLIB; break;
    case ID_ZSTD: self->compressor = SHARD_BLOSC_ZSTD; break;
    case ID_SNAPPY: return fail(error, SHARD_UNSUPPORTED, "Blosc: snappy is not supported");
    default: return corrupt(error, "unknown compressor");
  }
  if (!self->typesize || !self->blocksize) return corrupt(error, "a type or block size is zero");
  if (self->blocksize > self->size) { /* the only block is a short last one */
    self->blocksize = self->size;
    self->flags |= UNSPLIT;
  }
  self->block_count = divide_up(self->size, self->blocksize);
  if (self->block_count > (self->stored.size - HEADER) / 4)
    return corrupt(error, "the block table is truncated");
  return SHARD_OK;
}

shard_status blosc_open(bytes src, size_t limit, blosc_frame *self, shard_error *error) {
  if (src.size < HEADER) return corrupt(error, "shorter than a header");
  if (src.data[0] == 0 || src.data[0] > FORMAT_VERSION)
    return fail(error, SHARD_CORRUPT, "Blosc: format version %u is not Blosc 1", src.data[0]);
  *self = (blosc_frame){.flags = src.data[2],
                        .typesize = src.data[3],
                        .size = load32(src.data + 4),
                        .blocksize = load32(src.data + 8),
                        .stored = {src.data, load32(src.data + 12)}};
  if (self->stored.size > src.size || self->stored.size < HEADER)
    return corrupt(error, "the frame is truncated");
  if (self->size > limit) return SHARD_LIMIT;
  if (self->size == 0) return SHARD_OK;
  if (!(self->flags & STORED_RAW)) return open_blocks(self, error);
  if (self->stored.size - HEADER != self->size)
    return corrupt(error, "a raw frame has the wrong size");
  self->blocksize = RAW_BLOCK;
  self->block_count = divide_up(self->size, RAW_BLOCK);
  return SHARD_OK;
}

shard_status blosc_decode_block(const blosc_frame *self, size_t number, uint8_t *dst,
                                shard_error *error) {
  size_t offset = number * self->blocksize, size = MIN(self->blocksize, self->size - offset);
  if (self->flags & STORED_RAW) {
    memcpy(dst, self->stored.data + HEADER + offset, size);
    return SHARD_OK;
  }
  SCRATCH(work);
  TRY(prepare(self, &work, error));
  bool shuffled = shuffle_of(self, size);
  size_t at = load32(self->stored.data + HEADER + 4 * number);
  TRY(decode_streams(self, self->stored, at, shuffled ? work.data : dst, size, error));
  if (shuffled) unshuffle_block(self, (bytes){work.data, size}, dst, work.data + self->blocksize);
  return SHARD_OK;
}

shard_status blosc_decode(bytes src, uint8_t *dst, size_t *size, shard_error *error) {
  blosc_frame self;
  TRY(blosc_open(src, *size, &self, error));
  *size = self.size;
  for (size_t i = 0; i < self.block_count; i++)
    TRY(blosc_decode_block(&self, i, dst + i * self.blocksize, error));
  return SHARD_OK;
}

static blosc_frame plan_frame(const shard_codec *codec, size_t size) {
  blosc_frame self = {.typesize = codec->typesize > 255 ? 1 : codec->typesize,
                      .size = size,
                      .compressor = codec->compressor};
  self.flags = compressors[codec->compressor].id << 5;
  if (codec->shuffle == SHARD_SHUFFLE_BYTE) self.flags |= BYTE_SHUFFLE;
  if (codec->shuffle == SHARD_SHUFFLE_BIT) self.flags |= BIT_SHUFFLE;
  if (codec->compressor == SHARD_BLOSC_ZSTD || self.typesize > MAX_STREAMS) self.flags |= UNSPLIT;

  /* Streams outgrow the fast compressors' windows, and a block still fits a core's cache. */
  size_t stream = codec->compressor <= SHARD_BLOSC_LZ4 ? 128 * KIB : 256 * KIB;
  /* A read decodes whole blocks. With fast zstd, one of its own blocks for each byte is enough. */
  if (codec->compressor == SHARD_BLOSC_ZSTD && codec->level == 1) stream = 128 * KIB;
  size_t automatic = MIN(stream * (codec->level > 5 ? 2 : 1) * self.typesize, MIB);
  self.blocksize = MIN(codec->blocksize ? MAX(codec->blocksize, MIN_ITEMS) : automatic, size);
  size_t unit = self.typesize * (self.flags & BIT_SHUFFLE ? 8 : 1);
  if (self.blocksize < unit) unit = self.typesize;
  if (self.blocksize > unit) self.blocksize -= self.blocksize % unit;
  self.blocksize = MAX(self.blocksize, 1);
  return self;
}

static shard_status encode_stream(const shard_codec *codec, bytes src, uint8_t *dst, size_t *size,
                                  shard_error *error) {
  int level = codec->level;
  if (codec->compressor == SHARD_BLOSC_BLOSCLZ) {
    *size = blosclz_compress(src, dst, *size);
    return SHARD_OK;
  }
  if (codec->compressor == SHARD_BLOSC_LZ4) level = 10 - level;
  if (codec->compressor == SHARD_BLOSC_ZSTD) level = 2 * level - 1;
  return stream_compress(compressors[codec->compressor].format, level, false, src, dst, size,
                         error);
}

/* Sets `*size` to 0 if the blocks would be no smaller than a raw frame. */
static shard_status encode_blocks(const shard_codec *codec, const blosc_frame *self, bytes src,
                                  uint8_t *dst, size_t *size, shard_error *error) {
  size_t blocks = divide_up(src.size, self->blocksize);
  size_t at = HEADER + 4 * blocks, limit = HEADER + src.size, room = compress_bound(src.size);
  SCRATCH(work);
  TRY(prepare(self, &work, error));
  *size = 0;
  for (size_t i = 0; i < blocks; i++) {
    bytes block = {src.data + i * self->blocksize,
                   MIN(self->blocksize, src.size - i * self->blocksize)};
    if (shuffle_of(self, block.size)) {
      shuffle_block(self, block, work.data, work.data + self->blocksize);
      block.data = work.data;
    }
    store32(dst + HEADER + 4 * i, (uint32_t)at);
    size_t each = block.size / stream_count(self, block.size);
    for (size_t start = 0; start < block.size; start += each) {
      if (at + 4 >= limit) return SHARD_OK;
      size_t stored = room - at - 4; /* with ample room, LZ4 skips its bounds checks */
      TRY(encode_stream(codec, (bytes){block.data + start, each}, dst + at + 4, &stored, error));
      if (stored == 0 || stored >= each) {
        if (at + 4 + each > limit) return SHARD_OK;
        memcpy(dst + at + 4, block.data + start, stored = each);
      }
      store32(dst + at, (uint32_t)stored);
      at += 4 + stored;
    }
  }
  if (at < limit) *size = at;
  return SHARD_OK;
}

/* These are the default's settings. Whoever chose others gets just what they say. */
static bool may_skip_shuffle(const shard_codec *codec, const blosc_frame *self) {
  return codec->compressor == SHARD_BLOSC_ZSTD && codec->level == 1 &&
         shuffle_of(self, self->size) == BYTE_SHUFFLE;
}

/* Shuffling turns one repeated value into a repeat in each of its bytes, and can triple the size.
 * Readers go by a frame's own flags, so the unshuffled blocks take the place of larger ones. */
static shard_status try_unshuffled(const shard_codec *codec, blosc_frame *self, bytes src,
                                   uint8_t *dst, size_t *size, shard_error *error) {
  size_t to_beat = *size ? *size : src.size, made;
  if (guess_unshuffled_size(src, self->typesize) >= to_beat) return SHARD_OK;
  shard_codec thorough = *codec;
  thorough.level = 2; /* zstd's 3. Its 1 misses matches as short as one item. */
  blosc_frame plain = *self;
  plain.flags &= ~(unsigned)BYTE_SHUFFLE;
  /* Each block has to spell out the values again. */
  if (!codec->blocksize) plain.blocksize = MIN(MIB, src.size) / self->typesize * self->typesize;
  SCRATCH(other);
  TRY(buffer_reserve(&other, compress_bound(src.size), error));
  TRY(encode_blocks(&thorough, &plain, src, other.data, &made, error));
  if (!made || made >= to_beat) return SHARD_OK;
  memcpy(dst + HEADER, other.data + HEADER, made - HEADER);
  *self = plain, *size = made;
  return SHARD_OK;
}

shard_status blosc_encode(const shard_codec *codec, bytes src, uint8_t *dst, size_t *size,
                          shard_error *error) {
  if (src.size > MAX_DECODED)
    return fail(error, SHARD_LIMIT, "Blosc cannot hold %zu bytes; use smaller chunks", src.size);
  blosc_frame self = plan_frame(codec, src.size);
  *size = 0;
  if (codec->level > 0 && src.size >= MAX(MIN_ITEMS, self.typesize)) {
    TRY(encode_blocks(codec, &self, src, dst, size, error));
    if (may_skip_shuffle(codec, &self)) TRY(try_unshuffled(codec, &self, src, dst, size, error));
  }
  if (*size == 0) {
    self.flags |= STORED_RAW;
    memcpy(dst + HEADER, src.data, src.size);
    *size = HEADER + src.size;
  }
  dst[0] = FORMAT_VERSION;
  dst[1] = 1; /* the version of the compressor's own format */
  dst[2] = (uint8_t)self.flags;
  dst[3] = (uint8_t)self.typesize;
  store32(dst + 4, (uint32_t)src.size);
  store32(dst + 8, (uint32_t)self.blocksize);
  store32(dst + 12, (uint32_t)*size);
  return SHARD_OK;
}
