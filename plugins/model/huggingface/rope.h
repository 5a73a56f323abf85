/* Rotary positions (RoPE), and the ways of stretching them to longer texts. */
#ifndef HUGGINGFACE_ROPE_H
#define HUGGINGFACE_ROPE_H

#include "family.h"

enum { WIDEST_HEAD = 1024 };

/* Those from ROPE_LLAMA3 on have more to them than a factor. */
typedef enum rope_kind { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LLAMA3, ROPE_LONG, ROPE_TUNED_YARN } rope_kind;

typedef struct rope {
    /* What the rest comes from. */
    rope_kind kind;
    double theta, factor;
    int64_t trained_length;

    int64_t pairs;    /* of a head's features that rotate */
    double magnitude; /* multiplies the cosines and sines */
    float frequencies[WIDEST_HEAD / 2];
    /* LongRoPE has others for samples of more than `longest_short` tokens, which is else 0. */
    float long_frequencies[WIDEST_HEAD / 2];
    int64_t longest_short;
} rope;

/* For the layers with a sliding window, or for the others. */
void read_rope(json_file *config, uint32_t traits, int64_t head_width, bool sliding, rope *out);

bool ropes_equal(const rope *a, const rope *b);

typedef struct rotation {
    snug_value cos, sin;
} rotation;

/* Of the first `length` places, unless `given` names them for each sample. */
rotation rotation_for(module at, const rope *positions, int64_t length, snug_value given);
/* x is [samples, heads, length, features]. */
snug_value rotate(module at, snug_value x, rotation by);

#endif
