#include "common/text.h"
#include "loss/shared/terms.h"

/* Returns -1 after an error. */
static int32_t class_axis(snug_host *host, snug_graph *graph, const snug_type *logits)
{
    const int32_t given = (int32_t)snug_attr_int(host->options, "class_axis");
    const int32_t axis = given < 0 ? given + logits->rank : given;
    if (!snug_dtype_is_float(logits->dtype) || logits->rank < 2)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "cross_entropy needs floating-point logits with an axis of samples and one of classes, but the "
                    "output is %s; name another with loss.output, or use another loss",
                    describe_type(logits).text);
    else if (axis < 1 || axis >= logits->rank)
        graph->fail(graph, SNUG_BAD_INPUT, "loss.class_axis is %d, but the output is %s; choose an axis from 1 to %d",
                    given, describe_type(logits).text, logits->rank - 1);
    else if (logits->shape[axis] == 1)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "cross_entropy over one class is always 0; set loss.class_axis, or use bce_with_logits or mse");
    return graph->status ? -1 : axis;
}

static snug_type label_type(const snug_type *logits, int32_t axis)
{
    snug_type labels = {.dtype = SNUG_I64};
    for (int32_t i = 0; i < logits->rank; i++)
        if (i != axis)
            labels.shape[labels.rank++] = logits->shape[i];
    return labels;
}

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    const snug_type *logits = snug_type_of(graph, output);
    const int32_t axis = class_axis(host, graph, logits);
    if (axis < 0)
        return;
    if (offered && snug_dtype_is_float(offered->dtype) && offered->rank == logits->rank && offered->shape[axis] > 1)
        target_like_output(host, graph, output, offered, out_type);
    else
        *out_type = label_type(logits, axis);
}

static snug_value likeliest(snug_graph *graph, snug_value scores, int32_t axis)
{
    return graph->add(graph, "argmax", SNUG_VALUES(scores), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

static void emit_for_labels(snug_host *host, snug_graph *graph, snug_value logits, snug_value labels, int32_t axis,
                            snug_loss_terms *out_terms)
{
    const snug_attr *ignored = snug_attr_get(host->options, "ignore_index");
    const snug_attrs attrs =
        SNUG_ATTRS(SNUG_INT("axis", axis), *ignored, *snug_attr_get(host->options, "label_smoothing"));
    out_terms->sum = total(graph, graph->add(graph, "cross_entropy", SNUG_VALUES(logits, labels), attrs));

    const snug_value ignore_index = graph->constant(graph, &(snug_type){.dtype = SNUG_I64}, &ignored->integer);
    const snug_value valid = emit_unary(graph, "not", emit_binary(graph, "equal", labels, ignore_index));
    const snug_value right = emit_binary(graph, "equal", likeliest(graph, logits, axis), labels);
    out_terms->count = total(graph, valid);
    out_terms->correct = total(graph, emit_binary(graph, "and", right, valid));
}

static void emit_for_probabilities(snug_host *host, snug_graph *graph, snug_value logits, snug_value target,
                                   int32_t axis, snug_loss_terms *out_terms)
{
    const double smoothing = snug_attr_float(host->options, "label_smoothing");
    const double classes = (double)snug_type_of(graph, logits)->shape[axis];
    const snug_value weights =
        emit_with_scalar(graph, "sub", emit_with_scalar(graph, "mul", target, smoothing - 1), smoothing / classes);
    const snug_value logs = graph->add(graph, "log_softmax", SNUG_VALUES(emit_cast(graph, logits, SNUG_F32)),
                                       SNUG_ATTRS(SNUG_INT("axis", axis)));
    const snug_value terms = emit_binary(graph, "mul", weights, logs);
    count_every_element(graph, emit_reduce(graph, "sum", terms, 1U << axis, false), out_terms);
    const snug_value guess = likeliest(graph, logits, axis);
    out_terms->correct = total(graph, emit_binary(graph, "equal", guess, likeliest(graph, target, axis)));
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
    if (snug_dtype_is_float(snug_type_of(graph, target)->dtype))
        emit_for_probabilities(host, graph, output, target, axis, out_terms);
    else
        emit_for_labels(host, graph, before_widening(graph, output), target, axis, out_terms);
}

static const snug_option options[] = {
    SNUG_OPTION("class_axis", INT, "-1", .help = "the output's axis of classes; negative counts from the end",
                .min = -SNUG_MAX_RANK, .max = SNUG_MAX_RANK),
    SNUG_OPTION("ignore_index", INT, "-100", .help = "a label that adds nothing to the loss or to the count"),
    SNUG_OPTION("label_smoothing", FLOAT, "0", .help = "the share of each target that is spread over all classes",
                .max = 1),
    {0}};

LOSS_PLUGIN("cross_entropy", "Cross-entropy of logits with class labels, or with class probabilities of their shape",
            SNUG_LOSS_OF_CLASSES, options, target_type, emit)
