#include "model.h"

#include "common/emit.h"
#include "common/recurrence.h"
#include "support/harness.h"

#include <snug/model.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_ATTRIBUTES = 12, MAX_LIST = 2 * SNUG_MAX_RANK };

static program_model *current;

bool is_weight(const program_model *model, const statement *line)
{
    return model->gradients && line->tensor.stored.type.dtype == SNUG_F32 && !line->tensor.frozen;
}

float loss_factor(int output, int64_t element)
{
    uint64_t seed = (uint64_t)element * MAX_OUTPUTS + (uint64_t)output;
    return ((float)test_random_below(&seed, 256) - 127.5F) / 128;
}

static snug_value add_state(snug_graph *graph, const char *name, const snug_type *type, bool weight)
{
    const snug_state_spec spec = {
        .size = sizeof spec, .role = weight ? SNUG_STATE_WEIGHT : SNUG_STATE_BUFFER, .name = name, .type = *type};
    return graph->state(graph, &spec);
}

/* A view that changes nothing, but keeps the nodes on either side from being fused. */
static snug_value fence(snug_graph *graph, snug_value x)
{
    const snug_type *type = snug_type_of(graph, x);
    return graph->add(graph, "reshape", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("shape", type->shape, type->rank)));
}

static snug_value add_tensor(snug_graph *graph, const statement *source)
{
    const tensor *wanted = &source->tensor;
    const int32_t rank = wanted->type.rank;
    const snug_value state = add_state(graph, source->state_name, &wanted->stored.type, is_weight(current, source));
    const snug_value cast = emit_cast(graph, state, wanted->type.dtype ? wanted->type.dtype : current->dtype);
    const snug_value stored = cast == state ? state : fence(graph, cast);
    int64_t order[SNUG_MAX_RANK], axes[SNUG_MAX_RANK], starts[SNUG_MAX_RANK], steps[SNUG_MAX_RANK];
    stored_axes(wanted, order);
    for (int32_t axis = 0; axis < rank; axis++) {
        axes[order[axis]] = axis;
        starts[axis] = axis == rank - 1;
        steps[axis] = axis == rank - 1 && wanted->layout == STEPPED ? 2 : 1;
    }
    if (wanted->layout != INSET && wanted->layout != STEPPED)
        return emit_expand(graph, emit_transpose(graph, stored, axes), wanted->type.shape, rank);
    return graph->add(graph, "slice", SNUG_VALUES(stored),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, rank), SNUG_INTS("steps", steps, rank),
                                 SNUG_INTS("shape", wanted->type.shape, rank)));
}

/* The text after " name=", or NULL. */
static const char *find_attribute(const statement *node, const char *name)
{
    char key[MAX_WORD + 2];
    snprintf(key, sizeof key, " %s=", name);
    const char *found = memmem(node->attributes, strcspn(node->attributes, ";"), key, strlen(key));
    return found ? found + strlen(key) : NULL;
}

static snug_attr parse_attribute(snug_graph *graph, const snug_option *option, const char *text)
{
    snug_attr attr = {option->name, option->type, 0, strtoll(text, NULL, 10), strtod(text, NULL), NULL};
    const size_t length = strcspn(text, " ;");
    int64_t *room = graph->allocate(graph, (int64_t)((length + 1) * sizeof *room));
    if (room && option->type == SNUG_ATTR_STRING)
        attr.data = memcpy(room, text, length);
    if (room && option->type == SNUG_ATTR_INTS) {
        for (const char *at = text; at < text + length; at += strcspn(at, ", ;") + 1)
            room[attr.count++] = strtoll(at, NULL, 10);
        attr.data = room;
    }
    if (room && option->type == SNUG_ATTR_FLOATS) {
        for (const char *at = text; at < text + length; at += strcspn(at, ", ;") + 1)
            memcpy(&room[attr.count++], &(double){strtod(at, NULL)}, sizeof(double));
        attr.data = room;
    }
    return attr;
}

static int32_t read_attributes(snug_graph *graph, const statement *node, int32_t spatial_axes, snug_attr *out_attrs)
{
    static const int64_t ones[] = {1, 1, 1}, zeros[6] = {0};
    const snug_operator *op = graph->find_operator(graph, node->op);
    int32_t count = 0, unknown = 0;
    for (const char *at = node->attributes; *at && *at != ';'; at++)
        unknown += *at == '=';
    for (const snug_option *option = op ? op->attributes : NULL; option && option->name; option++) {
        const char *text = find_attribute(node, option->name);
        unknown -= text != NULL;
        if (text)
            out_attrs[count++] = parse_attribute(graph, option, text);
        else if (strcmp(option->name, "strides") == 0 || strcmp(option->name, "dilations") == 0)
            out_attrs[count++] = SNUG_INTS(option->name, ones, spatial_axes);
        else if (strcmp(option->name, "pads") == 0)
            out_attrs[count++] = SNUG_INTS(option->name, zeros, 2 * spatial_axes);
        else if (strcmp(option->name, "to") == 0)
            out_attrs[count++] = SNUG_INT(option->name, current->dtype);
    }
    if (unknown)
        graph->fail(graph, SNUG_BAD_INPUT, "%s is given an attribute that it does not have", node->op);
    return count;
}

