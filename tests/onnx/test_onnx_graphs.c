/* What the importer makes of whole graphs: batches, randomness, control flow and plugins' operators. */
#include "writer.h"

#include "common/emit.h"

#include <math.h>
#include <stdlib.h>

#define SGD "'optimizer': {'use': 'sgd', 'lr': 0.1}, 'loss': {'use': 'mse', 'output': 'y', 'target': 't'}"

enum { MOST = 4096 };

static snug_array matrix(const char *name, int64_t rows, int64_t columns, float *data)
{
    return (snug_array){name, {SNUG_F32, 2, {rows, columns}}, data};
}

static void fill_randomly(float *data, int count, uint64_t seed)
{
    for (int i = 0; i < count; i++)
        data[i] = test_random_float(&seed);
}

static snug_type predict(harness *test, snug_array x, float *y)
{
    snug_array output = {0};
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){&x, 1}, &output, 1));
    output.data = y;
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){&x, 1}, &output, 1));
    return output.type;
}

static double step_on(harness *test, int64_t samples, int64_t width, uint64_t seed)
{
    float x[MOST], t[MOST];
    fill_randomly(x, MOST, seed);
    fill_randomly(t, MOST, ~seed);
    const snug_array arrays[] = {matrix("x", samples, width, x), matrix("t", samples, width, t)};
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_step(test->runtime, &(snug_batch){arrays, 2}, &result));
    return result.loss;
}

static void assert_prediction(const char *text, const char *more, int count, const float *expected)
{
    harness test;
    float x[] = {1, 2, 3, 4, 5, 6}, y[MOST];
    open_model(&test, text, more);
    const snug_type type = predict(&test, matrix("x", 2, 3, x), y);
    assert_int_equal(snug_type_elements(&type), count);
    for (int i = 0; i < count; i++)
        assert_near(y[i], expected[i], 1e-6);
    harness_close(&test);
}

static void running_statistics_follow_pytorch_with_onnxs_momentum(void **state)
{
    (void)state;
    /* An attribute, and how much the old value weighs then. */
    static const struct {
        const char *attribute;
        double kept;
    } cases[] = {{"", 0.9}, {"momentum=0.25", 0.25}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_model(&test,
                   json_text("input x f[N,1]; tensor g f[1] 2; tensor b f[1] 0; tensor mean f[1] 10\n"
                             "tensor variance f[1] 20; y = BatchNormalization(x,g,b,mean,variance) %s; output y",
                             cases[i].attribute),
                   SGD);
        /* The mean is 3, and the squared distances from it add up to 14. */
        float x[] = {1, 2, 3, 6}, t[4] = {0}, mean, variance;
        const snug_array arrays[] = {matrix("x", 4, 1, x), matrix("t", 4, 1, t)};
        snug_result result = {.size = sizeof result};
        assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, &result));
        assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"mean", {SNUG_F32, 1, {1}}, &mean}));
        assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"variance", {SNUG_F32, 1, {1}}, &variance}));
        assert_near(result.loss, 2 * 2, 1e-4); /* normalised by the variance over N */
        assert_near(mean, cases[i].kept * 10 + (1 - cases[i].kept) * 3, 1e-5);
        assert_near(variance, cases[i].kept * 20 + (1 - cases[i].kept) * 14 / 3, 1e-5);
        harness_close(&test);
    }
}

static void narrow_and_wide_floats_are_read(void **state)
{
    (void)state;
    assert_prediction("input x h[N,3]; tensor a h[3] 0.5 -2 8; tensor b b[3] 1 0.25 -3; tensor c d[] 0.125\n"
                      "m = Mul(x,a); s = Add(m,b); w = Cast(s) to=11; y = Add(w,c); output y",
                      "", 6, (const float[]){1.625F, -3.625F, 21.125F, 3.125F, -9.625F, 45.125F});
}

