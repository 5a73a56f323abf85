/* A causal model that computes its own loss may shift the labels itself, as those of Hugging Face do. */
#include "step.h"

/* Whether the model's input `labels` reaches this name with each token in its place. */
static bool is_labels(const symbol *name)
{
    for (int steps = 0; name && name->producer && steps < ONNX_MAX_NESTING; steps++) {
        const onnx_node *node = name->producer;
        const bool keeps = is_operator(node, "Identity") || is_operator(node, "Cast") || is_operator(node, "Pad") ||
                           is_operator(node, "Slice") || is_operator(node, "Concat") || is_operator(node, "Reshape");
        name = !node->inputs.count                                     ? NULL
               : is_operator(node, "Where") && node->inputs.count == 3 ? node->inputs.at[2]
               : keeps                                                 ? node->inputs.at[0]
                                                                       : NULL;
    }
    return name && !name->tensor && strcmp(name->text, "labels") == 0;
}

void find_label_shift(onnx_model *model)
{
    for (int32_t i = 0; i < model->graph.node_count; i++) {
        const onnx_node *node = &model->graph.nodes[i];
        int64_t start = 0;
        model->shifts_labels |= node->live && is_operator(node, "Slice") && node->inputs.count > 1 &&
                                is_labels(node->inputs.at[0]) && stored_integer(model, node->inputs.at[1], &start) &&
                                start == 1;
    }
}
