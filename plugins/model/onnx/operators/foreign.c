/* Nodes whose operator a plugin supplies. */
#include "../file/schema.h"
#include "../step.h"

#include <inttypes.h>

short_text foreign_name(const onnx_node *node, int64_t version)
{
    const char *domain = *node->domain ? node->domain : "ai.onnx";
    return version ? format_text("%s::%s@%" PRId64, domain, node->op_type, version)
                   : format_text("%s::%s", domain, node->op_type);
}

/* ONNX has no booleans, so an integer stands for one wherever the operator declares it. */
static bool is_flag(const snug_operator *op, const char *name)
{
    for (const snug_option *row = op ? op->attributes : NULL; row && row->name;
         row = (const snug_option *)((const char *)row + row->size))
        if (strcmp(row->name, name) == 0)
            return row->type == SNUG_ATTR_BOOL;
    return false;
}

static snug_attr convert(const step *s, const snug_operator *op, const char *name, const onnx_attribute *from)
{
    switch (from->type) {
    case ATTRIBUTE_INT: return is_flag(op, name) ? SNUG_FLAG(name, from->ints[0]) : SNUG_INT(name, from->ints[0]);
    case ATTRIBUTE_FLOAT: return SNUG_FLOAT(name, from->floats[0]);
    case ATTRIBUTE_STRING: return SNUG_STRING(name, from->strings[0]);
    case ATTRIBUTE_INTS: return SNUG_INTS(name, from->ints, from->int_count);
    case ATTRIBUTE_FLOATS: return SNUG_FLOATS(name, from->floats, from->float_count);
    case ATTRIBUTE_STRINGS: return SNUG_STRINGS(name, from->strings, from->string_count);
    default:
        refuse(s, "attribute %s is neither numbers nor text, so no plugin can take it. Make it an input", name);
        return SNUG_INT(name, 0);
    }
}

void translate_foreign(const step *s, int64_t version)
{
    const onnx_node *node = s->node;
    const short_text name = foreign_name(node, version);
    const snug_operator *op = s->trace->real->find_operator(s->trace->real, name.text);
    snug_attr *attrs = table_room(s->graph, node->attributes.count, sizeof *attrs);
    snug_value *inputs = table_room(s->graph, node->inputs.count, sizeof *inputs);
    if (s->graph->status)
        return;

    int32_t attr_count = 0, input_count = 0, output_count = 0;
    for (int32_t i = 0; i < node->attributes.count; i++) {
        const onnx_attribute *given = attribute(s, node->attributes.at[i].name);
        if (given)
            attrs[attr_count++] = convert(s, op, node->attributes.at[i].name, given);
    }
    for (int32_t i = 0; i < node->inputs.count; i++)
        input_count = (inputs[i] = input(s, i)) ? i + 1 : input_count;
    for (int32_t k = 0; k < node->outputs.count; k++)
        output_count = output_is_used(s, k) ? k + 1 : output_count;

    const snug_value first = trace_add(s->trace, name.text, (snug_values){inputs, input_count},
                                       (snug_attrs){attrs, attr_count}, output_count);
    for (int32_t k = 0; k < output_count; k++)
        set_output(s, k, first + k);
}
