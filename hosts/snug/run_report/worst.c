#include "worst.h"

#include "../html.h"

#include <inttypes.h>
#include <math.h>
#include <snug/loss.h>

/* As the loss chooses by default. */
static const snug_array *find_scores(const snug_prediction *prediction)
{
    const snug_array *found = NULL;
    for (int32_t i = 0; i < prediction->outputs.count; i++) {
        const snug_array *output = &prediction->outputs.arrays[i];
        if (has_sample_axis(prediction, output) && (!found || strcmp(output->name, "logits") == 0))
            found = output;
    }
    return found;
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* The mean over the valid ones of a sample's `places`. A class follows another after `stride` elements. */
static double cross_entropy(const snug_array *scores, const snug_array *labels, int64_t sample, int64_t places,
                            int64_t classes, int64_t stride)
{
    double sum = 0, valid = 0;
    for (int64_t place = 0; place < places; place++) {
        const int64_t first = sample * places * classes + (stride == 1 ? place * classes : place);
        const double label = element(labels, sample * places + place);
        double top = -INFINITY, total = 0;
        if (!(label >= 0 && label < (double)classes))
            continue;
        for (int64_t i = 0; i < classes; i++)
            top = fmax(top, element(scores, first + i * stride));
        for (int64_t i = 0; i < classes; i++)
            total += exp(element(scores, first + i * stride) - top);
        sum += top + log(total) - element(scores, first + (int64_t)label * stride);
        valid++;
    }
    return valid > 0 ? sum / valid : 0;
}

static double mean_of_elements(const snug_array *scores, const snug_array *target, int64_t sample, int64_t each,
                               bool are_logits)
{
    double sum = 0;
    for (int64_t i = sample * each; i < (sample + 1) * each; i++) {
        const double x = element(scores, i), truth = element(target, i);
        sum += !are_logits ? fabs(x - truth) : truth < 0 ? 0 : softplus(x) - x * truth;
    }
    return sum / (double)each;
}

static void keep(worst *self, const snug_prediction *prediction, const snug_array *scores, int64_t sample, double cost)
{
    int32_t place = self->count;
    while (place > 0 && !(cost <= self->all[place - 1].cost) && !isnan(self->all[place - 1].cost))
        place--;
    if (place == WORST_SAMPLES)
        return;
    self->count += self->count < WORST_SAMPLES;
    memmove(self->all + place + 1, self->all + place, (size_t)(self->count - 1 - place) * sizeof *self->all);
    miss *kept = &self->all[place];
    *kept = (miss){.cost = cost};
    if (prediction->sources)
        snprintf(kept->source, sizeof kept->source, "%s", prediction->sources[sample]);
    else
        snprintf(kept->source, sizeof kept->source, "sample %" PRId64, prediction->first_sample + sample);
    if (has_true_answer(prediction, scores)) {
        kept->truth = true_answer(prediction, scores, sample);
        kept->guess = likeliest_answer(prediction, scores, sample);
    } else if (sample_elements(prediction, scores) == 1) {
        snprintf(kept->truth.text, sizeof kept->truth.text, "%.7g", element(&prediction->target, sample));
        snprintf(kept->guess.text, sizeof kept->guess.text, "%.7g", element(scores, sample));
    }
    self->has_answers |= kept->truth.text[0] || kept->guess.text[0];
}

snug_status worst_receive(void *user, const snug_prediction *prediction)
{
    worst *self = user;
    const snug_array *scores = find_scores(prediction), *target = &prediction->target;
    const int64_t each = scores ? sample_elements(prediction, scores) : 0, places = sample_elements(prediction, target);
    const bool are_logits = prediction->loss_flags & (SNUG_LOSS_OF_CLASSES | SNUG_LOSS_OF_PROBABILITIES);
    const bool are_soft = (prediction->loss_flags & SNUG_LOSS_OF_CLASSES) && snug_dtype_is_float(target->type.dtype);
    if (each == 0 || places == 0 || each % places || (each > places && !are_logits) || are_soft)
        return SNUG_CANCELLED;
    const int64_t classes = each / places;
    const bool are_last = scores->type.shape[scores->type.rank - 1] == classes &&
                          (scores->type.rank <= 3 || scores->type.shape[1] != classes);
    self->measure = are_logits ? "Cross-entropy" : "Mean error";
    for (int64_t sample = 0; sample < prediction->samples; sample++)
        keep(self, prediction, scores, sample,
             classes > 1 ? cross_entropy(scores, target, sample, places, classes, are_last ? 1 : places)
                         : mean_of_elements(scores, target, sample, each, are_logits));
    return SNUG_OK;
}

static void print_answer(FILE *out, const answer *given)
{
    fputs("<td>", out);
    html_text(out, given->text);
    if (given->probability > 0)
        fprintf(out, " <small>%.1f%%</small>", 100 * given->probability);
}

void worst_print(FILE *out, const worst *self)
{
    if (self->count == 0)
        return;
    fprintf(out, "<h2>Worst samples</h2>\n<table><tr><th>Sample%s<th class=n>%s",
            self->has_answers ? "<th>True<th>Predicted" : "", self->measure);
    for (const miss *row = self->all; row < self->all + self->count; row++) {
        fputs("\n<tr><td><code>", out);
        html_text(out, row->source);
        fputs("</code>", out);
        if (self->has_answers) {
            print_answer(out, &row->truth);
            print_answer(out, &row->guess);
        }
        fprintf(out, "<td class=n>%.4g", row->cost);
    }
    fputs("</table>\n", out);
}
