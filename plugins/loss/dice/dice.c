/* The soft Dice loss of each sample and class, as MONAI's DiceLoss has it. No sample depends on another. */
#include "loss/shared/classes.h"

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    const snug_type *logits = snug_type_of(graph, output);
    const int32_t axis = class_axis(host, graph, logits);
    if (axis > 0)
        *out_type = label_type(graph, logits, axis, offered);
}

/* A lone logit is that of class 1, against 0 for the background. */
static snug_value logits_of_every_class(snug_graph *graph, snug_value output, int32_t axis)
{
    const snug_value x = emit_cast(graph, output, SNUG_F32);
    if (snug_type_of(graph, x)->shape[axis] > 1)
        return x;
    return graph->add(graph, "concat", SNUG_VALUES(emit_filled(graph, snug_type_of(graph, x), 0), x),
                      SNUG_ATTRS(SNUG_INT("axis", axis)));
}

static snug_value class_numbers(snug_graph *graph, const snug_type *logits, int32_t axis)
{
    int64_t *numbers = graph->allocate(graph, logits->shape[axis] * (int64_t)sizeof *numbers);
    for (int64_t i = 0; numbers && i < logits->shape[axis]; i++)
        numbers[i] = i;
    const snug_value vector = graph->constant(graph, &(snug_type){SNUG_I64, 1, {logits->shape[axis]}}, numbers);
    return along_classes(graph, vector, logits, axis);
}

/* Gives [samples, classes]. */
static snug_value overlaps(snug_host *host, snug_graph *graph, snug_value logits, snug_value labels, int32_t axis)
{
    const snug_type *type = snug_type_of(graph, logits);
    const uint32_t places = ~(1U | 1U << axis);
    const double smooth = snug_attr_float(host->options, "smooth");
    snug_type spread = *type;
    spread.shape[axis] = 1;
    labels = emit_reshape(graph, labels, spread.shape, spread.rank);
    const snug_value truth =
        emit_cast(graph, emit_binary(graph, "equal", labels, class_numbers(graph, type, axis)), SNUG_F32);
    const snug_value guess =
        emit_binary(graph, "mul", graph->add(graph, "softmax", SNUG_VALUES(logits), SNUG_ATTRS(SNUG_INT("axis", axis))),
                    emit_cast(graph, is_valid(host, graph, labels), SNUG_F32));
    const snug_value shared = emit_reduce(graph, "sum", emit_binary(graph, "mul", guess, truth), places, false);
    const snug_value both = emit_binary(graph, "add", emit_reduce(graph, "sum", guess, places, false),
                                        emit_reduce(graph, "sum", truth, places, false));
    return emit_binary(graph, "div", emit_with_scalar(graph, "add", emit_with_scalar(graph, "mul", shared, 2), smooth),
                       emit_with_scalar(graph, "add", both, smooth));
}

/* For each sample, the mean over its valid places. The node also tells the host which labels are classes. */
static snug_value cross_entropies(snug_host *host, snug_graph *graph, snug_value logits, snug_value labels,
                                  int32_t axis)
{
    const snug_value losses =
        graph->add(graph, "cross_entropy", SNUG_VALUES(logits, labels),
                   SNUG_ATTRS(SNUG_INT("axis", axis), *snug_attr_get(host->options, "ignore_index")));
    const snug_value valid =
        emit_reduce(graph, "sum", emit_cast(graph, is_valid(host, graph, labels), SNUG_F32), ~1U, false);
    return emit_binary(graph, "div", emit_reduce(graph, "sum", losses, ~1U, false),
                       emit_with_scalar(graph, "maximum", valid, 1));
}

static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value labels, snug_loss_terms *out_terms)
{
    const int32_t axis = class_axis(host, graph, snug_type_of(graph, output));
    if (axis < 0)
        return;
    const snug_value logits = logits_of_every_class(graph, output, axis);
    const int64_t classes = snug_type_of(graph, logits)->shape[axis];
    const int64_t first =
        !snug_attr_int(host->options, "include_background") || snug_type_of(graph, output)->shape[axis] == 1;
    const snug_value counted =
        emit_narrow(graph, overlaps(host, graph, logits, labels, axis), 1, first, classes - first);
    const snug_value mean =
        emit_with_scalar(graph, "div", emit_reduce(graph, "sum", counted, 2, false), (double)(classes - first));
    const snug_value added = emit_with_scalar(graph, "mul", cross_entropies(host, graph, logits, labels, axis),
                                              snug_attr_float(host->options, "lambda_ce"));
    count_every_element(graph, emit_with_scalar(graph, "add", emit_binary(graph, "sub", added, mean), 1), out_terms);
    meter_observe(host, graph, METER_PIXELS, classes, likeliest(graph, logits, axis),
                  valid_or(graph, is_valid(host, graph, labels), labels, -1), out_terms);
}

static const snug_option options[] = {
    CLASS_AXIS_OPTION("1"),
    IGNORE_INDEX_OPTION,
    SNUG_OPTION("include_background", BOOL, "true", .help = "whether class 0 counts, where it has a logit"),
    SNUG_OPTION("lambda_ce", FLOAT, "0", .help = "the weight of the cross-entropy that is added", .max = 1e6),
    SNUG_OPTION("smooth", FLOAT, "1e-5", .help = "added to both sides of the ratio", .min = 1e-12, .max = 1e6),
    {0}};

LOSS_PLUGIN("dice", "One less the overlap of each predicted mask with the true one, for segmentation",
            SNUG_LOSS_OF_CLASSES, options, target_type, emit)
