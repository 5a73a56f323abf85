#include "data/shared/pixels.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

/* One number serves every channel, and grey takes the mean of three. */
static snug_status read_option(snug_host *host, const char *name, int32_t channels, double values[3])
{
    const snug_attr *option = snug_attr_get(host->options, name);
    const double usual[] = {values[0], values[1], values[2]}, *given = option->type ? option->data : usual;
    if (option->type && option->count != 1 && option->count != 3)
        return REFUSE(host, "\"%s\" has %d numbers; give one, or one each for red, green and blue", name,
                      option->count);
    for (int32_t i = 0; i < 3; i++)
        values[i] = option->count == 1 ? given[0] : channels == 1 ? (given[0] + given[1] + given[2]) / 3 : given[i];
    return SNUG_OK;
}

snug_status pixel_scale_choose(snug_host *host, const json_t *saved, int32_t channels, pixel_scale *scale)
{
    TRY(preparation_binds(saved) ? preparation_reals(host, json_object_get(saved, "mean"), scale->mean, 3)
                                 : read_option(host, "mean", channels, scale->mean));
    TRY(preparation_binds(saved) ? preparation_reals(host, json_object_get(saved, "std"), scale->std, 3)
                                 : read_option(host, "std", channels, scale->std));
    for (int32_t i = 0; i < 3; i++)
        if (!(scale->std[i] > 0))
            return REFUSE(host, "\"std\" must be above 0");
    return SNUG_OK;
}

snug_status pixels_check_field(snug_host *host, const snug_field *field)
{
    if (!field || snug_dtype_is_float(field->type.dtype))
        return SNUG_OK;
    return REFUSE(host, "the model takes \"%s\" as %s, but pictures are floating-point", field->name,
                  snug_dtype_name(field->type.dtype));
}

double sample_random(const snug_read *read, int64_t index, uint64_t draw)
{
    const uint64_t key = hash_counter(hash_counter(read->seed, (uint64_t)read->epoch), (uint64_t)index);
    return (double)(hash_counter(key, draw) >> 11) * 0x1p-53;
}
