/* The files that tokenizers are published as. A feature that would change the ids and is not here is refused. */
#include "tokenizer.h"

#include "data/shared/check.h"
#include "data/shared/lines.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <utf8proc.h>

enum { MAX_FILE_BYTES = 64 << 20, MAX_PIECE_BYTES = 4096 };

typedef struct loader {
    tokenizer *self;
    snug_host *host;
    char path[PATH_MAX]; /* of the file in hand */
    json_t *config, *main;
    line_reader lines;
    uint8_t unprintable[68]; /* the bytes that byte-level files spell as U+0100 and on */
} loader;

static bool choose_file(loader *state, const char *name)
{
    snprintf(state->path, sizeof state->path, "%s/%s", state->self->folder, name);
    return access(state->path, F_OK) == 0;
}

static snug_status read_json(loader *state, json_t **out_json)
{
    data_file file;
    json_error_t error;
    TRY(file_open(state->host, state->path, &file));
    const int64_t bytes = file.bytes;
    file_close(&file);
    if (bytes > MAX_FILE_BYTES)
        return REFUSE(state->host, "%s is larger than the limit of %d MiB", state->path, MAX_FILE_BYTES >> 20);
    if (!(*out_json = json_load_file(state->path, JSON_DECODE_INT_AS_REAL, &error)))
        return REFUSE(state->host, "%s line %d: %s; fetch it again", state->path, error.line, error.text);
    return SNUG_OK;
}

static const char *string_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is_type(const json_t *object, const char *type)
{
    return strcmp(string_in(object, "type"), type) == 0;
}

static bool flag_in(const json_t *object, const char *key, bool fallback)
{
    const json_t *flag = json_object_get(object, key);
    return json_is_boolean(flag) ? json_is_true(flag) : fallback;
}

static snug_status refuse_feature(const loader *state, const char *what, const char *which)
{
    return REFUSE(state->host, "%s has %s \"%s\"; Snug reads byte-level BPE, as GPT-2 has, and WordPiece, as BERT has",
                  state->path, what, which);
}

/* Byte-level files spell each byte as a printable character. This appends the bytes. */
static snug_status append_piece(const loader *state, const char *text, int64_t length)
{
    tokenizer *self = state->self;
    for (int64_t place = 0, step; place < length; place += step) {
        int32_t code;
        step = snug_max(1, utf8proc_iterate((const uint8_t *)text + place, length - place, &code));
        const bool is_byte = self->is_bpe && code >= 0 && code < 256 + (int32_t)sizeof state->unprintable;
        const uint8_t byte = is_byte && code >= 256 ? state->unprintable[code - 256] : (uint8_t)code;
        TRY(buffer_append(self->memory, &self->scratch, is_byte ? (const char *)&byte : text + place,
                          is_byte ? 1 : step));
    }
    return SNUG_OK;
}

static snug_status read_id(const loader *state, const json_t *number, const char *piece, int32_t *out_id)
{
    const double id = json_is_number(number) ? json_number_value(number) : -1;
    if (id < 0 || id > MAX_TOKEN_ID)
        return REFUSE(state->host, "%s gives \"%s\" no id from 0 to %d", state->path, piece, MAX_TOKEN_ID);
    *out_id = (int32_t)id;
    return SNUG_OK;
}

static snug_status add_vocabulary(const loader *state, json_t *vocabulary)
{
    tokenizer *self = state->self;
    for (void *item = json_object_iter(vocabulary); item; item = json_object_iter_next(vocabulary, item)) {
        const char *text = json_object_iter_key(item);
        int32_t id, piece;
        self->scratch.bytes = 0;
        TRY(read_id(state, json_object_iter_value(item), text, &id));
        TRY(append_piece(state, text, (int64_t)strlen(text)));
        TRY(tokenizer_add_piece(self, self->scratch.data, self->scratch.bytes, id, &piece));
    }
    return self->pieces.count ? SNUG_OK : REFUSE(state->host, "%s has no vocabulary", state->path);
}

