#include "session/topics.h"

#include "report/describe.h"
#include "report/plugins.h"
#include "session/setup.h"

static snug_status plan_cost(const snug_subject *public, int64_t batch, int64_t budget, snug_cost *out_cost)
{
    session *session = ((const subject *)public)->session;
    fit_request request;
    plan_set *set = NULL;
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
    plan_set_destroy(set);
    return status;
}

/* That of a full micro-batch. A program that has not trained is shown the plan that it last ran. */
static snug_status find_main_plan(session *session, plan **out_plan)
{
    if (session->plans && !session->plans->trains)
        FOR_EACH (plan, session->plans->plans)
            if ((*out_plan = plan)->last_used == session->plans->plans.clock)
                return SNUG_OK;
    TRY(session_plan_training(session, NULL));
    plan_set *set = session->plans;
    const signature wanted = signature_for(&session->train_fields,
                                           plan_set_accumulates(set) ? MODE_ACCUMULATE : MODE_STEP, set->micro_batch);
    return plan_require(set, &wanted, NULL, 0, 0, out_plan);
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

snug_status session_describe(session *session, const char *topic)
{
    plan *plan = NULL;
    const subject services = {.public = {.plan = plan_cost, .open_data = open_data}, .session = session};
    if (!snug_is_one_of(topic, MODEL_TOPICS))
        return run_report(session->config, topic, services, &(bool){0});
    TRY(strcmp(topic, "weights") == 0 ? session_declare_weights(session) : find_main_plan(session, &plan));
    if (plan)
        (strcmp(topic, "tasks") == 0 ? describe_tasks : describe_timeline)(plan);
    else
        describe_weights(&session->model, settings_of(session)->freeze);
    return SNUG_OK;
}
