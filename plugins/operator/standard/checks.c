/* The pieces that shape rules are made of. Attributes come from files, so no arithmetic on them may overflow. */
#include "standard.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_INPUTS_SHOWN = 8 };

void report_refusal(snug_graph *graph, const snug_node *node, const char *format, ...)
{
    char reason[600], inputs[MOST_INPUTS_SHOWN * (sizeof(snug_type_text) + 2) + 8] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    int32_t count = node->inputs.count;
    while (count > 0 && !input(node, count - 1))
        count--;
    size_t used = 0;
    for (int32_t i = 0; i < count && i < MOST_INPUTS_SHOWN; i++) {
        const snug_type_text type = snug_show_type(input_type(graph, node, i));
        used += (size_t)snprintf(inputs + used, sizeof inputs - used, "%s%s", i ? ", " : "",
                                 input(node, i) ? type.text : "none");
    }
    graph->fail(graph, SNUG_BAD_INPUT, "given %s%s: %s", inputs, count > MOST_INPUTS_SHOWN ? ", ..." : "", reason);
}

snug_type reduced_type(const snug_type *type, uint32_t axes, bool keep)
{
    snug_type result = {.dtype = type->dtype};
    for (int32_t axis = 0; axis < type->rank; axis++)
        if (!(axes & BIT(axis)))
            result.shape[result.rank++] = type->shape[axis];
        else if (keep)
            result.shape[result.rank++] = 1;
    return result;
}

int64_t span_of(const snug_type *type, int32_t first, int32_t end)
{
    int64_t span = 1;
    for (int32_t axis = first; axis < end; axis++)
        span *= type->shape[axis];
    return span;
}

