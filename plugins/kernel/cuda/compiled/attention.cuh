/* FlashAttention on Hopper's wgmma and TMA, after Dao (2023) and Shah et al. (2024).
 *
 * Each warpgroup holds 64 rows of one head, its queries or its keys, and the other side streams past all groups of the
 * block in tiles. Several groups share a multiprocessor, so that one's online softmax runs beside another's products.
 * The gradient takes two passes that each recompute the scores, so that no two blocks add to one sum.
 *
 * In the gradient, a probability is 2^(score log2(e) - shift), and `delta` is dy . y. A mask may make scores so large
 * that the logarithm of the sum would be lost in the shift, so there it is kept apart. */
#include "device/elements.cuh"
#include "device/functions.cuh"
#include "hopper.cuh"

namespace attention
{

RECIPE(attention_recipe);

constexpr int SCORES = SCORE_TILE / 2, SLICES = SCORE_TILE / 16, MOST_WIDTH = 128, BOX_BYTES = SCORE_TILE * LINE_BYTES;
constexpr float LOG2_E = 1.44269504F;
/* So many heads are under way at once, so that what streams stays in the cache. */
constexpr int SECTION_HEADS = 32;

struct block_state {
    int index, sample, head;
    int first_row; /* of the warpgroup */
    int first_tile, end_tile;
    char *held, *stages;
    query_tile *sides;
    uint64_t *held_full, *full, *empty;
};

DEVICE int groups()
{
    return recipe.block.threads / WARPGROUP_THREADS;
}

DEVICE int tile_bytes()
{
    return recipe.width / TILE_DEPTH * BOX_BYTES;
}

DEVICE int held_tiles()
{
    return recipe.pass == ATTEND ? 1 : 2;
}

DEVICE int tiles_of(int rows)
{
    return (rows + SCORE_TILE - 1) / SCORE_TILE;
}

/* Of the thread's sum i, within a tile. */
DEVICE int row_of(int i)
{
    return threadIdx.x % WARPGROUP_THREADS / WARP * 16 + threadIdx.x % WARP / 4 + (i & 2) * 4;
}

DEVICE int column_of(int i)
{
    return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

template <class T> DEVICE T *row_at(const strided_heads &tensor, const block_state &block, int row)
{
    return static_cast<T *>(tensor.data) + block.sample * tensor.strides[0] + block.head * tensor.strides[1] +
           row * tensor.strides[2];
}

/* ---- Streaming ---- */

DEVICE void load_tile(char *to, const tensor_map &map, const block_state &block, int row, uint64_t *barrier)
{
    UNROLLED (int column = 0; column < recipe.width; column += TILE_DEPTH)
        tma_load_tile(to + column * LINE_BYTES, map, column, row, block.head, block.sample, barrier);
}

DEVICE void load_stage(const flash_job &job, const block_state &block, int tile, int stage)
{
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    char *to = block.stages + stage * 2 * tile_bytes();
    uint64_t *barrier = &block.full[stage];
    mbarrier_arrive_expect_tx(barrier, 2 * tile_bytes() + (by_keys ? (int)sizeof(query_tile) : 0));
    load_tile(to, by_keys ? job.q : job.k, block, tile * SCORE_TILE, barrier);
    load_tile(to + tile_bytes(), by_keys ? job.dy : job.v, block, tile * SCORE_TILE, barrier);
    if (by_keys)
        tma_load_bytes(&block.sides[stage], job.terms + (int64_t)block.index * tiles_of(job.queries) + tile,
                       sizeof(query_tile), barrier);
}

DEVICE void start_loads(const flash_job &job, const block_state &block)
{
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    mbarrier_init(block.held_full, 1);
    UNROLLED (int stage = 0; stage < recipe.stages; stage++) {
        mbarrier_init(&block.full[stage], 1);
        mbarrier_init(&block.empty[stage], recipe.block.threads / WARP);
    }
    fence_mbarrier_init();
    mbarrier_arrive_expect_tx(block.held_full, groups() * held_tiles() * tile_bytes());
    UNROLLED (int k = 0; k < groups() * held_tiles(); k++)
        load_tile(block.held + k * tile_bytes(),
                  k % held_tiles() ? (by_keys ? job.v : job.dy) : (by_keys ? job.k : job.q), block,
                  block.first_row + k / held_tiles() * SCORE_TILE, block.held_full);
    UNROLLED (int stage = 0; stage < recipe.stages; stage++)
        if (block.first_tile + stage < block.end_tile)
            load_stage(job, block, block.first_tile + stage, stage);
}

/* With a causal mask, the blocks of a section that have the most work start first. */
DEVICE block_state start_block(const flash_job &job)
{
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    const int strips = (tiles_of(by_keys ? job.keys : job.queries) + groups() - 1) / groups();
    const int first_head = blockIdx.x / (strips * SECTION_HEADS) * SECTION_HEADS,
              within = blockIdx.x - first_head * strips;
    const int section_heads = min_of(SECTION_HEADS, job.all_heads - first_head), order = within / section_heads;
    const int first_held = (by_keys ? order : strips - 1 - order) * groups(),
              group = warp_id() / (WARPGROUP_THREADS / WARP);
    block_state block;
    block.index = first_head + within % section_heads;
    block.sample = block.index / job.heads;
    block.head = block.index % job.heads;
    block.first_row = (first_held + group) * SCORE_TILE;
    block.first_tile = by_keys && recipe.causal ? first_held : 0;
    block.end_tile = tiles_of(by_keys ? job.queries : job.keys);
    if (recipe.causal && !by_keys)
        block.end_tile = min_of(block.end_tile, first_held + groups());
    block.held = shared_memory<char>() + group * held_tiles() * tile_bytes();
    block.stages = shared_memory<char>() + groups() * held_tiles() * tile_bytes();
    block.sides = reinterpret_cast<query_tile *>(block.stages + recipe.stages * 2 * tile_bytes());
    block.held_full = reinterpret_cast<uint64_t *>(block.sides + recipe.stages);
    block.full = block.held_full + 1;
    block.empty = block.full + recipe.stages;
    if (warp_id() == 0 && elect_one())
        start_loads(job, block);
    __syncthreads();
    return block;
}

/* Calls work(tile, first, second, side) for each tile of which the warpgroup sees anything. Among several groups, a
 * stage is filled again one turn after its use, by when the others are most likely done with it too. */
template <class Work> DEVICE void stream_tiles(const flash_job &job, const block_state &block, Work work)
{
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    const int own = block.first_row / SCORE_TILE;
    const bool has_rows = block.first_row < (by_keys ? job.keys : job.queries);
    const bool loads = warp_id() == 0;
    const int lag = groups() > 1;
    pipeline_state ring = {0, 0}, before = ring;
    mbarrier_wait(block.held_full, 0);
    ROLLED (int tile = block.first_tile; tile < block.end_tile; tile++) {
        const char *first = block.stages + ring.stage * 2 * tile_bytes();
        mbarrier_wait(&block.full[ring.stage], ring.phase);
        if (has_rows && (!recipe.causal || (by_keys ? tile >= own : tile <= own)))
            work(tile, first, first + tile_bytes(), block.sides[ring.stage]);
        warp_arrive(&block.empty[ring.stage]);
        const pipeline_state used = lag ? before : ring;
        if (loads && tile - lag >= block.first_tile && tile - lag + recipe.stages < block.end_tile) {
            mbarrier_wait(&block.empty[used.stage], used.phase);
            if (elect_one())
                load_stage(job, block, tile - lag + recipe.stages, used.stage);
        }
        __syncwarp();
        before = ring;
        advance(ring, recipe.stages);
    }
}

/* ---- Products ---- */

DEVICE const char *held_tile(const block_state &block, int which)
{
    return block.held + which * tile_bytes();
}

/* Starts scores = held streamed'. The held rows are not kept in registers: CUDA 13.0's ptxas hands the registers of an
 * operand that never changes to the next product. */
DEVICE void multiply_rows(float (&scores)[SCORES], const char *held, const char *streamed)
{
    UNROLLED (int slice = 0; slice < recipe.width / 16; slice++) {
        const int box = slice / SLICES * BOX_BYTES;
        wgmma_async(SCORE_TILE, recipe.dtype, scores, wgmma_descriptor(held + box, slice % SLICES, false),
                    wgmma_descriptor(streamed + box, slice % SLICES, false), false, slice > 0);
    }
}

struct rounded_weights {
    uint32_t words[SCORES / 2];
};

DEVICE rounded_weights rounded(const float (&weights)[SCORES])
{
    rounded_weights result;
    UNROLLED (int i = 0; i < SCORES / 2; i++)
        result.words[i] = narrow(weights[2 * i], weights[2 * i + 1], recipe.dtype);
    return result;
}

/* Starts sums += weights streamed. */
DEVICE void multiply_weights(float *sums, const rounded_weights &weights, const char *streamed)
{
    UNROLLED (int slice = 0; slice < SLICES; slice++)
        wgmma_async(recipe.width, recipe.dtype, sums, weights.words + 4 * slice,
                    wgmma_descriptor(streamed, slice, true), true, true);
}

DEVICE void add_weighted(float *sums, const rounded_weights &weights, const char *streamed)
{
    fence_accumulators(sums, recipe.width / 2);
    wgmma_fence();
    multiply_weights(sums, weights, streamed);
    wgmma_commit_and_wait();
    fence_accumulators(sums, recipe.width / 2);
}

/* Undoes the rotary positions of the held rows. */
DEVICE void rotate_back(const flash_job &job, const block_state &block, int end, float *sums)
{
    UNROLLED (int i = 0; i < (recipe.rotates ? recipe.width / 4 : 0); i += 2) {
        const auto angles = [&](int which) {
            const float *row = row_at<float>(job.angles[which], block, min_of(block.first_row + row_of(i), end - 1));
            return *reinterpret_cast<const float2 *>(row + column_of(i));
        };
        const float2 cosines = angles(0), sines = angles(1);
        UNROLLED (int k = 0; k < 2; k++) {
            const float a = sums[i + k], b = sums[i + k + recipe.width / 4];
            const float cosine = k ? cosines.y : cosines.x, sine = k ? sines.y : sines.x;
            sums[i + k] = fmaf(a, cosine, b * sine);
            sums[i + k + recipe.width / 4] = fmaf(b, cosine, -a * sine);
        }
    }
}

/* Writes the warpgroup's sums out by way of a held tile, which it then no longer holds. */
DEVICE void write_sums(const flash_job &job, const block_state &block, int which, int end, const float *sums,
                       float upper_factor, float lower_factor)
{
    char *tile = block.held + which * tile_bytes();
    const int lane = threadIdx.x % WARP, first = threadIdx.x % WARPGROUP_THREADS / WARP * 16,
              pieces = recipe.width / PACK;
    named_barrier(1 + threadIdx.x / WARPGROUP_THREADS, WARPGROUP_THREADS);
    UNROLLED (int j = 0; j < pieces; j += 2) {
        uint32_t words[4];
        UNROLLED (int i = 0; i < 4; i++) {
            const float factor = i % 2 ? lower_factor : upper_factor;
            words[i] = narrow(sums[4 * j + 2 * i] * factor, sums[4 * j + 2 * i + 1] * factor, recipe.dtype);
        }
        stmatrix(tile + swizzled(first + lane % 16, j + lane / 16, 2 * recipe.width), words);
    }
    __syncwarp();
    UNROLLED (int done = 0; done < 16; done += WARP / pieces) {
        const int row = first + done + lane / pieces, piece = lane % pieces;
        if (block.first_row + row < end && piece * PACK < job.width)
            *reinterpret_cast<uint4 *>(row_at<uint16_t>(job.results[which], block, block.first_row + row) +
                                       piece * PACK) =
                *reinterpret_cast<const uint4 *>(tile + swizzled(row, piece, 2 * recipe.width));
    }
}

/* ---- Scores ---- */

/* What turns a finished score into a power of two. */
DEVICE float exponent_factor(const flash_job &job)
{
    return recipe.masked ? LOG2_E : job.scale * LOG2_E;
}

/* Adds the mask, which also applies the scale, and gives -inf to what is hidden or lies past the keys. */
DEVICE void finish_scores(const flash_job &job, const block_state &block, int tile, float (&scores)[SCORES])
{
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    const int first_query = by_keys ? tile * SCORE_TILE : block.first_row,
              first_key = by_keys ? block.first_row : tile * SCORE_TILE;
    const auto query_of = [&](int i) { return first_query + (by_keys ? column_of(i) : row_of(i)); };
    const auto key_of = [&](int i) { return first_key + (by_keys ? row_of(i) : column_of(i)); };
    UNROLLED (int i = 0; i < (recipe.masked ? SCORES : 0); i++) {
        const float *line =
            row_at<float>(job.mask, block, recipe.masked == KEY_MASK ? 0 : min_of(query_of(i), job.queries - 1));
        scores[i] = fmaf(scores[i], job.scale, line[min_of(key_of(i), job.keys - 1)]);
    }
    if (recipe.causal && first_query == first_key)
        UNROLLED (int i = 0; i < SCORES; i++)
            scores[i] = key_of(i) > query_of(i) ? -INFINITY : scores[i];
    if (!by_keys && first_key + SCORE_TILE > job.keys)
        UNROLLED (int i = 0; i < SCORES; i++)
            scores[i] = key_of(i) >= job.keys ? -INFINITY : scores[i];
}

DEVICE float probability(const flash_job &job, float score, float shift, float log_sum)
{
    return fast_exp2(recipe.masked ? fmaf(score - shift, LOG2_E, -log_sum) : fmaf(score, exponent_factor(job), -shift));
}

/* The thread's bits of dropout's mask. */
DEVICE uint32_t kept_bits(const flash_job &job, const block_state &block, int tile)
{
    const int own = block.first_row / SCORE_TILE;
    const bool by_keys = recipe.pass == KEY_GRADIENT;
    const int64_t place = ((int64_t)block.index * tiles_of(job.queries) + (by_keys ? tile : own)) * tiles_of(job.keys) +
                          (by_keys ? own : tile);
    return recipe.drops ? job.kept[place].words[by_keys][threadIdx.x % WARPGROUP_THREADS] : ~0U;
}

/* Over the four lanes that share a row. */
DEVICE float quad_sum(float value)
{
    value += __shfl_xor_sync(0xFFFFFFFFU, value, 1);
    return value + __shfl_xor_sync(0xFFFFFFFFU, value, 2);
}

DEVICE float quad_maximum(float value)
{
    value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFFU, value, 1));
    return fmaxf(value, __shfl_xor_sync(0xFFFFFFFFU, value, 2));
}

