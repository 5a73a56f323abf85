/* A sum of matrix products, or a convolution as an implicit product, with a row program as its epilogue. For Hopper.
 *
 * A block stays on its multiprocessor and takes one tile after another. Its warp groups are specialised:
 *   - one thread of the first keeps a ring of stages filled, through the copy engine;
 *   - the next two each multiply half of the tile's rows, and put the rounded result in shared memory;
 *   - the rest run the epilogue from there, while the tensor cores are already on the next tile. */
#include "hopper.cuh"
#include "rows.cuh"

namespace product
{

RECIPE(product_recipe);

constexpr int MULTIPLIERS = 2, FIRST_EPILOGUE_THREAD = (1 + MULTIPLIERS) * GROUP_THREADS;
constexpr int LOADER_REGISTERS = 40, MOST_SUMS = 128;

struct shared_layout {
    char *stages, *result;
    uint64_t *filled, *emptied, *result_filled, *result_emptied;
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
    const int width = least(job.band, job.column_tiles - first);
    return {within / width * recipe.tile_rows, (first + within % width) * recipe.tile_columns};
}

#define EACH_TILE(tile) ROLLED (int tile = blockIdx.x; tile < job.row_tiles * job.column_tiles; tile += gridDim.x)

DEVICE int taps_of(const window_axis &axis)
{
    return recipe.convolves ? axis.taps : 1;
}

DEVICE void load_right(const product_job &job, int term, char *to, int depth, int tap, int column, uint64_t *barrier)
{
    if (!recipe.terms[term].depth_major) {
        copy_box(to, job.right[term], depth, tap, column, 0, barrier);
        return;
    }
    UNROLLED (int done = 0; done < recipe.tile_columns; done += TILE_DEPTH)
        copy_box(to + done * LINE_BYTES, job.right[term], column + done, tap, depth, 0, barrier);
}

DEVICE void load_tiles(const product_job &job, const shared_layout &shared)
{
    const int taps = taps_of(job.height) * taps_of(job.width);
    ring_place ring = {0, 0};
    EACH_TILE(tile)
    {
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
                        uint64_t *barrier = &shared.filled[ring.stage];
                        barrier_wait(&shared.emptied[ring.stage], ring.lap ^ 1);
                        barrier_expect(barrier, stage_bytes());
                        if (recipe.convolves)
                            copy_pixels(left, job.left[term], depth, x, y, sample, tap_x * job.width.dilation,
                                        tap_y * job.height.dilation, barrier);
                        else
                            copy_box(left, job.left[term], depth, at.row, 0, 0, barrier);
                        load_right(job, term, left + recipe.tile_rows * LINE_BYTES, depth,
                                   job.flips ? taps - 1 - tap : tap, at.column, barrier);
                        advance(ring, recipe.stages);
                    }
    }
}

/* A group's rows are one or two bands of GROUP_ROWS. */
DEVICE int bands()
{
    return recipe.tile_rows / MULTIPLIERS / GROUP_ROWS;
}

DEVICE void start_from_bias(const product_job &job, int first_column, float *sums)
{
    UNROLLED (int j = 0; j < recipe.tile_columns / 8; j++) {
        const int column = least(first_column + 8 * j, job.rows.columns - 8) + threadIdx.x % 4 * 2;
        const float2 pair = *reinterpret_cast<const float2 *>(job.bias + column);
        UNROLLED (int band = 0; band < bands(); band++)
            UNROLLED (int i = 0; i < 4; i++)
                sums[band * recipe.tile_columns / 2 + 4 * j + i] = i % 2 ? pair.y : pair.x;
    }
}

DEVICE void put_result(char *result, int first_row, const float *sums)
{
    const int lane = threadIdx.x % WARP, row = first_row + threadIdx.x % GROUP_THREADS / WARP * 16 + lane % 16;
    UNROLLED (int band = 0; band < bands(); band++)
        UNROLLED (int j = 0; j < recipe.tile_columns / 8; j += 2) {
            const float *eight = sums + band * recipe.tile_columns / 2 + 4 * j;
            uint32_t words[4];
            UNROLLED (int i = 0; i < 4; i++)
                words[i] = narrow(eight[2 * i], eight[2 * i + 1], recipe.dtype);
            store_matrices(result + swizzled(row + band * GROUP_ROWS, j + lane / 16, 2 * recipe.tile_columns), words);
        }
}

