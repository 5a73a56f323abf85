/* Element-wise fusion. It grows a program backwards from each element-wise node, taking in producers whose results
 * nothing else reads. A value that is read elsewhere, such as one that the backward pass needs, therefore stays a
 * value of its own, which the checkpoint strategy can keep or recompute. */
#include "fusion.h"

/* Bytes count as nothing beside a tensor that is this many times as large. */
#define NEGLIGIBLE 8
/* How many views are looked through for the tensor that they keep alive. */
#define VIEW_DEPTH 8

typedef struct fusion {
    snug_graph *graph;
    int32_t count;
    double *written;     /* the bytes that all the nodes before each one make */
    int32_t *places;     /* of each value's producer */
    int32_t *last_reads; /* the place of each value's last reader */
    bool *taken;
} fusion;

/* The members are in falling order, so the first makes the result and takes the others to its place. */
typedef struct group {
    const snug_node *members[MAP_MAX_STEPS];
    int32_t member_count, step_count, place;
    double written;
    snug_value inputs[MAP_MAX_INPUTS];
    int32_t reads[MAP_MAX_INPUTS]; /* by the members */
    int32_t input_count;
} group;

static bool program_of(snug_graph *graph, const snug_node *node, map_program *out_program)
{
    return !node->claimed && node->inputs.count > 0 &&
           map_program_of(node, snug_type_of(graph, node->inputs.items[0])->dtype,
                          snug_type_of(graph, node->output)->dtype, out_program);
}

static double bytes_of(snug_graph *graph, snug_value value)
{
    return (double)snug_type_bytes(snug_type_of(graph, value));
}

double bytes_held(snug_graph *graph, snug_value value)
{
    const snug_node *producer = producer_of(graph, value);
    for (int32_t depth = 0; producer && producer->op->view && depth < VIEW_DEPTH; depth++) {
        value = producer->inputs.items[0];
        producer = producer_of(graph, value);
    }
    return producer ? bytes_of(graph, value) : 0;
}

static int32_t input_number(const group *fused, snug_value value)
{
    int32_t k = 0;
    while (k < fused->input_count && fused->inputs[k] != value)
        k++;
    return k;
}

/* Returns false, with the group spoilt, if the node is no program or does not fit. */
static bool add_member(snug_graph *graph, group *fused, const snug_node *node)
{
    map_program program;
    if (!program_of(graph, node, &program) || fused->step_count + program.step_count > MAP_MAX_STEPS)
        return false;
    fused->members[fused->member_count++] = node;
    fused->step_count += program.step_count;
    const int32_t made = input_number(fused, node->output);
    if (made < fused->input_count) {
        const size_t later = (size_t)(--fused->input_count - made);
        memmove(&fused->inputs[made], &fused->inputs[made + 1], later * sizeof *fused->inputs);
        memmove(&fused->reads[made], &fused->reads[made + 1], later * sizeof *fused->reads);
        fused->written += bytes_of(graph, node->output);
    }
    for (int32_t i = 0; i < node->inputs.count && node->inputs.items[i]; i++) {
        const int32_t k = input_number(fused, node->inputs.items[i]);
        if (k == MAP_MAX_INPUTS)
            return false;
        if (k == fused->input_count) {
            fused->inputs[fused->input_count++] = node->inputs.items[i];
            fused->reads[k] = 0;
        }
        fused->reads[k]++;
    }
    return true;
}

/* A reader in a later phase does not count, since the value might be dropped until then. */
static bool held_anyway(const fusion *pass, const group *fused, snug_value value)
{
    if (!producer_of(pass->graph, value) || input_number(fused, value) < fused->input_count)
        return true;
    const int32_t last = pass->last_reads[value];
    return last > fused->place && pass->graph->node(pass->graph, last)->phase == fused->members[0]->phase;
}

/* Taking a node in delays it. That costs no memory if what it reads is no larger than what it makes, or if
 * next to nothing else happens in between. */
static bool can_wait(const fusion *pass, const group *fused, const snug_node *node)
{
    const double made = bytes_of(pass->graph, node->output);
    double held = 0;
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (!held_anyway(pass, fused, node->inputs.items[i]))
            held += bytes_held(pass->graph, node->inputs.items[i]);
    const double between = pass->written[fused->place] - pass->written[pass->places[node->output] + 1] - fused->written;
    return held <= made + made / NEGLIGIBLE || between <= made / NEGLIGIBLE;
}

