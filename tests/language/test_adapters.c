/* Adapters: how they start, what they save, and what they refuse. test_families.c holds them against PEFT. */
#include "folders.h"

#include <stdio.h>
#include <stdlib.h>

#define EVALUATING "data.eval={'use':'arrays','path':'" FIXTURES "/tokens.npz'}"

static double evaluate(harness *test)
{
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_evaluate(test->runtime, NULL, &result));
    return result.loss;
}

static void a_new_adapter_changes_nothing_until_it_trains_and_never_the_base(void **state)
{
    (void)state;
    static const char *const models[] = {RESNET, GPT};
    static const char *const adapters[][2] = {
        {"{'use':'lora','target_modules':['conv1','conv2']}", "lora"},
        {"{'use':'lora','target_modules':'.*conv2','use_dora':true}",
         "{'use':'lora','target_modules':['wte','c_fc'],'use_dora':true}"},
        {"{'use':'ia3','target_modules':['conv1','conv2'],'feedforward_modules':'conv2'}", "ia3"}};
    for (size_t m = 0; m < 2; m++) {
        harness test;
        harness_open(&test, "{%s, 'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 2}}",
                     models[m]);
        const double plain = evaluate(&test);
        const weights base = read_weights(&test);
        harness_close(&test);
        for (size_t a = 0; a < sizeof adapters / sizeof *adapters; a++) {
            harness_open(
                &test,
                "{%s, 'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 2}, 'freeze': ['%s']}",
                models[m], m ? "*.ln_f.*" : "fc.*");
            apply_settings(&test, json_text("adapter=%s", adapters[a][m]));
            assert_near(evaluate(&test), plain, 1e-5 * plain);
            take_steps(&test, 2);
            assert_true(evaluate(&test) != plain);
            const weights after = read_weights(&test);
            assert_true(after.count > base.count);
            assert_memory_equal(after.values, base.values, base.count * sizeof(float));
            free(after.values);
            harness_close(&test);
        }
        free(base.values);
    }
}

#define LSTM "'model': {'use': 'zoo', 'name': 'lstm', 'inputs': 3, 'width': 16, 'seq': 16, 'layers': 2}"

/* A batch of 16 goes in two chunks, and its halves in one each. */
static void both_weights_of_a_recurrent_layer_are_adapted(void **state)
{
    (void)state;
    static const char *const settings[] = {"adapter=null", "adapter={'use':'lora','target_modules':['weight_hh_l1']}",
                                           "adapter={'use':'lora','use_dora':true}", "adapter=ia3"};
    double plain = 0;
    for (size_t a = 0; a < sizeof settings / sizeof *settings; a++) {
        double trained[2];
        for (int halved = 0; halved < 2; halved++) {
            harness test;
            harness_open(&test,
                         "{" LSTM ", 'data': {'train': 'synthetic', 'eval': 'synthetic'}, "
                         "'freeze': ['fc.*'], 'optimizer': {'use': 'adam', 'lr': 0.1, 'eps': 1e-5}, "
                         "'train': {'batch': 16, 'micro_batch': %d}}",
                         16 >> halved);
            apply_settings(&test, settings[a]);
            plain = a ? plain : evaluate(&test);
            assert_near(evaluate(&test), plain, 1e-6 * plain);
            take_steps(&test, 2);
            trained[halved] = evaluate(&test);
            assert_ok(&test, snug_describe(test.runtime, "tasks"));
            assert_contains(test.events, a == 0 ? "" : a < 3 ? "lstm.weight_hh_l1.lora_B" : "lstm.weight_hh_l1.ia3_l");
            harness_close(&test);
        }
        assert_near(trained[1], trained[0], 1e-5);
        assert_true(trained[0] > plain + 1e-4 || trained[0] < plain - 1e-4);
    }
}

static void dropout_falls_on_the_adapter_alone_and_not_by_micro_batch(void **state)
{
    (void)state;
    static const char *const settings[] = {"",
                                           "adapter.lora_dropout=0.5",
                                           "adapter.lora_dropout=0.5 train.micro_batch=2",
                                           "adapter.lora_dropout=0.5 parallel.tensor=2",
                                           "adapter.lora_dropout=1",
                                           "adapter=null"};
    static const char *const names[] = {"llama", "mistral"}; /* the second has DoRA */
    for (int n = 0; n < 2; n++) {
        double losses[6], evaluated[6];
        for (int i = 0; i < 6; i++) {
            harness test;
            open_fixture(&test, names[n], json_text(EVALUATING " %s", settings[i]));
            evaluated[i] = evaluate(&test);
            take_steps(&test, 1);
            losses[i] = harness_number(&test, "step", 0, "loss");
            harness_close(&test);
        }
        assert_true(evaluated[1] == evaluated[0] && (losses[1] > losses[0] + 1e-3 || losses[1] < losses[0] - 1e-3));
        assert_near(losses[2], losses[1], 1e-5);
        assert_near(losses[3], losses[1], 1e-5);
        assert_near(losses[4], losses[5], 1e-5);
    }
}