static void aligned_corners_are_those_of_the_whole_output(void **state)
{
    (void)state;
    assert_prediction(
        "input x f[N,3]; tensor row l[2] 1 6; tensor scales f[2] 1 0.6; r = Reshape(x,row)\n"
        "y = Resize(r,,scales) mode=\"linear\" coordinate_transformation_mode=\"align_corners\"; output y",
        "", 3, (const float[]){1, 3.5F, 6});
}

static void attention_caps_scores_and_then_masks_them(void **state)
{
    (void)state;
    /* The scores are 0, so each row of weights is the softmax of the mask, or even within the window. */
    static const char text[] = "input x f[N,3]; tensor shape l[4] -1 1 3 1; tensor mask f[3,3] 0 -30 -30\n"
                               "v = Reshape(x,shape); q = Sub(v,v); y = Attention(q,q,v%s; output y";
    assert_prediction(json_text(text, ",mask) softcap=1.0"), "", 6, (const float[]){1, 1, 1, 4, 4, 4});
    assert_prediction(json_text(text, ") is_causal=1 left_window_size=1"), "", 6,
                      (const float[]){1, 1.5F, 2.5F, 4, 4.5F, 5.5F});
    assert_prediction(json_text(text, ") left_window_size=0 right_window_size=1"), "", 6,
                      (const float[]){1.5F, 2.5F, 3, 4.5F, 5.5F, 6});
}

static void hyperbolic_functions_are_finite_wherever_their_results_are(void **state)
{
    (void)state;
    static const struct {
        const char *op;
        double (*function)(double);
        float x[6];
    } cases[] = {{"Asinh", asinh, {1e20F, -3e38F, 2e6F, -9e5F, 0.04F, -0.5F}},
                 {"Acosh", acosh, {1e20F, 3e38F, 2e6F, 9e5F, 1, 1.5F}},
                 {"Cosh", cosh, {89, -89, 0, 1, -20, 1e-3F}},
                 {"Sinh", sinh, {89, -89, 0, 1, -20, 1e-3F}}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        float x[6], y[6];
        open_model(&test, json_text("input x f[N,3]; y = %s(x); output y", cases[i].op), "");
        predict(&test, matrix("x", 2, 3, memcpy(x, cases[i].x, sizeof x)), y);
        for (int k = 0; k < 6; k++)
            assert_near(y[k], cases[i].function(x[k]), 1e-5 * fabs(cases[i].function(x[k])));
        harness_close(&test);
    }
}

static void the_least_integer_is_the_minimum(void **state)
{
    (void)state;
    harness test;
    int64_t x[] = {0, INT64_MIN, INT64_MAX, INT64_MAX, 5, -5}, y[2];
    open_model(&test, "input x l[N,3]; y = ArgMin(x) axis=1 keepdims=0; output y", "");
    assert_ok(&test, snug_predict(test.runtime, &(snug_batch){&(snug_array){"x", {SNUG_I64, 2, {2, 3}}, x}, 1},
                                  &(snug_array){"y", {SNUG_I64, 1, {2}}, y}, 1));
    assert_memory_equal(y, ((const int64_t[]){1, 2}), sizeof y);
    harness_close(&test);
}

static void functions_take_attributes_and_keep_their_names(void **state)
{
    (void)state;
    assert_prediction("input x f[N,3]; function my::Scale(x) y { c = Constant() value_float=$by; y = Mul(x,c) }\n"
                      "function my::Twice(x) y { c = my::Scale(x) by=$factor; y = my::Scale(c) by=$factor }\n"
                      "c = my::Twice(x) factor=2.0; d = my::Scale(x) by=-1.0; y = Add(c,d); output y",
                      "", 6, (const float[]){3, 6, 9, 12, 15, 18});
}

