/* The PTX of compute capability 9.0a: barriers in shared memory (mbarrier), the tensor memory accelerator (TMA), and
 * products by a warpgroup of four warps (wgmma). The emulation in tests/cuda defines the same functions. */
#ifndef CUDA_COMPILED_HOPPER_CUH
#define CUDA_COMPILED_HOPPER_CUH

#include "device/threads.cuh"
#include "recipes.h"

/* The 128-byte swizzle: a tile in shared memory is lines of that length, and piece p of line l lies at p ^ l % 8. */
DEVICE int swizzled(int line, int piece, int line_bytes = LINE_BYTES)
{
    return line * line_bytes + (piece ^ line % 8) * 16;
}

/* A matrix descriptor. A line holds the depth of one row or column; or, with `depth_major`, 64 columns at one depth,
 * and the next 64 follow a whole tile later. `slice` counts 16s of the depth. */
DEVICE uint64_t wgmma_descriptor(const char *tile, int slice, bool depth_major, int line_bytes = LINE_BYTES)
{
    constexpr uint32_t WHOLE_TILE = TILE_DEPTH * LINE_BYTES / 16;
    const uint64_t eight_lines = 8 * (uint64_t)line_bytes / 16, swizzle = line_bytes == LINE_BYTES ? 1
                                                                          : line_bytes == 64       ? 2
                                                                                                   : 3;
    const uint32_t start = shared_address(tile) / 16 + slice * (depth_major ? LINE_BYTES : 2);
    return swizzle << 62 | eight_lines << 32 | ((depth_major ? WHOLE_TILE : 1) << 16 | start);
}

/* The place in a pipeline's ring of stages, and the parity of its barrier's phase. */
struct pipeline_state {
    int stage, phase;
};

DEVICE void advance(pipeline_state &place, int stages)
{
    const bool wraps = place.stage == stages - 1;
    place = {wraps ? 0 : place.stage + 1, place.phase ^ wraps};
}

#ifdef __CUDACC__

/* The same in all lanes, and known to the compiler to be so. */
DEVICE int warp_id()
{
    return __shfl_sync(0xFFFFFFFFU, threadIdx.x / WARP, 0);
}

/* True in one lane of a whole warp. */
DEVICE bool elect_one()
{
    uint32_t elected;
    asm volatile("{ .reg .pred own; elect.sync _|own, 0xFFFFFFFF; selp.u32 %0, 1, 0, own; }" : "=r"(elected));
    return elected;
}

