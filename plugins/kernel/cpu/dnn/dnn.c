/* The family's set-up, and the choice between oneDNN and the kernels of this folder. */
#include "onednn.h"

#include <stdlib.h>

#define ONEDNN_PEAK_SHARE 0.75

static snug_status read_onednn_use(snug_host *host, onednn_use *out_use)
{
    static const char *const names[] = {[ONEDNN_AUTO] = "auto", [ONEDNN_ALWAYS] = "always", [ONEDNN_NEVER] = "never"};
    const char *text = getenv("SNUG_CPU_ONEDNN");
    for (*out_use = ONEDNN_AUTO; *out_use <= ONEDNN_NEVER; ++*out_use)
        if (!text || !*text || strcmp(text, names[*out_use]) == 0)
            return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT, "SNUG_CPU_ONEDNN is \"%s\": unset it, or use auto, always or never", text);
}

snug_status dnn_create(snug_host *host)
{
    cpu_state *cpu = host->self;
    cpu->blocks = &block_kernels_baseline;
#ifdef __x86_64__
    if (cpu->level != CPU_BASELINE)
        cpu->blocks = cpu->level == CPU_AVX512 ? &block_kernels_avx512 : &block_kernels_avx2;
#endif
    const snug_status status = read_onednn_use(host, &cpu->onednn);
    return status || cpu->onednn == ONEDNN_NEVER ? status : onednn_create(host);
}

void dnn_destroy(snug_host *host)
{
    onednn_destroy(host);
}

bool prefers_onednn(const snug_host *host, snug_dtype dtype, bool is_faster_in_float32)
{
    const cpu_state *cpu = host->self;
    return cpu->onednn != ONEDNN_NEVER && onednn_is_native(host, dtype) &&
           (cpu->onednn == ONEDNN_ALWAYS || dtype != SNUG_F32 || is_faster_in_float32);
}

double onednn_seconds(const snug_host *host, const snug_offer *offer, double flops)
{
    const cpu_state *cpu = host->self;
    const int64_t bytes = snug_type_bytes(&offer->inputs[0].type) + snug_type_bytes(&offer->inputs[1].type) +
                          snug_type_bytes(&offer->outputs[0].type);
    const double rate = cpu->flops * ONEDNN_PEAK_SHARE * (offer->inputs[0].type.dtype == SNUG_BF16 ? 2 : 1);
    return flops / rate + 0.5 * (double)bytes / cpu->bytes;
}

void lay_out_axes(snug_tensor *tensor, const int32_t *order)
{
    int64_t stride = 1;
    for (int32_t place = tensor->type.rank - 1; place >= 0; place--) {
        tensor->strides[order[place]] = stride;
        stride *= at_least(tensor->type.shape[order[place]], 1);
    }
}

snug_status dnn_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    static const struct {
        const char *op;
        snug_status (*choose)(snug_host *host, snug_offer *offer, snug_choice *out_choice);
    } family[] = {
        {"conv", choose_conv},     {"conv_grad_input", choose_conv}, {"conv_grad_weight", choose_conv},
        {"matmul", choose_matmul}, {"attention", choose_attention},  {"attention_grad", choose_attention},
    };
    for (size_t i = 0; i < sizeof family / sizeof *family; i++) {
        if (!snug_node_is(offer->node, family[i].op))
            continue;
        if (snug_dtype_is_float(offer->inputs[0].type.dtype))
            return family[i].choose(host, offer, out_choice);
        out_choice->name = "it multiplies floating-point tensors only";
    }
    return SNUG_OK;
}
