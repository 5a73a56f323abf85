/* Undoes what PyTorch's exporters did to a model, where the file still shows it. By default they merge tensors whose
 * values are equal, drop every `detach`, and leave out the dropout between recurrent layers. */
#include "../step.h"
#include "calls.h"

#include <snug/names.h>
#include <stdlib.h>

enum { MOST_OPERANDS = 32 };

/* The nodes that one call became. */
typedef struct call {
    onnx_model *model;
    onnx_node *nodes;
    int32_t count;
} call;

/* A tensor that the call took. */
typedef struct argument {
    symbol *name; /* NULL if the file has nothing of that name */
    bool detached;
} argument;

/* Where a node of the call reads what the call did not compute. */
typedef struct operand {
    onnx_node *node;
    int32_t index;
} operand;

static symbol *symbol_of(operand at)
{
    return at.node->inputs.at[at.index];
}

static bool is_marked_tensor(const symbol *name)
{
    return name && name->tensor && name->mark;
}

static bool is_missing_state(argument given)
{
    return given.name && given.name->mark && !given.name->tensor && !given.name->rearranged;
}

static void copy_initializer(onnx_model *model, onnx_tensor *original, symbol *name)
{
    onnx_tensor *copy = model_allocate(model, sizeof *copy);
    if (!copy)
        return;
    *copy = *original;
    copy->name = name;
    name->tensor = original->next = copy;
    MODEL_APPEND(model, model->graph.initializers, model->graph.initializer_count, copy);
}

static argument read_argument(const onnx_model *model, const char *text)
{
    const symbol *placeholder = model_lookup(model, PLACEHOLDER_SCOPE, text);
    if (placeholder)
        return (argument){placeholder->stands_for, false};
    symbol *name = model_lookup(model, 0, text);
    return name && (name->computed || name->tensor) ? (argument){name, false}
                                                    : (argument){NULL, strncmp(text, "detach", 6) == 0};
}

/* Lengths reach a call as tensors too, but its nodes seldom read them directly. */
static int32_t list_arguments(const call *c, argument *out)
{
    int32_t count = 0;
    const char *rest = call_argument(c->nodes, 0);
    for (short_text text; count < MOST_OPERANDS && *(text = call_next_tensor(&rest)).text;)
        if (strncmp(text.text, "sym_size", 8) != 0)
            out[count++] = read_argument(c->model, text.text);
    return count;
}

static bool computes(const call *c, const symbol *name)
{
    return name->producer && (name->producer->call == c->nodes->call || !name->producer->inputs.count);
}

static int32_t list_operands(const call *c, operand *out)
{
    int32_t count = 0;
    for (onnx_node *node = c->nodes; node < c->nodes + c->count; node++)
        for (int32_t i = 0; i < node->inputs.count && i < MOST_OPERANDS && count < MOST_OPERANDS; i++)
            if (node->inputs.at[i] && !computes(c, node->inputs.at[i]))
                out[count++] = (operand){node, i};
    return count;
}

static void restore(onnx_model *model, argument given, operand at)
{
    symbol *read = symbol_of(at);
    if (given.detached)
        at.node->detached |= INPUT(at.index);
    if (!given.name || !given.name->mark || given.name->rearranged || !is_marked_tensor(read))
        return;
    if (!given.name->tensor) {
        copy_initializer(model, read->tensor, given.name);
        if (given.name->tensor && !read->tensor->merged_with)
            given.name->tensor->merged_with = read;
    }
    at.node->inputs.at[at.index] = given.name;
}

/* Whether the operands are the arguments in order, as far as the file names them. */
static bool line_up(const argument *arguments, const operand *operands, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        const symbol *given = arguments[i].name, *read = symbol_of(operands[i]);
        if (given && given != read && !(given->mark && is_marked_tensor(read)))
            return false;
        for (int32_t k = 0; given && given != read && k < count; k++)
            if (symbol_of(operands[k]) == given && arguments[k].name != given)
                return false;
    }
    return true;
}

/* Leaves the arguments that no node reads, and the operands that are no argument and no plain constant. */
static void drop_matches(argument *arguments, int32_t *argument_count, operand *operands, int32_t *operand_count)
{
    bool read[MOST_OPERANDS] = {0};
    int32_t kept = 0;
    for (int32_t k = 0; k < *operand_count; k++) {
        const symbol *name = symbol_of(operands[k]);
        bool matched = name->tensor && !name->mark;
        for (int32_t i = 0; i < *argument_count; i++)
            if (arguments[i].name == name)
                matched = read[i] = true;
        if (!matched)
            operands[kept++] = operands[k];
    }
    *operand_count = kept;
    kept = 0;
    for (int32_t i = 0; i < *argument_count; i++)
        if (!read[i] && !(arguments[i].name && arguments[i].name->rearranged))
            arguments[kept++] = arguments[i];
    *argument_count = kept;
}

