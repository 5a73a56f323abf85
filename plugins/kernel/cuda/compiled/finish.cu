/* The second launch of a row program with sums. A team adds up the partial sums of one column. */
#include "device/columns.cuh"
#include "device/functions.cuh"
#include "plans.h"

struct totals_job {
    const double *partials;
    int rows, columns, parts, count, moments, team;
    float epsilon;
    elements sums[ROW_SUMS]; /* for moments, the means */
    const float *scale;
    float *variances, *gains;
};

KERNEL(THREADS) add_up_partials(JOB totals_job job)
{
    const team_member member = join_team(job.team);
    const int sum = (int)member.team / job.columns, column = (int)member.team % job.columns;
    const bool active = sum < job.count, moments = sum == job.moments;
    const double *own = job.partials + (active ? ((int64_t)2 * sum * job.columns + column) * job.parts : 0);
    double total = 0, squares = 0;
    for (int k = member.lane; active && k < job.parts; k += member.size) {
        total += own[k];
        squares += moments ? own[(int64_t)job.columns * job.parts + k] : 0;
    }
    total = team_sum(total, member.size);
    squares = team_sum(squares, member.size);
    if (!active || member.lane > 0)
        return;
    const double mean = total / job.rows;
    store_float(job.sums[sum], column, (float)(moments ? mean : total));
    if (!moments)
        return;
    const float variance = job.variances[column] = relu((float)(squares / job.rows - mean * mean));
    job.gains[column] = job.scale[column] * (1 / sqrtf(variance + job.epsilon));
}

snug_status finish_rows(snug_host *host, const snug_launch *launch)
{
    const rows_plan &plan = plan_of<rows_plan>(launch);
    totals_job job = {workspace_at<double>(launch, 0),
                      plan.job.rows,
                      plan.job.columns,
                      plan.job.parts,
                      plan.sum_count,
                      plan.moments,
                      partial_team(plan.job.parts),
                      plan.epsilon,
                      {},
                      nullptr,
                      nullptr,
                      nullptr};
    const snug_tensor *output = launch->outputs + plan.store_count;
    for (int k = 0; k < plan.sum_count; k++) {
        job.sums[k] = elements_of(*output++);
        if (k != plan.moments)
            continue;
        job.scale = data_of<float>(launch->inputs[launch->input_count - 1]);
        job.variances = data_of<float>(*output++);
        job.gains = data_of<float>(*output++);
    }
    return launch_kernel(host, launch, add_up_partials, teams_for((int64_t)job.count * job.columns, job.team), job);
}
