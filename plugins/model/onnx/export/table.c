#include "table.h"

#include "../file/schema.h"
#include "export.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <snug/util.h>
#include <stdarg.h>
#include <stdio.h>

static const double MOST_ROUNDING = 0.01; /* of a column's deviation */

static void add_text(short_text *to, const char *format, ...) SNUG_PRINTF(2);
static void add_text(short_text *to, const char *format, ...)
{
    const size_t used = strlen(to->text), room = sizeof to->text - used;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(to->text + used, room, format, arguments) >= room) {
        char *end = to->text + sizeof to->text - sizeof "...";
        while ((*end & 0xC0) == 0x80) /* within a character */
            end--;
        memset(end, '.', (size_t)(to->text + sizeof to->text - 1 - end));
    }
    va_end(arguments);
}

static const json_t *of_column(const json_t *field, const char *key, size_t column)
{
    return json_array_get(json_object_get(field, key), column);
}

static size_t count_columns(const json_t *field)
{
    return json_array_size(json_object_get(field, "columns"));
}

static const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static bool is_kind(const json_t *reading, const char *kind)
{
    return strcmp(text_of(json_object_get(reading, "kind")), kind) == 0;
}

static int64_t features_of(const json_t *reading)
{
    return is_kind(reading, "category") ? (int64_t)json_array_size(json_object_get(reading, "categories"))
                                        : 1 + json_is_true(json_object_get(reading, "flag"));
}

static bool start_port(onnx_model *model, const json_t *field, symbol *name, scaled_port *out_port)
{
    *out_port = (scaled_port){name, name->element, .trailing = 1};
    for (size_t i = 0; i < count_columns(field); i++)
        out_port->features += features_of(of_column(field, "readings", i));
    out_port->shifts =
        out_port->features ? model_allocate(model, 3 * out_port->features * (int64_t)sizeof(double)) : NULL;
    if (!out_port->shifts)
        return false;
    out_port->factors = out_port->shifts + out_port->features;
    out_port->fills = out_port->factors + out_port->features;
    return true;
}

static void describe_column(const json_t *reading, const char *name, short_text *to)
{
    const json_t *categories = json_object_get(reading, "categories");
    add_text(to, "%s\"%s\"%s", *to->text ? "; " : "", name, is_kind(reading, "date") ? " in days since 1970" : "");
    for (size_t i = 0; i < json_array_size(categories); i++)
        add_text(to, "%s\"%s\"", i ? ", " : " one-hot over ", text_of(json_array_get(categories, i)));
    if (json_is_true(json_object_get(reading, "flag")))
        add_text(to, "; any number, for its flag");
}

static double rounding_of(int32_t element)
{
    return (element == ELEMENT_DOUBLE ? DBL_EPSILON : element == ELEMENT_FLOAT ? FLT_EPSILON : 0x1p-10) / 2;
}

static void set_feature(scaled_port *port, int64_t k, int64_t source, double shift, double factor, double fill)
{
    port->sources[k] = source;
    port->shifts[k] = shift;
    port->factors[k] = factor;
    port->fills[k] = fill;
}

static void prepare_columns(onnx_model *model, const json_t *field, scaled_port *port)
{
    if (!(port->sources = model_allocate(model, port->features * (int64_t)sizeof *port->sources)))
        return;
    for (int64_t i = 0, k = 0; i < (int64_t)count_columns(field); i++) {
        const json_t *reading = of_column(field, "readings", (size_t)i);
        const json_t *fill = json_is_object(reading) ? json_object_get(reading, "fill") : reading;
        const double mean = json_number_value(of_column(field, "mean", (size_t)i));
        const double deviation = json_number_value(of_column(field, "std", (size_t)i));
        const char *name = text_of(of_column(field, "columns", (size_t)i));
        describe_column(reading, name, &port->contents);
        if (fabs(mean) * rounding_of(port->element) > MOST_ROUNDING * deviation)
            port->coarse_column = format_text("%s", name);
        const bool is_category = is_kind(reading, "category");
        for (const int64_t first = k; k < first + features_of(reading); k++) {
            if (is_category)
                set_feature(port, k, k, 0, 1, 0);
            else if (k > first) /* the flag */
                set_feature(port, k, first, 0, 0, 1);
            else
                set_feature(port, k, k, mean, 1 / deviation,
                            json_is_number(fill) ? (json_number_value(fill) - mean) / deviation : NAN);
        }
    }
}

static bool can_be_scaled(const symbol *name)
{
    return dtype_of_element(name->element) == SNUG_F32 && !name->in_subgraph;
}

static void add_port(onnx_model *model, scaled_ports *ports, const scaled_port *port)
{
    port->name->is_scaled = true;
    MODEL_APPEND(model, ports->at, ports->count, *port);
}

static void choose_input(onnx_model *model, const json_t *table, const snug_model_input *input, scaled_ports *ports)
{
    const json_t *field = json_object_get(json_object_get(table, "fields"), input->name);
    symbol *name = model_lookup(model, 0, input->name);
    const int64_t *shape = input->type.shape, window = json_integer_value(json_object_get(table, "window"));
    scaled_port port;
    if (!field || !name->exported || input->type.dtype != SNUG_F32 || !start_port(model, field, name, &port))
        return;
    if (!can_be_scaled(name) || is_exported_output(model, name)) {
        add_text(&ports->left, "%sfill and standardize \"%s\"", *ports->left.text ? ", and " : "", name->text);
        return;
    }
    if (window > 0 && input->type.rank == 3 && shape[1] == port.features && shape[2] != port.features)
        port.trailing = window;
    prepare_columns(model, field, &port);
    add_port(model, ports, &port);
}

