#include "plugin/host_bridge.h"

#include "plugin/offer.h"

typedef struct bridge {
    const instance_list *kernels;
    char *room; /* for the largest node's tensors and workspace */
    int64_t room_bytes;
} bridge;

typedef struct crossing {
    instance *kernels;
    snug_choice choice;
    int64_t bytes;
    snug_tensor tensors[]; /* on the host: the inputs, then the outputs */
} crossing;

static snug_status prepare(snug_host *host, void *prepared)
{
    bridge *self = host->self;
    crossing *node = prepared;
    if (node->bytes > self->room_bytes || !self->room) {
        char *room = host->allocate(host, node->bytes);
        NEED(room);
        host->release(host, self->room);
        self->room = room;
        self->room_bytes = node->bytes;
    }
    return node->choice.prepare ? node->choice.prepare(&node->kernels->host, node->choice.prepared) : SNUG_OK;
}

static snug_status copy_tensors(instance *device, const snug_tensor *to, const snug_tensor *from, int32_t count)
{
    const snug_device *table = TABLE(snug_device, device);
    for (int32_t i = 0; i < count; i++)
        if (snug_span_bytes(&to[i]) > 0)
            TRY(table->copy(&device->host, SNUG_QUEUE_COMPUTE, to[i].data, from[i].data, snug_span_bytes(&to[i])));
    return table->synchronize(&device->host);
}

static snug_status run(snug_host *host, const snug_launch *launch)
{
    crossing *node = launch->prepared;
    instance *device = ((instance *)host)->device;
    char *next = ((bridge *)host->self)->room;
    for (int32_t i = 0; i < launch->input_count + launch->output_count; i++) {
        node->tensors[i].data = node->tensors[i].type.dtype ? next : NULL;
        next += align_up(snug_span_bytes(&node->tensors[i]), HOST_ALIGNMENT);
    }
    snug_fault fault = {0};
    snug_launch on_host = choice_launch(&node->choice, node->tensors, launch->input_count, launch->output_count, next);
    on_host.task = 1;
    on_host.fault = &fault;
    TRY(copy_tensors(device, on_host.inputs, launch->inputs, launch->input_count));
    TRY(node->choice.run(&node->kernels->host, &on_host));
    if (fault.task && node->choice.explain)
        return node->choice.explain(&node->kernels->host, node->choice.prepared, &fault);
    return copy_tensors(device, launch->outputs, on_host.outputs, launch->output_count);
}

static void release(snug_host *host, void *prepared)
{
    (void)host;
    choice_release(((crossing *)prepared)->kernels, &((crossing *)prepared)->choice);
}

static snug_status take(snug_host *host, offer *offer, instance *kernels)
{
    const int32_t count = offer->input_count + offer->output_count;
    crossing *node = pool_allocate(offer->lasting, (int64_t)(sizeof *node + (size_t)count * sizeof(snug_tensor)));
    if (!node)
        choice_release(kernels, &offer->choice);
    NEED(node);
    node->kernels = kernels;
    node->choice = offer->choice;
    for (int32_t i = 0; i < count; i++) {
        node->tensors[i] = offer->public.inputs[i];
        node->bytes += align_up(snug_span_bytes(&node->tensors[i]), HOST_ALIGNMENT);
    }
    instance *device = ((instance *)host)->device;
    snug_device_info info = {.size = sizeof info};
    CALL(snug_device, device, describe, &info);
    const double copying = (double)node->bytes / (info.offload_rate > 0 ? info.offload_rate : info.memory_rate);
    node->bytes += node->choice.workspace_bytes;
    offer->choice = (snug_choice){sizeof(snug_choice), NAME_OF(kernels), node, .run = run, .prepare = prepare};
    offer->choice.release = release;
    offer->choice.flops = node->choice.flops;
    offer->choice.seconds = copying + node->choice.seconds + (count + 2) * info.launch_seconds;
    return SNUG_OK;
}

/* The choice that is filled is the offer's own. */
static snug_status choose(snug_host *host, snug_offer *public, snug_choice *out_choice)
{
    const instance_list *kernels = ((bridge *)host->self)->kernels;
    for (int32_t i = 0; i < kernels->count && !public->node->op->decompose; i++) {
        TRY(offer_make((offer *)public, kernels->items[i]));
        if (out_choice->run)
            return take(host, (offer *)public, kernels->items[i]);
    }
    return SNUG_OK;
}

static const snug_kernels table = {.size = sizeof table, .device = "", .choose = choose};
static const entry bridge_entry = {.offered = {sizeof(snug_entry), "kernel", "host", .table = &table}};

snug_status add_host_bridge(instance_set *set, const instance_list *host_kernels, instance_list *kernels)
{
    instance *created = NULL;
    TRY(instance_create(set, &bridge_entry, SNUG_NO_ATTRS, &created));
    NEED(created->host.self = pool_copy(set->pool, &(bridge){.kernels = host_kernels}, sizeof(bridge)));
    return LIST_PUSH(set->pool, *kernels, created);
}

bool is_host_bridge(const instance *kernels)
{
    return kernels && kernels->entry == &bridge_entry;
}
