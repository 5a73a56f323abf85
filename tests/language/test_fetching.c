/* Frozen weights that do not fit the budget are fetched as they are needed. */
#include "folders.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *folder;

static int write_folder(void **state)
{
    (void)state;
    folder = write_deep_llama();
    return 0;
}

static weights train_two_steps(harness *test)
{
    take_steps(test, 2);
    const weights trained = read_weights(test);
    harness_close(test);
    return trained;
}

/* The budget is `saved` kB below what the plain run takes. */
static void expect_same_bits(const char *settings, int saved, const char *more)
{
    harness plain, tight;
    open_deep_llama(&plain, folder, settings);
    assert_near(planned(&plain, "fetched_weight_bytes"), 0, 0);
    open_deep_llama(&tight, folder,
                    json_text("%s memory.budget=%.0f %s", settings, planned(&plain, "peak_bytes") - 1e3 * saved, more));
    assert_true(planned(&tight, "fetched_weight_bytes") > 0);
    assert_true(planned(&tight, "peak_bytes") <= planned(&tight, "budget_bytes"));
    assert_near(planned(&tight, "micro_batch"), planned(&plain, "micro_batch"), 0);
    assert_same_bits(train_two_steps(&plain), train_two_steps(&tight));
}

static void fetching_weights_changes_no_bit(void **state)
{
    (void)state;
    expect_same_bits("", 100, "checkpoint=none");
    expect_same_bits("precision=bf16", 1100, "");
    expect_same_bits("precision=fp16 scaler={'use':'static','scale':8}", 900, "");
    expect_same_bits("train.micro_batch=1 adapter.use_dora=true", 900, "");
    expect_same_bits("", 1200, "checkpoint=sqrt");
    expect_same_bits("model.seq=24", 2950, json_text("memory.offload_dir=%s", scratch_path("offload")));
    expect_same_bits("adapter=null freeze=['*','!*.layers.7.self_attn.*']", 800, "");
}

static void fetching_weights_changes_no_bit_in_any_layout(void **state)
{
    (void)state;
    expect_same_bits("parallel.data=2", 800, "");
    expect_same_bits("parallel.pipeline=2 train.batch=4", 400, "");
    /* A weight that is cut is no run of its file, so it comes from a store. */
    expect_same_bits("parallel.tensor=2", 450, json_text("memory.offload_dir=%s", scratch_path("offload")));
}

static void a_larger_budget_fetches_less_and_the_least_that_is_named_works(void **state)
{
    (void)state;
    harness test;
    open_deep_llama(&test, folder, "memory.budget=1 train.micro_batch=2");
    assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "cannot be met");
    const double least = harness_number(&test, "error", -1, "minimum_bytes");
    harness_close(&test);
    assert_true(least < 650e3); /* half of the weights */
    double before = 1e18;
    for (double budget = least; before > 0; budget *= 2) {
        open_deep_llama(&test, folder, json_text("memory.budget=%.0f train.micro_batch=2", budget));
        const double fetched = planned(&test, "fetched_weight_bytes");
        assert_true(fetched <= before && planned(&test, "peak_bytes") <= budget);
        assert_true(planned(&test, "read_bytes") >= fetched);
        before = fetched;
        take_steps(&test, 1);
        harness_close(&test);
    }
}

/* Plans and the like come on top of a budget, so this is measured against a run that holds every weight. */
static void what_is_fetched_is_never_held_and_a_step_allocates_nothing(void **state)
{
    (void)state;
    long long held[2];
    double saved = 0;
    for (int tight = 0; tight < 2; tight++) {
        harness test;
        open_deep_llama(&test, folder, tight ? "memory.budget=50% checkpoint=none" : "checkpoint=none");
        take_steps(&test, 1);
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("tight.snug")));
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("tight.snug")));
        take_steps(&test, 1);
        const long long allocations = test.allocations;
        take_steps(&test, 1);
        assert_int_equal(test.allocations, allocations);
        held[tight] = test.live_bytes;
        saved = planned(&test, "unconstrained_bytes") - planned(&test, "peak_bytes");
        harness_close(&test);
    }
    assert_true(saved > 700e3 && (double)(held[0] - held[1]) > 0.8 * saved);
}

