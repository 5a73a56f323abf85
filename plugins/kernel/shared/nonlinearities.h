/* The activation functions of recurrent cells, with their slopes, in float64. Tuned kernels have their own of the
 * usual ones, and come here for the rest. At a kink the slope is PyTorch's. */
#ifndef KERNEL_SHARED_NONLINEARITIES_H
#define KERNEL_SHARED_NONLINEARITIES_H

#include "common/recurrence.h"

#include <math.h>

#ifndef NONLINEARITY_INLINE
#define NONLINEARITY_INLINE static inline
#endif

typedef struct nonlinearity_point {
    double value, slope;
} nonlinearity_point;

NONLINEARITY_INLINE nonlinearity_point point_of(double value, double slope)
{
    const nonlinearity_point point = {value, slope};
    return point;
}

/* Of alpha * x + beta, held from 0 to 1. */
NONLINEARITY_INLINE nonlinearity_point ramp_at(double x, double alpha, double beta)
{
    const double y = alpha * x + beta;
    return y <= 0 ? point_of(0, 0) : y >= 1 ? point_of(1, 0) : point_of(y, alpha);
}

NONLINEARITY_INLINE nonlinearity_point unclipped_nonlinearity_at(nonlinearity_kind kind, double alpha, double beta,
                                                                 double x)
{
    const double soft = kind != NONLINEARITY_SOFTPLUS && kind != NONLINEARITY_MISH ? 0 : x > 40 ? x : log1p(exp(x));
    switch (kind) {
    case NONLINEARITY_RELU: return point_of(x < 0 ? 0 : x, x > 0);
    case NONLINEARITY_HARD_SIGMOID: return ramp_at(x, alpha, beta);
    case NONLINEARITY_AFFINE: return point_of(alpha * x + beta, alpha);
    case NONLINEARITY_LEAKY_RELU: return x > 0 ? point_of(x, 1) : point_of(alpha * x, alpha);
    case NONLINEARITY_THRESHOLDED_RELU: return x <= alpha ? point_of(0, 0) : point_of(x, 1);
    case NONLINEARITY_SOFTSIGN: return point_of(x / (1 + fabs(x)), 1 / ((1 + fabs(x)) * (1 + fabs(x))));
    case NONLINEARITY_HARD_SWISH: {
        const nonlinearity_point gate = ramp_at(x, 1.0 / 6, 0.5);
        return point_of(x * gate.value, gate.value + x * gate.slope);
    }
    case NONLINEARITY_CELU:
    case NONLINEARITY_ELU:
    case NONLINEARITY_SELU: {
        const double rate = kind == NONLINEARITY_CELU ? 1 / alpha : 1, gain = kind == NONLINEARITY_SELU ? beta : 1;
        const double below = expm1(x > 0 ? 0 : x * rate);
        return x > 0 ? point_of(gain * x, gain) : point_of(gain * alpha * below, gain * alpha * rate * (below + 1));
    }
    case NONLINEARITY_TANH:
    case NONLINEARITY_SCALED_TANH: {
        const double gain = kind == NONLINEARITY_TANH ? 1 : alpha, rate = kind == NONLINEARITY_TANH ? 1 : beta,
                     y = tanh(rate * x);
        return point_of(gain * y, gain * rate * (1 - y * y));
    }
    default: break;
    }
    const double rate = kind == NONLINEARITY_SWISH ? alpha : 1, gate = 1 / (1 + exp(-rate * x));
    if (kind == NONLINEARITY_MISH) {
        const double y = tanh(soft);
        return point_of(x * y, y + x * (1 - y * y) * gate);
    }
    return kind == NONLINEARITY_SOFTPLUS ? point_of(soft, gate)
           : kind == NONLINEARITY_SWISH  ? point_of(x * gate, gate + rate * x * gate * (1 - gate))
                                         : point_of(gate, gate * (1 - gate));
}

#endif
