#include "session/snapshot.h"

#include "report/describe.h"
#include "session/setup.h"
#include "session/swap.h"
#include "state/identity.h"
#include "state/weights.h"

/* What a snapshot records beside its tensors. */
typedef struct record {
    progress progress;
    int64_t seed, batch, micro_batch, train_samples;
    json_t *swaps;           /* those of the manifest that were passed */
    json_t *swapped, *given; /* the slots that swaps have changed: as they then stood, and as the manifest had them */
    json_t *fields;
    signature types; /* of `fields`: the shapes that were planned for, if a program fed its own batches */
} record;

/* For both json_pack and json_unpack; `at` is empty or &. */
#define COUNTS_FORMAT "sI sI sI sI sI sI sI sI sI"
#define COUNTS(at, record)                                                                                   \
    "step", at(record).progress.step, "updates", at(record).progress.updates, "epoch",                       \
        at(record).progress.position.epoch, "offset", at(record).progress.position.offset, "swaps_passed",   \
        at(record).progress.swaps_passed, "seed", at(record).seed, "batch", at(record).batch, "micro_batch", \
        at(record).micro_batch, "train_samples", at(record).train_samples

static const char *const dtype_names[] = {"", "F32", "BF16", "F16", "I64", "I32", "U8", "BOOL", "F64"};

/* NULL for lack of memory. */
static json_t *type_to_json(const snug_type *type)
{
    json_auto_t *shape = json_array();
    for (int32_t axis = 0; axis < type->rank; axis++)
        json_array_append_new(shape, json_integer(type->shape[axis]));
    return json_pack("{sssO}", "dtype", dtype_names[type->dtype], "shape",
                     json_array_size(shape) == (size_t)type->rank ? shape : NULL);
}

/* It may not be valid. */
static snug_type type_from_json(const json_t *json)
{
    const char *dtype = json_string_value(json_object_get(json, "dtype"));
    const json_t *shape = json_object_get(json, "shape");
    snug_type type = {.rank = dtype ? (int32_t)MIN(json_array_size(shape), SNUG_MAX_RANK) : 0};
    for (size_t axis = 0; axis < (size_t)type.rank; axis++)
        type.shape[axis] =
            json_is_integer(json_array_get(shape, axis)) ? json_integer_value(json_array_get(shape, axis)) : -1;
    for (snug_dtype known = 1; dtype && known < COUNT_OF(dtype_names); known++)
        type.dtype = strcmp(dtype, dtype_names[known]) == 0 ? known : type.dtype;
    return type;
}

static json_t *slot_or_null(const manifest *manifest, const char *key)
{
    return manifest_get(manifest, key) ? manifest_get(manifest, key) : json_null();
}

/* NULL for lack of memory. */
static json_t *encode(const session *session)
{
    const plan_set *set = session->plans;
    const progress *progress = &session->progress;
    const manifest *now = &session->config->manifest;
    record record = {*progress, settings_of(session)->seed, .swaps = json_array(), json_object(), json_object()};
    record.train_samples = MAX(session->data.feeds[FEED_TRAIN].samples, 0);
    record.batch = set->trains ? set->batch : 0;
    /* A rank's whole share is no split for another layout to keep. */
    record.micro_batch = set->trains && plan_set_splits(set) ? set->micro_batch : record.batch;
    record.fields = set->trains && !session->data.feeds[FEED_TRAIN].data ? json_array() : NULL;
    int failed = 0;
    for (int64_t i = 0; i < progress->swaps_passed; i++)
        json_array_append(record.swaps, json_array_get(manifest_get(now, "swaps"), (size_t)i));
    for (const char *const *key = swapped_keys; *key; key++)
        if (!json_equal(slot_or_null(now, *key), slot_or_null(session->given, *key)))
            failed |= json_object_set(record.swapped, *key, slot_or_null(now, *key)) |
                      json_object_set(record.given, *key, slot_or_null(session->given, *key));
    json_t *schedule = json_array();
    for (int32_t i = 0; i < SNUG_SCHEDULE_NUMBERS; i++)
        failed |= json_array_append_new(schedule, json_real(progress->schedule[i]));
    for (int32_t i = 0; record.fields && i <= target_field(&session->model); i++)
        failed |= json_array_append_new(record.fields, type_to_json(&session->train_fields.fields[i]));
    return json_pack("{" COUNTS_FORMAT " ss* so so so so* so}", COUNTS(, record), "output",
                     session->train_fields.output.text[0] ? session->train_fields.output.text : NULL, "swaps",
                     record.swaps, "swapped", record.swapped, "given", record.given, "fields", record.fields,
                     "schedule", failed ? (json_decref(schedule), NULL) : schedule);
}

