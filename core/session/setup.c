#include "session/setup.h"

#include "compile/build.h"
#include "report/describe.h"
#include "schedule/levers.h"
#include "state/join.h"
#include "state/weights.h"

/* How many samples are evaluated at once if the manifest gives no batch. */
enum { USUAL_INFERENCE_BATCH = 64 };

static snug_status open_model(session *session)
{
    model *model = &session->model;
    TRY(config_create(session->config, &session->instances, "model", NULL, &model->instance));
    model->info.size = sizeof model->info;
    CALL(snug_model, model->instance, describe, &model->info);
    model->info.shifts_labels &= !manifest_get(&session->config->manifest, "loss");
    REFUSE_KEY_IF(model->info.input_count < 1 || model->info.input_count >= MAX_FIELDS, &session->config->manifest,
                  "model", "it has %d inputs, and may have 1 to %d", model->info.input_count, MAX_FIELDS - 1);
    for (int32_t i = 0; i < model->info.input_count; i++) {
        const snug_model_input *input = model->info.inputs ? &model->info.inputs[i] : NULL;
        EXPECT(model->instance,
               input && input->name && snug_dtype_bytes(input->type.dtype) && input->type.rank >= 0 &&
                   input->type.rank <= SNUG_MAX_RANK,
               "input %d lacks a name, a dtype or a valid rank", i);
    }
    if (manifest_get(&session->config->manifest, "adapter"))
        TRY(config_create(session->config, &session->instances, "adapter", NULL, &model->adapter));
    if (manifest_get(&session->config->manifest, "quantize"))
        TRY(config_create_slot(session->config, &session->instances, "quantize", "quantizer", NULL, "use",
                               &model->quantizer));
    const char *folder = model->adapter ? snug_attr_string(model->adapter->host.options, "path") : NULL;
    const char *adapter_weights = folder ? path_join(&session->pool, folder, SNUG_ADAPTER_WEIGHTS) : NULL;
    NEED(adapter_weights || !folder);
    model->seed = settings_of(session)->seed;
    TRY(model_open_files(model, settings_of(session)->weights, adapter_weights));
    const tensor_files *trained = folder ? &model->adapter_files : &model->files;
    return trained->count ? data_adopt_record(&session->data, trained->items[0], false) : SNUG_OK;
}

snug_status session_open(session *session)
{
    TRY(ranks_find_place(&session->ranks, &session->config->manifest));
    TRY(device_open(session->config, &session->instances, &session->ranks, &session->device));
    TRY(config_create_policies(session->config, session->device.instance));
    TRY(config_create(session->config, &session->instances, "trainer", "standard", &session->trainer));
    const snug_trainer *table = TABLE(snug_trainer, session->model.saver = session->trainer);
    if (!table->save || !table->list || !table->compare)
        TRY(config_create_named(session->config, &session->instances, "trainer", "standard", &session->model.saver));
    TRY(open_model(session));
    return ranks_connect(&session->ranks, session->config, &session->instances, &session->device);
}

snug_status session_create(loader *loader, const manifest *manifest, bool only_plans, int32_t rank,
                           const session *leader, session **out_session)
{
    session *session = *out_session = pool_create_owner(manifest->context, sizeof *session);
    NEED(session);
    session->given = manifest;
    session->instances.pool = session->model.states.pool = &session->pool;
    session->workspace.device = session->data.staging.device = &session->device;
    session->workspace.ranks = session->model.ranks = &session->ranks;
    session->ranks.context = session->data.context = session->data.staging.context = manifest->context;
    session->ranks.count = 1;
    TRY(config_open(loader, manifest, &session->config));
    session->data.config = session->config;
    session->data.instances = &session->instances;
    session->data.model = &session->model;
    session->model.holdout_record = &session->data.record.parts[RECORD_HOLDOUT];
    return ranks_join(&session->ranks, session->config, &session->instances, only_plans, rank,
                      leader ? &leader->ranks : NULL);
}

void session_destroy(session *session)
{
    staging_release(&session->data.staging);
    workspace_release(&session->workspace);
    plan_set_destroy(&session->plans);
    states_release(&session->model.states, &session->device);
    model_close_files(&session->model);
    config_destroy(&session->config);
    if (session->device.instance && session->device.table->leave)
        session->device.table->leave(&session->device.instance->host);
    instances_destroy(&session->instances);
    pool_release(&session->pool);
}

