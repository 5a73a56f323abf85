#include "state/model.h"

static snug_status open_file(const model *model, const char *path, tensor_files *files)
{
    tensor_file *file = POOL_NEW(model->states.pool, tensor_file);
    NEED(file);
    TRY(LIST_PUSH(model->states.pool, *files, file));
    return tensor_file_open(model->saver, path, false, file);
}

snug_status model_open_files(model *model, const char *weights, const char *adapter_weights)
{
    for (const char *const *path = weights ? (const char *const[]){weights, NULL} : model->info.weight_files;
         path && *path; path++)
        TRY(open_file(model, *path, &model->files));
    return adapter_weights ? open_file(model, adapter_weights, &model->adapter_files) : SNUG_OK;
}

void model_close_files(model *model)
{
    FOR_EACH (file, model->files)
        tensor_file_close(file);
    FOR_EACH (file, model->adapter_files)
        tensor_file_close(file);
}

bool model_find_stored(const model *model, const tensor_files *files, const state *state, stored_tensor *out)
{
    char prefixed[PATH_MAX];
    snprintf(prefixed, sizeof prefixed, "%s%s", model->adapter ? SNUG_ADAPTER_PREFIX : "", state->spec.name);
    *out = (stored_tensor){0};
    for (int32_t i = 0; i < files->count && !out->file; i++)
        if (!tensor_file_find(files->items[i], prefixed, out))
            tensor_file_find(files->items[i], state->spec.name, out);
    for (const char *const *alias = state->spec.aliases; *alias; alias++)
        for (int32_t i = 0; i < files->count && !out->file; i++)
            tensor_file_find(files->items[i], *alias, out);
    return out->type.dtype && snug_dtype_is_float(out->type.dtype) == snug_dtype_is_float(state->spec.type.dtype) &&
           snug_type_same_shape(&out->type, &state->part.whole);
}

snug_status model_adopt(model *model, state *state, instance *owner, bool frozen)
{
    const bool is_weight = state->spec.role == SNUG_STATE_WEIGHT, is_head = state->spec.flags & SNUG_STATE_FLAG_HEAD;
    stored_tensor found;
    if (state_is_in_weights_file(state) && owner == model->instance) {
        state->stored = model_find_stored(model, &model->files, state, &found) ? found : state->stored;
        if (!model->files.count && !is_head)
            state->stored.type.dtype = (snug_dtype)model->info.stored_dtype;
        int32_t kept = !(model->info.weight_files && is_weight && frozen && state->stored.type.dtype);
        instance *adapter = model->adapter;
        if (adapter)
            TRY(CALL(snug_adapter, adapter, keep, &state->spec, is_head && !state->stored.file, &kept));
        state->base = !kept;
        state->saved = kept;
    }
    if (state_is_in_weights_file(state) && !state->base &&
        model_find_stored(model, &model->adapter_files, state, &found))
        state->stored = found;
    /* Vectors are small, and operators take them in float32. */
    const snug_dtype stored = state->stored.type.dtype;
    if (state->base && is_weight && state->spec.type.rank > 1 && (stored == SNUG_BF16 || stored == SNUG_F16))
        state->spec.type.dtype = state->part.whole.dtype = stored;
    state->owner = owner;
    return SNUG_OK;
}

static snug_status read_base(const snug_base *public, const char *name, int64_t first, int64_t count, float *out)
{
    const base_reader *self = (const base_reader *)public;
    const model *model = self->model;
    const state *weight = map_get(&model->states.by_name, name = name ? name : "");
    FAIL_IF(!weight || (!self->device && weight->owner != model->instance) || first < 0 || count < 0 ||
                count > snug_type_elements(&weight->part.whole) - first,
            model->instance->context, "the model has no such elements of a weight \"%s\"", name);
    return self->device && !weight->base ? state_read(self->device, weight, first, count, out, SNUG_F32)
                                         : model_read_first(model, weight, first, count, out, SNUG_F32);
}

static const snug_state_spec *list_base(const snug_base *public, int32_t index, int32_t *out_origin)
{
    const model *model = ((const base_reader *)public)->model;
    if (index < 0 || index >= model->states.all.count)
        return NULL;
    const state *at = model->states.all.items[index];
    *out_origin = at->base ? SNUG_ORIGIN_BASE : at->owner == model->adapter ? SNUG_ORIGIN_ADAPTER : SNUG_ORIGIN_MODEL;
    return &at->spec;
}

base_reader model_reader(const model *model, device *device)
{
    return (base_reader){{sizeof(snug_base), read_base, list_base}, model, device};
}