snug_status snapshot_save(session *session, snug_saving to)
{
    TRY(session_plan_inference(session));
    TRY(session_prepare(session));
    SCRATCH(scratch, context_of(session));
    json_auto_t *record = NULL;
    TRY(parse_json(scratch.context, "the trainer's notes", session->run.notes ? session->run.notes : "{}", &record));
    TRY(json_succeeded(scratch.context, !json_object_update_new(record, encode(session))));
    const char *text = json_to_text(&scratch, record, JSON_COMPACT);
    return text ? save_states(session, to, &session->plans->states, text) : SNUG_OUT_OF_MEMORY;
}

static snug_status decode(const tensor_file *file, json_t **out_json, record *out)
{
    const char *version = map_get(&file->metadata, FORMAT_KEY), *text = map_get(&file->metadata, RECORD_KEY), *key;
    REFUSE_IF(!version || strcmp(version, FORMAT_VERSION) != 0 || !text, file->context,
              "its format is version %s, and this Snug reads version " FORMAT_VERSION, version ? version : "unknown");
    TRY(parse_json(file->context, "its record", text, out_json));
    json_error_t error;
    json_t *number;
    REFUSE_IF(json_unpack_ex(*out_json, &error, 0, "{" COUNTS_FORMAT " s?o s?o s?o s?o}", COUNTS(&, *out), "swaps",
                             &out->swaps, "swapped", &out->swapped, "given", &out->given, "fields", &out->fields),
              file->context, "its record is not valid: %s", error.text);
    for (size_t i = 0; i < SNUG_SCHEDULE_NUMBERS; i++)
        out->progress.schedule[i] = json_number_value(json_array_get(json_object_get(*out_json, "schedule"), i));
    const char *output = json_string_value(json_object_get(*out_json, "output"));
    strncpy(out->types.output.text, output ? output : "", sizeof(short_text) - 1);
    /* A counter must have room to go on. */
    json_object_foreach (*out_json, key, number)
        REFUSE_IF(json_integer_value(number) < 0 ||
                      (json_integer_value(number) > INT64_MAX / 2 && strcmp(key, "seed") != 0),
                  file->context, "its record has no valid \"%s\"", key);
    for (size_t i = 0; i < MAX_FIELDS; i++) {
        out->types.fields[i] = type_from_json(json_array_get(out->fields, i));
        REFUSE_IF(out->types.fields[i].dtype && !type_is_valid(&out->types.fields[i]), file->context,
                  "its record has no valid \"fields\"");
    }
    return SNUG_OK;
}

/* Finds by their content which of the manifest's swaps were passed. A snapshot never names code to load, so plugins
 * come from those. */
static snug_status pass_swaps(manifest *manifest, record *record)
{
    const json_t *swaps = manifest_get(manifest, "swaps");
    size_t passed = record->swaps ? 0 : MIN((size_t)record->progress.swaps_passed, json_array_size(swaps));
    for (size_t i = 0; i < json_array_size(record->swaps); i++)
        passed += (size_t)json_equal(json_array_get(record->swaps, i), json_array_get(swaps, passed));
    REFUSE_KEY_IF(record->swaps && passed < json_array_size(swaps) &&
                      swap_step(json_array_get(swaps, passed)) < record->progress.step,
                  manifest, format_short("swaps[%zu]", passed).text,
                  "the run is past it, and did not make it; give it an after_step of at least %" PRId64
                  ", or remove it",
                  record->progress.step);
    record->progress.swaps_passed = (int64_t)passed;
    for (size_t i = 0; i < passed; i++)
        TRY(add_swapped_plugins(manifest, json_array_get(swaps, i), (origin){"in a swap", ""}));
    return SNUG_OK;
}

/* The manifest as the swaps had left it. A new strategy or budget wins, as neither changes a result, and so does a
 * precision in place of `auto`, whose choice looks like a swap. */
