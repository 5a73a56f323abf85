/* The backward pass. It recomputes the probabilities from the saved maximum and sum, and `delta` is each query's
 * dy . y.
 *
 * A task makes dq for a piece of the queries, and dk and dv for a piece of the keys, so no two write the same sums. A
 * tile whose queries and keys belong to different pieces is computed by both, each for its own side. */
#include "attention.h"

typedef struct packed_block {
    panels keys, plain_keys, values;
} packed_block;

/* Where a tile's gradients are summed. Those of another piece have no data. */
typedef struct tile_sums {
    matrix dq, dk, dv;
    bool adds_dq;
} tile_sums;

/* The scratch of the score gradients is still free. */
static void compute_delta(const head *task, score_tile at)
{
    const int64_t width = task->plan->width, pitch = task->plan->width_pitch;
    task->kernels->copy(float_matrix(task->score_grads, pitch), matrix_at(task->at[Y], at.query, 0), at.queries, width);
    task->rows->dot_lines(task->row_values + at.query, task->score_grads, task->strip_dy, pitch, at.queries, width);
}

/* A strip of q or dy as a right operand. Its scratch holds it widened, unless that is left to this. */
static panels right_strip(const head *task, int which, score_tile at)
{
    const attention_plan *plan = task->plan;
    float *scratch = which == Q ? task->strip_q : task->strip_dy;
    if (packs_probabilities(plan))
        return plan->narrow->pack_right(scratch, matrix_at(task->at[which], at.query, 0), at.queries,
                                        which == Q ? plan->depth : plan->width);
    return right_in_place(task->kernels, scratch, which == Q ? plan->depth_pitch : plan->width_pitch);
}

/* From the probabilities and the score gradients of one tile. */
static void add_gradients(const head *task, score_tile at, panels plain_keys, const tile_sums *to)
{
    const attention_plan *plan = task->plan;
    const block_kernels *kernels = probability_kernels(task);
    const matrix probabilities = float_matrix(task->scores, plan->score_pitch),
                 score_grads = float_matrix(task->score_grads, plan->score_pitch);
    const gemm_extent dv_size = {at.keys, plan->width, at.queries}, dk_size = {at.keys, plan->depth, at.queries};
    const gemm_extent dq_size = {at.queries, plan->depth, at.keys};
    const panels q = right_strip(task, Q, at), dy = right_strip(task, DY, at);
    for (int round = 0; round <= kernels->uses_amx; round++) {
        if (round > 0) {
            kernels->keep_remainder(task->scores, plan->score_pitch, at.queries, at.keys);
            kernels->keep_remainder(task->score_grads, plan->score_pitch, at.queries, at.keys);
        }
        if (to->dk.data) {
            multiply_tile(task, kernels,
                          weighted_product(task, to->dv, true, matrix_transposed(probabilities), dy, dv_size), at, V,
                          Y);
            multiply_tile(task, kernels,
                          weighted_product(task, to->dk, true, matrix_transposed(score_grads), q, dk_size), at, DY, DQ);
        }
        if (to->dq.data)
            multiply_tile(task, kernels,
                          weighted_product(task, to->dq, to->adds_dq || round > 0, score_grads, plain_keys, dq_size),
                          at, DK, DV);
    }
}

static void differentiate_tile(const head *task, score_tile at, const packed_block *block, const tile_sums *to)
{
    const attention_plan *plan = task->plan;
    const matrix q = matrix_at(task->at[Q], at.query, 0), dy = matrix_at(task->at[DY], at.query, 0);
    const matrix wide_q = float_matrix(task->strip_q, plan->depth_pitch),
                 wide_dy = float_matrix(task->strip_dy, plan->width_pitch);
    const bool pairs = plan->narrow != task->kernels;
    if (!packs_probabilities(plan))
        task->kernels->copy(wide_q, q, at.queries, plan->depth);
    if (!packs_probabilities(plan) || !to->adds_dq)
        task->kernels->copy(wide_dy, dy, at.queries, plan->width);
    if (!to->adds_dq)
        compute_delta(task, at);
    multiply_tile(task, plan->narrow,
                  input_product(task, task->scores, pairs ? q : wide_q, block->keys, at, plan->depth), at, Q, Q);
    multiply_tile(task, plan->narrow,
                  input_product(task, task->score_grads, pairs ? dy : wide_dy, block->values, at, plan->width), at, K,
                  K);
    const score_strip strip = scores_at(task, at);
    task->rows->softmax_backward(&strip, task->score_grads, task->row_values + at.query);
    add_gradients(task, at, block->plain_keys, to);
}

