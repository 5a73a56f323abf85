#include "libraries.h"

#include "conv.h"
#include "gemm.h"

#include <math.h>

/* Nominal: the shortest that a library's kernel takes. */
#define LAUNCH_SECONDS 4e-6

snug_status libraries_create(snug_host *host)
{
    cuda_state *state = host->self;
    state->libraries = host->allocate(host, sizeof *state->libraries);
    return state->libraries ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

void libraries_destroy(snug_host *host)
{
    if (!host->self || !libraries_of(host))
        return;
    cudnn_close(host);
    gemm_close(host);
}

snug_status libraries_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    const snug_node *node = offer->node;
    const bool fused = strcmp(node->domain, "cuda") == 0;
    libraries_of(host)->tf32 = snug_attr_int(offer->device_options, "tf32");
    libraries_of(host)->wants_cudnn = snug_attr_int(offer->device_options, "cudnn");
    if (fused ? strcmp(node->op->name, "matmul_add") == 0 : snug_node_is(node, "matmul"))
        return choose_matmul(host, offer, fused, out_choice);
    if (fused ? strcmp(node->op->name, "conv_grad_input_add") == 0 : snug_node_is(node, "conv_grad_input"))
        return choose_conv(host, offer, CONV_INPUT, fused, out_choice);
    if (snug_node_is(node, "conv"))
        return choose_conv(host, offer, CONV_OUTPUT, false, out_choice);
    if (snug_node_is(node, "conv_grad_weight"))
        return choose_conv(host, offer, CONV_WEIGHT, false, out_choice);
    return SNUG_OK;
}

snug_status enqueue_zeros(snug_host *host, const snug_launch *launch, void *memory, int64_t bytes)
{
    if (bytes)
        CUDA_TRY(host, cudaMemsetAsync, memory, 0, (size_t)bytes, cuda_stream(launch));
    return SNUG_OK;
}

void accept_addend(snug_offer *offer)
{
    memcpy(offer->inputs[ADDEND].strides, offer->outputs[0].strides, sizeof offer->outputs[0].strides);
    offer->in_place[0] = 1U << ADDEND;
}

void accept_route(const snug_host *host, const snug_offer *offer, snug_choice *choice)
{
    const cuda_gpu *gpu = &((const cuda_state *)host->self)->gpu;
    const bool single = offer->outputs->type.dtype == SNUG_F32;
    const double speedup = !single                                             ? HALF_SPEEDUP
                           : libraries_of(host)->tf32 && gpu->capability >= 80 ? HALF_SPEEDUP / 2
                                                                               : 1;
    choice->seconds = LAUNCH_SECONDS + fmax(choice->flops / (gpu->flops * speedup), bytes_touched(offer) / gpu->bytes);
    choice->alignment = TENSOR_ALIGNMENT;
}
