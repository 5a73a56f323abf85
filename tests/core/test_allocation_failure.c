/* Fails the Nth allocation, for every N. Under AddressSanitizer every piece of a pool is an allocation of its own,
 * so that build reaches each caller. */
#include "runs.h"

typedef snug_status scenario(snug_runtime *runtime);

static void fail_each_allocation(const char *manifest, scenario *prepare, scenario *run)
{
    const char *folder = scratch_path(".");
    for (long long nth = 1;; nth++) {
        harness test;
        snug_status status = harness_create(&test, prepare ? 0 : nth);
        if (!status)
            status = snug_parse_manifest(test.runtime, manifest, folder);
        if (!status && prepare) {
            assert_ok(&test, prepare(test.runtime));
            test.failing_allocation = test.allocations + nth;
        }
        if (!status)
            status = run(test.runtime);
        const bool reached = test.allocations >= test.failing_allocation;
        if (test.runtime)
            assert_fails(&test, status, reached ? SNUG_OUT_OF_MEMORY : SNUG_OK, reached ? "out of memory" : "");
        /* A runtime that was running must go on. */
        if (prepare && reached)
            take_steps(&test, 1);
        harness_close(&test);
        if (!reached) {
            print_message("%lld allocations\n", nth - 1);
            assert_true(nth > 20);
            return;
        }
    }
}

static snug_status step(snug_runtime *runtime)
{
    return snug_step(runtime, NULL, NULL);
}

static void each_failure_in_set_up_ends_in_an_error_and_no_leak(void **state)
{
    (void)state;
    fail_each_allocation(
        json_text("{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 4, 'depth': 1, 'num_classes': 3}, "
                  "'data': {'train': %s}, 'train': {'batch': 4}, 'device': {'threads': 1}}",
                  mlp_data(4)),
        NULL, step);
}

static snug_status swap_and_save(snug_runtime *runtime)
{
    const snug_status status = snug_swap(runtime, "{\"optimizer\": \"sgd\", \"checkpoint\": \"sqrt\"}");
    return status ? status : snug_save_snapshot(runtime, scratch_path("nth.snug"));
}

static void after_each_failure_in_a_swap_or_a_save_training_goes_on(void **state)
{
    (void)state;
    fail_each_allocation(
        json_text("{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 4, 'depth': 1}, " SYNTHETIC
                  ", 'train': {'batch': 2}, 'kernels': 'reference', 'rewrites': [], 'optimizer': {'use': 'sgd', "
                  "'momentum': 0.9}}"),
        step, swap_and_save);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_failure_in_set_up_ends_in_an_error_and_no_leak),
        cmocka_unit_test(after_each_failure_in_a_swap_or_a_save_training_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
