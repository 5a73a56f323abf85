#include "common/head.h"
#include "loss/shared/classes.h"
#include "loss/shared/weights.h"

#include <inttypes.h>

typedef struct classification {
    snug_value logits, target;
    const snug_type *type; /* of the logits */
    int32_t axis;
    int64_t classes;
    double smoothing;
    const double *weights; /* may be NULL */
} classification;

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    const snug_type *logits = snug_type_of(graph, output);
    const int32_t axis = class_axis(host, graph, logits);
    if (axis > 0 && logits->shape[axis] == 1)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "cross_entropy over one class is always 0; set loss.class_axis, or use bce_with_logits or mse");
    if (graph->status)
        return;
    if (offered && snug_dtype_is_float(offered->dtype) && offered->rank == logits->rank && offered->shape[axis] > 1)
        target_like_output(host, graph, output, offered, out_type);
    else
        *out_type = label_type(graph, logits, axis, offered);
}

static const double *class_weights(snug_host *host, snug_graph *graph, int64_t classes, const snug_loss_terms *terms)
{
    const snug_attr *given = snug_attr_get(host->options, "weight");
    if (given->type == SNUG_ATTR_STRING)
        return balanced_weights(host, graph, terms, classes);
    if (!given->type || given->count == classes)
        return given->data;
    graph->fail(graph, SNUG_BAD_INPUT,
                "loss.weight has %d numbers, but the model has %" PRId64 " classes; give one for each, or \"balanced\"",
                given->count, classes);
    return NULL;
}

/* The classes of a sequence are tokens, which are too many to report on. Only a plain loss gives their perplexity. */
static void observe(snug_host *host, snug_graph *graph, const classification *job, snug_value guess, snug_value truth,
                    snug_loss_terms *out_terms)
{
    const bool has_tokens = job->type->rank == 3 && job->axis == 2;
    if (has_tokens && !job->weights && job->smoothing == 0)
        ((meter *)host->self)->kind = METER_TOKENS;
    else
        meter_observe(host, graph, job->type->rank > 2 ? METER_PIXELS : METER_CLASSES, has_tokens ? 0 : job->classes,
                      guess, truth, out_terms);
}

/* The sum over the classes of each one's share times the logarithm of its probability. */
static snug_value sum_of_logs(snug_graph *graph, const classification *job, snug_value shares)
{
    const snug_value logs = graph->add(graph, "log_softmax", SNUG_VALUES(emit_cast(graph, job->logits, SNUG_F32)),
                                       SNUG_ATTRS(SNUG_INT("axis", job->axis)));
    return emit_reduce(graph, "sum", emit_binary(graph, "mul", shares, logs), 1U << job->axis, false);
}

/* As in PyTorch, the mean is by the targets' weights. With no `losses`, the sum is weighted already. */
static void weigh_labels(snug_graph *graph, const classification *job, snug_value weights, snug_value losses,
                         snug_value valid, snug_loss_terms *out_terms)
{
    const snug_value picked = graph->add(graph, "gather", SNUG_VALUES(weights, valid_or(graph, valid, job->target, 0)),
                                         SNUG_ATTRS(SNUG_INT("axis", 0)));
    const snug_value counts = emit_cast(graph, valid, SNUG_F32), own = emit_binary(graph, "mul", picked, counts);
    out_terms->count = total(graph, own);
    if (!losses)
        return;
    losses = emit_binary(graph, "mul", losses, own);
    if (job->smoothing > 0) {
        const snug_value logs = sum_of_logs(graph, job, along_classes(graph, weights, job->type, job->axis));
        const snug_value spread = emit_with_scalar(graph, "mul", counts, job->smoothing / (double)job->classes);
        losses = emit_binary(graph, "sub", emit_with_scalar(graph, "mul", losses, 1 - job->smoothing),
                             emit_binary(graph, "mul", logs, spread));
    }
    out_terms->sum = total(graph, losses);
}