static snug_status add_merge(const loader *state, const char *left, int64_t left_length, const char *right,
                             int64_t right_length)
{
    tokenizer *self = state->self;
    self->scratch.bytes = 0;
    TRY(append_piece(state, left, left_length));
    const int64_t middle = self->scratch.bytes;
    TRY(append_piece(state, right, right_length));
    const char *both = self->scratch.data;
    const int32_t ids[] = {tokenizer_find(self, both, middle),
                           tokenizer_find(self, both + middle, self->scratch.bytes - middle),
                           tokenizer_find(self, both, self->scratch.bytes)};
    if (ids[0] == NO_TOKEN || ids[1] == NO_TOKEN || ids[2] == NO_TOKEN ||
        self->bpe.merge_count + 1 >= self->bpe.slot_count)
        return REFUSE(state->host, "%s: merge %d is not a pair from the vocabulary; fetch the files again", state->path,
                      self->bpe.merge_count + 1);
    bpe_add_merge(&self->bpe, ids[0], ids[1], ids[2]);
    return SNUG_OK;
}

static snug_status add_merge_line(const loader *state, const char *text, int64_t length)
{
    const char *space = memchr(text, ' ', (size_t)length);
    const int64_t left = space ? space - text : length;
    return add_merge(state, text, left, text + left + (space != NULL), snug_max(0, length - left - 1));
}

static snug_status add_special(tokenizer *self, const char *text, int32_t id, bool strips_left, bool strips_right)
{
    added_token token = {.strips_left = strips_left, .strips_right = strips_right};
    const int64_t length = (int64_t)strlen(text);
    if (length == 0 || length > MAX_ADDED_BYTES)
        return REFUSE(self->memory->host, "the tokenizer in %s has an added token that is empty or over %d bytes",
                      self->folder, MAX_ADDED_BYTES);
    TRY(tokenizer_add_piece(self, text, length, id, &token.piece));
    self->starts_added[(uint8_t)*text] = true;
    return buffer_append(self->memory, &self->added, &token, sizeof token);
}

static int32_t find_named(const tokenizer *self, const char *text)
{
    return *text ? tokenizer_find(self, text, (int64_t)strlen(text)) : NO_TOKEN;
}

/* ---- vocab.txt, or vocab.json with merges.txt ---- */

static snug_status read_merges_file(loader *state)
{
    text_line line;
    TRY(lines_open(state->self->memory, state->path, NULL, false, MAX_PIECE_BYTES, &state->lines));
    do
        TRY(lines_next(&state->lines, &line));
    while (line.text);
    TRY(bpe_start(state->self, NULL, line.number));
    for (lines_rewind(&state->lines);;) {
        TRY(lines_next(&state->lines, &line));
        if (!line.text)
            return SNUG_OK;
        if (line.length && !(line.number == 1 && line.length >= 8 && memcmp(line.text, "#version", 8) == 0))
            TRY(add_merge_line(state, line.text, line.length));
    }
}

static snug_status read_vocabulary_file(loader *state)
{
    tokenizer *self = state->self;
    bool has_capitals = false;
    TRY(lines_open(self->memory, state->path, NULL, false, MAX_PIECE_BYTES, &state->lines));
    for (;;) {
        text_line line;
        int32_t piece;
        TRY(lines_next(&state->lines, &line));
        if (!line.text)
            break;
        if (line.continues || line.number > MAX_TOKEN_ID)
            return REFUSE(state->host, "%s line %" PRId64 ": this is not a list of word pieces", state->path,
                          line.number);
        has_capitals |= line.length > 1 && line.text[0] >= 'A' && line.text[0] <= 'Z';
        TRY(tokenizer_add_piece(self, line.text, line.length, (int32_t)line.number - 1, &piece));
    }
    self->wordpiece = (wordpiece){!has_capitals, !has_capitals, true, find_named(self, "[UNK]")};
    return SNUG_OK;
}

