#include "guard.h"

#include <snug/device.h>
#include <snug/kernel.h>
#include <snug/strides.h>
#include <snug/util.h>
#include <stdio.h>
#include <stdlib.h>

enum { GUARD_BYTES = 512, MAX_ENTRIES = 16, MAX_TENSORS = 64, OUT_OF_PLACE = -1 };

static struct {
    const snug_entry *device_entry;
    const snug_device *device;
    const snug_kernels *kernels;
    snug_host *device_host;
    bool rehearsing;
    /* The stage is the device memory that rehearsals use. */
    char *stage;
    int64_t stage_bytes;
} real;

typedef struct guarded_kernel {
    snug_choice choice;
    char name[64];
    uint32_t in_place[MAX_TENSORS];
} guarded_kernel;

/* A launch's inputs, then its outputs, then its workspace, as they lie on the stage. */
typedef struct scene {
    int32_t first_output, workspace;
    snug_tensor tensors[MAX_TENSORS];
    int64_t offset[MAX_TENSORS], bytes[MAX_TENSORS];
    int64_t total_bytes;
} scene;

static snug_status transfer(void *to, const void *from, int64_t bytes)
{
    const snug_status status = bytes ? real.device->copy(real.device_host, SNUG_QUEUE_COMPUTE, to, from, bytes) : 0;
    return status ? status : real.device->synchronize(real.device_host);
}

static snug_status reserve_stage(int64_t bytes)
{
    if (bytes <= real.stage_bytes)
        return SNUG_OK;
    if (real.stage)
        real.device->release(real.device_host, real.stage);
    void *memory = NULL;
    const snug_status status = real.device->allocate(real.device_host, 2 * bytes, &memory);
    real.stage = memory;
    real.stage_bytes = status ? 0 : 2 * bytes;
    return status;
}

/* Each tensor starts some elements past an aligned address, and each `take` moves them again. */
static void lay_out(scene *out, const snug_launch *launch, const snug_choice *choice, int take)
{
    out->first_output = launch->input_count;
    out->workspace = launch->input_count + launch->output_count;
    int64_t end = 0;
    for (int32_t k = 0; k <= out->workspace; k++) {
        out->offset[k] = (end / GUARD_BYTES + 2) * GUARD_BYTES;
        out->bytes[k] = choice->workspace_bytes;
        if (k < out->workspace) {
            out->tensors[k] = k < out->first_output ? launch->inputs[k] : launch->outputs[k - out->first_output];
            const int64_t element = snug_dtype_bytes(out->tensors[k].type.dtype);
            out->offset[k] += (take * (k + 2) + 1) % 16 * snug_max(choice->alignment, element);
            out->bytes[k] = snug_span_bytes(&out->tensors[k]);
        }
        end = out->offset[k] + out->bytes[k];
    }
    out->total_bytes = end + GUARD_BYTES;
}

static bool may_share(const snug_tensor *a, const snug_tensor *b)
{
    bool same = snug_type_same_shape(&a->type, &b->type) && snug_type_elements(&a->type) > 0 &&
                snug_dtype_bytes(a->type.dtype) == snug_dtype_bytes(b->type.dtype);
    for (int32_t axis = 0; same && axis < a->type.rank; axis++)
        same = a->type.shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return same;
}

/* One run on the stage. */
typedef struct rehearsal {
    int take;
    int32_t output, input; /* that share memory, or OUT_OF_PLACE */
} rehearsal;

/* `before` has been given the outputs and the workspace of `after`, so any other difference is a fault. */
static snug_status report_stray_write(snug_host *host, const guarded_kernel *kernel, const scene *set,
                                      const char *before, const char *after)
{
    int64_t place = 0;
    while (before[place] == after[place])
        place++;
    int32_t k = 0;
    while (k < set->workspace && place >= set->offset[k] + set->bytes[k] + GUARD_BYTES / 2)
        k++;
    return host->fail(host, SNUG_FAILED, "%s wrote to byte %lld of %s %d, which has %lld", kernel->name,
                      (long long)(place - set->offset[k]),
                      k < set->first_output ? "input"
                      : k < set->workspace  ? "output"
                                            : "workspace",
                      k < set->first_output ? k
                      : k < set->workspace  ? k - set->first_output
                                            : 0,
                      (long long)set->bytes[k]);
}

