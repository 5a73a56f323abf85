/* Batch and group norms over channels-last tensors. Batch norm is the case of one sample, the whole batch, with each
 * channel a group. Fusion has split it into its statistics and an element-wise program. */
#include "device/columns.cuh"
#include "device/functions.cuh"

struct channel_job {
    column_grid grid;
    int64_t groups;
    divisor group_size;
    int team;        /* that finishes a group's sums */
    bool variances;  /* `spreads` holds those, and not reciprocal deviations */
    bool fused_relu; /* a ReLU follows the norm */
    float epsilon;
    elements x, dy, addend, result;
    float *means, *spreads;        /* [samples, groups] */
    const float *scale, *bias;     /* [channels], or NULL */
    float *gains, *dscale, *dbias; /* [channels] */
    double *partials[2];
    float *slopes, *levels; /* [samples, groups]: dx = dy * gain + (x - mean) * slope + level */
};

DEVICE float rstd_of(const channel_job &job, float spread)
{
    return job.variances ? 1 / sqrtf(spread + job.epsilon) : spread;
}

DEVICE float scale_of(const channel_job &job, int64_t channel)
{
    return job.scale ? job.scale[channel] : 1;
}

enum { CENTER, GAIN, BIAS, SLOPE, LEVEL, FACTORS };
constexpr int FACTOR_BYTES = FACTORS * TILE_COLUMNS * sizeof(float);

/* Each thread works out one column's factors, and then reads those of its pack. */
template <int COUNT> DEVICE void load_factors(const channel_job &job, const column_site &site, pack (&factors)[COUNT])
{
    float *own = shared_memory<float>() + threadIdx.x;
    const int64_t channel = site.tile_column + threadIdx.x;
    if ((int)threadIdx.x < job.grid.across * PACK && channel < job.grid.columns) {
        int64_t group = channel;
        take_remainder(group, job.group_size);
        group += site.sample * job.groups;
        own[CENTER * TILE_COLUMNS] = job.means[group];
        own[GAIN * TILE_COLUMNS] = scale_of(job, channel) * rstd_of(job, job.spreads[group]);
        own[BIAS * TILE_COLUMNS] = job.bias ? job.bias[channel] : 0;
        if constexpr (COUNT > SLOPE) {
            own[SLOPE * TILE_COLUMNS] = job.slopes[group];
            own[LEVEL * TILE_COLUMNS] = job.levels[group];
        }
    }
    __syncthreads();
    UNROLLED (int k = 0; k < COUNT; k++) {
        raw_pack raw;
        const float *from = shared_memory<float>() + k * TILE_COLUMNS + (site.column - site.tile_column);
        read_words(raw.words, from);
        read_words(raw.words + 4, from + 4);
        factors[k] = unpack(raw, SNUG_F32);
    }
}

/* ---- Forwards ---- */

/* A thread sums about its first element, so that a large mean does not cancel the variance in float32. */
KERNEL(THREADS) channel_moments(JOB channel_job job)
{
    const column_site site = column_site_of(job.grid);
    const pack shift =
        site.row < site.end_row ? load_pack(job.x, site.base + site.row * job.grid.columns, site.count) : pack{};
    pack sums = {}, squares = {};
    int rows = 0;
    for_rows<1>(job.grid, site, job.x, {}, [&](int64_t, int64_t, const pack &x, const pack &) {
        EACH_OF_PACK (i) {
            const float apart = x.at[i] - shift.at[i];
            sums.at[i] += apart;
            squares.at[i] = fmaf(apart, apart, squares.at[i]);
        }
        rows++;
    });
    write_partials(job.grid, site, job.partials[0], [&](int i) { return sums.at[i] + (double)rows * shift.at[i]; });
    write_partials(job.grid, site, job.partials[1], [&](int i) {
        return squares.at[i] + (2.0 * sums.at[i] + (double)rows * shift.at[i]) * shift.at[i];
    });
}

KERNEL(THREADS) finish_moments(JOB channel_job job)
{
    const team_member member = join_team(job.team);
    const bool active = member.team < job.grid.samples * job.groups;
    const int64_t count = active ? job.group_size.value * job.grid.parts.value : 0;
    const double elements = (double)(job.group_size.value * job.grid.rows);
    const double mean = sum_partials(member, job.partials[0] + member.team * count, count) / elements;
    const double square = sum_partials(member, job.partials[1] + member.team * count, count) / elements;
    if (!active || member.lane > 0)
        return;
    const float variance = relu((float)(square - mean * mean));
    job.means[member.team] = (float)mean;
    job.spreads[member.team] = job.variances ? variance : 1 / sqrtf(variance + job.epsilon);
    if (job.gains)
        job.gains[member.team] = scale_of(job, member.team) * rstd_of(job, variance);
}

