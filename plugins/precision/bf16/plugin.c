#include "precision/shared/autocast.h"

AUTOCAST_PLUGIN("bf16", "Activations and products in bfloat16, weights and sums in float32", SNUG_BF16, NULL)
