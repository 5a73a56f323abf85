/* The binary batches of CIFAR-10 and CIFAR-100. A record is one or two label bytes, then three planes of pixels. */
#include "data/shared/check.h"
#include "data/shared/classes.h"
#include "data/shared/convert.h"
#include "data/shared/fields.h"
#include "data/shared/hash.h"
#include "data/shared/lines.h"
#include "data/shared/pixels.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum { SIDE = 32, PIXEL_BYTES = 3 * SIDE * SIDE, MAX_SHIFT = 4, MAX_FILES = 5 };
enum { ROLE_PICTURE, ROLE_LABEL };

typedef struct cifar {
    ledger memory;
    field_list fields;
    class_set classes;
    pixel_scale scale;
    float levels[3][256];
    data_file files[MAX_FILES];
    int32_t file_count;
    int64_t record_bytes;
} cifar;

static snug_status add_file(cifar *self, const char *path)
{
    snug_host *host = self->memory.host;
    data_file *file = &self->files[self->file_count++];
    if (!path)
        return SNUG_OUT_OF_MEMORY;
    TRY(file_open(host, path, file));
    if (!self->record_bytes)
        self->record_bytes = PIXEL_BYTES + (file->bytes % (PIXEL_BYTES + 1) == 0 ? 1 : 2);
    if (file->bytes == 0 || file->bytes % self->record_bytes)
        return REFUSE(host,
                      "%s has %" PRId64 " bytes, which is not a whole number of CIFAR records; it is cut short, or not "
                      "the binary version",
                      path, file->bytes);
    return SNUG_OK;
}

static snug_status add_training_files(cifar *self, const char *folder)
{
    for (int number = 0; number <= MAX_FILES && self->file_count < MAX_FILES; number++) {
        const char *path = number ? ledger_format(&self->memory, "%s/data_batch_%d.bin", folder, number)
                                  : ledger_format(&self->memory, "%s/train.bin", folder);
        if (!path || access(path, F_OK) == 0)
            TRY(add_file(self, path));
    }
    if (self->file_count == 0)
        return REFUSE(self->memory.host,
                      "%s holds neither data_batch_1.bin nor train.bin; name the folder of the binary version", folder);
    return SNUG_OK;
}

static snug_status add_test_file(cifar *self, const char *folder)
{
    const char *of_hundred = ledger_format(&self->memory, "%s/test.bin", folder);
    return add_file(self, !of_hundred || access(of_hundred, F_OK) == 0
                              ? of_hundred
                              : ledger_format(&self->memory, "%s/test_batch.bin", folder));
}

static snug_status read_class_names(cifar *self, line_reader *reader)
{
    self->classes.origin = "the file of class names";
    for (;;) {
        text_line line;
        char text[256];
        int32_t number;
        TRY(lines_next(reader, &line));
        if (!line.text)
            return SNUG_OK;
        snprintf(text, sizeof text, "%.*s", (int)line.length, line.text);
        char *name = trim_spaces(text);
        make_printable(name);
        if (*name)
            TRY(names_add(&self->memory, &self->classes.names, name, (int64_t)strlen(name), &number));
    }
}

/* They are in a file beside the batches, if at all. */
static snug_status find_class_names(cifar *self)
{
    char path[PATH_MAX];
    const char *batch = self->files[0].path;
    snprintf(path, sizeof path, "%.*s%s", (int)(file_name(batch) - batch), batch,
             self->record_bytes == PIXEL_BYTES + 1 ? "batches.meta.txt" : "fine_label_names.txt");
    if (self->classes.origin || access(path, F_OK) != 0)
        return SNUG_OK;
    line_reader reader;
    snug_status status = lines_open(&self->memory, path, NULL, false, 4096, &reader);
    if (status == SNUG_OK)
        status = read_class_names(self, &reader);
    lines_close(&reader);
    return status;
}

