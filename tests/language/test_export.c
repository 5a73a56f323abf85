/* snug_export. check_exports.py has other programs load such files. */
#include "folders.h"

#include <glob.h>
#include <math.h>
#include <snug/half.h>
#include <stdlib.h>
#include <unistd.h>

static snug_status export_as(harness *test, const char *format, const char *path, const char *dtype)
{
    return snug_export(test->runtime, &(snug_export_request){sizeof(snug_export_request), format, path, dtype});
}

static void expect_in_file(const char *folder, const char *name, const char *words)
{
    size_t bytes;
    char *text = read_whole_file(json_text("%s/%s", folder, name), &bytes);
    words = json_text("%s", words);
    if (!memmem(text, bytes, words, strlen(words)))
        fail_msg("%s lacks %s", name, words);
    free(text);
}

static double next_loss(harness *test)
{
    take_steps(test, 1);
    return harness_number(test, "step", -1, "loss");
}

static void a_merged_folder_has_the_loss_of_the_model_as_it_was(void **state)
{
    (void)state;
    for (const char *const *name = fixtures; *name && strncmp(*name, "onnx", 4) != 0; name++) {
        const char *folder = scratch_path("merged_%s", *name);
        harness test, merged;
        open_fixture(&test, *name, name == fixtures ? "parallel.data=2" : "");
        take_steps(&test, strstr(*name, "roberta") ? 0 : 2);
        assert_ok(&test, export_as(&test, "huggingface", folder, NULL));
        open_fixture(&merged, *name, json_text("adapter=null model.path=%s", folder));
        assert_near(next_loss(&merged), next_loss(&test), 2e-5);
        assert_null(strstr(merged.events, "start fresh"));
        harness_close(&merged);
        harness_close(&test);
    }
    expect_in_file(scratch_path("merged_llama"), "config.json", "'tie_word_embeddings': true");
    expect_in_file(scratch_path("merged_gemma2"), "config.json", "'tie_word_embeddings': false");
    expect_in_file(scratch_path("merged_vit"), "model.safetensors", "vit.encoder.layer.0.attention.attention.query");
}

static void ia3_and_dora_merge_into_biases_and_transposed_weights(void **state)
{
    (void)state;
    static const char *const adapters[] = {
        "{'use':'ia3','feedforward_modules':'c_proj','path':null}",
        "{'use':'lora','target_modules':['wpe','c_fc'],'path':null,'use_dora':true}"};
    for (int i = 0; i < 2; i++) {
        const char *folder = scratch_path("gpt2_%d", i);
        harness test, merged;
        open_fixture(&test, "gpt2", json_text("adapter=null adapter=%s", adapters[i]));
        take_steps(&test, 2);
        assert_ok(&test, export_as(&test, "huggingface", folder, NULL));
        open_fixture(&merged, "gpt2", json_text("adapter=null model.path=%s", folder));
        assert_near(next_loss(&merged), next_loss(&test), 2e-5);
        harness_close(&merged);
        harness_close(&test);
    }
}

static void a_folder_takes_along_the_tokenizer_and_the_new_classes(void **state)
{
    (void)state;
    static const char rows[] = "a,b,kind\n1,2,no\n4,5,yes\n7,8,no\n";
    scratch_write("rows.csv", rows, strlen(rows));
    const char *folder = scratch_path("classifier");
    harness test;
    harness_open(
        &test,
        "{'model': {'use': 'huggingface', 'path': '%s', 'num_labels': 2}, 'adapter': 'lora', 'output': {'dir': 'run'}, "
        "'data': {'train': {'use': 'csv', 'path': 'rows.csv', 'columns': {'input_ids': ['a', 'b'], 'labels': "
        "'kind'}}}, 'train': {'batch': 3, 'steps': 1}}",
        copy_with_letters("llama/model"));
    assert_ok(&test, snug_train(test.runtime));
    assert_ok(&test, export_as(&test, "huggingface", json_text("%s/", folder), "bfloat16"));
    expect_in_file(folder, "config.json", "'LlamaForSequenceClassification'");
    expect_in_file(folder, "config.json", "'1': 'yes'");
    expect_in_file(folder, "config.json", "'dtype': 'bfloat16'");
    expect_in_file(folder, "model.safetensors", "'score.weight':{'dtype':'BF16','shape':[2,16]");
    expect_in_file(folder, "tokenizer_config.json", "chat_template");
    expect_in_file(scratch_path("run"), "adapter_config.json", "'task_type': 'SEQ_CLS'");
    assert_fails(&test, export_as(&test, "gguf", scratch_path("a.gguf"), NULL), SNUG_BAD_INPUT, "this classifier");
    harness_close(&test);
}

