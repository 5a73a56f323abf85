/* Checks that each name is defined before it is read, finds each node's operator, and works out what every name is
 * used for. */
#include "step.h"

static void check_graph(onnx_model *model, onnx_graph *graph, int32_t depth);
static void mark_graph(onnx_model *model, onnx_graph *graph);

static void define(onnx_model *model, symbol *name, int32_t depth)
{
    if (name && name->definitions++ && depth == 0)
        model_fail(model, "%s is defined twice", name->text);
}

static void forget(const symbols *names)
{
    for (int32_t i = 0; i < names->count; i++)
        if (names->at[i])
            names->at[i]->definitions--;
}

static void check_function(onnx_model *model, const onnx_node *call, int32_t depth)
{
    onnx_function *function = call->function;
    if (function->progress == FUNCTION_OPEN)
        model_fail(model, "node %s: function %s calls itself, in a cycle", call->name, function->name);
    if (function->progress != FUNCTION_UNSEEN)
        return;
    function->progress = FUNCTION_OPEN;
    check_graph(model, &function->body, depth + 1);
    if (!model->status)
        mark_graph(model, &function->body);
    function->progress = FUNCTION_DONE;
}

static void check_node(onnx_model *model, onnx_node *node, int32_t depth)
{
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const symbol *name = node->inputs.at[i];
        if (name && !name->definitions)
            model_fail(model, "node %s (%s) reads %s%s", node->name, node->op_type, name->text,
                       name->computed ? " before it is computed: the graph has a cycle, or its nodes are out of order"
                                      : ", which nothing defines");
    }
    const symbol *key = model_lookup(model, 0, function_key(node->domain, node->op_type, node->overload).text);
    node->translator = *node->domain ? NULL : find_translator(node->op_type);
    if (!node->translator && key && key->function) {
        node->function = key->function;
        check_function(model, node, depth);
    }
    for (int32_t i = 0; i < node->attributes.count; i++) {
        const onnx_attribute *attribute = &node->attributes.at[i];
        if (attribute->graph)
            check_graph(model, attribute->graph, depth + 1);
        if (attribute->tensor && node->outputs.count && is_operator(node, "Constant"))
            attribute->tensor->name = node->outputs.at[0];
    }
    for (int32_t i = 0; i < node->outputs.count; i++) {
        define(model, node->outputs.at[i], depth);
        if (node->outputs.at[i])
            node->outputs.at[i]->producer = node;
    }
}

static void check_graph(onnx_model *model, onnx_graph *graph, int32_t depth)
{
    if (depth > ONNX_MAX_NESTING)
        model_fail(model, "its functions and subgraphs nest deeper than the limit of %d", ONNX_MAX_NESTING);
    if (model->status)
        return;
    for (int32_t i = 0; i < graph->initializer_count; i++)
        define(model, graph->initializers[i]->name, depth);
    for (int32_t i = 0; i < graph->inputs.count; i++)
        if (depth || !graph->inputs.at[i]->tensor) /* an initializer may be listed as an input too */
            define(model, graph->inputs.at[i], depth);
    for (int32_t i = 0; i < graph->node_count && !model->status; i++)
        check_node(model, &graph->nodes[i], depth);
    for (int32_t i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i] && !graph->outputs.at[i]->definitions)
            model_fail(model, "nothing defines the output %s", graph->outputs.at[i]->text);

    for (int32_t i = 0; i < graph->initializer_count; i++)
        graph->initializers[i]->name->definitions--;
    forget(&graph->inputs);
    for (int32_t i = 0; i < graph->node_count; i++)
        forget(&graph->nodes[i].outputs);
}

static bool has_bit(uint32_t mask, int32_t bit)
{
    return bit < 32 && (mask >> bit & 1U);
}

static bool passes_gradient(const onnx_node *node, int32_t index)
{
    static const char *const blocking[] = {"Equal",  "Less",   "LessOrEqual", "Greater", "GreaterOrEqual",
                                           "ArgMax", "ArgMin", "IsInf",       "IsNaN"};
    for (size_t i = 0; i < sizeof blocking / sizeof *blocking; i++)
        if (is_operator(node, blocking[i]))
            return false;
    const onnx_attribute *to = is_operator(node, "Cast") ? find_attribute(&node->attributes, "to") : NULL;
    const bool is_loss = is_operator(node, "NegativeLogLikelihoodLoss") || is_operator(node, "SoftmaxCrossEntropyLoss");
    return !has_bit(node->detached, index) && !(is_loss && index > 0) &&
           !(to && to->int_count && dtype_of_element(to->ints[0]) != SNUG_F32);
}

