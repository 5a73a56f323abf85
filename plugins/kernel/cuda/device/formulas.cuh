/* What the element-wise operations compute. */
#ifndef CUDA_DEVICE_FORMULAS_CUH
#define CUDA_DEVICE_FORMULAS_CUH

#include "functions.cuh"
#include "kernel/shared/operations.h"

/* As X(name, formula of a and b). */
// clang-format off
#define COMMON_FORMULAS(X) \
    X(neg, -a) \
    X(abs, fabsf(a)) \
    X(sign, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a) \
    X(exp, expf(a)) \
    X(tanh, tanhf(a)) \
    X(sigmoid, sigmoid(a)) \
    X(floor, floorf(a)) \
    X(ceil, ceilf(a)) \
    X(round, rintf(a)) \
    X(relu, relu(a)) \
    X(not, a == 0) \
    X(is_nan, a != a) \
    X(is_finite, fabsf(a) < INFINITY) \
    X(silu, a * sigmoid(a)) \
    X(gelu, a * normal_cdf(a)) \
    X(gelu_tanh, a * gelu_gate(a)) \
    X(add, a + b) \
    X(sub, a - b) \
    X(mul, a * b) \
    X(div, a / b) \
    X(maximum, maximum(a, b)) \
    X(minimum, minimum(a, b)) \
    X(equal, a == b) \
    X(less, a < b) \
    X(less_equal, a <= b) \
    X(and, a * b) \
    X(or, fmaxf(a, b)) \
    X(xor, a != b) \
    X(relu_grad, b <= 0 ? 0 : a) \
    X(sigmoid_grad, a * b * (1 - b)) \
    X(tanh_grad, a * fmaf(-b, b, 1)) \
    X(silu_grad, a * gated_derivative(b, sigmoid(b), 1)) \
    X(gelu_grad, a * gelu_derivative(b)) \
    X(gelu_tanh_grad, a * gated_derivative(b, gelu_gate(b), fmaf(b * b, 3 * GELU_CUBIC, GELU_LINEAR))) \
    X(to_float32, a) \
    X(to_bfloat16, __uint_as_float(narrow_bf16(0, a))) \
    X(to_float16, widen_f16((uint16_t)narrow_f16(a, 0))) \
    X(to_bool, a != 0)
// clang-format on

/* What has long code and is seldom on a hot path. */
template <class Operation> DEVICE float rare_function(Operation operation, float a, float b)
{
    switch ((int)operation) {
    case MAP_log: return logf(a);
    case MAP_sin: return sinf(a);
    case MAP_cos: return cosf(a);
    case MAP_tan: return tanf(a);
    case MAP_asin: return asinf(a);
    case MAP_acos: return acosf(a);
    case MAP_atan: return atanf(a);
    case MAP_erf: return erff(a);
    case MAP_softplus: return relu(a) + log1pf(expf(-fabsf(a)));
    case MAP_pow: return b == 2 ? a * a : b == 3 ? a * a * a : powf(a, b);
    case MAP_mod:
    case MAP_fmod: return floored_remainder(fmodf(a, b), operation == MAP_mod ? b : a);
    case MAP_sqrt: return sqrtf(a);
    case MAP_rsqrt: return 1 / sqrtf(a);
    case MAP_reciprocal: return 1 / a;
    default: return NAN;
    }
}

/* `operation` is a number, or a type that stands for one. */
template <class Operation> DEVICE float formula(Operation operation, float a, float b, float c, float d)
{
#define FORMULA(name, result) \
    case MAP_##name: return result;
    switch ((int)operation) {
        COMMON_FORMULAS(FORMULA)
    case MAP_where: return a != 0 ? b : c;
    case MAP_normalize: return normalized(a, b, c, d);
    default: return rare_function(operation, a, b);
    }
#undef FORMULA
}

#endif
