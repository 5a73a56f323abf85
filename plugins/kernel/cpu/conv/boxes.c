#include "boxes.h"

int64_t tap_phase(const window_axis *axis, int64_t tap)
{
    if (axis->phases == 1)
        return 0;
    const int64_t rest = (tap * axis->dilation - axis->pad) % axis->phases;
    return rest < 0 ? rest + axis->phases : rest;
}

int64_t tap_offset(const window_axis *axis, int64_t tap)
{
    const int64_t shift = tap * axis->dilation - axis->pad;
    return axis->transposed ? (tap_phase(axis, tap) - shift) / axis->phases : shift;
}

static window_axis plain_axis(int64_t length)
{
    return (window_axis){length, length, length, .from_step = 1, .phases = 1, .taps = 1, .dilation = 1};
}

static window_axis axis_of(const conv_shape *shape, int index, bool transposed)
{
    const int64_t input = shape->input[index], output = shape->output[index], stride = shape->strides[index];
    window_axis axis = transposed
                           ? (window_axis){ceil_div(input, stride), output, input, .from_step = 1, .phases = stride}
                           : (window_axis){output, input, output, .from_step = stride, .phases = 1};
    axis.taps = shape->kernel[index];
    axis.dilation = shape->dilations[index];
    axis.pad = shape->pads[index];
    axis.transposed = transposed;
    axis.low = tap_offset(&axis, transposed ? axis.taps - 1 : 0);
    axis.high = tap_offset(&axis, transposed ? 0 : axis.taps - 1);
    return axis;
}

static bool is_plain(const window_axis *axis)
{
    return axis->taps == 1 && axis->from_step == 1 && axis->phases == 1 && axis->pad == 0 && axis->from == axis->to;
}

bool grid_of(const conv_shape *shape, bool transposed, window_grid *out_grid)
{
    if (!shape->batch || !volume(shape->input) || !volume(shape->output) || !volume(shape->kernel) ||
        !shape->in_channels || !shape->out_channels)
        return false;
    const window_axis layers = axis_of(shape, 0, transposed);
    *out_grid = (window_grid){
        {plain_axis(shape->batch * layers.to), axis_of(shape, 1, transposed), axis_of(shape, 2, transposed)},
        shape->groups,
        transposed ? shape->out_channels : shape->in_channels,
        transposed ? shape->in_channels : shape->out_channels,
    };
    /* Where pixels do not meet, each is an image. */
    window_axis *axes = out_grid->axes;
    for (int axis = LINES; axis < BOX_AXES && is_plain(&axes[axis]); axis++) {
        axes[IMAGES] = plain_axis(axes[IMAGES].places * axes[axis].places);
        axes[axis] = plain_axis(1);
    }
    return is_plain(&layers);
}

void cut_boxes(window_grid *grid, int64_t places, int64_t image_unit)
{
    int64_t left = places / image_unit;
    for (int index = COLUMNS; index >= 0; index--) {
        window_axis *axis = &grid->axes[index];
        const int64_t unit = index == IMAGES ? image_unit : 1, most = snug_max(left, 1) * unit;
        axis->box = piece_length(axis->places, ceil_div(axis->places, most), unit);
        left /= axis->places;
    }
}

int64_t box_count(const window_grid *grid)
{
    int64_t count = 1;
    for (int axis = 0; axis < BOX_AXES; axis++)
        count *= ceil_div(grid->axes[axis].places, grid->axes[axis].box);
    return count;
}

place_box box_at(const window_grid *grid, int64_t number)
{
    place_box box;
    for (int index = COLUMNS; index >= 0; index--) {
        const window_axis *axis = &grid->axes[index];
        const int64_t pieces = ceil_div(axis->places, axis->box);
        box.first[index] = number % pieces * axis->box;
        box.size[index] = snug_min(axis->box, axis->places - box.first[index]);
        number /= pieces;
    }
    return box;
}

/* How far apart, in the image, the pixels of a band are. */
static int64_t band_spacing(const window_axis *axis)
{
    return axis->taps == 1 ? axis->from_step : 1;
}

static int64_t band_length(const window_axis *axis, int64_t places)
{
    return axis->taps == 1 ? places : (places - 1) * axis->from_step + axis->high - axis->low + 1;
}

band_layout lay_out_band(const window_grid *grid, int64_t pitch, int64_t image_terms)
{
    band_layout band = {.words = pitch};
    for (int index = COLUMNS; index >= 0; index--) {
        const window_axis *axis = &grid->axes[index];
        band.strides[index] = band.words;
        band.steps[index] = band.words * (axis->from_step / band_spacing(axis));
        band.words *= ceil_div(band_length(axis, axis->box), index == IMAGES ? image_terms : 1);
    }
    return band;
}

