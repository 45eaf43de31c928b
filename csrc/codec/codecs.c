#include "codec/codecs.h"

#include "base/simd.h"
#include "codec/libraries.h"

#define MAX_INFLATION 64

static stream_format format_of(const shard_codec *codec) {
  switch (codec->id) {
    case SHARD_CODEC_GZIP: return FORMAT_GZIP;
    case SHARD_CODEC_ZLIB: return FORMAT_ZLIB;
    case SHARD_CODEC_LZ4: return FORMAT_LZ4;
    default: return FORMAT_ZSTD;
  }
}

static shard_status check_codec(const shard_codec *codec, shard_error *error) {
  if (codec->id < SHARD_CODEC_CRC32C || codec->id > SHARD_CODEC_CUSTOM)
    return fail(error, SHARD_INVALID, "unknown codec %d", (int)codec->id);
  if (codec->id == SHARD_CODEC_CUSTOM &&
      (!codec->transform || !codec->max_size || codec->max_size >> 48))
    return fail(error, SHARD_INVALID, "a custom codec needs a transform and a maximum size");
  if (codec->id == SHARD_CODEC_BLOSC &&
      ((unsigned)codec->compressor > SHARD_BLOSC_ZSTD ||
       (unsigned)codec->shuffle > SHARD_SHUFFLE_BIT || (unsigned)codec->level > 9))
    return fail(error, SHARD_INVALID, "Blosc needs a known compressor and shuffle, and level 0-9");
  return SHARD_OK;
}

shard_status chain_init(codec_chain *chain, const shard_codec *codecs, size_t count,
                        size_t item_size, uint64_t decoded_limit, shard_error *error) {
  if (count > SHARD_MAX_CODECS)
    return fail(error, SHARD_LIMIT, "%zu codecs exceed the limit of %d", count, SHARD_MAX_CODECS);
  if (count && !codecs) return fail(error, SHARD_INVALID, "the codecs are missing");
  chain->count = (int)count;
  chain->limits[0] = decoded_limit;
  for (size_t i = 0; i < count; i++) {
    TRY(check_codec(&codecs[i], error));
    chain->codecs[i] = codecs[i];
    if (!codecs[i].typesize) chain->codecs[i].typesize = item_size;
    /* Other writers may add more than we do, such as gzip's comments or zstd's skippable frames. */
    uint64_t limit = chain->limits[i];
    chain->limits[i + 1] = codecs[i].id == SHARD_CODEC_CUSTOM   ? codecs[i].max_size
                           : codecs[i].id == SHARD_CODEC_CRC32C ? limit + 4
                                                                : limit + limit / 4 + MIB;
  }
  return SHARD_OK;
}

/* What codec number `i` may decode to, where the whole chain has made `stored` bytes. */
static uint64_t limit_of(const codec_chain *chain, int i, uint64_t stored) {
  const shard_codec *codec = &chain->codecs[i];
  if (codec->id == SHARD_CODEC_CUSTOM || !codec->max_size) return chain->limits[i];
  return MIN(chain->limits[i], MAX(codec->max_size, MAX_INFLATION * stored));
}

static shard_status inflates_too_far(uint64_t stored, uint64_t limit, shard_error *error) {
  return fail(error, SHARD_LIMIT,
              "a chunk that is compressed to %" PRIu64 " bytes exceeds its limit of %" PRIu64
              " bytes when decoded",
              stored, limit);
}

static shard_status run_custom(const shard_codec *codec, bool encode, bytes src, buffer *out,
                               shard_error *error) {
  shard_error own = {0};
  shard_status status = codec->transform(codec->user, encode, src.data, src.size, out, &own);
  if (status != SHARD_OK) return fail(error, status, "%.500s", own.message);
  return buffer_reserve(out, 0, error);
}

static shard_status encode_one(const shard_codec *codec, bytes src, buffer *out,
                               shard_error *error) {
  if (codec->id == SHARD_CODEC_CUSTOM) return run_custom(codec, true, src, out, error);
  size_t size = compress_bound(src.size);
  TRY(buffer_reserve(out, size + 4, error));
  if (codec->id == SHARD_CODEC_CRC32C) {
    memcpy(buffer_end(out), src.data, src.size);
    store32(buffer_end(out) + src.size, crc32c(src.data, src.size));
    size = src.size + 4;
  } else if (codec->id == SHARD_CODEC_BLOSC) {
    TRY(blosc_encode(codec, src, buffer_end(out), &size, error));
  } else {
    if (codec->id == SHARD_CODEC_LZ4) {
      store32(buffer_end(out), (uint32_t)src.size);
      out->size += 4;
    }
    TRY(library_require(library_of(format_of(codec)), error));
    TRY(stream_compress(format_of(codec), codec->level, codec->checksum, src, buffer_end(out),
                        &size, error));
    if (!size) return fail(error, SHARD_LIMIT, "the compressor exceeded its own bound");
  }
  out->size += size;
  return SHARD_OK;
}

