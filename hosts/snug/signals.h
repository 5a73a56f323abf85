/* Signals that ask the process to end, turned into requests to the runtime. */
#ifndef SNUG_COMMAND_SIGNALS_H
#define SNUG_COMMAND_SIGNALS_H

#include <snug/snug.h>

/* From now on such a signal calls `request`, which is snug_stop or snug_cancel. */
void signals_catch(snug_runtime *runtime, void (*request)(snug_runtime *));
/* Call it before the runtime ends. Returns the first signal that was caught, or 0. */
int signals_release(void);
/* Ends the process as that signal would have. */
void signals_end_by(int number);

#endif
