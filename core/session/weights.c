/* The model's weights and buffers as a safetensors file, under the model's own names. */
#include "session/runtime.h"

#include "base/text.h"
#include "state/part.h"
#include "state/state_file.h"

snug_status weights_read_preparation(session *session, const tensor_file *file)
{
    const char *saved = json_string_value(json_object_get(file->metadata, PREPARATION_KEY));
    NEED(!saved || (session->saved_preparation = pool_string(&session->pool, saved)));
    return SNUG_OK;
}

snug_status weights_compare_base(session *session, const tensor_file *file, bool *out_same)
{
    const char *saved = json_string_value(json_object_get(file->metadata, BASE_KEY));
    TRY(model_digest_base(&session->model, &session->device));
    *out_same = strcmp(saved ? saved : "", session->model.base_digest) == 0;
    return SNUG_OK;
}

/* A weight that an adapter's file holds in vain would be missing from the result. */
static snug_status check_all_used(const model *model, const tensor_file *file)
{
    name_list unused = {0};
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        const size_t skipped = strlen(SNUG_ADAPTER_PREFIX);
        const bool prefixed = strncmp(name, SNUG_ADAPTER_PREFIX, skipped) == 0;
        const state *state = prefixed ? map_get(&model->states.by_name, name + skipped) : NULL;
        if (prefixed && (!state || state->base))
            name_list_add(&unused, "%s", name + skipped);
    }
    return unused.count ? FAIL(file->context, SNUG_BAD_INPUT,
                               "%s is an adapter for another base, or has other options: this one has no use for %s",
                               file->file.path, unused.text)
                        : SNUG_OK;
}

/* The files are to hold the model's own states if `of_model`, and else all but the base. */
static snug_status check(const model *model, const tensor_files *files, bool of_model)
{
    const tensor_file *file = files->items[0];
    name_list missing = {0}, misshapen = {0}, fresh = {0};
    for (int32_t i = 0; i < model->states.all.count; i++) {
        const state *state = model->states.all.items[i];
        stored_tensor tensor;
        const bool fits = model_find_stored(model, files, state, &tensor), found = tensor.file;
        const bool head = state->spec.flags & SNUG_STATE_FLAG_HEAD;
        /* Tables of indexes are not learnt, and PyTorch leaves many of them out of its files. */
        if (!state_is_in_weights_file(state) || (of_model ? state->owner != model->instance : state->base) ||
            (found ? fits : !snug_dtype_is_float(state->spec.type.dtype)))
            continue;
        /* A head that an adapter brings has been trained, and must not be passed over. */
        if (head && !(found && model->adapter && !of_model)) {
            if (!state->stored.file || !model->adapter)
                name_list_add(&fresh, "%s", state->spec.name);
        } else if (found) {
            name_list_add(&misshapen, "%s is %s, not %s", state->spec.name, describe_type(&tensor.type).text,
                          describe_type(&state->part.whole).text);
        } else {
            name_list_add(&missing, "%s", state->spec.name);
        }
    }
    const char *others = files->count > 1 ? " with the other shards" : "";
    if (missing.count || misshapen.count)
        return FAIL(
            file->context, SNUG_BAD_INPUT,
            "%s%s does not fit the model%s: %d tensors are missing%s%s, and %d have another shape%s%s", file->file.path,
            others, model->adapter && !of_model ? ", so name the base that it was made for" : "", missing.count,
            missing.count ? ": " : "", missing.text, misshapen.count, misshapen.count ? ": " : "", misshapen.text);
    if (fresh.count)
        log_message(file->context, SNUG_LOG_NOTE, "%s%s has no head of this shape, so these start fresh: %s",
                    file->file.path, others, fresh.text);
    return model->adapter && !of_model ? check_all_used(model, file) : SNUG_OK;
}

/* Of a file that is laid over the base. An adapter may be meant to move to a related model. */
static snug_status check_trained(session *session, const tensor_files *files)
{
    const model *model = &session->model;
    const tensor_file *file = files->items[0];
    TRY(check(model, files, false));
    bool holds_base = false, same = true;
    for (int32_t i = 0; i < model->states.all.count; i++)
        holds_base |= model->states.all.items[i]->base &&
                      model_find_stored(model, files, model->states.all.items[i], &(stored_tensor){0});
    if (holds_base || (model->adapter && json_object_get(file->metadata, BASE_KEY)))
        TRY(weights_compare_base(session, file, &same));
    if (!same && holds_base)
        return FAIL(file->context, SNUG_BAD_INPUT,
                    "%s may change the frozen base, which is fixed for a run; name it under \"weights\" instead",
                    file->file.path);
    if (!same)
        log_message(file->context, SNUG_LOG_WARNING, "%s was trained on a base with other weights", file->file.path);
    return SNUG_OK;
}

