#include "checkpoint/shared/strategies.h"

CHECKPOINT_PLUGIN("speed", "keeps the outputs of convolutions and matrix products, and recomputes the cheap rest", NULL,
                  search_speed)
