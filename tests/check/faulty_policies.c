/* The kinds that add to a graph or order its tasks. */
#include "faults.h"

#include "common/emit.h"

#include <snug/checkpoint.h>
#include <snug/loss.h>
#include <snug/optimizer.h>
#include <snug/parallel.h>
#include <snug/precision.h>
#include <snug/rewrite.h>
#include <snug/scaler.h>
#include <snug/schedule.h>
#include <stdlib.h>

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    (void)host, (void)offered;
    *out_type = *snug_type_of(graph, output);
}

static void emit_loss(snug_host *host, snug_graph *graph, snug_value output, snug_value target,
                      snug_loss_terms *out_terms)
{
    (void)host;
    static int calls;
    snug_value error = emit_binary(graph, "sub", output, target);
    if (has_fault("mixes samples"))
        error = emit_binary(graph, "add", error, emit_reduce(graph, "sum", error, 1, true));
    const snug_value terms =
        emit_binary(graph, "mul", error, has_fault("gradient") ? emit_unary(graph, "detach", error) : error);
    out_terms->sum = has_fault("shape") ? terms : emit_reduce(graph, "sum", terms, 3, false);
    if (has_fault("counts its calls"))
        out_terms->sum = emit_with_scalar(graph, "mul", out_terms->sum, 1 + 0x1p-22 * ++calls);
    out_terms->count = emit_scalar(graph, SNUG_F32, (double)snug_type_elements(snug_type_of(graph, output)));
}

static snug_value direction_of(snug_graph *graph, const snug_update *update)
{
    const snug_value gradient = has_fault("ignores the scale")
                                    ? update->gradient
                                    : emit_binary(graph, "mul", update->gradient, update->gradient_scale);
    if (has_fault("divides 0 by 0"))
        return emit_binary(graph, "div", gradient, emit_unary(graph, "abs", gradient));
    if (has_fault("is not element-wise") || has_fault("needs more than its block"))
        return emit_binary(graph, "div", gradient,
                           emit_with_scalar(graph, "add", emit_unary(graph, "norm", gradient), 1));
    return has_fault("goes uphill") ? emit_unary(graph, "neg", gradient) : gradient;
}

static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const snug_value buffer = update->slot(update, "momentum_buffer", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value momentum =
        emit_binary(graph, "add", emit_with_scalar(graph, "mul", buffer, 0.5), direction_of(graph, update));
    const snug_value skipped = has_fault("counts a skipped step") ? emit_with_scalar(graph, "add", buffer, 1) : buffer;
    if (!has_fault("never writes its slot"))
        graph->assign(graph, buffer, emit_where(graph, update->apply, momentum, skipped));
    if (has_fault("never writes its typed slot"))
        update->typed_slot(update, "counts", &(snug_type){.dtype = SNUG_I32}, 16);
    const snug_value rate =
        has_fault("ignores the rate") ? emit_scalar(graph, SNUG_F32, snug_attr_float(host->options, "lr")) : update->lr;
    const snug_value next = emit_binary(graph, "sub", update->weight, emit_binary(graph, "mul", momentum, rate));
    const snug_value kept =
        has_fault("decays when skipped") ? emit_with_scalar(graph, "mul", update->weight, 0.99) : update->weight;
    graph->assign(graph, update->weight,
                  has_fault("changes nothing") ? kept : emit_where(graph, update->apply, next, kept));
}

static int64_t block_of(snug_host *host, const char *name, const snug_type *whole)
{
    (void)host, (void)name, (void)whole;
    return 64;
}

static double rate_of(snug_host *host, const snug_progress *progress, double lr)
{
    (void)host;
    static int calls;
    const double left = 1 - (double)progress->updates / (double)progress->total_steps;
    return has_fault("counts its calls") ? lr / ++calls : lr * (left > 0 || has_fault("goes below zero") ? left : 0);
}