/* ---- The passes ---- */

DEVICE void attend(const flash_job &job, const block_state &block)
{
    const float factor = exponent_factor(job);
    float y[MOST_WIDTH / 2] = {}, maxima[2] = {-INFINITY, -INFINITY}, sums[2] = {};
    stream_tiles(job, block, [&](int tile, const char *k, const char *v, const query_tile &) {
        const uint32_t kept = kept_bits(job, block, tile);
        float scores[SCORES], raised[2] = {maxima[0], maxima[1]}, shifts[2], fades[2];
        wgmma_fence();
        multiply_rows(scores, held_tile(block, 0), k);
        wgmma_commit_and_wait();
        fence_accumulators(scores, SCORES);
        finish_scores(job, block, tile, scores);
        UNROLLED (int i = 0; i < SCORES; i++)
            raised[i / 2 % 2] = fmaxf(raised[i / 2 % 2], scores[i]);
        UNROLLED (int half = 0; half < 2; half++) {
            raised[half] = quad_maximum(raised[half]);
            shifts[half] = softmax_shift(raised[half]);
            fades[half] = fast_exp2((maxima[half] - shifts[half]) * factor);
            shifts[half] *= recipe.masked ? 1 : factor;
            maxima[half] = raised[half];
            sums[half] *= fades[half];
        }
        UNROLLED (int i = 0; i < recipe.width / 2; i++)
            y[i] *= fades[i / 2 % 2];
        UNROLLED (int i = 0; i < SCORES; i++) {
            const float p = probability(job, scores[i], shifts[i / 2 % 2], 0);
            sums[i / 2 % 2] += p;
            scores[i] = kept >> i & 1 ? p : 0;
        }
        add_weighted(y, rounded(scores), v);
    });
    float factors[2];
    UNROLLED (int half = 0; half < 2; half++) {
        const float sum = quad_sum(sums[half]);
        const int query = block.first_row + row_of(2 * half);
        factors[half] = sum == 0 ? 0 : job.dropout_scale / sum;
        if (query < job.queries && threadIdx.x % 4 == 0)
            reinterpret_cast<float2 *>(job.stats)[(int64_t)block.index * job.queries + query] =
                float2{maxima[half] * (recipe.masked ? 1 : job.scale), sum};
    }
    write_sums(job, block, 0, job.queries, y, factors[0], factors[1]);
}

