#include "passes/micro_batches.h"

#include "run/reduction.h"
#include "run/relay.h"

typedef struct parts {
    step *step;
    ranks *ranks;
    int64_t micro;
    /* Beyond its own rounds a rank idles, if any stage exchanges with those of other samples. */
    int64_t own_rounds, most_rounds, rounds;
    plan *full, *closing, *update;
    int32_t flights;
    run runs[MAX_STAGES];
} parts;

snug_random_key step_random_key(const step *step, int64_t first, int64_t samples)
{
    return (snug_random_key){step->runner->seed, step->runner->step + 1, step->batch->first + first, samples,
                             step->batch->total};
}

static int64_t samples_in(const parts *parts, int64_t round)
{
    return MIN(parts->micro, parts->step->batch->samples - round * parts->micro);
}

static snug_status count_targets(const parts *parts)
{
    step *step = parts->step;
    for (int64_t round = 0; round < parts->own_rounds && rank_reports(parts->ranks); round++) {
        const int64_t samples = samples_in(parts, round);
        plan *plan = NULL;
        run run = {.scalars.key = step_random_key(step, round * parts->micro, samples)};
        TRY(plan_require(step->runner->plans, signature_for(&step->batch->fields, MODE_COUNT, samples), 0, &plan));
        TRY(runner_run(step->runner, plan, step->batch, round * parts->micro, &run));
        TRY(add_scalar_result(&run, RESULT_COUNT, &step->count));
    }
    return SNUG_OK;
}

static snug_status require_plans(parts *parts)
{
    plan_set *set = parts->step->runner->plans;
    const signature *fields = &parts->step->batch->fields;
    const signature full = signature_for(fields, MODE_ACCUMULATE, parts->micro);
    const signature closing =
        parts->own_rounds ? closing_signature(set, fields, samples_in(parts, parts->own_rounds - 1)) : full;
    TRY(plan_require(set, full, 0, &parts->full));
    TRY(plan_require(set, closing, 0, &parts->closing));
    return plan_require(set, update_signature(set), 0, &parts->update);
}

/* All that can fail, so that nothing but a kernel does once the ranks have agreed. */
static snug_status prepare(parts *parts)
{
    const runner *runner = parts->step->runner;
    plan_set *set = runner->plans;
    parts->most_rounds = (largest_share(set, parts->step->batch->total) - 1) / parts->micro + 1;
    parts->own_rounds = (parts->step->batch->samples + parts->micro - 1) / parts->micro;
    parts->flights = (int32_t)MIN(stages_after(parts->ranks) + 1, parts->most_rounds);
    set->flights = MAX(set->flights, parts->flights);
    TRY(runner->data->gradient ? SNUG_OK : count_targets(parts));
    /* A new plan may declare state that leaves an earlier one no room. The second time, none is new. */
    TRY(require_plans(parts));
    TRY(require_plans(parts));
    if (parts->most_rounds > 1 && parts->update->program.reads_results)
        return FAIL(runner->context, SNUG_OVER_BUDGET, "the plans have no room for sums over micro-batches");
    TRY(workspace_prepare(runner->workspace, runner->plans, parts->full));
    TRY(plan_prepare(parts->closing));
    TRY(plan_prepare(parts->update));
    return reduction_begin(set);
}

static snug_status agree_on_count_and_rounds(parts *parts)
{
    step *step = parts->step;
    enum { TARGETS, EXCHANGING_RANKS };
    double sums[] = {step->count, step->runner->plans->exchange_groups >> SNUG_GROUP_DATA & 1U};
    TRY(ranks_sum(parts->ranks, sums, COUNT_OF(sums)));
    step->count = step->runner->data->gradient ? 1 : sums[TARGETS];
    step->run.scalars.count = (float)step->count;
    parts->rounds = sums[EXCHANGING_RANKS] > 0 ? parts->most_rounds : parts->own_rounds;
    return SNUG_OK;
}

