/* Finds the operators of decode.h in a graph that has a cache. */
#include "decode.h"

#include "dnn/pieces.h"

typedef struct projection {
    snug_value inputs[PROJECTION_INPUTS];
    double scale;
    snug_value result; /* that it stands for */
} projection;

static bool is_float32(snug_graph *graph, snug_value value)
{
    return snug_type_of(graph, value)->dtype == SNUG_F32;
}

static const snug_node *only_user(snug_graph *graph, snug_value value, const char *op)
{
    const snug_node *user = used_once(graph, value) ? graph->user(graph, value, 0) : NULL;
    return is_unclaimed(user, op) && same_shape(graph, user->output, value) ? user : NULL;
}

static snug_value other_operand(const snug_node *node, snug_value value)
{
    return operand(node, operand(node, 0) == value);
}

/* The state that a live product of one row reads, if that has the depth along its rows. */
static snug_value projected_weight(snug_graph *graph, const snug_node *node)
{
    if (!is_unclaimed(node, "matmul") || snug_attr_int(node->attrs, "transpose_a") ||
        !is_float32(graph, node->output) || graph->value(graph, node->output)->uses == 0 ||
        snug_type_of(graph, operand(node, 1))->rank != 2)
        return SNUG_NO_VALUE;
    const snug_type *x = snug_type_of(graph, operand(node, 0));
    const snug_node *source = producer_of(graph, operand(node, 1));
    const bool widened =
        is_unclaimed(source, "dequantize") ||
        (is_unclaimed(source, "cast") && snug_dtype_is_float(snug_type_of(graph, operand(source, 0))->dtype));
    const snug_value weight = widened ? operand(source, 0) : operand(node, 1);
    const bool by_rows =
        snug_attr_int(node->attrs, "transpose_b") != (widened && snug_attr_int(source->attrs, "transpose"));
    const bool one_row = snug_type_elements(x) == x->shape[x->rank - 1] && snug_type_elements(x) > 0;
    /* An output layer stays a plain product, which can read it in pieces. */
    const bool tall = has_tall_shape(snug_type_of(graph, weight)->shape[0], snug_type_elements(x));
    return by_rows && one_row && !tall && graph->value(graph, weight)->kind == SNUG_VALUE_STATE ? weight
                                                                                                : SNUG_NO_VALUE;
}

/* As LoRA's scale follows its first product. */
static void absorb_scale(snug_graph *graph, projection *at)
{
    const snug_node *product = at->inputs[PROJECTION_ADDEND] ? NULL : only_user(graph, at->result, "mul");
    const snug_value_info *factor = graph->value(graph, product ? other_operand(product, at->result) : SNUG_NO_VALUE);
    if (product && factor->kind == SNUG_VALUE_CONSTANT && snug_type_elements(&factor->type) == 1) {
        const float *number = graph->constant_data(graph, other_operand(product, at->result));
        at->scale = number ? *number : 1;
        at->result = product->output;
    }
}

/* Only for a lone projection: in a group, one's addend might come from another's result. */
static void absorb_addends(snug_graph *graph, projection *at)
{
    for (int32_t slot = PROJECTION_ADDEND; slot < PROJECTION_INPUTS; slot++) {
        const snug_node *sum = at->inputs[slot] ? NULL : only_user(graph, at->result, "add");
        if (sum && same_shape(graph, other_operand(sum, at->result), at->result)) {
            at->inputs[slot] = other_operand(sum, at->result);
            at->result = sum->output;
        }
    }
}

/* For a gated linear unit, returns its activation and leaves the product as the first one's result. */
static const char *absorb_gate(snug_graph *graph, projection pair[2])
{
    for (int first = 0; first < 2; first++) {
        const projection gate = pair[first], up = pair[!first];
        const snug_node *silu = only_user(graph, gate.result, "silu");
        const snug_node *activation = silu ? silu : only_user(graph, gate.result, "gelu");
        const snug_node *product = activation ? only_user(graph, activation->output, "mul") : NULL;
        if (!product || product != only_user(graph, up.result, "mul"))
            continue;
        pair[0] = gate;
        pair[1] = up;
        pair[0].result = product->output;
        return silu ? "silu" : snug_attr_int(activation->attrs, "tanh") ? "gelu_tanh" : "gelu";
    }
    return NULL;
}

/* The RMS norm that makes x, if that many projections are all that read it. */
static const snug_node *norm_before(snug_graph *graph, snug_value x, int32_t readers)
{
    const snug_node *norm = made_by(graph, x, "layer_norm");
    return norm && !norm->claimed && graph->value(graph, x)->uses == readers && operand(norm, 1) && !operand(norm, 2) &&
                   !snug_attr_int(norm->attrs, "center")
               ? norm
               : NULL;
}

