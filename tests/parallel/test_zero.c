/* ZeRO stages 2 and 3: sharded gradients and weights. The ranks are threads. */
#include "layouts.h"

#include <stdlib.h>

static const char *const stages[] = {"gradients", "weights"};
enum { STAGES = sizeof stages / sizeof *stages };

static const char *zero(int stage, int ranks, const char *options, const char *others)
{
    return json_text("{'data': {'size': %d, 'shard': '%s'%s}%s}", ranks, stages[stage], options, others);
}

/* Batches of 8, 8 and 1, so the last has fewer samples than ranks. So has the last that is evaluated. */
static const char *gpt_keys(const char *train, const char *others)
{
    return json_text(GPT
                     ", 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 8, 'steps': 4, 'shuffle': false%s}, %s",
                     gpt_data(17), gpt_data(10), train, others);
}

static void compare(const char *keys, double tolerance, int ranks, const char *options, const char *others)
{
    const trained alone = train_layout(ONE_DEVICE, keys);
    for (int stage = 0; stage < STAGES; stage++) {
        const char *layout = zero(stage, ranks, options, others);
        assert_alike(train_layout(layout, keys), &alone, tolerance, layout);
    }
    free(alone.weights.values);
}

static double planned(const char *layout, const char *keys, const char *field)
{
    harness test;
    open_layout(&test, layout, keys);
    assert_ok(&test, snug_plan(test.runtime));
    const double number = harness_number(&test, "plan", -1, field);
    harness_close(&test);
    return number;
}

static void each_stage_gives_the_result_of_one_device(void **state)
{
    (void)state;
    compare(gpt_keys("", SGD), 2e-5, 3, "", "");
    compare(gpt_keys(", 'micro_batch': 2, 'clip_norm': 0.05", SGD), 2e-5, 3, "", "");
    compare(gpt_keys(", 'clip_norm': 0.05", SGD), 2e-5, 2, "", ", 'pipeline': 2, 'tensor': 2");
    compare(gpt_keys("", SGD), 2e-5, 2, "", ", 'tensor': 2");
    compare(gpt_keys("", SGD ", 'freeze': ['*.0.*']"), 2e-5, 2, "", "");
    compare(gpt_keys("", SGD), 2e-3, 2, ", 'wire': 'bf16'", "");
    compare(gpt_keys("", SGD ", 'precision': 'fp16', 'scaler': {'init_scale': 1024}"), 2e-3, 2, "", "");
    compare(RESNET ", " SGD ", 'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 2, 'steps': 2}",
            2e-4, 3, ", 'sync_batch_norm': true", "");
}

static void every_optimizer_works_on_shards_or_gets_the_whole(void **state)
{
    (void)state;
    static const char *const optimizers[] = {"adamw", "adamw8bit", "adafactor", "muon"};
    for (size_t i = 0; i < sizeof optimizers / sizeof *optimizers; i++) {
        const char *keys = gpt_keys("", json_text("'optimizer': '%s'", optimizers[i]));
        const trained plain = train_layout("{'data': 2}", keys);
        for (int stage = 0; stage < STAGES; stage++)
            assert_alike(train_layout(zero(stage, 2, "", ""), keys), &plain, 1e-5, optimizers[i]);
        free(plain.weights.values);
    }
}

static void each_stage_divides_more_of_the_memory(void **state)
{
    (void)state;
    const char *format = "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 64, 'width': 256, 'depth': 24}, " SYNTHETIC
                         ", 'optimizer': 'adamw', 'train': {'batch': 8%s}";
    const char *whole = json_text(format, ""), *split = json_text(format, ", 'micro_batch': 1");
    const double one = planned(ONE_DEVICE, whole, "peak_bytes");
    for (int i = 0; i < 2; i++) {
        assert_true(planned(zero(0, 4, "", ""), i ? split : whole, "peak_bytes") < 0.48 * one);
        assert_true(planned(zero(1, 4, "", ""), i ? split : whole, "peak_bytes") < 0.31 * one);
    }
    assert_true(planned(zero(1, 4, "", ""), whole, "weight_bytes") < 0.26 * planned(ONE_DEVICE, whole, "weight_bytes"));
}

static void no_strategy_or_budget_changes_a_bit_of_a_sharded_run(void **state)
{
    (void)state;
    static const char *const strategies[] = {"'sqrt'", "'recursive'", "{'use': 'auto', 'effort': 0.05}",
                                             "{'use': 'auto', 'effort': 0.05}"};
    for (int trial = 0; trial < 2 * STAGES; trial++) {
        const char *layout = zero(trial % 2, 3, "", ""),
                   *train = trial / 2 ? ", 'micro_batch': 2" : ", 'micro_batch': 3";
        const trained plain = train_layout(layout, gpt_keys(train, SGD));
        for (int i = 0; i < 4; i++) {
            const char *chosen = json_text(SGD ", 'checkpoint': %s, 'memory': {%s'budget': ", strategies[i],
                                           i % 2 ? "'offload_dir': '.', " : "");
            harness test;
            open_layout(&test, layout, gpt_keys(train, json_text("%s1}", chosen)));
            assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "cannot be met");
            const double least = harness_number(&test, "error", -1, "minimum_bytes");
            harness_close(&test);
            assert_identical(train_layout(layout, gpt_keys(train, json_text("%s%.0f}", chosen, least))), &plain,
                             strategies[i]);
        }
        free(plain.weights.values);
    }
}