/* The input whose producer is the last before `limit`, or -1. */
static int32_t latest_input(const fusion *pass, const group *fused, int32_t limit)
{
    int32_t latest = -1;
    for (int32_t k = 0; k < fused->input_count; k++) {
        const snug_value input = fused->inputs[k];
        if (producer_of(pass->graph, input) && pass->places[input] < limit &&
            (latest < 0 || pass->places[input] > pass->places[fused->inputs[latest]]))
            latest = k;
    }
    return latest;
}

static void grow(const fusion *pass, group *fused)
{
    snug_graph *graph = pass->graph;
    const snug_node *root = fused->members[0];
    for (int32_t limit = fused->place, k = 0; (k = latest_input(pass, fused, limit)) >= 0;) {
        const snug_value_info *input = graph->value(graph, fused->inputs[k]);
        limit = pass->places[fused->inputs[k]];
        /* A broadcast result would be computed again for every copy. */
        if (input->uses != fused->reads[k] || input->producer->phase != root->phase ||
            !snug_type_same_shape(&input->type, snug_type_of(graph, root->output)))
            continue;
        group larger = *fused;
        if (add_member(graph, &larger, input->producer) && can_wait(pass, fused, input->producer)) {
            *fused = larger;
            pass->taken[limit] = true;
        }
    }
}

static void replace_group(snug_graph *graph, const group *fused)
{
    map_program whole = {0}, part = {0};
    int32_t results[MAP_MAX_STEPS];
    for (int32_t member = fused->member_count - 1; member >= 0; member--) {
        const snug_node *node = fused->members[member];
        const int32_t first_step = whole.step_count;
        int32_t sources[MAP_MAX_INPUTS] = {0};
        for (int32_t i = 0; i < node->inputs.count; i++) {
            sources[i] = input_number(fused, node->inputs.items[i]);
            for (int32_t earlier = member + 1; earlier < fused->member_count; earlier++)
                if (fused->members[earlier]->output == node->inputs.items[i])
                    sources[i] = results[earlier];
        }
        program_of(graph, node, &part);
        for (int32_t k = 0; k < part.step_count; k++) {
            map_step step = part.steps[k];
            for (int32_t i = 0; i < map_operand_count(step.operation); i++)
                step.operands[i] =
                    step.operands[i] < MAP_MAX_INPUTS ? sources[step.operands[i]] : first_step + step.operands[i];
            whole.steps[whole.step_count++] = step;
        }
        results[member] = MAP_MAX_INPUTS + whole.step_count - 1;
    }
    const snug_node *root = fused->members[0];
    graph->move_to(graph, root);
    graph->replace(
        graph, root->output,
        emit_map(graph, &whole, (snug_values){fused->inputs, fused->input_count}, snug_type_of(graph, root->output)));
}

static void survey(fusion *pass)
{
    for (int32_t place = 0; place < pass->count; place++) {
        const snug_node *node = pass->graph->node(pass->graph, place);
        pass->written[place + 1] = pass->written[place];
        for (int32_t k = 0; k < node->inputs.count; k++)
            if (producer_of(pass->graph, node->inputs.items[k]))
                pass->last_reads[node->inputs.items[k]] = place;
        for (int32_t k = 0; k < node->output_count; k++) {
            pass->places[node->output + k] = place;
            pass->written[place + 1] += node->op->view ? 0 : bytes_of(pass->graph, node->output + k);
        }
    }
}

void fuse_maps(snug_host *host, snug_graph *graph)
{
    fusion pass = {.graph = graph, .count = graph->node_count(graph)};
    const int64_t values = value_limit(graph), nodes = pass.count + 1;
    pass.written =
        host->allocate(host, nodes * (int64_t)(sizeof(double) + sizeof(bool)) + 2 * values * (int64_t)sizeof(int32_t));
    if (!pass.written) {
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while fusing %d nodes", pass.count);
        return;
    }
    pass.places = (int32_t *)(pass.written + nodes);
    pass.last_reads = pass.places + values;
    pass.taken = (bool *)(pass.last_reads + values);
    survey(&pass);
    /* Backwards, so that the nodes still to come read only values that the survey has seen. */
    for (int32_t place = pass.count - 1; place >= 0 && !graph->status; place--) {
        group fused = {.place = place};
        if (pass.taken[place] || !add_member(graph, &fused, graph->node(graph, place)))
            continue;
        grow(&pass, &fused);
        if (fused.member_count > 1)
            replace_group(graph, &fused);
    }
    host->release(host, pass.written);
}
