/* Reads uint16 frames from standard input until it ends, into a new sharded array.
 *
 *   camera | stream_frames movie.zarr 1024 1024
 *
 * Other programs may read the array while it grows. If this one is killed, the array is still
 * valid.
 */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <poll.h>
#include <shard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_DEPTH = 16, CHUNK_SIDE = 128, SHARD_DEPTH = 128, SHARD_SIDE = 1024 };
enum { MAX_SIDE = 1 << 20, PAUSE_MS = 250 };

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* 0 if the text is no length. */
static int64_t parse_side(const char *text) {
  char *end;
  long long side = strtoll(text, &end, 10);
  return *end || side < 1 || side > MAX_SIDE ? 0 : side;
}

static shard_status create(const char *path, int64_t height, int64_t width, shard_array **array,
                           shard_error *error) {
  int64_t shape[] = {0, height, width}, chunks[3] = {CHUNK_DEPTH}, shards[3] = {SHARD_DEPTH};
  for (int d = 1; d < 3; d++) {
    chunks[d] = smaller(shape[d], CHUNK_SIDE);
    shards[d] = (smaller(shape[d], SHARD_SIDE) + chunks[d] - 1) / chunks[d] * chunks[d];
  }
  shard_codec blosc = {.id = SHARD_CODEC_BLOSC,
                       .compressor = SHARD_BLOSC_ZSTD,
                       .level = 1,
                       .shuffle = SHARD_SHUFFLE_BYTE};
  shard_array_spec spec = {.ndim = 3,
                           .shape = shape,
                           .chunks = chunks,
                           .shards = shards,
                           .data_type = "uint16",
                           .codecs = &blosc,
                           .codec_count = 1,
                           .dimension_names = (const char *[]){"t", "y", "x"}};
  return shard_array_create(path, &spec, NULL, array, error);
}

/* Returns NULL, or the cause of a failure. */
static const char *copy_frames(shard_stream *stream, char *frame, size_t size, shard_error *error) {
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  for (size_t filled = 0;;) {
    /* When the camera pauses, show readers the frames that do not fill their chunks yet. */
    if (poll(&input, 1, PAUSE_MS) == 0 && shard_stream_flush(stream, error)) return error->message;
    ssize_t got = read(STDIN_FILENO, frame + filled, size - filled);
    if (got < 0 && errno != EINTR && errno != EAGAIN) return strerror(errno);
    if (got == 0) return filled ? "the input ended within a frame, which was left out" : NULL;
    if (got > 0) filled += (size_t)got;
    if (filled < size) continue;
    if (shard_stream_write(stream, frame, size, error)) return error->message;
    filled = 0;
  }
}

int main(int argc, char **argv) {
  int64_t height = argc == 4 ? parse_side(argv[2]) : 0, width = height ? parse_side(argv[3]) : 0;
  if (!width) {
    fprintf(stderr, "usage: stream_frames PATH HEIGHT WIDTH < frames\n");
    return 1;
  }
  size_t size = (size_t)(height * width) * sizeof(uint16_t);
  char *frame = malloc(size);
  shard_array *array = NULL;
  shard_stream *stream = NULL;
  shard_error error;
  const char *failure;
  if (!frame)
    failure = "out of memory";
  else if (create(argv[1], height, width, &array, &error) ||
           shard_stream_open(array, SHARD_AT_END, NULL, &stream, &error))
    failure = error.message;
  else
    failure = copy_frames(stream, frame, size, &error);

  if (shard_stream_close(stream, &error)) failure = error.message;
  shard_array_close(array);
  free(frame);
  if (failure) fprintf(stderr, "stream_frames: %s\n", failure);
  return failure ? 1 : 0;
}
