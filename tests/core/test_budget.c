#include "runs.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#define WIDE "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 64, 'width': 512, 'depth': 8}, " SYNTHETIC
#define TALL                                                                                                          \
    "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 64, 'width': 64, 'depth': 12}, 'data': {'train': 'synthetic', " \
    "'eval': 'synthetic'}"

/* Graphs, plans and buffers for files, which no budget counts. */
enum { BOOKKEEPING_BYTES = 3 << 20 };

static void after_the_first_step_of_a_shape_a_step_allocates_nothing(void **state)
{
    (void)state;
    const char *const manifests[] = {
        json_text(MLP ", 'data': {'train': %s}, 'train': {'batch': 4}", mlp_data(10)),
        json_text(GPT ", 'data': {'train': %s}, 'train': {'batch': 4, 'micro_batch': 3}, 'precision': 'fp16'",
                  gpt_data(10)),
        "'model': {'use': 'zoo', 'name': 'lenet'}, " SYNTHETIC ", 'train': {'batch': 4}",
        RESNET ", " SYNTHETIC ", 'train': {'batch': 2}, 'checkpoint': 'sqrt'",
    };
    for (size_t i = 0; i < sizeof manifests / sizeof *manifests; i++) {
        harness test;
        harness_open(&test, "{%s}", manifests[i]);
        take_steps(&test, 3);
        const long long allocations = test.allocations;
        assert_true(allocations > 0);
        take_steps(&test, 7);
        assert_int_equal(test.allocations, allocations);
        harness_close(&test);
    }
}

static double plan_peak(const char *keys, double budget, snug_status wanted)
{
    harness test;
    harness_open(&test, "{%s, 'memory': {'budget': %.0f}}", keys, budget);
    assert_fails(&test, snug_plan(test.runtime), wanted, "");
    assert_true(test.peak_bytes < BOOKKEEPING_BYTES * 3);
    const double peak =
        wanted ? harness_number(&test, "error", 0, "minimum_bytes") : harness_number(&test, "plan", 0, "peak_bytes");
    assert_true(wanted ? peak > budget : peak <= budget);
    harness_close(&test);
    return peak;
}

static void a_refusal_comes_before_anything_large_is_allocated_and_names_a_budget_that_is_met(void **state)
{
    (void)state;
    static const char *const cases[] = {RESNET ", " SYNTHETIC ", 'train': {'batch': 256}",
                                        TALL ", 'train': {'batch': 9000}",
                                        TALL ", 'train': {'batch': 9000, 'micro_batch': 4000}, 'checkpoint': 'sqrt'"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const double least = plan_peak(cases[i], 1000, SNUG_OVER_BUDGET), most = plan_peak(cases[i], 1e12, SNUG_OK);
        plan_peak(cases[i], least, SNUG_OK);
        plan_peak(cases[i], plan_peak(cases[i], (least + most) / 2, SNUG_OK), SNUG_OK);
    }
}

static void a_peak_near_the_minimum_is_itself_a_budget_that_is_met(void **state)
{
    (void)state;
    for (int width = 32; width <= 96; width += 32) {
        const char *keys = json_text(
            "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': %d, 'depth': 3, 'num_classes': 3}, " SYNTHETIC
            ", 'optimizer': 'sgd', 'train': {'batch': 6, 'micro_batch': 4}, 'device': {'threads': 1}",
            width);
        const double least = plan_peak(keys, 1000, SNUG_OVER_BUDGET);
        for (int room = 0; room <= 128; room += 64)
            plan_peak(keys, plan_peak(keys, least + room, SNUG_OK), SNUG_OK);
    }
}

