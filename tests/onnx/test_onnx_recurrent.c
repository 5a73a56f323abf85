/* RNN, GRU and LSTM train as the same steps do when they are spelt out, and as themselves however the work is cut. */
#include "writer.h"

#include <stdlib.h>

enum { UPDATES = 3 };

typedef struct job {
    int64_t samples, steps, features, outputs;
    const char *keys;
} job;

typedef struct losses {
    double at[UPDATES];
    int recurrences; /* tasks of the forward pass */
} losses;

static float *random_floats(int64_t count, uint64_t seed)
{
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = 2 * test_random_float(&seed);
    return values;
}

/* The model reads x [samples, steps, features] and perhaps `lengths`, and gives y [samples, outputs]. */
static losses train(const char *text, job size)
{
    harness test;
    open_model(&test, text,
               json_text("'optimizer': {'use': 'adam', 'lr': 0.03, 'eps': 1e-4}, 'loss': {'use': 'mse', 'output': 'y', "
                         "'target': 't'}%s",
                         size.keys ? size.keys : ""));
    int64_t lengths[128];
    for (int64_t i = 0; i < size.samples; i++)
        lengths[i] = (size.steps + 5 * i) % (size.steps + 1);
    const snug_array arrays[] = {
        {"x",
         {SNUG_F32, 3, {size.samples, size.steps, size.features}},
         random_floats(size.samples * size.steps * size.features, 1)},
        {"t", {SNUG_F32, 2, {size.samples, size.outputs}}, random_floats(size.samples * size.outputs, 2)},
        {"lengths", {SNUG_I64, 1, {size.samples}}, lengths}};
    losses found = {{0}, 0};
    for (int update = 0; update < UPDATES; update++) {
        snug_result result = {.size = sizeof result};
        assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, strstr(text, "lengths") ? 3 : 2}, &result));
        found.at[update] = result.loss;
    }
    assert_true(found.at[UPDATES - 1] < found.at[0]);
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    for (const char *at = test.events; (at = strstr(at, " op=recurrence ")); at++)
        found.recurrences++;
    free(arrays[0].data);
    free(arrays[1].data);
    harness_close(&test);
    return found;
}

static void assert_same_losses(losses got, losses wanted)
{
    for (int update = 0; update < UPDATES; update++)
        assert_near(got.at[update], wanted.at[update], 1e-5 * wanted.at[update]);
}

#define NUMBERS " 0.5 -0.3 0.8 0.1 -0.7 0.4 -0.2"
#define OTHERS " -0.4 0.6 0.2 -0.9 0.3"

/* Two steps of two units, where x has three features. */
static const char *small_layer(int gates, const char *body)
{
    return json_text("input x f[N,2,3]; tensor W f[1,%d,3]" NUMBERS "; tensor R f[1,%d,2]" OTHERS "\n"
                     "tensor B f[1,%d]" NUMBERS "; s = Transpose(x) perm=[1,0,2]\n"
                     "%s; ht = Transpose(h) perm=[1,0,2]; y = Flatten(ht); output y",
                     2 * gates, 2 * gates, 4 * gates, body);
}

/* `step` takes the input's share of the sums `a`, the state's share `b`, and the states `hp` and `cp`. It makes the
 * states `hn` and `cn`. */
static const char *spelt_out(int gates, const char *setup, const char *step)
{
    return small_layer(
        gates,
        json_text("Wt = Transpose(W) perm=[0,2,1]; Rt = Transpose(R) perm=[0,2,1]\n"
                  "Wb,Rb = Split(B) axis=1 num_outputs=2; xw = MatMul(s,Wt); sums = Add(xw,Wb)\n"
                  "a0,a1 = Split(sums) axis=0 num_outputs=2; tensor size l[3] 1 4 2; zeros = ConstantOfShape(size)\n"
                  "%s\n"
                  "function my::Step(a,hp,cp,Rt,Rb,P) hn,cn { hr = MatMul(hp,Rt); b = Add(hr,Rb); %s }\n"
                  "h0,c0 = my::Step(a0,zeros,zeros,Rt,Rb,P); h,c = my::Step(a1,h0,c0,Rt,Rb,P)",
                  setup, step));
}

