/* Built once for each FIXTURE. A sound one is a checkpoint strategy of that name, which runs the listed order. */
#include <snug/checkpoint.h>
#include <snug/operator.h>

static snug_status schedule(snug_host *host, const snug_problem *problem, snug_action **out_actions, int32_t *out_count)
{
    *out_actions = host->allocate(host, problem->task_count * (int64_t)sizeof(snug_action));
    *out_count = problem->task_count;
    for (int32_t i = 0; *out_actions && i < problem->task_count; i++)
        (*out_actions)[i].index = i;
    return *out_actions ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static int32_t infer(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *snug_type_of(graph, node->inputs.items[0]);
    return 1;
}

#ifdef FIXTURE_no_entry
#define snug_plugin_main some_other_name
SNUG_API const snug_plugin *snug_plugin_main(void);
#endif

const snug_plugin *snug_plugin_main(void)
{
    static snug_checkpoint strategy = {sizeof strategy, .schedule = schedule};
    static const snug_operator relu[] = {
        {sizeof(snug_operator), "relu", 1, .min_inputs = 1, .max_inputs = 1, .infer = infer}, {0}};
    static const snug_operator *const tables[] = {relu, NULL};
    static const snug_operators operators = {sizeof operators, .tables = tables};
    static const snug_entry strategy_entry = {sizeof(snug_entry), "checkpoint", FIXTURE, .table = &strategy};
    static const snug_entry operator_entry = {sizeof(snug_entry), "operator", "standard", .table = &operators};
    static const snug_entry *entries[] = {&strategy_entry, NULL};
    static snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    if (strcmp(FIXTURE, "other_abi") == 0)
        plugin.abi_version = 99;
    if (strcmp(FIXTURE, "missing_slot") == 0)
        strategy.schedule = NULL;
    if (strcmp(FIXTURE, "second_relu") == 0)
        entries[0] = &operator_entry;
    return &plugin;
}