static void emit_for_labels(snug_host *host, snug_graph *graph, const classification *job, snug_loss_terms *out_terms)
{
    const snug_attrs attrs = SNUG_ATTRS(SNUG_INT("axis", job->axis), *snug_attr_get(host->options, "ignore_index"),
                                        SNUG_FLOAT("label_smoothing", job->weights ? 0 : job->smoothing));
    const snug_value weights = job->weights ? emit_weights(graph, job->weights, job->classes) : SNUG_NO_VALUE;
    const head_loss head = {job->logits, job->target, attrs, .argmax = !(graph->mode & SNUG_MODE_TRAINING),
                            .class_weights = weights};
    const snug_value fused = weights && job->smoothing > 0 ? SNUG_NO_VALUE : emit_head_loss(graph, &head);
    const snug_value losses =
        fused ? SNUG_NO_VALUE : graph->add(graph, "cross_entropy", SNUG_VALUES(job->logits, job->target), attrs);
    out_terms->sum = fused ? fused : total(graph, losses);
    const snug_value valid = is_valid(host, graph, job->target);
    const snug_value guess = fused ? fused + HEAD_ARGMAX : likeliest(graph, job->logits, job->axis);
    const snug_value right = emit_binary(graph, "equal", guess, job->target);
    out_terms->count = total(graph, valid);
    out_terms->correct = total(graph, emit_binary(graph, "and", right, valid));
    if (job->weights)
        weigh_labels(graph, job, weights, losses, valid, out_terms);
    observe(host, graph, job, guess, valid_or(graph, valid, job->target, -1), out_terms);
}

static void emit_for_probabilities(snug_host *host, snug_graph *graph, const classification *job,
                                   snug_loss_terms *out_terms)
{
    snug_value shares = emit_with_scalar(graph, "sub", emit_with_scalar(graph, "mul", job->target, job->smoothing - 1),
                                         job->smoothing / (double)job->classes);
    if (job->weights)
        shares =
            emit_binary(graph, "mul", shares,
                        along_classes(graph, emit_weights(graph, job->weights, job->classes), job->type, job->axis));
    count_every_element(graph, sum_of_logs(graph, job, shares), out_terms);
    const snug_value guess = likeliest(graph, job->logits, job->axis), truth = likeliest(graph, job->target, job->axis);
    out_terms->correct = total(graph, emit_binary(graph, "equal", guess, truth));
    observe(host, graph, job, guess, truth, out_terms);
}

/* Under mixed precision an output is a float32 copy of 16-bit logits, which can be a step's largest tensor. The
 * operator computes in float32 anyway, so it reads the original and the copy is never made. */
static snug_value before_widening(snug_graph *graph, snug_value output)
{
    const snug_node *producer = graph->value(graph, output)->producer;
    if (!snug_node_is(producer, "cast") || snug_type_of(graph, output)->dtype != SNUG_F32)
        return output;
    const snug_value source = producer->inputs.items[0];
    return snug_dtype_is_float(snug_type_of(graph, source)->dtype) ? source : output;
}

static bool comes_from_softmax(snug_graph *graph, snug_value output)
{
    const snug_node *node = graph->value(graph, output)->producer;
    while (node && (node->op->view || snug_node_is(node, "cast")))
        node = graph->value(graph, node->inputs.items[0])->producer;
    return snug_node_is(node, "softmax");
}

static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    const int32_t axis = class_axis(host, graph, snug_type_of(graph, output));
    if (axis < 0)
        return;
    if (comes_from_softmax(graph, output))
        host->log(host, SNUG_LOG_WARNING,
                  "the model ends in a softmax, and cross_entropy applies another, as PyTorch's would, which flattens "
                  "the loss and slows training; export the model without its last softmax");
    const bool has_labels = !snug_dtype_is_float(snug_type_of(graph, target)->dtype);
    const snug_type *type = snug_type_of(graph, output);
    const classification job = {has_labels ? before_widening(graph, output) : output,
                                target,
                                type,
                                axis,
                                type->shape[axis],
                                snug_attr_float(host->options, "label_smoothing"),
                                class_weights(host, graph, type->shape[axis], out_terms)};
    (has_labels ? emit_for_labels : emit_for_probabilities)(host, graph, &job, out_terms);
}

static const snug_option options[] = {CLASS_AXIS_OPTION("-1"),
                                      IGNORE_INDEX_OPTION,
                                      WEIGHTS_OPTION("weight", "how much each class counts"),
                                      SNUG_OPTION("label_smoothing", FLOAT, "0",
                                                  .help = "the share of each target that is spread over all classes",
                                                  .max = 1),
                                      {0}};

LOSS_PLUGIN("cross_entropy", "Cross-entropy of logits with class labels, or with class probabilities of their shape",
            SNUG_LOSS_OF_CLASSES, options, target_type, emit)
