/* Pools over channels-last images, and their gradients. A thread takes a pack of channels at one place. A gradient
 * gathers from the windows that cover its place, so each element is written once. */
#include "device/elements.cuh"
#include "device/indexes.cuh"

/* Fewer spatial axes are the last of these. */
constexpr int SPATIAL = 3;
/* Coordinates are 32-bit. */
constexpr int64_t LONGEST_AXIS = 1 << 29;
/* A window's argmax is kept as a float, and these types hold whole numbers up to so many exactly. */
constexpr int64_t BF16_PLACES = 1 << 8, F32_PLACES = 1 << 24;

struct pool_axis {
    divisor input, output, stride, dilation;
    int kernel, pad_start, pad_end;
    int reach; /* of a window, from its first place to just past its last */
};

struct pool_job {
    pool_axis axes[SPATIAL];
    divisor packs;
    int64_t channels, threads;
    bool maximum, count_pad;
    elements x, y;     /* or their gradients */
    elements argmaxes; /* like y */
};

struct pool_site {
    int64_t sample, channel;
    int at[SPATIAL], count;
};

struct span {
    int first, end;
};

DEVICE pool_site site_of(const pool_job &job, bool of_input)
{
    pool_site site;
    site.sample = global_thread_id();
    site.channel = take_remainder(site.sample, job.packs) * PACK;
    site.count = pack_count(job.channels - site.channel);
    UNROLLED (int axis = SPATIAL - 1; axis >= 0; axis--)
        site.at[axis] = (int)take_remainder(site.sample, of_input ? job.axes[axis].input : job.axes[axis].output);
    return site;
}

DEVICE int64_t offset_at(const pool_job &job, const pool_site &site, bool of_input, int z, int y, int x)
{
    const auto length = [&](int axis) { return (of_input ? job.axes[axis].input : job.axes[axis].output).value; };
    return (((site.sample * length(0) + z) * length(1) + y) * length(2) + x) * job.channels + site.channel;
}

DEVICE int window_start(const pool_axis &axis, int output)
{
    return output * (int)axis.stride.value - axis.pad_start;
}

/* The least k up to `limit` with k * step >= distance. */
DEVICE int steps_to_reach(int distance, const divisor &step, int limit)
{
    return distance <= 0 ? 0 : min_of(quotient(distance - 1, step) + 1, limit);
}

/* The taps of a window that lie in the input, or in the input and its padding. */
DEVICE span taps_inside(const pool_axis &axis, int output, bool padded)
{
    const int start = window_start(axis, output), end = (int)axis.input.value + (padded ? axis.pad_end : 0);
    return {padded ? 0 : steps_to_reach(-start, axis.dilation, axis.kernel),
            steps_to_reach(end - start, axis.dilation, axis.kernel)};
}

DEVICE int counted_taps(const pool_job &job, int axis, int output)
{
    const span taps = taps_inside(job.axes[axis], output, job.count_pad);
    return taps.end - taps.first;
}

DEVICE float share_of(const pool_job &job, int z, int y, int x)
{
    const float count =
        (float)counted_taps(job, 0, z) * (float)counted_taps(job, 1, y) * (float)counted_taps(job, 2, x);
    return count > 0 ? 1 / count : 0;
}

DEVICE float place_number(const pool_job &job, int z, int y, int x)
{
    return (float)(((int64_t)z * job.axes[1].reach + y) * job.axes[2].reach + x);
}

