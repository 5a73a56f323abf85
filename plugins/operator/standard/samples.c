/* Each operator maps the axes of an input to those of an output, or consumes them. Samples meet where an axis that
 * holds them is consumed, or where two inputs put them in different places. */
#include "samples.h"

#include <snug/util.h>

enum { CONSUMED = -1, MOST_INDEXES = 1 << 22 };

#define MIXES(where) "the model mixes samples, in " where

/* The axes along which the sample changes. */
typedef struct axis_run {
    int32_t first, last;
} axis_run;

static bool is_one_of(const snug_node *node, const char *const *names)
{
    while (*names && !snug_node_is(node, *names))
        names++;
    return *names != NULL;
}

#define IS(node, ...) is_one_of(node, (const char *const[]){__VA_ARGS__, NULL})

static lineage mixed(const char *cause)
{
    return (lineage){MIXED, .cause = cause};
}

static int64_t span_after(const snug_type *type, int32_t axis)
{
    int64_t span = 1;
    while (++axis < type->rank)
        span *= type->shape[axis];
    return span;
}

static axis_run sample_axes(const snug_type *type, const lineage *x)
{
    axis_run run = {0, type->rank - 1};
    while (run.first < run.last && span_after(type, run.first) >= x->stride * x->places)
        run.first++;
    while (run.last > run.first && span_after(type, run.last - 1) <= x->stride)
        run.last--;
    return run;
}

static uint32_t named_axes(const snug_node *node)
{
    const snug_attr *axes = snug_attr_get(node->attrs, "axes");
    uint32_t mask = axes->type ? 0 : 1U << snug_attr_int(node->attrs, "axis");
    for (int32_t i = 0; i < axes->count; i++)
        mask |= 1U << ((const int64_t *)axes->data)[i];
    return mask;
}

static int32_t axis_in_product(const snug_node *node, int32_t input, int32_t axis, int32_t rank, int32_t out_rank)
{
    if (axis < rank - 2)
        return axis + out_rank - rank;
    const bool transposed = input < 2 && snug_attr_int(node->attrs, input ? "transpose_b" : "transpose_a");
    const bool kept = input < 2 && (axis == rank - 2) == ((input == 0) != transposed);
    return kept ? out_rank - 2 + input : CONSUMED;
}

static int32_t axis_in_output(const snug_node *node, int32_t input, int32_t axis, int32_t rank, int32_t out_rank)
{
    const int32_t own = (int32_t)snug_attr_int(node->attrs, "axis");
    if ((node->op->traits & SNUG_OP_ELEMENTWISE) || IS(node, "expand"))
        return axis + out_rank - rank;
    if (IS(node, "transpose")) {
        int32_t to = 0;
        while (snug_attr_ints(node->attrs, "axes")[to] != axis)
            to++;
        return to;
    }
    if (IS(node, "sum", "max", "min", "prod", "argmax") || (IS(node, "cross_entropy") && input == 0)) {
        const uint32_t gone = named_axes(node);
        return gone >> axis & 1U ? CONSUMED : axis - (out_rank < rank ? __builtin_popcount(gone % (1U << axis)) : 0);
    }
    if (IS(node, "gather"))
        return input == 1 ? axis + own : axis == own ? CONSUMED : axis > own ? axis + out_rank - rank : axis;
    if (IS(node, "cumsum", "top_k", "softmax", "log_softmax", "scatter_elements", "index_add") ||
        (IS(node, "gather_elements") && input == 0))
        return axis == own ? CONSUMED : axis;
    if (IS(node, "matmul"))
        return axis_in_product(node, input, axis, rank, out_rank);
    if (IS(node, "layer_norm"))
        return input == 0 && axis < rank - 1 ? axis : CONSUMED;
    if (IS(node, "attention", "rotary"))
        return axis < 2 ? axis : CONSUMED;
    if (IS(node, "conv", "conv_grad_input", "max_pool", "avg_pool", "group_norm", "batch_norm", "batch_norm_fixed"))
        return input == 0 && axis == 0 ? 0 : CONSUMED;
    if (IS(node, "grid_sample"))
        return axis == 0 ? 0 : CONSUMED;
    if (IS(node, "recurrence"))
        return input != 1 && axis == 0 ? 0 : CONSUMED;
    return IS(node, "norm") ? CONSUMED : axis;
}

