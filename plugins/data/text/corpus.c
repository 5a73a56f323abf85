/* The forms of a file: plain text, JSON Lines, one JSON array (bare or in an object), or a table. */
#include "corpus.h"

#include "chat/messages.h"
#include "data/shared/check.h"
#include "data/shared/unicode.h"
#include "groups.h"
#include "json_stream.h"
#include "table.h"

#include <stdio.h>
#include <strings.h>

enum { RUNNING_PART_BYTES = 1 << 16 };

#define EXACT_INTEGERS (INT64_C(1) << 53) /* in a double */

typedef enum file_form { FORM_PLAIN, FORM_JSON_LINES, FORM_JSON, FORM_TABLE } file_form;

/* Also drops a byte-order mark that joining files has left at its start. */
static bool is_blank(text_line *line)
{
    if (line->length >= 3 && memcmp(line->text, "\uFEFF", 3) == 0) {
        line->text += 3;
        line->length -= 3;
    }
    int64_t blanks = 0;
    while (blanks < line->length && line->text[blanks] && strchr(" \t\x1A", line->text[blanks]))
        blanks++;
    return blanks == line->length;
}

/* An integer over 64 bits, such as an id, spoils only a chat, whose template could print it. */
static snug_status parse_example(const corpus *text, span source, json_t **out_example, json_error_t *out_error)
{
    TRY(parse_sample(text->bad.host, source, 0, out_example, out_error));
    if (*out_example || json_error_code(out_error) != json_error_numeric_overflow)
        return SNUG_OK;
    TRY(parse_sample(text->bad.host, source, JSON_DECODE_INT_AS_REAL, out_example, &(json_error_t){0}));
    if (span_find(source, span_of("\"tool"), 0) >= 0) {
        json_decref(*out_example);
        *out_example = NULL;
    }
    const char *key;
    json_t *value;
    json_object_foreach (*out_example, key, value) { /* so that an answer of 4 does not become 4.0 */
        json_int_t whole;
        if (json_is_real(value) && store_real(SNUG_I64, &whole, 0, json_real_value(value)) && whole < EXACT_INTEGERS &&
            whole > -EXACT_INTEGERS)
            TRY(check_json(text->bad.host, !json_object_set_new(*out_example, key, json_integer(whole))));
    }
    return SNUG_OK;
}

static snug_status add_example(corpus *text, json_t *example)
{
    if (text->group.kind)
        return group_add(text, example);
    TRY(group_refuse_unasked(text, example));
    return corpus_add_object(text, example);
}

static snug_status add_json(corpus *text, span source, const char *rule)
{
    json_error_t error;
    json_t *example;
    snug_status status = parse_example(text, source, &example, &error);
    if (status) {
        json_decref(example);
        return status;
    }
    if (json_is_object(example)) {
        status = add_example(text, example);
    } else if (!text->group.kind && is_message(json_array_get(example, 0))) {
        status = corpus_add_messages(text, example);
    } else if (example) {
        status = fault(&text->bad, "it is an array; %s", rule);
    } else {
        text->bad.line += snug_max(error.line - 1, 0);
        status = fault(&text->bad, "%s, at column %d; %s", error.text, error.column, rule);
    }
    json_decref(example);
    return status;
}

static snug_status add_line(corpus *text, line_reader *lines, text_line *line, file_form form)
{
    const bool is_running = form == FORM_PLAIN && text->task == TASK_RUNNING_TEXT;
    text->bad.line = line->number;
    const snug_status status = line->continues && !is_running
                                   ? fault(&text->bad, "it is longer than the limit of %d MiB", MAX_VALUE_BYTES >> 20)
                                   : line_check(line, &text->bad);
    if (status == SAMPLE_SKIPPED)
        TRY(lines_drop_rest(lines, line));
    TRY(status);
    if (is_running) {
        TRY(corpus_write_document(text, (span){line->text, line->length}, false));
        return corpus_write_document(text, (span){"\n", line->has_newline}, false);
    }
    if (is_blank(line))
        return SNUG_OK;
    const span whole = {line->text, line->length};
    return form == FORM_PLAIN ? corpus_add_line(text, whole)
                              : add_json(text, whole, "JSON Lines has one whole object on each line");
}

