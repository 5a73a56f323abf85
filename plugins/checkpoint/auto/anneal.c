/* Simulated annealing over whole schedules, with the Metropolis rule. The energy is the time plus a penalty on the
 * excess, which is memory above the target. The penalty rises while the target is missed and falls while it is met,
 * so the search keeps to the edge of what fits. */
#include "moves.h"
#include "search.h"

#include <math.h>

enum { LEAST_EPOCHS = 4, MOVES_PER_RUN_IN_EPOCH = 24, MOVES_PER_PENALTY_UPDATE = 256 };
/* Where tasks have very many inputs or readers, a move counts as several. */
enum { EVENTS_PER_MOVE = 40 };

static const double COOLING = 0.02; /* the last temperature over the first */
static const double PENALTY_RISE = 1.015, PENALTY_FALL = 0.96, PENALTY_RANGE = 1e4;
/* In temperatures: keeps repeats of tasks that take no time from piling up. */
static const double COST_OF_A_RUN = 0.5;
/* The share of the penalty that all memory pays, so that no live range is longer than it need be. */
static const double AREA_PENALTY_SHARE = 0.02;

typedef struct annealer {
    planner *plan;
    draft work;
    move_generator generator;
    schedule current;
    int32_t *best_slots; /* of this epoch, if `improved` */
    score best;
    bool improved;
    int64_t target, excess;
    double temperature, penalty, base_penalty, most_seconds;
} annealer;

static void collect_runs(const int32_t *slots, int32_t end, schedule *out)
{
    out->count = 0;
    for (int32_t slot = 0; slot < end; slot++)
        if (slots[slot] != NO_TASK)
            out->actions[out->count++] = (snug_action){SNUG_ACTION_RUN, slots[slot]};
}

static void remember_if_best(annealer *state)
{
    const score now = {.peak = profile_peak(&state->work.memory), .seconds = state->work.seconds};
    if (!planner_prefers(state->plan, now, state->best))
        return;
    state->best = now;
    state->improved = true;
    memcpy(state->best_slots, state->work.slots, (size_t)state->work.end * sizeof(int32_t));
}

static void try_move(annealer *state)
{
    draft *work = &state->work;
    const double seconds = work->seconds, area = work->area;
    const int32_t length = work->length;
    const float chance = (float)((random_next(&state->generator.random) >> 40) + 1) * 0x1p-24F;
    /* The most that the move may add to the energy, were it to clear all of the excess. */
    state->generator.max_energy_gain = -state->temperature * logf(chance) + state->penalty * (double)state->excess;
    if (make_random_move(&state->generator) && work->seconds <= state->most_seconds) {
        const double spent = work->seconds - seconds + COST_OF_A_RUN * state->temperature * (work->length - length) +
                             state->penalty * AREA_PENALTY_SHARE * (work->area - area) / work->end;
        if (spent <= state->generator.max_energy_gain) {
            profile_refresh(&work->memory);
            const int64_t excess = profile_excess(&work->memory, state->target);
            if (spent + state->penalty * (double)excess <= state->generator.max_energy_gain) {
                draft_keep(work);
                state->excess = excess;
                remember_if_best(state);
                return;
            }
        }
    }
    draft_undo(work);
    work->seconds = seconds;
    work->area = area;
}

/* Spreads the runs out afresh and makes a number of moves. Returns that number. */
static int64_t run_epoch(annealer *state, int64_t most_moves)
{
    planner *plan = state->plan;
    if (!draft_open(&state->work, plan, &state->current))
        return 0;
    state->best_slots = PLANNER_ARRAY(plan, int32_t, state->work.end);
    state->best = plan->best.score;
    state->improved = false;
    state->target = snug_max(plan->goal, state->best.peak - state->best.peak / 16);
    state->excess = profile_excess(&state->work.memory, state->target);
    const int64_t moves = snug_min((int64_t)state->current.count * MOVES_PER_RUN_IN_EPOCH, most_moves);
    int64_t done = 0;
    while (done < snug_max(moves, 1) && planner_continues(plan)) {
        state->work.events_moved = 0;
        for (int32_t move = 0; move < MOVES_PER_PENALTY_UPDATE; move++)
            try_move(state);
        done += snug_max(MOVES_PER_PENALTY_UPDATE, state->work.events_moved / EVENTS_PER_MOVE);
        state->penalty *= state->excess > 0 ? PENALTY_RISE : PENALTY_FALL;
        state->penalty =
            fmin(fmax(state->penalty, state->base_penalty / PENALTY_RANGE), state->base_penalty * PENALTY_RANGE);
    }
    if (state->improved) {
        collect_runs(state->best_slots, state->work.end, &plan->trial);
        planner_submit(plan);
    }
    collect_runs(state->work.slots, state->work.end, &state->current);
    return done;
}

void anneal(planner *plan, int64_t moves, double start_temperature, uint64_t seed)
{
    const struct scratch *before = plan->scratch;
    annealer state = {.plan = plan, .current.actions = PLANNER_ARRAY(plan, snug_action, plan->capacity)};
    if (plan->status)
        return;
    schedule_copy(&state.current, &plan->best);
    state.generator = (move_generator){.work = &state.work, .random = seed, .negligible_bytes = plan->negligible_bytes};
    const double seconds = plan->baseline.seconds > 0 ? plan->baseline.seconds : 1;
    state.penalty = state.base_penalty = seconds / (double)plan->best.score.peak / 2;
    state.most_seconds = fmax(MAX_SLOWDOWN * seconds, plan->best.score.seconds);
    const struct scratch *mark = plan->scratch;
    for (int64_t done = 0; done < moves && !plan->status && !planner_is_done(plan);) {
        state.temperature = start_temperature * seconds / plan->task_count * pow(COOLING, (double)done / (double)moves);
        done += run_epoch(&state, moves / LEAST_EPOCHS);
        planner_release(plan, mark);
    }
    planner_release(plan, before);
}
