/* Segmentation, and pictures with several labels, from the files to the result. */
#include "process.h"

#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/command/fixtures/"
#define BINARY \
    "--set data.train.masks=../binary --set model.path=" FIXTURES "pixels1.onnx --set data.train.classes=null "

/* A picture is a grid of 4 by 4 cells, each red, green or blue for the classes 0, 1 and 2. */
enum { PICTURES = 12, WIDTH = 48, HEIGHT = 32, PIXELS = WIDTH * HEIGHT };

static uint8_t class_at(int picture, int pixel)
{
    const int x = pixel % WIDTH / (WIDTH / 4), y = pixel / WIDTH / (HEIGHT / 4);
    return (uint8_t)((x * x + x * y * picture + 2 * y + picture) % 5 % 3);
}

static void write_picture(const char *name, png_uint_32 width, png_uint_32 format, const uint8_t *pixels)
{
    static const uint8_t palette[3 * 256] = {9, 9, 9, 200, 0, 0, 0, 200, 0};
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = HEIGHT, .format = format, .colormap_entries = 256};
    assert_true(png_image_write_to_file(&image, scratch_path("%s", name), 0, pixels, 0, palette));
}

static int write_files(void **state)
{
    (void)state;
    static const char *const folders[] = {"images", "masks", "binary"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        mkdir(scratch_path("%s", folders[i]), 0777);
    for (int picture = 0; picture < PICTURES; picture++) {
        uint8_t colours[3 * PIXELS] = {0}, classes[PIXELS], white[PIXELS];
        for (int i = 0; i < PIXELS; i++) {
            colours[3 * i + class_at(picture, i)] = 255;
            classes[i] = i < WIDTH * HEIGHT / 4 && picture == 0 ? 255 : class_at(picture, i);
            white[i] = class_at(picture, i) == 2 ? 255 : 0;
        }
        write_picture(json_text("images/%d.png", picture), WIDTH, PNG_FORMAT_RGB, colours);
        write_picture(json_text("masks/%d.png", picture), WIDTH,
                      picture % 2 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB_COLORMAP, classes);
        write_picture(json_text("binary/%d_mask.png", picture), WIDTH, PNG_FORMAT_GRAY, white);
    }
    write_manifest("m.json",
                   "{'model': {'use': 'onnx', 'path': '" FIXTURES "pixels3.onnx'}, 'loss': 'dice', "
                   "'data': {'train': {'use': 'images', 'path': 'images', 'masks': '../masks', "
                   "'classes': ['red', 'green', 'blue']}, 'eval': {'path': 'images'}}, 'optimizer': {'lr': 0.1}, "
                   "'train': {'batch': 4, 'epochs': 5}, 'device': {'use': 'cpu', 'threads': 1}}");
    return 0;
}

static outcome check(outcome got, int exit_status, const char *out, const char *errors)
{
    if (got.exit_status != exit_status)
        fail_msg("exit status %d: %s", got.exit_status, got.errors);
    assert_contains(got.out, json_text("%s", out));
    assert_contains(got.errors, errors);
    return got;
}

static double last_loss(outcome got)
{
    const char *line = strstr(check(got, 0, "'iou': 1}", "").out, "\"eval\"");
    while (strstr(line + 1, "\"eval\""))
        line = strstr(line + 1, "\"eval\"");
    return strtod(strstr(line, "\"loss\": ") + 8, NULL);
}

/* The levels or indexes of a written mask. */
static void read_mask(const char *name, int color_type, uint8_t *out_pixels)
{
    FILE *file = fopen(scratch_path("%s", name), "rb");
    assert_non_null(file);
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop header = png_create_info_struct(decoder);
    png_init_io(decoder, file);
    png_read_info(decoder, header);
    assert_int_equal(png_get_image_width(decoder, header), WIDTH);
    assert_int_equal(png_get_image_height(decoder, header), HEIGHT);
    assert_int_equal(png_get_color_type(decoder, header), color_type);
    for (int64_t y = 0; y < HEIGHT; y++)
        png_read_row(decoder, out_pixels + y * WIDTH, NULL);
    png_destroy_read_struct(&decoder, &header, NULL);
    fclose(file);
}

/* Training crops and mirrors, so a mask that did not follow its picture would not be learnt. */
static void masks_are_learnt_and_written_at_the_size_of_their_pictures(void **state)
{
    (void)state;
    const double loss = last_loss(run_snug("train m.json --json --set output.dir=three"));
    assert_near(last_loss(run_snug("train m.json --json --set parallel.data=2 --set train.micro_batch=1")), loss, 1e-5);
    last_loss(run_snug("train m.json --json --set loss={'use':'cross_entropy','class_axis':1}"));
    last_loss(run_snug("train m.json --json --set loss=bce_with_logits " BINARY));
    last_loss(run_snug("train m.json --json --set output.dir=two " BINARY));

    /* Four rows of the first mask's sixteen are ignored. */
    int blue = 0;
    for (int picture = 0; picture < PICTURES; picture++)
        for (int i = picture ? 0 : PIXELS / 4; i < PIXELS; i++)
            blue += class_at(picture, i) == 2;
    check(
        run_snug("eval m.json --json --set output.dir=three"), 0,
        json_text("'name': 'blue', 'samples': %d, 'precision': 1, 'recall': 1, 'f1': 1, 'iou': 1", blue * 256 / PIXELS),
        "");
    check(run_snug("report m.json --set output.dir=three"), 0, "wrote report.html", "");

    check(run_snug("predict m.json --set output.dir=three --set train.batch=5 --input images --output out3/"), 0,
          "wrote out3/", "");
    check(run_snug("predict m.json --set output.dir=two --input images --output deep/out2/ " BINARY), 0, "", "");
    for (int picture = 0; picture < PICTURES; picture++) {
        uint8_t classes[PIXELS], white[PIXELS];
        read_mask(json_text("out3/%d.png", picture), PNG_COLOR_TYPE_PALETTE, classes);
        read_mask(json_text("deep/out2/%d.png", picture), PNG_COLOR_TYPE_GRAY, white);
        for (int i = 0; i < PIXELS; i++) {
            assert_int_equal(classes[i], class_at(picture, i));
            assert_int_equal(white[i], class_at(picture, i) == 2 ? 255 : 0);
        }
    }
    check(run_snug("predict m.json --set output.dir=three --input images --output masks/"), 2, "", "is not empty");
    check(run_snug("predict m.json --set output.dir=three --output more/"), 2, "", "needs --input");
}

static void an_export_records_how_its_data_was_prepared(void **state)
{
    (void)state;
    const double loss = last_loss(run_snug("train m.json --json --set output.dir=shipped"));
    check(run_snug("export m.json --set output.dir=shipped --format onnx --output shipped.onnx"), 0, "",
          "must resize pictures, and give (level / 255 - mean) / std, with a mean of 0.485");
    size_t bytes;
    char *file = read_whole_file(scratch_path("shipped.onnx"), &bytes);
    const char *const parts[] = {"snug.preparation", "\"classes\":[\"red\",\"green\",\"blue\"]", "\"mean\":[0.48"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        assert_non_null(memmem(file, bytes, parts[i], strlen(parts[i])));
    free(file);
    assert_near(last_loss(run_snug("eval m.json --json --set model.path=shipped.onnx")), loss, 1e-6);
}

static void a_bad_mask_is_named(void **state)
{
    (void)state;
    uint8_t pixels[3 * PIXELS] = {7};
    const char *train = "train m.json --set data.train.masks=../bad";
    mkdir(scratch_path("bad"), 0777);
    check(run_snug("%s", train), 2, "", "bad/0.png: cannot open it");
    write_picture("bad/0.png", WIDTH / 2, PNG_FORMAT_GRAY, pixels);
    check(run_snug("%s", train), 2, "", "the mask has 24 by 32 pixels, but its picture 48 by 32");
    write_picture("bad/0.png", WIDTH, PNG_FORMAT_RGB, pixels);
    check(run_snug("%s", train), 2, "", "it has colours");
    write_picture("bad/0.png", WIDTH, PNG_FORMAT_GRAY, pixels);
    check(run_snug("%s --set data.train.skip_bad=true", train), 2, "",
          "levels up to 7, but the model has outputs for 3");
}

static void a_picture_may_have_several_labels_or_none(void **state)
{
    (void)state;
    static const char *const labels[] = {"", "red", "green", "red | green"};
    FILE *list = fopen(scratch_path("labels.csv"), "w");
    for (int picture = 0; picture < 4; picture++) {
        uint8_t colours[3 * PIXELS];
        for (int i = 0; i < 3 * PIXELS; i++)
            colours[i] = picture >> i % 3 & 1 ? 255 : 0;
        write_picture(json_text("plain%d.png", picture), WIDTH, PNG_FORMAT_RGB, colours);
        fprintf(list, "plain%d.png,%s\n", picture, labels[picture]);
    }
    fclose(list);
    write_manifest("labels.json",
                   "{'model': {'use': 'zoo', 'name': 'cifar_resnet', 'depth': 8}, 'loss': 'bce_with_logits', "
                   "'data': {'train': {'use': 'images', 'path': 'labels.csv', 'label_separator': '|', 'size': 8}, "
                   "'eval': {'path': 'labels.csv'}}, 'optimizer': {'lr': 0.02}, 'output': {'dir': 'labelled'}, "
                   "'train': {'batch': 4, 'steps': 60, 'eval_every': 60}, 'device': {'use': 'cpu', 'threads': 1}}");
    check(run_snug("train labels.json"), 0, "f1 1 ", "");
    check(run_snug("eval labels.json --json"), 0, "'name': 'green', 'samples': 2, 'precision': 1, 'recall': 1", "");
    assert_contains(check(run_snug("predict labels.json --output -"), 0, "plain0.png,,", "").out, ",green|red\n");
    check(run_snug("predict labels.json --input plain3.png --output -"), 0, "plain3.png,green|red,", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_are_learnt_and_written_at_the_size_of_their_pictures),
        cmocka_unit_test(an_export_records_how_its_data_was_prepared),
        cmocka_unit_test(a_bad_mask_is_named),
        cmocka_unit_test(a_picture_may_have_several_labels_or_none),
    };
    return cmocka_run_group_tests(tests, write_files, NULL);
}
