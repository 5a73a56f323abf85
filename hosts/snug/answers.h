/* What a prediction says of one sample, beside what is true of it. */
#ifndef SNUG_COMMAND_ANSWERS_H
#define SNUG_COMMAND_ANSWERS_H

#include <snug/snug.h>
#include <snug/util.h>

typedef struct answer {
    char text[1024];    /* a class, or several labels parted by | */
    double probability; /* that the model gives it */
} answer;

static inline double element(const snug_array *array, int64_t index)
{
    return snug_load_real(array->data, array->type.dtype, index);
}

static inline int64_t sample_elements(const snug_prediction *prediction, const snug_array *array)
{
    return array->data ? snug_type_elements(&array->type) / prediction->samples : 0;
}

bool has_sample_axis(const snug_prediction *prediction, const snug_array *output);
/* Whether the target is a class number, or has a 0 or 1 for each label, so that true_answer can name it. */
bool has_true_answer(const snug_prediction *prediction, const snug_array *scores);
answer likeliest_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample);
/* Its probability is NaN for a label that is no class, such as an ignored one. */
answer true_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample);

#endif
