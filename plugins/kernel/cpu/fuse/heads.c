/* Grouped-query attention. A graph repeats each head of k and v for its queries, and sums their gradients again. The
 * kernel reads the shared heads instead, and sums as it goes. */
#include "fuse.h"

#include "common/emit.h"
#include "common/text.h"
#include "kernel/shared/operators.h"

#include <snug/random.h>

enum { QUERY, KEY, VALUE, MASK, RANDOM_KEY, RESULT, STATS, MOST_INPUTS = 10, GROUP_AXIS = 2 };

/* For [B, G * R, T, D] that is made by expanding [B, G, 1, T, D], the latter. */
static snug_value shared_heads(snug_graph *graph, snug_value repeated)
{
    const snug_node *merge = made_by(graph, repeated, "reshape");
    const snug_node *expansion = merge ? made_by(graph, operand(merge, 0), "expand") : NULL;
    if (!expansion)
        return SNUG_NO_VALUE;
    const int64_t *whole = snug_type_of(graph, repeated)->shape;
    const snug_type *wide = snug_type_of(graph, expansion->output);
    const snug_type shared = {wide->dtype, 5, {whole[0], wide->shape[1], 1, whole[2], whole[3]}};
    const bool fits = wide->rank == 5 && wide->shape[1] * wide->shape[GROUP_AXIS] == whole[1] &&
                      snug_type_same_shape(snug_type_of(graph, operand(expansion, 0)), &shared);
    return fits && snug_type_elements(wide) > 0 ? operand(expansion, 0) : SNUG_NO_VALUE;
}

/* The node that sums a gradient over each group's heads, if nothing else reads it. */
static const snug_node *group_sum(snug_graph *graph, snug_value gradient, const snug_type *shared)
{
    const snug_node *parting = exclusive_user(graph, gradient, "reshape");
    const snug_node *sum = parting ? exclusive_user(graph, parting->output, "sum") : NULL;
    if (!sum || reduced_axes(sum) != 1U << GROUP_AXIS)
        return NULL;
    snug_type parted = *snug_type_of(graph, parting->output);
    parted.shape[GROUP_AXIS] = 1;
    return snug_type_same_shape(&parted, shared) && snug_type_of(graph, sum->output)->dtype == shared->dtype ? sum
                                                                                                             : NULL;
}

static snug_value emit_grouped(snug_graph *graph, const snug_node *node, const snug_value shared[2])
{
    const bool gradient = node->output_count == 3;
    snug_value inputs[MOST_INPUTS];
    memcpy(inputs, node->inputs.items, (size_t)node->inputs.count * sizeof *inputs);
    graph->move_to(graph, node);
    for (int32_t i = 0; i < 2; i++) {
        const int64_t *shape = snug_type_of(graph, shared[i])->shape;
        inputs[gradient + KEY + i] =
            emit_reshape(graph, shared[i], (int64_t[]){shape[0], shape[1], shape[3], shape[4]}, 4);
    }
    return graph->add(graph, gradient ? "cpu::grouped_attention_grad" : "cpu::grouped_attention",
                      (snug_values){inputs, node->inputs.count}, node->attrs);
}

bool fuse_grouped_heads(snug_graph *graph, const snug_node *node)
{
    const bool gradient = node->output_count == 3;
    snug_value shared[2], replaced[3] = {node->output, node->output + 1, node->output + 2};
    for (int32_t i = 0; i < 2; i++) {
        shared[i] = shared_heads(graph, operand(node, gradient + KEY + i));
        if (!shared[i] || snug_type_of(graph, shared[i])->shape[1] != snug_type_of(graph, shared[0])->shape[1])
            return false;
        if (!gradient)
            continue;
        const snug_node *sum = group_sum(graph, replaced[KEY + i], snug_type_of(graph, shared[i]));
        if (!sum && graph->value(graph, replaced[KEY + i])->uses > 0)
            return false;
        replaced[KEY + i] = sum ? sum->output : SNUG_NO_VALUE;
    }
    const snug_value first = emit_grouped(graph, node, shared);
    for (int32_t k = 0; k < 2 + gradient && !graph->status; k++) {
        const snug_type *type = snug_type_of(graph, replaced[k]);
        if (replaced[k])
            graph->replace(graph, replaced[k], emit_reshape(graph, first + k, type->shape, type->rank));
    }
    return true;
}

/* The inputs that hide or drop scores. q is input `first`. */
static void require_masks(snug_graph *graph, const snug_node *node, int32_t first, const snug_type *scores)
{
    snug_type mask = *scores;
    for (int32_t axis = 0; axis < 4; axis++)
        if (snug_type_of(graph, operand(node, first + MASK))->shape[axis] == 1)
            mask.shape[axis] = 1;
    if (operand(node, first + MASK))
        require_type(graph, node, first + MASK, &mask);
    if (operand(node, first + RANDOM_KEY) || snug_attr_float(node->attrs, "dropout") != 0)
        require_type(graph, node, first + RANDOM_KEY, &(snug_type){SNUG_I64, 1, {sizeof(snug_random_key) / 8}});
    const int32_t lookback = first ? first + STATS + 1 : RANDOM_KEY + 1;
    const int64_t rows = snug_type_of(graph, operand(node, lookback))->shape[0] == 1 ? 1 : scores->shape[0];
    if (operand(node, lookback) || operand(node, lookback + 1))
        require_type(graph, node, lookback, &(snug_type){SNUG_I64, 4, {rows, 1, scores->shape[2], 1}});
    if (operand(node, lookback + 1))
        require_type(graph, node, lookback + 1, &(snug_type){SNUG_I64, 4, {rows, 1, 1, 1}});
}

int32_t infer_grouped_attention(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const bool gradient = ends_with(node->op->name, "_grad");
    for (int32_t i = QUERY; i <= VALUE; i++)
        out_types[i] = *snug_type_of(graph, operand(node, gradient + i));
    const int64_t *q = out_types[QUERY].shape, *v = out_types[VALUE].shape;
    const snug_dtype dtype = out_types->dtype;
    if (!snug_dtype_is_float(dtype) || out_types->rank != 4 || v[1] < 1 || q[1] % v[1])
        graph->fail(graph, SNUG_BAD_INPUT, "q needs four axes of floats, and the heads of v must divide its own");
    require_type(graph, node, gradient + KEY, &(snug_type){dtype, 4, {q[0], v[1], v[2], q[3]}});
    require_type(graph, node, gradient + VALUE, &(snug_type){dtype, 4, {q[0], v[1], v[2], v[3]}});
    require_masks(graph, node, gradient, &(snug_type){SNUG_F32, 4, {q[0], q[1], q[2], v[2]}});
    const snug_type y = {dtype, 4, {q[0], q[1], q[2], v[3]}}, stats = {SNUG_F32, 4, {q[0], q[1], q[2], 2}};
    if (!gradient) {
        out_types[0] = y;
        out_types[1] = stats;
        return 2;
    }
    require_type(graph, node, 0, &y);
    require_type(graph, node, 1 + RESULT, &y);
    require_type(graph, node, 1 + STATS, &stats);
    return 3;
}
