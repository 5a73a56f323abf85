/* Adds the loss, as a sum and a count of targets: the loss plugin's, or the model's own. */
#pragma once

#include "compile/step_graph.h"

/* A prediction has none, and keeps the outputs that are wanted. */
snug_status add_loss(step_graph *step);
/* Before the rewrites: finds out whether the batch may be split, and the terms of a loss that the model computes. */
snug_status survey_samples(step_graph *step);