static void a_head_of_two_layers_is_one_module_to_peft(void **state)
{
    (void)state;
    const char *run = scratch_path("two_layers");
    const char *settings = json_text("adapter=null adapter={'use':'lora','modules_to_save':['classifier.dense',"
                                     "'classifier.out_proj']} output.dir=%s",
                                     run);
    harness test, again;
    open_fixture(&test, "roberta", settings);
    assert_ok(&test, snug_train(test.runtime));
    expect_in_file(run, "adapter_config.json", "'modules_to_save': [\n    'classifier'\n  ]");
    expect_in_file(run, "adapter_config.json", "'task_type': 'SEQ_CLS'");
    open_fixture(&again, "roberta", settings);
    assert_ok(&again, snug_load_weights(again.runtime, NULL));
    assert_same_bits(read_weights(&test), read_weights(&again));
    harness_close(&again);
    harness_close(&test);
}

static void an_adapter_names_its_base_and_its_task(void **state)
{
    (void)state;
    harness test;
    open_fixture(&test, "llama", json_text("output.dir=%s", scratch_path("named")));
    assert_ok(&test, snug_train(test.runtime));
    expect_in_file(scratch_path("named"), "adapter_config.json", "'task_type': 'CAUSAL_LM'");
    expect_in_file(scratch_path("named"), "adapter_config.json", "'base_model_name_or_path': '/");
    harness_close(&test);

    /* Only the last of this head's two layers is new, and the task would have PEFT look for both. */
    open_fixture(&test, "distilbert", json_text("model.num_labels=4 adapter=lora output.dir=%s", scratch_path("half")));
    assert_ok(&test, snug_train(test.runtime));
    expect_in_file(scratch_path("half"), "adapter_config.json", "'task_type': null");
    expect_in_file(scratch_path("half"), "adapter_config.json", "'DistilBertForSequenceClassification'");
    harness_close(&test);
}

typedef struct gguf {
    char *bytes;
    size_t length;
} gguf;

/* What follows a key, or a tensor's name. */
static const char *after_name(gguf file, const char *name)
{
    char wanted[128];
    const uint64_t length = strlen(name);
    memcpy(wanted, &length, sizeof length);
    memcpy(wanted + sizeof length, name, length + 1);
    const char *found = memmem(file.bytes, file.length, wanted, sizeof length + length);
    if (!found)
        fail_msg("the file lacks %s", name);
    return found + sizeof length + length;
}

#define LOAD(type, address) (*(type *)memcpy(&(type){0}, address, sizeof(type)))
#define KEY(type, file, name) LOAD(type, after_name(file, name) + 4)
#define ITEM(type, file, name, index) LOAD(type, after_name(file, name) + 16 + (index) * sizeof(type))

/* Of a matrix. The data starts after the table, whose last entry is `last`. */
static const char *tensor_data(gguf file, const char *name, const char *last)
{
    const char *end = after_name(file, last);
    const size_t table = (size_t)(end - file.bytes) + 16 + sizeof(uint64_t) * LOAD(uint32_t, end);
    return file.bytes + (table + 31) / 32 * 32 + LOAD(uint64_t, after_name(file, name) + 24);
}