struct query_terms {
    float shift, delta, log_sum;
};

/* Four lanes work these out together, and leave them for the pass over the keys. Past the last query they give 0. */
DEVICE query_terms find_terms(const flash_job &job, const block_state &block, int row)
{
    const int query = min_of(block.first_row + row, job.queries - 1);
    const float2 stats = reinterpret_cast<const float2 *>(job.stats)[(int64_t)block.index * job.queries + query];
    float delta = 0;
    UNROLLED (int done = 0; done < recipe.width; done += 4 * PACK) {
        const int column = done + threadIdx.x % 4 * PACK;
        raw_pack raw[2] = {};
        if (column < job.width) {
            read_words(raw[0].words, row_at<uint16_t>(job.y, block, query) + column);
            read_words(raw[1].words, row_at<uint16_t>(job.dy_rows, block, query) + column);
        }
        const pack y = unpack(raw[0], recipe.dtype), dy = unpack(raw[1], recipe.dtype);
        EACH_OF_PACK (i)
            delta = fmaf(y.at[i], dy.at[i], delta);
    }
    const float maximum = softmax_shift(stats.x), log_sum = stats.y == 0 ? 0 : log2f(stats.y);
    query_terms terms = {recipe.masked ? maximum : fmaf(maximum, LOG2_E, log_sum), quad_sum(delta), log_sum};
    if (block.first_row + row >= job.queries)
        terms = {INFINITY, 0, 0};
    if (block.first_row < job.queries && threadIdx.x % 4 == 0) {
        query_tile &tile = job.terms[(int64_t)block.index * tiles_of(job.queries) + block.first_row / SCORE_TILE];
        tile.shifts[row] = terms.shift;
        tile.deltas[row] = terms.delta;
        tile.log_sums[row] = terms.log_sum;
    }
    return terms;
}