/* Gives the result, or else the argmaxes. */
KERNEL(THREADS) pool(JOB pool_job job)
{
    if (global_thread_id() >= job.threads)
        return;
    const pool_site site = site_of(job, false);
    span taps[SPATIAL];
    int starts[SPATIAL], steps[SPATIAL];
    UNROLLED (int axis = 0; axis < SPATIAL; axis++) {
        const span inside = taps_inside(job.axes[axis], site.at[axis], false);
        steps[axis] = (int)job.axes[axis].dilation.value;
        starts[axis] = window_start(job.axes[axis], site.at[axis]);
        taps[axis] = {inside.first * steps[axis], inside.end * steps[axis]};
    }
    pack result = filled_pack(job.maximum ? -INFINITY : 0);
    pack argmaxes = filled_pack(place_number(job, taps[0].first, taps[1].first, taps[2].first));
    ROLLED (int z = taps[0].first; z < taps[0].end; z += steps[0])
        ROLLED (int y = taps[1].first; y < taps[1].end; y += steps[1])
            ROLLED (int x = taps[2].first; x < taps[2].end; x += steps[2]) {
                const pack values = load_pack(
                    job.x, offset_at(job, site, true, starts[0] + z, starts[1] + y, starts[2] + x), site.count);
                const float place = place_number(job, z, y, x);
                EACH_OF_PACK (i) {
                    const bool wins = !(values.at[i] <= result.at[i]) && result.at[i] == result.at[i];
                    argmaxes.at[i] = wins ? place : argmaxes.at[i];
                    result.at[i] = !job.maximum ? result.at[i] + values.at[i] : wins ? values.at[i] : result.at[i];
                }
            }
    const bool finds_winners = job.argmaxes.dtype;
    const float share = job.maximum ? 1 : share_of(job, site.at[0], site.at[1], site.at[2]);
    EACH_OF_PACK (i)
        result.at[i] = finds_winners ? argmaxes.at[i] : result.at[i] * share;
    store_pack(finds_winners ? job.argmaxes : job.y, offset_at(job, site, false, site.at[0], site.at[1], site.at[2]),
               site.count, result);
}

/* The windows whose reach covers a place. With dilation, not all of them tap it. */
DEVICE span windows_over(const pool_axis &axis, int input)
{
    const int padded = input + axis.pad_start, outputs = (int)axis.output.value;
    return {steps_to_reach(padded - axis.reach + 1, axis.stride, outputs),
            steps_to_reach(padded + 1, axis.stride, outputs)};
}

DEVICE bool is_tap(const pool_axis &axis, int into_window)
{
    return quotient(into_window, axis.dilation) * (int)axis.dilation.value == into_window;
}

KERNEL(THREADS) pool_gradient(JOB pool_job job)
{
    if (global_thread_id() >= job.threads)
        return;
    const pool_site site = site_of(job, true);
    const pool_axis *axes = job.axes;
    const span deep = windows_over(axes[0], site.at[0]), high = windows_over(axes[1], site.at[1]),
               wide = windows_over(axes[2], site.at[2]);
    pack sum = {};
    ROLLED (int z = deep.first; z < deep.end; z++)
        ROLLED (int y = high.first; y < high.end; y++)
            ROLLED (int x = wide.first; x < wide.end; x++) {
                const int into[SPATIAL] = {site.at[0] - window_start(axes[0], z), site.at[1] - window_start(axes[1], y),
                                           site.at[2] - window_start(axes[2], x)};
                const int64_t offset = offset_at(job, site, false, z, y, x);
                const raw_pack raw = fetch_pack(job.y, offset, site.count);
                if (job.maximum) {
                    const pack argmaxes = load_pack(job.argmaxes, offset, site.count), dy = unpack(raw, job.y.dtype);
                    const float place = place_number(job, into[0], into[1], into[2]);
                    EACH_OF_PACK (i)
                        sum.at[i] += argmaxes.at[i] == place ? dy.at[i] : 0;
                } else if (is_tap(axes[0], into[0]) && is_tap(axes[1], into[1]) && is_tap(axes[2], into[2])) {
                    const float share = share_of(job, z, y, x);
                    const pack dy = unpack(raw, job.y.dtype);
                    EACH_OF_PACK (i)
                        sum.at[i] = fmaf(dy.at[i], share, sum.at[i]);
                }
            }
    store_pack(job.x, offset_at(job, site, true, site.at[0], site.at[1], site.at[2]), site.count, sum);
}

static snug_status launch_over(snug_host *host, const snug_launch *launch, void (*kernel)(pool_job), pool_job job,
                               const snug_type &type)
{
    job.threads = snug_type_elements(&type) / job.channels * job.packs.value;
    return launch_kernel(host, launch, kernel, threads_for(job.threads), job);
}

static snug_status run_pool(snug_host *host, const snug_launch *launch)
{
    pool_job job = plan_of<pool_job>(launch);
    job.x = elements_of(launch->inputs[0]);
    job.y = elements_of(launch->outputs[0]);
    return launch_over(host, launch, pool, job, launch->outputs->type);
}

