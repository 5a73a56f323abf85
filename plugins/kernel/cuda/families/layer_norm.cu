/* Layer and RMS norms. A team takes a row, which stays in the cache between its passes. */
#include "device/columns.cuh"
#include "device/functions.cuh"

struct layer_job {
    column_grid grid;
    int team;
    bool center;
    float epsilon;
    elements x, dy, result;
    const float *scale, *bias;
    float *means, *rstds;
    double *partials[2]; /* of dscale and dbias */
};

DEVICE pack scale_of(const layer_job &job, int64_t column, int count)
{
    return job.scale ? load_pack(job.scale, column, count) : filled_pack(1);
}

KERNEL(THREADS) layer_norm(JOB layer_job job)
{
    const team_member member = join_team(job.team);
    const int64_t row = member.team, start = row * job.grid.columns,
                  length = row < job.grid.rows ? job.grid.columns : 0;
    const float share = 1 / (float)job.grid.columns;
    float mean = 0, squares = 0;
    if (job.center) {
        for_packs(member, start, length,
                  [&](int64_t column, int count) { mean += pack_sum(load_pack(job.x, start + column, count)); });
        mean = team_sum(mean, member.size) * share;
    }
    for_packs(member, start, length, [&](int64_t column, int count) {
        const pack x = load_pack(job.x, start + column, count);
        EACH_OF_PACK (i)
            squares += i < count ? (x.at[i] - mean) * (x.at[i] - mean) : 0;
    });
    const float rstd = 1 / sqrtf(team_sum(squares, member.size) * share + job.epsilon);
    for_packs(member, start, length, [&](int64_t column, int count) {
        pack x = load_pack(job.x, start + column, count);
        const pack scale = scale_of(job, column, count), bias = job.bias ? load_pack(job.bias, column, count) : pack{};
        EACH_OF_PACK (i)
            x.at[i] = normalized(x.at[i], mean, rstd * scale.at[i], bias.at[i]);
        store_pack(job.result, start + column, count, x);
    });
    if (row < job.grid.rows && member.lane == 0) {
        job.means[row] = mean;
        job.rstds[row] = rstd;
    }
}

KERNEL(THREADS) layer_norm_gradient(JOB layer_job job)
{
    const team_member member = join_team(job.team);
    const int64_t row = member.team, start = row * job.grid.columns,
                  length = row < job.grid.rows ? job.grid.columns : 0;
    const float mean = length ? job.means[row] : 0, rstd = length ? job.rstds[row] : 0;
    /* Gives dy * scale, and the normalised x. */
    const auto load = [&](int64_t column, int count, pack &g, pack &n) {
        const raw_pack dy = fetch_pack(job.dy, start + column, count), x = fetch_pack(job.x, start + column, count);
        const pack scale = scale_of(job, column, count);
        g = unpack(dy, job.dy.dtype);
        n = unpack(x, job.x.dtype);
        EACH_OF_PACK (i) {
            g.at[i] *= scale.at[i];
            n.at[i] = i < count ? (n.at[i] - mean) * rstd : 0;
        }
    };
    float level = 0, slope = 0;
    for_packs(member, start, length, [&](int64_t column, int count) {
        pack g, n;
        load(column, count, g, n);
        EACH_OF_PACK (i) {
            level += g.at[i];
            slope = fmaf(g.at[i], n.at[i], slope);
        }
    });
    const float share = 1 / (float)job.grid.columns;
    level = job.center ? team_sum(level, member.size) * share : 0;
    slope = team_sum(slope, member.size) * share;
    for_packs(member, start, length, [&](int64_t column, int count) {
        pack g, n;
        load(column, count, g, n);
        EACH_OF_PACK (i)
            g.at[i] = rstd * fmaf(-n.at[i], slope, g.at[i] - level);
        store_pack(job.result, start + column, count, g);
    });
}

KERNEL(THREADS) layer_norm_sums(JOB layer_job job)
{
    const column_site site = column_site_of(job.grid);
    pack dscale = {}, dbias = {};
    for_rows<2>(job.grid, site, job.dy, job.x, [&](int64_t row, int64_t, const pack &dy, const pack &x) {
        const float mean = job.means[row], rstd = job.rstds[row];
        EACH_OF_PACK (i) {
            dscale.at[i] = fmaf(dy.at[i], (x.at[i] - mean) * rstd, dscale.at[i]);
            dbias.at[i] += dy.at[i];
        }
    });
    write_partials(job.grid, site, job.partials[0], [&](int i) { return dscale.at[i]; });
    write_partials(job.grid, site, job.partials[1], [&](int i) { return dbias.at[i]; });
}

static snug_status run_layer_norm(snug_host *host, const snug_launch *launch)
{
    enum { X, SCALE, BIAS };
    layer_job job = plan_of<layer_job>(launch);
    job.x = elements_of(launch->inputs[X]);
    job.scale = data_of<float>(launch->inputs[SCALE]);
    job.bias = data_of<float>(launch->inputs[BIAS]);
    job.result = elements_of(launch->outputs[0]);
    job.means = data_of<float>(launch->outputs[1]);
    job.rstds = data_of<float>(launch->outputs[2]);
    return launch_kernel(host, launch, layer_norm, teams_for(job.grid.rows, job.team), job);
}

/* The sums come first, as dx may be written over dy or x. */
static snug_status run_layer_norm_gradient(snug_host *host, const snug_launch *launch)
{
    enum { DY, X, SCALE, MEANS, RSTDS };
    layer_job job = plan_of<layer_job>(launch);
    job.dy = elements_of(launch->inputs[DY]);
    job.x = elements_of(launch->inputs[X]);
    job.scale = data_of<float>(launch->inputs[SCALE]);
    job.means = data_of<float>(launch->inputs[MEANS]);
    job.rstds = data_of<float>(launch->inputs[RSTDS]);
    job.result = elements_of(launch->outputs[0]);
    job.partials[0] = workspace_at<double>(launch, 0);
    job.partials[1] = workspace_at<double>(launch, partial_bytes(job.grid));
    TRY(launch_kernel(host, launch, layer_norm_sums, blocks_for(job.grid, COLUMN_SHARED_BYTES), job));
    TRY(launch_kernel(host, launch, layer_norm_gradient, teams_for(job.grid.rows, job.team), job));
    return finish_column_sums(host, launch, job.grid, job.partials[0], elements_of(launch->outputs[1]),
                              elements_of(launch->outputs[2]));
}

static snug_status plan_layer_norm(const cuda_offer *node)
{
    layer_job *job = new_plan<layer_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const snug_type &type = node->offer->given->type;
    const axis_split shape = split_at_axis(&type, row_major(), type.rank - 1);
    job->grid = make_column_grid({1, shape.outer, shape.length});
    job->team = team_for(ceil_div(shape.length, PACK));
    job->center = snug_attr_int(node->attrs, "center");
    job->epsilon = (float)snug_attr_float(node->attrs, "epsilon");
    const bool gradient = node->variant;
    node->offer->in_place[0] = gradient ? 3 : 1;
    if (!gradient)
        return accept_node(node, "layer norm", run_layer_norm, 1);
    reserve_workspace(node, 2 * partial_bytes(job->grid));
    return accept_node(node, "layer norm gradient", run_layer_norm_gradient, 3);
}

const cuda_kernel layer_norm_kernels[] = {
    {"standard", "layer_norm", plan_layer_norm, false},
    {"standard", "layer_norm_grad", plan_layer_norm, true},
    {},
};
