#include "files.h"

#include "common/json_file.h"
#include "common/output_file.h"
#include "common/safetensors.h"
#include "common/util.h"

#include <libgen.h>
#include <limits.h>
#include <snug/adapter.h>

typedef struct writer {
    snug_host *host;
    const snug_saving *saving;
    int32_t *order; /* of the tensors in the file */
    char *buffer;
    XXH3_state_t *hash; /* NULL for no checksum */
    output_file file;
} writer;

static snug_status put(writer *self, const void *data, int64_t bytes)
{
    const snug_saving *saving = self->saving;
    if (self->hash)
        XXH3_64bits_update(self->hash, data, (size_t)bytes);
    if (saving->path) {
        output_write(&self->file, data, bytes);
        return self->file.status;
    }
    const snug_status status = saving->write ? saving->write(saving->user, data, bytes) : SNUG_OK;
    return status ? self->host->fail(self->host, status, "the receiver of the saved bytes gave up") : SNUG_OK;
}

/* Wider elements come first, so that every tensor is aligned. */
static void choose_order(const snug_batch *tensors, int32_t *out_order)
{
    for (int64_t size = 8; size > 0; size /= 2)
        for (int32_t i = 0; i < tensors->count; i++)
            if (snug_dtype_bytes(tensors->arrays[i].type.dtype) == size)
                *out_order++ = i;
}

static snug_status put_header(writer *self)
{
    snug_host *host = self->host;
    const snug_saving *saving = self->saving;
    json_auto_t *metadata = json_object(), *header = json_pack("{sO}", SAFETENSORS_METADATA, metadata);
    bool made = header;
    for (const snug_attr *item = saving->metadata.items; item < saving->metadata.items + saving->metadata.count; item++)
        made = made && (!item->data || !json_object_set_new(metadata, item->name, json_string(item->data)));
    int64_t offset = 0, bytes = 0;
    for (int32_t i = 0; made && i < saving->tensors.count; i++) {
        const snug_array *tensor = &saving->tensors.arrays[self->order[i]];
        if (!safetensors_add(header, tensor->name, &tensor->type, &offset))
            return host->fail(host, SNUG_OUT_OF_MEMORY,
                              "cannot name \"%s\" in a file: it is not UTF-8, or memory ran out", tensor->name);
    }
    if (!made || (self->hash && !safetensors_add(header, CHECKSUM_TENSOR, &(snug_type){SNUG_U8, 1, {8}}, &offset)))
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    char *start = NULL;
    snug_status status = safetensors_dump(host, header, &start, &bytes);
    status = status ? status : put(self, start, bytes);
    host->release(host, start);
    return status;
}

static snug_status put_contents(writer *self)
{
    const snug_saving *saving = self->saving;
    choose_order(&saving->tensors, self->order);
    if (saving->path || saving->write)
        TRY(put_header(self));
    for (int32_t i = 0; i < saving->tensors.count; i++) {
        const snug_type *type = &saving->tensors.arrays[self->order[i]].type;
        const int64_t elements = snug_type_elements(type), size = snug_dtype_bytes(type->dtype);
        for (int64_t first = 0, count; first < elements; first += count) {
            count = snug_min(elements - first, BUFFER_BYTES / snug_max(size, 1));
            TRY(saving->read(saving, self->order[i], first, count, self->buffer));
            TRY(put(self, self->buffer, count * size));
        }
    }
    const uint64_t checksum = self->hash ? XXH3_64bits_digest(self->hash) : 0;
    return self->hash ? put(self, &checksum, sizeof checksum) : SNUG_OK;
}

/* A path that cannot be written is found out only now, while the run is under way. */
static snug_status open_file(snug_host *host, const char *path, output_file *out_file)
{
    if (output_open(host, path, out_file) == SNUG_BAD_INPUT)
        out_file->status = SNUG_IO_ERROR;
    return out_file->status;
}

static snug_status save_adapter_config(snug_host *host, const snug_saving *saving)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", saving->path);
    char *path = path_in(host, dirname(folder), SNUG_ADAPTER_CONFIG);
    if (!path)
        return SNUG_OUT_OF_MEMORY;
    output_file file;
    open_file(host, path, &file);
    output_write(&file, saving->adapter_config, (int64_t)strlen(saving->adapter_config));
    const snug_status status = output_close(&file, SNUG_OK);
    host->release(host, path);
    return status;
}

static snug_status put_file(writer *self)
{
    if (!self->saving->path)
        return put_contents(self);
    if (self->saving->adapter_config)
        TRY(save_adapter_config(self->host, self->saving));
    const snug_status status = open_file(self->host, self->saving->path, &self->file);
    return output_close(&self->file, status ? status : put_contents(self));
}

snug_status save_file(snug_host *host, const snug_saving *saving)
{
    const bool hashes = saving->is_snapshot && (saving->path || saving->write);
    writer self = {host, saving, host->allocate(host, saving->tensors.count * (int64_t)sizeof *self.order),
                   host->allocate(host, BUFFER_BYTES), .hash = hashes ? XXH3_createState() : NULL};
    const bool ready = self.order && self.buffer && (!hashes || (self.hash && !XXH3_64bits_reset(self.hash)));
    const snug_status status = ready ? put_file(&self) : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    XXH3_freeState(self.hash);
    host->release(host, self.buffer);
    host->release(host, self.order);
    return status;
}