static snug_status schedule(snug_host *host, const snug_problem *problem, snug_action **out_actions, int32_t *out_count)
{
    static int calls;
    const int32_t count = problem->task_count;
    snug_action *actions = *out_actions = host->allocate(host, (count + 1) * (int64_t)sizeof *actions);
    if (!actions)
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < count; i++)
        actions[i] = (snug_action){SNUG_ACTION_RUN, has_fault("backwards") ? count - 1 - i : i};
    *out_count = count - has_fault("drops a task");
    if (has_fault("no such task"))
        actions[0].index = count;
    for (int32_t i = 0; has_fault("updates twice") && *out_count == count; i++)
        if (problem->tasks[i].flags & SNUG_TASK_ONCE)
            actions[(*out_count)++] = actions[i];
    /* Another early task is run again each time, which is valid. */
    const int32_t again = calls++ % 7;
    if (has_fault("wavers") && !(problem->tasks[again].flags & SNUG_TASK_ONCE)) {
        memmove(&actions[again + 1], &actions[again], (size_t)(count - again) * sizeof *actions);
        ++*out_count;
    }
    return SNUG_OK;
}

static void choose_dtypes(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes)
{
    (void)host, (void)graph;
    if (has_fault("mixes dtypes") && snug_node_is(node, "matmul"))
        dtypes[0] = SNUG_BF16;
}

static snug_value scale(snug_host *host, snug_graph *graph)
{
    (void)host;
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_POLICY, "scaler.scale", .type = {.dtype = SNUG_F32},
                                  .fill = has_fault("zero") ? 0 : 8};
    return has_fault("shape") ? emit_filled(graph, &(snug_type){SNUG_F32, 1, {7}}, 8) : graph->state(graph, &spec);
}

static snug_value adjust(snug_host *host, snug_graph *graph, snug_value finite)
{
    const snug_value now = scale(host, graph);
    const snug_value good = emit_with_scalar(graph, "mul", now, has_fault("shrinks for nothing") ? 0.5 : 1),
                     bad = emit_with_scalar(graph, "mul", now, has_fault("grows on overflow") ? 2 : 0.5);
    graph->assign(graph, now, emit_where(graph, finite, good, bad));
    return emit_binary(graph, "and", emit_unary(graph, "not", finite), emit_with_scalar(graph, "less", now, 1));
}

static void rewrite(snug_host *host, snug_graph *graph)
{
    (void)host;
    for (int32_t i = 0, count = graph->node_count(graph); i < count; i++) {
        const snug_node *node = graph->node(graph, i);
        if (!snug_node_is(node, "relu"))
            continue;
        graph->move_to(graph, node);
        graph->replace(
            graph, node->output,
            emit_with_scalar(graph, "maximum", node->inputs.items[0], has_fault("changes results") ? -0.1 : 0));
    }
}

/* Every rank computes everything, which is valid. */
static void split(snug_host *host, snug_graph *graph, const snug_division *division)
{
    if (division->rank == 1 && has_fault("one rank crashes"))
        abort();
    rewrite(host, graph);
}

void offer_policy(const char *kind, snug_entry *entry)
{
    static snug_loss loss = {sizeof loss, SNUG_LOSS_INDEPENDENT, .target_type = target_type, .emit = emit_loss};
    static snug_optimizer optimizer = {sizeof optimizer,
                                       SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_ELEMENTWISE | SNUG_OPTIMIZER_FINITE,
                                       .update = update_weight};
    static const snug_checkpoint checkpoint = {sizeof checkpoint, .schedule = schedule};
    static const snug_precision precision = {.size = sizeof precision, .choose = choose_dtypes};
    static const snug_scaler scaler = {.size = sizeof scaler, .scale = scale, .adjust = adjust};
    static const snug_schedule rates = {sizeof rates, .rate = rate_of};
    static const snug_rewrite rewriter = {sizeof rewriter, rewrite};
    static const snug_parallel parallel = {.size = sizeof parallel, .split = split};
    static const snug_option rate[] = {SNUG_OPTION("lr", FLOAT, "0.1", .help = "the rate"), {0}};
    static const snug_entry entries[] = {
        ENTRY("loss", &loss),           ENTRY("optimizer", &optimizer), ENTRY("checkpoint", &checkpoint),
        ENTRY("precision", &precision), ENTRY("scaler", &scaler),       ENTRY("rewrite", &rewriter),
        ENTRY("parallel", &parallel),   ENTRY("schedule", &rates)};
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (strcmp(kind, entries[i].kind) == 0)
            *entry = entries[i];
    if (strcmp(kind, "optimizer") == 0)
        entry->options = rate;
    if (has_fault("needs more than its block"))
        optimizer.block = block_of;
    if (has_fault("table size"))
        loss.size = sizeof(snug_loss *);
    if (has_fault("missing slot"))
        loss.emit = NULL;
}
