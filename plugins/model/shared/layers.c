#include "model/shared/layers.h"

#include "common/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

static void extend(char *path, size_t room, const char *name)
{
    const size_t used = strlen(path);
    snprintf(path + used, room - used, "%s%s", used ? "." : "", name);
}

module renamed(module parent, const char *name, const char *old_name)
{
    extend(parent.path, sizeof parent.path, name);
    extend(parent.old_path, sizeof parent.old_path, old_name);
    return parent;
}

module child(module parent, const char *format, ...)
{
    char name[sizeof parent.path];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return renamed(parent, name, name);
}

module head(module parent, const char *name)
{
    parent.state_flags |= SNUG_STATE_FLAG_HEAD;
    return child(parent, "%s", name);
}

module base_model(module root, const char *name)
{
    root.optional_prefix = (int32_t)strlen(name) + 1;
    return child(root, "%s", name);
}

snug_graph *inside(module at)
{
    at.graph->set_name(at.graph, at.path);
    return at.graph;
}

/* `old_name`, which may be NULL, is what older files call it. */
static snug_value declare(module at, int32_t role, const char *name, const char *old_name, snug_type type,
                          initializer rule)
{
    if (at.graph->status)
        return SNUG_NO_VALUE;
    const module state = child(at, "%s", name), old = child(at, "%s", old_name ? old_name : name);
    const char *const paths[] = {state.path, state.old_path, old.path, old.old_path};
    const char *aliases[9] = {NULL}, **next = aliases;
    for (int i = 0; i < 4; i++) {
        if (i > 0 && (strcmp(paths[i], state.path) == 0 || (i == 3 && (!old_name || !strcmp(old.old_path, old.path)))))
            continue;
        if (i > 0)
            *next++ = paths[i];
        if (at.optional_prefix)
            *next++ = paths[i] + at.optional_prefix;
    }
    *next = at.tied_to;

    const snug_status status = initializer_record(at.net->host, at.net->initializers, state.path, rule);
    if (status)
        at.graph->fail(at.graph, status, "out of memory while declaring %s", state.path);
    const snug_state_spec spec = {sizeof spec, role, state.path, type, at.state_flags, .aliases = aliases};
    return at.graph->state(at.graph, &spec);
}

snug_value parameter(module at, const char *name, snug_type type, initializer rule)
{
    return declare(at, SNUG_STATE_WEIGHT, name, NULL, type, rule);
}

int64_t length_of(module at, snug_value x, int32_t axis)
{
    const snug_type *type = snug_type_of(at.graph, x);
    return type->rank ? type->shape[axis < 0 ? axis + type->rank : axis] : 0;
}

