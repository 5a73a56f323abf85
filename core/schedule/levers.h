/* Says what a refused budget would have to be with each lever that the manifest leaves off. */
#ifndef CORE_LEVERS_H
#define CORE_LEVERS_H

#include "schedule/fit.h"

/* After `fit` has refused the request. Gives SNUG_OVER_BUDGET, with the longer message. */
snug_status name_levers(fit_request request);

#endif
