#include "writer.h"

#include <ctype.h>
#include <snug/half.h>
#include <stdlib.h>

/* The field numbers are written out here, so that the plugin's schema is checked against a second copy. */

typedef struct span {
    const char *at;
    size_t length;
} span;

void put_bytes(message *to, const void *data, size_t bytes)
{
    if (to->bytes + bytes >= to->capacity)
        to->data = realloc(to->data, to->capacity = 2 * (to->bytes + bytes) + 16);
    if (!to->data)
        abort();
    if (bytes)
        memcpy(to->data + to->bytes, data, bytes);
    to->bytes += bytes;
}

static void put_varint(message *to, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        put_bytes(to, &(uint8_t){(uint8_t)(value | 128U)}, 1);
    put_bytes(to, &(uint8_t){(uint8_t)value}, 1);
}

void put_number(message *to, int field, int64_t value)
{
    put_varint(to, (uint64_t)field << 3);
    put_varint(to, (uint64_t)value);
}

void put_field(message *to, int field, const void *data, size_t bytes)
{
    put_varint(to, (uint64_t)field << 3 | 2);
    put_varint(to, bytes);
    put_bytes(to, data, bytes);
}

void put_message(message *to, int field, message inner)
{
    put_field(to, field, inner.data, inner.bytes);
    free(inner.data);
}

static void put_span(message *to, int field, span text)
{
    put_field(to, field, text.at, text.length);
}

static void put_entry(message *to, int field, const char *key, span value)
{
    message entry = {0};
    put_field(&entry, 1, key, strlen(key));
    put_span(&entry, 2, value);
    put_message(to, field, entry);
}

static bool take(const char **text, const char *expected)
{
    *text += strspn(*text, " ");
    const bool found = strncmp(*text, expected, strlen(expected)) == 0;
    *text += found ? strlen(expected) : 0;
    return found;
}

static span take_word(const char **text)
{
    take(text, "");
    const span word = {*text, strcspn(*text, " ,;()[]{}=\"\n")};
    *text += word.length;
    return word;
}

static void take_names(const char **text, message *to, int field)
{
    do
        put_span(to, field, take_word(text));
    while (take(text, ","));
}

static int take_element(const char **text)
{
    static const char letters[] = "?f?????l?thd????b";
    const int element = (int)(strchr(letters, take_word(text).at[0]) - letters);
    assert_true(take(text, "["));
    return element;
}

static message take_value_info(const char **text)
{
    message info = {0}, type = {0}, tensor = {0}, shape = {0};
    put_span(&info, 1, take_word(text));
    take(text, "");
    if (strchr(";}\n", **text))
        return info;
    put_number(&tensor, 1, take_element(text));
    for (; !take(text, "]"); take(text, ",")) {
        message dim = {0};
        const span word = take_word(text);
        if (isdigit(word.at[0]))
            put_number(&dim, 1, strtoll(word.at, NULL, 10));
        else
            put_span(&dim, 2, word);
        put_message(&shape, 1, dim);
    }
    put_message(&tensor, 2, shape);
    put_message(&type, 1, tensor);
    put_message(&info, 2, type);
    return info;
}

static void put_element(message *data, int element, double value)
{
    switch (element) {
    case 1: put_bytes(data, &(float){(float)value}, 4); break;
    case 11: put_bytes(data, &value, 8); break;
    case 16: put_bytes(data, &(uint16_t){snug_bf16_from_float((float)value)}, 2); break;
    case 10: put_varint(data, snug_f16_from_float((float)value)); break;
    default: put_varint(data, (uint64_t)(int64_t)value); break;
    }
}

static message take_tensor(const char **text, bool external)
{
    message tensor = {0}, data = {0};
    const span name = take_word(text);
    const int element = take_element(text);
    put_span(&tensor, 8, name);
    put_number(&tensor, 2, element);
    uint64_t count = 1, seed = (uint64_t)name.at[0] * 131 + (uint64_t)name.at[name.length - 1];
    for (; !take(text, "]"); take(text, ",")) {
        const int64_t length = strtoll(take_word(text).at, NULL, 10);
        put_number(&tensor, 1, length);
        count *= (uint64_t)length;
    }
    if (external) {
        put_entry(&tensor, 13, "location", take_word(text));
        put_entry(&tensor, 13, "offset", take_word(text));
        put_number(&tensor, 14, 1);
        return tensor;
    }
    double values[64];
    size_t given = 0;
    for (span word; (word = take_word(text)).length;)
        values[given++] = strtod(word.at, NULL);
    for (uint64_t i = 0; i < count; i++)
        put_element(&data, element, given ? values[i % given] : test_random_float(&seed));
    /* Each type goes in the field that onnx.helper uses, except float32 and bfloat16, which are raw. */
    put_message(&tensor, element == 7 ? 7 : element == 11 ? 10 : element == 9 || element == 10 ? 5 : 9, data);
    return tensor;
}

static message take_graph(const char **text, int node_field, message *model);

/* Of strings, floats or integers. */
static void take_list(const char **text, message *attribute)
{
    int type = 7;
    for (; !take(text, "]"); take(text, ",")) {
        const bool quoted = take(text, "\"");
        const span word = take_word(text);
        assert_true(word.length > 0 && take(text, "\"") == quoted);
        type = quoted ? 8 : memchr(word.at, '.', word.length) ? 6 : 7;
        if (type == 6) {
            put_varint(attribute, 7 << 3 | 5);
            put_element(attribute, 1, strtod(word.at, NULL));
        } else if (type == 7) {
            put_number(attribute, 8, strtoll(word.at, NULL, 10));
        } else {
            put_span(attribute, 9, word);
        }
    }
    put_number(attribute, 20, type);
}

