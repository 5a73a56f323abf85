/* The forward pass, with an online softmax. */
#include "attention.h"

#include <math.h>

typedef struct packed_block {
    panels keys, values;
} packed_block;

/* Turns the tile's products into weights, and rescales what its queries have summed so far. */
static void weigh_scores(const head *task, score_tile at, matrix sums, bool adding)
{
    const score_strip strip = scores_at(task, at);
    task->rows->online_softmax(&strip, task->row_values);
    if (adding)
        task->rows->scale_lines(sums.data, sums.row_stride, task->row_values, at.queries, task->plan->width);
}

static void attend_to_tile(const head *task, score_tile at, packed_block block, matrix sums, bool adding)
{
    const attention_plan *plan = task->plan;
    const matrix q = matrix_at(task->at[Q], at.query, 0), probabilities = float_matrix(task->scores, plan->score_pitch);
    multiply_tile(task, plan->narrow, input_product(task, task->scores, q, block.keys, at, plan->depth), at, Q, K);
    weigh_scores(task, at, sums, adding);
    const gemm_extent size = {at.queries, plan->width, at.keys};
    multiply_tile(task, probability_kernels(task),
                  weighted_product(task, sums, adding, probabilities, block.values, size), at, V, Y);
    if (plan->narrow->uses_amx) {
        plan->narrow->keep_remainder(task->scores, plan->score_pitch, at.queries, at.keys);
        const block_gemm rest = weighted_product(task, sums, true, probabilities, block.values, size);
        plan->narrow->multiply(&rest);
    }
}

/* The same for so few queries that packing the block would cost more than multiplying by it, as in decoding. */
static void attend_unpacked(const head *task, score_tile at, matrix sums, bool adding)
{
    const attention_plan *plan = task->plan;
    const matrix keys = matrix_transposed(matrix_at(task->at[K], at.key, 0));
    task->kernels->copy(float_matrix(task->packed_left, plan->depth), matrix_at(task->at[Q], at.query, 0), at.queries,
                        plan->depth);
    task->kernels->zero(task->scores, plan->score_pitch, at.queries, at.keys);
    for (int64_t row = 0; row < at.queries; row++)
        task->kernels->gemv(task->scores + row * plan->score_pitch, task->packed_left + row * plan->depth, keys,
                            plan->depth, at.keys);
    weigh_scores(task, at, sums, adding);
    if (!adding)
        task->kernels->zero(sums.data, sums.row_stride, at.queries, plan->width);
    for (int64_t row = 0; row < at.queries; row++)
        task->kernels->gemv(matrix_at(sums, row, 0).data, task->scores + row * plan->score_pitch,
                            matrix_at(task->at[V], at.key, 0), at.keys, plan->width);
}

static matrix sums_of(const head *task, index_range own, int64_t strip)
{
    const query_strip *strips = task->cuts->strips;
    return matrix_at(float_matrix(task->sums, task->plan->width_pitch), strips[strip].query - strips[own.first].query,
                     0);
}

/* Leaves out the last keys if the mask hides them from all of the tile's queries, as it does a cache's free places. */
static int64_t visible_keys(const head *task, score_tile at)
{
    if (!task->mask.dtype || task->plan->copies_mask)
        return at.keys;
    int64_t end = 0;
    for (int64_t row = task->mask.row_stride ? at.queries - 1 : 0; row >= 0 && end < at.keys; row--) {
        const float *mask = matrix_at(task->mask, at.query + row, at.key).data;
        if (task->rows->max(mask + end, at.keys - end) == -INFINITY)
            continue;
        for (end = at.keys; mask[end - 1] == -INFINITY;)
            end--;
    }
    return end;
}

static void attend_to_block(const head *task, index_range own, key_block block)
{
    packed_block packed = {0};
    for (int64_t i = own.first; i < own.end; i++) {
        score_tile at = tile_of(task->cuts, &task->cuts->strips[i], block);
        at.keys = visible_keys(task, at);
        if (at.keys == 0)
            continue;
        if (!packed.keys.data && !task->plan->unpacked) {
            packed.keys = pack_block(task, task->packed_keys, K, block, true);
            packed.values = pack_block(task, task->packed_values, V, block, false);
        }
        if (task->plan->unpacked)
            attend_unpacked(task, at, sums_of(task, own, i), task->met[i]);
        else
            attend_to_tile(task, at, packed, sums_of(task, own, i), task->met[i]);
        task->met[i] = true;
    }
}

static void store_strip(const head *task, const query_strip *strip, matrix sums, bool met)
{
    const attention_plan *plan = task->plan;
    if (!met)
        task->kernels->zero(sums.data, sums.row_stride, strip->queries, plan->width);
    for (int64_t row = 0; row < strip->queries; row++) {
        const float total = task->stats[2 * (strip->query + row) + 1];
        task->row_values[row] = total == 0 ? 1 : 1 / total;
    }
    task->rows->scale_lines(sums.data, sums.row_stride, task->row_values, strip->queries, plan->width);
    plan->narrow->copy(matrix_at(task->at[Y], strip->query, 0), sums, strip->queries, plan->width);
}

void attend(void *job, int64_t number, int32_t thread)
{
    const attention_plan *plan = ((const attention_job *)job)->launch->prepared;
    const head task = open_head(job, number / plan->pieces, number, thread);
    const query_strip *strips = task.cuts->strips;
    /* Under `causal` the last piece has most work, so it starts first. */
    const index_range own = strips_of_piece(task.cuts, plan->pieces - 1 - number % plan->pieces);
    for (int64_t i = own.first; i < own.end; i++) {
        for (int64_t query = strips[i].query; query < strips[i].query + strips[i].queries; query++) {
            task.stats[2 * query] = -INFINITY;
            task.stats[2 * query + 1] = 0;
        }
    }
    for (int64_t i = 0; i < task.cuts->block_count; i++)
        attend_to_block(&task, own, task.cuts->blocks[i]);
    for (int64_t i = own.first; i < own.end; i++)
        store_strip(&task, &strips[i], sums_of(&task, own, i), task.met[i]);
}