/* A constant of the exporter's own, such as group norm's ones, may have been merged into a parameter. */
static void part_constant(onnx_model *model, operand at)
{
    const symbol *read = symbol_of(at);
    symbol *own = model_intern(model, 0, format_text("constant #%d.%d", at.node->number, at.index).text);
    if (!own || own->tensor || own->computed)
        return;
    own->mark = MARK_CONSTANT;
    copy_initializer(model, read->tensor, own);
    at.node->inputs.at[at.index] = own;
}

static void restore_leftovers(const call *c, const argument *arguments, int32_t argument_count, const operand *operands,
                              int32_t operand_count)
{
    int32_t states = 0, tensors = 0;
    for (int32_t k = 0; k < operand_count; k++)
        tensors += is_marked_tensor(symbol_of(operands[k]));
    for (int32_t i = 0; i < argument_count; i++) {
        states += is_missing_state(arguments[i]);
        if (argument_count == operand_count)
            restore(c->model, arguments[i], operands[i]);
        else if (arguments[i].detached && operand_count && !c->model->lost_detach)
            c->model->lost_detach = c->nodes->name;
    }
    for (int32_t k = 0, i = 0; k < operand_count && argument_count != operand_count; k++) {
        if (!is_marked_tensor(symbol_of(operands[k])))
            continue;
        while (states == tensors && !is_missing_state(arguments[i]) && i < argument_count - 1)
            i++;
        if (argument_count == 0 && symbol_of(operands[k])->mark == MARK_PARAMETER)
            part_constant(c->model, operands[k]);
        else if (states == tensors && i < argument_count)
            restore(c->model, arguments[i++], operands[k]);
    }
}

static void restore_arguments(const call *c)
{
    argument arguments[MOST_OPERANDS];
    operand operands[MOST_OPERANDS];
    int32_t argument_count = list_arguments(c, arguments), operand_count = list_operands(c, operands);
    if (argument_count == MOST_OPERANDS || operand_count == MOST_OPERANDS)
        return;
    if (argument_count == operand_count && line_up(arguments, operands, argument_count)) {
        for (int32_t i = 0; i < argument_count; i++)
            restore(c->model, arguments[i], operands[i]);
        return;
    }
    drop_matches(arguments, &argument_count, operands, &operand_count);
    restore_leftovers(c, arguments, argument_count, operands, operand_count);
}

static bool is_recurrent(const onnx_node *node)
{
    return strcmp(node->op_type, "LSTM") == 0 || strcmp(node->op_type, "GRU") == 0 || strcmp(node->op_type, "RNN") == 0;
}

/* The weights of a linear or recurrent layer may be stored transposed or reordered, and train no differently so. */
static void accept_rearranged(const call *c, const onnx_node *node)
{
    const bool linear = call_is(node, "aten.linear.") && strcmp(node->op_type, "MatMul") == 0;
    symbol *stored = node->inputs.count > 1 ? node->inputs.at[1] : NULL;
    if (!(linear || is_recurrent(node)) || !stored || !stored->tensor || stored->mark)
        return;
    const char *rest = call_argument(node, linear ? 1 : 2);
    bool first = true;
    for (short_text text; (first || !linear) && *(text = call_next_tensor(&rest)).text; first = false) {
        symbol *name = read_argument(c->model, text.text).name;
        if (!name || name->mark != MARK_PARAMETER || (first && stored->stands_for && stored->stands_for != name))
            return;
        stored->stands_for = first ? name : stored->stands_for;
        name->rearranged = !name->tensor;
        name->folded = true;
    }
    for (int32_t i = 1; i < 4 && i < node->inputs.count && !first; i++)
        if (node->inputs.at[i])
            node->inputs.at[i]->holds_parameter = true;
}

/* (input, state, weights, has_biases, layers, dropout, train, ...) */
static void restore_recurrent_dropout(const call *c)
{
    int32_t layer = 0;
    for (onnx_node *node = c->nodes; node < c->nodes + c->count; node++) {
        const char *rate = is_recurrent(node) && layer++ ? call_argument(node, 5) : NULL;
        if (rate)
            node->dropout = strtod(rate, NULL);
        c->model->knows_recurrent_dropout |= rate != NULL;
    }
}

static void repair_call(const call *c)
{
    for (onnx_node *node = c->nodes; node < c->nodes + c->count; node++) {
        if (call_is(node, "aten.detach") && strcmp(node->op_type, "Identity") == 0)
            node->detached = INPUT(0);
        accept_rearranged(c, node);
    }
    restore_recurrent_dropout(c);
    if (!c->model->signature)
        return;
    if (c->model->optimized)
        restore_arguments(c);
    const char *rest = call_argument(c->nodes, 0);
    for (short_text text; *(text = call_next_tensor(&rest)).text;) {
        const argument given = read_argument(c->model, text.text);
        if (is_missing_state(given))
            given.name->folded = true;
    }
}

