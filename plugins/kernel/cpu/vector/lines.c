/* Kernels that work on each line along one axis: softmax, cross-entropy, layer norm, argmax and cumsum. That axis
 * is innermost in memory, so a line is read once and then stays in the cache. */
#include "common/util.h"
#include "kernels.h"

#include <inttypes.h>
#include <math.h>

/* A layer norm's gradient sums at most about this many lines in float32. */
#define FLOAT32_LINES 512
#define SHORT_LINE 16 /* is searched with no branch, which would be mispredicted once a line */

typedef struct line_plan line_plan;

typedef struct line {
    const line_plan *plan;
    const vector_rows *rows;
    const snug_tensor *inputs, *outputs;
    int64_t index, length;
    const float *x, *dy; /* dy is a gradient kernel's other input */
    float *out;          /* may be the same as either */
    float *sums;         /* of a layer norm's gradient: this part's share of dscale and dbias */
} line;

typedef struct line_kernel {
    const char *name;
    void (*run)(const line *at);
    int32_t x, dy, labels; /* input numbers; -1 for none */
    bool writes_line, sums_lines;
    int32_t cost; /* operations an element */
} line_kernel;

enum { NORM_ADDEND = 5 }; /* the last input of cpu::layer_norm_grad */

struct line_plan {
    bool adds; /* it has that input */
    const line_kernel *kernel;
    int64_t lines, length;
    int64_t parts;   /* runs of lines; each line is its own unless the kernel sums them */
    int64_t scratch; /* floats that each thread has for staging 16-bit lines, at the workspace's start */
    int64_t ignore_index;
    float epsilon, smoothing;
    bool center, backwards;
};

typedef struct line_job {
    const line_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
    float *sums;
} line_job;

static float *result_of(const line *at, int32_t output)
{
    return (float *)at->outputs[output].data + at->index;
}

static void softmax(const line *at)
{
    const double sum = at->rows->exp_sum(at->out, at->x, at->rows->max(at->x, at->length), at->length);
    at->rows->affine(at->out, at->out, 0, (float)(1 / sum), 0, at->length);
}

static void log_softmax(const line *at)
{
    const float top = at->rows->max(at->x, at->length);
    at->rows->affine(at->out, at->x, top, 1, -logf((float)at->rows->exp_sum(NULL, at->x, top, at->length)), at->length);
}

static void softmax_grad(const line *at)
{
    at->rows->softmax_grad(at->out, at->dy, at->x, (float)at->rows->dot(at->dy, at->x, at->length), at->length);
}

static void log_softmax_grad(const line *at)
{
    at->rows->log_softmax_grad(at->out, at->dy, at->x, (float)at->rows->sum(at->dy, at->length), at->length);
}

static void cross_entropy(const line *at)
{
    const int64_t label = integer_at(&at->inputs[1], at->index);
    const float top = at->rows->max(at->x, at->length), smoothing = at->plan->smoothing;
    const double logsumexp = top + log(at->rows->exp_sum(NULL, at->x, top, at->length));
    double loss = 0;
    if (label != at->plan->ignore_index) {
        loss = (1.0 - smoothing) * (logsumexp - at->x[label]);
        if (smoothing != 0)
            loss += smoothing * (logsumexp - at->rows->sum(at->x, at->length) / (double)at->length);
    }
    *result_of(at, 0) = (float)loss;
    *result_of(at, 1) = (float)logsumexp;
}

static void cross_entropy_grad(const line *at)
{
    const int64_t label = integer_at(&at->inputs[2], at->index);
    if (label == at->plan->ignore_index) {
        at->rows->fill(at->out, 0, at->length);
        return;
    }
    const float dloss = floats_of(&at->inputs[0])[at->index], smoothing = at->plan->smoothing;
    at->rows->exp_affine(at->out, at->x, floats_of(&at->inputs[3])[at->index], dloss,
                         -dloss * smoothing / (float)at->length, at->length);
    if (label >= 0 && label < at->length)
        at->out[label] -= dloss * (1 - smoothing);
}

static void layer_norm(const line *at)
{
    const double length = (double)at->length;
    const float mean = at->plan->center ? (float)(at->rows->sum(at->x, at->length) / length) : 0;
    const float rstd = (float)(1 / sqrt(at->rows->deviation(at->x, mean, at->length) / length + at->plan->epsilon));
    at->rows->layer_norm(
        at->out, &(layer_row){at->x, floats_of(&at->inputs[1]), floats_of(&at->inputs[2]), mean, rstd, at->length});
    *result_of(at, 1) = mean;
    *result_of(at, 2) = rstd;
}

