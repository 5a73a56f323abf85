/* Rewrites that expose work to the later passes of fusion: batch norm's gradient in pieces, and recomputed
 * activations. */
#include "fusion.h"

#include "common/emit.h"

void *allocate_by_value(snug_host *host, snug_graph *graph, size_t item_bytes)
{
    void *items = host->allocate(host, value_limit(graph) * (int64_t)item_bytes);
    if (!items)
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while fusing %d nodes", graph->node_count(graph));
    return items;
}

/* ---- Element-wise programs, a step at a time ---- */

static int32_t push(map_program *program, int32_t operation, int32_t a, int32_t b, int32_t c, int32_t d)
{
    program->steps[program->step_count] = (map_step){operation, .operands = {a, b, c, d}};
    return MAP_MAX_INPUTS + program->step_count++;
}

static int32_t push_two(map_program *program, int32_t operation, int32_t a, int32_t b)
{
    return push(program, operation, a, b, 0, 0);
}

/* ---- Batch norm's gradient, as steps that the product before it can take in ---- */

/* The inputs of the programs below. */
enum { G, X, MEAN, VARIANCE, EPSILON, SCALE, FIRST_OTHER };

static int32_t push_rstd(map_program *program)
{
    return push_two(program, MAP_rsqrt, push_two(program, MAP_add, VARIANCE, EPSILON), 0);
}

/* Recomputes the ReLU's input, with the same bits. */
static snug_value emit_relu_grad(snug_graph *graph, const snug_value *inputs, const snug_type *type)
{
    enum { BIAS = FIRST_OTHER };
    map_program program = {0};
    const int32_t gain = push_two(&program, MAP_mul, SCALE, push_rstd(&program));
    push_two(&program, MAP_relu_grad, G, push(&program, MAP_normalize, X, MEAN, gain, BIAS));
    return emit_map(graph, &program, (snug_values){inputs, BIAS + 1}, type);
}

static snug_value emit_channel_sums(snug_graph *graph, snug_value x)
{
    return emit_reduce(graph, "sum", x, ((1U << snug_type_of(graph, x)->rank) - 1) & ~2U, false);
}

/* The scale's gradient, but for its factor rstd. */
static snug_value emit_centred_sums(snug_graph *graph, const snug_value *inputs, snug_type type)
{
    map_program program = {0};
    push_two(&program, MAP_mul, G, push_two(&program, MAP_sub, X, MEAN));
    type.dtype = SNUG_F32;
    return emit_channel_sums(graph, emit_map(graph, &program, (snug_values){inputs, MEAN + 1}, &type));
}

/* Where a residual block ends in two norms, both have this gradient, and so the same for their biases. */
typedef struct bias_gradient {
    snug_value of, sums;
} bias_gradient;

