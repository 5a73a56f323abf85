#include "state_file.h"

#include <xxhash.h>

typedef struct writer {
    context *context;
    ranks *ranks;
    atomic_file file;
    XXH3_state_t *hash; /* NULL for no checksum */
    char *buffer;
    const char *prefix;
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
#define FOR_EACH_ALIGNED(state, states)                           \
    for (int64_t size = 8; size > 0; size /= 2)                   \
        for (int32_t index = 0; index < (states)->count; index++) \
            if ((state) = (states)->items[index], snug_dtype_bytes((state)->spec.type.dtype) == size)

static snug_status put_header(writer *writer, pool *scratch, const state_list *states, json_t *header)
{
    const state *state;
    int64_t offset = 0;
    FOR_EACH_ALIGNED (state, states)
        TRY(annotate(writer->context,
                     json_succeeded(writer->context,
                                    add_entry(header, pool_format(scratch, "%s%s", writer->prefix, state->spec.name),
                                              &state->part.whole, &offset)),
                     "cannot name \"%s\" in a file", state->spec.name));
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

static snug_status put_data(writer *writer, device *device, const state_list *states)
{
    const state *state;
    FOR_EACH_ALIGNED (state, states) {
        const int64_t elements = snug_type_elements(&state->part.whole);
        /* So that no rank's deadline has to cover the whole file. */
        TRY(ranks_agree(writer->ranks));
        if (!state_is_spread(state) && !rank_is_first(writer->ranks))
            continue;
        for (int64_t first = 0; first < elements; first += BUFFER_BYTES / size) {
            const int64_t count = SMALLER(elements - first, BUFFER_BYTES / size);
            TRY(state_gather(writer->ranks, device, state, first, count, writer->buffer));
            TRY(put(writer, writer->buffer, count * size));
        }
    }
    const uint64_t checksum = writer->hash ? XXH3_64bits_digest(writer->hash) : 0;
    return writer->hash ? put(writer, &checksum, sizeof checksum) : SNUG_OK;
}

snug_status state_file_write(ranks *ranks, device *device, const char *path, const state_list *states,
                             const char *prefix, json_t *metadata, bool with_checksum)
{
    context *context = device->instance->context;
    pool scratch = {.context = context};
    writer writer = {context, ranks, .hash = with_checksum ? XXH3_createState() : NULL,
                     .buffer = pool_allocate(&scratch, BUFFER_BYTES), .prefix = prefix};
    json_t *header = json_pack("{sO}", "__metadata__", metadata);
    snug_status status = json_succeeded(context, header && writer.buffer && (writer.hash || !with_checksum));
    if (!status && writer.hash)
        XXH3_64bits_reset(writer.hash);
    if (!status)
        status = rank_is_first(ranks) ? atomic_open(context, path, &writer.file) : put_data(&writer, device, states);
    if (!status && rank_is_first(ranks)) {
        status = put_header(&writer, &scratch, states, header);
        status = atomic_close(context, &writer.file, status ? status : put_data(&writer, device, states));
    }
    json_decref(header);
    XXH3_freeState(writer.hash);
    pool_release(&scratch);
    return status ? status : ranks_agree(ranks);
}
