/* Rotary positions cost a pass over the queries and the keys, unless a neighbour applies them: forwards that is the
 * projection, in draft.c, and backwards the gradient of attention. */
#include "fusion.h"

#include "families/flash.h"
#include "kernel/shared/operators.h"

enum { DY, Q, K, V, MASK, GRADIENT_INPUTS = FIRST_ANGLES };

/* Angles that were made earlier than the node cannot need its results. */
static bool has_angles(snug_graph *graph, const snug_node *rotary, int32_t phase)
{
    for (int32_t k = 1; k < 3; k++) {
        const snug_node *source = producer_of(graph, rotary->inputs.items[k]);
        if (source && source->phase >= phase)
            return false;
    }
    return true;
}

bool rotate_attention_gradient(const snug_host *host, snug_graph *graph, const snug_node *gradient)
{
    snug_value inputs[GRADIENT_INPUTS + 4] = {0};
    memcpy(inputs, gradient->inputs.items, GRADIENT_INPUTS * sizeof *inputs);
    const snug_type *q = snug_type_of(graph, inputs[Q]);
    if (!can_rotate_heads(q->shape[3]) ||
        !flash_suits(host, gradient->attrs, q, snug_type_of(graph, inputs[V]), snug_type_of(graph, inputs[MASK])))
        return false;
    snug_value replaced[3] = {gradient->output, gradient->output + 1, gradient->output + 2};
    for (int32_t k = 0; k < 2; k++) {
        const snug_node *rotary = exclusive_user(graph, replaced[k], "rotary");
        if (!rotary || !snug_attr_int(rotary->attrs, "inverse") || !has_angles(graph, rotary, gradient->phase))
            continue;
        memcpy(inputs + FIRST_ANGLES + 2 * k, rotary->inputs.items + 1, 2 * sizeof *inputs);
        replaced[k] = rotary->output;
    }
    if (!inputs[FIRST_ANGLES] && !inputs[FIRST_ANGLES + 2])
        return false;
    graph->move_to(graph, gradient);
    const snug_value fused =
        graph->add(graph, "cuda::rotated_attention_grad", (snug_values){inputs, GRADIENT_INPUTS + 4}, gradient->attrs);
    for (int32_t k = 0; k < 3 && !graph->status; k++)
        graph->replace(graph, replaced[k], fused + k);
    return true;
}

static int32_t infer_rotated_gradient(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const int32_t count = infer_as(graph, node, "attention_grad", -1, out_types, capacity);
    for (int32_t k = 0; k < 2 && !graph->status; k++) {
        const snug_value *angles = node->inputs.items + FIRST_ANGLES + 2 * k;
        const snug_node rotary = {.size = sizeof rotary,
                                  .inputs = SNUG_VALUES(node->inputs.items[Q + k], angles[0], angles[1])};
        if (angles[0])
            infer_as(graph, &rotary, "rotary", -1, &(snug_type){0}, 1);
        if (!can_rotate_heads(out_types[k].shape[3]))
            graph->fail(graph, SNUG_BAD_INPUT, "its heads must be 64 or 128 wide");
    }
    return count;
}

static const snug_option attributes[] = {REQUIRED("scale", FLOAT), REQUIRED("causal", BOOL), REQUIRED("dropout", FLOAT),
                                         OPTIONAL("stream", INT),  OPTIONAL("share", INTS),  {0}};

const snug_operator rotary_operators[] = {
    OPERATOR("rotated_attention_grad",
             "dy, q, k, v, mask?, key?, y, stats, q_cos?, q_sin?, k_cos?, k_sin? -> dq, dk, dv",
             "`attention_grad`, and the inverse `rotary` of dq and dk.", 4, GRADIENT_INPUTS + 4, attributes,
             .infer = infer_rotated_gradient, .traits = SNUG_OP_HEAVY),
    {0},
};
