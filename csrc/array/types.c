#include "array/types.h"

#include <stdio.h>

#define MAX_ITEM_BYTES (16 * MIB)

static const data_type NUMBERS[] = {
    {1, 'b', "bool"},      {1, 'i', "int8"},       {2, 'i', "int16"},   {4, 'i', "int32"},
    {8, 'i', "int64"},     {1, 'u', "uint8"},      {2, 'u', "uint16"},  {4, 'u', "uint32"},
    {8, 'u', "uint64"},    {2, 'f', "float16"},    {4, 'f', "float32"}, {8, 'f', "float64"},
    {8, 'c', "complex64"}, {16, 'c', "complex128"}};
enum { NUMBER_COUNT = sizeof NUMBERS / sizeof *NUMBERS };

bool type_of_number(const char *name, data_type *type) {
  for (int i = 0; i < NUMBER_COUNT; i++)
    if (!strcmp(name, NUMBERS[i].name)) return *type = NUMBERS[i], true;
  return false;
}

size_t type_word_size(const data_type *type) {
  switch (type->kind) {
    case 'c': return type->size / 2;
    case 'U': return 4;
    case 'S':
    case 'V': return 1;
    default: return type->size;
  }
}

static shard_status unsupported(json *spelling, shard_error *error) {
  return fail(error, SHARD_UNSUPPORTED,
              "the data type %.200s is not supported: libshard reads numbers, times and strings of "
              "a fixed length",
              json_text(spelling));
}

static shard_status make_string(char kind, int64_t length, data_type *type, shard_error *error) {
  *type = (data_type){.size = (size_t)length * (kind == 'U' ? 4 : 1), .kind = kind};
  if (!type->size) return fail(error, SHARD_CORRUPT, "the data type has no size");
  if (type->size > MAX_ITEM_BYTES)
    return fail(error, SHARD_LIMIT, "an item exceeds the limit of %zu bytes", MAX_ITEM_BYTES);
  snprintf(type->name, sizeof type->name, "%c%" PRId64, kind, length);
  return SHARD_OK;
}

static bool make_time(char kind, int64_t scale, const char *unit, data_type *type) {
  static const char *const UNITS[] = {"Y",  "M",  "W",  "D",  "h",  "m", "s",
                                      "ms", "us", "ns", "ps", "fs", "as"};
  const char *name = kind == 'M' ? "datetime64" : "timedelta64";
  *type = (data_type){.size = 8, .kind = kind};
  if (!strcmp(unit, "generic")) return strcpy(type->name, name), true;
  if (!strcmp(unit, "\xCE\xBCs")) unit = "us";
  for (size_t i = 0; i < sizeof UNITS / sizeof *UNITS; i++) {
    if (strcmp(unit, UNITS[i])) continue;
    /* With a precision of 0, a zero is not printed. */
    snprintf(type->name, sizeof type->name, "%s[%.0d%s]", name, scale == 1 ? 0 : (int)scale,
             UNITS[i]);
    return true;
  }
  return false;
}

/* Reads at most nine digits. -1 if there are none. */
static int64_t take_number(const char **text) {
  int64_t number = -1;
  for (int i = 0; i < 9 && **text >= '0' && **text <= '9'; i++)
    number = 10 * MAX(number, 0) + *(*text)++ - '0';
  return number;
}

/* The rest of "<M8[10us]". */
static bool time_from_v2(char kind, const char *rest, data_type *type) {
  if (!*rest) return make_time(kind, 1, "generic", type);
  if (*rest++ != '[') return false;
  int64_t scale = take_number(&rest);
  char unit[8] = "";
  size_t length = strcspn(rest, "]");
  if (!scale || length >= sizeof unit || strcmp(rest + length, "]")) return false;
  return make_time(kind, MAX(scale, 1), memcpy(unit, rest, length), type);
}

shard_status type_from_v2(json *spelling, data_type *type, bool *big_endian, shard_error *error) {
  if (!spelling) return fail(error, SHARD_CORRUPT, "'dtype' is missing");
  const char *text = json_text(spelling);
  *big_endian = *text == '>';
  if (type_of_number(text, type)) return SHARD_OK;
  if (*text && strchr("<>|=", *text)) text++;
  if (json_kind_of(spelling) != JSON_STRING || !*text) return unsupported(spelling, error);
  char kind = *text++;
  int64_t size = take_number(&text);
  if (strchr("Mm", kind) && size == 8 && time_from_v2(kind, text, type)) return SHARD_OK;
  if (*text || size < 0) return unsupported(spelling, error);
  if (strchr("SUV", kind)) return make_string(kind, size, type, error);
  for (int i = 0; i < NUMBER_COUNT; i++)
    if (NUMBERS[i].kind == kind && NUMBERS[i].size == (size_t)size)
      return *type = NUMBERS[i], SHARD_OK;
  return unsupported(spelling, error);
}

shard_status type_from_v3(json *spelling, data_type *type, shard_error *error) {
  const char *name;
  json *configuration, *unit;
  TRY(json_named(spelling, "'data_type'", &name, &configuration, error));
  if (!strcmp(name, "complex_float32")) name = "complex64";
  if (!strcmp(name, "complex_float64")) name = "complex128";
  if (type_of_number(name, type)) return json_check_settings(configuration, name, "", error);
  const char *digits = name + 1;
  int64_t bits = *name == 'r' && *digits != '0' ? take_number(&digits) : -1;
  if (bits > 0 && !*digits && bits % 8 == 0) {
    TRY(json_check_settings(configuration, name, "", error));
    return make_string('V', bits / 8, type, error);
  }
  char kind = !strcmp(name, "numpy.datetime64")        ? 'M'
              : !strcmp(name, "numpy.timedelta64")     ? 'm'
              : !strcmp(name, "fixed_length_utf32")    ? 'U'
              : !strcmp(name, "null_terminated_bytes") ? 'S'
              : !strcmp(name, "raw_bytes")             ? 'V'
                                                       : 0;
  if (!kind) return unsupported(spelling, error);
  if (kind == 'M' || kind == 'm') {
    int64_t scale = 1;
    TRY(json_check_settings(configuration, name, "unit scale_factor", error));
    TRY(json_require(configuration, "unit", JSON_STRING, &unit, error));
    TRY(json_bounded(configuration, "scale_factor", 1, INT32_MAX, &scale, error));
    return make_time(kind, scale, json_text(unit), type) ? SHARD_OK : unsupported(spelling, error);
  }
  int64_t size = 0;
  TRY(json_check_settings(configuration, name, "length_bytes", error));
  TRY(json_bounded(configuration, "length_bytes", 1, (int64_t)1 << 62, &size, error));
  if (kind == 'U' && size % 4)
    return fail(error, SHARD_CORRUPT, "'length_bytes' of UTF-32 must be a multiple of 4");
  return make_string(kind, kind == 'U' ? size / 4 : size, type, error);
}
