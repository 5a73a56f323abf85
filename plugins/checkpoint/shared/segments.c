#include "checkpoint/shared/segments.h"

#include "checkpoint/shared/strategies.h"

#include <math.h>

bool segmenter_open(segmenter *cutter, planner *plan)
{
    if (planner_fits(plan, plan->baseline) || plan->forward_end == 0)
        return false;
    cutter->chosen = (boundaries){.places = PLANNER_ARRAY(plan, int32_t, plan->forward_end)};
    return recomputer_open(&cutter->recompute, plan) && cuts_open(&cutter->cuts, &cutter->recompute);
}

score segmenter_submit(segmenter *cutter)
{
    cuts_keep(&cutter->cuts, cutter->chosen.places, cutter->chosen.count);
    return cutter->chosen.score = recomputer_submit(&cutter->recompute, NULL, NULL);
}

/* Ends each segment at the smallest cut that leaves it between half full and full. */
static void cut_by_threshold(segmenter *cutter, int64_t threshold)
{
    const cuts *places = &cutter->cuts;
    cutter->chosen.count = 0;
    for (int32_t start = 0;;) {
        const int32_t last = (int32_t)snug_max(cuts_find(places, places->saved[start] + threshold), start + 1);
        if (last >= places->count)
            return;
        const int32_t first = (int32_t)snug_max(cuts_find(places, places->saved[start] + threshold / 2), start) + 1;
        start = cutter->chosen.places[cutter->chosen.count++] = cuts_smallest(places, first, last);
    }
}

/* The last segment is never recomputed, so it takes in as many of the others as the goal allows. */
static void lengthen_last_segment(segmenter *cutter)
{
    boundaries fitting = cutter->chosen;
    for (int32_t too_few = 0; too_few + 1 < fitting.count;) {
        cutter->chosen.count = (too_few + fitting.count) / 2;
        if (planner_fits(cutter->recompute.plan, segmenter_submit(cutter)))
            fitting = cutter->chosen;
        else
            too_few = cutter->chosen.count;
    }
    cutter->chosen = fitting;
}

void segmenter_try_threshold(segmenter *cutter, int32_t point, int32_t points)
{
    /* The best number of segments for n equal layers is the root of n: the grid runs from 1 to four times that. */
    const double most_segments = 4 * sqrt(cutter->cuts.count);
    const double segments = pow(most_segments, (point + 0.5) / points);
    cut_by_threshold(cutter, (int64_t)((double)cutter->cuts.saved[cutter->cuts.count] / segments));
    if (planner_fits(cutter->recompute.plan, segmenter_submit(cutter)))
        lengthen_last_segment(cutter);
}

void search_sqrt(planner *plan, int32_t tries)
{
    segmenter cutter;
    if (!segmenter_open(&cutter, plan))
        return;
    for (int32_t point = 0; point < tries && planner_continues(plan); point++)
        segmenter_try_threshold(&cutter, point, tries);
}

static int32_t count_cuts_within(const cuts *places, int32_t width)
{
    int32_t count = 0;
    for (int32_t place = 1; place < places->count; place++)
        count += places->width[place] <= width;
    return count;
}

/* Chooses the root of N among the N places that one tensor crosses, or that the fewest do if those are too rare. */
static void cut_at_narrow_places(segmenter *cutter)
{
    const cuts *places = &cutter->cuts;
    const int32_t enough = (int32_t)sqrt(places->count);
    int32_t width = 1;
    for (int32_t wide = cutter->recompute.plan->buffer_count; width < wide;) {
        const int32_t middle = (width + wide) / 2;
        if (count_cuts_within(places, middle) >= enough)
            wide = middle;
        else
            width = middle + 1;
    }
    const int32_t spacing = (int32_t)snug_max(lround(sqrt(count_cuts_within(places, width))), 1);
    cutter->chosen.count = 0;
    for (int32_t place = 1, seen = 0; place < places->count; place++)
        if (places->width[place] <= width && ++seen % spacing == 0)
            cutter->chosen.places[cutter->chosen.count++] = place;
}

void search_memory(planner *plan)
{
    segmenter cutter;
    if (!segmenter_open(&cutter, plan))
        return;
    cut_at_narrow_places(&cutter);
    segmenter_submit(&cutter);
}

/* Where no task is marked as heavy, those that take more than the mean time count as such. */
static void keep_heavy_outputs(recomputer *recompute)
{
    const planner *plan = recompute->plan;
    bool marked = false;
    double seconds = 0;
    for (int32_t task = 0; task < plan->forward_end; task++) {
        marked |= (plan->tasks[task].flags & SNUG_TASK_HEAVY) != 0;
        seconds += plan->tasks[task].seconds;
    }
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        const snug_task *task = &plan->tasks[plan->buffers[buffer].producer];
        recompute->kept[buffer] |=
            marked ? (task->flags & SNUG_TASK_HEAVY) != 0 : task->seconds * plan->forward_end > seconds;
    }
}

void search_speed(planner *plan)
{
    segmenter cutter;
    if (!segmenter_open(&cutter, plan))
        return;
    keep_heavy_outputs(&cutter.recompute);
    recomputer_submit(&cutter.recompute, NULL, NULL);
    /* A residual stream is one long chain of cheap tasks, which would otherwise be recomputed all at once. */
    keep_heavy_outputs(&cutter.recompute);
    cut_at_narrow_places(&cutter);
    segmenter_submit(&cutter);
}
