#include "support/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TINY_TRANSFORMER "'layers': 2, 'width': 16, 'heads': 2, 'vocabulary': 11, 'seq': 6"
#define SAMPLES 8
#define LENGTH 6

static void open_model(harness *test, const char *options, const char *more)
{
    harness_open(test, "{'model': {'use': 'zoo', %s}, 'device': {'use': 'cpu', 'threads': 2}%s}", options, more);
}

static snug_array find_weight(harness *test, const char *name)
{
    snug_array weight;
    for (int32_t index = 0;; index++) {
        assert_ok(test, snug_list_weight(test->runtime, index, &weight));
        if (!weight.name)
            fail_msg("no weight is named %s", name);
        if (!weight.name || strcmp(weight.name, name) == 0)
            return weight;
    }
}

/* The caller frees `data`. */
static snug_array read_weight(harness *test, const char *name)
{
    snug_array weight = find_weight(test, name);
    weight.data = malloc((size_t)snug_type_bytes(&weight.type));
    assert_ok(test, snug_read_weight(test->runtime, &weight));
    return weight;
}

/* From lines that hold such as "shape=50,20 role=trains". */
static int64_t count_parameters(char *events)
{
    int64_t parameters = 0;
    for (char *at = events; (at = strstr(at, " shape="));) {
        int64_t elements = 1;
        for (at = strchr(at, '='); *at != ' ';)
            elements *= strtoll(at + 1, &at, 10);
        parameters += strncmp(at, " role=trains", strlen(" role=trains")) == 0 ? elements : 0;
    }
    return parameters;
}

/* The counts are those of torchvision, Hugging Face, torch.nn and PyTorch Geometric. */
static void models_have_the_published_parameters(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        int64_t parameters;
        const char *name, *shape;
    } models[] = {
        {"'name': 'lenet'", 129068, "conv2.weight", "50,20,5,5"},
        {"'name': 'mlp', 'depth': 3, 'width': 7, 'inputs': 5, 'num_classes': 2", 170, "layers.0.weight", "7,5"},
        {"'name': 'resnet18'", 11689512, "layer2.0.downsample.0.weight", "128,64,1,1"},
        {"'name': 'resnet50'", 25557032, "layer4.2.bn3.running_var", "2048"},
        {"'name': 'cifar_resnet', 'depth': 110", 1730714, "layer3.17.conv2.weight", "64,64,3,3"},
        {"'name': 'bert'", 109483778, "bert.encoder.layer.11.intermediate.dense.weight", "3072,768"},
        {"'name': 'gpt2'", 124439808, "transformer.h.11.attn.c_attn.weight", "768,2304"},
        {"'name': 'lstm', 'layers': 2", 214282, "lstm.weight_ih_l0", "512,28"},
        {"'name': 'gcn'", 1738, "convs.1.lin.weight", "10,64"},
    };
    for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
        harness test;
        open_model(&test, models[i].options, "");
        assert_ok(&test, snug_describe(test.runtime, "weights"));
        assert_int_equal(count_parameters(test.events), models[i].parameters);
        assert_contains(test.events, json_text("name=%s dtype=float32 shape=%s ", models[i].name, models[i].shape));
        harness_close(&test);
    }
}

static void bad_options_are_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"'name': 'lenet', 'depth': 3", "lenet has no option \"depth\""},
        {"'name': 'gcn', 'seq': 2", "layers, width, inputs, dropout"},
        {"'name': 'cifar_resnet', 'depth': 100", "98 or 104"},
        {"'name': 'bert', 'width': 64", "12 heads"},
        {"'name': 'lstm', 'inputs': 3, 'vocabulary': 9", "not both"},
        {"'name': 'resnet51'", "resnet50"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_model(&test, cases[i][0], ", 'train': {'batch': 2}");
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cases[i][1]);
        harness_close(&test);
    }
}

