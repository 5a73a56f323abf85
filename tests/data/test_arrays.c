#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/data/fixtures/"
#define COUNTING "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23"

static const consumer model = {.inputs = {INPUT("x", F32, ANY)}, .target = CLASS_TARGET(4)};
static const consumer predictor = {.inputs = {INPUT("x", F32, ANY)}};

static void write_npy(const char *name, const char *type, const char *order, const char *shape, const void *data,
                      size_t bytes)
{
    char header[200];
    const int length =
        snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", type, order, shape);
    FILE *file = fopen(scratch_path("%s", name), "wb");
    fprintf(file, "\x93NUMPY\1%c%c%c%s", 0, length, 0, header);
    fwrite(data, 1, bytes, file);
    assert_int_equal(fclose(file), 0);
}

static void append_gzip(const char *name, const void *data, unsigned bytes)
{
    gzFile file = gzopen(scratch_path("%s", name), "ab");
    assert_int_equal(gzwrite(file, data, bytes), bytes);
    assert_int_equal(gzclose(file), Z_OK);
}

static void copy_fixture(const char *name, const char *copy, long damaged_byte)
{
    size_t bytes;
    char *data = read_whole_file(json_text(FIXTURES "%s", name), &bytes);
    data[labs(damaged_byte)] ^= damaged_byte > 0;
    scratch_write(copy, data, bytes);
    free(data);
}

static void test_archives_as_numpy_writes_them(void **state)
{
    static const char *const names[] = {"stored", "deflated", "zip64"};
    (void)state;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        driver test;
        const char *options = json_text("'path': '" FIXTURES "%s.npz'", names[i]);
        assert_loads(&test, "arrays", &model, options);
        assert_true(snug_type_same_shape(&driver_array(&test, "x")->type, &(snug_type){0, 3, {4, 2, 3}}));
        assert_values(&test, "x", COUNTING);
        assert_int_equal(driver_read(&test, (int64_t[]){3, 0, 1, 1}, 4), SNUG_OK);
        assert_values(&test, "labels", "1 3 0 0");
        assert_values(&test, "x", "18 19 20 21 22 23 0 1 2 3 4 5 6 7 8 9 10 11 6 7 8 9 10 11");
        driver_close(&test);
        check_allocation_failures("arrays", &model, options);
    }
}

static void test_named_files_and_scales(void **state)
{
    driver test;
    (void)state;
    assert_loads(&test, "arrays", &model,
                 "'files': {'x': '" FIXTURES "version2.npy', 'labels': '" FIXTURES "stored.npz'}");
    assert_values(&test, "x", COUNTING);
    assert_values(&test, "labels", "3 0 2 1");
    driver_close(&test);
    assert_loads(&test, "arrays", &predictor, "'path': '" FIXTURES "version3.npy', 'scale': {'x': 0.5}");
    assert_contains(driver_values(&test, "x"), "0 0.5 1 1.5 2");
    assert_near(driver_value(&test, "x", 23), 11.5, 0);
    driver_close(&test);
}

static void test_idx_plain_and_gzipped(void **state)
{
    static const char pixels[] = "\0\0\x08\2\0\0\0\2\0\0\0\2\1\2\3\xFF", labels[] = "\0\0\x0B\1\0\0\0\2\1\0\xFF\xFE";
    driver test;
    (void)state;
    append_gzip("x.gz", pixels, 13); /* in two members, as parallel compressors write */
    append_gzip("x.gz", pixels + 13, 3);
    scratch_write("labels.idx", labels, sizeof labels - 1);
    const char *options = "'files': {'x': 'x.gz', 'labels': 'labels.idx'}";
    assert_loads(&test, "arrays", &model, options);
    assert_values(&test, "x", "1 2 3 255");
    assert_values(&test, "labels", "256 -2");
    driver_close(&test);
    assert_true(check_corruptions("arrays", &model, options, "x.gz", 200) > 100);
    assert_true(check_corruptions("arrays", &model, options, "labels.idx", 100) > 50);
}

static void test_fortran_order_beyond_one_tile(void **state)
{
    enum { SAMPLES = 300, ROWS = 7, COLUMNS = 41, WIDTH = ROWS * COLUMNS };
    static int32_t data[SAMPLES * WIDTH];
    driver test;
    (void)state;
    for (int32_t i = 0; i < SAMPLES * WIDTH; i++)
        data[i / WIDTH + SAMPLES * (i / COLUMNS % ROWS + ROWS * (i % COLUMNS))] = i;
    write_npy("f.npy", "'<i4'", "True", "(300, 7, 41)", data, sizeof data);
    assert_loads(&test, "arrays", &predictor, "'path': 'f.npy'");
    assert_int_equal(driver_read_range(&test, 0, SAMPLES), SNUG_OK);
    for (int32_t i = 0; i < SAMPLES * WIDTH; i++)
        assert_near(driver_value(&test, "x", i), i, 0);
    driver_close(&test);
}

