/* BERT (Devlin et al. 2019) and GPT-2 (Radford et al. 2019), laid out and initialised as Hugging Face does. */
#include "zoo.h"

#include <inttypes.h>
#include <math.h>

#define DEVIATION 0.02
#define BERT_EPSILON 1e-12
#define BERT_POSITIONS 512
#define GPT2_EPSILON 1e-5
#define GPT2_POSITIONS 1024

enum { INPUT_IDS, ATTENTION_MASK, TOKEN_TYPE_IDS };

static snug_status check(snug_host *host, const zoo_config *config)
{
    if (config->width % config->heads == 0)
        return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT,
                      "a width of %" PRId64 " cannot be shared among %" PRId64 " heads: set `heads` to a divisor of it",
                      config->width, config->heads);
}

static int32_t describe_gpt2(const zoo_config *config, snug_model_input *out_inputs)
{
    out_inputs[INPUT_IDS] = token_input("input_ids", config->seq, false);
    out_inputs[ATTENTION_MASK] = token_input("attention_mask", config->seq, true);
    return 2;
}

static int32_t describe_bert(const zoo_config *config, snug_model_input *out_inputs)
{
    out_inputs[TOKEN_TYPE_IDS] = token_input("token_type_ids", config->seq, true);
    return describe_gpt2(config, out_inputs) + 1;
}

/* The table has the published model's rows, or `seq` if that is more. */
static snug_value positions(module at, const zoo_config *config, snug_value ids, int64_t published_rows)
{
    const int64_t rows = config->seq > published_rows ? config->seq : published_rows, length = length_of(at, ids, 1);
    if (length > rows)
        at.graph->fail(at.graph, SNUG_BAD_INPUT,
                       "input_ids has %" PRId64 " tokens a sample, but the model has %" PRId64
                       " positions: shorten the data, or raise model.seq",
                       length, rows);
    const snug_value table = parameter(at, "weight", FLOATS(rows, config->width), NORMAL(DEVIATION));
    return emit_narrow(inside(at), table, 0, 0, length);
}

/* What attention adds to its scores, so that padding is not seen. */
static snug_value padding_scores(module at, const snug_value *inputs)
{
    const snug_value mask = inputs[ATTENTION_MASK];
    require_same_tokens(at, inputs[INPUT_IDS], mask);
    if (!mask)
        return SNUG_NO_VALUE;
    snug_graph *graph = inside(child(at, "mask"));
    const snug_value padding = emit_with_scalar(graph, "equal", mask, 0);
    const snug_value hidden = emit_scalar(graph, SNUG_F32, -INFINITY);
    const snug_value scores = emit_where(graph, padding, hidden, emit_scalar(graph, SNUG_F32, 0));
    return emit_reshape(graph, scores, AXES(length_of(at, mask, 0), 1, 1, length_of(at, mask, 1)));
}

/* Queries, keys, values and the result are [samples, length, width]. */
static snug_value attend(module at, const zoo_config *config, const snug_value qkv[3], snug_value mask, bool causal)
{
    snug_graph *graph = inside(at);
    const int64_t samples = length_of(at, qkv[0], 0), length = length_of(at, qkv[0], 1);
    const int64_t head_width = config->width / config->heads;
    snug_value heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] =
            emit_swap_axes(graph, emit_reshape(graph, qkv[i], AXES(samples, length, config->heads, head_width)), 1, 2);

    const double rate = graph->mode & SNUG_MODE_TRAINING ? config->dropout : 0;
    const snug_value key = rate > 0 ? graph->random_key(graph) : SNUG_NO_VALUE;
    const int64_t stream = at.net->streams++;
    const snug_value y =
        graph->add(graph, "attention", SNUG_VALUES(heads[0], heads[1], heads[2], mask, key),
                   SNUG_ATTRS(SNUG_FLOAT("scale", 1 / sqrt((double)head_width)), SNUG_FLAG("causal", causal),
                              SNUG_FLOAT("dropout", rate), SNUG_INT("stream", stream)));
    return emit_reshape(graph, emit_swap_axes(graph, y, 1, 2), AXES(samples, length, config->width));
}

static snug_value gelu(module at, snug_value x, bool by_tanh)
{
    return at.graph->add(inside(at), "gelu", SNUG_VALUES(x), SNUG_ATTRS(SNUG_FLAG("tanh", by_tanh)));
}

static snug_value bert_linear(module parent, const char *name, snug_value x, int64_t features)
{
    return normal_linear(child(parent, "%s", name), x, features, DEVIATION, false);
}

static snug_value bert_embeddings(module at, const zoo_config *config, const snug_value *inputs)
{
    const module words = child(at, "word_embeddings"), types = child(at, "token_type_embeddings");
    const initializer zero_for_padding = {DISTRIBUTION_NORMAL, DEVIATION, config->width};
    const snug_value word_table =
        parameter(words, "weight", FLOATS(config->vocabulary, config->width), zero_for_padding);
    const snug_value word = embed(words, word_table, inputs[INPUT_IDS], 0);
    const snug_value place = positions(child(at, "position_embeddings"), config, inputs[INPUT_IDS], BERT_POSITIONS);

    require_same_tokens(at, inputs[INPUT_IDS], inputs[TOKEN_TYPE_IDS]);
    const snug_value type_table = parameter(types, "weight", FLOATS(2, config->width), NORMAL(DEVIATION));
    const snug_value type = inputs[TOKEN_TYPE_IDS] ? embed(types, type_table, inputs[TOKEN_TYPE_IDS], -1)
                                                   : emit_narrow(inside(types), type_table, 0, 0, 1);

    snug_graph *graph = inside(child(at, "add"));
    const snug_value sum = emit_binary(graph, "add", word, emit_binary(graph, "add", type, place));
    return dropout(child(at, "dropout"), layer_norm(child(at, "LayerNorm"), sum, BERT_EPSILON), config->dropout);
}

