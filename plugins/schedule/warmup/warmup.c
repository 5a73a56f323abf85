#include "schedule/shared/curve.h"

static const snug_option options[] = {WARMUP_OPTION, {0}};

SCHEDULE_PLUGIN("warmup", "raises the rate linearly, and then keeps it", .rate = constant_rate)