static snug_status read_lines(corpus *text, line_reader *lines, file_form form)
{
    if (form == FORM_PLAIN && text->group.kind)
        return REFUSE(text->bad.host, "%s is plain text, but the loss takes pairs; give JSON Lines or CSV",
                      text->bad.path);
    if (form == FORM_PLAIN && text->has_labels && text->task == TASK_LABEL)
        return REFUSE(text->bad.host,
                      "%s is plain text, but the model is trained on labelled sentences; give JSON Lines or CSV",
                      text->bad.path);
    if (form == FORM_PLAIN && (text->has_labels || !text->task))
        text->task = text->has_labels || !corpus_expects_sentences(text) ? TASK_RUNNING_TEXT : TASK_LABEL;
    const bool is_running = form == FORM_PLAIN && text->task == TASK_RUNNING_TEXT;
    if (is_running)
        TRY(corpus_begin_document(text));
    else
        lines->limit = MAX_VALUE_BYTES;
    for (;;) {
        text_line line;
        TRY(lines_next(lines, &line));
        if (!line.text)
            return is_running ? corpus_write_document(text, span_of(""), true) : SNUG_OK;
        TRY(unless_skipped(add_line(text, lines, &line, form)));
    }
}

static void read_examples(corpus *text, json_stream *stream, bool is_array)
{
    if (is_array)
        json_stream_expect(stream, '[');
    while ((is_array ? json_stream_more(stream, ']') : json_stream_peek(stream) == '{') && json_stream_text(stream)) {
        text->bad.line = stream->value_line;
        stream->status = unless_skipped(add_json(text, span_in(&stream->value), "each example is a JSON object"));
    }
}

/* One array of examples, or examples that are spread over several lines. */
static snug_status read_json(corpus *text, line_reader *lines)
{
    json_stream stream = json_stream_start(lines, text->bad.path);
    read_examples(text, &stream, json_stream_peek(&stream) == '[');
    return json_stream_finish(&stream);
}

/* An object such as {"version": 1, "data": [...]}. */
typedef struct wrapper {
    int32_t lists;   /* of objects or of lists */
    int64_t member;  /* the place of the last of them */
    char names[200]; /* of them all */
} wrapper;

/* Takes the value, and returns whether it could be a list of examples. */
static bool skip_member(json_stream *stream)
{
    if (json_stream_peek(stream) != '[') {
        json_stream_skip(stream);
        return false;
    }
    json_stream_expect(stream, '[');
    const char first = json_stream_peek(stream);
    while (json_stream_more(stream, ']'))
        json_stream_skip(stream);
    return first == '{' || first == '[';
}

/* The file must be that one object, whole or cut short, and no key of it may have a role. Otherwise it has no `lists`.
 */
static snug_status find_wrapper(corpus *text, line_reader *lines, wrapper *out_wrapper)
{
    json_stream stream = json_stream_start(lines, text->bad.path);
    bool is_example = false;
    stream.is_quiet = true;
    json_stream_expect(&stream, '{');
    for (int64_t member = 0; !is_example && json_stream_more(&stream, '}') && json_stream_key(&stream); member++) {
        const size_t length = strlen(out_wrapper->names);
        snprintf(out_wrapper->names + length, sizeof out_wrapper->names - length, "%s\"%s\"", length ? ", " : "",
                 (const char *)stream.value.data);
        is_example = role_of_key(&text->keys, stream.value.data) < KEY_COUNT;
        if (!is_example && skip_member(&stream)) {
            out_wrapper->lists++;
            out_wrapper->member = member;
        } else {
            out_wrapper->names[length] = '\0';
        }
    }
    const snug_status status = json_stream_finish(&stream);
    out_wrapper->lists = is_example || (status && !stream.has_ended) ? 0 : out_wrapper->lists;
    lines_rewind(lines);
    return status == SAMPLE_SKIPPED ? SNUG_OK : status;
}

static snug_status read_wrapped(corpus *text, line_reader *lines, wrapper *outer)
{
    make_printable(outer->names);
    if (outer->lists > 1)
        return REFUSE(text->bad.host, "%s has several lists (%s); save the one with the examples as a file of its own",
                      text->bad.path, outer->names);
    json_stream stream = json_stream_start(lines, text->bad.path);
    json_stream_expect(&stream, '{');
    for (int64_t member = 0; json_stream_more(&stream, '}') && json_stream_key(&stream); member++)
        if (member == outer->member)
            read_examples(text, &stream, true);
        else
            json_stream_skip(&stream);
    return json_stream_finish(&stream);
}

static snug_status read_rows(corpus *text, table *rows)
{
    for (;;) {
        json_t *row;
        snug_status status = table_next(rows, &text->bad, &row);
        if (!status && !row)
            return SNUG_OK;
        status = status ? status : add_example(text, row);
        json_decref(row);
        TRY(unless_skipped(status));
    }
}

static snug_status read_table(corpus *text)
{
    table rows;
    snug_status status = table_open(text->tokenizer->memory, text->bad.path, &text->keys,
                                    text->has_labels || text->task != TASK_CHAT, &rows);
    status = status ? status : read_rows(text, &rows);
    table_close(&rows);
    return status;
}

