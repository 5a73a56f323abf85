#include "model_file.h"

#include "../json_stream.h"
#include "data/shared/check.h"
#include "data/shared/unicode.h"
#include "pattern.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_FILE_BYTES = 128 << 20, PIECE_OF_LINE_BYTES = 1 << 16, USUAL_WORD_CHARACTERS = 100 };

typedef struct reader {
    model *model;
    json_file *file; /* NULL for the older files */
    line_reader lines;
    json_stream json;
    buffer piece;
    bool has_merges;
} reader;

typedef snug_status read_fn(reader *self);

static snug_status read_file(const char *path, read_fn *read, reader *self)
{
    ledger *memory = self->model->memory;
    snug_status status = lines_open(memory, path, NULL, false, PIECE_OF_LINE_BYTES, &self->lines);
    self->json = json_stream_start(&self->lines, path);
    if (!status && self->lines.file.bytes > MAX_FILE_BYTES)
        status = REFUSE(memory->host, "%s is larger than the limit of %d MiB", path, MAX_FILE_BYTES >> 20);
    if (!status)
        status = read(self);
    lines_close(&self->lines);
    buffer_free(memory, &self->piece);
    return status;
}

/* ---- Vocabularies ---- */

/* Moves the string that was read last out of the stream's way. */
static span keep_string(reader *self)
{
    const buffer spare = self->piece;
    self->piece = self->json.value;
    self->json.value = spare;
    return span_in(&self->piece);
}

static snug_status read_ids(reader *self)
{
    json_stream *json = &self->json;
    for (json_stream_expect(json, '{'); json_stream_more(json, '}') && json_stream_key(json);) {
        const span piece = keep_string(self);
        char *end;
        if (!json_stream_text(json))
            break;
        const long id = strtol(json->value.data, &end, 10);
        if (*end || end == json->value.data || id < 0 || id > MAX_TOKEN_ID)
            json_stream_refuse(json, "\"%s\" has no id from 0 to %d", piece.text, MAX_TOKEN_ID);
        TRY(json->status);
        TRY(vocabulary_add(self->model->memory, &self->model->words, piece, (int32_t)id));
    }
    self->model->size = self->model->words.pieces.count;
    return json->status;
}

/* As the `tokenizers` library reads it: the digits as an integer, over a power of ten. That can be a bit off the
 * nearest number, and the bit breaks ties such as "." + ".." against ".." + ".". */
static bool parse_score(const char *text, double *out_score)
{
    char *end = (char *)text + (*text == '-');
    uint64_t digits = 0;
    long exponent = 0;
    for (bool is_fraction = false; (*end >= '0' && *end <= '9') || (*end == '.' && !is_fraction); end++) {
        const bool fits = digits <= (UINT64_MAX - 9) / 10;
        if (*end != '.') {
            digits = fits ? digits * 10 + (uint64_t)(*end - '0') : digits;
            exponent += !fits - is_fraction;
        }
        is_fraction |= *end == '.';
    }
    const double power = (double)exponent + (*end == 'e' || *end == 'E' ? (double)strtol(end + 1, &end, 10) : 0);
    *out_score =
        (*text == '-' ? -1 : 1) * (power < 0 ? (double)digits / pow(10, -power) : (double)digits * pow(10, power));
    return end != text && !*end && isfinite(*out_score);
}

static snug_status read_scores(reader *self)
{
    json_stream *json = &self->json;
    model *filled = self->model;
    for (json_stream_expect(json, '['); json_stream_more(json, ']'); filled->size++) {
        double score = 0;
        json_stream_expect(json, '[');
        if (json_stream_string(json))
            TRY(vocabulary_add(filled->memory, &filled->words, span_in(&json->value), filled->size));
        json_stream_expect(json, ',');
        if (json_stream_text(json) && !parse_score(json->value.data, &score))
            json_stream_refuse(json, "a piece's score is no number");
        json_stream_expect(json, ']');
        if (filled->size == MAX_TOKEN_ID)
            json_stream_refuse(json, "there are more pieces than the limit of %d", MAX_TOKEN_ID);
        TRY(buffer_append(filled->memory, &filled->scores, &score, sizeof score));
    }
    return json->status;
}

/* ---- Merges ---- */

