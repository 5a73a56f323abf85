#include "session/topics.h"

#include "report/describe.h"
#include "report/plugins.h"
#include "session/setup.h"

static snug_status plan_cost(const snug_subject *public, int64_t batch, int64_t budget, snug_cost *out_cost)
{
    session *session = ((const subject *)public)->session;
    fit_request request;
    plan_set *set = NULL;
    if (batch < 0 || batch > 1 << 24 || budget < 1 || !out_cost)
        return FAIL(context_of(session), SNUG_FAILED, "a report asks for a batch or a budget that cannot be");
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

/* The first batch in the data's order, a sample at a time. */
static snug_status describe_samples(session *session)
{
    SCRATCH(scratch, context_of(session));
    feed *train = NULL;
    staging_wait(&session->data.staging);
    TRY(feed_open(&session->data, FEED_TRAIN, &train));
    slot room = {0};
    NEED(room.host = room.device = pool_allocate(&scratch, slot_bytes_for(train->needs, 1)));
    read_job job = {train, &room, .count = 1, .flags = SNUG_READ_UNPADDED};
    for (; job.from.epoch == 0 && job.from.offset < settings_of(session)->batch; job.from = room.batch.next) {
        SCRATCH(lists, context_of(session));
        snug_attr fields[MAX_FIELDS];
        TRY(annotate(context_of(session), feed_read(&job), "%s", train->place));
        if (room.batch.total == 0)
            break;
        for (int32_t i = 0; i < train->bound_count; i++) {
            const snug_type *type = &room.batch.fields.fields[train->field_of[i]];
            const bool real = snug_dtype_is_float(type->dtype);
            fields[i] = (snug_attr){train->bound[i].name, real ? SNUG_ATTR_FLOATS : SNUG_ATTR_INTS,
                                    .count = (int32_t)MIN(snug_type_elements(type), INT32_MAX)};
            NEED(fields[i].data = POOL_ARRAY(&lists, int64_t, fields[i].count));
            convert_elements((void *)fields[i].data, real ? SNUG_F64 : SNUG_I64, room.batch.host[train->field_of[i]],
                             type->dtype, fields[i].count);
        }
        send_event(context_of(session), "sample", (snug_attrs){fields, train->bound_count});
    }
    return SNUG_OK;
}

snug_status session_describe(session *session, const char *topic)
{
    plan *plan = NULL;
    if (strcmp(topic, "samples") == 0)
        return describe_samples(session);
    if (!is_one_of(topic, MODEL_TOPICS))
        return run_report(session->config, topic, (subject){.public.plan = plan_cost, .session = session}, &(bool){0});
    TRY(strcmp(topic, "weights") == 0 ? session_declare_weights(session) : find_main_plan(session, &plan));
    if (plan)
        (strcmp(topic, "tasks") == 0 ? describe_tasks : describe_timeline)(plan);
    else
        describe_weights(&session->model);
    return SNUG_OK;
}