static snug_value bert_output(module at, const zoo_config *config, snug_value x, snug_value residual)
{
    x = dropout(child(at, "dropout"), bert_linear(at, "dense", x, config->width), config->dropout);
    return layer_norm(child(at, "LayerNorm"), emit_binary(inside(child(at, "add")), "add", x, residual), BERT_EPSILON);
}

static snug_value bert_layer(module at, const zoo_config *config, snug_value x, snug_value mask)
{
    static const char *const projections[] = {"query", "key", "value"};
    const module self = child(at, "attention.self"), intermediate = child(at, "intermediate");
    snug_value qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = bert_linear(self, projections[i], x, config->width);
    x = bert_output(child(at, "attention.output"), config, attend(self, config, qkv, mask, false), x);
    const snug_value wide = gelu(intermediate, bert_linear(intermediate, "dense", x, 4 * config->width), false);
    return bert_output(child(at, "output"), config, wide, x);
}

static snug_value build_bert(module root, const zoo_config *config, const snug_value *inputs)
{
    const module bert = base_model(root, "bert"), pooler = child(bert, "pooler");
    const snug_value mask = padding_scores(bert, inputs);
    snug_value x = bert_embeddings(child(bert, "embeddings"), config, inputs);
    for (int i = 0; i < config->layers; i++)
        x = bert_layer(child(bert, "encoder.layer.%d", i), config, x, mask);

    snug_graph *graph = inside(pooler);
    x = emit_reshape(graph, emit_narrow(graph, x, 1, 0, 1), AXES(length_of(root, x, 0), config->width));
    x = bert_linear(pooler, "dense", x, config->width);
    x = dropout(child(root, "dropout"), emit_unary(inside(child(pooler, "activation")), "tanh", x), config->dropout);
    return normal_linear(head(root, "classifier"), x, config->num_classes, DEVIATION, false);
}

/* The projections that feed the residual stream start smaller, so that its variance does not grow with depth. */
static snug_value gpt2_project_back(module at, const zoo_config *config, snug_value x)
{
    return normal_linear(child(at, "c_proj"), x, config->width, DEVIATION / sqrt(2.0 * (double)config->layers), true);
}

static snug_value gpt2_attention(module at, const zoo_config *config, snug_value x, snug_value mask)
{
    const int64_t sizes[] = {config->width, config->width, config->width};
    x = normal_linear(child(at, "c_attn"), x, 3 * config->width, DEVIATION, true);
    const snug_value q = at.graph->add(inside(at), "split", SNUG_VALUES(x),
                                       SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_INTS("sizes", sizes, 3)));
    if (at.graph->status)
        return SNUG_NO_VALUE;
    x = gpt2_project_back(at, config, attend(at, config, (const snug_value[]){q, q + 1, q + 2}, mask, true));
    return dropout(child(at, "resid_dropout"), x, config->dropout);
}

static snug_value gpt2_mlp(module at, const zoo_config *config, snug_value x)
{
    x = gelu(child(at, "act"), normal_linear(child(at, "c_fc"), x, 4 * config->width, DEVIATION, true), true);
    return dropout(child(at, "dropout"), gpt2_project_back(at, config, x), config->dropout);
}

static snug_value gpt2_block(module at, const zoo_config *config, snug_value x, snug_value mask)
{
    snug_value y = gpt2_attention(child(at, "attn"), config, layer_norm(child(at, "ln_1"), x, GPT2_EPSILON), mask);
    x = emit_binary(inside(child(at, "add")), "add", y, x);
    y = gpt2_mlp(child(at, "mlp"), config, layer_norm(child(at, "ln_2"), x, GPT2_EPSILON));
    return emit_binary(inside(at), "add", y, x);
}

static snug_value build_gpt2(module root, const zoo_config *config, const snug_value *inputs)
{
    const module transformer = base_model(root, "transformer"), wte = child(transformer, "wte");
    const snug_value mask = padding_scores(transformer, inputs);
    const snug_value table = parameter(wte, "weight", FLOATS(config->vocabulary, config->width), NORMAL(DEVIATION));
    snug_value x = embed(wte, table, inputs[INPUT_IDS], -1);
    const snug_value place = positions(child(transformer, "wpe"), config, inputs[INPUT_IDS], GPT2_POSITIONS);
    x = emit_binary(inside(child(transformer, "add")), "add", x, place);
    x = dropout(child(transformer, "drop"), x, config->dropout);
    for (int i = 0; i < config->layers; i++)
        x = gpt2_block(child(transformer, "h.%d", i), config, x, mask);
    x = layer_norm(child(transformer, "ln_f"), x, GPT2_EPSILON);
    if (!config->num_classes)
        return project(child(root, "lm_head"), x, table, SNUG_NO_VALUE);

    const module score = head(root, "score");
    const snug_value weight = parameter(score, "weight", FLOATS(config->num_classes, config->width), NORMAL(DEVIATION));
    return project(score, last_token(score, x, inputs[ATTENTION_MASK]), weight, SNUG_NO_VALUE);
}

#define OPTIONS "seq, layers, width, heads, vocabulary, dropout"
#define BASE_SIZE .seq = 128, .layers = 12, .width = 768, .heads = 12, .dropout = 0.1

const zoo_model zoo_bert = {
    "bert", OPTIONS, {BASE_SIZE, .vocabulary = 30522, .num_classes = 2}, check, describe_bert, build_bert,
};
const zoo_model zoo_gpt2 = {"gpt2", OPTIONS, {BASE_SIZE, .vocabulary = 50257}, check, describe_gpt2, build_gpt2};
