/* The TorchScript exporter traces a model by running it. In training mode that moves every batch norm's running
 * statistics towards the example's, and the file holds the moved ones. They cannot be worked back in general, but a
 * batch norm that has never trained is known by its weight and bias, and its statistics were 0 and 1. */
#include "step.h"

#include <math.h>

enum { SCALE = 1, BIAS, MEAN, VARIANCE };

static onnx_tensor *state_input(const onnx_node *node, int32_t index)
{
    onnx_tensor *tensor = index < node->inputs.count && node->inputs.at[index] ? node->inputs.at[index]->tensor : NULL;
    const int32_t role = index < MEAN ? SNUG_STATE_WEIGHT : SNUG_STATE_BUFFER;
    return tensor && tensor->role == role && tensor->type.dtype == SNUG_F32 ? tensor : NULL;
}

static bool was_traced_in_training(const onnx_node *node)
{
    return node->live && is_operator(node, "BatchNormalization") && node->outputs.count > 1 &&
           state_input(node, SCALE) && state_input(node, BIAS) && state_input(node, MEAN) &&
           state_input(node, VARIANCE);
}

static bool all_within(onnx_model *model, onnx_tensor *tensor, double low, double high)
{
    enum { RUN = 256 };
    const int64_t count = snug_type_elements(&tensor->type);
    float run[RUN];
    for (int64_t i = 0; i < count; i++) {
        if (i % RUN == 0 && read_tensor(model, tensor, i, count - i < RUN ? count - i : RUN, run))
            return false;
        if (!(run[i % RUN] >= low && run[i % RUN] <= high))
            return false;
    }
    return true;
}

static bool is_fresh(onnx_model *model, const onnx_node *node)
{
    onnx_tensor *scale = state_input(node, SCALE), *variance = state_input(node, VARIANCE);
    const onnx_attribute *momentum = find_attribute(&node->attributes, "momentum");
    /* What the trace left of a variance of 1, less rounding. */
    const double least = pow(momentum && momentum->float_count ? momentum->floats[0] : 0.9, variance->updates) - 1e-6;
    return (all_within(model, scale, 1, 1) || all_within(model, scale, 0, 0)) &&
           all_within(model, state_input(node, BIAS), 0, 0) && all_within(model, variance, least, INFINITY);
}

void restore_fresh_statistics(onnx_model *model)
{
    const onnx_graph *graph = &model->graph;
    if (!model->from_pytorch || model->has_marks)
        return;
    for (int32_t i = 0; i < graph->node_count; i++)
        if (was_traced_in_training(&graph->nodes[i]))
            state_input(&graph->nodes[i], VARIANCE)->updates++;

    int restored = 0;
    for (int32_t i = 0; i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        if (!was_traced_in_training(node) || !is_fresh(model, node))
            continue;
        state_input(node, MEAN)->refilled = state_input(node, VARIANCE)->refilled = true;
        state_input(node, VARIANCE)->fill = 1;
        restored++;
    }
    if (restored)
        model->host->log(model->host, SNUG_LOG_NOTE,
                         "%s: the exporter's trace moved the running statistics of untrained batch norms, so they "
                         "start at 0 and 1 again (%d in all)",
                         model->path, restored);
}