/* Which of several outputs estimates the target is for the loss to say, which the file does not know. */
static void choose_output(onnx_model *model, const json_t *table, scaled_ports *ports)
{
    const json_t *field = json_object_get(json_object_get(table, "fields"), text_of(json_object_get(table, "target")));
    bool is_standardized = false;
    for (size_t i = 0; i < count_columns(field); i++)
        is_standardized |=
            json_number_value(of_column(field, "mean", i)) != 0 || json_number_value(of_column(field, "std", i)) != 1;
    symbol *name = NULL;
    int32_t count = 0;
    for (int32_t i = 0; i < model->outputs.count; i++)
        if (is_exported_output(model, model->outputs.at[i]) && count++ == 0)
            name = model->outputs.at[i];
    scaled_port port;
    if (!is_standardized || !name || !start_port(model, field, name, &port))
        return;
    if (count > 1 || !can_be_scaled(name) || !name->producer) {
        add_text(&ports->left, "%sturn its standardized estimate back into the target's units",
                 *ports->left.text ? ", and " : "");
        return;
    }
    for (int64_t k = 0; k < port.features; k++) {
        port.shifts[k] = json_number_value(of_column(field, "mean", (size_t)k));
        port.factors[k] = json_number_value(of_column(field, "std", (size_t)k));
    }
    add_port(model, ports, &port);
}

static void describe_pixels(const json_t *saved, short_text *to)
{
    add_text(to, "resize pictures, and give (level / 255 - mean) / std, with");
    for (int i = 0; i < 2; i++)
        for (size_t k = 0; k < 3; k++)
            add_text(to, "%s%g",
                     k   ? ", "
                     : i ? " and a std of "
                         : " a mean of ",
                     json_number_value(of_column(saved, i ? "std" : "mean", k)));
}

scaled_ports choose_scaled_ports(onnx_model *model, const char *preparation)
{
    scaled_ports ports = {0};
    for (int32_t i = 0; i < model->input_names.count; i++)
        model->input_names.at[i]->is_scaled = false;
    for (int32_t i = 0; i < model->outputs.count; i++)
        model->outputs.at[i]->is_scaled = false;
    if (!preparation)
        return ports;
    json_error_t error;
    json_auto_t *saved = json_loads(preparation, 0, &error);
    if (!saved && json_error_code(&error) == json_error_out_of_memory)
        model->status = model->host->fail(model->host, SNUG_OUT_OF_MEMORY, "out of memory");
    if (strcmp(text_of(json_object_get(saved, "plugin")), "csv") == 0) {
        for (int32_t i = 0; i < model->input_names.count; i++)
            choose_input(model, saved, &model->inputs[i], &ports);
        choose_output(model, saved, &ports);
    } else if (json_array_size(json_object_get(saved, "std")) == 3) {
        describe_pixels(saved, &ports.left);
    } else {
        add_text(&ports.left, "scale and encode its inputs");
    }
    return ports;
}

void report_ports(const onnx_model *model, const scaled_ports *ports, const char *path)
{
    snug_host *host = model->host;
    for (int32_t i = 0; i < ports->count; i++) {
        const scaled_port *port = &ports->at[i];
        if (port->sources)
            host->log(host, SNUG_LOG_NOTE, "%s takes \"%s\" in the table's own units, with NaN for a missing value: %s",
                      path, port->name->text, port->contents.text);
        else
            host->log(host, SNUG_LOG_NOTE, "%s gives \"%s\" in the table's own units", path, port->name->text);
        if (*port->coarse_column.text)
            host->log(host, SNUG_LOG_WARNING,
                      "\"%s\" varies too little for the type of \"%s\" to hold it well; subtract a round number from "
                      "it, or make that input float64",
                      port->coarse_column.text, port->name->text);
    }
    if (*ports->left.text)
        host->log(host, SNUG_LOG_NOTE,
                  "a program that runs %s must %s, as training did; the metadata \"snug.preparation\" records how",
                  path, ports->left.text);
}

static void restore_names(onnx_model *model, const symbols *names)
{
    for (int32_t i = 0; i < names->count; i++)
        if (names->at[i] && strncmp(names->at[i]->text, INNER_PREFIX, strlen(INNER_PREFIX)) == 0)
            names->at[i] = model_intern(model, 0, names->at[i]->text + strlen(INNER_PREFIX));
}

/* Here the data plugin prepares the values, and must not find that done twice. */
void drop_preparation(onnx_model *model)
{
    onnx_graph *graph = &model->graph;
    const int32_t count = graph->node_count;
    graph->node_count = 0;
    for (int32_t i = 0; i < count; i++)
        if (strncmp(graph->nodes[i].name, PREPARING_PREFIX, strlen(PREPARING_PREFIX)) != 0)
            graph->nodes[graph->node_count++] = graph->nodes[i];
    if (graph->node_count == count)
        return;
    for (int32_t i = 0; i < graph->node_count; i++) {
        restore_names(model, &graph->nodes[i].inputs);
        restore_names(model, &graph->nodes[i].outputs);
    }
    model->host->log(model->host, SNUG_LOG_NOTE,
                     "%s has nodes that fill and scale a table's values for other programs. Snug leaves them out, so "
                     "give the data the options that it had in training",
                     model->path);
}
