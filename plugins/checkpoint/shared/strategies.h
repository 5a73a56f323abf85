/* The searches behind the strategies. Each submits its schedules to the planner, and does nothing if the baseline
 * meets the goal. */
#ifndef CHECKPOINT_STRATEGIES_H
#define CHECKPOINT_STRATEGIES_H

#include "checkpoint/shared/planner.h"

#define DEFAULT_TRIES 24
#define DEFAULT_ITERATIONS 100
#define DEFAULT_POOL 16
#define DEFAULT_SEED 0

#define DIGITS_OF(number) #number
#define TEXT_OF(macro) DIGITS_OF(macro)
#define TRIES_OPTION \
    SNUG_OPTION("tries", INT, TEXT_OF(DEFAULT_TRIES), .help = "segment sizes to try", .min = 1, .max = 10000)

typedef struct evolution {
    int32_t tries, iterations, pool;
    uint64_t seed;
} evolution;

void search_speed(planner *plan);
void search_memory(planner *plan);
void search_sqrt(planner *plan, int32_t tries);
void search_genetic(planner *plan, evolution settings);
void search_recursive(planner *plan);

#endif
