#include "answers.h"

#include <math.h>
#include <snug/loss.h>
#include <stdio.h>

bool has_sample_axis(const snug_prediction *prediction, const snug_array *output)
{
    return output->type.rank > 0 && output->type.shape[0] == prediction->samples;
}

static bool has_several_labels(const snug_prediction *prediction, const snug_array *scores)
{
    return (prediction->loss_flags & SNUG_LOSS_OF_PROBABILITIES) && sample_elements(prediction, scores) > 1;
}

bool has_true_answer(const snug_prediction *prediction, const snug_array *scores)
{
    const int64_t wanted = has_several_labels(prediction, scores) ? sample_elements(prediction, scores) : 1;
    return scores->type.rank <= 2 && sample_elements(prediction, &prediction->target) == wanted &&
           (prediction->class_count > 0 ||
            (prediction->loss_flags & (SNUG_LOSS_OF_CLASSES | SNUG_LOSS_OF_PROBABILITIES)));
}

static void add_name(answer *out, const snug_prediction *prediction, double number)
{
    const size_t used = strlen(out->text);
    if (prediction->class_names && number >= 0 && number < prediction->class_count && number == floor(number))
        snprintf(out->text + used, sizeof out->text - used, "%s%s", used ? "|" : "",
                 prediction->class_names[(int32_t)number]);
    else
        snprintf(out->text + used, sizeof out->text - used, "%s%.9g", used ? "|" : "", number);
}

static double sigmoid(double logit)
{
    return 1 / (1 + exp(-logit));
}

/* The labels whose element of `chosen` is above the threshold. */
static answer labels_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample,
                            const snug_array *chosen, double threshold)
{
    const int64_t each = sample_elements(prediction, scores);
    answer out = {.probability = 1};
    for (int64_t i = 0; i < each; i++) {
        const bool yes = element(chosen, sample * each + i) > threshold;
        out.probability *= sigmoid((yes ? 1 : -1) * element(scores, sample * each + i));
        if (yes)
            add_name(&out, prediction, (double)i);
    }
    return out;
}

/* With no `given` class, the likeliest. */
static answer class_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample,
                           const double *given)
{
    const int64_t each = sample_elements(prediction, scores), first = sample * each;
    /* A model may have more outputs than the data has classes. */
    const int64_t count = prediction->class_names && prediction->class_count < each ? prediction->class_count : each;
    int64_t best = 0;
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        best = element(scores, first + i) > element(scores, first + best) ? i : best;
    const double top = element(scores, first + best);
    for (int64_t i = 0; i < count; i++)
        total += exp(element(scores, first + i) - top);
    const bool is_logit = each == 1 && prediction->class_count != 1; /* one score for two classes */
    const double number = given ? *given : is_logit ? top > 0 : (double)best;
    answer out = {.probability = NAN};
    if (is_logit)
        out.probability = sigmoid(number > 0.5 ? top : -top);
    else if (number >= 0 && number < (double)count)
        out.probability = exp(element(scores, first + (int64_t)number) - top) / total;
    add_name(&out, prediction, number);
    return out;
}

answer likeliest_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample)
{
    return has_several_labels(prediction, scores) ? labels_answer(prediction, scores, sample, scores, 0)
                                                  : class_answer(prediction, scores, sample, NULL);
}

answer true_answer(const snug_prediction *prediction, const snug_array *scores, int64_t sample)
{
    return has_several_labels(prediction, scores)
               ? labels_answer(prediction, scores, sample, &prediction->target, 0.5)
               : class_answer(prediction, scores, sample, &(double){element(&prediction->target, sample)});
}
