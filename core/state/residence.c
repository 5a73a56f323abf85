#include "state/residence.h"

int64_t state_resident_bytes(const state *state, const device *device)
{
    return state_is_offloaded(state) || state_borrows_memory(state)
               ? 0
               : align_up(state_bytes(state), device->info.alignment);
}

int64_t states_resident_bytes(const state_table *table, const device *device)
{
    int64_t bytes = 0;
    FOR_EACH (state, table->all)
        bytes += state_resident_bytes(state, device);
    return bytes;
}

snug_status states_open_store(state_table *table, device *device, const char *offload_dir,
                              bool (*belongs)(const state *), snug_store **store)
{
    int64_t bytes = 0;
    FOR_EACH (state, table->all) {
        state->at.store_offset = belongs(state) ? bytes : state->at.store_offset;
        bytes += belongs(state) ? state_store_bytes(state) : 0;
    }
    if (bytes && !*store)
        TRY(DEVICE_CALL(device, open_store, offload_dir, bytes, store));
    FOR_EACH (state, table->all)
        state->at.store = belongs(state) ? *store : state->at.store;
    return SNUG_OK;
}

snug_status states_allocate(state_table *table, device *device, const char *offload_dir)
{
    FOR_EACH (state, table->all) {
        if (state->part.absent || state->base)
            continue;
        if (state->at.kind == IN_ORIGINAL)
            state->at.memory = state->original->at.memory + state->part.skipped * (int64_t)sizeof(float);
        else if (!state->at.memory && state->at.kind == ON_DEVICE)
            TRY(annotate(table->pool->context, device_allocate(device, state_bytes(state), &state->at.memory), "%s",
                         state->spec.name));
    }
    return states_open_store(table, device, offload_dir, state_is_offloaded, &table->store);
}

snug_status state_move(state_table *table, device *device, const char *offload_dir, state *weight, bool to_store)
{
    if (!table->weight_store)
        TRY(states_open_store(table, device, offload_dir, state_is_own_weight, &table->weight_store));
    REFUSE_IF(!weight->at.store, table->pool->context, "\"%s\" is first read after weights were offloaded",
              weight->spec.name);
    state moved = *weight;
    moved.at.kind = to_store ? IN_STORE : ON_DEVICE;
    moved.at.memory = NULL;
    if (!to_store)
        TRY(device_allocate(device, state_bytes(weight), &moved.at.memory));
    const snug_status status = weight->at.ready ? state_copy(device, &moved, weight) : SNUG_OK;
    device_release(device, status ? &moved.at.memory : &weight->at.memory);
    weight->at = status ? weight->at : moved.at;
    return status;
}

void states_release(state_table *table, device *device)
{
    FOR_EACH (state, table->all) {
        if (!state_borrows_memory(state))
            device_release(device, &state->at.memory);
        state->at.ready = false;
    }
    device_close_store(device, &table->store);
    device_close_store(device, &table->weight_store);
}

snug_status state_transfer(device *device, const state *state, int64_t first, int64_t count, void *host, bool writing)
{
    const int64_t size = snug_dtype_bytes(state->spec.type.dtype), offset = first * size, bytes = count * size;
    assert(first >= 0 && first + count <= state_elements(state));
    if (bytes == 0)
        return SNUG_OK;
    if (state->at.kind == IN_FILE)
        TRY(DEVICE_CALL(device, read_file, state->stored.file->file.descriptor, state->stored.offset + offset, host,
                        bytes));
    else if (!state->at.memory)
        TRY(writing ? DEVICE_CALL(device, write_store, state->at.store, state->at.store_offset + offset, host, bytes)
                    : DEVICE_CALL(device, read_store, state->at.store, state->at.store_offset + offset, host, bytes));
    else
        TRY(DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, writing ? state->at.memory + offset : host,
                        writing ? host : state->at.memory + offset, bytes));
    return device_synchronize(device);
}

snug_status state_read(device *device, const state *state, int64_t first, int64_t count, void *to, snug_dtype dtype)
{
    if (dtype == state->spec.type.dtype)
        return state_transfer(device, state, first, count, to, false);
    for (int64_t done = 0, length; done < count; done += length) {
        length = MIN(count - done, state_chunk_elements(device, state));
        TRY(state_transfer(device, state, first + done, length, device->bounce, false));
        const int64_t bad = convert_elements((char *)to + done * snug_dtype_bytes(dtype), dtype, device->bounce,
                                             state->spec.type.dtype, length);
        REFUSE_IF(bad >= 0, device->instance->context, "element %" PRId64 " of \"%s\" does not fit in %s",
                  first + done + bad, state->spec.name, snug_dtype_name(dtype));
    }
    return SNUG_OK;
}

snug_status state_fill(device *device, const state *state, double value)
{
    const snug_dtype dtype = state->spec.type.dtype;
    const int64_t elements = state_elements(state), most = MIN(elements, state_chunk_elements(device, state));
    for (int64_t i = 0; i < most; i++)
        REFUSE_IF(convert_elements(device->bounce + i * snug_dtype_bytes(dtype), dtype, &value, SNUG_F64, 1) >= 0,
                  device->instance->context, "\"%s\" cannot start as %g", state->spec.name, value);
    for (int64_t done = 0; done < elements; done += most)
        TRY(state_transfer(device, state, done, MIN(elements - done, most), device->bounce, true));
    return SNUG_OK;
}

snug_status state_copy(device *device, const state *to, const state *from)
{
    const int64_t elements = state_elements(to), most = state_chunk_elements(device, to);
    if (to->at.memory && from->at.memory)
        return DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, to->at.memory, from->at.memory, state_bytes(to));
    if (to->at.memory || from->at.memory)
        return to->at.memory ? state_transfer(device, from, 0, elements, to->at.memory, false)
                             : state_transfer(device, to, 0, elements, from->at.memory, true);
    for (int64_t done = 0; done < elements; done += most) {
        TRY(state_transfer(device, from, done, MIN(elements - done, most), device->bounce, false));
        TRY(state_transfer(device, to, done, MIN(elements - done, most), device->bounce, true));
    }
    return SNUG_OK;
}
