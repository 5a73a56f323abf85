/* From a thread's number to offsets in strided tensors. Indexes are 64-bit; those that fit in 31 bits divide fast. */
#ifndef CUDA_DEVICE_INDEXES_CUH
#define CUDA_DEVICE_INDEXES_CUH

#include "launch.cuh"

/* Division by multiplication (Granlund and Montgomery 1994). */
struct divisor {
    int64_t value;
    uint32_t multiplier, shift;
};

inline divisor make_divisor(int64_t value)
{
    divisor by = {max_of<int64_t>(value, 1), 0, 0};
    if (by.value > INT32_MAX)
        return by;
    while ((int64_t)1 << by.shift < by.value)
        by.shift++;
    by.multiplier = (uint32_t)(((uint64_t)(((int64_t)1 << by.shift) - by.value) << 32) / (uint64_t)by.value + 1);
    return by;
}

/* For a number that is not negative, and a divisor below 2^31. */
DEVICE int quotient(int number, const divisor &by)
{
    return (int)((__umulhi((uint32_t)number, by.multiplier) + (uint32_t)number) >> by.shift);
}

/* Divides a number that is not negative in place, and returns the remainder. */
DEVICE int64_t take_remainder(int64_t &number, const divisor &by)
{
    const int64_t whole = number;
    if ((whole | by.value) > INT32_MAX) {
        number = (int64_t)((uint64_t)whole / (uint64_t)by.value);
        return whole - number * by.value;
    }
    number = (uint32_t)quotient((int)whole, by);
    return (uint32_t)whole - (uint32_t)number * (uint32_t)by.value;
}

/* Axes whose elements are numbered in row-major order. There is at least one. */
struct index_space {
    int rank;
    int64_t count;
    divisor lengths[SNUG_MAX_RANK];
};

inline index_space make_space(const int64_t *shape, int rank)
{
    index_space space = {rank, 1, {}};
    for (int axis = 0; axis < rank; axis++) {
        space.lengths[axis] = make_divisor(shape[axis]);
        space.count *= shape[axis];
    }
    return space;
}

/* Merges what axes it can, and rewrites the strides to match. */
inline index_space merged_space(const snug_type &type, axis_order order, grid_strides *operands, int count)
{
    int64_t shape[SNUG_MAX_RANK];
    const int rank = merge_even_axes(&type, order, operands, count, shape);
    return make_space(shape, rank);
}

DEVICE int64_t offset_of(const index_space &space, const grid_strides &strides, int64_t number)
{
    int64_t offset = 0;
    ROLLED (int axis = space.rank - 1; axis > 0; axis--)
        offset += take_remainder(number, space.lengths[axis]) * strides.along[axis];
    return offset + number * strides.along[0];
}

/* Tensors as rows that are cut into pieces. The strides along a row come after those of `rows`. */
struct row_space {
    index_space rows;
    int64_t columns;
    divisor pieces; /* of a row */
    int64_t count;  /* of all pieces */
};

/* The space has at least two axes. */
inline row_space cut_rows(index_space space, int piece)
{
    const int64_t columns = space.lengths[--space.rank].value, pieces = ceil_div(columns, piece);
    space.count /= columns; /* NOLINT(clang-analyzer-core.DivideZero): it assumes a space with no axes */
    return {space, columns, make_divisor(pieces), space.count * pieces};
}

#endif
