/* A greedy pass with perfect look-ahead: when memory runs out, drop the buffer that costs the least time for each
 * byte and each task until its next read. Counting the dropped tasks around a buffer in its cost leaves checkpoints
 * spread along a chain, at as many levels as the limit calls for. */
#include "search.h"

#include <math.h>

enum { LONGEST_OWN_CHAIN = 32, LARGEST_NEIGHBOURHOOD = 512, NOT_LISTED = -1, DROPS_BETWEEN_REVIEWS = 16 };
enum { MOST_WORK = 100000000 }; /* a pass gives up after this much */

typedef struct tracked {
    const int32_t *readers; /* in the listed order */
    int32_t reader_count, next_reader;
    int32_t pending; /* reads by the tasks that are about to run */
    int32_t listed_at;
    bool resident, stored, by_transfer, crowded;
} tracked;

typedef struct candidate {
    int32_t buffer;
    double cost; /* for each byte; never above the true figure, which is worked out only for the front-runner */
} candidate;

typedef struct evictor {
    planner *plan;
    eviction_rule rule;
    remaker maker; /* holds what is resident or stored */
    tracked *buffers;
    candidate *candidates;
    int32_t candidate_count;
    int32_t now; /* the next task of the listed order */
    int64_t used, slight, work;
    double seconds;
    int32_t *queue, *seen; /* for walks over tasks; `seen` holds the number of the last walk */
    int32_t queued, walk;
    int64_t *later_bytes; /* at each task of the listed order: what is held of that which is made after the turn */
    int64_t drops;
} evictor;

/* Tasks that would run again together. */
typedef struct burst {
    double seconds;
    int64_t bytes; /* of the outputs that would then wait for a reader */
    int32_t when;
} burst;

static bool is_result(const evictor *state, int32_t buffer)
{
    return state->plan->buffers[buffer].flags & SNUG_BUFFER_RESULT;
}

static int32_t next_read(const evictor *state, int32_t buffer)
{
    const tracked *item = &state->buffers[buffer];
    return item->next_reader < item->reader_count ? item->readers[item->next_reader] : state->plan->task_count;
}

static void visit(evictor *state, int32_t task)
{
    if (state->seen[task] != state->walk) {
        state->seen[task] = state->walk;
        state->queue[state->queued++] = task;
    }
}

static void start_walk(evictor *state)
{
    state->walk++;
    state->queued = 0;
}

static void add_to_burst(const evictor *state, burst *tasks, const snug_task *task)
{
    tasks->seconds += task->seconds;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        if (state->plan->last_read[output] > state->now && !state->maker.held[output]) {
            tasks->bytes += state->plan->buffers[output].bytes;
            tasks->when = (int32_t)snug_min(tasks->when, next_read(state, output));
        }
}

/* The buffer's producer and those of its ancestors that will be gone by its next read. With `dropped`, that
 * includes those that are dropped now but will come back anyway. */
static burst look_upstream(evictor *state, int32_t buffer, bool dropped)
{
    const planner *plan = state->plan;
    const int32_t when = next_read(state, buffer);
    burst tasks = {0, plan->buffers[buffer].bytes, when};
    start_walk(state);
    visit(state, plan->buffers[buffer].producer);
    for (int32_t next = 0; next < state->queued && next < LARGEST_NEIGHBOURHOOD; next++) {
        const snug_task *task = &plan->tasks[state->queue[next]];
        if (!dropped && (next == LONGEST_OWN_CHAIN || (task->flags & SNUG_TASK_ONCE)))
            return (burst){.seconds = INFINITY};
        add_to_burst(state, &tasks, task);
        for (int32_t i = 0; i < task->input_count; i++) {
            const int32_t input = task->inputs[i];
            if (plan->buffers[input].bytes <= state->slight || is_result(state, input) || state->buffers[input].stored)
                continue;
            if (plan->last_read[input] < when || (dropped && !state->maker.held[input]))
                visit(state, plan->buffers[input].producer);
        }
    }
    state->work += state->queued;
    return tasks;
}

static void visit_readers(evictor *state, int32_t buffer)
{
    const tracked *item = &state->buffers[buffer];
    for (int32_t i = 0; i < item->next_reader && item->readers[i] < state->plan->turn; i++)
        visit(state, item->readers[i]);
}

/* Adds the dropped tasks that will need this buffer. */
static void look_downstream(evictor *state, int32_t buffer, burst *tasks)
{
    const planner *plan = state->plan;
    start_walk(state);
    visit_readers(state, buffer);
    for (int32_t next = 0; next < state->queued && next < LARGEST_NEIGHBOURHOOD; next++) {
        const snug_task *task = &plan->tasks[state->queue[next]];
        bool dropped = false;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
            const bool finished = plan->last_read[output] >= plan->turn && plan->last_read[output] < state->now;
            if (!state->maker.held[output] && !finished) {
                dropped = true;
                visit_readers(state, output);
            }
        }
        if (dropped)
            add_to_burst(state, tasks, task);
    }
    state->work += state->queued;
}

