/* Samples from the rows of a CSV file, or from windows of rows. A file is parsed once; a pipe is a stream. */
#include "table.h"

#include "data/shared/check.h"
#include "data/shared/spool.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* A row is its line number and then the table's values, all as doubles. */
typedef struct csv {
    ledger memory;
    table sheet;
    field_list fields; /* a role is an index into the table's fields */
    bool transposed[MAX_FIELDS];
    int64_t window, span; /* rows of a sample's inputs, and rows up to its label */
    int64_t row_bytes;
    double *mean, *std; /* of each value */
    double *rows;       /* room for one sample */
    int64_t run;        /* good rows since the last bad one */
    int64_t samples;
    spool parsed, firsts; /* the good rows, and the number of each sample's first row as an int64_t */
} csv;

static double *row_at(const csv *self, int64_t row)
{
    return self->rows + row * (self->sheet.width + 1);
}

/* Saved names stand in for patterns, so that a file with other columns, or another order, reads alike. */
static snug_status use_saved_columns(csv *self, const json_t *names, table_field *field)
{
    bool has_pattern = false;
    for (int32_t i = 0; i < field->wanted_count; i++)
        has_pattern |= strchr(field->wanted[i], '*') != NULL;
    if (!has_pattern || json_array_size(names) == 0)
        return SNUG_OK;
    field->wanted_count = (int32_t)json_array_size(names);
    const char **wanted = ledger_allocate(&self->memory, field->wanted_count * (int64_t)sizeof *wanted);
    if (!(field->wanted = wanted))
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < field->wanted_count; i++)
        if (!(wanted[i] = json_string_value(json_array_get(names, (size_t)i))))
            return refuse_preparation(self->memory.host);
    return SNUG_OK;
}

static const json_t *saved_part(const json_t *saved, const char *field, const char *key)
{
    return json_object_get(json_object_get(json_object_get(saved, "fields"), field), key);
}

static snug_status choose_fields(csv *self, const snug_data_context *context, const json_t *saved)
{
    snug_host *host = self->memory.host;
    const snug_attr *columns = snug_attr_get(host->options, "columns"), *named = columns->data;
    const char *labels = label_name(context);
    table *sheet = &self->sheet;
    for (int32_t i = 0; i < columns->count; i++) {
        const bool is_label = labels && strcmp(named[i].name, labels) == 0;
        if (!is_label && !model_input(context, named[i].name)) {
            if (!labels)
                continue;
            return REFUSE(host,
                          "\"columns\" names \"%s\", which is neither an input of the model, such as \"%s\", nor the "
                          "target \"%s\"",
                          named[i].name, context->model->input_count ? context->model->inputs[0].name : "", labels);
        }
        if (sheet->field_count == MAX_FIELDS)
            return REFUSE(host, "\"columns\" has more than the limit of %d fields", MAX_FIELDS);
        table_field *field = &sheet->fields[sheet->field_count++];
        *field = (table_field){named[i].name, named[i].data, named[i].count, .is_label = is_label};
        TRY(use_saved_columns(self, saved_part(saved, field->name, "columns"), field));
    }
    return sheet->field_count ? SNUG_OK : REFUSE(host, "\"columns\" names no input of the model");
}

static bool label_is_also_input(const table *sheet, const table_field *label)
{
    for (int32_t value = 0; value < sheet->width; value++)
        for (int32_t i = label->first; i < label->first + label->count; i++)
            if (i != value && table_column(sheet, i) == table_column(sheet, value))
                return true;
    return false;
}

static snug_status choose_window(csv *self)
{
    const snug_attrs options = self->memory.host->options;
    const table *sheet = &self->sheet;
    const snug_attr *horizon = snug_attr_get(options, "horizon");
    const int64_t window = snug_attr_int(options, "window");
    self->span = self->window = snug_max(window, 1);
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++)
        if (field->is_label)
            self->span += horizon->type ? horizon->integer : window && label_is_also_input(sheet, field);
    self->row_bytes = (sheet->width + 1) * (int64_t)sizeof(double);
    self->rows = ledger_allocate(&self->memory, self->span * self->row_bytes);
    self->mean = ledger_allocate(&self->memory, self->row_bytes);
    self->std = ledger_allocate(&self->memory, self->row_bytes);
    return self->rows && self->mean && self->std ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

