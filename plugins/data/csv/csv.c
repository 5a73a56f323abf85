/* Samples from the rows of a CSV file, or from windows of rows. A file is parsed once; a pipe is a stream. */
#include "preparing.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"
#include "hints.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_WINDOW = 1000000 };

static double *row_at(const csv *self, int64_t row)
{
    return self->rows + row * (self->sheet.width + 1);
}

/* Saved names stand in for patterns, so that a file with other columns, or another order, reads alike. */
static snug_status take_saved_columns(csv *self, const json_t *names, bool binds, table_field *field)
{
    field->saved_count = (int32_t)json_array_size(names);
    if (binds && !field->saved_count && !field->is_label)
        return refuse_preparation(self->memory.host);
    const char **saved = ledger_allocate(&self->memory, field->saved_count * (int64_t)sizeof *saved);
    if (!(field->saved = saved))
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < field->saved_count; i++)
        if (!(saved[i] = json_string_value(json_array_get(names, (size_t)i))))
            return refuse_preparation(self->memory.host);
    for (int32_t i = 0; i < field->wanted_count && binds && field->saved_count; i++) {
        if (is_pattern(field, field->wanted[i]) || is_exclusion(field, field->wanted[i])) {
            field->wanted = saved;
            field->wanted_count = field->saved_count;
        }
    }
    return SNUG_OK;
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
        if (!is_label)
            self->inputs[sheet->field_count] = *model_input(context, named[i].name);
        table_field *field = &sheet->fields[sheet->field_count++];
        *field = (table_field){named[i].name, named[i].data, .wanted_count = named[i].count, .is_label = is_label};
        TRY(take_saved_columns(self, saved_part(saved, field->name, "columns"), preparation_binds(saved), field));
    }
    const json_t *lookalikes = preparation_binds(saved) ? json_object_get(saved, "lookalikes") : NULL;
    for (size_t i = 0; i < json_array_size(lookalikes); i++)
        if (json_is_string(json_array_get(lookalikes, i)))
            TRY(index_claim(&sheet->index, json_string_value(json_array_get(lookalikes, i))));
    return sheet->field_count ? SNUG_OK : REFUSE(host, "\"columns\" names no input of the model");
}

static snug_status find_label_among_inputs(csv *self, const table_field *label, bool *out_found)
{
    const table *sheet = &self->sheet;
    bool *is_label = ledger_allocate(&self->memory, sheet->header_count);
    if (!is_label)
        return SNUG_OUT_OF_MEMORY;
    for (int32_t value = label->first; value < label->first + label->count; value++)
        is_label[table_column(sheet, value)] = true;
    for (int32_t value = 0; value < sheet->width; value++)
        *out_found |=
            (value < label->first || value >= label->first + label->count) && is_label[table_column(sheet, value)];
    ledger_release(&self->memory, is_label, sheet->header_count);
    return SNUG_OK;
}

/* Leaves `*value` as it is if neither the option nor a preparation that binds gives it. */
static snug_status choose_rows(snug_host *host, const json_t *saved, const char *name, int64_t *value)
{
    const snug_attr *option = snug_attr_get(host->options, name);
    const json_t *trained = preparation_binds(saved) ? json_object_get(saved, name) : NULL;
    if (trained && (json_integer_value(trained) < 0 || json_integer_value(trained) > MAX_WINDOW))
        return refuse_preparation(host);
    if (trained && option->type && option->integer != json_integer_value(trained))
        return REFUSE(host, "\"%s\" is %" PRId64 ", but the model was trained with %lld; leave it out", name,
                      option->integer, json_integer_value(trained));
    *value = trained ? json_integer_value(trained) : option->type ? option->integer : *value;
    return SNUG_OK;
}

