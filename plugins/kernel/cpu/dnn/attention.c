/* attention and attention_grad, as FlashAttention (Dao et al. 2022). A strip of queries meets a block of keys at a
 * time, so the scores never leave the cache. The forward pass uses an online softmax. The backward pass recomputes
 * the probabilities from the saved maximum and sum, and `delta` is each query's dy . y. Every tensor may have any
 * strides. */
#include "gemm.h"

#include <math.h>

#define STRIP_QUERIES 144
#define TASK_QUERIES 1024
#define FEW_QUERIES 4

#define PRODUCT_PEAK_SHARE 0.8
#define TILE_GAIN 2 /* of AMX, on blocks so small that packing takes most of the time */
/* The work on one score takes as long as this much arithmetic in a product. */
#define SOFTMAX_OPERATIONS 40
#define DROPOUT_OPERATIONS 60

/* A head's matrices. The last three are the gradient's results. */
enum { Q, K, V, Y, DY, DQ, DK, DV, MATRICES };

/* The inputs, counted from q. The gradient has dy before them. */
enum { QUERY, KEY, VALUE, MASK, RANDOM_KEY, RESULT, STATS, GRADIENT_LOOKBACK, LOOKBACK = RESULT };

typedef struct attention_plan {
    bool gradient, causal, unpacked;
    bool copies_mask;                                  /* as its rows are not runs of float32 */
    const block_kernels *narrow;                       /* for products of two inputs */
    int64_t batch, heads, queries, keys, depth, width; /* B, H, S, T, D and E */
    bool banded; /* a window or a lookback hides early keys, so the first block may be skipped too */
    int64_t window;
    float scale, soft_cap;
    double dropout;
    int64_t stream;
    snug_random_share share; /* of the scores */
    int64_t task_queries, strip, block;
    int64_t depth_pitch, width_pitch, score_pitch;
    thread_scratch scratch;
} attention_plan;

/* One task, with its head's tensors and the parts of its scratch. */
typedef struct head {
    const attention_plan *plan;
    const block_kernels *kernels;
    const vector_rows *rows;
    matrix at[MATRICES], mask;
    prefetch_runs prefetches[MATRICES]; /* the next head's inputs and this one's results, if they fit in the cache */
    float *stats;
    const int64_t *lookback; /* optional */
    dropout_stream random;
    uint64_t first_position; /* of the head's scores among the random numbers */

    float *packed_keys, *packed_values, *packed_left, *scores, *strip_mask;
    float *row_values; /* the online softmax's factors for a strip, or the gradient's delta for all queries */
    float *sums;       /* of y for the task's queries, or of dq for all */
    float *packed_plain_keys, *strip_q, *strip_dy, *score_grads, *dk, *dv; /* the gradient's */
    int64_t scratch_floats;
    bool measuring; /* there is no scratch, and only its size is wanted */
} head;

/* The scores of a strip of queries and a block of keys. */
typedef struct score_tile {
    int64_t query, queries, key, keys;
} score_tile;

static float *take(head *task, float *scratch, int64_t floats)
{
    const int64_t offset = reserve_floats(&task->scratch_floats, floats);
    return task->measuring ? NULL : scratch + offset;
}

static void lay_out_scratch(head *task, float *scratch)
{
    const attention_plan *plan = task->plan;
    const int64_t panel = task->kernels->panel, widest = snug_max(plan->depth, plan->width);
    /* A block is packed either way round, with a spare line after each panel. */
    const int64_t packed = round_up(plan->block, panel) * round_up(widest, panel) +
                           ceil_div(snug_max(plan->block, widest), panel) * LINE_FLOATS;
    task->packed_keys = take(task, scratch, packed);
    task->packed_values = take(task, scratch, packed);
    const int64_t longest = plan->narrow->uses_amx ? snug_max(widest, plan->block) : widest;
    task->packed_left = take(task, scratch, padded_pitch(plan->strip) * round_up(longest, LINE_FLOATS));
    task->scores = take(task, scratch, plan->strip * plan->score_pitch);
    task->strip_mask = take(task, scratch, (plan->copies_mask || plan->banded) * plan->strip * plan->score_pitch);
    task->row_values = take(task, scratch, plan->gradient ? plan->queries : plan->strip);
    task->sums = take(task, scratch, plan->task_queries * (plan->gradient ? plan->depth_pitch : plan->width_pitch));
    const int64_t used = plan->gradient; /* the rest is empty in the forward pass */
    task->packed_plain_keys = take(task, scratch, used * packed);
    task->strip_q = take(task, scratch, used * plan->strip * plan->depth_pitch);
    task->strip_dy = take(task, scratch, used * plan->strip * plan->width_pitch);
    task->score_grads = take(task, scratch, used * plan->strip * snug_max(plan->score_pitch, plan->width_pitch));
    task->dk = take(task, scratch, used * plan->block * plan->depth_pitch);
    task->dv = take(task, scratch, used * plan->block * plan->width_pitch);
}

