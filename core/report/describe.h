/* Events that show what a plan does. docs/command.md lists their fields. */
#pragma once

#include "schedule/ledger.h"

void describe_split(const plan_set *set);
snug_status describe_plan(const plan_set *set, double milliseconds);
void describe_weights(const model *model, const snug_attr *freeze, const fetching *fetching);
void describe_tasks(const plan *plan);
void describe_timeline(const plan *plan);