static snug_status choose_window(csv *self, const json_t *saved)
{
    snug_host *host = self->memory.host;
    const table *sheet = &self->sheet;
    const table_field *label = target_field(sheet);
    bool forecasts = false;
    TRY(choose_rows(host, saved, "window", &self->window));
    self->has_windows = self->window > 0;
    if (label && self->has_windows)
        TRY(find_label_among_inputs(self, label, &forecasts));
    self->horizon = forecasts;
    TRY(choose_rows(host, saved, "horizon", &self->horizon));
    self->window = snug_max(self->window, 1);
    self->span = self->window + (label ? self->horizon : 0);
    self->row_bytes = (sheet->width + 1) * (int64_t)sizeof(double);
    self->rows = ledger_allocate(&self->memory, self->span * self->row_bytes);
    self->seen = ledger_allocate(&self->memory, sheet->width * (int64_t)sizeof *self->seen);
    self->mean = ledger_allocate(&self->memory, self->row_bytes);
    self->std = ledger_allocate(&self->memory, self->row_bytes);
    return self->rows && self->seen && self->mean && self->std ? SNUG_OK : SNUG_OUT_OF_MEMORY;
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

static void note_row(csv *self, const double *row)
{
    for (int32_t i = 0; i < self->sheet.width; i++) {
        const reading *column = &self->sheet.readings[i];
        const double value = row[i + 1];
        if (isnan(value))
            continue;
        moments_add(&self->seen[i], value);
        if (self->recurrences && column->is_matched)
            recurrence_add(&self->recurrences[i], value);
        if (column->trains && reading_category(column, value) >= 0)
            column->trains[reading_category(column, value)] = true;
    }
}

static snug_status parse_rows(csv *self, int64_t limit)
{
    snug_host *host = self->memory.host;
    int64_t count = 0;
    TRY(table_rewind(&self->sheet));
    for (bool found; count < limit;) {
        TRY(next_row(self, self->rows, &found));
        if (!found)
            break;
        count++;
        note_row(self, self->rows);
        if (table_is_pipe(&self->sheet))
            continue;
        const int64_t first = count - self->span;
        TRY(spool_append(host, &self->parsed, self->rows, self->row_bytes));
        if (self->run >= self->span)
            TRY(spool_append(host, &self->firsts, &first, sizeof first));
    }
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
    out_info->overlap = self->span - 1;
    return SNUG_OK;
}

static snug_status start_stream(csv *self, bool needs_rows, snug_data_info *out_info)
{
    table *sheet = &self->sheet;
    for (int32_t i = 0; i < sheet->width; i++) {
        const reading *column = &sheet->readings[i];
        needs_rows |= column->is_open && (column->has_flag || column->kind == COLUMN_DATE);
        needs_rows |= column->is_matched && is_named_like_identifier(sheet->header[table_column(sheet, i)]);
    }
    if (needs_rows || (sheet->has_words && !sheet->classes.origin))
        TRY(parse_rows(self, PIPE_SURVEY_ROWS));
    sheet->bad = faults_start(self->memory.host, sheet->bad.path);
    self->run = 0;
    out_info->samples = SNUG_STREAM;
    TRY(table_rewind(sheet));
    return records_settle(&sheet->records);
}

static snug_status take_rows(csv *self, bool is_prepared, snug_data_info *out_info)
{
    const int64_t bytes = self->sheet.width * (int64_t)sizeof *self->recurrences;
    const bool needs_scales = !is_prepared && snug_attr_int(self->memory.host->options, "standardize");
    if (!is_prepared && !(self->recurrences = ledger_allocate(&self->memory, bytes)))
        return SNUG_OUT_OF_MEMORY;
    TRY(table_is_pipe(&self->sheet) ? start_stream(self, needs_scales, out_info) : load_file(self, out_info));
    if (is_prepared)
        return SNUG_OK;
    TRY(check_plain_numbers(self));
    ledger_release(&self->memory, self->recurrences, bytes);
    self->recurrences = NULL;
    return SNUG_OK;
}

/* A window is [rows, columns], unless the model's input only fits [columns, rows], as a convolution's does. */
static snug_status offer_field(csv *self, int32_t role)
{
    const table_field *field = &self->sheet.fields[role];
    const snug_model_input *input = &self->inputs[role];
    snug_type type = {SNUG_F32, 2, {1, field->features}};
    if (field->is_label && field->features == 1) {
        type = (snug_type){self->sheet.has_words ? SNUG_I64 : SNUG_F32, 1, {1}};
    } else if (!field->is_label && self->has_windows) {
        self->transposed[role] = input->type.rank == 3 && fixed_length(input, 1) == field->features &&
                                 fixed_length(input, 2) != field->features;
        type = self->transposed[role] ? (snug_type){SNUG_F32, 3, {1, field->features, self->window}}
                                      : (snug_type){SNUG_F32, 3, {1, self->window, field->features}};
    }
    return fields_offer(&self->memory, &self->fields, field->name, role, type);
}

static snug_status load(csv *self, const snug_data_context *context, const json_t *saved, snug_data_info *out_info)
{
    snug_host *host = self->memory.host;
    table *sheet = &self->sheet;
    const char *path = snug_attr_string(host->options, "path");
    sheet->memory = sheet->index.memory = &self->memory;
    sheet->bad = faults_start(host, path);
    if (!(sheet->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)))
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    TRY(classes_start(&self->memory, saved, &sheet->classes));
    TRY(choose_fields(self, context, saved));
    TRY(records_open(&self->memory, path, true, &sheet->records));
    TRY(table_find_header(sheet));
    TRY(table_choose_columns(sheet));
    TRY(choose_window(self, saved));
    TRY(start_readings(self, context, saved));
    TRY(table_survey(sheet));
    TRY(count_features(self));
    if (!target_field(sheet) && !table_is_pipe(sheet)) { /* every row gets its prediction */
        sheet->fills_bad_cells = sheet->bad.skip;
        sheet->bad.skip = false;
        sheet->bad.cannot_skip = true;
    }
    TRY(take_rows(self, preparation_binds(saved), out_info));
    TRY(classes_finish(&sheet->classes, path, out_info));
    for (int32_t role = 0; role < sheet->field_count; role++) {
        TRY(choose_scales(self, context, saved, &sheet->fields[role]));
        TRY(offer_field(self, role));
    }
    TRY(derive_scales(self));
    report_readings(self);
    TRY(find_target_scales(self, saved));
    TRY(name_labels(self, context, saved, out_info));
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
    if (status || !(context->flags & SNUG_DATA_MAY_CACHE))
        return status;
    TRY(file_fill_cache(host, &self->parsed.file, 0, self->parsed.file.bytes));
    return file_fill_cache(host, &self->firsts.file, 0, self->firsts.file.bytes);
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

static double feature_of(const csv *self, int32_t value, int32_t feature, double read)
{
    const table *sheet = &self->sheet;
    const reading *column = &sheet->readings[value];
    if (column->kind == COLUMN_CATEGORY)
        return feature == read;
    if (feature > 0)
        return isnan(read) != 0;
    read = isnan(read) ? column->fill : value == sheet->label_value ? classes_label(&sheet->classes, read) : read;
    return (read - self->mean[value]) / self->std[value];
}

static snug_status write_field(const csv *self, int32_t role, const snug_array *array, int64_t sample)
{
    const table *sheet = &self->sheet;
    const table_field *field = &sheet->fields[role];
    const int64_t rows = field->is_label ? 1 : self->window, step = self->transposed[role] ? rows : 1;
    for (int64_t r = 0; r < rows; r++) {
        const double *row = row_at(self, field->is_label ? self->span - 1 : r);
        int64_t place = sample * rows * field->features + (self->transposed[role] ? r : r * field->features);
        for (int32_t value = field->first; value < field->first + field->count; value++) {
            const reading *column = &sheet->readings[value];
            const double read =
                column->kind == COLUMN_CATEGORY ? reading_category(column, row[value + 1]) : row[value + 1];
            for (int32_t k = 0, features = reading_features(column); k < features; k++, place += step) {
                const double feature = feature_of(self, value, k, read);
                if (array->type.dtype == SNUG_F32 && fabs(feature) <= FLT_MAX)
                    ((float *)array->data)[place] = (float)feature;
                else
                    TRY(store_or_refuse(self->memory.host, array, place, feature, sheet->bad.path, (int64_t)row[0]));
            }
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

static snug_status find_first_row(const csv *self, int64_t index, int64_t *out_row)
{
    const int64_t size = sizeof *out_row, rows = self->parsed.file.bytes / self->row_bytes;
    const bool every_row_starts_one = self->firsts.file.bytes / size == rows - self->span + 1;
    *out_row = index;
    return every_row_starts_one ? SNUG_OK
                                : file_read(self->memory.host, &self->firsts.file, index * size, out_row, size);
}

static snug_status read_rows(const csv *self, int64_t index, int64_t skip, void *out, int64_t bytes)
{
    int64_t first;
    TRY(find_first_row(self, index, &first));
    return file_read(self->memory.host, &self->parsed.file, (first + skip) * self->row_bytes, out, bytes);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    csv *self = host->self;
    for (int64_t i = 0; self->parsed.file.cache.bytes && i < read->count; i++) /* right unless rows were skipped */
        file_prefetch(&self->parsed.file, read->indexes[i] * self->row_bytes, self->row_bytes);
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

static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    const csv *self = host->self;
    const table *sheet = &self->sheet;
    TRY(read_rows(self, index, 0, self->rows, self->span * self->row_bytes));
    /* A sum, so that the order of the fields does not matter. */
    *out_key = 0;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        uint64_t key = 0;
        for (int64_t row = 0; row < self->window && !field->is_label; row++)
            key = hash_block(key, row_at(self, row) + 1 + field->first, field->count * (int64_t)sizeof(double));
        *out_key += key;
    }
    if (sheet->label_value >= 0)
        *out_target = classes_label(&sheet->classes, row_at(self, self->span - 1)[1 + sheet->label_value]);
    return SNUG_OK;
}

/* A row counts once, however many windows it lies in. */
static snug_status fit(snug_host *host, snug_index_list *training, snug_data_info *info)
{
    csv *self = host->self;
    if (!self->derives)
        return SNUG_OK;
    int64_t rows = 0;
    TRY(start_fitting(self));
    for (int64_t index, first, next_row = 0;;) {
        TRY(training->next(training, &index));
        if (index < 0)
            break;
        TRY(find_first_row(self, index, &first));
        for (next_row = snug_max(next_row, first); next_row < first + self->span; next_row++, rows++) {
            TRY(file_read(host, &self->parsed.file, next_row * self->row_bytes, self->rows, self->row_bytes));
            note_row(self, self->rows);
        }
    }
    TRY(derive_scales(self));
    TRY(drop_untrained_features(self, rows));
    self->fields.count = 0;
    for (int32_t role = 0; role < self->sheet.field_count; role++)
        TRY(offer_field(self, role));
    TRY(preparation_save(&self->memory, "csv", preparation_json(self), info));
    info->held_bytes = self->memory.peak;
    return SNUG_OK;
}

static snug_status unscale(snug_host *host, const snug_array *predictions)
{
    const csv *self = host->self;
    float *values = predictions->data;
    for (int64_t i = 0; self->target_count && i < snug_type_elements(&predictions->type); i++)
        values[i] =
            (float)(values[i] * self->target_std[i % self->target_count] + self->target_mean[i % self->target_count]);
    return SNUG_OK;
}

static void drop_cache(snug_host *host)
{
    csv *self = host->self;
    if (!self)
        return;
    file_drop_cache(host, &self->parsed.file);
    file_drop_cache(host, &self->firsts.file);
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
    SNUG_OPTION("window", INT, NULL, .min = 1, .max = MAX_WINDOW, .help = "rows in each sample of a time series"),
    SNUG_OPTION("horizon", INT, NULL, .min = 0, .max = MAX_WINDOW,
                .help = "rows from a window's end to its target; 1 if the target is also an input, and else 0"),
    SNUG_OPTION("standardize", BOOL, "false",
                .help = "give each input column, and a regression's target, mean 0 and standard deviation 1"),
    SNUG_OPTION("categories", STRINGS, NULL,
                .help = "columns that are categories although they look like numbers, such as codes"),
    CLASSES_OPTION,
    SNUG_OPTION("separator", STRING, NULL, .flags = SNUG_OPTION_PER_FILE,
                .help = "between cells; by default the header tells"),
    SNUG_OPTION("decimal", STRING, NULL, .flags = SNUG_OPTION_PER_FILE, .choices = ".|,",
                .help = "the decimal mark; by default the numbers tell"),
    SNUG_OPTION("date_order", STRING, NULL, .flags = SNUG_OPTION_PER_FILE, .choices = "dmy|mdy",
                .help = "whether 01/02/2024 has the day or the month first; by default other dates tell"),
    SNUG_OPTION("names", STRINGS, NULL, .flags = SNUG_OPTION_PER_FILE,
                .help = "the names of all the columns of a file that has no header"),
    ENCODING_OPTION,
    SKIP_BAD_OPTION,
    {0},
};

static const snug_data slots = {.size = sizeof slots,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .locate = locate,
                                .identify = identify,
                                .unscale = unscale,
                                .fit = fit,
                                .drop_cache = drop_cache};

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