static void the_output_folder_is_pefts_and_loads_again(void **state)
{
    (void)state;
    const char *folder = scratch_path("tuned");
    const char *settings = json_text(
        EVALUATING
        " output.dir=%s adapter=null "
        "adapter={'use':'lora','r':3,'use_rslora':true,'exclude_modules':'.*mlp.*','modules_to_save':'model.norm'}",
        folder);
    harness test, again;
    open_fixture(&test, "llama", settings);
    assert_ok(&test, snug_train(test.runtime));
    char *config = read_whole_file(json_text("%s/adapter_config.json", folder), NULL);
    static const char *const lines[] = {"'peft_type': 'LORA'", "'r': 3,",      "'lora_alpha': 8,",
                                        "'use_rslora': true",  "'model.norm'", "'model.layers.1.self_attn.o_proj'"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        assert_contains(config, json_text("%s", lines[i]));
    assert_true(!strstr(config, "mlp") && !strstr(config, "lm_head"));
    char *file = read_whole_file(json_text("%s/adapter_model.safetensors", folder), NULL);
    assert_contains(
        file + 8,
        "\"base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight\":{\"dtype\":\"F32\",\"shape\":[32,3]");
    assert_contains(file + 8, "\"base_model.model.model.norm.weight\"");
    assert_null(strstr(file + 8, "q_proj.weight"));

    /* By the folder alone; as `snug eval` does; and into a running model. */
    for (int way = 0; way < 3; way++) {
        if (way == 0) {
            open_fixture(&again, "llama", json_text(EVALUATING " adapter.path=%s", folder));
        } else {
            harness_open(&again,
                         "{'model': {'use': 'huggingface', 'path': '" FIXTURES
                         "/llama/model'}, 'adapter': {'use': 'lora', 'r': 3, 'use_rslora': true, "
                         "'exclude_modules': '.*mlp.*', 'modules_to_save': 'model.norm'}, 'output': {'dir': 'tuned'}}");
            apply_settings(&again, EVALUATING);
            assert_true(way == 1 || evaluate(&again) != evaluate(&test));
            assert_ok(&again, snug_load_weights(again.runtime, NULL));
        }
        assert_true(evaluate(&again) == evaluate(&test));
        assert_null(strstr(again.events, "level=warning"));
        harness_close(&again);
    }
    harness_close(&test);
    free(config);
    free(file);
}

/* Changes the last bit of an element in the middle of the file. */
static const char *slightly_other_base(void)
{
    const char *folder = copy_folder("llama/model"), *path = json_text("%s/model.safetensors", folder);
    size_t bytes;
    char *data = read_whole_file(path, &bytes);
    data[bytes - 2002] ^= 1;
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
    free(data);
    return folder;
}

static void a_snapshot_holds_only_what_trains_and_refuses_another_base(void **state)
{
    (void)state;
    const char *path = scratch_path("lora.snug"), *settings = "optimizer=adamw adapter.lora_dropout=0.1";
    harness test, resumed;
    open_fixture(&test, "llama", settings);
    take_steps(&test, 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, path));
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("lora.safetensors")));
    take_steps(&test, 2);
    char *file = read_whole_file(path, NULL);
    assert_contains(file + 8, "\"optimizer/exp_avg/model.layers.0.mlp.up_proj.lora_A.weight\"");
    assert_true(!strstr(file + 8, "up_proj.weight") && !strstr(file + 8, "norm.weight"));
    free(file);

    open_fixture(&resumed, "llama", settings);
    assert_ok(&resumed, snug_load_snapshot(resumed.runtime, path));
    take_steps(&resumed, 2);
    assert_same_bits(read_weights(&test), read_weights(&resumed));
    harness_close(&resumed);

    open_fixture(&resumed, "llama", json_text("%s parallel.tensor=2 parallel.pipeline=2", settings));
    assert_ok(&resumed, snug_load_snapshot(resumed.runtime, path));
    take_steps(&resumed, 2);
    assert_near(largest_difference(read_weights(&test), read_weights(&resumed)), 0, 1e-4);
    harness_close(&resumed);

    static const char *const changes[][2] = {{"lora_alpha", "64"}, {"use_rslora", "true"}};
    for (int k = 0; k < 2; k++) {
        open_fixture(&resumed, "llama", json_text("%s adapter.%s=%s", settings, changes[k][0], changes[k][1]));
        assert_fails(&resumed, snug_load_snapshot(resumed.runtime, path), SNUG_BAD_INPUT,
                     json_text("its adapter has another %s", changes[k][0]));
        assert_contains(resumed.events, json_text("has another %s than the manifest", changes[k][0]));
        harness_close(&resumed);
    }

    open_fixture(&resumed, "llama", json_text("%s model.path=%s", settings, slightly_other_base()));
    assert_fails(&resumed, snug_load_snapshot(resumed.runtime, path), SNUG_BAD_INPUT, "it is of another base");
    assert_ok(&resumed, snug_load_weights(resumed.runtime, scratch_path("lora.safetensors")));
    assert_contains(resumed.events, "was trained on a base with other weights");
    harness_close(&resumed);
    harness_close(&test);
}

