#include "masks.h"

#include "decode.h"

#include "data/shared/check.h"
#include "data/shared/fields.h"
#include "data/shared/file.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <png.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LEVELS = 256, WHITE = LEVELS - 1 };

typedef struct mask_path {
    char text[2 * PATH_MAX];
} mask_path;

/* A picture's path below the root, with another ending, in another folder. */
static mask_path counterpart(const masks *self, int64_t index, const char *folder, const char *below,
                             const char *ending)
{
    const char *photo = album_path(self->pictures, index), *inside = file_name(photo);
    const size_t root_bytes = strlen(self->root);
    if (strncmp(photo, self->root, root_bytes) == 0 && photo[root_bytes] && is_folder(self->root))
        inside = photo + root_bytes + (photo[root_bytes] == '/');
    const char *dot = strrchr(file_name(inside), '.');
    mask_path out;
    snprintf(out.text, sizeof out.text, "%s/%s%s%.*s%s", folder, below, *below ? "/" : "",
             (int)(dot ? (size_t)(dot - inside) : strlen(inside)), inside, ending);
    return out;
}

static mask_path mask_of(const masks *self, int64_t index)
{
    static const char *const endings[] = {"_mask.png", ".PNG"};
    const char *below = snug_attr_string(self->pictures->memory->host->options, "masks");
    const mask_path usual = counterpart(self, index, self->root, below, ".png");
    for (size_t i = 0; i < sizeof endings / sizeof *endings && access(usual.text, F_OK) != 0; i++) {
        const mask_path other = counterpart(self, index, self->root, below, endings[i]);
        if (access(other.text, F_OK) == 0)
            return other;
    }
    return usual;
}

static int64_t upright_length(const picture_info *info, int axis)
{
    return info->size[axis ^ (info->orientation > 4)];
}

static snug_status survey_one(masks *self, int64_t index, canvas *room, bool levels[LEVELS])
{
    faults *bad = &self->pictures->bad;
    const mask_path path = mask_of(self, index);
    picture_info photo, mask;
    bad->path = album_path(self->pictures, index);
    TRY(decode_picture(bad, NULL, &photo));
    bad->path = path.text;
    snug_status status = decode_picture(bad, NULL, &mask);
    if (!status && (upright_length(&mask, 0) != upright_length(&photo, 0) ||
                    upright_length(&mask, 1) != upright_length(&photo, 1)))
        status = fault(bad, "the mask has %" PRId64 " by %" PRId64 " pixels, but its picture %" PRId64 " by %" PRId64,
                       upright_length(&mask, 0), upright_length(&mask, 1), upright_length(&photo, 0),
                       upright_length(&photo, 1));
    if (!status)
        status = decode_mask(bad, room, &mask, levels);
    bad->path = self->root;
    return status;
}

snug_status masks_survey(masks *self, canvas *room, bool binds)
{
    album *all = self->pictures;
    snug_host *host = all->memory->host;
    int64_t kept = 0;
    bool has_white = false;
    if (!is_folder(self->root) || *snug_attr_string(host->options, "masks") == '/')
        return REFUSE(host,
                      "\"path\" must be a folder of pictures, and \"masks\" the way from there, such as \"../masks\"");
    room->framing = (framing){1, 1, {0.5, 0.5}, .squeezes = true};
    for (int64_t i = 0; i < album_count(all); i++) {
        bool levels[LEVELS] = {false};
        TRY(host->poll_cancel(host));
        const snug_status status = survey_one(self, i, room, levels);
        TRY(unless_skipped(status));
        if (status)
            continue;
        for (int64_t level = 0; level < WHITE; level++)
            self->class_count = snug_max(self->class_count, levels[level] ? level + 1 : 0);
        has_white |= levels[WHITE];
        if (binds && self->is_binary && self->class_count > 1)
            return REFUSE(host, "%s has levels other than 0 and 255, unlike the masks of training",
                          mask_of(self, i).text);
        *album_picture(all, kept++) = *album_picture(all, i);
    }
    all->pictures.bytes = kept * (int64_t)sizeof(picture);
    self->is_binary = binds ? self->is_binary : has_white && self->class_count <= 1;
    self->class_count = self->is_binary ? 2 : self->class_count;
    if (!binds)
        host->log(host, SNUG_LOG_NOTE, "the masks have %" PRId64 " classes%s", self->class_count,
                  self->is_binary ? ", of which 1 is white"
                  : has_white     ? ", and the level 255 is ignored"
                                  : "");
    return SNUG_OK;
}

snug_status masks_read(const masks *self, int64_t index, canvas *room, picture_cache *cache, faults *bad)
{
    const mask_path path = mask_of(self, index);
    const char *photo = bad->path;
    bad->path = path.text;
    const snug_status status = decode_cached(bad, room, true, cache, album_count(self->pictures) + index);
    bad->path = photo;
    return status;
}

snug_status masks_store(const masks *self, const canvas *room, int64_t index, const snug_array *array, int64_t row)
{
    const char *path = album_path(self->pictures, index);
    const int64_t white = self->is_binary ? 1 : USUAL_IGNORE_INDEX;
    for (int64_t y = 0, place = row * room->size[0] * room->size[1], step; y < room->size[1]; y++) {
        const float *levels = canvas_row(room, y, &step);
        for (int64_t x = 0; x < room->size[0]; x++, place++) {
            const int64_t level = (int64_t)levels[x * step], label = level < WHITE ? level : white;
            if (array->type.dtype == SNUG_I64)
                ((int64_t *)array->data)[place] = label;
            else
                TRY(store_or_refuse(self->pictures->memory->host, array, place, (double)label, path, 0));
        }
    }
    return SNUG_OK;
}

