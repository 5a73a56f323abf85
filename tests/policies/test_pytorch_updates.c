/* Adafactor and Muon against PyTorch's numbers, and 8-bit AdamW against AdamW. */
#include "probe.h"
#include "pytorch_updates.h"

#include <math.h>

enum { ELEMENTS = 2 * 12 * 20 + 6 * 2 * 3 * 3 + 9, STEPS = 6, STRIDE = 19, SAMPLED = COUNT(adafactor_defaults) };

static const struct {
    const char *name;
    snug_type type;
} parts[] = {{"wide", {SNUG_F32, 2, {12, 20}}},
             {"tall", {SNUG_F32, 2, {20, 12}}},
             {"filters", {SNUG_F32, 4, {6, 2, 3, 3}}},
             {"bias", {SNUG_F32, 1, {9}}}};

static void output_dot_product(snug_graph *graph, snug_value x, snug_value w)
{
    graph->output(graph, "loss", emit_reduce(graph, "sum", emit_binary(graph, "mul", x, w), UINT32_MAX, false));
}

/* The weights' gradients are the input. */
static void build_parts(snug_graph *graph, snug_value x)
{
    snug_value flat[COUNT(parts)];
    for (int32_t i = 0; i < COUNT(parts); i++)
        flat[i] = emit_reshape(graph, probe_state(graph, parts[i].name, SNUG_STATE_WEIGHT, parts[i].type),
                               &(int64_t){snug_type_elements(&parts[i].type)}, 1);
    output_dot_product(graph, x,
                       graph->add(graph, "concat", (snug_values){flat, COUNT(parts)}, SNUG_ATTRS(SNUG_INT("axis", 0))));
}

static double relative_error(const double *got, const double *wanted, int count)
{
    double errors = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        errors += pow(got[i] - wanted[i], 2);
        squares += wanted[i] * wanted[i];
    }
    return sqrt(errors / squares);
}

/* Gives the error of the moves, relative to their size. With a scaler, a step that overflows precedes each. */
static double error_of(const char *options, const char *more_keys, const double *wanted)
{
    harness test;
    float values[ELEMENTS];
    const snug_array x = FLOAT_ARRAY("x", values, 1, ELEMENTS);
    probe_open(&test, build_parts, x, "'optimizer': {%s}%s", options, more_keys);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < ELEMENTS; i++)
            values[i] = (float)(sin(1.7 * i * i + step) * (1 + i % 7) * (1 + step % 3) / 8);
        if (strstr(more_keys, "scaler")) {
            const float kept = values[step];
            values[step] = INFINITY;
            assert_true(probe_step(&test, &x, 1).skipped);
            values[step] = kept;
        }
        probe_step(&test, &x, 1);
    }
    float *moves = values;
    for (int32_t i = 0; i < COUNT(parts); i++) {
        probe_read(&test, (snug_array){parts[i].name, parts[i].type, moves});
        for (int64_t k = 0; k < snug_type_elements(&parts[i].type); k++)
            *moves++ -= probe_first_value(k);
    }
    harness_close(&test);
    double sampled[SAMPLED];
    for (int i = 0; i < SAMPLED; i++)
        sampled[i] = values[ELEMENTS - 1 - i * STRIDE];
    return relative_error(sampled, wanted, SAMPLED);
}

static void assert_moves(const char *options, const double *wanted, double tolerance)
{
    static const char *const variants[] = {"", ", 'kernels': ['reference']", ", 'scaler': 'dynamic'",
                                           ", 'memory': {'early_update': true}"};
    for (int32_t i = 0; i < COUNT(variants); i++)
        assert_near(error_of(options, variants[i], wanted), 0, tolerance);
}

static void adafactor_gives_pytorchs_numbers(void **unused)
{
    (void)unused;
    assert_moves("'use': 'adafactor'", adafactor_defaults, 2e-5);
    assert_moves(
        "'use': 'adafactor', 'lr': 0.45, 'beta2_decay': -0.5, 'eps': [0.4, 0.5], 'd': 1.1, 'weight_decay': 0.1",
        adafactor_options, 2e-6);
}

/* The polynomial magnifies the rounding of bfloat16, so no two programs agree closely in it. Snug's may stray from
 * float32 half as far again as PyTorch's. */
static void assert_muon(const char *options, const double *bf16, const double *fp32)
{
    assert_moves(json_text("'use': 'muon', 'use_muon': true, 'ns_dtype': 'fp32'%s", options), fp32, 1e-4);
    assert_moves(json_text("'use': 'muon', 'use_muon': true%s", options), fp32,
                 1.5 * relative_error(bf16, fp32, SAMPLED));
}

