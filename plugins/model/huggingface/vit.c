/* The vision transformer (Dosovitskiy et al. 2021). */
#include "family.h"

#include <math.h>

typedef struct vit {
    int64_t patch[2], head_width;
    bool qkv_bias;
} vit;

/* A side, or a height and a width. */
static void read_sides(json_file *config, const char *key, int64_t out_sides[2])
{
    const json_t *list = json_object_get(config->root, key);
    for (size_t i = 0; i < 2; i++)
        out_sides[i] = json_is_array(list) ? json_integer_value(json_array_get(list, i)) : read_size(config, key);
    if (out_sides[0] < 1 || out_sides[1] < 1 || out_sides[0] > MOST_FEATURES || out_sides[1] > MOST_FEATURES)
        json_refuse(config, key, "must be a number of pixels, or a list of two");
}

void read_vit(json_file *config, int64_t typical_length, architecture *out)
{
    (void)typical_length;
    transformer *model = &out->model;
    vit *own = out->details = config->host->allocate(config->host, sizeof *own);
    if (!json_went_well(config, own))
        return;
    read_stack(config, "hidden_size", "num_hidden_layers", "num_attention_heads", model);
    own->head_width = json_read_count(config, config->root, "head_dim", model->width / model->heads, 1, MOST_FEATURES);
    model->attention_scale = 1 / sqrt((double)own->head_width);
    model->inner_width = read_size(config, "intermediate_size");
    model->activation = read_activation(config, "hidden_act");
    model->epsilon = read_rate(config, "layer_norm_eps");
    model->residual_dropout = read_rate(config, "hidden_dropout_prob");
    model->attention_dropout = read_rate(config, "attention_probs_dropout_prob");
    own->qkv_bias = json_read_flag(config, config->root, "qkv_bias", true);
    int64_t image[2];
    read_sides(config, "image_size", image);
    read_sides(config, "patch_size", own->patch);
    out->inputs[out->input_count++] = (snug_model_input){
        .name = "pixel_values",
        .type = {SNUG_F32, 4, {SNUG_FREE_AXIS, read_size(config, "num_channels"), image[0], image[1]}}};
}

static snug_value embed_patches(module at, const transformer *model, const vit *own, snug_value pixels)
{
    const initializer rule = NORMAL(model->deviation);
    const module projection = child(at, "patch_embeddings.projection");
    const snug_value weight = parameter(
        projection, "weight", FLOATS(model->width, length_of(at, pixels, 1), own->patch[0], own->patch[1]), rule);
    const snug_value bias = parameter(projection, "bias", FLOATS(model->width), CONSTANT(0));
    const int64_t ones[] = {1, 1}, pads[4] = {0};
    snug_graph *graph = inside(projection);
    snug_value x = graph->add(graph, "conv", SNUG_VALUES(pixels, weight, bias),
                              SNUG_ATTRS(SNUG_INTS("strides", own->patch, 2), SNUG_INTS("dilations", ones, 2),
                                         SNUG_INTS("pads", pads, 4), SNUG_INT("groups", 1)));
    const int64_t samples = length_of(at, x, 0), patches = length_of(at, x, 2) * length_of(at, x, 3);
    const snug_value token = parameter(at, "cls_token", FLOATS(1, 1, model->width), rule);
    const snug_value places = parameter(at, "position_embeddings", FLOATS(1, patches + 1, model->width), rule);
    x = emit_swap_axes(inside(at), emit_reshape(graph, x, AXES(samples, model->width, patches)), 1, 2);
    x = graph->add(graph, "concat", SNUG_VALUES(emit_expand(graph, token, AXES(samples, 1, model->width)), x),
                   SNUG_ATTRS(SNUG_INT("axis", 1)));
    return dropout(child(at, "dropout"), emit_binary(graph, "add", x, places), model->residual_dropout);
}

static snug_value add_back(module at, const transformer *model, snug_value y, snug_value x)
{
    y = dropout(child(at, "dropout"), y, model->residual_dropout);
    return emit_binary(inside(at), "add", y, x);
}

/* Modules have the names of transformers 5, which still writes those of version 4 to files. */
static snug_value layer(module at, const transformer *model, const vit *own, attention *kind, snug_value x)
{
    static const char *const names[][2] = {
        {"q_proj", "attention.query"}, {"k_proj", "attention.key"}, {"v_proj", "attention.value"}};
    const module self = child(at, "attention");
    snug_value y = layer_norm(child(at, "layernorm_before"), x, model->epsilon), qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = dense(renamed(self, names[i][0], names[i][1]), y, model->heads * own->head_width, model->deviation,
                       own->qkv_bias);
    y = dense(renamed(self, "o_proj", "output.dense"), attend(self, kind, qkv, model->heads), model->width,
              model->deviation, true);
    x = add_back(at, model, y, x);

    y = layer_norm(child(at, "layernorm_after"), x, model->epsilon);
    y = dense(renamed(at, "mlp.fc1", "intermediate.dense"), y, model->inner_width, model->deviation, true);
    y = activate(child(at, "mlp.activation_fn"), y, model->activation);
    return add_back(at, model, dense(renamed(at, "mlp.fc2", "output.dense"), y, model->width, model->deviation, true),
                    x);
}

snug_value build_vit(module root, const architecture *self, const snug_value *inputs)
{
    const transformer *model = &self->model;
    const module base = base_model(root, "vit"), layers = renamed(base, "layers", "encoder.layer");
    attention kind = {.scale = model->attention_scale, .dropout = model->attention_dropout};
    snug_value x = embed_patches(child(base, "embeddings"), model, self->details, inputs[0]);
    for (int i = 0; i < model->layers; i++)
        x = layer(child(layers, "%d", i), model, self->details, &kind, x);
    x = layer_norm(child(base, "layernorm"), first_token(base, x), model->epsilon);
    return dense(head(root, "classifier"), x, model->classes, model->deviation, true);
}
