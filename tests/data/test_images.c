#include "driver.h"
#include "pictures.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <jpeglib.h>
#include <png.h>

#define RAW ", 'mean': [0], 'std': [1], 'crop': 1"

enum { SIDE = 16, PLANE = SIDE * SIDE };

static const consumer predictor = {.inputs = {INPUT("x", F32, 3, SIDE, SIDE)}};
static const consumer classifier = {.inputs = {INPUT("x", F32, 3, SIDE, SIDE)}, .target = CLASS_TARGET(3)};
static const picture_form small = {.width = 40, .height = 32};

/* The colour in the middle of each quarter: R, G, B, W, or 0 to 2 for thirds of grey. */
static void assert_quarters(const char *name, const char *wanted)
{
    static const char letters[] = "RGBW012";
    static const double colors[][3] = {{3, 0, 0}, {0, 3, 0}, {0, 0, 3}, {3, 3, 3}, {0, 0, 0}, {1, 1, 1}, {2, 2, 2}};
    driver test;
    assert_loads(&test, "images", &predictor, json_text("'path': '%s'" RAW, name));
    for (int quarter = 0; quarter < 4; quarter++)
        for (int channel = 0; channel < 3; channel++)
            assert_near(driver_value(&test, "x", channel * PLANE + (4 + quarter / 2 * 8) * SIDE + 4 + quarter % 2 * 8),
                        colors[strchr(letters, wanted[quarter]) - letters][channel] / 3, 0.03);
    driver_close(&test);
}

static void test_every_colour_type(void **state)
{
    static const struct {
        int color, depth;
        const char *wanted;
    } forms[] = {{PNG_COLOR_TYPE_RGB, 8, "RGBW"},
                 {PNG_COLOR_TYPE_RGB, 16, "RGBW"},
                 {PNG_COLOR_TYPE_RGBA, 8, "WGBW"},
                 {PNG_COLOR_TYPE_RGBA, 16, "WGBW"},
                 {PNG_COLOR_TYPE_GRAY, 2, "012W"},
                 {PNG_COLOR_TYPE_GRAY, 16, "012W"},
                 {PNG_COLOR_TYPE_GA, 8, "W12W"},
                 {PNG_COLOR_TYPE_PALETTE, 2, "RGBW"},
                 {JCS_RGB, 0, "RGBW"},
                 {JCS_GRAYSCALE, 0, "012W"},
                 {JCS_CMYK, 0, "RGBW"}};
    (void)state;
    for (size_t i = 0; i < 2 * sizeof forms / sizeof *forms; i++) {
        const picture_form form = {67, 45, 0, i % 2, forms[i / 2].color, .depth = forms[i / 2].depth};
        (form.depth ? write_png : write_jpeg)("one.png", form); /* the contents decide, not the name */
        assert_quarters("one.png", forms[i / 2].wanted);
    }
}

static void test_every_size(void **state)
{
    static const int sizes[][2] = {{1001, 1203}, {130, 4000}, {3000, 70}, {6, 6}};
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        write_png("one.png", (picture_form){sizes[i][0], sizes[i][1], 0, true, PNG_COLOR_TYPE_PALETTE, .depth = 2});
        assert_quarters("one.png", "RGBW");
        write_jpeg("one.jpg", (picture_form){sizes[i][0], sizes[i][1], .color = JCS_GRAYSCALE});
        assert_quarters("one.jpg", "012W");
    }
    write_png("one.png", (picture_form){1, 1, 0, true, PNG_COLOR_TYPE_RGB, .depth = 8});
    assert_quarters("one.png", "RRRR");
    assert_loads(&test, "images", &(consumer){.inputs = {INPUT("pixel_values", F32, 1, 2, 1)}},
                 "'path': 'one.png'" RAW);
    assert_values(&test, "pixel_values", "0.299 0.299");
    driver_close(&test);
}

static void test_exif_orientation(void **state)
{
    static const char *const upright[] = {"RGBW", "GRWB", "WBGR", "BWRG", "RBGW", "BRWG", "WGBR", "GWRB"};
    (void)state;
    for (int orientation = 1; orientation <= 8; orientation++) {
        write_jpeg("one.jpg", (picture_form){200, 120, .orientation = orientation});
        assert_quarters("one.jpg", upright[orientation - 1]);
        write_png("one.png", (picture_form){50, 80, orientation, false, PNG_COLOR_TYPE_RGB, .depth = 8});
        assert_quarters("one.png", upright[orientation - 1]);
    }
}

