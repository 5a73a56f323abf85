#include "session/step.h"

#include "passes/infer.h"
#include "passes/micro_batches.h"
#include "session/setup.h"
#include "session/swap.h"

#include <snug/scaler.h>

/* The samples of one run; or 0 if the step is one plan. */
static int64_t micro_batch_for(const runner *runner, int64_t samples)
{
    const plan_set *set = runner->plans;
    const int64_t asked = runner->config->settings.micro_batch, most = runner->model->info.max_samples;
    const int64_t limit = least_limit(least_limit(asked, most), set->most_samples), share = largest_share(set, samples);
    if (plan_set_splits(set))
        return MIN(MIN(set->micro_batch, limit), share);
    return share > limit ? limit : ranks_are_many(runner->ranks) ? share : 0;
}

/* `samples` are those of all ranks. */
static snug_status require_first_plan(const runner *runner, const signature *fields, int64_t samples, plan **out_plan)
{
    const int64_t micro = micro_batch_for(runner, samples);
    const signature wanted = signature_for(fields, micro ? MODE_ACCUMULATE : MODE_STEP, micro ? micro : samples);
    return plan_require(runner->plans, wanted, largest_share(runner->plans, samples), out_plan);
}

/* Ranks that share a batch do not know how the others have packed theirs. */
static int64_t rows_of(const step *step)
{
    return step->runner->ranks->sizes[SNUG_GROUP_DATA] > 1 ? step->batch->total : step->batch->samples;
}

static snug_status get_batch(step *step, const snug_batch *given)
{
    const runner *runner = step->runner;
    plan *first = NULL;
    if (given) {
        signature fields;
        int64_t samples;
        TRY(batch_describe(runner->data, given, true, &fields, &samples));
        TRY(require_first_plan(runner, &fields, samples, &first));
        TRY(runner_stage(runner, given, &fields, first, 0, samples, data_share(runner->ranks), &step->batch));
    } else {
        const feed *train = &runner->data->feeds[FEED_TRAIN];
        REFUSE_KEY_IF(!train->data, &runner->config->manifest, "data.train",
                      "is missing, and the step was given no batch");
        const bool whole = !micro_batch_for(runner, runner->plans->batch) && train->samples > 0;
        read_job job = {train, NULL, runner->position, runner->plans->batch, runner->seed, .training = true};
        job.shuffle = runner->config->settings.shuffle;
        job.share = data_share(runner->ranks);
        job.flags = SNUG_READ_MAY_PACK | (whole && runner->plans->device->info.host_memory) * SNUG_READ_MAY_LENGTHEN;
        TRY(staging_fit(&runner->data->staging, runner->plans->staging));
        TRY(staging_next_training(&runner->data->staging, job, &step->batch));
        if (step->batch->total == 0)
            return SNUG_OK;
        TRY(require_first_plan(runner, &step->batch->fields, rows_of(step), &first));
    }
    memcpy(step->needs, first->needs, sizeof step->needs);
    return batch_check_ranges(runner->data, step->batch, step->needs);
}

static snug_status run_whole(step *step)
{
    plan *plan = NULL;
    TRY(plan_require(step->runner->plans, signature_for(&step->batch->fields, MODE_STEP, step->batch->samples), 0,
                     &plan));
    step->run.scalars.key = step_random_key(step, 0, step->batch->samples);
    TRY(runner_run(step->runner, plan, step->batch, 0, &step->run));
    TRY(add_scalar_result(&step->run, RESULT_COUNT, &step->count));
    return add_scalar_result(&step->run, RESULT_LOSS_SUM, &step->loss_sum);
}

/* A rank that finds no cause of its own leaves the word to the others. */
static snug_status blame_overflow(const step *step)
{
    context *context = step->runner->context;
    const plan *plan = step->run.plan;
    double sound = 0;
    TRY(add_scalar_result(&step->run, RESULT_SOUND, &sound));
    if (sound == 0)
        return instance_blame(step->runner->config->groups.items[0].optimizer,
                              FAIL(context, SNUG_NOT_FINITE, "its update is not finite, although the gradients are"));
    if (batch_blame_non_finite(step->runner->data, step->batch, step->needs))
        return SNUG_NOT_FINITE;
    TRY(ranks_agree(step->runner->ranks));
    const char *advice = TABLE(snug_scaler, step->runner->config->scaler)->adjust
                             ? ", although the loss scale cannot fall further; try bf16 or fp32"
                             : "; try a lower learning rate";
    for (int32_t i = 0; i < plan->checked_count; i++) {
        double norm;
        TRY(result_read(&step->run, program_result(&plan->program, RESULT_NORMS), i, 1, &norm, SNUG_F64));
        if (!isfinite(norm))
            return FAIL(context, SNUG_NOT_FINITE, "the gradient of \"%s\" is not finite%s", plan->checked[i]->spec.name,
                        advice);
    }
    TRY(ranks_agree(step->runner->ranks));
    return FAIL(context, SNUG_NOT_FINITE, "the norm of the gradients is not finite%s", advice);
}

static snug_status set_rates(session *session, step *step)
{
    const config *config = session->config;
    const int64_t batch = config->settings.batch ? config->settings.batch : session->plans->batch;
    const snug_progress progress = session_progress(session);
    for (int32_t i = 0; i < config->groups.count; i++) {
        step->lr = config->groups.items[i].rate *
                   (config->reference_batch ? (double)batch / (double)config->reference_batch : 1);
        if (config->schedule)
            step->lr = CALL(snug_schedule, config->schedule, rate, &progress, step->lr);
        EXPECT(config->schedule, !config->schedule || (step->lr >= 0 && isfinite((float)step->lr)),
               "it gives the rate %g", step->lr);
        step->run.scalars.rates[i] = (float)step->lr;
    }
    return SNUG_OK;
}

