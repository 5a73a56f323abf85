/* Steps from the gradient of an output. */
#include "runs.h"

#include <math.h>

#define SGD "'optimizer': {'use': 'sgd', 'lr': 0.1, 'momentum': 0.9}, 'device': {'threads': 1}"

enum { SAMPLES = 7, INPUTS = 6, OUTPUTS = 3 };

typedef struct problem {
    float x[SAMPLES * INPUTS], y[SAMPLES * OUTPUTS], gradient[SAMPLES * OUTPUTS];
    snug_array arrays[2], seed;
} problem;

static void pose(problem *self, uint64_t random)
{
    for (int i = 0; i < SAMPLES * INPUTS; i++)
        self->x[i] = test_random_float(&random);
    for (int i = 0; i < SAMPLES * OUTPUTS; i++)
        self->y[i] = self->gradient[i] = test_random_float(&random);
    self->arrays[0] = (snug_array){"x", {SNUG_F32, 2, {SAMPLES, INPUTS}}, self->x};
    self->arrays[1] = (snug_array){"labels", {SNUG_F32, 2, {SAMPLES, OUTPUTS}}, self->y};
    self->seed = (snug_array){"logits", {SNUG_F32, 2, {SAMPLES, OUTPUTS}}, self->gradient};
}

static snug_status follow(harness *test, problem *self, snug_result *result)
{
    return snug_step_from_gradient(test->runtime, &(snug_batch){self->arrays, 1}, &self->seed, result);
}

static void the_gradient_of_the_squared_error_gives_the_step_of_mse(void **state)
{
    (void)state;
    static const char *const ways[] = {
        "'checkpoint': 'sqrt'",      "'train': {'micro_batch': 3}",
        "'scaler': 'dynamic'",       "'loss': 'bce_with_logits'",
        "'parallel': {'data': 2}",   "'parallel': {'pipeline': 2}",
        "'parallel': {'tensor': 2}", "'parallel': {'data': 2}, 'train': {'micro_batch': 2}"};
    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++) {
        harness plain, test;
        harness_open(&plain, "{" MLP ", " SGD ", 'loss': 'mse'}");
        harness_open(&test, "{" MLP ", " SGD ", %s}", ways[way]);
        const weights first = read_weights(&test);
        for (uint64_t step = 1; step <= 3; step++) {
            problem now;
            snug_result result = {.size = sizeof result};
            double sum = 0;
            pose(&now, step);
            assert_ok(&test, snug_predict(test.runtime, &(snug_batch){now.arrays, 1}, &now.seed, 1));
            for (int i = 0; i < SAMPLES * OUTPUTS; i++) {
                const float output = now.gradient[i];
                now.gradient[i] = 2 * (output - now.y[i]) / (SAMPLES * OUTPUTS);
                sum += output * now.gradient[i];
            }
            assert_ok(&test, follow(&test, &now, &result));
            assert_near(result.loss, sum, 1e-6);
            assert_int_equal(result.step, step);
            assert_ok(&plain, snug_step(plain.runtime, &(snug_batch){now.arrays, 2}, NULL));
        }
        assert_near(largest_difference(read_weights(&plain), read_weights(&test)), 0, 1e-6);
        assert_true(largest_difference(first, read_weights(&test)) > 0.01);
        harness_close(&plain);
        harness_close(&test);
    }
}

static void a_generator_learns_to_please_a_critic(void **state)
{
    (void)state;
    harness generator, critic;
    harness_open(&generator, "{" MLP ", 'optimizer': {'use': 'adam', 'lr': 0.05}}");
    harness_open(&critic,
                 "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 3, 'width': 16, 'depth': 1, 'num_classes': 2}}");
    problem now;
    pose(&now, 1);
    int64_t real[SAMPLES] = {0};
    snug_array fakes = {"logits", now.seed.type, now.y};
    const snug_array judged[] = {{"x", fakes.type, now.y}, {"labels", {SNUG_I64, 1, {SAMPLES}}, real}};
    snug_result verdict = {.size = sizeof verdict};
    for (int step = 0; step < 40; step++) {
        assert_ok(&generator, snug_predict(generator.runtime, &(snug_batch){now.arrays, 1}, &fakes, 1));
        assert_ok(&critic, snug_gradients(critic.runtime, &(snug_batch){judged, 2},
                                          &(snug_array){"x", fakes.type, now.gradient}, 1, &verdict));
        assert_true(step > 0 || verdict.loss > 0.4);
        assert_ok(&generator, follow(&generator, &now, NULL));
    }
    assert_true(verdict.loss < 0.05);
    harness_close(&generator);
    harness_close(&critic);
}

static void swaps_budgets_and_snapshots_keep_the_bits(void **state)
{
    (void)state;
    harness plain, test, resumed;
    problem now;
    pose(&now, 2);
    harness_open(&plain, "{" MLP "}");
    harness_open(&test, "{" MLP "}");
    harness_open(&resumed, "{" MLP "}");
    for (int step = 0; step < 3; step++)
        assert_ok(&plain, follow(&plain, &now, NULL));
    assert_ok(&test, follow(&test, &now, NULL));
    assert_fails(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': 100}}")), SNUG_OVER_BUDGET,
                 "cannot be met");
    assert_ok(&test, snug_swap(test.runtime, json_text("{'checkpoint': 'sqrt', 'memory': {'budget': '1MiB'}}")));
    assert_ok(&test, follow(&test, &now, NULL));
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("followed")));
    assert_ok(&resumed, snug_load_snapshot(resumed.runtime, scratch_path("followed")));
    assert_ok(&resumed, follow(&resumed, &now, NULL));
    assert_same_bits(read_weights(&plain), read_weights(&resumed));
    harness_close(&plain);
    harness_close(&test);
    harness_close(&resumed);
}

static void a_bad_gradient_is_refused_and_ordinary_steps_go_on(void **state)
{
    (void)state;
    harness plain, test;
    problem now;
    harness_open(&plain, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    pose(&now, 3);
    now.seed.name = "logit";
    assert_fails(&test, follow(&test, &now, NULL), SNUG_BAD_INPUT, "did you mean \"logits\"");
    now.seed.name = NULL;
    assert_fails(&test, follow(&test, &now, NULL), SNUG_BAD_INPUT, "NULL");
    pose(&now, 3);
    now.seed.type.shape[1] = 2;
    assert_fails(&test, follow(&test, &now, NULL), SNUG_BAD_INPUT, "the output needs");
    now.seed.type.shape[0] = 2;
    assert_fails(&test, follow(&test, &now, NULL), SNUG_BAD_INPUT, "has 2 samples");
    pose(&now, 3);
    now.gradient[4] = NAN;
    assert_fails(&test, follow(&test, &now, NULL), SNUG_NOT_FINITE, "\"gradient\" holds");
    take_steps(&test, 2);
    take_steps(&plain, 2);
    assert_same_bits(read_weights(&plain), read_weights(&test));
    harness_close(&plain);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gradient_of_the_squared_error_gives_the_step_of_mse),
        cmocka_unit_test(a_generator_learns_to_please_a_critic),
        cmocka_unit_test(swaps_budgets_and_snapshots_keep_the_bits),
        cmocka_unit_test(a_bad_gradient_is_refused_and_ordinary_steps_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
