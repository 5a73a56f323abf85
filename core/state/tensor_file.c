#include "state/tensor_file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written in the host's byte order");

enum { MAX_HEADER_BYTES = 100 << 20 };

static const char *const dtype_names[] = {"", "F32", "BF16", "F16", "I64", "I32", "U8", "BOOL", "F64"};

json_t *type_to_json(const snug_type *type)
{
    json_auto_t *shape = json_array();
    for (int32_t axis = 0; axis < type->rank; axis++)
        json_array_append_new(shape, json_integer(type->shape[axis]));
    return json_pack("{sssO}", "dtype", dtype_names[type->dtype], "shape",
                     json_array_size(shape) == (size_t)type->rank ? shape : NULL);
}

static int64_t count_at(const json_t *list, size_t index)
{
    return json_is_integer(json_array_get(list, index)) ? json_integer_value(json_array_get(list, index)) : -1;
}

snug_type type_from_json(const json_t *json)
{
    const char *dtype = json_string_value(json_object_get(json, "dtype"));
    const json_t *shape = json_object_get(json, "shape");
    snug_type type = {0};
    if (!dtype || json_array_size(shape) > SNUG_MAX_RANK)
        return type;
    type.rank = (int32_t)json_array_size(shape);
    for (int32_t axis = 0; axis < type.rank; axis++)
        type.shape[axis] = count_at(shape, (size_t)axis);
    for (snug_dtype known = 1; known < COUNT_OF(dtype_names); known++)
        type.dtype = strcmp(dtype, dtype_names[known]) == 0 ? known : type.dtype;
    return type;
}

static bool read_entry(const tensor_file *file, const json_t *entry, stored_tensor *out)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const int64_t begin = count_at(offsets, 0), end = json_array_size(offsets) == 2 ? count_at(offsets, 1) : -1;
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!dtype || !json_is_array(json_object_get(entry, "shape")) || begin < 0 || end < begin ||
        end > file->file.bytes - file->data_start)
        return false;
    *out = (stored_tensor){file, type_from_json(entry), file->data_start + begin, dtype};
    return !out->type.dtype || (type_is_valid(&out->type) && snug_type_bytes(&out->type) == end - begin);
}

#define SCRAMBLED(offset) XXH3_64bits(&(int64_t){offset}, sizeof(int64_t))

snug_status tensor_file_open(context *context, const char *path, tensor_file *out)
{
    *out = (tensor_file){.context = context};
    int64_t length = -1;
    TRY(file_open(context, &context->fault, path, &out->file));
    TRY(file_read(&context->fault, &out->file, 0, &length, sizeof length));
    REFUSE_IF(memcmp(&length, "version ", sizeof length) == 0, context,
              "%s is a Git LFS pointer, not the weights; run `git lfs pull` there", path);
    REFUSE_IF(length < 2 || length > MAX_HEADER_BYTES || length > out->file.bytes - 8, context,
              "%s is truncated, or is no safetensors file (a PyTorch pickle must be converted first)", path);
    out->data_start = 8 + length;
    SCRATCH(scratch, context);
    char *text = pool_allocate(&scratch, length + 1);
    NEED(text);
    TRY(file_read(&context->fault, &out->file, 8, text, length));
    /* Jansson takes no NUL in a string, so it becomes the replacement character. */
    for (char *escape = text; (escape = strchr(escape, '\\')) && escape[1]; escape += 2)
        if (strncmp(escape, "\\u0000", 6) == 0)
            memcpy(escape + 2, (const char[]){'f', 'f', 'f', 'd'}, 4);
    TRY(annotate(context, parse_json(context, "its header", text, &out->header),
                 "%s is damaged, or is no safetensors file", path));

    out->metadata = json_incref(json_object_get(out->header, "__metadata__"));
    json_object_del(out->header, "__metadata__");
    const char *name;
    json_t *entry;
    /* The tensors fill the data, with no gap or overlap, just if each end is the next start or the file's end. */
    uint64_t balance = SCRAMBLED(out->file.bytes - out->data_start) - SCRAMBLED(0);
    json_object_foreach (out->header, name, entry) {
        REFUSE_IF(!read_entry(out, entry, &(stored_tensor){0}), context,
                  "%s is truncated or damaged: \"%s\" does not lie within it, or its size and shape differ", path,
                  name);
        const json_t *offsets = json_object_get(entry, "data_offsets");
        balance += SCRAMBLED(count_at(offsets, 0)) - SCRAMBLED(count_at(offsets, 1));
    }
    return balance ? FAIL(context, SNUG_BAD_INPUT, "%s is damaged: its tensors overlap, or leave bytes over", path)
                   : SNUG_OK;
}

void tensor_file_close(tensor_file *file)
{
    file_close(&file->file);
    json_decref(file->header);
    json_decref(file->metadata);
}

bool tensor_file_find(const tensor_file *file, const char *name, stored_tensor *out)
{
    /* The format's own library keeps one name of a tied weight, and maps the others to it in the metadata. */
    const char *kept = json_string_value(json_object_get(file->metadata, name));
    return read_entry(file, json_object_get(file->header, name), out) ||
           (kept && read_entry(file, json_object_get(file->header, kept), out));
}

snug_status tensor_file_verify(const tensor_file *file)
{
    context *context = file->context;
    stored_tensor checksum;
    const int64_t end = file->file.bytes - 8;
    REFUSE_IF(!tensor_file_find(file, CHECKSUM_TENSOR, &checksum) || checksum.offset != end, context,
              "%s is damaged or is no snapshot: it does not end with a checksum", file->file.path);
    SCRATCH(scratch, context);
    char *buffer = pool_allocate(&scratch, BUFFER_BYTES);
    ON_EXIT(hash_release) XXH3_state_t *hash = XXH3_createState();
    TRY(json_succeeded(context, buffer && hash && !XXH3_64bits_reset(hash)));
    for (int64_t done = 0; done < end; done += BUFFER_BYTES) {
        TRY(poll_cancel(context));
        TRY(file_read(&context->fault, &file->file, done, buffer, MIN(end - done, BUFFER_BYTES)));
        XXH3_64bits_update(hash, buffer, (size_t)MIN(end - done, BUFFER_BYTES));
    }
    uint64_t stored = 0;
    TRY(file_read(&context->fault, &file->file, end, &stored, sizeof stored));
    REFUSE_IF(stored != XXH3_64bits_digest(hash), context, "%s is damaged: its checksum does not match",
              file->file.path);
    return SNUG_OK;
}
