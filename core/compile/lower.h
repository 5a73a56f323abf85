/* Lowers a step's graph to a program: its nodes, then its results and the next versions of its states. Kernels are
 * chosen node by node in order, so that layouts propagate. Views become offsets and strides, and the copies and casts
 * that a kernel needs become tasks of their own. */
#pragma once

#include "compile/program.h"

snug_status lower(step_graph *step, const device *device, program *program);
