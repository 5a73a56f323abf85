#include "precision/shared/autocast.h"

#include "common/text.h"

#include <math.h>
#include <snug/half.h>

/* How many values are searched for one that 16 bits cannot hold. It keeps planning linear. */
enum { SEARCHED_VALUES = 32 };

const snug_option autocast_options[] = {
    SNUG_OPTION("float32_nodes", STRINGS, NULL, .help = "patterns over node names: these stay in float32"),
    SNUG_OPTION("float32_operators", STRINGS, NULL, .help = "patterns over operator names: these stay in float32"),
    {0}};

static const char *name_of(const snug_node *node, bool of_operator)
{
    return of_operator ? node->op->name : node->name;
}

static const snug_attr *patterns_of(const snug_host *host, bool of_operator)
{
    return snug_attr_get(host->options, autocast_options[of_operator].name);
}

static bool matches_a_node(snug_graph *graph, const char *pattern, bool of_operator)
{
    for (int32_t i = 0; i < graph->node_count(graph); i++)
        if (snug_pattern_matches(pattern, name_of(graph->node(graph, i), of_operator)))
            return true;
    return false;
}

void autocast_inspect(snug_host *host, snug_graph *graph)
{
    /* Other graphs lack nodes such as dropout, which a pattern may rightly name. */
    if (!(graph->mode & SNUG_MODE_TRAINING))
        return;
    for (int of_operator = 0; of_operator < 2; of_operator++) {
        const snug_attr *list = patterns_of(host, of_operator);
        const char *const *patterns = list->data;
        for (int32_t i = 0; i < list->count; i++)
            if (!matches_a_node(graph, patterns[i], of_operator))
                graph->fail(graph, SNUG_BAD_INPUT,
                            "precision.%s: \"%s\" matches no %s in the model; a pattern covers a whole name, and "
                            "`snug plan --tasks` lists the names",
                            list->name, patterns[i], of_operator ? "operator" : "node");
    }
}

bool autocast_keeps(const snug_host *host, const snug_node *node)
{
    return snug_patterns_select(patterns_of(host, false), name_of(node, false)) ||
           snug_patterns_select(patterns_of(host, true), name_of(node, true));
}

static bool stays_float32(const snug_node *node, int32_t input)
{
    return input < 32 && (node->op->float32_inputs >> input & 1U);
}

/* Judged by the largest finite element, beside which the underflow of small ones is only rounding. */
static bool constant_fits(snug_graph *graph, snug_value constant, snug_dtype low)
{
    const snug_type *type = snug_type_of(graph, constant);
    const float *data = type->dtype == SNUG_F32 ? graph->constant_data(graph, constant) : NULL;
    const int64_t count = data ? snug_type_elements(type) : 0;
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(data[i]) && fabsf(data[i]) > largest)
            largest = fabsf(data[i]);
    const float narrowed = low == SNUG_F16 ? snug_f16_to_float(snug_f16_from_float(largest))
                                           : snug_bf16_to_float(snug_bf16_from_float(largest));
    return fabsf(narrowed - largest) <= largest / 256;
}

/* Whether the value is, or is made by light arithmetic from, a constant such as a mask's -3.4e38 or an epsilon of
 * 1e-12. Narrowing it could turn a finite result into NaN. */
static bool needs_range(snug_graph *graph, snug_value value, snug_dtype low)
{
    snug_value queue[SEARCHED_VALUES] = {value};
    for (int32_t next = 0, count = 1; next < count; next++) {
        const snug_value_info *info = graph->value(graph, queue[next]);
        if (info->kind == SNUG_VALUE_CONSTANT && !constant_fits(graph, queue[next], low))
            return true;
        const snug_node *producer = info->producer;
        if (!producer || producer->op->precision == SNUG_PRECISION_LOW)
            continue;
        for (int32_t i = 0; i < producer->inputs.count && count < SEARCHED_VALUES; i++)
            if (snug_type_of(graph, producer->inputs.items[i])->dtype == SNUG_F32 && !stays_float32(producer, i))
                queue[count++] = producer->inputs.items[i];
    }
    return false;
}

