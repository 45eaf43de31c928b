#ifndef SHARD_CPUS_H
#define SHARD_CPUS_H

#include "extension.h"

/* The CPUs that the control groups named in `membership` allow, rounded up, or INT_MAX for any
 * number. `mount` is where their hierarchies are. */
int cpu_quota(const char *membership, const char *mount);

#endif
