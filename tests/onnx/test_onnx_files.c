/* Files that are damaged, huge, hostile or merely unusual. */
#include "writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FROM_MEMORY "{'model': {'use': 'onnx', 'path': '/in/memory.onnx'}, 'device': {'use': 'cpu', 'threads': 1}}"

static const char varied_model[] =
    "input x f[2,2,4,4]; tensor k f[2,2,3,3]; tensor w h[1,16,4]; tensor r d[1,16,4]; tensor v f[2]\n"
    "tensor shape l[3] 2 -1 4; tensor zero l[1] 0; tensor two l[] 2; tensor pads l[8] 0 0 1 1; tensor up f[4] 1 1 2 1\n"
    "function my::Scale(a) b { c = Constant() value_float=$by; b = Mul(a,c) }\n"
    "p = Pad(x,pads) mode=\"reflect\"; c = Conv(p,k) strides=[1,1]; n = BatchNormalization(c,v,v,v,v)\n"
    "u = Resize(n,,up) mode=\"linear\"; m,i = MaxPool(u) kernel_shape=[2,2] strides=[2,2]; s = Reshape(m,shape)\n"
    "t = Transpose(s) perm=[1,0,2]; all,last = LSTM(t,w,r) hidden_size=4; h = Squeeze(last,zero)\n"
    "l = Loop(two,,h) body={ input turn; input go; input a; b = my::Scale(a) by=0.5; output go; output b }\n"
    "e = Einsum(l,s) equation=\"bi,bji->bj\"; f,g = Split(e) axis=1; y = Softmax(f); output y";

static snug_status predict_shape(harness *test, const char *name, snug_type type)
{
    static float zeros[4096];
    return snug_predict(test->runtime, &(snug_batch){&(snug_array){name, type, zeros}, 1}, &(snug_array){0}, 1);
}

static void assert_refused(const char *text, const char *words)
{
    harness test;
    open_model(&test, text, "");
    assert_fails(&test, predict_shape(&test, "x", (snug_type){SNUG_F32, 2, {2, 3}}), SNUG_BAD_INPUT, words);
    assert_contains(snug_error_message(test.runtime), "model.onnx");
    harness_close(&test);
}

static void broken_graphs_are_refused_with_the_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a = Add(x,b); b = Relu(a); y = Relu(b)", "node a (Add) reads b before it is computed: the graph has a cycle"},
        {"y = Add(x,y)", "cycle"},
        {"y = Add(x,nowhere)", "nowhere, which nothing defines"},
        {"z = Relu(x)", "nothing defines the output y"},
        {"y = Relu(x); y = Relu(x)", "y is defined twice"},
        {"y = Add(x)", "node y (Add): input 1 is missing"},
        {"y = Softmax(x) axis=2", "axis 2 is out of range"},
        {"y = Softmax(x) axis=0.5", "axis must be an integer"},
        {"tensor s l[2] 4 2; y = Reshape(x,s)", "float32[2, 3] cannot become float32[4, 2]"},
        {"tensor w f[4,2]; y = MatMul(x,w)", "matmul \"y\""},
        {"s = Cast(x) to=7; y = Expand(x,s)", "its shape depends on the data"},
        {"y = Cast(x) to=8", "element type 8"},
        {"tensor s l[9] 1; y = Expand(x,s)", "limit of 8 axes"},
        {"tensor s l[3] 2000000000; y = ConstantOfShape(s)", "past the limits"},
        {"tensor w f[1,1,1,1,1,1,1,1,1]; y = Add(x,w)", "limit of 8 axes"},
        {"function my::F(a) b { b = my::G(a) }; function my::G(a) b { b = my::F(a) }; y = my::F(x)", "calls itself"},
        {"y = Loop(,,x) body={ input i; input c; input a; output c; output a }", "limit of 65536 turns"},
        {"tensor i l[] 0; s = SequenceEmpty(); y = SequenceAt(s,i)", "outside a sequence of 0"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(json_text("input x f[N,3]; %s; output y", cases[i][0]), cases[i][1]);
}

