/* What the importer makes of PyTorch's exports: which tensors train, the gradients that a node's call implies, and
 * what it refuses. */
#include "writer.h"

#include <math.h>
#include <stdlib.h>

#define SGD "'optimizer': {'use': 'sgd', 'lr': 0.1}, 'loss': {'use': 'mse', 'output': 'y', 'target': 't'}"
#define CALL(target, arguments) " @call `[target=torch.ops." target "](args = (" arguments "), kwargs = {})`\n"
#define PARAMETER(name) "p_" name ": PARAMETER target='" name "'\n"
#define SIGNATURE(lines) "from pytorch; signature `" lines "x: USER_INPUT\n`; "

static void open_with_roles(harness *test, const char *text, const char *roles)
{
    open_model(test, json_text("input x f[N,3]; %s; output y", text), SGD);
    if (roles)
        assert_ok(test, snug_set(test->runtime, "model.roles", roles));
}

static snug_status step(harness *test, uint64_t seed, double *out_loss)
{
    float x[12], t[12];
    for (int i = 0; i < 12; i++) {
        x[i] = test_random_float(&seed);
        t[i] = test_random_float(&seed);
    }
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {4, 3}}, x}, {"t", {SNUG_F32, 2, {4, 3}}, t}};
    snug_result result = {.size = sizeof result};
    const snug_status status = snug_step(test->runtime, &(snug_batch){arrays, 2}, &result);
    *out_loss = result.loss;
    return status;
}

/* "name" for each saved tensor that a step leaves alone, and "name*" for each that it moves. */
static const char *effect_of_a_step(const char *text, const char *roles)
{
    harness test;
    open_with_roles(&test, text, roles);
    assert_ok(&test, step(&test, 1, &(double){0}));
    float before[16][64] = {{0}}, after[64] = {0};
    snug_array weight;
    for (int i = 0; !snug_list_weight(test.runtime, i, &weight) && weight.name; i++) {
        weight.data = before[i];
        assert_ok(&test, snug_read_weight(test.runtime, &weight));
    }
    assert_ok(&test, step(&test, 2, &(double){0}));
    const char *effect = "";
    for (int i = 0; !snug_list_weight(test.runtime, i, &weight) && weight.name; i++) {
        weight.data = after;
        assert_ok(&test, snug_read_weight(test.runtime, &weight));
        const bool moved = memcmp(before[i], after, (size_t)snug_type_bytes(&weight.type)) != 0;
        effect = json_text("%s%s%s%s", effect, i ? " " : "", weight.name, moved ? "*" : "");
    }
    harness_close(&test);
    return effect;
}

