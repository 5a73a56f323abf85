#include "session/snapshot.h"

#include "report/describe.h"
#include "session/save.h"
#include "session/setup.h"
#include "session/swap.h"
#include "state/weights.h"

#include <math.h>

#define FORMAT_KEY "snug.snapshot"
#define FORMAT_VERSION "1"
#define RECORD_KEY "snug.progress"

/* What a snapshot records beside its tensors. */
typedef struct record {
    progress progress;
    int64_t seed, batch, micro_batch, train_samples;
    json_t *swapped; /* the slots that swaps have changed, as they then stood */
    json_t *adapter;
    bool has_fields;
    signature fields; /* the shapes that were planned for, if a program fed its own batches */
} record;

#define NUMBER(name, member)           \
    {                                  \
        name, offsetof(record, member) \
    }
static const struct {
    const char *name;
    size_t offset;
} numbers[] = {
    NUMBER("step", progress.step),
    NUMBER("updates", progress.updates),
    NUMBER("epoch", progress.position.epoch),
    NUMBER("offset", progress.position.offset),
    NUMBER("swaps_passed", progress.swaps_passed),
    NUMBER("stale_evaluations", progress.stale_evaluations),
    NUMBER("metrics_bytes", progress.metrics_bytes),
    NUMBER("seed", seed),
    NUMBER("batch", batch),
    NUMBER("micro_batch", micro_batch),
    NUMBER("train_samples", train_samples),
};

static int64_t *number_in(record *record, int32_t index)
{
    return (int64_t *)((char *)record + numbers[index].offset);
}

static int64_t counted_samples(const session *session)
{
    return MAX(session->data.feeds[FEED_TRAIN].samples, 0);
}

static bool encode_fields(const session *session, json_t *json)
{
    json_t *fields = json_array();
    bool encoded = !json_object_set_new(json, "fields", fields);
    for (int32_t i = 0; i <= target_field(&session->model); i++)
        encoded = encoded && !json_array_append_new(fields, type_to_json(&session->train_fields.fields[i]));
    return encoded;
}

/* NULL after a failure. */
static json_t *adapter_config(instance *adapter)
{
    const char *text;
    const snug_model_info anywhere = {.size = sizeof anywhere}; /* the base may move */
    return TABLE(snug_adapter, adapter)->configuration(&adapter->host, &anywhere, &text) ? NULL
                                                                                         : json_loads(text, 0, NULL);
}

static bool encode(const session *session, json_t *json)
{
    const plan_set *set = session->plans;
    /* A rank's whole share is no split for another layout to keep. */
    const int64_t micro_batch = plan_set_splits(set) ? set->micro_batch : set->batch;
    record record = {session->progress,
                     settings_of(session)->seed,
                     set->trains ? set->batch : 0,
                     set->trains ? micro_batch : 0,
                     counted_samples(session),
                     .swapped = json_object()};
    bool encoded = !json_object_set_new(json, "swapped", record.swapped);
    for (int32_t i = 0; i < COUNT_OF(numbers); i++)
        encoded = encoded && !json_object_set_new(json, numbers[i].name, json_integer(*number_in(&record, i)));
    for (int32_t i = 0; i < SWAPPED_KEY_COUNT; i++) {
        json_t *slot = manifest_get(&session->config->manifest, swapped_keys[i]);
        if (record.progress.swapped >> i & 1U)
            encoded = encoded && !json_object_set(record.swapped, swapped_keys[i], slot ? slot : json_null());
    }
    json_t *schedule = json_array();
    for (int32_t i = 0; i < SNUG_SCHEDULE_NUMBERS; i++)
        encoded = !json_array_append_new(schedule, json_real(record.progress.schedule[i])) && encoded;
    encoded = !json_object_set_new(json, "schedule", schedule) && encoded;
    if (session->model.adapter)
        encoded = encoded && !json_object_set_new(json, "adapter", adapter_config(session->model.adapter));
    if (set->trains && !session->data.feeds[FEED_TRAIN].data)
        encoded = encoded && encode_fields(session, json);
    return encoded && (!isfinite(record.progress.best_loss) ||
                       !json_object_set_new(json, "best_loss", json_real(record.progress.best_loss)));
}

snug_status snapshot_save(session *session, const char *path)
{
    TRY(session_plan_inference(session));
    TRY(session_prepare(session));
    json_t *json = json_object();
    pool scratch = {.context = context_of(session)};
    const size_t length = encode(session, json) ? json_dumpb(json, NULL, 0, JSON_COMPACT) : 0;
    char *text = length ? pool_allocate(&scratch, (int64_t)length + 1) : NULL;
    json_t *metadata = text && json_dumpb(json, text, length, JSON_COMPACT)
                           ? json_pack("{ssss}", FORMAT_KEY, FORMAT_VERSION, RECORD_KEY, text)
                           : NULL;
    const snug_status status = save_states(session, path, &session->plans->states, metadata);
    json_decref(metadata);
    json_decref(json);
    pool_release(&scratch);
    return status;
}

