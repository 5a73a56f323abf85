/* Static memory allocation: an offset for each interval, such that those that are live at once do not overlap. */
#ifndef CHECKPOINT_PLACE_H
#define CHECKPOINT_PLACE_H

#include <snug/checkpoint.h>

snug_status place_intervals(snug_host *host, snug_interval *intervals, int32_t count);

#endif
