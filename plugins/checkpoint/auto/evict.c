/* Greedy eviction with perfect look-ahead, after Belady's rule for caches. When memory runs out, the victim is the
 * buffer that costs the least time for each byte and each task until its next use. It is later recomputed or, if it
 * was offloaded, reloaded.
 *
 * A buffer's evicted neighbourhood is the evicted tasks that recomputing it would need, or that need it, as in
 * dynamic tensor rematerialisation. Counting those in its cost leaves checkpoints spread along a chain, at as many
 * levels as the limit calls for. */
#include "search.h"

#include <math.h>

enum { LONGEST_OWN_CHAIN = 32, LARGEST_NEIGHBOURHOOD = 512, NO_CANDIDATE = -1, EVICTIONS_BETWEEN_REVIEWS = 16 };
enum { MOST_WORK = 100000000 }; /* a pass gives up after this much */

typedef struct buffer_state {
    const int32_t *readers; /* in the baseline */
    int32_t reader_count, next_reader;
    int32_t locks; /* reads by the tasks that are about to run */
    int32_t candidate_index;
    bool resident, offloaded, prefers_offload, overflows;
} buffer_state;

typedef struct candidate {
    int32_t buffer;
    double cost; /* for each byte; never above the true figure, which is worked out only for the likely victim */
} candidate;

typedef struct evictor {
    planner *plan;
    eviction_rule rule;
    recomputer recompute; /* keeps what is resident or offloaded */
    buffer_state *buffers;
    candidate *candidates;
    int32_t candidate_count;
    int32_t now; /* the next task of the baseline */
    int64_t used, negligible, work;
    double seconds;
    int32_t *queue, *seen; /* for walks over tasks; `seen` holds the number of the last walk */
    int32_t queued, walk;
    int64_t *live_backward_bytes; /* at each task: live bytes of the tensors that the backward pass makes */
    int64_t evictions;
} evictor;

/* Tasks that would be recomputed together. */
typedef struct recompute_set {
    double seconds;
    int64_t bytes; /* of the outputs that would then wait for a reader */
    int32_t when;
} recompute_set;

static bool is_result(const evictor *state, int32_t buffer)
{
    return state->plan->buffers[buffer].flags & SNUG_BUFFER_RESULT;
}

static int32_t next_use(const evictor *state, int32_t buffer)
{
    const buffer_state *item = &state->buffers[buffer];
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

static void add_to_set(const evictor *state, recompute_set *tasks, const snug_task *task)
{
    tasks->seconds += task->seconds;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        if (state->plan->last_use[output] > state->now && !state->recompute.kept[output]) {
            tasks->bytes += state->plan->buffers[output].bytes;
            tasks->when = (int32_t)snug_min(tasks->when, next_use(state, output));
        }
}

/* The buffer's producer and those of its ancestors that will be gone by its next read. With `evicted`, that includes
 * those that are evicted now but will come back anyway. */
static recompute_set evicted_ancestors(evictor *state, int32_t buffer, bool evicted)
{
    const planner *plan = state->plan;
    const int32_t when = next_use(state, buffer);
    recompute_set tasks = {0, plan->buffers[buffer].bytes, when};
    start_walk(state);
    visit(state, plan->buffers[buffer].producer);
    for (int32_t next = 0; next < state->queued && next < LARGEST_NEIGHBOURHOOD; next++) {
        const snug_task *task = &plan->tasks[state->queue[next]];
        if (!evicted && (next == LONGEST_OWN_CHAIN || (task->flags & SNUG_TASK_ONCE)))
            return (recompute_set){.seconds = INFINITY};
        add_to_set(state, &tasks, task);
        for (int32_t i = 0; i < task->input_count; i++) {
            const int32_t input = task->inputs[i];
            if (plan->buffers[input].bytes <= state->negligible || is_result(state, input) ||
                state->buffers[input].offloaded)
                continue;
            if (plan->last_use[input] < when || (evicted && !state->recompute.kept[input]))
                visit(state, plan->buffers[input].producer);
        }
    }
    state->work += state->queued;
    return tasks;
}

static void visit_readers(evictor *state, int32_t buffer)
{
    const buffer_state *item = &state->buffers[buffer];
    for (int32_t i = 0; i < item->next_reader && item->readers[i] < state->plan->forward_end; i++)
        visit(state, item->readers[i]);
}

/* Adds the evicted tasks that will need this buffer. */
static void add_evicted_descendants(evictor *state, int32_t buffer, recompute_set *tasks)
{
    const planner *plan = state->plan;
    start_walk(state);
    visit_readers(state, buffer);
    for (int32_t next = 0; next < state->queued && next < LARGEST_NEIGHBOURHOOD; next++) {
        const snug_task *task = &plan->tasks[state->queue[next]];
        bool evicted = false;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
            const bool finished = plan->last_use[output] >= plan->forward_end && plan->last_use[output] < state->now;
            if (!state->recompute.kept[output] && !finished) {
                evicted = true;
                visit_readers(state, output);
            }
        }
        if (evicted)
            add_to_set(state, tasks, task);
    }
    state->work += state->queued;
}

