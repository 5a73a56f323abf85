/* What `snug report` reads of a run's folder. */
#include "hosts/snug/run_report/curves.h"
#include "targets.h"

#include <stdlib.h>

static bool run_metrics(const uint8_t *data, size_t bytes)
{
    static curves history;
    FILE *metrics = bytes ? fmemopen((void *)data, bytes, "r") : NULL;
    if (!metrics)
        return false;
    memset(&history, 0, sizeof history);
    curves_read(&history, metrics);
    fclose(metrics);
    char *page = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&page, &length);
    for (int32_t i = 0; i < history.count; i++)
        curve_print(out, &history.all[i], history.steps);
    fclose(out);
    assert_null(strstr(page, "<b"));
    free(page);
    return history.all[CURVE_LOSS].count > 0;
}

static void seed_metrics(seed_fn *add)
{
    const char *lines = json_text("{'event': 'step', 'step': 1, 'loss': 2.5, 'step_ms': 3, 'lr': 1e-3, 'samples': 4}\n"
                                  "{'event': 'eval', 'loss': 1e30, 'accuracy': null, 'step': 20, '<b>': -0.5}\n");
    add(lines, strlen(lines));
}

const fuzz_target metrics_target = {"metrics", run_metrics, seed_metrics, NULL};