static gguf write_gguf(harness *test, const char *format, const char *dtype)
{
    gguf file;
    assert_ok(test, export_as(test, format, scratch_path("model.gguf"), dtype));
    file.bytes = read_whole_file(scratch_path("model.gguf"), &file.length);
    assert_memory_equal(file.bytes, "GGUF\3\0\0\0", 8);
    return file;
}

static void read_matrix(harness *test, const char *name, int rows, int columns, float *out)
{
    assert_ok(test, snug_read_weight(test->runtime, &(snug_array){name, {SNUG_F32, 2, {rows, columns}}, out}));
}

static void gguf_interleaves_rotated_rows_and_holds_the_tokenizer(void **state)
{
    (void)state;
    harness test;
    open_fixture(&test, "llama", json_text("model.path=%s", copy_with_letters("llama/model")));
    float base[16][16], a[2][16], b[16][2], out[16][32];
    read_matrix(&test, "model.layers.1.self_attn.k_proj.weight", 16, 16, base[0]);
    read_matrix(&test, "model.layers.1.self_attn.k_proj.lora_A.weight", 2, 16, a[0]);
    read_matrix(&test, "model.layers.1.self_attn.k_proj.lora_B.weight", 16, 2, b[0]);

    const gguf whole = write_gguf(&test, "gguf", "float32"), lora = write_gguf(&test, "gguf-lora", NULL);
    const char *merged = tensor_data(whole, "blk.1.attn_k.weight", "output_norm.weight");
    const char *factor = tensor_data(lora, "blk.1.attn_k.weight.lora_b", "blk.1.ffn_down.weight.lora_b");
    for (size_t row = 0; row < 16; row++) {
        const size_t from = row / 8 * 8 + row % 2 * 4 + row % 8 / 2;
        for (size_t i = 0; i < 16; i++)
            assert_near(LOAD(float, merged + 4 * (16 * row + i)),
                        base[from][i] + 1.5 * (b[from][0] * a[0][i] + b[from][1] * a[1][i]), 1e-6);
        assert_memory_equal(factor + sizeof b[0] * row, b[from], sizeof b[0]);
    }
    assert_near(KEY(float, lora, "adapter.lora.alpha"), 3, 0);
    assert_int_equal(KEY(uint32_t, whole, "llama.attention.key_length"), 8);
    assert_int_equal(KEY(uint32_t, whole, "tokenizer.ggml.eos_token_id"), 2);
    assert_true(KEY(uint8_t, whole, "tokenizer.ggml.add_bos_token") &&
                KEY(uint8_t, whole, "tokenizer.ggml.add_space_prefix"));
    assert_true(ITEM(float, whole, "tokenizer.ggml.scores", 16) > ITEM(float, whole, "tokenizer.ggml.scores", 17));
    assert_int_equal(ITEM(int32_t, whole, "tokenizer.ggml.token_type", 18), 5);
    assert_non_null(after_name(whole, "tokenizer.chat_template"));
    free(whole.bytes);
    free(lora.bytes);
    harness_close(&test);

    open_fixture(&test, "llama", json_text("adapter=null model.path=%s", copy_with_letters("llama/model")));
    read_matrix(&test, "model.layers.0.self_attn.o_proj.weight", 16, 32, out[0]);
    const gguf rounded = write_gguf(&test, "gguf", "q8_0");
    const char *block = tensor_data(rounded, "blk.0.attn_output.weight", "output_norm.weight");
    for (int row = 0; row < 16; row++, block += 34)
        for (int i = 0; i < 32; i++) {
            const float step = snug_f16_to_float(LOAD(uint16_t, block));
            assert_near(step * LOAD(int8_t, block + 2 + i), out[row][i], 0.57 * step);
        }
    free(rounded.bytes);
    harness_close(&test);
}