static const char *cause_in(const snug_node *node)
{
    return IS(node, "sum", "norm", "prod", "cumsum")        ? MIXES("a sum or a mean over them")
           : IS(node, "max", "min", "argmax", "top_k")      ? MIXES("a search among them")
           : IS(node, "softmax", "log_softmax")             ? MIXES("a softmax over them")
           : IS(node, "matmul", "attention")                ? MIXES("a product or attention across them")
           : node->op->traits & SNUG_OP_ELEMENTWISE         ? MIXES("arithmetic on pairs of them")
           : node->op->view || IS(node, "concat", "gather") ? MIXES("picking or reordering them")
                                                            : MIXES("an operator that works along their axis");
}

/* Cutting or joining along the samples' axis keeps them apart if it moves whole batches, or only drops padding. */
static lineage moved_along(const sample_trace *t, const snug_node *node, int32_t output, lineage x, int32_t axis,
                           int64_t inner)
{
    const snug_type *in = snug_type_of(t->graph, node->inputs.items[0]);
    const int64_t length = snug_type_of(t->graph, node->output + output)->shape[axis], period = inner * x.places;
    int64_t start = 0;
    if (IS(node, "slice"))
        start = snug_attr_ints(node->attrs, "steps")[axis] == 1 ? snug_attr_ints(node->attrs, "starts")[axis] : -1;
    for (int32_t k = 0; k < output; k++)
        start += snug_type_of(t->graph, node->output + k)->shape[axis];
    if (start == 0 && in->shape[axis] == period && length == inner * t->samples)
        x.places = t->samples;
    else if (start % period || length % period)
        return mixed(cause_in(node));
    return x;
}

/* Where the samples of one input lie in one output. */
static lineage carry(const sample_trace *t, const snug_node *node, int32_t input, int32_t output)
{
    lineage x = t->values[node->inputs.items[input]];
    const snug_type *in = snug_type_of(t->graph, node->inputs.items[input]);
    const snug_type *out = snug_type_of(t->graph, node->output + output);
    if (IS(node, "reshape"))
        return x;
    const axis_run run = sample_axes(in, &x);
    const int32_t first = axis_in_output(node, input, run.first, in->rank, out->rank);
    const int64_t inner = x.stride / span_after(in, run.last);
    bool whole = x.stride % span_after(in, run.last) == 0, consumed = true, resized = false;
    for (int32_t axis = run.first; axis <= run.last; axis++) {
        const int32_t to = axis_in_output(node, input, axis, in->rank, out->rank);
        whole &= first != CONSUMED && to == first + axis - run.first && to < out->rank;
        resized |= whole && out->shape[to] != in->shape[axis];
        consumed &= to == CONSUMED;
    }
    if (consumed && IS(node, "sum") && x.places == t->samples)
        return (lineage){TOTAL, .terms = snug_type_elements(in) / snug_type_elements(out) / t->samples,
                         .cause = cause_in(node)};
    if (whole && resized && run.first == run.last && IS(node, "slice", "split", "concat"))
        x = moved_along(t, node, output, x, first, inner);
    else if (!whole || resized)
        return strcmp(node->domain, "standard") == 0 ? mixed(cause_in(node)) : (lineage){.kind = UNTRACED};
    x.stride = inner * span_after(out, first + run.last - run.first);
    return x;
}

/* A lookup along the samples' axis keeps them apart if each sample's indexes point into that sample. */
static lineage looked_up(const sample_trace *t, const snug_node *node, const lineage *x)
{
    snug_graph *graph = t->graph;
    const snug_value indexes = node->inputs.items[1];
    const snug_type *in = snug_type_of(graph, node->inputs.items[0]), *type = snug_type_of(graph, indexes);
    const int32_t axis = (int32_t)snug_attr_int(node->attrs, "axis");
    const int64_t count = snug_type_elements(type), inner = x->stride / span_after(in, axis);
    const bool known = IS(node, "gather") && t->values[indexes].kind == SHARED && count <= MOST_INDEXES && inner > 0;
    const void *data = known ? graph->constant_data(graph, indexes) : NULL;
    if (!data)
        return !t->values[indexes].numbered   ? mixed(cause_in(node))
               : IS(node, "scatter_elements") ? *x
                                              : (lineage){.kind = SHARED};
    int64_t run = 0, places = t->samples;
    while (run < count && snug_load_integer(data, type->dtype, run) / inner % x->places == 0)
        run++;
    if (run == 1 && type->rank == 1 &&
        snug_load_integer(data, type->dtype, count - 1) ==
            snug_load_integer(data, type->dtype, snug_min(count, places) - 1))
        places = snug_max(count, places);
    bool orderly = run > 0 && count % (run * places) == 0;
    for (int64_t i = 0; i < count && orderly; i++)
        orderly = (snug_load_integer(data, type->dtype, i) + in->shape[axis]) / inner % x->places ==
                  snug_min(i / run % places, t->samples - 1);
    return orderly ? (lineage){EACH, run * span_after(in, axis), .places = places} : mixed(cause_in(node));
}