static void layer_norm_grad(const line *at)
{
    const layer_row row = {.x = at->x,
                           .scale = floats_of(&at->inputs[2]),
                           .mean = at->plan->center ? floats_of(&at->inputs[3])[at->index] : 0,
                           .rstd = floats_of(&at->inputs[4])[at->index],
                           .count = at->length};
    at->rows->layer_norm_grad(at->out, at->sums, at->sums + at->length, at->dy, &row, at->plan->center);
    for (int64_t done = 0; at->plan->adds && done < at->length; done += BLOCK) {
        float staged[BLOCK];
        const int64_t count = snug_min(BLOCK, at->length - done);
        const float *addend =
            read_row(at->rows, &at->inputs[NORM_ADDEND], at->index * at->length + done, count, staged);
        map_pair(at->rows, MAP_add, at->out + done, at->out + done, addend, count);
    }
}

/* NaN ranks above every number. */
static void argmax(const line *at)
{
    const int64_t step = at->plan->backwards ? -1 : 1;
    int64_t place = at->plan->backwards ? at->length - 1 : 0;
    if (at->length > SHORT_LINE) {
        const float top = at->rows->max(at->x, at->length);
        while (at->x[place] != top && !isnan(at->x[place]))
            place += step;
    } else {
        uint32_t top = rank_of_float(at->x[place]);
        for (int64_t k = 1, next = place + step; k < at->length; k++, next += step) {
            const uint32_t rank = rank_of_float(at->x[next]);
            place += (next - place) * (rank > top);
            top = rank > top ? rank : top;
        }
    }
    ((int64_t *)at->outputs->data)[at->index] = place;
}

static void cumsum(const line *at)
{
    double total = 0;
    for (int64_t k = 0; k < at->length; k++) {
        const int64_t place = at->plan->backwards ? at->length - 1 - k : k;
        total += at->x[place];
        at->out[place] = (float)total;
    }
}

enum {
    SOFTMAX,
    LOG_SOFTMAX,
    SOFTMAX_GRAD,
    LOG_SOFTMAX_GRAD,
    CROSS_ENTROPY,
    CROSS_ENTROPY_GRAD,
    LAYER_NORM,
    LAYER_NORM_GRAD,
    ARGMAX,
    CUMSUM
};

static const line_kernel kernels[] = {
    [SOFTMAX] = {"vector softmax", softmax, 0, -1, -1, true, false, 22},
    [LOG_SOFTMAX] = {"vector log_softmax", log_softmax, 0, -1, -1, true, false, 22},
    [SOFTMAX_GRAD] = {"vector softmax_grad", softmax_grad, 1, 0, -1, true, false, 4},
    [LOG_SOFTMAX_GRAD] = {"vector log_softmax_grad", log_softmax_grad, 1, 0, -1, true, false, 16},
    [CROSS_ENTROPY] = {"vector cross_entropy", cross_entropy, 0, -1, 1, false, false, 20},
    [CROSS_ENTROPY_GRAD] = {"vector cross_entropy_grad", cross_entropy_grad, 1, -1, -1, true, false, 16},
    [LAYER_NORM] = {"vector layer_norm", layer_norm, 0, -1, -1, true, false, 7},
    [LAYER_NORM_GRAD] = {"vector layer_norm_grad", layer_norm_grad, 1, 0, -1, true, true, 12},
    [ARGMAX] = {"vector argmax", argmax, 0, -1, -1, false, false, 12},
    [CUMSUM] = {"vector cumsum", cumsum, 0, -1, -1, true, false, 40},
};

static void run_line(line *at, float *scratch)
{
    const line_kernel *kernel = at->plan->kernel;
    const int64_t offset = at->index * at->length;
    at->x = read_row(at->rows, &at->inputs[kernel->x], offset, at->length, scratch);
    if (kernel->dy >= 0)
        at->dy = read_row(at->rows, &at->inputs[kernel->dy], offset, at->length, scratch ? scratch + at->length : NULL);
    if (kernel->writes_line)
        at->out = row_target(at->outputs, offset, scratch);
    kernel->run(at);
    if (kernel->writes_line)
        write_row(at->rows, at->outputs, offset, at->length, at->out);
}

static void run_parts(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    const line_job *job = argument;
    const line_plan *plan = job->plan;
    float *scratch = plan->scratch ? (float *)job->launch->workspace + thread * plan->scratch : NULL;
    line at = {plan, job->rows, job->launch->inputs, job->launch->outputs, .length = plan->length};
    for (int64_t part = begin; part < end; part++) {
        int64_t first = part, last = part + 1;
        if (job->sums) {
            first = plan->lines * part / plan->parts;
            last = plan->lines * (part + 1) / plan->parts;
            at.sums = job->sums + part * 2 * plan->length;
            job->rows->fill(at.sums, 0, 2 * plan->length);
        }
        for (at.index = first; at.index < last; at.index++)
            run_line(&at, scratch);
    }
}

static void join_sums(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const line_job *job = argument;
    const int64_t length = job->plan->length;
    for (int64_t k = 0; k < 2; k++) {
        float *total = (float *)job->launch->outputs[1 + k].data + begin;
        job->rows->fill(total, 0, end - begin);
        for (int64_t part = 0; part < job->plan->parts; part++)
            map_pair(job->rows, MAP_add, total, total, job->sums + (2 * part + k) * length + begin, end - begin);
    }
}

