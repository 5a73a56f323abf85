/* The last part of a step's graph. The order is fixed: unscale once, check, clip, update, adjust the scale. Every
 * change of state is guarded by the check. */
#ifndef CORE_UPDATE_H
#define CORE_UPDATE_H

#include "compile/training.h"

snug_status add_update(training *training);

#endif