static void shapes_decide_branches_and_loops(void **state)
{
    (void)state;
    static const char text[] =
        "input x f[%s,3]; tensor three l[] 3; tensor yes t[] 1; s = Shape(x) start=1; n = Squeeze(s)\n"
        "wide = Equal(n,three); empty = SequenceEmpty()\n"
        "list = Loop(n,yes,empty) body={ input i; input go; input so_far; column = Gather(x,i) axis=1\n"
        "  v = If(wide) then_branch={ a = Neg(column); output a } else_branch={ a = Abs(column); output a }\n"
        "  zero = Constant() value_int=0; longer = SequenceInsert(so_far,v,zero); output go; output longer }\n"
        "y = ConcatFromSequence(list) axis=1 new_axis=1; output y";
    for (int fixed = 0; fixed < 2; fixed++)
        assert_prediction(json_text(text, fixed ? "1" : "N"), "", 6, (const float[]){-3, -2, -1, -6, -5, -4});
}

static void a_sequence_is_reversed_from_its_own_end(void **state)
{
    (void)state;
    /* A relu RNN with both weights 1 sums its inputs. The two samples have lengths 3 and 1. */
    assert_prediction("input x f[N,3]; tensor w f[1,1,1] 1; tensor last l[1] 2; tensor lengths l[2] 3 1\n"
                      "u = Unsqueeze(x,last); y = RNN(u,w,w,,lengths) direction=\"reverse\" layout=1 "
                      "activations=\"Relu\"; output y",
                      "", 6, (const float[]){6, 5, 3, 4, 0, 0});
}

/* Attention as nn.MultiheadAttention exports it, with the batch inside other axes, and then batch norm. The two lengths
 * are the batch size and twice that. */
static const char *tangled_model(const char *batch, const char *size, const char *doubled, const char *rate)
{
    return json_text(
        "input x f[%s,12]; tensor w f[4,4]; tensor g f[12]; tensor b f[12]; tensor mean f[12] 0; tensor var f[12] 1\n"
        "tensor steps l[3] %s 3 4; tensor heads l[3] 3 %s 2; tensor rows l[2] -1 4; tensor back l[3] 3 %s 4\n"
        "tensor flat l[2] %s 12; tensor rate f[] %s\n"
        "a = Reshape(x,steps); t = Transpose(a) perm=[1,0,2]; td = Dropout(t,rate); h = Reshape(td,heads)\n"
        "q = Transpose(h) perm=[1,0,2]; k = Transpose(h) perm=[1,2,0]; s = MatMul(q,k); p = Softmax(s)\n"
        "pd = Dropout(p,rate); o = MatMul(pd,q); ot = Transpose(o) perm=[1,0,2]; r = Reshape(ot,rows)\n"
        "l = Gemm(r,w); ld = Dropout(l,rate); m = Reshape(ld,back); sum = Add(m,t); f = Transpose(sum) perm=[1,0,2]\n"
        "v = Reshape(f,flat); y = BatchNormalization(v,g,b,mean,var); output y",
        batch, size, doubled, size, size, rate);
}

static void train_briefly(const char *text, const char *more, double losses[4])
{
    harness test;
    open_model(&test, text, json_text(SGD "%s", more));
    for (int i = 0; i < 3; i++)
        losses[i] = step_on(&test, (int64_t[]){7, 6, 2}[i], 12, (uint64_t)i);
    float x[36], y[36];
    fill_randomly(x, 36, 9);
    assert_int_equal(predict(&test, matrix("x", 3, 12, x), y).shape[0], 3);
    losses[3] = y[35]; /* which reads the running statistics */
    harness_close(&test);
}

static void a_fixed_batch_size_trains_like_a_symbolic_one(void **state)
{
    (void)state;
    double symbolic[4], fixed[4], plain[4];
    train_briefly(tangled_model("N", "-1", "-1", "0.25"), "", symbolic);
    train_briefly(tangled_model("N", "-1", "-1", "0"), "", plain);
    assert_true(fabs(plain[0] - symbolic[0]) > 1e-3);
    for (int size = 1; size <= 8; size += size) {
        const char *batch = json_text("%d", size - size / 4);
        train_briefly(tangled_model(batch, batch, json_text("%d", 2 * (size - size / 4)), "0.25"), "", fixed);
        for (int i = 0; i < 4; i++)
            assert_near(fixed[i], symbolic[i], 1e-4);
    }
}

