/* Attention and its gradient, as FlashAttention (Dao et al. 2022). A strip of queries meets a block of keys at a time,
 * so the scores never leave the cache. Every tensor may have any strides, and k and v may have fewer heads than q.
 *
 * Strips and blocks depend on the shapes and the packed samples alone, and each sum takes its tiles in their order.
 * Threads only choose how many pieces a head is cut into, so their number changes no bit. */
#ifndef CPU_ATTENTION_ATTENTION_H
#define CPU_ATTENTION_ATTENTION_H

#include "dnn/gemm.h"

/* A head's matrices. The last three are the gradient's results. */
enum { Q, K, V, Y, DY, DQ, DK, DV, MATRICES };

/* The inputs, counted from q. The gradient has dy before them, and the last two after y and stats. */
enum { QUERY, KEY, VALUE, MASK, RANDOM_KEY, RESULT, STATS, GRADIENT_LOOKBACK, LOOKBACK = RESULT };

typedef struct attention_plan {
    bool gradient, causal, unpacked;
    bool copies_mask;                                  /* as its rows are not runs of float32 */
    bool packed;                                       /* it has a lookback */
    const block_kernels *narrow;                       /* for products of two inputs */
    int64_t batch, heads, queries, keys, depth, width; /* B, H, S, T, D and E */
    int64_t group;                                     /* of heads that share keys and values */
    int64_t window;
    float scale, soft_cap;
    double dropout;
    int64_t stream;
    snug_random_share share; /* of the scores */
    int64_t strip, block;    /* the longest */
    int64_t pieces;
    int64_t depth_pitch, width_pitch, score_pitch;
    int64_t tilings, tiling_count, tiling_floats; /* in the workspace: one for all samples, or one for each */
    thread_scratch scratch;
} attention_plan;

/* ---- tiling.c ---- */

typedef struct query_strip {
    int64_t query, queries;
    int64_t anchor; /* the place that decides which piece has it */
    /* In the prefix and past it: the first key that some query sees, and that from which all do. */
    int64_t first_key[2], common_key[2];
} query_strip;

typedef struct key_block {
    int64_t key, keys;
} key_block;

/* How one sample's scores are cut. A block starts where a packed sample does, so that few tiles need a mask. */
typedef struct tiling {
    const attention_plan *plan;
    const int64_t *lookback; /* optional */
    int64_t prefix;
    query_strip *strips;
    key_block *blocks;
    int64_t strip_count, block_count;
} tiling;

/* The scores of a strip of queries and a block of keys. */
typedef struct score_tile {
    int64_t query, queries, key, keys;
    bool hides; /* a window or a lookback hides some of the first keys */
} score_tile;

typedef struct index_range {
    int64_t first, end;
} index_range;

int64_t most_strips(const attention_plan *plan);
int64_t tiling_bytes(const attention_plan *plan);
/* `memory` has `tiling_bytes`, and starts with the tiling. */
void make_tiling(void *memory, const attention_plan *plan, const int64_t *lookback, int64_t prefix);
/* It has no keys if the strip sees none of the block. */
score_tile tile_of(const tiling *cuts, const query_strip *strip, key_block block);
/* How many of a tile's first keys a query does not see. */
int64_t hidden_keys(const tiling *cuts, score_tile at, int64_t query);
index_range strips_of_piece(const tiling *cuts, int64_t piece);
index_range blocks_of_piece(const tiling *cuts, int64_t piece);
/* The most queries or keys that a piece can have, of so many. */
int64_t longest_piece(const attention_plan *plan, int64_t length);

static inline bool in_range(index_range range, int64_t index)
{
    return index >= range.first && index < range.end;
}

/* ---- head.c ---- */

typedef struct attention_job {
    const snug_host *host;
    const snug_launch *launch;
} attention_job;

/* A task's view of one head, and the parts of its scratch. */
typedef struct head {
    const attention_plan *plan;
    const block_kernels *kernels;
    const vector_rows *rows;
    const tiling *cuts;
    matrix at[MATRICES], mask;
    prefetch_runs prefetches[MATRICES]; /* the next head's inputs and this one's results, if they fit in the cache */
    bool is_short;                      /* they do */
    float *stats;
    dropout_stream random;
    uint64_t first_position; /* of the head's scores among the random numbers */

    bool *met; /* for each strip: whether a tile of it has been computed */
    float *packed_keys, *packed_values, *packed_left, *scores, *strip_mask;
    float *row_values; /* the online softmax's factors for a strip, or the gradient's delta for all queries */
    float *sums;       /* of y or dq, for the piece's queries */
    float *packed_plain_keys, *strip_q, *strip_dy, *score_grads, *dk, *dv; /* the gradient's */
} head;

int64_t head_scratch_floats(const snug_host *host, const attention_plan *plan);
/* `index` counts the heads of q through all samples. No strip has been met. */
head open_head(const attention_job *job, int64_t index, int64_t task_number, int32_t thread);
/* A transposed block of K or V meets an input, and a plain one meets probabilities. */
panels pack_block(const head *task, float *scratch, int which, key_block block, bool transposed);
score_strip scores_at(const head *task, score_tile at);
/* Of a strip of an input with the transpose of a packed block of another. */
block_gemm input_product(const head *task, float *to, matrix strip, panels block, score_tile at, int64_t depth);
/* to = probabilities b, or with `adding`, to += probabilities b */
block_gemm weighted_product(const head *task, matrix to, bool adding, matrix probabilities, panels b, gemm_extent size);
/* Meanwhile it prefetches what follows the tile in the matrices from `first` to `last`. */
void multiply_tile(const head *task, const block_kernels *kernels, block_gemm block, score_tile at, int first,
                   int last);

/* AMX takes float32 probabilities in two rounds: as bfloat16, and then what that left out. Integers take them in the
 * gradient only: the scales of v would make a query's result depend on keys that it does not see. */
static inline bool packs_probabilities(const attention_plan *plan)
{
    return plan->narrow->uses_amx || (plan->narrow->quantizes && plan->gradient);
}

static inline const block_kernels *probability_kernels(const head *task)
{
    return packs_probabilities(task->plan) ? task->plan->narrow : task->kernels;
}

/* ---- The tasks, whose argument is an attention_job ---- */

/* One for each piece of each head of q. */
void attend(void *job, int64_t number, int32_t thread);
/* One for each piece of each head of k. */
void differentiate_attention(void *job, int64_t number, int32_t thread);

#endif
