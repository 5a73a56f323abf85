/* A plan: one program with its timeline; and a cache of plans by signature, with LRU eviction. */
#pragma once

#include "schedule/timeline.h"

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

typedef struct plan_cache {
    plan **items;
    int32_t count, capacity;
    int64_t clock;
} plan_cache;

/* Finds or compiles the request's plan, which may have no timeline yet. `pool` is the cache's. */
snug_status plan_cache_get(plan_cache *cache, pool *pool, const step_request *request, const device *device,
                           plan **out);
void plan_cache_drop(plan_cache *cache, int32_t index);
/* Drops the one that was used least recently. */
void plan_cache_evict(plan_cache *cache);
