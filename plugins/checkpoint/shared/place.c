/* Packing lifetimes is NP-hard. A pass over the skyline with the largest blocks first is nearly perfect for a step
 * that recomputes nothing. One that fills its budget many times over needs a search, which changes the priority of
 * groups of blocks near one that sticks out. */
#include "checkpoint/shared/place.h"

#include "checkpoint/shared/skyline.h"

#include <math.h>
#include <snug/util.h>
#include <stdlib.h>

enum {
    SLIGHT_SHARE = 512, /* the smallest blocks, up to this part of the peak, go in a zone of their own */
    WASTE_SHARE = 200,  /* no search tries to get closer to the peak than this part of it */
    PATIENCE = 120,     /* passes with no gain, before the search starts afresh */
    PASSES_PER_BLOCK = 8,
    MOST_PLACEMENTS = 1500000, /* in all passes together */
};

typedef struct packer {
    snug_host *host;
    snug_interval *intervals;
    int32_t count, steps;
    int64_t *changes; /* of the live bytes, at each step */
    uint64_t random;

    skyline line;
    block *accepted; /* the line's blocks after the last pass that was no worse than those before it */
    int64_t base, target, best;
    double overflow; /* of the accepted pass */
} packer;

static double random_share(packer *state)
{
    state->random = state->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(state->random >> 11) * 0x1p-53;
}

/* Of the intervals of more than `least` and at most `most` bytes. */
static int64_t peak_of(packer *state, int64_t least, int64_t most)
{
    memset(state->changes, 0, (size_t)(state->steps + 1) * sizeof(int64_t));
    for (const snug_interval *span = state->intervals; span && span < state->intervals + state->count; span++)
        if (span->bytes > least && span->bytes <= most) {
            state->changes[span->first] += span->bytes;
            state->changes[span->last + 1] -= span->bytes;
        }
    int64_t live = 0, peak = 0;
    for (int32_t step = 0; step < state->steps; step++) {
        live += state->changes[step];
        peak = snug_max(peak, live);
    }
    return peak;
}

/* Packs by the priorities as they are, and returns how much sticks out above the target. */
static double pack(packer *state)
{
    const int64_t height = state->base + skyline_pack(&state->line);
    double squares = 0;
    for (const block *item = state->line.blocks; item < state->line.blocks + state->line.count; item++) {
        const double above = (double)snug_max(state->base + item->offset + item->bytes - state->target, 0);
        squares += above * above;
        if (height < state->best)
            state->intervals[item->owner].offset = state->base + item->offset;
    }
    state->best = snug_min(state->best, height);
    return (double)(height - state->target) + 0.3 * sqrt(squares);
}

static void try_priorities(packer *state)
{
    const double overflow = pack(state);
    const size_t bytes = (size_t)state->line.count * sizeof(block);
    if (overflow <= state->overflow) {
        state->overflow = overflow;
        memcpy(state->accepted, state->line.blocks, bytes);
    } else {
        memcpy(state->line.blocks, state->accepted, bytes);
    }
}

static void try_by_shape(packer *state, double power_of_length)
{
    for (block *item = state->line.blocks; item < state->line.blocks + state->line.count; item++)
        item->priority =
            pow((double)item->bytes, 1 - power_of_length) * pow(item->last - item->first + 1, power_of_length);
    try_priorities(state);
}

/* A random block that is live at the same time as `other`, or with NULL one that sticks out. */
static const block *pick_block(packer *state, const block *other)
{
    const block *picked = state->accepted;
    int32_t seen = 0;
    for (int32_t i = 0; i < state->line.count; i++) {
        const block *item = &state->accepted[i];
        const bool qualifies = other ? item->first <= other->last && item->last >= other->first
                                     : state->base + item->offset + item->bytes > state->target;
        if (qualifies && random_share(state) * ++seen < 1)
            picked = item;
    }
    return picked;
}

