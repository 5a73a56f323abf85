/* What the kernels of convolutions, matrix products and attention share. */
#ifndef CPU_DNN_DNN_H
#define CPU_DNN_DNN_H

#include "blocks.h"
#include "cpu.h"

/* Scratch memory in a workspace for each thread that a set of tasks can keep busy. */
typedef struct thread_scratch {
    int64_t offset, floats;
    bool by_task; /* there are no more tasks than threads */
} thread_scratch;

/* Adds whole cache lines to the end of a workspace that is being laid out, and returns their offset in floats. */
static inline int64_t reserve_floats(int64_t *workspace_floats, int64_t floats)
{
    const int64_t offset = *workspace_floats;
    *workspace_floats += round_up(floats, LINE_FLOATS);
    return offset;
}

static inline thread_scratch reserve_scratch(int64_t *workspace_floats, int64_t floats, int64_t tasks, int64_t threads)
{
    const int64_t each = round_up(floats, LINE_FLOATS);
    return (thread_scratch){reserve_floats(workspace_floats, each * snug_min(tasks, threads)), each, tasks <= threads};
}

static inline float *scratch_of(thread_scratch scratch, float *workspace, int64_t task, int32_t thread)
{
    return workspace + scratch.offset + (scratch.by_task ? task : thread) * scratch.floats;
}

/* One thread's nominal rates. */
typedef struct thread_rates {
    double flops, bytes;
} thread_rates;

static inline thread_rates rates_of(const snug_host *host)
{
    const cpu_state *cpu = host->self;
    return (thread_rates){cpu->flops / host->threads, cpu->bytes / host->threads};
}

/* The kernels that multiply operands of that type. */
const block_kernels *blocks_for(const snug_host *host, snug_dtype dtype);

static inline const block_kernels *blocks_of(const snug_host *host)
{
    return blocks_for(host, SNUG_F32);
}

/* Those that round float32 operands to block-scaled integers, or NULL if the CPU has none. */
const block_kernels *int16_blocks(const snug_host *host);
/* The same for products over all the depth that was packed. */
const block_kernels *deep_int16_blocks(const snug_host *host);

/* An optimizer's products are exact, wherever in the step they run. */
static inline bool allows_int16(const snug_offer *offer)
{
    return (offer->node->allows & SNUG_ALLOWS_INT16) && offer->node->phase != SNUG_PHASE_UPDATE &&
           offer->inputs[0].type.dtype == SNUG_F32;
}

/* The inputs of a product with an epilogue, after its own two. Both are optional, and lie as its output does. */
enum { EPILOGUE_ADDEND = 2, EPILOGUE_RELU_MASK, EPILOGUE_INPUTS };

static inline bool has_epilogue(const snug_node *node)
{
    return is_fused(node, "matmul_epilogue") || is_fused(node, "conv_grad_input_epilogue");
}

/* Lays those inputs out, and lets the output take the addend's place. */
void accept_epilogue(snug_offer *offer);

/* Of a product's operand, with no data. */
matrix last_axes(const snug_tensor *tensor, bool transposed);

snug_status choose_conv(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_matmul(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_target_matmul(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_attention(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_dequantize(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_head(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_recurrence(snug_host *host, snug_offer *offer, snug_choice *out_choice);

#endif
