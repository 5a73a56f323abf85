/* Mixed precision: which values are 16-bit, that nothing stale or out of range comes of it, and that it learns. */
#include "probe.h"

#include <float.h>
#include <math.h>
#include <snug/half.h>

enum { SAMPLES = 8, WIDTH = 16, ELEMENTS = SAMPLES * WIDTH };

static const struct {
    const char *name;
    snug_dtype dtype;
} halves[] = {{"bf16", SNUG_BF16}, {"fp16", SNUG_F16}};

static float inputs[ELEMENTS];
#define INPUTS FLOAT_ARRAY("x", inputs, SAMPLES, WIDTH)

static int fill(void **unused)
{
    (void)unused;
    uint64_t seed = 5;
    for (int i = 0; i < ELEMENTS; i++)
        inputs[i] = test_random_float(&seed);
    return 0;
}

static snug_value linear(snug_graph *graph, const char *name, snug_value x)
{
    graph->set_name(graph, name);
    return emit_binary(graph, "matmul", x, probe_state(graph, name, SNUG_STATE_WEIGHT, TYPE(F32, WIDTH, WIDTH)));
}

static snug_value softmax(snug_graph *graph, snug_value x)
{
    return graph->add(graph, "softmax", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", 1)));
}

static void predict(harness *test, const char *output, float *out)
{
    assert_ok(test,
              snug_predict(test->runtime, &(snug_batch){&INPUTS, 1}, &FLOAT_ARRAY(output, out, SAMPLES, WIDTH), 1));
}

/* Whether 16 bits hold every element of the output exactly, which is next to impossible unless it was stored so. */
static bool is_narrow(harness *test, const char *output, snug_dtype dtype)
{
    float y[ELEMENTS];
    predict(test, output, y);
    bool narrow = true;
    for (int i = 0; i < ELEMENTS; i++) {
        assert_true(isfinite(y[i]));
        narrow &= y[i] == (dtype == SNUG_F16 ? snug_f16_to_float(snug_f16_from_float(y[i]))
                                             : snug_bf16_to_float(snug_bf16_from_float(y[i])));
    }
    return narrow;
}

static void build_classes(snug_graph *graph, snug_value x)
{
    const snug_value h = linear(graph, "body.first", x),
                     scale = probe_state(graph, "scale", SNUG_STATE_WEIGHT, TYPE(F32, WIDTH));
    const snug_value cube = emit_reshape(graph, h, (int64_t[]){snug_type_of(graph, x)->shape[0], 1, WIDTH}, 3);
    const snug_value pooled =
        graph->add(graph, "avg_pool", SNUG_VALUES(cube),
                   SNUG_ATTRS(LIST("kernel", 3), LIST("strides", 1), LIST("dilations", 1), LIST("pads", 1, 1)));
    graph->set_name(graph, "light");
    graph->output(graph, "logits", h);
    graph->output(graph, "pool", emit_reshape(graph, pooled, snug_type_of(graph, x)->shape, 2));
    graph->output(graph, "residual", emit_binary(graph, "add", x, emit_unary(graph, "gelu", h)));
    graph->output(graph, "norm", graph->add(graph, "layer_norm", SNUG_VALUES(h, scale), SNUG_NO_ATTRS));
    graph->output(graph, "softmax", softmax(graph, h));
    graph->output(graph, "exp", emit_unary(graph, "exp", h));
    graph->output(graph, "cumsum", graph->add(graph, "cumsum", SNUG_VALUES(h), SNUG_ATTRS(SNUG_INT("axis", 1))));
    graph->output(graph, "input", emit_unary(graph, "tanh", x));
    graph->output(graph, "body", linear(graph, "body.second", h));
    graph->output(graph, "head", linear(graph, "head", h));
}

/* `narrow` names the outputs that must be 16-bit; the others must not be. Fusion would hide the rounding. */
static void expect_classes(const char *options, const char *narrow)
{
    static const char *const outputs[] = {"logits", "pool",   "residual", "norm", "softmax",
                                          "exp",    "cumsum", "input",    "body", "head"};
    for (int32_t half = 0; half < COUNT(halves); half++) {
        harness test;
        probe_open(&test, build_classes, INPUTS, "'kernels': ['reference'], 'precision': {'use': '%s'%s}",
                   halves[half].name, options);
        for (int32_t i = 0; i < COUNT(outputs); i++)
            if (is_narrow(&test, outputs[i], halves[half].dtype) != (strstr(narrow, outputs[i]) != NULL))
                fail_msg("%s%s: %s has the wrong precision", halves[half].name, options, outputs[i]);
        harness_close(&test);
    }
}

static void operators_follow_their_precision_class(void **unused)
{
    (void)unused;
    expect_classes("", "logits pool residual norm softmax body head");
}

static void named_nodes_and_operators_stay_in_float32(void **unused)
{
    (void)unused;
    expect_classes(", 'float32_nodes': ['head']", "logits pool residual norm softmax body");
    expect_classes(", 'float32_nodes': ['body.*', '!*.second']", "body head");
    expect_classes(", 'float32_operators': ['*_norm', 'softmax']", "logits pool residual body head");
}

static void a_pattern_that_matches_nothing_is_an_error(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {{"'float32_nodes': ['head', 'body']", "\"body\" matches no node"},
                                           {"'float32_operators': ['conv']", "\"conv\" matches no operator"}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        probe_open(&test, build_classes, INPUTS, "'precision': {'use': 'bf16', %s}", cases[i][0]);
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

/* Each output is 1 / WIDTH everywhere, but not if all that meets a 16-bit value is narrowed. */
static void build_ranges(snug_graph *graph, snug_value x)
{
    const snug_value h = linear(graph, "w", x),
                     zeros = emit_unary(graph, "relu", emit_unary(graph, "neg", emit_unary(graph, "abs", h)));
    const snug_value ones = emit_cast(graph, emit_with_scalar(graph, "less", x, 2), SNUG_F32);
    const snug_value mask = emit_with_scalar(graph, "mul", ones, -FLT_MAX);
    graph->output(graph, "mask", softmax(graph, emit_unary(graph, "copy", emit_binary(graph, "add", h, mask))));
    const snug_value filled =
        emit_where(graph, emit_with_scalar(graph, "less", x, 2), emit_scalar(graph, SNUG_F32, -FLT_MAX), h);
    graph->output(graph, "fill", softmax(graph, filled));
    const snug_value computed =
        emit_unary(graph, "neg", emit_unary(graph, "exp", emit_with_scalar(graph, "mul", ones, 30)));
    graph->output(graph, "unseen mask", softmax(graph, emit_binary(graph, "add", h, computed)));
    const snug_value rstd = emit_unary(graph, "rsqrt", emit_with_scalar(graph, "add", zeros, 1e-12));
    graph->output(graph, "epsilon",
                  emit_with_scalar(graph, "add", emit_binary(graph, "mul", zeros, rstd), 1.0 / WIDTH));

    const snug_value position = emit_narrow(graph, emit_with_scalar(graph, "mul", ones, 4099), 1, 0, 1);
    const snug_value angles = emit_binary(graph, "matmul", position, emit_filled(graph, &TYPE(F32, 1, WIDTH), 1));
    graph->output(graph, "position", emit_with_scalar(graph, "sub", angles, 4099 - 1.0 / WIDTH));

    const snug_value large = emit_with_scalar(graph, "add", zeros, 60000);
    const snug_value sum = emit_reduce(graph, "sum", large, 1U << 1, true);
    graph->output(graph, "sum",
                  emit_binary(graph, "div", emit_unary(graph, "exp", emit_unary(graph, "log", large)), sum));
}

static void what_16_bits_cannot_hold_stays_in_float32(void **unused)
{
    (void)unused;
    static const char *const outputs[] = {"mask", "fill", "unseen mask", "epsilon", "position", "sum"};
    for (int32_t half = 0; half < COUNT(halves); half++) {
        harness test;
        probe_open(&test, build_ranges, INPUTS, "'precision': '%s'", halves[half].name);
        for (int32_t output = 0; output < COUNT(outputs); output++) {
            float y[ELEMENTS];
            predict(&test, outputs[output], y);
            for (int i = 0; i < ELEMENTS; i++)
                if (!(fabsf(y[i] - 1.0F / WIDTH) < 1e-6F))
                    fail_msg("%s: %s is %g", halves[half].name, outputs[output], y[i]);
        }
        harness_close(&test);
    }
}

static void build_long_product(snug_graph *graph, snug_value x)
{
    const snug_value ones =
        emit_cast(graph, emit_with_scalar(graph, "less", emit_narrow(graph, x, 1, 0, 1), 2), SNUG_F32);
    const snug_value rows = emit_expand(graph, ones, (int64_t[]){snug_type_of(graph, x)->shape[0], 8192}, 2);
    graph->output(graph, "y",
                  emit_binary(graph, "matmul", rows, emit_filled(graph, &TYPE(F32, 8192, WIDTH), 1 + 0x1p-12)));
}

/* Narrowing makes every term 1. A 16-bit sum of those would stall at 256 or 2048. */
static void products_take_16_bits_and_accumulate_in_float32(void **unused)
{
    (void)unused;
    for (int32_t half = 0; half < COUNT(halves); half++) {
        harness test;
        float y[ELEMENTS];
        probe_open(&test, build_long_product, INPUTS, "'precision': '%s'", halves[half].name);
        predict(&test, "y", y);
        assert_near(y[ELEMENTS - 1], 8192, 0);
        harness_close(&test);
    }
}

static void build_linear(snug_graph *graph, snug_value x)
{
    graph->output(graph, "logits", linear(graph, "w", x));
}

#define WEIGHT(data) FLOAT_ARRAY("w", data, WIDTH, WIDTH)

static double regress(harness *test)
{
    return probe_step(test, (snug_array[]){INPUTS, FLOAT_ARRAY("labels", inputs, SAMPLES, WIDTH)}, 2).loss;
}

/* The runtime predicts, and its next step sees, what a new one does that is given its weights. */
static void expect_fresh(harness *test, const char *precision)
{
    harness fresh;
    float w[WIDTH * WIDTH], got[ELEMENTS], wanted[ELEMENTS];
    probe_read(test, WEIGHT(w));
    probe_open(&fresh, build_linear, INPUTS, "'precision': '%s', 'loss': 'mse', 'scaler': 'none'", precision);
    assert_ok(&fresh, snug_write_weight(fresh.runtime, &WEIGHT(w)));
    predict(&fresh, "logits", wanted);
    predict(test, "logits", got);
    assert_memory_equal(got, wanted, sizeof got);
    assert_near(regress(test), regress(&fresh), 0);
    harness_close(&fresh);
}

static void no_stale_copy_of_a_weight_survives(void **unused)
{
    (void)unused;
    for (int32_t half = 0; half < COUNT(halves); half++) {
        const char *name = halves[half].name, *other = halves[1 - half].name,
                   *file = scratch_path("%s.safetensors", name);
        harness test;
        probe_open(&test, build_linear, INPUTS,
                   "'precision': '%s', 'loss': 'mse', 'optimizer': {'use': 'sgd', 'lr': 1}", name);
        expect_fresh(&test, name);
        assert_ok(&test, snug_save_weights(test.runtime, file));
        expect_fresh(&test, name);
        assert_ok(&test, snug_write_weight(test.runtime, &WEIGHT(((float[WIDTH *WIDTH]){3, 2, 1}))));
        expect_fresh(&test, name);
        assert_ok(&test, snug_load_weights(test.runtime, file));
        expect_fresh(&test, name);
        assert_ok(&test, snug_swap(test.runtime, json_text("{'precision': '%s'}", other)));
        expect_fresh(&test, other);
        harness_close(&test);
    }
}

static void master_weights_take_steps_too_small_for_16_bits(void **unused)
{
    (void)unused;
    harness test;
    float w[WIDTH * WIDTH];
    probe_open(&test, build_linear, INPUTS,
               "'precision': 'bf16', 'loss': 'mse', 'optimizer': {'use': 'adam', 'lr': 1e-6}");
    regress(&test);
    probe_read(&test, WEIGHT(w));
    for (int i = 0; i < COUNT(w); i++)
        assert_near(fabsf(w[i] - probe_first_value(i)), 1e-6, 1e-7);
    harness_close(&test);
}

/* The gradient of the product is below half of float16's smallest number, 6e-8. */
static void build_faint(snug_graph *graph, snug_value x)
{
    const snug_value squares = emit_with_scalar(graph, "pow", linear(graph, "w", x), 2);
    graph->output(graph, "loss",
                  emit_with_scalar(graph, "mul", emit_reduce(graph, "sum", squares, UINT32_MAX, false), 1e-9));
}

/* The last loss as a share of the first. */
static double loss_left(probe_fn *build, const char *keys)
{
    harness test;
    int64_t labels[SAMPLES] = {3, 1, 4, 1, 5, 9, 2, 6};
    const snug_array arrays[] = {INPUTS, {"labels", TYPE(I64, SAMPLES), labels}};
    probe_open(&test, build, INPUTS, "%s, 'optimizer': {'use': 'adam', 'lr': 0.02, 'eps': 1e-15}", keys);
    const double first = probe_step(&test, arrays, 2).loss;
    double last = first;
    for (int step = 0; step < 60; step++)
        last = probe_step(&test, arrays, 2).loss;
    harness_close(&test);
    return last / first;
}

static void gradients_that_underflow_need_a_scaler(void **unused)
{
    (void)unused;
    assert_near(loss_left(build_faint, "'precision': 'fp16', 'scaler': 'none'"), 1, 0);
    assert_true(loss_left(build_faint, "'precision': 'fp16', 'scaler': 'dynamic'") < 0.01);
    assert_true(loss_left(build_faint, "'precision': 'fp16'") < 0.01);
    assert_true(loss_left(build_faint, "'precision': 'bf16'") < 0.01);
}

static void build_classifier(snug_graph *graph, snug_value x)
{
    const snug_value h = graph->add(graph, "layer_norm", SNUG_VALUES(linear(graph, "first", x)), SNUG_NO_ATTRS);
    graph->output(graph, "logits",
                  linear(graph, "second", emit_dropout(graph, emit_unary(graph, "gelu", h), 0.1, 0, 0)));
}

static void every_precision_learns_with_every_scaler(void **unused)
{
    (void)unused;
    static const char *const precisions[] = {"fp32", "bf16", "fp16"};
    static const char *const scalers[] = {"'none'", "{'use': 'static', 'scale': 1000}", "'dynamic'"};
    for (int32_t i = 0; i < COUNT(precisions); i++)
        for (int32_t j = 0; j < COUNT(scalers); j++)
            assert_true(loss_left(build_classifier,
                                  json_text("'precision': '%s', 'scaler': %s", precisions[i], scalers[j])) < 0.05);
}

static double activation_bytes(const char *model, const char *precision)
{
    harness test;
    harness_open(&test,
                 "{'model': {'use': 'zoo', 'name': '%s'}, 'data': {'train': 'synthetic'}, 'train': {'batch': 8}, "
                 "'checkpoint': 'none', 'precision': '%s', 'device': {'use': 'cpu', 'threads': 1}}",
                 model, precision);
    assert_ok(&test, snug_plan(test.runtime));
    const double bytes = harness_number(&test, "plan", -1, "activation_bytes");
    harness_close(&test);
    return bytes;
}

static void activations_take_little_more_than_half_the_memory(void **unused)
{
    (void)unused;
    assert_true(activation_bytes("resnet50", "bf16") <= 0.55 * activation_bytes("resnet50", "fp32"));
    assert_true(activation_bytes("bert", "bf16") <= 0.55 * activation_bytes("bert", "fp32"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(operators_follow_their_precision_class),
                                       cmocka_unit_test(named_nodes_and_operators_stay_in_float32),
                                       cmocka_unit_test(a_pattern_that_matches_nothing_is_an_error),
                                       cmocka_unit_test(what_16_bits_cannot_hold_stays_in_float32),
                                       cmocka_unit_test(products_take_16_bits_and_accumulate_in_float32),
                                       cmocka_unit_test(no_stale_copy_of_a_weight_survives),
                                       cmocka_unit_test(master_weights_take_steps_too_small_for_16_bits),
                                       cmocka_unit_test(gradients_that_underflow_need_a_scaler),
                                       cmocka_unit_test(every_precision_learns_with_every_scaler),
                                       cmocka_unit_test(activations_take_little_more_than_half_the_memory)};
    return cmocka_run_group_tests(tests, fill, NULL);
}
