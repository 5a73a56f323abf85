/* Weights that start or stop training during a run. */
#include "runs.h"

#include <math.h>
#include <stdlib.h>

#define SWAP(test, text) snug_swap((test)->runtime, json_text(text))
#define RUN MLP ", " SYNTHETIC ", 'optimizer': {'use': 'adam', 'lr': 0.01}"
#define LLAMA \
    "'model': {'use': 'huggingface', 'path': '" SNUG_SOURCE_DIR "/tests/language/fixtures/llama/model'}, " SYNTHETIC

static const char *const splits[] = {"{'batch': 4}", "{'batch': 4, 'micro_batch': 3}"};

/* The most that the next step moves an element of a weight, and the least of those that it moves. */
static double next_move(harness *test, int32_t index, double *out_least)
{
    snug_array before, after;
    assert_ok(test, snug_list_weight(test->runtime, index, &before));
    after = before;
    const int64_t count = snug_type_elements(&before.type);
    float *values = malloc(2 * (size_t)count * sizeof *values);
    assert_non_null(values);
    before.type.dtype = after.type.dtype = SNUG_F32;
    before.data = values;
    after.data = values + count;
    assert_ok(test, snug_read_weight(test->runtime, &before));
    take_steps(test, 1);
    assert_ok(test, snug_read_weight(test->runtime, &after));
    double most = 0, least = INFINITY;
    for (int64_t i = 0; i < count; i++) {
        const double move = fabsf(values[i] - values[count + i]);
        most = fmax(most, move);
        least = move > 0 ? fmin(least, move) : least;
    }
    free(values);
    if (out_least)
        *out_least = least;
    return most;
}

static void a_frozen_weight_rests_and_a_thawed_one_starts_afresh(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        harness test;
        double least;
        harness_open(&test, "{" RUN ", 'train': %s}", splits[i]);
        take_steps(&test, 3);
        assert_ok(&test, SWAP(&test, "{'freeze': '*bias'}"));
        assert_near(next_move(&test, 1, NULL), 0, 0);
        assert_true(next_move(&test, 0, NULL) > 0);
        assert_ok(&test, SWAP(&test, "{'freeze': []}"));
        assert_true(harness_number(&test, "swap", 0, "peak_bytes") < harness_number(&test, "swap", 1, "peak_bytes"));
        /* Only Adam's first step moves every element by the rate. */
        assert_near(next_move(&test, 1, &least), 0.01, 1e-5);
        assert_near(least, 0.01, 1e-4);
        harness_close(&test);
    }
}

static void the_others_keep_their_state_and_a_refusal_changes_nothing(void **state)
{
    (void)state;
    harness plain, test;
    harness_open(&plain, "{" RUN ", 'train': {'batch': 4}, 'freeze': '*bias'}");
    harness_open(&test, "{" RUN ", 'train': {'batch': 4}, 'freeze': '*bias'}");
    take_steps(&test, 2);
    assert_ok(&test, SWAP(&test, "{'freeze': null}"));
    assert_ok(&test, SWAP(&test, "{'freeze': ['*bias']}"));
    assert_fails(&test, SWAP(&test, "{'freeze': '*'}"), SNUG_BAD_INPUT, "nothing to train");
    assert_fails(&test, SWAP(&test, "{'freeze': 'typo'}"), SNUG_BAD_INPUT, "matches no weight");
    assert_fails(&test, SWAP(&test, "{'freeze': 3}"), SNUG_BAD_INPUT, "freeze");
    assert_fails(&test, SWAP(&test, "{'freeze': [], 'memory': {'budget': 100}}"), SNUG_OVER_BUDGET, "cannot be met");
    take_steps(&test, 2);
    take_steps(&plain, 4);
    assert_same_bits(read_weights(&plain), read_weights(&test));
    harness_close(&plain);
    harness_close(&test);
}

static void a_run_resumes_at_any_step_among_its_swaps(void **state)
{
    (void)state;
    static const char *const models[] = {RUN, LLAMA};
    for (int i = 0; i < 2; i++) {
        const char *manifest = json_text("{%s, 'train': %s, 'swaps': [{'after_step': 0, 'freeze': '*.0.*'}, "
                                         "{'after_step': 2, 'freeze': []}]}",
                                         models[i], splits[i]);
        harness whole;
        harness_open(&whole, "%s", manifest);
        for (int step = 1; step <= 4; step++) {
            take_steps(&whole, 1);
            assert_ok(&whole, snug_save_snapshot(whole.runtime, scratch_path("at%d", step)));
        }
        for (int step = 1; step < 4; step++) {
            harness resumed;
            harness_open(&resumed, "%s", manifest);
            assert_ok(&resumed, snug_load_snapshot(resumed.runtime, scratch_path("at%d", step)));
            take_steps(&resumed, 4 - step);
            assert_same_bits(read_weights(&whole), read_weights(&resumed));
            harness_close(&resumed);
        }
        harness_close(&whole);
    }
}

static void a_programs_swap_is_kept_by_a_snapshot(void **state)
{
    (void)state;
    harness test, resumed;
    harness_open(&test, "{" LLAMA ", 'train': {'batch': 2}}");
    harness_open(&resumed, "{" LLAMA ", 'train': {'batch': 2}}");
    assert_ok(&test, SWAP(&test, "{'freeze': '*embed*'}"));
    take_steps(&test, 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("swapped")));
    assert_ok(&resumed, snug_load_snapshot(resumed.runtime, scratch_path("swapped")));
    assert_near(next_move(&resumed, 0, NULL), 0, 0);
    assert_ok(&resumed, SWAP(&resumed, "{'freeze': []}"));
    assert_true(next_move(&resumed, 0, NULL) > 0);
    harness_close(&test);
    harness_close(&resumed);
}

static void the_base_and_ranks_refuse_it_before_the_first_step(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{LLAMA ", 'freeze': '*embed*'", "is part of the frozen base"},
                                           {RUN ", 'freeze': '*bias', 'parallel': {'data': 2}", "ranks settle once"}};
    for (int i = 0; i < 2; i++) {
        harness test;
        harness_open(&test, "{%s, 'train': {'batch': 2}, 'swaps': [{'after_step': 9, 'freeze': []}]}", cases[i][0]);
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
        harness_open(&test, "{%s, 'train': {'batch': 2}}", cases[i][0]);
        assert_fails(&test, SWAP(&test, "{'freeze': []}"), SNUG_BAD_INPUT, cases[i][1]);
        take_steps(&test, 1);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frozen_weight_rests_and_a_thawed_one_starts_afresh),
        cmocka_unit_test(the_others_keep_their_state_and_a_refusal_changes_nothing),
        cmocka_unit_test(a_run_resumes_at_any_step_among_its_swaps),
        cmocka_unit_test(a_programs_swap_is_kept_by_a_snapshot),
        cmocka_unit_test(the_base_and_ranks_refuse_it_before_the_first_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
