/* Continues a text with a language model, a token at a time. */
#ifndef SNUG_COMMAND_GENERATE_H
#define SNUG_COMMAND_GENERATE_H

#include "arguments.h"
#include "display.h"

/* Prints the prompt and its continuation or, as JSON, the event "text". */
snug_status generate(snug_runtime *runtime, const arguments *given, display *screen);

#endif
