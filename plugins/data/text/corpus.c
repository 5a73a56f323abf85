#include "corpus.h"

#include "data/shared/check.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_EXAMPLE_BYTES = 16 << 20, RUNNING_PART_BYTES = 1 << 16 };

static int64_t count_ids(const corpus *text)
{
    return BUFFER_COUNT(text->tokenizer->ids, int32_t);
}

static snug_status save_ids(corpus *text, int64_t first, int64_t count)
{
    const int32_t *ids = text->tokenizer->ids.data;
    return count ? spool_append(text->bad.host, &text->tokens, ids + first, count * (int64_t)sizeof *ids) : SNUG_OK;
}

static snug_status save_all_ids(corpus *text)
{
    const int64_t count = count_ids(text);
    text->tokenizer->ids.bytes = 0;
    return save_ids(text, 0, count);
}

static snug_status encode(corpus *text, const char *words, int64_t length)
{
    TRY(tokenizer_write(text->tokenizer, words, length));
    return tokenizer_finish(text->tokenizer);
}

static snug_status save_example(corpus *text, sequence example, int64_t first_id)
{
    example.first = spool_bytes(&text->tokens) / (int64_t)sizeof(int32_t);
    example.line = text->bad.line;
    text->longest = snug_max(text->longest, example.count);
    TRY(save_ids(text, first_id, example.count));
    return spool_append(text->bad.host, &text->examples, &example, sizeof example);
}

/* Leaves its ids with the tokenizer. A sentence that is too long loses its end, but keeps the closing token. */
static snug_status encode_sentence(corpus *text, const char *words, int64_t length)
{
    tokenizer *coder = text->tokenizer;
    const int64_t room = text->max_length - (coder->last != NO_TOKEN);
    TRY(tokenizer_emit(coder, coder->first));
    TRY(encode(text, words, length));
    text->truncated += count_ids(text) > room;
    coder->ids.bytes = snug_min(count_ids(text), room) * (int64_t)sizeof(int32_t);
    TRY(tokenizer_emit(coder, coder->last));
    return count_ids(text) ? SNUG_OK : fault(&text->bad, "the text is empty");
}

/* The two are encoded apart, as they are when the model completes a prompt. One that is too long loses the start of
 * its prompt, down to half the length, and then the end of its completion. `completion` is NULL when predicting. */
static snug_status add_completion(corpus *text, const char *words, int64_t length, const json_t *completion)
{
    tokenizer *coder = text->tokenizer;
    TRY(tokenizer_emit(coder, coder->first));
    TRY(encode(text, words, length));
    const int64_t prompt = count_ids(text), room = text->max_length + (completion != NULL);
    if (completion) {
        TRY(encode(text, json_string_value(completion), (int64_t)json_string_length(completion)));
        TRY(tokenizer_emit(coder, coder->end_of_text));
    }
    if (count_ids(text) <= (completion != NULL))
        return fault(&text->bad, "the text is empty");
    const int64_t kept = snug_min(prompt, snug_max(room - (count_ids(text) - prompt), room / 2));
    text->truncated += count_ids(text) > room;
    return save_example(text, (sequence){.count = snug_min(room, count_ids(text) - prompt + kept), .prompt = kept},
                        prompt - kept);
}

/* ---- JSON Lines ---- */

static const char *key_for(const corpus *text, const char *role)
{
    const snug_attr *keys = snug_attr_get(text->bad.host->options, "keys");
    const char *key = snug_attr_string((snug_attrs){keys->data, keys->count}, role);
    return key ? key : role;
}

static snug_status find_member(corpus *text, json_t *object, const char *role, const json_t **out_value)
{
    if ((*out_value = json_object_get(object, key_for(text, role))))
        return SNUG_OK;
    char keys[160] = "";
    size_t used = 0;
    for (void *item = json_object_iter(object); item && used < sizeof keys; item = json_object_iter_next(object, item))
        used +=
            (size_t)snprintf(keys + used, sizeof keys - used, "%s\"%s\"", used ? ", " : "", json_object_iter_key(item));
    return fault(&text->bad, "it has no \"%s\" among its keys (%s); to use another, set \"keys\": {\"%s\": ...}",
                 key_for(text, role), keys, role);
}

