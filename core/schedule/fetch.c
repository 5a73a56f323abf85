#include "schedule/fetch.h"

/* A ring of this many average weights holds a transformer's layer, whose backward pass then finds the weights that its
 * recomputation fetched. A larger weight, such as a token table, is the last to leave the device. */
enum { SHARES = 64, RING_WEIGHTS = 8 };

/* With no store, blocks are rounded from their weight again each time. */
static bool lies_in_file(const fetching *fetching, const state *state)
{
    const bool as_held =
        state->stored.type.dtype == state->spec.type.dtype && !(state->stored.file && state->stored.file->file.data);
    return fetching->reads_files && !state->part.cut.blocks && (state->original ? !fetching->has_store : as_held);
}

/* Multiples of the golden ratio fall evenly, whatever the period of the layers. */
static bool is_fetched(const fetching *fetching, const state *state)
{
    return state && state->base && state->spec.type.rank > 1 && state_bytes(state) > 0 &&
           state_bytes(state) <= fetching->largest &&
           (int32_t)(((uint64_t)state->id / 2 * 0x9E3779B9U & UINT32_MAX) * SHARES >> 32) < fetching->share &&
           (fetching->has_store || lies_in_file(fetching, state));
}

/* Returns their average size. */
static int64_t measure(fetching *fetching, const model *model, const device *device)
{
    int64_t count = 0, rooms = 0;
    fetching->bytes = fetching->ring_bytes = 0;
    FOR_EACH (state, model->states.all) {
        if (!is_fetched(fetching, state))
            continue;
        count++;
        rooms += ring_room(state);
        fetching->bytes += state_resident_bytes(state, device);
        fetching->ring_bytes = MAX(fetching->ring_bytes, ring_room(state));
    }
    const int64_t average = align_up(rooms / MAX(count, 1), STORE_ALIGNMENT);
    fetching->ring_bytes = MAX(fetching->ring_bytes, MIN(RING_WEIGHTS, count / 4) * average);
    return average;
}

fetching fetching_choose(const model *model, const device *device, const char *offload_dir, int64_t excess)
{
    const bool able = device_has_stores(device);
    fetching all = {able && device->table->read_file, able && (offload_dir || !device->info.host_memory), SHARES,
                    .largest = INT64_MAX, .rate = device->info.offload_rate};
    fetching some = all;
    some.largest = RING_WEIGHTS * measure(&all, model, device);
    for (some.share = 0; some.share <= SHARES; some.share++) {
        measure(&some, model, device);
        if (some.bytes - some.ring_bytes >= excess)
            return some;
    }
    return all.bytes > all.ring_bytes ? all : (fetching){0};
}

const state *fetched_input(const fetching *fetching, const task *task, int32_t input)
{
    const storage *storage = task->locations[input].storage;
    return storage && is_fetched(fetching, storage->state) ? storage->state : NULL;
}

int64_t ring_room_for_inputs(const fetching *fetching, const task *task)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < task->input_count; i++)
        bytes += ring_room(fetched_input(fetching, task, i));
    return bytes;
}

snug_status fetching_place(const fetching *fetching, model *model, device *device, const char *offload_dir)
{
    state_table *table = &model->states;
    bool placed = true;
    FOR_EACH (state, table->all)
        placed &=
            !state->base || state->part.absent || (state->at.ready && !state->at.memory == is_fetched(fetching, state));
    if (placed)
        return SNUG_OK;
    /* What leaves goes first, so that the budget holds throughout. */
    device_close_store(device, &table->store);
    int64_t store_bytes = 0;
    FOR_EACH (state, table->all) {
        const bool fetched = is_fetched(fetching, state);
        if (fetched)
            device_release(device, &state->at.memory);
        state->at.ready = state->at.memory ? state->at.ready : fetched && lies_in_file(fetching, state);
        if (state->base)
            state->at.kind = !fetched ? ON_DEVICE : state->at.ready ? IN_FILE : IN_STORE;
        state->at.store_offset = store_bytes;
        store_bytes += fetched && !state->at.ready ? ring_room(state) : 0;
    }
    if (store_bytes)
        TRY(DEVICE_CALL(device, open_store, offload_dir, store_bytes, &table->store));
    FOR_EACH (state, table->all) {
        if (!state->base || state->at.ready || state->part.absent)
            continue;
        state->at.store = table->store;
        if (!state->at.memory && !is_fetched(fetching, state))
            TRY(annotate(table->pool->context, device_allocate(device, state_bytes(state), &state->at.memory),
                         "%s does not fit, so set a memory.budget", state->spec.name));
        TRY(model_load_state(model, device, state, &state->stored));
    }
    return SNUG_OK;
}
