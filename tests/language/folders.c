#include "folders.h"

#include <glob.h>
#include <snug/half.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

const char *const fixtures[] = {"llama", "llama_whole", "mistral",   "qwen2",    "qwen3",   "gemma2",      "gemma3",
                                "phi3",  "smollm3",     "gpt2",      "bert",     "roberta", "xlm_roberta", "distilbert",
                                "vit",   "onnx_lora",   "onnx_dora", "onnx_ia3", NULL};

void apply_settings(harness *test, const char *settings)
{
    for (const char *next = settings; *(next += strspn(next, " ")); next += strcspn(next, " ")) {
        const int key = (int)strcspn(next, "="), value = (int)strcspn(next, " ") - key - 1;
        assert_ok(test,
                  snug_set(test->runtime, json_text("%.*s", key, next), json_text("%.*s", value, next + key + 1)));
    }
}

void open_fixture(harness *test, const char *name, const char *settings)
{
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    assert_ok(test, snug_read_manifest(test->runtime, json_text(FIXTURES "/%s/manifest.json", name)));
    apply_settings(test, settings);
}

void expect_fixture_losses(harness *test, const char *name, const char *settings, double tolerance)
{
    open_fixture(test, name, settings);
    assert_ok(test, snug_train(test->runtime));
    assert_int_equal(harness_count(test, "step"), FIXTURE_STEPS);
    char *losses = read_whole_file(json_text(FIXTURES "/%s/losses.txt", name), NULL), *next = losses;
    for (int step = 0; step < FIXTURE_STEPS; step++) {
        const double got = harness_number(test, "step", step, "loss"), wanted = strtod(next, &next);
        if (!(got > wanted * (1 - tolerance) && got < wanted * (1 + tolerance)))
            fail_msg("%s with \"%s\": loss %d is %.9g, not %.9g", name, settings, step + 1, got, wanted);
    }
    free(losses);
}

static const char *new_folder(void)
{
    static int made;
    const char *name = json_text("folder%d", made++);
    assert_int_equal(mkdir(scratch_path("%s", name), 0777), 0);
    return name;
}

