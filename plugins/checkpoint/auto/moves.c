#include "moves.h"

enum { LONGEST_RECOMPUTATION = 24, LONGEST_SEARCH = 48, WORKLIST_CAPACITY = 64 };

/* The runs whose outputs have lost a reader, or whose reader has moved. */
typedef struct worklist {
    int32_t slots[WORKLIST_CAPACITY];
    int32_t count;
} worklist;

static const snug_task *task_at(const draft *work, int32_t slot)
{
    return &work->plan->tasks[work->slots[slot]];
}

static bool one_in(move_generator *generator, int32_t chances)
{
    return random_below(&generator->random, chances) == 0;
}

/* The nearest empty slot from `slot` in the direction `step`, short of `bound`; at times the one after, to leave a
 * gap for later moves. */
static int32_t find_empty(move_generator *generator, int32_t slot, int32_t step, int32_t bound)
{
    const int32_t *slots = generator->work->slots;
    for (int32_t tried = 0; (bound - slot) * step > 0 && tried < LONGEST_SEARCH; slot += step, tried++)
        if (slots[slot] == NO_TASK)
            return slot + step != bound && slots[slot + step] == NO_TASK && one_in(generator, 2) ? slot + step : slot;
    return NO_SLOT;
}

/* The first slot that reads what the run makes, or NO_SLOT. */
static int32_t first_reader(const draft *work, int32_t slot)
{
    const snug_task *task = task_at(work, slot);
    int32_t first = NO_SLOT;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
        const int32_t read = draft_next_use(work, output, slot);
        if (read != NO_SLOT && (first == NO_SLOT || read < first))
            first = read;
    }
    return first;
}

static void note_producer(const draft *work, worklist *list, int32_t buffer, int32_t slot)
{
    if (list->count < WORKLIST_CAPACITY && work->runs[work->plan->buffers[buffer].producer] > 1) {
        list->slots[list->count] = draft_reaching_def(work, buffer, slot);
        list->count += list->slots[list->count] != NO_SLOT;
    }
}

static bool remove_and_note(draft *work, worklist *list, int32_t slot)
{
    const snug_task *task = task_at(work, slot);
    for (int32_t i = 0; i < task->input_count; i++)
        note_producer(work, list, task->inputs[i], slot);
    return draft_remove(work, slot);
}

static bool relocate(draft *work, worklist *list, int32_t from, int32_t to)
{
    const int32_t task = work->slots[from];
    return to != NO_SLOT && remove_and_note(work, list, from) && draft_add(work, to, task);
}

/* Dead code elimination, of recomputations that nothing reads any more. With `sink`, moves the others down to their
 * first reader. */
static bool remove_dead_runs(move_generator *generator, worklist *list, bool sink)
{
    draft *work = generator->work;
    while (list->count > 0 && work->edit_count + 2 <= MOST_EDITS) {
        const int32_t slot = list->slots[--list->count];
        if (work->slots[slot] == NO_TASK || work->runs[work->slots[slot]] == 1)
            continue;
        const int32_t reader = first_reader(work, slot);
        if (reader == NO_SLOT) {
            remove_and_note(work, list, slot);
        } else if (sink && reader - slot > LONGEST_SEARCH && reader <= work->fixed) {
            if (!relocate(work, list, slot, find_empty(generator, reader - 1, -1, slot)))
                return false;
        }
    }
    return true;
}

/* Moves a run to somewhere between the producers of its inputs and its first reader. */
static bool shift(move_generator *generator, int32_t slot)
{
    draft *work = generator->work;
    const snug_task *task = task_at(work, slot);
    int32_t low = -1, high = first_reader(work, slot);
    if (high == NO_SLOT || high > work->fixed)
        high = work->fixed;
    for (int32_t i = 0; i < task->input_count; i++)
        low = (int32_t)snug_max(low, draft_reaching_def(work, task->inputs[i], slot));
    int32_t to;
    switch (random_below(&generator->random, 6)) {
    case 0: to = find_empty(generator, low + 1, 1, slot); break;
    case 1: to = find_empty(generator, high - 1, -1, slot); break;
    default: to = find_empty(generator, low + 1 + random_below(&generator->random, high - low - 1), 1, high); break;
    }
    worklist list;
    list.count = 0;
    return relocate(work, &list, slot, to) && remove_dead_runs(generator, &list, to > slot && one_in(generator, 2));
}

