/* Passing failures up. */
#ifndef DATA_CHECK_H
#define DATA_CHECK_H

#include <snug/plugin.h>

#define TRY(call)                           \
    do {                                    \
        const snug_status status_ = (call); \
        if (status_ != SNUG_OK)             \
            return status_;                 \
    } while (0)

/* The comma lets compilers and analysers see that the result is not SNUG_OK. */
#define REFUSE(host, ...) ((host)->fail((host), SNUG_BAD_INPUT, __VA_ARGS__), SNUG_BAD_INPUT)

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