static int make_pets(void **state)
{
    static const char *const folders[] = {"pets",       "pets/dog",         "pets/dog/2024", "pets/cat",
                                          "pets/empty", "pets/.thumbnails", "pets/__MACOSX"};
    static const char *const pictures[] = {"dog/b.JPG", "dog/2024/a b.jpeg", "cat/z.jpg", ".thumbnails/t.jpg"};
    static const char *const strays[] = {".DS_Store", "cat/Thumbs.db", "cat/._z.jpg", "__MACOSX/z.jpg"};
    (void)state;
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        scratch_folder(folders[i]);
    for (size_t i = 0; i < sizeof pictures / sizeof *pictures; i++) {
        write_jpeg(json_text("pets/%s", pictures[i]), small);
        scratch_text(json_text("pets/%s", strays[i]), "junk");
    }
    return symlink("..", scratch_path("pets/dog/2024/up"));
}

static void test_a_folder_for_each_class(void **state)
{
    driver test;
    consumer later = predictor;
    (void)state;
    assert_loads(&test, "images", &classifier, "'path': 'pets/', 'mean': [0.5], 'std': [0.25, 1, 1]");
    assert_values(&test, "labels", "0 1 1");
    assert_int_equal(test.info.class_count, 2);
    assert_contains(driver_locate(&test, 1), "pets/dog/2024/a b.jpeg");
    later.preparation = driver_preparation(&test);
    driver_close(&test);
    assert_loads(&test, "images", &later, "'path': 'pets'");
    assert_int_equal(test.info.samples, 3);
    assert_string_equal(test.info.class_names[1], "dog");
    assert_near(driver_value(&test, "x", 0), 2, 0.05);
    driver_close(&test);
    check_allocation_failures("images", &classifier, "'path': 'pets'");

    later = classifier;
    later.target.range.high = 1;
    assert_refused("images", &later, "'path': 'pets'", "has 2 classes");
    assert_refused("images", &classifier, "'path': 'pets', 'classes': ['cat']", "the class \"dog\" is not among");
    assert_refused("images", &classifier, "'path': 'pets/cat'", "a folder for each class");
    assert_refused("images", &classifier, "'path': 'pets/cat/z.jpg'", "with no label");
    assert_refused("images", &classifier, "'path': 'pets', 'size': 9", "exactly 16");
    assert_refused("images", &(consumer){.inputs = {INPUT("x", F32, 784)}}, "'path': 'pets'", "channels");
}

static void test_lists(void **state)
{
    static const char *const lists[] = {
        "dog/2024/a b.jpeg,dog\ncat/z.jpg,cat\n",
        "\uFEFFfile;kind\r\n\"dog\\2024\\a b.jpeg\";dog\r\n\r\ncat\\z.jpg; cat",
        "file,width,Label\ndog/2024/a b.jpeg,0,dog\ncat/z.jpg,1,cat\n",
        "dog/2024/a b.jpeg\t1\ncat/z.jpg\t0\n",
        "dog/2024/a b.jpeg  1\ncat/z.jpg 0\n",
    };
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        scratch_text("pets/list.txt", lists[i]);
        assert_loads(&test, "images", &classifier, "'path': 'pets/list.txt'");
        assert_values(&test, "labels", "1 0");
        driver_close(&test);
        assert_true(check_corruptions("images", &classifier, "'path': 'pets/list.txt'", "pets/list.txt", 40) > 0);
    }
    check_allocation_failures("images", &classifier, "'path': 'pets/list.txt'");
    scratch_text("pets/list.txt", "cat/z.jpg,cat\ncat/absent.jpg,cat\n");
    assert_refused("images", &classifier, "'path': 'pets/list.txt'", "list.txt line 2: cannot open");
    scratch_text("pets/list.txt", "cat/z.jpg,1,cat\n");
    assert_refused("images", &classifier, "'path': 'pets/list.txt'", "line 1 has 3 cells");
    scratch_text("pets/list.txt", "cat/z.jpg\n");
    assert_refused("images", &classifier, "'path': 'pets/list.txt'", "line 1: the label is empty");
}

static void test_augmenting_is_a_function_of_the_read(void **state)
{
    static float first[3 * PLANE];
    driver test;
    int flips = 0, changes = 0;
    (void)state;
    assert_loads(&test, "images", &classifier, "'path': 'pets', 'min_area': 0.7" RAW);
    test.request.training = 1;
    for (test.request.epoch = 0; test.request.epoch < 60; test.request.epoch++) {
        assert_int_equal(driver_read(&test, (int64_t[]){1, 2, 1}, 3), SNUG_OK);
        const float *pixels = driver_array(&test, "x")->data;
        assert_memory_equal(pixels, pixels + 6 * PLANE, sizeof first);
        flips += pixels[PLANE] > 0.5; /* green is at the top left */
        float difference = 0;
        for (int i = 0; i < 3 * PLANE; i++)
            difference += fabsf(first[i] - pixels[i]);
        changes += difference > 0;
        memcpy(first, pixels, sizeof first);
    }
    assert_in_range(flips, 15, 45);
    assert_int_equal(changes, 60);
    driver_close(&test);
}