/* ---- Writing ---- */

static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0777);
        *slash = '/';
    }
}

snug_status masks_check_folder(const masks *self)
{
    snug_host *host = self->pictures->memory->host;
    const char *folder = snug_attr_string(host->options, "write_masks");
    DIR *listing = opendir(folder);
    bool is_empty = true;
    for (const struct dirent *item; listing && (item = readdir(listing));)
        is_empty &= item->d_name[0] == '.';
    if (listing)
        closedir(listing);
    return is_empty ? SNUG_OK : REFUSE(host, "%s is not empty; choose a new folder for the masks", folder);
}

/* PASCAL VOC's colours, which deal a class's bits to the three channels from the top. */
static void fill_palette(uint8_t palette[3 * LEVELS])
{
    for (int class = 0; class < LEVELS; class ++)
        for (int bit = 0; bit < 8; bit++)
            palette[3 * class + bit % 3] |= (uint8_t)((class >> bit & 1) << (7 - bit / 3));
}

static uint8_t likeliest(const float *logits, int64_t classes, int64_t plane)
{
    int64_t best = 0;
    for (int64_t class = 1; class < classes; class ++)
        best = logits[class * plane] > logits[best * plane] ? class : best;
    return classes == 1 ? *logits > 0 : (uint8_t)best;
}

typedef struct encoding {
    const float *logits;
    const int64_t *shape; /* classes, height and width */
    int64_t width, height;
    bool is_binary;
    uint8_t *classes, *row; /* room for a row of the logits, and for one of the picture */
} encoding;

/* A row at a time, each pixel from the nearest logits. */
static void encode(const encoding *job, png_structp encoder, png_infop header)
{
    uint8_t palette[3 * LEVELS] = {0};
    fill_palette(palette);
    png_set_IHDR(encoder, header, (png_uint_32)job->width, (png_uint_32)job->height, 8,
                 job->is_binary ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_PALETTE, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (!job->is_binary)
        png_set_PLTE(encoder, header, (png_const_colorp)palette, LEVELS);
    png_write_info(encoder, header);
    const int64_t height = job->shape[1], width = job->shape[2];
    for (int64_t y = 0, made = -1; y < job->height; y++) {
        const int64_t line = (2 * y + 1) * height / (2 * job->height);
        for (int64_t x = 0; x < width && line != made; x++) {
            const uint8_t class = likeliest(job->logits + line * width + x, job->shape[0], height * width);
            job->classes[x] = job->is_binary && class ? WHITE : class;
        }
        for (int64_t x = 0; x < job->width && line != made; x++)
            job->row[x] = job->classes[(2 * x + 1) * width / (2 * job->width)];
        made = line;
        png_write_row(encoder, job->row);
    }
    png_write_end(encoder, NULL);
}

static void give_up(png_structp encoder, const char *message)
{
    (void)message;
    png_longjmp(encoder, 1);
}

static void ignore_warning(png_structp encoder, const char *message)
{
    (void)encoder, (void)message;
}

/* Apart from its caller, whose variables a longjmp would leave undefined. */
static __attribute__((noinline)) bool try_to_encode(const encoding *job, png_structp encoder, png_infop header,
                                                    FILE *file)
{
    if (setjmp(png_jmpbuf(encoder)) != 0)
        return false;
    png_init_io(encoder, file);
    encode(job, encoder, header);
    return true;
}

static snug_status write_file(snug_host *host, const encoding *job, char *path)
{
    make_parents(path);
    FILE *file = fopen(path, "wbxe");
    if (!file)
        return REFUSE(host, "cannot write %s: %s", path,
                      errno == EEXIST ? "two pictures have that name" : strerror(errno));
    png_structp encoder = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning);
    png_infop header = encoder ? png_create_info_struct(encoder) : NULL;
    const bool encoded = header && try_to_encode(job, encoder, header, file);
    png_destroy_write_struct(&encoder, &header);
    if (fclose(file) == 0 && encoded)
        return SNUG_OK;
    const snug_status status = host->fail(host, SNUG_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    unlink(path);
    return status;
}

snug_status masks_write(masks *self, const snug_array *logits)
{
    snug_host *host = self->pictures->memory->host;
    const int64_t *shape = logits->type.shape;
    uint8_t classes[MAX_SIDE], row[MAX_SIDE];
    if (logits->type.rank != 4 || shape[1] > LEVELS || shape[3] > MAX_SIDE)
        return REFUSE(host, "masks need an output of [batch, classes, height, width], with at most %d classes", LEVELS);
    for (int64_t i = 0; i < shape[0] && self->next_written < album_count(self->pictures); i++, self->next_written++) {
        faults bad = {.host = host, .path = album_path(self->pictures, self->next_written), .cannot_skip = true};
        picture_info photo;
        TRY(decode_picture(&bad, NULL, &photo));
        const encoding job = {(const float *)logits->data + i * shape[1] * shape[2] * shape[3],
                              shape + 1,
                              upright_length(&photo, 0),
                              upright_length(&photo, 1),
                              self->is_binary,
                              classes,
                              row};
        mask_path path =
            counterpart(self, self->next_written, snug_attr_string(host->options, "write_masks"), "", ".png");
        TRY(write_file(host, &job, path.text));
    }
    return SNUG_OK;
}
