#include "state/weights.h"

#include "state/identity.h"

bool weights_share_base(const model *model, const tensor_file *file)
{
    const char *saved = map_get(&file->metadata, BASE_KEY);
    return strcmp(saved ? saved : "", model->base_digest) == 0;
}

/* Of the tensors that nothing reads, an adapter's would be missing from the result. The model judges its own. */
static snug_status check_spare(const model *model, const tensor_files *files, bool of_adapter)
{
    SCRATCH(scratch, model->ranks->context);
    LIST(snug_stored_tensor) all = {0};
    name_list unused = {0};
    const size_t skipped = strlen(SNUG_ADAPTER_PREFIX);
    FOR_EACH (file, *files)
        FOR_EACH (found, file->tensors) {
            const char *name = found->name;
            TRY(LIST_PUSH(&scratch, all, ((snug_stored_tensor){name, file->file.path, found->type, found->offset})));
            const bool adapted = of_adapter && strncmp(name, SNUG_ADAPTER_PREFIX, skipped) == 0;
            const state *state = adapted ? map_get(&model->states.by_name, name + skipped) : NULL;
            if (adapted && (!state || state->base))
                name_list_add(&unused, "%s", name + skipped);
        }
    REFUSE_IF(unused.count, scratch.context,
              "%s is an adapter for another base, or has other options: this one has no use for %s%s",
              files->items[0]->file.path, unused.text,
              strstr(unused.text, "base_layer.") ? "; save it with save_embedding_layers=False" : "");
    const snug_model *table = TABLE(snug_model, model->instance);
    const snug_weights_listing listing = {sizeof listing, all.count, model->states.all.count, all.items,
                                          (const snug_state_spec *const *)model->states.all.items};
    return table->check_weights && !of_adapter ? table->check_weights(&model->instance->host, &listing) : SNUG_OK;
}

/* The files are to hold the model's own states if `of_model`, and else all but the base. The run's `own` files
 * hold its head too. */
static snug_status check(const model *model, const tensor_files *files, bool of_model, bool own)
{
    const tensor_file *file = files->items[0];
    name_list missing = {0}, misshapen = {0}, fresh = {0};
    FOR_EACH (state, model->states.all) {
        stored_tensor tensor;
        const bool fits = model_find_stored(model, files, state, &tensor), found = tensor.file;
        const bool head = state->spec.flags & SNUG_STATE_FLAG_HEAD;
        /* Tables of indexes are not learnt, and PyTorch leaves many of them out of its files. */
        if (!state_is_in_weights_file(state) || (of_model ? state->owner != model->instance : state->base) ||
            (found ? fits : !snug_dtype_is_float(state->spec.type.dtype) || state->spec.flags & SNUG_STATE_FLAG_ADDED))
            continue;
        REFUSE_IF(found && !snug_dtype_is_float(tensor.type.dtype) && snug_dtype_is_float(state->spec.type.dtype),
                  file->context, "%s holds %s as %s; convert it to F32, BF16 or F16", tensor.file->file.path,
                  state->spec.name, tensor.dtype_name);
        /* A head that an adapter brings has been trained, and must not be passed over. */
        if (head && !own && !(found && model->adapter && !of_model)) {
            if (!state->stored.file || !model->adapter)
                name_list_add(&fresh, "%s", state->spec.name);
        } else if (found) {
            name_list_add(&misshapen, "%s is %s, not %s", state->spec.name, snug_show_type(&tensor.type).text,
                          snug_show_type(&state->part.whole).text);
        } else {
            name_list_add(&missing, "%s", state->spec.name);
        }
    }
    const char *others = files->count > 1 ? " with the other shards" : "";
    REFUSE_IF(missing.count || misshapen.count, file->context,
              "%s%s does not fit the model%s: %d tensors are missing%s%s, and %d have another shape%s%s",
              file->file.path, others, model->adapter && !of_model ? ", so name the base that it was made for" : "",
              missing.count, missing.count ? ": " : "", missing.text, misshapen.count, misshapen.count ? ": " : "",
              misshapen.text);
    if (fresh.count)
        log_message(file->context, SNUG_LOG_NOTE, "%s%s has no head of this shape, so these start fresh: %s",
                    file->file.path, others, fresh.text);
    return check_spare(model, files, model->adapter && !of_model);
}