static matrix head_matrix(const snug_tensor *tensor, int64_t sample, int64_t number)
{
    int64_t strides[4];
    for (int axis = 0; axis < 4; axis++)
        strides[axis] = tensor->type.shape[axis] == 1 ? 0 : tensor->strides[axis];
    const matrix whole = {tensor->data, tensor->type.dtype, strides[2], tensor->type.shape[3] == 1 ? 1 : strides[3]};
    return tensor->data ? matrix_shifted(whole, sample * strides[0] + number * strides[1]) : whole;
}

typedef struct attention_job {
    const snug_host *host;
    const snug_launch *launch;
} attention_job;

static const snug_tensor *tensor_of(const snug_launch *launch, int which)
{
    const bool gradient = ((const attention_plan *)launch->prepared)->gradient;
    const snug_tensor *inputs = launch->inputs + gradient;
    switch (which) {
    case Y: return gradient ? &inputs[RESULT] : launch->outputs;
    case DY: return launch->inputs;
    default: return which >= DQ ? &launch->outputs[which - DQ] : &inputs[QUERY + which - Q];
    }
}

/* A short head has so little arithmetic that it would spend half its time waiting for memory. */
static void plan_prefetches(head *task, const snug_launch *launch, int64_t index)
{
    const attention_plan *plan = task->plan;
    if (plan->keys > plan->block || plan->queries > snug_min(plan->task_queries, SCORE_KEYS))
        return;
    for (int which = 0; which < (plan->gradient ? MATRICES : DY); which++) {
        const snug_tensor *tensor = tensor_of(launch, which);
        const int64_t wanted = which >= (plan->gradient ? DQ : Y) ? index : index + 1;
        if (wanted < plan->batch * plan->heads)
            task->prefetches[which] = lines_of(head_matrix(tensor, wanted / plan->heads, wanted % plan->heads),
                                               tensor->type.shape[2], tensor->type.shape[3]);
    }
}

static head open_head(const attention_job *job, int64_t index, int64_t task_number, int32_t thread)
{
    const snug_launch *launch = job->launch;
    const attention_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs + plan->gradient;
    const int64_t sample = index / plan->heads, number = index % plan->heads, scores = plan->queries * plan->keys;
    head task = {
        .plan = plan,
        .kernels = blocks_of(job->host),
        .rows = ((const cpu_state *)job->host->self)->rows,
        .mask = head_matrix(&inputs[MASK], sample, number),
        .stats = head_matrix(plan->gradient ? &inputs[STATS] : &launch->outputs[1], sample, number).data,
    };
    for (int which = 0; which < (plan->gradient ? MATRICES : DY); which++)
        task.at[which] = head_matrix(tensor_of(launch, which), sample, number);
    const snug_tensor *lookback = &inputs[plan->gradient ? GRADIENT_LOOKBACK : LOOKBACK];
    if (plan->banded && lookback->data)
        task.lookback = (const int64_t *)lookback->data + (lookback->type.shape[0] > 1 ? sample * plan->queries : 0);
    plan_prefetches(&task, launch, index);
    if (inputs[MASK].type.shape[3] == 1)
        task.mask.column_stride = 0;
    if (plan->dropout > 0) {
        const snug_random_key *key = inputs[RANDOM_KEY].data;
        task.random = dropout_stream_of(key, plan->stream, plan->dropout);
        task.first_position = snug_random_position(key, plan->share.span,
                                                   scores ? snug_random_whole_index(&plan->share, index * scores) : 0);
    }
    lay_out_scratch(&task, scratch_of(plan->scratch, launch->workspace, task_number, thread));
    return task;
}

