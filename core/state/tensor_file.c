#include "state/tensor_file.h"

static snug_status add_tensor(snug_loading *public, const char *name, const snug_type *type, const char *dtype_name,
                              int64_t offset)
{
    tensor_file *file = (tensor_file *)public;
    FAIL_IF(!name || !dtype_name || !type || (type->dtype && !type_is_valid(type)), file->context,
            "the trainer lists a tensor of %s with no name, or no valid type", file->file.path);
    stored_tensor *added = POOL_NEW(&file->pool, stored_tensor);
    NEED(added);
    *added = (stored_tensor){file, *type, offset, pool_string(&file->pool, name), pool_string(&file->pool, dtype_name)};
    NEED(added->name && added->dtype_name);
    TRY(LIST_PUSH(&file->pool, file->tensors, added));
    return map_put(&file->pool, &file->by_name, added->name, added);
}

static snug_status add_metadata(snug_loading *public, const char *key, const char *value)
{
    tensor_file *file = (tensor_file *)public;
    char *own_key = pool_string(&file->pool, key ? key : ""), *own_value = pool_string(&file->pool, value ? value : "");
    NEED(own_key && own_value);
    return map_put(&file->pool, &file->metadata, own_key, own_value);
}

snug_status tensor_file_open(instance *saver, const char *path, bool is_snapshot, tensor_file *out)
{
    *out = (tensor_file){.context = saver->context, .pool.context = saver->context};
    TRY(file_open(out->context, &out->context->fault, path, &out->file));
    out->public =
        (snug_loading){sizeof out->public, is_snapshot, path, &out->file, out->file.bytes, add_tensor, add_metadata};
    return CALL(snug_trainer, saver, list, &out->public);
}

void tensor_file_close(tensor_file *file)
{
    file_close(&file->file);
    pool_release(&file->pool);
}

bool tensor_file_find(const tensor_file *file, const char *name, stored_tensor *out)
{
    /* The safetensors library keeps one name of a tied weight, and maps the others to it in the metadata. */
    const char *kept = map_get(&file->by_name, name) ? name : map_get(&file->metadata, name);
    const stored_tensor *found = kept ? map_get(&file->by_name, kept) : NULL;
    *out = found ? *found : *out;
    return found;
}
