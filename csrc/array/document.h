/* An array's zarr.json or .zarray, as it was at one moment. */
#ifndef SHARD_DOCUMENT_H
#define SHARD_DOCUMENT_H

#include <stdatomic.h>

#include "array/metadata.h"
#include "extension.h"

/* Shared, and immutable except for what its context remembers. */
typedef struct {
  atomic_int references;
  char *path, *claim_path;
  bytes text;
  metadata *metadata;
  shard_context ordinary; /* for reads and writes, which must keep the rows that others claim */
} document;

/* claim.h says who holds these. */
#define JOB_LOCK ".pyshard-job"
#define ROWS_LOCK ".pyshard-rows"

/* To be freed. NULL if there is no memory. */
char *join_path(const char *folder, const char *name);

/* An absolute path without links, to be freed. Its end need not exist. NULL, with errno, on
 * failure. */
char *real_path_of(const char *path);

/* Names a file in the message of a failure. Of a long path, the end says most. */
shard_status in_file(shard_status status, shard_error *error, const char *path);

/* The whole of a metadata file, to be freed. `text->data` is NULL if it is missing. */
shard_status read_metadata_file(const char *path, bytes *text, shard_error *error);

/* Parses a copy of the text. */
shard_status document_create(const char *folder, int version, bytes text, document **result,
                             shard_error *error);
shard_status document_load(const char *folder, document **result, shard_error *error);

/* A context that checks only the document. */
shard_context document_context(const document *self);

void document_release(document **self);
#define DOCUMENT(name) document *name SCOPED(document_release) = NULL

#endif
