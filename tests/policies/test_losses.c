/* Each loss, its gradient and its accuracy, against formulas worked in double precision. */
#include "probe.h"

#include <math.h>

/* The output is [SAMPLES, SIDE, SIDE], so that either of the last two axes can hold the classes. */
enum { SAMPLES = 3, SIDE = 5, ROWS = SAMPLES * SIDE, ELEMENTS = ROWS * SIDE };

typedef struct expectation {
    double sum, count, correct, slopes[ELEMENTS];
} expectation;

static float logits[ELEMENTS], targets[ELEMENTS];
static int64_t labels[ROWS];

static void build(snug_graph *graph, snug_value x)
{
    graph->output(graph, "logits", emit_unary(graph, "copy", x));
}

static int fill(void **unused)
{
    (void)unused;
    uint64_t seed = 3;
    for (int i = 0; i < ELEMENTS; i++) {
        logits[i] = test_random_float(&seed) * (i < SIDE ? 200.0F : 3.0F); /* the first would overflow exp */
        targets[i] = (test_random_float(&seed) + 1) / 2;
    }
    for (int row = 0; row < ROWS; row++)
        labels[row] = test_random_below(&seed, SIDE);
    return 0;
}

static void expect(const char *loss, snug_array target, const expectation *wanted)
{
    static const char *const variants[] = {"", ", 'kernels': ['reference']",
                                           ", 'train': {'batch': 3, 'micro_batch': 2}"};
    const double count = fmax(wanted->count, 1);
    for (int32_t variant = 0; variant < COUNT(variants); variant++) {
        harness test;
        float gradient[ELEMENTS];
        const snug_array arrays[] = {FLOAT_ARRAY("x", logits, SAMPLES, SIDE, SIDE), target};
        const snug_batch batch = {arrays, 2};
        snug_result result = {.size = sizeof result};
        probe_open(&test, build, arrays[0], "'loss': {%s}%s", loss, variants[variant]);
        assert_ok(&test, snug_evaluate(test.runtime, &batch, &result));
        assert_near(result.loss, wanted->sum / count, 1e-6 * wanted->sum / count);
        if (isnan(wanted->correct))
            assert_true(isnan(result.accuracy));
        else if (wanted->count > 0)
            assert_near(result.accuracy, wanted->correct / count, 1e-6);
        assert_ok(&test,
                  snug_gradients(test.runtime, &batch, &FLOAT_ARRAY("x", gradient, SAMPLES, SIDE, SIDE), 1, NULL));
        for (int i = 0; i < ELEMENTS; i++)
            assert_near(gradient[i], wanted->slopes[i] / count, 1e-6);
        harness_close(&test);
    }
}

#define FLOAT_TARGETS FLOAT_ARRAY("labels", targets, SAMPLES, SIDE, SIDE)
#define LABELS(data) ((snug_array){"labels", TYPE(I64, SAMPLES, SIDE), (data)})

static void element_wise_losses(void **unused)
{
    (void)unused;
    expectation mse = {.count = ELEMENTS, .correct = NAN}, l1 = mse, bce = {.count = ELEMENTS};
    for (int i = 0; i < ELEMENTS; i++) {
        const double x = logits[i], t = targets[i];
        mse.sum += (x - t) * (x - t);
        mse.slopes[i] = 2 * (x - t);
        l1.sum += fabs(x - t);
        l1.slopes[i] = x > t ? 1 : -1;
        bce.sum += fmax(x, 0) - x * t + log1p(exp(-fabs(x)));
        bce.slopes[i] = 1 / (1 + exp(-x)) - t;
        bce.correct += (x > 0) == (t > 0.5);
    }
    expect("'use': 'mse'", FLOAT_TARGETS, &mse);
    expect("'use': 'mse'", FLOAT_ARRAY("labels", targets, SAMPLES, SIDE, 1, SIDE), &mse);
    expect("'use': 'l1'", FLOAT_TARGETS, &l1);
    expect("'use': 'bce_with_logits'", FLOAT_TARGETS, &bce);
}

/* With no labels, `targets` weighs the classes. */
static expectation cross_entropy(const int64_t *classes, int axis, int64_t ignored, double smoothing)
{
    expectation result = {0};
    for (int row = 0; row < ROWS; row++) {
        if (classes && classes[row] == ignored)
            continue;
        const int stride = axis == 1 ? SIDE : 1, first = axis == 1 ? row / SIDE * SIDE * SIDE + row % SIDE : row * SIDE;
        double weights[SIDE], exponentials = 0, mass = 0;
        int guess = 0, truth = 0;
        for (int c = 0; c < SIDE; c++) {
            const int at = first + c * stride;
            weights[c] = (classes ? c == classes[row] : targets[at]) * (1 - smoothing) + smoothing / SIDE;
            mass += weights[c];
            exponentials += exp((double)logits[at]);
            guess = logits[at] > logits[first + guess * stride] ? c : guess;
            truth = weights[c] > weights[truth] ? c : truth;
        }
        for (int c = 0; c < SIDE; c++) {
            const double probability = exp((double)logits[first + c * stride]) / exponentials;
            result.sum -= weights[c] * log(probability);
            result.slopes[first + c * stride] = mass * probability - weights[c];
        }
        result.count++;
        result.correct += guess == truth;
    }
    return result;
}