snug_value project(module at, snug_value x, snug_value weight, snug_value bias)
{
    return at.graph->add(inside(at), "matmul", SNUG_VALUES(x, weight, bias),
                         SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
}

snug_value linear(module at, snug_value x, int64_t features)
{
    const int64_t fan_in = length_of(at, x, -1);
    const initializer rule = UNIFORM(1 / sqrt((double)fan_in));
    const snug_value weight = parameter(at, "weight", FLOATS(features, fan_in), rule);
    return project(at, x, weight, parameter(at, "bias", FLOATS(features), rule));
}

snug_value normal_linear(module at, snug_value x, int64_t features, double deviation, bool transposed)
{
    const int64_t fan_in = length_of(at, x, -1);
    const snug_type type = transposed ? FLOATS(fan_in, features) : FLOATS(features, fan_in);
    const snug_value weight = parameter(at, "weight", type, NORMAL(deviation));
    const snug_value bias = parameter(at, "bias", FLOATS(features), CONSTANT(0));
    return at.graph->add(inside(at), "matmul", SNUG_VALUES(x, weight, bias),
                         SNUG_ATTRS(SNUG_FLAG("transpose_b", !transposed)));
}

snug_value dense(module at, snug_value x, int64_t features, double deviation, bool biased)
{
    if (biased)
        return normal_linear(at, x, features, deviation, false);
    return project(at, x, parameter(at, "weight", FLOATS(features, length_of(at, x, -1)), NORMAL(deviation)),
                   SNUG_NO_VALUE);
}

snug_value convolve(module at, snug_value x, snug_value weight, snug_value bias, int64_t stride, int64_t padding)
{
    const int64_t strides[] = {stride, stride}, ones[] = {1, 1}, pads[] = {padding, padding, padding, padding};
    return at.graph->add(inside(at), "conv", SNUG_VALUES(x, weight, bias),
                         SNUG_ATTRS(SNUG_INTS("strides", strides, 2), SNUG_INTS("dilations", ones, 2),
                                    SNUG_INTS("pads", pads, 4), SNUG_INT("groups", 1)));
}

snug_value pool(module at, const char *op, snug_value x, const int64_t kernel[2], int64_t stride, int64_t padding)
{
    const int64_t strides[] = {stride, stride}, ones[] = {1, 1}, pads[] = {padding, padding, padding, padding};
    return at.graph->add(inside(at), op, SNUG_VALUES(x),
                         SNUG_ATTRS(SNUG_INTS("kernel", kernel, 2), SNUG_INTS("strides", strides, 2),
                                    SNUG_INTS("dilations", ones, 2), SNUG_INTS("pads", pads, 4)));
}

snug_value flatten(module at, snug_value x)
{
    const int64_t features = length_of(at, x, 1) * length_of(at, x, 2) * length_of(at, x, 3);
    return emit_reshape(inside(at), x, AXES(length_of(at, x, 0), features));
}

snug_value batch_norm(module at, snug_value x)
{
    const snug_type type = FLOATS(length_of(at, x, 1));
    batch_norm_state state;
    state.scale = parameter(at, "weight", type, CONSTANT(1));
    state.bias = parameter(at, "bias", type, CONSTANT(0));
    state.mean = declare(at, SNUG_STATE_BUFFER, "running_mean", NULL, type, CONSTANT(0));
    state.variance = declare(at, SNUG_STATE_BUFFER, "running_var", NULL, type, CONSTANT(1));
    return emit_batch_norm(inside(at), x, state, 1e-5, 0.1);
}

snug_value layer_norm(module at, snug_value x, double epsilon)
{
    const snug_type type = FLOATS(length_of(at, x, -1));
    const snug_value scale = declare(at, SNUG_STATE_WEIGHT, "weight", "gamma", type, CONSTANT(1));
    const snug_value bias = declare(at, SNUG_STATE_WEIGHT, "bias", "beta", type, CONSTANT(0));
    return at.graph->add(inside(at), "layer_norm", SNUG_VALUES(x, scale, bias),
                         SNUG_ATTRS(SNUG_FLOAT("epsilon", epsilon)));
}

snug_value rms_norm(module at, snug_value x, double epsilon, double offset)
{
    const snug_value weight = parameter(at, "weight", FLOATS(length_of(at, x, -1)), CONSTANT(1 - offset));
    snug_graph *graph = inside(at);
    const snug_value scale = offset != 0 ? emit_with_scalar(graph, "add", weight, offset) : weight;
    return graph->add(graph, "layer_norm", SNUG_VALUES(x, scale),
                      SNUG_ATTRS(SNUG_FLOAT("epsilon", epsilon), SNUG_FLAG("center", false)));
}

snug_value activate(module at, snug_value x, activation kind)
{
    if (kind == RELU || kind == SILU)
        return emit_unary(inside(at), kind == RELU ? "relu" : "silu", x);
    return at.graph->add(inside(at), "gelu", SNUG_VALUES(x), SNUG_ATTRS(SNUG_FLAG("tanh", kind == GELU_TANH)));
}

snug_value relu(module at, snug_value x)
{
    return activate(at, x, RELU);
}

snug_value dropout(module at, snug_value x, double rate)
{
    return emit_dropout(inside(at), x, rate, at.net->streams++, 0);
}

snug_value embed(module at, snug_value table, snug_value ids, int64_t padding_index)
{
    return at.graph->add(
        inside(at), "gather", SNUG_VALUES(table, ids),
        SNUG_ATTRS(SNUG_INT("axis", 0), SNUG_FLAG("wrap", false), SNUG_INT("frozen_index", padding_index)));
}

snug_model_input token_input(const char *name, int64_t typical_length, bool optional)
{
    return (snug_model_input){name, {SNUG_I64, 2, {SNUG_FREE_AXIS, SNUG_FREE_AXIS}}, {0, typical_length}, optional};
}

void require_same_tokens(module at, snug_value ids, snug_value other)
{
    const snug_value_info *first = at.graph->value(at.graph, ids), *second = at.graph->value(at.graph, other);
    if (other && !snug_type_same_shape(&first->type, &second->type))
        at.graph->fail(at.graph, SNUG_BAD_INPUT, "%s is %s, but %s is %s: give them one shape", second->name,
                       snug_show_type(&second->type).text, first->name, snug_show_type(&first->type).text);
}

snug_value first_token(module at, snug_value x)
{
    snug_graph *graph = inside(at);
    return emit_reshape(graph, emit_narrow(graph, x, 1, 0, 1), AXES(length_of(at, x, 0), length_of(at, x, 2)));
}

snug_value last_token(module at, snug_value x, snug_value attention_mask)
{
    snug_graph *graph = inside(at);
    const int64_t samples = length_of(at, x, 0), width = length_of(at, x, 2);
    if (!attention_mask)
        return emit_reshape(graph, emit_narrow(graph, x, 1, length_of(at, x, 1) - 1, 1), AXES(samples, width));
    const snug_value last =
        graph->add(graph, "argmax", SNUG_VALUES(attention_mask),
                   SNUG_ATTRS(SNUG_INT("axis", 1), SNUG_FLAG("keep", true), SNUG_FLAG("last", true)));
    const snug_value places =
        emit_expand(graph, emit_reshape(graph, last, AXES(samples, 1, 1)), AXES(samples, 1, width));
    const snug_value token =
        graph->add(graph, "gather_elements", SNUG_VALUES(x, places), SNUG_ATTRS(SNUG_INT("axis", 1)));
    return emit_reshape(graph, token, AXES(samples, width));
}
