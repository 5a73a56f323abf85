/* The optimizers' updates, each in one pass. */
#ifndef CPU_LANES_UPDATES_H
#define CPU_LANES_UPDATES_H

#include "dynamic_map.h"

/* A moment that gets no gradient decays to a subnormal number and stays there, which slows many processors down. */
INLINE floats flush_subnormal(floats moment)
{
    return keep(~(lanes_abs(moment) < FLT_MIN), moment);
}

static void row_sgd(const update_row *given, const sgd_factors *factors)
{
    const update_row row = *given;
    const sgd_factors by = *factors;
    EACH_VECTOR(row.count, {
        const floats weight = load(row.old[0] + i, n);
        floats gradient = mul_add(weight, splat(by.decay), load(row.gradient + i, n) * by.gradient_scale);
        if (row.old[1]) {
            const floats buffer =
                mul_add(load(row.old[1] + i, n), splat(by.momentum), gradient * by.one_minus_dampening);
            store(row.fresh[1] + i, flush_subnormal(buffer), n);
            gradient = mul_add(buffer, splat(by.buffer_weight), gradient * by.gradient_weight);
        }
        store(row.fresh[0] + i, mul_add(gradient, splat(-by.lr), weight), n);
    });
}

/* Takes a gradient into the moments, and gives the next weight. */
INLINE floats adam_step(const adam_factors *by, floats weight, floats gradient, floats *mean, floats *square)
{
    *mean = mul_add(gradient, splat(by->one_minus_beta1), *mean * (1 - by->one_minus_beta1));
    *square = mul_add(gradient * by->one_minus_beta2, gradient, *square * by->beta2);
    const floats step = *mean / mul_add(square_root(*square), splat(by->rsqrt_bias_correction2), splat(by->eps));
    return mul_add(step, splat(-by->step_size), weight * by->decay_factor);
}

static void row_adam(const update_row *given, const adam_factors *factors)
{
    const update_row row = *given;
    const adam_factors by = *factors;
    EACH_VECTOR(row.count, {
        const floats weight = load(row.old[0] + i, n);
        const floats gradient = mul_add(weight, splat(by.decay), load(row.gradient + i, n) * by.gradient_scale);
        floats mean = load(row.old[1] + i, n);
        floats square = load(row.old[2] + i, n);
        store(row.fresh[0] + i, adam_step(&by, weight, gradient, &mean, &square), n);
        store(row.fresh[1] + i, flush_subnormal(mean), n);
        store(row.fresh[2] + i, flush_subnormal(square), n);
    });
}

/* Stores a block's absmax, and gives its reciprocal. */
INLINE float store_absmax(float *to, floats largest)
{
    const float absmax = horizontal_max(largest);
    *to = absmax < FLT_MIN ? 0 : absmax;
    return absmax < FLT_MIN ? 0 : 1 / absmax;
}

/* Several short loops over a block keep their tables in registers, and overlap their iterations better than one. */
INLINE void update_block(const update_row_8bit *row, const adam_factors *by, int64_t block, int64_t count)
{
    const int64_t first = block * DYNAMIC_BLOCK;
    const float old_absmax[2] = {row->old_absmax[0][block], row->old_absmax[1][block]};
    _Alignas(64) float means[DYNAMIC_BLOCK], squares[DYNAMIC_BLOCK];
    EACH_VECTOR(count, {
        store(means + i, from_signed_code(load_codes(row->old_codes[0] + first + i, n)) * old_absmax[0], LANES);
        store(squares + i, from_unsigned_code(load_codes(row->old_codes[1] + first + i, n)) * old_absmax[1], LANES);
    });
    floats largest[2] = {{0}};
    EACH_VECTOR(count, {
        floats mean = load(means + i, n);
        floats square = load(squares + i, n);
        const floats gradient = load_stream(row->gradient + first + i, n) * by->gradient_scale;
        const floats weight = load_stream(row->old_weight + first + i, n);
        store(row->weight + first + i, adam_step(by, weight, gradient, &mean, &square), n);
        store(means + i, mean, LANES);
        store(squares + i, square, LANES);
        largest[0] = lanes_max(lanes_abs(mean), largest[0]);
        largest[1] = lanes_max(square, largest[1]);
    });
    const float scales[2] = {store_absmax(row->absmax[0] + block, largest[0]),
                             store_absmax(row->absmax[1] + block, largest[1])};
    EACH_VECTOR(count, store_codes(row->codes[0] + first + i, to_signed_code(load(means + i, LANES) * scales[0]), n));
    EACH_VECTOR(count,
                store_codes(row->codes[1] + first + i, to_unsigned_code(load(squares + i, LANES) * scales[1]), n));
}

static void row_adamw8bit(const update_row_8bit *given, const adam_factors *factors)
{
    const update_row_8bit row = *given;
    const adam_factors by = *factors;
    for (int64_t block = 0; block < row.count / DYNAMIC_BLOCK; block++)
        update_block(&row, &by, block, DYNAMIC_BLOCK);
    if (row.count % DYNAMIC_BLOCK)
        update_block(&row, &by, row.count / DYNAMIC_BLOCK, row.count % DYNAMIC_BLOCK);
}

#endif
