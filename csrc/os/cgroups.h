/* Linux's control groups. A container sees all of its host's CPUs, but is throttled if it uses more
 * than its quota. */
#ifndef SHARD_CGROUPS_H
#define SHARD_CGROUPS_H

/* The CPUs that the control groups named in `membership` allow, rounded up, or INT_MAX for any
 * number. `mount` is where their hierarchies are. */
int cpu_quota(const char *membership, const char *mount);

#endif
