#include "state/device.h"

#include "base/text.h"

/* Growth of the overhead below this is not worth an event. */
enum { OVERHEAD_STEP_BYTES = 16 << 20 };

/* Leaves `*out_instance` NULL, and says why, if there is no GPU to use. A wrong option is an error all the same. */
static snug_status try_gpu(config *config, instance_set *set, const json_t *options, instance **out_instance)
{
    context *context = set->pool->context;
    const entry *entry = NULL;
    instance *created = NULL;
    snug_attrs attrs;
    snug_status status = loader_has_file(config->loader, "device", "cuda")
                             ? loader_find(config->loader, &config->listed, "device", "cuda", &entry)
                             : FAIL(context, SNUG_BAD_INPUT, "the device plugin \"cuda\" is not installed");
    if (!status) {
        TRY(options_read(&config->manifest, set->pool, "device", options, entry->offered.options, "use", &attrs));
        status = instance_create(set, entry, attrs, &created);
    }
    if (status)
        log_message(context, SNUG_LOG_NOTE, "the device \"auto\" takes the CPU: %s", context->fault.message);
    *out_instance = status ? NULL : created;
    return SNUG_OK;
}

static snug_status create_automatic(config *config, instance_set *set, ranks *ranks, const json_t *options,
                                    instance **out_instance)
{
    TRY(try_gpu(config, set, options, out_instance));
    int64_t lacking = !*out_instance;
    TRY(ranks_max(ranks, &lacking));
    if (*out_instance && !lacking)
        return SNUG_OK;
    if (*out_instance)
        log_message(set->pool->context, SNUG_LOG_NOTE, "the device \"auto\" takes the CPU: not every rank has a GPU");
    const entry *entry = NULL;
    snug_attrs attrs;
    TRY(loader_find(config->loader, &config->listed, "device", "cpu", &entry));
    TRY(options_read(&config->manifest, set->pool, "device", options, entry->offered.options,
                     "use|ids|offload|graphs|tf32|cudnn", &attrs));
    return manifest_annotate(&config->manifest, instance_create(set, entry, attrs, out_instance), "device");
}

snug_status device_open(config *config, instance_set *set, ranks *ranks, device *out_device)
{
    const json_t *slot = manifest_get(&config->manifest, "device");
    const char *name = json_string_value(name_in_slot(slot));
    instance *created = NULL;
    TRY(name && strcmp(name, "auto") == 0
            ? create_automatic(config, set, ranks, json_is_object(slot) ? slot : NULL, &created)
            : config_create_slot(config, set, "device", "device", "cpu", "use", &created));
    const snug_device *table = out_device->table = TABLE(snug_device, created);
    snug_device_info *info = &out_device->info;
    info->size = sizeof *info;
    table->describe(&created->host, info);
    if (info->threads < 1 || info->alignment < 1 || (info->alignment & (info->alignment - 1)) ||
        !(info->arithmetic_rate > 0 && info->memory_rate > 0))
        return instance_blame(created,
                              FAIL(created->context, SNUG_FAILED, "it gives no thread count, alignment or rates"));
    if (!table->allocate_staging != !table->release_staging ||
        (table->begin_recording && !(table->end_recording && table->replay && table->release_recording)))
        return instance_blame(created, FAIL(created->context, SNUG_FAILED, "it has only a part of a group of slots"));
    info->model = info->model ? info->model : NAME_OF(created);
    /* Each chunk is waited for, which is slow where the device has memory of its own. */
    out_device->bounce_bytes = info->host_memory ? 64 << 10 : 8 << 20;
    NEED(out_device->bounce = pool_allocate(set->pool, out_device->bounce_bytes));
    set->device = out_device->instance = created;
    set->threads = created->host.threads = info->threads;
    if (table->enter)
        table->enter(&created->host);
    return SNUG_OK;
}

snug_status device_report_overhead(device *device)
{
    int64_t overhead = 0, free_bytes = 0;
    if (!device->table->measure)
        return SNUG_OK;
    TRY(DEVICE_CALL(device, measure, &overhead, &free_bytes));
    if (device->overhead_bytes && overhead < device->overhead_bytes + OVERHEAD_STEP_BYTES)
        return SNUG_OK;
    device->overhead_bytes = MAX(overhead, 1);
    send_event(device->instance->context, "device",
               SNUG_ATTRS(SNUG_STRING("model", device->info.model), SNUG_INT("overhead_bytes", overhead),
                          SNUG_INT("free_bytes", free_bytes)));
    return SNUG_OK;
}
