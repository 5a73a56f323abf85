/* A row program as a kernel of its own. It starts from the last rows, which the kernel before it has most likely left
 * in the cache, and ends where a product after it starts. */
#include "rows.cuh"

namespace sweep
{

RECIPE(sweep_recipe);

/* Where there are means, whole warps lie side by side across a whole row. Two halves of `scratch` take turns, so that
 * one barrier is enough. */
DEVICE void find_means(const row_job &job, float *parts, int &turn)
{
    const int warps = recipe.block.threads / WARP, row_warps = recipe.across / WARP, warp = threadIdx.x / WARP;
    float *scratch = shared_memory<float>() + (turn ^= 1) * warps * recipe.at_once;
    UNROLLED (int r = 0; r < recipe.at_once; r++) {
        UNROLLED (int apart = WARP / 2; apart > 0; apart /= 2)
            parts[r] += __shfl_xor_sync(0xFFFFFFFFU, parts[r], apart);
        if (row_warps > 1 && threadIdx.x % WARP == 0)
            scratch[r * warps + warp] = parts[r];
    }
    if (row_warps > 1)
        __syncthreads();
    UNROLLED (int r = 0; r < recipe.at_once; r++) {
        float sum = row_warps > 1 ? 0 : parts[r];
        UNROLLED (int k = 0; k < (row_warps > 1 ? row_warps : 0); k++)
            sum += scratch[r * warps + warp / row_warps * row_warps + k];
        parts[r] = sum * (1 / (float)job.columns);
    }
}

COMPILED_KERNEL(sweep_job)
{
    const row_program &program = recipe.program;
    const int down = recipe.block.threads / recipe.across, batch_rows = down * recipe.at_once;
    const int first_column = blockIdx.x % job.tiles * recipe.across * PACK, part = blockIdx.x / job.tiles;
    const column_state state = start_column(program, job.rows, first_column + threadIdx.x % recipe.across * PACK);
    const int together = recipe.has_means ? recipe.at_once : 1;
    column_sums totals = {};
    int batch = (job.rows.rows - 1) / batch_rows - part * job.part_step, scratch_turn = 0;
    ROLLED (int turn = 0; turn < job.turns && batch >= 0; turn++, batch -= job.turn_step) {
        const int first_row = batch * batch_rows + threadIdx.x / recipe.across;
        row_operands operands[MOST_AT_ONCE];
        UNROLLED (int r = 0; r < recipe.at_once; r++)
            fetch_row(program, job.rows, state, first_row + r * down, operands[r]);
        for_each_index(AS_CONSTANT(recipe.has_means ? 1 : recipe.at_once), [&](auto r) {
            run_rows<recipe>(job.rows, state, operands + r, together, first_row + r * down, down, r == 0, totals,
                             [&](float *parts) { find_means(job.rows, parts, scratch_turn); });
        });
    }
    write_partial_sums(program, job.rows, totals, first_column, part, threadIdx.x, recipe.block.threads, recipe.across,
                       down, shared_memory<double>(), [] { __syncthreads(); });
}

} // namespace sweep
