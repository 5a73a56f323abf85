#include "im2col.h"

typedef struct span {
    int64_t first, end;
} span;

typedef struct patch_walk {
    const block_kernels *kernels;
    const conv_shape *shape;
    matrix images;
    patch_block block;
    bool scatter;
    int64_t image, place[CONV_AXES]; /* of the block's first row */
} patch_walk;

/* Columns of the patch matrix that lie side by side in the images too. */
typedef struct column_run {
    int64_t tap[CONV_AXES], channel; /* of the first */
    int64_t column, columns;         /* in the block */
} column_run;

static int64_t source_place(const conv_shape *shape, int axis, int64_t place, int64_t tap)
{
    return place * shape->strides[axis] - shape->pads[axis] + tap * shape->dilations[axis];
}

/* The output pixels of a line for which a tap falls inside the image. */
static span reach_of(const conv_shape *shape, int64_t tap)
{
    const int64_t origin = source_place(shape, 2, 0, tap), stride = shape->strides[2], width = shape->output[2];
    const int64_t first = snug_min(snug_max(ceil_div(-origin, stride), 0), width);
    return (span){first, snug_min(snug_max(ceil_div(shape->input[2] - origin, stride), first), width)};
}

/* Moves a run for the given pixels of every output line. Along the line, they are all `inside` or all padding. */
static void move_run(const patch_walk *walk, const column_run *run, span pixels, bool inside)
{
    if (pixels.first >= pixels.end || (walk->scatter && !inside))
        return;
    const conv_shape *shape = walk->shape;
    const patch_block *block = &walk->block;
    const int64_t channels = shape->groups * shape->in_channels;
    const matrix images = {walk->images.data, walk->images.dtype, shape->strides[2] * channels, 1};
    int64_t image = walk->image, layer = walk->place[0], line = walk->place[1];
    for (int64_t row = -walk->place[2]; row < block->rows; row += shape->output[2]) {
        const int64_t first = snug_max(pixels.first, -row), count = snug_min(pixels.end, block->rows - row) - first;
        const int64_t z = source_place(shape, 0, layer, run->tap[0]), y = source_place(shape, 1, line, run->tap[1]);
        const bool exists = inside && z >= 0 && z < shape->input[0] && y >= 0 && y < shape->input[1];
        if (count > 0) {
            float *held = block->data + (row + first) * block->pitch + run->column;
            const int64_t pixel = ((image * shape->input[0] + z) * shape->input[1] + y) * shape->input[2] +
                                  source_place(shape, 2, first, run->tap[2]);
            const matrix source = matrix_shifted(images, exists ? pixel * channels + run->channel : 0);
            if (exists && walk->scatter)
                walk->kernels->add(source.data, source.row_stride, held, block->pitch, count, run->columns);
            else if (exists)
                walk->kernels->copy(float_matrix(held, block->pitch), source, count, run->columns);
            else if (!walk->scatter)
                walk->kernels->zero(held, block->pitch, count, run->columns);
        }
        if (++line == shape->output[1]) {
            line = 0;
            layer = layer + 1 == shape->output[0] ? 0 : layer + 1;
            image += layer == 0;
        }
    }
}

/* Moves columns within one line of the window: all together where that is possible, and else a tap at a time. */
static void move_window_line(const patch_walk *walk, column_run run)
{
    const conv_shape *shape = walk->shape;
    const int64_t width = shape->output[2], end_column = run.column + run.columns;
    const int64_t last_tap = run.tap[2] + (run.channel + run.columns - 1) / shape->in_channels;
    span together = {reach_of(shape, run.tap[2]).first, reach_of(shape, last_tap).end};
    if (shape->groups > 1 || shape->dilations[2] > 1 || together.first >= together.end)
        together = (span){width, width};
    move_run(walk, &run, together, true);
    if (together.first == 0 && together.end == width)
        return;
    for (; run.column < end_column; run.column += run.columns, run.channel = 0, run.tap[2]++) {
        const span reach = reach_of(shape, run.tap[2]);
        run.columns = snug_min(shape->in_channels - run.channel, end_column - run.column);
        move_run(walk, &run, (span){0, reach.first}, false);
        move_run(walk, &run, (span){reach.first, snug_min(reach.end, together.first)}, true);
        move_run(walk, &run, (span){snug_max(reach.first, together.end), reach.end}, true);
        move_run(walk, &run, (span){reach.end, width}, false);
    }
}

static void move_block(patch_walk walk)
{
    const conv_shape *shape = walk.shape;
    if (walk.block.rows == 0)
        return;
    walk.image = unravel(walk.block.first_row, shape->output, walk.place);
    for (column_run run = {.column = 0}; run.column < walk.block.columns; run.column += run.columns) {
        const int64_t column = walk.block.first_column + run.column;
        unravel(column / shape->in_channels, shape->kernel, run.tap);
        run.channel = column % shape->in_channels;
        run.columns = snug_min((shape->kernel[2] - run.tap[2]) * shape->in_channels - run.channel,
                               walk.block.columns - run.column);
        move_window_line(&walk, run);
    }
}

void im2col(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block)
{
    move_block((patch_walk){.kernels = kernels, .shape = shape, .images = images, .block = block});
}

void col2im(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block)
{
    move_block((patch_walk){.kernels = kernels, .shape = shape, .images = images, .block = block, .scatter = true});
}
