/* One core's peak arithmetic rate in GFLOP/s, for step_time.py: peak fp32|bf16|avx2. It prints 0 where the CPU has no
 * instruction for bfloat16, or no AVX2. */
#include "kernel/cpu/dnn/amx_permission.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { SUMS = 14, ROUNDS = 1 << 20, TRIES = 100 }; /* enough sums to hide the latency of two units */

/* Defines a function that runs `step` on each of the sums ROUNDS times, and returns its operations. */
// NOLINTBEGIN(bugprone-macro-parentheses): `step` is a statement
#define BURST(name, attribute, bytes, terms, step)                              \
    attribute static double name(void)                                          \
    {                                                                           \
        typedef float floats __attribute__((vector_size(bytes)));               \
        static volatile floats kept;                                            \
        floats sums[SUMS], factor = kept;                                       \
        _Pragma("GCC unroll 16") for (int k = 0; k < SUMS; k++) sums[k] = kept; \
        for (int round = 0; round < ROUNDS; round++)                            \
            _Pragma("GCC unroll 16") for (int k = 0; k < SUMS; k++) step;       \
        _Pragma("GCC unroll 16") for (int k = 0; k < SUMS; k++) kept = sums[k]; \
        return 2.0 * ROUNDS * SUMS * (terms);                                   \
    }
// NOLINTEND(bugprone-macro-parentheses)

BURST(plain_burst, , 16, 4, sums[k] = sums[k] * factor + factor)

#ifdef __x86_64__
#define INSTRUCTION(name) __asm__ volatile(name " %1, %1, %0" : "+v"(sums[k]) : "v"(factor))
BURST(avx2_burst, __attribute__((target("avx2,fma"))), 32, 8, INSTRUCTION("vfmadd231ps"))
BURST(avx512_burst, __attribute__((target("avx512f"))), 64, 16, INSTRUCTION("vfmadd231ps"))
BURST(bfloat16_burst, __attribute__((target("avx512f"))), 64, 32, INSTRUCTION("vdpbf16ps"))

/* On operands that are not zero, since the unit's clock depends on the power that it draws. */
static double matrix_unit_burst(void)
{
    enum { SIDE = 16, ROW_BYTES = 64, TILE_ROUNDS = ROUNDS / 8 };
    uint8_t shapes[64] = {1};
    uint16_t values[SIDE * ROW_BYTES / 2];
    for (int tile = 0; tile < 8; tile++) {
        shapes[16 + 2 * tile] = ROW_BYTES;
        shapes[48 + tile] = SIDE;
    }
    for (uint32_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = (uint16_t)(0x3F00 ^ (i * 2654435761U >> 16 & 0x80FF));
    __asm__ volatile("ldtilecfg %0; tileloadd (%1,%2), %%tmm4; tileloadd (%1,%2), %%tmm5" ::"m"(shapes), "r"(values),
                     "r"((int64_t)ROW_BYTES)
                     : "memory");
    for (int round = 0; round < TILE_ROUNDS; round++)
        __asm__ volatile("tdpbf16ps %tmm4, %tmm5, %tmm0; tdpbf16ps %tmm4, %tmm5, %tmm1; tdpbf16ps %tmm4, %tmm5, %tmm2; "
                         "tdpbf16ps %tmm4, %tmm5, %tmm3");
    __asm__ volatile("tilerelease");
    return 2.0 * TILE_ROUNDS * 4 * SIDE * SIDE * 2 * SIDE;
}
#endif

typedef double burst_fn(void);

static burst_fn *burst_of(const char *variant)
{
    const int widest = strcmp(variant, "fp32") == 0;
#ifdef __x86_64__
    if (strcmp(variant, "bf16") == 0 && request_amx())
        return matrix_unit_burst;
    if (strcmp(variant, "bf16") == 0)
        return __builtin_cpu_supports("avx512bf16") ? bfloat16_burst : NULL;
    if (widest && __builtin_cpu_supports("avx512f"))
        return avx512_burst;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return avx2_burst;
#endif
    return widest ? plain_burst : NULL;
}

static double seconds(void)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    burst_fn *burst = burst_of(argc > 1 ? argv[1] : "fp32");
    double best = 0;
    for (int try = 0; burst && try < TRIES; try++) {
        const double start = seconds(), operations = burst(), rate = operations / (seconds() - start);
        best = rate > best ? rate : best;
    }
    printf("%.1f\n", best / 1e9);
    return 0;
}
