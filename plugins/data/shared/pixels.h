/* What the plugins for pictures share: normalising, and the random numbers of augmentation. */
#ifndef DATA_PIXELS_H
#define DATA_PIXELS_H

#include "data/shared/convert.h"
#include "data/shared/preparation.h"

#define AUGMENT_OPTION SNUG_OPTION("augment", BOOL, "true", .help = "crop and flip at random while training")
#define MEAN_OPTION(fallback) SNUG_OPTION("mean", FLOATS, fallback, .help = "of each channel, on a scale of 0 to 1")
#define STD_OPTION(fallback) SNUG_OPTION("std", FLOATS, fallback, .help = "each channel's standard deviation")

typedef struct pixel_scale {
    double mean[3], std[3];
} pixel_scale;

/* From `saved` if that binds, or else from the options. What those leave out stays as it is. */
snug_status pixel_scale_choose(snug_host *host, const json_t *saved, int32_t channels, pixel_scale *scale);

/* `level` is from 0 to 255. */
static inline double pixel_normalize(const pixel_scale *scale, int32_t channel, double level)
{
    return (level / 255 - scale->mean[channel]) / scale->std[channel];
}

/* Refuses a field that cannot hold normalised pixels. `field` may be NULL. */
snug_status pixels_check_field(snug_host *host, const snug_field *field);

static inline void store_pixel(const snug_array *array, int64_t index, float value)
{
    if (array->type.dtype == SNUG_F32)
        ((float *)array->data)[index] = value;
    else
        store_real(array->type.dtype, array->data, index, value);
}

/* Draw number `draw` for one sample of a read, in [0, 1). */
double sample_random(const snug_read *read, int64_t index, uint64_t draw);

#endif
