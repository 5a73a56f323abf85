/* The least time that meets the budget. Every other strategy and a family of greedy passes offer schedules, annealing
 * improves the best of them, and schedules that offload then compete with that. */
#include "checkpoint/shared/strategies.h"
#include "search.h"

#include <math.h>

/* At an effort of 1. The work of a greedy pass is about the number of tasks that it looks at. */
enum { MOVES_PER_TASK = 1000, MOST_MOVES = 800000, GREEDY_PASSES = 48, GREEDY_WORK = 40000000 };
enum { MOVES_PER_TASK_IN_LONGEST_ROUND = 6000, PASSES_BEFORE_GIVING_UP = 9, TRANSFER_WEIGHTS = 10, HALVINGS = 7 };

static const snug_option options[] = {
    SNUG_OPTION("effort", FLOAT, "1", .help = "multiplies the length of the search", .min = 0, .max = 1000),
    {0},
};

typedef struct searcher {
    planner *plan;
    double effort;
    int64_t work_left;
    int64_t lower_bound; /* no schedule needs less */
    uint64_t seed;
} searcher;

/* All pinned buffers are live together when the updates start. */
static int64_t find_lower_bound(const planner *plan)
{
    int64_t lower_bound = 0;
    for (int32_t index = 0; index < plan->buffer_count; index++) {
        const snug_buffer *buffer = &plan->buffers[index];
        if ((buffer->flags & SNUG_BUFFER_RESULT) ||
            (buffer->producer < plan->update_start && plan->last_use[index] >= plan->update_start))
            lower_bound += buffer->bytes;
    }
    for (int32_t task = 0; task < plan->task_count; task++)
        lower_bound = snug_max(lower_bound, task_footprint(plan, &plan->tasks[task]));
    return lower_bound;
}

static bool can_go_on(searcher *state)
{
    return state->work_left > 0 && !planner_is_done(state->plan) && planner_continues(state->plan);
}

/* Returns whether the limit was met. The pass overlooks some small buffers, so a near miss is tried again. */
static bool try_rule(searcher *state, eviction_rule rule)
{
    const int64_t limit = rule.limit;
    for (int attempt = 0; attempt < 2; attempt++) {
        state->work_left -= evict_greedily(state->plan, rule);
        const score got = rule.transfers > 0 ? submit_with_transfers(state->plan) : planner_submit(state->plan);
        if (got.peak <= limit || got.peak - limit > limit / 32)
            return got.peak <= limit;
        rule.limit -= 2 * (got.peak - limit);
    }
    return false;
}

/* Bisects for the lowest limit that a greedy pass meets. */
static void bisect_limit(searcher *state)
{
    const planner *plan = state->plan;
    int64_t missed = snug_max(state->lower_bound, plan->goal);
    for (int halving = 0; halving < HALVINGS && missed < plan->best.score.peak && can_go_on(state); halving++) {
        const int64_t limit = (int64_t)sqrt((double)missed * (double)plan->best.score.peak);
        if (!try_rule(state, (eviction_rule){.limit = limit, .neighbours = 1}) &&
            !try_rule(state, (eviction_rule){.limit = limit, .neighbours = 1, .root_of_distance = true}))
            missed = limit;
    }
}

/* A pass's result is a rough function of its rule, so the rules are spread evenly rather than refined. */
static eviction_rule nth_rule(int64_t limit, int n)
{
    const double first = fmod(n * 0.7548776662, 1), second = fmod(n * 0.5698402910, 1);
    if (n % 3 == 0)
        return (eviction_rule){.limit = limit, .neighbours = pow(0.05, first), .root_of_distance = n % 2};
    return (eviction_rule){
        .limit = limit, .neighbours = pow(1e-4, first), .root_of_distance = n % 4 == 1, .fill = 0.85 + 0.4 * second};
}

static void try_greedy_passes(searcher *state)
{
    const planner *plan = state->plan;
    for (int n = 0; n < 2 + GREEDY_PASSES * state->effort && plan->goal >= state->lower_bound && can_go_on(state);
         n++) {
        try_rule(state, nth_rule(plan->goal, n));
        if (n >= PASSES_BEFORE_GIVING_UP && !planner_fits(plan, plan->best.score))
            break;
    }
    state->work_left += GREEDY_WORK / 2;
    bisect_limit(state);
}