static void the_base_cannot_be_written(void **state)
{
    (void)state;
    harness test;
    float values[16] = {0};
    open_fixture(&test, "llama", "");
    const snug_array norm = {"model.norm.weight", {SNUG_F32, 1, {16}}, values};
    assert_fails(&test, snug_write_weight(test.runtime, &norm), SNUG_BAD_INPUT, "part of the frozen base");
    harness_close(&test);
    open_fixture(&test, "llama", "adapter=null freeze=['*embed*']");
    const char *other = json_text("%s/model.safetensors", slightly_other_base());
    assert_fails(&test, snug_load_weights(test.runtime, other), SNUG_BAD_INPUT, "name it under \"weights\"");
    harness_close(&test);
}

static void any_model_under_an_adapter_keeps_the_type_of_its_weights_file(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 2, 'width': 2, 'depth': 1}, "
                        "'adapter': 'lora', 'weights': 'half.safetensors', " SYNTHETIC ", 'train': {'batch': 2}}");
    const char *header = json_text("{'layers.0.weight': {'dtype': 'F16', 'shape': [2, 2], 'data_offsets': [0, 8]}, "
                                   "'layers.0.bias': {'dtype': 'F16', 'shape': [2], 'data_offsets': [8, 12]}}");
    const uint16_t halves[] = {0x3C00, 0x4000, 0xC200, 0x3800, 0x3C00, 0x3C00};
    char file[512];
    const uint64_t length = (uint64_t)snprintf(file + 8, sizeof file - 8, "%s", header);
    memcpy(file, &length, 8);
    memcpy(file + 8 + length, halves, sizeof halves);
    scratch_write("half.safetensors", file, 8 + length + sizeof halves);
    take_steps(&test, 1);
    snug_array first;
    assert_ok(&test, snug_list_weight(test.runtime, 0, &first));
    assert_int_equal(first.type.dtype, SNUG_F16);
    const weights all = read_weights(&test);
    assert_memory_equal(all.values, ((const float[]){1, 2, -3, 0.5F, 1, 1}), 6 * sizeof(float));
    free(all.values);
    harness_close(&test);
}

static void expect_refusal(const char *fixture, const char *settings, const char *words)
{
    harness test;
    open_fixture(&test, fixture, settings);
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, words);
    harness_close(&test);
}

