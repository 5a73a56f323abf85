/* Walks several strided tensors together, a tile at a time. */
#ifndef CPU_VECTOR_TILES_H
#define CPU_VECTOR_TILES_H

#include "kernels.h"

/* At least two axes. The last two are the rows and the columns, and a tile is a rectangle of those. */
typedef struct grid {
    int32_t rank;
    int64_t shape[SNUG_MAX_RANK];
    int64_t tile_shape[SNUG_MAX_RANK];
    int64_t tiles;
} grid;

/* A tile's first element and its size. */
typedef struct tile {
    int64_t start[SNUG_MAX_RANK];
    int64_t rows, columns;
} tile;

/* As merge_even_axes. The grid has no tiles yet. */
grid merge_axes(const snug_type *type, axis_order order, grid_strides *operands, int32_t count);
void cut_tiles(grid *space, int64_t rows, int64_t columns);
/* Into tiles of at most that many elements, which are consecutive in the grid's order. */
void cut_runs(grid *space, int64_t elements);

/* If the operand `crossing` runs along another axis than the columns, makes that axis the rows and cuts tiles of
 * `side` rows, which use whole cache lines of every operand. Otherwise it changes nothing, and returns false. */
bool cut_across(grid *space, grid_strides *operands, int32_t count, int32_t crossing, int64_t side, int64_t elements);

tile tile_at(const grid *space, int64_t index);
void next_tile(const grid *space, tile *at);

static inline int64_t tile_elements(const grid *space)
{
    return space->tile_shape[space->rank - 2] * space->tile_shape[space->rank - 1];
}

static inline int64_t tile_offset(const grid *space, const tile *at, const grid_strides *strides)
{
    int64_t offset = 0;
    for (int32_t axis = 0; axis < space->rank; axis++)
        offset += at->start[axis] * strides->along[axis];
    return offset;
}

/* A rectangle of one tensor's elements. */
typedef struct patch {
    int64_t offset, rows, row_stride, columns, column_stride;
} patch;

static inline patch tile_patch(const grid *space, const tile *at, const grid_strides *strides)
{
    return (patch){tile_offset(space, at, strides), at->rows, strides->along[space->rank - 2], at->columns,
                   strides->along[space->rank - 1]};
}

static inline bool patch_is_run(patch part)
{
    return (part.column_stride == 1 || part.columns == 1) && (part.row_stride == part.columns || part.rows == 1);
}

/* Whether what was read of a tensor for one tile serves for the next, as it often does if the tensor is broadcast. */
static inline bool patch_holds(patch held, patch wanted)
{
    return wanted.offset == held.offset && wanted.rows <= held.rows &&
           (wanted.columns == held.columns || (wanted.rows == 1 && wanted.columns < held.columns));
}

/* Like read_row, with the patch's rows one after another. It has at most BLOCK elements. */
const float *read_patch(const vector_rows *rows, const snug_tensor *tensor, patch part, float *scratch);
void write_patch(const vector_rows *rows, const snug_tensor *tensor, patch part, const float *values);
/* Copies a patch's elements, of that many bytes each, to another of the same size. */
void copy_patch(char *to, patch target, const char *from, patch source, int64_t bytes);

#endif
