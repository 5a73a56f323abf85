/* Training every weight in less memory than the weights take: offloaded weights and gradients, and the second
 * backward pass that lets clipped gradients update early. */
#include "runs.h"

#include <math.h>

/* Its 1.7 MB of weights outweigh its activations. */
#define HEAVY \
    "'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 8, 'width': 64, 'heads': 2, 'vocabulary': 400, 'seq': 4}"
#define OFFLOAD "'offload_dir': '.', "

static void open_job(harness *test, const char *keys, const char *memory)
{
    harness_open(test,
                 "{" HEAVY ", 'data': {'train': 'synthetic', 'eval': 'synthetic'}, "
                 "'device': {'threads': 1}, 'checkpoint': {'use': 'auto', 'effort': 0.002}, %s, 'memory': {%s}}",
                 keys, memory);
}

static double planned(harness *test, const char *field)
{
    assert_ok(test, snug_plan(test->runtime));
    return harness_number(test, "plan", -1, field);
}

static weights finish(harness *test, int steps)
{
    take_steps(test, steps);
    const weights trained = read_weights(test);
    harness_close(test);
    return trained;
}

/* Leaves `tight` open, at the least budget that the levers allow. */
static void open_at_least(harness *tight, const char *keys, const char *levers)
{
    open_job(tight, keys, json_text("%s'budget': 1", levers));
    assert_fails(tight, snug_plan(tight->runtime), SNUG_OVER_BUDGET, "cannot be met");
    const double least = harness_number(tight, "error", -1, "minimum_bytes");
    harness_close(tight);
    open_job(tight, keys, json_text("%s'budget': %.0f", levers, least));
}

static void offloading_weights_and_gradients_changes_no_bit(void **state)
{
    (void)state;
    static const char *const jobs[] = {
        "'optimizer': 'adamw', 'train': {'batch': 2, 'micro_batch': 2, 'clip_norm': 0.1}",
        "'optimizer': 'adamw', 'train': {'batch': 3, 'micro_batch': 2, 'clip_norm': 0.1}",
        "'optimizer': 'muon', 'train': {'batch': 1}, 'precision': 'bf16'",
        "'optimizer': 'adafactor', 'train': {'batch': 1}, 'precision': 'fp16', 'freeze': ['*.3.*']",
        "'optimizer': 'sgd', 'train': {'batch': 1}, 'parallel': {'tensor': 2}"};
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        harness plain, tight;
        open_job(&plain, jobs[i], "");
        open_at_least(&tight, jobs[i], OFFLOAD);
        assert_true(planned(&tight, "peak_bytes") < planned(&plain, "weight_bytes"));
        assert_true(planned(&tight, "fetched_weight_bytes") > 0.9 * planned(&plain, "weight_bytes"));
        assert_true(planned(&tight, "written_bytes") > planned(&tight, "fetched_weight_bytes"));
        assert_same_bits(finish(&plain, 3), finish(&tight, 3));
    }
}

static void any_budget_between_the_least_and_the_plain_peak_is_met_with_the_same_bits(void **state)
{
    (void)state;
    const char *keys = "'optimizer': 'adamw', 'train': {'batch': 1}";
    for (int percent = 21; percent < 100; percent += 14) {
        harness plain, tight;
        open_job(&plain, keys, "");
        open_job(&tight, keys,
                 json_text(OFFLOAD "'early_update': %s, 'budget': '%d%%'", percent % 3 ? "false" : "true", percent));
        assert_true(planned(&tight, "peak_bytes") <= planned(&tight, "budget_bytes"));
        assert_same_bits(finish(&plain, 2), finish(&tight, 2));
    }
}

static void offloaded_weights_are_saved_resumed_evaluated_and_swapped_without_being_held(void **state)
{
    (void)state;
    const char *keys = "'optimizer': 'adamw', 'train': {'batch': 1}", *path = scratch_path("offloaded.snug");
    const char *memory = OFFLOAD "'budget': 1250000";
    harness plain, tight;
    snug_result wanted = {.size = sizeof wanted}, got = wanted;
    open_job(&plain, keys, "");
    take_steps(&plain, 2);
    assert_ok(&plain, snug_evaluate(plain.runtime, NULL, &wanted));
    open_job(&tight, keys, memory);
    take_steps(&tight, 2);
    assert_ok(&tight, snug_save_snapshot(tight.runtime, path));
    assert_true((double)(plain.live_bytes - tight.live_bytes) > 0.8 * (planned(&plain, "peak_bytes") - 1250000));
    harness_close(&tight);

    /* With no plan for training, the weights still do not all come in. */
    open_job(&tight, keys, memory);
    assert_ok(&tight, snug_load_weights(tight.runtime, path));
    assert_ok(&tight, snug_evaluate(tight.runtime, NULL, &got));
    assert_true(got.loss == wanted.loss);
    const long long evaluating = tight.live_bytes;
    assert_ok(&tight, snug_swap(tight.runtime, "{\"memory\": {\"budget\": null}}"));
    assert_ok(&tight, snug_evaluate(tight.runtime, NULL, &got));
    assert_true(got.loss == wanted.loss && tight.live_bytes > evaluating + 500000);
    harness_close(&tight);

    open_job(&tight, keys, memory);
    assert_ok(&tight, snug_load_snapshot(tight.runtime, path));
    take_steps(&tight, 1);
    assert_ok(&tight, snug_swap(tight.runtime, "{\"memory\": {\"budget\": null}}"));
    take_steps(&tight, 1);
    assert_ok(&tight, snug_swap(tight.runtime, "{\"memory\": {\"budget\": 1500000}}"));
    take_steps(&tight, 1);
    const long long allocations = tight.allocations;
    take_steps(&tight, 1);
    assert_int_equal(tight.allocations, allocations);
    assert_same_bits(finish(&plain, 4), finish(&tight, 0));
}

