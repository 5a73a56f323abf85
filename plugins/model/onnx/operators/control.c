/* If, Loop and Scan, whose conditions and counts are known while compiling: one branch is kept, loops are unrolled. */
#include "../step.h"

static const onnx_graph *subgraph(const step *s, const char *name, int32_t least_outputs)
{
    const onnx_attribute *found = attribute(s, name);
    return require(s, found && found->graph, "it has no %s", name) &&
                   require(s, found->graph->outputs.count >= least_outputs, "its %s has too few outputs", name)
               ? found->graph
               : NULL;
}

static bool holds(const step *s, snug_value condition)
{
    const ints flags = constant_ints(s, condition, "condition");
    return require(s, flags.count == 1, "its condition must be one value") && flags.at[0];
}

static snug_value branch(const step *s)
{
    const int32_t count = s->node->outputs.count;
    const onnx_graph *body = subgraph(s, holds(s, input(s, 0)) ? "then_branch" : "else_branch", count);
    const binding *outputs = body ? run_subgraph(s, body, NULL, 0, 0) : NULL;
    if (outputs)
        memcpy(s->outputs, outputs, (size_t)count * sizeof *outputs);
    return SNUG_NO_VALUE;
}

/* What one turn gave the outputs that collect a value from every turn. */
typedef struct turn_record {
    const binding *values;
    struct turn_record *previous;
} turn_record;

static void record_turn(const step *s, turn_record **last, const binding *values)
{
    turn_record *record = table_room(s->graph, 1, sizeof *record);
    if (record) {
        *record = (turn_record){values, *last};
        *last = record;
    }
}

static snug_value collect(const step *s, const turn_record *last, int64_t turns, int32_t index, int64_t axis,
                          bool reverse)
{
    snug_graph *g = s->graph;
    if (turns == 0)
        return vector_constant(g, SNUG_F32, &(float){0}, 0);
    snug_value *parts = table_room(g, turns, sizeof *parts);
    if (!parts)
        return SNUG_NO_VALUE;
    for (int64_t back = 0; back < turns; back++, last = last->previous)
        parts[reverse ? back : turns - 1 - back] = last->values[index].value;
    return stacked(g, (snug_values){parts, (int32_t)turns}, checked_axis(s, axis, rank_of(g, parts[0]) + 1));
}

static snug_value loop(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t carried = s->node->inputs.count > 2 ? s->node->inputs.count - 2 : 0, count = s->node->outputs.count;
    const onnx_graph *body = subgraph(s, "body", 1 + (count > carried ? count : carried));
    const int64_t most = int_argument(s, "trip count", 0, INT64_MAX);
    binding *state = table_room(g, 2 + carried, sizeof *state);
    if (!state)
        return SNUG_NO_VALUE;
    state[1].value = input(s, 1) ? input(s, 1) : emit_scalar(g, SNUG_BOOL, 1);
    for (int32_t i = 2; i < 2 + carried; i++)
        state[i] = input_binding(s, i);

    turn_record *last = NULL;
    int64_t turn = 0;
    for (; turn < most && (!input(s, 1) || holds(s, state[1].value)); turn++) {
        if (!require(s, turn < ONNX_MAX_STEPS, "it has more than the limit of %d turns", ONNX_MAX_STEPS))
            return SNUG_NO_VALUE;
        state[0].value = emit_scalar(g, SNUG_I64, (double)turn);
        const binding *outputs = run_subgraph(s, body, state, 2 + carried, turn);
        if (!outputs)
            return SNUG_NO_VALUE;
        memcpy(state + 1, outputs, (size_t)(1 + carried) * sizeof *state);
        record_turn(s, &last, outputs + 1);
    }
    for (int32_t k = 0; k < count; k++)
        s->outputs[k] = k < carried ? state[2 + k] : (binding){.value = collect(s, last, turn, k, 0, false)};
    return SNUG_NO_VALUE;
}

static int64_t setting(const step *s, const char *name, int32_t index)
{
    const ints list = ints_argument(s, name, -1);
    return index < list.count ? list.at[index] : 0;
}

static snug_value scan(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t inputs = s->node->inputs.count, count = s->node->outputs.count;
    const int64_t scanned = int_attribute(s, "num_scan_inputs", 0);
    require(s, s->opset >= 9, "it has the form of opset 8. Convert the model to opset 11 or later");
    if (!require(s, scanned >= 1 && scanned <= inputs, "num_scan_inputs must be from 1 to %d", inputs))
        return SNUG_NO_VALUE;
    const int32_t carried = inputs - (int32_t)scanned;
    const onnx_graph *body = subgraph(s, "body", count > carried ? count : carried);
    binding *state = table_room(g, inputs, sizeof *state);
    snug_value *slices = table_room(g, inputs, sizeof *slices);

    int64_t turns = 0;
    for (int32_t i = 0; i < inputs && !g->status; i++) {
        state[i] = input_binding(s, i);
        if (i < carried)
            continue;
        const int32_t axis = checked_axis(s, setting(s, "scan_input_axes", i - carried), input_type(s, i)->rank);
        const int64_t length = length_of(g, input(s, i), axis);
        require(s, i == carried || length == turns, "its scanned inputs differ in length");
        require(s, length <= ONNX_MAX_STEPS, "it has more than the limit of %d turns", ONNX_MAX_STEPS);
        turns = length;
        slices[i] = turns ? split_evenly(g, moved_axis(g, input(s, i), axis, 0), 0, turns) : SNUG_NO_VALUE;
    }
    turn_record *last = NULL;
    for (int32_t turn = 0; turn < turns && !g->status; turn++) {
        for (int32_t i = carried; i < inputs; i++) {
            const int32_t slice = setting(s, "scan_input_directions", i - carried) ? (int32_t)turns - 1 - turn : turn;
            state[i].value = squeezed(g, slices[i] + slice, 0);
        }
        const binding *outputs = run_subgraph(s, body, state, inputs, turn);
        if (outputs)
            memcpy(state, outputs, (size_t)carried * sizeof *state);
        record_turn(s, &last, outputs);
    }
    for (int32_t k = 0; k < count && !g->status; k++) {
        if (k < carried)
            s->outputs[k] = state[k];
        else
            set_output(s, k,
                       collect(s, last, turns, k, setting(s, "scan_output_axes", k - carried),
                               setting(s, "scan_output_directions", k - carried)));
    }
    return SNUG_NO_VALUE;
}

const translator control_translators[] = {
    TRANSLATOR("If", branch, 1, .constant_inputs = INPUT(0)),
    TRANSLATOR("Loop", loop, 0, .constant_inputs = INPUT(0) | INPUT(1)),
    TRANSLATOR("Scan", scan, 0),
    {0},
};