static matrix dq_of(const head *task, index_range own, int64_t strip)
{
    const query_strip *strips = task->cuts->strips;
    return matrix_at(float_matrix(task->sums, task->plan->depth_pitch), strips[strip].query - strips[own.first].query,
                     0);
}

/* A block of another piece meets only this one's strips. */
static void differentiate_block(const head *task, index_range own, key_block block, tile_sums to)
{
    const index_range strips = to.dk.data ? (index_range){0, task->cuts->strip_count} : own;
    packed_block packed = {0};
    for (int64_t i = strips.first; i < strips.end; i++) {
        const score_tile at = tile_of(task->cuts, &task->cuts->strips[i], block);
        if (at.keys == 0)
            continue;
        if (!packed.keys.data) {
            packed.keys = pack_block(task, task->packed_keys, K, block, true);
            packed.plain_keys = pack_block(task, task->packed_plain_keys, K, block, false);
            packed.values = pack_block(task, task->packed_values, V, block, true);
        }
        to.dq = in_range(own, i) ? dq_of(task, own, i) : (matrix){0};
        to.adds_dq = task->met[i];
        differentiate_tile(task, at, &packed, &to);
        task->met[i] = true;
    }
}

/* `member` is the head's place among those that share its keys. Their sums of dk and dv last from one to the next. */
static void differentiate_own_block(const head *task, index_range own, key_block block, int64_t held_at, int64_t member)
{
    const attention_plan *plan = task->plan;
    const int64_t row = plan->group > 1 ? held_at : 0;
    const tile_sums to = {.dk = matrix_at(float_matrix(task->dk, plan->depth_pitch), row, 0),
                          .dv = matrix_at(float_matrix(task->dv, plan->width_pitch), row, 0)};
    if (member == 0) {
        task->kernels->zero(to.dk.data, to.dk.row_stride, block.keys, plan->depth);
        task->kernels->zero(to.dv.data, to.dv.row_stride, block.keys, plan->width);
    }
    differentiate_block(task, own, block, to);
    if (member == plan->group - 1) {
        plan->narrow->copy(matrix_at(task->at[DK], block.key, 0), to.dk, block.keys, plan->depth);
        plan->narrow->copy(matrix_at(task->at[DV], block.key, 0), to.dv, block.keys, plan->width);
    }
}

static void differentiate_piece(const head *task, int64_t piece, int64_t member)
{
    const tiling *cuts = task->cuts;
    const index_range strips = strips_of_piece(cuts, piece), blocks = blocks_of_piece(cuts, piece);
    for (int64_t i = 0; i < cuts->block_count; i++) {
        const key_block block = cuts->blocks[i];
        if (in_range(blocks, i))
            differentiate_own_block(task, strips, block, block.key - cuts->blocks[blocks.first].key, member);
        else
            differentiate_block(task, strips, block, (tile_sums){0});
    }
    for (int64_t i = strips.first; i < strips.end; i++) {
        const query_strip *strip = &cuts->strips[i];
        const matrix dq = dq_of(task, strips, i);
        if (!task->met[i])
            task->kernels->zero(dq.data, dq.row_stride, strip->queries, task->plan->depth);
        task->plan->narrow->copy(matrix_at(task->at[DQ], strip->query, 0), dq, strip->queries, task->plan->depth);
    }
}

void differentiate_attention(void *job, int64_t number, int32_t thread)
{
    const attention_plan *plan = ((const attention_job *)job)->launch->prepared;
    for (int64_t member = 0; member < plan->group; member++) {
        const head task = open_head(job, number / plan->pieces * plan->group + member, number, thread);
        differentiate_piece(&task, number % plan->pieces, member);
    }
}
