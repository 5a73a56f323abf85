/* Learning-rate schedules. The rates are those of PyTorch and transformers. */
#include "runs.h"

#include <math.h>
#include <snug/schedule.h>

enum { STEPS = 10 };
#define PLATEAU \
    "{'use': 'reduce_on_plateau', 'factor': 0.5, 'patience': 1, 'threshold': 0.99, 'cooldown': 1, 'min_lr': 0.02}"
#define WSD(shape) "{'use': 'warmup_stable_decay', 'warmup_steps': 2, 'decay_steps': 4, 'decay_type': '" shape "'}"

static const struct {
    const char *schedule;
    double rates[STEPS];
} cases[] = {
    {PLATEAU, {0.1, 0.1, 0.1, 0.05, 0.05, 0.05, 0.025, 0.025, 0.025, 0.02}},
    {"'one_cycle'", {0.004, 0.052, 0.1, 0.0950485, 0.0811746, 0.0611262, 0.0388742, 0.0188258, 0.00495194, 4e-07}},
    {"{'use': 'one_cycle', 'three_phase': true, 'anneal_strategy': 'linear', 'pct_start': 0.35, 'div_factor': 10, "
     "'final_div_factor': 100}",
     {0.01, 0.046, 0.082, 0.082, 0.046, 0.01, 0.007525, 0.00505, 0.002575, 0.0001}},
    {WSD("cosine"), {0, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1, 0.0853553, 0.05, 0.0146447}},
    {WSD("linear"), {0, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1, 0.075, 0.05, 0.025}},
    {WSD("1-sqrt"), {0, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1, 0.05, 0.0292893, 0.0133975}},
};

static void open_with(harness *test, const char *schedule, const char *more)
{
    harness_open(test,
                 "{" MLP ", 'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 4, 'steps': %d, "
                 "'eval_every': 1}, 'optimizer': {'use': 'sgd', 'lr': 0.1, 'schedule': %s}%s}",
                 STEPS, schedule, more);
}

static void expect_rates(const harness *test, const double *rates, int count)
{
    assert_int_equal(harness_count(test, "step"), count);
    for (int step = 0; step < count; step++)
        assert_near(harness_number(test, "step", step, "lr") / fmax(rates[step], 1e-30), rates[step] > 0, 1e-5);
}

static void rates_are_the_published_ones(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_with(&test, cases[i].schedule, "");
        assert_ok(&test, snug_train(test.runtime));
        expect_rates(&test, cases[i].rates, STEPS);
        harness_close(&test);
    }
}

static void a_plateau_outlasts_resumes_and_swaps(void **state)
{
    (void)state;
    for (int before = 1; before < STEPS; before++) {
        harness test;
        open_with(&test, PLATEAU, ", 'swaps': [{'after_step': 4, 'checkpoint': 'sqrt'}]");
        for (int step = 0; step < before; step++) {
            take_steps(&test, 1);
            assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL));
            assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL)); /* which must not count again */
        }
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("plateau.snug")));
        harness_close(&test);
        open_with(&test, PLATEAU, ", 'swaps': [{'after_step': 4, 'checkpoint': 'sqrt'}]");
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("plateau.snug")));
        assert_ok(&test, snug_train(test.runtime));
        expect_rates(&test, cases[0].rates + before, STEPS - before);
        harness_close(&test);
    }
}

static void a_new_factor_leaves_past_reductions_alone(void **state)
{
    (void)state;
    harness test;
    open_with(&test, PLATEAU, ", 'swaps': [{'after_step': 4, 'optimizer': {'schedule': {'factor': 0.8}}}]");
    assert_ok(&test, snug_train(test.runtime));
    expect_rates(&test, (const double[]){0.1, 0.1, 0.1, 0.05, 0.05, 0.05, 0.04, 0.04, 0.04, 0.032}, STEPS);
    harness_close(&test);
}

static void a_run_that_lacks_what_a_schedule_needs_is_refused(void **state)
{
    (void)state;
    static const char *const refusals[][2] = {
        {"'reduce_on_plateau'", "data.eval"},
        {"'one_cycle'", "total_steps"},
        {"{'use': 'warmup_stable_decay', 'total_steps': 10, 'warmup_steps': 10}", "more than all 10"}};
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        harness test;
        harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'optimizer': {'schedule': %s}}",
                     refusals[i][0]);
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, refusals[i][1]);
        harness_close(&test);
    }
}

static double fall_below_zero(snug_host *host, const snug_progress *progress, double lr)
{
    (void)host;
    return lr - (double)progress->updates;
}

static void keep_nan(snug_host *host, const snug_progress *progress, double loss)
{
    (void)host;
    progress->numbers[3] = loss * NAN;
}

static void a_schedules_mistake_is_an_error(void **state)
{
    (void)state;
    static const snug_schedule table = {sizeof table, fall_below_zero, .observe = keep_nan};
    static const snug_entry entry = {sizeof entry, "schedule", "wrong", .table = &table};
    harness test;
    open_with(&test, "'wrong'", "");
    assert_ok(&test, snug_add_entry(test.runtime, &entry, NULL));
    take_steps(&test, 1);
    assert_fails(&test, snug_evaluate(test.runtime, NULL, NULL), SNUG_FAILED, "number 3 is not finite");
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_FAILED, "schedule \"wrong\": it gives the rate -0.9");
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("wrong.snug")));
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rates_are_the_published_ones),
        cmocka_unit_test(a_plateau_outlasts_resumes_and_swaps),
        cmocka_unit_test(a_new_factor_leaves_past_reductions_alone),
        cmocka_unit_test(a_run_that_lacks_what_a_schedule_needs_is_refused),
        cmocka_unit_test(a_schedules_mistake_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