static void what_a_format_cannot_hold_is_refused_and_leaves_nothing(void **state)
{
    (void)state;
    static const char *const cases[][5] = {
        {"llama", "", "pickle", NULL, "huggingface, gguf or gguf-lora"},
        {"llama", "", "huggingface", "q8_0", "has no dtype \"q8_0\""},
        {"llama", "", "gguf", NULL, "tokenizer.json is missing"},
        {"llama", "parallel.tensor=2", "huggingface", NULL, "export without it"},
        {"llama", "adapter=null model={'use':'zoo','name':'mlp'}", "gguf", NULL, "no format"},
        {"llama_whole", "", "gguf-lora", NULL, "has no adapter"},
        {"mistral", "", "gguf-lora", NULL, "another kind of adapter"},
        {"qwen2", "", "gguf-lora", NULL, "modules_to_save"},
        {"gemma2", "", "gguf", NULL, "apart from the token table"},
        {"gemma3", "", "gguf", NULL, "sliding window"},
        {"smollm3", "", "gguf", NULL, "no_rope_layers"},
        {"gpt2", "", "gguf", NULL, "another scale"},
    };
    harness test;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        open_fixture(&test, cases[i][0], cases[i][1]);
        assert_fails(&test, export_as(&test, cases[i][2], scratch_path("refused"), cases[i][3]), SNUG_BAD_INPUT,
                     cases[i][4]);
        harness_close(&test);
    }
    const char *folder = copy_with_letters("llama_whole/model");
    open_fixture(&test, "llama_whole", json_text("model.path=%s", folder));
    assert_fails(&test, export_as(&test, "huggingface", folder, NULL), SNUG_BAD_INPUT, "exists already");
    assert_fails(&test, export_as(&test, "gguf", folder, NULL), SNUG_BAD_INPUT, "name a file");
    assert_fails(&test, export_as(&test, "gguf", json_text("%s/config.json", folder), NULL), SNUG_BAD_INPUT,
                 "no GGUF file");
    float large[16] = {1e5F};
    assert_ok(&test, snug_write_weight(test.runtime, &(snug_array){"model.norm.weight", {SNUG_F32, 1, {16}}, large}));
    assert_fails(&test, export_as(&test, "huggingface", scratch_path("refused"), "float16"), SNUG_BAD_INPUT,
                 "holds 100000");
    harness_close(&test);
    glob_t left;
    assert_int_equal(glob(scratch_path("refused*"), 0, NULL, &left), GLOB_NOMATCH);
}

static void a_failed_allocation_leaves_no_file(void **state)
{
    (void)state;
    harness test;
    open_fixture(&test, "mistral", json_text("model.path=%s", copy_with_letters("mistral/model")));
    take_steps(&test, 1);
    for (int as_gguf = 0; as_gguf < 2; as_gguf++) {
        const char *path = scratch_path("starved%d", as_gguf);
        snug_status status = SNUG_OUT_OF_MEMORY;
        for (int nth = 1; status == SNUG_OUT_OF_MEMORY; nth++) {
            glob_t left;
            assert_int_equal(glob(json_text("%s*", path), 0, NULL, &left), GLOB_NOMATCH);
            test.failing_allocation = test.allocations + nth;
            status = export_as(&test, as_gguf ? "gguf" : "huggingface", path, NULL);
        }
        assert_ok(&test, status);
        assert_true(test.allocations < test.failing_allocation);
    }
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_merged_folder_has_the_loss_of_the_model_as_it_was),
        cmocka_unit_test(ia3_and_dora_merge_into_biases_and_transposed_weights),
        cmocka_unit_test(a_folder_takes_along_the_tokenizer_and_the_new_classes),
        cmocka_unit_test(a_head_of_two_layers_is_one_module_to_peft),
        cmocka_unit_test(an_adapter_names_its_base_and_its_task),
        cmocka_unit_test(gguf_interleaves_rotated_rows_and_holds_the_tokenizer),
        cmocka_unit_test(what_a_format_cannot_hold_is_refused_and_leaves_nothing),
        cmocka_unit_test(a_failed_allocation_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