static snug_status add_merge(reader *self, span left, span right)
{
    model *filled = self->model;
    filled->spelling.bytes = 0;
    TRY(append_span(filled->memory, &filled->spelling, left));
    TRY(append_span(filled->memory, &filled->spelling,
                    span_part(right, snug_min(filled->prefix.length, right.length), right.length)));
    const merge rule = {vocabulary_find(&filled->words, left), vocabulary_find(&filled->words, right),
                        vocabulary_find(&filled->words, span_in(&filled->spelling))};
    if (rule.left == NO_TOKEN || rule.right == NO_TOKEN || rule.result == NO_TOKEN)
        return REFUSE(filled->memory->host,
                      "%s: merge %" PRId64 " is not a pair from the vocabulary; fetch the files again", self->json.path,
                      BUFFER_COUNT(filled->merges, merge) + 1);
    return buffer_append(filled->memory, &filled->merges, &rule, sizeof rule);
}

static snug_status add_merge_line(reader *self, span line)
{
    const int64_t space = span_find(line, span_of(" "), 0);
    if (span_starts_with(line, span_of("#version")))
        return SNUG_OK;
    return add_merge(self, span_part(line, 0, snug_max(space, 0)), span_part(line, space + 1, line.length));
}

static snug_status read_merges(reader *self)
{
    json_stream *json = &self->json;
    self->model->merges.bytes = 0;
    for (json_stream_expect(json, '['); json_stream_more(json, ']');) {
        if (json_stream_peek(json) == '"') {
            TRY(json_stream_string(json) ? add_merge_line(self, span_in(&json->value)) : json->status);
            continue;
        }
        json_stream_expect(json, '[');
        json_stream_string(json);
        const span left = keep_string(self);
        json_stream_expect(json, ',');
        if (json_stream_string(json))
            TRY(add_merge(self, left, span_in(&json->value)));
        json_stream_expect(json, ']');
    }
    return json->status;
}

/* ---- tokenizer.json ---- */

/* Parses the value of the key that was read last into `object`. */
static snug_status read_member(reader *self, json_t *object)
{
    const span key = keep_string(self);
    json_t *value = json_stream_parse(&self->json);
    TRY(self->json.status);
    json_went_well(self->file, json_object_set_new(object, key.text, value) == 0);
    return self->file->status;
}

static bool key_is(const reader *self, const char *key)
{
    return span_equals(span_in(&self->json.value), span_of(key));
}

static snug_status read_prefix(reader *self, const json_t *settings)
{
    return read_span(self->model->memory, self->file, settings, "continuing_subword_prefix", "", &self->model->prefix);
}

/* Merges need the vocabulary and the prefix. If those come later in the file, they wait for a second pass. */
static snug_status read_model(reader *self, json_t *settings, bool is_second_pass)
{
    json_stream *json = &self->json;
    for (json_stream_expect(json, '{'); json_stream_more(json, '}') && json_stream_key(json);) {
        const bool can_merge =
            is_second_pass || (self->model->size && json_object_get(settings, "continuing_subword_prefix"));
        self->has_merges |= key_is(self, "merges");
        if (key_is(self, "merges") && can_merge) {
            TRY(read_prefix(self, settings));
            TRY(read_merges(self));
        } else if (key_is(self, "merges") || is_second_pass || (key_is(self, "vocab") && self->model->size)) {
            json_stream_skip(json);
        } else if (key_is(self, "vocab")) {
            TRY(json_stream_peek(json) == '[' ? read_scores(self) : read_ids(self));
        } else {
            TRY(read_member(self, settings));
        }
    }
    return json->status;
}

static snug_status read_pass(reader *self, json_t *settings, bool is_second_pass)
{
    json_stream *json = &self->json;
    if (json_stream_peek(json) == 'v')
        return REFUSE(self->file->host, "%s is a Git LFS pointer; run `git lfs pull` in its folder", json->path);
    for (json_stream_expect(json, '{'); json_stream_more(json, '}') && json_stream_key(json);)
        TRY(key_is(self, "model") ? read_model(self, settings, is_second_pass) : read_member(self, self->file->root));
    return json_stream_finish(json);
}