static snug_status decode(const tensor_file *file, json_t **out_json, record *out)
{
    const char *version = json_string_value(json_object_get(file->metadata, FORMAT_KEY));
    const char *text = json_string_value(json_object_get(file->metadata, RECORD_KEY));
    if (!version || strcmp(version, FORMAT_VERSION) != 0 || !text)
        return FAIL(file->context, SNUG_BAD_INPUT,
                    "its format is version %s, and this Snug reads version " FORMAT_VERSION,
                    version ? version : "unknown");
    TRY(parse_json(file->context, "its record", text, out_json));
    for (int32_t i = 0; i < COUNT_OF(numbers); i++) {
        const json_t *number = json_object_get(*out_json, numbers[i].name);
        *number_in(out, i) = json_integer_value(number);
        /* A counter must have room to go on. */
        const int64_t most = number_in(out, i) == &out->seed ? INT64_MAX : INT64_MAX / 2;
        if (!json_is_integer(number) || *number_in(out, i) < 0 || *number_in(out, i) > most)
            return FAIL(file->context, SNUG_BAD_INPUT, "its record has no valid \"%s\"", numbers[i].name);
    }
    const json_t *best = json_object_get(*out_json, "best_loss");
    out->progress.best_loss = best ? json_number_value(best) : INFINITY;
    for (size_t i = 0; i < SNUG_SCHEDULE_NUMBERS; i++)
        out->progress.schedule[i] = json_number_value(json_array_get(json_object_get(*out_json, "schedule"), i));
    out->swapped = json_object_get(*out_json, "swapped");
    out->adapter = json_object_get(*out_json, "adapter");
    const json_t *fields = json_object_get(*out_json, "fields");
    out->has_fields = fields;
    for (size_t i = 0; i < MAX_FIELDS; i++) {
        const snug_type *type = &out->fields.fields[i];
        out->fields.fields[i] = type_from_json(json_array_get(fields, i));
        if (type->dtype && !type_is_valid(type))
            return FAIL(file->context, SNUG_BAD_INPUT, "its record has no valid \"fields\"");
    }
    return SNUG_OK;
}

/* The manifest as the swaps had left it. A snapshot never names code to load: plugins come from the manifest's own
 * swaps. An override of the strategy or the budget wins, since neither changes a result. */
static snug_status restore_swaps(manifest *manifest, record *record)
{
    const json_t *swaps = manifest_get(manifest, "swaps");
    for (size_t i = 0; i < json_array_size(swaps) && (int64_t)i < record->progress.swaps_passed; i++) {
        json_t *paths = json_object_get(json_array_get(swaps, i), "plugins"),
               *only = paths ? json_pack("{sO}", "plugins", paths) : NULL;
        const snug_status status =
            only ? merge_swap(manifest, only, (origin){"in a swap", ""}) : json_succeeded(manifest->context, !paths);
        json_decref(only);
        TRY(status);
    }
    for (int32_t i = 0; i < SWAPPED_KEY_COUNT; i++) {
        const char *key = swapped_keys[i];
        json_t *slot = json_object_get(record->swapped, key);
        if (!slot || (is_one_of(key, "checkpoint|memory") && manifest_is_overridden(manifest, key)))
            continue;
        if (manifest_is_overridden(manifest, key))
            log_message(manifest->context, SNUG_LOG_NOTE, "%s stays as a swap left it, whatever its override says",
                        key);
        record->progress.swapped |= 1U << i;
        json_object_del(manifest->root, key);
        TRY(manifest_set(manifest, key, slot, (origin){"as swapped before the snapshot", ""}));
    }
    return SNUG_OK;
}

/* Only a scaler's state may come or go, so that a run can resume in another precision. */
static bool may_differ(const char *name)
{
    return strncmp(name, "scaler.", strlen("scaler.")) == 0 || strcmp(name, CHECKSUM_TENSOR) == 0;
}

static snug_status compare(const tensor_file *file, const state_table *const tables[2], bool has_optimizer)
{
    name_list differences = {0};
    for (int32_t t = 0; t < 1 + has_optimizer; t++) {
        for (int32_t i = 0; i < tables[t]->all.count; i++) {
            const state *state = tables[t]->all.items[i];
            stored_tensor tensor;
            const bool found = tensor_file_find(file, state->spec.name, &tensor);
            if (state->saved && found && !types_equal(&tensor.type, &state->part.whole))
                name_list_add(&differences, "%s is %s there and %s here", state->spec.name,
                              describe_type(&tensor.type).text, describe_type(&state->part.whole).text);
            else if (state->saved && !found && !may_differ(state->spec.name))
                name_list_add(&differences, "it lacks %s", state->spec.name);
        }
    }
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry)
        if (!map_get(&tables[0]->by_name, name) && !map_get(&tables[1]->by_name, name) && !may_differ(name))
            name_list_add(&differences, "it also has %s", name);
    return differences.count
               ? FAIL(file->context, SNUG_BAD_INPUT, "it is of another model or optimizer: %s", differences.text)
               : SNUG_OK;
}