static void compare_steps(int gates, const char *node, const char *setup, const char *step)
{
    const job size = {4, 2, 3, 2, NULL};
    const losses layer = train(small_layer(gates, json_text("%s; %s", setup, node)), size);
    const losses steps = train(spelt_out(gates, setup, step), size);
    assert_true(layer.recurrences == 1 && steps.recurrences == 0);
    assert_same_losses(layer, steps);
}

#define PEEPHOLES "tensor P f[1,6]" OTHERS

static void activations_are_the_operators_of_their_names(void **state)
{
    (void)state;
    static const char *const rows[][3] = {
        {"Sigmoid"},
        {"Tanh"},
        {"Relu"},
        {"Softplus"},
        {"Softsign"},
        {"HardSwish"},
        {"Mish"},
        {"Selu"},
        {"HardSigmoid"},
        {"Celu", "activation_alpha=[0.7]", "alpha=0.7"},
        {"Elu", "activation_alpha=[0.7]", "alpha=0.7"},
        {"LeakyRelu", "activation_alpha=[0.7]", "alpha=0.7"},
        {"ThresholdedRelu", "activation_alpha=[0.7]", "alpha=0.7"},
        {"HardSigmoid", "activation_alpha=[0.7] activation_beta=[0.3]", "alpha=0.7 beta=0.3"}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        compare_steps(
            1, json_text("all,h = RNN(s,W,R,B) activations=[\"%s\"] %s", rows[i][0], rows[i][1] ? rows[i][1] : ""),
            PEEPHOLES,
            json_text("u = Add(a,b); hn = %s(u) %s; cn = Identity(cp)", rows[i][0], rows[i][2] ? rows[i][2] : ""));
}

#define GRU_GATES                                                                                             \
    "az,ar,an = Split(a) axis=2 num_outputs=3; bz,br,bn = Split(b) axis=2 num_outputs=3; cn = Identity(cp); " \
    "sz = Add(az,bz); z = Sigmoid(sz); sr = Add(ar,br); r = Sigmoid(sr); "
#define GRU_MIX "; sn = Add(an,recalled); n = Tanh(sn); d = Sub(hp,n); zd = Mul(z,d); hn = Add(n,zd)"

static void a_gru_resets_before_its_product_or_after(void **state)
{
    (void)state;
    compare_steps(3, "all,h = GRU(s,W,R,B) linear_before_reset=1", PEEPHOLES, GRU_GATES "recalled = Mul(r,bn)" GRU_MIX);
    compare_steps(3, "all,h = GRU(s,W,R,B)", PEEPHOLES,
                  GRU_GATES "rh = Mul(r,hp); p = MatMul(rh,Rt); q = Add(p,Rb); "
                            "qz,qr,recalled = Split(q) axis=2 num_outputs=3" GRU_MIX);
}

static void an_lstm_peeps_clips_and_couples_its_gates(void **state)
{
    (void)state;
    static const char *const forget_gates[] = {
        "ef = Mul(pf,cp); vf = Add(sf,ef); kf = Clip(vf,low,high); f = HardSigmoid(kf)",
        "one = Constant() value_float=1.0; f = Sub(one,i)"};
    for (int coupled = 0; coupled < 2; coupled++)
        compare_steps(
            4,
            json_text("all,h = LSTM(s,W,R,B,,,,P) clip=1.5 input_forget=%d "
                      "activations=[\"HardSigmoid\",\"Tanh\",\"Softsign\"]",
                      coupled),
            PEEPHOLES,
            json_text("low = Constant() value_float=-1.5; high = Constant() value_float=1.5; u = Add(a,b); "
                      "si,so,sf,sg = Split(u) axis=2 num_outputs=4; pi,po,pf = Split(P) axis=1 num_outputs=3; "
                      "ei = Mul(pi,cp); vi = Add(si,ei); ki = Clip(vi,low,high); i = HardSigmoid(ki); %s; "
                      "kg = Clip(sg,low,high); g = Tanh(kg); old = Mul(f,cp); new = Mul(i,g); cn = Add(old,new); "
                      "eo = Mul(po,cn); vo = Add(so,eo); ko = Clip(vo,low,high); o = HardSigmoid(ko); "
                      "shown = Softsign(cn); hn = Mul(o,shown)",
                      forget_gates[coupled]));
}

/* Both directions, with lengths and first states, and a loss on all states and on the last. */
static const char *large_layer(const char *op, int gates, const char *rest, const char *batch)
{
    return json_text(
        "input x f[%s,17,3]; input lengths l[%s]; tensor W f[2,%d,3]" NUMBERS "\n"
        "tensor R f[2,%d,64] 0.05 -0.02 0.03 -0.07 0.01; tensor B f[2,%d]" NUMBERS "\n"
        "tensor start f[2,1,64]" OTHERS "; tensor P f[2,192]" OTHERS "; s = Transpose(x) perm=[1,0,2]\n"
        "all,h = %s(s,W,R,B,lengths,start%s direction=\"bidirectional\"\n"
        "at = Transpose(all) perm=[2,0,1,3]; ht = Transpose(h) perm=[1,0,2]; a = Flatten(at); b = Flatten(ht)\n"
        "y = Concat(a,b) axis=1; output y",
        batch, batch, 64 * gates, 64 * gates, 128 * gates, op, rest);
}

static void chunks_micro_batches_and_fixed_batch_sizes_change_only_rounding(void **state)
{
    (void)state;
    static const struct {
        const char *op, *rest;
        int gates;
    } layers[] = {{"RNN", ")", 1}, {"GRU", ")", 3}, {"GRU", ") linear_before_reset=1", 3}, {"LSTM", ",start,P)", 4}};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        job size = {63, 17, 3, 18 * 2 * 64, NULL};
        const char *symbolic = large_layer(layers[i].op, layers[i].gates, layers[i].rest, "N");
        const losses chunked = train(symbolic, size);
        const losses fixed = train(large_layer(layers[i].op, layers[i].gates, layers[i].rest, "2"), size);
        size.keys = ", 'train': {'micro_batch': 14}";
        const losses whole = train(symbolic, size);
        assert_true(chunked.recurrences >= 4 && fixed.recurrences == chunked.recurrences && whole.recurrences == 2);
        assert_same_losses(chunked, whole);
        assert_same_losses(fixed, whole);
    }
}

