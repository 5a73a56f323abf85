#include "tiles.h"

grid merge_axes(const snug_type *type, axis_order order, grid_strides *operands, int32_t count)
{
    grid space = {0};
    space.rank = merge_even_axes(type, order, operands, count, space.shape);
    return space;
}

void cut_tiles(grid *space, int64_t rows, int64_t columns)
{
    space->tiles = 1;
    for (int32_t axis = 0; axis < space->rank; axis++) {
        const int64_t wanted = axis == space->rank - 1 ? columns : axis == space->rank - 2 ? rows : 1;
        space->tile_shape[axis] = snug_max(snug_min(wanted, space->shape[axis]), 1);
        space->tiles *= ceil_div(space->shape[axis], space->tile_shape[axis]);
    }
}

void cut_runs(grid *space, int64_t elements)
{
    cut_tiles(space, elements / snug_max(space->shape[space->rank - 1], 1), elements);
}

static void swap_numbers(int64_t *numbers, int32_t first, int32_t second)
{
    const int64_t held = numbers[first];
    numbers[first] = numbers[second];
    numbers[second] = held;
}

bool cut_across(grid *space, grid_strides *operands, int32_t count, int32_t crossing, int64_t side, int64_t elements)
{
    const int32_t row = space->rank - 2, column = row + 1;
    const int64_t *strides = operands[crossing].along;
    int32_t closest = column;
    for (int32_t axis = 0; axis < column; axis++)
        if (strides[axis] > 0 && strides[axis] < strides[closest])
            closest = axis;
    if (closest == column)
        return false;
    swap_numbers(space->shape, closest, row);
    for (int32_t k = 0; k < count; k++)
        swap_numbers(operands[k].along, closest, row);
    const int64_t columns = elements / snug_max(snug_min(space->shape[row], side), 1);
    cut_tiles(space, elements / snug_max(snug_min(space->shape[column], columns), 1), columns);
    return true;
}

static void measure_tile(const grid *space, tile *at)
{
    const int32_t row = space->rank - 2, column = space->rank - 1;
    at->rows = snug_min(space->tile_shape[row], space->shape[row] - at->start[row]);
    at->columns = snug_min(space->tile_shape[column], space->shape[column] - at->start[column]);
}

tile tile_at(const grid *space, int64_t index)
{
    tile at = {{0}, 0, 0};
    for (int32_t axis = space->rank - 1; index > 0; axis--) {
        const int64_t count = ceil_div(space->shape[axis], space->tile_shape[axis]);
        at.start[axis] = index % count * space->tile_shape[axis];
        index /= count;
    }
    measure_tile(space, &at);
    return at;
}

void next_tile(const grid *space, tile *at)
{
    for (int32_t axis = space->rank - 1; axis >= 0; axis--) {
        at->start[axis] += space->tile_shape[axis];
        if (at->start[axis] < space->shape[axis])
            break;
        at->start[axis] = 0;
    }
    measure_tile(space, at);
}

static inline __attribute__((always_inline)) void copy_elements(char *to, patch target, const char *from, patch source,
                                                                int64_t bytes)
{
    for (int64_t row = 0; row < source.rows; row++)
        for (int64_t column = 0; column < source.columns; column++)
            memcpy(to + (row * target.row_stride + column * target.column_stride) * bytes,
                   from + (row * source.row_stride + column * source.column_stride) * bytes, (size_t)bytes);
}

typedef uint32_t quad __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad){__VA_ARGS__})
#endif

/* Four by four elements of four bytes. The steps are in bytes. */
static inline void transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step)
{
    quad a, b, c, d;
    memcpy(&a, from, sizeof a);
    memcpy(&b, from + from_step, sizeof b);
    memcpy(&c, from + 2 * from_step, sizeof c);
    memcpy(&d, from + 3 * from_step, sizeof d);
    const quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    const quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    a = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    b = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    c = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    d = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
    memcpy(to, &a, sizeof a);
    memcpy(to + to_step, &b, sizeof b);
    memcpy(to + 2 * to_step, &c, sizeof c);
    memcpy(to + 3 * to_step, &d, sizeof d);
}

