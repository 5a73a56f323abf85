#include "checkpoint/shared/strategies.h"

static const snug_option options[] = {
    TRIES_OPTION,
    SNUG_OPTION("iterations", INT, TEXT_OF(DEFAULT_ITERATIONS), .help = "the most generations", .min = 0, .max = 1e6),
    SNUG_OPTION("pool", INT, TEXT_OF(DEFAULT_POOL), .help = "plans in each generation", .min = 1, .max = 1024),
    SNUG_OPTION("seed", INT, TEXT_OF(DEFAULT_SEED), .help = "of the search; it changes no result of training"),
    {0},
};

static void search(planner *plan)
{
    const snug_attrs given = plan->host->options;
    search_genetic(plan, (evolution){.tries = (int32_t)snug_attr_int(given, "tries"),
                                     .iterations = (int32_t)snug_attr_int(given, "iterations"),
                                     .pool = (int32_t)snug_attr_int(given, "pool"),
                                     .seed = (uint64_t)snug_attr_int(given, "seed")});
}

CHECKPOINT_PLUGIN("genetic", "starts from the segments of sqrt, and moves, merges and splits them", options, search)