/* Whether a constant, such as arange(N) or a ramp, gives the samples of an output different values. Tables of integers
 * are judged where they index. */
static bool differs_by_place(const sample_trace *t, snug_value x, const snug_type *out, const lineage *y)
{
    snug_graph *graph = t->graph;
    while (snug_node_is(graph->value(graph, x)->producer, "expand"))
        x = graph->value(graph, x)->producer->inputs.items[0];
    const snug_type *type = snug_type_of(graph, x);
    const axis_run run = sample_axes(out, y);
    const int32_t lacking = out->rank - type->rank;
    const int64_t count = snug_type_elements(type);
    bool spans = (snug_dtype_is_float(type->dtype) || type->dtype == SNUG_BOOL) && count <= MOST_INDEXES;
    for (int32_t axis = run.first; axis <= run.last && spans; axis++)
        spans = axis >= lacking && type->shape[axis - lacking] == out->shape[axis];
    const char *data = spans && y->stride % span_after(out, run.last) == 0 ? graph->constant_data(graph, x) : NULL;
    if (!data)
        return false;
    const int64_t stride = y->stride / span_after(out, run.last) * span_after(type, run.last - lacking);
    const int64_t bytes = stride * snug_dtype_bytes(type->dtype);
    for (int64_t block = 0; stride && block < count / stride; block++) {
        const int64_t sample = block % y->places;
        if (sample < t->samples && memcmp(data + block * bytes, data + (block - sample) * bytes, (size_t)bytes) != 0)
            return true;
    }
    return false;
}

static lineage of_each_sample(const sample_trace *t, const snug_node *node, int32_t output)
{
    lineage result = {.kind = SHARED};
    bool untraced = false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const lineage *x = &t->values[node->inputs.items[i]];
        untraced |= x->kind == UNTRACED;
        if (x->kind != EACH)
            continue;
        lineage y = carry(t, node, i, output);
        if (y.kind == MIXED && IS(node, "gather", "gather_elements", "scatter_elements")) {
            y = i == 0                                      ? looked_up(t, node, x)
                : t->values[node->inputs.items[1]].numbered ? (lineage){.kind = SHARED}
                                                            : y;
            untraced |= y.kind == SHARED;
        }
        if (y.kind >= TOTAL)
            return y;
        if (y.kind == EACH && result.kind == EACH && (y.stride != result.stride || y.places != result.places))
            return strcmp(node->domain, "standard") == 0 ? mixed(cause_in(node)) : (lineage){.kind = UNTRACED};
        result = y.kind == SHARED || result.kind == EACH ? result : y;
    }
    const bool aligned = result.kind == EACH && ((node->op->traits & SNUG_OP_ELEMENTWISE) || IS(node, "concat"));
    for (int32_t i = 0; aligned && i < node->inputs.count; i++)
        if (t->values[node->inputs.items[i]].kind == SHARED &&
            differs_by_place(t, node->inputs.items[i], snug_type_of(t->graph, node->output + output), &result))
            return mixed(MIXES("a constant that depends on their place in the batch"));
    return result.kind == SHARED && untraced ? (lineage){.kind = UNTRACED} : result;
}

bool scalar_constant(snug_graph *graph, snug_value x, double *out_number)
{
    const snug_type *type = snug_type_of(graph, x);
    const void *data = x && snug_type_elements(type) == 1 ? graph->constant_data(graph, x) : NULL;
    *out_number = data ? snug_load_real(data, type->dtype, 0) : 0;
    return data != NULL;
}

static bool divides_by_samples(const sample_trace *t, const snug_node *node, const lineage *total)
{
    double divisor;
    if (!IS(node, "div") || !scalar_constant(t->graph, node->inputs.items[1], &divisor) || !(divisor >= 1) ||
        divisor > (double)(total->terms * t->samples))
        return false;
    const int64_t share = (int64_t)divisor / t->samples;
    return (double)(share * t->samples) == divisor && total->terms % share == 0;
}

