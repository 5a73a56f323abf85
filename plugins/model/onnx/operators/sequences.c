/* Sequences, which exist only while compiling, as lists of values. */
#include "../step.h"

static binding new_sequence(const step *s, int64_t length, int64_t capacity)
{
    sequence_store *store = table_room(s->graph, 1, sizeof *store);
    snug_value *items = table_room(s->graph, capacity, sizeof *items);
    if (!items)
        return (binding){0};
    *store = (sequence_store){items, (int32_t)length, (int32_t)capacity};
    return (binding){.sequence = store, .length = (int32_t)length};
}

static snug_values items_of(const step *s, int32_t index)
{
    const binding bound = input_binding(s, index);
    if (!require(s, bound.sequence != NULL, "input %d must be a sequence", index))
        return (snug_values){0};
    return (snug_values){bound.sequence->items, bound.length};
}

/* The last place that `room` allows is also the default. */
static int32_t position_in(const step *s, int32_t index, int32_t length, int32_t room)
{
    const int64_t position = int_argument(s, "position", index, room - 1);
    if (!require(s, position >= -length && position < room, "its position is outside a sequence of %d", length))
        return 0;
    return (int32_t)(position < 0 ? position + length : position);
}

static snug_value construct(const step *s)
{
    const binding made = s->outputs[0] = new_sequence(s, s->node->inputs.count, s->node->inputs.count);
    for (int32_t i = 0; i < made.length; i++)
        made.sequence->items[i] = input(s, i);
    return SNUG_NO_VALUE;
}

static snug_value item_at(const step *s)
{
    const snug_values list = items_of(s, 0);
    const int32_t position = position_in(s, 1, list.count, list.count);
    return position < list.count ? list.items[position] : SNUG_NO_VALUE;
}

static snug_value length(const step *s)
{
    return emit_scalar(s->graph, SNUG_I64, items_of(s, 0).count);
}

static snug_value insert(const step *s)
{
    const snug_values list = items_of(s, 0);
    const int32_t position = position_in(s, 2, list.count, list.count + 1);
    if (!require(s, input(s, 1) != SNUG_NO_VALUE, "it has no tensor to insert"))
        return SNUG_NO_VALUE;
    binding made = input_binding(s, 0);
    if (position < list.count || made.sequence->used != list.count || made.sequence->capacity == list.count) {
        made = new_sequence(s, list.count, 2 * (int64_t)list.count + 1);
        for (int32_t i = 0; i < made.length; i++)
            made.sequence->items[i + (i >= position)] = list.items[i];
    }
    if (made.sequence) {
        made.sequence->items[position] = input(s, 1);
        made.sequence->used = ++made.length;
    }
    s->outputs[0] = made;
    return SNUG_NO_VALUE;
}

static snug_value erase(const step *s)
{
    const snug_values list = items_of(s, 0);
    const int32_t position = position_in(s, 1, list.count, list.count);
    const binding made = s->outputs[0] = new_sequence(s, list.count - 1, list.count);
    for (int32_t i = 0; i < made.length; i++)
        made.sequence->items[i] = list.items[i + (i >= position)];
    return SNUG_NO_VALUE;
}

static snug_value split_to_sequence(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t axis = axis_attribute(s, 0);
    const int64_t whole = length_of(g, input(s, 0), axis);
    ints sizes = lengths_argument(s, "split", 1);
    if (input_type(s, 1)->rank == 0) {
        const int64_t each = sizes.count ? sizes.at[0] : 1;
        const int64_t count = require(s, each > 0, "split must be positive") ? (whole + each - 1) / each : 0;
        int64_t *even = table_room(g, count, sizeof *even);
        for (int64_t i = 0; even && i < count; i++)
            even[i] = i < count - 1 ? each : whole - i * each;
        sizes = (ints){even, even ? (int32_t)count : 0};
    }
    const bool keep = input(s, 1) || int_attribute(s, "keepdims", 1);
    const snug_value first = sizes.count ? split_sizes(g, input(s, 0), axis, sizes.at, sizes.count) : SNUG_NO_VALUE;
    const binding made = s->outputs[0] = new_sequence(s, sizes.count, sizes.count);
    for (int32_t i = 0; i < made.length; i++)
        made.sequence->items[i] = keep ? first + i : squeezed(g, first + i, axis);
    return SNUG_NO_VALUE;
}

static snug_value concat_from_sequence(const step *s)
{
    const snug_values list = items_of(s, 0);
    const bool new_axis = int_attribute(s, "new_axis", 0);
    if (!require(s, list.count > 0, "its sequence is empty"))
        return SNUG_NO_VALUE;
    const int32_t axis = checked_axis(s, int_attribute(s, "axis", 0), rank_of(s->graph, list.items[0]) + new_axis);
    return (new_axis ? stacked : joined)(s->graph, list, axis);
}

static snug_value has_element(const step *s)
{
    const binding bound = input_binding(s, 0);
    return emit_scalar(s->graph, SNUG_BOOL, bound.value || bound.sequence);
}

const translator sequence_translators[] = {
    TRANSLATOR("ConcatFromSequence", concat_from_sequence, 0),
    TRANSLATOR("OptionalHasElement", has_element, 0, .type_inputs = INPUT(0)),
    TRANSLATOR("SequenceAt", item_at, 0, .constant_inputs = INPUT(1)),
    TRANSLATOR("SequenceConstruct", construct, 1),
    TRANSLATOR("SequenceEmpty", construct, 0),
    TRANSLATOR("SequenceErase", erase, 0, .constant_inputs = INPUT(1)),
    TRANSLATOR("SequenceInsert", insert, 0, .constant_inputs = INPUT(2)),
    TRANSLATOR("SequenceLength", length, 0, .type_inputs = INPUT(0)),
    TRANSLATOR("SplitToSequence", split_to_sequence, 1, .constant_inputs = INPUT(1)),
    {0},
};