static pixel_box dense_images(pixel_box box, int64_t pitch, int64_t channel)
{
    box.data = element_after(box.data, box.dtype, channel);
    for (int axis = COLUMNS; axis >= 0; pitch *= box.size[axis--])
        box.strides[axis] = pitch;
    return box;
}

pixel_box from_images(const window_grid *grid, const void *data, snug_dtype dtype, int64_t channel, int64_t channels)
{
    const window_axis *axes = grid->axes;
    return dense_images((pixel_box){data, dtype, {axes[0].from, axes[1].from, axes[2].from}, .channels = channels},
                        grid->groups * grid->from_channels, channel);
}

pixel_box to_images(const window_grid *grid, const void *data, snug_dtype dtype, int64_t channel, int64_t channels)
{
    const window_axis *axes = grid->axes;
    return dense_images((pixel_box){data, dtype, {axes[0].to, axes[1].to, axes[2].to}, .channels = channels},
                        grid->groups * grid->to_channels, channel);
}

bool read_pixels(const window_grid *grid, const place_box *box, pixel_box *images, int64_t out_start[BOX_AXES])
{
    bool whole = true;
    for (int index = 0; index < BOX_AXES; index++) {
        const window_axis *axis = &grid->axes[index];
        const int64_t origin = box->first[index] * axis->from_step + axis->low, spacing = band_spacing(axis);
        const int64_t length = band_length(axis, box->size[index]);
        const int64_t first = snug_min(snug_max(ceil_div(-origin, spacing), 0), length);
        const int64_t count = snug_max(snug_min(ceil_div(axis->from - origin, spacing), length) - first, 0);
        if (count > 0)
            images->data =
                element_after(images->data, images->dtype, (origin + first * spacing) * images->strides[index]);
        images->size[index] = count;
        images->strides[index] *= spacing;
        out_start[index] = count > 0 ? first : 0;
        whole &= count == length;
    }
    return whole;
}

pixel_box written_pixels(const window_grid *grid, const place_box *box, pixel_box images)
{
    for (int index = 0; index < BOX_AXES; index++) {
        const window_axis *axis = &grid->axes[index];
        const int64_t first = box->first[index] * axis->phases;
        images.data = element_after(images.data, images.dtype, first * images.strides[index]);
        images.size[index] = snug_min(box->size[index] * axis->phases, axis->to - first);
    }
    return images;
}

float *open_band(const window_grid *grid, const place_box *box, pixel_box *images, const band_layout *layout,
                 float *band)
{
    int64_t start[BOX_AXES];
    if (!read_pixels(grid, box, images, start))
        memset(band, 0, (size_t)layout->words * sizeof *band);
    return band + start[LINES] * layout->strides[LINES] + start[COLUMNS] * layout->strides[COLUMNS];
}

int64_t list_offsets(int32_t *offsets, int64_t start, const int64_t size[BOX_AXES], const int64_t steps[BOX_AXES])
{
    int32_t *next = offsets;
    for (int64_t image = 0; image < size[IMAGES]; image++)
        for (int64_t line = 0; line < size[LINES]; line++) {
            int64_t offset = start + image * steps[IMAGES] + line * steps[LINES];
            for (int64_t column = 0; column < size[COLUMNS]; column++, offset += steps[COLUMNS])
                *next++ = (int32_t)offset;
        }
    return next - offsets;
}

void list_bytes(prefetch_list *list, const void *data, int64_t bytes)
{
    const int64_t count = snug_min(ceil_div(bytes, PREFETCH_BYTES), PREFETCH_CAPACITY - list->count);
    uintptr_t *pieces = list->pieces + list->count;
    for (int64_t piece = 0; piece < count; piece++)
        pieces[piece] = (uintptr_t)data + (uintptr_t)piece * PREFETCH_BYTES;
    list->count += count;
}

void list_prefetches(prefetch_list *list, pixel_box box)
{
    for (int axis = COLUMNS; axis >= 0 && (box.strides[axis] == box.channels || box.size[axis] == 1); axis--) {
        box.channels *= box.size[axis];
        box.size[axis] = 1;
    }
    const int64_t size = snug_dtype_bytes(box.dtype);
    for (int64_t image = 0; image < box.size[IMAGES]; image++)
        for (int64_t line = 0; line < box.size[LINES]; line++) {
            const int64_t first = image * box.strides[IMAGES] + line * box.strides[LINES];
            for (int64_t column = 0; column < box.size[COLUMNS]; column++)
                list_bytes(list, (const char *)box.data + size * (first + column * box.strides[COLUMNS]),
                           size * box.channels);
        }
}
