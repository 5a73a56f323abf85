/* Where the model's groups meet the batch's samples: inputs, outputs, dropout and work that spans the batch. */
#include "sizes.h"

#include <inttypes.h>

static bool is_padded(const tracer *t)
{
    return t->groups * t->group != t->samples;
}

/* Cuts or pads the `have` samples on an axis of the host's value, each of which takes `inner` of its indexes. Padding
 * repeats the last sample, since zeros might not be valid and a NaN would reach the weights' gradients. */
static snug_value with_samples(snug_graph *graph, snug_value x, int32_t axis, int64_t inner, int64_t have, int64_t want)
{
    if (have == want || have * inner == 0 || graph->status)
        return x;
    snug_type type = *snug_type_of(graph, x);
    const int64_t outer = span_of(&type, 0, axis + 1) / (have * inner);
    const int64_t rest = inner * span_of(&type, axis + 1, type.rank);
    x = reshaped(graph, x, SHAPE(outer, have, rest));
    int64_t *sources = want > have ? table_room(graph, want, sizeof *sources) : NULL;
    for (int64_t i = 0; sources && i < want; i++)
        sources[i] = i < have ? i : have - 1;
    if (sources)
        x = gathered(graph, x, vector_constant(graph, SNUG_I64, sources, want), 1);
    type.shape[axis] = type.shape[axis] / have * want;
    return reshaped(graph, emit_narrow(graph, x, 1, 0, want), &type);
}

snug_value trace_input(tracer *t, snug_value real)
{
    if (!real)
        return SNUG_NO_VALUE;
    if (t->model->batch.whole_examples)
        return squeezed(&t->graph, trace_record(t, real, (place){0, 1, true}), 0);
    const snug_value x = trace_record(t, with_samples(t->real, real, 0, 1, t->samples, t->groups * t->group),
                                      (place){0, t->group, true});
    if (x && follows_sizes(t))
        sizing_of(t, x)->extent = traced_value(t, x)->batch;
    return x;
}

void refuse_groups(tracer *t, const char *what)
{
    t->graph.fail(&t->graph, SNUG_BAD_INPUT,
                  "%s mixes samples, and the file was exported at a fixed batch size of %" PRId64
                  ", so it is wrong for a batch of %" PRId64 ". Export it with a symbolic batch axis, as "
                  "snug_export.py does, or give it only batches of its own size",
                  what, t->group, t->samples);
}

static snug_value unpadded(const tracer *t, const traced *x)
{
    return with_samples(t->real, x->real, x->batch.axis, x->batch.inner / t->group, t->groups * t->group, t->samples);
}

static snug_value real_output(tracer *t, const char *name, snug_value x)
{
    snug_graph *graph = &t->graph;
    const traced *value = traced_value(t, x);
    const snug_type *type = &value->info.type;
    if (depends_on_size(&value->size))
        return emit_unary(t->real, "batch_dependent", value->real);
    if (!t->grouped || !value->batch.inner)
        return value->real;
    if (type->rank == 0 && (t->group > 1 || strcmp(name, "loss") == 0)) {
        if (is_padded(t))
            refuse_groups(t, name);
        return mean_over(t->real, value->real, 1, false);
    }
    /* An export at a batch of one may have squeezed or flattened the batch axis away. */
    if (t->model->batch.whole_examples || (t->group == 1 && (type->rank == 0 || type->shape[0] != 1)))
        return traced_value(t, groups_to_front(t, unsqueezed(graph, x, 0)))->real;
    if (type->shape[0] == t->group || !value->batch.ordered)
        value = traced_value(t, groups_to_front(t, x));
    if (value->batch.inner % t->group)
        graph->fail(graph, SNUG_BAD_INPUT, "output %s has no axis of samples. Export with a symbolic batch axis", name);
    return graph->status ? SNUG_NO_VALUE : unpadded(t, value);
}

void trace_output(tracer *t, const char *name, snug_value x)
{
    t->real->output(t->real, name, real_output(t, name, x));
    t->graph.status = t->real->status;
}

whole_batch trace_whole_batch(tracer *t, snug_value x, int32_t busy_axis)
{
    const traced *value = traced_value(t, x);
    if (!t->grouped || !value->batch.inner)
        return (whole_batch){x, SNUG_NO_VALUE};
    if (value->batch.axis == busy_axis)
        value = traced_value(t, x = groups_to_front(t, x));
    if (is_padded(t) && !value->batch.ordered && t->node)
        refuse_groups(t, "it");
    return (whole_batch){trace_record(t, value->batch.ordered ? unpadded(t, value) : value->real, (place){0}), x};
}

snug_value trace_regroup(tracer *t, snug_value result, whole_batch from)
{
    if (!from.group)
        return result;
    const place batch = traced_value(t, from.group)->batch;
    snug_value real = traced_value(t, result)->real;
    if (rank_of(&t->graph, from.group) == 0)
        return trace_record_scalar(t, real);
    if (batch.ordered)
        real = with_samples(t->real, real, batch.axis, batch.inner / t->group, t->samples, t->groups * t->group);
    return trace_record(t, real, batch);
}

/* Noise that is made from a shape alone, as in stochastic depth, shows its batch axis only by its length. */
static snug_value with_guessed_batch(tracer *t, snug_value x)
{
    const traced *value = traced_value(t, x);
    const snug_type *type = &value->info.type;
    if (value->batch.inner || !type->rank || !snug_type_elements(type))
        return x;
    if (type->shape[0] != (t->grouped ? t->group : t->samples) && !t->model->batch.whole_examples)
        return x;
    if (t->grouped)
        return trace_record(t, traced_value(t, groups_to_front(t, x))->real, (place){0, type->shape[0], true});
    const snug_value guessed = trace_record(t, value->real, (place){0, 1, true});
    if (guessed)
        *sizing_of(t, guessed) = value->size;
    return guessed;
}

static snug_value dropout_along(snug_graph *graph, snug_value x, double rate, int64_t stream, int32_t batch_axis)
{
    const snug_value key = graph->random_key(graph);
    return graph->add(
        graph, "dropout", SNUG_VALUES(x, key),
        SNUG_ATTRS(SNUG_FLOAT("rate", rate), SNUG_INT("stream", stream), SNUG_INT("batch_axis", batch_axis)));
}

snug_value trace_dropout(tracer *t, snug_value x, double rate, int64_t stream)
{
    snug_graph *graph = &t->graph;
    x = with_guessed_batch(t, x);
    const traced *value = traced_value(t, x);
    const place batch = value->batch;
    if (!batch.inner)
        return dropout_along(graph, x, rate, stream, -1);
    if (!batch.ordered) {
        const int32_t axis = is_padded(t) ? -1 : batch.axis;
        return trace_record(t, dropout_along(t->real, value->real, rate, stream, axis), batch);
    }
    const whole_batch whole = trace_whole_batch(t, x, -1);
    const snug_type *type = snug_type_of(graph, whole.value);
    if (graph->status || type->shape[batch.axis] == batch.inner / t->group * t->samples)
        return trace_regroup(t, dropout_along(graph, whole.value, rate, stream, batch.axis), whole);

    /* The axis holds something else outside the samples, such as time steps. */
    const int64_t span = group_stride(value) / t->group * t->samples;
    const snug_value rows = reshaped(graph, whole.value, SHAPE(snug_type_elements(type) / span, span));
    return trace_regroup(t, reshaped(graph, dropout_along(graph, rows, rate, stream, 1), type), whole);
}
