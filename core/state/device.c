#include "state/device.h"

/* Growth of the overhead below this is not worth an event. */
enum { OVERHEAD_STEP_BYTES = 16 << 20 };

/* A wrong option is an error of the choice's own, so a failure here means that there is no such device to use. */
static snug_status try_candidate(config *config, instance_set *set, const char *name, instance **out)
{
    const json_t *slot = manifest_get(&config->manifest, "device");
    const entry *entry = NULL;
    snug_attrs options;
    REFUSE_IF(!loader_has_file(config->loader, "device", name), set->pool->context,
              "the device plugin \"%s\" is not installed", name);
    TRY(loader_find(config->loader, &config->listed, "device", name, &entry));
    TRY(options_read(&config->manifest, set->pool, "device", json_is_object(slot) ? slot : NULL, entry->offered.options,
                     ANY_KEYS, &options));
    return instance_create(set, entry, options, out);
}

static snug_status choose_candidate(config *config, instance_set *set, ranks *ranks, instance **device)
{
    const char *choice = NAME_OF(*device);
    for (const char *const *name = TABLE(snug_device, *device)->candidates;; name++) {
        const snug_status status = try_candidate(config, set, name[0] ? name[0] : "", device);
        int64_t lacking = status;
        if (!name[0] || !name[1])
            return manifest_annotate(&config->manifest, status, "device");
        TRY(ranks_max(ranks, &lacking));
        if (!lacking)
            return SNUG_OK;
        log_message(ranks->context, SNUG_LOG_NOTE, "the device \"%s\" takes \"%s\": %s", choice, name[1],
                    status ? ranks->context->fault.message : "not every rank has the one before");
    }
}

snug_status device_open(config *config, instance_set *set, ranks *ranks, device *out_device)
{
    instance *created = NULL;
    TRY(config_create(config, set, "device", SNUG_HOST_DEVICE, &created));
    for (int32_t depth = 0; TABLE(snug_device, created)->candidates; depth++)
        TRY(depth ? MANIFEST_FAIL(&config->manifest, "device", "a candidate has candidates")
                  : choose_candidate(config, set, ranks, &created));
    const snug_device *table = out_device->table = TABLE(snug_device, created);
    snug_device_info *info = &out_device->info;
    info->size = sizeof *info;
    table->describe(&created->host, info);
    EXPECT(created,
           info->threads > 0 && info->alignment > 0 && !(info->alignment & (info->alignment - 1)) &&
               info->arithmetic_rate > 0 && info->memory_rate > 0,
           "it gives no thread count, alignment or rates");
    EXPECT(created,
           !table->allocate_staging == !table->release_staging &&
               (!table->begin_recording || (table->end_recording && table->replay && table->release_recording)),
           "it has only a part of a group of slots");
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
