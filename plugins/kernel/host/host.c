/* The last kernel plugin of a device that is not the CPU. It takes a node that nothing else can and that has no
 * decomposition, copies its inputs to the host, runs a CPU kernel there, and copies the outputs back. */
#include "common/util.h"

#include <snug/device.h>
#include <snug/strides.h>

enum { ALIGNMENT = 64 };

typedef struct room {
    char *memory; /* for the largest node's tensors and workspace */
    int64_t bytes;
} room;

typedef struct crossing {
    snug_host *device_host, *kernel_host;
    const snug_device *device;
    snug_choice choice;
    int64_t bytes;
    snug_tensor tensors[]; /* on the host: the inputs, then the outputs */
} crossing;

static snug_status prepare(snug_host *host, void *prepared)
{
    room *self = host->self;
    crossing *node = prepared;
    if (node->bytes > self->bytes || !self->memory) {
        char *memory = host->allocate(host, node->bytes);
        if (!memory)
            return SNUG_OUT_OF_MEMORY;
        host->release(host, self->memory);
        *self = (room){memory, node->bytes};
    }
    return node->choice.prepare ? node->choice.prepare(node->kernel_host, node->choice.prepared) : SNUG_OK;
}

static snug_status copy_tensors(const crossing *node, const snug_tensor *to, const snug_tensor *from, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (snug_span_bytes(&to[i]) > 0)
            TRY(node->device->copy(node->device_host, SNUG_QUEUE_COMPUTE, to[i].data, from[i].data,
                                   snug_span_bytes(&to[i])));
    return node->device->synchronize(node->device_host);
}

static snug_status run(snug_host *host, const snug_launch *launch)
{
    crossing *node = launch->prepared;
    char *next = ((room *)host->self)->memory;
    for (int32_t i = 0; i < launch->input_count + launch->output_count; i++) {
        node->tensors[i].data = node->tensors[i].type.dtype ? next : NULL;
        next += round_up(snug_span_bytes(&node->tensors[i]), ALIGNMENT);
    }
    snug_fault fault = {0};
    const snug_launch on_host = {.size = sizeof on_host,
                                 .input_count = launch->input_count,
                                 .output_count = launch->output_count,
                                 .inputs = node->tensors,
                                 .outputs = node->tensors + launch->input_count,
                                 .workspace = next,
                                 .prepared = node->choice.prepared,
                                 .task = 1,
                                 .fault = &fault};
    TRY(copy_tensors(node, on_host.inputs, launch->inputs, launch->input_count));
    TRY(node->choice.run(node->kernel_host, &on_host));
    if (fault.task && node->choice.explain)
        return node->choice.explain(node->kernel_host, node->choice.prepared, &fault);
    return copy_tensors(node, launch->outputs, on_host.outputs, launch->output_count);
}

static void release(snug_host *host, void *prepared)
{
    (void)host;
    const crossing *node = prepared;
    if (node->choice.release)
        node->choice.release(node->kernel_host, node->choice.prepared);
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    if (!offer->choose_on_host || offer->node->op->decompose)
        return SNUG_OK;
    const int32_t inputs = offer->node->inputs.count, count = inputs + offer->node->output_count;
    snug_host *kernel_host = NULL;
    TRY(offer->choose_on_host(offer, out_choice, &kernel_host));
    if (!out_choice->run)
        return SNUG_OK;
    const crossing taken = {offer->device_host, kernel_host, offer->device, .choice = *out_choice};
    crossing *node = offer->allocate(offer, (int64_t)(sizeof *node + (size_t)count * sizeof(snug_tensor)));
    if (!node) {
        release(host, (void *)&taken);
        return SNUG_OUT_OF_MEMORY;
    }
    *node = taken;
    for (int32_t i = 0; i < count; i++) {
        node->tensors[i] = i < inputs ? offer->inputs[i] : offer->outputs[i - inputs];
        node->bytes += round_up(snug_span_bytes(&node->tensors[i]), ALIGNMENT);
    }
    snug_device_info info = {.size = sizeof info};
    node->device->describe(node->device_host, &info);
    const double copying = (double)node->bytes / (info.offload_rate > 0 ? info.offload_rate : info.memory_rate);
    node->bytes += node->choice.workspace_bytes;
    *out_choice = (snug_choice){.size = sizeof *out_choice,
                                .name = node->choice.name,
                                .prepared = node,
                                .flops = node->choice.flops,
                                .seconds = copying + node->choice.seconds + (count + 2) * info.launch_seconds,
                                .run = run,
                                .prepare = prepare,
                                .release = release};
    return SNUG_OK;
}

static snug_status create(snug_host *host)
{
    host->self = host->allocate(host, sizeof(room));
    return host->self ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static const snug_kernels table = {.size = sizeof table, .device = "", .choose = choose};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "kernel",
                                 .name = "host",
                                 .summary = "runs a CPU kernel, with copies, where another device has none",
                                 .table = &table,
                                 .create = create};

SNUG_PLUGIN(&entry)
