#include <snug/report.h>
#include <snug/util.h>

enum { MOST_SAMPLES = 1 << 24, GUESSES = 4 };

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    const int64_t budget = subject->budget_bytes;
    if (!budget)
        return host->fail(host, SNUG_BAD_INPUT, "memory.budget: the largest batch needs a budget in bytes");
    int64_t fits = 0, fails = MOST_SAMPLES + 1, last_batch = 0, last_peak = 0;
    snug_cost cost = {.size = sizeof cost}, best = cost;
    for (int64_t batch = 1, round = 0; fails - fits > 1; round++) {
        const snug_status status = subject->plan(subject, batch, budget, &cost);
        if (status != SNUG_OVER_BUDGET || batch == 1)
            SNUG_TRY(status);
        *(status ? &fails : &fits) = batch;
        best = status ? best : cost;
        /* Memory is close to linear in the batch, so each guess lies on the line through the last two. */
        const double slope = (double)(cost.peak_bytes - last_peak) / (double)(batch - last_batch);
        const double guess = (double)batch + (double)(budget - cost.peak_bytes) / slope;
        last_batch = batch;
        last_peak = cost.peak_bytes;
        batch = round < GUESSES && slope > 0 && guess > (double)fits && guess < (double)fails
                    ? snug_max((int64_t)guess, fits + 1)
                    : snug_min(2 * fits, (fits + fails) / 2);
    }
    subject->send(subject, "largest_batch",
                  SNUG_ATTRS(SNUG_INT("batch", fits), SNUG_INT("peak_bytes", best.peak_bytes),
                             SNUG_FLOAT("extra_time", best.extra_time)));
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .flags = SNUG_REPORT_PLANS, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "largest_batch",
                                 .summary = "the largest batch that fits the budget unsplit",
                                 .table = &table};

SNUG_PLUGIN(&entry)
