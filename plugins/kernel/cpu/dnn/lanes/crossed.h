/* The loop of a whole int16 tile, by Winograd's inner product (1968). Of two steps, (a0 + b1) (a1 + b0) is a0 b0 + a1
 * b1, plus a0 a1 and b0 b1, which packing has summed for each row and column. That trades a multiplication for two
 * additions, which AMD's cores do on other units. In integers it is exact, and so changes no bit.
 *
 * The fourth vector is multiplied plainly, which keeps all units equally busy. The loop then needs all 32 registers and
 * all that the core can issue. Compilers spill, so it is assembly. */
#ifndef CPU_DNN_LANES_CROSSED_H
#define CPU_DNN_LANES_CROSSED_H

#include "prefetch.h"

enum { CROSSED_STEPS = 8 }; /* in a round of the loop */

/* The sums of row r are in registers 4 r to 4 r + 3, two vectors of b0 and b1 in 24 to 27, and a0 and a1 in 28 and 29.
 */
// clang-format off
#define EACH_ROW(code) \
    code(0, 0, 1, 2, 3) code(1, 4, 5, 6, 7) code(2, 8, 9, 10, 11) code(3, 12, 13, 14, 15) code(4, 16, 17, 18, 19) \
    code(5, 20, 21, 22, 23)
#define START_ROW(row, s0, s1, s2, s3)                        \
    "vbroadcastss 4*" #row "(%[a_starts]), %%zmm28\n"         \
    "vpaddd (%[b_starts]), %%zmm28, %%zmm" #s0 "\n"           \
    "vpaddd 64(%[b_starts]), %%zmm28, %%zmm" #s1 "\n"         \
    "vpaddd 128(%[b_starts]), %%zmm28, %%zmm" #s2 "\n"        \
    "vpxord %%zmm" #s3 ", %%zmm" #s3 ", %%zmm" #s3 "\n"
#define STORE_ROW(row, ...) ".irp sum," #__VA_ARGS__ "\n vmovups %%zmm\\sum, 64*\\sum(%[sums])\n .endr\n"
#define LOAD_RIGHT(half)                                      \
    "vmovups 512*\\pair+128*" #half "(%[b]), %%zmm24\n"       \
    "vmovups 512*\\pair+128*" #half "+256(%[b]), %%zmm25\n"   \
    "vmovups 512*\\pair+128*" #half "+64(%[b]), %%zmm26\n"    \
    "vmovups 512*\\pair+128*" #half "+320(%[b]), %%zmm27\n"
#define LOAD_LEFT(row) "vbroadcastss 8*\\pair" ROW_##row ", %%zmm28\n vbroadcastss 8*\\pair+4" ROW_##row ", %%zmm29\n"
#define ROW_0 "(%[first])"
#define ROW_1 "(%[first],%[stride])"
#define ROW_2 "(%[first],%[stride],2)"
#define ROW_3 "(%[fourth])"
#define ROW_4 "(%[fourth],%[stride])"
#define ROW_5 "(%[fourth],%[stride],2)"
#define CROSSED(sum, b0, b1)                           \
    "vpaddw %%zmm" #b1 ", %%zmm28, %%zmm30\n"          \
    "vpaddw %%zmm" #b0 ", %%zmm29, %%zmm31\n"          \
    "vpdpwssd %%zmm30, %%zmm31, %%zmm" #sum "\n"
#define STRAIGHT(sum, b0, b1)                          \
    "vpdpwssd %%zmm" #b0 ", %%zmm28, %%zmm" #sum "\n"  \
    "vpdpwssd %%zmm" #b1 ", %%zmm29, %%zmm" #sum "\n"
#define FIRST_HALF(row, s0, s1, s2, s3) LOAD_LEFT(row) CROSSED(s0, 24, 25) CROSSED(s1, 26, 27)
#define SECOND_HALF(row, s0, s1, s2, s3) LOAD_LEFT(row) CROSSED(s2, 24, 25) STRAIGHT(s3, 26, 27)
/* As the end of prefetch_burst, in two registers that are free by then. */
#define NEXT_BURST                                     \
    "mov %c[distance](%[cursor]), %[a_starts]\n"       \
    "lea (%[address],%[a_starts]), %[b_starts]\n"      \
    "sub %c[bytes](%[cursor]), %[b_starts]\n"          \
    "add %[run_end], %[a_starts]\n"                    \
    "cmp %[run_end], %[address]\n"                     \
    "cmovae %[b_starts], %[address]\n"                 \
    "cmovae %[a_starts], %[run_end]\n"                 \
    "cmp %c[last](%[cursor]), %[address]\n"            \
    "cmovae %c[last](%[cursor]), %[address]\n"

/* `a` lies by rows. Both start at the tile, and so do their corrections. There is at least one round. */
INLINE void multiply_crossed(floats sums[TILE_ROWS][4], panels a, panels b, int64_t rounds, prefetch_cursor *cursor)
{
    const float *fourth = a.data + 3 * a.row_stride;
    __asm__ volatile(
        EACH_ROW(START_ROW)
        "1:\n"
        ".irp pair,0,1,2,3\n"
        "prefetcht1 (%[address])\n"
        "add %c[step](%[cursor]), %[address]\n"
        LOAD_RIGHT(0) EACH_ROW(FIRST_HALF) LOAD_RIGHT(1) EACH_ROW(SECOND_HALF)
        ".endr\n"
        "add $32, %[first]\n"
        "add $32, %[fourth]\n"
        "add $2048, %[b]\n"
        NEXT_BURST
        "dec %[rounds]\n"
        "jnz 1b\n"
        EACH_ROW(STORE_ROW)
        : [first] "+&r"(a.data), [fourth] "+&r"(fourth), [b] "+&r"(b.data), [rounds] "+&r"(rounds),
          [a_starts] "+&r"(a.corrections), [b_starts] "+&r"(b.corrections), [address] "+&r"(cursor->address),
          [run_end] "+&r"(cursor->run_end)
        : [sums] "r"(sums), [stride] "r"(a.row_stride * (int64_t)sizeof(float)), [cursor] "r"(cursor),
          [step] "i"(offsetof(prefetch_cursor, step)), [distance] "i"(offsetof(prefetch_cursor, run_distance)),
          [bytes] "i"(offsetof(prefetch_cursor, run_bytes)), [last] "i"(offsetof(prefetch_cursor, last))
        : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
          "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22",
          "xmm23", "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31");
}
// clang-format on

#endif