static snug_status restore_slots(manifest *manifest, const record *record)
{
    for (const char *const *key = swapped_keys; *key; key++) {
        json_t *slot = json_object_get(record->swapped, *key), *given = json_object_get(record->given, *key);
        const bool edited = given && !json_equal(given, slot_or_null(manifest, *key));
        const char *name = strcmp(*key, "precision") == 0 ? json_string_value(name_in_slot(given)) : NULL;
        if (!slot || json_equal(slot, slot_or_null(manifest, *key)) || (edited && name && strcmp(name, "auto") == 0) ||
            (snug_is_one_of(*key, "checkpoint|memory") &&
             (edited || manifest_has_origin(manifest, *key, ORIGIN_OVERRIDE))))
            continue;
        REFUSE_KEY_IF(edited, manifest, *key,
                      "it is not as the run began, but a swap has taken its place; set it back, and change "
                      "it with a swap after step %" PRId64,
                      record->progress.step);
        json_object_del(manifest->root, *key);
        TRY(manifest_set(manifest, *key, slot, (origin){"as swapped before the snapshot", ""}));
    }
    return SNUG_OK;
}

/* Only a scaler's state may come or go, so that a run can resume in another precision. */
static bool may_differ(const char *name)
{
    return snug_pattern_matches("scaler.*", name);
}

/* Under tensor parallelism, format 1 may name an optimizer's own state after "whole/WEIGHT". */
static snug_status rename_wholes(tensor_file *file, const state_table *policy)
{
    FOR_EACH (tensor, file->tensors) {
        const char *name = tensor->name, *at = map_get(&policy->by_name, name) ? NULL : strstr(name, "whole/");
        const state *own =
            at ? map_get(&policy->by_name, format_short("%.*s%s", (int)(at - name), name, at + strlen("whole/")).text)
               : NULL;
        if (own)
            TRY(map_put(&file->pool, &file->by_name, tensor->name = own->spec.name, tensor));
    }
    return SNUG_OK;
}

/* A snapshot with no identity may be older than a state, which then comes from its weight's aliases. One that may be
 * lacking is found with no file. */
static bool find_state(const tensor_file *file, const state *own, stored_tensor *out)
{
    const snug_state_spec *weight = &(own->original ? own->original : own)->spec;
    const bool added = weight->flags & SNUG_STATE_FLAG_ADDED && !map_get(&file->metadata, IDENTITY_KEY);
    const int kind = (int)(strlen(own->spec.name) - strlen(weight->name));
    *out = (stored_tensor){.type = own->part.whole};
    tensor_file_find(file, own->spec.name, out);
    for (const char *const *alias = weight->aliases; added && !out->file && *alias; alias++)
        tensor_file_find(file, format_short("%.*s%s", kind, own->spec.name, *alias).text, out);
    return out->file || added || may_differ(own->spec.name);
}

static snug_status compare(const tensor_file *file, const state_table *const tables[2], bool has_optimizer)
{
    name_list differences = {0};
    stored_tensor tensor;
    for (int32_t t = 0; t < 1 + has_optimizer; t++)
        FOR_EACH (state, tables[t]->all)
            if (state->saved && !find_state(file, state, &tensor))
                name_list_add(&differences, "it lacks %s", state->spec.name);
            else if (state->saved && !types_equal(&tensor.type, &state->part.whole))
                name_list_add(&differences, "%s is %s there and %s here", state->spec.name,
                              snug_show_type(&tensor.type).text, snug_show_type(&state->part.whole).text);
    const uint32_t retired = map_get(&file->metadata, IDENTITY_KEY) ? 0 : SNUG_STATE_FLAG_RETIRED;
    FOR_EACH (stored, file->tensors) {
        const char *name = stored->name;
        int kind = 0;
        (void)sscanf(name, "optimizer/%*[^/]/%n", &kind);
        const state *own = map_get(&tables[0]->by_name, name + kind);
        if (!(own && (!kind || own->spec.flags & retired)) && !map_get(&tables[1]->by_name, name) && !may_differ(name))
            name_list_add(&differences, "it also has %s", name);
    }
    return differences.count
               ? FAIL(file->context, SNUG_BAD_INPUT, "it is of another model or optimizer: %s", differences.text)
               : SNUG_OK;
}