static void test_the_cache_changes_no_bit(void **state)
{
    enum { PICTURES = 5 };
    driver cached, plain;
    (void)state;
    scratch_folder("kept");
    scratch_folder("kept/a");
    write_jpeg("kept/a/1.jpg", (picture_form){9 * SIDE, 6 * SIDE, .orientation = 6});
    write_jpeg("kept/a/2.jpg", small);
    write_png("kept/a/3.png", (picture_form){301, 203, .color = PNG_COLOR_TYPE_RGB, .depth = 16, .low_bits = 3});
    write_png("kept/a/4.png", (picture_form){41, 33, .color = PNG_COLOR_TYPE_RGB_ALPHA, .depth = 8});
    write_png("kept/a/5.png", (picture_form){41, 33, .progressive = true, .color = PNG_COLOR_TYPE_RGB, .depth = 8});
    assert_loads(&cached, "images", &classifier, "'path': 'kept', 'min_area': 0.02");
    assert_loads(&plain, "images", &classifier, "'path': 'kept', 'min_area': 0.02, 'cache': false");
    for (int64_t epoch = 0; epoch < 30; epoch++) {
        if (epoch == 20)
            write_jpeg("kept/a/2.jpg", (picture_form){50, 40, .orientation = 3});
        cached.request.training = plain.request.training = epoch % 5 != 4;
        cached.request.epoch = plain.request.epoch = epoch;
        assert_int_equal(driver_read_range(&cached, 0, PICTURES), SNUG_OK);
        assert_int_equal(driver_read_range(&plain, 0, PICTURES), SNUG_OK);
        assert_memory_equal(driver_array(&cached, "x")->data, driver_array(&plain, "x")->data,
                            sizeof(float) * PICTURES * 3 * PLANE);
    }

    /* A picture that is kept is not read again, so damage that leaves its size and time goes unseen. */
    const char *path = scratch_path("kept/a/4.png");
    struct stat before;
    assert_int_equal(stat(path, &before), 0);
    assert_int_equal(truncate(path, 0) | truncate(path, before.st_size), 0);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    assert_int_equal(driver_read_range(&cached, 0, PICTURES), SNUG_OK);
    assert_int_equal(driver_read_range(&plain, 0, PICTURES), SNUG_BAD_INPUT);
    driver_close(&cached);
    driver_close(&plain);
}

static void cut_short(const char *name, size_t dropped)
{
    size_t bytes;
    free(read_whole_file(scratch_path("%s", name), &bytes));
    assert_int_equal(truncate(scratch_path("%s", name), (off_t)(bytes - dropped)), 0);
}

static void test_bad_pictures(void **state)
{
    driver test;
    (void)state;
    scratch_folder("mixed");
    scratch_folder("mixed/a");
    write_jpeg("mixed/a/1.jpg", small);
    write_jpeg("mixed/a/2.jpg", small);
    write_png("mixed/a/3.png", (picture_form){40, 32, .depth = 8});
    cut_short("mixed/a/1.jpg", 30);
    cut_short("mixed/a/3.png", 20);
    assert_refused("images", &classifier, "'path': 'mixed'", "1.jpg: cannot decode it (Premature end");
    assert_refused("images", &predictor, "'path': 'mixed/a/3.png'", "cut short");
    assert_refused("images", &predictor, "'path': 'mixed/a/2.jpg', 'max_pixels': 1279",
                   "40 by 32 pixels, past the limit");
    assert_refused("images", &predictor, "'path': 'mixed/a/3.png', 'max_pixels': 1279", "past the limit");
    scratch_text("mixed/a/4.jpg", "....ftypheic");
    assert_refused("images", &classifier, "'path': 'mixed'", "4.jpg: it is HEIC");

    assert_loads(&test, "images", &classifier, "'path': 'mixed', 'skip_bad': true");
    assert_int_equal(driver_read_range(&test, 0, 3), SNUG_OK);
    assert_int_equal(test.count, 1);
    assert_contains(test.log, "(3 skipped so far)");
    assert_null(strstr(test.log, "(4 skipped"));
    driver_close(&test);
    assert_loads(&test, "images", &predictor, "'path': 'mixed', 'skip_bad': true");
    assert_int_equal(test.info.samples, 1);
    assert_contains(driver_locate(&test, 0), "2.jpg");
    driver_close(&test);
}

