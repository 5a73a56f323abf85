/* The family's choice of microkernels, and of a kernel for each operator. */
#include "dnn.h"
#include "amx_permission.h"
#include "decode/decode.h"

const block_kernels *blocks_for(const snug_host *host, snug_dtype dtype)
{
#ifdef __x86_64__
    const cpu_state *cpu = host->self;
    if (dtype == SNUG_BF16 && cpu->has_bf16)
        return cpu->allows_amx && request_amx() ? &block_kernels_amx : &block_kernels_avx512_bf16;
    if (cpu->level != CPU_BASELINE)
        return cpu->level == CPU_AVX512 ? &block_kernels_avx512 : &block_kernels_avx2;
#else
    (void)host;
    (void)dtype;
#endif
    return &block_kernels_baseline;
}

const block_kernels *int16_blocks(const snug_host *host)
{
#ifdef __x86_64__
    const cpu_state *cpu = host->self;
    if (cpu->level == CPU_AVX512)
        return cpu->has_vnni ? &block_kernels_avx512_vnni : &block_kernels_avx512_int16;
    if (cpu->level == CPU_AVX2)
        return cpu->has_vnni ? &block_kernels_avx2_vnni : &block_kernels_avx2_int16;
#else
    (void)host;
#endif
    return NULL;
}

const block_kernels *deep_int16_blocks(const snug_host *host)
{
#ifdef __x86_64__
    if (int16_blocks(host) == &block_kernels_avx512_vnni && __builtin_cpu_is("amd"))
        return &block_kernels_avx512_crossed;
#endif
    return int16_blocks(host);
}

bool dnn_accelerates(snug_host *host, const char *precision)
{
    if (strcmp(precision, "int16") == 0)
        return int16_blocks(host);
    return strcmp(precision, "bf16") == 0 && ((const cpu_state *)host->self)->has_bf16;
}

bool products_round_weights(const snug_host *host)
{
    return blocks_for(host, SNUG_BF16) != blocks_of(host);
}

void accept_epilogue(snug_offer *offer)
{
    for (int32_t i = EPILOGUE_ADDEND; i < EPILOGUE_INPUTS; i++)
        memcpy(offer->inputs[i].strides, offer->outputs[0].strides, sizeof offer->outputs[0].strides);
    offer->in_place[0] = offer->inputs[EPILOGUE_ADDEND].type.dtype ? 1U << EPILOGUE_ADDEND : 0;
}

snug_status dnn_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    static const struct {
        const char *domain, *op;
        snug_status (*choose)(snug_host *host, snug_offer *offer, snug_choice *out_choice);
    } family[] = {
        {"standard", "conv", choose_conv},
        {"standard", "conv_grad_input", choose_conv},
        {"standard", "conv_grad_weight", choose_conv},
        {"cpu", "conv_grad_input_epilogue", choose_conv},
        {"standard", "matmul", choose_matmul},
        {"cpu", "matmul", choose_matmul},
        {"cpu", "matmul_epilogue", choose_matmul},
        {"standard", "dequantize", choose_dequantize},
        {"cpu", "project", choose_project},
        {"cpu", "extend_cache", choose_extend_cache},
        {"cpu", "target_matmul", choose_target_matmul},
        {"standard", "attention", choose_attention},
        {"standard", "attention_grad", choose_attention},
        {"standard", "windowed_attention", choose_attention},
        {"standard", "windowed_attention_grad", choose_attention},
        {"cpu", "grouped_attention", choose_attention},
        {"cpu", "grouped_attention_grad", choose_attention},
        {"standard", "linear_cross_entropy", choose_head},
        {"standard", "recurrence", choose_recurrence},
        {"standard", "recurrence_grad", choose_recurrence},
    };
    for (size_t i = 0; i < sizeof family / sizeof *family; i++) {
        if (strcmp(offer->node->op->name, family[i].op) != 0 || strcmp(offer->node->domain, family[i].domain) != 0)
            continue;
        if (snug_dtype_is_float(offer->outputs[0].type.dtype))
            return family[i].choose(host, offer, out_choice);
        out_choice->name = "it multiplies floating-point tensors only";
    }
    return SNUG_OK;
}
