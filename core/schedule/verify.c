#include "schedule/verify.h"

enum { MAX_ACTIONS = 1 << 24 };

typedef struct walk {
    pool *pool;
    const snug_problem *problem;
    trace *trace;
    int32_t *newest; /* for each buffer: its newest copy, plus 1 */
    int32_t *runs;
    bool *stored;
} walk;

#define WRONG_IF(bad, walk, ...) FAIL_IF(bad, (walk)->pool->context, "its schedule is wrong: " __VA_ARGS__)

static snug_status read_buffer(walk *walk, int32_t step, int32_t buffer)
{
    WRONG_IF(!walk->newest[buffer], walk, "action %d reads buffer %d before task %d has made it", step, buffer,
             walk->problem->buffers[buffer].producer);
    walk->trace->copies.items[walk->newest[buffer] - 1].last = step;
    return SNUG_OK;
}

/* Until lifetimes are known, `interval` holds the copy that this one might be written over. */
static snug_status make_buffer(walk *walk, int32_t step, int32_t buffer, int32_t reuses)
{
    TRY(LIST_PUSH(walk->pool, walk->trace->copies,
                  (copy){buffer, step, step, reuses < 0 ? -1 : walk->newest[reuses] - 1}));
    walk->newest[buffer] = walk->trace->copies.count;
    return SNUG_OK;
}

static snug_status take_action(walk *walk, int32_t step, snug_action action)
{
    const snug_problem *problem = walk->problem;
    const bool runs = action.kind == SNUG_ACTION_RUN, stores = action.kind == SNUG_ACTION_STORE;
    WRONG_IF(action.index < 0 || action.index >= (runs ? problem->task_count : problem->buffer_count) ||
                 action.kind < 0 || action.kind > SNUG_ACTION_LOAD,
             walk, "action %d has kind %d and index %d, which do not exist", step, action.kind, action.index);
    TRY(LIST_PUSH(walk->pool, walk->trace->intervals,
                  (snug_interval){step, step, runs ? problem->tasks[action.index].workspace_bytes : 0, 0}));
    WRONG_IF(!runs && !(problem->offload_rate > 0), walk, "action %d offloads, which is not allowed here", step);
    WRONG_IF(!runs && !stores && !walk->stored[action.index], walk, "action %d loads buffer %d, which was not stored",
             step, action.index);
    if (!runs) {
        walk->stored[action.index] = true;
        return stores ? read_buffer(walk, step, action.index) : make_buffer(walk, step, action.index, -1);
    }
    const snug_task *task = &problem->tasks[action.index];
    WRONG_IF(walk->runs[action.index]++ && (task->flags & SNUG_TASK_ONCE), walk,
             "action %d runs task %d again, which must run once", step, action.index);
    walk->trace->recomputed += walk->runs[action.index] > 1;
    for (int32_t i = 0; i < task->input_count; i++)
        TRY(read_buffer(walk, step, task->inputs[i]));
    for (int32_t buffer = task->first_output; buffer < task->first_output + task->output_count; buffer++)
        TRY(make_buffer(walk, step, buffer, problem->buffers[buffer].reuses));
    return SNUG_OK;
}

/* `change[step]` is by how much the total differs from that at the step before. */
static int64_t peak_of(const int64_t *change, int32_t steps)
{
    int64_t total = 0, peak = 0;
    for (int32_t step = 0; step < steps; step++) {
        total += change[step];
        peak = MAX(peak, total);
    }
    return peak;
}

static snug_status find_intervals(walk *walk, int32_t steps)
{
    trace *trace = walk->trace;
    int64_t *all = POOL_ARRAY(walk->pool, int64_t, steps + 1), *forward = POOL_ARRAY(walk->pool, int64_t, steps + 1);
    NEED(all && forward);
    for (int32_t i = 0; i < trace->copies.count; i++) {
        copy *made = &trace->copies.items[i];
        const snug_buffer *buffer = &walk->problem->buffers[made->buffer];
        if ((buffer->flags & SNUG_BUFFER_RESULT) && walk->newest[made->buffer] == i + 1)
            made->last = steps - 1;
        const bool in_place = made->interval >= 0 && trace->copies.items[made->interval].last == made->first;
        if (in_place) {
            made->interval = trace->copies.items[made->interval].interval;
            trace->intervals.items[made->interval].last = made->last;
        } else {
            made->interval = trace->intervals.count;
            TRY(LIST_PUSH(walk->pool, trace->intervals, (snug_interval){made->first, made->last, buffer->bytes, 0}));
        }
        if (walk->problem->tasks[buffer->producer].phase == SNUG_PHASE_FORWARD) {
            forward[made->first + in_place] += buffer->bytes;
            forward[made->last + 1] -= buffer->bytes;
        }
    }
    FOR_EACH (interval, trace->intervals) {
        all[interval.first] += interval.bytes;
        all[interval.last + 1] -= interval.bytes;
    }
    trace->live_bytes = peak_of(all, steps);
    trace->activation_bytes = peak_of(forward, steps);
    return SNUG_OK;
}