static const char *copy_into(const char *folder, const char *part)
{
    glob_t files;
    assert_int_equal(glob(json_text(FIXTURES "/%s/*", part), 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        size_t bytes;
        char *data = read_whole_file(files.gl_pathv[i], &bytes);
        scratch_write(json_text("%s%s", folder, strrchr(files.gl_pathv[i], '/')), data, bytes);
        free(data);
    }
    globfree(&files);
    return scratch_path("%s", folder);
}

const char *copy_folder(const char *part)
{
    return copy_into(new_folder(), part);
}

const char *copy_with_letters(const char *part)
{
    const char *folder = new_folder();
    copy_into(folder, "../letters");
    return copy_into(folder, part);
}

/* Of two members with one name, the later counts. */
void change_json(const char *folder, const char *file, const char *members)
{
    const char *path = json_text("%s/%s", folder, file);
    char *text = read_whole_file(path, NULL);
    FILE *changed = fopen(path, "w");
    assert_non_null(changed);
    fprintf(changed, "%.*s, %s}", (int)(strrchr(text, '}') - text), text, json_text("%s", members));
    fclose(changed);
    free(text);
}

enum { LAYERS = 8, WIDTH = 64, INNER = 320, TOKENS = 640 };

typedef struct header {
    char text[1 << 14];
    size_t length, elements;
} header;

/* With no columns it is a vector. */
static void add_tensor(header *out, const char *module, int rows, int columns)
{
    const size_t begin = out->elements;
    out->elements += (size_t)rows * (size_t)(columns ? columns : 1);
    out->length += (size_t)snprintf(
        out->text + out->length, sizeof out->text - out->length,
        "%c\"model.%s.weight\":{\"dtype\":\"BF16\",\"shape\":[%d%s],\"data_offsets\":[%zu,%zu]}",
        out->length ? ',' : '{', module, rows, columns ? json_text(",%d", columns) : "", 2 * begin, 2 * out->elements);
}

const char *write_llama_with_tokens(int tokens)
{
    static const struct {
        const char *name;
        int rows, columns;
    } modules[] = {
        {"input_layernorm", WIDTH, 0},      {"self_attn.q_proj", WIDTH, WIDTH}, {"self_attn.k_proj", WIDTH, WIDTH},
        {"self_attn.v_proj", WIDTH, WIDTH}, {"self_attn.o_proj", WIDTH, WIDTH}, {"post_attention_layernorm", WIDTH, 0},
        {"mlp.gate_proj", INNER, WIDTH},    {"mlp.up_proj", INNER, WIDTH},      {"mlp.down_proj", WIDTH, INNER}};
    header listed = {.length = 0};
    add_tensor(&listed, "embed_tokens", tokens, WIDTH);
    add_tensor(&listed, "norm", WIDTH, 0);
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t i = 0; i < sizeof modules / sizeof *modules; i++)
            add_tensor(&listed, json_text("layers.%d.%s", layer, modules[i].name), modules[i].rows, modules[i].columns);
    listed.text[listed.length++] = '}';

    const char *folder = new_folder();
    const char *config =
        json_text("{'model_type': 'llama', 'hidden_size': %d, 'intermediate_size': %d, 'num_hidden_layers': %d, "
                  "'num_attention_heads': 4, 'vocab_size': %d, 'tie_word_embeddings': true, 'dtype': 'bfloat16'}",
                  WIDTH, INNER, LAYERS, tokens);
    scratch_write(json_text("%s/config.json", folder), config, strlen(config));
    const size_t bytes = 8 + listed.length + 2 * listed.elements;
    char *file = test_malloc(bytes);
    memcpy(file, &(uint64_t){listed.length}, 8);
    memcpy(file + 8, listed.text, listed.length);
    uint64_t random = 1;
    for (size_t i = 0; i < listed.elements; i++)
        memcpy(file + 8 + listed.length + 2 * i, &(uint16_t){snug_bf16_from_float(0.4F * test_random_float(&random))},
               2);
    scratch_write(json_text("%s/model.safetensors", folder), file, bytes);
    test_free(file);
    return scratch_path("%s", folder);
}

const char *write_deep_llama(void)
{
    return write_llama_with_tokens(TOKENS);
}

void open_deep_llama(harness *test, const char *folder, const char *settings)
{
    harness_open(test,
                 "{'model': {'use': 'huggingface', 'path': '%s', 'seq': 4}, 'data': {'train': 'synthetic'}, "
                 "'adapter': {'use': 'lora', 'r': 2, 'target_modules': ['q_proj', 'down_proj']}, "
                 "'train': {'batch': 2, 'steps': 9}, 'device': {'threads': 1}, "
                 "'optimizer': {'use': 'sgd', 'lr': 0.1}, 'checkpoint': {'use': 'auto', 'effort': 0.01}}",
                 folder);
    apply_settings(test, settings);
}

double planned(harness *test, const char *field)
{
    assert_ok(test, snug_plan(test->runtime));
    return harness_number(test, "plan", -1, field);
}

void train_on_completions(harness *test, const char *name, const char *settings)
{
    static const char letters[] = "lkcdejfghidclkjegfihcdeklj";
    const char *folder = copy_with_letters(json_text("%s/model", name)), *path = scratch_path("completions.jsonl");
    change_json(folder, "config.json", "'max_position_embeddings': 256");
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = 0; i < 18; i++)
        fprintf(file, "{\"prompt\": \"cdefghij%.*s\", \"completion\": \"%.*s\"}\n", 1 + i * 5 % 8, letters + i,
                1 + i * 3 % 5, letters + 18 - i);
    assert_int_equal(fclose(file), 0);
    harness_open(test,
                 "{'model': {'use': 'huggingface', 'path': '%s'}, 'data': {'train': {'use': 'text', 'path': '%s'}}, "
                 "'optimizer': {'use': 'sgd', 'lr': 0.05}, 'train': {'batch': 6, 'steps': 3}}",
                 folder, path);
    apply_settings(test, settings);
    assert_ok(test, snug_train(test->runtime));
}
