#include "preparing.h"

#include "common/text.h"
#include "data/shared/check.h"
#include "data/shared/unicode.h"
#include "hints.h"

#include <inttypes.h>
#include <math.h>
#include <snug/loss.h>
#include <stdio.h>

enum { MAX_FEATURES = 1000000, NAMED_COLUMNS = 10 };
static const double DENSE_SHARE = 0.5; /* of a count's numbers that are left, where rows were removed */

static bool is_listed(snug_host *host, const char *column, bool *used)
{
    const snug_attr *listed = snug_attr_get(host->options, "categories");
    char rooms[2][MAX_NAME_BYTES];
    bool found = false;
    for (int32_t i = 0; i < listed->count; i++)
        if (strcmp(loose_spelling(((const char *const *)listed->data)[i], rooms[0]),
                   loose_spelling(column, rooms[1])) == 0)
            used[i] = found = true;
    return found;
}

static bool is_named(const table_field *field, const char *column)
{
    char rooms[2][MAX_NAME_BYTES];
    const char *loose = loose_spelling(column, rooms[0]);
    bool has_pattern = false;
    for (int32_t i = 0; i < field->wanted_count; i++)
        has_pattern |= is_pattern(field, field->wanted[i]) && !is_exclusion(field, field->wanted[i]);
    for (int32_t i = 0; i < field->wanted_count && has_pattern; i++)
        if (strcmp(loose_spelling(field->wanted[i], rooms[1]), loose) == 0)
            return true;
    return !has_pattern;
}

/* Whether the model takes just as many features as there are columns. */
static bool fits_exactly(const csv *self, const snug_model_input *input, int32_t columns)
{
    if (input->type.rank == 2)
        return fixed_length(input, 1) == columns * self->window;
    const bool is_window_first = fixed_length(input, 2) != 0 && fixed_length(input, 2) != self->window;
    return fixed_length(input, 2) == columns || (!is_window_first && fixed_length(input, 1) == columns);
}

/* Only a floating-point input can be more than numbers. Columns that the weights know are read as they were. */
snug_status start_readings(csv *self, const snug_data_context *context, const json_t *saved)
{
    snug_host *host = self->memory.host;
    table *sheet = &self->sheet;
    const snug_attr *listed = snug_attr_get(host->options, "categories");
    bool *used = ledger_allocate(&self->memory, listed->count);
    if (!used || !(sheet->readings = ledger_allocate(&self->memory, sheet->width * (int64_t)sizeof(reading))))
        return SNUG_OUT_OF_MEMORY;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        const snug_model_input *input = field->is_label ? NULL : model_input(context, field->name);
        const json_t *known = saved_part(saved, field->name, "readings");
        const bool is_open = input && snug_dtype_is_float(input->type.dtype) && !preparation_binds(saved);
        for (int32_t i = 0; i < field->count; i++) {
            reading *column = &sheet->readings[field->first + i];
            const bool is_category =
                is_open && is_listed(host, sheet->header[table_column(sheet, field->first + i)], used);
            *column = (reading){.is_open = is_open,
                                .is_listed = is_category,
                                .is_matched =
                                    is_open && !is_named(field, sheet->header[table_column(sheet, field->first + i)]),
                                .fill = NAN,
                                .is_narrow = is_open && fits_exactly(self, input, field->count)};
            if (known && (preparation_binds(saved) || field->is_as_saved) &&
                (!is_category || json_is_true(json_object_get(json_array_get(known, (size_t)i), "listed"))))
                TRY(reading_from_json(&self->memory, json_array_get(known, (size_t)i), column));
        }
    }
    for (int32_t i = 0; i < listed->count && !preparation_binds(saved); i++)
        if (!used[i])
            return REFUSE(host, "\"categories\" lists \"%s\", which is not a column of a floating-point input",
                          ((const char *const *)listed->data)[i]);
    return SNUG_OK;
}

