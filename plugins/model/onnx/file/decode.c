/* From protobuf messages to the structs of model.h. */
#include "schema.h"
#include "wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define INPUT_SPEC "pkg.torch.export.graph_signature.InputSpec."

typedef struct decoder {
    wire in;
    onnx_model *model;
    onnx_tensor **next_tensor;
    int32_t scope, scope_count, depth;
    char key[200], text[ONNX_MAX_TEXT + 1];
} decoder;

static void decode_graph(decoder *d, const field *message, onnx_graph *graph);

static symbol *decode_symbol(decoder *d, const field *f, int32_t scope)
{
    if (f->end - f->start > ONNX_MAX_TEXT)
        model_fail(d->model, "the text at byte %" PRId64 " is longer than the limit of %d", f->start, ONNX_MAX_TEXT);
    const char *text = wire_text(&d->in, f, d->text, sizeof d->text);
    return *text ? model_intern(d->model, scope, text) : NULL;
}

static const char *text_of(const symbol *name)
{
    return name ? name->text : "";
}

static const char *decode_text(decoder *d, const field *f)
{
    return text_of(decode_symbol(d, f, 0));
}

static const char *decode_domain(decoder *d, const field *f)
{
    const char *domain = decode_text(d, f);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static void append_name(decoder *d, const field *f, symbols *list)
{
    symbol *name = decode_symbol(d, f, d->scope);
    MODEL_APPEND(d->model, list->at, list->count, name);
}

/* Leaves the entry's key in d->key and returns its value unread, since stack traces are long and of no use. */
static field decode_entry(decoder *d, const field *message)
{
    field value = {0};
    d->key[0] = 0;
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        if (f.number == ENTRY_KEY)
            wire_text(&d->in, &f, d->key, sizeof d->key);
        else if (f.number == ENTRY_VALUE)
            value = f;
    }
    return value;
}

static void decode_opset(decoder *d, const field *message, onnx_opsets *opsets)
{
    struct onnx_opset opset = {.domain = ""};
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        if (f.number == OPSET_DOMAIN)
            opset.domain = decode_domain(d, &f);
        else if (f.number == OPSET_VERSION)
            opset.version = f.value > INT32_MAX ? INT32_MAX : (int64_t)f.value;
    }
    MODEL_APPEND(d->model, opsets->at, opsets->count, opset);
}

static void append_axis(decoder *d, const field *place, int64_t *shape, int32_t *rank, int64_t length)
{
    if (*rank == SNUG_MAX_RANK)
        model_fail(d->model, "the shape at byte %" PRId64 " has more than the limit of %d axes", place->start,
                   SNUG_MAX_RANK);
    else
        shape[(*rank)++] = length;
}

static void decode_external_entry(decoder *d, const field *message, onnx_tensor *external)
{
    const field value = decode_entry(d, message);
    if (strcmp(d->key, "location") == 0) {
        external->location = decode_text(d, &value);
    } else if (strcmp(d->key, "offset") == 0 || strcmp(d->key, "length") == 0) {
        char *end;
        const int64_t number = strtoll(wire_text(&d->in, &value, d->text, sizeof d->text), &end, 10);
        if (*end || end == d->text || number < 0)
            model_fail(d->model, "the %s of the external data at byte %" PRId64 " is no count", d->key, value.start);
        *(d->key[0] == 'o' ? &external->offset : &external->bytes) = number;
    }
}

static void locate_data(decoder *d, const field *f, onnx_tensor *tensor)
{
    if (f->start == f->end)
        return;
    if (tensor->bytes)
        model_fail(d->model, "the tensor data at byte %" PRId64 " is not in one packed run, as ONNX requires",
                   f->start);
    tensor->offset = f->start;
    tensor->bytes = f->end - f->start;
    tensor->varints = f->number == TENSOR_INT32S || f->number == TENSOR_INT64S || f->number == TENSOR_UINT64S;
}