static run *run_of(parts *parts, int64_t round)
{
    return &parts->runs[round % parts->flights];
}

static run aim(const parts *parts, int64_t round)
{
    step *step = parts->step;
    const bool idle = round >= parts->own_rounds;
    const int64_t first = idle ? 0 : round * parts->micro;
    run aimed = step->run;
    aimed.flight = (int32_t)(round % parts->flights);
    aimed.idle = idle;
    aimed.scalars.key = step_random_key(step, first, idle ? parts->micro : samples_in(parts, round));
    runner_aim(step->runner, round == parts->own_rounds - 1 ? parts->closing : parts->full, step->batch, first, &aimed);
    return aimed;
}

/* Buckets travel during the last backward pass, unless that has exchanges of its own, with which they could not keep
 * one order on all ranks. */
static snug_status finish_round(parts *parts, int64_t round)
{
    plan_set *set = parts->step->runner->plans;
    run *run = run_of(parts, round);
    const bool last = round == parts->rounds - 1 && parts->ranks->sizes[SNUG_GROUP_DATA] > 1;
    run->reduction = last && !set->exchange_groups && !run->profiled ? set->reduction : NULL;
    TRY(execute(run));
    if (last)
        TRY(reduction_flush(set->reduction));
    for (int32_t i = 0; i < run->plan->program.results.count; i++) {
        const result *result = &run->plan->program.results.items[i];
        state *sum = map_get(&set->states.by_name, result->name);
        if (sum)
            sum->at.memory = (char *)result_address(run, result);
    }
    if (run->idle || !rank_reports(parts->ranks))
        return SNUG_OK;
    TRY(ranks_finish(parts->ranks));
    return ranks_defer(parts->ranks, add_scalar_result(run, RESULT_LOSS_SUM, &parts->step->loss_sum));
}

/* One forward, one backward. A stage runs as many forward passes ahead as there are stages after it. The last has no
 * pause, so with one stage this is a plain loop. */
static snug_status accumulate(parts *parts)
{
    const int64_t ahead = MIN(stages_after(parts->ranks), parts->rounds);
    const run *finished = NULL;
    for (int64_t round = 0; round < parts->rounds + ahead; round++) {
        const bool forward = round < parts->rounds, backward = round >= ahead;
        const run next = forward ? aim(parts, round) : (run){0};
        if (finished || forward)
            TRY(relay_with_previous(finished, forward ? &next : NULL));
        if (forward)
            *run_of(parts, round) = next;
        if (forward && ahead > 0)
            TRY(execute(run_of(parts, round)));
        finished = backward ? run_of(parts, round - ahead) : NULL;
        TRY(relay_with_next(forward ? run_of(parts, round) : NULL, finished));
        if (backward)
            TRY(finish_round(parts, round - ahead));
    }
    if (finished)
        TRY(relay_with_previous(finished, NULL));
    TRY(reduction_flush(parts->step->runner->plans->reduction));
    return ranks_finish(parts->ranks);
}

snug_status run_micro_batches(step *step, int64_t micro)
{
    const runner *runner = step->runner;
    parts parts = {step, runner->ranks, .micro = micro};
    TRY(prepare(&parts));
    TRY(agree_on_count_and_rounds(&parts));
    TRY(accumulate(&parts));
    TRY(ranks_sum(parts.ranks, &step->loss_sum, 1));

    TRY(reduction_join_tied(runner->plans->reduction, &runner->model->states));
    /* No rank may stop short once another might update. */
    step->run.committed = ranks_are_many(parts.ranks);
    step->run.scalars.key = step_random_key(step, -step->batch->first, step->batch->total);
    runner_aim(runner, parts.update, step->batch, 0, &step->run);
    TRY(execute(&step->run));
    TRY(reduction_gather_weights(runner->plans->reduction));
    return ranks_agree(parts.ranks);
}