static void first_values_follow_pytorch(void **state)
{
    (void)state;
    const double uniform = 1.8, normal = 3; /* the fourth moment over the square of the second */
    const char *wide_gpt2 = "'name': 'gpt2', 'layers': 2, 'width': 96, 'vocabulary': 9";
    const struct {
        const char *options, *name;
        double deviation, kurtosis;
    } cases[] = {
        {"'name': 'lenet'", "conv2.weight", 1 / sqrt(3 * 500), uniform},
        {"'name': 'mlp', 'depth': 1, 'inputs': 4, 'width': 20000", "layers.0.bias", 1 / sqrt(3 * 4), uniform},
        {"'name': 'cifar_resnet', 'depth': 8", "layer3.0.conv1.weight", sqrt(2.0 / (64 * 9)), normal},
        {wide_gpt2, "transformer.wpe.weight", 0.02, normal},
        {wide_gpt2, "transformer.h.1.mlp.c_proj.weight", 0.01, normal},
        {"'name': 'lstm', 'seq': 2", "lstm.weight_ih_l0", 1 / sqrt(3 * 128), uniform},
        {"'name': 'gcn', 'inputs': 300", "convs.0.lin.weight", sqrt(2.0 / 364), uniform},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_model(&test, cases[i].options, "");
        const snug_array weight = read_weight(&test, cases[i].name);
        const float *data = weight.data;
        const int64_t count = snug_type_elements(&weight.type);
        double mean = 0, second = 0, fourth = 0, neighbours = 0;
        for (int64_t k = 0; k < count; k++) {
            const double x = data[k] / cases[i].deviation;
            mean += x / (double)count;
            second += x * x / (double)count;
            fourth += x * x * x * x / (double)count;
            neighbours += x * data[(k + 1) % count] / cases[i].deviation / (double)count;
        }
        const double error = 4 / sqrt((double)count); /* four standard errors of the mean */
        assert_near(mean, 0, error);
        assert_near(neighbours, 0, error);
        assert_near(second, 1, sqrt(2) * error);
        assert_near(fourth, cases[i].kurtosis, sqrt(96) * error);
        free(weight.data);
        harness_close(&test);
    }
}

static bool same_weights(const char *first_manifest, const char *first_name, const char *second_manifest,
                         const char *second_name)
{
    harness first, second;
    harness_open(&first, "{'model': {'use': 'zoo', 'name': 'mlp', 'depth': 3}, %s}", first_manifest);
    harness_open(&second, "{'model': {'use': 'zoo', 'name': 'mlp', 'depth': 4}, %s}", second_manifest);
    const snug_array a = read_weight(&first, first_name), b = read_weight(&second, second_name);
    const bool same = memcmp(a.data, b.data, (size_t)snug_type_bytes(&a.type)) == 0;
    free(a.data);
    free(b.data);
    harness_close(&first);
    harness_close(&second);
    return same;
}

static void first_values_depend_on_seed_and_name_alone(void **state)
{
    (void)state;
    const char *one = "'device': {'use': 'cpu', 'threads': 1}", *three = "'device': {'use': 'cpu', 'threads': 3}";
    assert_true(same_weights(one, "layers.1.weight", three, "layers.1.weight"));
    assert_false(same_weights(one, "layers.1.weight", one, "layers.2.weight"));
    assert_false(same_weights(one, "layers.1.weight", "'train': {'seed': 1}", "layers.1.weight"));
}

/* Floats are in [-1, 1), and integers are below `limit`. The caller frees `data`. */
static snug_array random_array(const char *name, snug_type type, int64_t limit, uint64_t *random)
{
    const snug_array array = {name, type, malloc((size_t)snug_type_bytes(&type) + 1)};
    for (int64_t i = 0; i < snug_type_elements(&type); i++)
        if (type.dtype == SNUG_F32)
            ((float *)array.data)[i] = test_random_float(random);
        else
            ((int64_t *)array.data)[i] = test_random_below(random, limit);
    return array;
}

