#include "runs.h"

#include <snug/half.h>
#include <stdlib.h>

#define TINY "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'width': 2, 'depth': 1, 'num_classes': 2}"

static const char *write_tensors(const char *header, const void *data, size_t bytes)
{
    header = json_text("%s", header);
    const uint64_t length = strlen(header);
    char file[2000];
    memcpy(file, &length, 8);
    memcpy(file + 8, header, length + 1);
    memcpy(file + 8 + length, data, bytes);
    return scratch_write("made.safetensors", file, 8 + length + bytes);
}

static void tied_weights_stay_tied_and_saving_over_the_loaded_file_is_safe(void **state)
{
    (void)state;
    harness first, second;
    const char *path = scratch_path("gpt.safetensors");
    harness_open(&first, "{" GPT ", " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': 'sgd'}");
    take_steps(&first, 1);
    assert_ok(&first, snug_save_weights(first.runtime, path));
    harness_open(&second, "{" GPT ", 'train': {'seed': 5}, 'weights': 'gpt.safetensors'}");
    assert_ok(&second, snug_save_weights(second.runtime, path));
    assert_same_bits(read_weights(&first), read_weights(&second));
    harness_close(&second);

    size_t bytes;
    char *file = read_whole_file(path, &bytes);
    assert_null(strstr(file + 8, "lm_head"));
    harness_open(&second, "{" GPT ", 'weights': 'only/in/memory.safetensors'}");
    assert_ok(&second, snug_add_file(second.runtime, "only/in/memory.safetensors", file, (int64_t)bytes));
    assert_same_bits(read_weights(&first), read_weights(&second));
    harness_close(&first);
    harness_close(&second);
    free(file);
}

static void data_may_be_unaligned_and_in_16_or_64_bits_and_a_missing_head_starts_fresh(void **state)
{
    (void)state;
    unsigned char data[21] = {9};
    memcpy(data + 1, (uint16_t[]){snug_f16_from_float(1.5F), snug_f16_from_float(-2)}, 4);
    memcpy(data + 5, (double[]){0.25, 3}, 16);
    for (int half = 0; half < 2; half++) {
        if (half)
            memcpy(data + 1, (uint16_t[]){snug_bf16_from_float(1.5F), snug_bf16_from_float(-2)}, 4);
        harness test;
        harness_open(
            &test, "{" TINY ", 'weights': '%s'}",
            write_tensors(
                json_text("{'extra':{'dtype':'I8','shape':[1],'data_offsets':[0,1]},'layers.0.weight':{'dtype':'%s','"
                          "shape':[2,1],"
                          "'data_offsets':[1,5]},'layers.0.bias':{'dtype':'F64','shape':[2],'data_offsets':[5,21]}}",
                          half ? "BF16" : "F16"),
                data, sizeof data));
        const weights loaded = read_weights(&test);
        assert_memory_equal(loaded.values, ((float[]){1.5F, -2, 0.25F, 3}), 16);
        assert_true(loaded.values[4] != 0);
        assert_contains(test.events, "start fresh: fc.weight, fc.bias");
        free(loaded.values);
        harness_close(&test);
    }
}

static void a_file_that_does_not_fit_lists_the_names_and_changes_nothing(void **state)
{
    (void)state;
    harness test;
    const float data[3] = {0};
    harness_open(&test, "{" TINY "}");
    const weights before = read_weights(&test);
    assert_fails(&test,
                 snug_load_weights(
                     test.runtime,
                     write_tensors("{'layers.0.bias':{'dtype':'F32','shape':[3],'data_offsets':[0,12]}}", data, 12)),
                 SNUG_BAD_INPUT,
                 "missing: layers.0.weight, and 1 have another shape: layers.0.bias is float32[3], not float32[2]");
    static const char *const damaged[] = {
        "{'a':{'dtype':'F32','shape':[4],'data_offsets':[0,16]}}",
        "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,12]}}",
        "{'a':{'dtype':'F32','shape':[-3],'data_offsets':[12,0]}}",
        "{'a':{'dtype':'F32','shape':[4611686018427387904,4],'data_offsets':[0,0]}}",
        "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}",
        "{'a':{'dtype':'F32','shape':[2],'data_offsets':[4,12]}}",
        "{'a':{'dtype':'F32','shape':[3],'data_offsets':['0',12]}}",
        ("{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,12]},"
         "'b':{'dtype':'F32','shape':['1'],'data_offsets':[0,0]}}"),
        "{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,12]},'b':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}",
        "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]},'b':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}",
        "{'a':1}",
        "[]",
        "{'a"};
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++)
        assert_fails(&test, snug_load_weights(test.runtime, write_tensors(damaged[i], data, 12)), SNUG_BAD_INPUT,
                     "damaged");
    assert_fails(&test, snug_load_weights(test.runtime, scratch_write("model.pt", "PK\3\4 a zip of pickles", 21)),
                 SNUG_BAD_INPUT, "no safetensors file");
    assert_same_bits(before, read_weights(&test));
    harness_close(&test);
}

#define LAYER                                                               \
    "'layers.0.weight':{'dtype':'F32','shape':[2,1],'data_offsets':[0,8]}," \
    "'layers.0.bias':{'dtype':'F32','shape':[2],'data_offsets':[8,16]}"

