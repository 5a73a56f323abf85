#include "report/what_if.h"

enum { TRADEOFF_POINTS = 8 };

/* Plans with no split. A refused budget gives a peak above it, which is the least there can be. */
static snug_status try_fit(fit_request *request, int64_t budget, int64_t *out_peak, double *out_extra)
{
    plan_set *set = NULL;
    request->budget = budget;
    request->may_split = false;
    const snug_status status = fit(request, &set);
    *out_peak = set ? set->peak_bytes : request->like.config->pool.context->fault.minimum_bytes;
    *out_extra = set ? plan_set_extra_time(set) : 0;
    plan_set_destroy(set);
    return status == SNUG_OVER_BUDGET ? SNUG_OK : status;
}

snug_status describe_tradeoff(fit_request request, int64_t unconstrained_bytes)
{
    int64_t least, peak;
    double extra;
    TRY(try_fit(&request, 1, &least, &extra));
    const int64_t most = MAX(unconstrained_bytes, least);
    for (int32_t i = 0; i < (most > least ? TRADEOFF_POINTS : 1); i++) {
        /* The curve is steepest at its low end, so the points are closer there. */
        const double share = (double)(i * i) / ((TRADEOFF_POINTS - 1) * (TRADEOFF_POINTS - 1));
        const int64_t budget = least + (int64_t)((double)(most - least) * share);
        TRY(try_fit(&request, budget, &peak, &extra));
        send_event(request.like.config->pool.context, "tradeoff",
                   SNUG_ATTRS(SNUG_INT("budget_bytes", budget), SNUG_INT("peak_bytes", peak),
                              SNUG_FLOAT("extra_time", extra)));
    }
    return SNUG_OK;
}

snug_status describe_largest_batch(fit_request request)
{
    const int64_t budget = request.like.config->settings.budget_bytes;
    if (!budget)
        return MANIFEST_FAIL(&request.like.config->manifest, "memory.budget",
                             "the largest batch needs a budget in bytes");
    /* Memory is close to linear in the batch, so each guess lies on the line through the last two. */
    int64_t fits = 0, fails = (1 << 24) + 1, best_peak = 0, peak = 0, last_batch = 0, last_peak = 0;
    double best_extra = 0, extra;
    for (int64_t batch = 1, round = 0; fails - fits > 1; round++) {
        request.like.batch = batch;
        request.train_samples = 0;
        TRY(try_fit(&request, budget, &peak, &extra));
        *(peak <= budget ? &fits : &fails) = batch;
        best_peak = peak <= budget ? peak : best_peak;
        best_extra = peak <= budget ? extra : best_extra;
        const double slope = (double)(peak - last_peak) / (double)(batch - last_batch);
        const double guess = (double)batch + (double)(budget - peak) / slope;
        last_batch = batch;
        last_peak = peak;
        batch = round < 4 && slope > 0 && guess > (double)fits && guess < (double)fails
                    ? MAX((int64_t)guess, fits + 1)
                    : MIN(2 * fits, (fits + fails) / 2);
    }
    if (!fits)
        return refuse_budget(request.like.config->pool.context, budget, peak);
    send_event(
        request.like.config->pool.context, "largest_batch",
        SNUG_ATTRS(SNUG_INT("batch", fits), SNUG_INT("peak_bytes", best_peak), SNUG_FLOAT("extra_time", best_extra)));
    return SNUG_OK;
}
