/* JSON that is too large to parse whole: a vocabulary, or an array of samples. This walks the outer arrays and objects,
 * and hands the values in them to jansson one at a time. Errors stick, and end every loop. */
#ifndef TEXT_JSON_STREAM_H
#define TEXT_JSON_STREAM_H

#include "data/shared/lines.h"

#include <jansson.h>

#define MAX_VALUE_BYTES (16 << 20)

typedef struct json_stream {
    line_reader *lines;
    const char *path;
    snug_status status;
    text_line line; /* what is left of it */
    bool has_ended, is_at_first_item;
    bool is_quiet; /* bad JSON gives SAMPLE_SKIPPED, and no message */
    buffer value;  /* the last one that was taken, with a zero after it */
    int64_t value_line;
} json_stream;

json_stream json_stream_start(line_reader *lines, const char *path);
/* Gives the status, which is an error if more text follows. */
snug_status json_stream_finish(json_stream *stream);

/* The first character of what comes next, or 0. */
char json_stream_peek(json_stream *stream);
void json_stream_expect(json_stream *stream, char wanted);
/* After json_stream_expect with the opening bracket: whether another item comes before `closer`. */
bool json_stream_more(json_stream *stream, char closer);

/* Each takes the next value, and returns whether all is still well. The first leaves its text in `value`; the second
 * takes a string, and leaves it there without quotes and escapes; and the third does so with a key and its colon. */
bool json_stream_text(json_stream *stream);
bool json_stream_string(json_stream *stream);
bool json_stream_key(json_stream *stream);
bool json_stream_skip(json_stream *stream);
/* NULL after an error. */
json_t *json_stream_parse(json_stream *stream);

void json_stream_refuse(json_stream *stream, const char *format, ...) SNUG_PRINTF(2);

#endif