/* Leaves the probabilities that dropout kept in `scores`, and the gradient of the scores in `score_grads`. */
template <class Terms>
DEVICE void differentiate_scores(const flash_job &job, const block_state &block, int tile, const char *first,
                                 const char *second, float (&scores)[SCORES], float (&score_grads)[SCORES],
                                 Terms terms_of)
{
    const uint32_t kept = kept_bits(job, block, tile);
    wgmma_fence();
    multiply_rows(scores, held_tile(block, 0), first);
    multiply_rows(score_grads, held_tile(block, 1), second);
    wgmma_commit_and_wait();
    fence_accumulators(scores, SCORES);
    fence_accumulators(score_grads, SCORES);
    finish_scores(job, block, tile, scores);
    UNROLLED (int i = 0; i < SCORES; i++) {
        const query_terms terms = terms_of(i);
        const float p = probability(job, scores[i], terms.shift, terms.log_sum);
        score_grads[i] =
            p * fmaf(kept >> i & 1 ? score_grads[i] : 0, recipe.drops ? job.dropout_scale : 1, -terms.delta);
        scores[i] = kept >> i & 1 ? p : 0;
    }
}

DEVICE void find_query_gradient(const flash_job &job, const block_state &block)
{
    const query_terms terms[2] = {find_terms(job, block, row_of(0)), find_terms(job, block, row_of(2))};
    float dq[MOST_WIDTH / 2] = {};
    stream_tiles(job, block, [&](int tile, const char *k, const char *v, const query_tile &) {
        float scores[SCORES], score_grads[SCORES];
        differentiate_scores(job, block, tile, k, v, scores, score_grads, [&](int i) { return terms[i / 2 % 2]; });
        add_weighted(dq, rounded(score_grads), k);
    });
    rotate_back(job, block, job.queries, dq);
    write_sums(job, block, 0, job.queries, dq, job.scale, job.scale);
}

