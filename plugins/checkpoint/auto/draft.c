#include "draft.h"

enum { LEAST_SLOTS_PER_RUN = 5, SPARE_EVENTS = 4 };

/* An event is its slot times EVENT_KINDS, plus its kind. */
enum { EVENT_USE, EVENT_OVERWRITE, EVENT_DEF, EVENT_KINDS = 4 };

static int32_t slot_of(int32_t event)
{
    return (int32_t)((uint32_t)event / EVENT_KINDS);
}

static int32_t kind_of(int32_t event)
{
    return (int32_t)((uint32_t)event % EVENT_KINDS);
}

/* The first slot at which a copy takes no memory, if this is its last event. */
static int32_t release_slot(int32_t event)
{
    return slot_of(event) + (kind_of(event) != EVENT_OVERWRITE);
}

static int32_t count_events_before(const def_use_chain *buffer, int32_t slot)
{
    const int32_t *first = buffer->events;
    int32_t count = buffer->count;
    while (count > 1) {
        const int32_t half = count / 2;
        first += first[half - 1] < slot * EVENT_KINDS ? half : 0;
        count -= half;
    }
    return (int32_t)(first - buffer->events) + (count == 1 && *first < slot * EVENT_KINDS);
}

static void hold_between(draft *work, int32_t from, int32_t to, int64_t bytes)
{
    profile_add(&work->memory, from, bytes);
    profile_add(&work->memory, to, -bytes);
    work->area += (double)bytes * (to - from);
}

/* Adds (sign 1) or takes away (sign -1) the memory that is due to one event of a chain. */
static void charge_event(draft *work, const def_use_chain *buffer, int32_t at, int64_t sign)
{
    const int32_t event = buffer->events[at];
    const bool read_next = at + 1 < buffer->count && kind_of(buffer->events[at + 1]) != EVENT_DEF;
    /* A chain starts with a use only in the midst of an edit, and any fixed slot will do until that ends. */
    const int32_t earlier = at > 0 ? release_slot(buffer->events[at - 1]) : 0;
    if (kind_of(event) != EVENT_DEF) {
        if (!read_next)
            hold_between(work, earlier, release_slot(event), sign * buffer->bytes);
    } else {
        hold_between(work, slot_of(event), read_next ? earlier : release_slot(event), sign * buffer->bytes);
    }
}

static void add_event(draft *work, def_use_chain *buffer, int32_t slot, int32_t kind)
{
    int32_t at = buffer->count++;
    for (; at > 0 && buffer->events[at - 1] > slot * EVENT_KINDS; at--)
        buffer->events[at] = buffer->events[at - 1];
    buffer->events[at] = slot * EVENT_KINDS + kind;
    work->events_moved += buffer->count - at;
    charge_event(work, buffer, at, 1);
}

static void remove_event(draft *work, def_use_chain *buffer, int32_t slot)
{
    int32_t at = count_events_before(buffer, slot);
    charge_event(work, buffer, at, -1);
    for (buffer->count--; at < buffer->count; at++)
        buffer->events[at] = buffer->events[at + 1];
}

static void count_run(draft *work, int32_t slot, int32_t index, int32_t sign)
{
    const snug_task *task = &work->plan->tasks[index];
    if (task->workspace_bytes > 0)
        hold_between(work, slot, slot + 1, sign * task->workspace_bytes);
    work->slots[slot] = sign > 0 ? index : NO_TASK;
    work->runs[index] += sign;
    work->length += sign;
    work->seconds += sign * task->seconds;
}

static void add_run(draft *work, int32_t slot, int32_t index)
{
    const snug_task *task = &work->plan->tasks[index];
    for (int32_t i = 0; i < task->input_count; i++)
        add_event(work, &work->chains[task->inputs[i]], slot,
                  task_overwrites(work->plan, task, task->inputs[i]) ? EVENT_OVERWRITE : EVENT_USE);
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        add_event(work, &work->chains[output], slot, EVENT_DEF);
    count_run(work, slot, index, 1);
}

static void remove_run(draft *work, int32_t slot)
{
    const snug_task *task = &work->plan->tasks[work->slots[slot]];
    for (int32_t i = 0; i < task->input_count; i++)
        remove_event(work, &work->chains[task->inputs[i]], slot);
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        remove_event(work, &work->chains[output], slot);
    count_run(work, slot, work->slots[slot], -1);
}

