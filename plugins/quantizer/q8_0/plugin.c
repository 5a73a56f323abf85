#include "quantizer/shared/quantizer.h"

QUANTIZER_PLUGIN("q8_0", "Frozen linear layers in ggml's blocks of 8.5 bits a weight", Q8_0)