static bool would_overflow(evictor *state, burst tasks)
{
    const planner *plan = state->plan;
    int64_t room = state->rule.limit - state->later_bytes[tasks.when];
    for (int32_t i = 0; i < state->candidate_count; i++) {
        const int32_t buffer = state->candidates[i].buffer;
        if (plan->last_read[buffer] >= tasks.when && plan->buffers[buffer].producer < plan->turn)
            room -= plan->buffers[buffer].bytes;
    }
    state->work += state->candidate_count / 8;
    return (double)tasks.bytes > state->rule.fill * (double)room;
}

static double time_to_remake(evictor *state, int32_t buffer)
{
    const double own = look_upstream(state, buffer, false).seconds;
    if (isinf(own))
        return own;
    burst around = look_upstream(state, buffer, true);
    look_downstream(state, buffer, &around);
    const bool crowded = state->rule.fill > 0 && around.seconds > own && would_overflow(state, around);
    state->buffers[buffer].crowded = crowded;
    return own + (crowded ? 1 : state->rule.neighbours) * (around.seconds - own);
}

static double cost_per_byte(evictor *state, int32_t buffer)
{
    tracked *item = &state->buffers[buffer];
    const double cost =
        item->stored ? INFINITY : time_to_remake(state, buffer) / (double)state->plan->buffers[buffer].bytes;
    double transfer = INFINITY;
    if (state->rule.transfers > 0)
        transfer = state->rule.transfers * (item->stored ? 1 : 2) / state->plan->problem->offload_rate;
    item->by_transfer = transfer < cost;
    return fmin(cost, transfer);
}

static void strike_candidate(evictor *state, int32_t buffer)
{
    const int32_t at = state->buffers[buffer].listed_at;
    if (at == NOT_LISTED)
        return;
    state->candidates[at] = state->candidates[--state->candidate_count];
    state->buffers[state->candidates[at].buffer].listed_at = at;
    state->buffers[buffer].listed_at = NOT_LISTED;
}

/* Also forgets the cost of a buffer that is listed already. */
static void list_candidate(evictor *state, int32_t buffer)
{
    strike_candidate(state, buffer);
    if (state->plan->buffers[buffer].bytes > state->slight && !state->plan->stays[buffer]) {
        state->buffers[buffer].listed_at = state->candidate_count;
        state->candidates[state->candidate_count++] = (candidate){buffer, 0};
    }
}

static void set_resident(evictor *state, int32_t buffer, bool resident)
{
    tracked *item = &state->buffers[buffer];
    const int64_t bytes = state->plan->buffers[buffer].bytes;
    state->used += (resident - item->resident) * bytes;
    item->resident = resident;
    /* A slight buffer is never made again for its own sake: a late reader just makes it last longer. */
    state->maker.held[buffer] = resident || item->stored || bytes <= state->slight;
    strike_candidate(state, buffer);
}

static candidate *find_front_runner(evictor *state)
{
    candidate *best = NULL;
    double best_cost = 0, best_wait = 1;
    for (candidate *next = state->candidates; next < state->candidates + state->candidate_count; next++) {
        const double wait = next_read(state, next->buffer) - state->now + 1;
        const double cost = state->rule.root_of_distance ? next->cost * next->cost : next->cost;
        if (!best || cost * best_wait < best_cost * wait || (cost == 0 && best_cost == 0 && wait > best_wait)) {
            best = next;
            best_cost = cost;
            best_wait = wait;
        }
    }
    state->work += state->candidate_count / 8;
    return best;
}

/* What was dropped since may have made room for a burst that was too large. */
static void review_crowded(evictor *state)
{
    for (int32_t i = 0; i < state->candidate_count; i++)
        if (state->buffers[state->candidates[i].buffer].crowded)
            state->candidates[i].cost = 0;
}

/* Falls short if nothing more can go. */
static void make_room(evictor *state, int64_t bytes)
{
    while (state->used + bytes > state->rule.limit && state->candidate_count > 0 && state->work < MOST_WORK) {
        candidate *first = find_front_runner(state);
        const int32_t buffer = first->buffer;
        const double cost = cost_per_byte(state, buffer);
        if (isinf(cost)) {
            strike_candidate(state, buffer);
        } else if (cost > first->cost) {
            first->cost = cost;
        } else {
            if (state->buffers[buffer].by_transfer && !state->buffers[buffer].stored) {
                state->buffers[buffer].stored = true;
                trial_add(state->plan, SNUG_ACTION_STORE, buffer);
            }
            set_resident(state, buffer, false);
            if (state->rule.fill > 0 && ++state->drops % DROPS_BETWEEN_REVIEWS == 0)
                review_crowded(state);
        }
    }
}

static void bring_back(evictor *state, int32_t buffer)
{
    if (state->buffers[buffer].resident || !state->buffers[buffer].stored)
        return;
    make_room(state, state->plan->buffers[buffer].bytes);
    trial_add(state->plan, SNUG_ACTION_LOAD, buffer);
    set_resident(state, buffer, true);
}

