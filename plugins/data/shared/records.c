#include "data/shared/records.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>

typedef enum cell_state { BEFORE_CELL, IN_PLAIN_CELL, IN_QUOTES, AFTER_QUOTE } cell_state;

snug_status records_open(ledger *memory, const char *path, bool allow_pipe, record_reader *out_reader)
{
    *out_reader = (record_reader){.separator = ','};
    const char *encoding = snug_attr_string(memory->host->options, "encoding");
    TRY(lines_open(memory, path, encoding, allow_pipe, MAX_RECORD_BYTES, &out_reader->lines));
    if (out_reader->lines.file.is_pipe)
        out_reader->lines.limit = MAX_PIPE_RECORD_BYTES;
    return SNUG_OK;
}

/* Splits and unquotes the text from `first` on, in place. */
static cell_state split(record_reader *reader, int64_t first, cell_state state)
{
    char *text = reader->text.data;
    int64_t length = first;
    for (int64_t i = first; i < reader->text.bytes; i++) {
        const char letter = text[i];
        const bool blank = letter == ' ' || letter == '\t';
        if (state == IN_QUOTES) {
            if (letter == '"')
                state = AFTER_QUOTE;
            else
                text[length++] = letter;
        } else if (reader->separator == ' ' ? blank && state != BEFORE_CELL : letter == reader->separator) {
            text[length++] = '\0';
            state = BEFORE_CELL;
        } else if (letter == '"' && state != IN_PLAIN_CELL) {
            if (state == AFTER_QUOTE)
                text[length++] = '"';
            while (state == BEFORE_CELL && length > first && text[length - 1])
                length--; /* spaces before a quote */
            state = IN_QUOTES;
        } else if (!blank || state != BEFORE_CELL) {
            text[length++] = letter;
            state = IN_PLAIN_CELL;
        } else if (reader->keeps_spaces) {
            text[length++] = letter;
        }
    }
    reader->text.bytes = length;
    return state;
}

static bool is_visible_ascii(char letter)
{
    return (uint8_t)letter > ' ' && (uint8_t)letter < 0x80;
}

/* Each cell but the last ends with `mark`. */
static snug_status index_cells(record_reader *reader, char mark)
{
    char *text = reader->text.data, *const last = text + reader->text.bytes;
    *last = '\0';
    for (char *cell = text, *end; cell <= last; cell = end + 1) {
        *(end = strchrnul(cell, mark)) = '\0';
        const bool is_trim = is_visible_ascii(*cell) && is_visible_ascii(end[-1]);
        cell = is_trim || reader->keeps_spaces ? cell : trim_spaces(cell);
        const int64_t bytes = reader->starts.bytes + (int64_t)sizeof(int32_t);
        if (bytes > reader->starts.capacity)
            TRY(buffer_reserve(reader->lines.memory, &reader->starts, bytes));
        reader->starts.bytes = bytes;
        ((int32_t *)reader->starts.data)[reader->count++] = (int32_t)(cell - text);
        if (is_trim || cell[strspn(cell, " \t")])
            reader->filled = reader->count;
    }
    return SNUG_OK;
}

static snug_status read_record(record_reader *reader, faults *bad)
{
    reader->count = reader->filled = 0;
    reader->text.bytes = reader->starts.bytes = 0;
    bad->line = reader->lines.number;
    cell_state state = BEFORE_CELL;
    for (int64_t bytes = 0;; bytes++) {
        text_line line;
        TRY(lines_next(&reader->lines, &line));
        if (!line.text && state != IN_QUOTES)
            return SNUG_OK;
        bytes += line.length;
        if (!line.text || line.continues || bytes > reader->lines.limit) {
            TRY(lines_drop_rest(&reader->lines, &line));
            if (state == IN_QUOTES)
                return UNCLOSED_QUOTE;
            return fault(bad, "the row is longer than the limit of %" PRId64 " bytes", reader->lines.limit);
        }
        const int64_t first = reader->text.bytes;
        TRY(buffer_reserve(reader->lines.memory, &reader->text, bytes + 2));
        TRY(line_check(&line, bad));
        TRY(buffer_append(reader->lines.memory, &reader->text, line.text, line.length));
        if (first == 0 && reader->separator != ' ' && !memchr(line.text, '"', (size_t)line.length))
            return index_cells(reader, reader->separator);
        if ((state = split(reader, first, state)) != IN_QUOTES)
            return index_cells(reader, '\0');
        TRY(buffer_append(reader->lines.memory, &reader->text, "\n", 1));
    }
}

snug_status records_next(record_reader *reader, faults *bad)
{
    do
        TRY(read_record(reader, bad));
    while (reader->count && !reader->filled);
    return SNUG_OK;
}

snug_status refuse_unclosed_quote(const faults *bad)
{
    return REFUSE(bad->host, "%s line %" PRId64 ": a quote opens here and is not closed", bad->path, bad->line);
}

snug_status records_settle(record_reader *reader)
{
    const int64_t limit = reader->lines.limit;
    TRY(buffer_reserve(reader->lines.memory, &reader->text, limit + 2));
    TRY(buffer_reserve(reader->lines.memory, &reader->starts, (limit + 1) * (int64_t)sizeof(int32_t)));
    return lines_settle(&reader->lines);
}

void records_close(record_reader *reader)
{
    if (reader->lines.memory) {
        buffer_free(reader->lines.memory, &reader->text);
        buffer_free(reader->lines.memory, &reader->starts);
    }
    lines_close(&reader->lines);
}
