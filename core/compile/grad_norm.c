#include "compile/grad_norm.h"

static const snug_type one = {SNUG_F32, 1, {1}};

snug_value norm_over_ranks(const training *training, snug_value own)
{
    graph *graph = training->graph;
    if (!ranks_are_many(training->ranks))
        return own;
    return EMIT(graph, "norm",
                emit_dealt(graph, "all_gather", emit_reshape(graph, own, &one), SNUG_GROUP_ALL,
                                training->ranks->sizes[SNUG_GROUP_ALL], 1));
}

/* Each element counts on one rank. All ranks then work out the same norm from the same parts. */
snug_value gradient_norm(training *training)
{
    graph *graph = training->graph;
    snug_value *norms = graph_allocate(graph, (training->count + 1) * (int64_t)sizeof *norms);
    int32_t count = 0;
    for (int32_t i = 0; i < training->count && !graph->public.status; i++) {
        if (!state_is_counted(training->updated[i], training->ranks))
            continue;
        follow(training, i, SNUG_PHASE_BACKWARD);
        norms[count++] = emit_reshape(graph, EMIT(graph, "norm", training->gradients[i]), &one);
        graph_check(graph,
                    LIST_PUSH(&graph->pool, training->step->checked, graph_value(graph, training->weights[i])->state));
    }
    graph_append(graph, SNUG_PHASE_UPDATE, "check");
    if (norms && count == 0)
        norms[count++] = emit_reshape(graph, emit_float(graph, 0), &one);
    const snug_value all = emit(graph, "concat", (snug_values){norms, count}, SNUG_ATTRS(SNUG_INT("axis", 0)));
    add_result(training->step, RESULT_NORMS, all);
    return norm_over_ranks(training, EMIT(graph, "norm", all));
}

snug_value clip_scale(const training *training, snug_value norm, snug_value unscale)
{
    graph *graph = training->graph;
    const float limit = (float)training->config->settings.clip_norm;
    if (!(limit > 0))
        return unscale;
    const snug_value true_norm = EMIT(graph, "add", EMIT(graph, "mul", norm, unscale), emit_float(graph, 1e-6F));
    const snug_value ratio = EMIT(graph, "div", emit_float(graph, limit), true_norm);
    return EMIT(graph, "mul", unscale, EMIT(graph, "minimum", emit_float(graph, 1), ratio));
}
