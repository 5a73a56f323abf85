/* PNG of any colour type and depth through libpng. What is transparent shows white. */
#include "decode.h"

#include "data/shared/check.h"
#include "data/shared/convert.h"

#include <png.h>

static void give_up(png_structp decoder, const char *message)
{
    decoding *job = png_get_error_ptr(decoder);
    snprintf(job->problem, sizeof job->problem, "cannot decode it (%s)",
             feof(job->file) ? "the file is cut short" : message);
    job->out_of_memory = strcasestr(message, "of memory") != NULL;
    png_longjmp(decoder, 1);
}

static void ignore_warning(png_structp decoder, const char *message)
{
    (void)decoder, (void)message;
}

static void lay_on_white(uint8_t *pixel, int64_t count)
{
    for (; count--; pixel += 4)
        for (int channel = 0; channel < 3 && pixel[3] < 255; channel++)
            pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 255 * (255 - pixel[3]) + 127) / 255);
}

static void lay_deep_on_white(uint16_t *pixel, int64_t count)
{
    const uint32_t full = UINT16_MAX;
    for (; count--; pixel += 4)
        for (int channel = 0; channel < 3 && pixel[3] < full; channel++)
            pixel[channel] =
                (uint16_t)(((uint32_t)pixel[channel] * pixel[3] + full * (full - pixel[3]) + full / 2) / full);
}

/* Moves the pixels of an interlacing pass to their places in the row, with zeros between. */
static void spread(uint8_t *row, int64_t pixel_bytes, int64_t width, int64_t first, int64_t step)
{
    for (int64_t x = width - 1; x >= 0; x--) {
        if (x % step == first)
            memmove(row + pixel_bytes * x, row + pixel_bytes * (x / step), (size_t)pixel_bytes);
        else
            memset(row + pixel_bytes * x, 0, (size_t)pixel_bytes);
    }
}

/* Widens a row of grey levels, palette indexes or equal colours to the canvas's four bytes a pixel. */
static void take_levels(decoding *job, png_structp decoder, png_infop header, int64_t count)
{
    uint8_t *row = job->target->source;
    const int64_t channels = png_get_channels(decoder, header), bytes = png_get_bit_depth(decoder, header) / 8;
    const char *problem = channels > 1 && bytes > 1 ? "it has 16-bit colours" : NULL;
    for (int64_t x = count - 1; x >= 0 && !problem; x--) {
        const uint8_t *pixel = row + x * channels * bytes, level = pixel[bytes - 1];
        if (bytes > 1 && pixel[0])
            problem = "it has a level above 255";
        if (channels > 1 && (pixel[1] != level || pixel[2] != level))
            problem = "it has colours";
        job->levels[level] = true;
        memset(row + 4 * x, level, 4);
    }
    if (!problem)
        return;
    snprintf(job->problem, sizeof job->problem,
             "%s; save a mask with class numbers as its grey levels, or as its palette's indexes", problem);
    png_longjmp(decoder, 1);
}

static void read_rows(decoding *job, png_structp decoder, png_infop header)
{
    const bool interlaced = png_get_interlace_type(decoder, header) != PNG_INTERLACE_NONE;
    canvas *target = job->target;
    const int64_t width = job->info.size[0], height = job->info.size[1];
    canvas_frame(target, &job->info);
    if (interlaced)
        job->cache = NULL;
    decoding_start(job, width, height, 1);
    for (int pass = 0; pass < (interlaced ? PNG_INTERLACE_ADAM7_PASSES : 1); pass++) {
        const int64_t columns = interlaced ? PNG_PASS_COLS(width, pass) : width;
        for (int64_t y = interlaced ? PNG_PASS_START_ROW(pass) : 0; columns && y < height;
             y += interlaced ? PNG_PASS_ROW_OFFSET(pass) : 1) {
            png_read_row(decoder, target->source, NULL);
            if (job->levels)
                take_levels(job, decoder, header, columns);
            else if (target->is_deep)
                lay_deep_on_white((uint16_t *)target->source, columns);
            else
                lay_on_white(target->source, columns);
            if (interlaced)
                spread(target->source, target->is_deep ? 8 : 4, width, PNG_PASS_START_COL(pass),
                       PNG_PASS_COL_OFFSET(pass));
            decoding_add_row(job, y);
        }
    }
    png_read_end(decoder, NULL);
}

static void decode(decoding *job, png_structp decoder, png_infop header)
{
    png_uint_32 exif_bytes;
    png_bytep exif;
    png_init_io(decoder, job->file);
    png_set_user_limits(decoder, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours come next, with a better message */
    png_set_chunk_malloc_max(decoder, 1 << 20);
    png_set_keep_unknown_chunks(decoder, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(decoder, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(decoder, header);
    job->info.size[0] = png_get_image_width(decoder, header);
    job->info.size[1] = png_get_image_height(decoder, header);
    job->info.is_deep = png_get_bit_depth(decoder, header) == 16 && !job->levels;
    job->info.decoder_bytes = (256 << 10) + 16 * job->info.size[0];
    if (png_get_eXIf_1(decoder, header, &exif_bytes, &exif))
        job->info.orientation = exif_orientation(exif, exif_bytes);
    if (!decoding_accepts_size(job) || !job->target)
        return;
    if (job->levels) {
        png_set_packing(decoder);
        png_set_strip_alpha(decoder);
    } else {
        png_set_expand(decoder);
        if (!HOST_IS_BIG_ENDIAN)
            png_set_swap(decoder);
        png_set_gray_to_rgb(decoder);
        png_set_add_alpha(decoder, 0xFFFF, PNG_FILLER_AFTER);
    }
    png_read_update_info(decoder, header);
    read_rows(job, decoder, header);
}

/* Apart from its caller, whose variables a longjmp would leave undefined. */
static __attribute__((noinline)) void try_to_decode(decoding *job, png_structp decoder, png_infop header)
{
    if (setjmp(png_jmpbuf(decoder)) == 0)
        decode(job, decoder, header);
}

void decode_png(decoding *job)
{
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, job, give_up, ignore_warning);
    png_infop header = decoder ? png_create_info_struct(decoder) : NULL;
    if (header)
        try_to_decode(job, decoder, header);
    else
        job->out_of_memory = true;
    png_destroy_read_struct(&decoder, &header, NULL);
}