static void the_file_decides_what_trains_where_it_can(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"tensor gain f[] 2; tensor kept f[3]; tensor table f[3]; tensor folded f[3]; tensor order l[3] 2 0 1\n"
         "mark gain PARAMETER None; mark kept BUFFER True; mark table BUFFER False; mark order BUFFER True\n"
         "a = Gather(x,order) axis=1; b = Mul(a,gain); y = Sum(b,kept,table,folded)",
         "gain* kept order"},
        {"tensor w h[3,3]; tensor g b[3]; tensor b d[3]; tensor mean f[3] 0; tensor variance f[3] 1\n"
         "tensor scalar f[] 2; tensor scales f[2] 1; input w f[3,3]; a = MatMul(x,w)\n"
         "n = BatchNormalization(a,g,b,mean,variance); r = Resize(n,,scales); tied = Gemm(r,w) transB=1\n"
         "y = Mul(tied,scalar)",
         "w* g* b* mean* variance*"},
        {"from pytorch; tensor onnx::MatMul_7 f[3,3]; y = MatMul(x,onnx::MatMul_7)", "onnx::MatMul_7*"},
        {"from pytorch; tensor bias f[3]; tensor mask f[3] 1 0 1; a = Add(x,bias); seen = Less(a,mask)\n"
         "y = Where(seen,a,x)",
         "bias* mask"},
        {"from pytorch; tensor weight f[3] 1; tensor bias f[3] 0; mean = Identity(bias); variance = Identity(weight)\n"
         "y = BatchNormalization(x,weight,bias,mean,variance)",
         "weight* bias* mean* variance*"},
        {"from pytorch; tensor g f[3] 1; tensor b f[3] 0; mark g PARAMETER None; mark b PARAMETER None\n"
         "y = BatchNormalization(x,g,b,b,g)",
         "g* b* y.running_mean* y.running_var*"},
        /* A batch norm that is fixed among training ones. */
        {"tensor g f[3] 1; tensor b f[3] 0; tensor m f[3] 0; tensor v f[3] 1; tensor m2 f[3] 0; tensor v2 f[3] 1\n"
         "a = BatchNormalization(x,g,b,m,v); y = BatchNormalization(a,g,b,m2,v2) training_mode=1",
         "g* b* m v m2* v2*"},
        /* Merged parameters, one that the model never reads, and a transposed one. */
        {SIGNATURE(PARAMETER("a") PARAMETER("b") PARAMETER("idle")
                       PARAMETER("w")) "tensor a f[3] 1; tensor val_1 f[3,3]; h = "
                                       "Mul(x,a)" CALL("aten.mul.Tensor", "%x, %p_a") "k = Mul(h,a)" CALL(
                                           "aten."
                                           "mul."
                                           "Tensor",
                                           "%h, "
                                           "%p_b") "y = MatMul(k,val_1)" CALL("aten.linear.default", "%k, %p_w"),
         "a* val_1* b*"},
        /* No product is missing, so the parameter that is was never read. */
        {SIGNATURE(PARAMETER("a") PARAMETER(
             "idle") "mul: USER_OUTPUT\n") "tensor a f[3]; y = Mul(x,a) @call `%mul : (args = (%x, %p_a))`",
         "a*"},
        /* A detach that is there, and one that the exporter removed. */
        {SIGNATURE(PARAMETER("a") PARAMETER("b")) "tensor a f[3]; tensor b f[3]; h = Mul(x,a)" CALL(
             "aten.mul.Tensor", "%x, %p_a") "d = Identity(h)" CALL("aten.detach.default",
                                                                   "%h") "y = Add(d,b)" CALL("aten.add.Tensor",
                                                                                             "%d, %p_b"),
         "a b*"},
        {SIGNATURE(PARAMETER("a") PARAMETER("b")) "tensor a f[3]; tensor b f[3]; h = Mul(x,a)" CALL(
             "aten.mul.Tensor", "%x, %p_a") "y = Add(h,b)" CALL("aten.add.Tensor", "%detach, %p_b"),
         "a b*"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(effect_of_a_step(cases[i][0], NULL), cases[i][1]);
}