static void muon_gives_pytorchs_numbers(void **unused)
{
    (void)unused;
    assert_muon("", muon_defaults_bf16, muon_defaults_fp32);
    assert_muon(", 'lr': 0.02, 'weight_decay': 0.3, 'momentum': 0.6, 'nesterov': false, "
                "'ns_coefficients': [2, -1.5, 0.5], 'ns_steps': 3, 'adjust_lr_fn': 'match_rms_adamw', "
                "'adamw_lr': 0.005, 'adamw_betas': [0.8, 0.95], 'adamw_eps': 0.1",
                muon_options_bf16, muon_options_fp32);
}

enum { LONG = 4096 + 77 };

static void build_long(snug_graph *graph, snug_value x)
{
    output_dot_product(graph, x, probe_state(graph, "w", SNUG_STATE_WEIGHT, TYPE(F32, LONG)));
}

/* The gradients are noisy, and their sizes span so many decades. After `live` steps the small half become 0. */
static void move_long(const char *keys, double decades, int live, int steps, double *out_moves)
{
    harness test;
    uint64_t seed = 5;
    float values[LONG];
    const snug_array x = FLOAT_ARRAY("x", values, 1, LONG);
    probe_open(&test, build_long, x, "%s", keys);
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < LONG; i++)
            values[i] = step >= live && i % 32 >= 16
                            ? 0
                            : (float)(pow(10, -decades * (i % 32) / 32) * (test_random_float(&seed) + sin(i) / 2));
        probe_step(&test, &x, 1);
    }
    probe_read(&test, FLOAT_ARRAY("w", values, LONG));
    for (int i = 0; i < LONG; i++)
        out_moves[i] = values[i] - probe_first_value(i);
    harness_close(&test);
}

static void adamw8bit_stays_near_adamw(void **unused)
{
    (void)unused;
    static double plain[LONG], quantised[LONG], slow[LONG];
    move_long("'optimizer': 'adamw'", 1, 1, 1, plain);
    move_long("'optimizer': 'adamw8bit'", 1, 1, 1, quantised);
    assert_memory_equal(plain, quantised, sizeof plain);

    move_long("'optimizer': 'adamw'", 1, 50, 50, plain);
    move_long("'optimizer': 'adamw8bit'", 1, 50, 50, quantised);
    move_long("'optimizer': 'adamw8bit', 'kernels': ['reference']", 1, 50, 50, slow);
    assert_true(relative_error(quantised, plain, LONG) > 0);
    assert_near(relative_error(quantised, plain, LONG), 0, 5e-2);
    assert_near(relative_error(quantised, slow, LONG), 0, 2e-3);

    move_long("'optimizer': {'use': 'adamw8bit', 'min_8bit_size': 5000}", 1, 50, 50, quantised);
    assert_memory_equal(plain, quantised, sizeof plain);
}

/* A second moment that rounded to 0 beside a first that did not would leave only eps to divide by. */
static void adamw8bit_takes_no_leap_where_gradients_are_tiny_and_stop(void **unused)
{
    (void)unused;
    static double moves[LONG];
    move_long("'optimizer': {'use': 'adamw8bit', 'lr': 0.001, 'weight_decay': 0}", 7, 5, 10, moves);
    for (int i = 0; i < LONG; i++)
        assert_near(moves[i], 0, 10 * 0.001 * 1.5);
}

static void bad_options_are_refused(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {{"'use': 'adamw8bit', 'betas': [0.9, 1]", "below 1"},
                                           {"'use': 'adamw8bit', 'eps': 0", "eps"},
                                           {"'use': 'adafactor', 'beta2_decay': 0.8", "beta2_decay"},
                                           {"'use': 'adafactor', 'eps': [0.1]", "two numbers"},
                                           {"'use': 'adafactor', 'eps': [-0.1, 1]", "eps"},
                                           {"'use': 'adafactor', 'd': 0.5", "optimizer.d"},
                                           {"'use': 'muon', 'ns_steps': 100", "ns_steps"},
                                           {"'use': 'muon', 'ns_coefficients': [1, 2]", "three numbers"},
                                           {"'use': 'muon', 'adjust_lr_fn': 'none'", "match_rms_adamw"},
                                           {"'use': 'muon', 'adamw_betas': [0.9]", "adamw_betas"}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        probe_open(&test, build_long, FLOAT_ARRAY("x", NULL, 1, LONG), "'optimizer': {%s}", cases[i][0]);
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(adafactor_gives_pytorchs_numbers),
                                       cmocka_unit_test(muon_gives_pytorchs_numbers),
                                       cmocka_unit_test(adamw8bit_stays_near_adamw),
                                       cmocka_unit_test(adamw8bit_takes_no_leap_where_gradients_are_tiny_and_stop),
                                       cmocka_unit_test(bad_options_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
