#include "array/json.h"

#include <stdio.h>

enum { PARSE_STRICTLY = 1, CHECK_UTF8 = 0x10, WANTS_MORE = 1, OBJECT_WEIGHT = 8 };

static bool is_one_of(uint8_t letter, const char *set) { return letter && strchr(set, letter); }
static bool is_space(uint8_t letter) { return is_one_of(letter, " \t\r\n"); }
static bool is_digit(uint8_t letter) { return letter >= '0' && letter <= '9'; }

static bytes skip(bytes text, size_t count) {
  return (bytes){text.data + count, text.size - count};
}

bytes json_trim(bytes text) {
  if (text.size >= 3 && !memcmp(text.data, "\xEF\xBB\xBF", 3)) text = skip(text, 3);
  while (text.size && is_space(text.data[0])) text = skip(text, 1);
  while (text.size && is_space(text.data[text.size - 1])) text.size--;
  return text;
}

/* From a string's opening quote to its closing one, or past the end. */
static size_t closing_quote(bytes text, size_t at) {
  for (at++; at < text.size && text.data[at] != '"'; at++) at += text.data[at] == '\\';
  return at;
}

/* json-c sets no limit on its memory, and takes comments, single quotes and trailing commas. */
static shard_status check_outline(bytes text, shard_error *error) {
  size_t values = 0, depth = 0;
  uint8_t last = 0;
  for (size_t at = 0; at < text.size; at++) {
    uint8_t letter = text.data[at];
    if (is_space(letter)) continue;
    if (letter == '"') at = closing_quote(text, at);
    bool opens = letter == '{' || letter == '[', closes = letter == '}' || letter == ']';
    if (!letter || letter == '\'' || letter == '/' || (closes && (last == ',' || !depth)))
      return fail(error, SHARD_CORRUPT, "malformed JSON: unexpected character at byte %zu", at);
    depth = depth + opens - closes;
    values += letter == '{' ? OBJECT_WEIGHT : opens || letter == ',';
    if (depth > SHARD_MAX_METADATA_DEPTH)
      return fail(error, SHARD_LIMIT, "JSON nests deeper than the limit of %d",
                  SHARD_MAX_METADATA_DEPTH);
    if (values > SHARD_MAX_METADATA_VALUES)
      return fail(error, SHARD_LIMIT, "JSON has more values than the limit of %d",
                  SHARD_MAX_METADATA_VALUES);
    last = letter;
  }
  return SHARD_OK;
}

static void free_parser(void **parser) {
  if (*parser) json_c.json_tokener_free(*parser);
}

static shard_status parse(bytes text, int flags, json **value, shard_error *error) {
  TRY(library_require(SHARD_LIBRARY_JSON, error));
  if (text.size > SHARD_MAX_METADATA_BYTES)
    return fail(error, SHARD_LIMIT, "JSON exceeds the limit of %d bytes", SHARD_MAX_METADATA_BYTES);
  if (!(text = json_trim(text)).size)
    return fail(error, SHARD_CORRUPT, "malformed JSON: it is empty");
  TRY(check_outline(text, error));
  void *parser SCOPED(free_parser) = json_c.json_tokener_new_ex(SHARD_MAX_METADATA_DEPTH + 1);
  if (!parser) return fail_memory(error);
  json_c.json_tokener_set_flags(parser, flags);
  *value = json_c.json_tokener_parse_ex(parser, (const char *)text.data, (int)text.size);
  size_t end = json_c.json_tokener_get_parse_end(parser);
  if (json_c.json_tokener_get_error(parser) == WANTS_MORE) /* a number may have more digits */
    *value = json_c.json_tokener_parse_ex(parser, "", 1);
  int failure = json_c.json_tokener_get_error(parser);
  if (!failure && end == text.size) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "malformed JSON: %s at byte %zu",
              failure ? json_c.json_tokener_error_desc(failure) : "extra text", end);
}

shard_status json_parse(bytes text, json **value, shard_error *error) {
  return parse(text, 0, value, error);
}

