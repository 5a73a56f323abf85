/* Endless random samples of whatever the model takes, for measuring speed and memory. */
#include "data/shared/check.h"
#include "data/shared/convert.h"
#include "data/shared/hash.h"

#include <snug/data.h>

typedef struct synthetic {
    const char *target;
    const snug_field *fields;
    int32_t field_count;
} synthetic;

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    const size_t target_bytes = context->target ? strlen(context->target) + 1 : 1;
    synthetic *self = host->self = host->allocate(host, (int64_t)(sizeof *self + target_bytes));
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    self->target = memcpy(self + 1, context->target ? context->target : "", target_bytes);
    out_info->samples = SNUG_ENDLESS;
    return SNUG_OK;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    synthetic *self = host->self;
    self->fields = fields;
    self->field_count = count;
    return SNUG_OK;
}

static float unit_fraction(uint64_t bits)
{
    return (float)(int32_t)(bits & 0xFFFFFFU) * 0x1p-24F;
}

/* A GPU takes pictures faster than plain code makes them. */
__attribute__((always_inline)) static inline void fill_pairs(uint64_t key, float low, float *data, int64_t pairs)
{
#pragma omp simd
    for (int64_t i = 0; i < pairs; i++) {
        const uint64_t bits = hash_counter(key, (uint64_t)i);
        data[2 * i] = low + (1 - low) * unit_fraction(bits);
        data[2 * i + 1] = low + (1 - low) * unit_fraction(bits >> 32);
    }
}

#ifdef __x86_64__
__attribute__((target("avx512dq"))) static void fill_pairs_avx512(uint64_t key, float low, float *data, int64_t pairs)
{
    fill_pairs(key, low, data, pairs);
}

__attribute__((target("avx2"))) static void fill_pairs_avx2(uint64_t key, float low, float *data, int64_t pairs)
{
    fill_pairs(key, low, data, pairs);
}
#endif

static void fill_floats(uint64_t key, float low, float *data, int64_t pairs)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        (__builtin_cpu_supports("avx512dq") ? fill_pairs_avx512 : fill_pairs_avx2)(key, low, data, pairs);
        return;
    }
#endif
    fill_pairs(key, low, data, pairs);
}

/* Uniform in [low, 1). */
static void fill_reals(uint64_t key, float low, snug_dtype dtype, void *data, int64_t count)
{
    const int64_t pairs = dtype == SNUG_F32 ? count / 2 : 0;
    fill_floats(key, low, data, pairs);
    for (int64_t i = 2 * pairs; i < count; i++)
        store_real(dtype, data, i, low + (1 - low) * unit_fraction(hash_counter(key, (uint64_t)i / 2) >> i % 2 * 32));
}

static void fill_indexes(uint64_t key, snug_range range, snug_dtype dtype, void *data, int64_t count)
{
    const int64_t low = range.high > 0 ? snug_max(range.low, 0) : range.low;
    const uint64_t choices = (uint64_t)range.high - (uint64_t)low;
    for (int64_t i = 0; i < count; i++)
        if (!store_integer(dtype, data, i, low + (int64_t)(hash_counter(key, (uint64_t)i) % choices)))
            store_integer(dtype, data, i, low);
}

static void fill_sample(const synthetic *self, const snug_field *field, uint64_t key, void *data)
{
    const snug_dtype dtype = field->type.dtype;
    const int64_t count = snug_type_elements(&field->type);
    if (field->range.low < field->range.high)
        fill_indexes(key, field->range, dtype, data, count);
    else if (snug_dtype_is_float(dtype)) /* a target in [0, 1) is also a valid probability */
        fill_reals(key, strcmp(field->name, self->target) == 0 ? 0 : -1, dtype, data, count);
    else
        for (int64_t i = 0; i < count; i++)
            store_integer(dtype, data, i, 1);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    const synthetic *self = host->self;
    for (int32_t f = 0; f < self->field_count; f++) {
        const snug_field *field = &self->fields[f];
        const uint64_t key = hash_bytes(read->seed, field->name, (int64_t)strlen(field->name));
        for (int64_t i = 0; i < read->count; i++)
            fill_sample(self, field, hash_counter(key, (uint64_t)read->indexes[i]),
                        (char *)read->arrays[f].data + i * snug_type_bytes(&field->type));
    }
    *out_count = read->count;
    return SNUG_OK;
}

static const snug_data table = {.size = sizeof table, .describe = describe, .bind = bind_fields, .read = read_samples};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "synthetic",
    .summary = "endless random samples of whatever the model takes",
    .table = &table,
};

SNUG_PLUGIN(&entry)
