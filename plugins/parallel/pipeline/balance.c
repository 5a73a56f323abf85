/* Chooses the cuts that make the most loaded stage as light as possible. */
#include "common/util.h"
#include "layers.h"

#include <math.h>

/* Beyond this many layers, only evenly spaced ones are tried. */
enum { MOST_CANDIDATES = 512 };

/* Nominal: the operations that a device does while it sends a byte. */
#define WORK_PER_BYTE_SENT 500.0
/* A model is cut into stages in order to fit, so memory counts for a little more than time. */
#define MEMORY_WEIGHT 1.1

/* A stage's load is its share of one device's time or of its memory, whichever is more. `sums` are over all that comes
 * before a layer. An early stage holds a micro-batch for itself and for each later one. */
static double load_of(const layer *sums, const layer *whole, int32_t first, int32_t end, int32_t micro_batches)
{
    const double crossing = sums[first].crossing_bytes + sums[end].crossing_bytes;
    const double work = sums[end].work - sums[first].work + WORK_PER_BYTE_SENT * crossing;
    const double bytes = sums[end].state_bytes - sums[first].state_bytes +
                         micro_batches * (sums[end].activation_bytes - sums[first].activation_bytes + crossing);
    return fmax(work / fmax(whole->work, 1),
                MEMORY_WEIGHT * bytes / fmax(whole->state_bytes + whole->activation_bytes, 1));
}

static void add_up(const layer *layers, int32_t count, layer *sums)
{
    for (int32_t i = 0; i < count; i++) {
        sums[i].crossing_bytes = layers[i].crossing_bytes;
        sums[i + 1].work = sums[i].work + layers[i].work;
        sums[i + 1].state_bytes = sums[i].state_bytes + layers[i].state_bytes;
        sums[i + 1].activation_bytes = sums[i].activation_bytes + layers[i].activation_bytes;
    }
}

void balance(snug_graph *graph, const layer *layers, int32_t count, int32_t stages, int32_t *out_firsts)
{
    const int64_t places = snug_min(count, MOST_CANDIDATES), row = places + 1;
    layer *sums = graph->allocate(graph, (count + 1) * (int64_t)sizeof *sums);
    /* For the first so many stages, ending at each place: the least load of the heaviest, and where the last starts. */
    double *heaviest = graph->allocate(graph, (stages + 1) * row * (int64_t)sizeof *heaviest);
    int64_t *starts = graph->allocate(graph, (stages + 1) * row * (int64_t)sizeof *starts);
    if (graph->status)
        return;
    add_up(layers, count, sums);
    for (int64_t i = 1; i < (stages + 1) * row; i++)
        heaviest[i] = INFINITY;
    for (int32_t stage = 0; stage < stages; stage++) {
        for (int64_t end = stage + 1; end <= places; end++) {
            for (int64_t first = stage; first < end; first++) {
                const double own = load_of(sums, &sums[count], (int32_t)(first * count / places),
                                           (int32_t)(end * count / places), stages - stage);
                const double load = fmax(own, heaviest[stage * row + first]);
                if (load < heaviest[(stage + 1) * row + end]) {
                    heaviest[(stage + 1) * row + end] = load;
                    starts[(stage + 1) * row + end] = first;
                }
            }
        }
    }
    for (int64_t stage = stages, end = places; stage > 0; stage--) {
        end = starts[stage * row + end];
        out_firsts[stage - 1] = (int32_t)(end * count / places);
    }
}
