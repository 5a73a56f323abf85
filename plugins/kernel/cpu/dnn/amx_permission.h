/* AMX, Intel's matrix unit, which a process must ask Linux for. */
#ifndef CPU_DNN_AMX_PERMISSION_H
#define CPU_DNN_AMX_PERMISSION_H

#include <stdbool.h>

/* Whether the CPU has AMX for bfloat16, and Linux lets this process use it. Asking makes the process's signal frames
 * larger for good, so it waits until there is such a product. */
bool request_amx(void);

#endif
