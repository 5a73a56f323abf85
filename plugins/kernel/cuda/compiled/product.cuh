/* A sum of GEMMs, or a convolution as an implicit GEMM, with a row program as its epilogue. For Hopper.
 *
 * It is a persistent kernel: a block stays on its multiprocessor and takes one tile after another. Its warps are
 * specialised:
 * - two consumer warpgroups each multiply half of the tile's rows, and put the rounded result in shared memory;
 * - the next warps run the epilogue from there, while the tensor cores are already on the next tile;
 * - the last warp, the producer, keeps a pipeline of stages full through the TMA.
 * With the last tile there is nothing left to multiply, so the consumers help with its epilogue. */
#include "hopper.cuh"
#include "rows.cuh"

namespace product
{

RECIPE(product_recipe);

constexpr int CONSUMERS = 2, CONSUMER_THREADS = CONSUMERS * WARPGROUP_THREADS, MOST_SUMS = 128;

struct shared_layout {
    char *stages, *result;
    uint64_t *full, *empty, *result_full, *result_empty;
};

DEVICE int stage_bytes()
{
    return (recipe.tile_rows + recipe.tile_columns) * LINE_BYTES;
}

DEVICE shared_layout lay_out_shared()
{
    char *stages = shared_memory<char>(), *result = stages + recipe.stages * stage_bytes();
    uint64_t *barriers = reinterpret_cast<uint64_t *>(result + 2 * recipe.tile_rows * recipe.tile_columns);
    return {stages, result, barriers + 2, barriers + 2 + recipe.stages, barriers, barriers + 1};
}

struct tile_place {
    int row, column;
};

DEVICE tile_place place_of(const product_job &job, int tile)
{
    const int band_tiles = job.band * job.row_tiles, first = tile / band_tiles * job.band, within = tile % band_tiles;
    const int width = min_of(job.band, job.column_tiles - first);
    return {within / width * recipe.tile_rows, (first + within % width) * recipe.tile_columns};
}

DEVICE int tile_count(const product_job &job)
{
    return job.row_tiles * job.column_tiles;
}

DEVICE int taps_of(const window_axis &axis)
{
    return recipe.convolves ? axis.taps : 1;
}

DEVICE void load_right(const product_job &job, int term, char *to, int depth, int tap, int column, uint64_t *barrier)
{
    const bool depth_major = recipe.terms[term].depth_major;
    UNROLLED (int done = 0; done < (depth_major ? recipe.tile_columns : 1); done += TILE_DEPTH)
        tma_load_tile(to + done * LINE_BYTES, job.right[term], depth_major ? column + done : depth, tap,
                      depth_major ? depth : column, 0, barrier);
}

DEVICE void load_tiles(const product_job &job, const shared_layout &shared)
{
    const int taps = taps_of(job.height) * taps_of(job.width);
    pipeline_state ring = {0, 0};
    ROLLED (int tile = blockIdx.x; tile < tile_count(job); tile += gridDim.x) {
        const tile_place at = place_of(job, tile);
        const int line = recipe.convolves ? at.row / job.width.results : 0,
                  sample = recipe.convolves ? line / job.height.results : 0;
        const int x = job.width.corner + (at.row - line * job.width.results) * job.width.stride;
        const int y = job.height.corner + (line - sample * job.height.results) * job.height.stride;
        UNROLLED (int term = 0; term < recipe.term_count; term++)
            ROLLED (int tap_y = 0, tap = 0; tap_y < taps_of(job.height); tap_y++)
                ROLLED (int tap_x = 0; tap_x < taps_of(job.width); tap_x++, tap++)
                    ROLLED (int depth = 0; depth < job.depth_tiles[term] * TILE_DEPTH; depth += TILE_DEPTH) {
                        char *left = shared.stages + ring.stage * stage_bytes();
                        uint64_t *barrier = &shared.full[ring.stage];
                        mbarrier_wait(&shared.empty[ring.stage], ring.phase ^ 1);
                        mbarrier_arrive_expect_tx(barrier, (recipe.tile_rows + recipe.tile_columns) * 2 *
                                                               recipe.terms[term].depth);
                        if (recipe.convolves)
                            tma_load_im2col(left, job.left[term], depth, x, y, sample, tap_x * job.width.dilation,
                                            tap_y * job.height.dilation, barrier);
                        else
                            tma_load_tile(left, job.left[term], depth, at.row, 0, 0, barrier);
                        load_right(job, term, left + recipe.tile_rows * LINE_BYTES, depth,
                                   job.flips ? taps - 1 - tap : tap, at.column, barrier);
                        advance(ring, recipe.stages);
                    }
    }
}

/* A group's rows are one or two bands of WARPGROUP_ROWS. */
DEVICE int bands()
{
    return recipe.tile_rows / CONSUMERS / WARPGROUP_ROWS;
}

DEVICE void start_from_bias(const product_job &job, int first_column, float *sums)
{
    UNROLLED (int j = 0; j < recipe.tile_columns / 8; j++) {
        const int column = min_of(first_column + 8 * j, job.rows.columns - 8) + threadIdx.x % 4 * 2;
        const float2 pair = *reinterpret_cast<const float2 *>(job.bias + column);
        UNROLLED (int band = 0; band < bands(); band++)
            UNROLLED (int i = 0; i < 4; i++)
                sums[band * recipe.tile_columns / 2 + 4 * j + i] = i % 2 ? pair.y : pair.x;
    }
}

DEVICE void put_result(char *result, int first_row, const float *sums)
{
    const int lane = threadIdx.x % WARP, row = first_row + threadIdx.x % WARPGROUP_THREADS / WARP * 16 + lane % 16;
    UNROLLED (int band = 0; band < bands(); band++)
        UNROLLED (int j = 0; j < recipe.tile_columns / 8; j += 2) {
            const float *eight = sums + band * recipe.tile_columns / 2 + 4 * j;
            uint32_t words[4];
            UNROLLED (int i = 0; i < 4; i++)
                words[i] = narrow(eight[2 * i], eight[2 * i + 1], recipe.dtype);
            stmatrix(result + swizzled(row + band * WARPGROUP_ROWS, j + lane / 16, 2 * recipe.tile_columns), words);
        }
}

/* While one group waits for its products, those of the other keep the tensor cores busy. */
DEVICE void multiply_tiles(const product_job &job, const shared_layout &shared, int group)
{
    const int first_row = group * bands() * WARPGROUP_ROWS, count = bands() * recipe.tile_columns / 2;
    float sums[MOST_SUMS] = {};
    pipeline_state ring = {0, 0};
    int phase = 0;
    ROLLED (int tile = blockIdx.x; tile < tile_count(job); tile += gridDim.x) {
        if (recipe.has_bias)
            start_from_bias(job, place_of(job, tile).column, sums);
        UNROLLED (int term = 0; term < recipe.term_count; term++) {
            const term_recipe kind = recipe.terms[term];
            const int line_bytes = 2 * kind.depth;
            ROLLED (int turn = 0; turn < job.depth_tiles[term] * taps_of(job.height) * taps_of(job.width); turn++) {
                const char *left = shared.stages + ring.stage * stage_bytes(),
                           *right = left + recipe.tile_rows * LINE_BYTES;
                mbarrier_wait(&shared.full[ring.stage], ring.phase);
                fence_accumulators(sums, count);
                wgmma_fence();
                UNROLLED (int slice = 0; slice < kind.slices; slice++)
                    UNROLLED (int band = 0; band < bands(); band++)
                        wgmma_async(recipe.tile_columns, recipe.dtype, sums + band * recipe.tile_columns / 2,
                                    wgmma_descriptor(left + (first_row + band * WARPGROUP_ROWS) * line_bytes, slice,
                                                     false, line_bytes),
                                    wgmma_descriptor(right, slice, kind.depth_major,
                                                     kind.depth_major ? LINE_BYTES : line_bytes),
                                    kind.depth_major, recipe.has_bias || term > 0 || slice > 0 || turn > 0);
                wgmma_commit_and_wait();
                fence_accumulators(sums, count);
                warp_arrive(&shared.empty[ring.stage]);
                advance(ring, recipe.stages);
            }
        }
        mbarrier_wait(shared.result_empty, phase ^= 1);
        put_result(shared.result, first_row, sums);
        warp_arrive(shared.result_full);
    }
}

/* Threads lie in rows of `across`, those of the epilogue's warps first. With sums, the host has seen to it that a block
 * keeps to one tile of columns. */
DEVICE void run_epilogues(const product_job &job, const shared_layout &shared, bool helps)
{
    const row_program &program = recipe.program;
    const int across = recipe.tile_columns / PACK, threads = recipe.block.threads - WARP;
    const int own_rows = (threads - CONSUMER_THREADS) / across, all_rows = own_rows + CONSUMER_THREADS / across;
    const int thread = helps ? threadIdx.x : threadIdx.x - CONSUMER_THREADS, piece = thread % across;
    const int first_row = thread / across + (helps ? own_rows : 0);
    const bool active = first_row < (helps ? all_rows : own_rows);
    const int last_turn = (tile_count(job) - 1 - (int)blockIdx.x) / (int)gridDim.x;
    column_sums totals = {};
    column_state state = start_column(program, job.rows, place_of(job, (int)blockIdx.x).column + piece * PACK);
    ROLLED (int turn = helps ? last_turn : 0; turn <= last_turn; turn++) {
        const tile_place at = place_of(job, (int)blockIdx.x + turn * (int)gridDim.x);
        if (program.sum_count == 0)
            state = start_column(program, job.rows, at.column + piece * PACK);
        const int down = turn == last_turn ? all_rows : own_rows,
                  end = active ? min_of(recipe.tile_rows, job.rows.rows - at.row) : 0;
        ROLLED (int first = first_row; first < end; first += recipe.at_once * down) {
            row_operands operands[MOST_AT_ONCE];
            UNROLLED (int r = 0; r < recipe.at_once; r++)
                fetch_row(program, job.rows, state, at.row + min_of(first + r * down, end - 1), operands[r]);
            mbarrier_wait(shared.result_full, turn % 2);
            UNROLLED (int r = 0; r < recipe.at_once; r++)
                UNROLLED (int half = 0; half < (program.steps->operation == ROW_ROTATE ? 2 : 1); half++)
                    read_words(operands[r].inputs[0].words + half * PACK / 2,
                               shared.result + swizzled(min_of(first + r * down, end - 1),
                                                        piece ^ half * job.rows.angle_columns / PACK,
                                                        2 * recipe.tile_columns));
            for_each_index(AS_CONSTANT(recipe.at_once), [&](auto r) {
                if (first + r * down < end)
                    run_rows<recipe>(job.rows, state, operands + r, 1, at.row + first + r * down, 0, r == 0, totals,
                                     [](float *) {});
            });
        }
        mbarrier_wait(shared.result_full, turn % 2);
        if (!helps)
            warp_arrive(shared.result_empty);
    }
    write_partial_sums(program, job.rows, totals, place_of(job, (int)blockIdx.x).column,
                       (int)blockIdx.x / job.column_tiles, active ? first_row * across + piece : -1, threads, across,
                       all_rows, reinterpret_cast<double *>(shared.stages), [&] { named_barrier(1, threads); });
}

COMPILED_KERNEL(product_job)
{
    const shared_layout shared = lay_out_shared();
    const int warp = warp_id(), warps = recipe.block.threads / WARP, consumer_warps = CONSUMER_THREADS / WARP;
    if (threadIdx.x == 0) {
        UNROLLED (int stage = 0; stage < recipe.stages; stage++) {
            mbarrier_init(&shared.full[stage], 1);
            mbarrier_init(&shared.empty[stage], consumer_warps);
        }
        mbarrier_init(shared.result_full, consumer_warps);
        mbarrier_init(shared.result_empty, warps - consumer_warps - 1);
        fence_mbarrier_init();
    }
    __syncthreads();
    if (warp < consumer_warps)
        multiply_tiles(job, shared, warp / (WARPGROUP_THREADS / WARP));
    if (warp < warps - 1)
        run_epilogues(job, shared, warp < consumer_warps);
    else if (elect_one())
        load_tiles(job, shared);
}

} // namespace product
