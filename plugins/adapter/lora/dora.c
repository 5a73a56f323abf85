#include "lora.h"

#include <math.h>

/* Of each output's weights in W + scale * B A. As in the paper, it counts as a constant. */
static snug_value weight_norms(snug_graph *graph, const lora *self, const layer *at, const low_rank *added)
{
    const int64_t inner = snug_type_elements(snug_type_of(graph, at->weight)) / at->out;
    const snug_value a = emit_reshape(graph, added->a, (const int64_t[]){self->rank, inner}, 2);
    const snug_value b = emit_with_scalar(
        graph, "mul", emit_reshape(graph, added->b, (const int64_t[]){at->out, self->rank}, 2), self->scale);
    const snug_value change =
        graph->add(graph, "matmul", at->transposed ? SNUG_VALUES(a, b) : SNUG_VALUES(b, a),
                   SNUG_ATTRS(SNUG_FLAG("transpose_a", at->transposed), SNUG_FLAG("transpose_b", at->transposed)));
    const snug_value weight = emit_reshape(graph, at->weight, snug_type_of(graph, change)->shape, 2);
    const snug_value squares = emit_with_scalar(graph, "pow", emit_binary(graph, "add", weight, change), 2);
    return emit_unary(graph, "detach",
                      emit_unary(graph, "sqrt", emit_reduce(graph, "sum", squares, at->transposed ? 1 : 2, false)));
}

snug_value dora_update(snug_host *host, snug_graph *graph, const layer *at, const low_rank *added)
{
    lora *self = host->self;
    if (at->kind == CONVOLUTION && snug_attr_int(at->node->attrs, "groups") > 1)
        graph->fail(graph, SNUG_BAD_INPUT, "use_dora: \"%s\" is a convolution in groups; name it in exclude_modules",
                    at->module);
    const snug_type type = per_channel(graph, at, at->out);
    const snug_value magnitude = peft_weight(host, graph, at, "lora_magnitude_vector", type, CONSTANT(0));
    if (graph->status)
        return SNUG_NO_VALUE;
    const char *name = graph->value(graph, magnitude)->name;
    const json_int_t elements = snug_type_elements(snug_type_of(graph, at->weight));
    if (json_object_set_new(self->magnitudes, name, json_pack("[sIb]", at->weight_name, elements, at->transposed)))
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while declaring %s", name);

    graph->set_name(graph, name);
    const snug_value norms = emit_reshape(graph, weight_norms(graph, self, at, added), type.shape, type.rank);
    const snug_value growth = emit_with_scalar(graph, "sub", emit_binary(graph, "div", magnitude, norms), 1);
    snug_value unbiased = at->last->output;
    if (added->x != layer_input(at))
        unbiased = layer_apply(graph, at, added->x, false);
    else if (at->bias)
        unbiased = emit_binary(graph, "sub", unbiased, emit_reshape(graph, at->bias, type.shape, type.rank));
    const snug_value grown = emit_binary(graph, "mul", emit_binary(graph, "add", unbiased, added->update), growth);
    return emit_binary(graph, "add", added->update, grown);
}

/* At the start B A is zero, so the norms are W's own. */
snug_status dora_initialize(snug_host *host, const json_t *source, const snug_state_chunk *chunk, const snug_base *base)
{
    const char *weight = json_string_value(json_array_get(source, 0));
    const bool transposed = json_is_true(json_array_get(source, 2));
    const int64_t outputs = snug_type_elements(&chunk->type),
                  inner = json_integer_value(json_array_get(source, 1)) / outputs;
    /* A row is one output's weights, or if transposed one weight of each output. */
    const int64_t rows = transposed ? inner : chunk->count, length = transposed ? chunk->count : inner;
    double *sums = host->allocate(host, chunk->count * (int64_t)sizeof *sums);
    float *row = host->allocate(host, length * (int64_t)sizeof *row);
    snug_status status = sums && row ? SNUG_OK : SNUG_OUT_OF_MEMORY;
    for (int64_t r = 0; r < rows && !status; r++) {
        status =
            base->read(base, weight, transposed ? r * outputs + chunk->first : (chunk->first + r) * inner, length, row);
        for (int64_t i = 0; i < length; i++)
            sums[transposed ? i : r] += (double)row[i] * row[i];
    }
    for (int64_t i = 0; i < chunk->count && !status; i++)
        ((float *)chunk->data)[i] = (float)sqrt(sums[i]);
    host->release(host, sums);
    host->release(host, row);
    return status;
}
