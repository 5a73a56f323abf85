/* An event for each rank, with its memory and what it sends in a step if collectives run on a ring. */
#pragma once

#include "schedule/ledger.h"

snug_status describe_ranks(const plan_set *set);
