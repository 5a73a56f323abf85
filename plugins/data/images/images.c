/* Photos and other pictures, cropped, resized and normalised for the model. */
#include "album.h"
#include "decode.h"
#include "masks.h"

#include "common/json_file.h"
#include "data/shared/check.h"
#include "data/shared/fields.h"
#include "data/shared/lines.h"
#include "data/shared/pixels.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum { ROLE_PICTURE, ROLE_LABEL };
enum { USUAL_SIDE = 224, MAX_OUTPUT_SIDE = 16384 };

typedef struct images {
    ledger memory;
    field_list fields;
    class_set classes;
    album album;
    masks masks;
    bool binds; /* the preparation is that of training */
    canvas canvas, mask_canvas;
    picture_cache cache; /* with a slot for each picture, and then one for each mask */
    pixel_scale scale;
    int32_t channels;
    int64_t size[2]; /* width and height */
    double crop;
    uint8_t *found_bad; /* a bit for each picture, so that each is counted once */
    int64_t skipped;
} images;

static snug_status choose_shape(images *self, const snug_model_input *input, const json_t *saved)
{
    snug_host *host = self->memory.host;
    const int64_t asked = snug_attr_int(host->options, "size"), channels = fixed_length(input, 1);
    if (input && (input->type.rank != 4 || (channels != 0 && channels != 1 && channels != 3)))
        return REFUSE(host, "the model's input \"%s\" is not [batch, channels, height, width] with 1 or 3 channels",
                      input->name);
    self->channels = channels == 1 ? 1 : 3;
    for (int32_t i = 0; i < 2; i++) {
        const int64_t fixed = fixed_length(input, 3 - i), typical = input ? input->typical[3 - i] : 0;
        const int64_t trained = json_integer_value(json_array_get(json_object_get(saved, "size"), (size_t)i));
        if (fixed && asked && fixed != asked)
            return REFUSE(host, "\"size\" is %" PRId64 ", but the model takes exactly %" PRId64 "; leave it out", asked,
                          fixed);
        self->size[i] = fixed ? fixed : asked ? asked : trained > 0 ? trained : typical ? typical : USUAL_SIDE;
        if (self->size[i] > MAX_OUTPUT_SIDE)
            return REFUSE(host, "the model's pictures have more than the limit of %d pixels on a side",
                          MAX_OUTPUT_SIDE);
    }
    return SNUG_OK;
}

static void read_channels(json_file *config, const char *key, double values[3])
{
    const json_t *given = json_member(config->root, key);
    const size_t count = json_array_size(given);
    for (size_t i = 0; given && i < 3; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, count == 1 ? 0 : i) : given;
        if (!json_is_number(item) || count > 3)
            json_refuse(config, key, "must have one number, or three");
        values[i] = json_number_value(item);
    }
}

