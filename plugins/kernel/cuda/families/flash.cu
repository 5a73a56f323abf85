/* Plans attention for compiled/attention.cuh, and draws its dropout masks. */
#include "attention.cuh"
#include "flash.h"

/* A mask has two bits for each score, which with more keys would far outweigh the tensors. */
constexpr int64_t MOST_DROPPED_KEYS = 4096, MOST_FLASH_WIDTH = 128;
static_assert(HELD_ROWS == SCORE_TILE && ATTENTION_THREADS == WARPGROUP_THREADS,
              "both routes lay out their scores alike");

struct flash_plan {
    compiled_plan compiled;
    attention_job job;
    bool gradient;
    int64_t blocks[2], terms, masks; /* the last two in the workspace */
};

struct mask_job {
    attention_job attention;
    divisor key_tiles, query_tiles;
    bool transposes;
    kept_tile *masks;
};

/* Drawn once, they serve both passes of the gradient, and no group that multiplies waits for random numbers. */
KERNEL(WARPGROUP_THREADS) draw_masks(JOB mask_job job)
{
    const attention_job &attention = job.attention;
    head_site site = {blockIdx.x, 0, 0, 0, 0};
    const int key = (int)take_remainder(site.index, job.key_tiles) * SCORE_TILE;
    const int query = (int)take_remainder(site.index, job.query_tiles) * SCORE_TILE;
    if (attention.causal && key > query)
        return;
    site.position = dropout_position(attention.dropout, attention.key, site.index * attention.queries * attention.keys);
    uint32_t *kept = shared_memory<uint32_t>();
    stage_dropout<SCORE_TILE, SCORE_TILE>(attention, site, kept, query, key);
    __syncthreads();
    job.masks[blockIdx.x].words[0][threadIdx.x] = own_kept_bits<false, SCORE_TILE / 8>(attention, kept);
    if (job.transposes)
        job.masks[blockIdx.x].words[1][threadIdx.x] = own_kept_bits<true, SCORE_TILE / 8>(attention, kept);
}

static int64_t tiles_of(int64_t rows)
{
    return ceil_div(rows, SCORE_TILE);
}

static int64_t score_tiles(const attention_job &job)
{
    return job.all_heads.value * tiles_of(job.queries) * tiles_of(job.keys);
}

static strided_heads strided(const snug_tensor &tensor)
{
    const grid_strides strides = broadcast_strides(&tensor, 4);
    return {data_of<void>(tensor), {strides.along[0], strides.along[1], strides.along[2], strides.along[3]}};
}

static snug_status map_heads(snug_host *host, const snug_tensor &x, tensor_map *out_map)
{
    const int64_t *shape = x.type.shape;
    const tensor_view view = {
        x.data, {shape[3], shape[2], shape[1], shape[0]}, {1, x.strides[2], x.strides[1], x.strides[0]}};
    return encode_tiled_map(host, &view, TILE_DEPTH, 1, SCORE_TILE, out_map);
}

static void bind_angles(const snug_launch *launch, int side, flash_job *job)
{
    for (int k = 0; k < 2 && launch->input_count > FIRST_ANGLES; k++)
        job->angles[k] = strided(launch->inputs[FIRST_ANGLES + 2 * side + k]);
}

static snug_status run_flash(snug_host *host, const snug_launch *launch)
{
    const flash_plan &plan = plan_of<flash_plan>(launch);
    const snug_tensor *inputs = launch->inputs + plan.gradient;
    flash_job job = {};
    TRY(map_heads(host, inputs[QUERY], &job.q));
    TRY(map_heads(host, inputs[KEY], &job.k));
    TRY(map_heads(host, inputs[VALUE], &job.v));
    job.mask = strided(inputs[MASK]);
    job.results[0] = strided(launch->outputs[0]);
    job.stats = data_of<float>(plan.gradient ? inputs[STATS] : launch->outputs[1]);
    job.heads = (int)plan.job.heads.value;
    job.all_heads = (int)plan.job.all_heads.value;
    job.queries = plan.job.queries;
    job.keys = plan.job.keys;
    job.width = (int)inputs[QUERY].type.shape[3];
    job.scale = plan.job.scale;
    job.dropout_scale = plan.job.dropout.scale;
    if (plan.job.drops) {
        mask_job masks = {plan.job, make_divisor(tiles_of(job.keys)), make_divisor(tiles_of(job.queries)),
                          plan.gradient, workspace_at<kept_tile>(launch, plan.masks)};
        masks.attention.key = data_of<snug_random_key>(inputs[RANDOM_KEY]);
        job.kept = masks.masks;
        TRY(launch_kernel(host, launch, draw_masks,
                          {score_tiles(plan.job), WARPGROUP_THREADS, WARPGROUP_THREADS * sizeof(uint32_t)}, masks));
    }
    if (!plan.gradient)
        return compiled_launch(host, launch, 0, plan.blocks[0], &job);
    TRY(map_heads(host, launch->inputs[0], &job.dy));
    job.dy_rows = strided(launch->inputs[0]);
    job.y = strided(inputs[RESULT]);
    job.terms = workspace_at<query_tile>(launch, plan.terms);
    bind_angles(launch, QUERY, &job);
    TRY(compiled_launch(host, launch, 0, plan.blocks[0], &job));
    bind_angles(launch, KEY, &job);
    job.results[0] = strided(launch->outputs[KEY]);
    job.results[1] = strided(launch->outputs[VALUE]);
    return compiled_launch(host, launch, 1, plan.blocks[1], &job);
}

