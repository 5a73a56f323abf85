/* Set-up, in stages that each happen when a call first needs them: plugins, plans, weights, memory. */
#include "session/runtime.h"

#include "base/tensor.h"
#include "state/part.h"

#include <math.h>
#include <xxhash.h>

/* How many samples are evaluated at once if the manifest gives no batch. */
enum { USUAL_INFERENCE_BATCH = 64 };

static snug_status open_model(session *session)
{
    model *model = &session->model;
    TRY(config_create_slot(session->config, &session->instances, "model", "model", NULL, "use", &model->instance));
    model->info.size = sizeof model->info;
    TABLE(snug_model, model->instance)->describe(&model->instance->host, &model->info);
    if (model->info.input_count < 1 || model->info.input_count >= MAX_FIELDS)
        return MANIFEST_FAIL(&session->config->manifest, "model", "it has %d inputs, and may have 1 to %d",
                             model->info.input_count, MAX_FIELDS - 1);
    if (manifest_get(&session->config->manifest, "adapter"))
        TRY(config_create_slot(session->config, &session->instances, "adapter", "adapter", NULL, "use",
                               &model->adapter));
    const char *folder = model->adapter ? snug_attr_string(model->adapter->host.options, "path") : NULL;
    const char *adapter_weights = folder ? path_join(&session->pool, folder, SNUG_ADAPTER_WEIGHTS) : NULL;
    NEED(adapter_weights || !folder);
    model->seed = settings_of(session)->seed;
    TRY(model_open_files(model, settings_of(session)->weights, adapter_weights));
    const tensor_files *trained = folder ? &model->adapter_files : &model->files;
    return trained->count ? weights_read_preparation(session, trained->items[0]) : SNUG_OK;
}

snug_status session_open(session *session)
{
    TRY(session_find_place(session));
    TRY(device_open(session->config, &session->instances, &session->ranks, &session->device));
    TRY(config_create_policies(session->config, session->device.instance, session->device.info.threads));
    TRY(open_model(session));
    return session_connect(session);
}

snug_status session_create(snug_runtime *runtime, bool only_plans, int32_t rank, const session *leader)
{
    pool pool = {.context = &runtime->context};
    session *session = runtime->session = POOL_NEW(&pool, struct session);
    NEED(session);
    session->pool = pool;
    session->instances.pool = session->model.states.pool = &session->pool;
    session->workspace.device = session->staging.device = &session->device;
    session->workspace.ranks = session->model.ranks = &session->ranks;
    session->ranks.context = session->staging.context = &runtime->context;
    session->ranks.count = 1;
    session->progress.best_loss = INFINITY;
    session->output = (output){.folder = -1, .metrics = -1};
    TRY(config_open(&runtime->loader, &runtime->manifest, &session->config));
    return session_join(session, only_plans, rank, leader);
}

void session_destroy(snug_runtime *runtime)
{
    session *session = runtime->session;
    if (!session)
        return;
    output_close(&session->output);
    staging_release(&session->staging);
    workspace_release(&session->workspace);
    plan_set_destroy(session->plans);
    states_release(&session->model.states, &session->device);
    model_close_files(&session->model);
    config_destroy(session->config);
    if (session->device.instance && session->device.table->leave)
        session->device.table->leave(&session->device.instance->host);
    instances_destroy(&session->instances);
    pool_release(&session->pool);
    runtime->session = NULL;
    runtime->context.rank = 0;
}

const char *session_preparation(const session *session)
{
    const feed *train = &session->feeds[FEED_TRAIN];
    if (!train->data || session->saved_preparation)
        return session->saved_preparation;
    return train->info.preparation ? train->info.preparation : "";
}

int64_t session_total_steps(const session *session)
{
    const settings *settings = settings_of(session);
    const int64_t samples = session->feeds[FEED_TRAIN].samples;
    if (!settings->epochs || samples <= 0 || !settings->batch)
        return settings->steps;
    const int64_t steps =
        (int64_t)fmin((double)settings->epochs * ceil((double)samples / (double)settings->batch), 0x1p62);
    return settings->steps ? SMALLER(steps, settings->steps) : steps;
}

