#include "session/topics.h"

#include "base/text.h"
#include "report/describe.h"
#include "report/what_if.h"
#include "session/setup.h"

#define TOPICS "plugins|schema|paths|weights|tasks|timeline|tradeoff|largest_batch"

/* The plan of a full micro-batch, compiled again if it was dropped. */
static snug_status main_plan(const session *session, plan **out_plan)
{
    plan_set *set = session->plans;
    const signature wanted = signature_for(&session->train_fields,
                                           plan_set_accumulates(set) ? MODE_ACCUMULATE : MODE_STEP, set->micro_batch);
    return plan_require(set, &wanted, NULL, 0, 0, out_plan);
}

snug_status session_describe(session *session, const char *topic)
{
    if (!is_one_of(topic, TOPICS)) {
        suggestion meant = {.given = topic};
        suggestion_consider_all(&meant, TOPICS);
        return FAIL(context_of(session), SNUG_BAD_INPUT, "unknown topic \"%s\"; %s", topic, suggestion_text(&meant));
    }
    fit_request request;
    if (strcmp(topic, "largest_batch") == 0) {
        TRY(session_open_training_data(session, NULL));
        TRY(session_fit_request(session, session->config, 1, &request));
        return describe_largest_batch(request);
    }
    if (strcmp(topic, "weights") == 0) {
        TRY(session_declare_weights(session));
        describe_weights(&session->model);
        return SNUG_OK;
    }
    /* A program that has only evaluated, predicted or asked for gradients is shown the plan that it last ran. */
    plan *plan = NULL;
    for (int32_t i = 0; session->plans && !session->plans->trains && i < session->plans->plans.count; i++)
        plan = session->plans->plans.items[i]->last_used == session->plans->plans.clock ? session->plans->plans.items[i]
                                                                                        : plan;
    if (!plan || strcmp(topic, "tradeoff") == 0) {
        TRY(session_plan_training(session, NULL));
        TRY(main_plan(session, &plan));
    }
    if (strcmp(topic, "tradeoff") == 0) {
        TRY(session_fit_request(session, session->config, session->plans->batch, &request));
        return describe_tradeoff(request, session->plans->unconstrained_bytes);
    }
    (strcmp(topic, "tasks") == 0 ? describe_tasks : describe_timeline)(plan);
    return SNUG_OK;
}
