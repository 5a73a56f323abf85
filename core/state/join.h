/* How a rank finds the others: the layout that the manifest asks for, the comms, and the parallel plugins. */
#pragma once

#include "state/device.h"

/* In this order. Ranks that only plan may be a preview. `leader` is NULL for the first rank. */
snug_status ranks_join(ranks *ranks, config *config, instance_set *set, bool only_plans, int32_t rank,
                       const struct ranks *leader);
snug_status ranks_find_place(ranks *ranks, const manifest *manifest);
snug_status ranks_connect(ranks *ranks, config *config, instance_set *set, device *device);
