#include "checkpoint/shared/strategies.h"

CHECKPOINT_PLUGIN("memory", "keeps about the square root of the N tensors at which the graph can be cut in two", NULL,
                  search_memory)
