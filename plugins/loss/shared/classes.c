#include "loss/shared/classes.h"

#include "common/text.h"

int32_t class_axis(snug_host *host, snug_graph *graph, const snug_type *logits)
{
    const int32_t given = (int32_t)snug_attr_int(host->options, "class_axis");
    const int32_t axis = given < 0 ? given + logits->rank : given;
    if (!snug_dtype_is_float(logits->dtype) || logits->rank < 2)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "it needs floating-point logits with an axis of samples and one of classes, but the "
                    "output is %s; name another with loss.output, or use another loss, such as mse",
                    snug_show_type(logits).text);
    else if (axis < 1 || axis >= logits->rank)
        graph->fail(graph, SNUG_BAD_INPUT, "loss.class_axis is %d, but the output is %s; choose an axis from 1 to %d",
                    given, snug_show_type(logits).text, logits->rank - 1);
    return graph->status ? -1 : axis;
}

static snug_type without_axis(const snug_type *logits, int32_t axis)
{
    snug_type labels = {.dtype = SNUG_I64};
    for (int32_t i = 0; i < logits->rank; i++)
        if (i != axis)
            labels.shape[labels.rank++] = logits->shape[i];
    return labels;
}

snug_type label_type(snug_graph *graph, const snug_type *logits, int32_t axis, const snug_type *offered)
{
    const snug_type labels = without_axis(logits, axis);
    for (int32_t other = 1; offered && other < logits->rank && !snug_type_same_shape(offered, &labels); other++) {
        const snug_type meant = without_axis(logits, other);
        if (snug_type_same_shape(offered, &meant) && snug_type_elements(offered) != snug_type_elements(&labels))
            graph->fail(graph, SNUG_BAD_INPUT,
                        "the labels are %s and the output is %s, so its classes seem to be on axis %d, not %d; set "
                        "loss.class_axis to %d",
                        snug_show_type(offered).text, snug_show_type(logits).text, other, axis, other);
    }
    return labels;
}

snug_value likeliest(snug_graph *graph, snug_value scores, int32_t axis)
{
    return graph->add(graph, "argmax", SNUG_VALUES(scores), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

static snug_value whole_number(snug_graph *graph, int64_t number)
{
    return graph->constant(graph, &(snug_type){.dtype = SNUG_I64}, &number);
}

snug_value is_valid(snug_host *host, snug_graph *graph, snug_value labels)
{
    const snug_value ignored = whole_number(graph, snug_attr_int(host->options, "ignore_index"));
    return emit_unary(graph, "not", emit_binary(graph, "equal", labels, ignored));
}

snug_value valid_or(snug_graph *graph, snug_value valid, snug_value labels, int64_t other)
{
    return emit_where(graph, valid, labels, whole_number(graph, other));
}

snug_value along_classes(snug_graph *graph, snug_value vector, const snug_type *logits, int32_t axis)
{
    int64_t shape[SNUG_MAX_RANK];
    for (int32_t i = 0; i < logits->rank; i++)
        shape[i] = i == axis ? logits->shape[i] : 1;
    return emit_reshape(graph, vector, shape, logits->rank);
}
