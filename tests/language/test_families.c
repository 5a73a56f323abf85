/* The model plugin `huggingface`: each family against transformers, and folders that are wrong. */
#include "folders.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void expect_all_fixtures(const char *settings, double tolerance)
{
    for (const char *const *name = fixtures; *name; name++) {
        harness test;
        expect_fixture_losses(&test, *name, settings, tolerance);
        harness_close(&test);
    }
}

static void each_family_trains_to_the_losses_of_transformers_and_peft(void **state)
{
    (void)state;
    expect_all_fixtures("", 5e-6);
    expect_all_fixtures("kernels=['reference'] rewrites=[]", 5e-6);
}

static void each_family_does_so_in_every_layout(void **state)
{
    (void)state;
    expect_all_fixtures("parallel.data=2 train.micro_batch=2", 5e-6);
    expect_all_fixtures("parallel.pipeline=2 train.micro_batch=3", 5e-6);
    expect_all_fixtures("parallel.tensor=2", 5e-6);
}

static void each_family_comes_close_in_16_bits(void **state)
{
    (void)state;
    expect_all_fixtures("precision=bf16", 3e-2);
    expect_all_fixtures("precision=fp16 scaler={'use':'static','scale':64}", 4e-3);
}

/* The tasks of that operator whose description also holds `words`. */
static int count_tasks(const harness *test, const char *op, const char *words)
{
    int count = 0;
    for (const char *at = test->events; (at = strstr(at, json_text(" op=%s ", op))); at++)
        count += strstr(json_text("%.*s", (int)strcspn(at, "\n"), at), words) != NULL;
    return count;
}

static void frozen_weights_stay_in_their_stored_type_and_bf16_converts_none(void **state)
{
    (void)state;
    const char *folder = write_deep_llama();
    harness test;
    open_deep_llama(&test, folder, "precision=bf16 kernels=['reference']");
    const double parameters = planned(&test, "parameters"), trained = planned(&test, "trained_parameters");
    const double vectors = 17 * 64;
    assert_near(planned(&test, "weight_bytes"), 2 * parameters + 2 * trained + 2 * vectors, 0);
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    static const char *const shapes[] = {"[64, 64]", "[320, 64]", "[64, 320]", "[640, 64]"};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        assert_int_equal(count_tasks(&test, "cast", shapes[i]) + count_tasks(&test, "copy", shapes[i]), 0);
    assert_int_equal(count_tasks(&test, "gather", "bfloat16[2, 4, 64]"), 1);
    harness_close(&test);

    open_deep_llama(&test, folder, "precision=bf16");
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    assert_int_equal(count_tasks(&test, "layer_norm", "bfloat16[2, 4, 64]"), 17);
    harness_close(&test);

    /* In float32, the products widen as they pack. */
    open_deep_llama(&test, folder, "");
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        assert_int_equal(count_tasks(&test, "cast", shapes[i]), 0);
    assert_true(count_tasks(&test, "cpu::matmul", "lm_head") > 0);
    harness_close(&test);
}

static void windows_and_soft_caps_run_in_the_attention_kernel(void **state)
{
    (void)state;
    harness test;
    open_fixture(&test, "gemma2", "");
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    assert_int_equal(count_tasks(&test, "cpu::grouped_attention", "kernel=tiles"), 2);
    assert_int_equal(count_tasks(&test, "cpu::grouped_attention_grad", "kernel=tiles"), 2);
    assert_null(strstr(test.events, ", 9, 9]"));
    harness_close(&test);
}

static void open_folder(harness *test, const char *folder, const char *settings)
{
    harness_open(test,
                 "{'model': {'use': 'huggingface', 'path': '%s', 'seq': 5}, " SYNTHETIC
                 ", 'train': {'batch': 2, 'steps': 2}}",
                 folder);
    apply_settings(test, settings);
}

static void expect_refusal(const char *folder, const char *words, const char *advice)
{
    harness test;
    open_folder(&test, folder, "");
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, words);
    assert_contains(snug_error_message(test.runtime), folder);
    assert_contains(snug_error_message(test.runtime), advice);
    harness_close(&test);
}