static plan_set empty_set(session *session, config *config, int64_t batch)
{
    return (plan_set){.model = &session->model,
                      .device = &session->device,
                      .config = config,
                      .data_bytes = &session->data_bytes,
                      .batch = batch,
                      .staging = {0, 1}};
}

static snug_status find_fields(session *session, const signature *own)
{
    feed *opened = NULL;
    if (feed_is_named(session, FEED_TRAIN)) {
        TRY(feed_open(session, FEED_TRAIN, &opened));
        own = &opened->fields;
    }
    if (own) {
        session->train_fields = *own;
        return SNUG_OK;
    }
    field_need needs[MAX_FIELDS];
    if (!typical_fields(session, &session->train_fields))
        return MANIFEST_FAIL(&session->config->manifest, "data.train",
                             "is missing, and the model leaves the length of an axis to the data");
    session->train_fields.mode = MODE_EVALUATE;
    TRY(probe_fields(session, &session->train_fields, true, needs));
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        session->train_fields.fields[i] = needs[i].type;
    return SNUG_OK;
}

snug_status session_fit_request(session *session, config *config, int64_t batch, fit_request *out)
{
    const feed *train = &session->feeds[FEED_TRAIN], *eval = &session->feeds[FEED_EVAL];
    const int64_t samples = train->data ? LARGER(train->samples, 0) : 0;
    *out = (fit_request){empty_set(session, config, samples ? SMALLER(batch, samples) : batch), &session->train_fields,
                         eval->data ? &eval->fields : NULL, samples, .may_split = true};
    /* Reading ahead needs a second slot. Data that is made up on the spot is worth one only if the host is
     * idle. A stream is not read ahead, since the run would wait for a batch that it may never use, and could not read
     * it again. */
    const bool ahead = samples || (train->samples == SNUG_ENDLESS && session->device.table->upload);
    const int64_t share = largest_share(&out->like, out->like.batch);
    if (train->data)
        out->like.staging = (staging_need){slot_bytes_for(train->needs, share), ahead ? 2 : 1};
    if (eval->data)
        out->like.staging.slot_bytes = LARGER(out->like.staging.slot_bytes, slot_bytes_for(eval->needs, share));
    if (config->schedule.needs_length && !session_total_steps(session))
        return MANIFEST_FAIL(&config->manifest, "optimizer.schedule",
                             "the length of the run is not known; give total_steps or train.steps");
    return SNUG_OK;
}

snug_status session_fit(session *session, config *config, int64_t batch, int64_t micro_batch, plan_set **out_set)
{
    fit_request request;
    TRY(session_fit_request(session, config, batch, &request));
    request.micro_batch = micro_batch;
    return fit(&request, out_set);
}

snug_status session_open_training_data(session *session, const signature *own)
{
    feed *ignored = NULL;
    TRY(find_fields(session, own));
    /* The evaluation data is to be prepared as the training data is, not as the weights say. */
    session->saved_preparation = session->feeds[FEED_TRAIN].data ? NULL : session->saved_preparation;
    return feed_is_named(session, FEED_EVAL) ? feed_open(session, FEED_EVAL, &ignored) : SNUG_OK;
}

snug_status session_plan_training(session *session, const snug_batch *first)
{
    if (session->plans && session->plans->trains)
        return SNUG_OK;
    const double start = now_ms();
    const int64_t batch = settings_of(session)->batch;
    if (!batch && !first)
        return MANIFEST_FAIL(&session->config->manifest, "train.batch", "is missing (the number of samples in a step)");
    signature own;
    int64_t samples = 0;
    TRY(first ? batch_describe(session, first, true, &own, &samples) : SNUG_OK);
    TRY(session_open_training_data(session, first ? &own : NULL));
    plan_set *set = NULL;
    TRY(session_fit(session, session->config, batch ? batch : samples, 0, &set));
    plan_set_destroy(session->plans);
    session->plans = set;
    return describe_plan(session, now_ms() - start);
}

snug_status session_plan_inference(session *session)
{
    if (session->plans)
        return SNUG_OK;
    const settings *settings = settings_of(session);
    const int64_t most = session->model.info.max_samples;
    plan_set like = empty_set(session, session->config, settings->batch ? settings->batch : USUAL_INFERENCE_BATCH);
    like.eval_samples = SMALLER(
        like.batch, SMALLER(settings->micro_batch ? settings->micro_batch : INT64_MAX, most > 0 ? most : INT64_MAX));
    like.budget = settings->budget_bytes ? settings->budget_bytes : SNUG_NO_BUDGET;
    return plan_set_create(&like, &session->plans);
}