/* A mask from the data or from a buffer has contents that cannot be seen here, but its use gives it away. */
static bool adds_a_mask(snug_graph *graph, const snug_node *node)
{
    const snug_node *user = snug_node_is(node, "add") ? graph->user(graph, node->output, 0) : NULL;
    return snug_node_is(user, "softmax") || snug_node_is(user, "log_softmax");
}

/* An outer product of float32 values gains no speed from 16 bits, and rotary positions would lose their angles. */
static bool is_outer_product(snug_graph *graph, const snug_node *node, const snug_dtype *dtypes)
{
    if (!snug_node_is(node, "matmul") || node->inputs.items[2] || dtypes[0] != SNUG_F32 || dtypes[1] != SNUG_F32)
        return false;
    const snug_type *a = snug_type_of(graph, node->inputs.items[0]);
    return a->shape[a->rank - (snug_attr_int(node->attrs, "transpose_a") ? 2 : 1)] == 1;
}

static bool follows_into_16_bits(snug_graph *graph, const snug_node *node, snug_dtype low, const snug_dtype *dtypes)
{
    bool narrow = false;
    for (int32_t i = 0; i < node->inputs.count; i++)
        narrow |= (dtypes[i] == SNUG_BF16 || dtypes[i] == SNUG_F16) && !stays_float32(node, i);
    for (int32_t i = 0; narrow && i < node->inputs.count; i++)
        if (dtypes[i] == SNUG_F32 && !stays_float32(node, i))
            narrow = !adds_a_mask(graph, node) && !needs_range(graph, node->inputs.items[i], low);
    return narrow;
}

/* Whether the value is made from the data with no layer or norm between. Such features may come in
 * any units, as an income beside a flag does, and one scale for all would lose the small ones. */
static bool has_raw_features(snug_graph *graph, snug_value value)
{
    snug_value queue[SEARCHED_VALUES] = {value};
    for (int32_t next = 0, count = 1; next < count; next++) {
        const snug_value_info *info = graph->value(graph, queue[next]);
        if (info->kind == SNUG_VALUE_INPUT)
            return true;
        const snug_node *producer = info->producer;
        if (!producer || producer->op->precision == SNUG_PRECISION_LOW || strstr(producer->op->name, "_norm"))
            continue;
        for (int32_t i = 0; i < producer->inputs.count && count < SEARCHED_VALUES; i++)
            if (snug_dtype_is_float(snug_type_of(graph, producer->inputs.items[i])->dtype))
                queue[count++] = producer->inputs.items[i];
    }
    return false;
}

void autocast_allow_int16(snug_graph *graph, const snug_node *node)
{
    const bool layer = snug_node_is(node, "matmul") || snug_node_is(node, "conv");
    if (!layer || !(has_raw_features(graph, node->inputs.items[0]) || has_raw_features(graph, node->inputs.items[1])))
        graph->allows |= SNUG_ALLOWS_INT16;
}

void autocast_choose(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype low, snug_dtype *dtypes)
{
    const bool kept = autocast_keeps(host, node);
    bool narrow = false;
    if (!kept && node->op->precision == SNUG_PRECISION_LOW)
        narrow = !is_outer_product(graph, node, dtypes);
    else if (!kept && node->op->precision == SNUG_PRECISION_FOLLOW)
        narrow = follows_into_16_bits(graph, node, low, dtypes);
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (snug_dtype_is_float(dtypes[i]))
            dtypes[i] = narrow && !stays_float32(node, i) ? low : SNUG_F32;
    /* Winograd's transforms need more bits than bfloat16 has. Integers have them, and multiply as fast. */
    if (narrow && low == SNUG_BF16 && snug_node_is(node, "conv"))
        autocast_allow_int16(graph, node);
}
