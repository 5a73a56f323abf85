/* Strategies do not see state, so its write-after-read hazards are resolved here. Each task that writes it moves after
 * the last reader of the old version and, unless updates may be early, after all that can fail. Each fetch of
 * offloaded state moves one kernel ahead, to overlap it. */
#pragma once

#include "compile/program.h"
#include "schedule/verify.h"

snug_status resolve_hazards(const program *program, schedule schedule);
/* NULL for a store or a load. */
task *task_of(const program *program, snug_action action);
/* Whether the task, which may be NULL, writes lasting state. */
bool commits(const task *task);