static onnx_tensor *decode_tensor(decoder *d, const field *message)
{
    onnx_tensor *tensor = model_allocate(d->model, sizeof *tensor), external = {.location = "", .bytes = -1};
    if (!tensor)
        return NULL;
    bool is_external = false;
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        switch (f.number) {
        case TENSOR_DIMS:
            for (uint64_t length; wire_take_varint(&d->in, &f, &length);)
                append_axis(d, &f, tensor->type.shape, &tensor->type.rank, (int64_t)length);
            break;
        case TENSOR_ELEMENT: tensor->element = (int32_t)f.value; break;
        case TENSOR_NAME: tensor->name = decode_symbol(d, &f, d->scope); break;
        case TENSOR_EXTERNAL: decode_external_entry(d, &f, &external); break;
        case TENSOR_LOCATION: is_external = f.value != 0; break;
        case TENSOR_RAW:
        case TENSOR_FLOATS:
        case TENSOR_DOUBLES:
        case TENSOR_INT32S:
        case TENSOR_INT64S:
        case TENSOR_UINT64S: locate_data(d, &f, tensor); break;
        default: break;
        }
    }
    if (is_external) {
        tensor->location = external.location;
        tensor->offset = external.offset;
        tensor->bytes = external.bytes;
        tensor->varints = false;
    }
    tensor->type.dtype = dtype_of_element(tensor->element);
    *d->next_tensor = tensor;
    d->next_tensor = &tensor->next;
    return tensor;
}

static onnx_graph *decode_subgraph(decoder *d, const field *message)
{
    if (d->depth == ONNX_MAX_NESTING)
        model_fail(d->model, "the subgraph at byte %" PRId64 " is nested deeper than the limit of %d", message->start,
                   ONNX_MAX_NESTING);
    onnx_graph *graph = model_allocate(d->model, sizeof *graph);
    d->depth++;
    if (graph)
        decode_graph(d, message, graph);
    d->depth--;
    return graph;
}

static void decode_attribute(decoder *d, const field *message, onnx_attributes *list)
{
    onnx_attribute a = {.name = ""};
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        switch (f.number) {
        case FIELD_NAME: a.name = decode_text(d, &f); break;
        case FIELD_REFERENCE: a.reference = decode_text(d, &f); break;
        case FIELD_TYPE: a.type = (int32_t)f.value; break;
        case FIELD_GRAPH: a.graph = decode_subgraph(d, &f); break;
        case FIELD_TENSOR:
            if ((a.tensor = decode_tensor(d, &f)))
                a.tensor->name = NULL;
            break;
        case FIELD_INT:
        case FIELD_INTS:
            for (uint64_t value; wire_take_varint(&d->in, &f, &value);)
                MODEL_APPEND(d->model, a.ints, a.int_count, (int64_t)value);
            break;
        case FIELD_FLOAT:
        case FIELD_FLOATS:
            for (float value; wire_take_float(&d->in, &f, &value);)
                MODEL_APPEND(d->model, a.floats, a.float_count, value);
            break;
        case FIELD_STRING:
        case FIELD_STRINGS: MODEL_APPEND(d->model, a.strings, a.string_count, decode_text(d, &f)); break;
        default: break;
        }
    }
    /* Writers that follow proto3 leave out a zero. */
    if (a.type == ATTRIBUTE_INT && !a.int_count)
        MODEL_APPEND(d->model, a.ints, a.int_count, 0);
    if (a.type == ATTRIBUTE_FLOAT && !a.float_count)
        MODEL_APPEND(d->model, a.floats, a.float_count, 0);
    if (a.type == ATTRIBUTE_STRING && !a.string_count)
        MODEL_APPEND(d->model, a.strings, a.string_count, "");
    if (a.reference && !*a.reference)
        a.reference = NULL;
    MODEL_APPEND(d->model, list->at, list->count, a);
}