static bool would_overflow(evictor *state, recompute_set tasks)
{
    const planner *plan = state->plan;
    int64_t room = state->rule.limit - state->live_backward_bytes[tasks.when];
    for (int32_t i = 0; i < state->candidate_count; i++) {
        const int32_t buffer = state->candidates[i].buffer;
        if (plan->last_use[buffer] >= tasks.when && plan->buffers[buffer].producer < plan->forward_end)
            room -= plan->buffers[buffer].bytes;
    }
    state->work += state->candidate_count / 8;
    return (double)tasks.bytes > state->rule.fill * (double)room;
}

static double recompute_seconds(evictor *state, int32_t buffer)
{
    const double own = evicted_ancestors(state, buffer, false).seconds;
    if (isinf(own))
        return own;
    recompute_set neighbourhood = evicted_ancestors(state, buffer, true);
    add_evicted_descendants(state, buffer, &neighbourhood);
    const bool overflows = state->rule.fill > 0 && neighbourhood.seconds > own && would_overflow(state, neighbourhood);
    state->buffers[buffer].overflows = overflows;
    return own + (overflows ? 1 : state->rule.neighbours) * (neighbourhood.seconds - own);
}

static double cost_per_byte(evictor *state, int32_t buffer)
{
    buffer_state *item = &state->buffers[buffer];
    const double cost =
        item->offloaded ? INFINITY : recompute_seconds(state, buffer) / (double)state->plan->buffers[buffer].bytes;
    double transfer = INFINITY;
    if (state->rule.transfers > 0)
        transfer = state->rule.transfers * (item->offloaded ? 1 : 2) / state->plan->problem->offload_rate;
    item->prefers_offload = transfer < cost;
    return fmin(cost, transfer);
}

static void remove_candidate(evictor *state, int32_t buffer)
{
    const int32_t at = state->buffers[buffer].candidate_index;
    if (at == NO_CANDIDATE)
        return;
    state->candidates[at] = state->candidates[--state->candidate_count];
    state->buffers[state->candidates[at].buffer].candidate_index = at;
    state->buffers[buffer].candidate_index = NO_CANDIDATE;
}

/* Also forgets the cost of a buffer that is a candidate already. */
static void add_candidate(evictor *state, int32_t buffer)
{
    remove_candidate(state, buffer);
    if (state->plan->buffers[buffer].bytes > state->negligible && !state->plan->pinned[buffer]) {
        state->buffers[buffer].candidate_index = state->candidate_count;
        state->candidates[state->candidate_count++] = (candidate){buffer, 0};
    }
}

static void set_resident(evictor *state, int32_t buffer, bool resident)
{
    buffer_state *item = &state->buffers[buffer];
    const int64_t bytes = state->plan->buffers[buffer].bytes;
    state->used += (resident - item->resident) * bytes;
    item->resident = resident;
    /* A negligible buffer is never recomputed for its own sake: a late reader just makes it last longer. */
    state->recompute.kept[buffer] = resident || item->offloaded || bytes <= state->negligible;
    remove_candidate(state, buffer);
}