/* While one group waits for its products, those of the other keep the tensor cores busy. */
DEVICE void multiply_tiles(const product_job &job, const shared_layout &shared, int group)
{
    const int first_row = group * bands() * GROUP_ROWS, count = bands() * recipe.tile_columns / 2;
    float sums[MOST_SUMS] = {};
    ring_place ring = {0, 0};
    int lap = 0;
    EACH_TILE(tile)
    {
        if (recipe.has_bias)
            start_from_bias(job, place_of(job, tile).column, sums);
        UNROLLED (int term = 0; term < recipe.term_count; term++) {
            const term_recipe kind = recipe.terms[term];
            ROLLED (int turn = 0; turn < job.depth_tiles[term] * taps_of(job.height) * taps_of(job.width); turn++) {
                const char *left = shared.stages + ring.stage * stage_bytes(),
                           *right = left + recipe.tile_rows * LINE_BYTES;
                barrier_wait(&shared.filled[ring.stage], ring.lap);
                pin_sums(sums, count);
                start_products();
                UNROLLED (int slice = 0; slice < kind.slices; slice++)
                    UNROLLED (int band = 0; band < bands(); band++)
                        multiply_async(recipe.tile_columns, recipe.dtype, sums + band * recipe.tile_columns / 2,
                                       describe_tile(left + (first_row + band * GROUP_ROWS) * LINE_BYTES, slice, false),
                                       describe_tile(right, slice, kind.depth_major), kind.depth_major,
                                       recipe.has_bias || term > 0 || slice > 0 || turn > 0);
                finish_products();
                pin_sums(sums, count);
                warp_arrive(&shared.emptied[ring.stage]);
                advance(ring, recipe.stages);
            }
        }
        barrier_wait(shared.result_emptied, lap ^= 1);
        put_result(shared.result, first_row, sums);
        warp_arrive(shared.result_filled);
    }
}

/* With sums, the host has seen to it that a block keeps to one tile of columns. */
DEVICE void run_epilogues(const product_job &job, const shared_layout &shared)
{
    const row_program &program = recipe.program;
    const int thread = threadIdx.x - FIRST_EPILOGUE_THREAD, threads = recipe.block.threads - FIRST_EPILOGUE_THREAD;
    const int across = recipe.tile_columns / PACK, down = threads / (across == 24 ? 32 : across);
    const int piece = thread % across, own_row = thread / across;
    column_sums totals = {};
    int lap = 0;
    EACH_TILE(tile)
    {
        const tile_place at = place_of(job, tile);
        const column_state state = start_column(program, job.rows, at.column + piece * PACK);
        ROLLED (int first = own_row; first < (own_row < down ? recipe.tile_rows : 0); first += recipe.at_once * down) {
            row_operands operands[MOST_AT_ONCE];
            UNROLLED (int r = 0; r < recipe.at_once; r++)
                fetch_row(program, job.rows, state, at.row + first + r * down, operands[r]);
            barrier_wait(shared.result_filled, lap);
            UNROLLED (int r = 0; r < recipe.at_once; r++) {
                const int row = first + r * down;
                read_words(operands[r].inputs[0].words, shared.result + swizzled(row, piece, 2 * recipe.tile_columns));
                run_rows(program, job.rows, state, operands + r, 1, at.row + row, 0, r == 0, totals, [](float *) {});
            }
        }
        barrier_wait(shared.result_filled, lap);
        warp_arrive(shared.result_emptied);
        lap ^= 1;
    }
    leave_sums(program, job.rows, totals, place_of(job, blockIdx.x).column, blockIdx.x / job.column_tiles, thread,
               threads, across, down, reinterpret_cast<double *>(shared.result), [&] { named_barrier(1, threads); });
}

COMPILED_KERNEL(product_job)
{
    const shared_layout shared = lay_out_shared();
    if (threadIdx.x == 0) {
        UNROLLED (int stage = 0; stage < recipe.stages; stage++) {
            barrier_init(&shared.filled[stage], 1);
            barrier_init(&shared.emptied[stage], MULTIPLIERS * GROUP_THREADS / WARP);
        }
        barrier_init(shared.result_filled, MULTIPLIERS * GROUP_THREADS / WARP);
        barrier_init(shared.result_emptied, (recipe.block.threads - FIRST_EPILOGUE_THREAD) / WARP);
        publish_barriers();
    }
    __syncthreads();
    const int group = warp_group();
    if (group == 0) {
        shed_registers(LOADER_REGISTERS);
        if (threadIdx.x == 0)
            load_tiles(job, shared);
    } else if (group <= MULTIPLIERS) {
        claim_registers(recipe.multiplier_registers);
        multiply_tiles(job, shared, group - 1);
    } else {
        claim_registers(recipe.epilogue_registers);
        run_epilogues(job, shared);
    }
}

} // namespace product