/* Whether the line starts a list of messages, and so is an example itself. One whose keys have a role is no message. */
static snug_status starts_chat(corpus *text, span line, bool *out_is_chat)
{
    json_t *item = NULL;
    if (span_starts_with(line, span_of("[")))
        TRY(parse_sample(text->bad.host, span_part(line, 1, line.length), JSON_DISABLE_EOF_CHECK, &item,
                         &(json_error_t){0}));
    *out_is_chat = is_message(item) && key_choose(&text->keys, item, ~(key_set)0) == KEY_COUNT;
    json_decref(item);
    return SNUG_OK;
}

static snug_status find_form(corpus *text, line_reader *lines, file_form *out_form)
{
    const char *suffix = strrchr(file_name(text->bad.path), '.');
    text_line line;
    do
        TRY(lines_next(lines, &line));
    while (line.text && is_blank(&line));
    const span first = line.text ? without_spaces((span){line.text, line.length}) : span_of("");
    const bool is_named_json = suffix && strcasestr(suffix, "json");
    bool is_chat_line;
    TRY(starts_chat(text, first, &is_chat_line));
    json_t *object;
    TRY(parse_sample(text->bad.host, first, JSON_DECODE_INT_AS_REAL, &object, &(json_error_t){0}));
    *out_form = is_named_json || json_is_object(object) || (line.text && line.continues && *line.text == '{')
                    ? FORM_JSON_LINES
                    : FORM_PLAIN;
    if (span_starts_with(first, span_of("[{\"")) ||
        (is_named_json && (span_starts_with(first, span_of("[")) || span_equals(first, span_of("{")) ||
                           span_ends_with(first, span_of("[")))))
        *out_form = FORM_JSON;
    if (is_chat_line)
        *out_form = FORM_JSON_LINES;
    if (suffix && !json_is_object(object) && (strcasecmp(suffix, ".csv") == 0 || strcasecmp(suffix, ".tsv") == 0))
        *out_form = FORM_TABLE;
    json_decref(object);
    lines_rewind(lines);
    return SNUG_OK;
}

/* Data sets are often published in these. */
static snug_status refuse_if_columnar(corpus *text, const line_reader *lines)
{
    static const char *const formats[][3] = {
        {"PAR1\x15", "a Parquet", "pandas.read_parquet(path).to_json(\"data.jsonl\", orient=\"records\", lines=True)"},
        {"ARROW1", "an Arrow", "pandas.read_feather(path).to_json(\"data.jsonl\", orient=\"records\", lines=True)"},
        {"\xFF\xFF\xFF\xFF", "an Arrow", "datasets.Dataset.from_file(path).to_json(\"data.jsonl\")"},
    };
    char start[8] = "";
    TRY(file_read(text->bad.host, &lines->file, 0, start, snug_min(lines->file.bytes, sizeof start - 1)));
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (span_starts_with(span_of(start), span_of(formats[i][0])))
            return REFUSE(text->bad.host, "%s is %s file; convert it to JSON Lines, as with %s", text->bad.path,
                          formats[i][1], formats[i][2]);
    return SNUG_OK;
}

static snug_status read_file(corpus *text, line_reader *lines)
{
    snug_host *host = text->bad.host;
    file_form form;
    TRY(lines_open(text->tokenizer->memory, text->bad.path, snug_attr_string(host->options, "encoding"), false,
                   RUNNING_PART_BYTES, lines));
    TRY(refuse_if_columnar(text, lines));
    TRY(find_form(text, lines, &form));
    wrapper outer = {0};
    if (form == FORM_JSON || form == FORM_JSON_LINES)
        TRY(find_wrapper(text, lines, &outer));
    TRY(file_open_temporary(host, text->bad.path, &text->tokens.file));
    TRY(file_open_temporary(host, text->bad.path, &text->examples.file));
    if (outer.lists)
        return read_wrapped(text, lines, &outer);
    return form == FORM_TABLE  ? read_table(text)
           : form == FORM_JSON ? read_json(text, lines)
                               : read_lines(text, lines, form);
}

snug_status corpus_load(corpus *text, const char *path)
{
    snug_host *host = text->tokenizer->memory->host;
    line_reader lines = {0};
    text->bad = faults_start(host, path);
    TRY(keys_read(text->tokenizer->memory, &text->keys));
    text->tokenizer->bad = &text->bad;
    const snug_status status = read_file(text, &lines);
    text->tokenizer->bad = NULL;
    lines_close(&lines);
    TRY(status);
    TRY(spool_flush(host, &text->tokens));
    return spool_flush(host, &text->examples);
}

void corpus_close(corpus *text)
{
    file_close(&text->tokens.file);
    file_close(&text->examples.file);
}
