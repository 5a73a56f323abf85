#include "session/reports.h"

#include "report/describe.h"
#include "session/setup.h"

enum { MAX_GRAPH_FILE_BYTES = 256 << 20 };

#define TOPICS "plugins|schema|paths|samples|weights|tasks|timeline|tradeoff|largest_batch"

typedef struct subject {
    snug_subject public; /* first, so that a service can find the rest */
    config *config;
    session *session; /* may be NULL */
} subject;

static void send(const snug_subject *public, const char *event, snug_attrs fields)
{
    for (int32_t i = 0; i < fields.count; i++)
        fields.count = fields.items && fields.items[i].name ? fields.count : i;
    send_event(((const subject *)public)->config->pool.context, event ? event : "", fields);
}

static snug_status plan_cost(const snug_subject *public, int64_t batch, int64_t budget, snug_cost *out_cost)
{
    session *session = ((const subject *)public)->session;
    fit_request request;
    ON_EXIT(plan_set_destroy) plan_set *set = NULL;
    FAIL_IF(batch < 0 || batch > 1 << 24 || budget < 1 || !out_cost, context_of(session),
            "a report asks for a batch or a budget that cannot be");
    TRY(batch ? session_open_training_data(session, NULL) : session_plan_training(session, NULL));
    TRY(session_fit_request(session, session->config, batch ? batch : session->plans->batch, &request));
    request.like.batch = batch ? batch : request.like.batch;
    request.train_samples = batch ? 0 : request.train_samples;
    request.budget = budget;
    request.may_split = false;
    const snug_status status = fit(&request, &set);
    const snug_cost cost = {sizeof cost, set ? set->peak_bytes : context_of(session)->fault.minimum_bytes,
                            set ? plan_set_extra_time(set) : 0, batch ? 0 : session->plans->unconstrained_bytes};
    fill_sized(out_cost, &cost, sizeof cost);
    return status;
}

static snug_status open_data(const snug_subject *public, snug_training_data *out_data)
{
    session *session = ((const subject *)public)->session;
    feed *train = NULL;
    staging_wait(&session->data.staging);
    TRY(feed_open(&session->data, FEED_TRAIN, &train));
    *out_data = (snug_training_data){&train->data->host, TABLE(snug_data, train->data), train->bound,
                                     train->bound_count, train->info.samples,           settings_of(session)->batch};
    return SNUG_OK;
}

static snug_status run_report(subject subject, const char *topic, bool *out_plans)
{
    config *config = subject.config;
    SCRATCH(scratch, config->pool.context);
    ON_EXIT(instances_destroy) instance_set set = {.pool = &scratch};
    instance *report = NULL;
    const snug_status status = config_create_named(config, &set, "report", topic, &report);
    suggestion meant = {.given = topic};
    suggestion_consider_all(&meant, TOPICS);
    REFUSE_IF(status == SNUG_BAD_INPUT && !report && !snug_is_one_of(topic, TOPICS), scratch.context,
              "unknown topic \"%s\"; %s", topic, suggestion_text(&meant));
    TRY(status);
    *out_plans = TABLE(snug_report, report)->flags & SNUG_REPORT_PLANS;
    subject.public.size = sizeof subject.public;
    subject.public.budget_bytes = config->settings.budget_bytes;
    subject.public.send = send;
    subject.public.sections = settings_sections;
    subject.public.plan = subject.session ? plan_cost : NULL;
    subject.public.open_data = subject.session ? open_data : NULL;
    if (!*out_plans && !subject.public.text)
        TRY(loader_list(config->loader, &scratch, &config->listed, &subject.public.entries));
    return *out_plans && !subject.session ? SNUG_OK : CALL(snug_report, report, write, &subject.public);
}

/* That of a full micro-batch. A program that has not trained is shown the plan that it last ran. */
static snug_status find_main_plan(session *session, plan **out_plan)
{
    if (session->plans && !session->plans->trains)
        FOR_EACH (plan, session->plans->plans)
            if ((*out_plan = plan)->last_used == session->plans->clock)
                return SNUG_OK;
    TRY(session_plan_training(session, NULL));
    plan_set *set = session->plans;
    const plan_mode mode = plan_set_accumulates(set) ? MODE_ACCUMULATE : MODE_STEP;
    return plan_require(set, signature_for(&session->train_fields, mode, set->micro_batch), 0, out_plan);
}

snug_status describe_topic(config *config, session *session, const char *topic, bool *out_plans)
{
    *out_plans = snug_is_one_of(topic, "weights|tasks|timeline");
    if (!*out_plans)
        return run_report((subject){.config = config, session}, topic, out_plans);
    plan *plan = NULL;
    if (session)
        TRY(strcmp(topic, "weights") == 0 ? session_declare_weights(session) : find_main_plan(session, &plan));
    if (plan)
        (strcmp(topic, "tasks") == 0 ? describe_tasks : describe_timeline)(plan);
    else if (session)
        describe_weights(&session->model, config->settings.freeze,
                         session->plans ? &session->plans->fetching : &(fetching){0});
    return SNUG_OK;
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

snug_status describe_bare_graph(config *config, const char *path)
{
    char *text = NULL;
    TRY(file_read_text(&config->pool, path, MAX_GRAPH_FILE_BYTES, &text));
    return run_report((subject){{.path = path, text, schedule_problem}, .config = config}, "graph", &(bool){0});
}