static void a_snapshot_resumes_under_any_stage(void **state)
{
    (void)state;
    const char *keys = gpt_keys("", SGD), *path = scratch_path("zero.snug");
    const char *const layouts[] = {zero(1, 3, "", ""), ONE_DEVICE, zero(0, 2, "", ""), zero(1, 2, "", ", 'tensor': 2")};
    const trained unbroken = train_layout(layouts[0], keys);
    for (int i = 0; i < 7; i++) {
        harness test;
        open_layout(&test, layouts[i < 4 ? 0 : i - 3], keys);
        take_steps(&test, 2);
        assert_ok(&test, snug_save_snapshot(test.runtime, path));
        harness_close(&test);
        open_layout(&test, layouts[i < 4 ? i : 0], keys);
        assert_ok(&test, snug_load_snapshot(test.runtime, path));
        assert_alike(finish_training(&test), &unbroken, i == 0 ? 0 : 2e-5, layouts[i % 4]);
    }
    free(unbroken.weights.values);
}

static void a_program_gives_any_batch_and_swaps_and_predicts(void **state)
{
    (void)state;
    static int64_t ids[9][12];
    static float logits[STAGES + 1][9][12][200];
    for (int i = 0; i < 9 * 12; i++)
        ids[i / 12][i % 12] = i * 37 % 200;
    snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {9, 12}}, ids}, {"labels", {SNUG_I64, 2, {9, 12}}, ids}};
    const snug_batch batch = {arrays, 2};
    for (int k = 0; k <= STAGES; k++) {
        harness test;
        open_layout(&test, k ? zero(k - 1, 3, "", "") : ONE_DEVICE, GPT ", " SGD ", 'train': {'micro_batch': 2}");
        assert_ok(&test, snug_evaluate(test.runtime, &batch, NULL));
        /* The plans are made for one micro-batch a rank, and the last batches need two. */
        for (int step = 0; step < 4; step++) {
            arrays[0].type.shape[0] = arrays[1].type.shape[0] = (const int64_t[]){4, 1, 9, 9}[step];
            assert_ok(&test, snug_step(test.runtime, &batch, NULL));
            if (step == 0)
                assert_ok(&test, snug_swap(test.runtime, "{\"checkpoint\": \"sqrt\"}"));
        }
        snug_array output = {NULL, {SNUG_F32, 3, {9, 12, 200}}, logits[k]};
        assert_ok(&test, snug_predict(test.runtime, &batch, &output, 1));
        harness_close(&test);
        for (size_t i = 0; i < sizeof logits[k] / sizeof(float); i++)
            assert_near(((float *)logits[k])[i], ((float *)logits[0])[i], 1e-4);
    }
}

static void after_the_first_step_no_sharded_rank_allocates(void **state)
{
    (void)state;
    harness test;
    open_layout(&test, zero(1, 3, "", ""), GPT ", " SYNTHETIC ", 'train': {'batch': 8}");
    take_steps(&test, 1);
    const long long before = test.allocations;
    take_steps(&test, 3);
    assert_int_equal(test.allocations, before);
    harness_close(&test);
}

static void random_sharded_layouts_match_one_device(void **state)
{
    (void)state;
    uint64_t seed = 17;
    for (int trial = 0; trial < 6; trial++) {
        const int samples = 3 + (int)test_random_below(&seed, 12), batch = 1 + (int)test_random_below(&seed, 9);
        const int micro = 1 + (int)test_random_below(&seed, 4), data = 2 + (int)test_random_below(&seed, 2);
        const int pipeline = 1 + (int)test_random_below(&seed, 3), tensor = 1 + (int)test_random_below(&seed, 2);
        compare(json_text(GPT ", " SGD ", 'data': {'train': %s, 'eval': %s}, "
                              "'train': {'batch': %d, 'micro_batch': %d, 'steps': 3, 'clip_norm': 1}",
                          gpt_data(samples), gpt_data(5), batch, micro),
                2e-5, data, "", json_text(", 'pipeline': %d, 'tensor': %d", pipeline, tensor));
    }
}

int main(int count, char **words)
{
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_stage_gives_the_result_of_one_device),
        cmocka_unit_test(every_optimizer_works_on_shards_or_gets_the_whole),
        cmocka_unit_test(each_stage_divides_more_of_the_memory),
        cmocka_unit_test(no_strategy_or_budget_changes_a_bit_of_a_sharded_run),
        cmocka_unit_test(a_snapshot_resumes_under_any_stage),
        cmocka_unit_test(a_program_gives_any_batch_and_swaps_and_predicts),
        cmocka_unit_test(after_the_first_step_no_sharded_rank_allocates),
        cmocka_unit_test(random_sharded_layouts_match_one_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