/* A last square that would stick out moves back to overlap the one before. */
static void transpose_words(char *to, patch target, const char *from, patch source)
{
    for (int64_t next_row = 0; next_row < source.rows; next_row += 4)
        for (int64_t next_column = 0; next_column < source.columns; next_column += 4) {
            const int64_t row = snug_min(next_row, source.rows - 4), column = snug_min(next_column, source.columns - 4);
            transpose_square(to + 4 * (row * target.row_stride + column), 4 * target.row_stride,
                             from + 4 * (column * source.column_stride + row), 4 * source.column_stride);
        }
}

static patch transposed(patch part)
{
    return (patch){part.offset, part.columns, part.column_stride, part.rows, part.row_stride};
}

void copy_patch(char *to, patch target, const char *from, patch source, int64_t bytes)
{
    if (target.column_stride > 1 && target.row_stride == 1 && target.rows >= 4) {
        target = transposed(target);
        source = transposed(source);
    }
    to += target.offset * bytes;
    from += source.offset * bytes;
    if (target.column_stride == 1 && source.column_stride == 1)
        for (int64_t row = 0; row < source.rows; row++)
            memcpy(to + row * target.row_stride * bytes, from + row * source.row_stride * bytes,
                   (size_t)(source.columns * bytes));
    else if (bytes == 4 && target.column_stride == 1 && source.row_stride == 1 && source.rows >= 4 &&
             source.columns >= 4)
        transpose_words(to, target, from, source);
    else if (bytes == 4)
        copy_elements(to, target, from, source, 4);
    else if (bytes == 2)
        copy_elements(to, target, from, source, 2);
    else if (bytes == 8)
        copy_elements(to, target, from, source, 8);
    else
        copy_elements(to, target, from, source, 1);
}

static const float *read_strided(const vector_rows *rows, const snug_tensor *tensor, patch part, float *scratch)
{
    const snug_dtype dtype = tensor->type.dtype;
    const int64_t count = part.rows * part.columns;
    if (patch_is_run(part))
        return read_row(rows, tensor, part.offset, count, scratch);
    int64_t packed[BLOCK];
    copy_patch(dtype == SNUG_F32 ? (char *)scratch : (char *)packed,
               (patch){.row_stride = part.columns, .column_stride = 1}, tensor->data, part, snug_dtype_bytes(dtype));
    if (dtype != SNUG_F32)
        rows->widen(scratch, packed, dtype, count);
    return scratch;
}

const float *read_patch(const vector_rows *rows, const snug_tensor *tensor, patch part, float *scratch)
{
    if (part.column_stride != 0 || patch_is_run(part))
        return read_strided(rows, tensor, part, scratch);
    _Alignas(64) float firsts[BLOCK];
    if (part.row_stride == 0 || part.rows == 1)
        rows->fill(scratch, *read_row(rows, tensor, part.offset, 1, firsts), part.rows * part.columns);
    else
        rows->fill_lines(scratch,
                         read_strided(rows, tensor, (patch){part.offset, 1, 0, part.rows, part.row_stride}, firsts),
                         part.rows, part.columns);
    return scratch;
}

void write_patch(const vector_rows *rows, const snug_tensor *tensor, patch part, const float *values)
{
    const snug_dtype dtype = tensor->type.dtype;
    if (patch_is_run(part)) {
        write_row(rows, tensor, part.offset, part.rows * part.columns, values);
        return;
    }
    _Alignas(64) float packed[BLOCK];
    if (dtype != SNUG_F32)
        rows->narrow(packed, dtype, values, part.rows * part.columns);
    copy_patch(tensor->data, part, (const char *)(dtype == SNUG_F32 ? values : packed),
               (patch){0, part.rows, part.columns, part.columns, 1}, snug_dtype_bytes(dtype));
}
