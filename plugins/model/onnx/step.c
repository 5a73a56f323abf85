#include "step.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

const translator *const translator_tables[] = {
    source_translators,
    shape_translators,
    elementwise_translators,
    matrix_translators,
    index_translators,
    reduction_translators,
    convolution_translators,
    norm_translators,
    random_translators,
    attention_translators,
    resizing_translators,
    recurrent_translators,
    einsum_translators,
    loss_translators,
    sequence_translators,
    control_translators,
    NULL,
};

const translator *find_translator(const char *op_type)
{
    for (const translator *const *table = translator_tables; *table; table++)
        for (const translator *row = *table; row->op_type; row++)
            if (strcmp(row->op_type, op_type) == 0)
                return row;
    return NULL;
}

bool is_operator(const onnx_node *node, const char *op_type)
{
    return node->translator && strcmp(node->op_type, op_type) == 0;
}

void refuse(const step *s, const char *format, ...)
{
    char text[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    s->graph->fail(s->graph, SNUG_BAD_INPUT, "%s", text);
}

binding input_binding(const step *s, int32_t index)
{
    const symbols *inputs = &s->node->inputs;
    if (index < 0 || index >= inputs->count || !inputs->at[index])
        return (binding){0};
    return s->inputs ? s->inputs[index] : inputs->at[index]->bound;
}

snug_value input(const step *s, int32_t index)
{
    const binding bound = input_binding(s, index);
    require(s, !bound.sequence, "input %d is a sequence, and must be a tensor", index);
    return bound.value;
}

const snug_type *input_type(const step *s, int32_t index)
{
    return snug_type_of(s->graph, input(s, index));
}

bool output_is_used(const step *s, int32_t index)
{
    const symbols *outputs = &s->node->outputs;
    return index < outputs->count && outputs->at[index] && outputs->at[index]->uses;
}

void set_output(const step *s, int32_t index, snug_value value)
{
    if (index < s->node->outputs.count)
        s->outputs[index] = (binding){.value = value};
}

const onnx_attribute *attribute(const step *s, const char *name)
{
    const onnx_attribute *found = find_attribute(&s->node->attributes, name);
    if (!found || !found->reference)
        return found;
    const step *call = s->frame->call;
    if (!call)
        return NULL;
    const onnx_attribute *given = attribute(call, found->reference); /* as deep as calls may nest */
    return given ? given : find_attribute(&call->node->function->defaults, found->reference);
}

int64_t int_attribute(const step *s, const char *name, int64_t fallback)
{
    const onnx_attribute *found = attribute(s, name);
    return found && require(s, found->int_count == 1, "%s must be an integer", name) ? found->ints[0] : fallback;
}

double float_attribute(const step *s, const char *name, double fallback)
{
    const onnx_attribute *found = attribute(s, name);
    return found && require(s, found->float_count == 1, "%s must be a float", name) ? found->floats[0] : fallback;
}

const char *string_attribute(const step *s, const char *name, const char *fallback)
{
    const onnx_attribute *found = attribute(s, name);
    return found && require(s, found->string_count == 1, "%s must be a string", name) ? found->strings[0] : fallback;
}

int choice_attribute(const step *s, const char *name, const char *choices)
{
    const char *given = string_attribute(s, name, NULL), *choice = choices;
    for (int index = 0; given; index++) {
        const size_t length = strcspn(choice, "|");
        if (strlen(given) == length && strncmp(given, choice, length) == 0)
            return index;
        if (!require(s, choice[length] != 0, "%s is \"%s\", and must be one of %s", name, given, choices))
            break;
        choice += length + 1;
    }
    return 0;
}

snug_dtype dtype_attribute(const step *s, const char *name, snug_dtype fallback)
{
    const int64_t element = int_attribute(s, name, 0);
    const snug_dtype dtype = element ? dtype_of_element(element) : fallback;
    return require(s, dtype != 0, "%s is ONNX's element type %" PRId64 ", which Snug lacks", name, element) ? dtype
                                                                                                            : SNUG_F32;
}

static const void *constant_contents(const step *s, snug_value x, snug_dtype dtype, const char *what,
                                     int32_t *out_count)
{
    snug_graph *graph = s->graph;
    const int64_t count = snug_type_elements(snug_type_of(graph, x));
    *out_count = 0;
    if (!x || count == 0 || !require(s, count <= ONNX_MAX_LIST, "%s has more than %d elements", what, ONNX_MAX_LIST))
        return NULL;
    const void *data = graph->constant_data(graph, emit_cast(graph, x, dtype));
    if (require(s, data != NULL,
                "its %s depends on the data or on a weight, but Snug compiles static shapes and branches. Compute it "
                "from constants and the inputs' shapes",
                what))
        *out_count = (int32_t)count;
    return data;
}

ints constant_ints(const step *s, snug_value x, const char *what)
{
    ints list;
    list.at = constant_contents(s, x, SNUG_I64, what, &list.count);
    return list;
}

ints ints_argument(const step *s, const char *name, int32_t index)
{
    const onnx_attribute *found = attribute(s, name);
    return found ? (ints){found->ints, found->int_count} : constant_ints(s, input(s, index), name);
}

floats floats_argument(const step *s, const char *name, int32_t index)
{
    const onnx_attribute *found = attribute(s, name);
    if (found)
        return (floats){found->floats, found->float_count};
    int32_t count;
    const float *narrow = constant_contents(s, input(s, index), SNUG_F32, name, &count);
    double *wide = table_room(s->graph, count, sizeof *wide);
    for (int32_t i = 0; wide && i < count; i++)
        wide[i] = narrow[i];
    return (floats){wide, wide ? count : 0};
}

int64_t int_argument(const step *s, const char *name, int32_t index, int64_t fallback)
{
    const ints list = ints_argument(s, name, index);
    return list.count && require(s, list.count == 1, "%s must be one number", name) ? list.at[0] : fallback;
}

ints lengths_argument(const step *s, const char *name, int32_t index)
{
    const ints list = ints_argument(s, name, index);
    for (int32_t i = 0; i < list.count; i++)
        if (!require(s, list.at[i] >= -ONNX_MAX_LENGTH && list.at[i] <= ONNX_MAX_LENGTH,
                     "%s holds %" PRId64 ", which is past the limit of %d", name, list.at[i], ONNX_MAX_LENGTH))
            return (ints){0};
    return list;
}

snug_type shape_argument(const step *s, const char *name, int32_t index)
{
    const ints lengths = lengths_argument(s, name, index);
    snug_type shape = {.dtype = SNUG_F32};
    for (int32_t axis = 0; axis < lengths.count; axis++)
        push_axis(s->graph, &shape, lengths.at[axis]);
    return shape;
}

int32_t checked_axis(const step *s, int64_t axis, int32_t rank)
{
    if (!require(s, axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for %d axes", axis, rank))
        return 0;
    return (int32_t)(axis < 0 ? axis + rank : axis);
}

int32_t axis_attribute(const step *s, int64_t fallback)
{
    return checked_axis(s, int_attribute(s, "axis", fallback), input_type(s, 0)->rank);
}

uint32_t axis_mask(const step *s, ints axes, int32_t rank)
{
    uint32_t mask = 0;
    if (require(s, rank <= SNUG_MAX_RANK, "a tensor would have more than the limit of %d axes", SNUG_MAX_RANK))
        for (int32_t i = 0; i < axes.count; i++)
            mask |= 1U << checked_axis(s, axes.at[i], rank);
    return mask;
}

uint64_t path_of(const step *s, int64_t turn)
{
    uint64_t mixed = s->frame->path ^ ((uint64_t)(turn + 1) << 32 | (uint32_t)s->node->number);
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9U; /* SplitMix64's finaliser */
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBU;
    return mixed ^ mixed >> 31;
}
