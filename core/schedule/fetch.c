#include "schedule/fetch.h"

/* A ring of this many average weights holds a transformer's layer, whose backward pass then finds the weights that its
 * recomputation fetched. A larger weight that is needed whole is the last to leave the device. */
enum { SHARES = 64, RING_WEIGHTS = 8 };

/* With no store, blocks are rounded from their weight again each time. */
bool lies_in_file(const fetching *fetching, const state *state)
{
    const bool as_held =
        state->stored.type.dtype == state->spec.type.dtype && !(state->stored.file && state->stored.file->file.data);
    return fetching->reads_files && state->base && !state->part.cut.blocks &&
           (state->original ? !fetching->has_store : as_held);
}

/* Multiples of the golden ratio fall evenly, whatever the period of the layers. */
bool is_fetched(const fetching *fetching, const state *state)
{
    if (!state || state->spec.type.rank < 2 || state_bytes(state) == 0 ||
        !(state->base ? fetching->has_store || lies_in_file(fetching, state)
                      : fetching->trained && state_is_own_weight(state)))
        return false;
    return state_bytes(state) > fetching->widest ||
           (state_bytes(state) <= fetching->largest &&
            (int32_t)(((uint64_t)state->id / 2 * 0x9E3779B9U & UINT32_MAX) * SHARES >> 32) < fetching->share);
}

/* Returns the average size of those that pass through the ring. */
static int64_t measure(fetching *fetching, const model *model, const device *device)
{
    int64_t count = 0, rooms = 0;
    fetching->bytes = fetching->ring_bytes = 0;
    FOR_EACH (state, model->states.all) {
        if (!is_fetched(fetching, state))
            continue;
        const int64_t room = state_bytes(state) > fetching->widest ? 0 : state_store_bytes(state);
        count += room > 0;
        rooms += room;
        fetching->bytes += state_resident_bytes(state, device);
        fetching->ring_bytes = MAX(fetching->ring_bytes, room);
    }
    const int64_t average = align_up(rooms / MAX(count, 1), STORE_ALIGNMENT);
    fetching->ring_bytes = MAX(fetching->ring_bytes, MIN(RING_WEIGHTS, count / 4) * average);
    return average;
}

fetching fetching_choose(fetching all, const model *model, const device *device, int64_t excess, int64_t room,
                         double ring_share)
{
    all.share = SHARES;
    all.largest = INT64_MAX;
    fetching some = all;
    some.largest = RING_WEIGHTS * measure(&all, model, device);
    for (some.share = 0; some.share <= SHARES && excess + room > 0; some.share++) {
        measure(&some, model, device);
        if (some.bytes - some.ring_bytes >= excess + room)
            return some;
    }
    if (all.bytes <= all.ring_bytes || excess + room <= 0)
        return (fetching){0};
    const int64_t spare = all.bytes - excess, most = MAX(spare - room, (int64_t)((double)spare * ring_share));
    all.ring_bytes = MIN(all.ring_bytes, MAX(most, 0) / STORE_ALIGNMENT * STORE_ALIGNMENT);
    return all;
}

const state *whole_state(const task *task, int32_t tensor)
{
    const bool in_pieces = tensor < MIN(task->input_count, 64) && task->choice.piecewise >> tensor & 1U;
    return in_pieces ? NULL : state_at(task, tensor);
}

int32_t first_alias(const task *task, int32_t tensor)
{
    int32_t first = 0;
    while (whole_state(task, first) != whole_state(task, tensor))
        first++;
    return first;
}

int64_t ring_room_for_task(const fetching *fetching, const task *task)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < task->input_count + task->output_count; i++)
        if (is_fetched(fetching, whole_state(task, i)) && first_alias(task, i) == i)
            bytes += state_store_bytes(whole_state(task, i));
    return bytes;
}

static bool is_stored_base(const state *state)
{
    return state->base && state->at.kind == IN_STORE;
}

static snug_status place_base(const fetching *fetching, model *model, device *device, const char *offload_dir)
{
    state_table *table = &model->states;
    bool placed = true;
    FOR_EACH (state, table->all)
        placed &=
            !state->base || state->part.absent || (state->at.ready && !state->at.memory == is_fetched(fetching, state));
    if (placed)
        return SNUG_OK;
    device_close_store(device, &table->store);
    FOR_EACH (state, table->all) {
        const bool fetched = is_fetched(fetching, state);
        if (!state->base)
            continue;
        if (fetched)
            device_release(device, &state->at.memory);
        state->at.ready = state->at.memory ? state->at.ready : fetched && lies_in_file(fetching, state);
        state->at.kind = !fetched ? ON_DEVICE : state->at.ready ? IN_FILE : IN_STORE;
    }
    TRY(states_open_store(table, device, offload_dir, is_stored_base, &table->store));
    FOR_EACH (state, table->all) {
        if (!state->base || state->at.ready || state->part.absent)
            continue;
        if (!state->at.memory && !is_fetched(fetching, state))
            TRY(annotate(table->pool->context, device_allocate(device, state_bytes(state), &state->at.memory),
                         "%s does not fit, so set a memory.budget", state->spec.name));
        TRY(model_load_state(model, device, state, &state->stored));
    }
    return SNUG_OK;
}

/* What leaves goes first, so that the budget holds throughout. */
snug_status fetching_place(const fetching *fetching, model *model, device *device, const char *offload_dir)
{
    FOR_EACH (state, model->states.all)
        if (!state->base && state->at.kind != IN_STORE && is_fetched(fetching, state))
            TRY(state_move(&model->states, device, offload_dir, state, true));
    TRY(place_base(fetching, model, device, offload_dir));
    FOR_EACH (state, model->states.all)
        if (!state->base && state->at.kind == IN_STORE && !is_fetched(fetching, state))
            TRY(state_move(&model->states, device, offload_dir, state, false));
    return SNUG_OK;
}