static void cross_entropy_with_labels(void **unused)
{
    (void)unused;
    expectation wanted = cross_entropy(labels, 2, -100, 0);
    expect("'use': 'cross_entropy'", LABELS(labels), &wanted);
    expect("'use': 'cross_entropy'", (snug_array){"labels", TYPE(I64, SAMPLES, 1, SIDE), labels}, &wanted);
    wanted = cross_entropy(labels, 1, 2, 0.2);
    assert_true(wanted.count < ROWS);
    expect("'use': 'cross_entropy', 'class_axis': 1, 'ignore_index': 2, 'label_smoothing': 0.2", LABELS(labels),
           &wanted);
}

static void cross_entropy_with_probabilities(void **unused)
{
    (void)unused;
    expectation wanted = cross_entropy(NULL, 2, 0, 0);
    expect("'use': 'cross_entropy'", FLOAT_TARGETS, &wanted);
    wanted = cross_entropy(NULL, 1, 0, 0.1);
    expect("'use': 'cross_entropy', 'class_axis': -2, 'label_smoothing': 0.1", FLOAT_TARGETS, &wanted);
}

static void no_valid_target_gives_zeros(void **unused)
{
    (void)unused;
    int64_t ignored[ROWS];
    for (int row = 0; row < ROWS; row++)
        ignored[row] = -100;
    expect("'use': 'cross_entropy', 'label_smoothing': 0.1", LABELS(ignored), &(expectation){0});
}

static void expect_refusal(const char *loss, snug_array target, const char *words)
{
    harness test;
    const snug_array arrays[] = {FLOAT_ARRAY("x", logits, SAMPLES, SIDE, SIDE), target};
    probe_open(&test, build, arrays[0], "'loss': {%s}", loss);
    assert_fails(&test, snug_evaluate(test.runtime, &(snug_batch){arrays, 2}, NULL), SNUG_BAD_INPUT, words);
    harness_close(&test);
}

static void bad_targets_and_axes_are_refused(void **unused)
{
    (void)unused;
    expect_refusal("'use': 'cross_entropy'", LABELS(((int64_t[ROWS]){[SIDE] = SIDE})), "sample 1");
    expect_refusal("'use': 'cross_entropy'", LABELS(((int64_t[ROWS]){[2 * SIDE] = -1})), "sample 2");
    expect_refusal("'use': 'cross_entropy', 'class_axis': 3", LABELS(labels), "an axis from 1 to 2");
    expect_refusal("'use': 'cross_entropy', 'class_axis': 0", LABELS(labels), "an axis from 1 to 2");
    expect_refusal("'use': 'mse'", FLOAT_ARRAY("labels", targets, SAMPLES, SIDE, 1), "labels");
}

static void expect_cause(const char *loss, snug_array model_input, snug_array x, snug_array target, const char *cause)
{
    harness test;
    probe_open(&test, build, model_input, "'loss': '%s'", loss);
    assert_fails(&test, snug_evaluate(test.runtime, &(snug_batch){(snug_array[]){x, target}, 2}, NULL), SNUG_BAD_INPUT,
                 cause);
    harness_close(&test);
}

static void a_shape_that_does_not_fit_is_given_its_likely_cause(void **state)
{
    (void)state;
    const snug_array picture = FLOAT_ARRAY("x", logits, 2, 3, 4), row = FLOAT_ARRAY("x", logits, 2, 3);
    const snug_array mask = FLOAT_ARRAY("labels", targets, 2, 4), numbers = FLOAT_ARRAY("labels", targets, 2);
    expect_cause("cross_entropy", picture, picture, mask, "set loss.class_axis to 1");
    expect_cause("cross_entropy", picture, FLOAT_ARRAY("x", logits, 2, 4, 3), mask, "its channels last");
    expect_cause("mse", row, row, numbers, "for classes use cross_entropy");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_shape_that_does_not_fit_is_given_its_likely_cause),
                                       cmocka_unit_test(element_wise_losses),
                                       cmocka_unit_test(cross_entropy_with_labels),
                                       cmocka_unit_test(cross_entropy_with_probabilities),
                                       cmocka_unit_test(no_valid_target_gives_zeros),
                                       cmocka_unit_test(bad_targets_and_axes_are_refused)};
    return cmocka_run_group_tests(tests, fill, NULL);
}
