#include "quantizer/shared/quantizer.h"

QUANTIZER_PLUGIN("q4_0", "Frozen linear layers in ggml's blocks of 4.5 bits a weight", Q4_0)
