#include "runs.h"
#include "tests/support/heap.h"

#include <stdlib.h>

#define SWAP(test, ...) snug_swap((test)->runtime, json_text(__VA_ARGS__))

static void swapping_strategy_and_budget_at_every_step_changes_no_bit(void **state)
{
    (void)state;
    static const char *const models[] = {GPT ", 'precision': 'fp16', 'train': {'batch': 24, 'micro_batch': 16}",
                                         RESNET ", 'train': {'batch': 4}"};
    static const char *const swaps[][2] = {{"sqrt", "null"},   {"auto", "'93%'"},  {"recursive", "null"},
                                           {"none", "'200%'"}, {"memory", "null"}, {"speed", "null"},
                                           {"genetic", "null"}};
    for (int model = 0; model < 2; model++) {
        harness plain, test;
        harness_open(&plain, "{%s, " SYNTHETIC "}", models[model]);
        harness_open(&test, "{%s, " SYNTHETIC "}", models[model]);
        for (int step = 0; step < 7; step++) {
            assert_ok(&test,
                      SWAP(&test, "{'checkpoint': '%s', 'memory': {'budget': %s}}", swaps[step][0], swaps[step][1]));
            take_steps(&test, 1);
            take_steps(&plain, 1);
            assert_near(harness_number(&test, "step", step, "loss"), harness_number(&plain, "step", step, "loss"), 0);
        }
        assert_true(harness_number(&test, "swap", 2, "peak_bytes") < harness_number(&test, "swap", 3, "peak_bytes"));
        assert_same_bits(read_weights(&plain), read_weights(&test));
        harness_close(&plain);
        harness_close(&test);
    }
}

static void whatever_fails_the_old_configuration_keeps_running(void **state)
{
    (void)state;
    harness plain, test;
    harness_open(&plain, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    take_steps(&test, 2);
    assert_fails(&test, SWAP(&test, "{'optimizer': {'lr': 9}, 'checkpoint': 'sqrtt'}"), SNUG_BAD_INPUT,
                 "did you mean \"sqrt\"");
    assert_fails(&test, SWAP(&test, "{'optimizer': 'sgd', 'memory': {'budget': 100}}"), SNUG_OVER_BUDGET,
                 "cannot be met");
    assert_fails(&test, SWAP(&test, "{'train': {'batch': 2}}"), SNUG_BAD_INPUT, "train: unknown key");
    assert_fails(&test, SWAP(&test, "{'plugins': ['/nowhere.so']}"), SNUG_BAD_INPUT, "/nowhere.so");
    assert_fails(&test, SWAP(&test, "{'plugins': [1]}"), SNUG_BAD_INPUT, "a list of paths");
    assert_fails(&test, SWAP(&test, "{"), SNUG_BAD_INPUT, "not valid JSON");
    take_steps(&test, 2);
    take_steps(&plain, 4);
    assert_same_bits(read_weights(&plain), read_weights(&test));
    harness_close(&plain);
    harness_close(&test);
}

static void state_carries_over_by_name_type_and_shape(void **state)
{
    (void)state;
    harness plain, test;
    harness_open(&plain, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'optimizer': 'adam'}");
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'optimizer': 'adam', 'scaler': {'use': "
                        "'dynamic', 'init_scale': 8, 'growth_interval': 1}}");
    take_steps(&test, 2);
    assert_ok(&test, SWAP(&test, "{'optimizer': {'use': 'adamw', 'weight_decay': 0}, 'scaler': 'static'}"));
    take_steps(&test, 2);
    take_steps(&plain, 4);
    assert_near(harness_number(&test, "step", -1, "loss_scale"), 32, 0);
    assert_same_bits(read_weights(&plain), read_weights(&test));

    /* No stale 16-bit copy survives: at a rate of 0, a step in another precision and back changes nothing. */
    assert_ok(&test, SWAP(&test, "{'optimizer': {'use': 'sgd', 'lr': 0}, 'precision': 'bf16'}"));
    take_steps(&test, 1);
    assert_same_bits(read_weights(&plain), read_weights(&test));
    take_steps(&plain, 1);
    const double in_bf16 = harness_number(&test, "step", -1, "loss"),
                 in_fp32 = harness_number(&plain, "step", -1, "loss");
    assert_true(in_bf16 != in_fp32);
    assert_near(in_bf16, in_fp32, 0.02);
    harness_close(&plain);
    harness_close(&test);
}

static void the_manifests_swaps_are_checked_before_the_first_step(void **state)
{
    (void)state;
    harness test;
    harness_open(
        &test,
        "{" MLP ", " SYNTHETIC
        ", 'train': {'batch': 4, 'steps': 9}, 'swaps': [{'after_step': 2}, {'after_step': 5, 'scaler': 'statik'}]}");
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT,
                 "swaps[1]: scaler (in swaps[1]): no scaler plugin \"statik\"");
    assert_int_equal(harness_count(&test, "step"), 0);
    harness_close(&test);
    harness_open(&test, "{" MLP ", " SYNTHETIC
                        ", 'train': {'batch': 4, 'steps': 9}, 'swaps': [{'after_step': 5, 'memory': {'budget': 10}}]}");
    assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "swaps[0]");
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_OVER_BUDGET, "swaps[0]");
    harness_close(&test);

    /* A split is announced when it begins. */
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4096}, 'checkpoint': 'none', "
                        "'swaps': [{'after_step': 1, 'memory': {'budget': '70%%'}}]}");
    for (int step = 0; step < 2; step++) {
        take_steps(&test, 1);
        assert_int_equal(strstr(test.events, "runs as micro-batches") != NULL, step);
    }
    harness_close(&test);
}

