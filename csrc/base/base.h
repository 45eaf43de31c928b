/* Errors, byte spans and arithmetic that every part of the library uses. */
#ifndef SHARD_BASE_H
#define SHARD_BASE_H

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"
#include "shard.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "libshard needs a little-endian processor"
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))

#define TRY(expression)                      \
  do {                                       \
    shard_status status_ = (expression);     \
    if (status_ != SHARD_OK) return status_; \
  } while (0)

/* Calls `release` with the variable's address on every way out of its scope. */
#define SCOPED(release) __attribute__((cleanup(release)))
static inline void free_pointer(void *address) { free(*(void **)address); }
#define AUTO_FREE SCOPED(free_pointer)

/* Each returns the status, and accepts a NULL error. */
shard_status fail(shard_error *error, shard_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
shard_status fail_os(shard_error *error, int os_error, const char *action);
shard_status fail_memory(shard_error *error);
/* Puts "context: " ahead of the message if `status` is a failure. */
shard_status in_context(shard_status status, shard_error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline shard_status in_object(shard_status status, shard_error *error, size_t object) {
  if (status != SHARD_OK && error) error->object = object;
  return status;
}

typedef struct {
  const uint8_t *data;
  size_t size;
} bytes;

bool bytes_contain(bytes text, const char *word);

/* These bytes and a NUL, to be freed. NULL if there is no memory. */
char *copy_text(const char *text, size_t length);

/* As printf spells it, to be freed. NULL if there is no memory. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline uint32_t load32(const uint8_t *at) {
  uint32_t value;
  memcpy(&value, at, sizeof value);
  return value;
}

static inline uint64_t load64(const uint8_t *at) {
  uint64_t value;
  memcpy(&value, at, sizeof value);
  return value;
}

static inline void store32(uint8_t *at, uint32_t value) { memcpy(at, &value, sizeof value); }
static inline void store64(uint8_t *at, uint64_t value) { memcpy(at, &value, sizeof value); }

static inline uint64_t divide_up(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }
static inline uint64_t align_up(uint64_t a, uint64_t b) { return divide_up(a, b) * b; }

/* One step of a hash. */
static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

/* Like malloc(count * size), but checks the product and never returns NULL for success. */
static inline void *allocate(size_t count, size_t size) {
  size_t total;
  return __builtin_mul_overflow(count, size, &total) ? NULL : malloc(total ? total : 1);
}

#endif