static void a_key_that_would_change_the_result_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"llama", "'model_type': 'mamba'", "\"model_type\" is \"mamba\"", "it has llama|mistral"},
        {"llama", "'architectures': ['LlamaForTokenClassification']", "\"architectures\"", "model.num_labels"},
        {"llama", "'quantization_config': {'bits': 4}", "\"quantization_config\"", "before it was quantised"},
        {"llama", "'hidden_act': 'relu2'", "\"hidden_act\"", "silu"},
        {"llama", "'rope_scaling': {'type': 'dynamic', 'factor': 2}", "\"rope_type\" is \"dynamic\"", "yarn"},
        {"llama", "'rope_scaling': {'type': 'linear'}", "\"factor\" is missing", "number"},
        {"llama", "'rope_scaling': {'mrope_section': [1, 2]}", "\"mrope_section\"", "ONNX"},
        {"llama", "'rope_scaling': {'full_attention': {'rope_theta': 9}}", "\"full_attention\"", "ONNX"},
        {"llama", "'partial_rotary_factor': 0.5", "\"partial_rotary_factor\"", "must be 1"},
        {"llama", "'is_causal': false", "\"is_causal\"", "ONNX"},
        {"llama", "'num_key_value_heads': 3", "\"num_key_value_heads\"", "divide"},
        {"llama", "'hidden_size': null", "\"hidden_size\" is missing", "whole number"},
        {"llama", "'head_dim': 7", "\"head_dim\"", "even"},
        {"llama", "'pad_token_id': 19", "\"pad_token_id\"", "to 18"},
        {"llama", "'tie_word_embeddings': false", "missing: lm_head.weight", "model.safetensors"},
        {"llama", "'intermediate_size': 13", "bfloat16[12, 16], not float32[13, 16]", "model.safetensors"},
        {"llama", "oops", "config.json, line 1", "download the file again"},
        {"phi3", "'partial_rotary_factor': 1", "\"short_factor\"", "4 positive numbers"},
        {"smollm3", "'layer_types': ['full_attention', 'linear_attention']", "\"layer_types\"", "sliding_attention"},
        {"gemma3", "'use_bidirectional_attention': true", "\"use_bidirectional_attention\"", "ONNX"},
        {"gpt2", "'add_cross_attention': true", "\"add_cross_attention\"", "ONNX"},
        {"bert", "'position_embedding_type': 'relative_key'", "\"position_embedding_type\"", "absolute"},
        {"bert", "'is_decoder': true", "\"is_decoder\"", "ONNX"},
        {"bert", "'pruned_heads': {'0': [1]}", "\"pruned_heads\"", "before it was pruned"},
        {"roberta", "'max_position_embeddings': 5", "the model takes 4", "shorten the data"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *folder = copy_folder(json_text("%s/model", cases[i][0]));
        change_json(folder, "config.json", cases[i][1]);
        expect_refusal(folder, cases[i][2], cases[i][3]);
    }
}

static void a_key_that_the_family_does_not_have_changes_nothing(void **state)
{
    (void)state;
    const char *folder = copy_folder("llama/model");
    change_json(
        folder, "config.json",
        "'sliding_window': 2, 'final_logit_softcapping': 1, 'model_max_length': 1000000000000000019884624838656");
    harness test;
    expect_fixture_losses(&test, "llama", json_text("model.path=%s", folder), 5e-6);
    harness_close(&test);
}

static void a_key_counts_where_transformers_reads_it(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"gpt2", "'n_head': 4, 'num_attention_heads': 2, 'n_layer': null, 'num_hidden_layers': 2"},
        {"distilbert", "'n_heads': 1, 'num_attention_heads': 2, 'dim': 4, 'hidden_size': 8"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *folder = copy_folder(json_text("%s/model", cases[i][0]));
        change_json(folder, "config.json", cases[i][1]);
        harness test;
        expect_fixture_losses(&test, cases[i][0], json_text("model.path=%s", folder), 5e-6);
        harness_close(&test);
    }
}

static void a_path_that_is_no_model_says_what_it_is(void **state)
{
    (void)state;
    expect_refusal(scratch_path("owner/name"), "there is no folder", "hf download");
    expect_refusal(FIXTURES "/llama/adapter", "holds only an adapter", "adapter.path");
    expect_refusal(FIXTURES "/llama/model/model.safetensors", "is a file", "the model's folder");
}

static void write_text(const char *folder, const char *name, const char *text)
{
    FILE *file = fopen(json_text("%s/%s", folder, name), "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void a_folder_without_its_weights_says_what_to_do(void **state)
{
    (void)state;
    const char *folder = copy_folder("llama_whole/model");
    assert_int_equal(unlink(json_text("%s/model-00002-of-00002.safetensors", folder)), 0);
    expect_refusal(folder, "model-00002-of-00002.safetensors, which is missing", "download it");
    change_json(folder, "model.safetensors.index.json", "'weight_map': {'lm_head.weight': '../model.safetensors'}");
    expect_refusal(folder, "\"lm_head.weight\"", "in that folder");

    folder = copy_folder("llama/model");
    write_text(folder, "model.safetensors",
               "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n");
    expect_refusal(folder, "model.safetensors is a Git LFS pointer", "git lfs pull");
    assert_int_equal(unlink(json_text("%s/model.safetensors", folder)), 0);
    expect_refusal(folder, "has no model.safetensors", "can only be planned");
    write_text(folder, "pytorch_model.bin", "PK");
    expect_refusal(folder, "only in", "save_pretrained");
    assert_int_equal(unlink(json_text("%s/config.json", folder)), 0);
    expect_refusal(folder, "cannot open", "config.json");
}

static void a_config_alone_gives_the_plan_of_the_whole_folder(void **state)
{
    (void)state;
    const char *folder = write_deep_llama();
    double peaks[2], fetched[2];
    for (int i = 0; i < 2; i++) {
        harness test;
        open_deep_llama(&test, folder, "memory.budget=60%");
        peaks[i] = planned(&test, "peak_bytes");
        fetched[i] = planned(&test, "fetched_weight_bytes");
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), i ? SNUG_BAD_INPUT : SNUG_OK,
                     i ? "only be planned" : "");
        harness_close(&test);
        unlink(json_text("%s/model.safetensors", folder));
    }
    assert_true(peaks[0] == peaks[1] && fetched[0] == fetched[1] && fetched[0] > 0);
}