/* These files do not say which tokens are special, so the usual names do. */
static snug_status add_usual_specials(tokenizer *self)
{
    static const char *const bert[] = {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", NULL};
    static const char *const roberta[] = {"<s>", "</s>", "<pad>", "<unk>", "<mask>", NULL};
    static const char *const gpt2[] = {"", "", "<|endoftext|>", NULL};
    const char *const *usual = !self->is_bpe ? bert : find_named(self, *roberta) != NO_TOKEN ? roberta : gpt2;
    self->first = find_named(self, usual[0]);
    self->last = find_named(self, usual[1]);
    for (; *usual; usual++)
        if (find_named(self, *usual) != NO_TOKEN)
            TRY(add_special(self, *usual, find_named(self, *usual), strcmp(*usual, "<mask>") == 0, false));
    return SNUG_OK;
}

/* ---- tokenizer.json ---- */

static snug_status read_word_pattern(const loader *state, const char **out_pattern)
{
    const json_t *parter = json_object_get(state->main, "pre_tokenizer"),
                 *steps = json_object_get(parter, "pretokenizers");
    const json_t *split = json_array_size(steps) == 2 ? json_array_get(steps, 0) : NULL;
    const json_t *bytes = split ? json_array_get(steps, 1) : parter;
    *out_pattern = json_string_value(json_object_get(json_object_get(split, "pattern"), "Regex"));
    if (split &&
        (!*out_pattern || strcmp(string_in(split, "behavior"), "Isolated") != 0 || flag_in(split, "invert", false)))
        return refuse_feature(state, "the pre-tokenizer", string_in(split, "type"));
    if (!is_type(bytes, "ByteLevel") || flag_in(bytes, "use_regex", true) == (split != NULL))
        return refuse_feature(state, "the pre-tokenizer", string_in(parter, "type"));
    return flag_in(bytes, "add_prefix_space", false) ? refuse_feature(state, "the setting", "add_prefix_space")
                                                     : SNUG_OK;
}

static snug_status read_bpe(const loader *state, const json_t *model)
{
    tokenizer *self = state->self;
    const json_t *normalizer = json_object_get(state->main, "normalizer"), *merges = json_object_get(model, "merges");
    const char *pattern;
    self->composes = is_type(normalizer, "NFC");
    if (json_is_object(normalizer) && !self->composes)
        return refuse_feature(state, "the normalizer", string_in(normalizer, "type"));
    if (*string_in(model, "end_of_word_suffix"))
        return refuse_feature(state, "the word suffix", string_in(model, "end_of_word_suffix"));
    TRY(read_word_pattern(state, &pattern));
    TRY(add_vocabulary(state, json_object_get(model, "vocab")));
    TRY(bpe_start(self, pattern, (int64_t)json_array_size(merges)));
    self->bpe.takes_whole_words = flag_in(model, "ignore_merges", false);
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *pair = json_array_get(merges, i), *left = json_array_get(pair, 0),
                     *right = json_array_get(pair, 1);
        TRY(json_is_string(pair) ? add_merge_line(state, json_string_value(pair), (int64_t)json_string_length(pair))
                                 : add_merge(state, json_string_value(left), (int64_t)json_string_length(left),
                                             json_string_value(right), (int64_t)json_string_length(right)));
    }
    return SNUG_OK;
}

static snug_status read_wordpiece(const loader *state, const json_t *model)
{
    tokenizer *self = state->self;
    const json_t *normalizer = json_object_get(state->main, "normalizer");
    const json_t *parter = json_object_get(state->main, "pre_tokenizer");
    if (!is_type(normalizer, "BertNormalizer") || !flag_in(normalizer, "clean_text", true))
        return refuse_feature(state, "the normalizer", string_in(normalizer, "type"));
    if (!is_type(parter, "BertPreTokenizer"))
        return refuse_feature(state, "the pre-tokenizer", string_in(parter, "type"));
    if (strcmp(string_in(model, "continuing_subword_prefix"), "##") != 0)
        return refuse_feature(state, "the piece prefix", string_in(model, "continuing_subword_prefix"));
    TRY(add_vocabulary(state, json_object_get(model, "vocab")));
    const bool lowercases = flag_in(normalizer, "lowercase", true);
    self->wordpiece =
        (wordpiece){lowercases, flag_in(normalizer, "strip_accents", lowercases),
                    flag_in(normalizer, "handle_chinese_chars", true), find_named(self, string_in(model, "unk_token"))};
    return SNUG_OK;
}

/* The token that a post-processor puts on one side of a sentence. */
static int32_t read_frame(const tokenizer *self, const json_t *processor, bool before)
{
    const json_t *steps = json_object_get(processor, "processors");
    if (json_array_size(steps))
        processor = json_array_get(steps, json_array_size(steps) - 1);
    const json_t *layout = json_object_get(processor, "single");
    const json_t *item = json_array_get(layout, before ? 0 : json_array_size(layout) - 1);
    const char *named = json_string_value(json_array_get(json_object_get(processor, before ? "cls" : "sep"), 0));
    return find_named(self, named ? named : string_in(json_object_get(item, "SpecialToken"), "id"));
}

