/* Bundled plugins of the larger kinds, each with a slot that may be wrong. */
#include "faults.h"

#include <snug/adapter.h>
#include <snug/comm.h>
#include <snug/data.h>
#include <snug/device.h>
#include <snug/model.h>

static const snug_entry *real;

#define REAL(type) ((const type *)real->table)

static snug_status allocate(snug_host *host, int64_t bytes, void **out_memory)
{
    const snug_status status = REAL(snug_device)->allocate(host, bytes, out_memory);
    if (!status && bytes > 0 && has_fault("dirty memory"))
        memset(*out_memory, 1, 1);
    return status;
}

static snug_status zero(snug_host *host, int32_t queue, void *memory, int64_t bytes)
{
    return REAL(snug_device)->zero(host, queue, memory, bytes + has_fault("zeroes too much"));
}

static void parallel_for(snug_host *host, int64_t count, snug_work_fn *task, void *argument)
{
    REAL(snug_device)->parallel_for(host, count - has_fault("drops a task"), task, argument);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    static int calls;
    snug_read shorter = *read;
    shorter.count -= has_fault("leaves a sample out");
    const snug_status status = REAL(snug_data)->read(host, &shorter, out_count);
    *out_count = read->count;
    float *first = read->arrays->data;
    if (has_fault("overruns"))
        first[snug_type_elements(&read->arrays->type)] = 0;
    if (has_fault("counts its calls"))
        first[0] = (float)calls++;
    if (has_fault("lengthens an axis"))
        read->arrays->type.shape[1]++;
    return status;
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    snug_state_chunk changed = *chunk;
    changed.first = has_fault("ignores the place") ? 0 : chunk->first;
    changed.count += has_fault("overruns");
    return REAL(snug_model)->initialize(host, &changed);
}

static snug_status initialize_adapter(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    snug_state_chunk changed = *chunk;
    changed.first = has_fault("ignores the place") ? 0 : chunk->first;
    const snug_status status = REAL(snug_adapter)->initialize(host, &changed, base);
    if (has_fault("starts at zero"))
        memset(chunk->data, 0, (size_t)chunk->count * sizeof(float));
    if (has_fault("reads past the base"))
        return base->read(base, "fc.bias", 0, 1 << 20, chunk->data);
    return status;
}

static snug_status read_file(snug_host *host, int32_t descriptor, int64_t offset, void *to, int64_t bytes)
{
    return REAL(snug_device)->read_file(host, descriptor, has_fault("ignores the offset") ? 0 : offset, to, bytes);
}

static snug_status join(snug_host *host, snug_world *world)
{
    if (has_fault("no deadline"))
        world->timeout_seconds = 3600;
    return REAL(snug_comm)->join(host, world);
}

static snug_status start(snug_host *host, const snug_exchange *exchanges, int32_t count, int32_t background,
                         void *queue)
{
    snug_exchange changed = exchanges[0];
    if (has_fault("always sums"))
        changed.reduction = SNUG_COMBINE_SUM;
    return REAL(snug_comm)->start(host, count == 1 ? &changed : exchanges, count, background, queue);
}

static const void *wrap(snug_entry *entry, const char *kind, const char *name, const void *table)
{
    *entry = *(real = bundled_entry(kind, name));
    entry->name = strcmp(kind, "device") == 0 ? name : "faulty"; /* kernels know a device by its name */
    entry->table = table;
    return real->table;
}

void offer_service(const char *kind, snug_entry *entry)
{
    static snug_device device;
    static snug_data data;
    static snug_model model;
    static snug_comm comm;
    static snug_adapter adapter;
    if (strcmp(kind, "device") == 0) {
        device = *(const snug_device *)wrap(entry, kind, "cpu", &device);
        device.allocate = allocate;
        device.zero = zero;
        device.read_file = read_file;
        device.size = has_fault("of the first release") ? offsetof(snug_device, read_file) : device.size;
        device.parallel_for = parallel_for;
    } else if (strcmp(kind, "data") == 0) {
        data = *(const snug_data *)wrap(entry, kind, "synthetic", &data);
        data.read = read_samples;
    } else if (strcmp(kind, "model") == 0) {
        model = *(const snug_model *)wrap(entry, kind, "zoo", &model);
        model.initialize = initialize;
    } else if (strcmp(kind, "adapter") == 0) {
        adapter = *(const snug_adapter *)wrap(entry, kind, "lora", &adapter);
        adapter.initialize = initialize_adapter;
    } else if (strcmp(kind, "comm") == 0) {
        comm = *(const snug_comm *)wrap(entry, kind, "local", &comm);
        comm.join = join;
        comm.start = start;
    }
}
