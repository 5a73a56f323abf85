/* The lines of a text file or a pipe as UTF-8, whatever its byte-order mark, encoding and line ends. */
#ifndef DATA_LINES_H
#define DATA_LINES_H

#include "data/shared/file.h"
#include "data/shared/memory.h"

#include <iconv.h>

#define ENCODING_OPTION \
    SNUG_OPTION("encoding", STRING, NULL, .help = "such as windows-1252; UTF-8 and UTF-16 need no mention")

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
    bool recording, ended, after_return, converts;
    int64_t first_offset, offset, number;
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
/* Passes over the rest of a line that continues. */
snug_status lines_drop_rest(line_reader *reader, text_line *line);
void lines_rewind(line_reader *reader);
/* After this a pipe cannot start again, and nothing more is allocated. */
snug_status lines_settle(line_reader *reader);
void lines_close(line_reader *reader);

#endif
