#include "reference.h"

static const reference_kernel *find_kernel(const char *op)
{
    static const reference_kernel *const families[] = {movement_kernels, indexing_kernels,   reduction_kernels,
                                                       dropout_kernels,  matmul_kernels,     conv_kernels,
                                                       pool_kernels,     recurrence_kernels, update_kernels};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        for (const reference_kernel *kernel = families[i]; kernel->op; kernel++)
            if (strcmp(kernel->op, op) == 0)
                return kernel;
    return NULL;
}

static double largest_tensor(const snug_offer *offer)
{
    int64_t largest = snug_type_elements(&offer->outputs[0].type);
    for (int32_t k = 0; k < offer->node->inputs.count; k++) {
        const int64_t elements = snug_type_elements(&offer->given[k].type);
        largest = elements > largest ? elements : largest;
    }
    return (double)largest;
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    const snug_node *node = offer->node;
    out_choice->name = "it has kernels for the standard primitives only";
    if (strcmp(node->domain, "standard") != 0)
        return SNUG_OK;

    out_choice->flops = largest_tensor(offer);
    out_choice->seconds = out_choice->flops * SECONDS_PER_ELEMENT;
    if (!choose_elementwise(offer, out_choice)) {
        const reference_kernel *kernel = find_kernel(node->op->name);
        if (!kernel)
            return SNUG_OK;
        if (kernel->prepared_bytes) {
            out_choice->prepared = offer->allocate(offer, kernel->prepared_bytes);
            if (!out_choice->prepared)
                return SNUG_OUT_OF_MEMORY;
        }
        if (kernel->plan)
            kernel->plan(offer, out_choice);
        out_choice->run = kernel->run;
    }
    out_choice->name = "reference";
    out_choice->seconds += SECONDS_PER_CALL;
    for (int32_t k = 0; k < node->inputs.count; k++)
        memcpy(offer->inputs[k].strides, offer->given[k].strides, sizeof offer->inputs[k].strides);
    return SNUG_OK;
}

static const snug_kernels kernels = {.size = sizeof kernels, .device = "cpu", .choose = choose};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "kernel",
    .name = "reference",
    .summary = "plain C for every primitive: slow, and the measure of all other kernels",
    .table = &kernels,
};

SNUG_PLUGIN(&entry)
