/* Lowers a step's graph to a program: its nodes, then its results and the next versions of its states. */
#ifndef CORE_LOWER_H
#define CORE_LOWER_H

#include "compile/program.h"

snug_status lower(step_graph *step, const device *device, program *program);

#endif
