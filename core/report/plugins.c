#include "report/plugins.h"

#include "schedule/ledger.h"

enum { MAX_GRAPH_FILE_BYTES = 256 << 20 };

#define TOPICS "plugins|schema|paths|samples|weights|tasks|timeline|tradeoff|largest_batch"

static void send(const snug_subject *public, const char *event, snug_attrs fields)
{
    for (int32_t i = 0; i < fields.count; i++)
        fields.count = fields.items && fields.items[i].name ? fields.count : i;
    send_event(((const subject *)public)->config->pool.context, event ? event : "", fields);
}

snug_status run_report(config *config, const char *topic, subject subject, bool *out_plans)
{
    SCRATCH(scratch, config->pool.context);
    ON_EXIT(instances_destroy) instance_set set = {.pool = &scratch};
    instance *report = NULL;
    const snug_status status = config_create_named(config, &set, "report", topic, &report);
    suggestion meant = {.given = topic};
    suggestion_consider_all(&meant, TOPICS);
    if (status == SNUG_BAD_INPUT && !report && !snug_is_one_of(topic, TOPICS))
        return FAIL(scratch.context, status, "unknown topic \"%s\"; %s", topic, suggestion_text(&meant));
    TRY(status);
    *out_plans = TABLE(snug_report, report)->flags & SNUG_REPORT_PLANS;
    if (*out_plans && !subject.public.plan)
        return SNUG_OK;
    subject.config = config;
    subject.public.size = sizeof subject.public;
    subject.public.budget_bytes = config->settings.budget_bytes;
    subject.public.send = send;
    subject.public.sections = settings_sections;
    if (!*out_plans && !subject.public.text)
        TRY(loader_list(config->loader, &scratch, &config->listed, &subject.public.entries));
    return CALL(snug_report, report, write, &subject.public);
}

static snug_status solve(pool *pool, instance *strategy, snug_problem problem, int64_t budget, schedule *out,
                         trace *out_trace)
{
    problem.budget = budget;
    TRY(ask_strategy(pool, strategy, &problem, out));
    return verify_schedule(pool, &problem, *out, out_trace);
}

static snug_status schedule_problem(const snug_subject *public, const snug_problem *problem,
                                    const snug_action **out_actions, int32_t *out_count, snug_cost *out_cost)
{
    config *config = ((const subject *)public)->config;
    schedule found;
    trace plain, trace;
    TRY(config_create(config, &config->instances, "checkpoint", "auto", &config->checkpoint));
    TRY(solve(&config->pool, NULL, *problem, SNUG_NO_BUDGET, &found, &plain));
    const int64_t budget = budget_in_bytes(&config->settings, plain.live_bytes);
    TRY(solve(&config->pool, config->checkpoint, *problem, budget, &found, &trace));
    if (trace.live_bytes > budget)
        TRY(solve(&config->pool, config->checkpoint, *problem, 0, &found, &trace));
    *out_actions = found.actions;
    *out_count = found.count;
    fill_sized(out_cost, &(snug_cost){.peak_bytes = trace.live_bytes, 0, plain.live_bytes}, sizeof *out_cost);
    return trace.live_bytes > budget ? refuse_budget(config->pool.context, budget, trace.live_bytes) : SNUG_OK;
}

snug_status report_bare_graph(config *config, const char *path)
{
    char *text = NULL;
    TRY(file_read_text(&config->pool, path, MAX_GRAPH_FILE_BYTES, &text));
    return run_report(config, "graph", (subject){{.path = path, text, schedule_problem}, .config = config}, &(bool){0});
}