static void small_models_learn_a_batch(void **state)
{
    (void)state;
    const snug_type tokens = {SNUG_I64, 2, {SAMPLES, LENGTH}}, classes = {SNUG_I64, 1, {SAMPLES}};
    const struct {
        const char *options;
        snug_type input, labels;
    } cases[] = {
        {"'name': 'lenet'", {SNUG_F32, 4, {SAMPLES, 1, 28, 28}}, classes},
        {"'name': 'mlp', 'inputs': 5, 'width': 32", {SNUG_F32, 2, {SAMPLES, 5}}, classes},
        {"'name': 'cifar_resnet', 'depth': 8", {SNUG_F32, 4, {SAMPLES, 3, 7, 5}}, classes},
        {"'name': 'bert', " TINY_TRANSFORMER, tokens, classes},
        {"'name': 'gpt2', " TINY_TRANSFORMER, tokens, tokens},
        {"'name': 'gpt2', 'num_classes': 2, " TINY_TRANSFORMER, tokens, classes},
        {"'name': 'lstm', 'inputs': 3, 'width': 16, 'seq': 4", {SNUG_F32, 3, {SAMPLES, LENGTH, 3}}, classes},
        {"'name': 'lstm', 'vocabulary': 11, 'width': 16, 'layers': 2, 'dropout': 0.1", tokens, tokens},
        {"'name': 'gcn', 'inputs': 9", {SNUG_F32, 3, {SAMPLES, LENGTH, 9}}, tokens},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint64_t random = i;
        const snug_array arrays[] = {
            random_array(cases[i].input.dtype == SNUG_F32 ? "x" : "input_ids", cases[i].input, 11, &random),
            random_array("labels", cases[i].labels, 2, &random),
            random_array("edge_index", (snug_type){SNUG_I64, 3, {SAMPLES, 2, 4}}, LENGTH, &random),
        };
        harness test;
        open_model(&test, cases[i].options, ", 'optimizer': {'use': 'adam', 'lr': 0.005}");
        snug_result result = {.size = sizeof result, .loss = INFINITY};
        /* Guessing by the labels' frequency alone gives about 0.69. */
        for (int step = 0; step < 300 && result.loss > 0.3; step++)
            assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 3}, &result));
        if (!(result.loss <= 0.3))
            fail_msg("%s ends with a loss of %g", cases[i].options, result.loss);
        harness_close(&test);
        for (int k = 0; k < 3; k++)
            free(arrays[k].data);
    }
}

static snug_status predict(harness *test, const snug_array *inputs, int32_t count, float *out_logits)
{
    const snug_batch batch = {inputs, count};
    snug_array logits = {0};
    const snug_status status = snug_predict(test->runtime, &batch, &logits, 1);
    logits.data = out_logits;
    return status ? status : snug_predict(test->runtime, &batch, &logits, 1);
}

#define TOKENS(name, ...) \
    ((snug_array){        \
        (name), {SNUG_I64, 2, {1, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)}}, (int64_t[]){__VA_ARGS__}})

static void padding_changes_no_class_score(void **state)
{
    (void)state;
    static const char *const models[] = {"'name': 'bert', " TINY_TRANSFORMER,
                                         "'name': 'gpt2', 'num_classes': 2, " TINY_TRANSFORMER,
                                         "'name': 'lstm', 'num_classes': 2, 'vocabulary': 11, 'width': 8"};
    const snug_array padded[] = {TOKENS("input_ids", 3, 9, 4, 7, 7), TOKENS("attention_mask", 1, 1, 1, 0, 0)};
    for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
        harness test;
        open_model(&test, models[i], "");
        float bare[2] = {0}, masked[2] = {0}, unmasked[2] = {0};
        assert_ok(&test, predict(&test, &TOKENS("input_ids", 3, 9, 4), 1, bare));
        assert_ok(&test, predict(&test, padded, 2, masked));
        assert_ok(&test, predict(&test, padded, 1, unmasked));
        const double effect = fabs(unmasked[0] - bare[0]) + fabs(unmasked[1] - bare[1]);
        assert_true(effect > 1e-6);
        assert_near(masked[0], bare[0], effect / 100);
        assert_near(masked[1], bare[1], effect / 100);
        harness_close(&test);
    }
}

