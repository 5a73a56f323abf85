/* One call of a gradient checkpointing (rematerialisation) strategy: the problem, scratch memory, and the best
 * schedule so far.
 *
 * - A run is one execution of a task, and a recomputation is any after its first.
 * - A schedule is a list of steps: runs, and the stores and loads that offload a buffer.
 * - The baseline is the schedule that runs each task once, in the order in which the host lists them.
 * - A buffer is live from a run of its producer to the last use of that copy. The profile is the live bytes at each
 *   step, and the peak is its maximum.
 * - The forward pass of a graph without phases is the tasks up to the baseline's peak.
 *
 * A search writes a schedule into `trial` and submits it. The best one starts as the baseline and gives way only to
 * a better one, so no strategy's peak is above the baseline's. Errors stick in `status`. */
#ifndef CHECKPOINT_PLANNER_H
#define CHECKPOINT_PLANNER_H

#include "checkpoint/shared/place.h"
#include "common/util.h"

#include <snug/checkpoint.h>

typedef struct score {
    int64_t peak;
    int64_t activation_peak; /* counting only the forward pass's outputs */
    double seconds;
} score;

#define WORST_SCORE ((score){INT64_MAX / 4, INT64_MAX / 4, 0})

typedef struct schedule {
    snug_action *actions; /* room for planner.capacity */
    int32_t count;
    score score;
} schedule;

typedef struct planner {
    snug_host *host;
    const snug_problem *problem;
    const snug_task *tasks;
    const snug_buffer *buffers;
    int32_t task_count, buffer_count;
    snug_status status;

    int64_t goal;           /* peaks up to this are equally good, so that time decides; 0 seeks the least memory */
    bool weigh_activations; /* also count activations that do not set the peak */
    int32_t forward_end;    /* the first task after the forward pass */
    int32_t update_start;   /* the tasks from here on are updates, and stay as they are */
    int32_t capacity;       /* longer schedules are given up */
    int32_t *last_use;      /* of each buffer in the baseline; its producer if it has no reader */
    /* Of each buffer: it is a result, or an update reads it. The host runs updates only when all else is done, so
     * recomputing or reloading such a buffer for one would hold up the rest. */
    bool *pinned;
    int64_t negligible_bytes; /* buffers up to this size are not worth evicting */
    score baseline;
    schedule trial, best;

    int64_t *profile; /* the memory at each step of the schedule that was measured last */
    bool *live;
    struct scratch *scratch;
} planner;

typedef void search_fn(planner *plan);

/* The body of a strategy's `schedule` slot. `search` may be NULL. */
snug_status planner_run(snug_host *host, const snug_problem *problem, search_fn *search, snug_action **out_actions,
                        int32_t *out_count);

/* Zeroed memory that lasts until the call ends, or until a release to an earlier value of plan->scratch. NULL sets
 * `status`, and follows any earlier error. */
void *planner_allocate(planner *plan, int64_t count, size_t item_bytes);
void planner_release(planner *plan, const struct scratch *mark);
#define PLANNER_ARRAY(plan, type, count) ((type *)planner_allocate(plan, count, sizeof(type)))

/* Whether to go on: no error so far, and no cancellation. */
bool planner_continues(planner *plan);
bool planner_fits(const planner *plan, score candidate);
/* Whether the best schedule fits and takes no extra time. */
bool planner_is_done(const planner *plan);
bool planner_prefers(const planner *plan, score candidate, score other);

/* Scores a schedule and fills `profile`. The seconds are those of the tasks alone. */
score planner_measure(planner *plan, const schedule *steps);
/* Keeps a schedule that has its score, if it is the best so far. */
void planner_offer(planner *plan, const schedule *steps);
/* Measures and offers `trial`. One that ran out of room scores worst. */
score planner_submit(planner *plan);

void schedule_copy(schedule *to, const schedule *from);

static inline bool trial_is_full(const planner *plan)
{
    return plan->trial.count == plan->capacity;
}

static inline void trial_add(planner *plan, int32_t kind, int32_t index)
{
    if (!trial_is_full(plan))
        plan->trial.actions[plan->trial.count++] = (snug_action){kind, index};
}

static inline int32_t end_of_outputs(const snug_task *task)
{
    return task->first_output + task->output_count;
}

/* Whether one of the task's outputs may be written over this input. */
bool task_overwrites(const planner *plan, const snug_task *task, int32_t input);
/* The bytes that are live while the task runs, whatever the schedule. */
int64_t task_footprint(const planner *plan, const snug_task *task);

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

static inline int32_t random_below(uint64_t *state, int32_t limit)
{
    return (int32_t)(((random_next(state) >> 32) * (uint64_t)limit) >> 32);
}

/* Defines a plugin whose one entry is the strategy `name_`. */
#define CHECKPOINT_PLUGIN(name_, summary_, options_, search_)                                                 \
    static snug_status make_schedule(snug_host *host, const snug_problem *problem, snug_action **out_actions, \
                                     int32_t *out_count)                                                      \
    {                                                                                                         \
        return planner_run(host, problem, search_, out_actions, out_count);                                   \
    }                                                                                                         \
    static const snug_checkpoint table = {sizeof table, make_schedule, place_intervals};                      \
    static const snug_entry entry = {.size = sizeof entry,                                                    \
                                     .kind = "checkpoint",                                                    \
                                     .name = (name_),                                                         \
                                     .summary = (summary_),                                                   \
                                     .options = (options_),                                                   \
                                     .table = &table};                                                        \
    SNUG_PLUGIN(&entry)

#endif
