/* Weighted losses, Dice and the metrics, against what reference_metrics.py gets from PyTorch, MONAI and scikit-learn.
 */
#include "probe.h"

#include <math.h>

enum { SAMPLES = 24, CLASSES = 4, ELEMENTS = SAMPLES * CLASSES };

#define WEIGHTS "[0.01, 0.2, 0.03, 0.05]"
#define EXPECTED(...) ((const expected[]){__VA_ARGS__, {0}})

typedef struct expected {
    const char *field;
    double value;
} expected;

static float logits[ELEMENTS], yes[ELEMENTS];
static int64_t classes[ELEMENTS], bits[ELEMENTS], with_ignored[SAMPLES];

static void build(snug_graph *graph, snug_value x)
{
    graph->output(graph, "logits", emit_unary(graph, "copy", x));
}

static int fill(void **unused)
{
    (void)unused;
    for (int i = 0; i < ELEMENTS; i++) {
        logits[i] = (float)(3 * sin(1.7 * i * i));
        classes[i] = (i * i + i / 3) % 7 % CLASSES;
        yes[i] = (float)(bits[i] = classes[i] % 2);
    }
    memcpy(with_ignored, classes, sizeof with_ignored);
    with_ignored[5] = -100;
    return 0;
}

/* `norm` is that of the gradient, and `words` are in the event. */
static void expect(const char *loss, snug_type type, snug_array target, double norm, const expected *fields,
                   const char *words)
{
    static const char *const variants[] = {"", ", 'kernels': ['reference']",
                                           ", 'train': {'batch': 3, 'micro_batch': 1}"};
    for (int32_t variant = 0; variant < COUNT(variants); variant++) {
        harness test;
        float gradient[ELEMENTS];
        const snug_array arrays[] = {{"x", type, logits}, target};
        const snug_batch batch = {arrays, 2};
        probe_open(&test, build, arrays[0], "'loss': {%s}%s", loss, variants[variant]);
        assert_ok(&test, snug_evaluate(test.runtime, &batch, NULL));
        for (const expected *wanted = fields; wanted->field; wanted++)
            assert_near(harness_number(&test, "eval", -1, wanted->field), wanted->value, 2e-6 * fabs(wanted->value));
        assert_contains(test.events, words);
        assert_ok(&test, snug_gradients(test.runtime, &batch, &(snug_array){"x", type, gradient}, 1, NULL));
        double squares = 0;
        for (int i = 0; i < ELEMENTS; i++)
            squares += (double)gradient[i] * gradient[i];
        assert_near(sqrt(squares), norm, 2e-6 * norm);
        harness_close(&test);
    }
}

static void classes_with_and_without_weights(void **unused)
{
    (void)unused;
    const snug_type type = TYPE(F32, SAMPLES, CLASSES);
    const snug_array labels = {"labels", TYPE(I64, SAMPLES), with_ignored};
    expect("", type, labels, 0.2203005,
           EXPECTED({"loss", 2.858847}, {"accuracy", 0.2173913}, {"precision", 0.2047619}, {"recall", 0.2458333},
                    {"f1", 0.2200758}),
           "confusion=2,4,2,0,2,0,1,4,2,0,1,0,1,1,1,2");
    expect("'weight': " WEIGHTS, type, labels, 0.3293954, EXPECTED({"loss", 3.290098}, {"accuracy", 0.2173913}), "");
    expect("'weight': " WEIGHTS ", 'label_smoothing': 0.1", type, labels, 0.3051839, EXPECTED({"loss", 3.201611}), "");
    expect("'weight': " WEIGHTS, type, (snug_array){"labels", type, yes}, 0.03418939, EXPECTED({"loss", 0.4666292}),
           "");
    expect("", TYPE(F32, 4, 6, CLASSES), (snug_array){"labels", TYPE(I64, 4, 6), with_ignored}, 0.2203005,
           EXPECTED({"perplexity", 17.4414}), "");
}

static void labels_and_quantities(void **unused)
{
    (void)unused;
    const snug_type wide = TYPE(F32, SAMPLES, CLASSES), narrow = TYPE(F32, ELEMENTS, 1);
    expect("'use': 'bce_with_logits', 'pos_weight': " WEIGHTS, wide, (snug_array){"labels", wide, yes}, 0.0432382,
           EXPECTED({"loss", 0.5878208}, {"accuracy", 0.4270833}, {"precision", 0.5073489}, {"recall", 0.4107143},
                    {"f1", 0.4479618}),
           "");
    expect("'use': 'bce_with_logits', 'pos_weight': 3", narrow, (snug_array){"labels", narrow, yes}, 0.1629405,
           EXPECTED({"loss", 2.89753}, {"precision", 0.4320261}, {"recall", 0.4303571}, {"f1", 0.425525}), "");
    expect("'use': 'mse'", wide, (snug_array){"labels", wide, yes}, 0.4843236,
           EXPECTED({"mae", 2.103771}, {"rmse", 2.372691}, {"r2", -22.16205}), "");
}

static void dice_and_iou(void **unused)
{
    (void)unused;
    const snug_type type = TYPE(F32, 4, CLASSES, 2, 3);
    const snug_array masks = {"labels", TYPE(I64, 4, 2, 3), classes};
    expect("'use': 'dice'", type, masks, 0.03790974,
           EXPECTED({"loss", 0.657811}, {"accuracy", 0.5}, {"f1", 0.4776335}, {"iou", 0.325}), "");
    expect("'use': 'dice', 'include_background': false, 'lambda_ce': 0.5", type, masks, 0.1168087,
           EXPECTED({"loss", 1.67784}), "");
    expect("'use': 'dice'", TYPE(F32, 4, 1, 4, 6), (snug_array){"labels", TYPE(I64, 4, 4, 6), bits}, 0.01571599,
           EXPECTED({"loss", 0.5262574}, {"iou", 0.2707236}), "");
}

static void weights_that_do_not_fit_are_refused(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {
        {"'weight': [1, 2]", "loss.weight has 2 numbers, but the model has 4 classes"},
        {"'weight': 'balanced'", "needs to count the classes of data.train"},
        {"'weight': 'even'", "unknown value"},
        {"'weight': [1, 1, 1, -1]", "must be from 0"},
    };
    const snug_array arrays[] = {FLOAT_ARRAY("x", logits, SAMPLES, CLASSES), {"labels", TYPE(I64, SAMPLES), classes}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        probe_open(&test, build, arrays[0], "'loss': {%s}", cases[i][0]);
        assert_fails(&test, snug_evaluate(test.runtime, &(snug_batch){arrays, 2}, NULL), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes_with_and_without_weights),
        cmocka_unit_test(labels_and_quantities),
        cmocka_unit_test(dice_and_iou),
        cmocka_unit_test(weights_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, fill, NULL);
}
