/* The model around one example. */
#include "examples.h"

#include <snug/model.h>
#include <snug/random.h>
#include <stdio.h>
#include <stdlib.h>

#define ADD(op, ...) graph->add(graph, op, SNUG_VALUES(__VA_ARGS__), SNUG_NO_ATTRS)

static snug_value cast(snug_graph *graph, snug_value x, snug_dtype dtype)
{
    if (snug_type_of(graph, x)->dtype == dtype)
        return x;
    return graph->add(graph, "cast", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("to", dtype)));
}

/* Only what is named a weight or a buffer is listed with the weights, and so probed. */
static snug_value add_state(snug_graph *graph, int32_t role, const char *stem, int32_t index, const snug_type *type)
{
    char name[32];
    snprintf(name, sizeof name, "%s %d", stem, index);
    return graph->state(graph,
                        &(snug_state_spec){.size = sizeof(snug_state_spec), .role = role, .name = name, .type = *type});
}

/* Whether the signature, such as "x, key? -> y", gives the input that name. */
static bool is_random_key(const snug_operator *op, int32_t index)
{
    const char *name = op->signature;
    for (; name && index > 0; index--)
        name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL;
    name = name ? name + strspn(name, " ") : "";
    return strcspn(name, "?, ") == strlen("key") && strncmp(name, "key", strlen("key")) == 0;
}

static snug_value add_input(snug_graph *graph, const staging *how, int32_t index)
{
    const snug_operator *op = how->node->op;
    snug_type type = how->node->inputs[index];
    if (type.dtype == SNUG_I64 && is_random_key(op, index))
        return graph->random_key(graph);
    if (type.dtype != SNUG_F32)
        return add_state(graph, SNUG_STATE_FIXED, "input", index, &type);
    int64_t axes[SNUG_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    const int32_t last = type.rank - 1;
    const bool swaps = how->transposed && type.rank >= 2;
    if (swaps) {
        axes[last] = last - 1;
        axes[last - 1] = last;
        type.shape[last] = type.shape[last - 1];
        type.shape[last - 1] = how->node->inputs[index].shape[last];
    }
    const bool narrows = op->precision != SNUG_PRECISION_FLOAT32 && !(op->float32_inputs >> index & 1U);
    const snug_value stored =
        cast(graph, add_state(graph, SNUG_STATE_WEIGHT, "input", index, &type), narrows ? how->dtype : SNUG_F32);
    return swaps ? graph->add(graph, "transpose", SNUG_VALUES(stored), SNUG_ATTRS(SNUG_INTS("axes", axes, type.rank)))
                 : stored;
}

static snug_value weighted_sum(snug_graph *graph, snug_value output, int32_t index)
{
    static const int64_t axes[SNUG_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    const snug_value wide = cast(graph, output, SNUG_F32);
    if (graph->status)
        return SNUG_NO_VALUE;
    const snug_type *type = snug_type_of(graph, wide);
    const snug_value terms = ADD("mul", wide, add_state(graph, SNUG_STATE_FIXED, "factors", index, type));
    return graph->add(graph, "sum", SNUG_VALUES(terms), SNUG_ATTRS(SNUG_INTS("axes", axes, type->rank)));
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)inputs;
    const staging *how = host->self;
    const example *node = how->node;
    snug_value values[MOST_INPUTS];
    for (int32_t i = 0; i < node->input_count; i++)
        values[i] = add_input(graph, how, i);
    char op[200];
    snprintf(op, sizeof op, "%s::%s@%d", node->domain, node->op->name, node->op->version);
    graph->set_name(graph, "example");
    const snug_value first = graph->add(graph, op, (snug_values){values, node->input_count},
                                        (snug_attrs){node->attributes, node->attribute_count});
    graph->set_name(graph, "loss");
    const snug_node *added = graph->value(graph, first)->producer;
    /* A weight of its own makes a training step of any example. */
    snug_value loss = add_state(graph, SNUG_STATE_WEIGHT, "offset", 0, &(snug_type){.dtype = SNUG_F32});
    for (int32_t k = 0; k < (added && how->all_outputs ? added->output_count : 1); k++) {
        const bool learns = k == 0 && (node->op->gradient || node->op->decompose);
        loss = ADD("add", loss, weighted_sum(graph, learns ? first : ADD("detach", first + k), k));
    }
    graph->output(graph, "loss", loss);
}

/* Indexes count down from their limit, and other integers are 0 or 1. Reals keep away from 0 and 1, where many
 * functions break. */
static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    const staging *how = host->self;
    const uint64_t seed = hash_bytes(0, chunk->name, (int64_t)strlen(chunk->name));
    const bool is_input = strncmp(chunk->name, "input ", strlen("input ")) == 0;
    const bool positive = is_input && how->node->positive;
    const int64_t limit = is_input ? how->node->limits[strtol(chunk->name + strlen("input "), NULL, 10)] : 0;
    for (int64_t i = 0; i < chunk->count; i++) {
        const uint32_t word = snug_random_word(seed, 0, 0, (uint64_t)(chunk->first + i));
        if (chunk->type.dtype == SNUG_F32)
            ((float *)chunk->data)[i] =
                (0.125F + 0.75F * snug_random_uniform(word)) * (positive || word & 1U ? 1.0F : -1.0F);
        else if (chunk->type.dtype == SNUG_I64)
            ((int64_t *)chunk->data)[i] = limit ? limit - 1 - (chunk->first + i) : word & 1U;
        else
            ((uint8_t *)chunk->data)[i] = word & 1U;
    }
    return SNUG_OK;
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input sample = {.name = "sample", .type = {SNUG_F32, 1, {SNUG_FREE_AXIS}}};
    out_info->input_count = 1;
    out_info->inputs = &sample;
}

snug_runtime *open_example(const staging *how)
{
    static const snug_model table = {sizeof table, describe, build, .initialize = initialize};
    static const snug_entry entry = {.size = sizeof entry, .kind = "model", .name = "example", .table = &table};
    doing("%s%s%s", describe_example(how->node), how->transposed ? ", transposed" : "",
          how->dtype == SNUG_F32 ? "" : ", in 16 bits");
    snug_runtime *runtime =
        open_runtime("{'model': 'example', 'data': {'train': 'synthetic'}, 'train': {'batch': 1, 'steps': 100}, "
                     "'checkpoint': 'none',"
                     " 'optimizer': {'use': 'sgd', 'lr': 0.0078125}, 'device': {'use': 'cpu', 'threads': 1},"
                     " 'kernels': ['reference'], 'rewrites': []}");
    must(runtime, snug_add_entry(runtime, &entry, (void *)how));
    return runtime;
}
