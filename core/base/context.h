/* What every part of the core reports through: errors, events, log messages and cancellation. */
#pragma once

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <snug/plugin.h>
#include <snug/snug.h>
#include <snug/util.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define TRY SNUG_TRY
/* For an allocation, which has recorded its own failure. */
#define NEED(pointer) TRY((pointer) ? SNUG_OK : SNUG_OUT_OF_MEMORY)

#define COUNT_OF(array) ((int32_t)(sizeof(array) / sizeof((array)[0])))

enum { MESSAGE_BYTES = 8192, REMEMBERED_MESSAGES = 256 };

typedef struct fault {
    int64_t minimum_bytes; /* with SNUG_OVER_BUDGET */
    char message[MESSAGE_BYTES];
} fault;

typedef struct context {
    snug_config config;
    fault fault;
    atomic_bool cancel, stop;
    _Atomic double stop_cancels_ms; /* from this time on `stop` acts as `cancel` does; 0 for never */
    struct context *leader;         /* of a rank that is a thread of another runtime, whose cancelling it heeds */
    int32_t rank;                   /* only the first sends events other than errors and warnings */
    pthread_t caller;
    struct memory_file *files;
    int64_t pool_bytes; /* of all pools */
    bool only_plans;    /* the call allocates no tensors */
    bool muted;         /* the log is, while something is only tried */

    pthread_mutex_t lock; /* for what the data thread shares: the log, and instances' allocations */
    uint64_t logged[REMEMBERED_MESSAGES];
    uint32_t logged_count;
    size_t pending_bytes;
    char pending[2 * MESSAGE_BYTES]; /* messages that wait for the caller's thread: a level, a text and a zero each */
} context;

/* In a variadic function, runs a statement that uses `arguments`, which follow `format`. */
#define WITH_ARGUMENTS(statement)    \
    do {                             \
        va_list arguments;           \
        va_start(arguments, format); \
        statement;                   \
        va_end(arguments);           \
    } while (0)

void fault_record(fault *fault, const char *format, va_list arguments);
void fault_set(fault *fault, const char *format, ...) SNUG_PRINTF(2);
#define context_record(context, ...) fault_set(&(context)->fault, __VA_ARGS__)
/* Records a message and gives `status`. A macro, so that compilers and analysers see which value comes back. */
#define FAIL(context, status, ...) (context_record(context, __VA_ARGS__), (snug_status)(status))
/* These return from the caller: if the input is bad in this way, or if a plugin or the run has gone wrong. */
#define REFUSE_IF(bad, context, ...) TRY((bad) ? FAIL(context, SNUG_BAD_INPUT, __VA_ARGS__) : SNUG_OK)
#define FAIL_IF(bad, context, ...) TRY((bad) ? FAIL(context, SNUG_FAILED, __VA_ARGS__) : SNUG_OK)
/* Puts a place before the recorded message, unless `status` is SNUG_OK, and returns `status`. */
snug_status annotate(context *context, snug_status status, const char *format, ...) SNUG_PRINTF(3);

/* A rank that is a thread of another runtime shares that one's arguments, and must not write to them. */
static inline bool answers_caller(const context *context)
{
    return !context->leader;
}

snug_status poll_cancel(context *context);
void send_event(context *context, const char *event, snug_attrs fields);
/* From any thread. */
void log_message(context *context, int32_t level, const char *format, ...) SNUG_PRINTF(3);
void log_flush(context *context);

double now_ms(void);
