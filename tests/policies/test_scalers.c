/* Loss scaling: the sequence of scales, what a skipped step leaves alone, and when overflow becomes an error. */
#include "probe.h"

#include <math.h>

enum { SAMPLES = 4, WIDTH = 3 };

/* A batch norm, so that there are running statistics, before a weight whose gradient is infinite if the last input
 * is large. The inputs themselves stay finite. */
static void build(snug_graph *graph, snug_value x)
{
    const snug_type row = TYPE(F32, WIDTH);
    const batch_norm_state norm = {
        probe_state(graph, "scale", SNUG_STATE_WEIGHT, row), probe_state(graph, "bias", SNUG_STATE_WEIGHT, row),
        probe_state(graph, "mean", SNUG_STATE_BUFFER, row), probe_state(graph, "variance", SNUG_STATE_BUFFER, row)};
    const snug_value h =
        emit_binary(graph, "add", emit_batch_norm(graph, x, norm, 1e-5, 0.1), emit_unary(graph, "exp", x));
    const snug_value y = emit_binary(graph, "mul", h, probe_state(graph, "w", SNUG_STATE_WEIGHT, row));
    graph->output(graph, "loss", emit_with_scalar(graph, "mul", emit_reduce(graph, "sum", y, UINT32_MAX, false), 1e-3));
}

static void open_with(harness *test, const char *scaler)
{
    probe_open(test, build, FLOAT_ARRAY("x", NULL, SAMPLES, WIDTH),
               "'scaler': {%s}, 'train': {'batch': %d, 'steps': 100}, "
               "'optimizer': {'use': 'adamw', 'lr': 0.1, 'schedule': {'use': 'cosine', 'warmup_steps': 5}}",
               scaler, SAMPLES);
}

static snug_status step(harness *test, bool overflow)
{
    float x[SAMPLES * WIDTH];
    for (int i = 0; i < COUNT(x); i++)
        x[i] = probe_first_value(i);
    x[COUNT(x) - 1] = overflow ? 1000 : 1;
    return snug_step(test->runtime, &(snug_batch){&FLOAT_ARRAY("x", x, SAMPLES, WIDTH), 1}, NULL);
}

/* An x in the pattern is a step that overflows. `scales` are those that the steps use, or NULL. */
static void run(harness *test, const char *pattern, const double *scales)
{
    for (int i = 0; pattern[i]; i++) {
        assert_ok(test, step(test, pattern[i] == 'x'));
        assert_int_equal(harness_number(test, "step", -1, "skipped"), pattern[i] == 'x');
        if (scales)
            assert_near(harness_number(test, "step", -1, "loss_scale"), scales[i], scales[i] * 1e-8);
    }
}

static void expect_scales(const char *scaler, const char *pattern, const double *scales)
{
    harness test;
    open_with(&test, scaler);
    run(&test, pattern, scales);
    harness_close(&test);
}

/* The scales are those of torch.amp.GradScaler in PyTorch 2.10, with the same options and overflows. */
static void the_dynamic_sequence_is_gradscalers(void **unused)
{
    (void)unused;
    expect_scales("'use': 'dynamic', 'growth_interval': 3", "..x....xx......x.x...",
                  (double[]){65536, 65536, 65536, 32768, 32768, 32768, 65536, 65536, 32768, 16384, 16384,
                             16384, 32768, 32768, 32768, 65536, 32768, 32768, 16384, 16384, 16384});
    expect_scales(
        "'use': 'dynamic', 'init_scale': 1000, 'growth_factor': 3, 'backoff_factor': 0.25, 'growth_interval': 2",
        "..x.....x..", (double[]){1000, 1000, 3000, 750, 750, 2250, 2250, 6750, 6750, 1687.5, 1687.5});
}

static void the_scale_doubles_after_2000_good_steps(void **unused)
{
    (void)unused;
    harness test;
    open_with(&test, "'use': 'dynamic'");
    for (int i = 1; i < 2000; i++)
        assert_ok(&test, step(&test, false));
    run(&test, "..", (double[]){65536, 131072});
    harness_close(&test);
}

typedef struct model_state {
    float values[5][WIDTH];
} model_state;

static model_state read_state(harness *test)
{
    static const char *const names[] = {"w", "scale", "bias", "mean", "variance"};
    model_state state;
    for (int32_t i = 0; i < COUNT(names); i++)
        probe_read(test, FLOAT_ARRAY(names[i], state.values[i], WIDTH));
    return state;
}

static model_state state_after(const char *scaler, const char *pattern)
{
    harness test;
    open_with(&test, scaler);
    run(&test, pattern, NULL);
    assert_int_equal(harness_number(&test, "step", -1, "step"), strlen(pattern));
    const model_state state = read_state(&test);
    harness_close(&test);
    return state;
}