/* Older files name no type. */
static snug_status read_settings(reader *self, const json_t *settings)
{
    json_file *file = self->file;
    model *filled = self->model;
    const char *found = filled->scores.bytes ? "Unigram" : self->has_merges ? "BPE" : "WordPiece";
    const char *type = json_read_text(file, settings, "type", found),
               *unknown = json_read_text(file, settings, "unk_token", NULL);
    if (filled->size == 0)
        json_refuse(file, "model", "has no vocabulary");
    if (strcmp(type, found) != 0)
        json_refuse(
            file, "model",
            "is of the type \"%s\", and Snug reads BPE, WordPiece and Unigram, each with its own kind of vocabulary",
            type);
    if (json_read_real(file, settings, "dropout", 0, 0, 1) != 0)
        json_refuse(file, "dropout", "makes the ids random; set it to null");
    filled->kind = filled->scores.bytes ? MODEL_UNIGRAM : self->has_merges ? MODEL_BPE : MODEL_WORDPIECE;
    filled->unknown = unknown
                          ? vocabulary_find(&filled->words, span_of(unknown))
                          : (int32_t)json_read_count(file, settings, "unk_id", NO_TOKEN, NO_TOKEN, filled->size - 1);
    filled->falls_back_to_bytes = json_read_flag(file, settings, "byte_fallback", false);
    filled->fuses_unknown = json_read_flag(file, settings, "fuse_unk", false);
    filled->takes_whole_words = json_read_flag(file, settings, "ignore_merges", false);
    if (filled->kind == MODEL_WORDPIECE)
        filled->max_word_characters = json_read_count(file, settings, "max_input_chars_per_word", -1, 0, INT32_MAX);
    TRY(read_prefix(self, settings));
    return read_span(filled->memory, file, settings, "end_of_word_suffix", "", &filled->suffix);
}

static snug_status read_whole_tokenizer(reader *self)
{
    json_t *settings = json_object();
    if (!json_went_well(self->file, json_object_set_new(self->file->root, "model", settings) == 0))
        return self->file->status;
    TRY(read_pass(self, settings, false));
    if (self->has_merges && !self->model->merges.bytes) {
        lines_rewind(&self->lines);
        self->json = json_stream_start(&self->lines, self->file->path);
        TRY(read_pass(self, settings, true));
    }
    return read_settings(self, settings);
}

snug_status read_tokenizer_json(json_file *file, model *out_model)
{
    out_model->path = file->path;
    return read_file(file->path, read_whole_tokenizer, &(reader){.model = out_model, .file = file});
}

/* ---- The older files ---- */

static snug_status read_vocab_json(reader *self)
{
    TRY(read_ids(self));
    TRY(json_stream_finish(&self->json));
    return self->model->size ? SNUG_OK : REFUSE(self->model->memory->host, "%s has no vocabulary", self->json.path);
}

/* Gives a NULL text at the end. */
static snug_status next_short_line(reader *self, span *out_line)
{
    text_line line;
    TRY(lines_next(&self->lines, &line));
    *out_line = (span){line.text, line.length};
    if (line.text &&
        (line.continues || line.number > MAX_TOKEN_ID || valid_utf8_bytes(line.text, line.length) < line.length))
        return REFUSE(self->model->memory->host, "%s line %" PRId64 ": this is not a list of word pieces",
                      self->json.path, line.number);
    return SNUG_OK;
}

static snug_status read_merges_txt(reader *self)
{
    for (span line;;) {
        TRY(next_short_line(self, &line));
        if (!line.text)
            return SNUG_OK;
        if (line.length)
            TRY(add_merge_line(self, line));
    }
}

static snug_status read_vocab_txt(reader *self)
{
    for (span line;; self->model->size++) {
        TRY(next_short_line(self, &line));
        if (!line.text)
            return SNUG_OK;
        TRY(vocabulary_add(self->model->memory, &self->model->words, without_trailing(line, is_white_space),
                           self->model->size));
    }
}

snug_status read_vocab_and_merges(const char *vocab_path, const char *merges_path, model *out_model)
{
    *out_model = (model){out_model->memory, vocab_path, MODEL_BPE, .unknown = NO_TOKEN};
    TRY(read_file(vocab_path, read_vocab_json, &(reader){.model = out_model}));
    return read_file(merges_path, read_merges_txt, &(reader){.model = out_model});
}

snug_status read_vocab_lines(const char *path, const char *unknown, model *out_model)
{
    *out_model = (model){out_model->memory, path, MODEL_WORDPIECE, .prefix = span_of("##"),
                         .max_word_characters = USUAL_WORD_CHARACTERS};
    TRY(read_file(path, read_vocab_txt, &(reader){.model = out_model}));
    out_model->unknown = vocabulary_find(&out_model->words, span_of(unknown));
    return SNUG_OK;
}
