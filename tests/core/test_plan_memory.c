/* What the budget does about plans, unusual batches and refusals. The harness counts all host memory. */
#include "runs.h"

#include <stdlib.h>

#define CHAIN                                                                                                    \
    "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 8, 'width': 8, 'num_classes': 2, 'depth': %d}, 'device': " \
    "{'threads': 1}"
#define MIB (1LL << 20)

static long long refused_minimum(harness *test)
{
    assert_fails(test, snug_plan(test->runtime), SNUG_OVER_BUDGET, "cannot be met");
    return (long long)harness_number(test, "error", -1, "minimum_bytes");
}

static void the_plans_of_a_deep_model_count_in_the_budget(void **state)
{
    (void)state;
    const char *const manifest = "{" CHAIN ", " SYNTHETIC ", 'train': {'batch': 1}, 'memory': {'budget': %lld}}";
    harness test;
    harness_open(&test, "{" CHAIN ", " SYNTHETIC ", 'train': {'batch': 1}}", 2000);
    assert_ok(&test, snug_plan(test.runtime));
    const long long peak = (long long)harness_number(&test, "plan", 0, "peak_bytes");
    assert_true(harness_number(&test, "plan", 0, "plan_bytes") > 20 * MIB);
    harness_close(&test);

    harness_open(&test, manifest, 2000, peak);
    take_steps(&test, 1);
    assert_ok(&test, snug_swap(test.runtime, json_text("{'optimizer': {'lr': 0.5}}")));
    take_steps(&test, 1);
    assert_in_range(test.peak_bytes, peak / 2, peak + 32 * MIB);
    harness_close(&test);

    harness_open(&test, manifest, 20000, 64 * MIB);
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_OVER_BUDGET, "graph alone is too large");
    assert_in_range(test.peak_bytes, 0, (64 + 40) * MIB);
    harness_close(&test);
}

static void the_least_budget_also_serves_swaps_and_a_resume(void **state)
{
    (void)state;
    harness test;
    harness_open(&test,
                 "{" CHAIN ", " SYNTHETIC ", 'train': {'batch': 2, 'steps': 2}, 'memory': {'budget': 1}, 'swaps': ["
                 "{'after_step': 1, 'optimizer': {'lr': 0.5}}, {'after_step': 9, 'optimizer': {'lr': 0.1}}]}",
                 2500);
    const long long least = refused_minimum(&test);
    assert_ok(&test, snug_set(test.runtime, "memory.budget", json_text("%lld", least)));
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_number(&test, "swap", 0, "micro_batch"), 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("deep.snug")));
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("deep.snug")));
    take_steps(&test, 1);
    assert_in_range(test.peak_bytes, 0, least + 40 * MIB);
    harness_close(&test);
}

static snug_status step_on(harness *test, int64_t samples, snug_result *result)
{
    static float x[4096 * 8];
    static int32_t labels[4096];
    for (uint64_t i = 0, random = 1; i < 4096 * 8; i++) {
        x[i] = test_random_float(&random);
        labels[i / 8] = x[i] > 0;
    }
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {samples, 8}}, x}, {"labels", {SNUG_I32, 1, {samples}}, labels}};
    return snug_step(test->runtime, &(snug_batch){arrays, 2}, result);
}

static void plans_for_many_shapes_are_evicted_to_keep_the_budget(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" CHAIN ", 'memory': {'budget': '4MiB'}}", 200);
    for (int64_t samples = 40; samples > 0; samples--)
        assert_ok(&test, step_on(&test, samples, NULL));
    assert_in_range(test.peak_bytes, 0, (4 + 28) * MIB);
    harness_close(&test);
}

static void a_batch_that_is_larger_than_the_first_is_split(void **state)
{
    (void)state;
    static const int64_t sizes[] = {32, 4096, 32, 1000, 4096};
    weights trained[2];
    for (int tight = 0; tight < 2; tight++) {
        harness test;
        harness_open(&test,
                     "{" CHAIN
                     ", 'optimizer': {'use': 'sgd', 'lr': 0.1, 'lr_reference_batch': 64}, 'memory': {'budget': %d}}",
                     4, tight ? 300000 : 1 << 30);
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            assert_ok(&test, step_on(&test, sizes[i], NULL));
            assert_near(harness_number(&test, "step", -1, "lr"), 0.05, 1e-12);
        }
        assert_int_equal(strstr(test.events, "runs as micro-batches") != NULL, tight);
        trained[tight] = read_weights(&test);
        harness_close(&test);
    }
    assert_true(largest_difference(trained[0], trained[1]) < 1e-5);
}

static void a_refusal_names_a_budget_for_each_lever_and_each_is_met(void **state)
{
    (void)state;
    static const char *const wide =
        "'model': {'use': 'zoo', 'name': 'mlp', 'width': 256, 'depth': 8}, 'train': {'batch': 1}";
    static const char *const tall = RESNET ", 'train': {'batch': 16}, 'checkpoint': 'none'";
    const char *const levers[][4] = {{wide, "with a memory.offload_dir", "memory.offload_dir", scratch_path(".")},
                                     {wide, "with memory.early_update", "memory.early_update", "true"},
                                     {tall, "with checkpoint auto", "checkpoint", "auto"},
                                     {tall, "with train.micro_batch 1", "train.micro_batch", "1"}};
    for (size_t i = 0; i < sizeof levers / sizeof *levers; i++) {
        harness test;
        harness_open(&test, "{%s, " SYNTHETIC ", 'memory': {'budget': 1}}", levers[i][0]);
        const long long without = refused_minimum(&test);
        const char *message = snug_error_message(test.runtime), *figure = strstr(message, levers[i][1]);
        assert_contains(message, levers[i][1]);
        assert_contains(message, "with all of these");
        while (strncmp(figure - 3, "is ", 3) != 0 && strncmp(figure - 2, ", ", 2) != 0)
            figure--;
        const long long with = strtoll(figure, NULL, 10);
        assert_in_range(with, 1, without - 1);
        assert_int_equal(harness_count(&test, "log"), 0);
        assert_ok(&test, snug_set(test.runtime, levers[i][2], levers[i][3]));
        assert_int_equal(refused_minimum(&test), with);
        assert_null(strstr(snug_error_message(test.runtime), levers[i][1]));
        assert_ok(&test, snug_set(test.runtime, "memory.budget", json_text("%lld", with)));
        take_steps(&test, 1);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plans_of_a_deep_model_count_in_the_budget),
        cmocka_unit_test(the_least_budget_also_serves_swaps_and_a_resume),
        cmocka_unit_test(plans_for_many_shapes_are_evicted_to_keep_the_budget),
        cmocka_unit_test(a_batch_that_is_larger_than_the_first_is_split),
        cmocka_unit_test(a_refusal_names_a_budget_for_each_lever_and_each_is_met),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
