#include "optimizer/shared/adam.h"

ADAM_PLUGIN("adamw", "Adam with decoupled weight decay", true, "0.01")
