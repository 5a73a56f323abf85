#include "precision/shared/autocast.h"

AUTOCAST_PLUGIN("fp16", "Activations and products in float16, weights and sums in float32", SNUG_F16, "dynamic")
