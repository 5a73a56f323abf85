#include "loss/shared/weights.h"

#include "loss/shared/metrics.h"

#include <jansson.h>

double *balanced_weights(snug_host *host, snug_graph *graph, const snug_loss_terms *terms, int64_t classes)
{
    json_error_t error = {0};
    json_auto_t *record = json_loads(has_newer_terms(terms) && terms->record ? terms->record : "{}", 0, &error);
    const json_t *counts = json_object_get(record, "class_counts");
    double samples = 0, occurring = 0, *weights = graph->allocate(graph, classes * (int64_t)sizeof *weights);
    if (!record)
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "cannot read the class counts: %s", error.text);
    for (int64_t i = 0; weights && i < classes; i++) {
        samples += weights[i] = json_number_value(json_array_get(counts, (size_t)i));
        occurring += weights[i] > 0;
    }
    for (int64_t i = 0; weights && i < classes; i++)
        weights[i] = weights[i] > 0 ? samples / (occurring * weights[i]) : 1;
    ((meter *)host->self)->lacks_weights = samples == 0;
    /* Before the data is open, an evaluation's graph is built to learn its types. */
    if (samples == 0 && (graph->mode & SNUG_MODE_TRAINING))
        graph->fail(graph, SNUG_BAD_INPUT, NO_CLASS_COUNTS);
    return samples > 0 ? weights : NULL;
}

snug_value emit_weights(snug_graph *graph, const double *weights, int64_t count)
{
    float *narrow = graph->allocate(graph, count * (int64_t)sizeof *narrow);
    for (int64_t i = 0; narrow && i < count; i++)
        narrow[i] = (float)weights[i];
    return graph->constant(graph, &(snug_type){SNUG_F32, 1, {count}}, narrow);
}
