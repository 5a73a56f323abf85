/* What both passes do with a head: find its tensors, and pack, mask and multiply its tiles. */
#include "attention.h"

#include <math.h>

typedef struct scratch_layout {
    float *start; /* NULL if only the size is wanted */
    int64_t floats;
} scratch_layout;

static float *take(scratch_layout *scratch, int64_t floats)
{
    const int64_t offset = reserve_floats(&scratch->floats, floats);
    return scratch->start ? scratch->start + offset : NULL;
}

static void lay_out_scratch(head *task, scratch_layout *scratch)
{
    const attention_plan *plan = task->plan;
    const int64_t panel = task->kernels->panel, widest = snug_max(plan->depth, plan->width);
    /* A block is packed either way round, with a spare line after each panel. */
    const int64_t packed = snug_max(round_up(plan->block, panel) * round_up(widest, 2 * LINE_FLOATS),
                                    round_up(widest, panel) * round_up(plan->block, 2 * LINE_FLOATS)) +
                           ceil_div(snug_max(plan->block, widest), panel) * LINE_FLOATS;
    task->met = (bool *)take(scratch, ceil_div(most_strips(plan), sizeof(float)));
    task->packed_keys = take(scratch, packed);
    task->packed_values = take(scratch, packed);
    const int64_t longest = packs_probabilities(plan) ? snug_max(widest, plan->block) : widest;
    task->packed_left = take(scratch, padded_pitch(plan->strip) * round_up(longest, LINE_FLOATS));
    task->scores = take(scratch, plan->strip * plan->score_pitch);
    task->strip_mask =
        take(scratch, (plan->copies_mask || plan->packed || plan->window) * plan->strip * plan->score_pitch);
    task->row_values = take(scratch, plan->gradient ? plan->queries : plan->strip);
    task->sums =
        take(scratch, longest_piece(plan, plan->queries) * (plan->gradient ? plan->depth_pitch : plan->width_pitch));
    if (!plan->gradient)
        return;
    task->packed_plain_keys = take(scratch, packed);
    const int64_t integers = plan->narrow->quantizes ? (plan->strip / 2 + LINE_FLOATS) * round_up(widest, panel) : 0;
    task->strip_q = take(scratch, snug_max(plan->strip * plan->depth_pitch, integers));
    task->strip_dy = take(scratch, snug_max(plan->strip * plan->width_pitch, integers));
    task->score_grads = take(scratch, plan->strip * snug_max(plan->score_pitch, plan->width_pitch));
    const int64_t held_keys = plan->group > 1 ? longest_piece(plan, plan->keys) : plan->block;
    task->dk = take(scratch, held_keys * plan->depth_pitch);
    task->dv = take(scratch, held_keys * plan->width_pitch);
}

int64_t head_scratch_floats(const snug_host *host, const attention_plan *plan)
{
    scratch_layout scratch = {0};
    lay_out_scratch(&(head){.plan = plan, .kernels = blocks_of(host)}, &scratch);
    return scratch.floats;
}

static matrix head_matrix(const snug_tensor *tensor, int64_t sample, int64_t number)
{
    int64_t strides[4];
    for (int axis = 0; axis < 4; axis++)
        strides[axis] = tensor->type.shape[axis] == 1 ? 0 : tensor->strides[axis];
    const matrix whole = {tensor->data, tensor->type.dtype, strides[2], tensor->type.shape[3] == 1 ? 1 : strides[3]};
    return tensor->data ? matrix_shifted(whole, sample * strides[0] + number * strides[1]) : whole;
}

static bool goes_by_keys(int which)
{
    return which == K || which == V || which == DK || which == DV;
}

static int64_t columns_of(const attention_plan *plan, int which)
{
    return which == Q || which == K || which == DQ || which == DK ? plan->depth : plan->width;
}

static matrix matrix_of(const snug_launch *launch, int which, int64_t index)
{
    const attention_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs + plan->gradient;
    const snug_tensor *tensor = which >= DQ      ? &launch->outputs[which - DQ]
                                : which == DY    ? launch->inputs
                                : which != Y     ? &inputs[QUERY + which - Q]
                                : plan->gradient ? &inputs[RESULT]
                                                 : launch->outputs;
    return head_matrix(tensor, index / plan->heads, index % plan->heads / (goes_by_keys(which) ? plan->group : 1));
}

/* A short head has so little arithmetic that it would spend half its time waiting for memory. */
static void plan_prefetches(head *task, const snug_launch *launch, int64_t index)
{
    const attention_plan *plan = task->plan;
    task->is_short = plan->pieces == 1 && task->cuts->block_count == 1 && plan->queries <= SCORE_KEYS;
    for (int which = 0; task->is_short && which < (plan->gradient ? MATRICES : DY); which++) {
        const int64_t wanted = which >= (plan->gradient ? DQ : Y) ? index : index + 1;
        if (wanted < plan->batch * plan->heads)
            task->prefetches[which] =
                lines_of(matrix_of(launch, which, wanted), goes_by_keys(which) ? plan->keys : plan->queries,
                         columns_of(plan, which));
    }
}