static void a_swap_moves_weights_off_the_device_and_back(void **state)
{
    (void)state;
    harness plain, swapped;
    open_deep_llama(&plain, folder, "");
    open_deep_llama(&swapped, folder, "");
    take_steps(&plain, 3);
    take_steps(&swapped, 1);
    const long long whole = swapped.live_bytes;
    assert_ok(&swapped, snug_swap(swapped.runtime, json_text("{'memory': {'budget': '40%%'}}")));
    take_steps(&swapped, 1);
    assert_true(swapped.live_bytes < whole - 600000);
    assert_fails(&swapped, snug_swap(swapped.runtime, json_text("{'memory': {'budget': 1000}}")), SNUG_OVER_BUDGET,
                 "cannot be met");
    assert_ok(&swapped, snug_swap(swapped.runtime, json_text("{'memory': {'budget': '70%%'}}")));
    take_steps(&swapped, 1);
    assert_ok(&swapped, snug_swap(swapped.runtime, json_text("{'memory': {'budget': null}}")));
    assert_same_bits(train_two_steps(&plain), train_two_steps(&swapped));
}

static double loss_on(harness *test, int64_t length, bool trains)
{
    int64_t ids[64];
    for (int64_t i = 0; i < length; i++)
        ids[i] = 7 * i + 1;
    const snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {1, length}}, ids},
                                 {"labels", {SNUG_I64, 2, {1, length}}, ids}};
    snug_result result = {.size = sizeof result};
    assert_ok(test, (trains ? snug_step : snug_evaluate)(test->runtime, &(snug_batch){arrays, 2}, &result));
    return result.loss;
}

static void evaluations_and_longer_samples_fetch_what_they_must(void **state)
{
    (void)state;
    for (int trains = 0; trains < 2; trains++) {
        harness plain, tight;
        open_deep_llama(&plain, folder, "data=null train.batch=1");
        open_deep_llama(&tight, folder, "data=null train.batch=1 memory.budget=1000000");
        for (int i = 0; i < 4; i++)
            assert_true(loss_on(&tight, i % 2 ? 64 : 2, trains) == loss_on(&plain, i % 2 ? 64 : 2, trains));
        harness_close(&plain);
        harness_close(&tight);
    }
}

/* The tied table takes 12.8 MB, and its rows fill no whole number of pieces. */
static void a_token_table_larger_than_the_budget_is_read_in_pieces(void **state)
{
    (void)state;
    enum { TOKENS = 100001 };
    static float logits[2][2][TOKENS];
    int64_t ids[] = {TOKENS - 1, 3};
    const char *wordy = write_llama_with_tokens(TOKENS);
    harness runs[2];
    for (int tight = 0; tight < 2; tight++) {
        harness *test = &runs[tight];
        open_deep_llama(test, wordy, tight ? "memory.budget=7000000" : "");
        take_steps(test, 1);
        for (int64_t length = 2; length > 0; length--) { /* the second is one row, as in decoding */
            const snug_array input = {"input_ids", {SNUG_I64, 2, {1, length}}, ids};
            snug_array output = {NULL, {SNUG_F32, 3, {1, length, TOKENS}}, logits[tight]};
            assert_ok(test, snug_predict(test->runtime, &(snug_batch){&input, 1}, &output, 1));
        }
    }
    assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
    assert_true(loss_on(&runs[0], 9, false) == loss_on(&runs[1], 9, false));
    assert_true(runs[1].live_bytes < runs[0].live_bytes - 8000000);
    assert_same_bits(train_two_steps(&runs[0]), train_two_steps(&runs[1]));
}

static void a_file_that_changes_under_a_run_is_an_error_and_spoils_nothing(void **state)
{
    (void)state;
    const char *own = write_deep_llama(), *path = json_text("%s/model.safetensors", own);
    harness plain, test;
    open_deep_llama(&plain, folder, "");
    open_deep_llama(&test, own, "memory.budget=40%");
    take_steps(&plain, 1);
    take_steps(&test, 1);
    struct stat before;
    assert_int_equal(stat(path, &before), 0);
    assert_int_equal(utimensat(AT_FDCWD, path, (const struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_IO_ERROR, "model.safetensors has changed");
    assert_int_equal(utimensat(AT_FDCWD, path, (const struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    take_steps(&test, 2);
    assert_same_bits(train_two_steps(&plain), read_weights(&test));
    assert_int_equal(truncate(path, before.st_size / 100), 0);
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_IO_ERROR, "cannot read a frozen weight");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fetching_weights_changes_no_bit),
        cmocka_unit_test(fetching_weights_changes_no_bit_in_any_layout),
        cmocka_unit_test(a_larger_budget_fetches_less_and_the_least_that_is_named_works),
        cmocka_unit_test(what_is_fetched_is_never_held_and_a_step_allocates_nothing),
        cmocka_unit_test(a_swap_moves_weights_off_the_device_and_back),
        cmocka_unit_test(evaluations_and_longer_samples_fetch_what_they_must),
        cmocka_unit_test(a_token_table_larger_than_the_budget_is_read_in_pieces),
        cmocka_unit_test(a_file_that_changes_under_a_run_is_an_error_and_spoils_nothing),
    };
    return cmocka_run_group_tests(tests, write_folder, NULL);
}
