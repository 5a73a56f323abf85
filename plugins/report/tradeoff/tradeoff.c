#include <snug/report.h>
#include <snug/util.h>

enum { POINTS = 8 };

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    (void)host;
    snug_cost cost = {.size = sizeof cost};
    const snug_status status = subject->plan(subject, 0, 1, &cost);
    if (status != SNUG_OVER_BUDGET)
        SNUG_TRY(status);
    const int64_t least = cost.peak_bytes, most = snug_max(cost.unconstrained_bytes, least);
    for (int32_t i = 0; i < (most > least ? POINTS : 1); i++) {
        /* The curve is steepest at its low end, so the points are closer there. */
        const double share = (double)(i * i) / ((POINTS - 1) * (POINTS - 1));
        const int64_t budget = least + (int64_t)((double)(most - least) * share);
        SNUG_TRY(subject->plan(subject, 0, budget, &cost));
        subject->send(subject, "tradeoff",
                      SNUG_ATTRS(SNUG_INT("budget_bytes", budget), SNUG_INT("peak_bytes", cost.peak_bytes),
                                 SNUG_FLOAT("extra_time", cost.extra_time)));
    }
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .flags = SNUG_REPORT_PLANS, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "tradeoff",
                                 .summary = "the extra time at budgets from the least to none",
                                 .table = &table};

SNUG_PLUGIN(&entry)
