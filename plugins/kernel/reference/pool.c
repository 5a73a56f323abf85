/* Maximum and average pools, and their gradients. */
#include "elements.h"
#include "reference.h"
#include "window.h"

#include <math.h>

typedef struct pooling {
    sliding_window window;
    bool maximum, count_pad;
} pooling;

/* Returns false if the window lies wholly in the padding. */
static bool find_first_maximum(const sliding_window *window, const snug_tensor *x, int64_t n, int64_t c, point place,
                               point *out_best)
{
    const box taps = taps_inside(window, place, false);
    bool found = false;
    FOR_EACH_POINT (tap, taps) {
        const point source = tapped_point(window, place, tap);
        if (!found || ranks_above(x, volume_offset(x, n, c, source), volume_offset(x, n, c, *out_best)))
            *out_best = source;
        found = true;
    }
    return found;
}

/* What one element counts for in an average. */
static double share(const pooling *pool, point place)
{
    const box taps = taps_inside(&pool->window, place, pool->count_pad);
    double count = 1;
    for (int axis = 0; axis < MAX_SPATIAL; axis++)
        count *= (double)(taps.end.at[axis] - taps.first.at[axis]);
    return count > 0 ? 1 / count : 0;
}

static void pool_one(const pooling *pool, const snug_tensor *x, const snug_tensor *y, int64_t n, int64_t c, point place)
{
    const int64_t to = volume_offset(y, n, c, place);
    point best = {{0}};
    if (!pool->maximum) {
        const box taps = taps_inside(&pool->window, place, false);
        double sum = 0;
        FOR_EACH_POINT (tap, taps)
            sum += get_real(x, volume_offset(x, n, c, tapped_point(&pool->window, place, tap)));
        set_real(y, to, sum * share(pool, place));
    } else if (find_first_maximum(&pool->window, x, n, c, place, &best)) {
        move_element(y, to, x, volume_offset(x, n, c, best));
    } else {
        set_real(y, to, -INFINITY);
    }
}

static snug_status run_pool(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const pooling *pool = launch->prepared;
    const snug_tensor x = as_volume(launch->inputs), y = as_volume(launch->outputs);
    for (int64_t n = 0; n < y.type.shape[0]; n++)
        for (int64_t c = 0; c < y.type.shape[1]; c++)
            FOR_EACH_POINT (place, whole_box(pool->window.output))
                pool_one(pool, &x, &y, n, c, place);
    return SNUG_OK;
}

/* Adds up the gradient of one channel of one sample in `sums`. Only a maximum needs `x`. */
static void accumulate_plane(const pooling *pool, const snug_tensor *dy, const snug_tensor *x, int64_t n, int64_t c,
                             double *sums)
{
    FOR_EACH_POINT (place, whole_box(pool->window.output)) {
        const double gradient = get_real(dy, volume_offset(dy, n, c, place));
        point best = {{0}};
        if (!pool->maximum) {
            const box taps = taps_inside(&pool->window, place, false);
            const double part = gradient * share(pool, place);
            FOR_EACH_POINT (tap, taps)
                sums[plane_index(&pool->window, tapped_point(&pool->window, place, tap))] += part;
        } else if (find_first_maximum(&pool->window, x, n, c, place, &best)) {
            sums[plane_index(&pool->window, best)] += gradient;
        }
    }
}

static snug_status run_pool_grad(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const pooling *pool = launch->prepared;
    const snug_tensor dy = as_volume(launch->inputs), dx = as_volume(launch->outputs);
    const snug_tensor x = pool->maximum ? as_volume(&launch->inputs[1]) : (snug_tensor){0};
    for (int64_t n = 0; n < dx.type.shape[0]; n++)
        for (int64_t c = 0; c < dx.type.shape[1]; c++) {
            memset(launch->workspace, 0, (size_t)plane_bytes(&pool->window));
            accumulate_plane(pool, &dy, &x, n, c, launch->workspace);
            store_plane(&pool->window, &dx, n, c, launch->workspace);
        }
    return SNUG_OK;
}

static const pooling *plan(const snug_offer *offer, snug_choice *choice, const snug_type *x, const snug_type *y)
{
    const snug_node *node = offer->node;
    pooling *pool = choice->prepared;
    pool->window = read_window(node->attrs, x, y, snug_attr_ints(node->attrs, "kernel"));
    pool->maximum = snug_node_is(node, "max_pool") || snug_node_is(node, "max_pool_grad");
    pool->count_pad = snug_attr_int(node->attrs, "count_pad");
    const double windows = (double)snug_type_elements(y);
    choice->flops = windows * (double)point_count(pool->window.kernel);
    choice->seconds = windows * SECONDS_PER_SLOW_ELEMENT + choice->flops * SECONDS_PER_ELEMENT;
    return pool;
}

static void plan_pool(snug_offer *offer, snug_choice *choice)
{
    plan(offer, choice, &offer->given->type, &offer->outputs->type);
}

static void plan_pool_grad(snug_offer *offer, snug_choice *choice)
{
    choice->workspace_bytes = plane_bytes(&plan(offer, choice, &offer->outputs->type, &offer->given->type)->window);
}

const reference_kernel pool_kernels[] = {
    {"max_pool", run_pool, plan_pool, sizeof(pooling)},
    {"avg_pool", run_pool, plan_pool, sizeof(pooling)},
    {"max_pool_grad", run_pool_grad, plan_pool_grad, sizeof(pooling)},
    {"avg_pool_grad", run_pool_grad, plan_pool_grad, sizeof(pooling)},
    {0},
};
