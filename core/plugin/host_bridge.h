/* The last kernel plugin of a device that is not the CPU. It takes a node that nothing else can and that has no
 * decomposition, copies its inputs to the host, runs a CPU kernel there, and copies the outputs back. */
#ifndef CORE_HOST_BRIDGE_H
#define CORE_HOST_BRIDGE_H

#include "plugin/config.h"

snug_status add_host_bridge(config *config);
/* `kernels` may be NULL. */
bool is_host_bridge(const instance *kernels);

#endif