shard_status chain_encode(const codec_chain *chain, bytes src, buffer *out, shard_error *error) {
  if (chain->count == 0) return shard_output_append(out, src.data, src.size, error);
  /* A last checksum is added where the codec before it has left its bytes, which saves a copy. */
  bool ends_in_place = chain->count > 1 && chain->codecs[chain->count - 1].id == SHARD_CODEC_CRC32C;
  int count = chain->count - ends_in_place;
  size_t first = out->size, sizes[SHARD_MAX_CODECS];
  SCRATCH(current);
  SCRATCH(next);
  for (int i = 0; i < count; i++) {
    buffer *target = i + 1 == count ? out : &next;
    size_t start = target->size;
    sizes[i] = src.size;
    TRY(encode_one(&chain->codecs[i], src, target, error));
    if (target->size - start > chain->limits[i + 1]) /* it could not be read again */
      return fail(error, SHARD_LIMIT, "it encodes to more than the limit of %" PRIu64 " bytes",
                  chain->limits[i + 1]);
    buffer_swap(&current, &next);
    src = buffer_bytes(&current);
    next.size = 0;
  }
  for (int i = 0; i < count; i++) { /* likewise */
    uint64_t stored = out->size - first, limit = limit_of(chain, i, stored);
    if (sizes[i] > limit && limit < chain->limits[i]) return inflates_too_far(stored, limit, error);
  }
  if (!ends_in_place) return SHARD_OK;
  uint32_t checksum = crc32c(out->data + first, out->size - first);
  return shard_output_append(out, &checksum, sizeof checksum, error);
}

static shard_status strip_checksum(bytes *data, shard_error *error) {
  if (data->size < 4) return fail(error, SHARD_CORRUPT, "too short for a crc32c checksum");
  data->size -= 4;
  if (crc32c(data->data, data->size) != load32(data->data + data->size))
    return fail(error, SHARD_CORRUPT, "crc32c checksum mismatch");
  return SHARD_OK;
}

static shard_status decompress(const shard_codec *codec, bytes src, uint8_t *dst, size_t *size,
                               shard_error *error) {
  if (codec->id == SHARD_CODEC_BLOSC) return blosc_decode(src, dst, size, error);
  TRY(library_require(library_of(format_of(codec)), error));
  if (codec->id == SHARD_CODEC_GZIP || codec->id == SHARD_CODEC_ZLIB) {
    /* Some writers name one and store the other. No zlib stream begins as gzip does. */
    if (src.size && (src.data[0] == 0x1F || (src.data[0] & 0x8F) == 8))
      return stream_decompress(src.data[0] == 0x1F ? FORMAT_GZIP : FORMAT_ZLIB, src, dst, size,
                               error);
  }
  if (codec->id != SHARD_CODEC_LZ4)
    return stream_decompress(format_of(codec), src, dst, size, error);
  if (src.size < 4) return fail(error, SHARD_CORRUPT, "LZ4: shorter than its header");
  size_t declared = load32(src.data);
  if (declared > *size) return SHARD_LIMIT;
  TRY(stream_decompress(FORMAT_LZ4, (bytes){src.data + 4, src.size - 4}, dst, size, error));
  return *size == declared ? SHARD_OK : fail(error, SHARD_CORRUPT, "LZ4: wrong size in the header");
}

/* Where only a limit is known, the room grows towards it as needed. */
static shard_status decompress_growing(const shard_codec *codec, bytes src, uint64_t limit,
                                       buffer *out, shard_error *error) {
  for (uint64_t room = 4 * (uint64_t)src.size + MIB;; room *= 4) {
    size_t size = MIN(room, limit);
    TRY(buffer_reserve(out, size, error));
    shard_status status = decompress(codec, src, out->data, &size, error);
    if (status == SHARD_OK) out->size = size;
    if (status != SHARD_LIMIT || room >= limit) return status;
  }
}

static shard_status too_large(uint64_t limit, shard_error *error) {
  return fail(error, SHARD_CORRUPT, "wrong size: decodes to more than %" PRIu64 " bytes", limit);
}

static shard_status check_exact(const codec_chain *chain, size_t size, shard_error *error) {
  if (size == chain->limits[0]) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "wrong size: decodes to %zu bytes, expected %" PRIu64, size,
              chain->limits[0]);
}

/* Undoes the codecs from the last one down to number `first`. */
static shard_status undo_codecs(const codec_chain *chain, int first, bytes *data, uint8_t *exact,
                                buffer *spare, shard_error *error) {
  SCRATCH(next);
  uint64_t stored = data->size;
  for (int i = chain->count - 1; i >= first; i--) {
    const shard_codec *codec = &chain->codecs[i];
    uint64_t limit = limit_of(chain, i, stored);
    if (codec->id == SHARD_CODEC_CRC32C) {
      TRY(strip_checksum(data, error));
      continue;
    }
    shard_status status;
    if (codec->id != SHARD_CODEC_CUSTOM && i == 0 && exact) {
      size_t size = chain->limits[0];
      status = decompress(codec, *data, exact, &size, error);
      *data = (bytes){exact, size};
    } else {
      next.size = 0;
      status = codec->id == SHARD_CODEC_CUSTOM
                   ? run_custom(codec, false, *data, &next, error)
                   : decompress_growing(codec, *data, limit, &next, error);
      buffer_swap(spare, &next);
      *data = buffer_bytes(spare);
    }
    if (status == SHARD_LIMIT && limit < chain->limits[i])
      return inflates_too_far(stored, limit, error);
    TRY(status == SHARD_LIMIT ? too_large(limit, error) : status);
  }
  return SHARD_OK;
}

shard_status chain_decode(const codec_chain *chain, bytes *data, uint8_t *exact, buffer *spare,
                          shard_error *error) {
  TRY(undo_codecs(chain, 0, data, exact, spare, error));
  return exact ? check_exact(chain, data->size, error) : SHARD_OK;
}

shard_status chain_open_blosc(const codec_chain *chain, bytes stored, buffer *spare,
                              blosc_frame *frame, shard_error *error) {
  TRY(undo_codecs(chain, 1, &stored, NULL, spare, error));
  shard_status status = blosc_open(stored, chain->limits[0], frame, error);
  TRY(status == SHARD_LIMIT ? too_large(chain->limits[0], error) : status);
  return check_exact(chain, frame->size, error);
}
