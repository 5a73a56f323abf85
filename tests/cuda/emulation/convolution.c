#include "convolution.h"

#include "numbers.h"

#include <stdlib.h>

int64_t convolved_elements(const convolution *job, int tensor)
{
    const int64_t *shape = job->shapes[tensor];
    return shape[0] * shape[1] * shape[2] * shape[3] * shape[4];
}

/* The offsets of one tap of the window at one place of the output. Returns false if it lies in the padding. */
static bool locate(const convolution *job, int64_t place, int64_t tap, int64_t out_offsets[CONVOLVED_TENSORS])
{
    const int64_t *x = job->shapes[CONVOLVED_X], *w = job->shapes[CONVOLVED_W], *y = job->shapes[CONVOLVED_Y];
    memset(out_offsets, 0, CONVOLVED_TENSORS * sizeof *out_offsets);
    for (int axis = 4; axis >= 2; place /= y[axis], tap /= w[axis], axis--) {
        const int64_t source =
            place % y[axis] * job->steps[axis - 2] + tap % w[axis] * job->dilations[axis - 2] - job->pads[axis - 2];
        if (source < 0 || source >= x[axis])
            return false;
        out_offsets[CONVOLVED_X] += source * job->strides[CONVOLVED_X][axis];
        out_offsets[CONVOLVED_W] += tap % w[axis] * job->strides[CONVOLVED_W][axis];
        out_offsets[CONVOLVED_Y] += place % y[axis] * job->strides[CONVOLVED_Y][axis];
    }
    out_offsets[CONVOLVED_X] += place * job->strides[CONVOLVED_X][0];
    out_offsets[CONVOLVED_Y] += place * job->strides[CONVOLVED_Y][0];
    return true;
}

/* Channels are last, so those of x and w are adjacent. */
static void add_terms(const convolution *job, double *const values[CONVOLVED_TENSORS], const int64_t *offsets)
{
    const int64_t inputs = job->shapes[CONVOLVED_W][1], outputs = job->shapes[CONVOLVED_W][0];
    const int64_t outputs_in_group = outputs / (job->shapes[CONVOLVED_X][1] / inputs);
    for (int64_t o = 0; o < outputs; o++) {
        double *x = values[CONVOLVED_X] + offsets[CONVOLVED_X] + o / outputs_in_group * inputs;
        double *w = values[CONVOLVED_W] + offsets[CONVOLVED_W] + o * job->strides[CONVOLVED_W][0];
        double *y = values[CONVOLVED_Y] + offsets[CONVOLVED_Y] + o;
        double sum = 0;
        for (int64_t c = 0; job->computed == CONVOLVED_Y && c < inputs; c++)
            sum += x[c] * w[c];
        for (int64_t c = 0; job->computed == CONVOLVED_X && c < inputs; c++)
            x[c] += w[c] * *y;
        for (int64_t c = 0; job->computed == CONVOLVED_W && c < inputs; c++)
            w[c] += x[c] * *y;
        *y += sum;
    }
}

cudaError_t emulate_convolution(void *arguments)
{
    const convolution *job = arguments;
    if (job->workspace_bytes)
        memset(job->workspace, 0xFF, job->workspace_bytes);
    double *values[CONVOLVED_TENSORS];
    for (int tensor = 0; tensor < CONVOLVED_TENSORS; tensor++) {
        const int64_t count = convolved_elements(job, tensor);
        values[tensor] = calloc((size_t)count, sizeof(double));
        for (int64_t i = 0; tensor != job->computed && i < count; i++)
            values[tensor][i] = read_number(job->data[tensor], job->dtype, i, job->tf32);
    }
    const int64_t *w = job->shapes[CONVOLVED_W];
    const int64_t places = convolved_elements(job, CONVOLVED_Y) / job->shapes[CONVOLVED_Y][1];
    int64_t offsets[CONVOLVED_TENSORS];
    for (int64_t place = 0; place < places; place++)
        for (int64_t tap = 0; tap < w[2] * w[3] * w[4]; tap++)
            if (locate(job, place, tap, offsets))
                add_terms(job, values, offsets);

    void *result = job->data[job->computed];
    /* On an H100, the engines for groups and for many channels of an odd count round a sum before they add to it. */
    const bool odd = w[1] != job->shapes[CONVOLVED_X][1] || (w[1] > 8 && (w[0] % 8 || w[1] % 8));
    for (int64_t i = 0, count = convolved_elements(job, job->computed); i < count; i++)
        write_number(result, job->dtype, i,
                     rounded_number(odd ? job->dtype : SNUG_F32, job->alpha * values[job->computed][i]) +
                         (job->beta != 0 ? job->beta * read_number(result, job->dtype, i, false) : 0));
    for (int tensor = 0; tensor < CONVOLVED_TENSORS; tensor++)
        free(values[tensor]);
    return cudaSuccess;
}
