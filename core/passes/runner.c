#include "passes/runner.h"

snug_status runner_stage(const runner *runner, const snug_batch *given, const signature *fields, const plan *plan,
                         int64_t first, int64_t total, share share, batch **out_batch)
{
    TRY(staging_fit(&runner->data->staging, runner->plans->staging));
    return batch_stage(runner->data, given, fields, plan, runner->position, first, total, share, out_batch);
}

void runner_aim(const runner *runner, plan *plan, const batch *batch, int64_t first, run *run)
{
    run->workspace = runner->workspace;
    run->plan = plan;
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        run->fields[i] = batch->device[i] ? batch->device[i] + first * batch->sample_bytes[i] : NULL;
}

snug_status runner_run(const runner *runner, plan *plan, const batch *batch, int64_t first, run *run)
{
    TRY(workspace_prepare(runner->workspace, runner->plans, plan));
    runner_aim(runner, plan, batch, first, run);
    return execute(run);
}