/* Gives a product this strip's share of the prefetches of some matrices, in step with the arithmetic. */
static void prefetch_during(block_gemm *block, const head *task, score_tile at, int first, int last)
{
    const int64_t end = at.query + at.queries, all = task->plan->queries;
    for (int which = first; which <= last; which++)
        if (task->prefetches[which].runs > 0)
            block->prefetches[which - first] =
                task->plan->causal ? part_of_lines(task->prefetches[which], at.query * at.query, end * end, all * all)
                                   : part_of_lines(task->prefetches[which], at.query, end, all);
}

/* to = a b, or with `adding`, to += a b */
static block_gemm product_into(matrix to, bool adding, panels a, panels b, gemm_extent size)
{
    return (block_gemm){size.rows,
                        size.columns,
                        size.depth,
                        a,
                        b,
                        to.data,
                        to.row_stride,
                        adding ? to.data : NULL,
                        .addend_pitch = to.row_stride};
}

static void multiply(const head *task, const block_kernels *kernels, block_gemm block, score_tile at, int first,
                     int last)
{
    prefetch_during(&block, task, at, first, last);
    kernels->multiply(&block);
}

/* Of a strip of an input with the transpose of a packed block of another. */
static block_gemm input_product(const head *task, float *to, matrix strip, panels block, score_tile at, int64_t depth)
{
    const block_kernels *narrow = task->plan->narrow;
    const panels left = narrow->depth_step == 1 && is_float_rows(strip)
                            ? left_in_place(strip)
                            : narrow->pack_left(task->packed_left, strip, at.queries, depth);
    return product_into(float_matrix(to, task->plan->score_pitch), false, left, block,
                        (gemm_extent){at.queries, at.keys, depth});
}

/* How many of a tile's first keys a query does not see. */
static int64_t hidden_keys(const head *task, score_tile at, int64_t query)
{
    int64_t reach = task->plan->window ? task->plan->window - 1 : query;
    if (task->lookback)
        reach = snug_min(reach, snug_max(task->lookback[query], -task->plan->keys));
    return clamp(query - reach - at.key, 0, at.keys);
}

static bool sees_some(const head *task, score_tile at)
{
    for (int64_t query = at.query; query < at.query + at.queries; query++)
        if (hidden_keys(task, at, query) < at.keys)
            return true;
    return false;
}

static matrix mask_at(const head *task, score_tile at)
{
    const attention_plan *plan = task->plan;
    const matrix given = task->mask.dtype ? matrix_at(task->mask, at.query, at.key) : (matrix){0};
    const matrix own = float_matrix(task->strip_mask, plan->score_pitch);
    bool hides = false;
    for (int64_t row = 0; plan->banded && row < at.queries && !hides; row++)
        hides = hidden_keys(task, at, at.query + row) > 0;
    if (!hides && !plan->copies_mask)
        return given;
    if (given.dtype)
        task->kernels->copy(own, given, at.queries, at.keys);
    else
        task->kernels->zero(own.data, own.row_stride, at.queries, at.keys);
    for (int64_t row = 0; hides && row < at.queries; row++)
        for (int64_t key = hidden_keys(task, at, at.query + row); key-- > 0;)
            task->strip_mask[row * own.row_stride + key] = -INFINITY;
    return own;
}

static score_strip strip_at(const head *task, score_tile at)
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

/* Steps through the strips of queries before `end` that see some of a block. Start with `queries` at 0. */
static bool next_strip(const head *task, score_tile *at, int64_t end)
{
    const attention_plan *plan = task->plan;
    do {
        at->query = snug_max(at->query + at->queries, plan->causal ? at->key : 0);
        at->queries = snug_min(plan->strip, end - at->query);
        at->keys = snug_min(plan->block,
                            (plan->causal ? snug_min(plan->keys, at->query + at->queries) : plan->keys) - at->key);
    } while (at->queries > 0 && plan->banded && !sees_some(task, *at));
    return at->queries > 0;
}

/* AMX takes float32 probabilities in two rounds: as bfloat16, and then what that left out. */
static const block_kernels *probability_kernels(const head *task)
{
    return task->plan->narrow->uses_amx ? task->plan->narrow : task->kernels;
}

