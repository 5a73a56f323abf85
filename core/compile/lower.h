/* Lowers a step's graph to a program: its nodes, then its results and the next versions of its states. */
#pragma once

#include "compile/program.h"

snug_status lower(step_graph *step, const device *device, program *program);
