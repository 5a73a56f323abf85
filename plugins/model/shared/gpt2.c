/* GPT-2, whose linear layers hold their weights as [in, out]. */
#include "model/shared/transformer.h"

#include <math.h>

/* The projections that feed the residual stream start smaller, so that its variance does not grow with depth. */
static snug_value project_back(module at, const transformer *model, snug_value x)
{
    return normal_linear(child(at, "c_proj"), x, model->width, model->deviation / sqrt(2.0 * (double)model->layers),
                         true);
}

static snug_value self_attention(module at, const transformer *model, attention *kind, snug_value x)
{
    const int64_t sizes[] = {model->width, model->width, model->width};
    x = normal_linear(child(at, "c_attn"), x, 3 * model->width, model->deviation, true);
    const snug_value q = at.graph->add(inside(at), "split", SNUG_VALUES(x),
                                       SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_INTS("sizes", sizes, 3)));
    if (at.graph->status)
        return SNUG_NO_VALUE;
    x = project_back(at, model, attend(at, kind, (const snug_value[]){q, q + 1, q + 2}, model->heads));
    return dropout(child(at, "resid_dropout"), x, model->residual_dropout);
}

static snug_value mlp(module at, const transformer *model, snug_value x)
{
    x = normal_linear(child(at, "c_fc"), x, model->inner_width, model->deviation, true);
    x = project_back(at, model, activate(child(at, "act"), x, model->activation));
    return dropout(child(at, "dropout"), x, model->residual_dropout);
}

static snug_value block(module at, const transformer *model, attention *kind, snug_value x)
{
    snug_value y = self_attention(child(at, "attn"), model, kind, layer_norm(child(at, "ln_1"), x, model->epsilon));
    x = emit_binary(inside(child(at, "add")), "add", y, x);
    y = mlp(child(at, "mlp"), model, layer_norm(child(at, "ln_2"), x, model->epsilon));
    return emit_binary(inside(at), "add", y, x);
}

snug_value build_gpt2(module root, const transformer *model, const snug_value *inputs)
{
    const module base = base_model(root, "transformer"), wte = child(base, "wte");
    attention kind = {.dropout = model->attention_dropout,
                      .causal = true,
                      .padding = padding_scores(base, inputs[INPUT_IDS], inputs[ATTENTION_MASK]),
                      .positions = given_positions(base, model, inputs)};
    const snug_value table = token_table(wte, model);
    snug_value x = embed(wte, table, inputs[INPUT_IDS], -1);
    const snug_value place = learnt_positions(child(base, "wpe"), model, inputs[INPUT_IDS], kind.positions);
    x = emit_binary(inside(child(base, "add")), "add", x, place);
    x = dropout(child(base, "drop"), x, model->embedding_dropout);
    for (int i = 0; i < model->layers; i++) {
        kind.scale = model->attention_scale / (model->scales_by_depth ? i + 1 : 1);
        x = block(child(base, "h.%d", i), model, &kind, x);
    }
    return decoder_head(root, model, layer_norm(child(base, "ln_f"), x, model->epsilon), table, inputs);
}
