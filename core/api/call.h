/* A call of the API: what brackets it, and how it reaches the ranks that are threads of this runtime. */
#pragma once

#include "session/session.h"

#include <fenv.h>
#include <locale.h>

struct snug_runtime {
    context context;
    pool pool;
    loader loader;
    manifest manifest; /* as given; the configuration has the version that is in force */
    session *session;
    LIST(struct follower *) followers; /* the other ranks, if they are our threads */

    locale_t c_locale, callers_locale;
    fenv_t callers_float_mode;
    atomic_bool busy;
};

typedef struct call call;
struct call {
    /* Runs on every rank's runtime. `result` is that rank's own. */
    snug_status (*work)(snug_runtime *runtime, const call *call, snug_result *result);
    bool only_plans;
    const char *text;
    const snug_batch *batch;
    snug_array *arrays;
    int32_t count;
    int64_t index;
    double number;
    snug_prediction_fn *receive;
    snug_write_fn *write;
    void *user;
    snug_result *out_result; /* the program's; may be NULL */
};

/* Refuses a call from a callback or a second thread, without touching what the running call is using. */
bool call_enter(snug_runtime *runtime);
snug_status call_leave(snug_runtime *runtime, snug_status status);

/* Opens the session if need be, and returns when all ranks of this runtime are done. */
snug_status call_ranks(snug_runtime *runtime, const call *call);
void close_ranks(snug_runtime *runtime);

#define BAD_ARGUMENTS "%s: an argument is NULL or out of range, or a struct lacks its size"
#define CHECKED(valid, work) ((valid) ? (work) : FAIL(&runtime->context, SNUG_BAD_INPUT, BAD_ARGUMENTS, __func__))
#define PLAIN_CALL(valid, work) return call_enter(runtime) ? call_leave(runtime, CHECKED(valid, work)) : SNUG_BAD_INPUT
/* Defines a function of the API that every rank makes. The rest are the fields of its call. */
#define RANKS_API(name, parameters, valid, ...)                               \
    snug_status name parameters                                               \
    {                                                                         \
        PLAIN_CALL(valid, call_ranks(runtime, &(call){.work = __VA_ARGS__})); \
    }

/* Defines a call's work, which follows a stage of set-up and can use `runtime`, `session`, `runner`, `call` and
 * `result`. What it writes through ANSWER reaches the program from one rank only. */
#define WORK_AFTER(name, setup, work)                                                     \
    static snug_status name(snug_runtime *runtime, const call *call, snug_result *result) \
    {                                                                                     \
        session *session = runtime->session;                                              \
        TRY(setup);                                                                       \
        const runner runner = runner_of(session);                                         \
        (void)call, (void)result, (void)runner;                                           \
        return work;                                                                      \
    }
#define WORK(name, work) WORK_AFTER(name, SNUG_OK, work)
#define ANSWER(type, pointer) (answers_caller(&runtime->context) ? (type *)(pointer) : &(type){0})
