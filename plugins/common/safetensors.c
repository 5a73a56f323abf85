#include "common/safetensors.h"

#include "common/util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written in the host's byte order");

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 << 20 };

static const char *const dtype_names[] = {"", "F32", "BF16", "F16", "I64", "I32", "U8", "BOOL", "F64"};

snug_dtype safetensors_dtype(const char *name)
{
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_F64; dtype++)
        if (strcmp(name, dtype_names[dtype]) == 0)
            return dtype;
    return 0;
}

bool safetensors_add(json_t *header, const char *name, const snug_type *type, int64_t *offset)
{
    const json_int_t begin = *offset, end = *offset += snug_type_bytes(type);
    json_auto_t *shape = json_array();
    for (int32_t axis = 0; axis < type->rank; axis++)
        if (json_array_append_new(shape, json_integer(type->shape[axis])))
            return false;
    return !json_object_set_new(
        header, name,
        json_pack("{ss sO s[II]}", "dtype", dtype_names[type->dtype], "shape", shape, "data_offsets", begin, end));
}

snug_status safetensors_dump(snug_host *host, const json_t *header, char **out_start, int64_t *out_bytes)
{
    const size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    if (length == 0)
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    const int64_t padded = round_up((int64_t)length, LENGTH_BYTES);
    *out_bytes = LENGTH_BYTES + padded;
    char *start = *out_start = host->allocate(host, *out_bytes);
    if (!start)
        return SNUG_OUT_OF_MEMORY;
    memcpy(start, &padded, LENGTH_BYTES);
    memset(start + padded, ' ', LENGTH_BYTES); /* the text covers all but the padding */
    return json_dumpb(header, start + LENGTH_BYTES, length, JSON_COMPACT) == length
               ? SNUG_OK
               : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
}

static snug_status parse(snug_host *host, const char *path, char *text, json_t **out_header)
{
    /* Jansson takes no NUL in a string, so it becomes the replacement character. */
    for (char *escape = text; (escape = strchr(escape, '\\')) && escape[1]; escape += 2)
        if (strncmp(escape, "\\u0000", 6) == 0)
            memcpy(escape + 2, (const char[]){'f', 'f', 'f', 'd'}, 4);
    json_error_t error;
    *out_header = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!*out_header)
        return host->fail(host, SNUG_BAD_INPUT,
                          "%s is damaged, or is no safetensors file: its header:%d:%d: not valid JSON: %s", path,
                          error.line, error.column, error.text);
    if (!json_is_object(*out_header))
        return host->fail(host, SNUG_BAD_INPUT,
                          "%s is damaged, or is no safetensors file: its header: expected a JSON object, in braces",
                          path);
    return SNUG_OK;
}

snug_status safetensors_load(snug_host *host, snug_file *file, const char *path, int64_t bytes, json_t **out_header,
                             int64_t *out_data_start)
{
    int64_t length = -1;
    TRY(host->read_file(host, file, 0, &length, LENGTH_BYTES));
    if (memcmp(&length, "version ", LENGTH_BYTES) == 0)
        return host->fail(host, SNUG_BAD_INPUT, "%s is a Git LFS pointer, not the weights; run `git lfs pull` there",
                          path);
    if (length < 2 || length > MAX_HEADER_BYTES || length > bytes - LENGTH_BYTES)
        return host->fail(host, SNUG_BAD_INPUT,
                          "%s is truncated, or is no safetensors file (a PyTorch pickle must be converted first)",
                          path);
    *out_data_start = LENGTH_BYTES + length;
    char *text = host->allocate(host, length + 1);
    snug_status status = text ? host->read_file(host, file, LENGTH_BYTES, text, length) : SNUG_OUT_OF_MEMORY;
    status = status ? status : parse(host, path, text, out_header);
    host->release(host, text);
    return status;
}