static bool is_wanted_later(const evictor *state, int32_t buffer)
{
    return state->plan->last_read[buffer] > state->now || is_result(state, buffer);
}

static void let_go(evictor *state, int32_t buffer)
{
    if (state->buffers[buffer].pending > 0)
        strike_candidate(state, buffer);
    else if (!is_wanted_later(state, buffer))
        set_resident(state, buffer, false);
    else if (state->buffers[buffer].resident)
        list_candidate(state, buffer);
}

static void announce(evictor *state, const snug_task *task)
{
    for (int32_t i = 0; i < task->input_count; i++) {
        state->buffers[task->inputs[i]].pending++;
        strike_candidate(state, task->inputs[i]);
    }
}

static void run(evictor *state, int32_t index)
{
    planner *plan = state->plan;
    const snug_task *task = &plan->tasks[index];
    int64_t bytes = task->workspace_bytes;
    for (int32_t i = 0; i < task->input_count; i++) {
        const int32_t input = task->inputs[i];
        bring_back(state, input);
        if (state->buffers[input].pending == 1 && !is_wanted_later(state, input) && task_overwrites(plan, task, input))
            bytes -= plan->buffers[input].bytes;
    }
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
        set_resident(state, output, false);
        bytes += plan->buffers[output].bytes;
    }
    make_room(state, bytes);
    trial_add(plan, SNUG_ACTION_RUN, index);
    state->seconds += task->seconds;
    for (int32_t i = 0; i < task->input_count; i++) {
        state->buffers[task->inputs[i]].pending--;
        state->buffers[task->inputs[i]].next_reader += index == state->now;
        let_go(state, task->inputs[i]);
    }
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
        set_resident(state, output, true);
        let_go(state, output);
    }
    state->work += 4;
}

static void count_later_bytes(evictor *state)
{
    const planner *plan = state->plan;
    int64_t *bytes = state->later_bytes;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++)
        if (plan->buffers[buffer].producer >= plan->turn) {
            bytes[plan->buffers[buffer].producer] += plan->buffers[buffer].bytes;
            bytes[is_result(state, buffer) ? plan->task_count : plan->last_read[buffer] + 1] -=
                plan->buffers[buffer].bytes;
        }
    for (int32_t task = 1; task <= plan->task_count; task++)
        bytes[task] += bytes[task - 1];
}

static bool open_evictor(evictor *state)
{
    planner *plan = state->plan;
    int64_t reads = 0;
    for (int32_t task = 0; task < plan->task_count; task++)
        reads += plan->tasks[task].input_count;
    int32_t *readers = PLANNER_ARRAY(plan, int32_t, reads);
    state->buffers = PLANNER_ARRAY(plan, tracked, plan->buffer_count);
    state->candidates = PLANNER_ARRAY(plan, candidate, plan->buffer_count);
    state->queue = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    state->seen = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    state->later_bytes = PLANNER_ARRAY(plan, int64_t, plan->task_count + 1);
    if (!remaker_open(&state->maker, plan))
        return false;
    count_later_bytes(state);
    for (int32_t task = 0; task < plan->task_count; task++)
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++)
            state->buffers[plan->tasks[task].inputs[i]].reader_count++;
    const int32_t *start = readers;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        const int32_t count = state->buffers[buffer].reader_count;
        state->buffers[buffer] = (tracked){.readers = start, .listed_at = NOT_LISTED};
        start += count;
    }
    for (int32_t task = 0; task < plan->task_count; task++)
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++) {
            tracked *item = &state->buffers[plan->tasks[task].inputs[i]];
            readers[item->readers - readers + item->reader_count++] = task;
        }
    return true;
}

static void run_next_task(evictor *state)
{
    remaker *maker = &state->maker;
    remaker_gather(maker, state->now);
    maker->batch[maker->batch_count++] = state->now;
    for (int32_t place = 0; place < maker->batch_count; place++)
        announce(state, &state->plan->tasks[maker->batch[place]]);
    for (int32_t place = 0; place < maker->batch_count; place++)
        run(state, maker->batch[place]);
}

int64_t evict_greedily(planner *plan, eviction_rule rule)
{
    const struct scratch *mark = plan->scratch;
    evictor state = {.plan = plan, .rule = rule, .slight = plan->slight_bytes};
    plan->trial.count = 0;
    if (open_evictor(&state)) {
        for (; state.now < plan->task_count && !trial_is_full(plan); state.now++) {
            if (state.seconds > MOST_SLOWDOWN * plan->listed.seconds || state.work >= MOST_WORK ||
                (state.now % 256 == 0 && !planner_continues(plan)))
                break;
            run_next_task(&state);
        }
    }
    if (state.now < plan->task_count)
        plan->trial.count = plan->capacity;
    planner_release(plan, mark);
    return state.work;
}