snug_status count_features(csv *self)
{
    table *sheet = &self->sheet;
    for (table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        field->features = 0;
        for (int32_t value = field->first; value < field->first + field->count; value++) {
            const reading *column = &sheet->readings[value];
            if (column->is_narrow && column->kind == COLUMN_CATEGORY)
                return REFUSE(self->memory.host,
                              "column \"%s\" of %s has %d categories, but the model takes one number for each column; "
                              "leave its width to the data",
                              sheet->header[table_column(sheet, value)], sheet->bad.path, column->categories->count);
            if ((field->features += reading_features(column)) > MAX_FEATURES)
                return REFUSE(self->memory.host, "\"%s\" has more than the limit of %d features", field->name,
                              MAX_FEATURES);
        }
    }
    return SNUG_OK;
}

void report_readings(const csv *self)
{
    snug_host *host = self->memory.host;
    const table *sheet = &self->sheet;
    char plain[300] = "";
    int32_t plain_count = 0;
    for (int32_t value = 0; value < sheet->width; value++) {
        const reading *column = &sheet->readings[value];
        const char *name = sheet->header[table_column(sheet, value)];
        if (column->unknown && !column->is_open && !table_is_pipe(sheet))
            host->log(host, SNUG_LOG_NOTE, "column \"%s\" of %s has %" PRId64 " %s", name, sheet->bad.path,
                      column->unknown,
                      column->kind == COLUMN_CATEGORY ? "values that training did not, which count as no category"
                                                      : "missing values, which get the mean of training");
        if (!column->is_open || reading_report(host, column, name))
            continue;
        if (++plain_count <= NAMED_COLUMNS)
            snprintf(plain + strlen(plain), sizeof plain - strlen(plain), "%s\"%.24s\"", plain_count > 1 ? ", " : "",
                     name);
    }
    make_printable(plain);
    if (plain_count)
        host->log(host, SNUG_LOG_NOTE, "%d column%s read as numbers: %s%s", plain_count,
                  plain_count > 1 ? "s are" : " is", plain, plain_count > NAMED_COLUMNS ? " ..." : "");
}

static bool wants_scales(const csv *self, const snug_data_context *context, const table_field *field)
{
    const snug_model_input *input = model_input(context, field->name);
    const bool is_quantity = field->is_label ? (context->loss_flags & SNUG_LOSS_OF_VALUES) && !self->sheet.has_words
                                             : input && snug_dtype_is_float(input->type.dtype);
    return is_quantity && snug_attr_int(self->memory.host->options, "standardize");
}

static snug_status load_scales(snug_host *host, const json_t *saved, const char *field, int32_t count, double *out_mean,
                               double *out_std)
{
    TRY(preparation_reals(host, saved_part(saved, field, "mean"), out_mean, count));
    return preparation_reals(host, saved_part(saved, field, "std"), out_std, count);
}

/* A new run on the same columns keeps their scales, which the weights have learnt to expect. */
snug_status choose_scales(csv *self, const snug_data_context *context, const json_t *saved, const table_field *field)
{
    snug_host *host = self->memory.host;
    double *mean = self->mean + field->first, *std = self->std + field->first;
    const bool standardize = wants_scales(self, context, field);
    reading *columns = self->sheet.readings + field->first;
    const bool binds = preparation_binds(saved) && field->saved_count;
    bool was_standardized = false;
    if (binds || field->is_as_saved)
        TRY(load_scales(host, saved, field->name, field->count, mean, std));
    for (int32_t i = 0; i < field->count && field->is_as_saved; i++)
        was_standardized |= columns[i].kind == COLUMN_NUMBER && (mean[i] != 0 || std[i] != 1);
    for (int32_t i = 0; i < field->count && !binds; i++) {
        const bool scales = columns[i].kind == COLUMN_DATE || (standardize && columns[i].kind == COLUMN_NUMBER);
        columns[i].derives_fill = columns[i].is_open && columns[i].kind != COLUMN_CATEGORY;
        columns[i].derives_scale = scales && (columns[i].kind == COLUMN_DATE ? columns[i].is_open : !was_standardized);
        self->derives |= columns[i].is_open || columns[i].derives_scale;
        mean[i] = scales ? mean[i] : 0;
        std[i] = scales ? std[i] : 1;
    }
    return SNUG_OK;
}

