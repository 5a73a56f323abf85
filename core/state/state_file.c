#include "state/state_file.h"

#include <xxhash.h>

typedef struct writer {
    context *context;
    ranks *ranks;
    const model *model;
    LIST(const state *) states;
    atomic_file file;
    XXH3_state_t *hash; /* NULL for no checksum */
    char *buffer;
} writer;

static snug_status put(writer *writer, const void *data, int64_t bytes)
{
    if (!rank_is_first(writer->ranks))
        return SNUG_OK;
    if (writer->hash)
        XXH3_64bits_update(writer->hash, data, (size_t)bytes);
    return write_all(writer->context, writer->file.descriptor, writer->file.path, data, bytes);
}

static bool add_entry(json_t *header, const char *name, const snug_type *type, int64_t *offset)
{
    json_t *entry = type_to_json(type);
    const json_int_t begin = *offset, end = *offset += snug_type_bytes(type);
    return !json_object_set_new(header, name, entry) &&
           !json_object_set_new(entry, "data_offsets", json_pack("[II]", begin, end));
}

/* Wider elements come first, so that every tensor is aligned. */
static snug_status list_states(writer *writer, pool *scratch, const state_table *policy)
{
    const state_table *own = &writer->model->states;
    for (int64_t size = 8; size > 0; size /= 2) {
        for (int32_t i = 0; i < own->all.count + (policy ? policy->all.count : 0); i++) {
            const state *state = i < own->all.count ? own->all.items[i] : policy->all.items[i - own->all.count];
            if (snug_dtype_bytes(state->spec.type.dtype) == size &&
                (state->base ? !policy && !writer->model->adapter : state->saved))
                TRY(LIST_PUSH(scratch, writer->states, state));
        }
    }
    return SNUG_OK;
}

static snug_status put_header(writer *writer, pool *scratch, json_t *header)
{
    const char *prefix = writer->model->adapter && !writer->hash ? SNUG_ADAPTER_PREFIX : "";
    int64_t offset = 0;
    FOR_EACH (state, writer->states) {
        const bool added =
            add_entry(header, pool_format(scratch, "%s%s", prefix, state->spec.name), &state->part.whole, &offset);
        TRY(annotate(writer->context, json_succeeded(writer->context, added), "cannot name \"%s\" in a file",
                     state->spec.name));
    }
    TRY(json_succeeded(writer->context,
                       !writer->hash || add_entry(header, CHECKSUM_TENSOR, &(snug_type){SNUG_U8, 1, {8}}, &offset)));
    const size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    const int64_t padded = align_up((int64_t)length, 8);
    char *text = pool_allocate(scratch, 8 + padded);
    NEED(text);
    memcpy(text, &padded, 8);
    memset(text + 8, ' ', (size_t)padded);
    TRY(json_succeeded(writer->context, length && json_dumpb(header, text + 8, length, JSON_COMPACT) == length));
    return put(writer, text, 8 + padded);
}

static snug_status put_data(writer *writer, device *device)
{
    FOR_EACH (state, writer->states) {
        const int64_t elements = snug_type_elements(&state->part.whole),
                      size = snug_dtype_bytes(state->spec.type.dtype);
        /* So that no rank's deadline has to cover the whole file. */
        TRY(ranks_agree(writer->ranks));
        if ((state->base || !state_is_spread(state)) && !rank_is_first(writer->ranks))
            continue;
        for (int64_t first = 0, count; first < elements; first += count) {
            count = MIN(elements - first, BUFFER_BYTES / MAX(size, 1));
            TRY(state->base
                    ? model_read_first(writer->model, state, first, count, writer->buffer, state->spec.type.dtype)
                    : state_gather(writer->ranks, device, state, first, count, writer->buffer));
            TRY(put(writer, writer->buffer, count * size));
        }
    }
    const uint64_t checksum = writer->hash ? XXH3_64bits_digest(writer->hash) : 0;
    return writer->hash ? put(writer, &checksum, sizeof checksum) : SNUG_OK;
}

snug_status state_file_write(const model *model, device *device, const char *path, const state_table *policy,
                             json_t *metadata)
{
    ranks *ranks = model->ranks;
    context *context = ranks->context;
    pool scratch = {.context = context};
    writer writer = {context, ranks, model, .hash = policy ? XXH3_createState() : NULL};
    json_t *header = json_pack("{sO}", "__metadata__", metadata);
    snug_status status =
        json_succeeded(context, header && (!policy || (writer.hash && !XXH3_64bits_reset(writer.hash))));
    status = status ? status : list_states(&writer, &scratch, policy);
    /* Last, as a pool grows in proportion to what it holds. */
    writer.buffer = status ? NULL : pool_allocate(&scratch, BUFFER_BYTES);
    status = status || writer.buffer ? status : SNUG_OUT_OF_MEMORY;
    if (!status)
        status = rank_is_first(ranks) ? atomic_open(context, path, &writer.file) : put_data(&writer, device);
    if (!status && rank_is_first(ranks)) {
        status = put_header(&writer, &scratch, header);
        status = atomic_close(context, &writer.file, status ? status : put_data(&writer, device));
    }
    json_decref(header);
    XXH3_freeState(writer.hash);
    pool_release(&scratch);
    return status ? status : ranks_agree(ranks);
}
