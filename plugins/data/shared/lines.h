/* The lines of a text file or a pipe as UTF-8, with no byte-order mark, whatever its line ends. */
#ifndef DATA_LINES_H
#define DATA_LINES_H

#include "data/shared/faults.h"
#include "data/shared/file.h"
#include "data/shared/memory.h"

#include <iconv.h>

#define ENCODING_OPTION                                                  \
    SNUG_OPTION("encoding", STRING, NULL, .flags = SNUG_OPTION_PER_FILE, \
                .help = "of text that is not UTF-8, such as windows-1252 or UTF-16")

typedef struct text_line {
    char *text; /* NULL at the end of the file. It has no terminator, may be invalid, and lasts until the next call. */
    int64_t length, number;
    bool has_newline;
    bool continues; /* it reached the limit, and the next call gives more of it */
} text_line;

typedef struct line_reader {
    ledger *memory;
    int64_t limit;
    data_file file;
    data_file replay; /* what a pipe has given so far, so that it can start again */
    bool recording, begun, ended, after_return, converts;
    bool stuck; /* what follows `text` cannot be converted */
    int64_t offset, number;
    iconv_t converter;
    buffer text;
    int64_t start;
    int64_t raw_bytes;
    char raw[8192];
} line_reader;

/* `limit` is the most bytes in one piece of a line. `encoding` may be NULL. Close it even if this fails. */
snug_status lines_open(ledger *memory, const char *path, const char *encoding, bool allow_pipe, int64_t limit,
                       line_reader *out_reader);
snug_status lines_next(line_reader *reader, text_line *out_line);
/* A line that is not text is a bad sample. */
snug_status line_check(const text_line *line, faults *bad);
/* Passes over the rest of a line that continues. */
snug_status lines_drop_rest(line_reader *reader, text_line *line);
void lines_rewind(line_reader *reader);
/* After this a pipe cannot start again, and nothing more is allocated. */
snug_status lines_settle(line_reader *reader);
void lines_close(line_reader *reader);

#endif
