/* Consolidated metadata: the copies of an array's document that groups above it keep. */
#ifndef SHARD_CONSOLIDATED_H
#define SHARD_CONSOLIDATED_H

#include "array/array.h"

/* A list of the groups that have such a copy, or are to get one. */
typedef struct holder holder;

void holders_release(holder **list);

/* Replaces `*list`. A new array belongs in every consolidated group above it, and an old one only
 * in those that list it. It fails if one of them cannot be written, before anything has changed. */
shard_status holders_find(const shard_array *array, bool is_new, holder **list, shard_error *error);

/* Gives each the document that the array has now. Every other byte of theirs stays as it is. */
shard_status holders_renew(const holder *list, shard_array *array, const shard_options *options,
                           shard_error *error);

#endif