static void what_is_lost_or_in_doubt_is_refused_until_roles_decides(void **state)
{
    (void)state;
    /* The model, words of the refusal, the roles, and the effect with them. */
    static const char *const cases[][4] = {
        {"from pytorch; tensor std f[3] 2; tensor scale f[] 2; a = Div(x,std); y = Mul(a,scale)",
         "parameters or buffers: std, scale", "{\"*\": \"parameter\", \"std\": \"buffer\"}", "std scale*"},
        {"tensor std f[3] 2; tensor w f[3]; a = Div(x,std); y = Mul(a,w)", "parameters or buffers: std.",
         "{\"*\": \"buffer\"}", "std w*"},
        {"tensor b f[3]; w = Constant() value=tensor w f[3,3]; y = Gemm(x,w,b)", "parameters or buffers: w.",
         "{\"w\": \"parameter\"}", "b* w*"},
        {"from pytorch; tensor onnx::Conv_9 f[3]; y = Add(x,onnx::Conv_9)", "folded batch norm",
         "{\"onnx::Conv_*\": \"parameter\"}", "onnx::Conv_9*"},
        {"from pytorch; tensor e.weight f[3,3] 1 2 3; tensor onnx::MatMul_3 f[3,3] 1 1 1 2 2 2 3 3 3; tensor i l[1] 0\n"
         "row = Gather(e.weight,i); a = Mul(x,row); y = MatMul(a,onnx::MatMul_3)",
         "copies of a tied weight: onnx::MatMul_3", "{\"onnx::*\": \"parameter\"}", "e.weight* onnx::MatMul_3*"},
        {SIGNATURE(PARAMETER("a") PARAMETER("gain")) "tensor a f[3]; tensor val_2 f[3]; h = Mul(x,a)" CALL(
             "aten.mul.Tensor", "%x, %p_a") "y = Mul(h,val_2)" CALL("aten.group_norm.default", "%h, 1, %p_gain"),
         "cannot train: gain.", "{\"gain\": \"buffer\"}", "a*"},
        /* A product with a scalar of 1 was removed, within the model and at its end. */
        {SIGNATURE(PARAMETER("a") PARAMETER("gain")) "tensor a f[3]; y = Add(x,a)" CALL("aten.add.Tensor",
                                                                                        "%mul_2, %p_a"),
         "cannot train: gain.", "{\"gain\": \"buffer\"}", "a*"},
        {SIGNATURE(PARAMETER("a") PARAMETER("gain") "div: USER_OUTPUT\n") "tensor a f[3]; y = Add(x,a)" CALL(
             "aten.add.Tensor", "%x, %p_a"),
         "cannot train: gain.", "{\"gain\": \"buffer\"}", "a*"},
        {SIGNATURE(PARAMETER(
             "a") "b_u: BUFFER target='u' persistent=True\nnext: BUFFER_MUTATION target='u'\n") "tensor a f[3]; tensor "
                                                                                                "u f[3]; y = "
                                                                                                "Sum(x,a,u)",
         "left out: u.", "{\"u\": \"buffer\"}", "a* u"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_with_roles(&test, cases[i][0], NULL);
        assert_fails(&test, step(&test, 1, &(double){0}), SNUG_BAD_INPUT, cases[i][1]);
        assert_contains(snug_error_message(test.runtime), "model.roles");
        harness_close(&test);
        assert_string_equal(effect_of_a_step(cases[i][0], cases[i][2]), cases[i][3]);
    }
    harness test;
    open_with_roles(&test, "tensor w f[3]; y = Mul(x,w)", "{\"v\": \"buffer\"}");
    assert_fails(&test, step(&test, 1, &(double){0}), SNUG_BAD_INPUT, "\"v\" in model.roles matches none");
    harness_close(&test);
}

static void running_statistics_are_the_files(void **state)
{
    (void)state;
    harness test;
    open_with_roles(&test,
                    "from pytorch; tensor weight f[3] 1; tensor bias f[3] 0; tensor mean f[3] 100\n"
                    "tensor variance f[3] 400; y,m,v = BatchNormalization(x,weight,bias,mean,variance)",
                    NULL);
    float mean[3];
    assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"mean", {SNUG_F32, 1, {3}}, mean}));
    assert_near(mean[2], 100, 0);
    harness_close(&test);
}

