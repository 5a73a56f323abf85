/* One training step. */
#include "session/step.h"

#include "base/tensor.h"
#include "base/text.h"

#include <math.h>
#include <snug/scaler.h>

void session_aim(session *session, plan *plan, const batch *batch, int64_t first, run *run)
{
    run->workspace = &session->workspace;
    run->plan = plan;
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        run->fields[i] = batch->device[i] ? batch->device[i] + first * batch->sample_bytes[i] : NULL;
}

snug_status session_run(session *session, plan *plan, const batch *batch, int64_t first, run *run)
{
    TRY(session_prepare(session, plan));
    session_aim(session, plan, batch, first, run);
    return execute(run);
}

snug_status add_scalar_result(const run *run, const char *name, double *sum)
{
    const result *result = program_result(&run->plan->program, name);
    double value = NAN;
    TRY(result ? result_read(run, result, 0, 1, &value, SNUG_F64) : SNUG_OK);
    *sum += value;
    return SNUG_OK;
}

/* The samples of one run; or 0 if the step is one plan. */
static int64_t micro_batch_for(const session *session, int64_t samples)
{
    const plan_set *set = session->plans;
    const int64_t asked = settings_of(session)->micro_batch, most = session->model.info.max_samples;
    const int64_t limit = SMALLER(asked ? asked : INT64_MAX, most > 0 ? most : INT64_MAX);
    const int64_t share = largest_share(set, samples);
    if (plan_set_splits(set))
        return SMALLER(set->micro_batch, share);
    return share > limit ? limit : ranks_are_many(&session->ranks) ? share : 0;
}

/* `samples` are those of all ranks. */
static snug_status require_first_plan(const session *session, const signature *fields, int64_t samples, plan **out_plan)
{
    const int64_t micro = micro_batch_for(session, samples);
    const signature wanted = signature_for(fields, micro ? MODE_ACCUMULATE : MODE_STEP, micro ? micro : samples);
    return plan_require(session->plans, &wanted, NULL, 0, largest_share(session->plans, samples), out_plan);
}

static snug_status get_batch(step *step, const snug_batch *given)
{
    session *session = step->session;
    const settings *settings = settings_of(session);
    plan *first = NULL;
    if (given) {
        signature fields;
        int64_t samples;
        TRY(batch_describe(session, given, true, &fields, &samples));
        TRY(require_first_plan(session, &fields, samples, &first));
        TRY(batch_stage(session, given, &fields, first, 0, samples, data_share(&session->ranks), &step->batch));
    } else {
        const feed *train = &session->feeds[FEED_TRAIN];
        if (!train->data)
            return MANIFEST_FAIL(&session->config->manifest, "data.train",
                                 "is missing, and the step was given no batch");
        const read_job job = {train,          NULL, session->progress.position, session->plans->batch,
                              settings->seed, true, settings->shuffle,          data_share(&session->ranks)};
        TRY(staging_fit(&session->staging, session->plans->staging));
        TRY(staging_next_training(&session->staging, job, &step->batch));
        if (step->batch->total == 0)
            return SNUG_OK;
        TRY(require_first_plan(session, &step->batch->fields, step->batch->total, &first));
    }
    memcpy(step->needs, first->needs, sizeof step->needs);
    return batch_check_ranges(session, step->batch, step->needs);
}

static double current_rate(const session *session, const group *group)
{
    const config *config = session->config;
    const int64_t batch = config->settings.batch ? config->settings.batch : session->plans->batch;
    const double growth = config->reference_batch ? (double)batch / (double)config->reference_batch : 1;
    return scheduled_rate(&config->schedule, group->rate * growth, session->progress.updates,
                          session_total_steps(session));
}

snug_random_key step_random_key(const step *step, int64_t first, int64_t samples)
{
    return (snug_random_key){settings_of(step->session)->seed, step->session->progress.step + 1,
                             step->batch->first + first, samples, step->batch->total};
}

static snug_status run_whole(step *step)
{
    const signature wanted = signature_for(&step->batch->fields, MODE_STEP, step->batch->samples);
    plan *plan = NULL;
    TRY(plan_require(step->session->plans, &wanted, NULL, 0, 0, &plan));
    step->run.scalars.key = step_random_key(step, 0, step->batch->samples);
    TRY(session_run(step->session, plan, step->batch, 0, &step->run));
    TRY(add_scalar_result(&step->run, RESULT_COUNT, &step->count));
    return add_scalar_result(&step->run, RESULT_LOSS_SUM, &step->loss_sum);
}

