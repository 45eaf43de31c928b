/* A file that shows that an array was not replaced while its metadata kept changing.
 *
 * A replacement removes every object of the old array before it stores the new metadata, and none
 * begins during a stream. So an array is the same one for as long as one of its objects, or a
 * stream's lock, keeps its name. The file is held open, so that no other can get its inode. */
#ifndef SHARD_WITNESS_H
#define SHARD_WITNESS_H

#include "array/array.h"

typedef struct {
  char *path; /* NULL if the array has no such file */
  os_file fd;
} witness;

void witness_release(witness *self);
#define WITNESS(name) witness name SCOPED(witness_release) = {.fd = -1}

shard_status witness_find_object(witness *self, const shard_array *array, shard_error *error);
/* The lock on the shape, if it is held. It is a stream's if the array then grows under it. */
shard_status witness_find_lock(witness *self, const shard_array *array, shard_error *error);
bool witness_stands(const witness *self);

#endif
