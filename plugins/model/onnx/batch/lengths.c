/* Where a symbolic batch's size passes between the lengths of axes and the numbers in tensors. */
#include "sizes.h"

#include "../step.h"

#include <math.h>
#include <snug/names.h>
#include <snug/util.h>

static snug_value argument(const step *s, int32_t index)
{
    return input_binding(s, index).value;
}

static int64_t count_of(const step *s, snug_value x)
{
    return snug_type_elements(snug_type_of(s->graph, x));
}

/* Shape and Size. */
static void probe_lengths(const step *s, snug_value y)
{
    tracer *t = s->trace;
    const snug_type *type = input_type(s, 0);
    const place extent = sizing_of(t, argument(s, 0))->extent;
    const int64_t start = int_attribute(s, "start", 0), count = count_of(s, y);
    const int64_t at =
        is_operator(s->node, "Size") ? 0 : extent.axis - snug_max(start < 0 ? start + type->rank : start, 0);
    const int64_t *own = extent.inner && at >= 0 && at < count ? s->graph->constant_data(s->graph, y) : NULL;
    if (!own)
        return;
    snug_value probed[PROBES];
    int64_t lengths[SNUG_MAX_RANK];
    memcpy(lengths, own, (size_t)count * sizeof *own);
    for (int32_t p = 0; p < PROBES; p++) {
        lengths[at] = own[at] / t->samples * PROBED_SIZES[p];
        probed[p] = t->real->constant(t->real, snug_type_of(s->graph, y), lengths);
    }
    sizes_set_probed(t, y, probed);
}

static bool set_extent(const step *s, snug_value y, int32_t axis)
{
    const int64_t length = length_of(s->graph, y, axis), samples = s->trace->samples;
    if (length % samples == 0)
        sizing_of(s->trace, y)->extent = (place){axis, length / samples, true};
    return length % samples == 0;
}

/* A list with a number for each of the result's last axes, of which one may give the samples' own. */
static bool spans_samples(const step *s, snug_value list, snug_value y, bool may_add_axis)
{
    const tracer *t = s->trace;
    const place *extent = &sizing_of(t, y)->extent;
    const int64_t count = count_of(s, list), first = rank_of(s->graph, y) - count;
    bool holds = first >= 0;
    for (int64_t i = 0; i < count && holds; i++) {
        if (!element_varies(t, list, i))
            continue;
        holds = element_is_proportional(t, list, i) &&
                (extent->inner ? extent->axis == first + i && !is_operator(s->node, "Tile")
                               : may_add_axis && set_extent(s, y, (int32_t)(first + i)));
    }
    return holds;
}

static bool ranges_over_samples(const step *s, snug_value y)
{
    const tracer *t = s->trace;
    const int64_t length = count_of(s, y);
    bool is_fixed = true, is_proportional = true;
    for (int32_t p = 0; p < PROBES; p++) {
        const double span = probed_element(t, argument(s, 1), p, 0) - probed_element(t, argument(s, 0), p, 0);
        const double count = ceil(span / probed_element(t, argument(s, 2), p, 0));
        is_fixed &= count == (double)length;
        is_proportional &= count * (double)t->samples == (double)(length * PROBED_SIZES[p]);
    }
    const bool moves = element_varies(t, argument(s, 0), 0) || element_varies(t, argument(s, 2), 0);
    sizing_of(t, y)->uses |= moves ? BY_SIZE : BY_PLACE;
    return is_fixed || (is_proportional && set_extent(s, y, 0));
}

static bool cuts_samples_axis(const step *s, int64_t axis)
{
    const place extent = sizing_of(s->trace, argument(s, 0))->extent;
    return extent.inner && extent.axis == (axis < 0 ? axis + input_type(s, 0)->rank : axis);
}