/* Counts it into the run of good rows, which a window must lie within. */
static snug_status next_row(csv *self, double *row, bool *out_found)
{
    table *sheet = &self->sheet;
    const int64_t skipped = sheet->bad.skipped;
    const int64_t run = self->run;
    self->run = 0; /* a failure breaks it too */
    TRY(table_next_row(sheet, row + 1, out_found));
    row[0] = (double)sheet->bad.line;
    self->run = (sheet->bad.skipped == skipped ? run : 0) + *out_found;
    return SNUG_OK;
}

/* Welford's method, with the sums of squares in `std` until the end. */
static snug_status parse_rows(csv *self, int64_t limit)
{
    snug_host *host = self->memory.host;
    const int32_t width = self->sheet.width;
    int64_t count = 0;
    TRY(table_rewind(&self->sheet));
    for (bool found; count < limit;) {
        TRY(next_row(self, self->rows, &found));
        if (!found)
            break;
        count++;
        for (int32_t i = 0; i < width; i++) {
            const double value = self->rows[i + 1], step = value - self->mean[i];
            self->mean[i] += step / (double)count;
            self->std[i] += step * (value - self->mean[i]);
        }
        if (table_is_pipe(&self->sheet))
            continue;
        const int64_t first = count - self->span;
        TRY(spool_append(host, &self->parsed, self->rows, self->row_bytes));
        if (self->run >= self->span)
            TRY(spool_append(host, &self->firsts, &first, sizeof first));
    }
    for (int32_t i = 0; i < width; i++)
        self->std[i] = self->std[i] > 0 ? sqrt(self->std[i] / (double)count) : 1;
    return SNUG_OK;
}

static snug_status load_file(csv *self, snug_data_info *out_info)
{
    snug_host *host = self->memory.host;
    const char *path = self->sheet.bad.path;
    TRY(file_open_temporary(host, path, &self->parsed.file));
    TRY(file_open_temporary(host, path, &self->firsts.file));
    TRY(parse_rows(self, INT64_MAX));
    TRY(spool_flush(host, &self->parsed));
    TRY(spool_flush(host, &self->firsts));
    records_close(&self->sheet.records);
    TRY(faults_report(&self->sheet.bad, path, self->parsed.file.bytes));
    if ((out_info->samples = self->firsts.file.bytes / (int64_t)sizeof(int64_t)) == 0)
        return REFUSE(host, "%s has no %" PRId64 " good rows one after another, which one window needs", path,
                      self->span);
    return SNUG_OK;
}

static snug_status start_stream(csv *self, bool needs_scales, snug_data_info *out_info)
{
    table *sheet = &self->sheet;
    if (needs_scales || (sheet->has_words && !sheet->classes.origin))
        TRY(parse_rows(self, PIPE_SURVEY_ROWS));
    sheet->bad = faults_start(self->memory.host, sheet->bad.path);
    self->run = 0;
    out_info->samples = SNUG_STREAM;
    TRY(table_rewind(sheet));
    return records_settle(&sheet->records);
}

static snug_status choose_scales(csv *self, const snug_data_context *context, const json_t *saved,
                                 const table_field *field)
{
    snug_host *host = self->memory.host;
    double *mean = self->mean + field->first, *std = self->std + field->first;
    const snug_model_input *input = field->is_label ? NULL : model_input(context, field->name);
    const bool standardize =
        input && snug_dtype_is_float(input->type.dtype) && snug_attr_int(host->options, "standardize");
    if (saved && input) {
        TRY(preparation_reals(host, saved_part(saved, field->name, "mean"), mean, field->count));
        return preparation_reals(host, saved_part(saved, field->name, "std"), std, field->count);
    }
    for (int32_t i = 0; i < field->count; i++) {
        if (!standardize) {
            mean[i] = 0;
            std[i] = 1;
        } else if (!isfinite(mean[i]) || !isfinite(std[i])) {
            return REFUSE(host, "column \"%s\" of %s has numbers too large to standardize",
                          self->sheet.header[table_column(&self->sheet, field->first + i)], self->sheet.bad.path);
        }
    }
    return SNUG_OK;
}