static void expect_same(model_state a, model_state b)
{
    assert_memory_equal(&a, &b, sizeof a);
}

/* Scales that are powers of two change no bit, so any trace in a moment, counter or schedule would show later. */
static void a_skipped_step_leaves_no_trace(void **unused)
{
    (void)unused;
    const model_state plain = state_after("'use': 'none'", "......"), shorter = state_after("'use': 'none'", ".....");
    assert_memory_not_equal(&plain, &shorter, sizeof plain);
    expect_same(state_after("'use': 'dynamic'", "x..xx...x.x"), plain);
    expect_same(state_after("'use': 'static', 'scale': 128", "x..xx...x.x"), plain);
}

/* In float32 nothing overflows to stop the growth, and the reciprocal of 2^127 is flushed to zero. */
static void the_scale_stops_growing_while_it_can_still_be_undone(void **unused)
{
    (void)unused;
    const char *scaler = "'use': 'dynamic', 'growth_factor': 1099511627776, 'growth_interval': 1, 'init_scale': 128";
    expect_scales(scaler, ".....", (double[]){0x1p7, 0x1p47, 0x1p87, 0x1p100, 0x1p100});
    expect_same(state_after(scaler, "......"), state_after("'use': 'none'", "......"));
}

static void hopeless_overflow_fails_the_step_and_the_next_one_works(void **unused)
{
    (void)unused;
    const struct {
        const char *scaler, *tolerated;
        const double *scales;
    } cases[] = {{"'use': 'none'", "..", (double[]){1, 1}},
                 {"'use': 'static', 'scale': 8", ".xxx.xxx", (double[]){8, 8, 8, 8, 8, 8, 8, 8}},
                 {"'use': 'dynamic', 'init_scale': 2", "..xxxx", (double[]){2, 2, 2, 1, 1, 1}},
                 {"'use': 'dynamic', 'init_scale': 16, 'min_scale': 4, 'patience': 1", ".xxx.x",
                  (double[]){16, 16, 8, 4, 4, 4}}};
    const model_state after_two = state_after("'use': 'none'", ".."), after_three = state_after("'use': 'none'", "...");
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        open_with(&test, cases[i].scaler);
        run(&test, cases[i].tolerated, cases[i].scales);
        assert_fails(&test, step(&test, true), SNUG_NOT_FINITE, "\"w\"");
        assert_fails(&test, step(&test, true), SNUG_NOT_FINITE, "\"w\"");
        expect_same(read_state(&test), after_two);
        run(&test, ".", NULL);
        expect_same(read_state(&test), after_three);
        harness_close(&test);
    }
}

static void a_swap_carries_the_scale(void **unused)
{
    (void)unused;
    const struct {
        const char *scaler;
        double scales[2];
    } swaps[] = {{"'static'", {32768, 32768}},
                 {"'dynamic'", {32768, 16384}},
                 {"{'use': 'static', 'scale': 4}", {4, 4}},
                 {"'dynamic'", {4, 2}},
                 {"{'min_scale': 64}", {64, 64}}};
    harness test;
    open_with(&test, "'use': 'dynamic'");
    run(&test, "x.", (double[]){65536, 32768});
    for (int32_t i = 0; i < COUNT(swaps); i++) {
        assert_ok(&test, snug_swap(test.runtime, json_text("{'scaler': %s}", swaps[i].scaler)));
        run(&test, "x.", swaps[i].scales);
    }
    harness_close(&test);
}

static void impossible_options_are_refused(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {{"'use': 'dynamic', 'growth_factor': 1", "growth_factor must be above 1"},
                                           {"'use': 'dynamic', 'backoff_factor': 1", "backoff_factor must be"},
                                           {"'use': 'dynamic', 'init_scale': 0.5", "below scaler.min_scale"},
                                           {"'use': 'dynamic', 'growth_interval': 0", "growth_interval"},
                                           {"'use': 'static', 'scale': 0", "scale"},
                                           {"'use': 'static', 'scale': 1e39", "scale"}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        open_with(&test, cases[i][0]);
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_dynamic_sequence_is_gradscalers),
                                       cmocka_unit_test(the_scale_doubles_after_2000_good_steps),
                                       cmocka_unit_test(a_skipped_step_leaves_no_trace),
                                       cmocka_unit_test(the_scale_stops_growing_while_it_can_still_be_undone),
                                       cmocka_unit_test(hopeless_overflow_fails_the_step_and_the_next_one_works),
                                       cmocka_unit_test(a_swap_carries_the_scale),
                                       cmocka_unit_test(impossible_options_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
