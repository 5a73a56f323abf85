/* Plans attention or its gradient, and runs the tasks. */
#include "attention.h"

#include <math.h>

#define STRIP_QUERIES 144
#define PIECE_QUERIES 1024 /* the most whose sums a forward task holds */
#define FEW_QUERIES 4
/* A gradient with fewer blocks than this, over all heads of k, takes shorter ones. */
#define FEW_BLOCKS 12
#define SHORT_BLOCK 96

#define PRODUCT_PEAK_SHARE 0.8
#define TILE_GAIN 2 /* of AMX, on blocks so small that packing takes most of the time */
#define INT16_GAIN 1.2
/* The work on one score takes as long as this much arithmetic in a product. */
#define SOFTMAX_OPERATIONS 40
#define DROPOUT_OPERATIONS 60
/* The extra work of many pieces: the gradient computes a tile twice, unless it lies within a packed sample, and the
 * forward pass packs a block again. */
#define GRADIENT_EXTRA 0.4
#define PACKED_EXTRA 0.1
#define FORWARD_EXTRA 0.05

static int64_t task_count(const attention_plan *plan)
{
    return plan->batch * plan->heads / (plan->gradient ? plan->group : 1) * plan->pieces;
}

static int32_t lookback_input(const attention_plan *plan)
{
    return plan->gradient ? 1 + GRADIENT_LOOKBACK : LOOKBACK;
}

