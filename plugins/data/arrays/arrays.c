/* Arrays whose first axis is the sample, from .npz, .npy and IDX files. */
#include "data/shared/check.h"
#include "data/shared/fields.h"
#include "unpack.h"
#include "zip.h"

#include <inttypes.h>
#include <snug/data.h>
#include <snug/loss.h>

typedef struct array {
    struct array *next;
    const char *name, *title;
    region region;
    array_header header;
    double scale;
    unpacked data;
    data_file view; /* once bound: the file of `data`, with a cache of its own */
} array;

typedef struct arrays {
    ledger memory;
    data_file *files;
    int32_t file_count, array_count, bound_count;
    array *first, **last, **bound;
    array *target; /* or NULL */
    bool may_cache;
} arrays;

static array *find_array(const arrays *self, const char *name)
{
    array *item = self->first;
    while (item && strcmp(item->name, name) != 0)
        item = item->next;
    return item;
}

/* `member` is NULL unless the file is an archive. */
static snug_status add_array(snug_host *host, const char *name, const char *member, region place)
{
    arrays *self = host->self;
    if (find_array(self, name))
        return REFUSE(host, "%s holds two arrays named \"%s\"", place.file->path, name);
    array *item = ledger_allocate(&self->memory, sizeof *item);
    const char *title = ledger_format(&self->memory, member ? "%s (array \"%s\")" : "%s", place.file->path, member);
    if (!item || !title || !(name = ledger_format(&self->memory, "%s", name)))
        return SNUG_OUT_OF_MEMORY;
    *item = (array){.name = name, .title = title, .region = place, .scale = 1};
    *self->last = item;
    self->last = &item->next;
    self->array_count++;

    stream source;
    snug_status status = stream_open(host, title, place, &source);
    if (status == SNUG_OK)
        status = header_read(&source, &item->header);
    stream_close(&source);
    return status;
}

/* Adds all its arrays or, given a name, its only array or the one of that name. */
static snug_status add_archive(snug_host *host, const data_file *file, const char *name)
{
    const arrays *self = host->self;
    const int32_t count_before = self->array_count;
    zip_directory directory;
    TRY(zip_open(host, file, &directory));
    for (int64_t i = 0; i < directory.count; i++) {
        zip_member member;
        TRY(zip_next(host, &directory, &member));
        char *suffix = strrchr(member.name, '.');
        if (!suffix || strcmp(suffix, ".npy") != 0 || strncmp(file_name(member.name), "._", 2) == 0)
            continue;
        *suffix = '\0';
        if (!name || directory.count == 1 || strcmp(name, member.name) == 0)
            TRY(add_array(host, name ? name : member.name, member.name, member.region));
    }
    if (self->array_count > count_before)
        return SNUG_OK;
    return name ? REFUSE(host, "%s holds no array named \"%s\"", file->path, name)
                : REFUSE(host, "%s holds no .npy arrays; save it with numpy.savez", file->path);
}

static snug_status add_file(snug_host *host, const char *path, const char *name, bool whole_archive)
{
    arrays *self = host->self;
    data_file *file = &self->files[self->file_count++];
    char magic[2];
    TRY(file_open(host, path, file));
    if (file->bytes < (int64_t)sizeof magic)
        return REFUSE(host, "%s is empty or cut short", path);
    TRY(file_read(host, file, 0, magic, sizeof magic));
    if (memcmp(magic, "PK", 2) == 0)
        return add_archive(host, file, whole_archive ? NULL : name);
    const packing how = memcmp(magic, "\x1F\x8B", 2) == 0 ? PACKING_GZIP : PACKING_NONE;
    return add_array(host, name, NULL, (region){.file = file, .bytes = file->bytes, .packing = how});
}

static snug_status add_files(snug_host *host, const snug_data_context *context)
{
    arrays *self = host->self;
    const char *path = snug_attr_string(host->options, "path");
    const snug_attr *files = snug_attr_get(host->options, "files"), *named = files->data;
    if (!path == !files->count)
        return REFUSE(host, "give either \"path\", an .npz file, or \"files\", such as {\"x\": \"x.npy\"}");
    if (!(self->files = ledger_allocate(&self->memory, (files->count + 1) * (int64_t)sizeof *self->files)))
        return SNUG_OUT_OF_MEMORY;
    if (path)
        return add_file(host, path, context->model->input_count ? context->model->inputs[0].name : "x", true);
    for (int32_t i = 0; named && i < files->count; i++)
        TRY(add_file(host, named[i].data, named[i].name, false));
    return SNUG_OK;
}

