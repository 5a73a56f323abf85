/* One live use of a plugin's entry, and the services behind its snug_host. */
#pragma once

#include "plugin/loader.h"

#include <snug/device.h>

typedef LIST(struct instance *) instance_list;

typedef struct instance {
    snug_host host; /* first, so that a service can find the rest */
    context *context;
    fault *fault;      /* the context's, except while the data thread uses the instance */
    atomic_bool *stop; /* if not NULL, a second flag that cancels what the plugin is doing */
    const entry *entry;
    struct instance *device, *older;
    struct block *blocks;
    double parallel_ms, task_ms; /* for the profile: the time of its parallel loops, and of one task from each */
    instance_list host_kernels;  /* of the kernel plugin "host": the CPU's, which it runs for another device */
} instance;

#define TABLE(type, instance) ((const type *)(instance)->entry->offered.table)
#define CALL(type, instance, slot, ...) (TABLE(type, instance)->slot(&(instance)->host, __VA_ARGS__))
#define NAME_OF(instance) ((instance)->entry->offered.name)

/* Instances that end together, the newest first. */
typedef struct instance_set {
    pool *pool;
    instance *device; /* NULL until there is one */
    int32_t threads, local_rank, core_sharers;
    instance *newest;
} instance_set;

/* `options` must last as long as the set. */
snug_status instance_create(instance_set *set, const entry *entry, snug_attrs options, instance **out);
void instances_destroy(instance_set *set);

/* Makes sure that a failed slot's message says which plugin it came from. */
snug_status instance_blame(const instance *instance, snug_status status);
/* Checks what a plugin gave, and else fails with its name and a message. */
#define EXPECT(instance, holds, ...) \
    TRY((holds) ? SNUG_OK            \
                : (instance_blame(instance, FAIL((instance)->context, SNUG_FAILED, __VA_ARGS__)), SNUG_FAILED))
/* The size of memory from the instance's `allocate`, or -1 for any other pointer. */
int64_t instance_block_bytes(const instance *instance, const void *memory);
