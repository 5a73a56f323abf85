#include "driver.h"

#include <snug/random.h>
#include <utime.h>

enum { PLANE = 32 * 32, PIXELS = 3 * PLANE };

static const consumer language_model = {.inputs = {INPUT("input_ids", I64, 3), INPUT("attention_mask", F32, 3)},
                                        .target = {"labels", .range = {0, 70000, -1}}};
static const consumer classifier = {.inputs = {INPUT("x", F32, 3, 32, 32)}, .target = CLASS_TARGET(100)};

static void test_tokens_are_cut_into_shifted_windows(void **state)
{
    driver test;
    (void)state;
    scratch_write("short.bin", (uint16_t[]){50256, 20, 30, 40, 50, 60}, 12);
    assert_loads(&test, "tokens", &language_model, "'path': 'short.bin'");
    assert_values(&test, "input_ids", "50256 20 30 40 50 0");
    assert_values(&test, "attention_mask", "1 1 1 1 1 0");
    assert_values(&test, "labels", "20 30 40 50 60 -1");
    assert_contains(driver_locate(&test, 1), "short.bin from token 3");
    driver_close(&test);
    scratch_write("wide.bin", (uint32_t[]){69999, 2, 3, 4}, 16);
    assert_loads(&test, "tokens", &language_model, "'path': 'wide.bin'");
    assert_values(&test, "input_ids", "69999 2 3");
    driver_close(&test);
    assert_loads(&test, "tokens", &(consumer){.inputs = {INPUT("ids", I32, ANY)}},
                 "'path': 'wide.bin', 'max_length': 2");
    assert_values(&test, "ids", "69999 2 3 4");
    driver_close(&test);
    check_allocation_failures("tokens", &language_model, "'path': 'wide.bin'");
    assert_true(check_corruptions("tokens", &language_model, "'path': 'wide.bin'", "wide.bin", 100) > 0);
}

static void test_a_cached_file_is_read_again_once_it_changes(void **state)
{
    consumer model = language_model;
    driver test;
    (void)state;
    model.flags = SNUG_DATA_MAY_CACHE;
    for (int changes = 0; changes < 2; changes++) {
        const char *path = scratch_write("cached.bin", (uint16_t[]){10, 20, 30, 40}, 8);
        assert_int_equal(utime(path, &(struct utimbuf){0}), 0);
        assert_int_equal(driver_open(&test, "tokens", &model, "'path': 'cached.bin'"), SNUG_OK);
        assert_int_equal(driver_read_range(&test, 0, 1), SNUG_OK);
        assert_values(&test, "labels", "20 30 40");
        const int64_t held = test.live_bytes;
        if (changes) {
            scratch_write("cached.bin", (uint16_t[]){10, 21, 31, 41}, 8);
            assert_int_equal(driver_read_range(&test, 0, 1), SNUG_OK);
            assert_values(&test, "labels", "21 31 41");
        }
        scratch_write("cached.bin", (uint16_t[]){10}, 2);
        assert_int_equal(driver_read_range(&test, 0, 1), SNUG_BAD_INPUT);
        assert_contains(test.message, "changed while in use");
        test.table->drop_cache(&test.host);
        assert_int_equal(test.live_bytes, held - 8);
        driver_close(&test);
    }
}

static void test_a_batch_is_shuffled_as_its_samples_are(void **state)
{
    int64_t indexes[200];
    uint64_t seed = 1;
    (void)state;
    for (uint32_t round = 0; round < 200; round++) {
        const int64_t count = 1 + test_random_below(&seed, (int64_t)1 << round % 50);
        const int64_t length = test_random_below(&seed, (count < 200 ? count : 200) + 1);
        for (int64_t i = 0; i < length; i++)
            indexes[i] = count - 1 - i;
        snug_shuffle_indexes(seed, round, 7, indexes, length, count);
        for (int64_t i = 0; i < length; i++)
            assert_int_equal(indexes[i], snug_random_permute(seed, round, 7, count - 1 - i, count));
    }
}

static void test_bad_token_files(void **state)
{
    (void)state;
    scratch_write("tiny.bin", (uint16_t[]){1, 2, 3, 4}, 8);
    assert_refused("tokens", &language_model, "'path': 'tiny.bin'", "set \"bits\"");
    assert_refused("tokens", &language_model, "'path': 'tiny.bin', 'bits': 24", "16 or 32");
    assert_refused("tokens", &language_model, "'path': 'tiny.bin', 'bits': 16, 'max_length': 9", "exactly 3");
    scratch_text("odd.bin", "abc");
    assert_refused("tokens", &language_model, "'path': 'odd.bin'", "not a whole number");
    scratch_text("one.bin", "ab");
    assert_refused("tokens", &language_model, "'path': 'one.bin'", "two tokens");
    scratch_text("ids.npy", "\x93NUMPY..");
    assert_refused("tokens", &language_model, "'path': 'ids.npy'", ".npy file");
}