static message take_attribute(const char **text, span name)
{
    message attribute = {0};
    put_span(&attribute, 1, name);
    assert_true(take(text, "="));
    if (take(text, "$")) {
        put_span(&attribute, 21, take_word(text));
    } else if (take(text, "{")) {
        put_message(&attribute, 6, take_graph(text, 1, NULL));
    } else if (take(text, "tensor ")) {
        put_message(&attribute, 5, take_tensor(text, false));
    } else if (take(text, "\"")) {
        const size_t length = strcspn(*text, "\"");
        put_field(&attribute, 4, *text, length);
        put_number(&attribute, 20, 3);
        *text += length + 1;
    } else if (take(text, "[")) {
        take_list(text, &attribute);
    } else {
        const span word = take_word(text);
        const bool real = memchr(word.at, '.', word.length);
        put_number(&attribute, 20, real ? 1 : 2);
        if (real) {
            put_varint(&attribute, 2 << 3 | 5);
            put_element(&attribute, 1, strtod(word.at, NULL));
        } else {
            put_number(&attribute, 3, strtoll(word.at, NULL, 10));
        }
    }
    return attribute;
}

static void take_call(const char **text, message *to, int domain_field, int name_field, int input_field)
{
    span name = take_word(text);
    const char *colons = memchr(name.at, ':', name.length);
    if (colons) {
        put_field(to, domain_field, name.at, (size_t)(colons - name.at));
        name = (span){colons + 2, name.length - (size_t)(colons + 2 - name.at)};
    }
    put_span(to, name_field, name);
    assert_true(take(text, "("));
    if (**text != ')')
        take_names(text, to, input_field);
    assert_true(take(text, ")"));
}

/* json_text has turned the single quotes that PyTorch writes into double ones. */
static span take_lines(const char **text)
{
    assert_true(take(text, "`"));
    const size_t length = strcspn(*text, "`");
    char *lines = (char *)json_text("%.*s", (int)length, *text);
    for (char *quote = lines; (quote = strchr(quote, '"'));)
        *quote = '\'';
    *text += length + 1;
    return (span){lines, length};
}

static message take_node(const char **text)
{
    message node = {0};
    take_names(text, &node, 2);
    assert_true(take(text, "="));
    take_call(text, &node, 7, 4, 1);
    for (span name; (*text)[strspn(*text, " ")] != '@' && (name = take_word(text)).length;)
        put_message(&node, 5, take_attribute(text, name));
    if (take(text, "@module "))
        put_entry(&node, 9, "pkg.torch.onnx.name_scopes", take_lines(text));
    if (take(text, "@call "))
        put_entry(&node, 9, "pkg.torch.onnx.fx_node", take_lines(text));
    return node;
}

static message take_function(const char **text)
{
    message function = {0};
    take_call(text, &function, 10, 1, 4);
    take_names(text, &function, 5);
    assert_true(take(text, "{"));
    const message nodes = take_graph(text, 7, NULL);
    put_bytes(&function, nodes.data, nodes.bytes);
    free(nodes.data);
    return function;
}

static message take_mark(const char **text)
{
    message info = {0};
    put_span(&info, 1, take_word(text));
    put_entry(&info, 4, "pkg.torch.export.graph_signature.InputSpec.kind", take_word(text));
    put_entry(&info, 4, "pkg.torch.export.graph_signature.InputSpec.persistent", take_word(text));
    return info;
}

static message take_graph(const char **text, int node_field, message *model)
{
    message graph = {0};
    while (*(*text += strspn(*text, " ;\n")) && !take(text, "}")) {
        if (take(text, "input "))
            put_message(&graph, 11, take_value_info(text));
        else if (take(text, "output "))
            put_message(&graph, 12, take_value_info(text));
        else if (take(text, "tensor "))
            put_message(&graph, 5, take_tensor(text, false));
        else if (take(text, "external "))
            put_message(&graph, 5, take_tensor(text, true));
        else if (take(text, "mark "))
            put_message(&graph, 13, take_mark(text));
        else if (take(text, "signature "))
            put_entry(&graph, 16, "pkg.torch.export.ExportedProgram.graph_signature", take_lines(text));
        else if (model && take(text, "from pytorch"))
            put_field(model, 2, "pytorch", 7);
        else if (model && take(text, "function "))
            put_message(model, 25, take_function(text));
        else
            put_message(&graph, node_field, take_node(text));
    }
    return graph;
}

message write_graph(const char *text)
{
    return take_graph(&text, 1, NULL);
}

message write_model(const char *text)
{
    message model = {0};
    const message graph = take_graph(&text, 1, &model);
    put_message(&model, 7, graph);
    for (int own = 0; own < 2; own++) {
        message opset = {0};
        put_field(&opset, 1, "my", own ? 2 : 0);
        put_number(&opset, 2, own ? 3 : 20);
        put_message(&model, 8, opset);
    }
    return model;
}

void open_model(harness *test, const char *text, const char *more)
{
    const message model = write_model(text);
    scratch_write("model.onnx", model.data, model.bytes);
    free(model.data);
    harness_open(test, "{'model': {'use': 'onnx', 'path': 'model.onnx'}%s%s}", *more ? ", " : "", more);
}
