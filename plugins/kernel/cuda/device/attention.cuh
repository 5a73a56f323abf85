/* Attention that never stores its scores, with an online softmax, after Dao's FlashAttention-2 (2023).
 *
 * A block keeps 64 rows of one head in shared memory, its queries or its keys, and the other side streams past in
 * tiles. The gradient takes two kernels that each recompute the scores, one for dq and one for dk and dv, so
 * that no two blocks add to one sum. */
#ifndef CUDA_DEVICE_ATTENTION_CUH
#define CUDA_DEVICE_ATTENTION_CUH

#include "dropout.cuh"
#include "functions.cuh"
#include "indexes.cuh"
#include "teams.cuh"
#include "tiles.cuh"

constexpr int HELD_ROWS = 64, ATTENTION_THREADS = HELD_ROWS / WARP_ROWS * WARP;

/* [batch, head, row, column], where only a mask's columns have a stride other than 1. */
struct head_tensor {
    void *data;
    int64_t strides[4];
    int width;
};

/* What the gradient needs of a query: a probability is exp(score - shift) * inverse, and `delta` is dy . y. */
struct alignas(16) query_terms {
    float shift, inverse, delta, unused;
};

struct attention_job {
    divisor heads, all_heads;
    int queries, keys;
    int stages; /* with 2, the next tile arrives while this one is worked on */
    snug_dtype dtype;
    float scale;
    bool causal, drops;
    dropout_rule dropout;
    const snug_random_key *key;
    head_tensor q, k, v, mask, y, dy, dq, dk, dv;
    float *stats;
    query_terms *terms;
};

/* The sizes for one element type, heads of up to WIDTH columns, and streamed tiles of so many rows. The compiler
 * must leave registers for BLOCKS blocks on a multiprocessor. */
template <class Element, int WIDTH_, int STREAMED_, int BLOCKS_> struct tiling {
    using T = Element;
    static constexpr int WIDTH = WIDTH_, STREAMED = STREAMED_, BLOCKS = BLOCKS_, ROW = PITCH<T, WIDTH>;
    static constexpr int MASK_WORDS = HELD_ROWS * STREAMED / 32;

    struct stage {
        T first[STREAMED * ROW], second[STREAMED * ROW];
        query_terms terms[STREAMED];
        uint32_t kept[MASK_WORDS]; /* dropout's mask: rows of queries, with a bit for each key */
    };

    static constexpr int HELD_BYTES = HELD_ROWS * ROW * sizeof(T);
};

struct head_site {
    int64_t index, sample, head;
    int first_row;     /* of those that the block holds */
    uint64_t position; /* for dropout, of the head's first score */
};

/* With a causal mask, the blocks with the most work start first. */
DEVICE head_site head_site_of(const attention_job &job, int rows, bool last_first)
{
    head_site site;
    int64_t tile = blockIdx.x;
    site.index = site.sample = take_remainder(tile, job.all_heads);
    site.head = take_remainder(site.sample, job.heads);
    site.first_row = (last_first ? (rows - 1) / HELD_ROWS - (int)tile : (int)tile) * HELD_ROWS;
    site.position = job.drops ? dropout_position(job.dropout, job.key, site.index * job.queries * job.keys) : 0;
    return site;
}

template <class T> DEVICE T *row_at(const head_tensor &tensor, const head_site &site, int row)
{
    return static_cast<T *>(tensor.data) + site.sample * tensor.strides[0] + site.head * tensor.strides[1] +
           row * tensor.strides[2];
}

template <class Tiling, int ROWS>
DEVICE void stage_rows(typename Tiling::T *tile, const head_tensor &tensor, const head_site &site, int first, int end)
{
    using T = typename Tiling::T;
    stage_tile<T, Tiling::WIDTH, ROWS, ATTENTION_THREADS>(tile, row_at<T>(tensor, site, first), tensor.strides[2],
                                                          end - first, tensor.width);
}

DEVICE int warp_row()
{
    return threadIdx.x / WARP * WARP_ROWS;
}

DEVICE bool has_rows(const head_site &site, int rows)
{
    return site.first_row + warp_row() < rows;
}

