/* The inner loops of the vector kernels: functions over rows of float32, compiled once for each instruction set.
 * A row has any length and alignment, and an output may be the same row as an input. */
#ifndef CPU_VECTOR_ROWS_H
#define CPU_VECTOR_ROWS_H

#include "kernel/shared/program.h"

#include <snug/random.h>

typedef void map_row_fn(float *out, const float *const *operands, int64_t count);

/* One dropout node in one step. */
typedef struct dropout_stream {
    uint64_t seed;
    uint32_t step, stream;
    float rate, scale;
} dropout_stream;

static inline dropout_stream dropout_stream_of(const snug_random_key *key, int64_t stream, double rate)
{
    const float scale = rate < 1 ? (float)(1 / (1 - rate)) : 0;
    return (dropout_stream){(uint64_t)key->seed, (uint32_t)key->step, (uint32_t)stream, (float)rate, scale};
}

#define SCORE_KEYS 256 /* the most in a strip */

/* Attention's products of queries with keys, in rows that are padded to whole cache lines. The score is
 * product * scale + mask. */
typedef struct score_strip {
    float *scores;
    int64_t rows, keys, pitch;
    int64_t first_seen;    /* how many keys the first row sees; each further row sees one more, up to all */
    float scale, soft_cap; /* the second is 0 for none */
    const float *mask;     /* optional */
    int64_t mask_pitch;
    float *stats;                 /* for each row, the largest score, and the sum of exp(score - that) */
    const dropout_stream *random; /* optional */
    uint64_t position;            /* of the first score among the random numbers */
    int64_t position_pitch;
} score_strip;

/* One token's heads, each of twice `pairs` features. `out` may be `x`. */
typedef struct rotary_row {
    const void *x;
    void *out;
    snug_dtype dtype;
    int64_t heads, pairs, x_pitch, out_pitch;
    const float *cos, *sin;
    float sign; /* of the angles */
} rotary_row;

/* out[0] = activation(gate) * up; or with `dy`, the gradients of gate and up, and optionally that. */
typedef struct gated_row {
    map_operation activation; /* silu or a form of gelu */
    snug_dtype dtype;
    const void *gate, *up, *dy;
    void *out[3];
    int64_t count;
} gated_row;

/* One row of a layer norm. `scale` and `bias` may be NULL. */
typedef struct layer_row {
    const float *x, *scale, *bias;
    float mean, rstd;
    int64_t count;
} layer_row;

/* A value for each place in a row of a batch or group norm, whose result is (x - center) * gain + bias and whose
 * gradient is dy * gain + (x - center) * slope + offset. With `fused_relu`, dy is 0 where the result is at most 0. */
typedef struct channel_row {
    const float *center, *gain, *bias, *slope, *offset;
    bool fused_relu;
} channel_row;

#define CHANNEL_LINES 4

/* One row or CHANNEL_LINES of such a norm, which share those values. `dy` may be NULL. */
typedef struct channel_lines {
    const void *x, *dy;
    snug_dtype dtype;
    int64_t count, pitch, length;
} channel_lines;

typedef struct norm_term {
    const void *x;
    const float *center, *gain, *bias;
} norm_term;

/* Dense rows of channels. The second term may have no factors, or no x either. */
typedef struct norm_sum {
    void *out;
    snug_dtype dtype;
    int64_t channels;
    norm_term terms[2];
    bool fused_relu;
    bool bypasses_cache; /* then `out` starts a cache line, and the channels are a multiple of 16 */
} norm_sum;

/* Along one axis of a pool, place i reads source[first[i]] to source[first[i + 1] - 1], each with its weight. */
typedef struct pool_taps {
    int64_t count;
    const int64_t *first;
    const int32_t *source;
    const float *weight;
} pool_taps;

/* One of the lines that a line of a maximum's gradient reads. */
typedef struct pool_line {
    int64_t offset; /* in elements */
    int32_t place;  /* the number of its first pixel in its sample */
} pool_line;

/* All that such a line reads: the same taps along each of some lines. */
typedef struct pool_window {
    const void *data;
    snug_dtype dtype;
    const pool_line *lines;
    int64_t line_count, channels;
    pool_taps taps;
} pool_window;

typedef struct pool_term {
    snug_dtype dtype;
    float weight;
    bool maximum;
    bool fused_relu; /* the line goes through a ReLU */
    bool first;      /* the result so far is not read */
} pool_term;

/* Some points of one sample of `grid_sample`, whose tensors are channels-last. `out` is y if there is no dy. With dy it
 * is the grid's gradient or, if there is no x, the input's, to which the points add. */
typedef struct sample_run {
    const float *x, *grid, *dy;
    float *out;
    int64_t first, end, channels;
    int32_t rank, taps, lengths[3]; /* the spatial axes, and the taps along each */
    bool has_zeros, reflects, aligned;
} sample_run;

/* An update's tensors, as the operator orders them: the weight, then its moments. */
typedef struct update_row {
    const float *gradient, *old[3];
    float *fresh[3];
    int64_t count;
} update_row;

/* buffer = momentum * buffer + one_minus_dampening * g. The weights mix that and g, for Nesterov. */
typedef struct sgd_factors {
    float gradient_scale, decay, momentum, one_minus_dampening, buffer_weight, gradient_weight, lr;
} sgd_factors;

/* w = decay_factor * w - step_size * m / (sqrt(v) * rsqrt_bias_correction2 + eps) */
typedef struct adam_factors {
    float gradient_scale, decay, decay_factor, one_minus_beta1, beta2, one_minus_beta2, step_size,
        rsqrt_bias_correction2, eps;
} adam_factors;