static void dropout_follows_its_samples_on_any_axis(void **state)
{
    (void)state;
    for (int fixed = 0; fixed < 2; fixed++) {
        const char *text = fixed ? tangled_model("2", "2", "4", "0.25") : tangled_model("N", "-1", "-1", "0.25");
        double whole[4], split[4];
        train_briefly(text, ", 'train': {'freeze_batch_norm': true}", whole);
        train_briefly(text, ", 'train': {'freeze_batch_norm': true, 'micro_batch': 3}", split);
        for (int i = 0; i < 4; i++)
            assert_near(split[i], whole[i], 1e-4);
    }
}

static void each_call_and_turn_has_its_own_random_numbers(void **state)
{
    (void)state;
    /* The mean square of the difference of two standard normal numbers is 2, and of one with itself 0. */
    static const char *const bodies[] = {
        "function my::Noise(a) b { b = RandomNormalLike(a) }; p = my::Noise(x); q = my::Noise(x); d = Sub(p,q)",
        "tensor two l[] 2; zero = Sub(x,x)\n"
        "d = Loop(two,,zero) body={ input i; input go; input a; n = RandomNormalLike(a); b = Sub(n,a); output go; "
        "output b }",
    };
    for (int i = 0; i < 2; i++) {
        harness test;
        open_model(&test, json_text("input x f[N,64]; %s; output d", bodies[i]), "");
        float x[MOST] = {0}, y[MOST];
        predict(&test, matrix("x", 64, 64, x), y);
        double square = 0;
        for (int k = 0; k < MOST; k++)
            square += y[k] * y[k] / MOST;
        assert_near(square, 2, 0.2);
        harness_close(&test);
    }
}

static void stochastic_depth_is_off_outside_training(void **state)
{
    (void)state;
    assert_prediction("from pytorch; input x f[N,3]; keep = Constant() value_float=0.5; u = RandomUniformLike(x); coin "
                      "= Less(u,keep)\n"
                      "noise = CastLike(coin,x); scaled = Div(noise,keep); y = Mul(x,scaled); output y",
                      "", 6, (const float[]){1, 2, 3, 4, 5, 6});
}

static void a_models_own_loss_spans_the_batch(void **state)
{
    (void)state;
    float x[] = {0, 0, 0, 1, 0, 0, 5, 5, 5};
    int64_t labels[] = {2, 0, -100};
    const snug_array arrays[] = {matrix("x", 3, 3, x), {"labels", {SNUG_I64, 1, {3}}, labels}};
    for (const char *batch = "N12"; *batch; batch++) {
        harness test;
        open_model(&test,
                   json_text("input x f[%c,3]; input labels l[%c]; tensor b f[3] 0; s = Add(x,b)\n"
                             "loss = SoftmaxCrossEntropyLoss(s,labels) ignore_index=-100; output loss",
                             *batch, *batch),
                   "");
        snug_result result = {.size = sizeof result};
        assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, &result));
        assert_near(result.loss, (log(3) + log(2 + M_E) - 1) / 2, 1e-6);
        harness_close(&test);
    }
}

static void inputs_with_no_common_batch_axis_make_whole_examples(void **state)
{
    (void)state;
    harness test;
    open_model(&test,
               "input x f[nodes,1]; input edges l[2,E]; tensor zero l[] 0; from = Gather(edges,zero)\n"
               "y = Gather(x,from); output y",
               "");
    float x[] = {1, 2, 3, 4, 5, 6}, y[4];
    int64_t edges[] = {2, 0, 9, 9, 1, -1, 9, 9};
    const snug_array arrays[] = {{"x", {SNUG_F32, 3, {2, 3, 1}}, x}, {"edges", {SNUG_I64, 3, {2, 2, 2}}, edges}};
    assert_ok(&test,
              snug_predict(test.runtime, &(snug_batch){arrays, 2}, &(snug_array){"y", {SNUG_F32, 3, {2, 2, 1}}, y}, 1));
    assert_memory_equal(y, ((const float[]){3, 1, 5, 6}), sizeof y);
    harness_close(&test);
}

