/* From each field's names, patterns and exclusions to its columns. */
#include "table.h"

#include "data/shared/check.h"

/* For each cell of the header. */
typedef struct cell_notes {
    const char **named;        /* the name that asks for it outright, in any field */
    const char **target_match; /* the target's pattern that takes it */
    bool *barred;              /* the current field excludes it, or has it already */
    bool *matches;
} cell_notes;

static snug_status find_one(const table *sheet, const char *name, int32_t *out_cell)
{
    const cell_match found = index_find(&sheet->index, name);
    *out_cell = found.cell;
    if (found.twin < 0)
        return SNUG_OK;
    return REFUSE(sheet->bad.host, "%s has \"%s\" as both column %d and column %d; rename one", sheet->bad.path, name,
                  found.cell + 1, found.twin + 1);
}

static snug_status note_names(const table *sheet, const table_field *field, const cell_notes *notes)
{
    for (int32_t i = 0, cell; i < field->wanted_count; i++) {
        const char *name = field->wanted[i];
        TRY(find_one(sheet, name, &cell));
        if (cell >= 0 && notes->named[cell] && strcmp(notes->named[cell], name) != 0)
            return REFUSE(sheet->bad.host,
                          "%s has only \"%s\" for both \"%s\" and \"%s\"; spell them as its header does",
                          sheet->bad.path, sheet->header[cell], notes->named[cell], name);
        if (cell >= 0)
            notes->named[cell] = name;
    }
    return SNUG_OK;
}

static snug_status note_exclusions(const table *sheet, const table_field *field, const cell_notes *notes)
{
    memset(notes->barred, 0, (size_t)sheet->header_count * sizeof *notes->barred);
    for (int32_t i = 0; i < field->wanted_count; i++) {
        const char *name = field->wanted[i];
        if (!is_exclusion(field, name) || index_find(&sheet->index, name).cell >= 0)
            continue;
        const cell_match found = index_find(&sheet->index, name + 1);
        if (found.cell >= 0)
            notes->barred[found.cell] = notes->barred[found.twin >= 0 ? found.twin : found.cell] = true;
        else if (!index_match(&sheet->index, name + 1, notes->barred))
            return REFUSE(sheet->bad.host, "\"columns\" excludes \"%s\", but %s has no such column", name + 1,
                          sheet->bad.path);
    }
    return SNUG_OK;
}

static snug_status add_column(table *sheet, int32_t cell)
{
    if (sheet->width++ == MAX_COLUMNS)
        return REFUSE(sheet->bad.host, "\"columns\" asks for more than the limit of %d", MAX_COLUMNS);
    return buffer_append(sheet->memory, &sheet->columns, &cell, sizeof cell);
}

/* A pattern leaves the columns that any field names. An input's also leaves the target's, unless both have the same
 * pattern, as a forecast or an autoencoder does. */
static snug_status add_matches(table *sheet, const table_field *field, const char *pattern, const cell_notes *notes)
{
    memset(notes->matches, 0, (size_t)sheet->header_count * sizeof *notes->matches);
    index_match(&sheet->index, pattern, notes->matches);
    for (int32_t cell = 0; cell < sheet->header_count; cell++) {
        const char *target = notes->target_match[cell];
        if (!notes->matches[cell] || notes->barred[cell] || notes->named[cell] ||
            (target && strcmp(target, pattern) != 0 && strcmp(target, "*") != 0))
            continue;
        TRY(find_one(sheet, sheet->header[cell], &(int32_t){0}));
        TRY(add_column(sheet, cell));
        notes->barred[cell] = true;
        if (field->is_label)
            notes->target_match[cell] = pattern;
    }
    return SNUG_OK;
}

/* The model knows its columns by their places, so the same ones in another order are put back. */
static void follow_saved_order(table *sheet, table_field *field, bool *has)
{
    int32_t *columns = (int32_t *)sheet->columns.data + field->first;
    memset(has, 0, (size_t)sheet->header_count * sizeof *has);
    for (int32_t i = 0; i < field->count; i++)
        has[columns[i]] = true;
    field->is_as_saved = field->saved_count == field->count;
    for (int32_t i = 0; i < field->count && field->is_as_saved; i++) {
        const int32_t cell = index_find(&sheet->index, field->saved[i]).cell;
        field->is_as_saved = cell >= 0 && has[cell];
    }
    for (int32_t i = 0; i < field->count && field->is_as_saved; i++)
        columns[i] = index_find(&sheet->index, field->saved[i]).cell;
}

static snug_status resolve(table *sheet, table_field *field, const cell_notes *notes)
{
    field->first = sheet->width;
    TRY(note_exclusions(sheet, field, notes));
    for (int32_t i = 0; i < field->wanted_count; i++) {
        const char *name = field->wanted[i];
        const int32_t cell = index_find(&sheet->index, name).cell;
        if (cell >= 0)
            TRY(add_column(sheet, cell));
        else if (!is_exclusion(field, name))
            TRY(add_matches(sheet, field, name, notes));
    }
    field->count = sheet->width - field->first;
    if (field->count == 0)
        return REFUSE(sheet->bad.host, "\"columns\" gives \"%s\" no column of %s", field->name, sheet->bad.path);
    if (field->is_label && field->count == 1)
        sheet->label_value = field->first;
    follow_saved_order(sheet, field, notes->matches);
    return SNUG_OK;
}

snug_status table_choose_columns(table *sheet)
{
    const int64_t cells = sheet->header_count, bytes = 2 * cells * (int64_t)(sizeof(char *) + sizeof(bool));
    const char **block = ledger_allocate(sheet->memory, bytes);
    if (!block)
        return SNUG_OUT_OF_MEMORY;
    const cell_notes notes = {block, block + cells, (bool *)(block + 2 * cells), (bool *)(block + 2 * cells) + cells};
    table_field *const end = sheet->fields + sheet->field_count;
    sheet->label_value = -1;
    for (const table_field *field = sheet->fields; field < end; field++)
        TRY(note_names(sheet, field, &notes));
    for (int of_target = 1; of_target >= 0; of_target--)
        for (table_field *field = sheet->fields; field < end; field++)
            if (field->is_label == of_target)
                TRY(resolve(sheet, field, &notes));
    ledger_release(sheet->memory, block, bytes);
    index_free(&sheet->index);
    return SNUG_OK;
}

snug_status table_list_lookalikes(const table *sheet, json_t *out_names)
{
    header_index all = {.memory = sheet->memory};
    TRY(index_set_cells(&all, sheet->header, sheet->header_count));
    int failed = 0;
    for (int32_t i = 0; i < sheet->header_count; i++)
        if (index_find_alike(&all, sheet->header[i]).twin >= 0)
            failed |= json_array_append_new(out_names, json_string(sheet->header[i]));
    index_free(&all);
    return failed ? sheet->bad.host->fail(sheet->bad.host, SNUG_OUT_OF_MEMORY, "out of memory") : SNUG_OK;
}
