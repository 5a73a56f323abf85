/* The last kernel plugin of a device that is not the CPU. It takes a node that nothing else can and that has no
 * decomposition, copies its inputs to the host, runs a CPU kernel there, and copies the outputs back. */
#pragma once

#include "plugin/instance.h"

snug_status add_host_bridge(instance_set *set, const instance_list *host_kernels, instance_list *kernels);
/* `kernels` may be NULL. */
bool is_host_bridge(const instance *kernels);
