/* Cross-entropy over few classes at many places, as in segmentation. One place's classes would leave most of a vector
 * idle, so vectors run across places, and the logits may have any layout. */
#include "tiles.h"

#include <math.h>

#define MOST_CLASSES 32
#define PLACES 128 /* in a tile */

enum { LOGITS, GRADIENT, DENSE, OPERANDS }; /* the labels and all else that has their shape are dense */

typedef struct classes_plan {
    grid places;
    grid_strides strides[OPERANDS];
    int64_t classes, class_strides[DENSE], ignore_index;
    float smoothing;
    bool backward;
} classes_plan;

typedef struct classes_job {
    const classes_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} classes_job;

/* Some places, with a row of `count` values for each class. */
typedef struct classes_tile {
    int64_t count, first, step; /* in the dense tensors */
    _Alignas(64) float values[MOST_CLASSES * PLACES];
} classes_tile;

/* The classes from `first` on that fit in a block. */
static patch class_patch(const classes_plan *plan, const tile *at, int32_t operand, int64_t first)
{
    const patch places = tile_patch(&plan->places, at, &plan->strides[operand]);
    const int64_t stride = plan->class_strides[operand];
    return (patch){places.offset + first * stride, snug_min(plan->classes - first, BLOCK / PLACES), stride,
                   places.columns, places.column_stride};
}

static void forward(const classes_job *job, classes_tile *at)
{
    const classes_plan *plan = job->plan;
    const vector_rows *rows = job->rows;
    const int64_t count = at->count, classes = plan->classes;
    _Alignas(64) float top[PLACES], sum[PLACES], term[PLACES], below[PLACES];
    rows->fill(top, -INFINITY, count);
    rows->fill(sum, 0, count);
    rows->fill(below, 0, count);
    for (int64_t k = 0; k < classes; k++)
        map_pair(rows, MAP_maximum, top, top, at->values + k * count, count);
    for (int64_t k = 0; k < classes; k++) {
        float *logits = at->values + k * count;
        map_pair(rows, MAP_sub, logits, logits, top, count);
        map_pair(rows, MAP_exp, term, logits, NULL, count);
        map_pair(rows, MAP_add, sum, sum, term, count);
        if (plan->smoothing != 0)
            rows->scale_add(below, logits, plan->smoothing / (float)classes, below, count);
    }
    map_pair(rows, MAP_log, sum, sum, NULL, count);
    const snug_tensor labels = job->launch->inputs[1];
    float *losses = job->launch->outputs[0].data, *logsumexp = job->launch->outputs[1].data;
    for (int64_t i = 0, place = at->first; i < count; i++, place += at->step) {
        const int64_t label = integer_at(&labels, place);
        logsumexp[place] = top[i] + sum[i];
        losses[place] =
            label == plan->ignore_index ? 0 : sum[i] - (1 - plan->smoothing) * at->values[label * count + i] - below[i];
    }
}

static void backward(const classes_job *job, classes_tile *at)
{
    const classes_plan *plan = job->plan;
    const vector_rows *rows = job->rows;
    const snug_tensor *inputs = job->launch->inputs, labels = inputs[2];
    const int64_t count = at->count, classes = plan->classes;
    _Alignas(64) float scratch[2][PLACES];
    const patch places = {at->first, 1, 0, count, at->step};
    const float *dlosses = read_patch(rows, &inputs[0], places, scratch[0]);
    const float *logsumexp = read_patch(rows, &inputs[3], places, scratch[1]);
    for (int64_t k = 0; k < classes; k++) {
        float *row = at->values + k * count;
        map_pair(rows, MAP_sub, row, row, logsumexp, count);
        rows->exp_affine(row, row, 0, 1, -plan->smoothing / (float)classes, count);
        map_pair(rows, MAP_mul, row, row, dlosses, count);
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t label = integer_at(&labels, at->first + i * at->step);
        if (label == plan->ignore_index)
            for (int64_t k = 0; k < classes; k++)
                at->values[k * count + i] = 0;
        else if (label >= 0 && label < classes)
            at->values[label * count + i] -= dlosses[i] * (1 - plan->smoothing);
    }
}

static void run_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const classes_job *job = argument;
    const classes_plan *plan = job->plan;
    classes_tile staged;
    tile at = tile_at(&plan->places, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->places, &at)) {
        const patch dense = tile_patch(&plan->places, &at, &plan->strides[DENSE]);
        staged.count = dense.columns;
        staged.first = dense.offset;
        staged.step = dense.column_stride;
        for (int64_t k = 0; k < plan->classes; k += BLOCK / PLACES) {
            const patch part = class_patch(plan, &at, LOGITS, k);
            float *room = staged.values + k * staged.count;
            const float *logits = read_patch(job->rows, &job->launch->inputs[plan->backward], part, room);
            if (logits != room)
                memcpy(room, logits, (size_t)(part.rows * part.columns) * sizeof *room);
        }
        (plan->backward ? backward : forward)(job, &staged);
        for (int64_t k = 0; plan->backward && k < plan->classes; k += BLOCK / PLACES)
            write_patch(job->rows, job->launch->outputs, class_patch(plan, &at, GRADIENT, k),
                        staged.values + k * staged.count);
    }
}

static snug_status run_classes(snug_host *host, const snug_launch *launch)
{
    const classes_plan *plan = launch->prepared;
    if (!plan->backward)
        TRY(check_labels(host, &launch->inputs[1], plan->classes, plan->ignore_index));
    for_ranges(host, plan->places.tiles, 2 * plan->classes * tile_elements(&plan->places), run_tiles,
               &(classes_job){plan, rows_in(host), launch});
    return SNUG_OK;
}

snug_status plan_few_classes(const vector_offer *node, bool backward)
{
    snug_offer *offer = node->offer;
    const snug_tensor *logits = &offer->given[backward];
    const int32_t rank = logits->type.rank, axis = (int32_t)snug_attr_int(node->attrs, "axis");
    classes_plan plan = {.classes = logits->type.shape[axis],
                         .ignore_index = snug_attr_int(node->attrs, "ignore_index"),
                         .smoothing = (float)snug_attr_float(node->attrs, "label_smoothing"),
                         .backward = backward};
    snug_tensor gradient = *logits, places = *logits;
    places.type.shape[axis] = 1;
    lay_out(&gradient, stride_order(logits));
    lay_out(&places, row_major());
    plan.class_strides[LOGITS] = logits->strides[axis];
    plan.class_strides[GRADIENT] = gradient.strides[axis];
    plan.strides[LOGITS] = broadcast_strides(logits, rank);
    plan.strides[GRADIENT] = broadcast_strides(&gradient, rank);
    plan.strides[DENSE] = broadcast_strides(&places, rank);
    plan.places = merge_axes(&places.type, row_major(), plan.strides, OPERANDS);
    if (plan.classes > MOST_CLASSES || plan.places.shape[plan.places.rank - 1] < PLACES / 2)
        return SNUG_OK;
    cut_tiles(&plan.places, 1, PLACES);
    classes_plan *kept = new_plan(node, sizeof plan);
    if (!kept)
        return SNUG_OUT_OF_MEMORY;
    *kept = plan;
    take_as_given(offer, backward);
    if (backward) {
        lay_out(offer->outputs, stride_order(logits));
        offer->in_place[0] = 1U << 1;
    }
    return accept_node(node, backward ? "vector cross_entropy_grad across" : "vector cross_entropy across", run_classes,
                       24 * (double)snug_type_elements(&logits->type), bytes_touched(offer));
}
