#include "model/shared/transformer.h"

#include <inttypes.h>

int32_t describe_tokens(int32_t count, int64_t typical_length, snug_model_input *out_inputs)
{
    static const char *const names[] = {"input_ids", "attention_mask", "token_type_ids"};
    for (int32_t i = 0; i < count && i <= TOKEN_TYPE_IDS; i++)
        out_inputs[i] = token_input(names[i], typical_length, i != INPUT_IDS);
    return count;
}

int32_t describe_decoder(int64_t classes, int64_t typical_length, snug_model_input *out_inputs)
{
    describe_tokens(POSITION_IDS, typical_length, out_inputs);
    if (!classes)
        out_inputs[POSITION_IDS] = token_input("position_ids", typical_length, true);
    return POSITION_IDS + !classes;
}

void describe_language_model(snug_model_info *out_info)
{
    if (out_info->size > offsetof(snug_model_info, has_cache))
        out_info->takes_packed_samples = out_info->has_cache = 1;
    if (out_info->size > offsetof(snug_model_info, takes_shared_prefix))
        out_info->takes_shared_prefix = 1;
}

snug_value given_positions(module at, const transformer *model, const snug_value *inputs)
{
    const snug_value positions = model->classes ? SNUG_NO_VALUE : inputs[POSITION_IDS];
    if (is_decoding(at.graph) && !positions)
        at.graph->fail(at.graph, SNUG_BAD_INPUT, "%s",
                       model->classes ? "the model is a classifier, so it cannot continue a text"
                                      : "decoding needs position_ids");
    require_same_tokens(at, inputs[INPUT_IDS], positions);
    return positions;
}

snug_value token_table(module at, const transformer *model)
{
    at.tied_to = model->tied && !model->classes ? "lm_head.weight" : NULL;
    return parameter(at, "weight", FLOATS(model->vocabulary, model->width), NORMAL(model->deviation));
}

snug_value learnt_positions(module at, const transformer *model, snug_value ids, snug_value positions)
{
    const int64_t length = length_of(at, ids, 1);
    if (length > model->positions)
        at.graph->fail(at.graph, SNUG_BAD_INPUT,
                       "input_ids has %" PRId64 " tokens a sample, but the model has %" PRId64
                       " positions: shorten the data%s",
                       length, model->positions, model->more_positions ? model->more_positions : "");
    const snug_value table = parameter(at, "weight", FLOATS(model->positions, model->width), NORMAL(model->deviation));
    snug_graph *graph = inside(at);
    if (!positions)
        positions = emit_reshape(graph, emit_cast(graph, position_column(at, length), SNUG_I64), AXES(length));
    return embed(at, table, positions, NO_TOKEN);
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

snug_value decoder_head(module root, const transformer *model, snug_value x, snug_value table, const snug_value *inputs)
{
    if (is_decoding(root.graph))
        x = emit_narrow(root.graph, x, 1, length_of(root, x, 1) - 1, 1);
    if (!model->classes && model->tied)
        return project(child(root, "lm_head"), x, table, SNUG_NO_VALUE);
    if (!model->classes)
        return dense(child(root, "lm_head"), x, model->vocabulary, model->deviation, false);
    const module score = head(root, "score");
    x = last_token(score, x, unpadded_tokens(score, model, inputs));
    return dense(score, x, model->classes, model->deviation, false);
}
