#include "session/train.h"

#include "session/output.h"
#include "session/save.h"
#include "session/setup.h"
#include "session/step.h"
#include "session/swap.h"

#include <math.h>

/* A stop waits this long, from their start, for a step or an evaluation. One that takes longer is done again later. */
enum { GRACE_MS = 1000 };

static snug_status begin(session *session)
{
    const manifest *manifest = &session->config->manifest;
    const settings *settings = settings_of(session);
    if (!feed_is_named(&session->data, FEED_TRAIN))
        return MANIFEST_FAIL(manifest, "data.train", "is missing; name a data plugin, as {\"use\": name, ...}");
    if (!settings->steps && !settings->epochs)
        return MANIFEST_FAIL(manifest, "train", "give train.steps or train.epochs");
    TRY(output_lock(session));
    TRY(ranks_agree(&session->ranks));
    TRY(session_plan_run(session, NULL));
    const int64_t samples = session->data.feeds[FEED_TRAIN].samples;
    if (!settings->steps && samples == SNUG_ENDLESS)
        return MANIFEST_FAIL(manifest, "train.epochs", "this data has no end; give train.steps");
    if (settings->epochs > 1 && samples == SNUG_STREAM)
        return MANIFEST_FAIL(manifest, "train.epochs", "a stream can be read only once");
    if ((settings->keep_best || settings->patience) && !feed_is_named(&session->data, FEED_EVAL))
        return MANIFEST_FAIL(manifest, settings->keep_best ? "train.keep_best" : "train.patience",
                             "it needs data.eval or data.holdout");
    TRY(session_prepare(session));
    TRY(output_begin(session));
    return ranks_agree(&session->ranks);
}

typedef struct loop {
    session *session;
    progress *progress;
    bool stopped, evaluated; /* the second: after the last step */
    bool unsaved;            /* there is progress that no snapshot has */
    double saved_ms;         /* when the last was taken */
} loop;

/* The one at the end of a run is not `scheduled`, so that a pause uses up no patience. */
static snug_status evaluate(loop *loop, bool scheduled)
{
    progress *progress = loop->progress;
    snug_result result;
    context_of(loop->session)->stop_cancels_ms = now_ms() + GRACE_MS;
    const snug_status status = session_evaluate(loop->session, NULL, scheduled, &result);
    context_of(loop->session)->stop_cancels_ms = 0;
    TRY(status);
    loop->unsaved |= progress->unevaluated;
    const bool best = result.loss < progress->best_loss;
    if (best && settings_of(loop->session)->keep_best) {
        TRY(output_weights(loop->session));
        /* A folder with weights cannot be resumed until it has a snapshot. */
        loop->saved_ms = isinf(progress->best_loss) ? -INFINITY : loop->saved_ms;
    }
    progress->stale_evaluations = best ? 0 : progress->stale_evaluations + scheduled;
    progress->best_loss = best ? result.loss : progress->best_loss;
    progress->unevaluated = false;
    return SNUG_OK;
}

static snug_status snapshot_if_due(loop *loop)
{
    enum { GO_ON, SAVE, STOP };
    const settings *settings = settings_of(loop->session);
    const bool due = (settings->snapshot_every && loop->progress->step % settings->snapshot_every == 0) ||
                     (settings->snapshot_minutes > 0 && now_ms() - loop->saved_ms > settings->snapshot_minutes * 60e3);
    /* Ranks have their own clocks, and a signal may reach only some of them. */
    int64_t request = context_of(loop->session)->stop ? STOP : due && loop->unsaved ? SAVE : GO_ON;
    TRY(ranks_max(&loop->session->ranks, &request));
    if (request != SAVE)
        return request == STOP ? SNUG_CANCELLED : SNUG_OK;
    TRY(output_snapshot(loop->session));
    loop->unsaved = false;
    loop->saved_ms = now_ms();
    return SNUG_OK;
}