static snug_status declare_weights(session *session)
{
    if (session->model.declared)
        return SNUG_OK;
    signature fields;
    field_need needs[MAX_FIELDS];
    feed *ignored = NULL;
    const bool known = typical_fields(session, &fields);
    for (feed_kind kind = FEED_TRAIN; kind < FEED_COUNT && !known; kind++)
        if (feed_is_named(session, kind))
            return feed_open(session, kind, &ignored);
    fields.mode = MODE_PREDICT;
    return probe_fields(session, &fields, false, needs);
}

/* Where no plan has settled which rank holds what, a prediction's graph does. */
snug_status session_declare_weights(session *session)
{
    TRY(declare_weights(session));
    if (session->model.divided || !ranks_are_many(&session->ranks))
        return SNUG_OK;
    signature fields;
    typical_fields(session, &fields);
    for (feed_kind kind = FEED_COUNT; kind-- > FEED_TRAIN;)
        fields = session->feeds[kind].data ? session->feeds[kind].fields : fields;
    fields = signature_for(&fields, MODE_PREDICT, 1);
    step_graph step;
    state_table unused = {.pool = &step.graph.pool};
    const step_request request = {&session->model, session->config, &unused, .signature = &fields};
    const snug_status status = step_graph_build(&step, &request, false);
    pool_release(&step.graph.pool);
    return status;
}

/* Machines may hold different files under one name. The start of each weight tells them apart. */
static snug_status digest_weights(session *session)
{
    const state_table *states = &session->model.states;
    uint64_t digest = 1;
    for (int32_t i = 0; i < states->all.count; i++) {
        const state *weight = states->all.items[i];
        float start[256];
        const int64_t count =
            weight->spec.role == SNUG_STATE_WEIGHT ? SMALLER(state_elements(weight), COUNT_OF(start)) : 0;
        TRY(weight->base ? model_read_first(&session->model, weight, 0, count, start, SNUG_F32)
                         : state_read(&session->device, weight, 0, count, start, SNUG_F32));
        digest = XXH3_64bits_withSeed(start, (size_t)count * sizeof *start, digest);
    }
    session->ranks.digests[DIGEST_WEIGHTS] = digest;
    return SNUG_OK;
}

snug_status session_load_weights(session *session)
{
    state_table *states = &session->model.states;
    TRY(session_declare_weights(session));
    if (!session->weights_loaded)
        TRY(weights_check_first(session));
    TRY(states_allocate(states, &session->device, NULL));
    for (int32_t i = 0; i < states->all.count; i++)
        if (!states->all.items[i]->ready && !states->all.items[i]->base)
            TRY(model_load_state(&session->model, &session->device, states->all.items[i],
                                 &states->all.items[i]->stored));
    session->weights_loaded = session->ranks.has_weights = true;
    const ranks *ranks = &session->ranks;
    return ranks->sizes[SNUG_GROUP_DATA] > 1 && !ranks->digests[DIGEST_WEIGHTS] ? digest_weights(session) : SNUG_OK;
}

snug_status session_prepare(session *session, plan *plan)
{
    plan_set *set = session->plans;
    /* What shrinks goes first, so that the budget holds throughout. */
    if (plan_set_arena_bytes(set) != session->workspace.arena_bytes ||
        set->fetching.ring_bytes != session->workspace.ring_bytes)
        workspace_release(&session->workspace);
    TRY(session_load_weights(session));
    if (plan || set->trains)
        TRY(fetching_place(&set->fetching, &session->model, &session->device, settings_of(session)->offload_dir));
    TRY(states_allocate(&set->states, &session->device, settings_of(session)->offload_dir));
    for (int32_t i = 0; i < set->states.all.count; i++) {
        state *state = set->states.all.items[i];
        if (!state->ready && state->spec.fill != 0)
            TRY(state_fill(&session->device, state, state->spec.fill));
        state->ready = true;
    }
    if (!plan)
        return SNUG_OK;
    TRY(workspace_fit(&session->workspace, set));
    return plan_prepare(plan);
}