/* Writes the block's sums out by way of a held tile, which it then no longer holds. */
template <class Tiling>
DEVICE void write_sums(const attention_job &job, const head_tensor &tensor, const head_site &site, int end,
                       typename Tiling::T *tile, const float (&sums)[Tiling::WIDTH / 8][4], const float (&factors)[2])
{
    using T = typename Tiling::T;
    cp_async_wait_all();
    __syncthreads();
    put_sums(tile + warp_row() * Tiling::ROW, sums, factors, job.dtype);
    __syncthreads();
    write_tile<T, Tiling::WIDTH, HELD_ROWS, ATTENTION_THREADS>(row_at<T>(tensor, site, site.first_row), tile,
                                                               tensor.strides[2], end - site.first_row, tensor.width);
}

/* Each thread draws 32 consecutive keys of one query, so that no random number is wasted. */
template <int QUERIES, int KEYS>
DEVICE void stage_dropout(const attention_job &job, const head_site &site, uint32_t *kept, int first_query,
                          int first_key)
{
    constexpr int WORDS = KEYS / 32;
    if (!job.drops || threadIdx.x >= QUERIES * WORDS)
        return;
    const int query = first_query + threadIdx.x / WORDS, key = first_key + threadIdx.x % WORDS * 32;
    const bool seen = query < job.queries && key < job.keys && (!job.causal || key <= query);
    kept[threadIdx.x] =
        seen ? kept_bits<16>(job.dropout, job.key, site.position + (uint64_t)query * job.keys + key, 32) : 0;
}

/* Calls load(row, stage) and then work(row, stage) for each streamed tile from row `first` up to `end`. A warp whose
 * held rows lie past the tensor only helps to load. */
template <class Tiling, class Load, class Work>
DEVICE void stream_tiles(const attention_job &job, typename Tiling::stage *stages, int first, int end, bool works,
                         Load load, Work work)
{
    const int spare = job.stages - 1, ahead = spare * Tiling::STREAMED;
    ROLLED (int row = first - ahead, turn = spare; row < end; row += Tiling::STREAMED, turn ^= spare) {
        cp_async_wait_all();
        __syncthreads();
        if (row + ahead < end)
            load(row + ahead, stages[turn ^ spare]);
        if (!spare) {
            cp_async_wait_all();
            __syncthreads();
        }
        if (works && row >= first)
            work(row, stages[turn]);
    }
}

#define EACH_SUM(j, i, tiles)              \
    UNROLLED (int j = 0; j < (tiles); j++) \
        UNROLLED (int i = 0; i < 4; i++)

/* Turns a warp's products into scores, which are -inf where they are hidden or lie past the tensors. */
template <bool KEY_ROWS, int N>
DEVICE void finish_scores(const attention_job &job, const head_site &site, float (&scores)[N][4], int first_column)
{
    const int first_row = site.first_row + warp_row();
    const int rows = KEY_ROWS ? job.keys : job.queries, columns = KEY_ROWS ? job.queries : job.keys;
    EACH_SUM (j, i, N)
        scores[j][i] *= job.scale;
    if (job.mask.data) {
        const float *mask = row_at<float>(job.mask, site, 0);
        const int64_t row_stride = job.mask.strides[KEY_ROWS ? 3 : 2],
                      column_stride = job.mask.strides[KEY_ROWS ? 2 : 3];
        const float *lines[2] = {mask + min_of(first_row + row_of(0), rows - 1) * row_stride,
                                 mask + min_of(first_row + row_of(2), rows - 1) * row_stride};
        /* A mask of padding varies along the keys alone. With that stride a constant, the addresses cost nothing. */
        constexpr int USUAL_STRIDE = KEY_ROWS ? 0 : 1;
        if (column_stride == USUAL_STRIDE && (KEY_ROWS || first_column + 8 * N <= columns)) {
            const int own = (first_column + column_of(0, 0)) * USUAL_STRIDE;
            EACH_SUM (j, i, N)
                scores[j][i] += (lines[i / 2] + own)[(8 * j + i % 2) * USUAL_STRIDE];
        } else {
            EACH_SUM (j, i, N)
                scores[j][i] += lines[i / 2][min_of(first_column + column_of(j, i), columns - 1) * column_stride];
        }
    }
    const bool on_diagonal =
        job.causal && (KEY_ROWS ? first_row + WARP_ROWS - 1 > first_column : first_column + 8 * N - 1 > first_row);
    if (!on_diagonal && first_column + 8 * N <= columns)
        return;
    UNROLLED (int half = 0; half < 2; half++) {
        /* The columns that this row sees, counted from the lane's first. */
        const int row = first_row + row_of(2 * half), own = first_column + column_of(0, 0);
        const int low = (KEY_ROWS && job.causal ? row : 0) - own;
        const int high = (!KEY_ROWS && job.causal ? min_of(row + 1, columns) : columns) - own;
        UNROLLED (int j = 0; j < N; j++)
            UNROLLED (int i = 0; i < 2; i++)
                if ((KEY_ROWS && 8 * j + i < low) || 8 * j + i >= high)
                    scores[j][2 * half + i] = -INFINITY;
    }
}