/* Of a file that is laid over the base. An adapter may be meant to move to a related model. */
static snug_status check_trained(model *model, device *device, const config *config, const tensor_files *files,
                                 bool own)
{
    const tensor_file *file = files->items[0];
    TRY(check(model, files, false, own));
    TRY(identity_check(model, config, file, own ? SNUG_MATCH_MODEL : SNUG_MATCH_WEIGHTS));
    bool holds_base = false;
    FOR_EACH (state, model->states.all)
        holds_base |= state->base && model_find_stored(model, files, state, &(stored_tensor){0});
    const bool compares = holds_base || (model->adapter && map_get(&file->metadata, BASE_KEY));
    TRY(compares ? model_digest_base(model, device) : SNUG_OK);
    const bool same = !compares || weights_share_base(model, file);
    REFUSE_IF(!same && holds_base, file->context,
              "%s may change the frozen base, which is fixed for a run; name it under \"weights\" instead",
              file->file.path);
    REFUSE_IF(!same && own, file->context,
              "%s was trained on a base with other weights; name that base, or set adapter.path to move it",
              file->file.path);
    if (!same)
        log_message(file->context, SNUG_LOG_WARNING, "%s was trained on a base with other weights", file->file.path);
    return SNUG_OK;
}

static snug_status check_first(model *model, device *device, const config *config)
{
    const manifest *manifest = &config->manifest;
    REFUSE_KEY_IF(!model->files.count && model->info.weight_files, manifest, "model", "%s",
                  model->info.missing_weights ? model->info.missing_weights : "it has no weights");
    const char *key = config->settings.weights ? "weights" : "model";
    const bool own = manifest_has_origin(manifest, model->adapter ? "adapter" : "weights", ORIGIN_TRAINED);
    if (model->files.count) {
        TRY(manifest_annotate(manifest, check(model, &model->files, true, own && !model->adapter), key));
        TRY(identity_check(model, config, model->files.items[0],
                           own && !model->adapter ? SNUG_MATCH_MODEL : SNUG_MATCH_WEIGHTS));
    }
    return model->adapter_files.count
               ? manifest_annotate(manifest, check_trained(model, device, config, &model->adapter_files, own),
                                   "adapter")
               : SNUG_OK;
}

snug_status weights_blame_misfit(model *model, device *device, const config *config, snug_status status)
{
    if (status == SNUG_OVER_BUDGET && model->declared && !model->loaded && model->files.count)
        TRY(check_first(model, device, config));
    return status;
}

/* Machines may hold different files under one name. The start of each weight tells them apart. */
static snug_status digest_weights(model *model, device *device)
{
    uint64_t digest = 1;
    FOR_EACH (weight, model->states.all) {
        float start[256];
        const bool held = weight->spec.role == SNUG_STATE_WEIGHT && !weight->part.absent;
        const int64_t count = held ? MIN(snug_type_elements(state_unsharded(weight)), COUNT_OF(start)) : 0;
        TRY(weight->base || weight->part.sharded ? model_read_first(model, weight, 0, count, start, SNUG_F32)
                                                 : state_read(device, weight, 0, count, start, SNUG_F32));
        digest = XXH3_64bits_withSeed(start, (size_t)count * sizeof *start, digest);
    }
    model->ranks->digests[DIGEST_WEIGHTS] = digest;
    return SNUG_OK;
}

bool weights_may_offload(const model *model, const device *device, const config *config)
{
    return config->settings.offload_dir && device_has_stores(device) &&
           model->ranks->sizes[SNUG_GROUP_ALL] == model->ranks->sizes[SNUG_GROUP_TENSOR];
}