KERNEL(THREADS) normalize_channels(JOB channel_job job)
{
    const column_site site = column_site_of(job.grid);
    pack factors[BIAS + 1];
    load_factors(job, site, factors);
    for_rows<2>(job.grid, site, job.x, job.addend, [&](int64_t, int64_t offset, pack x, const pack &addend) {
        EACH_OF_PACK (i) {
            const float y =
                normalized(x.at[i], factors[CENTER].at[i], factors[GAIN].at[i], factors[BIAS].at[i]) + addend.at[i];
            x.at[i] = job.fused_relu ? relu(y) : y;
        }
        store_pack(job.result, offset, site.count, x);
    });
}

/* ---- Backwards ---- */

template <int COUNT> DEVICE float passed(const channel_job &job, const pack (&factors)[COUNT], int i, float dy, float x)
{
    return job.fused_relu && normalized(x, factors[CENTER].at[i], factors[GAIN].at[i], factors[BIAS].at[i]) <= 0 ? 0
                                                                                                                 : dy;
}

KERNEL(THREADS) channel_gradient_sums(JOB channel_job job)
{
    const column_site site = column_site_of(job.grid);
    pack factors[BIAS + 1], sums = {}, products = {};
    load_factors(job, site, factors);
    for_rows<2>(job.grid, site, job.dy, job.x, [&](int64_t, int64_t, const pack &dy, const pack &x) {
        EACH_OF_PACK (i) {
            const float g = passed(job, factors, i, dy.at[i], x.at[i]);
            sums.at[i] += g;
            products.at[i] = fmaf(g, x.at[i] - factors[CENTER].at[i], products.at[i]);
        }
    });
    write_partials(job.grid, site, job.partials[0], [&](int i) { return sums.at[i]; });
    write_partials(job.grid, site, job.partials[1], [&](int i) { return products.at[i]; });
}

/* The first teams take a group each, and sum over its channels. The rest take a channel, and sum over the samples. */
KERNEL(THREADS) finish_gradient_sums(JOB channel_job job)
{
    const team_member member = join_team(job.team);
    const column_grid &grid = job.grid;
    const int64_t all_groups = grid.samples * job.groups, channel = member.team - all_groups;
    const bool of_group = channel < 0;
    const int64_t lines = of_group ? job.group_size.value : channel < grid.columns ? grid.samples : 0;
    const int64_t first_channel = of_group ? member.team % job.groups * job.group_size.value : channel;
    const int64_t group = first_channel / job.group_size.value;
    double sum = 0, product = 0;
    ROLLED (int64_t k = member.lane; k < lines * grid.parts.value; k += member.size) {
        int64_t line = k;
        const int64_t part = take_remainder(line, grid.parts);
        const int64_t place =
            (of_group ? member.team * job.group_size.value + line : line * grid.columns + channel) * grid.parts.value +
            part;
        const float scale = of_group ? scale_of(job, first_channel + line) : 1;
        sum += job.partials[0][place] * scale;
        product += job.partials[1][place] * (of_group ? scale : rstd_of(job, job.spreads[line * job.groups + group]));
    }
    sum = team_sum(sum, member.size);
    product = team_sum(product, member.size);
    if (member.lane > 0 || channel >= grid.columns)
        return;
    if (of_group) {
        const double rstd = rstd_of(job, job.spreads[member.team]), share = -rstd / (double)(lines * grid.rows);
        job.levels[member.team] = (float)(share * sum);
        job.slopes[member.team] = (float)(share * rstd * rstd * product);
    } else {
        job.dbias[channel] = (float)sum;
        job.dscale[channel] = (float)product;
    }
}

KERNEL(THREADS) channel_gradient(JOB channel_job job)
{
    const column_site site = column_site_of(job.grid);
    pack factors[FACTORS];
    load_factors(job, site, factors);
    for_rows<2>(job.grid, site, job.dy, job.x, [&](int64_t, int64_t offset, pack dy, const pack &x) {
        EACH_OF_PACK (i) {
            const float rest = fmaf(x.at[i] - factors[CENTER].at[i], factors[SLOPE].at[i], factors[LEVEL].at[i]);
            dy.at[i] = fmaf(passed(job, factors, i, dy.at[i], x.at[i]), factors[GAIN].at[i], rest);
        }
        store_pack(job.result, offset, site.count, dy);
    });
}

/* ---- Plans ---- */

struct channel_plan {
    channel_job job;
    int64_t partials[2], slopes, levels; /* in the workspace */
    int inputs[MAP_MAX_OPERANDS + 1];    /* of a program: the operands of `normalize`, and the addend or -1 */
};