static snug_status run_on_stage(snug_host *host, const guarded_kernel *kernel, const snug_launch *launch, scene *set,
                                char *before, char *after)
{
    snug_status status = reserve_stage(set->total_bytes);
    for (int32_t k = 0; !status && k < set->first_output; k++)
        status = transfer(before + set->offset[k], launch->inputs[k].data, set->bytes[k]);
    if (status || (status = transfer(real.stage, before, set->total_bytes)))
        return status;
    for (int32_t k = 0; k < set->workspace; k++)
        set->tensors[k].data = set->tensors[k].type.dtype ? real.stage + set->offset[k] : NULL;
    snug_launch moved = *launch;
    moved.inputs = set->tensors;
    moved.outputs = set->tensors + set->first_output;
    moved.workspace = real.stage + set->offset[set->workspace];
    status = kernel->choice.run(host, &moved);
    if (status || (status = transfer(after, real.stage, set->total_bytes)))
        return status;
    for (int32_t k = set->first_output; k <= set->workspace; k++)
        memcpy(before + set->offset[k], after + set->offset[k], (size_t)set->bytes[k]);
    return memcmp(before, after, (size_t)set->total_bytes) ? report_stray_write(host, kernel, set, before, after) : 0;
}

/* The first outputs that it is shown become `expected`. */
static snug_status match_output(snug_host *host, const guarded_kernel *kernel, const snug_tensor *output,
                                char **expected, const char *got, const char *how)
{
    const size_t bytes = (size_t)snug_span_bytes(output);
    if (!*expected)
        *expected = memcpy(malloc(bytes + 1), got, bytes);
    if (memcmp(*expected, got, bytes) == 0)
        return SNUG_OK;
    int64_t place = 0;
    while ((*expected)[place] == got[place])
        place++;
    return host->fail(host, SNUG_FAILED, "%s gives other bits in byte %lld of %zu %s", kernel->name, (long long)place,
                      bytes, how);
}

static snug_status rehearse(snug_host *host, const guarded_kernel *kernel, const snug_launch *launch, rehearsal plan,
                            char **expected)
{
    scene set = {0};
    lay_out(&set, launch, &kernel->choice, plan.take);
    if (plan.output != OUT_OF_PLACE)
        set.offset[set.first_output + plan.output] = set.offset[plan.input];
    char *before = malloc((size_t)set.total_bytes), *after = malloc((size_t)set.total_bytes);
    /* The first is NaN in every floating-point format, and the second a large number. */
    memset(before, plan.take % 2 ? 0x7B : 0xFF, (size_t)set.total_bytes);
    snug_status status = run_on_stage(host, kernel, launch, &set, before, after);
    const char *how = plan.output != OUT_OF_PLACE ? "in place" : "at another address, or over other rubbish";
    for (int32_t k = 0; !status && k < launch->output_count; k++)
        status = match_output(host, kernel, &launch->outputs[k], &expected[k], after + set.offset[set.first_output + k],
                              how);
    free(before);
    free(after);
    return status;
}

static snug_status rehearse_and_run(snug_host *host, const guarded_kernel *kernel, const snug_launch *launch,
                                    char **expected)
{
    snug_status status = SNUG_OK;
    int take = 0;
    for (; !status && take < 2; take++)
        status = rehearse(host, kernel, launch, (rehearsal){take, OUT_OF_PLACE, OUT_OF_PLACE}, expected);
    for (int32_t output = 0; output < launch->output_count; output++)
        for (int32_t input = 0; !status && input < launch->input_count && input < 32; input++)
            if (kernel->in_place[output] >> input & 1 && may_share(&launch->outputs[output], &launch->inputs[input]))
                status = rehearse(host, kernel, launch, (rehearsal){take++, output, input}, expected);
    if (!status)
        status = kernel->choice.run(host, launch);
    for (int32_t k = 0; !status && k < launch->output_count; k++) {
        const snug_tensor *output = &launch->outputs[k];
        char *got = malloc((size_t)snug_span_bytes(output) + 1);
        status = transfer(got, output->data, snug_span_bytes(output));
        if (!status)
            status = match_output(host, kernel, output, &expected[k], got, "where the plan put its tensors");
        free(got);
    }
    return status;
}

