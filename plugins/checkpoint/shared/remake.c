#include "checkpoint/shared/remake.h"

/* An output this many times smaller than its task's other tensors, such as a norm's statistics, is always kept. */
enum { SLIGHT_RATIO = 64 };

bool remaker_open(remaker *maker, planner *plan)
{
    *maker = (remaker){.plan = plan};
    maker->held = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    maker->always_held = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    maker->batch = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    maker->heap = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    maker->queued = PLANNER_ARRAY(plan, bool, plan->task_count);
    if (plan->status)
        return false;
    for (int32_t index = 0; index < plan->task_count; index++) {
        const snug_task *task = &plan->tasks[index];
        const int64_t slight =
            snug_max((task_footprint(plan, task) - task->workspace_bytes) / SLIGHT_RATIO, plan->slight_bytes);
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            maker->always_held[output] = index >= plan->turn || (task->flags & SNUG_TASK_ONCE) || plan->stays[output] ||
                                         plan->buffers[output].bytes <= slight;
    }
    remaker_reset(maker);
    return true;
}

void remaker_reset(remaker *maker)
{
    memcpy(maker->held, maker->always_held, (size_t)maker->plan->buffer_count * sizeof(bool));
    maker->batch_count = maker->plan->turn;
    for (int32_t task = 0; task < maker->batch_count; task++)
        maker->batch[task] = task;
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

void remaker_gather(remaker *maker, int32_t task)
{
    const planner *plan = maker->plan;
    int32_t waiting = 0, count = 0;
    for (;;) {
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++) {
            const int32_t input = plan->tasks[task].inputs[i];
            if (maker->held[input])
                continue;
            const int32_t producer = plan->buffers[input].producer;
            if (!maker->queued[producer] && !(plan->tasks[producer].flags & SNUG_TASK_ONCE)) {
                maker->queued[producer] = true;
                heap_push(maker->heap, &waiting, producer);
            }
        }
        if (waiting == 0)
            break;
        /* Latest first, so no task is asked for after it has left the heap. */
        task = maker->batch[count++] = heap_pop_largest(maker->heap, &waiting);
        maker->queued[task] = false;
    }
    for (int32_t low = 0, high = count - 1; low < high; low++, high--) {
        const int32_t later = maker->batch[low];
        maker->batch[low] = maker->batch[high];
        maker->batch[high] = later;
    }
    maker->batch_count = count;
}

void remaker_hold_from(remaker *maker, int32_t place)
{
    for (; place < maker->batch_count; place++) {
        const snug_task *task = &maker->plan->tasks[maker->batch[place]];
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            maker->held[output] = true;
    }
}

score remaker_submit(remaker *maker, hold_fn *hold, void *argument)
{
    planner *plan = maker->plan;
    plan->trial.count = 0;
    for (int32_t task = 0; task < plan->turn; task++)
        trial_add(plan, SNUG_ACTION_RUN, task);
    for (int32_t task = plan->turn; task < plan->task_count && !trial_is_full(plan); task++) {
        remaker_gather(maker, task);
        for (int32_t place = 0; place < maker->batch_count; place++)
            trial_add(plan, SNUG_ACTION_RUN, maker->batch[place]);
        trial_add(plan, SNUG_ACTION_RUN, task);
        if (hold && maker->batch_count > 0) {
            hold(maker, argument);
            for (int32_t i = 0; i < plan->tasks[task].input_count; i++)
                maker->held[plan->tasks[task].inputs[i]] = true;
        } else {
            remaker_hold_from(maker, 0);
        }
    }
    remaker_reset(maker);
    return planner_submit(plan);
}

bool cuts_open(cuts *places, remaker *maker)
{
    planner *plan = maker->plan;
    *places = (cuts){.maker = maker};
    places->last_read = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    places->bytes = PLANNER_ARRAY(plan, int64_t, plan->turn + 1);
    places->width = PLANNER_ARRAY(plan, int32_t, plan->turn + 1);
    places->saved = PLANNER_ARRAY(plan, int64_t, plan->turn + 1);
    if (plan->status)
        return false;
    cuts_survey(places);
    return true;
}

void cuts_survey(cuts *places)
{
    const remaker *maker = places->maker;
    const planner *plan = maker->plan;
    places->count = maker->batch_count;
    places->largest = 0;
    for (int32_t place = 0; place < places->count; place++) {
        const snug_task *task = &plan->tasks[maker->batch[place]];
        for (int32_t i = 0; i < task->input_count; i++)
            places->last_read[task->inputs[i]] = place;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            places->last_read[output] = place;
        places->bytes[place + 1] = places->width[place + 1] = 0;
    }
    /* Each place holds its change from the one before, until the loop reaches it. */
    for (int32_t place = 0; place < places->count; place++) {
        const snug_task *task = &plan->tasks[maker->batch[place]];
        places->bytes[place + 1] += places->bytes[place];
        places->width[place + 1] += places->width[place];
        places->saved[place + 1] = places->saved[place];
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
            if (maker->always_held[output])
                continue;
            const int64_t bytes = plan->buffers[output].bytes;
            places->bytes[place + 1] += bytes;
            places->bytes[places->last_read[output] + 1] -= bytes;
            places->width[place + 1]++;
            places->width[places->last_read[output] + 1]--;
            places->saved[place + 1] += plan->last_read[output] >= plan->turn ? bytes : 0;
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

void cuts_hold(const cuts *places, const int32_t *chosen, int32_t count)
{
    remaker *maker = places->maker;
    int32_t place = 0;
    for (int32_t cut = 0; cut < count; cut++)
        for (; place < chosen[cut]; place++) {
            const snug_task *task = &maker->plan->tasks[maker->batch[place]];
            for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
                maker->held[output] |= places->last_read[output] >= chosen[cut];
        }
    remaker_hold_from(maker, place);
}