static channel_job job_of(const snug_launch *launch)
{
    const channel_plan &plan = plan_of<channel_plan>(launch);
    channel_job job = plan.job;
    for (int k = 0; k < 2; k++)
        job.partials[k] = workspace_at<double>(launch, plan.partials[k]);
    job.slopes = workspace_at<float>(launch, plan.slopes);
    job.levels = workspace_at<float>(launch, plan.levels);
    return job;
}

static snug_status find_statistics(snug_host *host, const snug_launch *launch, const channel_job &job)
{
    TRY(launch_kernel(host, launch, channel_moments, blocks_for(job.grid, COLUMN_SHARED_BYTES), job));
    return launch_kernel(host, launch, finish_moments, teams_for(job.grid.samples * job.groups, job.team), job);
}

static snug_status run_batch_statistics(snug_host *host, const snug_launch *launch)
{
    channel_job job = job_of(launch);
    job.x = elements_of(launch->inputs[0]);
    job.scale = data_of<float>(launch->inputs[1]);
    job.means = data_of<float>(launch->outputs[0]);
    job.spreads = data_of<float>(launch->outputs[1]);
    job.gains = data_of<float>(launch->outputs[2]);
    return find_statistics(host, launch, job);
}

static snug_status run_group_norm(snug_host *host, const snug_launch *launch)
{
    channel_job job = job_of(launch);
    job.x = elements_of(launch->inputs[0]);
    job.scale = data_of<float>(launch->inputs[1]);
    job.bias = data_of<float>(launch->inputs[2]);
    job.result = elements_of(launch->outputs[0]);
    job.means = data_of<float>(launch->outputs[1]);
    job.spreads = data_of<float>(launch->outputs[2]);
    TRY(find_statistics(host, launch, job));
    return launch_kernel(host, launch, normalize_channels, blocks_for(job.grid, FACTOR_BYTES), job);
}

static snug_status run_normalize(snug_host *host, const snug_launch *launch)
{
    const int *inputs = plan_of<channel_plan>(launch).inputs;
    channel_job job = job_of(launch);
    job.x = elements_of(launch->inputs[inputs[0]]);
    job.means = data_of<float>(launch->inputs[inputs[1]]);
    job.spreads = data_of<float>(launch->inputs[inputs[2]]);
    job.bias = data_of<float>(launch->inputs[inputs[3]]);
    job.addend = inputs[4] < 0 ? elements{} : elements_of(launch->inputs[inputs[4]]);
    job.result = elements_of(launch->outputs[0]);
    return launch_kernel(host, launch, normalize_channels, blocks_for(job.grid, FACTOR_BYTES), job);
}

static snug_status run_gradient(snug_host *host, const snug_launch *launch)
{
    channel_job job = job_of(launch);
    job.dy = elements_of(launch->inputs[0]);
    job.x = elements_of(launch->inputs[1]);
    job.scale = data_of<float>(launch->inputs[2]);
    job.means = data_of<float>(launch->inputs[3]);
    job.spreads = data_of<float>(launch->inputs[4]);
    job.bias = job.fused_relu ? data_of<float>(launch->inputs[5]) : nullptr;
    job.result = elements_of(launch->outputs[0]);
    job.dscale = data_of<float>(launch->outputs[1]);
    job.dbias = data_of<float>(launch->outputs[2]);
    TRY(launch_kernel(host, launch, channel_gradient_sums, blocks_for(job.grid, COLUMN_SHARED_BYTES), job));
    TRY(launch_kernel(host, launch, finish_gradient_sums,
                      teams_for(job.grid.samples * job.groups + job.grid.columns, job.team), job));
    return launch_kernel(host, launch, channel_gradient, blocks_for(job.grid, FACTOR_BYTES), job);
}

/* `groups` is 0 for a batch norm. The tensor must not be empty. */
static channel_plan *new_channel_plan(const cuda_offer *node, const snug_type &type, int64_t groups)
{
    channel_plan *plan = new_plan<channel_plan>(node);
    if (!plan)
        return nullptr;
    channel_job &job = plan->job;
    const int64_t samples = groups ? type.shape[0] : 1, channels = type.shape[1];
    job.grid = make_column_grid({samples, snug_type_elements(&type) / (samples * channels), channels});
    job.groups = groups ? groups : channels;
    job.group_size = make_divisor(channels / job.groups);
    job.team = partial_team(job.grid.parts.value * max_of(job.group_size.value, samples));
    return plan;
}

enum { STATISTICS, GROUP_NORM, GRADIENT, RELU_GRADIENT };