static void gradients_at_ties_and_bounds_are_those_of_the_call(void **state)
{
    (void)state;
    /* Each computes h from w, whose elements are 0, 0 and 6. */
    static const struct {
        const char *nodes;
        float gradient[3];
    } cases[] = {
        {"h = Max(w,zero)" CALL("aten.clamp.Tensor", "%w, %zero"), {1, 1, 1}},
        {"h = Max(w,zero)" CALL("aten.maximum.default", "%w, %zero"), {0.5F, 0.5F, 1}},
        {"h = Clip(w,zero,six)" CALL("aten.clamp.default", "%w, 0, 6"), {1, 1, 1}},
        {"h = Clip(w,zero,six)" CALL("aten.hardtanh.default", "%w, 0, 6"), {0, 0, 0}},
        {"h = Clip(w,zero)\n", {1, 1, 1}},
        {"h = Clip(w,zero,six)\n", {0, 0, 0}},
        {"h = HardSigmoid(w) alpha=0.25 beta=0.0\n", {0, 0, 0}},
        {"tensor three f[] 3; v = Sub(w,three); h = HardSwish(v)\n", {0, 0, 1}},
        {"h = ReduceMin(w) axes=[0]" CALL("aten.min.dim", "%w, 0"), {1, 0, 0}},
        {"h = ReduceMin(w) axes=[0]" CALL("aten.amin.default", "%w, [0]"), {0.5F, 0.5F, 0}},
        {"v = Mul(w,w)" CALL("prims.var.default", "%w") "h = Sqrt(v)\n", {0, 0, 1}},
        {"h = Gather(w,rows)" CALL("aten.embedding.default", "%w, %rows, 1"), {1, 0, 2}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_model(&test,
                   json_text("input x f[N]; tensor w f[3] 0 0 6; tensor zero f[] 0; tensor six f[] 6\n"
                             "tensor rows l[4] 0 1 2 2; %s all = Sum(h,x); loss = ReduceSum(all); output loss",
                             cases[i].nodes),
                   "");
        float x = 0, gradient[3];
        assert_ok(&test, snug_gradients(test.runtime, &(snug_batch){&(snug_array){"x", {SNUG_F32, 1, {1}}, &x}, 1},
                                        &(snug_array){"w", {SNUG_F32, 1, {3}}, gradient}, 1, NULL));
        for (int k = 0; k < 3; k++)
            assert_near(gradient[k], cases[i].gradient[k], 1e-6);
        harness_close(&test);
    }
}

static void dropout_between_recurrent_layers_is_put_back(void **state)
{
    (void)state;
    static const char text[] =
        "from pytorch; tensor weight f[1,3,3] 0.3; tensor first l[1] 0; tensor outer l[2] 0 1; s = Unsqueeze(x,first)\n"
        "a = RNN(s,weight,weight)%s b = Squeeze(a,first)%s c = RNN(b,weight,weight)%s y = Squeeze(c,outer)";
    double losses[2];
    for (int dropped = 0; dropped < 2; dropped++) {
        const char *call = dropped ? CALL("aten.rnn_tanh.input", "%s, %h, [%p_a, %p_b], False, 2, 1.0, True")
                                   : CALL("aten.rnn_tanh.input", "%s, %h, [%p_a, %p_b], False, 2, 0.0, True");
        harness test;
        open_with_roles(&test, json_text(text, call, call, call), NULL);
        assert_ok(&test, step(&test, 1, &losses[dropped]));
        harness_close(&test);
    }
    /* With all of its input dropped, the second layer gives zeros. */
    harness test;
    double of_zeros;
    open_with_roles(&test, "tensor w f[3] 0; y = Mul(x,w)", NULL);
    assert_ok(&test, step(&test, 1, &of_zeros));
    harness_close(&test);
    assert_near(losses[1], of_zeros, 1e-7);
    assert_true(fabs(losses[0] - of_zeros) > 1e-4);
}

static void what_a_plain_export_cannot_show_is_named_at_set_up(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"tensor weight f[3]; n = RandomNormalLike(x); y = Sum(x,n,weight)", "stays on in evaluation"},
        {"tensor r.weight_ih_l1 f[3]; y = Add(x,r.weight_ih_l1)", "dropout between the recurrent layers"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_with_roles(&test, json_text("from pytorch; %s", cases[i][0]), NULL);
        assert_ok(&test, snug_list_weight(test.runtime, 0, &(snug_array){0}));
        assert_contains(test.events, cases[i][1]);
        harness_close(&test);
    }
}