static snug_status apply_scales(snug_host *host, const snug_data_context *context)
{
    const snug_attr *scales = snug_attr_get(host->options, "scale"), *named = scales->data;
    for (int32_t i = 0; i < scales->count; i++) {
        array *item = find_array(host->self, named[i].name);
        if (item)
            item->scale = named[i].real;
        else if (context->target)
            return REFUSE(host, "\"scale\" names \"%s\", but the data has no such array", named[i].name);
    }
    return SNUG_OK;
}

static bool is_wanted(const snug_data_context *context, const char *name)
{
    return model_input(context, name) || (context->target && strcmp(context->target, name) == 0);
}

/* Only the arrays that the model uses must agree, so that an archive may hold other things too. */
static snug_status count_samples(snug_host *host, const snug_data_context *context, int64_t *out_samples)
{
    const arrays *self = host->self;
    const array *leader = NULL;
    for (const array *item = self->first; item; item = item->next) {
        const snug_type *type = &item->header.type;
        if (!is_wanted(context, item->name))
            continue;
        if (!item->header.format.kind)
            return REFUSE(host, "%s has the NumPy type %s; save it as booleans, integers or floats of up to 64 bits",
                          item->title, item->header.numpy_type);
        if (type->rank == 0 || type->shape[0] == 0)
            return REFUSE(host, "%s has no samples: its first axis must count them", item->title);
        if (leader && type->shape[0] != leader->header.type.shape[0])
            return REFUSE(host, "%s has %" PRId64 " samples, but %s has %" PRId64, item->title, type->shape[0],
                          leader->title, leader->header.type.shape[0]);
        leader = item;
    }
    if (!leader) /* the host goes on to say which names it missed */
        leader = self->first;
    *out_samples = leader ? leader->header.type.shape[0] : 0;
    return SNUG_OK;
}