/* As the model's folder says that it was trained, or else as for ImageNet. */
static snug_status find_usual_scale(snug_host *host, const snug_model_info *model, pixel_scale *out_scale)
{
    *out_scale = (pixel_scale){{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
    const char *folder = model->size > offsetof(snug_model_info, folder) ? model->folder : NULL;
    if (!folder)
        return SNUG_OK;
    json_file config;
    if (json_file_open(host, folder, "preprocessor_config.json", &config) == SNUG_BAD_INPUT &&
        access(config.path, F_OK))
        return SNUG_OK;
    read_channels(&config, "image_mean", out_scale->mean);
    read_channels(&config, "image_std", out_scale->std);
    if (!json_read_flag(&config, config.root, "do_normalize", true))
        *out_scale = (pixel_scale){{0, 0, 0}, {1, 1, 1}};
    json_decref(config.root);
    return config.status;
}

static snug_status prepare(images *self, const snug_model_input *input, const json_t *saved)
{
    snug_host *host = self->memory.host;
    TRY(choose_shape(self, input, saved));
    self->crop = preparation_binds(saved) ? json_number_value(json_object_get(saved, "crop"))
                                          : snug_attr_float(host->options, "crop");
    if (!(self->crop > 0 && self->crop <= 1))
        return refuse_preparation(host);
    const char *masked = preparation_binds(saved) ? json_string_value(json_object_get(saved, "masks")) : NULL;
    self->binds = preparation_binds(saved);
    self->masks = (masks){&self->album, snug_attr_string(host->options, "path"),
                          .is_used = masked || snug_attr_string(host->options, "masks"),
                          .is_binary = masked && strcmp(masked, "binary") == 0};
    TRY(pixel_scale_choose(host, saved, self->channels, &self->scale));
    return classes_start(&self->memory, saved, &self->classes);
}

/* Evaluation takes the middle or, for a mask, all of it. Training takes a box of random area, shape and place. */
static framing choose_framing(const images *self, const snug_read *read, int64_t index)
{
    const snug_attrs options = self->memory.host->options;
    if (!read->training || !snug_attr_int(options, "augment"))
        return (framing){self->masks.is_used ? 1 : self->crop, 1, {0.5, 0.5}, false, self->masks.is_used};
    const double least = snug_attr_float(options, "min_area");
    return (framing){sqrt(least + (1 - least) * sample_random(read, index, 0)),
                     pow(4.0 / 3, 2 * sample_random(read, index, 1) - 1),
                     {sample_random(read, index, 2), sample_random(read, index, 3)},
                     snug_attr_int(options, "flip") && sample_random(read, index, 4) < 0.5,
                     self->masks.is_used};
}

static snug_status decode(images *self, const snug_read *read, int64_t index, faults *bad)
{
    bad->path = album_path(&self->album, index);
    self->canvas.framing = self->mask_canvas.framing = choose_framing(self, read, index);
    TRY(decode_cached(bad, &self->canvas, false, &self->cache, index));
    return self->mask_canvas.sums ? masks_read(&self->masks, index, &self->mask_canvas, &self->cache, bad) : SNUG_OK;
}

/* Predictions are matched to pictures by position, so none may drop out of a batch later. */
static snug_status drop_undecodable(images *self)
{
    snug_host *host = self->memory.host;
    album *all = &self->album;
    int64_t kept = 0;
    for (int64_t i = 0; i < album_count(all); i++) {
        TRY(host->poll_cancel(host));
        const snug_status status = decode(self, &(snug_read){0}, i, &all->bad);
        TRY(unless_skipped(status));
        if (status == SNUG_OK)
            *album_picture(all, kept++) = *album_picture(all, i);
    }
    all->pictures.bytes = kept * (int64_t)sizeof(picture);
    return SNUG_OK;
}

static snug_status load(images *self, const char *path, bool has_labels)
{
    snug_host *host = self->memory.host;
    const bool writes = snug_attr_string(host->options, "write_masks"), has_masks = has_labels && self->masks.is_used;
    self->album = (album){.memory = &self->memory,
                          .classes = has_labels && !has_masks ? &self->classes : NULL,
                          .label_separator = snug_attr_string(host->options, "label_separator")};
    if (has_masks && !snug_attr_string(host->options, "masks"))
        return REFUSE(host, "the model was trained on masks; name their folder in \"masks\"");
    if (writes && (has_labels || !self->masks.is_used))
        return REFUSE(host, "only data.predict can write masks, with a model that was trained on masks");
    if (writes)
        TRY(masks_check_folder(&self->masks));
    TRY(album_load(&self->album, path));
    TRY(canvas_create(&self->memory, self->size, snug_max(self->album.max_side, 1), &self->canvas));
    if (has_masks) {
        TRY(canvas_create(&self->memory, self->size, self->canvas.max_side, &self->mask_canvas));
        TRY(masks_survey(&self->masks, &self->mask_canvas, self->binds));
    }
    if (!has_labels && self->album.bad.skip)
        TRY(drop_undecodable(self));
    TRY(faults_report(&self->album.bad, path, album_count(&self->album)));
    if (has_labels && snug_attr_int(host->options, "cache"))
        TRY(cache_create(&self->memory, (1 + has_masks) * album_count(&self->album), self->canvas.max_side,
                         &self->cache));
    self->skipped = self->album.bad.skipped;
    self->found_bad = ledger_allocate(&self->memory, album_count(&self->album) / 8 + 1);
    return self->found_bad ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static snug_type label_type(const images *self)
{
    if (self->masks.is_used)
        return (snug_type){SNUG_I64, 3, {1, self->size[1], self->size[0]}};
    return self->album.label_separator ? (snug_type){SNUG_F32, 2, {1, self->classes.names.count}}
                                       : (snug_type){SNUG_I64, 1, {1}};
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    images *self = ledger_create_self(host, sizeof *self);
    const char *path = snug_attr_string(host->options, "path"), *labels = label_name(context);
    const snug_model_input *input = main_input(context, "x");
    json_t *saved;
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    TRY(find_usual_scale(host, context->model, &self->scale));
    TRY(preparation_load(host, context, "images", &saved));
    const snug_status status = prepare(self, input, saved);
    json_decref(saved);
    TRY(status);
    TRY(load(self, path, labels != NULL));
    TRY(classes_finish(&self->classes, path, out_info));
    TRY(preparation_save(&self->memory, "images",
                         json_pack("{so so so s[II] sf ss*}", "classes", classes_json(&self->classes), "mean",
                                   json_reals(self->scale.mean, 3), "std", json_reals(self->scale.std, 3), "size",
                                   (json_int_t)self->size[0], (json_int_t)self->size[1], "crop", self->crop, "masks",
                                   !self->masks.is_used    ? NULL
                                   : self->masks.is_binary ? "binary"
                                                           : "classes"),
                         out_info));
    TRY(fields_offer(&self->memory, &self->fields, input ? input->name : "x", ROLE_PICTURE,
                     (snug_type){SNUG_F32, 4, {1, self->channels, self->size[1], self->size[0]}}));
    if (labels)
        TRY(fields_offer(&self->memory, &self->fields, labels, ROLE_LABEL, label_type(self)));
    out_info->label_count = snug_max(out_info->label_count, self->masks.class_count);
    out_info->samples = album_count(&self->album);
    out_info->held_bytes = self->album.decoder_bytes;
    fields_describe(&self->fields, &self->memory, out_info);
    return SNUG_OK;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    images *self = host->self;
    TRY(fields_bind(host, &self->fields, fields, count));
    TRY(pixels_check_field(host, fields_bound(&self->fields, ROLE_PICTURE)));
    const snug_field *label = fields_bound(&self->fields, ROLE_LABEL);
    if (label && self->masks.is_used && label->range.low < label->range.high &&
        self->masks.class_count > label->range.high)
        return REFUSE(host,
                      "the masks have levels up to %" PRId64 ", but the model has outputs for %" PRId64 " classes; a "
                      "mask's levels must be class numbers from 0, or only 0 and 255",
                      self->masks.class_count - 1, label->range.high);
    if (self->album.label_separator)
        return SNUG_OK;
    return classes_check_field(&self->classes, snug_attr_string(host->options, "path"), label);
}

static void write_picture(const images *self, const snug_array *array, int64_t row)
{
    const int64_t plane = self->size[0] * self->size[1];
    float gain[3], offset[3];
    for (int32_t channel = 0; channel < 3; channel++) {
        offset[channel] = (float)pixel_normalize(&self->scale, channel, 0);
        gain[channel] = (float)(pixel_normalize(&self->scale, channel, 1) - pixel_normalize(&self->scale, channel, 0));
    }
    const snug_array out = *array;
    for (int64_t y = 0, width = self->size[0], step; y < self->size[1]; y++) {
        const float *first = canvas_row(&self->canvas, y, &step);
        const int64_t place = row * self->channels * plane + y * width;
        for (int64_t x = 0; self->channels == 1 && x < width; x++) {
            const float *levels = first + x * step, grey = 0.299F * levels[0] + 0.587F * levels[1] + 0.114F * levels[2];
            store_pixel(&out, place + x, grey * gain[0] + offset[0]);
        }
        for (int64_t channel = 0; self->channels == 3 && channel < 3; channel++)
            for (int64_t x = 0; x < width; x++)
                store_pixel(&out, place + channel * plane + x,
                            first[x * step + channel] * gain[channel] + offset[channel]);
    }
}

static snug_status write_label(const images *self, int64_t index, const snug_array *array, int64_t row)
{
    const double mark = album_picture(&self->album, index)->mark;
    const int64_t count = self->classes.names.count;
    if (self->masks.is_used)
        return masks_store(&self->masks, &self->mask_canvas, index, array, row);
    if (!self->album.label_separator)
        return store_or_refuse(self->memory.host, array, row, classes_label(&self->classes, mark),
                               album_path(&self->album, index), 0);
    for (int64_t i = 0; i < count; i++)
        store_real(array->type.dtype, array->data, row * count + i, 0);
    for (const double *next = (const double *)self->album.marks.data + (int64_t)mark; *next >= 0; next++)
        store_real(array->type.dtype, array->data, row * count + (int64_t)classes_label(&self->classes, *next), 1);
    return SNUG_OK;
}

/* Damage after a picture's header shows only now. */
static void count_skipped(images *self, int64_t index, const faults *bad)
{
    snug_host *host = self->memory.host;
    if (self->found_bad[index / 8] >> index % 8 & 1)
        return;
    self->found_bad[index / 8] |= (uint8_t)(1 << index % 8);
    host->log(host, SNUG_LOG_WARNING, "skipped %s (%" PRId64 " skipped so far)", bad->first, ++self->skipped);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    images *self = host->self;
    *out_count = 0;
    self->masks.next_written = read->count ? read->indexes[0] : 0;
    for (int64_t i = 0; i < read->count; i++) {
        const int64_t index = read->indexes[i];
        faults bad = faults_start(host, NULL);
        TRY(host->poll_cancel(host));
        const snug_status status = decode(self, read, index, &bad);
        if (status == SAMPLE_SKIPPED) {
            count_skipped(self, index, &bad);
            continue;
        }
        TRY(status);
        for (int32_t f = 0; f < self->fields.bound_count; f++) {
            if (self->fields.bound_roles[f] == ROLE_PICTURE)
                write_picture(self, &read->arrays[f], *out_count);
            else
                TRY(write_label(self, index, &read->arrays[f], *out_count));
        }
        ++*out_count;
    }
    return SNUG_OK;
}

static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    snprintf(out_text, (size_t)capacity, "%s", album_path(&((const images *)host->self)->album, index));
}

/* By its ends, so that a picture is known under any name without reading all of it. */
static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    enum { END_BYTES = 4096 };
    const images *self = host->self;
    data_file file;
    TRY(file_open(host, album_path(&self->album, index), &file));
    const int64_t bytes = snug_min(file.bytes, END_BYTES);
    *out_key = (uint64_t)file.bytes;
    if (self->album.classes && !self->album.label_separator)
        *out_target = classes_label(&self->classes, album_picture(&self->album, index)->mark);
    snug_status status = file_hash(host, &file, 0, bytes, out_key);
    if (status == SNUG_OK)
        status = file_hash(host, &file, file.bytes - bytes, bytes, out_key);
    file_close(&file);
    return status;
}

/* Logits become pictures again. Those of a read come in its order, before the next read. */
static snug_status unscale(snug_host *host, const snug_array *predictions)
{
    return snug_attr_string(host->options, "write_masks") ? masks_write(&((images *)host->self)->masks, predictions)
                                                          : SNUG_OK;
}

static void destroy(snug_host *host)
{
    if (host->self)
        file_close(&((images *)host->self)->cache.file);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH | SNUG_OPTION_REQUIRED,
                .help = "a folder with a folder for each class, or a list of paths and labels"),
    SNUG_OPTION("masks", STRING, NULL, .flags = SNUG_OPTION_PER_FILE,
                .help = "for segmentation, the way from path to the folder of masks, such as ../masks"),
    SNUG_OPTION("write_masks", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "in data.predict, a new folder for the predicted masks"),
    SNUG_OPTION("label_separator", STRING, NULL,
                .help = "between the labels of a picture that may have several, such as |"),
    SNUG_OPTION("size", INT, NULL, .min = 1, .max = MAX_OUTPUT_SIDE,
                .help = "pixels on a side; by default the model's, or 224"),
    SNUG_OPTION("crop", FLOAT, "0.875", .min = 0.01, .max = 1,
                .help = "the share of the shorter side that evaluation sees"),
    AUGMENT_OPTION,
    SNUG_OPTION("min_area", FLOAT, "0.25", .min = 0.0001, .max = 1,
                .help = "the smallest random crop, as a share of the largest"),
    SNUG_OPTION("flip", BOOL, "true", .help = "whether augmenting also mirrors"),
    MEAN_OPTION(NULL),
    STD_OPTION(NULL),
    SNUG_OPTION("max_pixels", INT, "250000000", .flags = SNUG_OPTION_PER_FILE, .min = 1, .max = 1e12,
                .help = "a larger picture is refused before it is decoded"),
    SNUG_OPTION("cache", BOOL, "true", .flags = SNUG_OPTION_PER_FILE,
                .help = "keep decoded pictures in a temporary file, where there is room"),
    CLASSES_OPTION,
    ENCODING_OPTION,
    SKIP_BAD_OPTION,
    {0},
};

static const snug_data table = {.size = sizeof table,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .locate = locate,
                                .identify = identify,
                                .unscale = unscale};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "images",
    .summary = "JPEG and PNG pictures, from a folder for each class or from a list",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