/* to = probabilities b, or with `adding`, to += probabilities b */
static block_gemm weighted_product(const head *task, matrix to, bool adding, matrix probabilities, panels b,
                                   gemm_extent size)
{
    const block_kernels *narrow = task->plan->narrow;
    const panels left = narrow->uses_amx ? narrow->pack_left(task->packed_left, probabilities, size.rows, size.depth)
                                         : left_in_place(probabilities);
    return product_into(to, adding, left, b, size);
}

/* A transposed block meets an input, and a plain one meets probabilities. */
static panels pack_block(const head *task, float *scratch, int which, int64_t key, bool transposed)
{
    const attention_plan *plan = task->plan;
    const int64_t keys = snug_min(plan->block, plan->keys - key), width = which == K ? plan->depth : plan->width;
    const matrix block = matrix_at(task->at[which], key, 0);
    return transposed ? plan->narrow->pack_right(scratch, matrix_transposed(block), width, keys)
                      : probability_kernels(task)->pack_right(scratch, block, keys, width);
}

/* Adds one block of keys' share to the sums of the queries from `first` to before `end`. */
static void attend_to_block(const head *task, int64_t key, int64_t first, int64_t end)
{
    const attention_plan *plan = task->plan;
    if (!next_strip(task, &(score_tile){.query = first, .key = key}, end))
        return;
    const panels keys = pack_block(task, task->packed_keys, K, key, true);
    const panels values = pack_block(task, task->packed_values, V, key, false);
    const matrix probabilities = float_matrix(task->scores, plan->score_pitch);
    for (score_tile at = {.query = first, .key = key}; next_strip(task, &at, end);) {
        const matrix sums = matrix_at(float_matrix(task->sums, plan->width_pitch), at.query - first, 0);
        const matrix q = matrix_at(task->at[Q], at.query, 0);
        multiply(task, plan->narrow, input_product(task, task->scores, q, keys, at, plan->depth), at, Q, K);
        const score_strip strip = strip_at(task, at);
        task->rows->online_softmax(&strip, task->row_values);
        for (int64_t row = 0; key > 0 && row < at.queries; row++) {
            float *sum = matrix_at(sums, row, 0).data;
            task->rows->affine(sum, sum, 0, task->row_values[row], 0, plan->width);
        }
        const gemm_extent size = {at.queries, plan->width, at.keys};
        multiply(task, probability_kernels(task), weighted_product(task, sums, key > 0, probabilities, values, size),
                 at, V, Y);
        if (plan->narrow->uses_amx) {
            plan->narrow->keep_remainder(task->scores, plan->score_pitch, at.queries, at.keys);
            const block_gemm rest = weighted_product(task, sums, true, probabilities, values, size);
            plan->narrow->multiply(&rest);
        }
    }
}

/* The same for so few queries that packing the block would cost more than multiplying by it, as in decoding. */
static void attend_unpacked(const head *task, int64_t key, int64_t first, int64_t end)
{
    const attention_plan *plan = task->plan;
    const score_tile at = {first, end - first, key, snug_min(plan->block, plan->keys - key)};
    const matrix keys = matrix_transposed(matrix_at(task->at[K], key, 0));
    task->kernels->copy(float_matrix(task->packed_left, plan->depth), matrix_at(task->at[Q], first, 0), at.queries,
                        plan->depth);
    task->kernels->zero(task->scores, plan->score_pitch, at.queries, at.keys);
    for (int64_t row = 0; row < at.queries; row++)
        task->kernels->gemv(task->scores + row * plan->score_pitch, task->packed_left + row * plan->depth, keys,
                            plan->depth, at.keys);
    const score_strip strip = strip_at(task, at);
    task->rows->online_softmax(&strip, task->row_values);
    for (int64_t row = 0; row < at.queries; row++) {
        float *sum = task->sums + row * plan->width_pitch;
        if (key > 0)
            task->rows->affine(sum, sum, 0, task->row_values[row], 0, plan->width);
        else
            task->kernels->zero(sum, plan->width_pitch, 1, plan->width);
        task->kernels->gemv(sum, task->scores + row * plan->score_pitch, matrix_at(task->at[V], key, 0), at.keys,
                            plan->width);
    }
}