int64_t session_total_steps(const session *session)
{
    const settings *settings = settings_of(session);
    const int64_t samples = session->data.feeds[FEED_TRAIN].samples;
    if (!settings->epochs || samples <= 0 || !settings->batch)
        return settings->steps;
    const int64_t steps =
        (int64_t)fmin((double)settings->epochs * ceil((double)samples / (double)settings->batch), 0x1p62);
    return settings->steps ? MIN(steps, settings->steps) : steps;
}

snug_progress session_progress(session *session)
{
    return (snug_progress){sizeof(snug_progress), feed_is_named(&session->data, FEED_EVAL), session->progress.updates,
                           session_total_steps(session), session->progress.schedule};
}

static plan_set empty_set(session *session, config *config, int64_t batch)
{
    plan_set set = {.model = &session->model, &session->device, config, &session->data.held_bytes, batch};
    set.staging.slots = 1;
    return set;
}

static snug_status guess_fields(session *session)
{
    field_need needs[MAX_FIELDS];
    REFUSE_KEY_IF(!typical_fields(&session->data, &session->train_fields), &session->config->manifest, "data.train",
                  "is missing, and the model leaves the length of an axis to the data");
    session->train_fields.mode = MODE_EVALUATE;
    TRY(probe_fields(&session->data, &session->train_fields, true, needs));
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        session->train_fields.fields[i] = needs[i].type;
    return SNUG_OK;
}

static snug_status find_fields(session *session, const signature *own)
{
    feed *opened = NULL;
    if (feed_is_named(&session->data, FEED_TRAIN)) {
        TRY(feed_open(&session->data, FEED_TRAIN, &opened));
        own = &opened->fields;
    }
    if (!own)
        return guess_fields(session);
    session->train_fields = *own;
    return SNUG_OK;
}

snug_status session_fit_request(session *session, config *config, int64_t batch, fit_request *out)
{
    const feed *train = &session->data.feeds[FEED_TRAIN], *eval = &session->data.feeds[FEED_EVAL];
    const int64_t samples = train->data ? MAX(train->samples, 0) : 0;
    batch = samples && batch <= MAX(config->settings.batch, samples) ? MIN(batch, samples) : batch;
    *out = (fit_request){empty_set(session, config, batch), &session->train_fields, .train_samples = samples};
    out->eval = eval->data ? &eval->fields : NULL;
    out->may_split = true;
    out->staged[0] = train->data ? train->needs : NULL;
    out->staged[1] = eval->data ? eval->needs : NULL;
    /* Reading ahead needs a second slot. Data that is made up on the spot is worth one only if the host is
     * idle. A stream is not read ahead, since the run would wait for a batch that it may never use, and could not read
     * it again. */
    const bool ahead = samples || (train->samples == SNUG_ENDLESS && session->device.table->upload);
    out->like.staging.slots = train->data && ahead ? 2 : 1;
    const snug_progress progress = session_progress(session);
    instance *schedule = config->schedule;
    if (!schedule || !TABLE(snug_schedule, schedule)->check)
        return SNUG_OK;
    return manifest_annotate(&config->manifest, CALL(snug_schedule, schedule, check, &progress), "optimizer.schedule");
}

snug_status session_fit(session *session, config *config, int64_t batch, int64_t micro_batch, plan_set **out_set)
{
    fit_request request;
    TRY(session_fit_request(session, config, batch, &request));
    request.micro_batch = micro_batch;
    const snug_status status = fit(&request, out_set);
    return status == SNUG_OVER_BUDGET ? name_levers(request) : status;
}

snug_status session_open_training_data(session *session, const signature *own)
{
    feed *ignored = NULL;
    TRY(find_fields(session, own));
    return feed_is_named(&session->data, FEED_EVAL) ? feed_open(&session->data, FEED_EVAL, &ignored) : SNUG_OK;
}

snug_status session_plan_training(session *session, const snug_batch *first)
{
    if (session->plans && session->plans->trains)
        return SNUG_OK;
    const double start = now_ms();
    const int64_t batch = settings_of(session)->batch;
    REFUSE_KEY_IF(!batch && !first, &session->config->manifest, "train.batch",
                  "is missing (the number of samples in a step)");
    signature own;
    int64_t samples = 0;
    if (first)
        TRY(batch_describe(&session->data, first, true, &own, &samples));
    TRY(session_open_training_data(session, first ? &own : NULL));
    plan_set *set = NULL;
    TRY(session_fit(session, session->config, batch ? batch : samples, 0, &set));
    plan_set_destroy(&session->plans);
    session->plans = set;
    return describe_plan(set, now_ms() - start);
}

