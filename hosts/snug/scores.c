#include "scores.h"

#include <math.h>
#include <snug/loss.h>

int32_t scores_class_count(snug_attrs eval)
{
    return snug_attr_get(eval, "class_samples")->count;
}

snug_attrs scores_of_class(snug_attrs eval, int32_t number)
{
    static const char *const lists[] = {"class_precision", "class_recall", "class_f1", "class_iou"};
    static snug_attr fields[8];
    static char digits[16];
    const snug_attr *names = snug_attr_get(eval, "class_names"), *confusion = snug_attr_get(eval, "confusion");
    const double *samples = snug_attr_get(eval, "class_samples")->data;
    const int32_t classes = scores_class_count(eval);
    int32_t count = 0;
    if (!samples)
        return (snug_attrs){0};
    snprintf(digits, sizeof digits, "%d", number);
    fields[count++] = SNUG_STRING("name", number < names->count ? ((const char *const *)names->data)[number] : digits);
    fields[count++] = SNUG_INT("samples", (int64_t)samples[number]);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        const snug_attr *list = snug_attr_get(eval, lists[i]);
        if (number < list->count)
            fields[count++] = SNUG_FLOAT(lists[i] + strlen("class_"), ((const double *)list->data)[number]);
    }
    fields[count++] = SNUG_INT("class", number);
    if (confusion->count == (int64_t)classes * classes)
        fields[count++] =
            SNUG_FLOATS("predicted", (const double *)confusion->data + (int64_t)number * classes, classes);
    return (snug_attrs){fields, isnan(snug_attr_float((snug_attrs){fields, count}, "recall")) ? 0 : count};
}

void scores_display(display *screen, snug_attrs eval, bool with_classes)
{
    for (int32_t i = 0; with_classes && i < scores_class_count(eval); i++) {
        const snug_attrs fields = scores_of_class(eval, i);
        if (fields.count)
            display_event(screen, "class", fields);
    }
    snug_attr numbers[SNUG_MAX_METRICS];
    int32_t count = 0;
    for (int32_t i = 0; i < eval.count && count < SNUG_MAX_METRICS; i++)
        if (eval.items[i].type <= SNUG_ATTR_STRING)
            numbers[count++] = eval.items[i];
    display_event(screen, "eval", (snug_attrs){numbers, count});
}
