#include "table.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_ROWS_ABOVE = 256 };

typedef struct header_search {
    header_index index;
    buffer cells;
    int32_t best_count; /* of the roles that a row names */
    int64_t best_line;
    char best_separator;
    char first_row[200];
} header_search;

/* Returns how many roles the row in hand names, or 0 if none of them holds a text. */
static snug_status match_roles(table *self, header_search *search, int32_t *out_count, const char **out_twin)
{
    record_reader *records = &self->records;
    search->cells.bytes = 0;
    for (int32_t i = 0; i < records->filled; i++)
        TRY(buffer_append(search->index.memory, &search->cells, &(const char *){records_cell(records, i)},
                          sizeof(const char *)));
    TRY(index_set_cells(&search->index, search->cells.data, records->filled));
    *out_count = 0;
    key_set found = 0;
    for (key_role role = 0; role < KEY_COUNT; role++) {
        const cell_match match =
            self->keys->names[role] ? index_find(&search->index, self->keys->names[role]) : (cell_match){-1, -1};
        *out_count += (self->cells[role] = match.cell) >= 0;
        found |= match.cell >= 0 ? KEY_BIT(role) : 0;
        *out_twin = match.twin >= 0 ? self->keys->names[role] : *out_twin;
    }
    if (!(found &
          (KEY_BIT(KEY_TEXT) | KEY_BIT(KEY_PROMPT) | KEY_BIT(KEY_INSTRUCTION) | KEY_BIT(KEY_ANCHOR) | LIST_KEYS)) &&
        !(found & QUESTION_KEYS && (!self->needs_reply || found & (REPLY_KEYS | KEY_BIT(KEY_COMPLETION)))))
        *out_count = 0;
    return SNUG_OK;
}

/* Stops at the first row that names a text, which is then the row in hand. */
static snug_status try_separator(table *self, header_search *search, char separator, faults *quiet, int32_t *out_count,
                                 const char **out_twin)
{
    lines_rewind(&self->records.lines);
    self->records.separator = separator;
    *out_count = 0;
    for (int32_t row = 0; row < MAX_ROWS_ABOVE && *out_count == 0; row++) {
        const snug_status status = records_next(&self->records, quiet);
        if (status == SAMPLE_SKIPPED || status == UNCLOSED_QUOTE || (status == SNUG_OK && self->records.count == 0))
            return SNUG_OK;
        TRY(status);
        size_t used = strlen(search->first_row);
        for (int32_t i = 0; i < self->records.filled && row == 0 && separator == ',' && used < sizeof search->first_row;
             i++)
            used += (size_t)snprintf(search->first_row + used, sizeof search->first_row - used, "%s\"%s\"",
                                     i ? ", " : "", records_cell(&self->records, i));
        *out_twin = NULL;
        TRY(match_roles(self, search, out_count, out_twin));
    }
    return SNUG_OK;
}

static snug_status name_others(table *self, snug_host *host)
{
    bool is_made = (self->others = json_array()) != NULL;
    for (int32_t i = 0; i < self->records.filled && is_made; i++)
        is_made = !json_array_append_new(self->others, json_string(records_cell(&self->records, i)));
    for (key_role role = 0; role < KEY_COUNT && is_made; role++)
        if (self->cells[role] >= 0)
            json_array_set_new(self->others, (size_t)self->cells[role], json_null());
    return check_json(host, is_made);
}

/* The header is the first row that names a text, and the separator is the one that shows the most names in it. */
static snug_status find_header(table *self, header_search *search, const char *path)
{
    snug_host *host = search->index.memory->host;
    faults quiet = {.host = host, .path = path, .skip = true};
    const char *twin = NULL;
    int32_t count;
    for (key_role role = 0; role < KEY_COUNT; role++)
        if (self->keys->names[role])
            TRY(index_claim(&search->index, self->keys->names[role]));
    for (const char *separator = ",;\t|"; *separator; separator++) {
        TRY(try_separator(self, search, *separator, &quiet, &count, &twin));
        if (count && (!search->best_count || quiet.line < search->best_line ||
                      (quiet.line == search->best_line && count > search->best_count))) {
            search->best_count = count;
            search->best_line = quiet.line;
            search->best_separator = *separator;
        }
    }
    make_printable(search->first_row);
    if (!search->best_count && quiet.skipped)
        return REFUSE(host, "%s", quiet.first);
    if (!search->best_count)
        return REFUSE(host,
                      "%s has no header with a column \"text\", \"prompt\", \"instruction\" or \"messages\"; its first "
                      "row has %s. Name the columns in \"keys\", such as {\"text\": ..., \"label\": ...} or "
                      "{\"instruction\": ..., \"output\": ...}",
                      path, *search->first_row ? search->first_row : "nothing");
    TRY(try_separator(self, search, search->best_separator, &quiet, &count, &twin));
    if (twin)
        return REFUSE(host, "%s line %" PRId64 " has two columns named \"%s\"; rename one", path, quiet.line, twin);
    self->width = self->records.count;
    if (self->width == 1)
        self->records.separator = '\n';
    self->records.keeps_spaces = true;
    return name_others(self, host);
}

snug_status table_open(ledger *memory, const char *path, const key_names *keys, bool needs_reply, table *out_table)
{
    header_search search = {.index.memory = memory};
    *out_table = (table){.keys = keys, .needs_reply = needs_reply};
    TRY(records_open(memory, path, false, &out_table->records));
    const snug_status status = find_header(out_table, &search, path);
    index_free(&search.index);
    buffer_free(memory, &search.cells);
    return status;
}

/* A label that is written as a fraction is a number, as it would be in JSON. */
static json_t *cell_value(key_role role, const char *cell)
{
    json_t *number = role == KEY_LABEL && strpbrk(cell, ".-eE") ? json_loads(cell, JSON_DECODE_ANY, NULL) : NULL;
    if (json_is_number(number))
        return number;
    json_decref(number);
    const bool is_optional = role == KEY_TEXT_PAIR || role == KEY_TOOLS || role == KEY_SYSTEM || role == KEY_HISTORY;
    return is_optional && !*cell ? json_null() : json_string(cell);
}

snug_status table_next(table *self, faults *bad, json_t **out_row)
{
    const record_reader *records = &self->records;
    const snug_status status = records_next(&self->records, bad);
    *out_row = NULL;
    TRY(status == UNCLOSED_QUOTE ? refuse_unclosed_quote(bad) : status);
    if (records->count == 0)
        return SNUG_OK;
    if (records->filled > self->width || records->count < self->width)
        return fault(
            bad,
            "it has %d cells, and the header has %d; put quotes around a text that holds the separator or a line break",
            records->count, self->width);
    bool is_made = (*out_row = json_object()) != NULL;
    for (size_t i = 0; i < json_array_size(self->others) && is_made; i++) {
        const span name = span_of_json(json_array_get(self->others, i));
        if (name.length)
            is_made = !json_object_set_new(*out_row, name.text, json_string(records_cell(records, (int32_t)i)));
    }
    for (key_role role = 0; role < KEY_COUNT && is_made; role++)
        if (self->cells[role] >= 0)
            is_made = json_object_set_new(*out_row, self->keys->names[role],
                                          cell_value(role, records_cell(records, self->cells[role]))) == 0;
    return check_json(bad->host, is_made);
}

void table_close(table *self)
{
    records_close(&self->records);
    json_decref(self->others);
}
