#include "schedule/plan.h"

#include "compile/build.h"
#include "compile/lower.h"
#include "plugin/offer.h"

enum { FEW_PLANS = 64, MAX_PLANS = 1024, SMALL_PLANS_BYTES = 256 << 20 };

static void plan_destroy(plan *plan)
{
    FOR_EACH (task, plan->program.tasks)
        choice_release(task->kernels, &task->choice);
    timeline_destroy(&plan->timeline);
    pool_release(&plan->pool);
}

void plan_cache_drop(plan_cache *cache, int32_t index)
{
    plan_destroy(cache->items[index]);
    memmove(&cache->items[index], &cache->items[index + 1], (size_t)(--cache->count - index) * sizeof(plan *));
}

void plan_cache_evict(plan_cache *cache)
{
    int32_t oldest = 0;
    for (int32_t i = 0; i < cache->count; i++)
        oldest = cache->items[i]->last_used < cache->items[oldest]->last_used ? i : oldest;
    plan_cache_drop(cache, oldest);
}

static snug_status compile(plan *plan, const step_request *request, const device *device)
{
    step_graph step;
    snug_status status = step_graph_build(&step, request, false);
    if (!status)
        status = lower(&step, device, &plan->program);
    memcpy(plan->needs, step.needs, sizeof plan->needs);
    plan->model = request->model;
    plan->unsplittable = step.unsplittable;
    plan->mixing = step.mixing;
    plan->checked_count = step.checked.count;
    plan->checked =
        status ? NULL : pool_copy(&plan->pool, step.checked.items, step.checked.count * (int64_t)sizeof(state *));
    plan->graph_bytes = step.graph.pool.total;
    pool_release(&step.graph.pool);
    TRY(status);
    NEED(plan->checked);

    ON_EXIT(timeline_destroy) timeline *plain = NULL;
    TRY(timeline_create(&plan->program, NULL, SNUG_NO_BUDGET, &(fetching){0}, &plain));
    plan->plain_arena_bytes = plain->arena_bytes;
    plan->plain_seconds = plain->seconds;
    plan->program.inbox_bytes += plan->program.reads_results ? align_up(plain->arena_bytes, device->info.alignment) : 0;
    plan->own_bytes = plan->pool.total + plain->pool.total;
    return SNUG_OK;
}

snug_status plan_cache_get(plan_cache *cache, pool *pool, const step_request *request, const device *device, plan **out)
{
    FOR_EACH (known, *cache) {
        if (memcmp(&known->signature, request->signature, sizeof known->signature) == 0) {
            (*out = known)->last_used = ++cache->clock;
            return SNUG_OK;
        }
    }
    if (cache->count >=
        MAX(FEW_PLANS, MIN(MAX_PLANS, cache->count ? SMALL_PLANS_BYTES / cache->items[0]->own_bytes : 0)))
        plan_cache_evict(cache);

    plan *added = pool_create_owner(pool->context, sizeof *added);
    NEED(added);
    *added = (plan){added->pool, *request->signature, .program.pool = &added->pool, .last_used = ++cache->clock};
    snug_status status = compile(added, request, device);
    if (!status)
        status = LIST_PUSH(pool, *cache, added);
    if (status)
        plan_destroy(added);
    *out = status ? NULL : added;
    return status;
}