static void an_adapter_that_does_not_fit_is_refused(void **state)
{
    (void)state;
    expect_refusal("llama", "model.path=" FIXTURES "/qwen2/model",
                   "adapter_model.safetensors does not fit the model, so name the base");
    expect_refusal("llama", "adapter.target_modules=['q_proj']",
                   "no use for model.layers.0.mlp.down_proj.lora_A.weight");
    expect_refusal("llama", "adapter.rank=4", "did you mean \"r\"");
    expect_refusal("llama", "adapter.alpha=4", "did you mean \"lora_alpha\"");
    expect_refusal("llama", "adapter.dropout=0.1", "did you mean \"lora_dropout\"");
    expect_refusal("llama", "adapter.target_modules=['qproj']", ": adapter: adapter \"lora\": ");
    expect_refusal("llama", "adapter.exclude_modules=['qproj']", "exclude_modules: qproj picks no layer");
    expect_refusal("llama", "adapter.exclude_modules=q_proj,k_proj", "read as a regular expression");
    expect_refusal("llama", "adapter.target_modules=q_proj,k_proj", "read as a regular expression");
    expect_refusal("llama", "adapter.r=4", "is float32[2, 16], not float32[4, 16]");
    expect_refusal("llama", "adapter.r=4 memory.budget=1000", "is float32[2, 16], not float32[4, 16]");
    expect_refusal("llama", "model.path=" FIXTURES "/gpt2/model", "adapter_config.json: target_modules picks no layer");
    expect_refusal("bert", "model.num_labels=4", "classifier.weight is float32[3, 8], not float32[4, 8]");
    expect_refusal("llama", "adapter={'use':'ia3','path':'" FIXTURES "/llama/adapter'}", "\"peft_type\" is \"LORA\"");
    static const char *const keys[][2] = {{"'bias': 'all'", "\"bias\""},
                                          {"'rank_pattern': {'q_proj': 4}", "\"rank_pattern\""},
                                          {"'layers_to_transform': 0", "\"layers_to_transform\""},
                                          {"'init_lora_weights': 'pissa'", "changes the base"},
                                          {"'use_something_new': true", "\"use_something_new\""},
                                          {"'target_modules': '(q'", "no regular expression"}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const char *folder = copy_folder("llama/adapter");
        change_json(folder, "adapter_config.json", keys[i][0]);
        expect_refusal("llama", json_text("adapter.path=%s", folder), keys[i][1]);
    }
}

static void options_that_cannot_be_met_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"llama", "'lora','target_modules':['q_proj','vproj']",
         "vproj picks no layer to adapt; the names of this model's layers end in \"embed_tokens\" \"q_proj\""},
        {"llama", "'lora','modules_to_save':'lm_head'", "no module \"lm_head\""},
        {"llama", "'lora','modules_to_save':'embed_tokens'", "is tied to the output layer"},
        {"llama", "'ia3','target_modules':'embed_tokens'", "is an embedding"},
        {"llama", "'ia3','target_modules':'k_proj','feedforward_modules':'down_proj'",
         "picks none of the target_modules"},
        {"onnx_lora", "'lora','target_modules':'grouped','r':3", "multiple of the 2 groups"},
        {"onnx_lora", "'lora','target_modules':'grouped','use_dora':true", "a convolution in groups"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(cases[i][0], json_text("adapter=null adapter={'use':%s}", cases[i][1]), cases[i][2]);
}

static void each_failed_allocation_ends_in_an_error_and_no_leak(void **state)
{
    (void)state;
    const char *manifest =
        json_text("{'model': {'use': 'huggingface', 'path': 'llama_whole/model', 'seq': 2}, 'adapter': {'use': 'lora', "
                  "'use_dora': true, 'target_modules': '.*1.mlp.down_proj'}, " SYNTHETIC
                  ", 'train': {'batch': 1}, 'device': {'threads': 1}, 'rewrites': []}");
    /* Under AddressSanitizer they run to thousands, of which the first set the plugins up. */
    for (long long nth = 1;; nth += 1 + nth / 128) {
        harness test;
        snug_status status = harness_create(&test, nth);
        status = status ? status : snug_parse_manifest(test.runtime, manifest, FIXTURES);
        status = status ? status : snug_step(test.runtime, NULL, NULL);
        const bool reached = test.allocations >= nth;
        if (test.runtime)
            assert_fails(&test, status, reached ? SNUG_OUT_OF_MEMORY : SNUG_OK, reached ? "out of memory" : "");
        harness_close(&test);
        if (!reached)
            return;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_adapter_changes_nothing_until_it_trains_and_never_the_base),
        cmocka_unit_test(both_weights_of_a_recurrent_layer_are_adapted),
        cmocka_unit_test(dropout_falls_on_the_adapter_alone_and_not_by_micro_batch),
        cmocka_unit_test(the_output_folder_is_pefts_and_loads_again),
        cmocka_unit_test(a_snapshot_holds_only_what_trains_and_refuses_another_base),
        cmocka_unit_test(the_base_cannot_be_written),
        cmocka_unit_test(any_model_under_an_adapter_keeps_the_type_of_its_weights_file),
        cmocka_unit_test(an_adapter_that_does_not_fit_is_refused),
        cmocka_unit_test(options_that_cannot_be_met_are_refused),
        cmocka_unit_test(each_failed_allocation_ends_in_an_error_and_no_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
