/* `quantize`: the frozen base in ggml's blocks. */
#include "folders.h"
#include "onnx/writer.h"

#include <math.h>
#include <snug/half.h>
#include <snug/names.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 32, STEPS = 3 };

static const char *folder;

static int write_folder(void **state)
{
    (void)state;
    folder = write_deep_llama();
    return 0;
}

/* The formats' definitions, in place and with no blocks. */
static void round_block(float *values, int64_t stride, int bits)
{
    float extreme = 0;
    for (int i = 0; i < BLOCK; i++)
        extreme = fabsf(values[i * stride]) > fabsf(extreme) ? values[i * stride] : extreme;
    const float scale = bits == 8 ? fabsf(extreme) / 127 : extreme / -8, inverse = scale != 0 ? 1 / scale : 0;
    for (int i = 0; i < BLOCK; i++) {
        const volatile float scaled = values[i * stride] * inverse;
        const float level = bits == 8 ? roundf(scaled) : fminf(truncf(scaled + 8.5F), 15) - 8;
        values[i * stride] = level * snug_f16_to_float(snug_f16_from_float(scale));
    }
}

typedef struct subject {
    const char *settings;
    const char *rounded, *transposed; /* patterns of the weights to be rounded, and of those that are [in, out] */
} subject;

/* A file with the model's weights, rounded by hand. */
static const char *save_rounded(subject model, int bits)
{
    harness test;
    open_deep_llama(&test, folder, json_text("%s adapter=null", model.settings));
    snug_array weight;
    for (int32_t i = 0; snug_list_weight(test.runtime, i, &weight) == SNUG_OK && weight.name; i++) {
        if (!snug_pattern_matches(model.rounded, weight.name))
            continue;
        const bool transposed = snug_pattern_matches(model.transposed, weight.name);
        const int64_t inputs = weight.type.shape[!transposed], outputs = weight.type.shape[transposed];
        float *values = weight.data = test_malloc((size_t)(inputs * outputs) * sizeof(float));
        assert_ok(&test, snug_read_weight(test.runtime, &weight));
        for (int64_t output = 0; output < outputs; output++)
            for (int64_t input = 0; input < inputs; input += BLOCK)
                round_block(values + (transposed ? input * outputs + output : output * inputs + input),
                            transposed ? outputs : 1, bits);
        assert_ok(&test, snug_write_weight(test.runtime, &weight));
        test_free(values);
    }
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("rounded.safetensors")));
    harness_close(&test);
    return scratch_path("rounded.safetensors");
}

static double last_loss(const char *settings)
{
    harness test;
    snug_result result = {.size = sizeof result};
    open_deep_llama(&test, folder, settings);
    for (int step = 0; step < STEPS; step++)
        assert_ok(&test, snug_step(test.runtime, NULL, &result));
    harness_close(&test);
    return result.loss;
}

#define ZOO(options) "model=null model={'use':'zoo'," options "} adapter=null adapter=lora"

static const subject llama = {"", "*_proj.weight", ""},
                     gpt2 = {ZOO("'name':'gpt2','layers':2,'width':64,'heads':2,'vocabulary':50,'seq':6"),
                             "*.c_*.weight", "*"};

/* Each way in which exporters write a linear layer. */
static subject onnx_model(void)
{
    const message file = write_model("input x f[N,64]\n"
                                     "tensor a.gemm.weight f[32,64]\n"
                                     "tensor a.matmul.weight f[32,64]\n"
                                     "tensor a.turned.weight f[32,64]\n"
                                     "tensor head.weight f[3,32]\n"
                                     "a = Gemm(x,a.gemm.weight) transB=1\n"
                                     "b = Tanh(a)\n"
                                     "c = MatMul(b,a.matmul.weight)\n"
                                     "d = Tanh(c)\n"
                                     "w = Transpose(a.turned.weight) perm=[1,0]\n"
                                     "e = MatMul(d,w)\n"
                                     "f = Tanh(e)\n"
                                     "logits = Gemm(f,head.weight) transB=1\n"
                                     "output logits");
    const char *path = scratch_write("layers.onnx", file.data, file.bytes);
    free(file.data);
    return (subject){
        json_text("model=null model={'use':'onnx','path':'%s'} adapter=null adapter=lora optimizer.lr=0.001", path),
        "a.*", "*.matmul.*"};
}