static snug_value add_node(snug_graph *graph, const statement *node, const snug_value *results)
{
    snug_value inputs[MAX_ARGUMENTS] = {0};
    for (int k = 0; k < node->argument_count; k++) {
        const argument *given = &node->arguments[k];
        if (given->kind == RESULT)
            inputs[k] = results[given->statement] + given->output;
        else if (given->kind == CONSTANT)
            inputs[k] = emit_scalar(graph, current->dtype, given->constant);
        else if (given->kind == RANDOM_KEY)
            inputs[k] = graph->random_key(graph);
    }
    snug_attr attrs[MAX_ATTRIBUTES];
    const int32_t count = read_attributes(graph, node, snug_type_of(graph, inputs[0])->rank - 2, attrs);
    return graph->add(graph, node->op, (snug_values){inputs, node->argument_count}, (snug_attrs){attrs, count});
}

/* Declares the output, and returns its term of the loss. */
static snug_value add_output(snug_graph *graph, snug_value y, bool differentiable)
{
    static const char *const names[MAX_OUTPUTS] = {"y0", "y1", "y2", "y3", "y4",  "y5",
                                                   "y6", "y7", "y8", "y9", "y10", "y11"};
    const int k = current->output_count;
    if (k == MAX_OUTPUTS) {
        graph->fail(graph, SNUG_BAD_INPUT, "the program has too many outputs");
        return SNUG_NO_VALUE;
    }
    snug_type flat = {snug_type_of(graph, y)->dtype, 2, {1, snug_type_elements(snug_type_of(graph, y))}};
    y = fence(graph, emit_reshape(graph, y, flat.shape, flat.rank));
    graph->output(graph, names[k], y);
    current->outputs[k] = (snug_array){names[k], flat, NULL};
    current->differentiable[k] = differentiable && snug_dtype_is_float(flat.dtype);
    current->output_count++;

    char factors[MAX_WORD];
    snprintf(factors, sizeof factors, "factors%d", k);
    flat.dtype = SNUG_F32;
    y = emit_cast(graph, current->differentiable[k] ? y : emit_unary(graph, "detach", y), SNUG_F32);
    return emit_reduce(graph, "sum", emit_binary(graph, "mul", y, add_state(graph, factors, &flat, false)), 3, false);
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host, (void)inputs;
    const program *source = current->program;
    snug_value results[MAX_STATEMENTS] = {0};
    graph->allows = current->allows;
    for (int i = 0; i < source->count && !graph->status; i++) {
        const statement *line = &source->statements[i];
        graph->set_name(graph, line->op[0] ? PROGRAM_NODE : "feed");
        results[i] = line->op[0] ? add_node(graph, line, results) : add_tensor(graph, line);
    }
    graph->set_name(graph, "sum");
    /* One weight of its own lets every program be planned as a training step. */
    snug_value loss = add_state(graph, "offset", &(snug_type){.dtype = SNUG_F32}, true);
    current->output_count = 0;
    for (int i = 0; i < source->count && !graph->status; i++) {
        const statement *line = &source->statements[i];
        if (!line->op[0] || (line->read && !line->output))
            continue;
        /* Other operators' later outputs are statistics, which carry no gradient. */
        const snug_node *node = graph->value(graph, results[i])->producer;
        const bool all = snug_node_is(node, "split") || snug_node_is(node, "conv_grad_weight");
        const int32_t carried = snug_node_is(node, "recurrence") ? RECUR_OUT_SUMS : 1;
        for (int32_t k = 0; k < (node ? node->output_count : 1); k++)
            loss = emit_binary(graph, "add", loss, add_output(graph, results[i] + k, k < carried || all));
    }
    graph->output(graph, "loss", loss);
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    const int64_t bytes = snug_dtype_bytes(chunk->type.dtype);
    const int number = (int)strtol(chunk->name + strcspn(chunk->name, "0123456789"), NULL, 10);
    if (strncmp(chunk->name, "tensor", strlen("tensor")) == 0) {
        const char *stored = current->program->statements[number - 1].tensor.stored.data;
        if (chunk->count > 0)
            memcpy(chunk->data, stored + chunk->first * bytes, (size_t)(chunk->count * bytes));
        return SNUG_OK;
    }
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = loss_factor(number, chunk->first + i);
    return SNUG_OK;
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input sample = {.name = "sample", .type = {SNUG_F32, 1, {SNUG_FREE_AXIS}}};
    out_info->input_count = 1;
    out_info->inputs = &sample;
}

const snug_plugin *program_model_plugin(program_model *model)
{
    static const snug_model table = {sizeof table, describe, build, .initialize = initialize};
    static const snug_entry entry = {.size = sizeof entry, .kind = "model", .name = "program", .table = &table};
    static const snug_entry *const entries[] = {&entry, NULL};
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    current = model;
    return &plugin;
}
