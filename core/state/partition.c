#include "state/partition.h"

void state_cut(state *state, snug_cut cut, int32_t rank, int32_t ranks)
{
    partition *part = &state->part;
    int64_t inner = 1;
    for (int32_t axis = cut.axis + 1; axis < part->whole.rank; axis++)
        inner *= part->whole.shape[axis];
    const int64_t block = part->whole.shape[cut.axis] / cut.blocks;
    const int64_t length = snug_share_length(block / cut.unit, rank, ranks) * cut.unit;
    part->cut = cut;
    part->period = block * inner;
    part->cut_unit = cut.unit * inner;
    part->start = snug_share_start(block / cut.unit, rank, ranks) * part->cut_unit;
    part->run = length * inner;
    state->spec.type.shape[cut.axis] = length * cut.blocks;
}

/* Either keeps shards aligned on any device. The longer holds a block of 8-bit state. */
int64_t state_shard_unit(const state *state, int32_t ranks)
{
    const int64_t elements = snug_type_elements(&state->spec.type);
    for (int64_t unit = 256; unit >= 64; unit /= 4)
        if (elements % unit == 0 && elements / unit >= ranks)
            return unit;
    return 0;
}

void state_shard(state *state, int32_t rank, int32_t ranks)
{
    const int64_t unit = state->part.shard_unit = state_shard_unit(state, ranks);
    assert(unit > 0);
    const int64_t runs = snug_type_elements(&state->spec.type) / unit;
    state->part.sharded = true;
    state->part.unsharded = state->spec.type;
    state->part.skipped = snug_share_start(runs, rank, ranks) * unit;
    state->spec.type = (snug_type){state->spec.type.dtype, 1, {snug_share_length(runs, rank, ranks) * unit}};
}

snug_status state_declare_beside(state_table *table, snug_state_spec spec, state *like, state **out_state)
{
    const snug_type own = spec.type;
    const bool alike = snug_type_same_shape(&own, &like->spec.type);
    state *weight = like->original ? like->original : like;
    FAIL_IF(!alike && own.rank > 0 && (like->part.cut.blocks || like->part.sharded), table->pool->context,
            "it claims to be element-wise, but \"%s\" is no scalar and has not its weight's shape", spec.name);
    spec.type = alike ? like->part.whole : own;
    spec.type.dtype = own.dtype;
    TRY(state_declare(table, &spec, out_state));
    state *declared = *out_state;
    if (!declared->original)
        declared->part = alike ? like->part : (partition){.stages = like->part.stages, .absent = like->part.absent};
    else if (declared->original != weight)
        declared->part = (partition){0};
    declared->original = declared->original ? declared->original : weight;
    declared->part.whole = declared->original == weight ? spec.type : own;
    declared->spec.type = own;
    return SNUG_OK;
}

bool state_is_counted(const state *state, const ranks *ranks)
{
    const partition *part = &state->part;
    const uint64_t first_stage = part->stages ? part->stages & -part->stages : 1;
    return first_stage >> ranks->places[SNUG_GROUP_PIPELINE] == 1 &&
           (part->cut.blocks || ranks->places[SNUG_GROUP_TENSOR] == 0) &&
           (part->sharded || ranks->places[SNUG_GROUP_DATA] == 0);
}

int64_t state_next_range(const state *state, int64_t index, int64_t *out_own)
{
    const partition *part = &state->part;
    const int64_t rest = snug_type_elements(&part->whole) - index;
    int64_t length = rest, own = index;
    *out_own = NOT_HELD;
    if (part->period) {
        const int64_t within = index % part->period - part->start;
        if (within < 0 || within >= part->run)
            return within < 0 ? -within : part->period - part->start - within;
        own = index / part->period * part->run + within;
        length = part->run - within;
    }
    own -= part->skipped;
    if (own >= state_elements(state) || part->absent)
        return rest;
    if (own < 0)
        return MIN(length, -own);
    *out_own = own;
    return MIN(length, state_elements(state) - own);
}

/* Each element comes from one rank and is zero on the others, so a sum of integers carries its bits. */
snug_status state_gather(ranks *ranks, device *device, const state *state, int64_t first, int64_t count, void *to)
{
    const snug_dtype dtype = state->spec.type.dtype;
    if (!state_is_spread(state))
        return state_read(device, state, first, count, to, dtype);
    const int64_t size = snug_dtype_bytes(dtype), words = (count * size + 3) / 4;
    memset(to, 0, (size_t)words * 4);
    for (int64_t done = 0, own, length; done < count && state_is_counted(state, ranks); done += length) {
        length = state_next_range(state, first + done, &own);
        length = MIN(length, count - done);
        if (own != NOT_HELD)
            TRY(state_read(device, state, own, length, (char *)to + done * size, dtype));
    }
    TRY(ranks_agree(ranks));
    return ranks_exchange_on_host(
        ranks, (snug_exchange){SNUG_ALL_REDUCE, .dtype = SNUG_I32, .count = words, .from = to, .to = to});
}

snug_status state_read_whole(ranks *ranks, device *device, const state *state, void *to, snug_dtype dtype)
{
    const int64_t elements = snug_type_elements(&state->part.whole);
    if (!state_is_spread(state))
        return to ? state_read(device, state, 0, elements, to, dtype) : SNUG_OK;
    char *chunk = device->bounce;
    for (int64_t first = 0, count; first < elements; first += count) {
        count = MIN(elements - first, state_chunk_elements(device, state));
        TRY(state_gather(ranks, device, state, first, count, chunk));
        REFUSE_IF(to && convert_elements((char *)to + first * snug_dtype_bytes(dtype), dtype, chunk,
                                         state->spec.type.dtype, count) >= 0,
                  ranks->context, "an element of \"%s\" does not fit in %s", state->spec.name, snug_dtype_name(dtype));
    }
    return SNUG_OK;
}
