#include "state/state.h"

#include "base/tensor.h"
#include "base/text.h"

static snug_status copy_aliases(pool *pool, snug_state_spec *spec)
{
    int32_t count = 0;
    while (spec->aliases && spec->aliases[count])
        count++;
    const char **aliases = POOL_ARRAY(pool, const char *, count + 1);
    NEED(aliases);
    for (int32_t i = 0; i < count; i++)
        NEED(aliases[i] = pool_string(pool, spec->aliases[i]));
    spec->aliases = aliases;
    return SNUG_OK;
}

snug_status state_declare(state_table *table, const snug_state_spec *spec, state **out_state)
{
    state *found = *out_state = map_get(&table->by_name, spec->name);
    if (found && (!snug_type_same_shape(&found->part.whole, &spec->type) || found->spec.role != spec->role ||
                  (found->spec.type.dtype != spec->type.dtype && spec->role != SNUG_STATE_WEIGHT)))
        return FAIL(table->pool->context, SNUG_BAD_INPUT,
                    "the state \"%s\" is declared as %s and also as %s, or in two roles", spec->name,
                    describe_type(&found->part.whole).text, describe_type(&spec->type).text);
    if (found)
        return SNUG_OK;
    state *added = POOL_NEW(table->pool, state);
    NEED(added);
    added->spec = *spec;
    added->index = table->all.count;
    added->part.whole = spec->type;
    NEED(added->spec.name = pool_string(table->pool, spec->name));
    TRY(copy_aliases(table->pool, &added->spec));
    TRY(LIST_PUSH(table->pool, table->all, added));
    const snug_status status = map_put(table->pool, &table->by_name, added->spec.name, added);
    table->all.count -= status != SNUG_OK;
    *out_state = added;
    return status;
}

int64_t states_resident_bytes(const state_table *table, const device *device)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < table->all.count; i++)
        bytes += state_resident_bytes(table->all.items[i], device);
    return bytes;
}

snug_status states_allocate(state_table *table, device *device, const char *offload_dir)
{
    int64_t store_bytes = 0;
    for (int32_t i = 0; i < table->all.count; i++) {
        state *state = table->all.items[i];
        if (state->part.absent || state->base)
            continue;
        if (state->spec.role == STATE_WINDOW) {
            state->memory = state->original->memory + state->part.skipped * (int64_t)sizeof(float);
        } else if (state->offloaded) {
            state->store_offset = store_bytes;
            store_bytes += align_up(state_bytes(state), STORE_ALIGNMENT);
        } else if (!state->memory) {
            TRY(annotate(table->pool->context, device_allocate(device, state_bytes(state), &state->memory), "%s",
                         state->spec.name));
        }
    }
    if (store_bytes && !table->store)
        TRY(DEVICE_CALL(device, open_store, offload_dir, store_bytes, &table->store));
    for (int32_t i = 0; i < table->all.count; i++)
        if (!table->all.items[i]->base)
            table->all.items[i]->store = table->store;
    return SNUG_OK;
}

void states_release(state_table *table, device *device)
{
    for (int32_t i = 0; i < table->all.count; i++) {
        if (table->all.items[i]->spec.role != STATE_WINDOW)
            device_release(device, &table->all.items[i]->memory);
        table->all.items[i]->ready = false;
    }
    device_close_store(device, &table->store);
}

snug_status state_transfer(device *device, const state *state, int64_t first, int64_t count, void *host, bool writing)
{
    const int64_t size = snug_dtype_bytes(state->spec.type.dtype), offset = first * size, bytes = count * size;
    if (bytes == 0)
        return SNUG_OK;
    if (!state->memory)
        TRY(writing ? DEVICE_CALL(device, write_store, state->store, state->store_offset + offset, host, bytes)
                    : DEVICE_CALL(device, read_store, state->store, state->store_offset + offset, host, bytes));
    else
        TRY(DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, writing ? state->memory + offset : host,
                        writing ? host : state->memory + offset, bytes));
    return device_synchronize(device);
}

snug_status state_read(device *device, const state *state, int64_t first, int64_t count, void *to, snug_dtype dtype)
{
    if (dtype == state->spec.type.dtype)
        return state_transfer(device, state, first, count, to, false);
    for (int64_t done = 0, length; done < count; done += length) {
        length = SMALLER(count - done, state_chunk_elements(device, state));
        TRY(state_transfer(device, state, first + done, length, device->bounce, false));
        const int64_t bad = convert_elements((char *)to + done * snug_dtype_bytes(dtype), dtype, device->bounce,
                                             state->spec.type.dtype, length);
        if (bad >= 0)
            return FAIL(device->instance->context, SNUG_BAD_INPUT, "element %" PRId64 " of \"%s\" does not fit in %s",
                        first + done + bad, state->spec.name, snug_dtype_name(dtype));
    }
    return SNUG_OK;
}

snug_status state_fill(device *device, const state *state, double value)
{
    const snug_dtype dtype = state->spec.type.dtype;
    const int64_t elements = state_elements(state), most = SMALLER(elements, state_chunk_elements(device, state));
    for (int64_t i = 0; i < most; i++)
        if (convert_elements(device->bounce + i * snug_dtype_bytes(dtype), dtype, &value, SNUG_F64, 1) >= 0)
            return FAIL(device->instance->context, SNUG_BAD_INPUT, "\"%s\" cannot start as %g", state->spec.name,
                        value);
    for (int64_t done = 0; done < elements; done += most)
        TRY(state_transfer(device, state, done, SMALLER(elements - done, most), device->bounce, true));
    return SNUG_OK;
}

snug_status state_copy(device *device, const state *to, const state *from)
{
    if (!to->offloaded && !from->offloaded)
        return DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, to->memory, from->memory, state_bytes(to));
    const int64_t elements = state_elements(to), most = state_chunk_elements(device, to);
    for (int64_t done = 0; done < elements; done += most) {
        TRY(state_transfer(device, from, done, SMALLER(elements - done, most), device->bounce, false));
        TRY(state_transfer(device, to, done, SMALLER(elements - done, most), device->bounce, true));
    }
    return SNUG_OK;
}