static snug_status find_string(corpus *text, json_t *object, const char *role, const json_t **out_value)
{
    TRY(find_member(text, object, role, out_value));
    return json_is_string(*out_value) ? SNUG_OK : fault(&text->bad, "\"%s\" is not a string", key_for(text, role));
}

static snug_status read_label(corpus *text, json_t *object, double *out_mark)
{
    const json_t *label;
    char name[MAX_NAME_BYTES];
    TRY(find_member(text, object, "label", &label));
    if (json_is_number(label)) {
        text->has_fractions |= !store_real(SNUG_I64, &(int64_t){0}, 0, json_number_value(label));
        return classes_mark_number(text->classes, json_number_value(label), &text->bad, out_mark);
    }
    if (json_is_boolean(label))
        return classes_mark_name(text->classes, json_is_true(label) ? "true" : "false", &text->bad, out_mark);
    if (!json_is_string(label) || json_string_length(label) >= sizeof name)
        return fault(&text->bad, "\"%s\" is not a number or a class name", key_for(text, "label"));
    snprintf(name, sizeof name, "%s", json_string_value(label));
    return classes_mark_text(text->classes, trim_spaces(name), &text->bad, out_mark);
}

/* With no label in sight, text for a WordPiece model is still taken as sentences, whose labels are then missed. */
static text_task task_of(const corpus *text, const json_t *object)
{
    if (json_object_get(object, key_for(text, "prompt")) && !json_object_get(object, key_for(text, "label")))
        return TASK_COMPLETION;
    return json_object_get(object, key_for(text, "label")) || !text->tokenizer->is_bpe ? TASK_LABEL : TASK_RUNNING_TEXT;
}

static snug_status add_object(corpus *text, json_t *object)
{
    const json_t *words, *completion = NULL;
    const text_task task = text->task ? text->task : task_of(text, object);
    TRY(find_string(text, object, task == TASK_COMPLETION ? "prompt" : "text", &words));
    const int64_t length = (int64_t)json_string_length(words);
    if (task == TASK_RUNNING_TEXT && text->has_labels && task_of(text, object) == TASK_LABEL && text->tokenizer->is_bpe)
        return REFUSE(text->bad.host, "%s line %" PRId64 " has a label, but the first example has none", text->bad.path,
                      text->bad.line);
    text->task = task;
    if (task == TASK_COMPLETION) {
        if (text->has_labels)
            TRY(find_string(text, object, "completion", &completion));
        return add_completion(text, json_string_value(words), length, completion);
    }
    if (task == TASK_LABEL) {
        double mark = 0;
        TRY(encode_sentence(text, json_string_value(words), length));
        if (text->has_labels)
            TRY(read_label(text, object, &mark));
        return save_example(text, (sequence){.count = count_ids(text), .label = mark}, 0);
    }
    TRY(encode(text, json_string_value(words), length));
    TRY(tokenizer_emit(text->tokenizer, text->tokenizer->end_of_text));
    return save_all_ids(text);
}

static json_t *parse_line(const text_line *line, json_error_t *out_error)
{
    return json_loadb(line->text, (size_t)line->length,
                      JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, out_error);
}

static snug_status add_json_line(corpus *text, const text_line *line)
{
    json_error_t error;
    json_t *object = parse_line(line, &error);
    snug_status status;
    if (json_is_object(object))
        status = add_object(text, object);
    else if (!object && json_error_code(&error) == json_error_out_of_memory)
        status = text->bad.host->fail(text->bad.host, SNUG_OUT_OF_MEMORY, "out of memory");
    else if (object)
        status = fault(&text->bad, "it is an array; JSON Lines has one whole object on each line");
    else
        status = fault(&text->bad, "%s, at column %d; JSON Lines has one whole object on each line", error.text,
                       error.column);
    json_decref(object);
    return status;
}

/* ---- Lines ---- */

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

