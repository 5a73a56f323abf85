/* What the tuned CPU kernels share: one instance's state, and the entry points of each family. */
#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "kernel/shared/fusion.h"
#include "vector/rows.h"

#include <snug/kernel.h>

/* The widest vector instructions in use. AVX2 includes FMA and F16C; AVX-512 includes F, BW, DQ and VL. On arm64 the
 * baseline is NEON. */
typedef enum cpu_level { CPU_BASELINE, CPU_AVX2, CPU_AVX512 } cpu_level;

/* snug_host.self of the kernel entry. */
typedef struct cpu_state {
    cpu_level level;
    const vector_rows *rows; /* of that level */
    /* Nominal rates a second over all threads, for cost estimates: peak arithmetic, and traffic to memory. */
    double flops, bytes;
    bool allows_amx;         /* SNUG_CPU_ISA does not rule out AMX */
    bool has_vnni, has_bf16; /* instructions for pairs of int16 and of bfloat16, at that level's width */
} cpu_state;

/* Convolutions, matrix products and attention. It leaves the choice untouched for an operator of another family. */
snug_status dnn_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice);

epilogue_fn dnn_emit_epilogue;
/* Whether bfloat16 products can take a float32 right operand at no cost. */
bool products_round_weights(const snug_host *host);

/* See snug_kernels.accelerates. */
bool dnn_accelerates(snug_host *host, const char *precision);

/* Every other kernel. It leaves the choice untouched in the same way. */
snug_status vector_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice);

/* The inputs of cpu::target_matmul, after its factors. */
enum { TARGET_BIAS = 2, TARGET_ADDEND, TARGET_LABELS };

/* Fusion, and the operators that it adds. */
void fuse_graph(snug_host *host, snug_graph *graph);
extern const snug_entry fused_operator_entry;

#endif
