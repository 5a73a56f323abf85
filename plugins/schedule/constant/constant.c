#include "schedule/shared/curve.h"

static const snug_option options[] = {WARMUP_OPTION, {0}};

SCHEDULE_PLUGIN("constant", "keeps the rate, after any warmup", .rate = constant_rate)