static void a_swap_may_load_a_plugin_that_did_not_exist_when_the_run_began(void **state)
{
    (void)state;
    const char *manifest = "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4, 'steps': 4}, 'swaps': [{'after_step': 2, "
                           "'plugins': ['late.so'], 'checkpoint': 'late_b'}]}";
    harness test;
    harness_open(&test, "%s", manifest);
    assert_ok(&test, snug_train(test.runtime));
    assert_contains(test.events, "the swap after step 2 failed, and training goes on");
    assert_int_equal(harness_count(&test, "step"), 4);
    harness_close(&test);

    harness_open(&test, "%s", manifest);
    take_steps(&test, 2);
    size_t bytes;
    char *code = read_whole_file(FIXTURE_DIR "/late_b.so", &bytes);
    scratch_write("late.so", code, bytes);
    free(code);
    take_steps(&test, 1);
    assert_int_equal(harness_number(&test, "swap", 0, "after_step"), 2);
    harness_close(&test);
}

static void a_late_swap_that_would_change_results_ends_the_run_if_it_fails(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4, 'steps': 4}, 'output': {'dir': 'late'}, "
                        "'swaps': [{'after_step': 2, 'plugins': ['never.so'], 'optimizer': 'sgd'}]}");
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "the swap after step 2: ");
    assert_int_equal(harness_count(&test, "step"), 2);
    assert_int_equal(harness_number(&test, "snapshot", -1, "step"), 2);
    harness_close(&test);
}

static void a_runtime_that_only_predicts_refuses_a_budget_that_it_cannot_meet(void **state)
{
    (void)state;
    float before[2][3], after[2][3];
    const snug_batch batch = {&(snug_array){"x", {SNUG_F32, 2, {2, 6}}, (float[12]){1, 2, 3}}, 1};
    for (int predicted = 0; predicted < 2; predicted++) {
        harness test;
        harness_open(&test, "{" MLP "}");
        assert_ok(&test, predicted
                             ? snug_predict(test.runtime, &batch, &(snug_array){NULL, {SNUG_F32, 2, {2, 3}}, after}, 1)
                             : snug_list_weight(test.runtime, 0, &(snug_array){0}));
        assert_fails(&test, SWAP(&test, "{'memory': {'budget': 1000}}"), SNUG_OVER_BUDGET, "cannot be met");
        const double least = harness_number(&test, "error", -1, "minimum_bytes");
        assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){NULL, {SNUG_F32, 2, {2, 3}}, before}, 1));
        assert_ok(&test, SWAP(&test, "{'memory': {'budget': %.0f}}", least));
        assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){NULL, {SNUG_F32, 2, {2, 3}}, after}, 1));
        for (int i = 0; i < 6; i++)
            assert_near(after[i / 3][i % 3], before[i / 3][i % 3], 1e-6);
        harness_close(&test);
    }
}

