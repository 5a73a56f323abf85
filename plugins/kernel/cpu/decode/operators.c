#include "decode.h"

#include "common/ggml_blocks.h"
#include "kernel/shared/operators.h"

static int32_t infer_project(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = snug_type_of(graph, operand(node, PROJECT_X));
    const int32_t count = (node->inputs.count - PROJECT_FIRST) / PROJECTION_INPUTS;
    const bool gated = snug_attr_get(node->attrs, "gate")->type;
    const int64_t depth = snug_type_elements(x);
    bool valid = x->dtype == SNUG_F32 && x->rank > 0 && x->shape[x->rank - 1] == depth && count <= MOST_PROJECTIONS &&
                 count * PROJECTION_INPUTS == node->inputs.count - PROJECT_FIRST &&
                 snug_attr_get(node->attrs, "scales")->count == count && (!gated || count == 2);
    if (operand(node, PROJECT_NORM))
        require_type(graph, node, PROJECT_NORM, &(snug_type){SNUG_F32, 1, {depth}});
    for (int32_t i = 0; valid && i < count; i++) {
        const int32_t first = PROJECT_FIRST + i * PROJECTION_INPUTS;
        const snug_type *weight = snug_type_of(graph, operand(node, first + PROJECTION_WEIGHT));
        valid = weight->dtype == SNUG_U8
                    ? weight->rank == 3 && weight->shape[1] * BLOCK_WEIGHTS == depth &&
                          (weight->shape[2] == Q8_0 || weight->shape[2] == Q4_0)
                    : snug_dtype_is_float(weight->dtype) && weight->rank == 2 && weight->shape[1] == depth;
        out_types[i] = *x;
        out_types[i].shape[x->rank - 1] = weight->shape[0];
        for (int32_t k = PROJECTION_ADDEND; k < PROJECTION_INPUTS; k++) {
            const snug_type *addend = snug_type_of(graph, operand(node, first + k));
            valid &= !addend->dtype || (addend->dtype == SNUG_F32 && snug_type_elements(addend) == weight->shape[0]);
        }
    }
    if (!valid || (gated && !snug_type_same_shape(&out_types[0], &out_types[1])))
        graph->fail(graph, SNUG_BAD_INPUT, "its inputs are not one row of float32 and projections of that");
    return gated ? 1 : count;
}

static int32_t infer_extend_cache(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const int64_t *cache = snug_type_of(graph, operand(node, KEY_CACHE))->shape;
    const int64_t *queries = snug_type_of(graph, operand(node, NEW_QUERIES))->shape, tokens = queries[2];
    for (int32_t i = 0; i < 2; i++) {
        out_types[KEY_CACHE + i] = (snug_type){SNUG_F32, 4, {1, cache[1], cache[2], cache[3]}};
        require_type(graph, node, KEY_CACHE + i, &out_types[KEY_CACHE + i]);
        require_type(graph, node, NEW_KEYS + i, &(snug_type){SNUG_F32, 4, {1, cache[1], tokens, cache[3]}});
        require_type(graph, node, NEW_COS + i, &(snug_type){SNUG_F32, 4, {1, 1, tokens, cache[3] / 2}});
    }
    out_types[NEW_QUERIES] = (snug_type){SNUG_F32, 4, {1, queries[1], tokens, cache[3] / 2 * 2}};
    require_type(graph, node, NEW_QUERIES, &out_types[NEW_QUERIES]);
    require_type(graph, node, NEW_PLACES, &(snug_type){SNUG_I64, 4, {1, 1, tokens, 1}});
    return 3;
}

static const snug_option project_attributes[] = {
    SNUG_OPTION("scales", FLOATS, NULL, .help = "one for each weight", .flags = SNUG_OPTION_REQUIRED),
    SNUG_OPTION("epsilon", FLOAT, "0", .help = "of the norm"),
    SNUG_OPTION("gate", STRING, NULL, .choices = "silu|gelu|gelu_tanh", .help = "the one output is gate(y0) * y1"),
    {0}};

const snug_operator decode_operators[] = {
    OPERATOR("project", "x, norm?, (weight, addend?, addend?)... -> y...",
             "For one row x, after an RMS norm if that has a scale: `scale * weight x + addends`, for each weight. "
             "A weight is [N, K] in any floating-point type, or the input of `dequantize`.",
             1, SNUG_ANY_INPUTS, project_attributes, .infer = infer_project, .traits = SNUG_OP_HEAVY),
    OPERATOR("extend_cache", "keys, values, q, k, v, places, cos, sin -> keys, values, q",
             "Applies `rotary` to q and k, and writes k and v to those places of the caches.", EXTEND_INPUTS,
             EXTEND_INPUTS, NULL, .infer = infer_extend_cache),
    {0}};
