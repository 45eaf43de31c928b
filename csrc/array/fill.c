/* Fill values, from JSON. Each parser returns false for a value that does not fit the type. */
#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "array/types.h"

enum { LONGEST_NUMBER = 400 }; /* the largest double has 309 digits */

typedef struct {
  double real;
  bool is_integer, is_negative; /* an integer here has a magnitude of at most 64 bits */
  uint64_t magnitude;
} number;

static number from_real(double real) {
  number made = {real, .is_negative = real < 0};
  double size = made.is_negative ? -real : real;
  if (size < 0x1p64) made.magnitude = (uint64_t)size;
  made.is_integer = (double)made.magnitude == size;
  return made;
}

/* From the digits, since json-c saturates beyond 64 bits, and 1e20 is a common fill value. */
static bool from_digits(bytes text, bool is_quoted, number *made) {
  char digits[LONGEST_NUMBER], *end;
  if (text.size >= sizeof digits) return false;
  snprintf(digits, sizeof digits, "%.*s", (int)text.size, text.data);
  const char *start = digits + strspn(digits, " \t\r\n");
  made->real = strtod(start, NULL);
  if (!is_quoted && made->real == 0) made->real = 0; /* as an integer, -0 is 0 */
  made->is_negative = made->real < 0;
  errno = 0;
  made->magnitude = strtoull(start + (*start == '-'), &end, 10);
  made->is_integer = !errno && end != start;
  return true;
}

/* NaN and infinity are spelled as strings, and netCDF spells every number so. */
static bool parse_number(bytes text, bool may_be_quoted, number *made) {
  JSON(value);
  if (json_parse(text, &value, NULL)) return false;
  switch (json_kind_of(value)) {
    case JSON_INTEGER: return from_digits(text, !may_be_quoted, made);
    case JSON_BOOLEAN: return *made = from_real(json_real(value)), may_be_quoted;
    case JSON_REAL: return *made = from_real(json_real(value)), true;
    case JSON_STRING: return may_be_quoted && parse_number(json_bytes(value), false, made);
    default: return false;
  }
}

static bool parse_integer(bytes text, char kind, size_t size, uint8_t *item) {
  number found;
  if (!parse_number(text, true, &found) || !found.is_integer) return false;
  uint64_t largest = kind == 'b' ? 1 : UINT64_MAX >> (64 - 8 * size + (kind == 'i'));
  if (found.is_negative) largest = kind == 'i' ? largest + 1 : 0;
  uint64_t bits = found.is_negative ? -found.magnitude : found.magnitude;
  memcpy(item, &bits, size);
  return found.magnitude <= largest;
}

/* Rounds to the nearest float16, and to the even one of two. */
static uint16_t to_half(double real) {
  uint16_t sign = signbit(real) ? 0x8000 : 0;
  double size = sign ? -real : real;
  if (isnan(real)) return sign | 0x7E00;
  if (size >= 65520) return sign | 0x7C00;
  unsigned exponent = 0;
  for (size *= 0x1p24; size >= 2048; size /= 2) exponent++;
  unsigned steps = (unsigned)size;
  steps += size - steps > 0.5 || (size - steps == 0.5 && steps % 2);
  return (uint16_t)(sign | ((exponent << 10) + steps));
}

static bool parse_bits(const char *digits, size_t size, uint8_t *item) {
  size_t length = strspn(digits, "0123456789abcdefABCDEF");
  uint64_t bits = strtoull(digits, NULL, 16);
  memcpy(item, &bits, size);
  return length && length <= 2 * size && !digits[length];
}

static bool parse_float(bytes text, size_t size, uint8_t *item) {
  JSON(value);
  number found;
  if (json_parse(text, &value, NULL)) return false;
  if (json_kind_of(value) == JSON_STRING && !strncmp(json_text(value), "0x", 2))
    return parse_bits(json_text(value) + 2, size, item);
  if (!parse_number(text, true, &found)) return false;
  if (size == 2) memcpy(item, &(uint16_t){to_half(found.real)}, size);
  if (size == 4) memcpy(item, &(float){(float)found.real}, size);
  if (size == 8) memcpy(item, &found.real, size);
  return true;
}

static bool parse_complex(bytes text, json *value, size_t half, uint8_t *item) {
  if (json_kind_of(value) != JSON_LIST) return parse_float(text, half, item);
  return json_length(value) == 2 && parse_float(json_next_text(&text), half, item) &&
         parse_float(json_next_text(&text), half, item + half);
}