static void a_thousand_swaps_leak_nothing(void **state)
{
    (void)state;
    const char *const swaps[] = {
        json_text("{'checkpoint': 'sqrt', 'optimizer': 'adam', 'precision': 'bf16', 'plugins': '" FIXTURE_DIR
                  "/late_a.so'}"),
        json_text("{'checkpoint': 'late_a', 'optimizer': 'sgd', 'precision': 'fp32', 'memory': {'budget': '1MiB'}}")};
    harness test;
    harness_open(&test, "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 4, 'width': 4, 'depth': 1}, " SYNTHETIC
                        ", 'train': {'batch': 2}}");
    long long live = 0;
    size_t heap = 0;
    for (int round = 0; round < 1000; round++) {
        assert_ok(&test, snug_swap(test.runtime, swaps[round % 2]));
        take_steps(&test, 1);
        test.events_length = 0;
        if (round == 101) {
            live = test.live_bytes;
            heap = heap_bytes_in_use();
        }
    }
    assert_int_equal(test.live_bytes, live);
    assert_in_range(heap_bytes_in_use(), 0, heap + 4096); /* live blocks are rounded as their places allow */
    harness_close(&test);
}

static void an_early_swap_is_not_forgotten(void **state)
{
    (void)state;
    const char *manifest = "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4, 'steps': 1}, 'output': {'dir': 'early'}}";
    harness test;
    harness_open(&test, "%s", manifest);
    assert_ok(&test, snug_train(test.runtime));
    harness_close(&test);
    harness_open(&test, "%s", manifest);
    assert_ok(&test, SWAP(&test, "{'optimizer': {'lr': 0.25}}"));
    assert_fails(&test, snug_set(test.runtime, "train.seed", "1"), SNUG_BAD_INPUT, "only through snug_swap");
    assert_ok(&test, snug_load_weights(test.runtime, NULL));
    take_steps(&test, 1);
    assert_near(harness_number(&test, "step", 0, "lr"), 0.25, 0);
    harness_close(&test);
}

static void another_plugin_does_not_get_the_options_of_a_default_one(void **state)
{
    (void)state;
    harness test;
    harness_open(&test,
                 "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'precision': 'fp16', 'scaler': {'init_scale': 8}, "
                 "'optimizer': {'lr': 0.5, 'eps': 1e-6}, 'swaps': [{'after_step': 1, 'scaler': 'static', "
                 "'optimizer': 'adamw'}, {'after_step': 2, 'optimizer': 'sgd'}]}");
    take_steps(&test, 3);
    assert_near(harness_number(&test, "step", 1, "lr"), 0.5, 0);
    assert_near(harness_number(&test, "step", 2, "lr"), 0.001, 0);
    assert_near(harness_number(&test, "step", 2, "loss_scale"), 8, 0);
    harness_close(&test);
}

int main(int count, char **arguments)
{
    (void)count;
    heap_start_without_cache(arguments);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(swapping_strategy_and_budget_at_every_step_changes_no_bit),
        cmocka_unit_test(whatever_fails_the_old_configuration_keeps_running),
        cmocka_unit_test(state_carries_over_by_name_type_and_shape),
        cmocka_unit_test(the_manifests_swaps_are_checked_before_the_first_step),
        cmocka_unit_test(a_swap_may_load_a_plugin_that_did_not_exist_when_the_run_began),
        cmocka_unit_test(a_late_swap_that_would_change_results_ends_the_run_if_it_fails),
        cmocka_unit_test(a_runtime_that_only_predicts_refuses_a_budget_that_it_cannot_meet),
        cmocka_unit_test(a_thousand_swaps_leak_nothing),
        cmocka_unit_test(an_early_swap_is_not_forgotten),
        cmocka_unit_test(another_plugin_does_not_get_the_options_of_a_default_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