static int32_t infer_like_input(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *snug_type_of(graph, node->inputs.items[0]);
    return 1;
}

static void decompose_share(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const snug_value x = node->inputs.items[0];
    const snug_value total = emit_reduce(graph, "sum", x, 1U << snug_attr_ints(node->attrs, "axes")[0], true);
    const double factor = snug_attr_float(node->attrs, "factor") * (snug_attr_int(node->attrs, "negate") ? -1 : 1);
    out_outputs[0] = emit_with_scalar(graph, "mul", emit_binary(graph, "div", x, total), factor);
}

static void a_plugin_supplies_an_operator_of_another_domain(void **state)
{
    (void)state;
    /* The rows are as long as a later release might have them. */
    static struct {
        snug_option option;
        char later[24];
    } attributes[4] = {
        {.option = SNUG_OPTION("factor", FLOAT, "1", .help = "scales the result")},
        {.option = SNUG_OPTION("axes", INTS, "[0]", .help = "the axis to share along")},
        {.option = SNUG_OPTION("negate", BOOL, "false", .help = "flips the sign")},
    };
    for (int i = 0; i < 3; i++)
        attributes[i].option.size = sizeof *attributes;
    static const snug_operator rows[] = {
        {sizeof rows[0], "Share", 2, "x -> y", "x over its sum", &attributes[0].option, 1, 1, .infer = infer_like_input,
         .decompose = decompose_share},
        {0},
    };
    static const snug_operator *const tables[] = {rows, NULL};
    static const snug_operators table = {sizeof table, .tables = tables};
    static const snug_entry entry = {sizeof entry, "operator", "my", "a test's operators", .table = &table};
    static const snug_entry *const entries[] = {&entry, NULL};
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};

    for (const char *batch = "N13"; *batch; batch++) {
        harness test;
        open_model(&test,
                   json_text("input x f[%c,3]; y = my::Share(x) factor=30.0 axes=[1] negate=1; output y", *batch), "");
        assert_ok(&test, snug_add_plugin(test.runtime, &plugin));
        float x[] = {1, 2, 3, 4, 5, 6}, y[6];
        predict(&test, matrix("x", 2, 3, x), y);
        for (int i = 0; i < 6; i++)
            assert_near(y[i], x[i] * (i < 3 ? -5 : -2), 1e-5);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_statistics_follow_pytorch_with_onnxs_momentum),
        cmocka_unit_test(narrow_and_wide_floats_are_read),
        cmocka_unit_test(aligned_corners_are_those_of_the_whole_output),
        cmocka_unit_test(attention_caps_scores_and_then_masks_them),
        cmocka_unit_test(hyperbolic_functions_are_finite_wherever_their_results_are),
        cmocka_unit_test(the_least_integer_is_the_minimum),
        cmocka_unit_test(functions_take_attributes_and_keep_their_names),
        cmocka_unit_test(shapes_decide_branches_and_loops),
        cmocka_unit_test(a_sequence_is_reversed_from_its_own_end),
        cmocka_unit_test(a_fixed_batch_size_trains_like_a_symbolic_one),
        cmocka_unit_test(dropout_follows_its_samples_on_any_axis),
        cmocka_unit_test(each_call_and_turn_has_its_own_random_numbers),
        cmocka_unit_test(stochastic_depth_is_off_outside_training),
        cmocka_unit_test(a_models_own_loss_spans_the_batch),
        cmocka_unit_test(inputs_with_no_common_batch_axis_make_whole_examples),
        cmocka_unit_test(a_plugin_supplies_an_operator_of_another_domain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