static void training_evaluating_saving_resuming_and_swapping_fit_in_the_budget(void **state)
{
    (void)state;
    harness test;
    harness_open(&test,
                 "{" TALL
                 ", 'train': {'batch': 16000, 'steps': 2}, 'memory': {'budget': '30MiB'}, 'output': {'dir': 'fits'}}");
    assert_ok(&test, snug_train(test.runtime));
    assert_true(harness_number(&test, "plan", 0, "unconstrained_bytes") > 50 << 20);
    assert_ok(&test, snug_resume(test.runtime));
    assert_ok(&test, snug_swap(test.runtime, json_text("{'checkpoint': 'recursive', 'optimizer': 'sgd'}")));
    take_steps(&test, 1);
    assert_ok(&test, snug_load_weights(test.runtime, scratch_path("fits/weights.safetensors")));
    assert_in_range(test.peak_bytes, 20 << 20, (30 << 20) + BOOKKEEPING_BYTES);
    harness_close(&test);
}

static void a_batch_is_split_only_when_nothing_else_meets_the_budget_and_only_rounding_changes(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" TALL ", 'train': {'batch': 4000}, 'memory': {'budget': '60%%'}}");
    assert_ok(&test, snug_plan(test.runtime));
    assert_int_equal(harness_number(&test, "plan", 0, "micro_batch"), 4000);
    assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': '20%%'}}")));
    const double micro = harness_number(&test, "swap", 0, "micro_batch");
    assert_true(micro < 4000);
    assert_contains(test.events, "runs as micro-batches");
    assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': null}}")));
    assert_near(harness_number(&test, "swap", 1, "micro_batch"), micro, 0);
    harness_close(&test);

    harness_open(&test, "{" RESNET ", " SYNTHETIC ", 'train': {'batch': 64}, 'memory': {'budget': '15%%'}}");
    assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "not split, because the model has batch norm");
    assert_ok(&test, snug_set(test.runtime, "train.freeze_batch_norm", "true"));
    assert_ok(&test, snug_plan(test.runtime));
    harness_close(&test);
}

static weights train_wide(harness *test, const char *memory)
{
    harness_open(test, "{" WIDE ", 'train': {'batch': 8, 'micro_batch': 8}, 'memory': %s}", memory);
    take_steps(test, 3);
    return read_weights(test);
}

static void early_updates_and_offloaded_optimizer_state_save_memory_and_change_no_bit(void **state)
{
    (void)state;
    static const char *const levers[] = {"{'early_update': true}", "{'offload_dir': '.', 'budget': '75%'}",
                                         "{'early_update': true, 'offload_dir': '.', 'budget': '55%'}"};
    for (size_t i = 0; i < sizeof levers / sizeof *levers; i++) {
        harness plain, test;
        assert_same_bits(train_wide(&plain, "{}"), train_wide(&test, levers[i]));
        assert_true(test.peak_bytes < 0.9 * (double)plain.peak_bytes);

        /* The state comes back from the store, and goes through a snapshot. */
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("offloaded.snug")));
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("offloaded.snug")));
        take_steps(&test, 1);
        assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': null}")));
        take_steps(&test, 1);
        assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': %s}", levers[i])));
        take_steps(&test, 1);
        take_steps(&plain, 3);
        assert_same_bits(read_weights(&plain), read_weights(&test));
        harness_close(&plain);
        harness_close(&test);
    }
}

static void after_a_failed_early_update_the_error_says_so_and_nothing_is_saved(void **state)
{
    (void)state;
    harness test;
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {1, 6}}, (float[6]){INFINITY}},
                                 {"labels", {SNUG_I64, 1, {1}}, (int64_t[]){0}}};
    harness_open(&test, "{" MLP ", 'memory': {'early_update': true}}");
    assert_fails(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, NULL), SNUG_NOT_FINITE,
                 "With memory.early_update");
    assert_fails(&test, snug_save_weights(test.runtime, scratch_path("torn.safetensors")), SNUG_FAILED, "is not saved");
    harness_close(&test);
}

static void a_full_disk_while_offloading_is_an_error(void **state)
{
    (void)state;
    harness test;
    struct rlimit before;
    harness_open(&test, "{" WIDE ", 'train': {'batch': 8}, 'memory': {'offload_dir': '.', 'budget': '75%%'}}");
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, before.rlim_max});
    const snug_status status = snug_step(test.runtime, NULL, NULL);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_fails(&test, status, SNUG_IO_ERROR, "offload");
    take_steps(&test, 1);
    harness_close(&test);
}

