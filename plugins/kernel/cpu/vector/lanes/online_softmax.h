/* Attention's online softmax and its gradient, on a strip of scores. Each row has a running maximum and sum, and
 * what was summed under an earlier maximum is rescaled. */
#ifndef CPU_LANES_ONLINE_SOFTMAX_H
#define CPU_LANES_ONLINE_SOFTMAX_H

#include "common/util.h"
#include "dropout.h"

typedef struct score_row {
    float *scores;
    const float *mask;
    int64_t count; /* of the keys that the query sees */
} score_row;

INLINE score_row score_row_of(const score_strip *strip, int64_t row)
{
    const int64_t seen = strip->first_seen + row;
    return (score_row){strip->scores + row * strip->pitch, strip->mask ? strip->mask + row * strip->mask_pitch : NULL,
                       snug_min(seen, strip->keys)};
}

/* The scores under a soft cap, as a share of it. */
INLINE floats squashed_score(score_row row, const score_strip *strip, int64_t i)
{
    return hyperbolic_tangent(load(row.scores + i, LANES) * (strip->scale / strip->soft_cap));
}

INLINE floats masked_score(score_row row, floats score, float factor, int64_t i, int n)
{
    return mul_add(score, splat(factor), row.mask ? load(row.mask + i, n) : splat(0));
}

INLINE floats full_score(score_row row, const score_strip *strip, int64_t i, int n)
{
    return strip->soft_cap > 0 ? masked_score(row, squashed_score(row, strip, i), strip->soft_cap, i, n)
                               : masked_score(row, load(row.scores + i, LANES), strip->scale, i, n);
}

INLINE floats first_of(floats x, int n, float rest)
{
    return n == LANES ? x : blend(first_lanes(n), x, splat(rest));
}

/* From the end of the last vector that was written. */
INLINE void zero_masked(float *row, int64_t count, int64_t keys)
{
    for (int64_t i = (count + LANES - 1) & -LANES; i < keys; i += LANES)
        store(row + i, splat(0), LANES);
}

/* A row that is all -inf must give zeros, and not NaN. */
INLINE float shift_of(float maximum)
{
    return maximum == -INFINITY ? 0 : maximum;
}

typedef struct row_dropper {
    const uint32_t *words; /* NULL without dropout */
    int32_t least;
    float scale;
} row_dropper;

INLINE row_dropper dropper_of(const score_strip *strip)
{
    return strip->random ? (row_dropper){NULL, least_kept(strip->random), strip->random->scale} : (row_dropper){0};
}

INLINE const uint32_t *words_of(uint32_t *scratch, const score_strip *strip, int64_t row, int64_t count)
{
    const uint64_t first = strip->position + (uint64_t)(row * strip->position_pitch);
    return strip->random ? random_words(scratch, strip->random, first, 1, (uint64_t)count) : NULL;
}

INLINE floats dropped(row_dropper by, floats x, int64_t i)
{
    return by.words ? keep(is_kept(by.words + i, LANES, by.least), x * by.scale) : x;
}

static void strip_scale_lines(float *x, int64_t pitch, const float *factors, int64_t lines, int64_t count)
{
    for (int64_t line = 0; line < lines; line++, x += pitch) {
        const float factor = factors[line];
        EACH_VECTOR(count, store(x + i, load(x + i, n) * factor, n));
    }
}

static void strip_dot_lines(float *out, const float *x, const float *y, int64_t pitch, int64_t lines, int64_t count)
{
    for (int64_t line = 0; line < lines; line++, x += pitch, y += pitch) {
        floats sum = {0};
        EACH_VECTOR(count, sum = mul_add(load(x + i, n), load(y + i, n), sum));
        out[line] = horizontal_sum(sum);
    }
}

/* Runs the body with `strip` as a copy in which the compiler knows what the commonest cases lack. */
#define WITH_STRIP(given, ...)                  \
    do {                                        \
        score_strip strip = *(given);           \
        if (strip.mask || strip.soft_cap > 0) { \
            __VA_ARGS__;                        \
        } else if (strip.random) {              \
            strip.soft_cap = 0;                 \
            __VA_ARGS__;                        \
        } else {                                \
            strip.soft_cap = 0;                 \
            __VA_ARGS__;                        \
        }                                       \
    } while (0)

INLINE void online_softmax(const score_strip strip, float *rescales)
{
    _Alignas(64) uint32_t scratch[SCORE_KEYS + 2 * PHILOX_WORDS];
    row_dropper dropper = dropper_of(&strip);
    /* All the maximums come first, so that no row has to wait for its own. */
    for (int64_t number = 0; number < strip.rows; number++) {
        const score_row row = score_row_of(&strip, number);
        floats best = splat(strip.stats[2 * number]);
        EACH_VECTOR(row.count, {
            const floats score = first_of(full_score(row, &strip, i, n), n, -INFINITY);
            store(row.scores + i, score, LANES);
            best = lanes_max(score, best);
        });
        rescales[number] = strip.stats[2 * number];
        strip.stats[2 * number] = horizontal_max(best);
        rescales[number] -= shift_of(strip.stats[2 * number]);
    }
    EACH_VECTOR(strip.rows, store(rescales + i, exponential(load(rescales + i, n)), n));
    for (int64_t number = 0; number < strip.rows; number++) {
        const score_row row = score_row_of(&strip, number);
        float *stats = strip.stats + 2 * number;
        const float shift = shift_of(stats[0]);
        floats sum = {0};
        dropper.words = words_of(scratch, &strip, number, row.count);
        for (int64_t i = 0; i < row.count; i += LANES) {
            const floats weight = exponential(load(row.scores + i, LANES) - shift);
            sum += weight;
            store(row.scores + i, dropped(dropper, weight, i), LANES);
        }
        zero_masked(row.scores, row.count, strip.keys);
        stats[1] = stats[1] * rescales[number] + horizontal_sum(sum);
    }
}

INLINE void softmax_backward(const score_strip strip, float *score_grads, const float *delta)
{
    _Alignas(64) uint32_t scratch[SCORE_KEYS + 2 * PHILOX_WORDS];
    row_dropper dropper = dropper_of(&strip);
    for (int64_t number = 0; number < strip.rows; number++, score_grads += strip.pitch) {
        const score_row row = score_row_of(&strip, number);
        const float *stats = strip.stats + 2 * number;
        const float shift = shift_of(stats[0]), share = stats[1] == 0 ? 1 : 1 / stats[1], mean = delta[number];
        dropper.words = words_of(scratch, &strip, number, row.count);
        EACH_VECTOR(row.count, {
            const floats probability = exponential(full_score(row, &strip, i, n) - shift) * share;
            const floats weight = dropped(dropper, probability, i);
            floats slope = mul_add(load(score_grads + i, LANES), weight, probability * -mean);
            if (strip.soft_cap > 0)
                slope *= 1 - squashed_score(row, &strip, i) * squashed_score(row, &strip, i);
            store(row.scores + i, first_of(weight, n, 0), LANES);
            store(score_grads + i, first_of(slope * strip.scale, n, 0), LANES);
        });
        zero_masked(row.scores, row.count, strip.keys);
        zero_masked(score_grads, row.count, strip.keys);
    }
}

static void strip_online_softmax(const score_strip *given, float *rescales)
{
    WITH_STRIP(given, online_softmax(strip, rescales));
}

static void strip_softmax_backward(const score_strip *given, float *score_grads, const float *delta)
{
    WITH_STRIP(given, softmax_backward(strip, score_grads, delta));
}

#endif