static void test_data_larger_than_memory(void **state)
{
    driver test;
    size_t header_bytes;
    (void)state;
    write_npy("huge.npy", "'<f4'", "False", "(17179869184, 4)", "", 0);
    free(read_whole_file(scratch_path("huge.npy"), &header_bytes));
    assert_int_equal(truncate(scratch_path("huge.npy"), (off_t)header_bytes + ((off_t)1 << 38)), 0);
    assert_loads(&test, "arrays", &predictor, "'path': 'huge.npy'");
    assert_int_equal(driver_read_range(&test, test.info.samples - 1, 1), SNUG_OK);
    assert_values(&test, "x", "0 0 0 0");
    assert_in_range(test.info.held_bytes, 1, 4096);
    driver_close(&test);
}

static void test_values_that_do_not_fit(void **state)
{
    const char *options = "'files': {'x': 'x.npy', 'labels': 'y.npy'}";
    driver test;
    (void)state;
    write_npy("x.npy", "'|b1'", "False", "(2,)", "\0\2", 2);
    write_npy("y.npy", "'<f8'", "False", "(2,)", (double[]){1, 1.5}, 16);
    assert_refused("arrays", &model, options, "sample 1 of");
    assert_refused("arrays", &model, options, "set \"loss\" to \"mse\"");
    write_npy("y.npy", "'<u8'", "False", "(2,)", (uint64_t[]){UINT64_MAX, 0}, 16);
    assert_refused("arrays", &model, options, "int64 cannot hold");
    write_npy("y.npy", "'<u8'", "False", "(2,)", (uint64_t[]){INT64_MAX, 0}, 16);
    assert_loads(&test, "arrays", &model, options);
    assert_int_equal(*(const int64_t *)driver_array(&test, "labels")->data, INT64_MAX);
    assert_values(&test, "x", "0 1");
    driver_close(&test);
    write_npy("x.npy", "'<f8'", "False", "(2,)", (double[]){0, 1e300}, 16);
    assert_refused("arrays", &model, options, "float32 cannot hold");
}

static void test_bad_files(void **state)
{
    static const char *const headers[][3] = {
        {"'<f4'", "(3,)", "cut short"},
        {"'<f4'", "(1,)", "too long"},
        {"'<f8'", "()", "no samples"},
        {"'<c8'", "(1,)", "NumPy type <c8"},
        {"[('a', '<f8')]", "(1,)", "NumPy type records"},
        {"[('a', '|O')]", "(1,)", "pickled"},
        {"'<f4'", "(-2,)", "corrupt"},
        {"'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 2)", "limit of 8 axes"},
        {"'<f4'", "(4294967296, 4294967296)", "limit of 2^48"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
        write_npy("bad.npy", headers[i][0], "False", headers[i][1], "12345678", 8);
        assert_refused("arrays", &model, "'path': 'bad.npy'", headers[i][2]);
    }
    write_npy("two.npy", "'<i4'", "False", "(2,)", "12345678", 8);
    scratch_text("text.npz", "x,labels\n");
    copy_fixture("stored.npz", "flipped.npz", 200);
    assert_refused("arrays", &model, "'path': '" FIXTURES "pickled.npz'", "(array \"labels\") holds pickled");
    assert_refused("arrays", &model, "'path': 'flipped.npz'", "wrong checksum");
    assert_refused("arrays", &model, "'path': 'text.npz'", "is not an .npy, .npz or IDX file");
    assert_refused("arrays", &model, "'path': 'absent.npz'", "absent.npz: No such file");
    assert_refused("arrays", &model, "'path': '.'", "is a folder");
    assert_refused("arrays", &model, "", "give either");
    assert_refused("arrays", &model, "'path': 'two.npy', 'scale': {'y': 2}", "names \"y\"");
    assert_refused("arrays", &model, "'files': {'x': 'two.npy', 'labels': '" FIXTURES "stored.npz'}",
                   "has 4 samples, but");
}

static void test_corrupted_archives(void **state)
{
    static const char *const names[] = {"stored.npz", "deflated.npz", "zip64.npz", "version2.npy"};
    (void)state;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        copy_fixture(names[i], "damaged", 0);
        assert_true(check_corruptions("arrays", &model, "'path': 'damaged'", "damaged", 400) > 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_archives_as_numpy_writes_them),
        cmocka_unit_test(test_named_files_and_scales),
        cmocka_unit_test(test_idx_plain_and_gzipped),
        cmocka_unit_test(test_fortran_order_beyond_one_tile),
        cmocka_unit_test(test_data_larger_than_memory),
        cmocka_unit_test(test_values_that_do_not_fit),
        cmocka_unit_test(test_bad_files),
        cmocka_unit_test(test_corrupted_archives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
