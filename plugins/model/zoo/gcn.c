/* A graph convolutional network (Kipf and Welling 2017) that classifies nodes, laid out and initialised as PyTorch
 * Geometric's GCN. Each sample is a graph, and the batch is treated as their union. */
#include "zoo.h"

#include <math.h>

#define TYPICAL_NODES 32
#define TYPICAL_EDGES 128

typedef struct adjacency {
    snug_value source, target;           /* [edges], numbered across the batch */
    snug_value edge_weight, loop_weight; /* [edges, 1] and [nodes, 1] */
    int64_t nodes;
} adjacency;

static int32_t describe(const zoo_config *config, snug_model_input *out_inputs)
{
    const snug_type edges = {SNUG_I64, 3, {SNUG_FREE_AXIS, 2, SNUG_FREE_AXIS}};
    out_inputs[0] =
        (snug_model_input){"x", FLOATS(SNUG_FREE_AXIS, SNUG_FREE_AXIS, config->inputs), {0, TYPICAL_NODES}, 0};
    out_inputs[1] = (snug_model_input){"edge_index", edges, {0, 0, TYPICAL_EDGES}, 0};
    return 2;
}

/* 0, step, 2 * step and so on. */
static snug_value multiples(snug_graph *graph, int64_t count, int64_t step)
{
    int64_t *items = graph->allocate(graph, count * (int64_t)sizeof *items);
    if (!items)
        return SNUG_NO_VALUE;
    for (int64_t i = 0; i < count; i++)
        items[i] = i * step;
    return graph->constant(graph, &(snug_type){SNUG_I64, 1, {count}}, items);
}

static snug_value sum_into_targets(snug_graph *graph, const adjacency *edges, snug_value messages)
{
    return graph->add(graph, "index_add", SNUG_VALUES(messages, edges->target),
                      SNUG_ATTRS(SNUG_INT("axis", 0), SNUG_INT("size", edges->nodes)));
}

/* Every node gets one loop, so loops among the edges are dropped, and can serve as padding. */
static adjacency normalize(module at, snug_value x, snug_value edge_index)
{
    snug_graph *graph = inside(at);
    const int64_t samples = length_of(at, x, 0), nodes = length_of(at, x, 1);
    const int64_t count = samples * length_of(at, edge_index, 2);
    /* The look-up changes no number, but refuses one that would reach into another sample's graph. */
    const snug_value local = embed(at, multiples(graph, nodes, 1), edge_index, -1);
    const snug_value first = emit_reshape(graph, multiples(graph, samples, nodes), AXES(samples, 1, 1));
    const snug_value ends = emit_binary(graph, "add", local, first);

    adjacency edges = {.nodes = samples * nodes};
    edges.source = emit_reshape(graph, emit_narrow(graph, ends, 1, 0, 1), AXES(count));
    edges.target = emit_reshape(graph, emit_narrow(graph, ends, 1, 1, 1), AXES(count));
    const snug_value real = emit_unary(graph, "not", emit_binary(graph, "equal", edges.source, edges.target));
    const snug_value weight = emit_reshape(graph, emit_cast(graph, real, SNUG_F32), AXES(count, 1));
    const snug_value degree = emit_with_scalar(graph, "add", sum_into_targets(graph, &edges, weight), 1);
    const snug_value share = emit_unary(graph, "rsqrt", degree);
    const snug_value sent = emit_binary(graph, "mul", weight, embed(at, share, edges.source, -1));
    edges.edge_weight = emit_binary(graph, "mul", sent, embed(at, share, edges.target, -1));
    edges.loop_weight = emit_unary(graph, "reciprocal", degree);
    return edges;
}

/* From [samples, nodes, any] to [samples, nodes, features]. */
static snug_value propagate(module at, snug_value x, const adjacency *edges, int64_t features)
{
    const module lin = child(at, "lin");
    const int64_t fan_in = length_of(at, x, 2);
    const snug_value bias = parameter(at, "bias", FLOATS(features), CONSTANT(0));
    const snug_value weight =
        parameter(lin, "weight", FLOATS(features, fan_in), UNIFORM(sqrt(6.0 / (double)(fan_in + features))));
    snug_value y = project(lin, x, weight, SNUG_NO_VALUE);

    snug_graph *graph = inside(at);
    y = emit_reshape(graph, y, AXES(edges->nodes, features));
    const snug_value messages = emit_binary(graph, "mul", embed(at, y, edges->source, -1), edges->edge_weight);
    const snug_value received = sum_into_targets(graph, edges, messages);
    y = emit_binary(graph, "add", received, emit_binary(graph, "mul", y, edges->loop_weight));
    y = emit_binary(graph, "add", y, bias);
    return emit_reshape(graph, y, AXES(length_of(at, x, 0), length_of(at, x, 1), features));
}

static snug_value build(module root, const zoo_config *config, const snug_value *inputs)
{
    const adjacency edges = normalize(child(root, "adjacency"), inputs[0], inputs[1]);
    snug_value x = inputs[0];
    const int last = (int)config->layers - 1;
    for (int i = 0; i < last; i++) {
        const module conv = child(root, "convs.%d", i);
        x = relu(child(conv, "relu"), propagate(conv, x, &edges, config->width));
        x = dropout(child(conv, "dropout"), x, config->dropout);
    }
    return propagate(child(head(root, "convs"), "%d", last), x, &edges, config->num_classes);
}

const zoo_model zoo_gcn = {
    .name = "gcn",
    .options = "layers, width, inputs, dropout",
    .defaults = {.num_classes = 10, .layers = 2, .width = 64, .inputs = 16},
    .describe = describe,
    .build = build,
};