/* Red counts columns from 1, green counts rows from 1, and blue is full. */
static void write_batch(const char *name, size_t label_bytes, uint8_t first_label)
{
    static uint8_t data[2 * (PIXELS + 2)];
    for (size_t record = 0; record < 2; record++) {
        uint8_t *pixels = data + record * (PIXELS + label_bytes) + label_bytes;
        pixels[-1] = (uint8_t)(first_label + record);
        for (int i = 0; i < PIXELS; i++)
            pixels[i] = (uint8_t)(i < PLANE ? 1 + i % 32 : i < 2 * PLANE ? 1 + i / 32 % 32 : 255);
    }
    scratch_write(name, data, 2 * (PIXELS + label_bytes));
}

static void test_cifar_folders_and_files(void **state)
{
    driver test;
    (void)state;
    scratch_folder("ten");
    write_batch("ten/data_batch_1.bin", 1, 0);
    write_batch("ten/data_batch_2.bin", 1, 1);
    write_batch("ten/test_batch.bin", 1, 0);
    scratch_text("ten/batches.meta.txt", "plane\r\ncar\r\nbird\r\n\r\n");
    assert_loads(&test, "cifar", &classifier, "'path': 'ten'");
    assert_values(&test, "labels", "0 1 1 2");
    assert_int_equal(test.info.class_count, 3);
    assert_string_equal(test.info.class_names[1], "car");
    assert_near(driver_value(&test, "x", 3 * PIXELS + 9), (10 / 255.0 - 0.4914) / 0.2470, 1e-6);
    assert_near(driver_value(&test, "x", 2 * PLANE), (1 - 0.4465) / 0.2616, 1e-6);
    assert_contains(driver_locate(&test, 3), "data_batch_2.bin record 2");
    driver_close(&test);
    check_allocation_failures("cifar", &classifier, "'path': 'ten'");

    consumer evaluator = classifier;
    evaluator.flags = SNUG_DATA_NOT_TRAINING;
    assert_loads(&test, "cifar", &evaluator, "'path': 'ten'");
    assert_contains(driver_locate(&test, 0), "test_batch.bin");
    driver_close(&test);

    write_batch("hundred.bin", 2, 98);
    assert_loads(&test, "cifar", &classifier, "'path': 'hundred.bin'");
    assert_values(&test, "labels", "98 99");
    driver_close(&test);
    assert_true(check_corruptions("cifar", &classifier, "'path': 'hundred.bin'", "hundred.bin", 50) > 0);

    consumer narrow = classifier;
    narrow.target.range.high = 2;
    assert_refused("cifar", &narrow, "'path': 'ten'", "has 3 classes");
    assert_refused("cifar", &classifier, "'path': '.'", "neither data_batch_1.bin");
    assert_refused("cifar", &classifier, "'path': 'ten/batches.meta.txt'", "not the binary version");
    assert_refused("cifar", &classifier, "'path': 'ten', 'std': [0]", "above 0");
}

static void test_cifar_augments_as_a_function_of_the_read(void **state)
{
    driver test;
    int flips = 0, shifts = 0;
    (void)state;
    write_batch("batch.bin", 1, 0);
    assert_loads(&test, "cifar", &classifier, "'path': 'batch.bin', 'mean': [0], 'std': [0.00392156862745098]");
    test.request.training = 1;
    for (test.request.epoch = 0; test.request.epoch < 100; test.request.epoch++) {
        assert_int_equal(driver_read(&test, (int64_t[]){1, 0, 1}, 3), SNUG_OK);
        const float *pixels = driver_array(&test, "x")->data;
        assert_memory_equal(pixels, pixels + 2 * PIXELS, PIXELS * sizeof *pixels);
        flips += pixels[16 * 32 + 17] < pixels[16 * 32 + 16];
        shifts |= 1 << ((int)(pixels[PLANE + 16 * 32 + 16] + 0.5F) - 13);
    }
    assert_in_range(flips, 30, 70);
    assert_int_equal(shifts, 0x1FF);
    driver_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tokens_are_cut_into_shifted_windows),
        cmocka_unit_test(test_a_cached_file_is_read_again_once_it_changes),
        cmocka_unit_test(test_a_batch_is_shuffled_as_its_samples_are),
        cmocka_unit_test(test_bad_token_files),
        cmocka_unit_test(test_cifar_folders_and_files),
        cmocka_unit_test(test_cifar_augments_as_a_function_of_the_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
