/* Passing failures up. */
#ifndef DATA_CHECK_H
#define DATA_CHECK_H

#include "common/util.h"

#include <snug/plugin.h>

/* The comma lets compilers and analysers see that the result is not SNUG_OK. */
#define REFUSE(host, ...) ((host)->fail((host), SNUG_BAD_INPUT, __VA_ARGS__), SNUG_BAD_INPUT)

#endif
