/* Turns a loss that the model computes into a sum and a count, which the parts of a batch can add up. The terms follow
 * from the graph's form alone, so that a part of any size gets the same ones. */
#include "samples.h"

#include "common/emit.h"

enum { DEEPEST = 32 };

typedef struct weighing {
    const sample_trace *trace;
    snug_graph *graph;
    snug_value count;
    int32_t visits;
    bool additive; /* the sum and the count are both totals over the samples */
} weighing;

static const snug_node *producer_of(const weighing *w, snug_value x)
{
    return w->graph->value(w->graph, x)->producer;
}

static dependence kind_of(const weighing *w, snug_value x)
{
    return w->trace->values[x].kind;
}

static snug_value plain(const weighing *w, snug_value x)
{
    for (const snug_node *node; (node = producer_of(w, x)); x = node->inputs.items[0])
        if (!snug_node_is(node, "reshape") &&
            !(snug_node_is(node, "cast") && snug_type_of(w->graph, x)->dtype == SNUG_F32))
            break;
    return x;
}

static bool is_whole_number(const weighing *w, snug_value x)
{
    while (snug_node_is(producer_of(w, x = plain(w, x)), "sum"))
        x = producer_of(w, x)->inputs.items[0];
    return !snug_dtype_is_float(snug_type_of(w->graph, x)->dtype);
}

/* The count within a divisor that is guarded against zero, as by clamp(min=1) or by adding a tiny number. */
static snug_value unguarded(const weighing *w, snug_value divisor)
{
    const snug_node *node = producer_of(w, divisor = plain(w, divisor));
    const bool chooses = snug_node_is(node, "where"), adds = snug_node_is(node, "add");
    double guard, zero;
    if (!(chooses || adds || snug_node_is(node, "maximum")) ||
        !scalar_constant(w->graph, node->inputs.items[1], &guard))
        return divisor;
    const snug_value count = plain(w, node->inputs.items[chooses ? 2 : 0]);
    const snug_node *test = chooses ? producer_of(w, node->inputs.items[0]) : NULL;
    if (chooses && !(test && test->inputs.count == 2 && plain(w, test->inputs.items[0]) == count))
        return divisor;
    if (test && snug_node_is(test, "equal"))
        return scalar_constant(w->graph, test->inputs.items[1], &zero) && zero == 0 ? count : divisor;
    const bool is_floor = !test || (snug_node_is(test, "less") && test->inputs.items[1] == node->inputs.items[1]);
    return is_floor && guard >= 0 && (guard <= 1e-6 || (!adds && guard <= 1 && is_whole_number(w, count))) ? count
                                                                                                           : divisor;
}

static snug_value as_float(snug_graph *graph, snug_value x)
{
    return emit_reshape(graph, emit_cast(graph, x, SNUG_F32), NULL, 0);
}

static bool is_ratio(const weighing *w, const snug_node *node)
{
    return snug_node_is(node, "div") && kind_of(w, node->inputs.items[1]) != SHARED &&
           !w->trace->values[node->inputs.items[1]].learnt;
}

/* The divisor of the first ratio among the terms of x. */
static snug_value find_count(weighing *w, snug_value x, int32_t depth)
{
    const snug_node *node = producer_of(w, plain(w, x));
    if (!node || depth == DEEPEST || ++w->visits > DEEPEST * DEEPEST)
        return SNUG_NO_VALUE;
    if (is_ratio(w, node))
        return unguarded(w, node->inputs.items[1]);
    snug_value count = SNUG_NO_VALUE;
    for (int32_t i = 0; i < node->inputs.count && !count && (node->op->traits & SNUG_OP_ELEMENTWISE); i++)
        count = find_count(w, node->inputs.items[i], depth + 1);
    return count;
}

/* x times the count, with no division by it; SNUG_NO_VALUE if some term is no ratio of that count. */
static snug_value times_count(weighing *w, snug_value x, int32_t depth)
{
    snug_graph *graph = w->graph;
    if (kind_of(w, x) == SHARED)
        return emit_binary(graph, "mul", as_float(graph, x), as_float(graph, w->count));
    const snug_node *node = producer_of(w, plain(w, x));
    if (!node || depth == DEEPEST || ++w->visits > DEEPEST * DEEPEST)
        return SNUG_NO_VALUE;
    const snug_value a = node->inputs.items[0], b = node->inputs.count == 2 ? node->inputs.items[1] : SNUG_NO_VALUE;
    if (is_ratio(w, node) && unguarded(w, b) == w->count) {
        w->additive &= kind_of(w, a) == TOTAL;
        return as_float(graph, a);
    }
    const bool adds = snug_node_is(node, "add") || snug_node_is(node, "sub");
    const bool swapped = snug_node_is(node, "mul") && kind_of(w, a) == SHARED;
    const bool scales =
        swapped || ((snug_node_is(node, "mul") || snug_node_is(node, "div")) && kind_of(w, b) == SHARED);
    const snug_value first =
        adds || scales || snug_node_is(node, "neg") ? times_count(w, swapped ? b : a, depth + 1) : SNUG_NO_VALUE;
    if (!first || !b)
        return first ? emit_unary(graph, "neg", first) : SNUG_NO_VALUE;
    const snug_value second = adds ? times_count(w, b, depth + 1) : as_float(graph, swapped ? a : b);
    return second ? emit_binary(graph, node->op->name, first, second) : SNUG_NO_VALUE;
}

void weigh_own_loss(const sample_trace *trace, snug_sample_survey *survey)
{
    snug_graph *graph = trace->graph;
    const lineage *loss = &trace->values[survey->loss];
    weighing w = {trace, graph, .additive = true};
    w.count = find_count(&w, survey->loss, 0);
    w.visits = 0;
    survey->sum = w.count ? times_count(&w, survey->loss, 0) : SNUG_NO_VALUE;
    if (survey->sum) {
        survey->count = as_float(graph, w.count);
        w.additive &= kind_of(&w, w.count) == TOTAL;
    } else {
        survey->count = emit_scalar(graph, SNUG_F32, (double)trace->samples);
        survey->sum = emit_binary(graph, "mul", as_float(graph, survey->loss), survey->count);
        w.additive = loss->kind == MEAN;
    }
    if (!w.additive && trace->samples > 1)
        survey->mixing =
            loss->cause && strcmp(loss->cause, USES_BATCH_SIZE) == 0
                ? loss->cause
                : "the model's own loss is no mean over samples that stay apart, or over their valid targets";
}
