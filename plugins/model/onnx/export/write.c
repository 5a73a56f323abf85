/* Copies the file field by field. A message's length comes before it, so each is first written to nowhere. */
#include "export.h"

#include "../file/schema.h"
#include "../file/wire.h"
#include "table.h"

#include "common/merged.h"
#include "common/output_file.h"

#include <inttypes.h>
#include <math.h>
#include <pb_encode.h>
#include <snug/util.h>
#include <unistd.h>

enum { RUN = 4096 };
#define LARGEST_SINGLE_FILE ((int64_t)1800 << 20) /* protobuf's limit, less room for the graph */

typedef struct writer {
    onnx_model *model;
    const snug_export_source *source;
    scaled_ports ports;
    wire in;
    output_file *file; /* NULL while only measuring */
    output_file *data; /* for the tensors of a model that is too large for one file, or NULL */
    const char *data_name;
    int64_t bytes, data_bytes;
} writer;

typedef void put_fn(writer *w, const void *what);

static void put(writer *w, const void *data, int64_t bytes)
{
    if (w->file)
        output_write(w->file, data, bytes);
    w->bytes += bytes;
}

static void put_head(writer *w, uint32_t number, pb_wire_type_t type, uint64_t value)
{
    pb_byte_t buffer[20];
    pb_ostream_t stream = pb_ostream_from_buffer(buffer, sizeof buffer);
    if (pb_encode_tag(&stream, type, number) && pb_encode_varint(&stream, value))
        put(w, buffer, (int64_t)stream.bytes_written);
}

static void put_text(writer *w, uint32_t number, const char *text)
{
    put_head(w, number, PB_WT_STRING, strlen(text));
    put(w, text, (int64_t)strlen(text));
}

static void put_message(writer *w, uint32_t number, put_fn *put_fields, const void *what)
{
    output_file *const file = w->file;
    const int64_t start = w->bytes, data_start = w->data_bytes;
    w->file = NULL;
    put_fields(w, what);
    const int64_t length = w->bytes - start;
    w->file = file;
    w->bytes = file ? start : w->bytes;
    w->data_bytes = file ? data_start : w->data_bytes;
    put_head(w, number, PB_WT_STRING, (uint64_t)length);
    if (file)
        put_fields(w, what);
}

/* A field with its tag, which starts where the one before it ended. */
static void copy_field(writer *w, int64_t start, const field *f)
{
    onnx_model *model = w->model;
    char run[RUN];
    for (int64_t count; start < f->end && !model->status; start += count) {
        count = snug_min(RUN, f->end - start);
        if (w->file)
            model->status = model->host->read_file(model->host, model->file, start, run, count);
        put(w, run, count);
    }
}

/* The text of a message's first field: the name of a value or an attribute, or the key of an entry. */
static short_text name_in(writer *w, const field *message)
{
    short_text name = {""};
    for (field f = wire_open(message); !*name.text && wire_next(&w->in, &f);)
        if (f.number == VALUE_NAME)
            wire_text(&w->in, &f, name.text, sizeof name.text);
    return name;
}

/* As the model's own nodes know it. */
static void put_inner_name(writer *w, uint32_t number, const symbol *name)
{
    const char *prefix = name && name->is_scaled ? INNER_PREFIX : "", *text = name ? name->text : "";
    put_head(w, number, PB_WT_STRING, strlen(prefix) + strlen(text));
    put(w, prefix, (int64_t)strlen(prefix));
    put(w, text, (int64_t)strlen(text));
}

static void put_names(writer *w, uint32_t number, const symbols *names, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        put_inner_name(w, number, names->at[i]);
}

static void put_node(writer *w, const void *what)
{
    const onnx_node *node = what;
    const bool fixes_norm = becomes_fixed_norm(w->model, node);
    put_names(w, NODE_INPUT, &node->inputs, exported_inputs(w->model, node));
    put_names(w, NODE_OUTPUT, &node->outputs, fixes_norm ? 1 : node->outputs.count);
    field f = {.end = node->start, .limit = node->end};
    for (int64_t start = f.end; wire_next(&w->in, &f); start = f.end) {
        const bool is_mode =
            fixes_norm && f.number == NODE_ATTRIBUTE && strcmp(name_in(w, &f).text, "training_mode") == 0;
        if (f.number != NODE_INPUT && f.number != NODE_OUTPUT && !is_mode)
            copy_field(w, start, &f);
    }
}

