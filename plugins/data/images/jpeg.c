/* JPEG through libjpeg-turbo, which can decode at a half, a quarter or an eighth of the size. */
#include "decode.h"

#include "data/shared/check.h"

#include <setjmp.h>

#include <jpeglib.h>

#include <jerror.h>

enum { MAX_SCANS = 256, EXIF_BYTES = 4096 /* the orientation is in the first directory */ };

typedef struct jpeg_job {
    struct jpeg_decompress_struct decoder; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    decoding *job;
    bool has_exif;
} jpeg_job;

static void give_up(j_common_ptr common)
{
    jpeg_job *self = (jpeg_job *)common;
    char message[JMSG_LENGTH_MAX];
    common->err->format_message(common, message);
    snprintf(self->job->problem, sizeof self->job->problem, "cannot decode it (%s)", message);
    self->job->out_of_memory = common->err->msg_code == JERR_OUT_OF_MEMORY;
    longjmp(self->escape, 1);
}

/* The library goes on after damage and fills in grey. Only the quirks of cameras, which lose nothing, may pass. */
static void on_message(j_common_ptr common, int level)
{
    const int code = common->err->msg_code;
    const bool pads_header = code == JWRN_EXTRANEOUS_DATA &&
                             (((j_decompress_ptr)common)->input_scan_number == 0 || common->err->msg_parm.i[0] < 16);
    if (level < 0 && !pads_header && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
        give_up(common);
}

static void on_progress(j_common_ptr common)
{
    jpeg_job *self = (jpeg_job *)common;
    if (self->decoder.input_scan_number <= MAX_SCANS)
        return;
    snprintf(self->job->problem, sizeof self->job->problem, "it has more than the limit of %d scans", MAX_SCANS);
    longjmp(self->escape, 1);
}

static uint8_t next_byte(j_decompress_ptr decoder)
{
    struct jpeg_source_mgr *source = decoder->src;
    if (source->bytes_in_buffer == 0)
        source->fill_input_buffer(decoder);
    source->bytes_in_buffer--;
    return *source->next_input_byte++;
}

static boolean read_exif(j_decompress_ptr decoder)
{
    jpeg_job *self = (jpeg_job *)decoder;
    uint8_t data[EXIF_BYTES];
    const int high = next_byte(decoder), length = (high << 8 | next_byte(decoder)) - 2;
    const int64_t kept = snug_min(snug_max(length, 0), sizeof data);
    for (int64_t i = 0; i < kept; i++)
        data[i] = next_byte(decoder);
    decoder->src->skip_input_data(decoder, length - kept);
    if (!self->has_exif && kept > 6 && memcmp(data, "Exif", 5) == 0) {
        self->job->info.orientation = exif_orientation(data + 6, kept - 6);
        self->has_exif = true;
    }
    return TRUE;
}

/* A file of several scans, as a progressive one is, has all its coefficients in memory at once. */
static int64_t working_bytes(j_decompress_ptr decoder)
{
    int64_t bytes = (256 << 10) + 128 * (int64_t)decoder->image_width;
    for (int i = 0; i < decoder->num_components && jpeg_has_multiple_scans(decoder); i++)
        bytes += ((int64_t)decoder->comp_info[i].width_in_blocks + 3) * (decoder->comp_info[i].height_in_blocks + 3) *
                 (int64_t)sizeof(JBLOCK);
    return bytes;
}

/* Files hold CMYK as Photoshop writes it, where 255 is no ink. */
static void convert_inks(uint8_t *pixel, int64_t count)
{
    for (; count--; pixel += 4)
        for (int channel = 0; channel < 3; channel++)
            pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 127) / 255);
}

static void decode(jpeg_job *self)
{
    j_decompress_ptr decoder = &self->decoder;
    decoding *job = self->job;
    jpeg_create_decompress(decoder);
    decoder->progress = &self->progress;
    jpeg_stdio_src(decoder, job->file);
    jpeg_set_marker_processor(decoder, JPEG_APP0 + 1, read_exif);
    jpeg_read_header(decoder, TRUE);
    job->info.size[0] = decoder->image_width;
    job->info.size[1] = decoder->image_height;
    job->info.most_reduction = 8;
    job->info.decoder_bytes = working_bytes(decoder);
    if (!decoding_accepts_size(job) || !job->target)
        return;

    const int reduction = canvas_frame(job->target, &job->info);
    const bool has_inks = decoder->num_components == 4;
    decoder->scale_num = 1;
    decoder->scale_denom = (unsigned)reduction;
    decoder->out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(decoder);
    decoding_start(job, decoder->output_width, decoder->output_height, reduction);
    for (int64_t y = 0; y < decoder->output_height; y++) {
        jpeg_read_scanlines(decoder, &job->target->source, 1);
        if (has_inks)
            convert_inks(job->target->source, decoder->output_width);
        decoding_add_row(job, y);
    }
    jpeg_finish_decompress(decoder);
}

/* Apart from its caller, whose variables a longjmp would leave undefined. */
static __attribute__((noinline)) void try_to_decode(jpeg_job *self)
{
    if (setjmp(self->escape) == 0)
        decode(self);
}

void decode_jpeg(decoding *job)
{
    jpeg_job self = {.job = job, .progress.progress_monitor = on_progress};
    self.decoder.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = give_up;
    self.errors.emit_message = on_message;
    try_to_decode(&self);
    jpeg_destroy_decompress(&self.decoder);
}