static snug_status prepare(cifar *self, const json_t *saved)
{
    TRY(pixel_scale_choose(self->memory.host, saved, 3, &self->scale));
    for (int32_t channel = 0; channel < 3; channel++)
        for (int level = 0; level < 256; level++)
            self->levels[channel][level] = (float)pixel_normalize(&self->scale, channel, level);
    TRY(classes_start(&self->memory, saved, &self->classes));
    return find_class_names(self);
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    cifar *self = ledger_create_self(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    const char *path = snug_attr_string(host->options, "path"), *labels = label_name(context);
    if (!is_folder(path))
        TRY(add_file(self, path));
    else
        TRY(context->flags & SNUG_DATA_NOT_TRAINING ? add_test_file(self, path) : add_training_files(self, path));
    for (int32_t i = 0; i < self->file_count; i++)
        out_info->samples += self->files[i].bytes / self->record_bytes;

    json_t *saved;
    TRY(preparation_load(host, context, "cifar", &saved));
    const snug_status status = prepare(self, saved);
    json_decref(saved);
    TRY(status);
    TRY(classes_finish(&self->classes, path, out_info));
    out_info->label_count = self->record_bytes == PIXEL_BYTES + 1 ? 10 : 100;
    TRY(preparation_save(&self->memory, "cifar",
                         json_pack("{so so so}", "classes", classes_json(&self->classes), "mean",
                                   json_reals(self->scale.mean, 3), "std", json_reals(self->scale.std, 3)),
                         out_info));

    const snug_model_input *input = main_input(context, "x");
    TRY(fields_offer(&self->memory, &self->fields, input ? input->name : "x", ROLE_PICTURE,
                     (snug_type){SNUG_F32, 4, {1, 3, SIDE, SIDE}}));
    if (labels)
        TRY(fields_offer(&self->memory, &self->fields, labels, ROLE_LABEL, (snug_type){SNUG_I64, 1, {1}}));
    fields_describe(&self->fields, &self->memory, out_info);
    return SNUG_OK;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    cifar *self = host->self;
    TRY(fields_bind(host, &self->fields, fields, count));
    TRY(pixels_check_field(host, fields_bound(&self->fields, ROLE_PICTURE)));
    return classes_check_field(&self->classes, self->files[0].path, fields_bound(&self->fields, ROLE_LABEL));
}

/* Turns `index` into the record's number in the file that it returns. */
static const data_file *find_record(const cifar *self, int64_t *index)
{
    const data_file *file = self->files;
    for (; file + 1 < self->files + self->file_count && *index >= file->bytes / self->record_bytes; file++)
        *index -= file->bytes / self->record_bytes;
    return file;
}

/* Augmenting shifts the picture, with black moving in, and flips it half of the time. */
static void write_picture(const cifar *self, const snug_read *read, int64_t row, const uint8_t *pixels,
                          const snug_array *array)
{
    const int64_t index = read->indexes[row];
    const bool augment = read->training && snug_attr_int(self->memory.host->options, "augment");
    const int down = augment ? (int)(sample_random(read, index, 0) * (2 * MAX_SHIFT + 1)) - MAX_SHIFT : 0;
    const int right = augment ? (int)(sample_random(read, index, 1) * (2 * MAX_SHIFT + 1)) - MAX_SHIFT : 0;
    const bool flip = augment && sample_random(read, index, 2) < 0.5;
    for (int place = 0; place < PIXEL_BYTES; place++) {
        const int channel = place / (SIDE * SIDE), y = place / SIDE % SIDE + down;
        const int x = (flip ? SIDE - 1 - place % SIDE : place % SIDE) + right;
        const bool inside = y >= 0 && y < SIDE && x >= 0 && x < SIDE;
        store_pixel(array, row * PIXEL_BYTES + place,
                    self->levels[channel][inside ? pixels[(channel * SIDE + y) * SIDE + x] : 0]);
    }
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    const cifar *self = host->self;
    uint8_t record[PIXEL_BYTES + 2];
    const uint8_t *pixels = record + self->record_bytes - PIXEL_BYTES;
    for (int64_t row = 0; row < read->count; row++) {
        int64_t index = read->indexes[row];
        const data_file *file = find_record(self, &index);
        TRY(file_read(host, file, index * self->record_bytes, record, self->record_bytes));
        for (int32_t f = 0; f < self->fields.bound_count; f++) {
            if (self->fields.bound_roles[f] == ROLE_PICTURE)
                write_picture(self, read, row, pixels, &read->arrays[f]);
            else
                TRY(store_or_refuse(host, &read->arrays[f], row, pixels[-1], file->path, 0));
        }
    }
    *out_count = read->count;
    return SNUG_OK;
}

static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    const data_file *file = find_record(host->self, &index);
    snprintf(out_text, (size_t)capacity, "%s record %" PRId64, file->path, index + 1);
}

static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    const cifar *self = host->self;
    const data_file *file = find_record(self, &index);
    uint8_t record[1 + PIXEL_BYTES];
    TRY(file_read(host, file, (index + 1) * self->record_bytes - (int64_t)sizeof record, record, sizeof record));
    *out_key = hash_block(0, record + 1, PIXEL_BYTES);
    *out_target = record[0];
    return SNUG_OK;
}

static void destroy(snug_host *host)
{
    cifar *self = host->self;
    for (int32_t i = 0; self && i < self->file_count; i++)
        file_close(&self->files[i]);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH | SNUG_OPTION_REQUIRED,
                .help = "one .bin file, or the folder: its training batches for data.train, and else its test batch"),
    AUGMENT_OPTION,
    MEAN_OPTION("[0.4914, 0.4822, 0.4465]"),
    STD_OPTION("[0.2470, 0.2435, 0.2616]"),
    {0},
};

static const snug_data table = {.size = sizeof table,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .locate = locate,
                                .identify = identify};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "cifar",
    .summary = "the binary batches of CIFAR-10 and CIFAR-100",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
