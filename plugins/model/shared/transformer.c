#include "model/shared/transformer.h"

#include <inttypes.h>

int32_t describe_tokens(int32_t count, int64_t typical_length, snug_model_input *out_inputs)
{
    static const char *const names[] = {"input_ids", "attention_mask", "token_type_ids"};
    for (int32_t i = 0; i < count && i <= TOKEN_TYPE_IDS; i++)
        out_inputs[i] = token_input(names[i], typical_length, i != INPUT_IDS);
    return count;
}

snug_value learnt_positions(module at, const transformer *model, snug_value ids)
{
    const int64_t length = length_of(at, ids, 1);
    if (length > model->positions)
        at.graph->fail(at.graph, SNUG_BAD_INPUT,
                       "input_ids has %" PRId64 " tokens a sample, but the model has %" PRId64
                       " positions: shorten the data%s",
                       length, model->positions, model->more_positions ? model->more_positions : "");
    const snug_value table = parameter(at, "weight", FLOATS(model->positions, model->width), NORMAL(model->deviation));
    return emit_narrow(inside(at), table, 0, 0, length);
}

static snug_value unpadded_tokens(module at, const transformer *model, const snug_value *inputs)
{
    if (model->padding_token == NO_TOKEN)
        return inputs[ATTENTION_MASK];
    snug_graph *graph = inside(at);
    const snug_value padding = emit_with_scalar(graph, "equal", inputs[INPUT_IDS], (double)model->padding_token);
    const snug_value kept = emit_cast(graph, emit_unary(graph, "not", padding), SNUG_I64);
    return inputs[ATTENTION_MASK] ? emit_binary(graph, "mul", kept, inputs[ATTENTION_MASK]) : kept;
}

snug_value decoder_head(module root, const transformer *model, snug_value x, snug_value token_table,
                        const snug_value *inputs)
{
    if (!model->classes && model->tied)
        return project(child(root, "lm_head"), x, token_table, SNUG_NO_VALUE);
    if (!model->classes)
        return dense(child(root, "lm_head"), x, model->vocabulary, model->deviation, false);
    const module score = head(root, "score");
    x = last_token(score, x, unpadded_tokens(score, model, inputs));
    return dense(score, x, model->classes, model->deviation, false);
}
