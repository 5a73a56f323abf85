/* Walks the ONNX graph for one set of input shapes, inlining functions and subgraphs as it goes. */
#include "batch/sizes.h"
#include "step.h"

#include <stdio.h>

/* A name's binding lives in its symbol. This log restores it when the frame that bound it ends. */
typedef struct shadowed {
    symbol *name;
    binding before;
    struct shadowed *next;
} shadowed;

typedef struct builder {
    tracer trace;
    onnx_model *model;
    shadowed *log;
    int64_t work;
} builder;

static void run_nodes(const frame *here, const onnx_graph *graph);

static void bind(builder *b, symbol *name, binding value)
{
    shadowed *entry = name ? b->trace.graph.allocate(&b->trace.graph, sizeof *entry) : NULL;
    if (!entry)
        return;
    *entry = (shadowed){name, name->bound, b->log};
    b->log = entry;
    name->bound = value;
}

static void unbind(builder *b, const shadowed *until)
{
    for (; b->log != until; b->log = b->log->next)
        b->log->name->bound = b->log->before;
}

static snug_value value_of_tensor(snug_graph *graph, const onnx_tensor *tensor)
{
    if (!tensor->type.dtype) {
        graph->fail(graph, SNUG_BAD_INPUT, "tensor %s has ONNX's element type %d, which Snug lacks",
                    tensor->name ? tensor->name->text : "(an attribute)", tensor->element);
        return SNUG_NO_VALUE;
    }
    if (!tensor->role)
        return tensor->data ? graph->constant(graph, &tensor->type, tensor->data) : SNUG_NO_VALUE;
    const char **aliases = table_room(graph, tensor->aliases.count + 1, sizeof *aliases);
    if (!aliases)
        return SNUG_NO_VALUE;
    for (int32_t i = 0; i < tensor->aliases.count; i++)
        aliases[i] = tensor->aliases.at[i]->text;
    const snug_state_spec spec = {sizeof spec,  tensor->role,        tensor->state_name,
                                  tensor->type, tensor->state_flags, .aliases = aliases};
    return graph->state(graph, &spec);
}

snug_value tensor_value(const step *s, const onnx_tensor *tensor)
{
    return value_of_tensor(s->graph, tensor);
}

static void bind_initializers(builder *b, const onnx_graph *graph)
{
    for (int32_t i = 0; i < graph->initializer_count; i++) {
        const onnx_tensor *tensor = graph->initializers[i];
        if (tensor->role || tensor->name->uses)
            bind(b, tensor->name, (binding){.value = value_of_tensor(&b->trace.graph, tensor)});
    }
}

static bool spend(builder *b)
{
    snug_graph *graph = &b->trace.graph;
    snug_host *host = b->model->host;
    if (++b->work > ONNX_MAX_NODES)
        graph->fail(graph, SNUG_BAD_INPUT, "with loops unrolled and functions inlined, the model passes %d nodes",
                    ONNX_MAX_NODES);
    if (b->work % 1024 == 0 && host->poll_cancel(host))
        graph->fail(graph, SNUG_CANCELLED, "cancelled");
    return !graph->status;
}

static binding *run_frame(const step *s, frame *inner, const onnx_graph *body, const binding *inputs, int32_t count)
{
    builder *b = inner->builder;
    binding *outputs = table_room(s->graph, body->outputs.count, sizeof *outputs);
    inner->module = s->node->module ? s->node->module : inner->module;
    require(s, ++inner->depth <= ONNX_MAX_NESTING, "it nests deeper than the limit of %d", ONNX_MAX_NESTING);
    if (!spend(b))
        return NULL;

    const shadowed *start = b->log;
    bind_initializers(b, body);
    for (int32_t i = 0; i < body->inputs.count; i++)
        bind(b, body->inputs.at[i], i < count ? inputs[i] : (binding){0});
    run_nodes(inner, body);
    for (int32_t i = 0; i < body->outputs.count; i++)
        if (body->outputs.at[i])
            outputs[i] = body->outputs.at[i]->bound;
    unbind(b, start);
    b->trace.node = s->node;
    return s->graph->status ? NULL : outputs;
}

