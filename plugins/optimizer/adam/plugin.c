#include "optimizer/shared/adam.h"

ADAM_PLUGIN("adam", "Adam, whose weight decay is added to the gradient", false, "0")
