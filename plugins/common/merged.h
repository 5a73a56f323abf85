/* A model's weights with its adapter folded in, for `export_to`. */
#ifndef COMMON_MERGED_H
#define COMMON_MERGED_H

#include <snug/export.h>

/* A run of one of the model's own weights. `layer` and the order of the runs are as for an adapter's `merge`. */
static inline snug_status read_merged(snug_host *host, const snug_export_source *source, const char *name,
                                      const char *layer, int64_t first, int64_t count, float *out_values)
{
    const snug_status status = source->weights->read(source->weights, name, first, count, out_values);
    if (status || !source->adapter)
        return status;
    if (!source->adapter->merge)
        return host->fail(host, SNUG_BAD_INPUT, "this kind of adapter cannot be merged into its base");
    const snug_state_chunk chunk = {sizeof chunk, name, .first = first, .count = count, .data = out_values};
    return source->adapter->merge(source->adapter_host, &chunk, layer, source->weights);
}

#endif