/* Of which a budget in percent is a share. Predicting needs no training data, so typical shapes may stand in. */
static snug_status find_training_peak(session *session, config *config, int64_t batch, int64_t *out_bytes)
{
    fit_request request;
    ON_EXIT(plan_set_destroy) plan_set *set = NULL;
    const snug_status status = find_fields(session, NULL);
    TRY(status == SNUG_BAD_INPUT ? guess_fields(session) : status);
    TRY(session_fit_request(session, config, batch, &request));
    request.budget = SNUG_NO_BUDGET;
    TRY(fit(&request, &set));
    *out_bytes = set->unconstrained_bytes;
    return SNUG_OK;
}

static snug_status create_inference_set(session *session, config *config, plan_set **out_set)
{
    const settings *settings = &config->settings;
    plan_set like = empty_set(session, config, settings->batch ? settings->batch : USUAL_INFERENCE_BATCH);
    like.eval_samples = MIN(like.batch, least_limit(settings->micro_batch, session->model.info.max_samples));
    if (settings->budget_share > 0)
        TRY(annotate(context_of(session), find_training_peak(session, config, like.batch, &like.unconstrained_bytes),
                     "memory.budget is a share of training's peak, which cannot be found; give it in bytes"));
    like.budget = budget_in_bytes(settings, like.unconstrained_bytes);
    return plan_set_create(&like, out_set);
}

snug_status session_plan_inference(session *session)
{
    return session->plans ? SNUG_OK : create_inference_set(session, session->config, &session->plans);
}

snug_status session_check_inference(session *session, config *config)
{
    const int32_t known = session->plans ? session->plans->plans.count : 0;
    signature fields;
    const bool typical = typical_fields(&session->data, &fields);
    ON_EXIT(plan_set_destroy) plan_set *set = NULL;
    TRY(create_inference_set(session, config, &set));
    for (int32_t i = 0; i < MAX(known, typical); i++) {
        fields = known ? session->plans->plans.items[i]->signature : fields;
        fields = signature_for(&fields, fields.mode == MODE_EVALUATE ? MODE_EVALUATE : MODE_PREDICT, 1);
        TRY(plan_require(set, fields, 1, &(plan *){NULL}));
    }
    return SNUG_OK;
}

snug_status session_plan_decoding(session *session, int64_t cache_length)
{
    if (session->decoding && session->decoding->cache_length == cache_length)
        return SNUG_OK;
    plan_set_destroy(&session->decoding);
    TRY(session_plan_inference(session));
    const plan_set *own = session->plans;
    session->beside_decoding = session->data.held_bytes + states_resident_bytes(&own->states, own->device);
    plan_set like = *own;
    like.data_bytes = &session->beside_decoding;
    like.cache_length = cache_length;
    like.trains = false;
    like.fetching = (fetching){0};
    return plan_set_create(&like, &session->decoding);
}

static snug_status declare_weights(session *session)
{
    if (session->model.declared)
        return SNUG_OK;
    signature fields;
    field_need needs[MAX_FIELDS];
    feed *ignored = NULL;
    const bool known = typical_fields(&session->data, &fields);
    const bool lacks_sizes =
        session->model.info.set_sizes && !session->data.record.parts[RECORD_PREPARATION] && !session->model.files.count;
    for (feed_kind kind = FEED_TRAIN; kind < FEED_COUNT && (!known || (lacks_sizes && kind == FEED_TRAIN)); kind++)
        if (feed_is_named(&session->data, kind))
            return feed_open(&session->data, kind, &ignored);
    fields.mode = MODE_PREDICT;
    return probe_fields(&session->data, &fields, false, needs);
}

/* Where no plan has settled which rank holds what, a prediction's graph does. */
snug_status session_declare_weights(session *session)
{
    TRY(declare_weights(session));
    if (session->model.divided || !ranks_are_many(&session->ranks))
        return SNUG_OK;
    signature fields;
    typical_fields(&session->data, &fields);
    for (feed_kind kind = FEED_COUNT; kind-- > FEED_TRAIN;)
        fields = session->data.feeds[kind].data ? session->data.feeds[kind].fields : fields;
    fields = signature_for(&fields, MODE_PREDICT, 1);
    return step_graph_dry_run((step_request){&session->model, session->config, .signature = &fields}, NULL);
}

snug_status session_load_weights(session *session)
{
    TRY(session_declare_weights(session));
    return weights_load_first(&session->model, &session->device, session->config);
}

snug_status session_prepare(session *session)
{
    TRY(session_declare_weights(session));
    return workspace_prepare(&session->workspace, session->plans, NULL);
}