static void put_evaluated_output(writer *w, const void *what)
{
    const symbol *name = what;
    put_inner_name(w, NODE_INPUT, name->in_evaluation);
    put_inner_name(w, NODE_OUTPUT, name);
    put_text(w, NODE_OP_TYPE, "Identity");
}

static void put_entry(writer *w, const void *what)
{
    put_text(w, ENTRY_KEY, ((const char *const *)what)[0]);
    put_text(w, ENTRY_VALUE, ((const char *const *)what)[1]);
}

/* Fills `out` with a run of elements, as the file's type has them. */
static void encode_run(writer *w, onnx_tensor *tensor, int64_t first, int64_t count, char *out)
{
    onnx_model *model = w->model;
    int64_t held[RUN];
    const bool is_float = tensor->type.dtype == SNUG_F32;
    const bool is_state = tensor->role == SNUG_STATE_WEIGHT || tensor->role == SNUG_STATE_BUFFER;
    const bool has_changed = is_state && (is_float || tensor->name->updated_by);
    model->status = has_changed
                        ? read_merged(model->host, w->source, tensor->state_name, NULL, first, count, (float *)held)
                        : read_tensor(model, tensor, first, count, held);
    const snug_dtype from = has_changed ? SNUG_F32 : tensor->type.dtype;
    const snug_dtype to = tensor->element == ELEMENT_DOUBLE     ? SNUG_F64
                          : tensor->element == ELEMENT_FLOAT16  ? SNUG_F16
                          : tensor->element == ELEMENT_BFLOAT16 ? SNUG_BF16
                                                                : SNUG_F32;
    const int64_t width = element_bytes(tensor->element);
    for (int64_t i = 0; i < count && !model->status; i++) {
        if (!is_float) {
            const int64_t value =
                has_changed ? (int64_t)snug_load_real(held, from, i) : snug_load_integer(held, from, i);
            memcpy(out + i * width, &value, (size_t)width);
            continue;
        }
        snug_store_real(out, to, i, snug_load_real(held, from, i));
        if (tensor->role == SNUG_STATE_WEIGHT && !isfinite(snug_load_real(out, to, i)))
            model_fail(model, "%s holds %g, which is not finite in its type", tensor->name->text,
                       snug_load_real(held, from, i));
    }
}

static void put_tensor(writer *w, const void *what)
{
    onnx_tensor *tensor = ((const symbol *)what)->tensor;
    const int64_t count = snug_type_elements(&tensor->type), width = element_bytes(tensor->element);
    const bool is_external = w->data && count * width > RUN;
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        put_head(w, TENSOR_DIMS, PB_WT_VARINT, (uint64_t)tensor->type.shape[axis]);
    put_head(w, TENSOR_ELEMENT, PB_WT_VARINT, (uint64_t)tensor->element);
    put_text(w, TENSOR_NAME, tensor->name->text);
    if (is_external) {
        const short_text offset = format_text("%" PRId64, w->data_bytes),
                         length = format_text("%" PRId64, count * width);
        put_message(w, TENSOR_EXTERNAL, put_entry, (const char *const[]){"location", w->data_name});
        put_message(w, TENSOR_EXTERNAL, put_entry, (const char *const[]){"offset", offset.text});
        put_message(w, TENSOR_EXTERNAL, put_entry, (const char *const[]){"length", length.text});
        put_head(w, TENSOR_LOCATION, PB_WT_VARINT, 1);
    } else {
        put_head(w, TENSOR_RAW, PB_WT_STRING, (uint64_t)(count * width));
    }
    *(is_external ? &w->data_bytes : &w->bytes) += count * width;
    for (int64_t first = 0; w->file && first < count && !w->model->status; first += RUN) {
        char run[RUN * sizeof(int64_t)];
        encode_run(w, tensor, first, snug_min(RUN, count - first), run);
        output_write(is_external ? w->data : w->file, run, snug_min(RUN, count - first) * width);
    }
}

/* ---- Nodes that scale a port ---- */

/* A node with one output, which has its name. That is one of these, or a number that counts the port's nodes. */
enum { OUTER_PORT = -1, INNER_PORT = -2 };

typedef struct added_node {
    const scaled_port *port;
    const char *op_type;
    int32_t inputs[3], output;
    int32_t element; /* of a Cast, or of a Constant */
    int32_t rank;    /* the rest is a Constant's: a vector, or a column */
    int64_t count;
    const void *items; /* int64_t or double */
} added_node;