/* The store has been opened by then, with no room for sums over micro-batches. */
static void a_larger_batch_may_be_split_after_steps_that_were_not(void **state)
{
    (void)state;
    int64_t ids[3][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}};
    const snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {3, 4}}, ids}, {"labels", {SNUG_I64, 2, {3, 4}}, ids}};
    weights trained[2];
    for (int tight = 0; tight < 2; tight++) {
        harness test;
        open_job(&test, "'optimizer': 'adamw', 'train': {'batch': 1, 'micro_batch': 1}",
                 tight ? OFFLOAD "'budget': 1500000" : "");
        take_steps(&test, 1);
        assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, NULL));
        trained[tight] = finish(&test, 1);
    }
    assert_same_bits(trained[0], trained[1]);
}

static void clipping_and_loss_scaling_update_early_by_a_second_backward_pass_where_the_budget_needs_it(void **state)
{
    (void)state;
    static const char *const jobs[] = {
        "'optimizer': 'adamw', 'train': {'batch': 1, 'clip_norm': 0.1}",
        "'optimizer': 'sgd', 'train': {'batch': 1}, 'precision': 'fp16', 'scaler': {'init_scale': 1e6, "
        "'backoff_factor': 0.01}",
        "'optimizer': 'sgd', 'train': {'batch': 1, 'clip_norm': 0.1}, 'precision': 'int16'"};
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        harness plain, tight;
        open_job(&plain, jobs[i], "'early_update': true");
        assert_near(planned(&plain, "backward_passes"), 1, 0);
        open_at_least(&tight, jobs[i], "'early_update': true, ");
        assert_near(planned(&tight, "backward_passes"), 2, 0);
        assert_true(planned(&tight, "arena_bytes") < planned(&plain, "arena_bytes") / 3);
        take_steps(&tight, 3);
        assert_near(harness_number(&tight, "step", 0, "skipped"), i == 1, 0);
        assert_same_bits(finish(&plain, 3), finish(&tight, 0));
    }
}

static void a_second_backward_pass_keeps_running_statistics_and_spoils_nothing_when_it_fails(void **state)
{
    (void)state;
    static float x[1][3][32][32];
    int64_t label = 1;
    const snug_array arrays[] = {{"x", {SNUG_F32, 4, {1, 3, 32, 32}}, x}, {"labels", {SNUG_I64, 1, {1}}, &label}};
    harness runs[2];
    for (int tight = 0; tight < 2; tight++) {
        harness *test = &runs[tight];
        harness_open(test,
                     "{'model': {'use': 'zoo', 'name': 'resnet18'}, " SYNTHETIC ", 'optimizer': 'sgd', "
                     "'checkpoint': 'none', 'train': {'batch': 1, 'clip_norm': 0.1}, 'memory': {'early_update': true, "
                     "'budget': '%d%%'}}",
                     tight ? 80 : 100);
        assert_near(planned(test, "backward_passes"), 1 + tight, 0);
        take_steps(test, 1);
        x[0][0][0][0] = INFINITY;
        assert_fails(test, snug_step(test->runtime, &(snug_batch){arrays, 2}, NULL), SNUG_NOT_FINITE, "holds inf");
    }
    assert_same_bits(finish(&runs[0], 1), finish(&runs[1], 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(offloading_weights_and_gradients_changes_no_bit),
        cmocka_unit_test(any_budget_between_the_least_and_the_plain_peak_is_met_with_the_same_bits),
        cmocka_unit_test(offloaded_weights_are_saved_resumed_evaluated_and_swapped_without_being_held),
        cmocka_unit_test(a_larger_batch_may_be_split_after_steps_that_were_not),
        cmocka_unit_test(clipping_and_loss_scaling_update_early_by_a_second_backward_pass_where_the_budget_needs_it),
        cmocka_unit_test(a_second_backward_pass_keeps_running_statistics_and_spoils_nothing_when_it_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