head open_head(const attention_job *job, int64_t index, int64_t task_number, int32_t thread)
{
    const snug_launch *launch = job->launch;
    const attention_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs + plan->gradient;
    const int64_t sample = index / plan->heads, number = index % plan->heads, scores = plan->queries * plan->keys;
    float *workspace = launch->workspace;
    head task = {
        .plan = plan,
        .kernels = blocks_of(job->host),
        .rows = ((const cpu_state *)job->host->self)->rows,
        .cuts = (const tiling *)(workspace + plan->tilings + sample % plan->tiling_count * plan->tiling_floats),
        .mask = head_matrix(&inputs[MASK], sample, number),
        .stats = head_matrix(plan->gradient ? &inputs[STATS] : &launch->outputs[1], sample, number).data,
    };
    for (int which = 0; which < (plan->gradient ? MATRICES : DY); which++)
        task.at[which] = matrix_of(launch, which, index);
    plan_prefetches(&task, launch, index);
    if (inputs[MASK].type.shape[3] == 1)
        task.mask.column_stride = 0;
    if (plan->dropout > 0) {
        const snug_random_key *key = inputs[RANDOM_KEY].data;
        task.random = dropout_stream_of(key, plan->stream, plan->dropout);
        task.first_position = snug_random_position(key, plan->share.span,
                                                   scores ? snug_random_whole_index(&plan->share, index * scores) : 0);
    }
    lay_out_scratch(&task, &(scratch_layout){.start = scratch_of(plan->scratch, workspace, task_number, thread)});
    memset(task.met, 0, (size_t)task.cuts->strip_count);
    return task;
}

/* A short head's tile takes its share of whole matrices, in step with the arithmetic. A longer one's takes the next
 * strip, which under `causal` also has the keys that come next. */
static prefetch_runs lines_ahead(const head *task, score_tile at, int which)
{
    const attention_plan *plan = task->plan;
    const int64_t end = at.query + at.queries, all = plan->queries;
    if (task->is_short)
        return plan->causal ? part_of_lines(task->prefetches[which], at.query * at.query, end * end, all * all)
                            : part_of_lines(task->prefetches[which], at.query, end, all);
    const bool on_diagonal = at.query < at.key + plan->block && at.key + at.keys >= at.query + at.queries;
    if (which >= (plan->gradient ? DQ : Y) || (goes_by_keys(which) && !(plan->causal && on_diagonal)))
        return (prefetch_runs){0};
    const int64_t first = goes_by_keys(which) ? at.query + plan->block / 2 : end;
    const int64_t rows = snug_min(plan->strip, (goes_by_keys(which) ? plan->keys : all) - first);
    return rows > 0 ? lines_of(matrix_at(task->at[which], first, 0), rows, columns_of(plan, which))
                    : (prefetch_runs){0};
}

void multiply_tile(const head *task, const block_kernels *kernels, block_gemm block, score_tile at, int first, int last)
{
    for (int which = first; which <= last; which++)
        block.prefetches[which - first] = lines_ahead(task, at, which);
    kernels->multiply(&block);
}

static block_gemm product_into(matrix to, bool adding, panels a, panels b, gemm_extent size)
{
    return (block_gemm){.rows = size.rows,
                        .columns = size.columns,
                        .depth = size.depth,
                        .a = a,
                        .b = b,
                        .c = to.data,
                        .c_pitch = to.row_stride,
                        .addend = adding ? to.data : NULL,
                        .addend_pitch = to.row_stride};
}

block_gemm input_product(const head *task, float *to, matrix strip, panels block, score_tile at, int64_t depth)
{
    const block_kernels *narrow = task->plan->narrow;
    const panels left = narrow->depth_step == 1 && is_float_rows(strip)
                            ? left_in_place(strip)
                            : narrow->pack_left(task->packed_left, strip, at.queries, depth);
    return product_into(float_matrix(to, task->plan->score_pitch), false, left, block,
                        (gemm_extent){at.queries, at.keys, depth});
}

block_gemm weighted_product(const head *task, matrix to, bool adding, matrix probabilities, panels b, gemm_extent size)
{
    const block_kernels *narrow = task->plan->narrow;
    const panels left = packs_probabilities(task->plan)
                            ? narrow->pack_left(task->packed_left, probabilities, size.rows, size.depth)
                            : left_in_place(probabilities);
    return product_into(to, adding, left, b, size);
}

panels pack_block(const head *task, float *scratch, int which, key_block block, bool transposed)
{
    const int64_t width = columns_of(task->plan, which);
    const matrix rows = matrix_at(task->at[which], block.key, 0);
    return transposed ? task->plan->narrow->pack_right(scratch, matrix_transposed(rows), width, block.keys)
                      : probability_kernels(task)->pack_right(scratch, rows, block.keys, width);
}

static matrix mask_at(const head *task, score_tile at)
{
    const matrix given = task->mask.dtype ? matrix_at(task->mask, at.query, at.key) : (matrix){0};
    const matrix own = float_matrix(task->strip_mask, task->plan->score_pitch);
    if (!at.hides && !task->plan->copies_mask)
        return given;
    if (given.dtype)
        task->kernels->copy(own, given, at.queries, at.keys);
    else
        task->kernels->zero(own.data, own.row_stride, at.queries, at.keys);
    for (int64_t row = 0; at.hides && row < at.queries; row++)
        task->rows->fill(task->strip_mask + row * own.row_stride, -INFINITY,
                         hidden_keys(task->cuts, at, at.query + row));
    return own;
}

score_strip scores_at(const head *task, score_tile at)
{
    const attention_plan *plan = task->plan;
    const matrix mask = mask_at(task, at);
    return (score_strip){.scores = task->scores,
                         .rows = at.queries,
                         .keys = at.keys,
                         .pitch = plan->score_pitch,
                         .first_seen = plan->causal ? at.query + 1 - at.key : at.keys,
                         .scale = plan->scale,
                         .soft_cap = plan->soft_cap,
                         .mask = mask.data,
                         .mask_pitch = mask.row_stride,
                         .stats = task->stats + 2 * at.query,
                         .random = plan->dropout > 0 ? &task->random : NULL,
                         .position = task->first_position + (uint64_t)(at.query * plan->keys + at.key),
                         .position_pitch = plan->keys};
}
