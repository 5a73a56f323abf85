/* Says what a refused budget would have to be with each lever, or memory-saving option, that the manifest leaves off.
 */
#pragma once

#include "schedule/fit.h"

/* After `fit` has refused the request. Gives SNUG_OVER_BUDGET, with the longer message. */
snug_status name_levers(fit_request request);