/* A rank that finds no cause of its own leaves the word to the others. */
static snug_status blame_overflow(const step *step)
{
    context *context = context_of(step->session);
    const plan *plan = step->run.plan;
    if (batch_blame_non_finite(step->session, step->batch, step->needs))
        return SNUG_NOT_FINITE;
    TRY(ranks_agree(&step->session->ranks));
    const char *advice = TABLE(snug_scaler, step->session->config->scaler)->adjust
                             ? ", although the loss scale cannot fall further; try bf16 or fp32"
                             : "; try a lower learning rate";
    for (int32_t i = 0; i < plan->checked_count; i++) {
        double norm;
        TRY(result_read(&step->run, program_result(&plan->program, RESULT_NORMS), i, 1, &norm, SNUG_F64));
        if (!isfinite(norm))
            return FAIL(context, SNUG_NOT_FINITE, "the gradient of \"%s\" is not finite%s", plan->checked[i]->spec.name,
                        advice);
    }
    TRY(ranks_agree(&step->session->ranks));
    return FAIL(context, SNUG_NOT_FINITE, "the norm of the gradients is not finite%s", advice);
}

/* Does nothing if the data has ended. */
static snug_status try_step(session *session, const snug_batch *given, step *step)
{
    *step = (struct step){.session = session};
    TRY(get_batch(step, given));
    if (step->batch->total == 0)
        return SNUG_OK;
    for (int32_t i = 0; i < session->config->groups.count; i++)
        step->run.scalars.rates[i] = (float)current_rate(session, &session->config->groups.items[i]);
    step->run.profiled = settings_of(session)->profile;
    const int64_t micro = micro_batch_for(session, step->batch->total);
    snug_status status = micro ? run_micro_batches(step, micro) : run_whole(step);
    bool torn = status && step->run.committed;
    double fatal = 0;
    if (!status) {
        TRY(add_scalar_result(&step->run, RESULT_FATAL, &fatal));
        TRY(add_scalar_result(&step->run, RESULT_FINITE, &step->finite));
        TRY(add_scalar_result(&step->run, RESULT_SCALE, &step->scale));
        status = fatal ? blame_overflow(step) : SNUG_OK;
        torn = status && step->run.plan->program.updates_early;
    }
    if (torn)
        context_record(context_of(session),
                       "%s. %s, so the weights are no longer those of a whole step, and nothing more will be saved",
                       context_of(session)->fault.message,
                       step->run.plan->program.updates_early ? "With memory.early_update some were updated already"
                                                             : "The update had begun");
    session->torn |= torn;
    return status;
}

static snug_status run_step(session *session, const snug_batch *given, step *step)
{
    return ranks_settle(&session->ranks, try_step(session, given, step));
}

snug_status session_step(session *session, const snug_batch *batch, snug_result *out)
{
    TRY(session_plan_run(session, batch));
    TRY(session_apply_due_swaps(session));
    const double start = now_ms();
    progress *progress = &session->progress;
    step step;
    *out = (snug_result){.size = sizeof *out, .step = progress->step, .loss = NAN, .accuracy = NAN};
    TRY(ranks_agree(&session->ranks));
    snug_status status = run_step(session, batch, &step);
    /* Larger batches may have left staging or gradient sums that this one has no use for. New plans have none. */
    if (status == SNUG_OVER_BUDGET) {
        TRY(session_reconfigure(session, &session->config->manifest));
        TRY(ranks_agree(&session->ranks));
        status = run_step(session, batch, &step);
    }
    if (!status && step.batch->total == 0)
        return SNUG_OK;
    /* A batch that is at fault is passed over, so that the next step can work. Any other is tried again. */
    if (!batch && step.batch && (!status || status == SNUG_BAD_INPUT || status == SNUG_NOT_FINITE))
        progress->position = step.batch->next;
    TRY(status ? annotate(context_of(session), status, "step %" PRId64, progress->step + 1) : SNUG_OK);

    const double rate = current_rate(session, &session->config->groups.items[session->config->groups.count - 1]);
    progress->step++;
    progress->updates += step.finite != 0;
    *out = (snug_result){
        sizeof *out, !step.finite, progress->step, step.batch->total, step.count > 0 ? step.loss_sum / step.count : 0,
        NAN};
    const snug_attrs fields =
        SNUG_ATTRS(SNUG_INT("step", out->step), SNUG_FLOAT("loss", out->loss), SNUG_FLOAT("step_ms", now_ms() - start),
                   SNUG_FLAG("skipped", out->skipped), SNUG_FLOAT("loss_scale", isnan(step.scale) ? 1 : step.scale),
                   SNUG_FLOAT("lr", rate), SNUG_INT("samples", out->samples),
                   SNUG_INT("epoch", step.batch->from.epoch + 1), SNUG_INT("steps", session_total_steps(session)));
    send_event(context_of(session), "step", fields);
    return output_metrics(session, "step", fields);
}