/* The dynamo exporter writes "['', 'layer1', 'layer1.0', 'relu']": the modules from the outside in, then the call. */
static const char *module_from_scopes(decoder *d, const field *value)
{
    wire_text(&d->in, value, d->text, sizeof d->text);
    char *quote = NULL;
    for (int i = 0; i < 4; i++) {
        if (!(quote = strrchr(d->text, '\'')))
            return NULL;
        *quote = 0;
    }
    return quote[1] ? text_of(model_intern(d->model, 0, quote + 1)) : NULL;
}

/* The TorchScript exporter writes "/layer1/layer1.0/conv1/Conv", where an item of a list repeats the list's name. */
static const char *module_from_name(decoder *d, const char *name)
{
    if (name[0] != '/')
        return NULL;
    size_t used = 0;
    for (const char *part = name + 1, *next; (next = strchr(part, '/')); part = next + 1) {
        const size_t length = (size_t)(next - part);
        if (strncmp(next + 1, part, length) == 0 && next[1 + length] == '.')
            continue;
        memcpy(d->text + used, part, length);
        used += length;
        d->text[used++] = '.';
    }
    if (!used)
        return NULL;
    d->text[used - 1] = 0;
    return text_of(model_intern(d->model, 0, d->text));
}

static void decode_node(decoder *d, const field *message, onnx_graph *graph)
{
    onnx_node node = {.name = "", .op_type = "", .domain = "", .overload = "", .number = d->model->node_total++};
    node.start = message->start;
    node.end = message->end;
    if (node.number == ONNX_MAX_NODES)
        model_fail(d->model, "it has more than the limit of %d nodes", ONNX_MAX_NODES);
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        switch (f.number) {
        case NODE_INPUT: append_name(d, &f, &node.inputs); break;
        case NODE_OUTPUT: append_name(d, &f, &node.outputs); break;
        case NODE_NAME: node.name = decode_text(d, &f); break;
        case NODE_OP_TYPE: node.op_type = decode_text(d, &f); break;
        case NODE_DOMAIN: node.domain = decode_domain(d, &f); break;
        case NODE_OVERLOAD: node.overload = decode_text(d, &f); break;
        case NODE_ATTRIBUTE: decode_attribute(d, &f, &node.attributes); break;
        case NODE_METADATA: {
            const field value = decode_entry(d, &f);
            if (strcmp(d->key, "pkg.torch.onnx.name_scopes") == 0)
                node.module = module_from_scopes(d, &value);
            else if (strcmp(d->key, "pkg.torch.onnx.fx_node") == 0)
                node.call = text_of(model_intern(d->model, 0, wire_text(&d->in, &value, d->text, sizeof d->text)));
            else if (strcmp(d->key, "pkg.torch.onnx.class_hierarchy") == 0)
                node.in_dropout = strstr(wire_text(&d->in, &value, d->text, sizeof d->text), ".dropout.") != NULL;
            break;
        }
        default: break;
        }
    }
    if (!node.module)
        node.module = module_from_name(d, node.name);
    for (int32_t i = 0; i < node.outputs.count; i++) {
        if (!node.outputs.at[i])
            continue;
        node.outputs.at[i]->computed = true;
        if (!*node.name)
            node.name = node.outputs.at[i]->text;
    }
    MODEL_APPEND(d->model, graph->nodes, graph->node_count, node);
}

static void decode_shape(decoder *d, const field *message, onnx_input *info)
{
    info->rank = 0;
    for (field dim = wire_open(message); wire_next(&d->in, &dim);) {
        if (dim.number != SHAPE_DIM)
            continue;
        int64_t length = SNUG_FREE_AXIS;
        for (field f = wire_open(&dim); wire_next(&d->in, &f);)
            if (f.number == DIM_VALUE && (int64_t)f.value > 0)
                length = (int64_t)f.value;
        append_axis(d, &dim, info->shape, &info->rank, length);
    }
}

