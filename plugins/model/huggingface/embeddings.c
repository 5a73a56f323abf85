/* An encoder as sentence-transformers uses it: the states of a text's tokens are pooled, and then normalised. */
#include "common/unit_length.h"
#include "family.h"

#include <stdio.h>

void describe_embedder(int64_t typical_length, architecture *out)
{
    for (snug_model_input *input = out->inputs; input < out->inputs + out->input_count; input++) {
        input->type = (snug_type){SNUG_I64, 3, {SNUG_FREE_AXIS, SNUG_FREE_AXIS, SNUG_FREE_AXIS}};
        input->typical[1] = 2;
        input->typical[2] = typical_length;
    }
}

/* Data with one text for each sample has two axes, to which the host adds a last one of length 1. */
static bool has_one_text(const snug_type *tokens)
{
    return tokens->shape[2] == 1;
}

static snug_value row_for_each_text(module at, snug_value tokens)
{
    const snug_type *type = snug_type_of(at.graph, tokens);
    const int64_t length = type->shape[has_one_text(type) ? 1 : 2];
    return length ? emit_reshape(inside(at), tokens, AXES(snug_type_elements(type) / length, length)) : SNUG_NO_VALUE;
}

/* A sum points the same way as the mean. */
static snug_value sum_tokens(module at, snug_value x, snug_value mask)
{
    snug_graph *graph = inside(at);
    if (mask) {
        mask = emit_reshape(graph, mask, AXES(length_of(at, x, 0), length_of(at, x, 1), 1));
        x = emit_binary(graph, "mul", x, emit_cast(graph, mask, SNUG_F32));
    }
    return emit_reduce(graph, "sum", x, 1U << 1, false);
}

/* The weights have the names of the class without a head. The files of one with a head put a prefix before them. */
snug_value build_embedder(module root, const architecture *self, const snug_value *inputs)
{
    const char *type = self->family->model_type;
    const module pooling = child(root, "pooling");
    snug_value rows[MOST_INPUTS] = {0};
    for (int32_t i = 0; i < self->input_count; i++)
        rows[i] = row_for_each_text(child(root, "texts"), inputs[i]);
    snprintf(root.old_path, sizeof root.old_path, "%s", strcmp(type, "xlm-roberta") == 0 ? "roberta" : type);
    snug_value x = self->family->encode(root, self, rows);
    x = strcmp(self->pooling, "cls") == 0 ? first_token(pooling, x) : sum_tokens(pooling, x, rows[ATTENTION_MASK]);
    x = emit_unit_length(inside(pooling), x);
    const snug_type *ids = snug_type_of(root.graph, inputs[INPUT_IDS]);
    return has_one_text(ids) ? x : emit_reshape(root.graph, x, AXES(ids->shape[0], ids->shape[1], self->model.width));
}