/* As Python prints it: with the fewest digits that tell it from every other double. */
static bytes spell_real(double real, char text[LONGEST_NUMBER]) {
  int decimals = 0;
  for (;; decimals++) {
    snprintf(text, LONGEST_NUMBER, "%.*e", decimals, real);
    if (strtod(text, NULL) == real) break;
    /* Above a power of two, doubles lie twice as far apart, so rounding up may do. */
    char *last = strchr(text, 'e') - 1;
    if (++*last <= '9' && strtod(text, NULL) == real) break;
  }
  int exponent = atoi(strchr(text, 'e') + 1);
  if (exponent >= -4 && exponent < 16)
    snprintf(text, LONGEST_NUMBER, "%.*f", MAX(decimals - exponent, 1), real);
  char *point = text + strspn(text, "-0123456789"), *rest = strpbrk(point, "0123456789");
  if (*point != 'e') *point = '.', memmove(point + 1, rest, strlen(rest) + 1); /* the locale's */
  return text_of(text);
}

/* Tools that know only numbers give one for a string too. It counts as Python would print it. */
static bytes as_string(bytes text, json *value, char room[LONGEST_NUMBER]) {
  json_kind kind = json_kind_of(value);
  if (kind == JSON_STRING) return json_bytes(value);
  if (kind == JSON_BOOLEAN) return text_of(json_integer(value) ? "True" : "False");
  if (kind == JSON_INTEGER) return json_integer(value) ? text : text_of("0");
  if (kind != JSON_REAL) return (bytes){0};
  double real = json_real(value);
  if (!isfinite(real)) return text_of(isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
  return spell_real(real, room);
}

/* As in NumPy, what is too long is cut. */
static bool parse_utf32(bytes text, size_t size, uint8_t *item) {
  if (!text.data) return false;
  for (size_t at = 0, made = 0; at < text.size && made < size; made += 4) {
    uint32_t point = text.data[at++];
    size_t more = point < 0x80 ? 0 : point < 0xE0 ? 1 : point < 0xF0 ? 2 : 3;
    if (more && (point < 0xC2 || point > 0xF4)) return false;
    if (more) point &= 0x3Fu >> more;
    for (; more; more--, at++) {
      if (at == text.size || text.data[at] >> 6 != 2) return false;
      point = point << 6 | (text.data[at] & 0x3F);
    }
    store32(item + made, point);
  }
  return true;
}

static bool parse_base64(bytes text, size_t size, uint8_t *item) {
  static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text.size % 4) return false;
  for (int i = 0; i < 2 && text.size && text.data[text.size - 1] == '='; i++) text.size--;
  if (text.size * 6 / 8 > size) return false;
  uint32_t bits = 0;
  for (size_t at = 0, held = 0; at < text.size; at++) {
    const char *digit = memchr(DIGITS, text.data[at], 64);
    if (!digit) return false;
    bits = bits << 6 | (uint32_t)(digit - DIGITS);
    if ((held += 6) >= 8) *item++ = (uint8_t)(bits >> (held -= 8));
  }
  return true;
}

static bool parse_bytes(json *value, size_t size, uint8_t *item) {
  if (json_kind_of(value) == JSON_STRING) return parse_base64(json_bytes(value), size, item);
  if (json_kind_of(value) == JSON_OBJECT || json_length(value) > size) return false;
  if (json_kind_of(value) != JSON_LIST) return json_real(value) == 0;
  for (size_t i = 0; i < json_length(value); i++) {
    json *each = json_item(value, i);
    if (json_kind_of(each) != JSON_INTEGER || (uint64_t)json_integer(each) > 255) return false;
    item[i] = (uint8_t)json_integer(each);
  }
  return true;
}

static bool parse_item(bytes text, json *value, const data_type *type, uint8_t *item) {
  if (json_length(value) == 1 && strchr("iuf", type->kind)) { /* R has no scalars */
    bytes list = text;
    text = json_next_text(&list);
  }
  switch (type->kind) {
    case 'f': return parse_float(text, type->size, item);
    case 'c': return parse_complex(text, value, type->size / 2, item);
    case 'b':
      if (json_is_in_any_case(value, "true")) return *item = 1, true;
      return json_is_in_any_case(value, "false") || parse_integer(text, 'b', 1, item);
    case 'U':
      return parse_utf32(as_string(text, value, (char[LONGEST_NUMBER]){0}), type->size, item);
    case 'S':
    case 'V': return parse_bytes(value, type->size, item);
    case 'M':
    case 'm':
      if (json_is(value, "NaT")) return store64(item, (uint64_t)INT64_MIN), true;
      return parse_integer(text, 'i', type->size, item);
    default: return parse_integer(text, type->kind, type->size, item);
  }
}

shard_status fill_parse(bytes text, const data_type *type, uint8_t *item, shard_error *error) {
  JSON(value);
  if (text.size) TRY(json_parse(text, &value, error));
  if (!value || parse_item(text, value, type, item)) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "'fill_value' %.*s does not fit %s", (int)MIN(text.size, 100),
              text.data, type->name);
}
