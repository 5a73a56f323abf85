/* The steps that element-wise programs are made of. */
#ifndef KERNEL_SHARED_OPERATIONS_H
#define KERNEL_SHARED_OPERATIONS_H

/* As X(name, operands). Most are the standard operator of that name. A bool is 0 or 1. */
// clang-format off
#define MAP_OPERATIONS(X)                                                                                     \
    X(neg, 1) X(abs, 1) X(sign, 1) X(exp, 1) X(log, 1) X(sqrt, 1) X(rsqrt, 1) X(reciprocal, 1) X(sin, 1)      \
    X(cos, 1) X(tan, 1) X(asin, 1) X(acos, 1) X(atan, 1) X(tanh, 1) X(sigmoid, 1) X(erf, 1) X(softplus, 1)    \
    X(floor, 1) X(ceil, 1) X(round, 1) X(relu, 1) X(not, 1) X(is_nan, 1) X(is_finite, 1) X(silu, 1)           \
    X(gelu, 1) X(gelu_tanh, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(pow, 2) X(mod, 2) X(fmod, 2)         \
    X(maximum, 2) X(minimum, 2) X(equal, 2) X(less, 2) X(less_equal, 2) X(and, 2) X(or, 2) X(xor, 2)          \
    X(where, 3) X(relu_grad, 2) X(sigmoid_grad, 2) X(tanh_grad, 2) X(silu_grad, 2) X(gelu_grad, 2)            \
    X(gelu_tanh_grad, 2) X(to_float32, 1) X(to_bfloat16, 1) X(to_float16, 1) X(to_bool, 1) X(normalize, 4)
// clang-format on
#define MAP_MAX_OPERANDS 4

#define MAP_ENUMERATOR(name, operands) MAP_##name,
typedef enum map_operation { MAP_OPERATIONS(MAP_ENUMERATOR) MAP_ROW_OPERATIONS } map_operation;

enum { MAP_DROPOUT = MAP_ROW_OPERATIONS /* of x and a random key */, MAP_OPERATION_COUNT };

#endif