static void training_is_that_of_weights_that_were_rounded_by_hand(void **state)
{
    (void)state;
    /* The MLP's layers take several bands each, and its first has no whole blocks. */
    const subject models[] = {
        llama,
        gpt2,
        onnx_model(),
        {ZOO("'name':'mlp','inputs':6,'depth':2,'width':576,'num_classes':3") " adapter.modules_to_save=['fc']",
         "layers.1.weight", ""},
        {ZOO("'name':'gpt2','layers':1,'width':192,'heads':2,'vocabulary':9,'seq':3"), "*.c_*.weight", "*"}};
    for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
        for (int bits = 4; bits <= 8; bits += 4) {
            const double loss = last_loss(json_text("%s quantize=q%d_0", models[i].settings, bits));
            assert_near(loss, last_loss(json_text("%s weights=%s", models[i].settings, save_rounded(models[i], bits))),
                        3e-6);
            assert_true(loss != last_loss(models[i].settings));
        }
    }
}

static void it_works_with_every_precision_adapter_and_layout(void **state)
{
    (void)state;
    static const struct {
        const char *settings;
        double tolerance;
    } variants[] = {{"kernels=['reference'] rewrites=[]", 3e-6},
                    {"precision=bf16", 2e-2},
                    {"precision=int16", 1e-3},
                    {"precision=fp16 scaler={'use':'static','scale':8}", 3e-3},
                    {"adapter=null adapter=ia3", 3e-6},
                    {"parallel.data=2", 3e-6},
                    {"parallel.tensor=2", 3e-6},
                    {"parallel.pipeline=2 train.batch=4", 3e-6}};
    for (int transposed = 0; transposed < 2; transposed++) {
        const subject model = transposed ? gpt2 : llama;
        const char *rounded = save_rounded(model, 4);
        for (size_t i = 0; i < sizeof variants / sizeof *variants; i++)
            assert_near(last_loss(json_text("%s %s quantize=q4_0", model.settings, variants[i].settings)),
                        last_loss(json_text("%s %s weights=%s", model.settings, variants[i].settings, rounded)),
                        variants[i].tolerance);
    }
}

static double weight_bytes(const char *settings)
{
    harness test;
    open_deep_llama(&test, folder, settings);
    const double bytes = planned(&test, "weight_bytes");
    harness_close(&test);
    return bytes;
}

static void only_the_blocks_are_held_and_ranks_share_them(void **state)
{
    (void)state;
    const double rounded = 8 * (4 * 64 + 3 * 320) * 64, plain = weight_bytes("");
    assert_near(plain - weight_bytes("quantize=q8_0"), rounded * (2 - 34.0 / BLOCK), 0);
    assert_near(plain - weight_bytes("quantize=q4_0"), rounded * (2 - 18.0 / BLOCK), 0);
    assert_true(weight_bytes("quantize=q8_0 parallel.tensor=2") < 0.6 * weight_bytes("quantize=q8_0"));
    assert_true(weight_bytes("quantize=q8_0 parallel.pipeline={'size':2,'cuts':['*.4.self_attn.q_proj.weight']}") <
                0.6 * weight_bytes("quantize=q8_0"));
}

static void blocks_that_do_not_fit_change_no_bit(void **state)
{
    (void)state;
    const char *const ways[] = {"", json_text("memory.offload_dir=%s", scratch_path("offload"))};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        harness plain, tight;
        open_deep_llama(&plain, folder, "quantize=q8_0");
        open_deep_llama(&tight, folder,
                        json_text("quantize=q8_0 checkpoint=none memory.budget=%.0f %s",
                                  planned(&plain, "peak_bytes") - 3e5, ways[i]));
        assert_true(planned(&tight, "fetched_weight_bytes") > 3e5);
        take_steps(&plain, 2);
        take_steps(&tight, 1);
        const long long allocations = tight.allocations;
        take_steps(&tight, 1);
        assert_int_equal(tight.allocations, allocations);
        assert_same_bits(read_weights(&plain), read_weights(&tight));
        harness_close(&plain);
        harness_close(&tight);
    }
}