static void one_error_lists_every_missing_operator(void **state)
{
    (void)state;
    assert_refused("input x f[N,3]; a = Det(x); b = my::Wobble(a); c = Det(b); unused = DFT(x); tensor go t[] 1\n"
                   "y = If(go) then_branch={ d = Unique(c); output d } else_branch={ output c }; output y",
                   "lacks these operators: ai.onnx::Det@20 (node a), my::Wobble@3 (node b), ai.onnx::Unique@20 "
                   "(node d). An operator plugin can add them");
}

static void nesting_has_a_limit(void **state)
{
    (void)state;
    const char *inner = "output x", *calls = "function my::F0(a) b { b = Relu(a) }";
    for (int depth = 1; depth <= 40; depth++) {
        inner = json_text("y = If(go) then_branch={ %s }; output y", inner);
        calls = json_text("%s; function my::F%d(a) b { b = my::F%d(a) }", calls, depth, depth - 1);
    }
    assert_refused(json_text("input x f[N,3]; tensor go t[] 1; %s", inner), "deeper than the limit of 32");
    assert_refused(json_text("input x f[N,3]; %s; y = my::F40(x); output y", calls), "deeper than the limit of 32");
}

static const char *external_model(const char *location, int offset)
{
    return json_text("input x f[N,3]; external w f[3] %s %d; y = Mul(x,w); output y", location, offset);
}

static void external_data_is_read_from_inside_the_folder(void **state)
{
    (void)state;
    const float data[] = {9, 1, 2, 3};
    assert_int_equal(mkdir(scratch_path("data"), 0700), 0);
    scratch_write("data/w.bin", data, sizeof data);
    assert_int_equal(symlink("data/w.bin", scratch_path("inner.bin")), 0);
    for (int linked = 0; linked < 2; linked++) {
        harness test;
        float w[3], x[3] = {1, 1, 1};
        open_model(&test, external_model(linked ? "inner.bin" : "data/w.bin", 4), "");
        const snug_batch batch = {&(snug_array){"x", {SNUG_F32, 2, {1, 3}}, x}, 1};
        assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){"y", {SNUG_F32, 2, {1, 3}}, w}, 1));
        assert_memory_equal(w, data + 1, sizeof w);
        harness_close(&test);
    }
    assert_refused(external_model("data/w.bin", 8), "that file is truncated");
    assert_refused(external_model("data/w.bin", -4), "offset");
    assert_refused(external_model("data/../../w.bin", 0), "outside the model's folder");
    assert_refused(external_model(scratch_path("data/w.bin"), 0), "outside the model's folder");

    /* A link from the model's folder to a file above it. */
    const message model = write_model(external_model("up.bin", 0));
    scratch_write("data/model.onnx", model.data, model.bytes);
    scratch_write("secret.bin", data, sizeof data);
    assert_int_equal(symlink("../secret.bin", scratch_path("data/up.bin")), 0);
    harness test;
    harness_open(&test, "{'model': {'use': 'onnx', 'path': 'data/model.onnx'}}");
    assert_fails(&test, predict_shape(&test, "x", (snug_type){SNUG_F32, 2, {2, 3}}), SNUG_BAD_INPUT, "outside");
    harness_close(&test);
    free(model.data);
}

static snug_status compile_varied(harness *test, const uint8_t *data, size_t bytes)
{
    snug_status status = snug_parse_manifest(test->runtime, json_text(FROM_MEMORY), NULL);
    status = status ? status : snug_add_file(test->runtime, "/in/memory.onnx", data, (int64_t)bytes);
    return status ? status : predict_shape(test, "x", (snug_type){SNUG_F32, 4, {3, 2, 4, 4}});
}

static void a_truncated_file_is_refused(void **state)
{
    (void)state;
    const message model = write_model(varied_model);
    uint64_t seed = 1;
    /* The last opset is one that this model can do without. */
    for (size_t bytes = 0; bytes < model.bytes - 8; bytes += 1 + (size_t)test_random_below(&seed, 24)) {
        harness test;
        assert_int_equal(harness_create(&test, 0), SNUG_OK);
        assert_fails(&test, compile_varied(&test, model.data, bytes), SNUG_BAD_INPUT, "truncated");
        assert_contains(snug_error_message(test.runtime), "memory.onnx");
        assert_contains(snug_error_message(test.runtime), "byte ");
        harness_close(&test);
    }
    free(model.data);
}