static candidate *find_victim(evictor *state)
{
    candidate *best = NULL;
    double best_cost = 0, best_wait = 1;
    for (candidate *next = state->candidates; next < state->candidates + state->candidate_count; next++) {
        const double wait = next_use(state, next->buffer) - state->now + 1;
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

/* What was evicted since may have made room for a recomputation that was too large. */
static void review_overflows(evictor *state)
{
    for (int32_t i = 0; i < state->candidate_count; i++)
        if (state->buffers[state->candidates[i].buffer].overflows)
            state->candidates[i].cost = 0;
}

/* Falls short if nothing more can go. */
static void evict_until_fits(evictor *state, int64_t bytes)
{
    while (state->used + bytes > state->rule.limit && state->candidate_count > 0 && state->work < MOST_WORK) {
        candidate *first = find_victim(state);
        const int32_t buffer = first->buffer;
        const double cost = cost_per_byte(state, buffer);
        if (isinf(cost)) {
            remove_candidate(state, buffer);
        } else if (cost > first->cost) {
            first->cost = cost;
        } else {
            if (state->buffers[buffer].prefers_offload && !state->buffers[buffer].offloaded) {
                state->buffers[buffer].offloaded = true;
                trial_add(state->plan, SNUG_ACTION_STORE, buffer);
            }
            set_resident(state, buffer, false);
            if (state->rule.fill > 0 && ++state->evictions % EVICTIONS_BETWEEN_REVIEWS == 0)
                review_overflows(state);
        }
    }
}

static void reload(evictor *state, int32_t buffer)
{
    if (state->buffers[buffer].resident || !state->buffers[buffer].offloaded)
        return;
    evict_until_fits(state, state->plan->buffers[buffer].bytes);
    trial_add(state->plan, SNUG_ACTION_LOAD, buffer);
    set_resident(state, buffer, true);
}

static bool is_live_after(const evictor *state, int32_t buffer)
{
    return state->plan->last_use[buffer] > state->now || is_result(state, buffer);
}

static void unlock(evictor *state, int32_t buffer)
{
    if (state->buffers[buffer].locks > 0)
        remove_candidate(state, buffer);
    else if (!is_live_after(state, buffer))
        set_resident(state, buffer, false);
    else if (state->buffers[buffer].resident)
        add_candidate(state, buffer);
}

static void lock_inputs(evictor *state, const snug_task *task)
{
    for (int32_t i = 0; i < task->input_count; i++) {
        state->buffers[task->inputs[i]].locks++;
        remove_candidate(state, task->inputs[i]);
    }
}

static void run(evictor *state, int32_t index)
{
    planner *plan = state->plan;
    const snug_task *task = &plan->tasks[index];
    int64_t bytes = task->workspace_bytes;
    for (int32_t i = 0; i < task->input_count; i++) {
        const int32_t input = task->inputs[i];
        reload(state, input);
        if (state->buffers[input].locks == 1 && !is_live_after(state, input) && task_overwrites(plan, task, input))
            bytes -= plan->buffers[input].bytes;
    }
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
        set_resident(state, output, false);
        bytes += plan->buffers[output].bytes;
    }
    evict_until_fits(state, bytes);
    trial_add(plan, SNUG_ACTION_RUN, index);
    state->seconds += task->seconds;
    for (int32_t i = 0; i < task->input_count; i++) {
        state->buffers[task->inputs[i]].locks--;
        state->buffers[task->inputs[i]].next_reader += index == state->now;
        unlock(state, task->inputs[i]);
    }
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
        set_resident(state, output, true);
        unlock(state, output);
    }
    state->work += 4;
}

static void count_backward_bytes(evictor *state)
{
    const planner *plan = state->plan;
    int64_t *bytes = state->live_backward_bytes;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++)
        if (plan->buffers[buffer].producer >= plan->forward_end) {
            bytes[plan->buffers[buffer].producer] += plan->buffers[buffer].bytes;
            bytes[is_result(state, buffer) ? plan->task_count : plan->last_use[buffer] + 1] -=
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
    state->buffers = PLANNER_ARRAY(plan, buffer_state, plan->buffer_count);
    state->candidates = PLANNER_ARRAY(plan, candidate, plan->buffer_count);
    state->queue = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    state->seen = PLANNER_ARRAY(plan, int32_t, plan->task_count);
    state->live_backward_bytes = PLANNER_ARRAY(plan, int64_t, plan->task_count + 1);
    if (!recomputer_open(&state->recompute, plan))
        return false;
    count_backward_bytes(state);
    for (int32_t task = 0; task < plan->task_count; task++)
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++)
            state->buffers[plan->tasks[task].inputs[i]].reader_count++;
    const int32_t *start = readers;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        const int32_t count = state->buffers[buffer].reader_count;
        state->buffers[buffer] = (buffer_state){.readers = start, .candidate_index = NO_CANDIDATE};
        start += count;
    }
    for (int32_t task = 0; task < plan->task_count; task++)
        for (int32_t i = 0; i < plan->tasks[task].input_count; i++) {
            buffer_state *item = &state->buffers[plan->tasks[task].inputs[i]];
            readers[item->readers - readers + item->reader_count++] = task;
        }
    return true;
}

static void run_next_task(evictor *state)
{
    recomputer *recompute = &state->recompute;
    recomputer_gather(recompute, state->now);
    recompute->sequence[recompute->sequence_length++] = state->now;
    for (int32_t place = 0; place < recompute->sequence_length; place++)
        lock_inputs(state, &state->plan->tasks[recompute->sequence[place]]);
    for (int32_t place = 0; place < recompute->sequence_length; place++)
        run(state, recompute->sequence[place]);
}

int64_t evict_greedily(planner *plan, eviction_rule rule)
{
    const struct scratch *mark = plan->scratch;
    evictor state = {.plan = plan, .rule = rule, .negligible = plan->negligible_bytes};
    plan->trial.count = 0;
    if (open_evictor(&state)) {
        for (; state.now < plan->task_count && !trial_is_full(plan); state.now++) {
            if (state.seconds > MAX_SLOWDOWN * plan->baseline.seconds || state.work >= MOST_WORK ||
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