DEVICE void named_barrier(int name, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/* ---- A barrier's phase ends when it has had its arrivals and all the bytes that it expects ---- */

DEVICE void mbarrier_init(uint64_t *barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

/* Lets the TMA see the barriers that this thread has set up. */
DEVICE void fence_mbarrier_init()
{
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void mbarrier_arrive(uint64_t *barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/* Also counts as an arrival. */
DEVICE void mbarrier_arrive_expect_tx(uint64_t *barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

/* For the end of the phase with that parity. The one before the first counts as ended. A thread may
 * sleep for up to so many nanoseconds, which saves power. */
DEVICE void mbarrier_wait(uint64_t *barrier, int parity)
{
    asm volatile("{ .reg .pred ended;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1, 1000000;\n"
                 "@!ended bra again; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* ---- Copies to shared memory. What lies outside a tensor is zeros. ---- */

DEVICE void tma_load_bytes(void *to, const void *from, int bytes, uint64_t *barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

/* The coordinates start with the innermost. */
DEVICE void tma_load_tile(void *to, const tensor_map &map, int x, int y, int z, int w, uint64_t *barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

/* One tap of the windows from (x, y) of a sample on: im2col. */
DEVICE void tma_load_im2col(void *to, const tensor_map &map, int channel, int x, int y, int sample, int tap_x,
                            int tap_y, uint64_t *barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(sample),
                 "h"((uint16_t)tap_x), "h"((uint16_t)tap_y)
                 : "memory");
}

/* The reverse of ldmatrix. */
DEVICE void stmatrix(void *row, const uint32_t *words)
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

/* ---- sums[64, columns] (+)= left[64, 16] right[16, columns]. Warp w has rows from 16 w on, laid out as in
 * mma_sync, four sums for every 8 columns. They run between wgmma_fence and wgmma_commit_and_wait. ---- */

/* Keeps the compiler from moving the sums' other uses across this point. */
DEVICE void fence_accumulators(float *sums, int count)
{
    UNROLLED (int i = 0; i < count; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

DEVICE void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit_and_wait()
{
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// clang-format off
#define TEN(t) ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9"
#define UP_TO_30 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" TEN(1) TEN(2)
#define UP_TO_60 UP_TO_30 TEN(3) TEN(4) TEN(5)
#define UP_TO_90 UP_TO_60 TEN(6) TEN(7) TEN(8)
#define NAMES_64 UP_TO_30 ", %30, %31"
#define NAMES_128 UP_TO_60 ", %60, %61, %62, %63"
#define NAMES_192 UP_TO_90 ", %90, %91, %92, %93, %94, %95"
#define NAMES_256 UP_TO_90 TEN(9) TEN(10) TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define MANY(i) FOUR(i), FOUR((i) + 4), FOUR((i) + 8), FOUR((i) + 12), FOUR((i) + 16), FOUR((i) + 20), FOUR((i) + 24), FOUR((i) + 28)
#define SUMS_64 MANY(0)
#define SUMS_128 SUMS_64, MANY(32)
#define SUMS_192 SUMS_128, MANY(64)
#define SUMS_256 SUMS_192, MANY(96)

#define WGMMA_OF(type, n, adds, operands, modes, ...)                                                      \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;\n"                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NAMES_##n "}, "      \
                 operands ", adds, 1, 1, " modes "; }" : SUMS_##n : __VA_ARGS__)
#define WGMMA(n, ...)                                                                                      \
    if constexpr (COLUMNS == n && DTYPE == SNUG_BF16) WGMMA_OF("bf16", n, __VA_ARGS__);                    \
    if constexpr (COLUMNS == n && DTYPE == SNUG_F16) WGMMA_OF("f16", n, __VA_ARGS__)

template <int COLUMNS, int DTYPE, int DEPTH_MAJOR>
DEVICE void wgmma_as(float *sums, uint64_t left, uint64_t right, int adds)
{
    WGMMA(64, "%34", "%32, %33", "0, %35", "l"(left), "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
    WGMMA(128, "%66", "%64, %65", "0, %67", "l"(left), "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
    WGMMA(192, "%98", "%96, %97", "0, %99", "l"(left), "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
    WGMMA(256, "%130", "%128, %129", "0, %131", "l"(left), "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
}

template <int COLUMNS, int DTYPE, int DEPTH_MAJOR>
DEVICE void wgmma_as(float *sums, const uint32_t *left, uint64_t right, int adds)
{
#define WORDS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3])
    WGMMA(64, "%37", "{%32, %33, %34, %35}, %36", "%38", WORDS, "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
    WGMMA(128, "%69", "{%64, %65, %66, %67}, %68", "%70", WORDS, "l"(right), "r"(adds), "n"(DEPTH_MAJOR));
}
// clang-format on

/* `columns` and `dtype` must be constant. `left` is a tile's description, or four words in registers. */
#define wgmma_async(columns, dtype, sums, left, right, depth_major, adds) \
    ((depth_major) ? wgmma_as<columns, dtype, 1>(sums, left, right, adds) \
                   : wgmma_as<columns, dtype, 0>(sums, left, right, adds))

#endif

/* One lane speaks for its warp, once all have come. */
DEVICE void warp_arrive(uint64_t *barrier)
{
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        mbarrier_arrive(barrier);
}

#endif