static snug_status count_labels(snug_host *host, array *labels, int64_t *out_count)
{
    const number_format format = labels->header.format;
    const int64_t total = snug_type_elements(&labels->header.type);
    char block[16384];
    TRY(unpack(host, labels->title, labels->region, &labels->header, &labels->data));
    for (int64_t done = 0, step; done < total; done += step) {
        step = snug_min((int64_t)sizeof block / format.bytes, total - done);
        TRY(file_read(host, labels->data.file, labels->data.offset + done * format.bytes, block, step * format.bytes));
        for (int64_t i = 0; i < step; i++)
            *out_count =
                snug_max(*out_count, snug_saturate(load_number(format, block + i * format.bytes) * labels->scale + 1, 0,
                                                   INT32_MAX));
    }
    return SNUG_OK;
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    arrays *self = ledger_create_self(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    self->last = &self->first;
    self->may_cache = context->flags & SNUG_DATA_MAY_CACHE;
    TRY(add_files(host, context));
    TRY(apply_scales(host, context));
    TRY(count_samples(host, context, &out_info->samples));
    self->target = context->target ? find_array(self, context->target) : NULL;
    if (self->target && context->model->set_sizes && (context->loss_flags & SNUG_LOSS_OF_CLASSES))
        TRY(count_labels(host, self->target, &out_info->label_count));
    snug_field *fields = ledger_allocate(&self->memory, self->array_count * (int64_t)sizeof *fields);
    if (!fields || !(self->bound = ledger_allocate(&self->memory, self->array_count * (int64_t)sizeof *self->bound)))
        return SNUG_OUT_OF_MEMORY;
    int32_t count = 0;
    int64_t working_bytes = 0;
    for (const array *item = self->first; item; item = item->next) {
        if (!item->header.format.kind || item->header.type.rank == 0)
            continue;
        fields[count] = (snug_field){.name = item->name, .type = item->header.type};
        fields[count].type.shape[0] = 1;
        if (item->scale != 1)
            fields[count].type.dtype = SNUG_F32;
        count++;
        working_bytes = snug_max(working_bytes, unpack_bytes(item->region, &item->header));
    }
    if (count == 0)
        return REFUSE(host, "%s holds no array of numbers", self->files[0].path);
    out_info->fields = fields;
    out_info->field_count = count;
    out_info->held_bytes = self->memory.peak + working_bytes;
    return SNUG_OK;
}

static void drop_cache(snug_host *host)
{
    arrays *self = host->self;
    if (!self)
        return;
    self->may_cache = false;
    for (array *item = self->first; item; item = item->next)
        file_drop_cache(host, &item->view);
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    arrays *self = host->self;
    for (self->bound_count = 0; self->bound_count < count; self->bound_count++) {
        array *item = find_array(self, fields[self->bound_count].name);
        if (!item || count > self->array_count)
            return REFUSE(host, "the data has no array named \"%s\"", fields[self->bound_count].name);
        self->bound[self->bound_count] = item;
        if (!item->data.file)
            TRY(unpack(host, item->title, item->region, &item->header, &item->data));
        if (item->view.path)
            continue;
        item->view = *item->data.file;
        if (self->may_cache)
            TRY(file_fill_cache(host, &item->view, item->data.offset, header_data_bytes(&item->header)));
    }
    return SNUG_OK;
}

/* Reads `count` neighbouring samples into the batch, from its row `row` on. */
static snug_status read_run(snug_host *host, const array *item, int64_t sample, int64_t count, const snug_array *batch,
                            int64_t row)
{
    const number_format format = item->header.format;
    const snug_dtype dtype = batch->type.dtype;
    const int64_t width = snug_type_elements(&item->header.type) / item->header.type.shape[0], total = count * width;
    const int64_t offset = item->data.offset + sample * width * format.bytes;
    if (item->scale == 1 && format_is_dtype(format, dtype))
        return file_read(host, &item->view, offset, (char *)batch->data + row * width * format.bytes,
                         total * format.bytes);
    char block[16384];
    for (int64_t done = 0, step; done < total; done += step) {
        step = snug_min((int64_t)sizeof block / format.bytes, total - done);
        TRY(file_read(host, &item->view, offset + done * format.bytes, block, step * format.bytes));
        const int64_t good = convert_numbers(format, block, step, item->scale, dtype, batch->data, row * width + done);
        if (good == step)
            continue;
        const double value = load_number(format, block + good * format.bytes) * item->scale;
        return REFUSE(host, "sample %" PRId64 " of %s has the value %.17g, which the model's %s cannot hold%s",
                      sample + (done + good) / width, item->title, value, snug_dtype_name(dtype),
                      fraction_advice(dtype, value));
    }
    return SNUG_OK;
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    const arrays *self = host->self;
    for (int32_t f = 0; f < self->bound_count; f++)
        file_check_cache(&self->bound[f]->view);
    for (int64_t row = 0, run; row < read->count; row += run) {
        for (run = 1; row + run < read->count && read->indexes[row + run] == read->indexes[row] + run;)
            run++;
        for (int32_t f = 0; f < self->bound_count; f++)
            TRY(read_run(host, self->bound[f], read->indexes[row], run, &read->arrays[f], row));
    }
    *out_count = read->count;
    return SNUG_OK;
}

static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    const arrays *self = host->self;
    *out_key = 0;
    for (int32_t f = 0; f < self->bound_count; f++) {
        const array *item = self->bound[f];
        const int64_t width = snug_type_elements(&item->header.type) / item->header.type.shape[0];
        const int64_t bytes = width * item->header.format.bytes, offset = item->data.offset + index * bytes;
        char target[sizeof(double)];
        if (item != self->target) {
            TRY(file_hash(host, &item->view, offset, bytes, out_key));
        } else if (width == 1) {
            TRY(file_read(host, &item->view, offset, target, bytes));
            *out_target = load_number(item->header.format, target) * item->scale;
        }
    }
    return SNUG_OK;
}

static void destroy(snug_host *host)
{
    arrays *self = host->self;
    if (!self)
        return;
    for (array *item = self->first; item; item = item->next)
        file_close(&item->data.copy);
    for (int32_t i = 0; i < self->file_count; i++)
        file_close(&self->files[i]);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH, .help = "an .npz file"),
    SNUG_OPTION("files", STRING, NULL, .flags = SNUG_OPTION_PATH | SNUG_OPTION_MAP,
                .help = "for each name, an .npy or IDX file, which may be gzipped"),
    SNUG_OPTION("scale", FLOAT, NULL, .flags = SNUG_OPTION_MAP, .help = "for each name, a factor for its values"),
    {0},
};

static const snug_data table = {.size = sizeof table,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .identify = identify,
                                .drop_cache = drop_cache};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "arrays",
    .summary = "arrays from NumPy's .npz and .npy files, or from IDX files",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
