#include "observe.h"

#include "kernels/checks.h"
#include "kernels/guard.h"
#include "kernels/trial.h"

int reset_machine(void **state)
{
    (void)state;
    emulation_configure("");
    return 0;
}

int expect_no_misuse(void **state)
{
    (void)state;
    const bool whole =
        emulation_count("cudnnBackendCreateDescriptor") == emulation_count("cudnnBackendDestroyDescriptor");
    return emulation_take_misuses() != 0 || !whole;
}

void expect_right(const char *options, unsigned flags, const char *text)
{
    const subject tested = {.device = "cuda",
                            .kernels = "cuda",
                            .options = options,
                            .plugin = open_bundled_plugin("kernel", "cuda"),
                            .tuned = true,
                            .levels = {""},
                            .level_count = 1};
    assert_true(check_kernels(&(kernel_case){"libraries", text, flags}, &tested));
}

observed observe(const char *options, snug_dtype dtype, const char *text)
{
    program *source = program_parse(text, false);
    trial run;
    results got;
    trial_open(&run, source, (setting){"cuda", "cuda", 1, dtype, NULL, options}, true);
    observed seen = {.status = trial_run(&run, &got)};
    seen.message = json_text("%s", snug_error_message(run.harness.runtime));
    if (!seen.status) {
        seen.first = (float)array_get(&got.arrays[0], 0);
        assert_ok(&run.harness, snug_describe(run.harness.runtime, "tasks"));
    }
    seen.events = json_text("%s", run.harness.events);
    results_free(&got);
    trial_close(&run);
    program_free(source);
    return seen;
}
