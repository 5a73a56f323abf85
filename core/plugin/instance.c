#include "plugin/instance.h"

/* Precedes each allocation of an instance, so that what the plugin leaves behind can be freed. */
typedef struct block {
    struct block *next, **link;
    int64_t bytes;
    bool is_file;
} block;

#define BLOCK_OF(memory) ((block *)((char *)(memory)-HOST_ALIGNMENT))

static snug_status host_fail(snug_host *host, snug_status status, const char *format, ...)
{
    WITH_ARGUMENTS(fault_record(((instance *)host)->fault, format, arguments));
    return status;
}

static void host_log(snug_host *host, int32_t level, const char *format, ...)
{
    char text[MESSAGE_BYTES];
    WITH_ARGUMENTS(vsnprintf(text, sizeof text, format, arguments));
    log_message(((instance *)host)->context, level, "%s", text);
}

static void *host_allocate(snug_host *host, int64_t bytes)
{
    instance *self = (instance *)host;
    block *added = bytes >= 0 && bytes < INT64_MAX / 2 ? heap_try(self->context, bytes + HOST_ALIGNMENT) : NULL;
    if (!added) {
        host_fail(host, SNUG_OUT_OF_MEMORY, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
        return NULL;
    }
    pthread_mutex_lock(&self->context->lock);
    *added = (block){self->blocks, &self->blocks, bytes + HOST_ALIGNMENT, false};
    if (added->next)
        added->next->link = &added->next;
    self->blocks = added;
    pthread_mutex_unlock(&self->context->lock);
    return (char *)added + HOST_ALIGNMENT;
}

static void host_release(snug_host *host, void *memory)
{
    if (!memory)
        return;
    context *context = ((instance *)host)->context;
    block *gone = BLOCK_OF(memory);
    if (gone->is_file)
        file_close(memory);
    pthread_mutex_lock(&context->lock);
    *gone->link = gone->next;
    if (gone->next)
        gone->next->link = gone->link;
    pthread_mutex_unlock(&context->lock);
    heap_release(context, gone, gone->bytes);
}

int64_t instance_block_bytes(const instance *instance, const void *memory)
{
    pthread_mutex_lock(&instance->context->lock);
    const block *found = memory ? instance->blocks : NULL;
    while (found && found != BLOCK_OF(memory))
        found = found->next;
    pthread_mutex_unlock(&instance->context->lock);
    return found ? found->bytes - HOST_ALIGNMENT : -1;
}

static snug_status host_poll_cancel(snug_host *host)
{
    instance *self = (instance *)host;
    return self->stop && atomic_load(self->stop) ? SNUG_CANCELLED : poll_cancel(self->context);
}

static void host_parallel_for(snug_host *host, int64_t count, snug_work_fn *task, void *argument)
{
    instance *self = (instance *)host, *device = self->device;
    if (count > 1 && device && TABLE(snug_device, device)->parallel_for) {
        const double start = now_ms();
        CALL(snug_device, device, parallel_for, count, task, argument);
        const double ms = now_ms() - start;
        self->parallel_ms += ms;
        self->task_ms += ms / (double)count;
        return;
    }
    for (int64_t i = 0; i < count; i++)
        task(argument, i, 0);
}

static void host_close_file(snug_host *host, snug_file *file)
{
    if (instance_block_bytes((instance *)host, file) >= 0 && BLOCK_OF(file)->is_file)
        host_release(host, file);
}

static snug_status host_open_file(snug_host *host, const char *path, snug_file **out_file, int64_t *out_bytes)
{
    instance *self = (instance *)host;
    snug_file *file = host_allocate(host, sizeof *file);
    NEED(file);
    BLOCK_OF(file)->is_file = true;
    const snug_status status = file_open(self->context, self->fault, path ? path : "", file);
    *out_file = status ? NULL : file;
    *out_bytes = file->bytes;
    host_release(host, status ? file : NULL);
    return status;
}

static snug_status host_read_file(snug_host *host, snug_file *file, int64_t offset, void *buffer, int64_t bytes)
{
    TRY(host_poll_cancel(host));
    return file ? file_read(((instance *)host)->fault, file, offset, buffer, bytes)
                : host_fail(host, SNUG_FAILED, "it reads from no file");
}

snug_status instance_create(instance_set *set, const entry *entry, snug_attrs options, instance **out)
{
    context *context = set->pool->context;
    instance *created = POOL_NEW(set->pool, instance);
    NEED(created);
    const snug_host host = {
        sizeof host,    MAX(set->threads, 1), options,         entry->self,      host_fail,
        host_log,       host_allocate,        host_release,    host_poll_cancel, host_parallel_for,
        host_open_file, host_read_file,       host_close_file, set->local_rank,  MAX(set->core_sharers, 1)};
    *created = (instance){host, context, &context->fault, .entry = entry, .device = set->device, .older = set->newest};
    set->newest = *out = created;
    return entry->offered.create ? entry->offered.create(&created->host) : SNUG_OK;
}

void instances_destroy(instance_set *set)
{
    for (instance *gone = set->newest; gone; gone = gone->older) {
        if (gone->entry->offered.destroy)
            gone->entry->offered.destroy(&gone->host);
        while (gone->blocks)
            host_release(&gone->host, (char *)gone->blocks + HOST_ALIGNMENT);
    }
    set->newest = NULL;
}

snug_status instance_blame(const instance *instance, snug_status status)
{
    if (status == SNUG_OK || status == SNUG_OVER_BUDGET)
        return status;
    return annotate(instance->context, status, "%s \"%s\"", instance->entry->offered.kind, NAME_OF(instance));
}