bool broadcast_into(snug_type *type, const snug_type *other)
{
    snug_type result = {.dtype = type->dtype, .rank = type->rank > other->rank ? type->rank : other->rank};
    for (int32_t back = 1; back <= result.rank; back++) {
        const int64_t a = back <= type->rank ? type->shape[type->rank - back] : 1;
        const int64_t b = back <= other->rank ? other->shape[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        result.shape[result.rank - back] = a == 1 ? b : a;
    }
    *type = result;
    return true;
}

static const char *describe_dtypes(uint32_t dtypes)
{
    switch (dtypes) {
    case FLOATS: return "floating-point";
    case INDEXES: return "int64 or int32";
    case BOOLS: return "bool";
    case BIT(SNUG_F32): return "float32";
    default: return "a number";
    }
}

bool check_dtype(snug_graph *graph, const snug_node *node, int32_t index, uint32_t dtypes)
{
    return REQUIRE(input(node, index), "input %d of (%s) is missing", index, node->op->signature) &&
           REQUIRE(dtypes & BIT(input_type(graph, node, index)->dtype), "input %d must be %s; cast it first", index,
                   describe_dtypes(dtypes));
}

bool check_dtype_like(snug_graph *graph, const snug_node *node, int32_t index, int32_t model)
{
    return check_dtype(graph, node, index, ANY_DTYPE) &&
           REQUIRE(input_type(graph, node, index)->dtype == input_type(graph, node, model)->dtype,
                   "inputs %d and %d must have the same dtype; cast one of them", model, index);
}

bool check_rank(snug_graph *graph, const snug_node *node, int32_t index, int32_t least, int32_t most)
{
    const int32_t rank = input_type(graph, node, index)->rank;
    if (least == most)
        return REQUIRE(rank == least, "input %d must have rank %d", index, least);
    return REQUIRE(rank >= least && rank <= most, "input %d must have rank %d to %d", index, least, most);
}

bool check_type(snug_graph *graph, const snug_node *node, int32_t index, snug_type wanted)
{
    const snug_type *type = input_type(graph, node, index);
    return REQUIRE(type->dtype == wanted.dtype && snug_type_same_shape(type, &wanted), "input %d of (%s) must be %s",
                   index, node->op->signature, snug_show_type(&wanted).text);
}

bool check_optional_type(snug_graph *graph, const snug_node *node, int32_t index, snug_type wanted)
{
    return !input(node, index) || check_type(graph, node, index, wanted);
}

bool check_random_key(snug_graph *graph, const snug_node *node, int32_t index)
{
    return check_type(graph, node, index, (snug_type){SNUG_I64, 1, {sizeof(snug_random_key) / sizeof(int64_t)}});
}

bool check_share(snug_graph *graph, const snug_node *node, const snug_type *type)
{
    if (!snug_attr_get(node->attrs, "share")->type)
        return true;
    const int64_t *share = snug_attr_ints(node->attrs, "share");
    if (!check_list(graph, node, "share", 3, 0, MAX_ELEMENTS) ||
        !REQUIRE(share[0] < type->rank && share[1] + type->shape[share[0]] <= share[2],
                 "`share` must name an axis, and leave room for its length"))
        return false;
    snug_type whole = *type;
    whole.shape[share[0]] = share[2];
    return check_size(graph, node, &whole);
}

bool check_axis(snug_graph *graph, const snug_node *node, int32_t rank)
{
    const int64_t axis = snug_attr_int(node->attrs, "axis");
    return REQUIRE(axis >= 0 && axis < rank, "`axis` is %" PRId64 ", but must be at least 0 and below the rank, %d",
                   axis, rank);
}

bool check_axes(snug_graph *graph, const snug_node *node, int32_t rank)
{
    const snug_attr *list = snug_attr_get(node->attrs, "axes");
    const int64_t *axes = list->data;
    uint32_t seen = 0;
    for (int32_t i = 0; i < list->count; i++) {
        if (!REQUIRE(axes[i] >= 0 && axes[i] < rank,
                     "`axes` holds %" PRId64 ", but each must be at least 0 and below the rank, %d", axes[i], rank) ||
            !REQUIRE(!(seen & BIT(axes[i])), "`axes` holds %" PRId64 " twice", axes[i]))
            return false;
        seen |= BIT(axes[i]);
    }
    return true;
}

bool check_list(snug_graph *graph, const snug_node *node, const char *name, int32_t count, int64_t least, int64_t most)
{
    const snug_attr *list = snug_attr_get(node->attrs, name);
    const int64_t *items = list->data;
    if (!REQUIRE(list->count == count, "`%s` must hold %d values, not %d", name, count, list->count))
        return false;
    for (int32_t i = 0; i < count; i++)
        if (!REQUIRE(items[i] >= least && items[i] <= most,
                     "`%s` holds %" PRId64 ", but each must be from %" PRId64 " to %" PRId64, name, items[i], least,
                     most))
            return false;
    return true;
}

bool check_size(snug_graph *graph, const snug_node *node, const snug_type *type)
{
    int64_t room = MAX_ELEMENTS;
    for (int32_t axis = 0; axis < type->rank; axis++)
        room /= type->shape[axis] ? type->shape[axis] : 1;
    return REQUIRE(room > 0, "%s is too large: the limit is 2^56 elements", snug_show_type(type).text);
}

bool read_shape(snug_graph *graph, const snug_node *node, snug_type *out_type)
{
    const snug_attr *shape = snug_attr_get(node->attrs, "shape");
    if (!check_dtype(graph, node, 0, ANY_DTYPE) ||
        !REQUIRE(shape->count <= SNUG_MAX_RANK, "`shape` has %d axes, and the limit is %d", shape->count,
                 SNUG_MAX_RANK) ||
        !check_list(graph, node, "shape", shape->count, 0, MAX_ELEMENTS))
        return false;
    *out_type = (snug_type){.dtype = input_type(graph, node, 0)->dtype, .rank = shape->count};
    for (int32_t axis = 0; axis < shape->count; axis++)
        out_type->shape[axis] = ((const int64_t *)shape->data)[axis];
    return check_size(graph, node, out_type);
}

bool check_slice(snug_graph *graph, const snug_node *node, const snug_type *whole, const snug_type *part)
{
    if (!REQUIRE(whole->rank == part->rank, "`shape` must have the input's rank") ||
        !check_list(graph, node, "starts", whole->rank, 0, MAX_ELEMENTS) ||
        !check_list(graph, node, "steps", whole->rank, 1, INT64_MAX))
        return false;
    const int64_t *starts = snug_attr_ints(node->attrs, "starts"), *steps = snug_attr_ints(node->attrs, "steps");
    for (int32_t axis = 0; axis < whole->rank; axis++) {
        const int64_t left = whole->shape[axis] - starts[axis], taken = part->shape[axis];
        if (!REQUIRE(taken == 0 || (left > 0 && taken - 1 <= (left - 1) / steps[axis]),
                     "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64
                     " run past the end of axis %d, of length %" PRId64,
                     taken, starts[axis], steps[axis], axis, whole->shape[axis]))
            return false;
    }
    return true;
}

bool slide_window(snug_graph *graph, const snug_node *node, const snug_type *x, const int64_t *kernel, snug_type *y)
{
    const int32_t spatial = x->rank - 2;
    if (!check_list(graph, node, "strides", spatial, 1, INT32_MAX) ||
        !check_list(graph, node, "dilations", spatial, 1, INT32_MAX) ||
        !check_list(graph, node, "pads", 2 * spatial, 0, INT32_MAX))
        return false;
    const int64_t *strides = snug_attr_ints(node->attrs, "strides"), *pads = snug_attr_ints(node->attrs, "pads");
    const int64_t *dilations = snug_attr_ints(node->attrs, "dilations");
    const bool round_up = snug_attr_int(node->attrs, "ceil_mode");
    for (int32_t i = 0; i < spatial; i++) {
        if (!REQUIRE(kernel[i] >= 1 && kernel[i] <= INT32_MAX, "the kernel's lengths must be from 1 to %d", INT32_MAX))
            return false;
        const int64_t length = x->shape[2 + i], padded = length + pads[i] + pads[spatial + i];
        const int64_t window = (kernel[i] - 1) * dilations[i] + 1;
        const int64_t slack = padded - window + (round_up ? strides[i] - 1 : 0);
        if (!REQUIRE(slack >= 0,
                     "the window spans %" PRId64 " along axis %d, but the padded input only %" PRId64
                     "; use a larger input or more padding",
                     window, 2 + i, padded))
            return false;
        const int64_t last = slack / strides[i];
        y->shape[2 + i] = round_up && last * strides[i] >= length + pads[i] ? last : last + 1;
    }
    return check_size(graph, node, y);
}

int32_t infer_like_input(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *input_type(graph, node, 0);
    bool valid = check_dtype(graph, node, 0, ANY_DTYPE);
    for (int32_t i = 1; valid && i < node->inputs.count; i++)
        valid = check_type(graph, node, i, out_types[0]);
    return valid;
}

int32_t infer_like_float_inputs(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return check_dtype(graph, node, 0, FLOATS) && infer_like_input(graph, node, out_types, capacity);
}
