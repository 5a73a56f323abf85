/* A genetic algorithm over segment boundaries. Its first population comes from the grid of thresholds that `sqrt`
 * tries. */
#include "checkpoint/shared/segments.h"
#include "checkpoint/shared/strategies.h"

typedef struct population {
    segmenter cutter;
    boundaries *members; /* best first */
    int32_t count, capacity;
    uint64_t random;
} population;

static void copy_boundaries(boundaries *to, const boundaries *from)
{
    memcpy(to->places, from->places, (size_t)from->count * sizeof *from->places);
    to->count = from->count;
    to->score = from->score;
}

/* Lets the chosen boundaries take the place of the worst member. Returns whether they are the new best. */
static bool admit(population *pool)
{
    const planner *plan = pool->cutter.recompute.plan;
    const boundaries *child = &pool->cutter.chosen;
    int32_t rank = 0;
    while (rank < pool->count && planner_prefers(plan, pool->members[rank].score, child->score))
        rank++;
    if (rank == pool->capacity)
        return false;
    /* An equal replaces its twin: the pool stays varied, and drifts along changes that do not show yet. */
    const bool twin = rank < pool->count && !planner_prefers(plan, child->score, pool->members[rank].score);
    if (!twin) {
        pool->count += pool->count < pool->capacity;
        const boundaries spare = pool->members[pool->count - 1];
        memmove(&pool->members[rank + 1], &pool->members[rank], (size_t)(pool->count - 1 - rank) * sizeof spare);
        pool->members[rank] = spare;
    }
    copy_boundaries(&pool->members[rank], child);
    return rank == 0 && !twin;
}

static void merge_segments(boundaries *child, int32_t index)
{
    child->count--;
    memmove(&child->places[index], &child->places[index + 1], (size_t)(child->count - index) * sizeof(int32_t));
}

/* Adds a boundary at or a little before `place`, leaning to small cuts. */
static void split_segment(population *pool, int32_t place)
{
    boundaries *child = &pool->cutter.chosen;
    place = (int32_t)snug_min(snug_max(place, 1), pool->cutter.cuts.count);
    place = cuts_smallest(&pool->cutter.cuts, (int32_t)snug_max(place - random_below(&pool->random, 6), 1), place);
    int32_t index = 0;
    while (index < child->count && child->places[index] < place)
        index++;
    if (index < child->count && child->places[index] == place)
        return;
    memmove(&child->places[index + 1], &child->places[index], (size_t)(child->count - index) * sizeof(int32_t));
    child->places[index] = place;
    child->count++;
}

static void mutate(population *pool)
{
    boundaries *child = &pool->cutter.chosen;
    const int32_t places = pool->cutter.cuts.count, choice = random_below(&pool->random, 4);
    if (choice == 0 || child->count == 0) {
        split_segment(pool, 1 + random_below(&pool->random, places));
        return;
    }
    const int32_t index = random_below(&pool->random, child->count), old = child->places[index];
    const int32_t reach = 2 + random_below(&pool->random, places / child->count);
    merge_segments(child, index);
    if (choice > 1)
        split_segment(pool, old - reach + random_below(&pool->random, 2 * reach + 1));
}

/* The mother's boundaries up to a random place, then the father's. */
static void crossover(population *pool, const boundaries *mother, const boundaries *father)
{
    boundaries *child = &pool->cutter.chosen;
    const int32_t crossover_point = random_below(&pool->random, pool->cutter.cuts.count + 1);
    child->count = 0;
    for (int32_t i = 0; i < mother->count && mother->places[i] <= crossover_point; i++)
        child->places[child->count++] = mother->places[i];
    for (int32_t i = 0; i < father->count; i++)
        if (father->places[i] > crossover_point)
            child->places[child->count++] = father->places[i];
}

static const boundaries *select_parent(population *pool)
{
    return &pool->members[random_below(&pool->random, 1 + random_below(&pool->random, pool->count))];
}

static bool breed(population *pool)
{
    const boundaries *mother = select_parent(pool);
    crossover(pool, mother, random_below(&pool->random, 4) == 0 ? select_parent(pool) : mother);
    do
        mutate(pool);
    while (random_below(&pool->random, 3) == 0);
    segmenter_submit(&pool->cutter);
    return admit(pool);
}

void search_genetic(planner *plan, evolution settings)
{
    population pool = {.capacity = settings.pool, .random = settings.seed};
    if (!segmenter_open(&pool.cutter, plan))
        return;
    pool.members = PLANNER_ARRAY(plan, boundaries, pool.capacity);
    for (int32_t i = 0; i < pool.capacity && !plan->status; i++)
        pool.members[i].places = PLANNER_ARRAY(plan, int32_t, plan->forward_end);
    for (int32_t point = 0; point < settings.tries && planner_continues(plan); point++) {
        segmenter_try_threshold(&pool.cutter, point, settings.tries);
        admit(&pool);
    }
    const int32_t patience = settings.iterations / 3 + 10;
    for (int32_t iteration = 0, last_gain = 0; iteration < snug_min(settings.iterations, last_gain + patience);
         iteration++)
        for (int32_t child = 0; child < pool.capacity; child++) {
            if (!planner_continues(plan))
                return;
            if (breed(&pool))
                last_gain = iteration;
        }
}