static void attend(void *argument, int64_t number, int32_t thread)
{
    const attention_plan *plan = ((const attention_job *)argument)->launch->prepared;
    const int64_t pieces = ceil_div(plan->queries, plan->task_queries), first = number % pieces * plan->task_queries;
    const int64_t end = snug_min(first + plan->task_queries, plan->queries);
    const head task = open_head(argument, number / pieces, number, thread);
    const matrix sums = float_matrix(task.sums, plan->width_pitch);
    if (plan->keys == 0 || plan->banded)
        task.kernels->zero(sums.data, sums.row_stride, end - first, plan->width);
    for (int64_t query = first; query < end; query++) {
        task.stats[2 * query] = -INFINITY;
        task.stats[2 * query + 1] = 0;
    }
    for (int64_t key = 0; key < (plan->causal ? snug_min(plan->keys, end) : plan->keys); key += plan->block)
        (plan->unpacked ? attend_unpacked : attend_to_block)(&task, key, first, end);
    for (int64_t query = first; query < end; query++) {
        float *row = matrix_at(sums, query - first, 0).data;
        const float total = task.stats[2 * query + 1];
        task.rows->affine(row, row, 0, total == 0 ? 1 : 1 / total, 0, plan->width);
    }
    plan->narrow->copy(matrix_at(task.at[Y], first, 0), sums, end - first, plan->width);
}

/* The scratch of the score gradients is still free. */
static void compute_delta(const head *task, score_tile at)
{
    const int64_t width = task->plan->width, pitch = task->plan->width_pitch;
    task->kernels->copy(float_matrix(task->score_grads, pitch), matrix_at(task->at[Y], at.query, 0), at.queries, width);
    for (int64_t row = 0; row < at.queries; row++)
        task->row_values[at.query + row] =
            (float)task->rows->dot(task->score_grads + row * pitch, task->strip_dy + row * pitch, width);
}

/* A strip of q or dy as a right operand. Its scratch holds it widened, unless that is left to this. */
static panels right_strip(const head *task, int which, score_tile at)
{
    const attention_plan *plan = task->plan;
    float *scratch = which == Q ? task->strip_q : task->strip_dy;
    if (plan->narrow->uses_amx)
        return plan->narrow->pack_right(scratch, matrix_at(task->at[which], at.query, 0), at.queries,
                                        which == Q ? plan->depth : plan->width);
    return right_in_place(task->kernels, scratch, which == Q ? plan->depth_pitch : plan->width_pitch);
}

/* From the probabilities and the score gradients of one tile. */
static void add_gradients(const head *task, score_tile at, panels plain_keys)
{
    const attention_plan *plan = task->plan;
    const block_kernels *kernels = probability_kernels(task);
    const matrix probabilities = float_matrix(task->scores, plan->score_pitch),
                 score_grads = float_matrix(task->score_grads, plan->score_pitch);
    const matrix dv = float_matrix(task->dv, plan->width_pitch), dk = float_matrix(task->dk, plan->depth_pitch);
    const matrix dq = matrix_at(float_matrix(task->sums, plan->depth_pitch), at.query, 0);
    const gemm_extent dv_size = {at.keys, plan->width, at.queries}, dk_size = {at.keys, plan->depth, at.queries};
    const gemm_extent dq_size = {at.queries, plan->depth, at.keys};
    const panels q = right_strip(task, Q, at), dy = right_strip(task, DY, at);
    for (int round = 0; round <= kernels->uses_amx; round++) {
        if (round > 0) {
            kernels->keep_remainder(task->scores, plan->score_pitch, at.queries, at.keys);
            kernels->keep_remainder(task->score_grads, plan->score_pitch, at.queries, at.keys);
        }
        multiply(task, kernels, weighted_product(task, dv, true, matrix_transposed(probabilities), dy, dv_size), at, V,
                 Y);
        multiply(task, kernels, weighted_product(task, dk, true, matrix_transposed(score_grads), q, dk_size), at, DY,
                 DQ);
        multiply(task, kernels, weighted_product(task, dq, at.key > 0 || round > 0, score_grads, plain_keys, dq_size),
                 at, DK, DV);
    }
}