static snug_status add_line(corpus *text, text_line *line, bool is_json)
{
    text->bad.line = line->number;
    const snug_status checked = line_check(line, &text->bad);
    if (checked) {
        TRY(lines_drop_rest(&text->lines, line));
        return checked;
    }
    if (!is_json && text->task == TASK_RUNNING_TEXT) {
        TRY(tokenizer_write(text->tokenizer, line->text, line->length));
        TRY(tokenizer_write(text->tokenizer, "\n", line->has_newline));
        return save_all_ids(text);
    }
    if (line->continues) {
        TRY(lines_drop_rest(&text->lines, line));
        return fault(&text->bad, "it is longer than the limit of %d MiB", MAX_EXAMPLE_BYTES >> 20);
    }
    if (is_blank(line))
        return SNUG_OK;
    text->tokenizer->ids.bytes = 0;
    if (is_json)
        return add_json_line(text, line);
    if (text->task == TASK_COMPLETION)
        return add_completion(text, line->text, line->length, NULL);
    TRY(encode_sentence(text, line->text, line->length));
    return save_example(text, (sequence){.count = count_ids(text)}, 0);
}

static snug_status detect_json(corpus *text, bool *out_is_json)
{
    const char *suffix = strrchr(text->bad.path, '.');
    text_line line;
    do
        TRY(lines_next(&text->lines, &line));
    while (line.text && is_blank(&line));
    json_t *first = line.text ? parse_line(&line, &(json_error_t){0}) : NULL;
    *out_is_json = json_is_object(first) || (line.text && line.continues && *line.text == '{') ||
                   (suffix && strcasestr(suffix, "json") && !strchr(suffix, '/'));
    json_decref(first);
    lines_rewind(&text->lines);
    return SNUG_OK;
}

static snug_status check_keys(snug_host *host)
{
    const snug_attr *keys = snug_attr_get(host->options, "keys"), *named = keys->data;
    for (int32_t i = 0; i < keys->count; i++)
        if (strcmp(named[i].name, "text") != 0 && strcmp(named[i].name, "label") != 0 &&
            strcmp(named[i].name, "prompt") != 0 && strcmp(named[i].name, "completion") != 0)
            return REFUSE(host, "\"keys\" has \"%s\", but takes only text, label, prompt and completion",
                          named[i].name);
    return SNUG_OK;
}

snug_status corpus_load(corpus *text, const char *path)
{
    ledger *memory = text->tokenizer->memory;
    snug_host *host = memory->host;
    bool is_json;
    text->bad = faults_start(host, path);
    TRY(check_keys(host));
    TRY(lines_open(memory, path, snug_attr_string(host->options, "encoding"), false, RUNNING_PART_BYTES, &text->lines));
    TRY(detect_json(text, &is_json));
    if (!is_json && text->has_labels && text->task == TASK_LABEL)
        return REFUSE(host, "%s is plain text, but the model is trained on labelled sentences; give JSON Lines", path);
    if (!is_json && (text->has_labels || !text->task))
        text->task = text->has_labels || text->tokenizer->is_bpe ? TASK_RUNNING_TEXT : TASK_LABEL;
    if (is_json || text->task != TASK_RUNNING_TEXT)
        text->lines.limit = MAX_EXAMPLE_BYTES;
    TRY(file_open_temporary(host, path, &text->tokens.file));
    TRY(file_open_temporary(host, path, &text->examples.file));
    for (;;) {
        text_line line;
        TRY(lines_next(&text->lines, &line));
        if (!line.text)
            break;
        TRY(unless_skipped(add_line(text, &line, is_json)));
    }
    lines_close(&text->lines);
    text->tokenizer->ids.bytes = 0;
    TRY(tokenizer_finish(text->tokenizer));
    TRY(save_all_ids(text));
    TRY(spool_flush(host, &text->tokens));
    return spool_flush(host, &text->examples);
}

void corpus_close(corpus *text)
{
    lines_close(&text->lines);
    file_close(&text->tokens.file);
    file_close(&text->examples.file);
}
