/* One rank's place among the others, and how they stay in step. With one rank, all of it does nothing.
 *
 * Every rank makes the same calls. One that fails unwinds to the nearest ranks_settle, which meets whichever
 * agreement the others reach next, so all fail with one message and can go on. Hence nothing that can fail lies
 * between an agreement and an exchange, unless its failure is deferred; and what decides which agreements come later
 * changes only straight after one.
 *
 * agreement  a barrier that carries errors: an all-gather of one ballot from each rank
 * exchange   a collective, a send or a receive
 * preview    ranks that only plan */
#pragma once

#include "plugin/instance.h"

#include <snug/parallel.h>

enum { GROUP_COUNT = SNUG_GROUP_TENSOR + 1, MAX_STAGES = 64, MAX_TIED_GROUPS = 256, BALLOT_SUMS = 4 };

typedef enum digest_kind { DIGEST_MANIFEST, DIGEST_MODEL, DIGEST_WEIGHTS, DIGEST_COUNT } digest_kind;

/* What each rank tells all others at an agreement. */
typedef struct ballot {
    int64_t status;
    int64_t most;
    int64_t has_weights;
    double sums[BALLOT_SUMS];
    uint64_t digests[DIGEST_COUNT]; /* 0 until known */
} ballot;

typedef struct ranks {
    context *context;
    /* For each SNUG_GROUP_*: how many ranks it has, and which of them this one is. */
    int32_t sizes[GROUP_COUNT], places[GROUP_COUNT];
    /* How many are running. A preview needs two of each data group, whose first has an update unlike the rest's. */
    int32_t count;
    bool preview;
    snug_world world;

    instance *host_comm;             /* for agreements and files */
    instance *device_comm;           /* for the device's memory; may be the same */
    void *queue;                     /* the device's handle of its compute queue */
    instance *parallel[GROUP_COUNT]; /* plugins */
    /* For each group after the usual ones: the stages that hold one weight. */
    uint64_t tied_stages[MAX_TIED_GROUPS];
    int32_t tied_count;

    uint64_t digests[DIGEST_COUNT];
    bool has_weights; /* this rank or another: a failure may stop some before they make theirs */
    ballot *ballots;  /* of the last agreement */
    bool told;        /* every rank knows of the failure that is being returned */
    bool broken;      /* a comm has failed, so nothing more can be agreed */
    double broken_ms;
    snug_status deferred;
    fault deferred_fault;
} ranks;

static inline bool ranks_are_many(const ranks *ranks)
{
    return ranks->sizes[SNUG_GROUP_ALL] > 1;
}

static inline bool rank_is_first(const ranks *ranks)
{
    return ranks->places[SNUG_GROUP_ALL] == 0;
}

static inline int32_t stages_after(const ranks *ranks)
{
    return ranks->sizes[SNUG_GROUP_PIPELINE] - 1 - ranks->places[SNUG_GROUP_PIPELINE];
}

/* Of the ranks that work on the same samples, the one whose loss counts. */
static inline bool rank_reports(const ranks *ranks)
{
    return stages_after(ranks) == 0 && ranks->places[SNUG_GROUP_TENSOR] == 0;
}

/* Where a rank lies in a group. Neighbours share a tensor group, which exchanges the most. */
int32_t place_in_group(const ranks *ranks, int32_t rank, int32_t group);

/* Each of these is an agreement: it fails if any rank has. Sums are in the order of the ranks. */
snug_status ranks_agree(ranks *ranks);
snug_status ranks_max(ranks *ranks, int64_t *number);
snug_status ranks_sum(ranks *ranks, double *sums, int32_t count);
/* Gives every rank the first failure among them. Unless it ends a call, its scope starts with an agreement. */
snug_status ranks_settle(ranks *ranks, snug_status status);
/* Keeps a failure for the next agreement, so that the exchanges until then still take place. Returns it if there is
 * nobody to wait for. */
snug_status ranks_defer(ranks *ranks, snug_status status);

/* Of bytes, in place. */
static inline snug_exchange exchange_of(int32_t kind, int32_t group, int32_t peer, void *memory, int64_t bytes)
{
    return (snug_exchange){kind, group, peer, .dtype = SNUG_U8, .count = bytes, .from = memory, .to = memory};
}

/* In the device's memory. */
snug_status ranks_start(ranks *ranks, const snug_exchange *exchanges, int32_t count, bool background);
snug_status ranks_finish(ranks *ranks);
/* In host memory, among all ranks, to its end. */
snug_status ranks_exchange_on_host(ranks *ranks, snug_exchange exchange);
/* A group of the ranks that differ only in their place in `group`, and there have one of the `places`. */
snug_status ranks_add_group(ranks *ranks, int32_t group, uint64_t places);
