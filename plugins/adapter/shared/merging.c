/* From a weight's name back to the layer that was adapted. */
#include "adapter/shared/peft.h"

#include <stdio.h>

bool peft_record_layer(peft *self, snug_graph *graph, const layer *at)
{
    const json_int_t groups = at->kind == CONVOLUTION ? snug_attr_int(at->node->attrs, "groups") : 1;
    const json_int_t inner = snug_type_elements(snug_type_of(graph, at->weight)) / (at->out ? at->out : 1);
    return !json_object_set_new(self->adapted, at->module,
                                json_pack("[ss?bibIIII]", at->weight_name, graph->value(graph, at->bias)->name,
                                          at->tied, (int)at->kind, at->transposed, (json_int_t)at->in,
                                          (json_int_t)at->out, groups, inner));
}

snug_status peft_find_layer(snug_host *host, const char *weight, const char *module, adapted_layer *out)
{
    const peft *self = host->self;
    const char *name;
    json_t *record;
    *out = (adapted_layer){0};
    json_object_foreach (self->adapted, name, record) {
        const char *own_weight = "";
        json_t *own_bias = NULL;
        int tied = 0, kind = 0, transposed = 0;
        json_int_t sizes[4] = {0};
        json_unpack(record, "[sobibIIII]", &own_weight, &own_bias, &tied, &kind, &transposed, &sizes[0], &sizes[1],
                    &sizes[2], &sizes[3]);
        const bool is_bias = json_is_string(own_bias) && strcmp(json_string_value(own_bias), weight) == 0;
        if ((!is_bias && strcmp(own_weight, weight) != 0) || (tied && !is_bias && module && strcmp(module, name) != 0))
            continue;
        if (tied && !is_bias && !module)
            return host->fail(host, SNUG_BAD_INPUT,
                              "\"%s\" cannot be merged, as another layer shares its weight; train with it in "
                              "adapter.exclude_modules",
                              name);
        *out = (adapted_layer){name, (layer_kind)kind, transposed, is_bias, sizes[0], sizes[1], sizes[2], sizes[3]};
    }
    return SNUG_OK;
}

snug_status peft_read_weight(snug_host *host, const snug_base *base, const adapted_layer *at, const char *name,
                             int64_t count, float **values)
{
    const size_t bytes = strlen(at->module) + strlen(name) + sizeof ".";
    char *whole = host->allocate(host, (int64_t)bytes);
    host->release(host, *values);
    *values = whole ? host->allocate(host, count * (int64_t)sizeof **values) : NULL;
    if (*values)
        snprintf(whole, bytes, "%s.%s", at->module, name);
    const snug_status status = *values ? base->read(base, whole, 0, count, *values) : SNUG_OUT_OF_MEMORY;
    host->release(host, whole);
    return status;
}