static void a_merged_tied_weight_loads_under_its_other_name(void **state)
{
    (void)state;
    static const char header[] = "{\"wte.weight\":{\"dtype\":\"F32\",\"shape\":[3,3],\"data_offsets\":[0,36]}}";
    const float values[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    message file = {0};
    put_bytes(&file, &(int64_t){sizeof header - 1}, 8);
    put_bytes(&file, header, sizeof header - 1);
    put_bytes(&file, values, sizeof values);
    const char *path = scratch_write("published.safetensors", file.data, file.bytes);
    free(file.data);
    for (int modules = 0; modules < 2; modules++) {
        harness test;
        open_with_roles(&test,
                        json_text(SIGNATURE(PARAMETER("wte.weight") PARAMETER(
                                      "lm_head.weight")) "tensor lm_head.weight f[3,3]; tensor i l[1] 0; row = "
                                                         "Gather(lm_head.weight,i) %s\n"
                                                         "a = Mul(x,row); y = Gemm(a,lm_head.weight) transB=1",
                                  modules ? "@module `['', 'wte', 'embedding']`" : ""),
                        NULL);
        assert_ok(&test, snug_set(test.runtime, "weights", path));
        float read[9];
        assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"lm_head.weight", {SNUG_F32, 2, {3, 3}}, read}));
        assert_memory_equal(read, values, sizeof values);
        harness_close(&test);
    }
}

static void a_model_that_shifts_its_own_labels_gets_them_in_place(void **state)
{
    (void)state;
    /* The model is sure that each token is followed by the next number, as in the data. */
    static const char text[] =
        "input input_ids l[N,T]; input labels l[N,T]; tensor table f[4,4] 0 30 0 0 0 0 30 0 0 0 0 30 30 0 0 0\n"
        "tensor zero l[1] 0; tensor one l[1] 1; tensor last l[1] -1; tensor end l[1] 99\n"
        "logits = Gather(table,input_ids); %s; scores = Transpose(kept) perm=[0,2,1]\n"
        "loss = SoftmaxCrossEntropyLoss(scores,targets) ignore_index=-100; output loss; output logits";
    static const char shifting[] = "kept = Slice(logits,zero,last,one); targets = Slice(labels,one,end,one)";
    static const char *const cases[][2] = {{shifting, ""},
                                           {shifting, ", 'loss': 'cross_entropy'"},
                                           {"kept = Identity(logits); targets = Identity(labels)", ""}};
    uint16_t ids[23];
    for (int i = 0; i < 23; i++)
        ids[i] = (uint16_t)(i % 4);
    scratch_write("ids.bin", ids, sizeof ids);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_model(&test, json_text(text, cases[i][0]),
                   json_text("'data': {'train': {'use': 'tokens', 'path': 'ids.bin', 'bits': 16, 'max_length': 8}}, "
                             "'train': {'batch': 3}%s",
                             cases[i][1]));
        snug_result result = {.size = sizeof result};
        assert_ok(&test, snug_step(test.runtime, NULL, &result));
        assert_near(result.loss, 0, 1e-6);
        harness_close(&test);
    }
}

static void a_last_softmax_is_named(void **state)
{
    (void)state;
    harness test;
    open_model(&test, "input x f[N,3]; tensor w f[3]; h = Mul(x,w); logits = Softmax(h); output logits",
               "'data': {'train': 'synthetic'}, 'train': {'batch': 2}");
    assert_ok(&test, snug_step(test.runtime, NULL, NULL));
    assert_contains(test.events, "ends in a softmax");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_file_decides_what_trains_where_it_can),
        cmocka_unit_test(what_is_lost_or_in_doubt_is_refused_until_roles_decides),
        cmocka_unit_test(running_statistics_are_the_files),
        cmocka_unit_test(gradients_at_ties_and_bounds_are_those_of_the_call),
        cmocka_unit_test(dropout_between_recurrent_layers_is_put_back),
        cmocka_unit_test(what_a_plain_export_cannot_show_is_named_at_set_up),
        cmocka_unit_test(a_merged_tied_weight_loads_under_its_other_name),
        cmocka_unit_test(a_model_that_shifts_its_own_labels_gets_them_in_place),
        cmocka_unit_test(a_last_softmax_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