static void num_labels_puts_a_new_head_on_a_language_model(void **state)
{
    (void)state;
    harness test;
    open_folder(&test, FIXTURES "/llama/model",
                "model.num_labels=5 adapter={'use':'lora','r':1,'target_modules':'o_proj'}");
    assert_near(planned(&test, "trained_parameters"), 5 * 16 + 2 * (32 + 16), 0);
    take_steps(&test, 1);
    assert_contains(test.events, "start fresh: score.weight");
    harness_close(&test);
}

static void the_weights_of_a_partly_frozen_model_are_saved_whole_and_load_again(void **state)
{
    (void)state;
    const char *settings = json_text("freeze=['*','!*.layers.1.*'] output.dir=%s", scratch_path("partly"));
    harness test, again;
    open_fixture(&test, "llama_whole", settings);
    assert_ok(&test, snug_train(test.runtime));
    snug_array first;
    assert_ok(&test, snug_list_weight(test.runtime, 0, &first));
    assert_int_equal(first.type.dtype, SNUG_BF16);

    open_fixture(&again, "llama_whole", settings);
    assert_ok(&again, snug_load_weights(again.runtime, NULL));
    assert_same_bits(read_weights(&test), read_weights(&again));
    harness_close(&again);
    open_fixture(&again, "llama_whole", settings);
    take_steps(&again, 1);
    assert_ok(&again, snug_load_weights(again.runtime, scratch_path("partly/weights.safetensors")));
    assert_same_bits(read_weights(&test), read_weights(&again));
    harness_close(&again);
    harness_close(&test);
}

static void a_program_can_supply_the_folder_from_memory(void **state)
{
    (void)state;
    static const char *const names[] = {"config.json", "model.safetensors"};
    harness test;
    char *files[2];
    open_fixture(&test, "smollm3", json_text("model.path=%s", scratch_path("absent")));
    for (int i = 0; i < 2; i++) {
        size_t bytes;
        files[i] = read_whole_file(json_text(FIXTURES "/smollm3/model/%s", names[i]), &bytes);
        assert_ok(&test, snug_add_file(test.runtime, scratch_path("absent/%s", names[i]), files[i], (int64_t)bytes));
    }
    take_steps(&test, 1);
    char *losses = read_whole_file(FIXTURES "/smollm3/losses.txt", NULL);
    assert_near(harness_number(&test, "step", 0, "loss"), strtod(losses, NULL), 1e-5);
    harness_close(&test);
    free(losses);
    free(files[0]);
    free(files[1]);
}

static void a_run_goes_on_only_with_its_own_config(void **state)
{
    (void)state;
    const char *folder = copy_folder("llama/model");
    const char *const changes[] = {"'use_cache': false", "'use_cache': true", "'rms_norm_eps': 0.25"};
    for (int i = 0; i < 3; i++) {
        harness test;
        change_json(folder, "config.json", changes[i]);
        harness_open(&test,
                     "{'model': {'use': 'huggingface', 'path': '%s', 'seq': 4}, " SYNTHETIC
                     ", 'train': {'batch': 1, 'steps': %d}, "
                     "'output': {'dir': 'own'}}",
                     folder, i + 1);
        assert_fails(&test, snug_resume(test.runtime), i < 2 ? SNUG_OK : SNUG_BAD_INPUT, i < 2 ? "" : "rms_norm_eps");
        assert_ok(&test, i < 2 ? snug_train(test.runtime)
                               : snug_load_weights(test.runtime, scratch_path("own/weights.safetensors")));
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_trains_to_the_losses_of_transformers_and_peft),
        cmocka_unit_test(each_family_does_so_in_every_layout),
        cmocka_unit_test(each_family_comes_close_in_16_bits),
        cmocka_unit_test(frozen_weights_stay_in_their_stored_type_and_bf16_converts_none),
        cmocka_unit_test(windows_and_soft_caps_run_in_the_attention_kernel),
        cmocka_unit_test(a_key_that_would_change_the_result_is_refused_by_name),
        cmocka_unit_test(a_key_that_the_family_does_not_have_changes_nothing),
        cmocka_unit_test(a_key_counts_where_transformers_reads_it),
        cmocka_unit_test(a_path_that_is_no_model_says_what_it_is),
        cmocka_unit_test(a_folder_without_its_weights_says_what_to_do),
        cmocka_unit_test(a_config_alone_gives_the_plan_of_the_whole_folder),
        cmocka_unit_test(num_labels_puts_a_new_head_on_a_language_model),
        cmocka_unit_test(the_weights_of_a_partly_frozen_model_are_saved_whole_and_load_again),
        cmocka_unit_test(a_program_can_supply_the_folder_from_memory),
        cmocka_unit_test(a_run_goes_on_only_with_its_own_config),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
