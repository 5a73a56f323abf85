/* The runtime's one device. */
#pragma once

#include "plugin/config.h"
#include "state/ranks.h"

enum { STORE_ALIGNMENT = 4096 };

typedef struct device {
    instance *instance;
    const snug_device *table;
    snug_device_info info;
    uint64_t releases;      /* of memory, each of which outdates all recordings */
    int64_t overhead_bytes; /* as last reported */
    /* Host memory through which large states pass in chunks, so that nothing is held twice. */
    char *bounce;
    int64_t bounce_bytes;
} device;

#define DEVICE_CALL(device, slot, ...) ((device)->table->slot(&(device)->instance->host, __VA_ARGS__))

/* Creates the manifest's device in `set`, and enters it. */
snug_status device_open(config *config, instance_set *set, ranks *ranks, device *out_device);
/* Sends the event "device" if the memory that is in use beside ours has grown. */
snug_status device_report_overhead(device *device);

static inline snug_status device_synchronize(device *device)
{
    return device->table->synchronize(&device->instance->host);
}

static inline snug_status device_allocate(device *device, int64_t bytes, char **out_memory)
{
    void *memory = NULL;
    TRY(DEVICE_CALL(device, allocate, MAX(bytes, 1), &memory));
    EXPECT(device->instance, memory, "it allocates no memory, yet reports no error");
    *out_memory = memory;
    return SNUG_OK;
}

static inline void device_release(device *device, char **memory)
{
    if (*memory)
        DEVICE_CALL(device, release, *memory);
    device->releases += *memory != NULL;
    *memory = NULL;
}

static inline void device_close_store(device *device, snug_store **store)
{
    if (*store)
        DEVICE_CALL(device, close_store, *store);
    *store = NULL;
}

static inline bool device_has_stores(const device *device)
{
    const snug_device *table = device->table;
    return table->reserve_events && table->record_event && table->wait_event && table->open_store &&
           table->close_store && table->write_store && table->read_store && device->info.offload_rate > 0;
}

static inline bool device_may_offload(const device *device, const char *offload_dir)
{
    return device_has_stores(device) && (offload_dir || device->info.offloads);
}
