/* An export shows a model in one mode. This finds out which, and names what a plain one cannot tell of the other. */
#include "../step.h"
#include "calls.h"

bool norm_was_training(const onnx_node *node)
{
    const onnx_attribute *mode = find_attribute(&node->attributes, "training_mode");
    if (call_is(node, "aten._native_batch_norm_legit"))
        return !call_is(node, "aten._native_batch_norm_legit_no_training");
    return node->outputs.count > 1 || (mode && mode->int_count && mode->ints[0]);
}

static bool dropout_was_training(onnx_model *model, const onnx_node *node)
{
    int64_t mode = 0;
    return node->inputs.count > 2 && stored_integer(model, node->inputs.at[2], &mode) && mode;
}

/* Coin tosses with a fixed chance are stochastic depth or channel dropout, which evaluation turns off. */
static bool is_noise(const onnx_node *node, const onnx_node *end)
{
    if (!is_operator(node, "RandomUniformLike"))
        return node->translator && strncmp(node->op_type, "Random", 6) == 0;
    for (const onnx_node *next = node + 1; next < end && next < node + 8; next++)
        if (is_operator(next, "Less") && next->inputs.count && next->inputs.at[0] &&
            next->inputs.at[0]->producer == node)
            return false;
    return true;
}

static const char *stacked_recurrent_weight(const onnx_model *model)
{
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next)
        if (tensor->role == SNUG_STATE_WEIGHT && strstr(tensor->state_name, "weight_ih_l1"))
            return tensor->state_name;
    return NULL;
}

void find_mode(onnx_model *model)
{
    const onnx_node *const nodes = model->graph.nodes, *noise = NULL, *idle_dropout = NULL, *norm = NULL;
    for (int32_t i = 0; i < model->graph.node_count; i++) {
        const onnx_node *node = &nodes[i];
        if (!node->live)
            continue;
        if (is_operator(node, "BatchNormalization"))
            model->exported_in_training |= norm_was_training(norm = node);
        else if (is_operator(node, "Dropout"))
            model->exported_in_training |= dropout_was_training(model, node);
        else if (!noise && is_noise(node, nodes + model->graph.node_count))
            noise = node;
        else if (!idle_dropout && node->in_dropout && is_operator(node, "Identity"))
            idle_dropout = node;
    }
    model->exported_in_training |= model->exact;
    if (!model->from_pytorch || model->exact || model->status)
        return;

    snug_host *host = model->host;
    const char *stacked = model->knows_recurrent_dropout ? NULL : stacked_recurrent_weight(model);
    if (idle_dropout && !model->exported_in_training)
        host->log(host, SNUG_LOG_WARNING,
                  "%s: the dropout %s does nothing, as its rate is 0 or it was exported in evaluation mode. " RECIPE,
                  model->path, idle_dropout->module ? idle_dropout->module : idle_dropout->name);
    else if (norm && !model->exported_in_training)
        host->log(host, SNUG_LOG_WARNING,
                  "%s was exported in evaluation mode. Batch norm trains all the same, unless it is frozen, but any "
                  "dropout is lost. " RECIPE,
                  model->path);
    if (stacked)
        host->log(host, SNUG_LOG_WARNING,
                  "%s does not record whether there is dropout between the recurrent layers of %s, and trains with "
                  "none. " RECIPE,
                  model->path, stacked);
    if (noise)
        host->log(
            host, SNUG_LOG_WARNING,
            "%s: the random noise of node %s (%s, from randn_like or its kin) stays on in evaluation, as the file "
            "does not record whether it stood under `if self.training`. " RECIPE,
            model->path, noise->name, noise->op_type);
}
