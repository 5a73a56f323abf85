/* Ten steps of each optimizer against PyTorch's formulas, worked in double precision. */
#include "probe.h"

#include <math.h>

enum { WEIGHTS = 37, STEPS = 10 };

typedef struct recipe {
    const char *options;
    double lr, decay, momentum, dampening, beta1, beta2, eps; /* eps is 0 for SGD */
    bool nesterov, decoupled;
} recipe;

#define ADAM_DEFAULTS .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8

static const recipe recipes[] = {
    {"'use': 'sgd'", .lr = 0.001},
    {"'use': 'sgd', 'lr': 0.1, 'weight_decay': 0.05", .lr = 0.1, .decay = 0.05},
    {"'use': 'sgd', 'lr': 0.1, 'momentum': 0.9, 'dampening': 0.3", .lr = 0.1, .momentum = 0.9, .dampening = 0.3},
    {"'use': 'sgd', 'lr': 0.1, 'momentum': 0.8, 'nesterov': true, 'weight_decay': 0.05", .lr = 0.1, .decay = 0.05,
     .momentum = 0.8, .nesterov = true},
    {"'use': 'adam'", .lr = 0.001, ADAM_DEFAULTS},
    {"'use': 'adam', 'lr': 0.1, 'betas': [0, 0.9], 'eps': 0.01, 'weight_decay': 0.1", .lr = 0.1, .decay = 0.1,
     .beta2 = 0.9, .eps = 0.01},
    {"'use': 'adamw'", .lr = 0.001, .decay = 0.01, ADAM_DEFAULTS, .decoupled = true},
    {"'use': 'adamw', 'lr': 0.1, 'weight_decay': 0.2", .lr = 0.1, .decay = 0.2, ADAM_DEFAULTS, .decoupled = true},
};

typedef struct oracle {
    double w[WEIGHTS], m[WEIGHTS], v[WEIGHTS];
    int steps;
    uint64_t seed;
} oracle;

static void update(const recipe *how, oracle *state, int i, double g)
{
    double *w = &state->w[i], *m = &state->m[i], *v = &state->v[i];
    if (how->decoupled)
        *w *= 1 - how->lr * how->decay;
    else
        g += how->decay * *w;
    if (how->eps == 0) {
        *m = state->steps == 1 ? g : how->momentum * *m + (1 - how->dampening) * g;
        *w -= how->lr * (how->nesterov ? g + how->momentum * *m : *m);
        return;
    }
    *m = how->beta1 * *m + (1 - how->beta1) * g;
    *v = how->beta2 * *v + (1 - how->beta2) * g * g;
    *w -= how->lr / (1 - pow(how->beta1, state->steps)) * *m /
          (sqrt(*v) / sqrt(1 - pow(how->beta2, state->steps)) + how->eps);
}

/* The weight's gradient is the input. */
static void build(snug_graph *graph, snug_value x)
{
    const snug_value w = probe_state(graph, "w", SNUG_STATE_WEIGHT, TYPE(F32, WEIGHTS));
    graph->output(graph, "loss", emit_reduce(graph, "sum", emit_binary(graph, "mul", x, w), UINT32_MAX, false));
}

static oracle start(harness *test, const char *options, const char *more_keys)
{
    oracle state = {.seed = 7};
    for (int i = 0; i < WEIGHTS; i++)
        state.w[i] = probe_first_value(i);
    probe_open(test, build, FLOAT_ARRAY("x", NULL, 1, WEIGHTS), "'optimizer': {%s}%s", options, more_keys);
    return state;
}

static void follow(harness *test, const recipe *how, oracle *state, double clip_norm)
{
    for (int step = 0; step < STEPS; step++) {
        float gradient[WEIGHTS], w[WEIGHTS];
        double squares = 0;
        for (int i = 0; i < WEIGHTS; i++) {
            gradient[i] = test_random_float(&state->seed);
            squares += (double)gradient[i] * gradient[i];
        }
        probe_step(test, &FLOAT_ARRAY("x", gradient, 1, WEIGHTS), 1);
        probe_read(test, FLOAT_ARRAY("w", w, WEIGHTS));
        state->steps++;
        for (int i = 0; i < WEIGHTS; i++) {
            update(how, state, i, gradient[i] * fmin(1, clip_norm / (sqrt(squares) + 1e-6)));
            assert_near(w[i], state->w[i], 1e-6);
        }
    }
}

static void every_optimizer_follows_its_formula(void **unused)
{
    (void)unused;
    static const char *const variants[] = {"", ", 'kernels': ['reference']",
                                           ", 'scaler': 'dynamic', 'train': {'batch': 1, 'clip_norm': 3.5}"};
    for (int32_t i = 0; i < COUNT(recipes); i++)
        for (int32_t variant = 0; variant < COUNT(variants); variant++) {
            harness test;
            oracle state = start(&test, recipes[i].options, variants[variant]);
            follow(&test, &recipes[i], &state, variant == 2 ? 3.5 : INFINITY);
            harness_close(&test);
        }
}

static void swap_to(harness *test, const recipe *how)
{
    assert_ok(test, snug_swap(test->runtime, json_text("{'optimizer': {%s}}", how->options)));
}

static void a_swap_keeps_adams_moments_and_takes_nothing_from_sgd(void **unused)
{
    (void)unused;
    const recipe *sgd = &recipes[2], *adam = &recipes[4], *adamw = &recipes[7];
    harness test;
    oracle state = start(&test, sgd->options, "");
    follow(&test, sgd, &state, INFINITY);
    swap_to(&test, adam);
    memset(state.m, 0, sizeof state.m);
    state.steps = 0;
    follow(&test, adam, &state, INFINITY);
    swap_to(&test, adamw);
    follow(&test, adamw, &state, INFINITY);
    harness_close(&test);
}

static void options_that_pytorch_refuses_are_refused(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {
        {"'use': 'sgd', 'lr': -1", "lr"},
        {"'use': 'sgd', 'momentum': -0.1", "momentum"},
        {"'use': 'sgd', 'nesterov': true", "needs a momentum"},
        {"'use': 'sgd', 'nesterov': true, 'momentum': 0.9, 'dampening': 0.1", "a dampening of 0"},
        {"'use': 'adam', 'betas': [0.9, 1]", "below 1"},
        {"'use': 'adamw', 'betas': [0.9]", "two numbers"},
        {"'use': 'adam', 'eps': -1e-8", "eps"},
        {"'use': 'adamw', 'weight_decay': -1", "weight_decay"}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        start(&test, cases[i][0], "");
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_optimizer_follows_its_formula),
                                       cmocka_unit_test(a_swap_keeps_adams_moments_and_takes_nothing_from_sgd),
                                       cmocka_unit_test(options_that_pytorch_refuses_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
