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
    static const char *const damaged[] = {"{'a':{'dtype':'F32','shape':[4],'data_offsets':[0,16]}}",
                                          "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,12]}}",
                                          "{'a':{'dtype':'F32','shape':[-3],'data_offsets':[12,0]}}",
                                          "{'a':{'dtype':'F32','shape':[4611686018427387904,4],'data_offsets':[0,0]}}",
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tied_weights_stay_tied_and_saving_over_the_loaded_file_is_safe),
        cmocka_unit_test(data_may_be_unaligned_and_in_16_or_64_bits_and_a_missing_head_starts_fresh),
        cmocka_unit_test(a_file_that_does_not_fit_lists_the_names_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