/* The lane's own bits of the mask: bit 4 j + i is for sums[j][i]. */
template <bool KEY_ROWS, int N> DEVICE uint32_t own_kept_bits(const attention_job &job, const uint32_t *kept)
{
    if (!job.drops)
        return ~0U;
    uint32_t bits = 0;
    if constexpr (KEY_ROWS) {
        const int key = warp_row() + row_of(0);
        UNROLLED (int j = 0; j < N; j++)
            UNROLLED (int i = 0; i < 2; i++) {
                const uint32_t word = kept[column_of(j, i) * (HELD_ROWS / 32) + key / 32] >> key % 32;
                bits |= ((word & 1) | (word >> 6 & 4)) << (4 * j + i);
            }
    } else {
        UNROLLED (int j = 0; j < N; j++)
            UNROLLED (int i = 0; i < 4; i += 2)
                bits |= (kept[(warp_row() + row_of(i)) * (N / 4) + j / 4] >> column_of(j % 4, 0) & 3) << (4 * j + i);
    }
    return bits;
}

/* Over the four lanes that share a row. */
DEVICE float row_sum(float value)
{
    value += shuffle_xor(value, 1);
    return value + shuffle_xor(value, 2);
}

DEVICE float row_maximum(float value)
{
    value = fmaxf(value, shuffle_xor(value, 1));
    return fmaxf(value, shuffle_xor(value, 2));
}

DEVICE int keys_seen(const attention_job &job, const head_site &site)
{
    return job.causal ? min_of(job.keys, site.first_row + HELD_ROWS) : job.keys;
}

template <class Tiling>
DEVICE void stage_keys(const attention_job &job, const head_site &site, int key, typename Tiling::stage &to)
{
    stage_rows<Tiling, Tiling::STREAMED>(to.first, job.k, site, key, job.keys);
    stage_rows<Tiling, Tiling::STREAMED>(to.second, job.v, site, key, job.keys);
    stage_dropout<HELD_ROWS, Tiling::STREAMED>(job, site, to.kept, site.first_row, key);
}