static bool split_batch_norm_gradient(const snug_host *host, snug_graph *graph, const snug_node *node,
                                      bias_gradient *last)
{
    enum { CENTRED = FIRST_OTHER, DBIAS, SHARE, INPUTS };
    const snug_type *type = snug_type_of(graph, node->output);
    if (!suits_rows(host, type, 1))
        return false;
    graph->move_to(graph, node);
    const snug_value *given = node->inputs.items;
    snug_value inputs[INPUTS] = {given[0],
                                 given[1],
                                 by_channel(graph, given[3], type),
                                 by_channel(graph, given[4], type),
                                 emit_scalar(graph, SNUG_F32, snug_attr_float(node->attrs, "epsilon")),
                                 by_channel(graph, given[2], type)};
    if (node->inputs.count > 5) {
        inputs[FIRST_OTHER] = by_channel(graph, given[5], type);
        inputs[G] = emit_relu_grad(graph, inputs, type);
    }
    const snug_value centred = emit_centred_sums(graph, inputs, *type);
    const snug_value dscale = emit_binary(
        graph, "mul", centred, emit_unary(graph, "rsqrt", emit_binary(graph, "add", given[4], inputs[EPSILON])));
    if (last->of != inputs[G])
        *last = (bias_gradient){inputs[G], emit_channel_sums(graph, emit_cast(graph, inputs[G], SNUG_F32))};
    const snug_value dbias = last->sums;
    inputs[CENTRED] = by_channel(graph, centred, type);
    inputs[DBIAS] = by_channel(graph, dbias, type);
    inputs[SHARE] = emit_scalar(graph, SNUG_F32, -(double)type->shape[1] / (double)snug_type_elements(type));

    map_program program = {0};
    const int32_t rstd = push_rstd(&program), level = push_two(&program, MAP_mul, DBIAS, SHARE);
    const int32_t slope = push_two(
        &program, MAP_mul, push_two(&program, MAP_mul, push_two(&program, MAP_mul, CENTRED, SHARE), rstd), rstd);
    const int32_t sum = push_two(&program, MAP_add, G, push(&program, MAP_normalize, X, MEAN, slope, level));
    push_two(&program, MAP_mul, sum, push_two(&program, MAP_mul, SCALE, rstd));
    graph->replace(graph, node->output, emit_map(graph, &program, (snug_values){inputs, INPUTS}, type));
    graph->replace(graph, node->output + 1, dscale);
    graph->replace(graph, node->output + 2, dbias);
    return true;
}

/* ---- Gated units, such as SwiGLU ---- */

/* The activation's gradient reads its input anyway, so its result is recomputed wherever it is needed, and never
 * kept. */
static bool recompute_activation(const snug_host *host, snug_graph *graph, const snug_node *product)
{
    const snug_type *type = snug_type_of(graph, product->output);
    for (int32_t k = 0; k < 2; k++) {
        const snug_node *activation = producer_of(graph, product->inputs.items[k]);
        map_program program;
        if (!(is_unclaimed(activation, "silu") || is_unclaimed(activation, "gelu")) ||
            !compiles(host, snug_type_elements(type)) ||
            !map_program_of(activation, type->dtype, type->dtype, &program))
            continue;
        push_two(&program, MAP_mul, MAP_MAX_INPUTS, 1);
        graph->move_to(graph, product);
        graph->replace(
            graph, product->output,
            emit_map(graph, &program, SNUG_VALUES(activation->inputs.items[0], product->inputs.items[1 - k]), type));
        return true;
    }
    return false;
}

/* No kernel takes the node, and a decomposition that is left to lowering is not fused. */
static bool decompose_early(snug_graph *graph, const snug_node *node)
{
    snug_value *parts = graph->allocate(graph, node->output_count * (int64_t)sizeof *parts);
    if (!parts)
        return false;
    graph->move_to(graph, node);
    node->op->decompose(graph, node, parts);
    for (int32_t k = 0; k < node->output_count && !graph->status; k++)
        graph->replace(graph, node->output + k, parts[k]);
    return true;
}

bool prepare_for_fusion(snug_host *host, snug_graph *graph)
{
    bool changed = false;
    bias_gradient last = {0};
    for (int32_t index = 0, count = graph->node_count(graph); index < count && !graph->status; index++) {
        const snug_node *node = graph->node(graph, index);
        if (is_unclaimed(node, "batch_norm_grad") || is_fused(node, "batch_norm_relu_grad"))
            changed |= split_batch_norm_gradient(host, graph, node, &last);
        else if (is_unclaimed(node, "mul"))
            changed |= recompute_activation(host, graph, node);
        else if (is_unclaimed(node, "matmul"))
            changed |= pad_vocabulary(host, graph, node);
        else if (is_unclaimed(node, "linear_cross_entropy") || is_unclaimed(node, "adafactor_update"))
            changed |= decompose_early(graph, node);
        else if (is_unclaimed(node, "conv"))
            changed |= fold_strides(host, graph, node);
        else if (is_unclaimed(node, "attention_grad"))
            changed |= rotate_attention_gradient(host, graph, node);
    }
    return changed;
}
