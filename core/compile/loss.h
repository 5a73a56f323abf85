/* Adds the loss, as a sum and a count of targets: the loss plugin's, or the model's own. */
#ifndef CORE_LOSS_H
#define CORE_LOSS_H

#include "compile/step_graph.h"

snug_status add_loss(step_graph *step);

#endif
