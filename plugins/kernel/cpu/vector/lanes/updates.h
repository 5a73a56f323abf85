/* The optimizers' updates, each in one pass. */
#ifndef CPU_LANES_UPDATES_H
#define CPU_LANES_UPDATES_H

#include "functions.h"

/* A moment that gets no gradient decays to a subnormal number and stays there, which slows many processors down. */
INLINE floats flushed(floats moment)
{
    return keep(~(magnitude(moment) < FLT_MIN), moment);
}

static void row_sgd(const update_row *given, const sgd_factors *factors)
{
    const update_row row = *given;
    const sgd_factors by = *factors;
    EACH_VECTOR(row.count, {
        const floats weight = load(row.old[0] + i, n);
        floats gradient = mul_add(weight, splat(by.decay), load(row.gradient + i, n) * by.gradient_scale);
        if (row.old[1]) {
            const floats buffer = mul_add(load(row.old[1] + i, n), splat(by.keep), gradient * by.take);
            store(row.fresh[1] + i, flushed(buffer), n);
            gradient = mul_add(buffer, splat(by.ahead), gradient * by.now);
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
        const floats mean = mul_add(gradient, splat(by.take1), old_mean * (1 - by.take1));
        const floats square = mul_add(gradient * by.take2, gradient, load(row.old[2] + i, n) * by.beta2);
        const floats step = mean / mul_add(square_root(square), splat(by.correction), splat(by.eps));
        store(row.fresh[0] + i, mul_add(step, splat(-by.rate), weight * by.shrink), n);
        store(row.fresh[1] + i, flushed(mean), n);
        store(row.fresh[2] + i, flushed(square), n);
    });
}

#endif
