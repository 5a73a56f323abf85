#include "checkpoint/shared/planner.h"

CHECKPOINT_PLUGIN("none", "keeps every activation and recomputes nothing", NULL, NULL)
