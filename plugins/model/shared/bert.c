/* BERT, and the parts of it that RoBERTa and DistilBERT use. */
#include "model/shared/transformer.h"

#include <inttypes.h>

const encoder_names bert_names = {
    .attention = "attention.self",
    .qkv = {"query", "key", "value"},
    .attention_output = "attention.output",
    .attention_dense = "dense",
    .attention_norm = "attention.output.LayerNorm",
    .intermediate = "intermediate",
    .intermediate_dense = "dense",
    .output = "output",
    .output_dense = "dense",
    .output_norm = "output.LayerNorm",
    .drops_attention_output = true,
};

static snug_value count_positions(module at, const transformer *model, snug_value ids)
{
    const int64_t length = length_of(at, ids, 1), most = model->positions - model->padding_token - 1;
    if (length > most)
        at.graph->fail(at.graph, SNUG_BAD_INPUT,
                       "input_ids has %" PRId64 " tokens a sample, but the model takes %" PRId64 ": shorten the data",
                       length, most);
    const snug_value table = parameter(at, "weight", FLOATS(model->positions, model->width), NORMAL(model->deviation));
    snug_graph *graph = inside(at);
    const double padding = (double)model->padding_token;
    const snug_value real =
        emit_cast(graph, emit_unary(graph, "not", emit_with_scalar(graph, "equal", ids, padding)), SNUG_I64);
    const snug_value counted = graph->add(graph, "cumsum", SNUG_VALUES(real), SNUG_ATTRS(SNUG_INT("axis", 1)));
    const snug_value places = emit_with_scalar(graph, "add", emit_binary(graph, "mul", counted, real), padding);
    return embed(at, table, places, model->padding_token);
}

static snug_value token_types(module at, const transformer *model, const snug_value *inputs)
{
    require_same_tokens(at, inputs[INPUT_IDS], inputs[TOKEN_TYPE_IDS]);
    const snug_value table =
        parameter(at, "weight", FLOATS(model->token_types, model->width), NORMAL(model->deviation));
    return inputs[TOKEN_TYPE_IDS] ? embed(at, table, inputs[TOKEN_TYPE_IDS], -1)
                                  : emit_narrow(inside(at), table, 0, 0, 1);
}

snug_value bert_embeddings(module at, const transformer *model, const snug_value *inputs, bool counted_positions)
{
    const module words = child(at, "word_embeddings");
    const initializer rule = {DISTRIBUTION_NORMAL, model->deviation, model->padding_token == 0 ? model->width : 0};
    const snug_value table = parameter(words, "weight", FLOATS(model->vocabulary, model->width), rule);
    const snug_value word = embed(words, table, inputs[INPUT_IDS], model->padding_token);
    const module places = child(at, "position_embeddings");
    snug_value rest = counted_positions ? count_positions(places, model, inputs[INPUT_IDS])
                                        : learnt_positions(places, model, inputs[INPUT_IDS], SNUG_NO_VALUE);
    const snug_value type =
        model->token_types ? token_types(child(at, "token_type_embeddings"), model, inputs) : SNUG_NO_VALUE;

    snug_graph *graph = inside(child(at, "add"));
    rest = type ? emit_binary(graph, "add", type, rest) : rest;
    const snug_value sum = layer_norm(child(at, "LayerNorm"), emit_binary(graph, "add", word, rest), model->epsilon);
    return dropout(child(at, "dropout"), sum, model->embedding_dropout);
}

static snug_value linear_in(module parent, const char *name, const transformer *model, snug_value x, int64_t features)
{
    return dense(child(parent, "%s", name), x, features, model->deviation, true);
}

static snug_value drop_and_add(module at, snug_value x, double rate, snug_value residual)
{
    x = dropout(child(at, "dropout"), x, rate);
    return emit_binary(inside(child(at, "add")), "add", x, residual);
}

static snug_value encoder_layer(module at, const transformer *model, const encoder_names *names, attention *kind,
                                snug_value x)
{
    const module self = child(at, "%s", names->attention), first = child(at, "%s", names->attention_output);
    snug_value qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = linear_in(self, names->qkv[i], model, x, model->width);
    snug_value y = linear_in(first, names->attention_dense, model, attend(self, kind, qkv, model->heads), model->width);
    y = drop_and_add(first, y, names->drops_attention_output ? model->residual_dropout : 0, x);
    x = layer_norm(child(at, "%s", names->attention_norm), y, model->epsilon);

    const module middle = child(at, "%s", names->intermediate), last = child(at, "%s", names->output);
    y = activate(middle, linear_in(middle, names->intermediate_dense, model, x, model->inner_width), model->activation);
    y = drop_and_add(last, linear_in(last, names->output_dense, model, y, model->width), model->residual_dropout, x);
    return layer_norm(child(at, "%s", names->output_norm), y, model->epsilon);
}

snug_value encoder_layers(module layers, const transformer *model, const encoder_names *names, snug_value x,
                          snug_value padding)
{
    attention kind = {.scale = model->attention_scale, .dropout = model->attention_dropout, .padding = padding};
    for (int i = 0; i < model->layers; i++)
        x = encoder_layer(child(layers, "%d", i), model, names, &kind, x);
    return x;
}

snug_value bert_states(module base, const transformer *model, const snug_value *inputs, bool counted_positions)
{
    const snug_value padding = padding_scores(base, inputs[INPUT_IDS], inputs[ATTENTION_MASK]);
    const snug_value x = bert_embeddings(child(base, "embeddings"), model, inputs, counted_positions);
    return encoder_layers(child(base, "encoder.layer"), model, &bert_names, x, padding);
}

snug_value build_bert(module root, const transformer *model, const snug_value *inputs, uint32_t pooler_flags)
{
    const module bert = base_model(root, "bert");
    snug_value x = bert_states(bert, model, inputs, false);

    module pooler = child(bert, "pooler");
    pooler.state_flags = pooler_flags;
    x = linear_in(pooler, "dense", model, first_token(pooler, x), model->width);
    x = dropout(child(root, "dropout"), emit_unary(inside(child(pooler, "activation")), "tanh", x),
                model->head_dropout);
    return dense(head(root, "classifier"), x, model->classes, model->deviation, true);
}
