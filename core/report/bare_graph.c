#include "report/bare_graph.h"

#include "schedule/ledger.h"

enum {
    MAX_GRAPH_FILE_BYTES = 256 << 20,
    EFFORT = 20 /* here the schedule is the whole job, where a run waits for several before its first step */
};

static snug_status read_node(pool *pool, const json_t *node, int32_t index, snug_task *task, snug_buffer *buffer,
                             int32_t *listed_by)
{
    const json_t *cost = json_object_get(node, "cost"), *bytes = json_object_get(node, "bytes"),
                 *inputs = json_object_get(node, "inputs");
    REFUSE_IF(!json_is_number(cost) || !json_is_number(bytes) || json_number_value(cost) < 0 ||
                  json_number_value(cost) > 1e100 || json_number_value(bytes) < 0 ||
                  json_number_value(bytes) > 0x1p40 || (inputs && !json_is_array(inputs)),
              pool->context, "it needs a \"cost\", \"bytes\" from 0 to 2^40, and a list of \"inputs\"");
    int32_t *sources = POOL_ARRAY(pool, int32_t, (int64_t)json_array_size(inputs));
    *task = (snug_task){
        pool_format(pool, "%d", index), json_number_value(cost), 0, sources, 0, index, 1, SNUG_PHASE_FORWARD, 0};
    *buffer = (snug_buffer){(int64_t)ceil(json_number_value(bytes)), index, -1, 0};
    NEED(sources && task->name);
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        const double source = json_number_value(input);
        REFUSE_IF(!json_is_number(input) || source < 0 || source >= index || source != floor(source), pool->context,
                  "each input must be the index of an earlier node");
        if (listed_by[(int32_t)source] != index)
            sources[task->input_count++] = (int32_t)source;
        listed_by[(int32_t)source] = index;
    }
    return SNUG_OK;
}

static snug_status read_problem(pool *pool, const char *path, const json_t *nodes, snug_problem *out)
{
    REFUSE_IF(json_array_size(nodes) == 0 || json_array_size(nodes) > MAX_NODES, pool->context,
              "%s: expected \"nodes\", a list of 1 to %d", path, MAX_NODES);
    const int32_t count = (int32_t)json_array_size(nodes);
    snug_task *tasks = POOL_ARRAY(pool, snug_task, count);
    snug_buffer *buffers = POOL_ARRAY(pool, snug_buffer, count);
    int32_t *listed_by = POOL_ARRAY(pool, int32_t, count);
    NEED(tasks && buffers && listed_by);
    for (int32_t i = 0; i < count; i++)
        TRY(annotate(pool->context,
                     read_node(pool, json_array_get(nodes, (size_t)i), i, &tasks[i], &buffers[i], listed_by),
                     "%s: node %d", path, i));
    *out = (snug_problem){sizeof *out, count, count, tasks, buffers, SNUG_NO_BUDGET, 0, EFFORT};
    return SNUG_OK;
}

static snug_status solve(pool *pool, instance *strategy, snug_problem problem, int64_t budget, schedule *out,
                         trace *out_trace)
{
    problem.budget = budget;
    TRY(ask_strategy(pool, strategy, &problem, out));
    return verify_schedule(pool, &problem, *out, out_trace);
}

snug_status schedule_bare_graph(loader *loader, const manifest *manifest, const char *path)
{
    ON_EXIT(config_destroy) config *config = NULL;
    TRY(config_open(loader, manifest, &config));
    pool *pool = &config->pool;
    const settings *settings = &config->settings;
    snug_problem problem;
    instance *strategy = NULL;
    schedule schedule;
    trace plain, trace;
    char *text = NULL;
    json_auto_t *graph = NULL;
    TRY(file_read_text(pool, path, MAX_GRAPH_FILE_BYTES, &text));
    TRY(parse_json(pool->context, path, text, &graph));
    TRY(read_problem(pool, path, json_object_get(graph, "nodes"), &problem));
    TRY(config_create_slot(config, &config->instances, "checkpoint", "checkpoint", "auto", "use", &strategy));
    TRY(solve(pool, NULL, problem, SNUG_NO_BUDGET, &schedule, &plain));
    const int64_t budget = settings->budget_bytes ? settings->budget_bytes
                           : settings->budget_share > 0
                               ? (int64_t)fmin(ceil(settings->budget_share * (double)plain.live_bytes), 0x1p62)
                               : SNUG_NO_BUDGET;
    TRY(solve(pool, strategy, problem, budget, &schedule, &trace));
    if (trace.live_bytes > budget)
        TRY(solve(pool, strategy, problem, 0, &schedule, &trace));
    if (trace.live_bytes > budget)
        return refuse_budget(pool->context, budget, trace.live_bytes);

    int64_t *order = POOL_ARRAY(pool, int64_t, schedule.count);
    NEED(order);
    double cost = 0, plain_cost = 0;
    for (int32_t i = 0; i < schedule.count; i++) {
        order[i] = schedule.actions[i].index;
        cost += problem.tasks[order[i]].seconds;
        plain_cost += i < problem.task_count ? problem.tasks[i].seconds : 0;
    }
    send_event(pool->context, "schedule",
               SNUG_ATTRS(SNUG_INTS("order", order, schedule.count), SNUG_INT("peak_bytes", trace.live_bytes),
                          SNUG_INT("unconstrained_bytes", plain.live_bytes),
                          SNUG_FLOAT("extra_time", plain_cost > 0 ? cost / plain_cost - 1 : 0)));
    return SNUG_OK;
}