static void put_value_name(writer *w, uint32_t number, const scaled_port *port, int32_t value)
{
    if (value == INNER_PORT)
        put_inner_name(w, number, port->name);
    else
        put_text(w, number,
                 value == OUTER_PORT ? port->name->text
                                     : format_text(PREPARING_PREFIX "%d/%d", (int)(port - w->ports.at), value).text);
}

static void put_constant(writer *w, const void *what)
{
    const added_node *node = what;
    for (int32_t axis = 0; axis < node->rank; axis++)
        put_head(w, TENSOR_DIMS, PB_WT_VARINT, axis ? 1 : (uint64_t)node->count);
    put_head(w, TENSOR_ELEMENT, PB_WT_VARINT, (uint64_t)node->element);
    put_head(w, TENSOR_RAW, PB_WT_STRING, (uint64_t)(node->count * element_bytes(node->element)));
    if (node->element != ELEMENT_FLOAT)
        put(w, node->items, node->count * element_bytes(node->element));
    for (int64_t i = 0; node->element == ELEMENT_FLOAT && i < node->count; i++)
        put(w, &(float){(float)((const double *)node->items)[i]}, sizeof(float));
}

static void put_added_attribute(writer *w, const void *what)
{
    const added_node *node = what;
    put_text(w, FIELD_NAME, node->items ? "value" : node->element ? "to" : "axis");
    put_head(w, FIELD_TYPE, PB_WT_VARINT, node->items ? ATTRIBUTE_TENSOR : ATTRIBUTE_INT);
    if (node->items)
        put_message(w, FIELD_TENSOR, put_constant, node);
    else
        put_head(w, FIELD_INT, PB_WT_VARINT, node->element ? (uint64_t)node->element : 1);
}

static void put_added_node(writer *w, const void *what)
{
    const added_node *node = what;
    for (int i = 0; i < 3 && node->inputs[i]; i++)
        put_value_name(w, NODE_INPUT, node->port, node->inputs[i]);
    put_value_name(w, NODE_OUTPUT, node->port, node->output);
    put_value_name(w, NODE_NAME, node->port, snug_max(node->output, 0));
    put_text(w, NODE_OP_TYPE, node->op_type);
    if (node->element || strcmp(node->op_type, "Gather") == 0)
        put_message(w, NODE_ATTRIBUTE, put_added_attribute, node);
}

typedef struct chain {
    writer *w;
    const scaled_port *port;
    int32_t element, count;
} chain;

static int32_t add_node(chain *c, added_node node)
{
    node.port = c->port;
    node.output = node.output ? node.output : ++c->count;
    put_message(c->w, GRAPH_NODE, put_added_node, &node);
    return node.output;
}

static int32_t apply(chain *c, const char *op_type, int32_t a, int32_t b)
{
    return add_node(c, (added_node){.op_type = op_type, .inputs = {a, b}});
}

static int32_t add_integers(chain *c, const int64_t *items, int64_t count)
{
    return add_node(c, (added_node){.op_type = "Constant", .element = ELEMENT_INT64, 1, count, items});
}

static int32_t add_column(chain *c, const double *items)
{
    return add_node(c, (added_node){.op_type = "Constant", .element = c->element, 2, c->port->features, items});
}

static int32_t converted(chain *c, int32_t x, int32_t element)
{
    const bool is_needed = c->element != c->port->element;
    return is_needed ? add_node(c, (added_node){.op_type = "Cast", .inputs = {x}, .element = element}) : x;
}

/* Whatever the port's shape, the work is done with its features on axis 1 of three. */
static void put_scaling(writer *w, const scaled_port *port)
{
    chain c = {w, port, port->element == ELEMENT_DOUBLE ? ELEMENT_DOUBLE : ELEMENT_FLOAT, 0};
    const int32_t from = port->sources ? OUTER_PORT : INNER_PORT, to = port->sources ? INNER_PORT : OUTER_PORT;
    const int32_t shifts = add_column(&c, port->shifts), factors = add_column(&c, port->factors);
    const int32_t shape = add_integers(&c, (int64_t[]){-1, port->features, port->trailing}, 3);
    int32_t x = converted(&c, apply(&c, "Reshape", from, shape), c.element);
    if (port->sources) {
        x = apply(&c, "Gather", x, add_integers(&c, port->sources, port->features));
        const int32_t missing = apply(&c, "IsNaN", x, 0), fills = add_column(&c, port->fills);
        x = apply(&c, "Mul", apply(&c, "Sub", x, shifts), factors);
        x = add_node(&c, (added_node){.op_type = "Where", .inputs = {missing, fills, x}});
    } else {
        x = apply(&c, "Add", apply(&c, "Mul", x, factors), shifts);
    }
    x = converted(&c, x, port->element);
    add_node(&c, (added_node){.op_type = "Reshape", .inputs = {x, apply(&c, "Shape", from, 0)}, to});
}

