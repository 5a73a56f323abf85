#include "canvas.h"

#include "data/shared/check.h"

#include <math.h>

enum { LANES = 4 };

snug_status canvas_create(ledger *memory, const int64_t size[2], int64_t max_side, canvas *out_canvas)
{
    const int64_t longest = snug_max(size[0], size[1]), pixel_bytes = LANES * sizeof(float);
    canvas *self = out_canvas;
    *self = (canvas){.size = {size[0], size[1]}, .max_side = max_side};
    for (int axis = 0; axis < 2; axis++)
        if (!(self->taps[axis] = ledger_allocate(memory, longest * (int64_t)sizeof(taps))) ||
            !(self->weights[axis] = ledger_allocate(memory, (2 * max_side + 4 * longest) * (int64_t)sizeof(float))))
            return SNUG_OUT_OF_MEMORY;
    return (self->source = ledger_allocate(memory, max_side * LANES * (int64_t)sizeof(uint16_t))) &&
                   (self->wide_row = ledger_allocate(memory, max_side * pixel_bytes)) &&
                   (self->narrow_row = ledger_allocate(memory, longest * pixel_bytes)) &&
                   (self->sums = ledger_allocate(memory, size[0] * size[1] * pixel_bytes))
               ? SNUG_OK
               : SNUG_OUT_OF_MEMORY;
}

int canvas_frame(canvas *self, const picture_info *info)
{
    /* For each EXIF orientation, whether the stored x and y run against the upright axes that they become. */
    static const bool backwards[][2] = {{0, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 0}, {0, 1}, {1, 1}, {1, 0}};
    const framing *frame = &self->framing;
    self->is_deep = info->is_deep;
    self->transposed = info->orientation > 4;
    const double width = (double)info->size[self->transposed], height = (double)info->size[!self->transposed];
    const double shape =
        frame->stretch * (frame->squeezes ? width / height : (double)self->size[0] / (double)self->size[1]);
    const double box_width = frame->fill * fmin(width, height * shape), box[2] = {box_width, box_width / shape};
    for (int axis = 0; axis < 2; axis++) {
        const int upright = axis ^ self->transposed;
        const bool back = backwards[info->orientation - 1][axis];
        self->extent[axis] = fmin(box[upright], (double)info->size[axis]);
        self->start[axis] = ((double)info->size[axis] - self->extent[axis]) *
                            (back ? 1 - frame->place[upright] : frame->place[upright]);
        self->output[axis] = self->size[upright];
        self->reversed[axis] = back != (upright == 0 && frame->flip);
    }
    const double allowed = fmin(self->extent[0] / (double)self->output[0], self->extent[1] / (double)self->output[1]);
    int reduction = 1;
    while (2 * reduction <= info->most_reduction && 2 * reduction <= allowed)
        reduction *= 2;
    return reduction;
}

static void compute_taps(canvas *self, int axis, int64_t length, int reduction)
{
    const double step = self->extent[axis] / reduction / (double)self->output[axis], reach = fmax(step, 1);
    float *weights = self->weights[axis];
    for (int64_t i = 0; i < self->output[axis]; i++) {
        const double center = self->start[axis] / reduction + ((double)i + 0.5) * step;
        if (self->is_mask) {
            static const float whole = 1;
            self->taps[axis][i] = (taps){(int32_t)fmin(center, (double)length - 1), 1, &whole};
            continue;
        }
        const int32_t first = (int32_t)fmax(0, center - reach + 0.5);
        const int32_t count = (int32_t)fmin((double)length, center + reach + 0.5) - first;
        double total = 0;
        for (int32_t k = 0; k < count; k++)
            total += weights[k] = (float)fmax(0, 1 - fabs(first + k + 0.5 - center) / reach);
        for (int32_t k = 0; k < count; k++)
            weights[k] = (float)(weights[k] / total);
        self->taps[axis][i] = (taps){first, count, weights};
        weights += count;
    }
}

void canvas_start(canvas *self, int64_t width, int64_t height, int reduction)
{
    compute_taps(self, 0, width, reduction);
    compute_taps(self, 1, height, reduction);
    const taps *last = &self->taps[1][self->output[1] - 1];
    self->rows[0] = self->taps[1]->first;
    self->rows[1] = last->first + last->count;
    memset(self->sums, 0, (size_t)(self->size[0] * self->size[1]) * LANES * sizeof(float));
}

/* The loops over lanes become vector instructions. */
static void add_scaled(float *restrict sums, const float *restrict pixels, float weight, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        for (int lane = 0; lane < LANES; lane++)
            sums[i * LANES + lane] += weight * pixels[i * LANES + lane];
}

static void widen(const uint8_t *restrict bytes, float *restrict levels, int64_t count)
{
    enum { GROUP = 16 };
    int64_t i = 0;
    for (; i + GROUP <= count; i += GROUP)
        for (int lane = 0; lane < GROUP; lane++)
            levels[i + lane] = bytes[i + lane];
    for (; i < count; i++)
        levels[i] = bytes[i];
}

static void widen_deep(const uint16_t *words, float *levels, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        levels[i] = (float)words[i] / ((float)UINT16_MAX / UINT8_MAX);
}

static void narrow_row(canvas *self, const uint8_t *row)
{
    const taps *across = self->taps[0], *last = &across[self->output[0] - 1];
    const int64_t first = (int64_t)across->first * LANES;
    const int64_t count = (int64_t)(last->first + last->count) * LANES - first;
    if (self->is_deep)
        widen_deep((const uint16_t *)row + first, self->wide_row + first, count);
    else
        widen(row + first, self->wide_row + first, count);
    for (int64_t x = 0; x < self->output[0]; x++) {
        const float *pixels = self->wide_row + (int64_t)across[x].first * LANES;
        float sum[LANES] = {0};
        for (int64_t k = 0; k < across[x].count; k++)
            add_scaled(sum, pixels + k * LANES, across[x].weights[k], 1);
        memcpy(self->narrow_row + x * LANES, sum, sizeof sum);
    }
}

void canvas_add_row(canvas *self, const uint8_t *row, int64_t y)
{
    bool narrowed = false;
    if (y < self->rows[0] || y >= self->rows[1])
        return;
    for (int64_t i = 0; i < self->output[1] && self->taps[1][i].first <= y; i++) {
        const taps *down = &self->taps[1][i];
        if (y >= down->first + down->count)
            continue;
        if (!narrowed)
            narrow_row(self, row);
        narrowed = true;
        add_scaled(self->sums + i * self->output[0] * LANES, self->narrow_row, down->weights[y - down->first],
                   self->output[0]);
    }
}

static const float *pixel_at(const canvas *self, int64_t x, int64_t y)
{
    const int64_t across = self->transposed ? y : x, down = self->transposed ? x : y;
    const int64_t column = self->reversed[0] ? self->output[0] - 1 - across : across;
    const int64_t row = self->reversed[1] ? self->output[1] - 1 - down : down;
    return self->sums + (row * self->output[0] + column) * LANES;
}

const float *canvas_row(const canvas *self, int64_t y, int64_t *out_step)
{
    *out_step = self->size[0] > 1 ? pixel_at(self, 1, y) - pixel_at(self, 0, y) : 0;
    return pixel_at(self, 0, y);
}