/* A column that only held-out rows have gets zeros, which say nothing of those. */
snug_status derive_scales(csv *self)
{
    const table *sheet = &self->sheet;
    for (int32_t i = 0; i < sheet->width; i++) {
        reading *column = &sheet->readings[i];
        if (column->derives_fill && (self->seen[i].count || isfinite(column->fill)))
            column->fill = self->seen[i].mean;
        if (!column->derives_scale)
            continue;
        self->mean[i] = self->seen[i].mean;
        self->std[i] = moments_deviation(&self->seen[i]);
        if (!isfinite(self->mean[i]) || !isfinite(self->std[i]))
            return REFUSE(self->memory.host, "column \"%s\" of %s has numbers too large to standardize",
                          sheet->header[table_column(sheet, i)], sheet->bad.path);
    }
    return SNUG_OK;
}

static snug_status check_identifier(const csv *self, int32_t value, const char *name)
{
    snug_host *host = self->memory.host;
    const moments *seen = &self->seen[value];
    const recurrence *numbers = &self->recurrences[value];
    const bool is_named = is_named_like_identifier(name), counts_up = !seen->breaks_count;
    if (seen->count < (is_named ? FEW_ROWS : MANY_ROWS) || (numbers->has_other_numbers && !counts_up))
        return SNUG_OK;
    const double unique = recurrence_unique_share(numbers);
    const bool counts_rows = counts_up && (double)(seen->count - 1) >= DENSE_SHARE * (seen->last - seen->values[0]);
    if (counts_rows || (is_named && unique > MOST_DISTINCT))
        return REFUSE(host,
                      "column \"%s\" of %s %s, so it is an identifier; leave it out, as with \"!%s\", or name it in "
                      "\"columns\" if it is an input",
                      name, self->sheet.bad.path,
                      counts_up ? "counts up from row to row" : "has a new number in nearly every row", name);
    if (is_named ? seen->distinct > 2 : unique == 1)
        host->log(host, SNUG_LOG_WARNING,
                  "column \"%s\" of %s is read as a quantity, but %s, as an identifier %s; if it is one, leave it out, "
                  "as with \"!%s\"%s, and else name it in \"columns\"",
                  name, self->sheet.bad.path, is_named ? "is named" : "has a new whole number in every row",
                  is_named ? "is" : "has", name, is_named ? ", or list it in \"categories\"" : "");
    return SNUG_OK;
}

static bool might_be_dates(const cell_counts *counts, const char *name)
{
    return counts->numbers >= FEW_ROWS &&
           (is_named_like_date(name) ? counts->six_digits : counts->short_packed) == counts->numbers;
}

/* Where rows are sorted by their label, their numbers give it away, and the model would learn nothing else. */
snug_status check_plain_numbers(const csv *self)
{
    snug_host *host = self->memory.host;
    const table *sheet = &self->sheet;
    for (int32_t i = 0; i < sheet->width; i++) {
        const reading *column = &sheet->readings[i];
        const char *name = sheet->header[table_column(sheet, i)];
        if (!column->is_open || column->kind != COLUMN_NUMBER)
            continue;
        if (might_be_dates(&column->counts, name))
            host->log(host, SNUG_LOG_WARNING,
                      "column \"%s\" of %s is read as numbers, but its six digits could spell a date or a month; if "
                      "they do, write it as 2024-01-31 or 2024-01",
                      name, sheet->bad.path);
        TRY(column->is_matched ? check_identifier(self, i, name) : SNUG_OK);
    }
    return SNUG_OK;
}

/* A model whose width is fixed has its features whichever rows are held out. */
static bool may_lose_features(const csv *self, const table_field *field)
{
    return !fits_exactly(self, &self->inputs[field - self->sheet.fields], field->features);
}

snug_status start_fitting(csv *self)
{
    table *sheet = &self->sheet;
    memset(self->seen, 0, (size_t)sheet->width * sizeof *self->seen);
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        reading *columns = sheet->readings + field->first;
        for (int32_t i = 0; i < field->count && may_lose_features(self, field); i++)
            if (columns[i].is_open && columns[i].kind == COLUMN_CATEGORY &&
                !(columns[i].trains = ledger_allocate(&self->memory, columns[i].categories->count)))
                return SNUG_OUT_OF_MEMORY;
    }
    return SNUG_OK;
}

