#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>

#define VERSION "0.2.0"

const char *shard_version(void) { return VERSION; }

void shard_free(void *data) { free(data); }

const char *shard_status_name(shard_status status) {
  switch (status) {
    case SHARD_OK: return "success";
    case SHARD_INVALID: return "invalid argument";
    case SHARD_CORRUPT: return "corrupt data";
    case SHARD_UNSUPPORTED: return "unsupported feature";
    case SHARD_LIMIT: return "limit exceeded";
    case SHARD_NO_MEMORY: return "out of memory";
    case SHARD_IO: return "input/output error";
    case SHARD_NO_LIBRARY: return "compression library missing";
    case SHARD_CANCELLED: return "cancelled";
    case SHARD_STALE: return "metadata changed";
  }
  return "unknown status";
}

shard_status fail(shard_error *error, shard_status status, const char *format, ...) {
  if (!error) return status;
  *error = (shard_error){.status = status};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return status;
}

shard_status fail_os(shard_error *error, int os_error, const char *action) {
  const char *cause = os_error == ETXTBSY ? "another program has it open" : strerror(os_error);
  fail(error, SHARD_IO, "cannot %s: %s", action, cause);
  if (error) error->os_error = os_error;
  return SHARD_IO;
}

shard_status fail_memory(shard_error *error) {
  return fail(error, SHARD_NO_MEMORY, "out of memory");
}

shard_status in_context(shard_status status, shard_error *error, const char *format, ...) {
  if (status == SHARD_OK || !error) return status;
  char context[256], joined[sizeof context + 2 + sizeof error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  snprintf(joined, sizeof joined, "%s: %s", context, error->message);
  size_t length = MIN(strlen(joined), sizeof error->message - 1);
  memcpy(error->message, joined, length);
  error->message[length] = 0;
  return status;
}

bool bytes_contain(bytes text, const char *word) {
  size_t length = strlen(word);
  for (size_t at = 0; at + length <= text.size; at++) {
    const uint8_t *start = memchr(text.data + at, *word, text.size - length - at + 1);
    if (!start) break;
    if (!memcmp(start, word, length)) return true;
    at = (size_t)(start - text.data);
  }
  return false;
}

char *copy_text(const char *text, size_t length) {
  char *copy = calloc(length + 1, 1);
  return copy ? memcpy(copy, text, length) : NULL;
}

char *format_text(const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, arguments);
  char *text = length < 0 ? NULL : malloc((size_t)length + 1);
  if (text) vsnprintf(text, (size_t)length + 1, format, again);
  va_end(again);
  va_end(arguments);
  return text;
}
