/* AMX's tile registers. Four hold a square of 2 x 2 tiles of sums, two the left operand and two the right one. The
 * instructions are written out, as GCC's intrinsics do not say that they touch memory. */
#ifndef CPU_DNN_LANES_AMX_H
#define CPU_DNN_LANES_AMX_H

#include "dnn/blocks.h"
#include "vector/lanes/typed.h"

enum { SQUARE_SIDE = 2 * AMX_SIDE, TILE_WORDS = AMX_SIDE * AMX_SIDE };

#define TILE_LOAD(how, tile, from, pitch) \
    __asm__ volatile(how " (%0,%1,4), %%tmm" #tile ::"r"(from), "r"((int64_t)(pitch)) : "memory")
#define TILE_STORE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((int64_t)(pitch)) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define TILE_MULTIPLY(sums, left, right) __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sums ::)

/* Gives the tiles `rows` of sums, and `depth` pairs for each step. */
INLINE void configure_tiles(int rows, int depth)
{
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};
    UNROLLED (tile, 8) {
        shapes.row_bytes[tile] = (uint16_t)(tile == 4 || tile == 5 ? 4 * depth : 4 * AMX_SIDE);
        shapes.rows[tile] = (uint8_t)(tile < 6 ? rows : depth);
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

INLINE void release_tiles(void)
{
    __asm__ volatile("tilerelease");
}

/* Whether a square has its lower tiles, and its right ones. */
typedef struct square_form {
    bool tall, wide;
} square_form;

/* Runs the body with `form` as a constant. */
#define WITH_FORM(is_tall, is_wide, ...)             \
    do {                                             \
        if ((is_tall) && (is_wide)) {                \
            const square_form form = {true, true};   \
            __VA_ARGS__;                             \
        } else if (is_tall) {                        \
            const square_form form = {true, false};  \
            __VA_ARGS__;                             \
        } else if (is_wide) {                        \
            const square_form form = {false, true};  \
            __VA_ARGS__;                             \
        } else {                                     \
            const square_form form = {false, false}; \
            __VA_ARGS__;                             \
        }                                            \
    } while (0)

INLINE void zero_square(square_form form)
{
    TILE_ZERO(0);
    if (form.wide)
        TILE_ZERO(1);
    if (form.tall)
        TILE_ZERO(2);
    if (form.tall && form.wide)
        TILE_ZERO(3);
}

INLINE void load_square(square_form form, const float *from, int64_t pitch)
{
    TILE_LOAD("tileloadd", 0, from, pitch);
    if (form.wide)
        TILE_LOAD("tileloadd", 1, from + AMX_SIDE, pitch);
    if (form.tall)
        TILE_LOAD("tileloadd", 2, from + AMX_SIDE * pitch, pitch);
    if (form.tall && form.wide)
        TILE_LOAD("tileloadd", 3, from + AMX_SIDE * pitch + AMX_SIDE, pitch);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the instructions write to it
INLINE void store_square(square_form form, float *to, int64_t pitch)
{
    TILE_STORE(0, to, pitch);
    if (form.wide)
        TILE_STORE(1, to + AMX_SIDE, pitch);
    if (form.tall)
        TILE_STORE(2, to + AMX_SIDE * pitch, pitch);
    if (form.tall && form.wide)
        TILE_STORE(3, to + AMX_SIDE * pitch + AMX_SIDE, pitch);
}

/* Two tiles of one operand, and the words from one of their rows to the next. */
typedef struct tile_pair {
    const float *first, *second;
    int64_t pitch;
} tile_pair;

/* One step, from that many words into each operand. The right one passes the first-level cache by. */
INLINE void multiply_tiles(square_form form, tile_pair left, int64_t left_at, tile_pair right, int64_t right_at)
{
    TILE_LOAD("tileloaddt1", 6, right.first + right_at, right.pitch);
    TILE_LOAD("tileloadd", 4, left.first + left_at, left.pitch);
    TILE_MULTIPLY(0, 4, 6);
    if (form.tall) {
        TILE_LOAD("tileloadd", 5, left.second + left_at, left.pitch);
        TILE_MULTIPLY(2, 5, 6);
    }
    if (!form.wide)
        return;
    TILE_LOAD("tileloaddt1", 7, right.second + right_at, right.pitch);
    TILE_MULTIPLY(1, 4, 7);
    if (form.tall)
        TILE_MULTIPLY(3, 5, 7);
}

/* Rounds up to SQUARE_SIDE sums. */
INLINE void store_rounded(uint16_t *to, floats low, floats high, int count)
{
    __m512i narrow;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(narrow) : "v"(low), "v"(high));
    _mm512_mask_storeu_epi16(to, (__mmask32)((UINT64_C(1) << count) - 1), narrow);
}

#endif