static void gpt2_sees_no_later_token(void **state)
{
    (void)state;
    harness test;
    open_model(&test, "'name': 'gpt2', " TINY_TRANSFORMER, "");
    float first[3][11] = {{0}}, second[3][11] = {{0}};
    assert_ok(&test, predict(&test, &TOKENS("input_ids", 3, 9, 4), 1, first[0]));
    assert_ok(&test, predict(&test, &TOKENS("input_ids", 3, 9, 5), 1, second[0]));
    assert_memory_equal(first, second, 2 * sizeof *first);
    assert_memory_not_equal(first[2], second[2], sizeof *first);
    harness_close(&test);
}

static void tokens_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    harness test;
    open_model(&test, "'name': 'bert', " TINY_TRANSFORMER, "");
    float logits[2];
    snug_array ids = {"input_ids", {SNUG_I64, 2, {1, 512}}, (int64_t[513]){0}};
    assert_ok(&test, predict(&test, &ids, 1, logits));
    ids.type.shape[1] = 513;
    assert_fails(&test, predict(&test, &ids, 1, logits), SNUG_BAD_INPUT, "512 positions");
    const snug_array uneven[] = {TOKENS("input_ids", 3, 9), TOKENS("attention_mask", 1)};
    assert_fails(&test, predict(&test, uneven, 2, logits), SNUG_BAD_INPUT, "attention_mask is int64[1, 1]");
    assert_fails(&test, predict(&test, &TOKENS("input_ids", 3, -1), 1, logits), SNUG_BAD_INPUT, "-1");
    harness_close(&test);
}

static void the_padding_token_stays_zero(void **state)
{
    (void)state;
    harness test;
    open_model(&test, "'name': 'bert', " TINY_TRANSFORMER, "");
    const snug_array arrays[] = {TOKENS("input_ids", 3, 0, 0), {"labels", {SNUG_I64, 1, {1}}, (int64_t[]){1}}};
    assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, NULL));
    const snug_array table = read_weight(&test, "bert.embeddings.word_embeddings.weight");
    for (int i = 0; i < 32; i++)
        assert_true((((float *)table.data)[i] == 0) == (i < 16));
    free(table.data);
    harness_close(&test);
}

static void gcn_follows_its_formula(void **state)
{
    (void)state;
    harness test;
    open_model(&test, "'name': 'gcn', 'layers': 1, 'inputs': 1, 'num_classes': 1", "");
    assert_ok(&test, snug_write_weight(test.runtime,
                                       &(snug_array){"convs.0.lin.weight", {SNUG_F32, 2, {1, 1}}, (float[]){1}}));
    /* The first graph has 0 -> 2 and 1 -> 2; the second has 2 -> 0 and a loop as padding. */
    int64_t edges[] = {0, 1, 2, 2, 2, 0, 0, 0};
    const snug_array inputs[] = {{"x", {SNUG_F32, 3, {2, 3, 1}}, (float[]){1, 2, 3, 4, 5, 6}},
                                 {"edge_index", {SNUG_I64, 3, {2, 2, 2}}, edges}};
    const double wanted[] = {1, 2, 3.0 / 3 + (1 + 2) / sqrt(3), 4.0 / 2 + 6 / sqrt(2), 5, 6};
    float logits[6] = {0};
    assert_ok(&test, predict(&test, inputs, 2, logits));
    for (int i = 0; i < 6; i++)
        assert_near(logits[i], wanted[i], 1e-5);
    edges[0] = 3;
    assert_fails(&test, predict(&test, inputs, 2, logits), SNUG_BAD_INPUT, "3");
    harness_close(&test);
}

