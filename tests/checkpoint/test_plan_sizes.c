/* What the strategies save on zoo models, by planning alone. */
#include "support/harness.h"

#define SGD "'optimizer': {'use': 'sgd', 'lr': 0.01, 'momentum': 0.9}"

static void open_zoo(harness *test, const char *model, int batch, const char *policy)
{
    harness_open(test,
                 "{'model': {'use': 'zoo', %s}, 'data': {'train': 'synthetic'}, 'device': {'use': 'cpu', 'threads': 2},"
                 "'train': {'batch': %d, 'micro_batch': %d}, " SGD ", %s}",
                 model, batch, batch, policy);
}

static double activation_bytes(const char *strategy, int depth)
{
    harness test;
    open_zoo(&test, json_text("'name': 'mlp', 'width': 32, 'inputs': 32, 'depth': %d", depth), 512,
             json_text("'checkpoint': '%s'", strategy));
    assert_ok(&test, snug_plan(test.runtime));
    const double bytes = harness_number(&test, "plan", 0, "activation_bytes");
    harness_close(&test);
    return bytes;
}

static void activations_grow_slowly_with_depth(void **state)
{
    (void)state;
    assert_true(activation_bytes("none", 1024) > 15 * activation_bytes("none", 64));
    assert_true(activation_bytes("sqrt", 1024) <= 5 * activation_bytes("sqrt", 64));
    assert_true(activation_bytes("recursive", 1024) <= 2 * activation_bytes("recursive", 64));
}

static double plan_lstm(int steps, const char *policy, const char *field)
{
    harness test;
    open_zoo(&test, json_text("'name': 'lstm', 'inputs': 1, 'width': 32, 'seq': %d", steps), 4, policy);
    assert_ok(&test, snug_plan(test.runtime));
    const double figure = !field ? (double)test.peak_bytes : harness_number(&test, "plan", 0, field);
    harness_close(&test);
    return figure;
}

static void a_recurrent_layers_plan_does_not_grow_with_its_length(void **state)
{
    (void)state;
    const char *plain = "'checkpoint': 'none'";
    assert_true(plan_lstm(1 << 20, plain, "tasks") == plan_lstm(8192, plain, "tasks"));
    assert_true(plan_lstm(1 << 20, plain, NULL) <= 1.1 * plan_lstm(8192, plain, NULL));
    /* Each step keeps the sums of four gates and two states. */
    assert_true(plan_lstm(8192, plain, "activation_bytes") <= 1.05 * 8192 * 4 * 6 * 32 * sizeof(float));
    assert_true(plan_lstm(8192, "'memory': {'budget': '10%'}", "extra_time") < 0.6);
}

static void resnet18_fits_in_half_its_memory_in_a_tight_arena(void **state)
{
    (void)state;
    harness test;
    open_zoo(&test, "'name': 'resnet18'", 64, "'memory': {'budget': '720MiB'}");
    assert_ok(&test, snug_plan(test.runtime));
    assert_true(harness_number(&test, "plan", 0, "peak_bytes") <= 720 << 20);
    assert_true(harness_number(&test, "plan", 0, "extra_time") <= 0.2);
    assert_true(harness_number(&test, "plan", 0, "arena_bytes") <=
                1.02 * harness_number(&test, "plan", 0, "live_bytes"));
    harness_close(&test);
}

static void extra_time_counts_the_offloading_of_optimizer_state(void **state)
{
    (void)state;
    harness plain, tight;
    open_zoo(&plain, "'name': 'mlp', 'width': 512, 'depth': 16", 4, "'checkpoint': 'none'");
    open_zoo(&tight, "'name': 'mlp', 'width': 512, 'depth': 16", 4, "'memory': {'budget': '80%', 'offload_dir': '.'}");
    assert_ok(&plain, snug_plan(plain.runtime));
    assert_ok(&tight, snug_plan(tight.runtime));
    const double ratio =
        harness_number(&tight, "plan", 0, "predicted_ms") / harness_number(&plain, "plan", 0, "predicted_ms");
    assert_true(ratio > 1.1);
    assert_near(harness_number(&tight, "plan", 0, "extra_time"), ratio - 1, 1e-3);
    harness_close(&plain);
    harness_close(&tight);
}

static double largest_batch(const char *strategy)
{
    harness test;
    harness_open(&test,
                 "{'model': {'use': 'zoo', 'name': 'resnet50'}, 'data': {'train': 'synthetic'}, 'train': {'batch': 1},"
                 "'memory': {'budget': '11GB'}, " SGD ", 'checkpoint': '%s'}",
                 strategy);
    assert_ok(&test, snug_describe(test.runtime, "largest_batch"));
    const double batch = harness_number(&test, "largest_batch", 0, "batch");
    harness_close(&test);
    return batch;
}

static void segments_allow_larger_batches(void **state)
{
    (void)state;
    const double plain = largest_batch("none"), segmented = largest_batch("sqrt"), evolved = largest_batch("genetic");
    assert_true(segmented >= 1.6 * plain);
    assert_true(evolved >= 2 * plain && evolved > segmented);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_grow_slowly_with_depth),
        cmocka_unit_test(a_recurrent_layers_plan_does_not_grow_with_its_length),
        cmocka_unit_test(resnet18_fits_in_half_its_memory_in_a_tight_arena),
        cmocka_unit_test(extra_time_counts_the_offloading_of_optimizer_state),
        cmocka_unit_test(segments_allow_larger_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
