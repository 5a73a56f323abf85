/* Executes a plan. Nothing here allocates or decides. */
#pragma once

#include "run/launch.h"

/* To the end or to the pause. Among several ranks, a failure is deferred and makes the rest of the run idle. */
snug_status execute(run *run);