/* Even when it is strict, json-c takes NaN, Infinity, "1.", "-.5", "-01" and raw line breaks. */
static bool is_lax_at(bytes text, size_t at) {
  uint8_t letter = text.data[at], next = at + 1 < text.size ? text.data[at + 1] : 0;
  uint8_t before = at ? text.data[at - 1] : 0, earlier = at > 1 ? text.data[at - 2] : 0;
  if (letter == '.') return !is_digit(before) || !is_digit(next);
  if (is_one_of(letter, "eE") && is_digit(before)) return !is_digit(next) && !is_one_of(next, "+-");
  if (letter == '+' || letter == '-') return !is_digit(next);
  if (letter == '0' && is_digit(next))
    return !is_digit(before) && !is_one_of(before, ".eE+") &&
           !(before == '-' && is_one_of(earlier, "eE"));
  return letter == 'N' || letter == 'I' || letter > 127;
}

shard_status json_check_strictly(bytes text, shard_error *error) {
  JSON(value);
  TRY(parse(text, PARSE_STRICTLY | CHECK_UTF8, &value, error));
  for (size_t at = 0; at < text.size; at++) {
    bool is_lax = is_lax_at(text, at);
    if (text.data[at] == '"')
      for (size_t end = closing_quote(text, at); at < end; at++) is_lax |= text.data[at] < ' ';
    if (is_lax)
      return fail(error, SHARD_CORRUPT, "not strict JSON, which other tools need, at byte %zu", at);
  }
  return SHARD_OK;
}

void json_release(json **value) {
  if (*value) json_c.json_object_put(*value);
}

json_kind json_kind_of(json *value) { return (json_kind)json_c.json_object_get_type(value); }

json *json_member(json *object, const char *name) {
  json *value = NULL;
  return json_c.json_object_object_get_ex(object, name, &value) ? value : NULL;
}

size_t json_length(json *list) {
  return json_kind_of(list) == JSON_LIST ? json_c.json_object_array_length(list) : 0;
}

json *json_item(json *list, size_t index) {
  return index < json_length(list) ? json_c.json_object_array_get_idx(list, index) : NULL;
}

int64_t json_integer(json *value) { return json_c.json_object_get_int64(value); }
double json_real(json *value) { return json_c.json_object_get_double(value); }

bytes json_bytes(json *string) {
  return (bytes){(const uint8_t *)json_text(string),
                 (size_t)json_c.json_object_get_string_len(string)};
}

const char *json_text(json *value) {
  const char *text = json_c.json_object_get_string(value);
  return text ? text : "null";
}

bool json_is(json *value, const char *string) {
  return json_kind_of(value) == JSON_STRING && json_bytes(value).size == strlen(string) &&
         !strcmp(json_text(value), string);
}

static int in_lower_case(int letter) {
  return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
}

bool json_is_in_any_case(json *value, const char *string) {
  if (json_kind_of(value) != JSON_STRING || json_bytes(value).size != strlen(string)) return false;
  for (const char *text = json_text(value); *string; text++, string++)
    if (in_lower_case(*text) != in_lower_case(*string)) return false;
  return true;
}

shard_status json_require(json *object, const char *name, json_kind kind, json **value,
                          shard_error *error) {
  if (!(*value = json_member(object, name)))
    return fail(error, SHARD_CORRUPT, "'%s' is missing", name);
  if (json_kind_of(*value) == kind) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "'%s' has the wrong type: %.100s", name, json_text(*value));
}

shard_status json_bounded(json *object, const char *name, int64_t low, int64_t high, int64_t *value,
                          shard_error *error) {
  json *found = json_member(object, name);
  if (!found) return SHARD_OK;
  const char *text = json_text(found); /* netCDF writes numbers as strings */
  char *end;
  *value = strtoll(text, &end, 10);
  if (is_digit((uint8_t)text[*text == '-']) && !*end && low <= *value && *value <= high)
    return SHARD_OK;
  return fail(error, SHARD_CORRUPT,
              "'%s' must be an integer from %" PRId64 " to %" PRId64 ", not %.100s", name, low,
              high, text);
}