/* The TorchScript exporter keeps one of the equal tensors, and gives it the others' names with Identity nodes. */
static void separate_alias(onnx_model *model, onnx_node *node)
{
    if (node->inputs.count != 1 || node->outputs.count != 1 || !node->inputs.at[0] || !node->outputs.at[0])
        return;
    onnx_tensor *original = node->inputs.at[0]->tensor;
    if (!original || original->type.dtype != SNUG_F32 || node->outputs.at[0]->text[0] == '/')
        return;
    copy_initializer(model, original, node->outputs.at[0]);
    node->outputs.count = 0;
}

/* Even with no record of the call, a parameter cannot be a batch norm's running mean or variance. */
static void separate_statistics(onnx_model *model, onnx_node *node)
{
    for (int32_t i = 3; i < 5 && i < node->inputs.count; i++) {
        symbol **name = &node->inputs.at[i];
        if (!*name || (*name)->mark != MARK_PARAMETER || !(*name)->tensor)
            continue;
        const short_text text =
            format_text("%s.running_%s", node->module ? node->module : node->name, i == 3 ? "mean" : "var");
        symbol *own = model_intern(model, 0, text.text);
        if (own && !own->tensor)
            copy_initializer(model, (*name)->tensor, own);
        *name = own;
    }
}

/* Before opset 16, x.scatter_add(...) is written as x + zeros.scatter(...), which keeps one update to each place. */
static bool is_scatter_add(const onnx_node *node, const onnx_node *end)
{
    const onnx_node *next = node + 1;
    while (next < end && strcmp(node->op_type, "ScatterElements") == 0 && strcmp(next->op_type, "Constant") == 0)
        next++;
    const onnx_node *zeros = node->inputs.count && node->inputs.at[0] ? node->inputs.at[0]->producer : NULL;
    return strcmp(node->op_type, "ScatterElements") == 0 && zeros && strncmp(zeros->op_type, "Constant", 8) == 0 &&
           next < end && strcmp(next->op_type, "Add") == 0 && next->inputs.count == 2 && node->outputs.count == 1 &&
           next->inputs.at[1] == node->outputs.at[0];
}

static void find_folded(onnx_model *model)
{
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next)
        for (int32_t i = 0; i < tensor->sources.count; i++)
            if (tensor->sources.at[i]->mark == MARK_PARAMETER)
                tensor->sources.at[i]->folded = tensor->name->holds_parameter = true;
}

static bool is_lost_arithmetic(const onnx_model *model, const char *text)
{
    const short_text kind = format_text("%.*s", (int)strcspn(text, "_"), text);
    const symbol *result = model_lookup(model, RESULT_SCOPE, text), *folded = model_lookup(model, 0, text);
    return snug_is_one_of(kind.text, "add|sub|mul|div") && !(result && result->computed) && !(folded && folded->tensor);
}

/* The optimizer removes `x * scale` if the scalar is 1 just then. Only what read the product still names it. */
static void find_lost_arithmetic(onnx_model *model)
{
    for (int32_t i = 0; i < model->graph.node_count; i++) {
        const char *rest = model->graph.nodes[i].call;
        symbol *result = rest && *rest == '%' ? model_intern(model, RESULT_SCOPE, call_next_tensor(&rest).text) : NULL;
        if (result)
            result->computed = true;
    }
    for (int32_t i = 0; i < model->graph.node_count; i++) {
        const char *rest = call_argument(&model->graph.nodes[i], 0);
        for (short_text text; *(text = call_next_tensor(&rest)).text;)
            model->lost_arithmetic |= is_lost_arithmetic(model, text.text);
    }
    for (int32_t i = 0; i < model->results.count; i++)
        model->lost_arithmetic |= is_lost_arithmetic(model, model->results.at[i]->text);
}

void repair_export(onnx_model *model)
{
    onnx_node *const nodes = model->graph.nodes, *const end = nodes + model->graph.node_count;
    if (!model->from_pytorch || !nodes)
        return;
    /* The dynamo exporter's optimizer turns every Constant node into an initializer. */
    model->optimized = model->signature != NULL;
    for (onnx_node *node = nodes; node < end; node++) {
        model->optimized &= strcmp(node->op_type, "Constant") != 0;
        model->has_calls |= node->call != NULL;
        for (int32_t k = 0; k < node->outputs.count; k++)
            if (node->outputs.at[k])
                node->outputs.at[k]->producer = node;
    }
    find_folded(model);
    if (model->optimized && model->has_calls)
        find_lost_arithmetic(model);
    for (onnx_node *first = nodes, *next = nodes; first < end && !model->status; first = next) {
        while (next < end && next->call == first->call)
            next++;
        if (first->call)
            repair_call(&(call){model, first, (int32_t)(next - first)});
    }
    for (onnx_node *node = nodes; node < end && !model->status; node++) {
        if (model->has_marks && strcmp(node->op_type, "BatchNormalization") == 0)
            separate_statistics(model, node);
        else if (!model->has_marks && strcmp(node->op_type, "Identity") == 0)
            separate_alias(model, node);
        node->accumulates = opset_version(&model->opsets, "") < 16 && is_scatter_add(node, end);
    }
}