/* Whether input 1 is the mean or the deviation in (x - mean) / deviation, for an input x of the model. */
static bool scales_input(const onnx_node *node)
{
    if (!is_operator(node, "Sub") && !is_operator(node, "Div"))
        return false;
    const symbol *x = node->inputs.at[0];
    if (x && x->producer && is_operator(x->producer, "Sub") && x->producer->inputs.count)
        x = x->producer->inputs.at[0];
    return x && !x->computed && !x->tensor && x->scope == 0;
}

/* What a node, whose outputs are used as `passed` says, does with one of its inputs. */
static uint8_t use_of_input(const onnx_node *node, int32_t index, uint8_t passed)
{
    const uint8_t gradient = passes_gradient(node, index) ? passed & USE_GRADIENT : 0;
    const uint8_t plain = USE_LIVE | USE_DATA | (passed & USE_CONSTANT) | gradient;
    if (node->function) {
        const symbols *formal = &node->function->body.inputs;
        return index < formal->count && formal->at[index] ? formal->at[index]->uses | (passed & USE_CONSTANT) : plain;
    }
    const translator *op = node->translator;
    if (!op)
        return plain;
    if (is_operator(node, "Identity"))
        return (passed & ~USE_GRADIENT) | gradient;
    if (is_operator(node, "BatchNormalization") && index >= 3)
        return USE_LIVE | USE_STATISTIC;
    if (has_bit(op->type_inputs, index))
        return USE_LIVE;
    return plain | (has_bit(op->constant_inputs, index) ? USE_CONSTANT : 0) |
           (has_bit(op->weight_inputs, index) ? USE_PROJECTION : 0) |
           (index == 1 && scales_input(node) ? USE_SCALING : 0);
}

static void mark_node(onnx_model *model, onnx_node *node)
{
    uint8_t passed = 0;
    for (int32_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.at[i])
            passed |= node->outputs.at[i]->uses;
    if (!passed)
        return;
    node->live = true;
    if (!node->translator && !node->function)
        MODEL_APPEND(model, model->foreign, model->foreign_count, node);
    for (int32_t i = 0; i < node->attributes.count; i++) {
        onnx_graph *body = node->attributes.at[i].graph;
        if (!body)
            continue;
        for (int32_t k = 0; k < body->outputs.count; k++)
            body->outputs.at[k]->uses |= k == 0 && is_operator(node, "Loop") ? USE_CONSTANT : passed & USE_CONSTANT;
        mark_graph(model, body);
    }
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (node->inputs.at[i])
            node->inputs.at[i]->uses |= use_of_input(node, i, passed);
}

static void mark_graph(onnx_model *model, onnx_graph *graph)
{
    for (int32_t i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i])
            graph->outputs.at[i]->uses |= USE_LIVE | USE_DATA | USE_GRADIENT;
    for (int32_t i = graph->node_count - 1; i >= 0; i--)
        mark_node(model, &graph->nodes[i]);
}

void mark_uses(onnx_model *model)
{
    mark_graph(model, &model->graph);
}

bool stored_integer(onnx_model *model, const symbol *name, int64_t *out_value)
{
    static const char *const passing[] = {"Cast", "Reshape", "Unsqueeze", "Identity"};
    for (int steps = 0; name && name->producer && name->producer->inputs.count && steps < ONNX_MAX_NESTING; steps++) {
        bool passes = false;
        for (size_t i = 0; i < sizeof passing / sizeof *passing; i++)
            passes |= is_operator(name->producer, passing[i]);
        name = passes ? name->producer->inputs.at[0] : NULL;
    }
    const onnx_node *node = name ? name->producer : NULL;
    const onnx_attribute *value =
        node && is_operator(node, "Constant") && node->attributes.count ? node->attributes.at : NULL;
    if (value && value->int_count)
        return *out_value = value->ints[0], true;
    onnx_tensor *tensor = value ? value->tensor : name ? name->tensor : NULL;
    const snug_dtype dtype = tensor && snug_type_elements(&tensor->type) ? tensor->type.dtype : 0;
    union {
        int64_t wide;
        int32_t narrow;
        uint8_t byte;
    } first;
    if (!dtype || dtype == SNUG_F32 || read_tensor(model, tensor, 0, 1, &first))
        return false;
    *out_value = dtype == SNUG_I64 ? first.wide : dtype == SNUG_I32 ? first.narrow : first.byte;
    return true;
}

void check_model(onnx_model *model)
{
    check_graph(model, &model->graph, 0);
    for (onnx_tensor *tensor = model->tensors; tensor && !model->status; tensor = tensor->next)
        check_tensor(model, tensor);
    const int64_t opset = opset_version(&model->opsets, "");
    if (opset > ONNX_NEWEST_OPSET)
        model_fail(model,
                   "it has opset %d, whose operators may mean something else than in %d, the newest that Snug knows. "
                   "Export it at that opset, or convert it with onnx.version_converter",
                   (int)opset, ONNX_NEWEST_OPSET);
}
