/* What the lanes of a warp do together. The places of elements are those in the PTX manual's sections on ldmatrix
 * and on the fragments of mma.m16n8k16, where a lane's group is its number / 4. */
#include "launch.h"

#include <snug/half.h>

typedef struct shuffle {
    uint64_t given, taken;
    int lanes_apart;
} shuffle;

static void shuffle_xor(void *const operands[LAUNCH_WARP])
{
    for (int lane = 0; lane < LAUNCH_WARP; lane++) {
        shuffle *own = operands[lane];
        own->taken = ((const shuffle *)operands[lane ^ own->lanes_apart])->given;
    }
}

uint64_t launch_shuffle_xor(uint32_t members, uint64_t value, int lanes_apart)
{
    if (members != UINT32_MAX || lanes_apart < 0 || lanes_apart >= LAUNCH_WARP)
        launch_trap("only shuffles of a whole warp are emulated");
    shuffle own = {value, 0, lanes_apart};
    launch_with_warp(shuffle_xor, &own);
    return own.taken;
}

typedef struct matrix_load {
    uint32_t *words;
    const uint16_t *row;
    bool transpose;
} matrix_load;

static void ldmatrix(void *const operands[LAUNCH_WARP])
{
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LAUNCH_WARP; lane++)
        memcpy(matrices[lane / 8][lane % 8], ((const matrix_load *)operands[lane])->row, sizeof **matrices);
    for (int lane = 0; lane < LAUNCH_WARP; lane++) {
        const matrix_load *own = operands[lane];
        const int group = lane / 4, pair = lane % 4 * 2;
        for (int m = 0; m < 4; m++)
            own->words[m] = own->transpose ? matrices[m][pair][group] | (uint32_t)matrices[m][pair + 1][group] << 16
                                           : matrices[m][group][pair] | (uint32_t)matrices[m][group][pair + 1] << 16;
    }
}

void launch_load_matrices(uint32_t words[4], const void *row, bool transpose)
{
    launch_check_shared(row);
    launch_with_warp(ldmatrix, &(matrix_load){words, row, transpose});
}

static void stmatrix(void *const operands[LAUNCH_WARP])
{
    for (int lane = 0; lane < LAUNCH_WARP; lane++)
        for (int m = 0; m < 4; m++)
            memcpy((uint16_t *)((const matrix_load *)operands[8 * m + lane / 4])->row + lane % 4 * 2,
                   &((const matrix_load *)operands[lane])->words[m], sizeof(uint32_t));
}

void launch_store_matrices(void *row, const uint32_t words[4])
{
    launch_check_shared(row);
    launch_with_warp(stmatrix, &(matrix_load){(uint32_t *)words, row, false});
}

static void do_nothing(void *const operands[LAUNCH_WARP])
{
    (void)operands;
}

void launch_sync_warp(void)
{
    launch_with_warp(do_nothing, NULL);
}

typedef struct fragments {
    float *c;
    const uint32_t *a;
    uint32_t b[2];
    bool bfloat16;
} fragments;

/* A table is far quicker than the conversion. */
const float *launch_widened_values(bool bfloat16)
{
    static float values[2][UINT16_MAX + 1];
    if (values[bfloat16][UINT16_MAX / 4] == 0)
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
            values[bfloat16][bits] = bfloat16 ? snug_bf16_to_float((uint16_t)bits) : snug_f16_to_float((uint16_t)bits);
    return values[bfloat16];
}

static float element_of(const float *values, const uint32_t *words, int i)
{
    return values[(uint16_t)(words[i / 2] >> i % 2 * 16)];
}

static void mma_sync(void *const operands[LAUNCH_WARP])
{
    typedef float four __attribute__((vector_size(16)));
    const bool bfloat16 = ((const fragments *)operands[0])->bfloat16;
    if (emulation_capability() < (bfloat16 ? 80 : 75))
        launch_trap("this GPU has no such tensor cores");
    const float *values = launch_widened_values(bfloat16);
    union {
        float at[16][8];
        four fours[16][2];
    } b, products;
    float a[16][16];
    for (int lane = 0; lane < LAUNCH_WARP; lane++) {
        const fragments *own = operands[lane];
        const int group = lane / 4, pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + (i & 2) * 4][pair + (i & 1) + (i & 4) * 2] = element_of(values, own->a, i);
        for (int i = 0; i < 4; i++)
            b.at[pair + (i & 1) + (i & 2) * 4][group] = element_of(values, own->b, i);
    }
    for (int row = 0; row < 16; row++) {
        four left = {0}, right = {0};
        for (int k = 0; k < 16; k++) {
            left += a[row][k] * b.fours[k][0];
            right += a[row][k] * b.fours[k][1];
        }
        products.fours[row][0] = left;
        products.fours[row][1] = right;
    }
    for (int lane = 0; lane < LAUNCH_WARP; lane++)
        for (int i = 0; i < 4; i++)
            ((fragments *)operands[lane])->c[i] += products.at[lane / 4 + (i & 2) * 4][lane % 4 * 2 + (i & 1)];
}

void launch_multiply_matrices(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, bool bfloat16)
{
    launch_with_warp(mma_sync, &(fragments){c, a, {b0, b1}, bfloat16});
}