/* Does nothing if the data has ended. */
static snug_status try_step(session *session, const runner *runner, const snug_batch *given, step *step)
{
    *step = (struct step){.runner = runner};
    TRY(get_batch(step, given));
    if (step->batch->total == 0)
        return SNUG_OK;
    TRY(set_rates(session, step));
    step->run.profiled = settings_of(session)->profile;
    const int64_t micro = micro_batch_for(runner, rows_of(step));
    snug_status status = micro ? run_micro_batches(step, micro) : run_whole(step);
    bool torn = status && step->run.committed;
    double fatal = 0;
    if (!status) {
        TRY(add_scalar_result(&step->run, RESULT_FATAL, &fatal));
        TRY(add_scalar_result(&step->run, RESULT_FINITE, &step->finite));
        TRY(add_scalar_result(&step->run, RESULT_SCALE, &step->scale));
        status = fatal ? blame_overflow(step) : SNUG_OK;
        torn = status && step->run.plan->program.updates_early && !runner->plans->levers.second_backward;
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

/* New plans for the usual batch have none of the staging or gradient sums that larger ones may have left. If that is
 * not enough, they are made for the program's batch. */
static snug_status replan(session *session, const snug_batch *unusual)
{
    const signature usual = session->train_fields;
    int64_t samples = 0;
    if (unusual)
        TRY(batch_describe(&session->data, unusual, true, &session->train_fields, &samples));
    const snug_status status = session_reconfigure(session, &session->config->manifest, samples);
    session->train_fields = usual;
    return status ? status : ranks_agree(&session->ranks);
}

static snug_status announce(session *session, const char *event, snug_attrs fields)
{
    assert(fields.count <= COUNT_OF(session->event));
    memcpy(session->event, fields.items, (size_t)(session->event_fields = fields.count) * sizeof *fields.items);
    send_event(context_of(session), event, fields);
    return SNUG_OK;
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
    runner runner = runner_of(session);
    snug_status status = ranks_settle(&session->ranks, try_step(session, &runner, batch, &step));
    for (int32_t tries = 0; status == SNUG_OVER_BUDGET && tries <= (batch != NULL); tries++) {
        TRY(annotate(context_of(session), replan(session, tries ? batch : NULL), "step %" PRId64, progress->step + 1));
        runner = runner_of(session);
        status = ranks_settle(&session->ranks, try_step(session, &runner, batch, &step));
    }
    assert(status || step.batch);
    if (!status && step.batch->total == 0)
        return SNUG_OK;
    /* A batch that is at fault is passed over, so that the next step can work. Any other is tried again. */
    if (!batch && step.batch && (!status || status == SNUG_BAD_INPUT || status == SNUG_NOT_FINITE))
        progress->position = step.batch->next;
    if (status)
        return annotate(context_of(session), status, "step %" PRId64, progress->step + 1);

    progress->step++;
    progress->updates += step.finite != 0;
    session->has_learnt |= step.finite != 0 && step.count > 0;
    *out = (snug_result){
        sizeof *out, !step.finite, progress->step, step.batch->total, step.count > 0 ? step.loss_sum / step.count : 0,
        NAN};
    return announce(session, "step",
                    SNUG_ATTRS(SNUG_INT("step", out->step), SNUG_FLOAT("loss", out->loss),
                               SNUG_FLOAT("step_ms", now_ms() - start), SNUG_FLAG("skipped", out->skipped),
                               SNUG_FLOAT("loss_scale", isnan(step.scale) ? 1 : step.scale), SNUG_FLOAT("lr", step.lr),
                               SNUG_INT("samples", out->samples), SNUG_INT("epoch", step.batch->from.epoch + 1),
                               SNUG_INT("steps", session_total_steps(session))));
}

/* On a copy, so that a snapshot never meets a number that JSON cannot hold. */
static snug_status observe(instance *schedule, snug_progress progress, double loss)
{
    double *kept = progress.numbers, numbers[SNUG_SCHEDULE_NUMBERS];
    progress.numbers = memcpy(numbers, kept, sizeof numbers);
    CALL(snug_schedule, schedule, observe, &progress, loss);
    for (int32_t i = 0; i < COUNT_OF(numbers); i++)
        EXPECT(schedule, isfinite(numbers[i]), "its number %d is not finite", i);
    memcpy(kept, numbers, sizeof numbers);
    return SNUG_OK;
}

snug_status session_evaluate(session *session, const snug_batch *batch, bool observed, snug_result *out)
{
    TRY(session_plan_inference(session));
    const runner runner = runner_of(session);
    snug_evaluation got;
    TRY(runner_evaluate(&runner, batch, &got));
    *out = (snug_result){sizeof *out, 0, runner.step, got.fields[3].integer, got.fields[0].real, got.fields[1].real};
    instance *schedule = session->config->schedule;
    if (observed && schedule && TABLE(snug_schedule, schedule)->observe)
        TRY(observe(schedule, session_progress(session), out->loss));
    return announce(session, "eval", (snug_attrs){got.fields, MIN(got.field_count, SNUG_MAX_METRICS)});
}