static void a_layer_has_no_limit_of_steps_and_checks_its_shapes(void **state)
{
    (void)state;
    assert_in_range(train("input x f[N,100000,1]; tensor W f[1,4,1]" NUMBERS "; tensor R f[1,4,1]" OTHERS "\n"
                          "all,h = LSTM(x,W,R) layout=1; y = Flatten(h); output y",
                          (job){1, 100000, 1, 1, NULL})
                        .recurrences,
                    2, 16);
    static const char *const faults[][2] = {{"tensor W f[1,8,4]; tensor R f[1,8,2]", "its weights the shapes"},
                                            {"tensor W f[1,8,3]; tensor R f[2,8,2]", "its weights the shapes"}};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        harness test;
        float x[6] = {0};
        snug_array y = {0};
        open_model(&test, json_text("input x f[N,2,3]; %s; y = LSTM(x,W,R) layout=1; output y", faults[i][0]),
                   "'train': {'batch': 1}");
        assert_fails(
            &test, snug_predict(test.runtime, &(snug_batch){&(snug_array){"x", {SNUG_F32, 3, {1, 2, 3}}, x}, 1}, &y, 1),
            SNUG_BAD_INPUT, faults[i][1]);
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_are_the_operators_of_their_names),
        cmocka_unit_test(a_gru_resets_before_its_product_or_after),
        cmocka_unit_test(an_lstm_peeps_clips_and_couples_its_gates),
        cmocka_unit_test(chunks_micro_batches_and_fixed_batch_sizes_change_only_rounding),
        cmocka_unit_test(a_layer_has_no_limit_of_steps_and_checks_its_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