static snug_status run_attention(snug_host *host, const snug_launch *launch)
{
    const attention_plan *plan = launch->prepared;
    const int64_t *lookback = plan->packed ? launch->inputs[lookback_input(plan)].data : NULL;
    const int64_t *prefixes = plan->packed ? launch->inputs[lookback_input(plan) + 1].data : NULL;
    for (int64_t i = 0; i < plan->tiling_count; i++)
        make_tiling((float *)launch->workspace + plan->tilings + i * plan->tiling_floats, plan,
                    lookback ? lookback + i * plan->queries : NULL, prefixes ? prefixes[i] : 0);
    host->parallel_for(host, task_count(plan), plan->gradient ? differentiate_attention : attend,
                       &(attention_job){host, launch});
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

static void choose_tiles(attention_plan *plan)
{
    const bool few = plan->batch * plan->heads / plan->group * ceil_div(plan->keys, SCORE_KEYS) < FEW_BLOCKS;
    const int64_t longest = plan->gradient && few ? SHORT_BLOCK : SCORE_KEYS;
    plan->block = piece_length(plan->keys, plan->packed ? 1 : ceil_div(plan->keys, longest), LINE_FLOATS);
    plan->block = snug_min(plan->block, longest);
    /* A causal strip is whole tiles of rows, and whole vectors of the keys that they see. */
    const int64_t strips = plan->causal ? 1 : ceil_div(plan->queries, snug_min(STRIP_QUERIES, longest));
    plan->strip = piece_length(plan->queries, strips, plan->narrow->rows);
    plan->strip = plan->causal ? snug_min(plan->strip, plan->narrow->strip) : plan->strip;
    plan->score_pitch = padded_pitch(plan->block);
}

/* The time on those threads, as a share of the whole work's on one. */
static double time_share(const attention_plan *plan, int64_t threads)
{
    const int64_t tasks = snug_max(task_count(plan), 1);
    const double extra = !plan->gradient ? FORWARD_EXTRA : plan->packed ? PACKED_EXTRA : GRADIENT_EXTRA;
    return (double)ceil_div(tasks, threads) / (double)tasks * (1 + extra * (1 - 1 / (double)plan->pieces));
}

static void choose_pieces(attention_plan *plan, int64_t threads)
{
    const int64_t fewest = plan->gradient ? 1 : snug_max(ceil_div(plan->queries, PIECE_QUERIES), 1);
    const int64_t parts = plan->gradient ? ceil_div(plan->keys, plan->block) : ceil_div(plan->queries, plan->strip);
    attention_plan other = *plan;
    plan->pieces = fewest;
    for (other.pieces = fewest + 1; other.pieces <= snug_min(parts, fewest + threads); other.pieces++)
        if (time_share(&other, threads) < time_share(plan, threads))
            plan->pieces = other.pieces;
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
    const double heads = (double)(plan->batch * plan->heads);
    const double gain = plan->narrow->uses_amx ? TILE_GAIN : plan->narrow->quantizes ? INT16_GAIN : 1;
    const thread_rates rates = rates_of(host);
    out_choice->flops = heads * scores * each;
    out_choice->seconds =
        time_share(plan, host->threads) * heads *
        ((computed * each / (PRODUCT_PEAK_SHARE * gain) + scores * others) / rates.flops + bytes / rates.bytes);
}

static const block_kernels *input_kernels(const snug_host *host, const snug_offer *offer, bool gradient)
{
    bool integers = allows_int16(offer) && int16_blocks(host);
    for (int32_t i = 0; i <= gradient + VALUE; i++) {
        const snug_tensor *input = &offer->given[i];
        integers &= snug_min(input->type.shape[2], input->type.shape[3]) >= LEAST_INT16_SIDE &&
                    (input->strides[2] == 1 || input->strides[3] == 1);
    }
    return integers ? int16_blocks(host) : blocks_for(host, offer->inputs[0].type.dtype);
}

static attention_plan read_attention(const snug_host *host, const snug_offer *offer)
{
    const snug_attrs attrs = offer->node->attrs;
    const bool gradient = offer->node->output_count == 3;
    const int64_t *q = offer->inputs[gradient + QUERY].type.shape, *v = offer->inputs[gradient + VALUE].type.shape;
    const snug_tensor *mask = &offer->given[gradient + MASK];
    attention_plan plan = {
        .gradient = gradient,
        .causal = snug_attr_int(attrs, "causal"),
        .copies_mask =
            mask->type.dtype && (mask->type.dtype != SNUG_F32 || mask->type.shape[3] == 1 || mask->strides[3] != 1),
        .narrow = input_kernels(host, offer, gradient),
        .batch = q[0],
        .heads = q[1],
        .queries = q[2],
        .keys = v[2],
        .depth = q[3],
        .width = v[3],
        .group = q[1] > v[1] ? q[1] / v[1] : 1,
        .window = snug_attr_int(attrs, "window"),
        .scale = (float)snug_attr_float(attrs, "scale"),
        .soft_cap = (float)snug_attr_float(attrs, "soft_cap"),
        .dropout = snug_attr_float(attrs, "dropout"),
        .stream = snug_attr_int(attrs, "stream"),
        .share = snug_random_share_of(&(snug_type){SNUG_F32, 4, {q[0], q[1], q[2], v[2]}}, 0,
                                      snug_attr_ints(attrs, "share")),
        .depth_pitch = padded_pitch(q[3]),
        .width_pitch = padded_pitch(v[3]),
    };
    plan.packed = operand(offer->node, lookback_input(&plan));
    plan.tiling_count = plan.packed ? offer->inputs[lookback_input(&plan)].type.shape[0] : 1;
    plan.unpacked = !gradient && !plan.causal && q[2] <= FEW_QUERIES && v[2] > LINE_FLOATS &&
                    offer->given[KEY].strides[3] == 1 && offer->given[VALUE].strides[3] == 1;
    return plan;
}

snug_status choose_attention(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    attention_plan *plan = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = read_attention(host, offer);
    choose_tiles(plan);
    choose_pieces(plan, host->threads);
    int64_t floats = 0;
    plan->tiling_floats = round_up(ceil_div(tiling_bytes(plan), sizeof(float)), LINE_FLOATS);
    plan->tilings = reserve_floats(&floats, plan->tiling_count * plan->tiling_floats);
    plan->scratch = reserve_scratch(&floats, head_scratch_floats(host, plan), task_count(plan), host->threads);
    choose_layouts(offer, plan->gradient);
    estimate(host, plan, out_choice);
    out_choice->name = plan->narrow->quantizes ? "int16 tiles" : "tiles";
    out_choice->prepared = plan;
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->run = run_attention;
    return SNUG_OK;
}