static void decode_type(decoder *d, const field *message, onnx_input *info)
{
    for (field kind = wire_open(message); wire_next(&d->in, &kind);) {
        for (field f = wire_open(&kind); kind.number == TYPE_TENSOR && wire_next(&d->in, &f);) {
            if (f.number == TENSOR_TYPE_ELEMENT)
                info->element = (int32_t)f.value;
            else if (f.number == TENSOR_TYPE_SHAPE)
                decode_shape(d, &f, info);
        }
    }
}

/* The exporter's optimizer lists what it computed a constant from: "['fc.weight', 'val_3']". */
static void decode_sources(decoder *d, symbol *constant)
{
    for (char *start = strchr(d->text, '\''), *end; start && (end = strchr(start + 1, '\''));
         start = strchr(end + 1, '\'')) {
        *end = 0;
        symbol *source = model_intern(d->model, 0, start + 1);
        if (source && constant->tensor && constant->tensor->type.dtype == SNUG_F32)
            MODEL_APPEND(d->model, constant->tensor->sources.at, constant->tensor->sources.count, source);
    }
}

static void decode_value_metadata(decoder *d, const field *message, symbol *name)
{
    const field value = decode_entry(d, message);
    const char *text = wire_text(&d->in, &value, d->text, sizeof d->text);
    if (strcmp(d->key, INPUT_SPEC "kind") == 0) {
        name->mark = strcmp(text, "PARAMETER") == 0    ? MARK_PARAMETER
                     : strcmp(text, "BUFFER") == 0     ? MARK_BUFFER
                     : strcmp(text, "USER_INPUT") == 0 ? MARK_NONE
                                                       : MARK_CONSTANT;
        d->model->has_marks = true;
    } else if (strcmp(d->key, INPUT_SPEC "persistent") == 0) {
        name->transient = strcmp(text, "False") == 0;
    } else if (strcmp(d->key, "pkg.onnxscript.optimizer.folded_from") == 0) {
        decode_sources(d, name);
    } else if (strcmp(d->key, "snug.frozen") == 0) {
        name->frozen = true;
    } else if (strcmp(d->key, "snug.gradient_norm") == 0) {
        name->gradient_norm = decode_text(d, &value);
    } else if (strcmp(d->key, "snug.lengths") == 0) {
        name->lengths = decode_text(d, &value);
    } else if (strcmp(d->key, "snug.other_names") == 0) {
        name->other_names = decode_text(d, &value);
    }
}

static onnx_input decode_value_info(decoder *d, const field *message, bool with_type)
{
    onnx_input info = {.rank = -1};
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        if (f.number == VALUE_NAME)
            info.name = decode_symbol(d, &f, d->scope);
        else if (f.number == VALUE_TYPE && with_type)
            decode_type(d, &f, &info);
        else if (f.number == VALUE_METADATA && info.name)
            decode_value_metadata(d, &f, info.name);
    }
    return info;
}

static void decode_metadata(decoder *d, const field *message)
{
    const field value = decode_entry(d, message);
    const int64_t room = value.end - value.start + 1;
    if (strcmp(d->key, "pkg.torch.export.ExportedProgram.graph_signature") == 0 && d->depth == 0) {
        char *text = model_allocate(d->model, room);
        d->model->signature = text ? wire_text(&d->in, &value, text, room) : NULL;
    } else if (strcmp(d->key, "snug.loss") == 0) {
        d->model->checked_loss = decode_text(d, &value);
    } else if (strcmp(d->key, "snug.format") == 0) {
        d->model->exact = true;
        if (strcmp(decode_text(d, &value), "1") != 0)
            model_fail(d->model, "a newer snug_export.py wrote it. Export it with the one of this release");
    }
}

static void decode_port(decoder *d, const field *message, onnx_graph *graph)
{
    onnx_model *model = d->model;
    const bool fed = message->number == GRAPH_INPUT && graph == &model->graph;
    const onnx_input info = decode_value_info(d, message, graph == &model->graph);
    symbols *list = message->number == GRAPH_INPUT ? &graph->inputs : &graph->outputs;
    int32_t count = list->count;
    if (!info.name)
        model_fail(model, "the input or output at byte %" PRId64 " has no name", message->start);
    else if (graph == &model->graph)
        info.name->element = info.element;
    if (fed)
        MODEL_APPEND(model, model->declared_inputs, count, info);
    MODEL_APPEND(model, list->at, list->count, info.name);
}

