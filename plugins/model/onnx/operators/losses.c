/* Losses that the model computes itself. */
#include "../step.h"

typedef struct targets {
    snug_value labels;
    snug_value ignored; /* may be SNUG_NO_VALUE */
    snug_value classes; /* the labels, with 0 for those that are ignored */
} targets;

static targets read_targets(const step *s)
{
    snug_graph *g = s->graph;
    require(s, input_type(s, 0)->rank >= 2 && input_type(s, 1)->rank == input_type(s, 0)->rank - 1,
            "its labels need the shape of its scores, less axis 1");
    const snug_value labels = emit_cast(g, input(s, 1), SNUG_I64);
    if (!attribute(s, "ignore_index"))
        return (targets){labels, SNUG_NO_VALUE, labels};
    const int64_t index = int_attribute(s, "ignore_index", 0);
    const snug_value ignored = emit_binary(g, "equal", labels, g->constant(g, &(snug_type){.dtype = SNUG_I64}, &index));
    return (targets){labels, ignored, emit_where(g, ignored, scalar_like(g, labels, 0), labels)};
}

static snug_value unless_ignored(snug_graph *g, const targets *t, snug_value x)
{
    return t->ignored ? emit_where(g, t->ignored, scalar_like(g, x, 0), x) : x;
}

static snug_value batch_total(const step *s, snug_value x)
{
    x = trace_whole_batch(s->trace, x, -1).value;
    return emit_reduce(s->graph, "sum", x, axis_range(0, rank_of(s->graph, x)), false);
}

static snug_value weigh_and_reduce(const step *s, const targets *t, snug_value losses)
{
    enum { MEAN, SUM, NONE };
    snug_graph *g = s->graph;
    const int reduction = choice_attribute(s, "reduction", "mean|sum|none");
    /* Ones that come from the labels, so that each sample has its own. */
    const snug_value ones = emit_cast(g, emit_binary(g, "equal", t->labels, t->labels), SNUG_F32);
    const snug_value weights = unless_ignored(g, t, input(s, 2) ? gathered(g, input(s, 2), t->classes, 0) : ones);
    losses = input(s, 2) ? emit_binary(g, "mul", losses, weights) : losses;
    if (reduction != MEAN)
        return reduction == SUM ? batch_total(s, losses) : losses;
    /* With every target ignored, the loss and its gradients are zero. */
    const snug_value count = batch_total(s, weights), none = emit_with_scalar(g, "equal", count, 0);
    const snug_value total = batch_total(s, losses);
    return emit_binary(g, "div", total, emit_where(g, none, scalar_like(g, count, 1), count));
}

static snug_value softmax_cross_entropy(const step *s)
{
    snug_graph *g = s->graph;
    const targets t = read_targets(s);
    if (output_is_used(s, 1))
        set_output(s, 1, along(g, "log_softmax", input(s, 0), 1));
    const snug_attrs attrs =
        SNUG_ATTRS(SNUG_INT("axis", 1), SNUG_INT("ignore_index", int_attribute(s, "ignore_index", INT64_MIN)));
    return weigh_and_reduce(s, &t, g->add(g, "cross_entropy", SNUG_VALUES(input(s, 0), t.labels), attrs));
}

static snug_value negative_log_likelihood(const step *s)
{
    snug_graph *g = s->graph;
    const targets t = read_targets(s);
    const snug_value picked = gathered_along(g, input(s, 0), unsqueezed(g, t.classes, 1), 1);
    return weigh_and_reduce(s, &t, unless_ignored(g, &t, emit_unary(g, "neg", squeezed(g, picked, 1))));
}

const translator loss_translators[] = {
    TRANSLATOR("NegativeLogLikelihoodLoss", negative_log_likelihood, 2),
    TRANSLATOR("SoftmaxCrossEntropyLoss", softmax_cross_entropy, 2),
    {0},
};