/* Totals and means stay so under linear operators. `met` is the most mixed of the node's inputs. */
static lineage of_all_samples(const sample_trace *t, const snug_node *node, lineage met)
{
    const lineage *a = &t->values[node->inputs.items[0]];
    const lineage *b = &t->values[node->inputs.count > 1 ? node->inputs.items[1] : SNUG_NO_VALUE];
    const bool with_shared = a->kind == SHARED || b->kind == SHARED;
    if (met.kind == TOTAL && divides_by_samples(t, node, a))
        met.kind = MEAN;
    else if (IS(node, "sum"))
        met.terms *= snug_type_elements(snug_type_of(t->graph, node->inputs.items[0])) /
                     snug_type_elements(snug_type_of(t->graph, node->output));
    else if (IS(node, "add", "sub"))
        met.kind = a->kind == b->kind || (with_shared && met.kind == MEAN) ? met.kind : MIXED;
    else if (!IS(node, "reshape", "transpose", "cast", "neg", "detach") && !(IS(node, "mul") && with_shared) &&
             !(IS(node, "div") && b->kind == SHARED))
        met.kind = MIXED;
    return met;
}

static bool is_table_of_integers(snug_graph *graph, snug_value x)
{
    const snug_value_info *info = graph->value(graph, x);
    const bool integers = info->type.dtype == SNUG_I64 || info->type.dtype == SNUG_I32;
    const void *data = integers && info->kind == SNUG_VALUE_CONSTANT ? graph->constant_data(graph, x) : NULL;
    for (int64_t i = data ? snug_type_elements(&info->type) - 1 : 0; i > 0; i--)
        if (snug_load_integer(data, info->type.dtype, i) != snug_load_integer(data, info->type.dtype, 0))
            return true;
    return false;
}

static void follow_node(const sample_trace *t, const snug_node *node)
{
    lineage met = {.kind = SHARED};
    bool numbered = false, learnt = false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const lineage *x = &t->values[node->inputs.items[i]];
        met = x->kind > met.kind ? *x : met;
        numbered |= x->numbered;
        learnt |= x->learnt;
    }
    for (int32_t k = 0; k < node->output_count; k++) {
        const snug_type *type = snug_type_of(t->graph, node->output + k);
        lineage *y = &t->values[node->output + k];
        if (IS(node, "batch_dependent"))
            *y = met.kind == TOTAL || met.kind == MIXED ? met : mixed(USES_BATCH_SIZE);
        else if (met.kind == SHARED || snug_type_elements(type) == 0 || (IS(node, "batch_norm") && k > 0))
            *y = (lineage){.kind = SHARED};
        else if (t->samples == 1)
            *y = (lineage){.kind = UNTRACED};
        else if ((node->op->traits & SNUG_OP_MIXES_SAMPLES) && !IS(node, "batch_norm"))
            *y = mixed(MIXES("an operator that says so"));
        else
            *y = met.kind >= TOTAL ? of_all_samples(t, node, met) : of_each_sample(t, node, k);
        y->numbered = numbered && !snug_dtype_is_float(type->dtype);
        y->learnt = learnt;
    }
}

static void start_at_sources(sample_trace *t, snug_value end)
{
    for (snug_value x = 1; x < end; x++) {
        const snug_value_info *info = t->graph->value(t->graph, x);
        t->values[x] =
            (lineage){SHARED, .numbered = info->uses && is_table_of_integers(t->graph, x), .learnt = info->trains};
        if (info->kind == SNUG_VALUE_INPUT && *info->name && snug_type_elements(&info->type)) {
            t->samples = info->type.shape[0];
            t->values[x] = (lineage){EACH, span_after(&info->type, 0), .places = t->samples};
        }
    }
}

/* An output or an assignment reads it. Scalars do not count, as no loss takes one and no prediction splits one. */
static bool is_result(snug_graph *graph, snug_value x)
{
    const snug_value_info *info = graph->value(graph, x);
    for (int32_t i = 0; i < info->uses && snug_type_elements(&info->type) > 1; i++)
        if (!graph->user(graph, x, i))
            return true;
    return false;
}

void follow_samples(snug_graph *graph, snug_sample_survey *survey)
{
    snug_value end = 1;
    while (graph->value(graph, end)->kind)
        end++;
    const int32_t count = graph->node_count(graph);
    sample_trace trace = {graph, 1, graph->allocate(graph, end * (int64_t)sizeof *trace.values)};
    if (!trace.values)
        return;
    start_at_sources(&trace, end);
    for (int32_t i = 0; i < count; i++) {
        const snug_node *node = graph->node(graph, i);
        follow_node(&trace, node);
        if (IS(node, "batch_norm"))
            survey->unsplittable = "the model has batch norm in training mode";
    }
    if (survey->loss)
        weigh_own_loss(&trace, survey);
    for (snug_value x = 1; x < end && !survey->loss && !survey->mixing; x++)
        if (trace.values[x].kind >= TOTAL && is_result(graph, x))
            survey->mixing = trace.values[x].cause;
}
