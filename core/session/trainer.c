#include "session/trainer.h"

#include "session/save.h"
#include "session/setup.h"
#include "session/snapshot.h"
#include "session/step.h"
#include "session/swap.h"

/* A stop waits this long, from their start, for a step or an evaluation. One that takes longer is done again later. */
enum { GRACE_MS = 1000 };

static session *owner(snug_run *run)
{
    return (session *)((char *)run - offsetof(session, run));
}

/* Brings the run up to date after a service, and gives that one's status. */
static snug_status refresh(snug_run *run, snug_status status)
{
    const session *session = owner(run);
    const feed *feeds = session->data.feeds;
    context_of(session)->stop_cancels_ms = 0;
    run->train = settings_of(session)->train;
    run->output = settings_of(session)->output;
    run->has_learnt = session->has_learnt;
    run->step = session->progress.step;
    run->updates = session->progress.updates;
    run->epoch = session->progress.position.epoch;
    run->offset = session->progress.position.offset;
    run->train_samples = feeds[FEED_TRAIN].samples;
    run->eval_samples = feeds[FEED_EVAL].data ? feeds[FEED_EVAL].samples : 0;
    return status;
}

static snug_status prepare(snug_run *run)
{
    TRY(session_plan_run(owner(run), NULL));
    return refresh(run, session_prepare(owner(run)));
}

static snug_status take_step(snug_run *run, snug_attrs *out_fields)
{
    session *session = owner(run);
    const feed *train = &session->data.feeds[FEED_TRAIN];
    instance *stream = train->samples == SNUG_STREAM ? train->data : &(instance){0};
    stream->stop = &context_of(session)->stop; /* a silent one must not keep the run from stopping */
    context_of(session)->stop_cancels_ms = now_ms() + GRACE_MS;
    session->event_fields = 0;
    const snug_status status = session_step(session, NULL, &(snug_result){0});
    stream->stop = NULL;
    *(out_fields ? out_fields : &(snug_attrs){0}) = (snug_attrs){session->event, session->event_fields};
    return refresh(run, status);
}

static snug_status evaluate(snug_run *run, bool regular, snug_attrs *out_fields)
{
    context_of(owner(run))->stop_cancels_ms = now_ms() + GRACE_MS;
    TRY(refresh(run, session_evaluate(owner(run), NULL, regular, &(snug_result){0})));
    *(out_fields ? out_fields : &(snug_attrs){0}) = (snug_attrs){owner(run)->event, owner(run)->event_fields};
    return SNUG_OK;
}

static snug_status announce(snug_run *run, snug_status status, const char *event, const char *path)
{
    if (!status)
        send_event(context_of(owner(run)), event, SNUG_ATTRS(SNUG_INT("step", run->step), SNUG_STRING("path", path)));
    return status;
}

static snug_status save_weights(snug_run *run, const char *path)
{
    session *session = owner(run);
    snug_saving to = {.path = path};
    if (!path)
        return weights_check_finite(session);
    if (run->has_adapter && run->writes)
        TRY(model_adapter_config(&session->model, &session->model.info, &to.adapter_config));
    return announce(run, save_states(session, to, NULL, NULL), "weights", path);
}

static snug_status save_snapshot(snug_run *run, const char *path)
{
    return announce(run, snapshot_save(owner(run), (snug_saving){.path = path ? path : ""}), "snapshot", path);
}

static snug_status load_snapshot(snug_run *run, const char *path, bool *out_damaged)
{
    return refresh(run, snapshot_load(owner(run), path ? path : "", out_damaged));
}

static bool is_stopping(snug_run *run)
{
    return context_of(owner(run))->stop;
}

static snug_status max(snug_run *run, int64_t *number)
{
    return ranks_max(&owner(run)->ranks, number);
}

static snug_status settle(snug_run *run, snug_status status)
{
    return ranks_settle(&owner(run)->ranks, status);
}

static snug_status blame(snug_run *run, snug_status status, const char *key)
{
    return manifest_annotate(&owner(run)->config->manifest, status, key);
}

static const snug_run services = {sizeof services, .prepare = prepare, take_step, evaluate, save_weights, save_snapshot,
                                  load_snapshot,   is_stopping,        max,       settle,   blame};

snug_status session_train(session *session, bool only_resumes)
{
    const model *model = &session->model;
    snug_run *run = &session->run;
    REFUSE_KEY_IF(!only_resumes && !feed_is_named(&session->data, FEED_TRAIN), &session->config->manifest, "data.train",
                  "is missing; name a data plugin, as {\"use\": name, ...}");
    const char *notes = run->notes;
    *run = services;
    run->notes = notes;
    run->message = context_of(session)->fault.message;
    run->writes = rank_is_first(&session->ranks);
    run->weights = model->files.count ? model->files.items[0]->file.path : NULL;
    run->adapter_weights = model->adapter_files.count ? model->adapter_files.items[0]->file.path : NULL;
    run->has_adapter = model->adapter != NULL;
    refresh(run, SNUG_OK);
    if (only_resumes)
        return CALL(snug_trainer, session->trainer, resume, run);
    const snug_status status = CALL(snug_trainer, session->trainer, train, run);
    context_of(session)->stop = false; /* one that comes too late for this run is not meant for the next */
    return status;
}
