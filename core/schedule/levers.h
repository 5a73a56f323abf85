/* The levers, or memory-saving options, that a refusal names. */
#pragma once

#include "schedule/fit.h"

/* After `fit` has refused the request, adds the least budget with each memory-saving option that the manifest leaves
 * off to the message. Gives SNUG_OVER_BUDGET. */
snug_status name_levers(fit_request request);
