/* Softmax and cross-entropy, with their gradients. A team takes a row, and finds its maximum and its sum in one
 * pass, as an online softmax. */
#include "compiled/plans.h"
#include "device/faults.cuh"
#include "device/functions.cuh"
#include "device/teams.cuh"

enum { SOFTMAX, LOG_SOFTMAX };

struct softmax_job {
    int64_t rows, length;
    int64_t classes, row_stride; /* the rest of a row is padding, and logits may lie apart */
    int team, variant;
    int64_t ignore_index;
    float smoothing;
    elements inputs[4], outputs[2];
    fault_report report;
};

/* A team past the last row takes part with an empty one. */
struct softmax_site {
    team_member member;
    int64_t start, length;
};

DEVICE softmax_site site_of(const softmax_job &job)
{
    const team_member member = join_team(job.team);
    return {member, member.team * job.row_stride, member.team < job.rows ? job.length : 0};
}

struct row_totals {
    float maximum, exponentials, sum;
};

DEVICE row_totals totals_of(elements x, const softmax_site &site)
{
    row_totals own = {-INFINITY, 0, 0};
    for_packs(site.member, site.start, site.length, [&](int64_t column, int count) {
        pack values = load_pack(x, site.start + column, count);
        float maximum = own.maximum;
        EACH_OF_PACK (i) {
            own.sum += values.at[i];
            values.at[i] = i < count ? values.at[i] : -INFINITY;
            maximum = fmaxf(maximum, values.at[i]);
        }
        const float shift = softmax_shift(maximum);
        float terms = 0;
        EACH_OF_PACK (i)
            terms += fast_exp(values.at[i] - shift);
        own.exponentials = fmaf(own.exponentials, fast_exp(own.maximum - shift), terms);
        own.maximum = maximum;
    });
    const float maximum = team_combine(own.maximum, site.member.size, [](float a, float b) { return fmaxf(a, b); });
    return {maximum, team_sum(own.exponentials * fast_exp(own.maximum - maximum), site.member.size), own.sum};
}

KERNEL(THREADS) softmax(JOB softmax_job job)
{
    const softmax_site site = site_of(job);
    const row_totals row = totals_of(job.inputs[0], site);
    const float inverse = 1 / row.exponentials, logarithm = logf(row.exponentials);
    for_packs(site.member, site.start, site.length, [&](int64_t column, int count) {
        pack values = load_pack(job.inputs[0], site.start + column, count);
        EACH_OF_PACK (i) {
            const float below = values.at[i] - row.maximum;
            values.at[i] = job.variant == SOFTMAX ? fast_exp(below) * inverse : below - logarithm;
        }
        store_pack(job.outputs[0], site.start + column, count, values);
    });
}

KERNEL(THREADS) softmax_gradient(JOB softmax_job job)
{
    enum { DY, Y };
    const softmax_site site = site_of(job);
    float sum = 0;
    for_packs(site.member, site.start, site.length, [&](int64_t column, int count) {
        const pack dy = load_pack(job.inputs[DY], site.start + column, count);
        const pack y = job.variant == SOFTMAX ? load_pack(job.inputs[Y], site.start + column, count) : filled_pack(1);
        EACH_OF_PACK (i)
            sum = fmaf(dy.at[i], y.at[i], sum);
    });
    sum = team_sum(sum, site.member.size);
    for_packs(site.member, site.start, site.length, [&](int64_t column, int count) {
        pack dy = load_pack(job.inputs[DY], site.start + column, count);
        const pack y = load_pack(job.inputs[Y], site.start + column, count);
        EACH_OF_PACK (i)
            dy.at[i] = job.variant == SOFTMAX ? y.at[i] * (dy.at[i] - sum) : fmaf(-fast_exp(y.at[i]), sum, dy.at[i]);
        store_pack(job.outputs[0], site.start + column, count, dy);
    });
}

KERNEL(THREADS) cross_entropy(JOB softmax_job job)
{
    enum { LOGITS, LABELS };
    const softmax_site site = site_of(job);
    const row_totals totals = totals_of(job.inputs[LOGITS], site);
    const float sum = job.smoothing != 0 ? team_sum(totals.sum, site.member.size) : 0;
    const int64_t row = site.member.team;
    if (row >= job.rows || site.member.lane > 0)
        return;
    const int64_t label = load_integer(job.inputs[LABELS], row);
    const float logarithm = logf(totals.exponentials);
    float loss = 0;
    if (label != job.ignore_index && check_range(job.report, label, row, 0, job.length)) {
        /* Differences from the maximum keep their digits where the logits are large. */
        loss = logarithm + (1 - job.smoothing) * (totals.maximum - load_float(job.inputs[LOGITS], site.start + label));
        if (job.smoothing != 0)
            loss += job.smoothing * (totals.maximum - sum / (float)job.length);
    }
    store_float(job.outputs[0], row, loss);
    store_float(job.outputs[1], row, totals.maximum + logarithm);
}