static void put_scalings(writer *w, bool of_inputs)
{
    for (int32_t i = 0; i < w->ports.count; i++)
        if ((w->ports.at[i].sources != NULL) == of_inputs)
            put_scaling(w, &w->ports.at[i]);
}

/* ---- The whole ---- */

static bool is_exported_tensor(const onnx_tensor *tensor)
{
    return tensor->name && tensor->name->exported && tensor->name->tensor == tensor;
}

static void put_graph(writer *w, const void *what)
{
    const onnx_model *model = w->model;
    put_scalings(w, true);
    for (int32_t i = 0; i < model->graph.node_count; i++)
        if (is_exported_node(&model->graph.nodes[i]))
            put_message(w, GRAPH_NODE, put_node, &model->graph.nodes[i]);
    for (int32_t i = 0; i < model->outputs.count; i++)
        if (model->outputs.at[i]->in_evaluation && is_exported_output(model, model->outputs.at[i]))
            put_message(w, GRAPH_NODE, put_evaluated_output, model->outputs.at[i]);
    put_scalings(w, false);
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next)
        if (is_exported_tensor(tensor))
            put_message(w, GRAPH_INITIALIZER, put_tensor, tensor->name);

    field f = wire_open(what);
    for (int64_t start = f.end; wire_next(&w->in, &f); start = f.end) {
        const bool is_value = f.number == GRAPH_INPUT || f.number == GRAPH_OUTPUT || f.number == GRAPH_VALUE_INFO;
        const symbol *name = is_value ? model_lookup(model, 0, name_in(w, &f).text) : NULL;
        const bool stays = f.number == GRAPH_OUTPUT ? is_exported_output(model, name)
                           : is_value ? name && name->exported && (f.number == GRAPH_INPUT || name->tensor)
                                      : f.number != GRAPH_NODE && f.number != GRAPH_INITIALIZER;
        if (stays)
            copy_field(w, start, &f);
    }
}

static void put_model(writer *w)
{
    field f = {.limit = w->model->file_bytes};
    for (int64_t start = 0; wire_next(&w->in, &f); start = f.end) {
        if (f.number == MODEL_GRAPH)
            put_message(w, MODEL_GRAPH, put_graph, &f);
        else if (f.number != MODEL_METADATA || strncmp(name_in(w, &f).text, "snug.", 5) != 0)
            copy_field(w, start, &f);
    }
    if (w->source->preparation)
        put_message(w, MODEL_METADATA, put_entry, (const char *const[]){"snug.preparation", w->source->preparation});
}

static snug_status refuse_existing(snug_host *host, const char *path)
{
    return access(path, F_OK) == 0
               ? host->fail(host, SNUG_BAD_INPUT, "%s exists already; remove it, or name another path", path)
               : SNUG_OK;
}

snug_status export_model(onnx_model *model, const snug_export_request *request, const snug_export_source *source)
{
    snug_host *host = model->host;
    if (strcmp(request->format, "onnx") != 0 || request->dtype)
        return host->fail(host, SNUG_BAD_INPUT,
                          "an ONNX model exports only to the format \"onnx\", in its file's own dtypes");
    model->status = SNUG_OK;
    choose_exported(model);
    writer w = {model, source, choose_scaled_ports(model, source->preparation), .in = {.model = model}};
    put_model(&w);
    const bool is_large = w.bytes > LARGEST_SINGLE_FILE;
    const size_t length = strlen(request->path);
    char *data_path = model_allocate(model, (int64_t)(length + sizeof ".data"));
    SNUG_TRY(model->status);
    snprintf(data_path, length + sizeof ".data", "%s.data", request->path);
    SNUG_TRY(refuse_existing(host, request->path));
    if (is_large)
        SNUG_TRY(refuse_existing(host, data_path));

    output_file file, data;
    model->status = output_open(host, request->path, w.file = &file);
    if (is_large && !model->status) {
        model->status = output_open(host, data_path, w.data = &data);
        w.data_name = strrchr(data_path, '/') ? strrchr(data_path, '/') + 1 : data_path;
    }
    put_model(&w);
    const snug_status status = model->status ? model->status : file.status;
    SNUG_TRY(output_close(&file, w.data ? output_close(&data, status) : status));
    report_ports(model, &w.ports, request->path);
    return SNUG_OK;
}