static json_t *preparation_json(const csv *self)
{
    const table *sheet = &self->sheet;
    json_t *fields = json_object();
    int failed = 0;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        json_t *names = json_array();
        for (int32_t i = 0; i < field->count; i++)
            failed |= json_array_append_new(names, json_string(sheet->header[table_column(sheet, field->first + i)]));
        failed |= json_object_set_new(fields, field->name,
                                      json_pack("{so so so}", "columns", names, "mean",
                                                json_reals(self->mean + field->first, field->count), "std",
                                                json_reals(self->std + field->first, field->count)));
    }
    if (!failed)
        return json_pack("{so so}", "fields", fields, "classes", classes_json(&sheet->classes));
    json_decref(fields);
    return NULL;
}

/* A window is [rows, columns], unless the model's input only fits [columns, rows], as a convolution's does. */
static snug_status offer_field(csv *self, const snug_data_context *context, int32_t role)
{
    const table_field *field = &self->sheet.fields[role];
    const snug_model_input *input = model_input(context, field->name);
    snug_type type = {SNUG_F32, 2, {1, field->count}};
    if (field->is_label && field->count == 1) {
        type = (snug_type){self->sheet.has_words ? SNUG_I64 : SNUG_F32, 1, {1}};
    } else if (!field->is_label && snug_attr_int(self->memory.host->options, "window")) {
        self->transposed[role] = input && input->type.rank == 3 && fixed_length(input, 1) == field->count &&
                                 fixed_length(input, 2) != field->count;
        type = self->transposed[role] ? (snug_type){SNUG_F32, 3, {1, field->count, self->window}}
                                      : (snug_type){SNUG_F32, 3, {1, self->window, field->count}};
    }
    return fields_offer(&self->memory, &self->fields, field->name, role, type);
}

static snug_status load(csv *self, const snug_data_context *context, const json_t *saved, snug_data_info *out_info)
{
    snug_host *host = self->memory.host;
    table *sheet = &self->sheet;
    const char *path = snug_attr_string(host->options, "path");
    sheet->memory = &self->memory;
    sheet->bad = faults_start(host, path);
    if (!(sheet->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)))
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    TRY(classes_start(&self->memory, saved, &sheet->classes));
    TRY(choose_fields(self, context, saved));
    TRY(records_open(&self->memory, path, true, &sheet->records));
    TRY(table_find_header(sheet));
    TRY(table_survey(sheet));
    TRY(choose_window(self));
    TRY(table_is_pipe(sheet) ? start_stream(self, !saved && snug_attr_int(host->options, "standardize"), out_info)
                             : load_file(self, out_info));
    TRY(classes_finish(&sheet->classes, path, out_info));
    for (int32_t role = 0; role < sheet->field_count; role++) {
        TRY(choose_scales(self, context, saved, &sheet->fields[role]));
        TRY(offer_field(self, context, role));
    }
    TRY(preparation_save(&self->memory, "csv", preparation_json(self), out_info));
    fields_describe(&self->fields, &self->memory, out_info);
    return SNUG_OK;
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    csv *self = ledger_create_self(host, sizeof *self);
    json_t *saved;
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    TRY(preparation_load(host, context, "csv", &saved));
    const snug_status status = load(self, context, saved, out_info);
    json_decref(saved);
    return status;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    csv *self = host->self;
    TRY(fields_bind(host, &self->fields, fields, count));
    for (int32_t f = 0; f < count; f++)
        if (self->sheet.fields[self->fields.bound_roles[f]].is_label)
            TRY(classes_check_field(&self->sheet.classes, self->sheet.bad.path, &fields[f]));
    return SNUG_OK;
}