static void decode_initializer(decoder *d, const field *message, onnx_graph *graph)
{
    onnx_tensor *tensor = decode_tensor(d, message);
    if (!tensor || !tensor->name) {
        model_fail(d->model, "the initializer at byte %" PRId64 " has no name", message->start);
        return;
    }
    if (graph == &d->model->graph) {
        tensor->is_initializer = true;
        tensor->name->tensor = tensor;
    }
    MODEL_APPEND(d->model, graph->initializers, graph->initializer_count, tensor);
}

static void decode_graph(decoder *d, const field *message, onnx_graph *graph)
{
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        switch (f.number) {
        case GRAPH_NODE: decode_node(d, &f, graph); break;
        case GRAPH_INITIALIZER: decode_initializer(d, &f, graph); break;
        case GRAPH_VALUE_INFO: decode_value_info(d, &f, false); break;
        case GRAPH_METADATA: decode_metadata(d, &f); break;
        case GRAPH_INPUT:
        case GRAPH_OUTPUT: decode_port(d, &f, graph); break;
        case GRAPH_SPARSE_INITIALIZER:
            model_fail(d->model, "the initializer at byte %" PRId64 " is sparse. Store it dense", f.start);
            break;
        default: break;
        }
    }
}

static void decode_function(decoder *d, const field *message)
{
    onnx_function *function = model_allocate(d->model, sizeof *function);
    if (!function)
        return;
    const char *domain = "", *name = "", *overload = "";
    d->scope = ++d->scope_count;
    for (field f = wire_open(message); wire_next(&d->in, &f);) {
        switch (f.number) {
        case FUNCTION_NAME: name = decode_text(d, &f); break;
        case FUNCTION_DOMAIN: domain = decode_domain(d, &f); break;
        case FUNCTION_OVERLOAD: overload = decode_text(d, &f); break;
        case FUNCTION_INPUT: append_name(d, &f, &function->body.inputs); break;
        case FUNCTION_OUTPUT: append_name(d, &f, &function->body.outputs); break;
        case FUNCTION_NODE: decode_node(d, &f, &function->body); break;
        case FUNCTION_OPSET: decode_opset(d, &f, &function->opsets); break;
        case FUNCTION_DEFAULT: decode_attribute(d, &f, &function->defaults); break;
        default: break;
        }
    }
    d->scope = 0;
    function->name = name;
    symbol *key = model_intern(d->model, 0, function_key(domain, name, overload).text);
    if (key)
        key->function = function;
}

void decode_model(onnx_model *model)
{
    decoder *d = model->host->allocate(model->host, sizeof *d);
    if (!d) {
        model->status = SNUG_OUT_OF_MEMORY;
        return;
    }
    d->model = d->in.model = model;
    d->next_tensor = &model->tensors;
    for (field f = {.limit = model->file_bytes}; wire_next(&d->in, &f);) {
        switch (f.number) {
        case MODEL_PRODUCER: model->from_pytorch = strcmp(decode_text(d, &f), "pytorch") == 0; break;
        case MODEL_METADATA: decode_metadata(d, &f); break;
        case MODEL_GRAPH: decode_graph(d, &f, &model->graph); break;
        case MODEL_OPSET: decode_opset(d, &f, &model->opsets); break;
        case MODEL_FUNCTION: decode_function(d, &f); break;
        default: break;
        }
    }
    model->host->release(model->host, d);

    if (!model->graph.outputs.count || !model->opsets.count)
        model_fail(model, "it ends at byte %" PRId64 " with no %s: the file is truncated, or is not ONNX",
                   model->file_bytes, model->graph.outputs.count ? "opset" : "graph that has outputs");
}
