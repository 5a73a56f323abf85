#include "pictures.h"

#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>
#include <png.h>

static const png_color quarters[] = {{255, 0, 0}, {0, 255, 0}, {0, 0, 255}, {255, 255, 255}};
static const uint8_t greys[] = {0, 85, 170, 255};

/* One channel is grey, or an index; after grey or colour may come one more, which is full but in the `clear` quarter.
 */
static uint8_t *make_row(picture_form form, int y, int channels, int bytes, bool indexed, int clear)
{
    uint8_t *row = malloc((size_t)form.width * channels * bytes), *out = row;
    for (int x = 0; x < form.width; x++) {
        const int quarter = 2 * (2 * y >= form.height) + (2 * x >= form.width), last = quarter == clear ? 0 : 255;
        const int color[] = {quarters[quarter].red, quarters[quarter].green, quarters[quarter].blue, last};
        const int grey[] = {indexed ? quarter : greys[quarter], last};
        for (int i = 0; i < channels * bytes; i++)
            *out++ = (uint8_t)((channels < 3 ? grey : color)[i / bytes] ^ (i % bytes ? form.low_bits : 0));
    }
    return row;
}

enum { EXIF_BYTES = 32 };

/* Odd orientations are written big-endian, and even ones little-endian. */
static void make_exif(int orientation, uint8_t out[EXIF_BYTES])
{
    static const uint8_t forms[2][EXIF_BYTES] = {"Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0",
                                                 "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1"};
    memcpy(out, forms[orientation % 2], EXIF_BYTES);
    out[24 + orientation % 2] = (uint8_t)orientation;
}

void write_jpeg(const char *name, picture_form form)
{
    FILE *file = fopen(scratch_path("%s", name), "wb");
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    uint8_t exif[EXIF_BYTES];
    jpeg_create_compress(&encoder);
    jpeg_stdio_dest(&encoder, file);
    encoder.image_width = (unsigned)form.width;
    encoder.image_height = (unsigned)form.height;
    encoder.in_color_space = form.color ? (J_COLOR_SPACE)form.color : JCS_RGB;
    encoder.input_components = form.color == JCS_GRAYSCALE ? 1 : form.color == JCS_CMYK ? 4 : 3;
    jpeg_set_defaults(&encoder);
    jpeg_set_quality(&encoder, 95, TRUE);
    if (form.progressive)
        jpeg_simple_progression(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    make_exif(form.orientation, exif);
    if (form.orientation)
        jpeg_write_marker(&encoder, JPEG_APP0 + 1, exif, sizeof exif);
    for (int y = 0; y < form.height; y++) {
        uint8_t *row = make_row(form, y, encoder.input_components, 1, false, -1);
        jpeg_write_scanlines(&encoder, &row, 1);
        free(row);
    }
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    assert_int_equal(fclose(file), 0);
}

void write_png(const char *name, picture_form form)
{
    FILE *file = fopen(scratch_path("%s", name), "wb");
    png_structp encoder = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop header = png_create_info_struct(encoder);
    uint8_t exif[EXIF_BYTES];
    png_init_io(encoder, file);
    png_set_IHDR(encoder, header, (unsigned)form.width, (unsigned)form.height, form.depth, form.color, form.progressive,
                 0, 0);
    if (form.color == PNG_COLOR_TYPE_PALETTE)
        png_set_PLTE(encoder, header, quarters, 4);
    make_exif(form.orientation, exif);
    if (form.orientation)
        png_set_eXIf_1(encoder, header, sizeof exif - 6, exif + 6);
    png_write_info(encoder, header);
    png_set_packing(encoder);
    for (int pass = png_set_interlace_handling(encoder); pass--;) {
        for (int y = 0; y < form.height; y++) {
            uint8_t *row =
                make_row(form, y, png_get_channels(encoder, header), (form.depth + 7) / 8, form.depth == 2, 0);
            png_write_row(encoder, row);
            free(row);
        }
    }
    png_write_end(encoder, NULL);
    png_destroy_write_struct(&encoder, &header);
    assert_int_equal(fclose(file), 0);
}