/* Rewrites the names in a safetensors header. `to` is no longer than `from`, and spaces make up the difference. */
static void rename_tensors(char *file, const char *from, const char *to)
{
    uint64_t header_bytes;
    memcpy(&header_bytes, file, sizeof header_bytes);
    char *end = file + sizeof header_bytes + header_bytes;
    const size_t old_length = strlen(from), new_length = strlen(to);
    for (char *at = file; (at = memmem(at, (size_t)(end - at), from, old_length));) {
        memmove(at + new_length, at + old_length, (size_t)(end - at) - old_length);
        memset(end - (old_length - new_length), ' ', old_length - new_length);
        for (size_t i = 0; i < new_length; i++)
            *at++ = to[i];
    }
}

static void published_names_load_and_a_new_head_starts_fresh(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"bert", "LayerNorm.weight", "LayerNorm.gamma", "bert.pooler.dense.weight"},
        {"bert", "LayerNorm.bias", "LayerNorm.beta", "bert.pooler.dense.weight"},
        {"bert", "\"bert.", "\"", "bert.pooler.dense.weight"},
        {"gpt2", "\"transformer.", "\"", "transformer.wte.weight"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness saved, loaded;
        open_model(&saved, json_text("'name': '%s', " TINY_TRANSFORMER, cases[i][0]), ", 'train': {'seed': 5}");
        assert_ok(&saved, snug_save_weights(saved.runtime, scratch_path("own.safetensors")));
        size_t bytes;
        char *file = read_whole_file(scratch_path("own.safetensors"), &bytes);
        rename_tensors(file, cases[i][1], cases[i][2]);
        scratch_write("published.safetensors", file, bytes);
        free(file);

        open_model(&loaded, json_text("'name': '%s', 'num_classes': 5, " TINY_TRANSFORMER, cases[i][0]),
                   ", 'weights': 'published.safetensors'");
        const snug_array got = read_weight(&loaded, cases[i][3]), wanted = read_weight(&saved, cases[i][3]);
        assert_memory_equal(got.data, wanted.data, (size_t)snug_type_bytes(&wanted.type));
        assert_contains(loaded.events, strcmp(cases[i][0], "bert") == 0 ? "classifier.weight" : "score.weight");
        free(got.data);
        free(wanted.data);
        harness_close(&saved);
        harness_close(&loaded);
    }
}

static void any_allocation_may_fail_while_building(void **state)
{
    (void)state;
    static const char *const models[] = {"'name': 'bert', " TINY_TRANSFORMER, "'name': 'lstm', 'seq': 2",
                                         "'name': 'gcn'"};
    for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
        const char *manifest = json_text("{'model': {'use': 'zoo', %s}, 'kernels': ['reference']}", models[i]);
        for (long long failing = 1, made = 1; made >= failing - 1; failing++) {
            harness test;
            snug_status status = harness_create(&test, failing);
            status = status ? status : snug_parse_manifest(test.runtime, manifest, NULL);
            status = status ? status : snug_describe(test.runtime, "weights");
            made = test.allocations;
            assert_true(status == SNUG_OK || (status == SNUG_OUT_OF_MEMORY && made >= failing));
            harness_close(&test);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_have_the_published_parameters),
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(first_values_follow_pytorch),
        cmocka_unit_test(first_values_depend_on_seed_and_name_alone),
        cmocka_unit_test(small_models_learn_a_batch),
        cmocka_unit_test(padding_changes_no_class_score),
        cmocka_unit_test(gpt2_sees_no_later_token),
        cmocka_unit_test(tokens_that_do_not_fit_are_refused),
        cmocka_unit_test(the_padding_token_stays_zero),
        cmocka_unit_test(gcn_follows_its_formula),
        cmocka_unit_test(published_names_load_and_a_new_head_starts_fresh),
        cmocka_unit_test(any_allocation_may_fail_while_building),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
