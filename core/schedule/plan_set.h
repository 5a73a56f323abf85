/* The plans that share a configuration, a budget and one arena. A flight is a micro-batch in flight. */
#pragma once

#include "schedule/timeline.h"

/* One program with its timeline. */
typedef struct plan {
    pool pool;
    signature signature;
    field_need needs[MAX_FIELDS];
    const char *unsplittable, *mixing;
    state **checked;
    int32_t checked_count;
    const model *model;
    program program;
    timeline *timeline;
    /* Of the listed order. */
    int64_t plain_arena_bytes;
    double plain_seconds;
    int64_t own_bytes, graph_bytes; /* what it takes itself, and what its graph took */
    bool prepared;
    int64_t last_used;
} plan;

/* Where batches are staged. A slot holds one batch. */
typedef struct staging_need {
    int64_t slot_bytes;
    int32_t slots;
} staging_need;

typedef struct plan_set {
    pool pool;
    model *model;
    device *device;
    config *config;
    const int64_t *data_bytes; /* what the data plugins hold */

    int64_t batch, micro_batch, eval_samples, cache_length;
    int64_t most_samples;     /* of a micro-batch, since an unusual batch had to be split; or 0 */
    int32_t flights;          /* micro-batches that a stage has under way at once, each in its own part of the arena */
    uint32_t exchange_groups; /* of the micro-batches' programs */
    uint64_t background_orders[2]; /* of the first plan that trains, and of the first that evaluates */
    struct reduction *reduction;
    int64_t budget;
    int64_t peak_bytes, unconstrained_bytes; /* on the largest rank, as `fit` left it */
    double unconstrained_seconds;
    bool trains, one_round;
    levers levers;
    fetching fetching;
    staging_need staging;

    state_table states; /* the optimizer's and the scaler's, and the sums of a split batch */
    LIST(plan *) plans;
    int64_t clock;             /* counts the uses of plans */
    signature split_gradients; /* the last request for gradients that did not fit whole, and the size that did */
    int64_t gradient_samples;
} plan_set;

/* Copies the first four pointers and the sizes from `like`. */
snug_status plan_set_create(const plan_set *like, plan_set **out_set);
void plan_set_destroy(plan_set **owner);
/* Drops the plan that was used least recently. */
void plan_set_evict(plan_set *set);

/* The most samples of a batch that one rank takes. */
static inline int64_t largest_share(const plan_set *set, int64_t samples)
{
    return snug_share_length(samples, 0, set->model->ranks->sizes[SNUG_GROUP_DATA]);
}

static inline bool plan_set_splits(const plan_set *set)
{
    return set->micro_batch < largest_share(set, set->batch);
}

/* Whether a step adds its gradients to sums, rather than being one plan. */
static inline bool plan_set_accumulates(const plan_set *set)
{
    return plan_set_splits(set) || ranks_are_many(set->model->ranks);
}

/* Fetches as few weights as leave `room` bytes for the arena, as fetching_choose does. Timelines that were made before
 * are then wrong. */
void plan_set_leave_room(plan_set *set, int64_t room, double ring_share);
/* Finds or compiles a plan, which may have no timeline yet. */
snug_status plan_find(plan_set *set, signature signature, plan **out);
/* Gives the plan the timeline that best fits what the budget leaves; if none does, the smallest. */
snug_status plan_schedule(plan_set *set, plan *plan);
/* Gives a plan that fits, with room to stage `staged_samples`. Plans that no longer fit are dropped. */
snug_status plan_require(plan_set *set, signature signature, int64_t staged_samples, plan **out);

/* Of the last micro-batch of a rank's share. */
signature closing_signature(const plan_set *set, const signature *fields, int64_t samples);
signature update_signature(const plan_set *set);