/* The same for 8-bit moments, from the start of a block. */
typedef struct update_row_8bit {
    const float *gradient, *old_weight, *old_absmax[2];
    const uint8_t *old_codes[2];
    float *weight, *absmax[2];
    uint8_t *codes[2];
    int64_t count;
} update_row_8bit;

typedef struct vector_rows {
    int32_t lanes;
    /* From any type of a graph, and to the floating-point ones and bool. These rows must not overlap. */
    void (*widen)(float *to, const void *from, snug_dtype dtype, int64_t count);
    void (*narrow)(void *to, snug_dtype dtype, const float *from, int64_t count);
    void (*fill)(float *out, float value, int64_t count);
    /* Fills that many lines of `length`, each with its value. */
    void (*fill_lines)(float *out, const float *values, int64_t lines, int64_t length);
    map_row_fn *map[MAP_ROW_OPERATIONS];

    /* The extremes keep NaN, and are infinite for an empty row. */
    float (*max)(const float *x, int64_t count);
    float (*min)(const float *x, int64_t count);
    double (*sum)(const float *x, int64_t count);
    /* Of each of that many short lines, which start `pitch` elements apart. */
    void (*sum_each)(double *sums, const float *x, int64_t pitch, int64_t lines, int64_t length);
    double (*dot)(const float *x, const float *y, int64_t count);
    /* Of (x - center)^2. */
    double (*deviation)(const float *x, float center, int64_t count);
    /* Of x^2, in float64 throughout, so that it cannot overflow. */
    double (*squares)(const void *x, snug_dtype dtype, int64_t count);
    /* Adds to `sums` that many lines of a floating-point type, which start `pitch` elements apart. */
    void (*add_lines)(float *sums, const void *x, snug_dtype dtype, int64_t pitch, int64_t lines, int64_t count);
    void (*add_to_totals)(double *totals, const float *x, int64_t count);

    /* out = exp(x - shift), and the sum of that. `out` may be NULL. */
    double (*exp_sum)(float *out, const float *x, float shift, int64_t count);
    /* out = exp(x - shift) * scale + offset */
    void (*exp_affine)(float *out, const float *x, float shift, float scale, float offset, int64_t count);
    /* out = (x - shift) * scale + offset */
    void (*affine)(float *out, const float *x, float shift, float scale, float offset, int64_t count);
    /* out = x * scale + y */
    void (*scale_add)(float *out, const float *x, float scale, const float *y, int64_t count);
    /* out = (dy - dot) * y */
    void (*softmax_grad)(float *out, const float *dy, const float *y, float dot, int64_t count);
    /* out = dy - exp(y) * sum */
    void (*log_softmax_grad)(float *out, const float *dy, const float *y, float sum, int64_t count);
    /* Element i has the random word of position first + i * stride. */
    void (*dropout)(float *out, const float *x, const dropout_stream *stream, uint64_t first, int64_t stride,
                    int64_t count);

    /* For that many lines, which start `pitch` apart: multiplies each by its factor, or gives each pair's dot product.
     */
    void (*scale_lines)(float *x, int64_t pitch, const float *factors, int64_t lines, int64_t count);
    void (*dot_lines)(float *out, const float *x, const float *y, int64_t pitch, int64_t lines, int64_t count);
    /* Takes the strip into the running maximum and sum, and leaves exp(score - maximum) after dropout. Each row's
     * earlier sums must be multiplied by its number in `rescales`. */
    void (*online_softmax)(const score_strip *strip, float *rescales);
    /* With the final statistics, leaves the probabilities after dropout, and turns the gradients of those,
     * `score_grads`, into the gradients of the products. `delta` holds each row's dot product of y and dy. */
    void (*softmax_backward)(const score_strip *strip, float *score_grads, const float *delta);

    void (*rotate)(const rotary_row *row);
    void (*gated)(const gated_row *row);
    void (*layer_norm)(float *out, const layer_row *row);
    /* Writes dx, and adds the row's share to the other two. */
    void (*layer_norm_grad)(float *dx, float *dscale, float *dbias, const float *dy, const layer_row *row, bool center);
    /* With d = x - center, adds d and d^2, or dy and dy * d if `dy` is given. */
    void (*channel_sums)(float *first, float *second, const channel_lines *lines, const channel_row *row);
    void (*channel_grad)(void *dx, const channel_lines *lines, const channel_row *row);
    void (*sum_norms)(const norm_sum *sum, int64_t first_row, int64_t end_row);

    /* Takes one more line into a weighted sum of lines, or into their maximum. */
    void (*pool_gather)(float *out, const void *x, const pool_term *term, int64_t count);
    /* Along a line of pixels. Here no output may be an input. */
    void (*pool_sum)(float *out, const float *line, const pool_taps *taps, int64_t channels);
    void (*pool_max)(float *out, const float *line, const pool_taps *taps, int64_t channels);
    /* Stores `sums` where x is above zero, and zero elsewhere. dx may be x. */
    void (*pool_relu_grad)(void *dx, const float *sums, const void *x, snug_dtype dtype, int64_t count);
    /* The number of the first pixel that holds each window's maximum; -1 if a fused ReLU stops its gradient. */
    void (*pool_argmax)(int32_t *argmaxes, const pool_window *x, bool fused_relu);
    /* Gives each pixel, from number `place` on, the gradients of the windows whose maximum it is. */
    void (*pool_route)(void *dx, const pool_window *dy, const int32_t *argmaxes, int32_t place);

    void (*sample_grid)(const sample_run *run);

    void (*sgd)(const update_row *row, const sgd_factors *factors);
    void (*adam)(const update_row *row, const adam_factors *factors);
    void (*adamw8bit)(const update_row_8bit *row, const adam_factors *factors);
} vector_rows;

extern const vector_rows vector_rows_baseline, vector_rows_avx2, vector_rows_avx512;

#endif