/* Removes a recomputation, so that its readers take the copy before. */
static bool remove_recomputation(move_generator *generator, int32_t slot)
{
    draft *work = generator->work;
    if (draft_reaching_def(work, task_at(work, slot)->first_output, slot) == NO_SLOT &&
        first_reader(work, slot) != NO_SLOT)
        return false;
    worklist list;
    list.count = 0;
    return remove_and_note(work, &list, slot) && remove_dead_runs(generator, &list, one_in(generator, 2));
}

static bool is_worth_recomputing(const move_generator *generator, int32_t buffer)
{
    const planner *plan = generator->work->plan;
    return plan->buffers[buffer].bytes > generator->negligible_bytes && !plan->pinned[buffer] &&
           !(plan->tasks[plan->buffers[buffer].producer].flags & SNUG_TASK_ONCE);
}

/* Adds a task to a descending list, unless it is there. */
static void insert_task(int32_t *tasks, int32_t *count, int32_t task)
{
    int32_t at = 0;
    while (at < *count && tasks[at] > task)
        at++;
    if (at < *count && tasks[at] == task)
        return;
    memmove(&tasks[at + 1], &tasks[at], (size_t)((*count)++ - at) * sizeof *tasks);
    tasks[at] = task;
}

/* Lists, latest first, the buffer's producer and some of its ancestors whose outputs are gone by this slot. Returns
 * their number, or 0 if they take too long. */
static int32_t choose_recomputed(move_generator *generator, int32_t buffer, int32_t slot, int32_t *tasks)
{
    const planner *plan = generator->work->plan;
    const int32_t most =
        1 + random_below(&generator->random, 1 + random_below(&generator->random, LONGEST_RECOMPUTATION));
    int32_t count = 1;
    double seconds = 0;
    tasks[0] = plan->buffers[buffer].producer;
    for (int32_t next = 0; next < count; next++) {
        const snug_task *task = &plan->tasks[tasks[next]];
        seconds += task->seconds;
        if (seconds > generator->max_energy_gain)
            return next;
        for (int32_t i = 0; i < task->input_count && count < most; i++)
            if (is_worth_recomputing(generator, task->inputs[i]) &&
                draft_next_use(generator->work, task->inputs[i], slot - 1) == NO_SLOT && !one_in(generator, 8))
                insert_task(tasks, &count, plan->buffers[task->inputs[i]].producer);
    }
    return count;
}

/* Recomputes one of a run's inputs just before it. */
static bool add_recomputation(move_generator *generator, int32_t slot)
{
    draft *work = generator->work;
    const snug_task *reader = task_at(work, slot);
    if (reader->input_count == 0)
        return false;
    const int32_t buffer = reader->inputs[random_below(&generator->random, reader->input_count)];
    if (!is_worth_recomputing(generator, buffer))
        return false;
    int32_t tasks[LONGEST_RECOMPUTATION], places[LONGEST_RECOMPUTATION];
    const int32_t count = choose_recomputed(generator, buffer, slot, tasks),
                  made = draft_reaching_def(work, buffer, slot);
    for (int32_t i = 0; i < count; i++) {
        places[i] = find_empty(generator, (i > 0 ? places[i - 1] : slot) - 1, -1, made);
        if (places[i] == NO_SLOT)
            return false;
    }
    worklist list;
    list.count = 0;
    for (int32_t i = count - 1; i >= 0; i--) {
        if (!draft_add(work, places[i], tasks[i]))
            return false;
        note_producer(work, &list, work->plan->tasks[tasks[i]].first_output, places[i]);
    }
    return count > 0 && remove_dead_runs(generator, &list, one_in(generator, 2));
}

/* A run that touches a buffer of some size, as a rule; NO_SLOT if the draw missed. */
static int32_t pick_run(move_generator *generator)
{
    const draft *work = generator->work;
    int32_t slot = random_below(&generator->random, work->fixed);
    while (slot < work->fixed && work->slots[slot] == NO_TASK)
        slot++;
    if (slot == work->fixed)
        return NO_SLOT;
    const snug_task *task = task_at(work, slot);
    if (task->output_count > 0 && work->chains[task->first_output].bytes > generator->negligible_bytes)
        return slot;
    for (int32_t i = 0; i < task->input_count; i++)
        if (work->chains[task->inputs[i]].bytes > generator->negligible_bytes)
            return slot;
    return one_in(generator, 8) ? slot : NO_SLOT;
}

bool make_random_move(move_generator *generator)
{
    const int32_t slot = pick_run(generator);
    if (slot == NO_SLOT)
        return false;
    const int32_t choice = random_below(&generator->random, 6);
    if (choice < 2)
        return add_recomputation(generator, slot);
    if (choice < 4 && generator->work->runs[generator->work->slots[slot]] > 1)
        return remove_recomputation(generator, slot);
    return shift(generator, slot);
}