template <class Tiling> KERNEL(ATTENTION_THREADS, Tiling::BLOCKS) attention_forward(JOB attention_job job)
{
    using T = typename Tiling::T;
    using stage = typename Tiling::stage;
    constexpr int N = Tiling::STREAMED / 8, M = Tiling::WIDTH / 8;
    const head_site site = head_site_of(job, job.queries, true);
    T *q = shared_memory<T>();
    stage_rows<Tiling, HELD_ROWS>(q, job.q, site, site.first_row, job.queries);
    float y[M][4] = {}, maxima[2] = {-INFINITY, -INFINITY}, sums[2] = {};
    const auto load = [&](int key, stage &to) { stage_keys<Tiling>(job, site, key, to); };
    const auto work = [&](int key, const stage &from) {
        float scores[N][4] = {}, raised[2] = {maxima[0], maxima[1]}, shifts[2], fades[2];
        multiply_rows<Tiling::WIDTH>(scores, q + warp_row() * Tiling::ROW, from.first, job.q.width, job.dtype);
        finish_scores<false>(job, site, scores, key);
        EACH_SUM (j, i, N)
            raised[i / 2] = fmaxf(raised[i / 2], scores[j][i]);
        UNROLLED (int half = 0; half < 2; half++) {
            raised[half] = row_maximum(raised[half]);
            shifts[half] = softmax_shift(raised[half]);
            fades[half] = fast_exp(maxima[half] - shifts[half]);
            maxima[half] = raised[half];
            sums[half] *= fades[half];
        }
        EACH_SUM (j, i, M)
            y[j][i] *= fades[i / 2];
        EACH_SUM (j, i, N) {
            scores[j][i] = fast_exp(scores[j][i] - shifts[i / 2]);
            sums[i / 2] += scores[j][i];
        }
        if (job.drops) {
            const uint32_t kept = own_kept_bits<false, N>(job, from.kept);
            EACH_SUM (j, i, N)
                scores[j][i] = kept >> (4 * j + i) & 1 ? scores[j][i] : 0;
        }
        multiply_weights(y, scores, from.second, job.dtype);
    };
    stream_tiles<Tiling>(job, reinterpret_cast<stage *>(q + HELD_ROWS * Tiling::ROW), 0, keys_seen(job, site),
                         has_rows(site, job.queries), load, work);

    float factors[2];
    UNROLLED (int half = 0; half < 2; half++) {
        const float sum = row_sum(sums[half]);
        const int query = site.first_row + warp_row() + row_of(2 * half);
        factors[half] = sum == 0 ? 0 : job.dropout.scale / sum;
        if (query < job.queries && lane_id() % 4 < 2)
            job.stats[(site.index * job.queries + query) * 2 + lane_id() % 4] = lane_id() % 4 ? sum : maxima[half];
    }
    write_sums<Tiling>(job, job.y, site, job.queries, q, y, factors);
}

/* Four lanes work these out together, and leave them for the keys' kernel. */
template <class T> DEVICE query_terms find_terms(const attention_job &job, const head_site &site, int query)
{
    const bool real = query < job.queries;
    float delta = 0;
    ROLLED (int column = lane_id() % 4 * PACK; real && column < job.y.width; column += 4 * PACK) {
        const int count = pack_count(job.y.width - column);
        const pack y = load_pack({row_at<T>(job.y, site, query), job.dtype}, column, count);
        const pack dy = load_pack({row_at<T>(job.dy, site, query), job.dtype}, column, count);
        EACH_OF_PACK (i)
            delta = fmaf(y.at[i], dy.at[i], delta);
    }
    query_terms terms = {0, 0, row_sum(delta), 0};
    if (!real)
        return terms;
    const int64_t place = site.index * job.queries + query;
    const float sum = job.stats[2 * place + 1];
    terms.shift = softmax_shift(job.stats[2 * place]);
    terms.inverse = sum == 0 ? 1 : 1 / sum;
    if (lane_id() % 4 == 0)
        job.terms[place] = terms;
    return terms;
}

DEVICE float probability(float score, const query_terms &terms)
{
    return fast_exp(score - terms.shift) * terms.inverse;
}