shard_status json_either(json *object, const char *name, const char *first, const char *second,
                         bool *is_second, shard_error *error) {
  json *found = json_member(object, name);
  if (!found) return SHARD_OK;
  if ((*is_second = json_is(found, second)) || json_is(found, first)) return SHARD_OK;
  return fail(error, SHARD_CORRUPT, "'%s' must be '%s' or '%s', not %.100s", name, first, second,
              json_text(found));
}

static bool has_word(const char *words, bytes word) {
  for (size_t length; *words; words += length + (words[length] == ' '))
    if ((length = strcspn(words, " ")) == word.size && !memcmp(words, word.data, length))
      return true;
  return false;
}

bool json_may_be_ignored(json *value) {
  json *needed = json_member(value, "must_understand");
  return json_kind_of(needed) == JSON_BOOLEAN && !json_integer(needed);
}

shard_status json_check_settings(json *settings, const char *owner, const char *known,
                                 shard_error *error) {
  if (json_kind_of(settings) != JSON_OBJECT) return SHARD_OK;
  for (bytes rest = text_of(json_text(settings)), key; (key = json_next_text(&rest)).size;
       json_next_text(&rest)) {
    if (has_word(known, (bytes){key.data + 1, key.size - 2})) continue;
    JSON(name);
    TRY(json_parse(key, &name, error));
    if (!json_may_be_ignored(json_member(settings, json_text(name))))
      return fail(error, SHARD_UNSUPPORTED, "%.100s has the unknown setting %.*s", owner,
                  (int)MIN(key.size, 100), key.data);
  }
  return SHARD_OK;
}

shard_status json_named(json *value, const char *what, const char **name, json **configuration,
                        shard_error *error) {
  json *spelled = json_kind_of(value) == JSON_STRING ? value : json_member(value, "name");
  *name = json_text(spelled);
  if (json_kind_of(spelled) != JSON_STRING)
    return fail(error, SHARD_CORRUPT, "%s must be a name or an object with a name, not %.100s",
                what, json_text(value));
  TRY(json_check_settings(value, what, "name configuration must_understand", error));
  *configuration = json_member(value, "configuration");
  if (!*configuration) return SHARD_OK;
  return json_require(value, "configuration", JSON_OBJECT, configuration, error);
}

bytes json_next_text(bytes *rest) {
  bytes text = json_trim(*rest); /* it starts with a bracket, a comma or a colon */
  if (text.size < 2) return (bytes){0};
  size_t at = 1;
  for (size_t depth = 0; at < text.size - 1; at++) {
    uint8_t letter = text.data[at];
    if (!depth && (letter == ',' || letter == ':')) break;
    if (letter == '"') at = closing_quote(text, at);
    depth = depth + (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
  }
  at = MIN(at, text.size - 1);
  *rest = skip(text, at);
  return json_trim((bytes){text.data + 1, at - 1});
}

shard_status json_member_text(bytes object, const char *name, bytes *value, shard_error *error) {
  *value = (bytes){0};
  for (bytes key; (key = json_next_text(&object)).size;) {
    bytes text = json_next_text(&object);
    JSON(parsed);
    if (memchr(key.data, '\\', key.size)) TRY(json_parse(key, &parsed, error));
    if (parsed ? json_is(parsed, name)
               : key.size == strlen(name) + 2 && !memcmp(key.data + 1, name, key.size - 2))
      *value = text; /* the last one counts, as in every parser */
  }
  return SHARD_OK;
}

shard_status json_quote(const char *string, buffer *text, shard_error *error) {
  TRY(shard_output_append(text, "\"", 1, error));
  for (const uint8_t *at = (const uint8_t *)string; *at; at++) {
    char piece[8];
    snprintf(piece, sizeof piece, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    TRY(shard_output_append(text, piece, strlen(piece), error));
  }
  return shard_output_append(text, "\"", 1, error);
}

shard_status json_splice(buffer *text, bytes place, bytes replacement, shard_error *error) {
  size_t start = (size_t)(place.data - text->data), end = start + place.size;
  TRY(buffer_reserve(text, replacement.size, error));
  memmove(text->data + start + replacement.size, text->data + end, text->size - end);
  memcpy(text->data + start, replacement.data, replacement.size);
  text->size = text->size - place.size + replacement.size;
  return SHARD_OK;
}