static snug_status run_pool_gradient(snug_host *host, const snug_launch *launch)
{
    pool_job job = plan_of<pool_job>(launch);
    if (snug_type_elements(&launch->inputs->type) == 0)
        return cuda_start_from(host, launch, launch->outputs, nullptr);
    if (job.maximum) {
        job.x = elements_of(launch->inputs[1]);
        job.argmaxes.data = launch->workspace;
        TRY(launch_over(host, launch, pool, job, launch->inputs->type));
    }
    job.x = elements_of(launch->outputs[0]);
    job.y = elements_of(launch->inputs[0]);
    return launch_over(host, launch, pool_gradient, job, launch->outputs->type);
}

/* Returns false for an axis that is too long. */
static bool read_axis(pool_axis *out_axis, snug_attrs attrs, const snug_type &x, const snug_type &y, int axis)
{
    const int spatial = x.rank - 2, given = axis - (SPATIAL - spatial);
    const auto read = [&](const char *name, int shift, int64_t fallback) {
        return given >= 0 && snug_attr_get(attrs, name)->count ? snug_attr_ints(attrs, name)[given + shift] : fallback;
    };
    const int64_t input = given < 0 ? 1 : x.shape[2 + given], output = given < 0 ? 1 : y.shape[2 + given];
    const int64_t kernel = read("kernel", 0, 1), stride = read("strides", 0, 1), dilation = read("dilations", 0, 1);
    const int64_t pad_start = read("pads", 0, 0), pad_end = read("pads", spatial, 0);
    if (max_of(max_of(kernel, stride), dilation) > LONGEST_AXIS || input + pad_start + pad_end > LONGEST_AXIS ||
        kernel * dilation > LONGEST_AXIS)
        return false;
    *out_axis = {make_divisor(input), make_divisor(output), make_divisor(stride), make_divisor(dilation),
                 (int)kernel,         (int)pad_start,       (int)pad_end,         (int)((kernel - 1) * dilation + 1)};
    out_axis->input.value = input; /* it may be 0, and then nothing is divided by it */
    return true;
}

enum { AVERAGE = 0, MAXIMUM = 1, GRADIENT = 2 };

static snug_status plan_pool(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    pool_job *job = new_plan<pool_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const bool gradient = node->variant & GRADIENT;
    const snug_type &x = (gradient ? offer->outputs : offer->given)->type,
                    &y = (gradient ? offer->given : offer->outputs)->type;
    double places = 1;
    for (int axis = 0; axis < SPATIAL; axis++) {
        if (!read_axis(&job->axes[axis], node->attrs, x, y, axis))
            return decline_node(node, "a spatial axis of a pool is limited to 2^29 places");
        places *= job->axes[axis].reach;
    }
    job->channels = x.shape[1];
    job->packs = make_divisor(ceil_div(job->channels, PACK));
    job->maximum = node->variant & MAXIMUM;
    job->count_pad = snug_attr_int(node->attrs, "count_pad");
    const axis_order order = with_axis_innermost(x.rank, 1);
    for (int k = 0; k < offer->node->inputs.count; k++)
        lay_out(&offer->inputs[k], order);
    lay_out(offer->outputs, order);
    if (!gradient)
        return accept_node(node, "pool", run_pool, 1);
    if (job->maximum) {
        if (places > F32_PLACES)
            return decline_node(node, "the window of a maximum's gradient is limited to 2^24 places");
        job->argmaxes.dtype = places <= BF16_PLACES ? SNUG_BF16 : SNUG_F32;
        reserve_workspace(node, snug_type_elements(&y) * snug_dtype_bytes(job->argmaxes.dtype));
        offer->in_place[0] = offer->node->inputs.items[0] != offer->node->inputs.items[1] ? 1U << 1 : 0;
    }
    return accept_node(node, "pool gradient", run_pool_gradient, 1 + job->maximum);
}

const cuda_kernel pool_kernels[] = {
    {"standard", "avg_pool", plan_pool, AVERAGE},
    {"standard", "max_pool", plan_pool, MAXIMUM},
    {"standard", "avg_pool_grad", plan_pool, AVERAGE | GRADIENT},
    {"standard", "max_pool_grad", plan_pool, MAXIMUM | GRADIENT},
    {},
};