snug_status check_labels(snug_host *host, const snug_tensor *labels, int64_t classes, int64_t ignore_index)
{
    for (int64_t index = 0, count = snug_type_elements(&labels->type); index < count; index++) {
        const int64_t label = integer_at(labels, index);
        if (label != ignore_index && (label < 0 || label >= classes))
            return host->fail(host, SNUG_BAD_INPUT,
                              "label %" PRId64 " (element %" PRId64 " of the labels) is out of range: the classes are "
                              "0 to %" PRId64 ", and %" PRId64 " is ignored",
                              label, index, classes - 1, ignore_index);
    }
    return SNUG_OK;
}

static snug_status run_lines(snug_host *host, const snug_launch *launch)
{
    const line_plan *plan = launch->prepared;
    line_job job = {plan, rows_in(host), launch, NULL};
    if (plan->kernel->labels >= 0) {
        TRY(check_labels(host, &launch->inputs[plan->kernel->labels], plan->length, plan->ignore_index));
    }
    if (plan->kernel->sums_lines)
        job.sums = (float *)launch->workspace + host->threads * plan->scratch;
    /* Starting a line costs about as much as 64 elements. */
    for_ranges(host, plan->parts, plan->lines / plan->parts * (plan->length + 64), run_parts, &job);
    if (job.sums)
        for_ranges(host, plan->length, 2 * plan->parts, join_sums, &job);
    return SNUG_OK;
}

static snug_status plan_lines(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const line_kernel *kernel = &kernels[node->variant];
    const snug_type *type = &offer->given[kernel->x].type;
    const int64_t elements = snug_type_elements(type);
    if (!snug_dtype_is_float(type->dtype) || type->rank == 0 || elements == 0)
        return decline_node(node, "it takes floating-point tensors that have an axis and are not empty");
    if (node->variant == CROSS_ENTROPY || node->variant == CROSS_ENTROPY_GRAD)
        TRY(plan_few_classes(node, node->variant == CROSS_ENTROPY_GRAD));
    if (node->choice->run)
        return SNUG_OK;
    const snug_attr *axis_given = snug_attr_get(node->attrs, "axis");
    const int32_t axis = axis_given->type ? (int32_t)axis_given->integer : type->rank - 1;
    line_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (line_plan){.kernel = kernel,
                        .lines = elements / type->shape[axis],
                        .length = type->shape[axis],
                        .adds = offer->node->inputs.count > NORM_ADDEND,
                        .ignore_index = snug_attr_int(node->attrs, "ignore_index"),
                        .epsilon = (float)snug_attr_float(node->attrs, "epsilon"),
                        .smoothing = (float)snug_attr_float(node->attrs, "label_smoothing"),
                        .center = snug_attr_int(node->attrs, "center"),
                        .backwards = snug_attr_int(node->attrs, "last") || snug_attr_int(node->attrs, "reverse")};

    const axis_order order = with_axis_innermost(type->rank, axis);
    lay_out(&offer->inputs[kernel->x], order);
    if (kernel->dy >= 0)
        lay_out(&offer->inputs[kernel->dy], order);
    if (kernel->writes_line) {
        lay_out(offer->outputs, order);
        offer->in_place[0] = 1U << kernel->x | (kernel->dy >= 0 ? 1U << kernel->dy : 0);
    }

    plan->parts = plan->lines;
    if (type->dtype != SNUG_F32)
        plan->scratch = ceil_div((kernel->dy >= 0 ? 2 : 1) * plan->length, 16) * 16;
    int64_t workspace = node->host->threads * plan->scratch;
    if (kernel->sums_lines) {
        plan->parts =
            snug_min(snug_max(parts_of_sum(node->host, 1, elements), plan->lines / FLOAT32_LINES), plan->lines);
        workspace += plan->parts * 2 * plan->length;
    }
    node->choice->workspace_bytes = workspace * (int64_t)sizeof(float);
    return accept_node(node, kernel->name, run_lines, kernel->cost * (double)elements, bytes_touched(offer));
}

const vector_kernel line_kernels[] = {
    {"standard", "softmax", plan_lines, SOFTMAX},
    {"standard", "log_softmax", plan_lines, LOG_SOFTMAX},
    {"standard", "softmax_grad", plan_lines, SOFTMAX_GRAD},
    {"standard", "log_softmax_grad", plan_lines, LOG_SOFTMAX_GRAD},
    {"standard", "cross_entropy", plan_lines, CROSS_ENTROPY},
    {"standard", "cross_entropy_grad", plan_lines, CROSS_ENTROPY_GRAD},
    {"standard", "layer_norm", plan_lines, LAYER_NORM},
    {"standard", "layer_norm_grad", plan_lines, LAYER_NORM_GRAD},
    {"cpu", "layer_norm_grad", plan_lines, LAYER_NORM_GRAD},
    {"standard", "argmax", plan_lines, ARGMAX},
    {"standard", "cumsum", plan_lines, CUMSUM},
    {0},
};