static snug_status write_field(const csv *self, int32_t role, const snug_array *array, int64_t sample)
{
    const table *sheet = &self->sheet;
    const table_field *field = &sheet->fields[role];
    const int64_t rows = field->is_label ? 1 : self->window;
    for (int64_t r = 0; r < rows; r++) {
        const double *row = row_at(self, field->is_label ? self->span - 1 : r);
        for (int32_t c = 0, i = field->first; c < field->count; c++, i++) {
            const double value = i == sheet->label_value ? classes_label(&sheet->classes, row[i + 1])
                                                         : (row[i + 1] - self->mean[i]) / self->std[i];
            const int64_t place = self->transposed[role] ? c * rows + r : r * field->count + c;
            TRY(store_or_refuse(self->memory.host, array, sample * rows * field->count + place, value, sheet->bad.path,
                                (int64_t)row[0]));
        }
    }
    return SNUG_OK;
}

static snug_status slide_window(csv *self, bool *out_found)
{
    do {
        memmove(self->rows, row_at(self, 1), (size_t)((self->span - 1) * self->row_bytes));
        TRY(next_row(self, row_at(self, self->span - 1), out_found));
    } while (*out_found && self->run < self->span);
    self->samples += *out_found;
    return *out_found ? SNUG_OK : faults_report(&self->sheet.bad, self->sheet.bad.path, self->samples);
}

static snug_status read_rows(const csv *self, int64_t index, int64_t skip, void *out, int64_t bytes)
{
    int64_t first;
    TRY(file_read(self->memory.host, &self->firsts.file, index * (int64_t)sizeof first, &first, sizeof first));
    return file_read(self->memory.host, &self->parsed.file, (first + skip) * self->row_bytes, out, bytes);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    csv *self = host->self;
    for (*out_count = 0; *out_count < read->count; ++*out_count) {
        bool found = true;
        TRY(table_is_pipe(&self->sheet)
                ? slide_window(self, &found)
                : read_rows(self, read->indexes[*out_count], 0, self->rows, self->span * self->row_bytes));
        if (!found)
            break;
        for (int32_t f = 0; f < self->fields.bound_count; f++)
            TRY(write_field(self, self->fields.bound_roles[f], &read->arrays[f], *out_count));
    }
    return SNUG_OK;
}

/* A window goes by its last line. */
static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    const csv *self = host->self;
    double line;
    if (self->parsed.file.path && read_rows(self, index, self->span - 1, &line, sizeof line) == SNUG_OK)
        snprintf(out_text, (size_t)capacity, "%s line %.0f", self->sheet.bad.path, line);
    else
        snprintf(out_text, (size_t)capacity, "%s sample %" PRId64, self->sheet.bad.path, index + 1);
}

static void destroy(snug_host *host)
{
    csv *self = host->self;
    if (!self)
        return;
    records_close(&self->sheet.records);
    file_close(&self->parsed.file);
    file_close(&self->firsts.file);
    if (self->sheet.c_locale)
        freelocale(self->sheet.c_locale);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH | SNUG_OPTION_REQUIRED, .help = "a file or a pipe"),
    SNUG_OPTION("columns", STRINGS, NULL, .flags = SNUG_OPTION_MAP | SNUG_OPTION_REQUIRED,
                .help = "for each input and for the target, its columns; * matches any letters, and ! excludes"),
    SNUG_OPTION("window", INT, NULL, .min = 1, .max = 1e6, .help = "rows in each sample of a time series"),
    SNUG_OPTION("horizon", INT, NULL, .min = 0, .max = 1e6,
                .help = "rows from a window's end to its target; 1 if the target is also an input, and else 0"),
    SNUG_OPTION("standardize", BOOL, "false", .help = "give each input column mean 0 and standard deviation 1"),
    CLASSES_OPTION,
    SNUG_OPTION("separator", STRING, NULL, .help = "between cells; by default the header tells"),
    SNUG_OPTION("decimal", STRING, NULL, .choices = ".|,", .help = "the decimal mark; by default the numbers tell"),
    SNUG_OPTION("names", STRINGS, NULL, .help = "the names of all the columns of a file that has no header"),
    ENCODING_OPTION,
    SKIP_BAD_OPTION,
    {0},
};

static const snug_data slots = {
    .size = sizeof slots, .describe = describe, .bind = bind_fields, .read = read_samples, .locate = locate};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "csv",
    .summary = "rows, or windows of rows, of a table in text",
    .options = options,
    .table = &slots,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
