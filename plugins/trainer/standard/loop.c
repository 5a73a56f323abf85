#include "loop.h"

#include "common/text.h"
#include "folder.h"
#include "metrics.h"
#include "tensorboard.h"

#include <inttypes.h>
#include <math.h>
#include <snug/data.h>
#include <stdio.h>
#include <time.h>

enum { MESSAGE_BYTES = 8192 };

typedef struct loop_state {
    trainer *self;
    snug_run *run;
    bool stopped, evaluated; /* the second: after the last step */
    bool unsaved;            /* there is progress that no snapshot has */
    double saved_minutes;    /* when the last was taken */
} loop_state;

static double minutes(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((double)now.tv_sec + (double)now.tv_nsec / 1e9) / 60;
}

/* A later loss is weighed against the best only on the same samples, and only if the best weights are there to keep. */
static snug_status review_best(trainer *self)
{
    history *known = &self->history;
    const int64_t samples = snug_max(self->run->eval_samples, 0);
    const bool comparable = !known->eval_samples || known->eval_samples == samples;
    if (!comparable && self->keep_best && known->keeps_best && isfinite(known->best_loss))
        return REFUSE(self, "train.keep_best",
                      "the best weights were chosen on %" PRId64 " samples, and the evaluation now has %" PRId64
                      "; set the data back, or start a new run from those weights",
                      known->eval_samples, samples);
    if (!comparable || (self->keep_best && !known->keeps_best)) {
        known->best_loss = INFINITY;
        known->stale_evaluations = 0;
    }
    known->keeps_best = self->keep_best;
    known->eval_samples = samples;
    return SNUG_OK;
}

static snug_status begin(trainer *self)
{
    const snug_run *run = self->run;
    if (!self->steps && !self->epochs)
        return REFUSE(self, "train", "give train.steps or train.epochs");
    TRY(folder_lock(self));
    TRY(agree(self));
    TRY(run->prepare(self->run));
    if (!self->steps && run->train_samples == SNUG_ENDLESS)
        return REFUSE(self, "train.epochs", "this data has no end; give train.steps");
    if (self->epochs > 1 && run->train_samples == SNUG_STREAM)
        return REFUSE(self, "train.epochs", "a stream can be read only once");
    if ((self->keep_best || self->patience) && !run->eval_samples)
        return REFUSE(self, self->keep_best ? "train.keep_best" : "train.patience",
                      "it needs data.eval or data.holdout");
    if (run->train_samples < 0 && strcmp(snug_attr_string(run->train, "sampling"), "balanced") == 0)
        return REFUSE(self, "train.sampling", "the data has no known length, so its classes cannot be counted");
    TRY(review_best(self));
    folder_clear(self);
    TRY(metrics_open(self));
    TRY(tensorboard_open(self));
    return agree(self);
}

static double sign_of_metric(const trainer *self)
{
    const bool is_cost = snug_is_one_of(self->metric, "perplexity|mae|mse|rmse") ||
                         snug_pattern_matches("*loss", self->metric) || snug_pattern_matches("*error", self->metric);
    return is_cost ? 1 : -1;
}

/* Less of it is better. */
static snug_status find_cost(const trainer *self, snug_attrs fields, double *out_cost)
{
    const snug_attr *metric = snug_attr_get(fields, self->metric);
    *out_cost = sign_of_metric(self) * metric->real;
    if (metric->type == SNUG_ATTR_FLOAT && !(isnan(metric->real) && strcmp(self->metric, "accuracy") == 0))
        return SNUG_OK;
    char known[512] = "loss";
    for (const snug_attr *field = fields.items + 1; field < fields.items + fields.count; field++)
        if (field->type == SNUG_ATTR_FLOAT && !isnan(field->real))
            snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", field->name);
    return REFUSE(self, "train.metric_for_best_model", "the evaluation has no \"%s\"; it has %s", self->metric, known);
}

/* Only an evaluation shows which metrics a loss has, so an unusual name is tried before any time goes into training. */
static snug_status try_metric(const trainer *self)
{
    snug_run *run = self->run;
    if (!run->eval_samples || run->eval_samples == SNUG_STREAM ||
        snug_is_one_of(self->metric, "loss|accuracy|precision|recall|f1|iou|perplexity|mae|rmse|r2"))
        return SNUG_OK;
    snug_attrs fields;
    TRY(run->evaluate(run, false, &fields));
    return find_cost(self, fields, &(double){0});
}

/* The one at the end of a run is not `regular`, so that a pause uses up no patience. */
static snug_status evaluate(loop_state *loop, bool regular)
{
    history *known = &loop->self->history;
    const bool is_news = loop->run->step > known->evaluated_step;
    snug_attrs fields;
    TRY(loop->run->evaluate(loop->run, regular, &fields));
    double loss;
    TRY(find_cost(loop->self, fields, &loss));
    if (is_news)
        TRY(metrics_append(loop->self, "eval", fields));
    loop->unsaved |= is_news;
    const bool best = loss < known->best_loss;
    if (best && loop->self->keep_best) {
        TRY(folder_save_weights(loop->self));
        /* A folder with weights cannot be resumed until it has a snapshot. */
        loop->saved_minutes = isinf(known->best_loss) ? -INFINITY : loop->saved_minutes;
    }
    known->stale_evaluations = best ? 0 : known->stale_evaluations + regular;
    known->best_loss = best ? loss : known->best_loss;
    known->evaluated_step = loop->run->step;
    return SNUG_OK;
}

