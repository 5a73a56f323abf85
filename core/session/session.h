/* A session: all that set-up makes from a manifest. Only this folder and the API see it. */
#pragma once

#include "passes/runner.h"

#include <snug/schedule.h>

/* How far training has come. A snapshot holds all of it. */
typedef struct progress {
    int64_t step, updates; /* a skipped step makes no update */
    position position;
    int64_t swaps_passed; /* of the manifest's list */
    double schedule[SNUG_SCHEDULE_NUMBERS];
} progress;

/* If set-up fails, it is undone and may be tried again. */
typedef struct session {
    pool pool;
    instance_set instances;
    ranks ranks;
    device device;
    model model;
    const manifest *given; /* as it was before any swap */
    config *config;
    plan_set *plans, *decoding; /* the second only while a text is generated, so that its cache ends with that */
    int64_t beside_decoding;    /* bytes of the data and the optimizer */
    instance *generator;
    workspace workspace;
    data_loader data;
    signature train_fields;

    bool swaps_checked, swapped;
    bool has_learnt; /* a step has updated the weights from a valid target */
    bool torn;       /* a step failed halfway through its update */
    progress progress;
    instance *trainer;
    snug_run run;
    snug_attr event[16]; /* the fields of the last step or evaluation */
    int32_t event_fields;
} session;

static inline context *context_of(const session *session)
{
    return session->pool.context;
}

static inline const settings *settings_of(const session *session)
{
    return &session->config->settings;
}

/* Valid until the plans or the progress change. */
static inline runner runner_of(session *session)
{
    plan_set *plans = session->decoding ? session->decoding : session->plans;
    return (runner){context_of(session),    session->config,
                    &session->model,        plans,
                    &session->workspace,    &session->data,
                    &session->ranks,        settings_of(session)->seed,
                    session->progress.step, session->progress.position};
}