static bool make_chains(draft *work, const schedule *steps)
{
    planner *plan = work->plan;
    for (int32_t step = 0; step < steps->count; step++) {
        const snug_task *task = &plan->tasks[steps->actions[step].index];
        for (int32_t i = 0; i < task->input_count; i++)
            work->chains[task->inputs[i]].capacity++;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            work->chains[output].capacity++;
    }
    int64_t total = 0;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        work->chains[buffer].capacity += work->chains[buffer].capacity / 2 + SPARE_EVENTS;
        total += work->chains[buffer].capacity;
    }
    int32_t *events = PLANNER_ARRAY(plan, int32_t, total);
    for (int32_t buffer = 0; events && buffer < plan->buffer_count; buffer++) {
        work->chains[buffer].events = events;
        work->chains[buffer].bytes = plan->buffers[buffer].bytes;
        events += work->chains[buffer].capacity;
    }
    return events != NULL;
}

bool draft_open(draft *work, planner *plan, const schedule *steps)
{
    int32_t slot_count = 64;
    while (slot_count < steps->count * LEAST_SLOTS_PER_RUN)
        slot_count *= 2;
    *work = (draft){.plan = plan, .end = slot_count - 2, .fixed = slot_count - 2};
    work->slots = PLANNER_ARRAY(plan, int32_t, slot_count);
    work->runs = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    work->chains = PLANNER_ARRAY(plan, def_use_chain, plan->buffer_count);
    if (!profile_open(&work->memory, plan, slot_count) || !make_chains(work, steps))
        return false;
    for (int32_t slot = 0; slot < slot_count; slot++)
        work->slots[slot] = NO_TASK;
    for (int32_t step = 0; step < steps->count; step++) {
        const int32_t slot = (int32_t)((step + 1LL) * work->end / (steps->count + 1));
        add_run(work, slot, steps->actions[step].index);
        work->fixed =
            steps->actions[step].index == plan->update_start ? (int32_t)snug_min(slot, work->fixed) : work->fixed;
    }
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++)
        if (plan->buffers[buffer].flags & SNUG_BUFFER_RESULT)
            add_event(work, &work->chains[buffer], work->end, EVENT_USE);
    profile_refresh(&work->memory);
    work->events_moved = 0;
    draft_keep(work);
    return true;
}

bool draft_add(draft *work, int32_t slot, int32_t index)
{
    const snug_task *task = &work->plan->tasks[index];
    if (work->edit_count == MOST_EDITS || work->length + 1 >= work->plan->capacity)
        return false;
    for (int32_t i = 0; i < task->input_count; i++) {
        const def_use_chain *input = &work->chains[task->inputs[i]];
        if (input->count == input->capacity || slot_of(input->events[0]) > slot)
            return false;
    }
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        if (work->chains[output].count == work->chains[output].capacity)
            return false;
    work->edits[work->edit_count++] = (edit){slot, NO_TASK};
    add_run(work, slot, index);
    return true;
}

bool draft_remove(draft *work, int32_t slot)
{
    if (work->edit_count == MOST_EDITS)
        return false;
    work->edits[work->edit_count++] = (edit){slot, work->slots[slot]};
    remove_run(work, slot);
    return true;
}

void draft_keep(draft *work)
{
    work->edit_count = 0;
    profile_settle(&work->memory, true);
}

void draft_undo(draft *work)
{
    while (work->edit_count > 0) {
        const edit last = work->edits[--work->edit_count];
        if (last.removed == NO_TASK)
            remove_run(work, last.slot);
        else
            add_run(work, last.slot, last.removed);
    }
    profile_settle(&work->memory, false);
}

int32_t draft_reaching_def(const draft *work, int32_t buffer, int32_t slot)
{
    const def_use_chain *events = &work->chains[buffer];
    if (work->runs[work->plan->buffers[buffer].producer] == 1)
        return slot_of(events->events[0]) < slot ? slot_of(events->events[0]) : NO_SLOT;
    for (int32_t at = count_events_before(events, slot) - 1; at >= 0; at--)
        if (kind_of(events->events[at]) == EVENT_DEF)
            return slot_of(events->events[at]);
    return NO_SLOT;
}

int32_t draft_next_use(const draft *work, int32_t buffer, int32_t slot)
{
    const def_use_chain *events = &work->chains[buffer];
    const int32_t at = count_events_before(events, slot + 1);
    return at < events->count && kind_of(events->events[at]) != EVENT_DEF ? slot_of(events->events[at]) : NO_SLOT;
}