snug_status drop_untrained_features(csv *self, int64_t rows)
{
    snug_host *host = self->memory.host;
    table *sheet = &self->sheet;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        for (int32_t i = field->first; i < field->first + field->count && may_lose_features(self, field); i++) {
            reading *column = &sheet->readings[i];
            const int32_t before = reading_features(column);
            column->has_flag &= !column->is_open || self->seen[i].count < rows;
            TRY(column->trains ? reading_drop_untrained(&self->memory, column) : SNUG_OK);
            if (reading_features(column) < before)
                host->log(host, SNUG_LOG_NOTE, "column \"%s\" gives %d of those features, as no row that trains has %s",
                          sheet->header[table_column(sheet, i)], reading_features(column),
                          column->kind == COLUMN_CATEGORY ? "the other categories" : "a missing value");
        }
    }
    return count_features(self);
}

snug_status find_target_scales(csv *self, const json_t *saved)
{
    const table_field *label = target_field(&self->sheet);
    const char *name = json_string_value(json_object_get(saved, "target"));
    if (label) {
        self->target_count = label->count;
        self->target_mean = self->mean + label->first;
        self->target_std = self->std + label->first;
    } else if (name) {
        self->target_count = (int32_t)json_array_size(saved_part(saved, name, "mean"));
        if (!(self->target_mean = ledger_allocate(&self->memory, self->target_count * (int64_t)sizeof(double[2]))))
            return SNUG_OUT_OF_MEMORY;
        self->target_std = self->target_mean + self->target_count;
        TRY(load_scales(self->memory.host, saved, name, self->target_count, self->target_mean, self->target_std));
    }
    return SNUG_OK;
}

snug_status name_labels(csv *self, const snug_data_context *context, const json_t *saved, snug_data_info *out_info)
{
    const table_field *label = target_field(&self->sheet);
    const json_t *trained =
        label ? NULL : saved_part(saved, json_string_value(json_object_get(saved, "target")), "columns");
    if (!(context->loss_flags & SNUG_LOSS_OF_PROBABILITIES) || self->target_count < 2)
        return SNUG_OK;
    char **names = ledger_allocate(&self->memory, self->target_count * (int64_t)sizeof *names);
    for (int32_t i = 0; names && i < self->target_count; i++) {
        const char *name = label ? self->sheet.header[table_column(&self->sheet, label->first + i)]
                                 : json_string_value(json_array_get(trained, (size_t)i));
        if (!name)
            return refuse_preparation(self->memory.host);
        if (!(names[i] = ledger_allocate(&self->memory, (int64_t)strlen(name) + 1)))
            return SNUG_OUT_OF_MEMORY;
        memcpy(names[i], name, strlen(name) + 1);
    }
    out_info->class_count = self->target_count;
    out_info->class_names = (const char *const *)names;
    return names ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

json_t *preparation_json(const csv *self)
{
    const table *sheet = &self->sheet;
    const table_field *label = target_field(sheet);
    json_t *fields = json_object(), *lookalikes = json_array();
    int failed = table_list_lookalikes(sheet, lookalikes);
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        json_t *names = json_array(), *readings = json_array();
        for (int32_t value = field->first; value < field->first + field->count; value++)
            failed |= json_array_append_new(names, json_string(sheet->header[table_column(sheet, value)])) |
                      json_array_append_new(readings, reading_to_json(&sheet->readings[value]));
        failed |= json_object_set_new(fields, field->name,
                                      json_pack("{so so so so}", "columns", names, "readings", readings, "mean",
                                                json_reals(self->mean + field->first, field->count), "std",
                                                json_reals(self->std + field->first, field->count)));
    }
    if (!failed)
        return json_pack("{so so so ss* sI sI}", "fields", fields, "classes", classes_json(&sheet->classes),
                         "lookalikes", lookalikes, "target", label ? label->name : NULL, "window",
                         (json_int_t)(self->has_windows ? self->window : 0), "horizon", (json_int_t)self->horizon);
    json_decref(lookalikes);
    json_decref(fields);
    return NULL;
}