static bool slices_samples_only(const step *s)
{
    const tracer *t = s->trace;
    bool holds = !sizing_of(t, argument(s, 3))->probed[0] && !sizing_of(t, argument(s, 4))->probed[0];
    for (int64_t i = 0; i < count_of(s, argument(s, 1)) && holds; i++) {
        const int64_t axis = argument(s, 3) ? (int64_t)probed_element(t, argument(s, 3), 0, i) : i;
        holds = (!element_varies(t, argument(s, 1), i) && !element_varies(t, argument(s, 2), i)) ||
                cuts_samples_axis(s, axis);
    }
    return holds;
}

/* Whether the arguments that depend on the size decide no more than the length of the samples' axis. A reshape's
 * lengths follow from its input's. */
static bool takes_size_as_length(const step *s, snug_value y)
{
    const char *op = s->node->op_type;
    if (strcmp(op, "Reshape") == 0)
        return sizing_of(s->trace, argument(s, 0))->extent.inner || !count_of(s, y);
    for (int32_t i = 0; i < s->node->inputs.count && i < 32; i++)
        if ((s->node->translator->constant_inputs & INPUT(i)) && sizing_of(s->trace, argument(s, i))->uses)
            return false;
    if (snug_is_one_of(op, "Expand|Tile|ConstantOfShape"))
        return spans_samples(s, argument(s, strcmp(op, "ConstantOfShape") != 0), y, true);
    if (snug_is_one_of(op, "Resize|MaxUnpool"))
        return !sizing_of(s->trace, argument(s, strcmp(op, "Resize") == 0 ? 2 : 1))->probed[0] &&
               spans_samples(s, argument(s, s->node->inputs.count - 1), y, false);
    if (snug_is_one_of(op, "Split|SplitToSequence"))
        return cuts_samples_axis(s, int_attribute(s, "axis", 0));
    return strcmp(op, "Range") == 0 ? ranges_over_samples(s, y) : strcmp(op, "Slice") == 0 && slices_samples_only(s);
}

static void mark_outputs(const step *s, uint8_t uses)
{
    for (const binding *output = s->outputs; output < s->outputs + s->node->outputs.count; output++)
        for (int32_t i = 0; i < (output->sequence ? output->length : output->value != SNUG_NO_VALUE); i++)
            sizing_of(s->trace, output->sequence ? output->sequence->items[i] : output->value)->uses |= uses;
}

/* The nodes that read only their input's lengths. */
static void follow_lengths(const step *s, snug_value y)
{
    const binding given = input_binding(s, 0);
    const sizing *x = sizing_of(s->trace, given.sequence && given.length ? given.sequence->items[0] : given.value);
    sizing_of(s->trace, y)->uses |= x->uses & BY_LENGTH;
    if (snug_is_one_of(s->node->op_type, "Shape|Size")) {
        probe_lengths(s, y);
    } else if (given.value && snug_type_same_shape(input_type(s, 0), snug_type_of(s->graph, y)) && x->extent.inner) {
        sizing_of(s->trace, y)->extent = x->extent;
        sizing_of(s->trace, y)->uses |= is_operator(s->node, "EyeLike") ? BY_PLACE : 0;
    }
}

void sizes_follow_step(const step *s, bool reads_size)
{
    const snug_value y = s->node->outputs.count ? s->outputs[0].value : SNUG_NO_VALUE;
    const sizing *x = sizing_of(s->trace, argument(s, 0));
    if (reads_size && !takes_size_as_length(s, y))
        mark_outputs(s, BY_LENGTH);
    if (!y)
        return;
    sizing *result = sizing_of(s->trace, y);
    if (s->node->translator->type_inputs & INPUT(0))
        follow_lengths(s, y);
    else if (is_operator(s->node, "ReduceMean") && !(x->uses & BY_TOTAL))
        result->uses &= ~BY_TOTAL;
    else if (is_operator(s->node, "NonZero") && x->extent.inner) /* how old exports spell arange(N) */
        result->uses |= set_extent(s, y, 1) ? BY_PLACE : BY_LENGTH;
}
