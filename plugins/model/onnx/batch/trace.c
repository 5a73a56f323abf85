/* The tracing graph's slots, and how each standard operator carries the batch from an input to its outputs. */
#include "sizes.h"

#include "common/recurrence.h"

#include <stdarg.h>
#include <stdio.h>

static tracer *tracer_of(snug_graph *graph)
{
    return (tracer *)graph;
}

static snug_status trace_fail(snug_graph *graph, snug_status status, const char *format, ...)
{
    const tracer *t = tracer_of(graph);
    char text[7000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const short_text where =
        t->node ? format_text("node %s (%s): ", t->node->name, t->node->op_type) : (short_text){""};
    return graph->status = t->real->fail(t->real, status, "%s%s", where.text, text);
}

static void *checked(tracer *t, void *memory)
{
    if (!memory)
        trace_fail(&t->graph, SNUG_OUT_OF_MEMORY, "out of memory");
    return memory;
}

static void *trace_allocate(snug_graph *graph, int64_t bytes)
{
    tracer *t = tracer_of(graph);
    return graph->status ? NULL : checked(t, arena_allocate(&t->memory, bytes));
}

static snug_value append(tracer *t, traced value)
{
    traced *entry = trace_allocate(&t->graph, sizeof *entry);
    traced **values = entry ? checked(t, arena_grow(&t->memory, t->values, t->count, sizeof *values)) : NULL;
    if (!values)
        return SNUG_NO_VALUE;
    *entry = value;
    values[t->count] = entry;
    t->values = values;
    return t->count++;
}

snug_value trace_record(tracer *t, snug_value real, place batch)
{
    if ((t->graph.status = t->real->status))
        return SNUG_NO_VALUE;
    const snug_value_info *info = t->real->value(t->real, real);
    traced value = {
        .info = {sizeof value.info, info->kind, info->type, .name = info->name, .trains = info->trains},
        .real = real,
    };
    snug_type *type = &value.info.type;
    if (!batch.inner || batch.axis >= type->rank || type->shape[batch.axis] % (batch.inner * t->groups))
        return append(t, value);
    if (t->grouped)
        type->shape[batch.axis] /= t->groups;
    if (snug_type_elements(type))
        value.batch = batch;
    else if (t->grouped)
        value.real = emit_filled(t->real, type, 0);
    t->graph.status = t->real->status;
    return append(t, value);
}

snug_value trace_record_scalar(tracer *t, snug_value real)
{
    const snug_value x = trace_record(t, reshaped(t->real, real, SHAPE(t->groups)), (place){0, 1, t->group == 1});
    if (x)
        t->values[x]->info.type = (snug_type){.dtype = dtype_of(&t->graph, x)};
    return x;
}

place place_after_reshape(const tracer *t, const traced *x, const snug_type *shape)
{
    const int64_t stride = group_stride(x), groups = t->grouped ? 1 : t->groups;
    place best = {0};
    int best_score = -1;
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        const int64_t step = span_of(shape, axis + 1, shape->rank);
        if (!step || stride % step || shape->shape[axis] % (stride / step * groups))
            continue;
        /* Every candidate is right. The best is the one that a symbolic export would have, which needs no moves. */
        const int64_t inner = stride / step;
        const bool ordered = x->batch.ordered && inner % t->group == 0,
                   outermost = shape->shape[axis] == inner * groups;
        const int score = 8 * ordered + 4 * (outermost && inner == t->group) + 2 * (axis < shape->rank - 1) + outermost;
        if (score > best_score) {
            best = (place){axis, inner, ordered};
            best_score = score;
        }
    }
    return best;
}

static place place_after_reduction(place batch, const int64_t *axes, int32_t count, bool keep)
{
    const int32_t axis = batch.axis;
    for (int32_t i = 0; i < count; i++) {
        batch.inner = axes[i] == axis ? 0 : batch.inner;
        batch.axis -= axes[i] < axis && !keep;
    }
    return batch;
}

place place_after(const tracer *t, const char *op, const traced *x, int32_t input, snug_attrs attrs,
                  const snug_type *out)
{
    place batch = x->batch;
    const snug_attr *axes = snug_attr_get(attrs, "axes"), *keep = snug_attr_get(attrs, "keep");
    const int64_t axis = snug_attr_int(attrs, "axis");
    const int32_t added = out->rank - x->info.type.rank;
    if (strcmp(op, "reshape") == 0)
        return place_after_reshape(t, x, out);
    if (strcmp(op, "transpose") == 0) {
        for (int32_t i = 0; i < axes->count; i++)
            batch.axis = ((const int64_t *)axes->data)[i] == x->batch.axis ? i : batch.axis;
    } else if (strcmp(op, "gather") == 0) {
        batch.axis += input == 1 ? (int32_t)axis : batch.axis > axis ? added : 0;
        batch.inner = input == 0 && x->batch.axis == axis ? 0 : batch.inner;
    } else if (keep->type && !strstr(op, "::")) {
        return place_after_reduction(batch, axes->type ? axes->data : &axis, axes->type ? axes->count : 1,
                                     keep->integer);
    } else if (added > 0) {
        batch.axis += added;
    }
    return batch;
}