static snug_status check_run(const session *session, const record *record)
{
    const int64_t samples = MAX(session->data.feeds[FEED_TRAIN].samples, 0);
    REFUSE_IF(record->seed != settings_of(session)->seed, context_of(session),
              "its train.seed is %" PRId64 ", not %" PRId64, record->seed, settings_of(session)->seed);
    REFUSE_IF(samples && (record->train_samples ? record->train_samples != samples
                                                : record->progress.position.offset >= samples),
              context_of(session),
              "its training data had %" PRId64 " samples, not %" PRId64
              "; to train on other data, start a new run from its weights",
              record->train_samples, samples);
    return SNUG_OK;
}

static snug_status read_states(session *session, const tensor_file *file, state_table *policy)
{
    state_table *const tables[] = {&session->model.states, policy};
    stored_tensor tensor;
    for (int32_t t = 0; t < COUNT_OF(tables); t++)
        FOR_EACH (state, tables[t]->all)
            if (state->saved && find_state(file, state, &tensor) && (tensor.file || t == 0))
                TRY(model_load_state(&session->model, &session->device, state, &tensor));
            else if (t == 1 && state->saved && state->at.ready)
                TRY(state_fill(&session->device, state, state->spec.fill));
    return SNUG_OK;
}

static snug_status restore(session *session, tensor_file *file, record *record, manifest *manifest,
                           candidate *candidate)
{
    /* A snapshot from before training was planned has only weights, and needs no plan to load. */
    const bool planned = session->plans && session->plans->trains;
    const int64_t asked = settings_of(session)->batch;
    const int64_t batch = planned ? session->plans->batch : asked && record->batch ? asked : record->batch;
    const double start = now_ms();
    const signature *own = planned ? &session->train_fields : record->fields ? &record->types : NULL;
    TRY(data_adopt_record(&session->data, file, record->batch > 0));
    TRY(batch ? session_open_training_data(session, own) : session_declare_weights(session));
    TRY(check_run(session, record));
    TRY(manifest_copy(session->given, manifest));
    TRY(pass_swaps(manifest, record));
    TRY(restore_slots(manifest, record));
    TRY(candidate_prepare(session, manifest, batch, record->micro_batch < record->batch ? record->micro_batch : 0,
                          candidate));
    state_table none = {0}, *policy = batch ? &candidate->plans->states : &none;
    TRY(rename_wholes(file, policy));
    TRY(compare(file, (const state_table *const[]){&session->model.states, policy}, record->batch > 0));
    TRY(identity_check(&session->model, candidate->config, file, record->batch ? SNUG_MATCH_RUN : SNUG_MATCH_MODEL));
    TRY(model_digest_base(&session->model, &session->device));
    REFUSE_IF(!weights_share_base(&session->model, file), file->context,
              "it is of another base: the frozen weights differ; name the model and weights that it started from");
    TRY(states_allocate(&session->model.states, &session->device, NULL));
    if (!session->model.loaded || !session->plans)
        TRY(states_allocate(policy, &session->device, candidate->config->settings.offload_dir));
    const char *notes = pool_string(&session->pool, map_get(&file->metadata, RECORD_KEY));
    NEED(notes);
    TRY(candidate_commit(session, candidate));

    session->model.loaded = session->ranks.has_weights = session->torn = true;
    session->ranks.digests[DIGEST_WEIGHTS] = 0;
    TRY(read_states(session, file, policy));
    TRY(ranks_agree(&session->ranks));
    session->torn = false;
    session->progress = record->progress;
    session->run.notes = notes;
    session->has_learnt = record->progress.updates > 0;
    return batch ? describe_plan(session->plans, now_ms() - start) : SNUG_OK;
}

snug_status snapshot_load(session *session, const char *path, bool *out_damaged)
{
    *out_damaged = false;
    TRY(ranks_agree(&session->ranks));
    ON_EXIT(tensor_file_close) tensor_file file;
    snug_status status = ranks_settle(&session->ranks, tensor_file_open(session->model.saver, path, true, &file));
    *out_damaged = status == SNUG_BAD_INPUT;
    TRY(status);
    record record = {0};
    json_auto_t *json = NULL;
    ON_EXIT(manifest_release) manifest manifest = {0};
    ON_EXIT(candidate_release) candidate candidate = {0};
    staging_wait(&session->data.staging);
    const data_loader before = session->data;
    status = decode(&file, &json, &record);
    status = status ? status : restore(session, &file, &record, &manifest, &candidate);
    if (status)
        data_restore(&session->data, &before);
    return annotate(context_of(session), status, "cannot resume from %s", path);
}