/* Here the scores are transposed: their rows are keys. */
DEVICE void find_key_gradients(const flash_job &job, const block_state &block)
{
    float dk[MOST_WIDTH / 2] = {}, dv[MOST_WIDTH / 2] = {};
    stream_tiles(job, block, [&](int tile, const char *q, const char *dy, const query_tile &side) {
        float scores[SCORES], score_grads[SCORES];
        differentiate_scores(job, block, tile, q, dy, scores, score_grads, [&](int i) {
            const auto own = [&](const float *all) {
                const float2 pair = *reinterpret_cast<const float2 *>(all + column_of(i & ~1));
                return i % 2 ? pair.y : pair.x;
            };
            return query_terms{own(side.shifts), own(side.deltas), own(side.log_sums)};
        });
        const rounded_weights probabilities = rounded(scores), gradients = rounded(score_grads);
        fence_accumulators(dk, recipe.width / 2);
        fence_accumulators(dv, recipe.width / 2);
        wgmma_fence();
        multiply_weights(dv, probabilities, dy);
        multiply_weights(dk, gradients, q);
        wgmma_commit_and_wait();
        fence_accumulators(dk, recipe.width / 2);
        fence_accumulators(dv, recipe.width / 2);
    });
    write_sums(job, block, 1, job.keys, dv, job.dropout_scale, job.dropout_scale);
    rotate_back(job, block, job.keys, dk);
    write_sums(job, block, 0, job.keys, dk, job.scale, job.scale);
}

COMPILED_KERNEL(flash_job)
{
    const block_state block = start_block(job);
    if (recipe.pass == ATTEND)
        attend(job, block);
    else if (recipe.pass == QUERY_GRADIENT)
        find_query_gradient(job, block);
    else
        find_key_gradients(job, block);
}

} // namespace attention
