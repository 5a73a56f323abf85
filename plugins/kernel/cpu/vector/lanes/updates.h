/* The optimizers' updates, each in one pass. */
#ifndef CPU_LANES_UPDATES_H
#define CPU_LANES_UPDATES_H

#include "functions.h"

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

static void row_adam(const update_row *given, const adam_factors *factors)
{
    const update_row row = *given;
    const adam_factors by = *factors;
    EACH_VECTOR(row.count, {
        const floats weight = load(row.old[0] + i, n), old_mean = load(row.old[1] + i, n);
        const floats gradient = mul_add(weight, splat(by.decay), load(row.gradient + i, n) * by.gradient_scale);
        const floats mean = mul_add(gradient, splat(by.one_minus_beta1), old_mean * (1 - by.one_minus_beta1));
        const floats square = mul_add(gradient * by.one_minus_beta2, gradient, load(row.old[2] + i, n) * by.beta2);
        const floats step = mean / mul_add(square_root(square), splat(by.rsqrt_bias_correction2), splat(by.eps));
        store(row.fresh[0] + i, mul_add(step, splat(-by.step_size), weight * by.decay_factor), n);
        store(row.fresh[1] + i, flush_subnormal(mean), n);
        store(row.fresh[2] + i, flush_subnormal(square), n);
    });
}

#endif