static snug_status snapshot_if_due(loop_state *loop)
{
    enum { GO_ON, SAVE, STOP };
    trainer *self = loop->self;
    const bool due = (self->snapshot_every && loop->run->step % self->snapshot_every == 0) ||
                     (self->snapshot_minutes > 0 && minutes() - loop->saved_minutes > self->snapshot_minutes);
    /* Ranks have their own clocks, and a signal may reach only some of them. */
    int64_t request = loop->run->is_stopping(loop->run) ? STOP : due && loop->unsaved ? SAVE : GO_ON;
    TRY(loop->run->max(loop->run, &request));
    if (request != SAVE)
        return request == STOP ? SNUG_CANCELLED : SNUG_OK;
    TRY(folder_save_snapshot(self));
    loop->unsaved = false;
    loop->saved_minutes = minutes();
    return SNUG_OK;
}

static bool is_finished(const trainer *self)
{
    const snug_run *run = self->run;
    const bool stops_early = self->patience && self->history.stale_evaluations >= self->patience;
    if (stops_early)
        self->host->log(self->host, SNUG_LOG_NOTE,
                        "stopping early after step %" PRId64 ": the evaluation %s no longer %s %.6g", run->step,
                        self->metric, sign_of_metric(self) > 0 ? "falls below" : "rises above",
                        sign_of_metric(self) * self->history.best_loss);
    return stops_early || (self->steps && run->step >= self->steps) || (self->epochs && run->epoch >= self->epochs);
}

/* A stop gives SNUG_CANCELLED. */
static snug_status take_steps(loop_state *loop)
{
    trainer *self = loop->self;
    snug_host *host = self->host;
    snug_run *run = loop->run;
    for (int64_t epoch = run->epoch;;) {
        const bool due = self->eval_every ? run->step % self->eval_every == 0 : run->epoch > epoch || run->offset == 0;
        loop->evaluated =
            due && run->step > self->history.evaluated_step && run->eval_samples && run->eval_samples != SNUG_STREAM;
        if (loop->evaluated)
            TRY(evaluate(loop, true));
        if (is_finished(self))
            break;
        epoch = run->epoch;
        TRY(snapshot_if_due(loop));
        snug_attrs fields;
        TRY(run->take_step(run, &fields));
        if (fields.count == 0 && run->step == 0)
            return host->fail(host, SNUG_BAD_INPUT, "data.train gave no samples");
        if (fields.count == 0 && self->steps)
            host->log(host, SNUG_LOG_WARNING, "the training data ended after step %" PRId64, run->step);
        if (fields.count == 0)
            break;
        loop->unsaved = true;
        TRY(metrics_append(self, "step", fields));
    }
    if (run->has_learnt)
        return run->save_weights(run, NULL);
    if (run->updates)
        return host->fail(host, SNUG_BAD_INPUT,
                          "the run made no update, as no batch had a target that counts in the loss");
    return host->fail(host, SNUG_NOT_FINITE,
                      "the run made no update, as the gradients of every step overflowed; scale the inputs, lower "
                      "scaler.init_scale, or try bf16");
}

/* Agrees among the ranks on how a part of the run has ended. A stop is no failure. */
static snug_status settle(loop_state *loop, snug_status status)
{
    snug_run *run = loop->run;
    snug_host *host = loop->self->host;
    status = run->settle(run, status);
    int64_t stopped = run->is_stopping(run) && !host->poll_cancel(host);
    if (status != SNUG_CANCELLED || run->settle(run, run->max(run, &stopped)) || !stopped)
        return status;
    host->log(host, SNUG_LOG_NOTE, "stopped after step %" PRId64, run->step);
    loop->stopped = true;
    return SNUG_OK;
}

/* After a failure the state is that of the last whole step, which is worth keeping. Weights are smaller than a
 * snapshot, so they may fit where that does not. The first error is the one to report. */
static snug_status save_at_end(const loop_state *loop, snug_status status)
{
    trainer *self = loop->self;
    snug_run *run = loop->run;
    char first[MESSAGE_BYTES];
    snprintf(first, sizeof first, "%s", run->message);
    const snug_status saved = loop->unsaved ? run->settle(run, folder_save_snapshot(self)) : SNUG_OK;
    if (!status)
        snprintf(first, sizeof first, "%s", run->message);
    const bool has_best = self->keep_best && isfinite(self->history.best_loss);
    const bool writes = run->has_learnt && !has_best && (!status || saved || !self->keep_snapshots);
    const snug_status written = writes ? run->settle(run, folder_save_weights(self)) : SNUG_OK;
    return status || saved ? self->host->fail(self->host, status ? status : saved, "%s", first) : written;
}

snug_status run_loop(trainer *self)
{
    TRY(begin(self));
    loop_state loop = {self, self->run, .saved_minutes = minutes()};
    const snug_status tried = try_metric(self);
    snug_status status = settle(&loop, tried ? tried : take_steps(&loop));
    /* The last evaluation waits until the work is safe, unless the snapshot must know whether that was the best. */
    if (!self->keep_best)
        TRY(save_at_end(&loop, status));
    if (!status && self->run->eval_samples && !loop.evaluated && !loop.stopped)
        status = settle(&loop, evaluate(&loop, false));
    return self->keep_best ? save_at_end(&loop, status) : status;
}
