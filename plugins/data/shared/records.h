/* The rows of a table in text: RFC 4180 with any separator. Cells are trimmed, and empty rows are passed over. */
#ifndef DATA_RECORDS_H
#define DATA_RECORDS_H

#include "data/shared/faults.h"
#include "data/shared/lines.h"

#define MAX_RECORD_BYTES (4 << 20)
#define MAX_PIPE_RECORD_BYTES (64 << 10)

/* Not yet reported, since it may only mean that the separator is wrong. Never skipped: it has swallowed good rows. */
enum { UNCLOSED_QUOTE = SAMPLE_SKIPPED - 1 };

typedef struct record_reader {
    line_reader lines;
    char separator;    /* a space stands for any run of blanks; '\n' means that there is one column */
    bool keeps_spaces; /* cells are not trimmed, since they are text */
    buffer text;       /* the cells, each with a zero after it */
    buffer starts;     /* int32_t */
    int32_t count;     /* of cells; 0 at the end of the file */
    int32_t filled;    /* the count less empty cells at the end */
} record_reader;

/* Close it even if this fails. */
snug_status records_open(ledger *memory, const char *path, bool allow_pipe, record_reader *out_reader);
/* Sets `bad->line` to the row's first line. It may also return SAMPLE_SKIPPED or UNCLOSED_QUOTE. */
snug_status records_next(record_reader *reader, faults *bad);
snug_status refuse_unclosed_quote(const faults *bad);
/* An empty string past the last cell. */
static inline const char *records_cell(const record_reader *reader, int32_t index)
{
    return index < reader->count ? (const char *)reader->text.data + ((const int32_t *)reader->starts.data)[index] : "";
}
/* As lines_settle. */
snug_status records_settle(record_reader *reader);
void records_close(record_reader *reader);

#endif