static void metadata_may_hold_a_nul_and_other_names_and_a_strange_type_is_named(void **state)
{
    (void)state;
    harness test;
    const float data[5] = {1, 2, 3, 4};
    harness_open(&test, "{" TINY "}");
    assert_ok(&test, snug_load_weights(
                         test.runtime,
                         write_tensors("{'__metadata__':{'\\u0000':'a\\u0000b','fc.bias':'layers.0.bias'}," LAYER "}",
                                       data, 16)));
    float bias[2];
    assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"fc.bias", {SNUG_F32, 1, {2}}, bias}));
    assert_memory_equal(bias, data + 2, sizeof bias);
    assert_fails(&test,
                 snug_load_weights(
                     test.runtime,
                     write_tensors("{" LAYER ",'fc.weight':{'dtype':'F8_E4M3','shape':[2,2],'data_offsets':[16,20]}}",
                                   data, 20)),
                 SNUG_BAD_INPUT, "holds fc.weight as F8_E4M3");
    harness_close(&test);
}

static void spare_tensors_within_the_models_layers_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][3] = {{"layers.1.bias", "[]", "no place for 1 of its tensors: layers.1.bias"},
                                           {"layers.0.gate.bias", "[]", "layers.0.gate.bias"},
                                           {"layers.1.bias", "[\"layers.1.*\"]", NULL},
                                           {"pooler.dense.bias", "[]", NULL}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        const float data[5] = {0};
        const char *path = write_tensors(
            json_text("{" LAYER ",'%s':{'dtype':'F32','shape':[1],'data_offsets':[16,20]}}", cases[i][0]), data, 20);
        harness_open(&test, "{" TINY ", 'weights': '%s'}", path);
        assert_ok(&test, snug_set(test.runtime, "model.ignore_weights", cases[i][1]));
        assert_fails(&test, snug_list_weight(test.runtime, 0, &(snug_array){0}), cases[i][2] ? SNUG_BAD_INPUT : SNUG_OK,
                     cases[i][2] ? cases[i][2] : "");
        harness_close(&test);
    }
}

/* Saves a GPT-2's weights with a copy of its token table as the output layer, whose first element is moved. */
static const char *save_with_output_layer(float moved)
{
    harness test;
    harness_open(&test, "{" GPT "}");
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("gpt.safetensors")));
    snug_array table;
    assert_ok(&test, snug_list_weight(test.runtime, 0, &table));
    assert_string_equal(table.name, "transformer.wte.weight");
    size_t bytes;
    char *saved = read_whole_file(scratch_path("gpt.safetensors"), &bytes);
    uint64_t length;
    memcpy(&length, saved, 8);
    const size_t data = bytes - 8 - length, added = (size_t)snug_type_bytes(&table.type);
    const char *entry = json_text("{'lm_head.weight':{'dtype':'F32','shape':[%d,%d],'data_offsets':[%zu,%zu]},",
                                  (int)table.type.shape[0], (int)table.type.shape[1], data, data + added);
    const size_t more = strlen(entry) - 1;
    char *file = malloc(bytes + more + added);
    float *values = table.data = malloc(added);
    assert_ok(&test, snug_read_weight(test.runtime, &table));
    values[0] += moved;
    memcpy(file, &(uint64_t){length + more}, 8);
    memcpy(file + 8, entry, more + 1);
    memcpy(file + 9 + more, saved + 9, bytes - 9);
    memcpy(file + bytes + more, values, added);
    const char *path = scratch_write("both.safetensors", file, bytes + more + added);
    free(values);
    free(file);
    free(saved);
    harness_close(&test);
    return path;
}

static void weights_of_an_untied_model_or_of_another_config_are_refused(void **state)
{
    (void)state;
    static const struct {
        float moved;
        const char *config, *refusal;
    } cases[] = {{1, "{}", "different values for lm_head.weight and transformer.wte.weight"},
                 {0, "{'n_head': 12}", "\"n_head\" is 12, and model.heads is"},
                 {0, "{'activation_function': 'relu'}", "\"activation_function\" is not as in the zoo"},
                 {0, "{'activation_function': 'gelu_new', 'layer_norm_epsilon': 1e-05}", NULL}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        scratch_write("config.json", json_text("%s", cases[i].config), strlen(cases[i].config));
        harness_open(&test, "{" GPT ", 'weights': '%s'}", save_with_output_layer(cases[i].moved));
        assert_fails(&test, snug_list_weight(test.runtime, 0, &(snug_array){0}),
                     cases[i].refusal ? SNUG_BAD_INPUT : SNUG_OK, cases[i].refusal ? cases[i].refusal : "");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tied_weights_stay_tied_and_saving_over_the_loaded_file_is_safe),
        cmocka_unit_test(data_may_be_unaligned_and_in_16_or_64_bits_and_a_missing_head_starts_fresh),
        cmocka_unit_test(a_file_that_does_not_fit_lists_the_names_and_changes_nothing),
        cmocka_unit_test(metadata_may_hold_a_nul_and_other_names_and_a_strange_type_is_named),
        cmocka_unit_test(spare_tensors_within_the_models_layers_are_refused),
        cmocka_unit_test(weights_of_an_untied_model_or_of_another_config_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