static snug_status plan_channels(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type &type = offer->given->type;
    if (snug_type_elements(&type) == 0)
        return decline_node(node, "it is empty");
    const int64_t groups = snug_attr_int(node->attrs, "groups");
    channel_plan *plan = new_channel_plan(node, type, groups);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    channel_job &job = plan->job;
    job.variances = groups == 0;
    job.fused_relu = node->variant == RELU_GRADIENT;
    job.epsilon = (float)snug_attr_float(node->attrs, "epsilon");
    for (int64_t &partials : plan->partials)
        partials = reserve_workspace(node, partial_bytes(job.grid));
    const axis_order order = with_axis_innermost(type.rank, 1);
    lay_out(&offer->inputs[0], order);
    if (node->variant == STATISTICS)
        return accept_node(node, "batch statistics", run_batch_statistics, 2);
    lay_out(offer->outputs, order);
    offer->in_place[0] = 1;
    if (node->variant == GROUP_NORM)
        return accept_node(node, "group norm", run_group_norm, 3);
    lay_out(&offer->inputs[1], order);
    offer->in_place[0] = 3;
    plan->slopes = reserve_workspace(node, job.grid.samples * job.groups * sizeof(float));
    plan->levels = reserve_workspace(node, job.grid.samples * job.groups * sizeof(float));
    return accept_node(node, "channel norm gradient", run_gradient, 3);
}

static bool is_whole_input(const snug_offer *offer, int operand)
{
    return operand < MAP_MAX_INPUTS && snug_dtype_is_float(offer->given[operand].type.dtype) &&
           snug_type_same_shape(&offer->given[operand].type, &offer->outputs->type);
}

static bool is_channel_input(const snug_offer *offer, int operand)
{
    if (operand >= MAP_MAX_INPUTS)
        return false;
    const snug_type &type = offer->given[operand].type, &y = offer->outputs->type;
    return type.dtype == SNUG_F32 && type.rank == y.rank - 1 && type.shape[0] == y.shape[1] &&
           snug_type_elements(&type) == y.shape[1];
}

/* Takes the programs `normalize`, then perhaps `add`, then perhaps `relu`, which make up most of a residual network's
 * element-wise work. Here their factors stay in registers. */
snug_status plan_normalize(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type &type = offer->outputs->type;
    map_program program;
    if (offer->node->inputs.count == 0 ||
        !map_program_of(offer->node, offer->given->type.dtype, type.dtype, &program) ||
        program.steps[0].operation != MAP_normalize || type.rank < 2 || !snug_dtype_is_float(type.dtype) ||
        snug_type_elements(&type) == 0)
        return SNUG_OK;
    const int *operands = program.steps[0].operands;
    int step = 1, addend = -1;
    if (step < program.step_count && program.steps[step].operation == MAP_add) {
        const int *terms = program.steps[step++].operands;
        addend = min_of(terms[0], terms[1]);
        if (max_of(terms[0], terms[1]) != MAP_MAX_INPUTS || !is_whole_input(offer, addend))
            return SNUG_OK;
    }
    const bool fused_relu = step < program.step_count && program.steps[step].operation == MAP_relu &&
                            program.steps[step].operands[0] == MAP_MAX_INPUTS + step - 1;
    if (step + fused_relu != program.step_count || !is_whole_input(offer, operands[0]) ||
        !is_channel_input(offer, operands[1]) || !is_channel_input(offer, operands[2]) ||
        !is_channel_input(offer, operands[3]))
        return SNUG_OK;

    channel_plan *plan = new_channel_plan(node, type, 0);
    const char *name = map_program_name(offer, "channels", &program);
    if (!plan || !name)
        return SNUG_OUT_OF_MEMORY;
    memcpy(plan->inputs, operands, sizeof program.steps->operands);
    plan->inputs[MAP_MAX_OPERANDS] = addend;
    plan->job.fused_relu = fused_relu;
    const axis_order order = with_axis_innermost(type.rank, 1);
    const int whole_inputs[] = {operands[0], addend < 0 ? operands[0] : addend};
    for (const int input : whole_inputs) {
        lay_out(&offer->inputs[input], order);
        offer->in_place[0] |= 1U << input;
    }
    lay_out(offer->outputs, order);
    return accept_node(node, name, run_normalize, 1);
}

const cuda_kernel channel_kernels[] = {
    {FUSED_DOMAIN, "batch_statistics", plan_channels, STATISTICS},
    {"standard", "batch_norm_grad", plan_channels, GRADIENT},
    {FUSED_DOMAIN, "batch_norm_relu_grad", plan_channels, RELU_GRADIENT},
    {"standard", "group_norm", plan_channels, GROUP_NORM},
    {"standard", "group_norm_grad", plan_channels, GRADIENT},
    {},
};
