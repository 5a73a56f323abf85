/* Copies the file field by field. A message's length comes before it, so each is first written to nowhere. */
#include "export.h"

#include "../file/schema.h"
#include "../file/wire.h"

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

static void put_names(writer *w, uint32_t number, const symbols *names, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        put_text(w, number, names->at[i] ? names->at[i]->text : "");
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
    put_text(w, NODE_INPUT, name->in_evaluation->text);
    put_text(w, NODE_OUTPUT, name->text);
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

static bool is_exported_tensor(const onnx_tensor *tensor)
{
    return tensor->name && tensor->name->exported && tensor->name->tensor == tensor;
}

static void put_graph(writer *w, const void *what)
{
    const onnx_model *model = w->model;
    for (int32_t i = 0; i < model->graph.node_count; i++)
        if (is_exported_node(&model->graph.nodes[i]))
            put_message(w, GRAPH_NODE, put_node, &model->graph.nodes[i]);
    for (int32_t i = 0; i < model->outputs.count; i++)
        if (model->outputs.at[i]->in_evaluation && is_exported_output(model, model->outputs.at[i]))
            put_message(w, GRAPH_NODE, put_evaluated_output, model->outputs.at[i]);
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
    writer w = {model, source, .in = {.model = model}};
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
    if (source->preparation)
        host->log(host, SNUG_LOG_NOTE,
                  "%s does not scale or encode data as training did; its metadata \"snug.preparation\" records how",
                  request->path);
    return SNUG_OK;
}