template <class Tiling> KERNEL(ATTENTION_THREADS, Tiling::BLOCKS) attention_queries_gradient(JOB attention_job job)
{
    using T = typename Tiling::T;
    using stage = typename Tiling::stage;
    constexpr int N = Tiling::STREAMED / 8;
    const head_site site = head_site_of(job, job.queries, true);
    T *q = shared_memory<T>(), *dy = q + HELD_ROWS * Tiling::ROW;
    stage_rows<Tiling, HELD_ROWS>(q, job.q, site, site.first_row, job.queries);
    stage_rows<Tiling, HELD_ROWS>(dy, job.dy, site, site.first_row, job.queries);
    const query_terms terms[2] = {find_terms<T>(job, site, site.first_row + warp_row() + row_of(0)),
                                  find_terms<T>(job, site, site.first_row + warp_row() + row_of(2))};
    float dq[Tiling::WIDTH / 8][4] = {};
    const auto load = [&](int key, stage &to) { stage_keys<Tiling>(job, site, key, to); };
    const auto work = [&](int key, const stage &from) {
        float scores[N][4] = {}, score_grads[N][4] = {};
        multiply_rows<Tiling::WIDTH>(scores, q + warp_row() * Tiling::ROW, from.first, job.q.width, job.dtype);
        finish_scores<false>(job, site, scores, key);
        multiply_rows<Tiling::WIDTH>(score_grads, dy + warp_row() * Tiling::ROW, from.second, job.v.width, job.dtype);
        const uint32_t kept = own_kept_bits<false, N>(job, from.kept);
        EACH_SUM (j, i, N) {
            const float factor = kept >> (4 * j + i) & 1 ? job.dropout.scale : 0;
            scores[j][i] =
                probability(scores[j][i], terms[i / 2]) * fmaf(score_grads[j][i], factor, -terms[i / 2].delta);
        }
        multiply_weights(dq, scores, from.first, job.dtype);
    };
    stream_tiles<Tiling>(job, reinterpret_cast<stage *>(dy + HELD_ROWS * Tiling::ROW), 0, keys_seen(job, site),
                         has_rows(site, job.queries), load, work);
    write_sums<Tiling>(job, job.dq, site, job.queries, q, dq, {job.scale, job.scale});
}

/* Here the scores are transposed: their rows are keys. */
template <class Tiling> KERNEL(ATTENTION_THREADS, Tiling::BLOCKS) attention_keys_gradient(JOB attention_job job)
{
    using T = typename Tiling::T;
    using stage = typename Tiling::stage;
    constexpr int N = Tiling::STREAMED / 8;
    const head_site site = head_site_of(job, job.keys, false);
    T *k = shared_memory<T>(), *v = k + HELD_ROWS * Tiling::ROW;
    stage_rows<Tiling, HELD_ROWS>(k, job.k, site, site.first_row, job.keys);
    stage_rows<Tiling, HELD_ROWS>(v, job.v, site, site.first_row, job.keys);
    float dk[Tiling::WIDTH / 8][4] = {}, dv[Tiling::WIDTH / 8][4] = {};
    const auto load = [&](int query, stage &to) {
        stage_rows<Tiling, Tiling::STREAMED>(to.first, job.q, site, query, job.queries);
        stage_rows<Tiling, Tiling::STREAMED>(to.second, job.dy, site, query, job.queries);
        const int own = min_of(query + (int)threadIdx.x, job.queries - 1);
        if (threadIdx.x < Tiling::STREAMED)
            cp_async(&to.terms[threadIdx.x], &job.terms[site.index * job.queries + own]);
        stage_dropout<Tiling::STREAMED, HELD_ROWS>(job, site, to.kept, query, site.first_row);
    };
    const auto work = [&](int query, const stage &from) {
        float scores[N][4] = {}, score_grads[N][4] = {};
        multiply_rows<Tiling::WIDTH>(scores, k + warp_row() * Tiling::ROW, from.first, job.q.width, job.dtype);
        finish_scores<true>(job, site, scores, query);
        multiply_rows<Tiling::WIDTH>(score_grads, v + warp_row() * Tiling::ROW, from.second, job.v.width, job.dtype);
        const uint32_t kept = own_kept_bits<true, N>(job, from.kept);
        EACH_SUM (j, i, N) {
            const query_terms terms = from.terms[column_of(j, i)];
            const float p = probability(scores[j][i], terms), factor = kept >> (4 * j + i) & 1 ? job.dropout.scale : 0;
            score_grads[j][i] = p * fmaf(score_grads[j][i], factor, -terms.delta);
            scores[j][i] = p * factor;
        }
        multiply_weights(dv, scores, from.second, job.dtype);
        multiply_weights(dk, score_grads, from.first, job.dtype);
    };
    stream_tiles<Tiling>(job, reinterpret_cast<stage *>(v + HELD_ROWS * Tiling::ROW), job.causal ? site.first_row : 0,
                         job.queries, has_rows(site, job.keys), load, work);
    write_sums<Tiling>(job, job.dk, site, job.keys, k, dk, {job.scale, job.scale});
    write_sums<Tiling>(job, job.dv, site, job.keys, v, dv, {1, 1});
}

#endif