/* From transfers that count in full to transfers that are all but free, as they are while tasks hide them. */
static void try_offloading(searcher *state)
{
    const planner *plan = state->plan;
    const int64_t limit = snug_max(plan->goal, state->lower_bound);
    const int64_t roomy = snug_max(limit - limit / 8, state->lower_bound); /* leaves room for loads to start early */
    for (int step = 0; step < TRANSFER_WEIGHTS && can_go_on(state); step++) {
        const double weight = step + 1 < TRANSFER_WEIGHTS ? pow(0.45, step) : 1e-9;
        try_rule(state, (eviction_rule){.limit = limit, .neighbours = 0.25, .transfers = weight});
        try_rule(state, (eviction_rule){.limit = roomy, .neighbours = 0.25, .transfers = weight});
    }
}

/* A long round starts hot enough to forget the schedule that it is given; a short one only polishes it. */
static void anneal_in_rounds(searcher *state, double share)
{
    planner *plan = state->plan;
    const double moves =
        share * state->effort * (double)snug_min((int64_t)plan->task_count * MOVES_PER_TASK, MOST_MOVES);
    const double per_task = moves / plan->task_count;
    const int rounds = (int)ceil(per_task / MOVES_PER_TASK_IN_LONGEST_ROUND);
    for (int round = 0; round < rounds && !planner_is_done(plan); round++) {
        const double start_temperature = sqrt(per_task / rounds) / 40;
        anneal(plan, (int64_t)(0.8 * moves / rounds), start_temperature, state->seed++);
        anneal(plan, (int64_t)(0.2 * moves / rounds), start_temperature / 8, state->seed++);
    }
}

/* Short rounds, for as long as they lower a peak that is too high, so that a hopeless budget is given up soon.
 * Returns the share of the effort that they took. */
static double anneal_towards_goal(searcher *state)
{
    const planner *plan = state->plan;
    double spent = 0;
    const int64_t enough = snug_max(plan->goal, state->lower_bound + state->lower_bound / 512);
    for (int64_t before = INT64_MAX;
         spent < 0.5 && plan->best.score.peak > enough && plan->best.score.peak < before - before / 256;) {
        before = plan->best.score.peak;
        anneal_in_rounds(state, 0.125);
        spent += 0.125;
    }
    return spent;
}

static void try_other_strategies(planner *plan)
{
    const struct scratch *mark = plan->scratch;
    search_speed(plan);
    search_memory(plan);
    planner_release(plan, mark);
    search_genetic(plan, (evolution){DEFAULT_TRIES, DEFAULT_ITERATIONS, DEFAULT_POOL, DEFAULT_SEED});
    planner_release(plan, mark);
    search_recursive(plan);
    planner_release(plan, mark);
}

static void search_with_gradients_held(planner *plan)
{
    if (plan->problem->budget == SNUG_NO_BUDGET || planner_is_done(plan))
        return;
    const bool host_gives_effort = plan->problem->size > offsetof(snug_problem, effort) && plan->problem->effort > 0;
    const double effort =
        snug_attr_float(plan->host->options, "effort") * (host_gives_effort ? plan->problem->effort : 1);
    searcher state = {plan, effort, GREEDY_WORK, find_lower_bound(plan), 0};
    try_other_strategies(plan);
    const int64_t peak_of_others = plan->best.score.peak;
    try_greedy_passes(&state);
    const double share_left = 1 - anneal_towards_goal(&state);
    if (plan->goal == 0 && plan->problem->offload_rate == 0) {
        /* The last few bytes can cost any amount of time: give them up, and seek the least time for the rest. */
        plan->goal = snug_min(plan->best.score.peak + plan->best.score.peak / 512, peak_of_others);
        try_greedy_passes(&state);
        anneal_in_rounds(&state, share_left / 2);
    } else if (plan->goal >= state.lower_bound && plan->best.score.peak - plan->goal <= plan->goal / 16) {
        anneal_in_rounds(&state, share_left);
    }
    state.work_left = GREEDY_WORK;
    if (plan->problem->offload_rate > 0)
        try_offloading(&state);
}

static void search(planner *plan)
{
    search_with_gradients_held(plan);
    if (plan->problem->budget != SNUG_NO_BUDGET && plan->problem->offload_rate > 0 &&
        !planner_fits(plan, plan->best.score))
        offload_gradients(plan, search_with_gradients_held);
}

CHECKPOINT_PLUGIN("auto", "the least time that meets the budget, by reordering, recomputing and offloading", options,
                  search)