/* Weights may be loaded before any plan says which of them stay. */
static snug_status offload_if_too_large(model *model, device *device, const config *config)
{
    const settings *settings = &config->settings;
    int64_t bytes = 0;
    FOR_EACH (state, model->states.all)
        bytes += state->base ? 0 : state_bytes(state);
    if (!weights_may_offload(model, device, config) ||
        (!settings->budget_share && bytes <= budget_in_bytes(settings, 0)))
        return SNUG_OK;
    FOR_EACH (state, model->states.all)
        if (state_is_own_weight(state) && state->at.kind == ON_DEVICE)
            TRY(state_move(&model->states, device, settings->offload_dir, state, true));
    return SNUG_OK;
}

snug_status weights_load_first(model *model, device *device, const config *config)
{
    state_table *states = &model->states;
    if (!model->loaded) {
        TRY(check_first(model, device, config));
        TRY(offload_if_too_large(model, device, config));
    }
    TRY(states_allocate(states, device, NULL));
    FOR_EACH (state, states->all)
        if (!state->at.ready && !state->base)
            TRY(model_load_state(model, device, state, &state->stored));
    model->loaded = model->ranks->has_weights = true;
    const ranks *ranks = model->ranks;
    return ranks->sizes[SNUG_GROUP_DATA] > 1 && !ranks->digests[DIGEST_WEIGHTS] ? digest_weights(model, device)
                                                                                : SNUG_OK;
}

snug_status weights_load_file(model *model, device *device, const config *config, tensor_file *file)
{
    const tensor_files files = {&file, 1, 1};
    TRY(check_trained(model, device, config, &files, file->public.is_snapshot));
    /* If one rank refuses the file, none changes. */
    TRY(ranks_agree(model->ranks));
    FOR_EACH (state, model->states.all) {
        stored_tensor tensor;
        if (state_is_in_weights_file(state) && !state->base && model_find_stored(model, &files, state, &tensor))
            TRY(model_load_state(model, device, state, &tensor));
    }
    return SNUG_OK;
}

snug_status weights_list(const model *model, int64_t index, snug_array *out_weight)
{
    *out_weight = (snug_array){0};
    FOR_EACH (state, model->states.all)
        if (state_is_in_weights_file(state) && index-- == 0)
            *out_weight = (snug_array){state->spec.name, state->part.whole, NULL};
    return SNUG_OK;
}

snug_status weights_exchange(model *model, device *device, const snug_array *weight, bool writing)
{
    const state_table *states = &model->states;
    state *state = map_get(&states->by_name, weight->name);
    if (!state || !state_is_in_weights_file(state)) {
        suggestion meant = {.given = weight->name};
        FOR_EACH (known, states->all)
            if (state_is_in_weights_file(known))
                suggestion_consider(&meant, known->spec.name);
        return FAIL(model->ranks->context, SNUG_BAD_INPUT, "the model has no weight \"%s\"; %s", weight->name,
                    suggestion_text(&meant));
    }
    REFUSE_IF(!snug_type_same_shape(&state->part.whole, &weight->type), model->ranks->context,
              "\"%s\" is %s, but its array is %s", weight->name, snug_show_type(&state->part.whole).text,
              snug_show_type(&weight->type).text);
    REFUSE_IF(state->base && writing, model->ranks->context,
              "\"%s\" is part of the frozen base, which is fixed for a run; name other values under \"weights\"",
              weight->name);
    const tensor_file array = {.context = model->ranks->context,
                               .file = {.data = weight->data, .bytes = snug_type_bytes(&weight->type)}};
    if (writing)
        return model_load_state(model, device, state, &(stored_tensor){&array, .type = weight->type});
    void *to = answers_caller(model->ranks->context) ? weight->data : NULL;
    if (!state->base)
        return state_read_whole(model->ranks, device, state, to, weight->type.dtype);
    return model_read_first(model, state, 0, to ? snug_type_elements(&weight->type) : 0, to, weight->type.dtype);
}