/* The TMA takes no broadcast axis, and only strides of whole packs. */
static bool can_be_mapped(const snug_tensor &x)
{
    for (int axis = 0; axis < 3; axis++)
        if (x.type.shape[axis] > 1 && (x.strides[axis] == 0 || x.strides[axis] % PACK))
            return false;
    return x.strides[3] == 1;
}

struct pass_shape {
    int groups, resident, stages;
};

static snug_status request_pass(const cuda_offer *node, flash_plan *plan, int pass)
{
    /* For heads of 64 and of 128. */
    static const pass_shape shapes[2][3] = {{{2, 2, 4}, {1, 4, 2}, {1, 3, 3}}, {{2, 1, 4}, {2, 1, 4}, {2, 1, 4}}};
    const snug_tensor *inputs = node->offer->inputs + plan->gradient;
    const int width = inputs[QUERY].type.shape[3] > TILE_DEPTH ? 2 * TILE_DEPTH : TILE_DEPTH,
              tile_bytes = 2 * SCORE_TILE * width;
    const pass_shape shape = shapes[width > TILE_DEPTH][pass];
    const int shared_bytes = (shape.groups * (pass == ATTEND ? 1 : 2) + 2 * shape.stages) * tile_bytes +
                             shape.stages * (int)sizeof(query_tile) + (1 + 2 * shape.stages) * (int)sizeof(uint64_t);
    const attention_recipe recipe = {{shape.groups * WARPGROUP_THREADS, shape.resident, shared_bytes},
                                     pass,
                                     plan->job.dtype,
                                     width,
                                     shape.stages,
                                     plan->job.causal,
                                     !inputs[MASK].type.dtype           ? NO_MASK
                                     : strided(inputs[MASK]).strides[2] ? FULL_MASK
                                                                        : KEY_MASK,
                                     plan->job.drops,
                                     node->offer->node->inputs.count > FIRST_ANGLES &&
                                         node->offer->given[FIRST_ANGLES + 2 * (pass == KEY_GRADIENT)].type.dtype};
    plan->blocks[plan->compiled.count] =
        plan->job.all_heads.value *
        ceil_div(tiles_of(pass == KEY_GRADIENT ? plan->job.keys : plan->job.queries), shape.groups);
    return compiled_request(node, ATTENTION_SOURCE, &recipe.block, sizeof recipe);
}

bool flash_suits(const snug_host *host, snug_attrs attrs, const snug_type *q, const snug_type *v, const snug_type *mask)
{
    const int64_t heads = q->shape[0] * q->shape[1], queries = q->shape[2], keys = v->shape[2], width = q->shape[3];
    return q->dtype != SNUG_F32 && width > 0 && width % PACK == 0 && width <= MOST_FLASH_WIDTH &&
           width == v->shape[3] && (float)snug_attr_float(attrs, "scale") > 0 &&
           (!mask->dtype || mask->shape[3] == keys) &&
           (snug_attr_float(attrs, "dropout") == 0 || keys <= MOST_DROPPED_KEYS) &&
           max_of(queries, keys) <= LONGEST_SEQUENCE && heads * tiles_of(queries) * tiles_of(keys) <= INT32_MAX &&
           compiles_for_hopper(host, heads * queries * keys);
}

snug_status plan_flash_attention(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const bool gradient = node->variant;
    const snug_tensor *given = offer->given + gradient;
    if (!flash_suits(node->host, node->attrs, &given[QUERY].type, &given[VALUE].type, &given[MASK].type))
        return SNUG_OK;
    const attention_job job = describe_attention(node);
    flash_plan *plan = new_plan<flash_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->job = job;
    plan->gradient = gradient;
    for (int k = 0; k < offer->node->inputs.count; k++)
        if (k - gradient == MASK
                ? offer->given[k].strides[3] == 1
                : k - gradient < STATS && offer->given[k].type.rank == 4 && can_be_mapped(offer->given[k]))
            take_as_given(offer, k);
    plan->terms = reserve_workspace(node, gradient * job.all_heads.value * tiles_of(job.queries) * sizeof(query_tile));
    plan->masks = reserve_workspace(node, job.drops * score_tiles(job) * sizeof(kept_tile));
    TRY(accept_attention(node, gradient ? "flash attention gradient" : "flash attention", run_flash,
                         HALF_SPEEDUP * 0.6));
    TRY(request_pass(node, plan, gradient ? QUERY_GRADIENT : ATTEND));
    return gradient ? request_pass(node, plan, KEY_GRADIENT) : SNUG_OK;
}
