/* The modules of torch.nn that the models are made of. Each declares its own state and names its own nodes. */
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "common/emit.h"
#include "common/initializer.h"

/* What the modules of one build share. */
typedef struct network {
    snug_host *host;
    initializer_table *initializers;
    int64_t streams; /* dropout streams given out so far */
} network;

/* A place in the tree of modules, such as "layer1.0.conv1". A child inherits the fields after `path`. */
typedef struct module {
    snug_graph *graph;
    network *net;
    char path[96];
    char old_path[96];       /* as older files have it */
    int32_t optional_prefix; /* how much of the path a weights file may leave out */
    uint32_t state_flags;
    const char *tied_to; /* another name that a weights file may give the state that is declared here */
} module;

module child(module parent, const char *format, ...) SNUG_PRINTF(2);
/* A child that older files call `old_name`. */
module renamed(module parent, const char *name, const char *old_name);
/* A child whose state starts fresh when a weights file has none that fits. */
module head(module parent, const char *name);
/* A child that files of the bare model, without its head, do not name: "bert.pooler" is "pooler" there. */
module base_model(module root, const char *name);
/* Gives the nodes that are added next the module's name, and returns the graph to add them to. */
snug_graph *inside(module at);

#define FLOATS(...) ((snug_type){SNUG_F32, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define AXES(...) (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

snug_value parameter(module at, const char *name, snug_type type, initializer rule);
int64_t length_of(module at, snug_value x, int32_t axis);

/* With PyTorch's first values. */
snug_value linear(module at, snug_value x, int64_t features);
/* With normal weights and a bias of zero, as Hugging Face has them. The weight is [out, in], or [in, out] if
 * `transposed`. */
snug_value normal_linear(module at, snug_value x, int64_t features, double deviation, bool transposed);
/* The same with a weight of [out, in], and a bias only if asked. */
snug_value dense(module at, snug_value x, int64_t features, double deviation, bool biased);
/* x times the transpose of `weight`, plus `bias` unless that is SNUG_NO_VALUE. */
snug_value project(module at, snug_value x, snug_value weight, snug_value bias);
/* The weight is declared by the caller, and is square. */
snug_value convolve(module at, snug_value x, snug_value weight, snug_value bias, int64_t stride, int64_t padding);
/* `op` is max_pool or avg_pool. */
snug_value pool(module at, const char *op, snug_value x, const int64_t kernel[2], int64_t stride, int64_t padding);
snug_value flatten(module at, snug_value x);
snug_value batch_norm(module at, snug_value x);
snug_value layer_norm(module at, snug_value x, double epsilon);
/* Scales by `offset` + the weight. */
snug_value rms_norm(module at, snug_value x, double epsilon, double offset);
typedef enum activation { RELU, GELU, GELU_TANH, SILU } activation;
snug_value activate(module at, snug_value x, activation kind);
snug_value relu(module at, snug_value x);
snug_value dropout(module at, snug_value x, double rate);

/* Rows of `table`. Row `padding_index`, unless that is -1, gets no gradient. */
snug_value embed(module at, snug_value table, snug_value ids, int64_t padding_index);
/* An int64 input of [samples, length]. */
snug_model_input token_input(const char *name, int64_t typical_length, bool optional);
/* Fails the graph unless `other`, which may be absent, has the shape of `ids`. */
void require_same_tokens(module at, snug_value ids, snug_value other);
/* From [samples, length, width]. */
snug_value first_token(module at, snug_value x);
/* From [samples, length, width], the last token that `attention_mask`, which may be absent, keeps. */
snug_value last_token(module at, snug_value x, snug_value attention_mask);

#endif
