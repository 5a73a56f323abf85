#include "checkpoint/shared/skyline.h"

#include <snug/util.h>
#include <stdlib.h>

enum { NO_BLOCK = -1, MOST_TREE_LEVELS = 32 };

/* A node of a tree over the blocks that are not placed yet. */
struct waiting {
    int32_t best;
    int32_t latest_first, earliest_last;
};

struct ledge {
    int32_t first, last;
    int64_t height;
};

static const struct waiting NONE_WAITING = {NO_BLOCK, -1, INT32_MAX};

/* Z-order over (first, last), so that each node of the tree holds blocks with like lifetimes. */
static int compare_lifetimes(const void *left, const void *right)
{
    const block *a = left, *b = right;
    const uint32_t firsts = (uint32_t)(a->first ^ b->first), lasts = (uint32_t)(a->last ^ b->last);
    if (firsts < lasts && firsts < (firsts ^ lasts))
        return a->last < b->last ? -1 : 1;
    if (firsts != 0)
        return a->first < b->first ? -1 : 1;
    return (a->owner > b->owner) - (a->owner < b->owner);
}

snug_status skyline_open(skyline *line, snug_host *host, block *blocks, int32_t count)
{
    *line = (skyline){.blocks = blocks, .count = count, .leaf_count = 1};
    while (line->leaf_count < count)
        line->leaf_count *= 2;
    line->tree = host->allocate(host, 2 * (int64_t)sizeof *line->tree * line->leaf_count);
    line->ledges = host->allocate(host, 2 * (int64_t)sizeof *line->ledges * (count + 1));
    if (!line->tree || !line->ledges)
        return SNUG_OUT_OF_MEMORY;
    qsort(blocks, (size_t)count, sizeof *blocks, compare_lifetimes);
    return SNUG_OK;
}

void skyline_close(skyline *line, snug_host *host)
{
    host->release(host, line->tree);
    host->release(host, line->ledges);
}

static bool goes_before(const skyline *line, int32_t a, int32_t b)
{
    return a != NO_BLOCK && (b == NO_BLOCK || line->blocks[a].priority > line->blocks[b].priority);
}

static void join_children(skyline *line, int32_t node)
{
    const struct waiting a = line->tree[2 * node], b = line->tree[2 * node + 1];
    line->tree[node] = (struct waiting){goes_before(line, b.best, a.best) ? b.best : a.best,
                                        (int32_t)snug_max(a.latest_first, b.latest_first),
                                        (int32_t)snug_min(a.earliest_last, b.earliest_last)};
}

static int32_t take_best_within(skyline *line, struct ledge ledge)
{
    int32_t stack[MOST_TREE_LEVELS + 1], depth = 0, best = NO_BLOCK;
    stack[depth++] = 1;
    while (depth > 0) {
        const int32_t node = stack[--depth];
        const struct waiting *below = &line->tree[node];
        if (below->latest_first < ledge.first || below->earliest_last > ledge.last ||
            !goes_before(line, below->best, best))
            continue;
        if (line->blocks[below->best].first >= ledge.first && line->blocks[below->best].last <= ledge.last) {
            best = below->best;
        } else {
            stack[depth++] = 2 * node + 1;
            stack[depth++] = 2 * node;
        }
    }
    if (best != NO_BLOCK) {
        line->tree[line->leaf_count + best] = NONE_WAITING;
        for (int32_t node = (line->leaf_count + best) / 2; node > 0; node /= 2)
            join_children(line, node);
    }
    return best;
}

int64_t skyline_pack(skyline *line)
{
    for (int32_t i = 0; i < line->leaf_count; i++)
        line->tree[line->leaf_count + i] =
            i < line->count ? (struct waiting){i, line->blocks[i].first, line->blocks[i].last} : NONE_WAITING;
    for (int32_t node = line->leaf_count - 1; node > 0; node--)
        join_children(line, node);

    /* Any ledge that is lower than both its neighbours can be filled, as nothing from elsewhere can get in. The ledges
     * to the left and right of the present one are two stacks, at the two ends of one array. */
    struct ledge *const start = line->ledges, *const end = start + 2 * line->count + 2;
    struct ledge *left = start, *right = end, here = {0, INT32_MAX - 1, 0};
    int64_t height = 0;
    while (line->tree[1].best != NO_BLOCK) {
        const int64_t on_left = left > start ? left[-1].height : INT64_MAX;
        const int64_t on_right = right < end ? right->height : INT64_MAX;
        if (on_left == here.height) {
            here.first = (--left)->first;
        } else if (on_right == here.height) {
            here.last = (right++)->last;
        } else if (on_left < here.height) {
            *--right = here;
            here = *--left;
        } else if (on_right < here.height) {
            *left++ = here;
            here = *right++;
        } else {
            const int32_t best = take_best_within(line, here);
            if (best == NO_BLOCK) {
                here.height = snug_min(on_left, on_right);
                continue;
            }
            block *placed = &line->blocks[best];
            placed->offset = here.height;
            if (here.first < placed->first)
                *left++ = (struct ledge){here.first, placed->first - 1, here.height};
            if (placed->last < here.last)
                *--right = (struct ledge){placed->last + 1, here.last, here.height};
            here = (struct ledge){placed->first, placed->last, here.height + placed->bytes};
            height = snug_max(height, here.height);
        }
    }
    return height;
}
