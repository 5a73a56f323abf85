/* The kinds that decide what the runtime does next. */
#include "mistakes.h"

#include <math.h>
#include <snug/generator.h>
#include <snug/holdout.h>
#include <snug/report.h>
#include <snug/schedule.h>
#include <snug/trainer.h>

static snug_status train(snug_host *host, snug_run *run)
{
    (void)host;
    snug_attrs fields;
    snug_status status = makes("trainer: does not prepare") ? SNUG_OK : run->prepare(run);
    if (makes("trainer: notes that are no JSON"))
        run->notes = "word";
    if (makes("trainer: notes that are no object"))
        run->notes = "[1]";
    status = status ? status : run->take_step(run, makes("trainer: a step with no fields") ? NULL : &fields);
    status =
        status ? status : run->evaluate(run, true, makes("trainer: an evaluation with no fields") ? NULL : &fields);
    if (!status && run->notes)
        status = run->save_snapshot(run, "");
    if (!status && makes("trainer: loads no path"))
        status = run->load_snapshot(run, NULL, &(bool){0});
    return makes("trainer: fails in silence") ? SNUG_FAILED : status;
}

static snug_status find_weights(snug_host *host, const char *folder, bool has_adapter, const char **out_path,
                                bool *out_is_snapshot)
{
    (void)host, (void)folder, (void)has_adapter;
    *out_path = NULL;
    *out_is_snapshot = false;
    return SNUG_OK;
}

static snug_status divide(snug_host *host, const snug_holdout_request *request, snug_holdout_result *out_result)
{
    (void)host, (void)request;
    out_result->samples[SNUG_PART_TRAINING] = makes("holdout: nothing to train on") ? 0 : 6;
    out_result->samples[SNUG_PART_HELD_OUT] = makes("holdout: a negative count held out") ? -1 : 2;
    out_result->samples[SNUG_PART_EVALUATED] = makes("holdout: nothing to evaluate") ? 0 : 2;
    return makes("holdout: fails in silence") ? SNUG_FAILED : SNUG_OK;
}

static snug_status find(snug_host *host, int32_t part, int64_t *places, int64_t count)
{
    (void)host;
    for (int64_t i = 0; i < count; i++)
        places[i] += makes("holdout: an index beyond the data") ? 8 : part == SNUG_PART_TRAINING ? 0 : 6;
    return SNUG_OK;
}

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    (void)host, (void)progress;
    return makes("schedule: a rate of NaN") ? NAN : makes("schedule: a rate beyond float32") ? 1e300 : lr;
}

static snug_status check(snug_host *host, const snug_progress *progress)
{
    (void)host, (void)progress;
    return makes("schedule: fails in silence") ? SNUG_FAILED : SNUG_OK;
}

static void observe(snug_host *host, const snug_progress *progress, double loss)
{
    (void)host;
    progress->numbers[0] = makes("schedule: keeps an infinity") ? INFINITY : loss;
}

static snug_status receive(void *user, const snug_prediction *prediction)
{
    (void)user, (void)prediction;
    return SNUG_OK;
}

static snug_status generate(snug_host *host, const snug_generation *request, const snug_decoder *decoder,
                            snug_generated *out_result)
{
    (void)host, (void)request, (void)out_result;
    if (makes("generator: fails in silence"))
        return SNUG_FAILED;
    const snug_array x = {"x", {SNUG_F32, 2, {1, 4}}, makes("generator: an array without data") ? NULL : (float[4]){0}};
    return decoder->predict(decoder, makes("generator: no batch") ? NULL : &(snug_batch){&x, 1},
                            makes("generator: a negative cache") ? -1 : 0,
                            makes("generator: no receiver") ? NULL : receive, NULL);
}

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    (void)host;
    snug_cost cost = {.size = sizeof cost};
    subject->send(subject, makes("report: an event without a name") ? NULL : "mine", SNUG_ATTRS(SNUG_INT("a", 1)));
    if (makes("report: no list of fields"))
        subject->send(subject, "mine", (snug_attrs){NULL, 1});
    if (makes("report: a field without a name"))
        subject->send(subject, "mine", SNUG_ATTRS(SNUG_INT(NULL, 1)));
    const snug_status status = subject->plan(subject, makes("report: a negative batch") ? -1 : 2, 1 << 30,
                                             makes("report: no room for the cost") ? NULL : &cost);
    return makes("report: fails in silence") ? SNUG_FAILED : status;
}

const snug_entry *const drivers[] = {
    ENTRY("trainer", "mine", NULL, snug_trainer, train, train, find_weights, NULL, NULL, NULL),
    ENTRY("holdout", "stratified", NULL, snug_holdout, divide, find),
    ENTRY("schedule", "mine", NULL, snug_schedule, rate, check, observe),
    ENTRY("generator", "mine", NULL, snug_generator, generate),
    ENTRY("report", "mine", NULL, snug_report, SNUG_REPORT_PLANS, write_report),
    NULL};