static void a_snapshot_resumes_with_its_own_quantize_only(void **state)
{
    (void)state;
    static const char *const ways[] = {"", "quantize=q8_0", "quantize=q4_0"};
    const char *path = scratch_path("run.snug");
    for (int saved = 0; saved < 2; saved++) {
        harness first, second;
        open_deep_llama(&first, folder, ways[saved]);
        take_steps(&first, 1);
        assert_ok(&first, snug_save_snapshot(first.runtime, path));
        take_steps(&first, 1);
        for (int resumed = 0; resumed < 3; resumed++) {
            open_deep_llama(&second, folder, ways[resumed]);
            assert_fails(&second, snug_load_snapshot(second.runtime, path), resumed == saved ? SNUG_OK : SNUG_BAD_INPUT,
                         resumed == saved ? "" : "quantize");
            if (resumed == saved) {
                take_steps(&second, 1);
                assert_same_bits(read_weights(&first), read_weights(&second));
            }
            harness_close(&second);
        }
        harness_close(&first);
    }
}

static void files_hold_the_original_weights(void **state)
{
    (void)state;
    const char *trained = scratch_path("trained.safetensors");
    char *files[2];
    size_t bytes[2];
    for (int plain = 0; plain < 2; plain++) {
        harness test;
        open_deep_llama(&test, folder, plain ? "" : "quantize=q4_0");
        take_steps(&test, plain ? 0 : 2);
        assert_ok(&test, (plain ? snug_load_weights : snug_save_weights)(test.runtime, trained));
        const snug_export_request request = {sizeof request, .format = "huggingface",
                                             .path = scratch_path("merged%d", plain)};
        assert_ok(&test, snug_export(test.runtime, &request));
        files[plain] = read_whole_file(scratch_path("merged%d/model.safetensors", plain), &bytes[plain]);
        harness_close(&test);
    }
    assert_int_equal(bytes[0], bytes[1]);
    assert_memory_equal(files[0], files[1], bytes[0]);
    for (int plain = 0; plain < 2; plain++) {
        harness test;
        open_deep_llama(&test, folder,
                        json_text("adapter=null freeze=['*','!*norm*'] %s", plain ? "" : "quantize=q4_0"));
        assert_ok(&test, snug_save_weights(test.runtime, trained));
        free(files[plain]);
        files[plain] = read_whole_file(trained, &bytes[plain]);
        harness_close(&test);
    }
    assert_int_equal(bytes[0], bytes[1]);
    assert_memory_equal(files[0], files[1], bytes[0]);
    free(files[0]);
    free(files[1]);
}

static void what_cannot_be_rounded_is_named(void **state)
{
    (void)state;
    static const char *const refused[][2] = {
        {"quantize=q8_0 adapter=null", "there is nothing to round"},
        {"quantize=q8_0 " ZOO("'name':'mlp','inputs':6,'depth':2,'width':48"), "there is nothing to round"},
        {"quantize=q5_k", "q8_0"}};
    harness test;
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
        open_deep_llama(&test, folder, refused[i][0]);
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, refused[i][1]);
        harness_close(&test);
    }
    const char *mlp = ZOO("'name':'mlp','inputs':6,'depth':2,'width':32");
    float values[BLOCK * BLOCK] = {[40] = 1e8F};
    open_deep_llama(&test, folder, json_text("%s adapter=null", mlp));
    assert_ok(&test,
              snug_write_weight(test.runtime, &(snug_array){"layers.1.weight", {SNUG_F32, 2, {BLOCK, BLOCK}}, values}));
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("large.safetensors")));
    harness_close(&test);
    open_deep_llama(&test, folder, json_text("%s quantize=q8_0 weights=%s", mlp, scratch_path("large.safetensors")));
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "\"layers.1.weight\" holds a value");
    assert_contains(test.events, "layers with 6 inputs stay as they are, such as layers.0.weight");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_is_that_of_weights_that_were_rounded_by_hand),
        cmocka_unit_test(it_works_with_every_precision_adapter_and_layout),
        cmocka_unit_test(only_the_blocks_are_held_and_ranks_share_them),
        cmocka_unit_test(blocks_that_do_not_fit_change_no_bit),
        cmocka_unit_test(a_snapshot_resumes_with_its_own_quantize_only),
        cmocka_unit_test(files_hold_the_original_weights),
        cmocka_unit_test(what_cannot_be_rounded_is_named),
    };
    return cmocka_run_group_tests(tests, write_folder, NULL);
}
