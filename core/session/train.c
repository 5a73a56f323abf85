#include "session/train.h"

#include "session/output.h"
#include "session/setup.h"
#include "session/step.h"
#include "session/swap.h"

#include <math.h>

static snug_status check_length(const session *session)
{
    const manifest *manifest = &session->config->manifest;
    const settings *settings = settings_of(session);
    const int64_t samples = session->data.feeds[FEED_TRAIN].samples;
    if (!settings->steps && samples == SNUG_ENDLESS)
        return MANIFEST_FAIL(manifest, "train.epochs", "this data has no end; give train.steps");
    if (settings->epochs > 1 && samples == SNUG_STREAM)
        return MANIFEST_FAIL(manifest, "train.epochs", "a stream can be read only once");
    if ((settings->keep_best || settings->patience) && !feed_is_named(&session->data, FEED_EVAL))
        return MANIFEST_FAIL(manifest, settings->keep_best ? "train.keep_best" : "train.patience",
                             "it needs data.eval or data.holdout");
    return SNUG_OK;
}

static snug_status begin(session *session)
{
    const manifest *manifest = &session->config->manifest;
    if (!feed_is_named(&session->data, FEED_TRAIN))
        return MANIFEST_FAIL(manifest, "data.train", "is missing; name a data plugin, as {\"use\": name, ...}");
    if (!settings_of(session)->steps && !settings_of(session)->epochs)
        return MANIFEST_FAIL(manifest, "train", "give train.steps or train.epochs");
    TRY(output_lock(session));
    TRY(ranks_agree(&session->ranks));
    TRY(session_plan_run(session, NULL));
    TRY(check_length(session));
    TRY(session_prepare(session));
    return output_begin(session);
}

static bool is_out_of_patience(const session *session)
{
    return settings_of(session)->patience && session->progress.stale_evaluations >= settings_of(session)->patience;
}

static bool is_finished(const session *session)
{
    const settings *settings = settings_of(session);
    const progress *progress = &session->progress;
    return (settings->steps && progress->step >= settings->steps) ||
           (settings->epochs && progress->position.epoch >= settings->epochs) || is_out_of_patience(session);
}

static snug_status evaluate(session *session, bool due)
{
    progress *progress = &session->progress;
    snug_result result;
    TRY(session_evaluate(session, NULL, due, &result));
    const bool best = result.loss < progress->best_loss;
    progress->stale_evaluations = best ? 0 : progress->stale_evaluations + 1;
    if (best && settings_of(session)->keep_best)
        TRY(output_weights(session));
    progress->best_loss = best ? result.loss : progress->best_loss;
    return SNUG_OK;
}

typedef struct loop {
    int64_t evaluated, saved; /* the steps after which that was last done */
    bool data_ended, stopped;
} loop;

static snug_status take_step(session *session, loop *loop)
{
    const progress *progress = &session->progress;
    const int64_t epoch = progress->position.epoch;
    snug_result result;
    TRY(session_step(session, NULL, &result));
    loop->data_ended = result.samples == 0;
    if (loop->data_ended)
        return progress->step > 0 ? SNUG_OK : FAIL(context_of(session), SNUG_BAD_INPUT, "data.train gave no samples");

    const settings *settings = settings_of(session);
    const feed *eval = &session->data.feeds[FEED_EVAL];
    const bool due =
        settings->eval_every ? progress->step % settings->eval_every == 0 : progress->position.epoch > epoch;
    if (due && eval->data && eval->samples != SNUG_STREAM) {
        TRY(evaluate(session, true));
        loop->evaluated = progress->step;
    }
    if (settings->snapshot_every && progress->step % settings->snapshot_every == 0) {
        loop->saved = progress->step;
        TRY(output_snapshot(session));
    }
    return SNUG_OK;
}

static snug_status take_steps(session *session, loop *loop, atomic_bool *stop)
{
    while (!loop->data_ended && !is_finished(session)) {
        /* A signal may reach only some of the ranks, and at different steps. */
        int64_t stopping = atomic_load(stop);
        TRY(ranks_max(&session->ranks, &stopping));
        const snug_status status = stopping ? SNUG_OK : take_step(session, loop);
        const bool stream_stopped = status == SNUG_CANCELLED && session->ranks.count == 1 && atomic_load(stop) &&
                                    !poll_cancel(context_of(session));
        loop->stopped = stopping || stream_stopped;
        if (status || loop->stopped)
            return loop->stopped ? SNUG_OK : status;
    }
    return SNUG_OK;
}

snug_status session_train(session *session, atomic_bool *stop)
{
    TRY(begin(session));
    TRY(ranks_agree(&session->ranks));
    const progress *progress = &session->progress;
    loop loop = {.evaluated = -1, .saved = progress->step};
    /* A silent stream must not keep the run from stopping. */
    const feed *train = &session->data.feeds[FEED_TRAIN];
    if (train->samples == SNUG_STREAM)
        train->data->stop = stop;
    const snug_status status = ranks_settle(&session->ranks, take_steps(session, &loop, stop));
    if (train->samples == SNUG_STREAM)
        train->data->stop = NULL;
    if (status) {
        /* The state is that of the last whole step, which is worth keeping. The first error is the one to report. */
        const fault first = context_of(session)->fault;
        if (progress->step > loop.saved)
            ranks_settle(&session->ranks, session->torn ? status : output_snapshot(session));
        context_of(session)->fault = first;
        return status;
    }
    if (loop.data_ended && settings_of(session)->steps)
        log_message(context_of(session), SNUG_LOG_WARNING, "the training data ended after step %" PRId64,
                    progress->step);
    if (is_out_of_patience(session))
        log_message(context_of(session), SNUG_LOG_NOTE,
                    "stopping early after step %" PRId64 ": the evaluation loss no longer falls below %.6g",
                    progress->step, progress->best_loss);
    if (loop.stopped)
        log_message(context_of(session), SNUG_LOG_NOTE, "stopped after step %" PRId64, progress->step);
    if (progress->step > loop.saved)
        TRY(output_snapshot(session));
    if (progress->step > 0 && (!settings_of(session)->keep_best || isinf(progress->best_loss)))
        TRY(output_weights(session));
    const bool evaluates = !loop.stopped && session->data.feeds[FEED_EVAL].data && loop.evaluated != progress->step;
    return evaluates ? evaluate(session, false) : SNUG_OK;
}