static void test_a_progressive_photo_counts_in_the_budget(void **state)
{
    driver test;
    (void)state;
    for (int progressive = 0; progressive < 2; progressive++) {
        write_jpeg("one.jpg", (picture_form){1000, 1000, .progressive = progressive});
        assert_loads(&test, "images", &predictor, "'path': 'one.jpg'");
        assert_in_range(test.info.held_bytes, progressive * 3000000, progressive * 3200000 + 500000);
        driver_close(&test);
    }
}

static void test_corrupted_pictures(void **state)
{
    (void)state;
    for (int progressive = 0; progressive < 2; progressive++) {
        write_jpeg("one.jpg", (picture_form){70, 50, 6, .progressive = progressive});
        assert_true(check_corruptions("images", &predictor, "'path': 'one.jpg'", "one.jpg", 400) > 100);
        write_png("one.png", (picture_form){70, 50, 3, progressive, PNG_COLOR_TYPE_RGBA, .depth = 8});
        assert_true(check_corruptions("images", &predictor, "'path': 'one.png'", "one.png", 150) > 100);
    }
}

static void test_sixteen_bits_keep_their_levels(void **state)
{
    driver test;
    (void)state;
    for (int low_bits = 0; low_bits < 4; low_bits++) {
        write_png("deep.png", (picture_form){64, 64, 0, low_bits % 2, PNG_COLOR_TYPE_GRAY, 16, low_bits});
        assert_loads(&test, "images", &predictor, "'path': 'deep.png'" RAW);
        assert_near(driver_value(&test, "x", 4 * SIDE + 12) * 65535, 0x5555 ^ low_bits, 0.05);
        driver_close(&test);
    }
}

static void test_no_picture_is_left_out_unasked(void **state)
{
    driver test;
    (void)state;
    scratch_folder("set");
    scratch_folder("set/train");
    scratch_folder("set/train/cat");
    write_jpeg("set/train/cat/a.jpg", small);
    assert_refused("images", &classifier, "'path': 'set'", "name the one that has a folder for each class");
    write_jpeg("set/train/loose.jpg", small);
    assert_refused("images", &classifier, "'path': 'set/train'", "loose.jpg: it has no label");
    scratch_text("set/train/cat/b.bmp", "BM");
    assert_refused("images", &predictor, "'path': 'set/train'", "b.bmp: it is not a JPEG or PNG");
    assert_loads(&test, "images", &classifier, "'path': 'set/train', 'skip_bad': true");
    assert_contains(test.log, "skipped 2 bad samples");
    driver_close(&test);
}

static void test_a_model_folder_gives_the_usual_scale(void **state)
{
    (void)state;
    consumer model = predictor;
    model.folder = scratch_path("vit");
    scratch_folder("vit");
    write_png("scaled.png", (picture_form){40, 32, .color = PNG_COLOR_TYPE_RGB, .depth = 8});
    static const struct {
        const char *config, *options;
        double red;
    } cases[] = {{NULL, "", (1 - 0.485) / 0.229},
                 {"{'image_mean': [0.5, 0, 0], 'image_std': 0.25}", "", 2},
                 {NULL, ", 'mean': [0]", 4},
                 {"{'image_mean': [0.5], 'do_normalize': false}", "", 1}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        driver test;
        if (cases[i].config)
            scratch_text("vit/preprocessor_config.json", json_text("%s", cases[i].config));
        assert_loads(&test, "images", &model, json_text("'path': 'scaled.png'%s", cases[i].options));
        assert_near(driver_value(&test, "x", 4 * SIDE + 4), cases[i].red, 1e-4);
        driver_close(&test);
    }
    scratch_text("vit/preprocessor_config.json", json_text("{'image_std': [1, 2]}"));
    assert_refused("images", &model, "'path': 'scaled.png'", "\"image_std\" must have one number, or three");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_colour_type),
        cmocka_unit_test(test_every_size),
        cmocka_unit_test(test_exif_orientation),
        cmocka_unit_test(test_a_folder_for_each_class),
        cmocka_unit_test(test_lists),
        cmocka_unit_test(test_a_model_folder_gives_the_usual_scale),
        cmocka_unit_test(test_augmenting_is_a_function_of_the_read),
        cmocka_unit_test(test_the_cache_changes_no_bit),
        cmocka_unit_test(test_bad_pictures),
        cmocka_unit_test(test_a_progressive_photo_counts_in_the_budget),
        cmocka_unit_test(test_corrupted_pictures),
        cmocka_unit_test(test_sixteen_bits_keep_their_levels),
        cmocka_unit_test(test_no_picture_is_left_out_unasked),
    };
    return cmocka_run_group_tests(tests, make_pets, NULL);
}