static bool fuse_projections(snug_graph *graph, const snug_node *node)
{
    if (!projected_weight(graph, node))
        return false;
    const snug_value x = operand(node, 0);
    projection found[MOST_PROJECTIONS];
    int32_t count = 0;
    for (int32_t use = 0; use < graph->value(graph, x)->uses && count < MOST_PROJECTIONS; use++) {
        const snug_node *reader = graph->user(graph, x, use);
        const snug_value weight = projected_weight(graph, reader);
        /* A bias that is computed might come from another's result. */
        if (!weight || operand(reader, 0) != x || producer_of(graph, operand(reader, 2)))
            continue;
        found[count] = (projection){{weight, operand(reader, 2)}, 1, reader->output};
        absorb_scale(graph, &found[count++]);
    }
    if (count == 0)
        return false;
    if (count == 1)
        absorb_addends(graph, found);
    const char *gate = count == 2 ? absorb_gate(graph, found) : NULL;
    const snug_node *norm = norm_before(graph, x, count);
    snug_value inputs[PROJECT_FIRST + MOST_PROJECTIONS * PROJECTION_INPUTS] = {norm ? operand(norm, 0) : x,
                                                                               norm ? operand(norm, 1) : SNUG_NO_VALUE};
    double scales[MOST_PROJECTIONS];
    for (int32_t i = 0; i < count; i++) {
        memcpy(inputs + PROJECT_FIRST + i * PROJECTION_INPUTS, found[i].inputs, sizeof found[i].inputs);
        scales[i] = found[i].scale;
    }
    const snug_attr attrs[] = {SNUG_FLOATS("scales", scales, count),
                               SNUG_FLOAT("epsilon", norm ? snug_attr_float(norm->attrs, "epsilon") : 0),
                               SNUG_STRING("gate", gate ? gate : "")};
    graph->move_to(graph, node);
    const snug_value first =
        graph->add(graph, "cpu::project", (snug_values){inputs, PROJECT_FIRST + count * PROJECTION_INPUTS},
                   (snug_attrs){attrs, gate ? 3 : 2});
    for (int32_t i = 0; first && i < (gate ? 1 : count); i++)
        graph->replace(graph, found[i].result, first + i);
    return true;
}

/* The node that makes this version of a cache, if it puts whole tokens in their places. */
static const snug_node *cache_write(snug_graph *graph, snug_value cache, snug_value *out_places)
{
    const snug_node *write = made_by(graph, cache, "scatter_elements");
    const snug_node *spread = write ? made_by(graph, operand(write, 1), "expand") : NULL;
    if (!spread || write->claimed || !is_float32(graph, cache) || snug_attr_int(write->attrs, "axis") != 2 ||
        strcmp(snug_attr_string(write->attrs, "reduction"), "none") != 0)
        return NULL;
    const snug_type *places = snug_type_of(graph, *out_places = operand(spread, 0)),
                    *whole = snug_type_of(graph, cache);
    const snug_type *added = snug_type_of(graph, operand(write, 2));
    return places->dtype == SNUG_I64 &&
                   snug_type_same_shape(places, &(snug_type){SNUG_I64, 4, {1, 1, added->shape[2], 1}}) &&
                   whole->shape[0] == 1 && added->shape[1] == whole->shape[1] && added->shape[3] == whole->shape[3]
               ? write
               : NULL;
}

static const snug_node *rotation_of(snug_graph *graph, snug_value value)
{
    const snug_node *rotary = made_by(graph, value, "rotary");
    return rotary && !rotary->claimed && is_float32(graph, value) && !snug_attr_int(rotary->attrs, "inverse") ? rotary
                                                                                                              : NULL;
}

static bool fuse_cache_writes(snug_graph *graph, const snug_node *attention)
{
    if (!snug_node_is(attention, "attention") && !snug_node_is(attention, "windowed_attention"))
        return false;
    snug_value places[2];
    const snug_node *keys = cache_write(graph, operand(attention, 1), &places[0]);
    const snug_node *values = cache_write(graph, operand(attention, 2), &places[1]);
    const snug_node *grouping = made_by(graph, operand(attention, 0), "reshape");
    const snug_node *q = rotation_of(graph, operand(grouping ? grouping : attention, 0));
    const snug_node *k = keys ? rotation_of(graph, operand(keys, 2)) : NULL;
    if (!q || !k || !values || places[0] != places[1] || !same_shape(graph, keys->output, values->output) ||
        operand(q, 1) != operand(k, 1) || operand(q, 2) != operand(k, 2))
        return false;
    graph->move_to(graph, keys);
    const snug_value first = graph->add(graph, "cpu::extend_cache",
                                        SNUG_VALUES(operand(keys, 0), operand(values, 0), operand(q, 0), operand(k, 0),
                                                    operand(values, 2), places[0], operand(k, 1), operand(k, 2)),
                                        SNUG_NO_ATTRS);
    const snug_node *const replaced[] = {[KEY_CACHE] = keys, [VALUE_CACHE] = values, [NEW_QUERIES] = q};
    for (int32_t i = 0; first && i <= NEW_QUERIES; i++)
        graph->replace(graph, replaced[i]->output, first + i);
    return true;
}

bool fuse_decoding(snug_graph *graph)
{
    bool changed = false;
    const int32_t count = graph->cache_length ? graph->node_count(graph) : 0;
    for (int32_t i = 0; i < count && !graph->status; i++)
        changed |= fuse_projections(graph, graph->node(graph, i)) || fuse_cache_writes(graph, graph->node(graph, i));
    return changed;
}