/* A stop gives SNUG_CANCELLED. */
static snug_status take_steps(loop *loop)
{
    session *session = loop->session;
    const progress *progress = loop->progress;
    const feed *eval = &session->data.feeds[FEED_EVAL];
    for (int64_t epoch = progress->position.epoch;;) {
        const settings *settings = settings_of(session);
        const bool due = settings->eval_every ? progress->step % settings->eval_every == 0
                                              : progress->position.epoch > epoch || progress->position.offset == 0;
        loop->evaluated = due && progress->unevaluated && eval->data && eval->samples != SNUG_STREAM;
        if (loop->evaluated)
            TRY(evaluate(loop, true));
        const bool stops_early = settings->patience && progress->stale_evaluations >= settings->patience;
        if (stops_early)
            log_message(context_of(session), SNUG_LOG_NOTE,
                        "stopping early after step %" PRId64 ": the evaluation loss no longer falls below %.6g",
                        progress->step, progress->best_loss);
        epoch = progress->position.epoch;
        if (stops_early || (settings->steps && progress->step >= settings->steps) ||
            (settings->epochs && epoch >= settings->epochs))
            break;
        TRY(snapshot_if_due(loop));
        const int64_t before = progress->step;
        snug_result result;
        context_of(session)->stop_cancels_ms = now_ms() + GRACE_MS;
        const snug_status status = session_step(session, NULL, &result);
        context_of(session)->stop_cancels_ms = 0;
        loop->unsaved |= progress->step > before;
        TRY(status);
        if (result.samples > 0)
            continue;
        if (progress->step == 0)
            return FAIL(context_of(session), SNUG_BAD_INPUT, "data.train gave no samples");
        if (settings_of(session)->steps)
            log_message(context_of(session), SNUG_LOG_WARNING, "the training data ended after step %" PRId64, before);
        break;
    }
    if (!session->has_learnt)
        return progress->updates ? FAIL(context_of(session), SNUG_BAD_INPUT,
                                        "the run made no update, as no batch had a target that counts in the loss")
                                 : FAIL(context_of(session), SNUG_NOT_FINITE,
                                        "the run made no update, as the gradients of every step overflowed; scale the "
                                        "inputs, lower scaler.init_scale, or try bf16");
    return weights_check_finite(session);
}

/* Agrees among the ranks on how a part of the run has ended. A stop is no failure. */
static snug_status settle(loop *loop, snug_status status)
{
    ranks *ranks = &loop->session->ranks;
    status = ranks_settle(ranks, status);
    int64_t stopped = ranks->context->stop && !poll_cancel(ranks->context);
    if (status != SNUG_CANCELLED || ranks_settle(ranks, ranks_max(ranks, &stopped)) || !stopped)
        return status;
    log_message(ranks->context, SNUG_LOG_NOTE, "stopped after step %" PRId64, loop->progress->step);
    loop->stopped = true;
    return SNUG_OK;
}

/* After a failure the state is that of the last whole step, which is worth keeping. Weights are smaller than a
 * snapshot, so they may fit where that does not. The first error is the one to report. */
static snug_status save_at_end(const loop *loop, snug_status status)
{
    session *session = loop->session;
    const settings *settings = settings_of(session);
    fault first = context_of(session)->fault;
    const snug_status saved = loop->unsaved ? ranks_settle(&session->ranks, output_snapshot(session)) : SNUG_OK;
    first = status ? first : context_of(session)->fault;
    const bool has_best = settings->keep_best && isfinite(loop->progress->best_loss);
    const snug_status written = session->has_learnt && !has_best && (!status || saved || !settings->keep_snapshots)
                                    ? ranks_settle(&session->ranks, output_weights(session))
                                    : SNUG_OK;
    if (status || saved)
        context_of(session)->fault = first;
    return status ? status : saved ? saved : written;
}

snug_status session_train(session *session)
{
    TRY(begin(session));
    loop loop = {session, &session->progress, .saved_ms = now_ms()};
    /* A silent stream must not keep the run from stopping. */
    const feed *train = &session->data.feeds[FEED_TRAIN];
    if (train->samples == SNUG_STREAM)
        train->data->stop = &context_of(session)->stop;
    snug_status status = settle(&loop, take_steps(&loop));
    if (train->samples == SNUG_STREAM)
        train->data->stop = NULL;
    /* The last evaluation waits until the work is safe, unless the snapshot must know whether that was the best. */
    const bool keeps_best = settings_of(session)->keep_best;
    if (!keeps_best)
        TRY(save_at_end(&loop, status));
    if (!status && session->data.feeds[FEED_EVAL].data && !loop.evaluated && !loop.stopped)
        status = settle(&loop, evaluate(&loop, false));
    return keeps_best ? save_at_end(&loop, status) : status;
}
