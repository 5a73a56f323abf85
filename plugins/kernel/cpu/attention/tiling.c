/* Cuts the scores into strips of queries and blocks of keys, and says which of those meet. */
#include "attention.h"

/* Packed samples that are shorter share a block. */
#define FEWEST_KEYS 16

static int64_t most_blocks(const attention_plan *plan)
{
    return ceil_div(plan->keys, plan->block) + (plan->packed ? plan->keys / FEWEST_KEYS : 0) + 2;
}

int64_t most_strips(const attention_plan *plan)
{
    return ceil_div(plan->queries, plan->strip) + (plan->causal ? most_blocks(plan) : 0);
}

int64_t tiling_bytes(const attention_plan *plan)
{
    return (int64_t)sizeof(tiling) + most_strips(plan) * (int64_t)sizeof(query_strip) +
           most_blocks(plan) * (int64_t)sizeof(key_block);
}

/* The first key that a query sees in the prefix, or past it. The prefix counts as lying just before its sample. */
static int64_t first_key_of(const tiling *cuts, int64_t query, bool past_prefix)
{
    const attention_plan *plan = cuts->plan;
    const int64_t reach = cuts->lookback ? clamp(cuts->lookback[query], -INT32_MAX, INT32_MAX) : query;
    if (!past_prefix)
        return plan->window ? snug_max(reach + cuts->prefix - plan->window + 1, 0) : 0;
    return snug_max(query - (plan->window ? snug_min(reach, plan->window - 1) : reach), cuts->prefix);
}

int64_t hidden_keys(const tiling *cuts, score_tile at, int64_t query)
{
    return clamp(first_key_of(cuts, query, at.key >= cuts->prefix) - at.key, 0, at.keys);
}

/* Where the prefix or the packed sample ends that goes on at `key`. */
static int64_t end_of_run(const tiling *cuts, int64_t key)
{
    if (key < cuts->prefix)
        return cuts->prefix;
    const int64_t last = cuts->lookback ? snug_min(cuts->plan->keys, cuts->plan->queries) : 0;
    for (int64_t end = key + FEWEST_KEYS; end < last; end++)
        if (cuts->lookback[end] == 0)
            return end;
    return cuts->plan->keys;
}

static void add_blocks(tiling *cuts)
{
    for (int64_t key = 0, end = 0; key < cuts->plan->keys; key = end) {
        end = end_of_run(cuts, key);
        const int64_t each = piece_length(end - key, ceil_div(end - key, cuts->plan->block), LINE_FLOATS);
        for (; key < end; key += each)
            cuts->blocks[cuts->block_count++] = (key_block){key, snug_min(each, end - key)};
    }
}

static int64_t middle_of(key_block block)
{
    return block.key + block.keys / 2;
}

/* `anchor` is -1 for each strip's own middle. */
static void add_strips(tiling *cuts, int64_t query, int64_t end, int64_t anchor)
{
    for (; query < end; query += cuts->plan->strip) {
        query_strip strip = {query, snug_min(cuts->plan->strip, end - query), .first_key = {INT64_MAX, INT64_MAX}};
        strip.anchor = anchor < 0 ? query + strip.queries / 2 : snug_min(anchor, end - 1);
        for (int64_t row = query; row < query + strip.queries; row++) {
            for (int past = 0; past < 2; past++) {
                const int64_t first = first_key_of(cuts, row, past);
                strip.first_key[past] = snug_min(strip.first_key[past], first);
                strip.common_key[past] = snug_max(strip.common_key[past], first);
            }
        }
        cuts->strips[cuts->strip_count++] = strip;
    }
}

/* Causal strips start where blocks do. In the gradient they also go with that block, so that its tiles on the
 * diagonal are computed once. */
void make_tiling(void *memory, const attention_plan *plan, const int64_t *lookback, int64_t prefix)
{
    tiling *cuts = memory;
    query_strip *strips = (query_strip *)(cuts + 1);
    *cuts = (tiling){plan, lookback, clamp(prefix, 0, plan->keys), strips,
                     .blocks = (key_block *)(strips + most_strips(plan))};
    add_blocks(cuts);
    for (int64_t i = 0; plan->causal && i < cuts->block_count; i++) {
        const key_block block = cuts->blocks[i];
        add_strips(cuts, block.key, snug_min(block.key + block.keys, plan->queries),
                   plan->gradient ? middle_of(block) : -1);
    }
    add_strips(cuts, plan->causal ? plan->keys : 0, plan->queries, -1);
}

score_tile tile_of(const tiling *cuts, const query_strip *strip, key_block block)
{
    const bool past = block.key >= cuts->prefix;
    const int64_t seen = cuts->plan->causal ? strip->query + strip->queries : cuts->plan->keys;
    const int64_t end = snug_min(block.key + block.keys, seen);
    const int64_t keys = end > snug_max(block.key, strip->first_key[past]) ? end - block.key : 0;
    return (score_tile){strip->query, strip->queries, block.key, keys, strip->common_key[past] > block.key};
}

index_range strips_of_piece(const tiling *cuts, int64_t piece)
{
    const int64_t length = ceil_div(cuts->plan->queries, cuts->plan->pieces);
    index_range range = {0};
    for (int64_t i = 0; i < cuts->strip_count; i++) {
        range.first += cuts->strips[i].anchor < piece * length;
        range.end += cuts->strips[i].anchor < (piece + 1) * length;
    }
    return range;
}

index_range blocks_of_piece(const tiling *cuts, int64_t piece)
{
    const int64_t length = ceil_div(cuts->plan->keys, cuts->plan->pieces);
    index_range range = {0};
    for (int64_t i = 0; i < cuts->block_count; i++) {
        range.first += middle_of(cuts->blocks[i]) < piece * length;
        range.end += middle_of(cuts->blocks[i]) < (piece + 1) * length;
    }
    return range;
}

int64_t longest_piece(const attention_plan *plan, int64_t length)
{
    return snug_min(ceil_div(length, plan->pieces) + snug_max(plan->block, plan->strip), length);
}
