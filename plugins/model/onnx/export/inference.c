/* Chooses what a file for inference keeps: the nodes that evaluation runs, and what they read. */
#include "export.h"

#include "../step.h"

static void need_inputs(const onnx_node *node, int32_t count);

static void need_within(const symbols *names)
{
    for (int32_t i = 0; i < names->count; i++)
        if (names->at[i])
            names->at[i]->exported = names->at[i]->in_subgraph = true;
}

static void need_graph(const onnx_graph *graph)
{
    need_within(&graph->outputs);
    for (int32_t i = 0; i < graph->node_count; i++) {
        need_within(&graph->nodes[i].inputs);
        need_inputs(&graph->nodes[i], 0);
    }
}

static void need_inputs(const onnx_node *node, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (node->inputs.at[i])
            node->inputs.at[i]->exported = true;
    for (int32_t i = 0; i < node->attributes.count; i++)
        if (node->attributes.at[i].graph)
            need_graph(node->attributes.at[i].graph);
}

bool is_exported_output(const onnx_model *model, const symbol *name)
{
    bool is_own = false;
    for (int32_t i = 0; i < model->outputs.count; i++)
        is_own |= model->outputs.at[i] == name;
    return is_own && (model->outputs.count == 1 || strcmp(name->text, "loss") != 0);
}

bool is_exported_node(const onnx_node *node)
{
    for (int32_t i = 0; i < node->outputs.count; i++) {
        const symbol *name = node->outputs.at[i];
        if (name && name->exported && !name->tensor)
            return true;
    }
    return false;
}

bool becomes_fixed_norm(const onnx_model *model, const onnx_node *node)
{
    const symbol *mean = is_operator(node, "BatchNormalization") && node->inputs.count > 3 ? node->inputs.at[3] : NULL;
    return mean && (!model->from_pytorch || (mean->tensor && mean->tensor->role));
}

int32_t exported_inputs(const onnx_model *model, const onnx_node *node)
{
    const bool turns_off = is_operator(node, "Dropout") && !model->has_evaluation_graph;
    return turns_off && node->inputs.count > 1 ? 1 : node->inputs.count;
}

/* Where Snug computes what PyTorch meant, another program would compute what the file says. */
static bool is_mended(const onnx_model *model, const onnx_node *node)
{
    const bool tosses = is_operator(node, "Bernoulli") || is_operator(node, "RandomUniformLike");
    const bool unshuffles = is_operator(node, "SpaceToDepth") && !find_attribute(&node->attributes, "mode");
    return node->accumulates || (model->from_pytorch && (unshuffles || (tosses && !model->exact)));
}

static bool trains_within(const onnx_graph *graph)
{
    for (const onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if ((is_operator(node, "Dropout") && node->inputs.count > 2) ||
            (is_operator(node, "BatchNormalization") && node->outputs.count > 1))
            return true;
    }
    return false;
}

void choose_exported(onnx_model *model)
{
    for (int32_t i = 0; i < model->outputs.count; i++) {
        symbol *name = model->outputs.at[i];
        if (is_exported_output(model, name))
            (name->in_evaluation ? name->in_evaluation : name)->exported = true;
    }
    for (int32_t i = model->graph.node_count - 1; i >= 0; i--) {
        const onnx_node *node = &model->graph.nodes[i];
        if (!is_exported_node(node))
            continue;
        need_inputs(node, exported_inputs(model, node));
        bool faithful = !is_mended(model, node) && !(node->function && trains_within(&node->function->body));
        for (int32_t k = 0; k < node->attributes.count; k++)
            faithful &= !node->attributes.at[k].graph || !trains_within(node->attributes.at[k].graph);
        if (!faithful)
            model_fail(model, "other programs would not evaluate node %s (%s) as Snug does. " RECIPE, node->name,
                       node->op_type);
    }
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next)
        if (tensor->location && !tensor->is_initializer && tensor->role != SNUG_STATE_WEIGHT)
            model_fail(model, "a node's own tensor lies in %s, which an export cannot take along", tensor->location);
}
