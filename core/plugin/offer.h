/* Asks a kernel plugin whether it takes a node, and checks its answer. */
#pragma once

#include "plugin/instance.h"

typedef struct offer {
    snug_offer public; /* first, so that `allocate` can find the rest */
    pool *lasting;
    instance *asked;
    int32_t input_count, output_count;
    snug_tensor *given;
    snug_choice choice;
} offer;

/* Makes room for the node's tensors in `scratch`. The caller then fills `given` and `public.outputs`. */
snug_status offer_init(offer *offer, pool *scratch, pool *lasting, const snug_node *node);
/* The plugin took the node if `choice.run` is set afterwards, which it never is after a failure. */
snug_status offer_make(offer *offer, instance *kernels);
void choice_release(instance *kernels, snug_choice *choice);
#define is_host_bridge(kernels) ((kernels) && (kernels)->host_kernels.count > 0)

/* `tensors` are the inputs and then the outputs. */
static inline snug_launch choice_launch(const snug_choice *choice, snug_tensor *tensors, int32_t inputs,
                                        int32_t outputs, void *workspace)
{
    return (snug_launch){sizeof(snug_launch),         inputs, outputs, tensors, tensors + inputs, workspace,
                         .prepared = choice->prepared};
}