KERNEL(THREADS) cross_entropy_gradient(JOB softmax_job job)
{
    enum { DLOSSES, LOGITS, LABELS, LOGSUMEXP };
    const softmax_site site = site_of(job);
    const int64_t row = site.member.team;
    if (row >= job.rows)
        return;
    const int64_t label = load_integer(job.inputs[LABELS], row);
    const float factor = load_float(job.inputs[DLOSSES], row), shift = load_float(job.inputs[LOGSUMEXP], row);
    const float spread = job.smoothing / (float)job.classes, peak = 1 - job.smoothing + spread;
    for_packs(site.member, site.start, site.length, [&](int64_t column, int count) {
        pack values = {};
        if (label != job.ignore_index) {
            values = load_pack(job.inputs[LOGITS], site.start + column, count);
            /* A label outside the classes is another rank's. */
            const int labelled = label >= column && label < column + count ? (int)(label - column) : -1;
            const int real = (int)min_of<int64_t>(max_of<int64_t>(job.classes - column, 0), PACK);
            EACH_OF_PACK (i)
                values.at[i] =
                    i < real ? factor * (fast_exp(values.at[i] - shift) - (i == labelled ? peak : spread)) : 0;
        }
        store_pack(job.outputs[0], site.start + column, count, values);
    });
}

template <void (*kernel)(softmax_job)> static snug_status run_rows(snug_host *host, const snug_launch *launch)
{
    softmax_job job = plan_of<softmax_job>(launch);
    for (int k = 0; k < launch->input_count; k++)
        job.inputs[k] = elements_of(launch->inputs[k]);
    for (int k = 0; k < launch->output_count; k++)
        job.outputs[k] = elements_of(launch->outputs[k]);
    job.report = report_of(launch);
    return launch_kernel(host, launch, kernel, teams_for(job.rows, job.team), job);
}

/* Puts the classes innermost in every tensor that has them, as input `scores` does. */
static snug_status accept_softmax(const cuda_offer *node, int scores, const char *name,
                                  snug_status (*run)(snug_host *, const snug_launch *))
{
    snug_offer *offer = node->offer;
    softmax_job *job = new_plan<softmax_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const snug_type &type = offer->given[scores].type;
    const int axis = (int)snug_attr_int(node->attrs, "axis");
    const axis_order order = with_axis_innermost(type.rank, axis);
    for (int k = 0; k < offer->node->inputs.count; k++)
        if (offer->inputs[k].type.rank == type.rank)
            lay_out(&offer->inputs[k], order);
    if (offer->outputs->type.rank == type.rank) {
        lay_out(offer->outputs, order);
        offer->in_place[0] = (1U << offer->node->inputs.count) - 1;
    }
    const axis_split shape = split_at_axis(&type, order, axis);
    job->rows = shape.outer;
    job->length = job->row_stride = shape.length;
    job->classes = snug_attr_int(node->attrs, "classes") ? snug_attr_int(node->attrs, "classes") : shape.length;
    job->team = team_for(ceil_div(shape.length, PACK));
    job->variant = node->variant;
    job->ignore_index = snug_attr_int(node->attrs, "ignore_index");
    job->smoothing = (float)snug_attr_float(node->attrs, "label_smoothing");
    return accept_node(node, name, run, 1);
}

static snug_status plan_softmax(const cuda_offer *node)
{
    return accept_softmax(node, 0, "softmax", run_rows<softmax>);
}

static snug_status plan_softmax_gradient(const cuda_offer *node)
{
    return accept_softmax(node, 0, "softmax gradient", run_rows<softmax_gradient>);
}

static snug_status plan_cross_entropy(const cuda_offer *node)
{
    node->choice->explain = explain_label;
    TRY(accept_softmax(node, 0, "cross entropy", run_rows<cross_entropy>));
    const snug_tensor &logits = node->offer->given[0];
    int64_t row_stride = 0;
    if (given_kind(&logits, &logits.type,
                   with_axis_innermost(logits.type.rank, (int)snug_attr_int(node->attrs, "axis")),
                   &row_stride) == BY_ELEMENT) {
        take_as_given(node->offer, 0);
        static_cast<softmax_job *>(node->choice->prepared)->row_stride = row_stride;
    }
    return SNUG_OK;
}

static snug_status plan_cross_entropy_gradient(const cuda_offer *node)
{
    return accept_softmax(node, 1, "cross entropy gradient", run_rows<cross_entropy_gradient>);
}

const cuda_kernel softmax_kernels[] = {
    {"standard", "softmax", plan_softmax, SOFTMAX},
    {"standard", "log_softmax", plan_softmax, LOG_SOFTMAX},
    {"standard", "softmax_grad", plan_softmax_gradient, SOFTMAX},
    {"standard", "log_softmax_grad", plan_softmax_gradient, LOG_SOFTMAX},
    {"standard", "cross_entropy", plan_cross_entropy, 0},
    {"standard", "cross_entropy_grad", plan_cross_entropy_gradient, 0},
    {FUSED_DOMAIN, "padded_cross_entropy_grad", plan_cross_entropy_gradient, 0},
    {},
};