static snug_status read_tokenizer_json(loader *state)
{
    tokenizer *self = state->self;
    TRY(read_json(state, &state->main));
    const json_t *model = json_object_get(state->main, "model"), *added = json_object_get(state->main, "added_tokens");
    self->is_bpe = json_object_get(model, "merges") != NULL;
    if (!self->is_bpe && !json_object_get(model, "max_input_chars_per_word"))
        return refuse_feature(state, "a model of the type", string_in(model, "type"));
    TRY(self->is_bpe ? read_bpe(state, model) : read_wordpiece(state, model));
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        int32_t id;
        TRY(read_id(state, json_object_get(token, "id"), string_in(token, "content"), &id));
        TRY(add_special(self, string_in(token, "content"), id, flag_in(token, "lstrip", false),
                        flag_in(token, "rstrip", false)));
    }
    self->first = read_frame(self, json_object_get(state->main, "post_processor"), true);
    self->last = read_frame(self, json_object_get(state->main, "post_processor"), false);
    return SNUG_OK;
}

/* ---- tokenizer_config.json, which has the last word ---- */

static int32_t configured_token(const loader *state, const char *key, const char *usual)
{
    const json_t *token = json_object_get(state->config, key);
    const char *name = json_is_string(token) ? json_string_value(token) : string_in(token, "content");
    return find_named(state->self, *name ? name : usual);
}

static snug_status apply_config(const loader *state)
{
    tokenizer *self = state->self;
    wordpiece *rules = &self->wordpiece;
    self->end_of_text = configured_token(state, "eos_token", self->last == NO_TOKEN ? "<|endoftext|>" : "");
    if (self->end_of_text == NO_TOKEN)
        self->end_of_text = self->last;
    self->padding = configured_token(state, "pad_token", self->is_bpe ? "<pad>" : "[PAD]");
    if (self->padding == NO_TOKEN)
        self->padding = (int32_t)snug_max(self->end_of_text, 0);
    if (self->is_bpe)
        return flag_in(state->config, "add_prefix_space", false)
                   ? refuse_feature(state, "beside it the setting", "add_prefix_space")
                   : SNUG_OK;
    rules->lowercases = flag_in(state->config, "do_lower_case", rules->lowercases);
    rules->strips_accents =
        flag_in(state->config, "strip_accents", flag_in(state->config, "do_lower_case", rules->strips_accents));
    rules->splits_chinese = flag_in(state->config, "tokenize_chinese_chars", rules->splits_chinese);
    return rules->unknown == NO_TOKEN
               ? REFUSE(state->host, "%s has no token for unknown words, such as [UNK]", state->path)
               : SNUG_OK;
}

static snug_status load(loader *state)
{
    tokenizer *self = state->self;
    TRY(buffer_reserve(self->memory, &self->scratch, MAX_PIECE_BYTES));
    if (choose_file(state, "tokenizer_config.json"))
        TRY(read_json(state, &state->config));
    if (choose_file(state, "tokenizer.json")) {
        TRY(read_tokenizer_json(state));
        return apply_config(state);
    }
    if ((self->is_bpe = choose_file(state, "vocab.json"))) {
        TRY(read_json(state, &state->main));
        TRY(add_vocabulary(state, state->main));
        choose_file(state, "merges.txt");
        TRY(read_merges_file(state));
    } else if (choose_file(state, "vocab.txt")) {
        TRY(read_vocabulary_file(state));
    } else {
        return REFUSE(state->host, "%s is not a folder with tokenizer.json, or vocab.json and merges.txt, or vocab.txt",
                      self->folder);
    }
    TRY(add_usual_specials(self));
    return apply_config(state);
}

snug_status tokenizer_load(ledger *memory, const char *folder, tokenizer *out_tokenizer)
{
    *out_tokenizer = (tokenizer){.memory = memory, .folder = folder};
    loader state = {.self = out_tokenizer, .host = memory->host};
    for (int byte = 0, count = 0; byte < 256; byte++)
        if (byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD)
            state.unprintable[count++] = (uint8_t)byte;
    const snug_status status = load(&state);
    json_decref(state.config);
    json_decref(state.main);
    lines_close(&state.lines);
    return status;
}
