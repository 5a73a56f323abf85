/* The forms of a file: plain text, JSON Lines, one JSON array, or a table. */
#include "corpus.h"

#include "data/shared/check.h"
#include "json_stream.h"
#include "table.h"

#include <strings.h>

enum { RUNNING_PART_BYTES = 1 << 16 };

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
    return SNUG_OK;
}

static snug_status add_json(corpus *text, span source, const char *rule)
{
    json_error_t error;
    json_t *example;
    TRY(parse_example(text, source, &example, &error));
    snug_status status;
    if (json_is_object(example)) {
        status = corpus_add_object(text, example);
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

/* One array of examples, or examples that are spread over several lines. */
static snug_status read_json(corpus *text, line_reader *lines)
{
    json_stream stream = json_stream_start(lines, text->bad.path);
    const bool is_array = json_stream_peek(&stream) == '[';
    if (is_array)
        json_stream_expect(&stream, '[');
    while ((is_array ? json_stream_more(&stream, ']') : json_stream_peek(&stream) == '{') &&
           json_stream_text(&stream)) {
        text->bad.line = stream.value_line;
        TRY(unless_skipped(add_json(text, span_in(&stream.value), "each example is a JSON object")));
    }
    return json_stream_finish(&stream);
}

static snug_status read_rows(corpus *text, table *rows)
{
    for (;;) {
        json_t *row;
        snug_status status = table_next(rows, &text->bad, &row);
        if (!status && !row)
            return SNUG_OK;
        status = status ? status : corpus_add_object(text, row);
        json_decref(row);
        TRY(unless_skipped(status));
    }
}

static snug_status read_table(corpus *text)
{
    table rows;
    snug_status status = table_open(text->tokenizer->memory, text->bad.path, &text->keys, &rows);
    status = status ? status : read_rows(text, &rows);
    table_close(&rows);
    return status;
}

static snug_status find_form(corpus *text, line_reader *lines, file_form *out_form)
{
    const char *suffix = strrchr(file_name(text->bad.path), '.');
    text_line line;
    do
        TRY(lines_next(lines, &line));
    while (line.text && is_blank(&line));
    const span first =
        line.text ? without_trailing(without_leading((span){line.text, line.length}, is_white_space), is_white_space)
                  : span_of("");
    const bool is_named_json = suffix && strcasestr(suffix, "json");
    json_t *object;
    TRY(parse_sample(text->bad.host, first, JSON_DECODE_INT_AS_REAL, &object, &(json_error_t){0}));
    *out_form = is_named_json || json_is_object(object) || (line.text && line.continues && *line.text == '{')
                    ? FORM_JSON_LINES
                    : FORM_PLAIN;
    if (span_starts_with(first, span_of("[{\"")) ||
        (is_named_json && (span_starts_with(first, span_of("[")) || span_equals(first, span_of("{")))))
        *out_form = FORM_JSON;
    if (suffix && !json_is_object(object) && (strcasecmp(suffix, ".csv") == 0 || strcasecmp(suffix, ".tsv") == 0))
        *out_form = FORM_TABLE;
    json_decref(object);
    lines_rewind(lines);
    return SNUG_OK;
}

static snug_status read_file(corpus *text, line_reader *lines)
{
    snug_host *host = text->bad.host;
    file_form form;
    TRY(lines_open(text->tokenizer->memory, text->bad.path, snug_attr_string(host->options, "encoding"), false,
                   RUNNING_PART_BYTES, lines));
    TRY(find_form(text, lines, &form));
    TRY(file_open_temporary(host, text->bad.path, &text->tokens.file));
    TRY(file_open_temporary(host, text->bad.path, &text->examples.file));
    return form == FORM_TABLE  ? read_table(text)
           : form == FORM_JSON ? read_json(text, lines)
                               : read_lines(text, lines, form);
}

snug_status corpus_load(corpus *text, const char *path)
{
    snug_host *host = text->tokenizer->memory->host;
    line_reader lines = {0};
    text->bad = faults_start(host, path);
    TRY(keys_read(host, &text->keys));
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
