#include "files.h"

#include "common/safetensors.h"
#include "common/util.h"

#define MAX_ELEMENTS 0x1p44
#define SCRAMBLED(offset) XXH3_64bits(&(int64_t){offset}, sizeof(int64_t))

typedef struct tensor {
    snug_type type;
    const char *dtype_name;
    int64_t begin, end; /* within the data */
} tensor;

static int64_t count_at(const json_t *list, size_t index)
{
    return json_is_integer(json_array_get(list, index)) ? json_integer_value(json_array_get(list, index)) : -1;
}

/* Returns whether it lies within the data, and has the size of its shape. */
static bool read_tensor(const json_t *entry, int64_t data_bytes, tensor *out)
{
    const json_t *offsets = json_object_get(entry, "data_offsets"), *shape = json_object_get(entry, "shape");
    *out = (tensor){.dtype_name = json_string_value(json_object_get(entry, "dtype")),
                    count_at(offsets, 0),
                    json_array_size(offsets) == 2 ? count_at(offsets, 1) : -1};
    if (!out->dtype_name || !json_is_array(shape) || out->begin < 0 || out->end < out->begin || out->end > data_bytes)
        return false;
    if (json_array_size(shape) > SNUG_MAX_RANK)
        return true;
    out->type = (snug_type){safetensors_dtype(out->dtype_name), (int32_t)json_array_size(shape), {0}};
    double elements = 1; /* but for empty axes */
    for (int32_t axis = 0; axis < out->type.rank; axis++) {
        const int64_t length = out->type.shape[axis] = count_at(shape, (size_t)axis);
        elements *= length < 0 ? 2 * MAX_ELEMENTS : (double)snug_max(length, 1);
    }
    return !out->type.dtype || (elements <= MAX_ELEMENTS && snug_type_bytes(&out->type) == out->end - out->begin);
}

static snug_status list_tensors(snug_host *host, snug_loading *loading, json_t *header, int64_t data_start)
{
    const char *name;
    json_t *entry;
    /* The tensors fill the data, with no gap or overlap, just if each end is the next start or the file's end. */
    uint64_t balance = SCRAMBLED(loading->bytes - data_start) - SCRAMBLED(0);
    json_object_foreach (header, name, entry) {
        tensor found;
        if (!read_tensor(entry, loading->bytes - data_start, &found))
            return host->fail(host, SNUG_BAD_INPUT,
                              "%s is truncated or damaged: \"%s\" does not lie within it, or its size and shape differ",
                              loading->path, name);
        balance += SCRAMBLED(found.begin) - SCRAMBLED(found.end);
        if (loading->add_tensor && strcmp(name, CHECKSUM_TENSOR) != 0)
            TRY(loading->add_tensor(loading, name, &found.type, found.dtype_name, data_start + found.begin));
    }
    return balance ? host->fail(host, SNUG_BAD_INPUT, "%s is damaged: its tensors overlap, or leave bytes over",
                                loading->path)
                   : SNUG_OK;
}

static snug_status compare_checksum(snug_host *host, const snug_loading *loading, XXH3_state_t *hash, char *buffer)
{
    uint64_t stored = 0;
    const int64_t end = loading->bytes - (int64_t)sizeof stored;
    for (int64_t done = 0, bytes; done < end; done += bytes) {
        bytes = snug_min(end - done, BUFFER_BYTES / 4); /* so that it is hashed from the cache */
        TRY(host->read_file(host, loading->file, done, buffer, bytes));
        XXH3_64bits_update(hash, buffer, (size_t)bytes);
    }
    TRY(host->read_file(host, loading->file, end, &stored, sizeof stored));
    return stored == XXH3_64bits_digest(hash)
               ? SNUG_OK
               : host->fail(host, SNUG_BAD_INPUT, "%s is damaged: its checksum does not match", loading->path);
}

static snug_status verify(snug_host *host, const snug_loading *loading, const json_t *entry, int64_t data_bytes)
{
    tensor checksum;
    if (!read_tensor(entry, data_bytes, &checksum) || checksum.begin != data_bytes - (int64_t)sizeof(uint64_t))
        return host->fail(host, SNUG_BAD_INPUT, "%s is damaged or is no snapshot: it does not end with a checksum",
                          loading->path);
    char *buffer = host->allocate(host, BUFFER_BYTES);
    XXH3_state_t *hash = XXH3_createState();
    const snug_status status = buffer && hash && !XXH3_64bits_reset(hash)
                                   ? compare_checksum(host, loading, hash, buffer)
                                   : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    XXH3_freeState(hash);
    host->release(host, buffer);
    return status;
}

snug_status list_file(snug_host *host, snug_loading *loading)
{
    json_auto_t *header = NULL;
    int64_t data_start = 0;
    TRY(safetensors_load(host, loading->file, loading->path, loading->bytes, &header, &data_start));
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(header, SAFETENSORS_METADATA), key, value)
        if (loading->add_metadata && json_is_string(value))
            TRY(loading->add_metadata(loading, key, json_string_value(value)));
    json_object_del(header, SAFETENSORS_METADATA);
    TRY(list_tensors(host, loading, header, data_start));
    const json_t *checksum = json_object_get(header, CHECKSUM_TENSOR);
    if (loading->is_snapshot)
        TRY(verify(host, loading, checksum, loading->bytes - data_start));
    loading->is_snapshot = checksum != NULL;
    return SNUG_OK;
}
