#include "json_stream.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

json_stream json_stream_start(line_reader *lines, const char *path)
{
    return (json_stream){.lines = lines, .path = path};
}

void json_stream_refuse(json_stream *stream, const char *format, ...)
{
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    make_printable(reason);
    if (!stream->status)
        stream->status = stream->is_quiet ? SAMPLE_SKIPPED
                                          : REFUSE(stream->lines->memory->host, "%s line %" PRId64 ": %s", stream->path,
                                                   stream->value_line, reason);
}

static bool next_line(json_stream *stream)
{
    text_line line = {0};
    if (!stream->status && !stream->has_ended)
        stream->status = lines_next(stream->lines, &line);
    stream->has_ended = stream->status || !line.text;
    if (!stream->has_ended)
        stream->line = line;
    return !stream->has_ended;
}

static void advance(json_stream *stream, int64_t bytes)
{
    stream->line.text += bytes;
    stream->line.length -= bytes;
}

char json_stream_peek(json_stream *stream)
{
    while (!stream->status && (stream->line.length || next_line(stream))) {
        int64_t blanks = 0;
        while (blanks < stream->line.length && (stream->line.text[blanks] == ' ' || stream->line.text[blanks] == '\t'))
            blanks++;
        advance(stream, blanks);
        stream->value_line = stream->line.number;
        if (stream->line.length)
            return *stream->line.text;
    }
    return 0;
}

void json_stream_expect(json_stream *stream, char wanted)
{
    const char next = json_stream_peek(stream);
    if (next == wanted)
        advance(stream, 1);
    else if (stream->has_ended)
        json_stream_refuse(stream, "the file ends in the middle of its JSON");
    else
        json_stream_refuse(stream, "this is not the JSON that belongs here: '%c' is where '%c' should be", next,
                           wanted);
    stream->is_at_first_item = wanted == '[' || wanted == '{';
}

bool json_stream_more(json_stream *stream, char closer)
{
    if (json_stream_peek(stream) == closer) {
        json_stream_expect(stream, closer);
        return false;
    }
    if (!stream->is_at_first_item)
        json_stream_expect(stream, ',');
    stream->is_at_first_item = false;
    return !stream->status;
}

snug_status json_stream_finish(json_stream *stream)
{
    json_stream_peek(stream);
    if (!stream->has_ended)
        json_stream_refuse(stream, "more follows the end of the JSON");
    buffer_free(stream->lines->memory, &stream->value);
    return stream->status;
}

typedef struct scanner {
    int64_t depth;
    bool in_string, after_backslash, is_done;
} scanner;

/* How much of the line belongs to the value. */
static int64_t scan(scanner *state, const char *text, int64_t length)
{
    int64_t place = 0;
    for (; place < length && !state->is_done; place++) {
        const char next = text[place];
        if (state->in_string) {
            state->in_string = next != '"' || state->after_backslash;
            state->after_backslash = next == '\\' && !state->after_backslash;
            state->is_done = !state->in_string && state->depth == 0;
        } else if (next == '"') {
            state->in_string = true;
        } else if (next == '[' || next == '{') {
            state->depth++;
        } else if (state->depth == 0 && (next == ',' || next == ']' || next == '}' || next == ' ' || next == '\t')) {
            state->is_done = true;
            return place;
        } else if (next == ']' || next == '}') {
            state->is_done = --state->depth == 0;
        }
    }
    return place;
}

static void keep(json_stream *stream, const char *text, int64_t length)
{
    if (stream->value.bytes + length > MAX_VALUE_BYTES)
        json_stream_refuse(stream, "a value is longer than the limit of %d MiB", MAX_VALUE_BYTES >> 20);
    if (!stream->status)
        stream->status = buffer_reserve(stream->lines->memory, &stream->value, stream->value.bytes + length + 1);
    if (stream->status)
        return;
    memmove((char *)stream->value.data + stream->value.bytes, text, (size_t)length);
    stream->value.bytes += length;
    ((char *)stream->value.data)[stream->value.bytes] = 0;
}

static bool take(json_stream *stream, bool keeps)
{
    scanner state = {0};
    json_stream_peek(stream);
    stream->value.bytes = 0;
    while (!stream->status && !stream->has_ended) {
        const int64_t used = scan(&state, stream->line.text, stream->line.length);
        keep(stream, stream->line.text, keeps ? used : 0);
        advance(stream, used);
        if (state.is_done || (!stream->line.continues && state.depth == 0 && !state.in_string))
            return !stream->status;
        if (!stream->line.continues && state.in_string) {
            stream->value_line = stream->line.number;
            json_stream_refuse(stream, "a string is not closed");
        }
        keep(stream, "\n", keeps && !stream->line.continues);
        next_line(stream);
    }
    json_stream_refuse(stream, "the file ends in the middle of its JSON");
    return false;
}

bool json_stream_text(json_stream *stream)
{
    return take(stream, true);
}

bool json_stream_skip(json_stream *stream)
{
    return take(stream, false);
}

static json_t *parse_value(json_stream *stream, size_t flags)
{
    json_error_t error;
    json_t *parsed = json_loadb(stream->value.data, (size_t)stream->value.bytes, JSON_DECODE_ANY | flags, &error);
    if (!parsed && json_error_code(&error) == json_error_out_of_memory)
        stream->status =
            stream->lines->memory->host->fail(stream->lines->memory->host, SNUG_OUT_OF_MEMORY, "out of memory");
    if (!parsed) {
        stream->value_line += snug_max(error.line - 1, 0);
        json_stream_refuse(stream, "%s", error.text);
    }
    return parsed;
}

json_t *json_stream_parse(json_stream *stream)
{
    return json_stream_text(stream) ? parse_value(stream, JSON_DECODE_INT_AS_REAL) : NULL;
}

bool json_stream_string(json_stream *stream)
{
    if (json_stream_peek(stream) != '"')
        json_stream_expect(stream, '"');
    if (!json_stream_text(stream))
        return false;
    const char *text = stream->value.data;
    const int64_t length = stream->value.bytes;
    /* Nearly all strings are their own text, which is many times faster than parsing them. */
    const bool is_plain = !memchr(text, '\\', (size_t)length) && valid_utf8_bytes(text, length) == length;
    json_t *parsed = is_plain ? NULL : parse_value(stream, JSON_ALLOW_NUL);
    stream->value.bytes = 0;
    if (is_plain)
        keep(stream, text + 1, length - 2);
    else if (parsed)
        keep(stream, json_string_value(parsed), (int64_t)json_string_length(parsed));
    json_decref(parsed);
    return !stream->status;
}

bool json_stream_key(json_stream *stream)
{
    json_stream_string(stream);
    json_stream_expect(stream, ':');
    return !stream->status;
}