/* Adds one block of keys' share to dq, and leaves its dk and dv in the scratch. */
static void differentiate_block(const head *task, int64_t key)
{
    const attention_plan *plan = task->plan;
    const block_kernels *kernels = task->kernels;
    const panels keys = pack_block(task, task->packed_keys, K, key, true);
    const panels plain_keys = pack_block(task, task->packed_plain_keys, K, key, false);
    const panels values = pack_block(task, task->packed_values, V, key, true);
    const matrix wide_q = float_matrix(task->strip_q, plan->depth_pitch),
                 wide_dy = float_matrix(task->strip_dy, plan->width_pitch);
    const bool pairs = plan->narrow != kernels;
    for (score_tile at = {.key = key}; next_strip(task, &at, plan->queries);) {
        const matrix q = matrix_at(task->at[Q], at.query, 0), dy = matrix_at(task->at[DY], at.query, 0);
        if (!plan->narrow->uses_amx)
            kernels->copy(wide_q, q, at.queries, plan->depth);
        if (!plan->narrow->uses_amx || key == 0 || plan->banded)
            kernels->copy(wide_dy, dy, at.queries, plan->width);
        if (key == 0 || plan->banded)
            compute_delta(task, at);
        multiply(task, plan->narrow, input_product(task, task->scores, pairs ? q : wide_q, keys, at, plan->depth), at,
                 Q, Q);
        multiply(task, plan->narrow,
                 input_product(task, task->score_grads, pairs ? dy : wide_dy, values, at, plan->width), at, K, K);
        const score_strip strip = strip_at(task, at);
        task->rows->softmax_backward(&strip, task->score_grads, task->row_values + at.query);
        add_gradients(task, at, plain_keys);
    }
}

static void differentiate(void *argument, int64_t number, int32_t thread)
{
    const head task = open_head(argument, number, number, thread);
    const attention_plan *plan = task.plan;
    if (plan->keys == 0 || plan->banded)
        task.kernels->zero(task.sums, plan->depth_pitch, plan->queries, plan->depth);
    for (int64_t key = 0; key < plan->keys; key += plan->block) {
        const int64_t keys = snug_min(plan->block, plan->keys - key);
        task.kernels->zero(task.dk, plan->depth_pitch, keys, plan->depth);
        task.kernels->zero(task.dv, plan->width_pitch, keys, plan->width);
        differentiate_block(&task, key);
        plan->narrow->copy(matrix_at(task.at[DK], key, 0), float_matrix(task.dk, plan->depth_pitch), keys, plan->depth);
        plan->narrow->copy(matrix_at(task.at[DV], key, 0), float_matrix(task.dv, plan->width_pitch), keys, plan->width);
    }
    plan->narrow->copy(task.at[DQ], float_matrix(task.sums, plan->depth_pitch), plan->queries, plan->depth);
}

static int64_t task_count(const attention_plan *plan)
{
    return plan->batch * plan->heads * (plan->gradient ? 1 : ceil_div(plan->queries, plan->task_queries));
}

static snug_status run_attention(snug_host *host, const snug_launch *launch)
{
    const attention_plan *plan = launch->prepared;
    host->parallel_for(host, task_count(plan), plan->gradient ? differentiate : attend, &(attention_job){host, launch});
    return SNUG_OK;
}

/* Heads are usually views of a projection's result, [B, S, H, E], and go back to that. */
static void choose_layouts(snug_offer *offer, bool gradient)
{
    static const axis_order heads_inside = {{0, 2, 1, 3}};
    for (int32_t i = 0; i < offer->node->inputs.count; i++)
        if (i - gradient != STATS && snug_dtype_is_float(offer->given[i].type.dtype))
            take_as_given(offer, i);
    if (!gradient)
        lay_out(&offer->outputs[0], heads_inside);
    for (int32_t i = QUERY; gradient && i <= VALUE; i++)
        if (offer->given[1 + i].strides[1] < offer->given[1 + i].strides[2])
            lay_out(&offer->outputs[i], heads_inside);
}