static void a_corrupted_file_compiles_or_is_refused(void **state)
{
    (void)state;
    const char *given = getenv("ONNX_CORRUPTIONS");
    const int rounds = given ? atoi(given) : 400;
    const message model = write_model(varied_model);
    int refused = 0;
    uint64_t seed = 2;
    for (int round = 0; round < rounds; round++) {
        uint8_t *place = model.data + test_random_below(&seed, (int64_t)model.bytes), before = *place;
        *place = round == 0  ? before
                 : round % 2 ? (uint8_t)test_random(&seed)
                             : before ^ (uint8_t)(1U << round / 2 % 3);
        harness test;
        assert_int_equal(harness_create(&test, 0), SNUG_OK);
        const snug_status status = compile_varied(&test, model.data, model.bytes);
        assert_fails(&test, status, status && round ? SNUG_BAD_INPUT : SNUG_OK, "");
        refused += status != SNUG_OK;
        harness_close(&test);
        *place = before;
    }
    assert_in_range(refused, rounds / 10, rounds - rounds / 10);
    free(model.data);
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    const message model = write_model(varied_model);
    bool reached = true;
    for (long long failing = 1; reached; failing++) {
        harness test;
        snug_status status = harness_create(&test, failing);
        status = status ? status : compile_varied(&test, model.data, model.bytes);
        reached = test.allocations >= failing;
        assert_int_equal(status, reached ? SNUG_OUT_OF_MEMORY : SNUG_OK);
        harness_close(&test);
    }
    free(model.data);
}

static void a_chain_of_100000_nodes_runs(void **state)
{
    (void)state;
    enum { NODES = 100000 };
    char *text = NULL;
    size_t length = 0;
    FILE *lines = open_memstream(&text, &length);
    fprintf(lines, "input v0 f[N,1]; tensor one f[] 1; output v%d\n", NODES);
    for (int i = 0; i < NODES; i++)
        fprintf(lines, i % 2 ? "v%d = Add(v%d,one)\n" : "v%d = Abs(v%d)\n", i + 1, i);
    fclose(lines);
    harness test;
    open_model(&test, text, "");
    float x = -1, y = 0;
    const snug_batch batch = {&(snug_array){"v0", {SNUG_F32, 2, {1, 1}}, &x}, 1};
    assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){NULL, {SNUG_F32, 2, {1, 1}}, &y}, 1));
    assert_near(y, 1 + NODES / 2.0, 0);
    harness_close(&test);
    free(text);
}

static void weights_are_not_held_twice(void **state)
{
    (void)state;
    enum { WEIGHT_BYTES = 2048 * 1024 * 4 };
    static float x[2048], y[1024];
    harness test;
    open_model(&test, "input x f[N,2048]; tensor w f[2048,1024] 0.5 2; y = MatMul(x,w); output y",
               "'kernels': ['reference']");
    x[2047] = 3;
    const snug_batch batch = {&(snug_array){"x", {SNUG_F32, 2, {1, 2048}}, x}, 1};
    assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){"y", {SNUG_F32, 2, {1, 1024}}, y}, 1));
    assert_near(y[1022] + y[1023], 7.5, 0);
    assert_in_range(test.peak_bytes, WEIGHT_BYTES, WEIGHT_BYTES * 3 / 2);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(broken_graphs_are_refused_with_the_place),
        cmocka_unit_test(one_error_lists_every_missing_operator),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(external_data_is_read_from_inside_the_folder),
        cmocka_unit_test(a_truncated_file_is_refused),
        cmocka_unit_test(a_corrupted_file_compiles_or_is_refused),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_chain_of_100000_nodes_runs),
        cmocka_unit_test(weights_are_not_held_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