static snug_status check_run(const session *session, const record *record)
{
    const int64_t samples = counted_samples(session);
    if (record->seed != settings_of(session)->seed)
        return FAIL(context_of(session), SNUG_BAD_INPUT, "its train.seed is %" PRId64 ", not %" PRId64, record->seed,
                    settings_of(session)->seed);
    if (samples &&
        (record->train_samples ? record->train_samples != samples : record->progress.position.offset >= samples))
        return FAIL(context_of(session), SNUG_BAD_INPUT,
                    "its training data had %" PRId64 " samples, not %" PRId64
                    "; to train on other data, start a new run from its weights",
                    record->train_samples, samples);
    return SNUG_OK;
}

/* An option such as lora_alpha changes what the same tensors mean. */
static snug_status check_adapter(const session *session, json_t *saved)
{
    json_t *own = session->model.adapter ? adapter_config(session->model.adapter) : json_object(), *value;
    const char *key, *other = NULL;
    TRY(json_succeeded(context_of(session), own));
    json_object_foreach (saved, key, value)
        other = json_object_get(own, key) && !json_equal(value, json_object_get(own, key)) ? key : other;
    json_decref(own);
    return other ? FAIL(context_of(session), SNUG_BAD_INPUT, "its adapter has another %s; set that back", other)
                 : SNUG_OK;
}

static snug_status read_states(session *session, const tensor_file *file, state_table *policy)
{
    state_table *const tables[] = {&session->model.states, policy};
    for (int32_t t = 0; t < COUNT_OF(tables); t++) {
        for (int32_t i = 0; i < tables[t]->all.count; i++) {
            state *state = tables[t]->all.items[i];
            stored_tensor tensor;
            if (state->saved && tensor_file_find(file, state->spec.name, &tensor))
                TRY(model_load_state(&session->model, &session->device, state, &tensor));
            else if (t == 1 && state->saved && state->at.ready)
                TRY(state_fill(&session->device, state, state->spec.fill));
        }
    }
    return SNUG_OK;
}

static snug_status restore(session *session, const tensor_file *file, record *record, manifest *manifest,
                           candidate *candidate)
{
    /* A snapshot from before training was planned has only weights, and needs no plan to load. */
    const bool planned = session->plans && session->plans->trains;
    const int64_t asked = settings_of(session)->batch;
    const int64_t batch = planned ? session->plans->batch : asked && record->batch ? asked : record->batch;
    const double start = now_ms();
    if (!planned)
        TRY(batch ? session_open_training_data(session, record->has_fields ? &record->fields : NULL)
                  : session_declare_weights(session));
    TRY(check_run(session, record));
    TRY(restore_swaps(manifest, record));
    TRY(candidate_prepare(session, manifest, batch, record->micro_batch < record->batch ? record->micro_batch : 0,
                          candidate));
    state_table none = {0}, *policy = batch ? &candidate->plans->states : &none;
    TRY(check_adapter(session, record->adapter));
    TRY(compare(file, (const state_table *const[]){&session->model.states, policy}, record->batch > 0));
    bool same_base;
    TRY(weights_compare_base(&session->model, &session->device, file, &same_base));
    if (!same_base)
        return FAIL(
            file->context, SNUG_BAD_INPUT,
            "it is of another base: the frozen weights differ; name the model and weights that it started from");
    TRY(states_allocate(&session->model.states, &session->device, NULL));
    if (!session->model.loaded || !session->plans)
        TRY(states_allocate(policy, &session->device, candidate->config->settings.offload_dir));
    TRY(candidate_commit(session, candidate));

    session->model.loaded = session->ranks.has_weights = session->torn = true;
    session->ranks.digests[DIGEST_WEIGHTS] = 0;
    TRY(read_states(session, file, policy));
    TRY(ranks_agree(&session->ranks));
    session->torn = false;
    session->progress = record->progress;
    return batch ? describe_plan(session->plans, now_ms() - start) : SNUG_OK;
}

snug_status snapshot_load(session *session, const manifest *original, const char *path, bool *out_damaged)
{
    tensor_file file;
    *out_damaged = false;
    TRY(ranks_agree(&session->ranks));
    snug_status status = tensor_file_open(context_of(session), path, &file);
    if (!status)
        status = tensor_file_verify(&file);
    status = ranks_settle(&session->ranks, status);
    *out_damaged = status == SNUG_BAD_INPUT;
    if (!status) {
        record record = {0};
        json_t *json = NULL;
        manifest manifest = {0};
        candidate candidate = {0};
        status = decode(&file, &json, &record);
        if (!status)
            status = manifest_copy(original, &manifest);
        if (!status)
            status = restore(session, &file, &record, &manifest, &candidate);
        annotate(context_of(session), status, "cannot resume from %s", path);
        candidate_release(&candidate);
        manifest_release(&manifest);
        json_decref(json);
    }
    tensor_file_close(&file);
    return status;
}
