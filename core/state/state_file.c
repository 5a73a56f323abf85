#include "state/state_file.h"

typedef struct writer {
    context *context;
    ranks *ranks;
    const model *model;
    destination to;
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
    if (!writer->to.path) {
        const snug_status status = bytes ? writer->to.write(writer->to.user, data, bytes) : SNUG_OK;
        return status ? FAIL(writer->context, status, "the receiver of the saved bytes gave up") : SNUG_OK;
    }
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
                (state->base ? !policy && !writer->model->adapter && !state->original : state->saved))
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
    const char *text = json_to_text(scratch, header, JSON_COMPACT);
    NEED(text);
    const int64_t length = (int64_t)strlen(text), padded = align_up(length, 8);
    TRY(put(writer, &padded, sizeof padded));
    TRY(put(writer, text, length));
    return put(writer, "       ", padded - length);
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

snug_status state_file_write(const model *model, device *device, destination to, const state_table *policy,
                             json_t *metadata)
{
    ranks *ranks = model->ranks;
    context *context = ranks->context;
    SCRATCH(scratch, context);
    ON_EXIT(hash_release) XXH3_state_t *hash = policy ? XXH3_createState() : NULL;
    writer writer = {context, ranks, model, to, .hash = hash};
    json_auto_t *header = json_pack("{sO}", "__metadata__", metadata);
    TRY(json_succeeded(context, header && (!policy || (hash && !XXH3_64bits_reset(hash)))));
    TRY(list_states(&writer, &scratch, policy));
    NEED(writer.buffer = pool_allocate(&scratch, BUFFER_BYTES)); /* last, as a pool grows with what it holds */
    const bool opens = rank_is_first(ranks) && to.path;
    TRY(opens ? atomic_open(context, to.path, &writer.file) : SNUG_OK);
    snug_status status = rank_is_first(ranks) ? put_header(&writer, &scratch, header) : SNUG_OK;
    status = status ? status : put_data(&writer, device);
    TRY(opens ? atomic_close(context, &writer.file, status) : status);
    return ranks_agree(ranks);
}