static void try_random_change(packer *state)
{
    const block *centre = pick_block(state, NULL);
    if (random_share(state) < 0.5)
        centre = pick_block(state, centre);
    const double reach = (centre->last - centre->first + 1) * pow(random_share(state), 2) * 0.7;
    const double factor = exp(6 * random_share(state) - 2.2);
    const int kind = (int)(4 * random_share(state));
    for (block *item = state->line.blocks; item < state->line.blocks + state->line.count; item++) {
        const int32_t later_start = item->first - centre->first, earlier_end = centre->last - item->last;
        const bool in_group[] = {
            later_start == 0 && earlier_end == 0,
            abs(later_start) <= reach && abs(earlier_end) <= reach,
            later_start <= reach && earlier_end <= reach,
            abs(earlier_end) <= reach && item->bytes / 4 <= centre->bytes,
        };
        item->priority *= in_group[kind] ? factor : 1;
    }
    try_priorities(state);
}

/* Puts the intervals of more than `least` and at most `most` bytes on top of those placed before, and searches for up
 * to `placements` until they end at `target`. */
static snug_status pack_zone(packer *state, int64_t least, int64_t most, int64_t target, int64_t placements)
{
    block *blocks = state->accepted + state->count;
    int32_t count = 0;
    for (int32_t i = 0; i < state->count; i++) {
        const snug_interval *span = &state->intervals[i];
        if (span->bytes > least && span->bytes <= most)
            blocks[count++] = (block){.first = span->first, .last = span->last, .owner = i, .bytes = span->bytes};
    }
    skyline_close(&state->line, state->host);
    SNUG_TRY(skyline_open(&state->line, state->host, blocks, count));
    state->base = state->best;
    state->best = INT64_MAX;
    state->target = target;
    const int64_t passes = snug_min((int64_t)count * PASSES_PER_BLOCK, placements / (count + 1));
    int64_t pass = 0;
    for (int round = 0; round == 0 || (pass < passes && state->best > target); round++) {
        static const double powers[] = {0.5, 0.01, 0.25, 0.75};
        state->overflow = INFINITY;
        for (size_t i = 0; i < sizeof powers / sizeof *powers && (i == 0 || state->best > target); i++)
            try_by_shape(state, round == 0 ? powers[i] : 0.7 * random_share(state));
        for (int64_t last_gain = pass; pass < snug_min(passes, last_gain + PATIENCE) && state->best > target; pass++) {
            SNUG_TRY(state->host->poll_cancel(state->host));
            const double before = state->overflow;
            try_random_change(state);
            last_gain = state->overflow < before * 0.98 ? pass : last_gain;
        }
    }
    return SNUG_OK;
}

static snug_status pack_zones(packer *state)
{
    const int64_t peak = peak_of(state, 0, INT64_MAX);
    /* Small blocks among the large would leave ledges of slightly different heights, and take turns from them. */
    int64_t slight = peak / SLIGHT_SHARE;
    while (peak_of(state, 0, slight) > peak / SLIGHT_SHARE)
        slight /= 2;
    SNUG_TRY(pack_zone(state, 0, slight, 0, 0));
    return pack_zone(state, slight, INT64_MAX, peak + peak / WASTE_SHARE, MOST_PLACEMENTS);
}

snug_status place_intervals(snug_host *host, snug_interval *intervals, int32_t count)
{
    packer state = {.host = host, .intervals = intervals, .count = count};
    for (int32_t i = 0; i < count; i++) {
        state.steps = (int32_t)snug_max(state.steps, intervals[i].last + 1);
        intervals[i].offset = 0;
    }
    state.changes = host->allocate(host, (int64_t)sizeof(int64_t) * (state.steps + 1));
    state.accepted = host->allocate(host, 2 * (int64_t)sizeof(block) * count);
    const snug_status status = state.changes && state.accepted ? pack_zones(&state) : SNUG_OUT_OF_MEMORY;
    skyline_close(&state.line, host);
    host->release(host, state.changes);
    host->release(host, state.accepted);
    return status;
}