snug_status weights_check_first(session *session)
{
    const model *model = &session->model;
    const manifest *manifest = &session->config->manifest;
    if (!model->files.count && model->info.weight_files)
        return MANIFEST_FAIL(manifest, "model", "%s",
                             model->info.missing_weights ? model->info.missing_weights : "it has no weights");
    const char *key = settings_of(session)->weights ? "weights" : "model";
    TRY(model->files.count ? manifest_annotate(manifest, check(model, &model->files, true), key) : SNUG_OK);
    return model->adapter_files.count
               ? manifest_annotate(manifest, check_trained(session, &model->adapter_files), "adapter")
               : SNUG_OK;
}

static snug_status load(session *session, tensor_file *file)
{
    const model *model = &session->model;
    const tensor_files files = {&file, 1, 1};
    TRY(check_trained(session, &files));
    /* If one rank refuses the file, none changes. */
    TRY(ranks_agree(&session->ranks));
    for (int32_t i = 0; i < model->states.all.count; i++) {
        state *state = model->states.all.items[i];
        stored_tensor tensor;
        if (state_is_in_weights_file(state) && !state->base && model_find_stored(model, &files, state, &tensor))
            TRY(model_load_state(model, &session->device, state, &tensor));
    }
    return weights_read_preparation(session, file);
}

snug_status weights_load(session *session, const char *path)
{
    tensor_file file;
    TRY(session_load_weights(session));
    snug_status status = tensor_file_open(context_of(session), path, &file);
    if (!status)
        status = load(session, &file);
    tensor_file_close(&file);
    return status;
}

snug_status save_states(session *session, const char *path, const state_table *policy, json_t *metadata)
{
    if (session->torn)
        return FAIL(context_of(session), SNUG_FAILED,
                    "%s is not saved, since a step failed halfway through its update; load a snapshot", path);
    model *model = &session->model;
    TRY(model_digest_base(model, &session->device));
    json_t *own = json_pack("{ssss*ss*}", "format", "pt", PREPARATION_KEY, session_preparation(session), BASE_KEY,
                            model->base_digest[0] ? model->base_digest : NULL);
    TRY(json_succeeded(context_of(session), !json_object_update_new(metadata, own)));
    return state_file_write(model, &session->device, path, policy, metadata);
}

snug_status weights_save(session *session, const char *path)
{
    TRY(session_load_weights(session));
    json_t *metadata = json_object();
    const snug_status status = save_states(session, path, NULL, metadata);
    json_decref(metadata);
    return status;
}

snug_status weights_list(session *session, int64_t index, snug_array *out_weight)
{
    const state_table *states = &session->model.states;
    TRY(session_load_weights(session));
    *out_weight = (snug_array){0};
    for (int32_t i = 0; i < states->all.count; i++)
        if (state_is_in_weights_file(states->all.items[i]) && index-- == 0)
            *out_weight = (snug_array){states->all.items[i]->spec.name, states->all.items[i]->part.whole, NULL};
    return SNUG_OK;
}

snug_status weights_exchange(session *session, const snug_array *weight, bool writing)
{
    const state_table *states = &session->model.states;
    TRY(session_load_weights(session));
    state *state = map_get(&states->by_name, weight->name);
    if (!state || !state_is_in_weights_file(state)) {
        suggestion meant = {.given = weight->name};
        for (int32_t i = 0; i < states->all.count; i++)
            if (state_is_in_weights_file(states->all.items[i]))
                suggestion_consider(&meant, states->all.items[i]->spec.name, strlen(states->all.items[i]->spec.name));
        return FAIL(context_of(session), SNUG_BAD_INPUT, "the model has no weight \"%s\"; %s", weight->name,
                    suggestion_text(&meant));
    }
    if (!snug_type_same_shape(&state->part.whole, &weight->type))
        return FAIL(context_of(session), SNUG_BAD_INPUT, "\"%s\" is %s, but its array is %s", weight->name,
                    describe_type(&state->part.whole).text, describe_type(&weight->type).text);
    if (state->base && writing)
        return FAIL(context_of(session), SNUG_BAD_INPUT,
                    "\"%s\" is part of the frozen base, which is fixed for a run; name other values under \"weights\"",
                    weight->name);
    const tensor_file array = {context_of(session),
                               .file = {.data = weight->data, .bytes = snug_type_bytes(&weight->type)}};
    if (writing)
        return model_load_state(&session->model, &session->device, state, &(stored_tensor){&array, weight->type, 0});
    void *to = answers_caller(session) ? weight->data : NULL;
    if (!state->base)
        return state_read_whole(&session->ranks, &session->device, state, to, weight->type.dtype);
    return model_read_first(&session->model, state, 0, to ? snug_type_elements(&weight->type) : 0, to,
                            weight->type.dtype);
}
