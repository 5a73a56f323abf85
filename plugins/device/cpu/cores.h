#ifndef CPU_DEVICE_CORES_H
#define CPU_DEVICE_CORES_H

/* The whole cores that the CPU quota of the process's control groups pays for, at least 1; INT_MAX without a quota.
 * `membership` and `mount` are where Linux puts /proc/self/cgroup and /sys/fs/cgroup. */
int quota_cores(const char *membership, const char *mount);

#endif
