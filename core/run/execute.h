/* Executes a plan. Nothing here allocates or decides. */
#ifndef CORE_EXECUTE_H
#define CORE_EXECUTE_H

#include "run/launch.h"

/* To the end or to the pause. Among several ranks, a failure is deferred and makes the rest of the run idle. */
snug_status execute(run *run);

#endif