/* In the dtype of the tensor or, if that has no file, in the one that the owner declared. */
static snug_status read_as_is(const model *model, const state *state, const stored_tensor *from, snug_state_chunk chunk)
{
    const int64_t size = snug_dtype_bytes(chunk.type.dtype);
    instance *owner = state->owner;
    const base_reader base = model_reader(model, NULL);
    assert(owner || from->file);
    if (state->base && state->original) {
        chunk.name = state->original->spec.name;
        return instance_blame(owner, CALL(snug_quantizer, owner, quantize, &chunk, &base.public));
    }
    if (!from->file)
        return instance_blame(owner, owner == model->adapter
                                         ? CALL(snug_adapter, owner, initialize, &chunk, &base.public)
                                         : CALL(snug_model, owner, initialize, &chunk));
    fault *fault = &from->file->context->fault;
    return file_read(fault, &from->file->file, from->offset + chunk.first * size, chunk.data, chunk.count * size);
}

/* A first value can be read again, so that may be cancelled. A later one must not stop halfway. */
static snug_status read_elements(const model *model, const state *state, const stored_tensor *from, int64_t first,
                                 int64_t count, char *to, snug_dtype dtype)
{
    context *context = model->instance->context;
    if (from == &state->stored)
        TRY(poll_cancel(context));
    snug_state_chunk chunk = {sizeof chunk, state->spec.name, state->part.whole, (uint64_t)model->seed, first, 0, NULL};
    chunk.type.dtype = from->file                              ? from->type.dtype
                       : state->spec.role == SNUG_STATE_WEIGHT ? SNUG_F32
                                                               : chunk.type.dtype;
    int64_t buffer[CHUNK_ELEMENTS];
    chunk.data = chunk.type.dtype == dtype ? to : (char *)buffer;
    for (; chunk.first < first + count; chunk.first += chunk.count, to += chunk.count * snug_dtype_bytes(dtype)) {
        chunk.count = chunk.type.dtype == dtype ? count : MIN(first + count - chunk.first, CHUNK_ELEMENTS);
        TRY(read_as_is(model, state, from, chunk));
        REFUSE_IF(chunk.type.dtype != dtype && convert_elements(to, dtype, buffer, chunk.type.dtype, chunk.count) >= 0,
                  context, "an element of \"%s\" does not fit in %s", chunk.name, snug_dtype_name(dtype));
    }
    return state->base && from->file ? file_check_unchanged(&context->fault, &from->file->file) : SNUG_OK;
}

snug_status model_read_first(const model *model, const state *state, int64_t first, int64_t count, void *to,
                             snug_dtype dtype)
{
    return read_elements(model, state, &state->stored, first, count, to, dtype);
}

snug_status model_load_state(const model *model, device *device, state *state, const stored_tensor *from)
{
    const snug_dtype dtype = state->spec.type.dtype;
    const bool direct = device->info.host_memory && state->at.memory;
    const int64_t size = snug_dtype_bytes(dtype), most = direct ? 4 << 20 : state_chunk_elements(device, state);
    int64_t waiting = 0; /* in the bounce buffer, which gathers the short stretches of a state that is cut */
    for (int64_t first = 0, own, count; first < snug_type_elements(&state->part.whole); first += count) {
        count = state_next_range(state, first, &own);
        if (own == NOT_HELD)
            continue;
        count = MIN(count, most - waiting);
        char *to = direct ? state->at.memory + own * size : device->bounce + waiting * size;
        TRY(read_elements(model, state, from, first, count, to, dtype));
        waiting += direct ? 0 : count;
        if (waiting == most || own + count == state_elements(state)) {
            TRY(state_transfer(device, state, own + count - waiting, waiting, device->bounce, true));
            waiting = 0;
        }
    }
    state->at.ready = true;
    return SNUG_OK;
}

snug_status model_adapter_config(const model *model, const snug_model_info *base, const char **out_text)
{
    instance *adapter = model->adapter;
    TRY(instance_blame(adapter, CALL(snug_adapter, adapter, configuration, base, out_text)));
    EXPECT(adapter, *out_text, "it gives no configuration");
    return SNUG_OK;
}

snug_status model_digest_base(model *model, device *device)
{
    enum { DIGESTED_ELEMENTS = 8 << 10 }; /* at once, on every device */
    uint64_t sum = 0;
    for (int32_t i = 0; i < model->states.all.count && !model->base_digest[0]; i++) {
        const state *state = model->states.all.items[i];
        const int64_t elements = state->base && !state->original ? snug_type_elements(&state->part.whole) : 0;
        uint64_t digest = XXH3_64bits(state->spec.name, strlen(state->spec.name));
        for (int64_t first = 0, count; first < elements; first += count) {
            count = MIN(elements - first, DIGESTED_ELEMENTS);
            TRY(model_read_first(model, state, first, count, device->bounce, state->spec.type.dtype));
            digest = XXH3_64bits_withSeed(device->bounce, (size_t)(count * snug_dtype_bytes(state->spec.type.dtype)),
                                          digest);
        }
        sum += state->base && !state->original ? digest : 0;
    }
    if (sum)
        snprintf(model->base_digest, sizeof model->base_digest, "%016" PRIx64, sum);
    return SNUG_OK;
}