snug_value trace_apply(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs, int32_t leader)
{
    snug_value *reals = trace_allocate(&t->graph, inputs.count * (int64_t)sizeof *reals);
    if (!reals)
        return SNUG_NO_VALUE;
    for (int32_t i = 0; i < inputs.count; i++)
        reals[i] = traced_value(t, inputs.items[i])->real;
    const snug_value real = t->real->add(t->real, op, (snug_values){reals, inputs.count}, attrs), first = t->count;
    const snug_node *node = t->real->value(t->real, real)->producer;
    if (node && node->output_count < outputs)
        trace_fail(&t->graph, SNUG_BAD_INPUT, "it needs %d outputs, and %s has %d", outputs, op, node->output_count);
    for (int32_t k = 0; k < outputs && !t->real->status; k++) {
        const snug_type *type = snug_type_of(t->real, real + k);
        trace_record(t, real + k,
                     leader < 0 ? (place){0}
                                : place_after(t, op, traced_value(t, inputs.items[leader]), leader, attrs, type));
    }
    if (follows_sizes(t) && !t->real->status)
        sizes_follow_node(t, op, inputs, attrs, first, outputs);
    return (t->graph.status = t->real->status) ? SNUG_NO_VALUE : first;
}

snug_value trace_add(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs)
{
    int32_t leader = -1;
    int64_t most = 0;
    for (int32_t i = 0; i < inputs.count; i++) {
        const traced *x = traced_value(t, inputs.items[i]);
        if (x->batch.inner && snug_type_elements(&x->info.type) > most) {
            most = snug_type_elements(&x->info.type);
            leader = i;
        }
    }
    if (t->grouped && leader >= 0)
        return groups_add(t, op, inputs, attrs, outputs);
    return trace_apply(t, op, inputs, attrs, outputs, leader);
}

static snug_value add_standard(snug_graph *graph, const char *op, snug_values inputs, snug_attrs attrs)
{
    const int32_t outputs = strcmp(op, "split") == 0        ? snug_attr_get(attrs, "sizes")->count
                            : strcmp(op, "recurrence") == 0 ? RECUR_OUT_CELL + 1
                            : strcmp(op, "batch_norm") == 0 || strcmp(op, "layer_norm") == 0 ? 3
                                                                                             : 1;
    return trace_add(tracer_of(graph), op, inputs, attrs, outputs);
}

static snug_value trace_constant(snug_graph *graph, const snug_type *type, const void *data)
{
    tracer *t = tracer_of(graph);
    return graph->status ? SNUG_NO_VALUE : trace_record(t, t->real->constant(t->real, type, data), (place){0});
}

static snug_value trace_state(snug_graph *graph, const snug_state_spec *spec)
{
    tracer *t = tracer_of(graph);
    const snug_value x = trace_record(t, t->real->state(t->real, spec), (place){0});
    if (x)
        t->values[x]->state = t->values[x]->real;
    return x;
}

/* Later reads see the new version, as when a module that keeps statistics is called twice. trace_close commits it. */
static void trace_assign(snug_graph *graph, snug_value state, snug_value value)
{
    tracer *t = tracer_of(graph);
    if (!graph->status)
        t->values[state]->real = t->values[value]->real;
}

static snug_value trace_random_key(snug_graph *graph)
{
    tracer *t = tracer_of(graph);
    return trace_record(t, t->real->random_key(t->real), (place){0});
}

static const snug_value_info *trace_value(snug_graph *graph, snug_value x)
{
    return &traced_value(tracer_of(graph), x)->info;
}

static const void *trace_constant_data(snug_graph *graph, snug_value x)
{
    tracer *t = tracer_of(graph);
    const traced *value = traced_value(t, x);
    const void *data = value->real && !value->batch.inner ? t->real->constant_data(t->real, value->real) : NULL;
    t->reads_size |= data && depends_on_size(&value->size);
    return (graph->status = t->real->status) ? NULL : data;
}

void trace_open(tracer *t, const onnx_model *model, snug_graph *real, int64_t samples)
{
    const batch_form *form = &model->batch;
    const bool grouped = form->whole_examples || (form->group && form->group != samples);
    const int64_t group = grouped ? form->group : 1;
    *t = (tracer){
        .graph = {sizeof t->graph, real->status, real->mode, trace_fail, trace_allocate, add_standard, trace_constant,
                  trace_state, trace_assign, .random_key = trace_random_key, .value = trace_value,
                  .constant_data = trace_constant_data},
        .real = real,
        .model = model,
        .memory = {.host = model->host},
        .samples = samples,
        .group = group,
        .groups = (samples + group - 1) / group,
        .grouped = grouped,
    };
    append(t, (traced){0}); /* SNUG_NO_VALUE */
}

void trace_close(tracer *t)
{
    for (int32_t i = 0; i < t->count; i++)
        if (t->values[i]->state && t->values[i]->state != t->values[i]->real)
            t->real->assign(t->real, t->values[i]->state, t->values[i]->real);
    arena_release(&t->memory);
}
