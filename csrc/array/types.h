/* Data types and fill values, as the two versions of Zarr spell them. */
#ifndef SHARD_TYPES_H
#define SHARD_TYPES_H

#include "array/json.h"

typedef struct {
  size_t size;
  char kind;     /* NumPy's letter: one of "biufcMmSUV" */
  char name[39]; /* for shard_array_data_type */
} data_type;

/* False unless the name is a boolean's or a number's. */
bool type_of_number(const char *name, data_type *type);
shard_status type_from_v2(json *spelling, data_type *type, bool *big_endian, shard_error *error);
shard_status type_from_v3(json *spelling, data_type *type, shard_error *error);

/* The size of the units that have a byte order. */
size_t type_word_size(const data_type *type);

/* Sets `item`, which starts as zeros, from the text of a JSON value. */
shard_status fill_parse(bytes text, const data_type *type, uint8_t *item, shard_error *error);

#endif
