/* JSON documents, parsed by json-c. A NULL value is JSON's null, or a member that is absent. */
#ifndef SHARD_JSON_H
#define SHARD_JSON_H

#include "base/scratch.h"
#include "codec/libraries.h"

/* In json-c's order. */
typedef enum {
  JSON_NULL,
  JSON_BOOLEAN,
  JSON_REAL,
  JSON_INTEGER,
  JSON_OBJECT,
  JSON_LIST,
  JSON_STRING
} json_kind;

void json_release(json **value);
#define JSON(name) json *name SCOPED(json_release) = NULL

/* Reads what real files hold, such as NaN and a byte-order mark. */
shard_status json_parse(bytes text, json **value, shard_error *error);
/* Refuses text that some other parser would. */
shard_status json_check_strictly(bytes text, shard_error *error);

json_kind json_kind_of(json *value);
json *json_member(json *object, const char *name);
size_t json_length(json *list); /* 0 for any other kind */
json *json_item(json *list, size_t index);
int64_t json_integer(json *value); /* saturates */
double json_real(json *value);
bytes json_bytes(json *string);
/* A string's contents, or the spelling of any other value. It lives as long as the value. */
const char *json_text(json *value);
bool json_is(json *value, const char *string);
bool json_is_in_any_case(json *value, const char *string);

/* Members that are checked as they are fetched. A failure names the member. */
shard_status json_require(json *object, const char *name, json_kind kind, json **value,
                          shard_error *error);
/* Leaves `*value` alone if the member is absent. */
shard_status json_bounded(json *object, const char *name, int64_t low, int64_t high, int64_t *value,
                          shard_error *error);
/* Which of two strings the member is. Leaves `*is_second` alone if it is absent. */
shard_status json_either(json *object, const char *name, const char *first, const char *second,
                         bool *is_second, shard_error *error);
/* Whether an unknown member says so itself. */
bool json_may_be_ignored(json *value);
/* A setting that we do not know could change what the bytes mean. `known` has names with spaces
 * between them. */
shard_status json_check_settings(json *settings, const char *owner, const char *known,
                                 shard_error *error);
/* Zarr v3 spells a choice as a name, or as an object with a name and a configuration. */
shard_status json_named(json *value, const char *what, const char **name, json **configuration,
                        shard_error *error);

/* ---- The text of values that json_parse has accepted. json-c rounds huge integers, and would not
 * write a document back as it was. */

static inline bytes text_of(const char *string) {
  return (bytes){(const uint8_t *)string, strlen(string)};
}

/* Without white space and a byte-order mark around it. */
bytes json_trim(bytes text);

/* Steps through a list or an object, where names and values come in turn. `*rest` starts as its
 * whole text. The result is empty at the end. */
bytes json_next_text(bytes *rest);
/* Leaves `*value` empty if the member is absent. */
shard_status json_member_text(bytes object, const char *name, bytes *value, shard_error *error);
/* Appends a string's spelling. */
shard_status json_quote(const char *string, buffer *text, shard_error *error);
/* Replaces a part of `text` by bytes from elsewhere. */
shard_status json_splice(buffer *text, bytes place, bytes replacement, shard_error *error);

#endif