static snug_status run(snug_host *host, const snug_launch *launch)
{
    const guarded_kernel *kernel = launch->prepared;
    snug_launch inner = *launch;
    inner.prepared = kernel->choice.prepared;
    if (!real.rehearsing)
        return kernel->choice.run(host, &inner);
    inner.followed = 0;
    char *expected[MAX_TENSORS] = {0};
    const snug_status status = rehearse_and_run(host, kernel, &inner, expected);
    for (int32_t k = 0; k < launch->output_count; k++)
        free(expected[k]);
    return status;
}

static snug_status prepare(snug_host *host, void *prepared)
{
    const snug_choice *choice = &((const guarded_kernel *)prepared)->choice;
    return choice->prepare ? choice->prepare(host, choice->prepared) : SNUG_OK;
}

static void release(snug_host *host, void *prepared)
{
    const snug_choice *choice = &((const guarded_kernel *)prepared)->choice;
    if (choice->release)
        choice->release(host, choice->prepared);
}

static snug_status explain(snug_host *host, void *prepared, const snug_fault *fault)
{
    const snug_choice *choice = &((const guarded_kernel *)prepared)->choice;
    return choice->explain(host, choice->prepared, fault);
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    const snug_node *node = offer->node;
    if (node->inputs.count + node->output_count >= MAX_TENSORS)
        return host->fail(host, SNUG_FAILED, "the guard takes fewer than %d tensors", MAX_TENSORS);
    guarded_kernel *kernel = offer->allocate(offer, sizeof *kernel);
    if (!kernel)
        return SNUG_OUT_OF_MEMORY;
    const snug_status status = real.kernels->choose(host, offer, out_choice);
    if (status || !out_choice->run)
        return status;
    kernel->choice = *out_choice;
    snprintf(kernel->name, sizeof kernel->name, "the kernel %s", out_choice->name ? out_choice->name : node->op->name);
    memcpy(kernel->in_place, offer->in_place, (size_t)node->output_count * sizeof *offer->in_place);
    out_choice->prepared = kernel;
    out_choice->run = run;
    out_choice->prepare = prepare;
    out_choice->release = release;
    out_choice->explain = out_choice->explain ? explain : NULL;
    return SNUG_OK;
}

static snug_status create_device(snug_host *host)
{
    real.device_host = host;
    return real.device_entry->create ? real.device_entry->create(host) : SNUG_OK;
}

static void destroy_device(snug_host *host)
{
    if (real.stage)
        real.device->release(host, real.stage);
    real.stage = NULL;
    real.stage_bytes = 0;
    if (real.device_entry->destroy)
        real.device_entry->destroy(host);
}

const snug_plugin *guard_plugin(const snug_plugin *device, const snug_plugin *kernels)
{
    static snug_entry device_entry, kernel_entry;
    static snug_kernels table;
    static const snug_entry *entries[MAX_ENTRIES];
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    real.device_entry = device->entries[0];
    real.device = real.device_entry->table;
    real.rehearsing = true;
    device_entry = *real.device_entry;
    device_entry.size = sizeof device_entry;
    device_entry.create = create_device;
    device_entry.destroy = destroy_device;

    int count = 0;
    entries[count++] = &device_entry;
    for (const snug_entry *const *entry = kernels->entries; *entry && count + 1 < MAX_ENTRIES; entry++) {
        const bool guarded = strcmp((*entry)->kind, "kernel") == 0;
        entries[count++] = guarded ? &kernel_entry : *entry;
        if (!guarded)
            continue;
        real.kernels = (*entry)->table;
        table = *real.kernels;
        table.size = sizeof table;
        table.choose = choose;
        kernel_entry = **entry;
        kernel_entry.size = sizeof kernel_entry;
        kernel_entry.table = &table;
    }
    entries[count] = NULL;
    return &plugin;
}

void guard_rehearse(bool on)
{
    real.rehearsing = on;
}