binding *run_subgraph(const step *s, const onnx_graph *body, const binding *inputs, int32_t count, int64_t turn)
{
    frame inner = *s->frame;
    inner.path = path_of(s, turn);
    require(s, body->inputs.count == count, "its subgraph takes %d inputs, and is given %d", body->inputs.count, count);
    return run_frame(s, &inner, body, inputs, count);
}

static void call_function(const step *s)
{
    const onnx_function *function = s->node->function;
    const onnx_graph *body = &function->body;
    const int32_t count = s->node->inputs.count;
    binding *inputs = table_room(s->graph, count, sizeof *inputs);
    if (!require(s, count <= body->inputs.count && s->node->outputs.count <= body->outputs.count,
                 "it has more inputs or outputs than the function"))
        return;
    for (int32_t i = 0; i < count; i++)
        inputs[i] = input_binding(s, i);
    frame inner = *s->frame;
    inner.call = s;
    inner.path = path_of(s, 0);
    if (opset_version(&function->opsets, ""))
        inner.opset = opset_version(&function->opsets, "");
    const binding *outputs = run_frame(s, &inner, body, inputs, count);
    if (outputs)
        memcpy(s->outputs, outputs, (size_t)s->node->outputs.count * sizeof *outputs);
}

static void translate(const step *s)
{
    const translator *op = s->node->translator;
    for (int32_t i = 0; i < op->tensors; i++)
        require(s, input(s, i) != SNUG_NO_VALUE, "input %d is missing", i);
    const bool enclosing_reads_size = s->trace->reads_size;
    s->trace->reads_size = false;
    const snug_value first = s->graph->status ? SNUG_NO_VALUE : op->translate(s);
    if (first)
        set_output(s, 0, first);
    if (follows_sizes(s->trace) && !s->graph->status)
        sizes_follow_step(s, s->trace->reads_size);
    s->trace->reads_size = enclosing_reads_size;
}

/* The module's path if the file has it, else that of a weight that the node reads, else the node's own name. */
static void name_nodes(const frame *here, const onnx_node *node)
{
    snug_graph *real = here->builder->trace.real;
    const char *module = node->module ? node->module : here->module;
    for (int32_t i = 0; i < node->inputs.count && !module; i++) {
        const onnx_tensor *tensor = node->inputs.at[i] ? node->inputs.at[i]->tensor : NULL;
        const char *dot = tensor && tensor->role == SNUG_STATE_WEIGHT ? strrchr(tensor->state_name, '.') : NULL;
        if (dot) {
            real->set_name(real, format_text("%.*s", (int)(dot - tensor->state_name), tensor->state_name).text);
            return;
        }
    }
    real->set_name(real, module ? module : node->name);
}

static int64_t foreign_version(const onnx_model *model, const step *call, const onnx_node *node)
{
    const int64_t version = call ? opset_version(&call->node->function->opsets, node->domain) : 0;
    return version ? version : opset_version(&model->opsets, node->domain);
}

/* Puts back what the export left out between a node and its inputs. */
static void restore_inputs(step *s)
{
    const onnx_node *node = s->node;
    const int32_t count = node->detached || node->dropout > 0 ? node->inputs.count : 0;
    binding *inputs = count ? table_room(s->graph, count, sizeof *inputs) : NULL;
    for (int32_t i = 0; inputs && i < count; i++) {
        inputs[i] = input_binding(s, i);
        if (i < 32 && (node->detached & INPUT(i)) && dtype_of(s->graph, inputs[i].value) == SNUG_F32)
            inputs[i].value = emit_unary(s->graph, "detach", inputs[i].value);
        if (i == 0 && node->dropout > 0)
            inputs[i].value = dropped_out(s, inputs[i].value, node->dropout);
    }
    s->inputs = inputs;
}

