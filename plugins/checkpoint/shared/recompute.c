#include "checkpoint/shared/recompute.h"

/* An output this many times smaller than its task's other tensors, such as a norm's statistics, is always kept. */
enum { NEGLIGIBLE_RATIO = 64 };

bool recomputer_open(recomputer *recompute, planner *plan)
{
    *recompute = (recomputer){.plan = plan};
    recompute->kept = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    recompute->always_kept = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    recompute->sequence = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    recompute->heap = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    recompute->queued = PLANNER_ARRAY(plan, bool, plan->task_count);
    if (plan->status)
        return false;
    for (int32_t index = 0; index < plan->task_count; index++) {
        const snug_task *task = &plan->tasks[index];
        const int64_t negligible =
            snug_max((task_footprint(plan, task) - task->workspace_bytes) / NEGLIGIBLE_RATIO, plan->negligible_bytes);
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            recompute->always_kept[output] = index >= plan->forward_end || (task->flags & SNUG_TASK_ONCE) ||
                                             plan->pinned[output] || plan->buffers[output].bytes <= negligible;
    }
    recomputer_reset(recompute);
    return true;
}

void recomputer_reset(recomputer *recompute)
{
    memcpy(recompute->kept, recompute->always_kept, (size_t)recompute->plan->buffer_count * sizeof(bool));
    recompute->sequence_length = recompute->plan->forward_end;
    for (int32_t task = 0; task < recompute->sequence_length; task++)
        recompute->sequence[task] = task;
}

static void heap_push(int32_t *heap, int32_t *count, int32_t task)
{
    int32_t at = (*count)++;
    for (; at > 0 && heap[(at - 1) / 2] < task; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = task;
}

static int32_t heap_pop_largest(int32_t *heap, int32_t *count)
{
    const int32_t top = heap[0], moved = heap[--*count];
    int32_t at = 0;
    for (int32_t child = 1; child < *count; child = 2 * at + 1) {
        child += child + 1 < *count && heap[child + 1] > heap[child];
        if (heap[child] < moved)
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moved;
    return top;
}

void recomputer_gather(recomputer *recompute, int32_t task)
{
    const planner *plan = recompute->plan;
    int32_t waiting = 0, count = 0;
    for (;;) {
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++) {
            const int32_t input = plan->tasks[task].inputs[i];
            if (recompute->kept[input])
                continue;
            const int32_t producer = plan->buffers[input].producer;
            if (!recompute->queued[producer] && !(plan->tasks[producer].flags & SNUG_TASK_ONCE)) {
                recompute->queued[producer] = true;
                heap_push(recompute->heap, &waiting, producer);
            }
        }
        if (waiting == 0)
            break;
        /* Latest first, so no task is asked for after it has left the heap. */
        task = recompute->sequence[count++] = heap_pop_largest(recompute->heap, &waiting);
        recompute->queued[task] = false;
    }
    for (int32_t low = 0, high = count - 1; low < high; low++, high--) {
        const int32_t later = recompute->sequence[low];
        recompute->sequence[low] = recompute->sequence[high];
        recompute->sequence[high] = later;
    }
    recompute->sequence_length = count;
}

void recomputer_keep_from(recomputer *recompute, int32_t place)
{
    for (; place < recompute->sequence_length; place++) {
        const snug_task *task = &recompute->plan->tasks[recompute->sequence[place]];
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            recompute->kept[output] = true;
    }
}

score recomputer_submit(recomputer *recompute, keep_fn *keep, void *argument)
{
    planner *plan = recompute->plan;
    plan->trial.count = 0;
    for (int32_t task = 0; task < plan->forward_end; task++)
        trial_add(plan, SNUG_ACTION_RUN, task);
    for (int32_t task = plan->forward_end; task < plan->task_count && !trial_is_full(plan); task++) {
        recomputer_gather(recompute, task);
        for (int32_t place = 0; place < recompute->sequence_length; place++)
            trial_add(plan, SNUG_ACTION_RUN, recompute->sequence[place]);
        trial_add(plan, SNUG_ACTION_RUN, task);
        if (keep && recompute->sequence_length > 0) {
            keep(recompute, argument);
            for (int32_t i = 0; i < plan->tasks[task].input_count; i++)
                recompute->kept[plan->tasks[task].inputs[i]] = true;
        } else {
            recomputer_keep_from(recompute, 0);
        }
    }
    recomputer_reset(recompute);
    return planner_submit(plan);
}

bool cuts_open(cuts *places, recomputer *recompute)
{
    planner *plan = recompute->plan;
    *places = (cuts){.recompute = recompute};
    places->last_use = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    places->bytes = PLANNER_ARRAY(plan, int64_t, plan->forward_end + 1);
    places->width = PLANNER_ARRAY(plan, int32_t, plan->forward_end + 1);
    places->saved = PLANNER_ARRAY(plan, int64_t, plan->forward_end + 1);
    if (plan->status)
        return false;
    cuts_survey(places);
    return true;
}

void cuts_survey(cuts *places)
{
    const recomputer *recompute = places->recompute;
    const planner *plan = recompute->plan;
    places->count = recompute->sequence_length;
    places->largest = 0;
    for (int32_t place = 0; place < places->count; place++) {
        const snug_task *task = &plan->tasks[recompute->sequence[place]];
        for (int32_t i = 0; i < task->input_count; i++)
            places->last_use[task->inputs[i]] = place;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            places->last_use[output] = place;
        places->bytes[place + 1] = places->width[place + 1] = 0;
    }
    /* Each place holds its change from the one before, until the loop reaches it. */
    for (int32_t place = 0; place < places->count; place++) {
        const snug_task *task = &plan->tasks[recompute->sequence[place]];
        places->bytes[place + 1] += places->bytes[place];
        places->width[place + 1] += places->width[place];
        places->saved[place + 1] = places->saved[place];
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
            if (recompute->always_kept[output])
                continue;
            const int64_t bytes = plan->buffers[output].bytes;
            places->bytes[place + 1] += bytes;
            places->bytes[places->last_use[output] + 1] -= bytes;
            places->width[place + 1]++;
            places->width[places->last_use[output] + 1]--;
            places->saved[place + 1] += plan->last_use[output] >= plan->forward_end ? bytes : 0;
            places->largest = snug_max(places->largest, bytes);
        }
    }
}

int32_t cuts_find(const cuts *places, int64_t saved)
{
    int32_t low = 0, high = places->count;
    while (low < high) {
        const int32_t middle = high - (high - low) / 2;
        if (places->saved[middle] <= saved)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

int32_t cuts_smallest(const cuts *places, int32_t first, int32_t last)
{
    int32_t best = last;
    for (int32_t place = last - 1; place >= first; place--)
        if (places->bytes[place] < places->bytes[best])
            best = place;
    return best;
}

void cuts_keep(const cuts *places, const int32_t *chosen, int32_t count)
{
    recomputer *recompute = places->recompute;
    int32_t place = 0;
    for (int32_t cut = 0; cut < count; cut++)
        for (; place < chosen[cut]; place++) {
            const snug_task *task = &recompute->plan->tasks[recompute->sequence[place]];
            for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
                recompute->kept[output] |= places->last_use[output] >= chosen[cut];
        }
    recomputer_keep_from(recompute, place);
}