static void estimate(const snug_host *host, const attention_plan *plan, snug_choice *out_choice)
{
    const double queries = (double)plan->queries, keys = (double)plan->keys, seen = fmin(queries, keys);
    const double before = plan->causal && plan->window ? fmax(seen - (double)plan->window, 0) : 0;
    const double scores =
        plan->causal ? (seen * (seen + 1) - before * (before + 1)) / 2 + (queries - seen) * keys : queries * keys;
    const double computed = fmin(scores + (double)plan->strip * seen / 2, queries * keys);
    const double each = 2.0 * (double)(plan->gradient ? 3 * plan->depth + 2 * plan->width : plan->depth + plan->width);
    const double others = SOFTMAX_OPERATIONS + (plan->dropout > 0 ? DROPOUT_OPERATIONS : 0);
    const double bytes =
        sizeof(float) * (queries + keys) * (double)((plan->depth + plan->width) * (1 + plan->gradient));
    const double heads = (double)(plan->batch * plan->heads), tasks = (double)snug_max(task_count(plan), 1);
    const double gain = plan->narrow->uses_amx ? TILE_GAIN : 1;
    const thread_rates rates = rates_of(host);
    out_choice->flops = heads * scores * each;
    out_choice->seconds =
        ceil(tasks / host->threads) / tasks * heads *
        ((computed * each / (PRODUCT_PEAK_SHARE * gain) + scores * others) / rates.flops + bytes / rates.bytes);
}

snug_status choose_attention(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    attention_plan *plan = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_attrs attrs = offer->node->attrs;
    const bool gradient = offer->node->output_count == 3;
    const int32_t lookback = gradient ? 1 + GRADIENT_LOOKBACK : LOOKBACK;
    const int64_t *q = offer->inputs[gradient + QUERY].type.shape, *v = offer->inputs[gradient + VALUE].type.shape;
    const int64_t pieces = snug_max(ceil_div(q[2], TASK_QUERIES), ceil_div(host->threads, snug_max(q[0] * q[1], 1)));
    const snug_tensor *mask = &offer->given[gradient + MASK];
    const block_kernels *narrow = blocks_for(host, offer->inputs[0].type.dtype);
    *plan = (attention_plan){
        .gradient = gradient,
        .causal = snug_attr_int(attrs, "causal"),
        .copies_mask =
            mask->type.dtype && (mask->type.dtype != SNUG_F32 || mask->type.shape[3] == 1 || mask->strides[3] != 1),
        .narrow = narrow,
        .batch = q[0],
        .heads = q[1],
        .queries = q[2],
        .keys = v[2],
        .depth = q[3],
        .width = v[3],
        .banded = snug_attr_int(attrs, "window") ||
                  (offer->node->inputs.count > lookback && offer->node->inputs.items[lookback]),
        .window = snug_attr_int(attrs, "window"),
        .scale = (float)snug_attr_float(attrs, "scale"),
        .soft_cap = (float)snug_attr_float(attrs, "soft_cap"),
        .dropout = snug_attr_float(attrs, "dropout"),
        .stream = snug_attr_int(attrs, "stream"),
        .share = snug_random_share_of(&(snug_type){SNUG_F32, 4, {q[0], q[1], q[2], v[2]}}, 0,
                                      snug_attr_ints(attrs, "share")),
        .task_queries = piece_length(q[2], gradient ? 1 : pieces, narrow->rows),
        .block = piece_length(v[2], ceil_div(v[2], SCORE_KEYS), LINE_FLOATS),
        .depth_pitch = padded_pitch(q[3]),
        .width_pitch = padded_pitch(v[3]),
    };
    /* A usual strip is whole tiles of rows, and whole vectors of the keys that causal rows see. */
    plan->strip = plan->causal
                      ? snug_min(narrow->strip, plan->task_queries)
                      : piece_length(plan->task_queries, ceil_div(plan->task_queries, STRIP_QUERIES), narrow->rows);
    plan->unpacked = !gradient && !plan->causal && q[2] <= FEW_QUERIES && v[2] > LINE_FLOATS &&
                     offer->given[KEY].strides[3] == 1 && offer->given[VALUE].strides[3] == 1;
    plan->score_pitch = padded_pitch(plan->block);
    head sizes = {.plan = plan, .kernels = blocks_of(host), .measuring = true};
    int64_t floats = 0;
    lay_out_scratch(&sizes, NULL);
    plan->scratch = reserve_scratch(&floats, sizes.scratch_floats, task_count(plan), host->threads);
    choose_layouts(offer, gradient);
    estimate(host, plan, out_choice);
    out_choice->name = "tiles";
    out_choice->prepared = plan;
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->run = run_attention;
    return SNUG_OK;
}