static void run_nodes(const frame *here, const onnx_graph *graph)
{
    builder *b = here->builder;
    for (int32_t i = 0; i < graph->node_count && !b->trace.graph.status; i++) {
        const onnx_node *node = b->trace.node = &graph->nodes[i];
        if (!node->live)
            continue;
        step s = {&b->trace.graph, &b->trace, here, node, .opset = here->opset};
        s.variant = node->translator ? node->translator->variant : NULL;
        s.outputs = table_room(s.graph, node->outputs.count, sizeof *s.outputs);
        if (!spend(b))
            return;
        name_nodes(here, node);
        restore_inputs(&s);
        if (node->translator)
            translate(&s);
        else if (node->function)
            call_function(&s);
        else
            translate_foreign(&s, foreign_version(b->model, here->call, node));
        for (int32_t k = 0; k < node->outputs.count; k++)
            bind(b, node->outputs.at[k], s.outputs[k]);
    }
}

static void refuse_missing_operators(builder *b)
{
    const onnx_model *model = b->model;
    snug_graph *real = b->trace.real;
    char list[6000] = "";
    size_t used = 0;
    for (int32_t i = model->foreign_count - 1; i >= 0 && used < sizeof list; i--) {
        const onnx_node *node = model->foreign[i];
        const short_text name = foreign_name(node, foreign_version(model, NULL, node));
        if (!real->find_operator(real, name.text) && !strstr(list, format_text(" %s (", name.text).text))
            used += (size_t)snprintf(list + used, sizeof list - used, "%s %s (node %s)", used ? "," : "", name.text,
                                     node->name);
    }
    if (used)
        b->trace.graph.fail(&b->trace.graph, SNUG_BAD_INPUT,
                            "Snug lacks these operators:%s. An operator plugin can add them: list it under "
                            "\"plugins\" in the manifest",
                            list);
}

static void declare_output(builder *b, const symbol *name)
{
    const bool evaluates = name->in_evaluation && !(b->trace.graph.mode & SNUG_MODE_TRAINING);
    const binding bound = evaluates ? name->in_evaluation->bound : name->bound;
    if (bound.value)
        trace_output(&b->trace, name->text, bound.value);
    else if (!bound.sequence)
        b->trace.graph.fail(&b->trace.graph, SNUG_BAD_INPUT, "output %s has no value", name->text);
    for (int32_t i = 0; bound.sequence && i < bound.length; i++)
        trace_output(&b->trace, format_text("%s.%d", name->text, i).text, bound.sequence->items[i]);
}

static void update_buffers(builder *b)
{
    snug_graph *graph = &b->trace.graph;
    for (const onnx_tensor *tensor = b->model->tensors; tensor; tensor = tensor->next) {
        const symbol *next =
            tensor->is_initializer && tensor->role == SNUG_STATE_BUFFER ? tensor->name->updated_by : NULL;
        if (next && next->bound.value && (graph->mode & SNUG_MODE_TRAINING))
            graph->assign(graph, tensor->name->bound.value, next->bound.value);
    }
}

void build_model(onnx_model *model, snug_graph *graph, const snug_value *inputs)
{
    int64_t samples = 1;
    for (int32_t i = 0; i < model->input_names.count; i++)
        if (inputs[i] && length_of(graph, inputs[i], 0) > 0)
            samples = length_of(graph, inputs[i], 0);
    builder b = {.model = model};
    trace_open(&b.trace, model, graph, samples);
    refuse_missing_operators(&b);

    /* Every build must declare the same state, whichever branches it takes. */
    bind_initializers(&b, &model->graph);
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next)
        if (tensor->role && !tensor->is_initializer)
            value_of_tensor(&b.trace.graph, tensor);
    for (int32_t i = 0; i < model->input_names.count; i++) {
        check_lengths(model, graph, model->input_names.at[i], inputs[i]);
        bind(&b, model->input_names.at[i], (binding){.value = trace_input(&b.trace, inputs[i])});
    }

    run_nodes(&(frame){.builder = &b, .opset = opset_version(&model->opsets, "")}, &model->graph);
    b.trace.node = NULL;
    if (model->is_under_test)
        trace_output(&b.trace, "loss", model->check->bound.value);
    for (int32_t i = 0; i < model->outputs.count && !graph->status && !model->is_under_test; i++)
        declare_output(&b, model->outputs.at[i]);
    update_buffers(&b);
    unbind(&b, NULL);
    trace_close(&b.trace);
}
