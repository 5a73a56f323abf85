/* What a plan set costs in memory and time. */
#pragma once

#include "schedule/plan_set.h"

/* For one micro-batch in flight. */
int64_t plan_set_inbox_bytes(const plan_set *set);
/* How many of a plan the arena holds at once. */
int32_t plan_copies(const plan_set *set, const plan *plan);
int64_t plan_set_weight_bytes(const plan_set *set);
/* What the budget counts of the plans themselves, of the records of states, and of a graph to compile one more. */
int64_t plan_set_plan_bytes(const plan_set *set);
/* All that the budget counts but the arena, and the arena that the set's plans need. */
int64_t plan_set_held_bytes(const plan_set *set);
int64_t plan_set_arena_bytes(const plan_set *set);
int64_t plan_set_peak_bytes(const plan_set *set);
/* How often a plan runs in a full step, for a set as `fit` leaves it. */
double plan_runs(const plan_set *set, const plan *plan);
/* That step by the cost model; if `plain`, with every plan in its listed order. */
double plan_set_step_seconds(const plan_set *set, bool plain);
/* What the budget adds to that, as a share. */
double plan_set_extra_time(const plan_set *set);
int64_t slot_bytes_for(const field_need *needs, int64_t samples);
snug_status refuse_budget(context *context, int64_t budget, int64_t minimum);