static snug_status ignore_prediction(void *user, const snug_prediction *prediction)
{
    (void)user, (void)prediction;
    return SNUG_OK;
}

static void other_calls_leave_training_the_room_that_it_had(void **state)
{
    (void)state;
    static int64_t ids[4 * 12];
    snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {2, 3}}, ids}, {"labels", {SNUG_I64, 2, {2, 3}}, ids}};
    const snug_batch batch = {arrays, 2};
    harness test;
    harness_open(&test, "{" GPT ", 'train': {'micro_batch': 2}, 'checkpoint': 'none', 'memory': {'budget': '100%%'}}");
    for (int round = 0; round < 3; round++) {
        arrays[0].type = arrays[1].type = (snug_type){SNUG_I64, 2, {2, 3}};
        assert_ok(&test, snug_step(test.runtime, &batch, NULL));
        arrays[0].type = arrays[1].type = (snug_type){SNUG_I64, 2, {4, 12}};
        assert_fails(&test, (round ? snug_step : snug_evaluate)(test.runtime, &batch, NULL),
                     round ? SNUG_OVER_BUDGET : SNUG_OK, "");
    }
    harness_close(&test);

    const char *data = mlp_data(10);
    harness_open(&test,
                 "{" MLP ", 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 4, 'micro_batch': 4}, "
                 "'checkpoint': 'none'}",
                 data, data);
    take_steps(&test, 1);
    const double peak = harness_number(&test, "plan", 0, "peak_bytes");
    assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': %.0f}}", peak)));
    assert_ok(&test, snug_predict_data(test.runtime, ignore_prediction, NULL));
    take_steps(&test, 1);
    harness_close(&test);
}

/* An argument is a pattern of the tests to run. */
static void evaluation_alone_keeps_a_budget_in_percent_of_trainings_peak(void **state)
{
    (void)state;
    const char *const sources[] = {"'synthetic'", "{'use': 'arrays', 'path': 'gone.npz'}"};
    harness test;
    double budget = 0;
    for (int i = 0; i < 3; i++) {
        harness_open(
            &test,
            "{" GPT
            ", 'data': {'train': %s, 'eval': 'synthetic'}, 'train': {'batch': 512}, 'memory': {'budget': '10%%'}%s}",
            sources[i / 2], i ? ", 'weights': 'share.safetensors'" : "");
        if (i == 0) {
            assert_ok(&test, snug_plan(test.runtime));
            budget = harness_number(&test, "plan", -1, "budget_bytes");
            assert_ok(&test, snug_save_weights(test.runtime, scratch_path("share.safetensors")));
            harness_close(&test);
            continue;
        }
        assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL));
        assert_ok(&test, snug_describe(test.runtime, "timeline"));
        double arena = 0;
        for (int k = 0; k < harness_count(&test, "tensor"); k++)
            arena =
                fmax(arena, harness_number(&test, "tensor", k, "offset") + harness_number(&test, "tensor", k, "bytes"));
        assert_true(arena > budget / 4 && arena < budget);
        harness_close(&test);
    }
}

int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_the_first_step_of_a_shape_a_step_allocates_nothing),
        cmocka_unit_test(a_refusal_comes_before_anything_large_is_allocated_and_names_a_budget_that_is_met),
        cmocka_unit_test(training_evaluating_saving_resuming_and_swapping_fit_in_the_budget),
        cmocka_unit_test(a_batch_is_split_only_when_nothing_else_meets_the_budget_and_only_rounding_changes),
        cmocka_unit_test(early_updates_and_offloaded_optimizer_state_save_memory_and_change_no_bit),
        cmocka_unit_test(after_a_failed_early_update_the_error_says_so_and_nothing_is_saved),
        cmocka_unit_test(a_peak_near_the_minimum_is_itself_a_budget_that_is_met),
        cmocka_unit_test(a_full_disk_while_offloading_is_an_error),
        cmocka_unit_test(other_calls_leave_training_the_room_that_it_had),
        cmocka_unit_test(evaluation_alone_keeps_a_budget_in_percent_of_trainings_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