snug_status verify_schedule(pool *pool, const snug_problem *problem, schedule schedule, trace *out)
{
    *out = (trace){0};
    walk walk = {pool, problem, out, .newest = POOL_ARRAY(pool, int32_t, problem->buffer_count)};
    walk.runs = POOL_ARRAY(pool, int32_t, problem->task_count);
    walk.stored = POOL_ARRAY(pool, bool, problem->buffer_count);
    /* Room for all, unless much is recomputed. */
    out->intervals.capacity = schedule.count + (out->copies.capacity = 2 * problem->buffer_count);
    out->copies.items = POOL_ARRAY(pool, copy, out->copies.capacity);
    out->intervals.items = POOL_ARRAY(pool, snug_interval, out->intervals.capacity);
    NEED(walk.newest && walk.runs && walk.stored && out->copies.items && out->intervals.items);
    for (int32_t step = 0; step < schedule.count; step++)
        TRY(take_action(&walk, step, schedule.actions[step]));
    for (int32_t i = 0; i < problem->task_count; i++)
        WRONG_IF(!walk.runs[i], &walk, "it never runs task %d (%s)", i, problem->tasks[i].name);
    return find_intervals(&walk, schedule.count);
}

snug_status ask_strategy(pool *pool, instance *strategy, const snug_problem *problem, schedule *out)
{
    if (!strategy || problem->task_count == 0) {
        *out = (schedule){POOL_ARRAY(pool, snug_action, problem->task_count), problem->task_count};
        NEED(out->actions);
        for (int32_t i = 0; i < out->count; i++)
            out->actions[i].index = i;
        return SNUG_OK;
    }
    snug_action *actions = NULL;
    *out = (schedule){0};
    TRY(instance_blame(strategy, CALL(snug_checkpoint, strategy, schedule, problem, &actions, &out->count)));
    const int64_t bytes = out->count * (int64_t)sizeof *actions;
    EXPECT(strategy, bytes >= 0 && bytes <= instance_block_bytes(strategy, actions) && out->count <= MAX_ACTIONS,
           "its schedule is wrong: it is missing, is not all in memory from host->allocate, or has over %d actions",
           MAX_ACTIONS);
    out->actions = pool_copy(pool, actions, bytes);
    strategy->host.release(&strategy->host, actions);
    NEED(out->actions);
    SCRATCH(scratch, pool->context);
    return instance_blame(strategy, verify_schedule(&scratch, problem, *out, &(trace){0}));
}

/* A segment tree over the steps, of the highest end that was recorded for any step, and for all steps, of a node. */
typedef struct heights {
    int64_t any, all;
} heights;

/* Records an interval that lies above all before it, and returns the height that it must clear. */
static int64_t stack_on(heights *tree, int64_t node, int32_t first, int32_t last, const snug_interval *added)
{
    if (added->last < first || last < added->first)
        return 0;
    const int64_t below = tree[node].any, end = added->offset + added->bytes;
    tree[node].any = MAX(below, end);
    if (added->first <= first && last <= added->last) {
        tree[node].all = end;
        return below;
    }
    const int64_t left = stack_on(tree, 2 * node, first, (first + last) / 2, added);
    const int64_t right = stack_on(tree, 2 * node + 1, (first + last) / 2 + 1, last, added);
    return MAX(tree[node].all, MAX(left, right));
}

static int by_offset(const void *left, const void *right)
{
    const snug_interval *a = *(snug_interval *const *)left, *b = *(snug_interval *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

snug_status ask_placement(instance *placer, const trace *trace, int32_t steps, int64_t alignment, int64_t *out_bytes)
{
    SCRATCH(scratch, placer->context);
    const int32_t count = trace->intervals.count;
    snug_interval *answer = pool_copy(&scratch, trace->intervals.items, count * (int64_t)sizeof *answer);
    NEED(answer);
    TRY(instance_blame(placer, CALL(snug_checkpoint, placer, place, answer, count)));
    snug_interval **sorted = POOL_ARRAY(&scratch, snug_interval *, count);
    heights *tree = POOL_ARRAY(&scratch, heights, 4 * (int64_t)steps + 2);
    NEED(sorted && tree);
    for (int32_t i = 0; i < count; i++)
        (sorted[i] = &trace->intervals.items[i])->offset = trace->intervals.items[i].bytes ? answer[i].offset : 0;
    qsort(sorted, (size_t)count, sizeof *sorted, by_offset);
    for (int32_t i = 0; i < count; i++)
        EXPECT(placer,
               sorted[i]->offset % alignment == 0 && sorted[i]->offset <= INT64_C(1) << 60 && sorted[i]->offset >= 0 &&
                   (!sorted[i]->bytes || stack_on(tree, 1, 0, steps, sorted[i]) <= sorted[i]->offset),
               "its placement is wrong: what is made by action %d overlaps, or is not aligned", sorted[i]->first);
    *out_bytes = tree[1].any;
    return SNUG_OK;
}
