/* The files that a tokenizer is published as. Beside the vocabulary's own, transformers reads three that name special
 * tokens and change some settings, and so does this. */
#include "tokenizer.h"

#include "data/shared/check.h"
#include "model_file.h"
#include "steps.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_ADDED_BYTES = 1024 };

typedef struct loader {
    tokenizer *self;
    json_file pipeline; /* tokenizer.json less its vocabulary, or what stands in for it */
    json_file config, other;
    int32_t next_id;
} loader;

bool tokenizer_has_file(const tokenizer *self, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", self->folder, name);
    return access(path, F_OK) == 0;
}

/* Leaves no root if there is no such file. */
static snug_status open_if_there(const tokenizer *self, const char *name, json_file *file)
{
    json_decref(file->root);
    *file = (json_file){.host = self->memory->host, .path = self->folder};
    return tokenizer_has_file(self, name) ? json_file_open(file->host, self->folder, name, file) : SNUG_OK;
}

static snug_status read_config(loader *state)
{
    tokenizer *self = state->self;
    TRY(open_if_there(self, "tokenizer_config.json", &state->config));
    TRY(open_if_there(self, "special_tokens_map.json", &state->other));
    self->config = state->config.root ? json_incref(state->config.root) : json_object();
    const bool is_current = json_member(self->config, "added_tokens_decoder") != NULL;
    json_went_well(&state->config, self->config && (!state->other.root ||
                                                    (is_current ? json_object_update_missing : json_object_update)(
                                                        self->config, state->other.root) == 0));
    return state->config.status;
}

const char *configured_content(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* NO_TOKEN for NULL too. */
static int32_t find_token(const tokenizer *self, const char *content)
{
    const added_token *added = content ? added_find(&self->added, span_of(content)) : NULL;
    return added ? added->id : content ? vocabulary_find(&self->model.words, span_of(content)) : NO_TOKEN;
}

static const char *configured(const tokenizer *self, const char *key, const char *usual)
{
    const char *content = configured_content(json_member(self->config, key));
    return content ? content : usual;
}

/* ---- The older files, which leave the pipeline to be understood ---- */

static bool has_capitals(const vocabulary *words)
{
    for (int32_t number = 0; number < words->pieces.count; number++) {
        const span piece = vocabulary_piece(words, number);
        if (piece.length > 1 && *piece.text >= 'A' && *piece.text <= 'Z')
            return true;
    }
    return false;
}

/* `usual` has the tokens for the first of these roles, unless the config names others. */
static bool describe_specials(const tokenizer *self, const char *const *usual, json_t *root)
{
    static const char *const roles[] = {"cls_token", "sep_token", "pad_token", "unk_token", "mask_token"};
    json_t *added = json_array();
    bool is_made = json_object_set_new(root, "added_tokens", added) == 0;
    for (int32_t i = 0; usual[i] && is_made; i++) {
        const char *content = configured(self, roles[i], usual[i]);
        if (find_token(self, content) != NO_TOKEN)
            is_made = json_array_append_new(added, json_pack("{ss sb sb}", "content", content, "special", true,
                                                             "lstrip", strcmp(content, "<mask>") == 0)) == 0;
    }
    return is_made;
}

static snug_status describe_older(loader *state)
{
    static const char *const bert[] = {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", NULL};
    static const char *const roberta[] = {"<s>", "</s>", "<pad>", "<unk>", "<mask>", NULL};
    static const char *const gpt2[] = {"<|endoftext|>", NULL};
    const tokenizer *self = state->self;
    const bool is_bert = self->model.kind == MODEL_WORDPIECE;
    const char *const *usual = is_bert ? bert : find_token(self, *roberta) != NO_TOKEN ? roberta : gpt2;
    json_t *root = state->pipeline.root =
        is_bert ? json_pack("{s{ss sb} s{ss} s{ss}}", "normalizer", "type", "BertNormalizer", "lowercase",
                            !has_capitals(&self->model.words), "pre_tokenizer", "type", "BertPreTokenizer", "decoder",
                            "type", "WordPiece")
                : json_pack("{s{ss sb} s{ss}}", "pre_tokenizer", "type", "ByteLevel", "add_prefix_space", false,
                            "decoder", "type", "ByteLevel");
    bool is_made = root && describe_specials(self, usual, root);
    const char *cls = configured(self, "cls_token", usual[0]), *sep = configured(self, "sep_token", usual[1]);
    if (is_made && usual != gpt2 && !json_member(self->config, "add_bos_token") && find_token(self, cls) != NO_TOKEN &&
        find_token(self, sep) != NO_TOKEN)
        is_made =
            json_object_set_new(root, "post_processor",
                                json_pack("{ss s[si] s[si]}", "type",
                                          strcmp(cls, *roberta) == 0 ? "RobertaProcessing" : "BertProcessing", "cls",
                                          cls, find_token(self, cls), "sep", sep, find_token(self, sep))) == 0;
    state->pipeline.path = self->model.path;
    json_went_well(&state->pipeline, is_made);
    return state->pipeline.status;
}

static snug_status read_vocabulary(loader *state)
{
    tokenizer *self = state->self;
    snug_host *host = self->memory->host;
    const char *name = tokenizer_has_file(self, "tokenizer.json") ? "tokenizer.json"
                       : tokenizer_has_file(self, "vocab.json")   ? "vocab.json"
                                                                  : "vocab.txt";
    if (!tokenizer_has_file(self, name))
        return REFUSE(
            host, "%s is not a folder with tokenizer.json, or vocab.json and merges.txt, or vocab.txt%s", self->folder,
            tokenizer_has_file(self, "tokenizer.model") || tokenizer_has_file(self, "spiece.model")
                ? "; the tokenizer's save_pretrained in transformers writes tokenizer.json from a SentencePiece model"
                : "");
    const char *path = path_in(host, self->folder, name), *merges = path_in(host, self->folder, "merges.txt");
    if (!path || !merges)
        return SNUG_OUT_OF_MEMORY;
    state->pipeline = (json_file){.host = host, .path = path};
    if (strcmp(name, "tokenizer.json") == 0) {
        state->pipeline.root = json_object();
        return read_tokenizer_json(&state->pipeline, &self->model);
    }
    TRY(strcmp(name, "vocab.json") == 0 ? read_vocab_and_merges(path, merges, &self->model)
                                        : read_vocab_lines(path, configured(self, "unk_token", "[UNK]"), &self->model));
    return describe_older(state);
}

/* ---- The pipeline ---- */

static void override_setting(loader *state, const char *stage, const char *type, const char *setting, const char *key)
{
    json_t *step = json_member(state->pipeline.root, stage), *flag = json_member(state->self->config, key);
    if (step_is(step, type) && json_is_boolean(flag))
        json_went_well(&state->pipeline, json_object_set(step, setting, flag) == 0);
}

static snug_status read_stages(loader *state)
{
    tokenizer *self = state->self;
    json_file *file = &state->pipeline;
    override_setting(state, "normalizer", "BertNormalizer", "lowercase", "do_lower_case");
    override_setting(state, "normalizer", "BertNormalizer", "strip_accents", "strip_accents");
    override_setting(state, "normalizer", "BertNormalizer", "handle_chinese_chars", "tokenize_chinese_chars");
    override_setting(state, "pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space");
    TRY(normalizer_read(self->memory, file, &self->normalizer));
    TRY(pre_tokenizer_read(self->memory, file, &self->pre_tokenizer));
    TRY(frames_read(file, &self->single, &self->pair));
    TRY(decoder_read(self->memory, file, &self->decoder));
    const char *unknown = json_string_value(json_member(json_member(file->root, "model"), "unk_token"));
    if (unknown && self->model.unknown == NO_TOKEN && !self->pre_tokenizer.spells_bytes &&
        !self->model.falls_back_to_bytes)
        json_refuse(file, "unk_token", "is \"%s\", which is not in the vocabulary", unknown);
    TRY(file->status);
    switch (self->model.kind) {
    case MODEL_BPE: return bpe_finish(&self->model);
    case MODEL_WORDPIECE: return wordpiece_finish(&self->model);
    default: return unigram_finish(&self->model);
    }
}

/* ---- Added tokens ---- */

/* As in the `tokenizers` library, a new one gets the next free id, whatever id its file gives. */
static snug_status add_token(loader *state, json_file *file, const char *content, const json_t *flags, bool is_special)
{
    tokenizer *self = state->self;
    is_special = json_read_flag(file, flags, "special", is_special);
    added_token token = {.id = find_token(self, content),
                         .strips_left = json_read_flag(file, flags, "lstrip", false),
                         .strips_right = json_read_flag(file, flags, "rstrip", false),
                         .is_single_word = json_read_flag(file, flags, "single_word", false),
                         .is_normalized = json_read_flag(file, flags, "normalized", !is_special),
                         .is_special = is_special};
    if (!content || strlen(content) > MAX_ADDED_BYTES || state->next_id >= MAX_TOKEN_ID)
        json_refuse(file, "content", "of an added token is missing or over %d bytes, or there are too many",
                    MAX_ADDED_BYTES);
    if (file->status || !content || !*content)
        return file->status;
    token.id = token.id == NO_TOKEN ? state->next_id : token.id;
    state->next_id = (int32_t)snug_max(state->next_id, token.id + 1);
    return added_put(self->memory, &self->added, span_of(content), token);
}

typedef struct numbered_token {
    double id;
    const char *content;
    const json_t *flags;
} numbered_token;

static int compare_numbered(const void *a, const void *b)
{
    const double first = ((const numbered_token *)a)->id, second = ((const numbered_token *)b)->id;
    return (first > second) - (first < second);
}

/* In the order of their ids, from {"id": token} or {"content": id}. */
static snug_status add_numbered_tokens(loader *state, json_file *file, json_t *tokens)
{
    ledger *memory = state->self->memory;
    const char *key;
    json_t *value;
    buffer list = {0};
    json_object_foreach (tokens, key, value) {
        const numbered_token token =
            json_is_number(value) ? (numbered_token){json_number_value(value), key, NULL}
                                  : (numbered_token){(double)strtol(key, NULL, 10), configured_content(value), value};
        if (token.flags || !added_find(&state->self->added, span_of(key)))
            TRY(buffer_append(memory, &list, &token, sizeof token));
    }
    const numbered_token *sorted = list.data;
    if (sorted)
        qsort(list.data, (size_t)BUFFER_COUNT(list, numbered_token), sizeof *sorted, compare_numbered);
    for (int64_t i = 0; sorted && i < BUFFER_COUNT(list, numbered_token); i++)
        TRY(add_token(state, file, sorted[i].content, sorted[i].flags, false));
    buffer_free(memory, &list);
    return SNUG_OK;
}

/* One that the vocabulary lacks would get an id that the model lacks. */
static snug_status add_named_special(loader *state, const json_t *token)
{
    const char *content = configured_content(token);
    if (find_token(state->self, content) == NO_TOKEN)
        return SNUG_OK;
    const added_token *known = added_find(&state->self->added, span_of(content));
    if (!known)
        return add_token(state, &state->config, content, json_is_object(token) ? token : NULL, true);
    added_token special = *known;
    special.is_special = true;
    return added_put(state->self->memory, &state->self->added, span_of(content), special);
}

static snug_status read_added_tokens(loader *state)
{
    static const char *const named[] = {"bos_token",           "eos_token", "unk_token",  "sep_token",
                                        "pad_token",           "cls_token", "mask_token", "additional_special_tokens",
                                        "extra_special_tokens"};
    tokenizer *self = state->self;
    const json_t *own = json_member(state->pipeline.root, "added_tokens");
    state->next_id = self->model.size;
    for (size_t i = 0; i < json_array_size(own); i++)
        TRY(add_token(state, &state->pipeline, configured_content(json_array_get(own, i)), json_array_get(own, i),
                      false));
    TRY(add_numbered_tokens(state, &state->config, json_member(self->config, "added_tokens_decoder")));
    TRY(open_if_there(self, "added_tokens.json", &state->other));
    TRY(add_numbered_tokens(state, &state->other, state->other.root));
    for (size_t i = 0; i < sizeof named / sizeof *named; i++) {
        const json_t *given = json_member(self->config, named[i]);
        TRY(add_named_special(state, given));
        for (size_t k = 0; k < json_array_size(given); k++)
            TRY(add_named_special(state, json_array_get(given, k)));
    }
    return added_finish(self->memory, &self->added, &self->normalizer);
}

/* ---- Tokens with a role ---- */

bool tokenizer_is_end(const tokenizer *self, int64_t id)
{
    for (int64_t i = 0; i < BUFFER_COUNT(self->end_ids, int64_t); i++)
        if (((const int64_t *)self->end_ids.data)[i] == id)
            return true;
    return false;
}

snug_status tokenizer_add_end(tokenizer *self, int64_t id)
{
    return id < 0 || tokenizer_is_end(self, id) ? SNUG_OK : buffer_append(self->memory, &self->end_ids, &id, sizeof id);
}

static snug_status read_end_ids(loader *state, const char *name)
{
    enum { MAX_END_IDS = 64 };
    TRY(open_if_there(state->self, name, &state->other));
    const json_t *given = json_member(state->other.root, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1) && i < MAX_END_IDS; i++) {
        const json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        if (json_is_integer(id) && json_integer_value(id) <= MAX_TOKEN_ID)
            TRY(tokenizer_add_end(state->self, json_integer_value(id)));
    }
    return SNUG_OK;
}

static snug_status read_roles(loader *state)
{
    tokenizer *self = state->self;
    const int32_t start = find_token(self, configured(self, "bos_token", NULL));
    if (!json_member(state->pipeline.root, "model") && self->single.count == 1 && start != NO_TOKEN &&
        json_is_true(json_member(self->config, "add_bos_token"))) {
        self->single = (frame){{{start, 0}, {FIRST_TEXT, 0}}, 2};
        self->pair = (frame){{{start, 0}, {FIRST_TEXT, 0}, {start, 1}, {SECOND_TEXT, 1}}, 4};
    }
    const int32_t closing = self->single.items[self->single.count - 1].id;
    self->end_of_text = find_token(self, configured(self, "eos_token", closing < 0 ? "<|endoftext|>" : NULL));
    if (self->end_of_text == NO_TOKEN && closing >= 0)
        self->end_of_text = closing;
    TRY(tokenizer_add_end(self, self->end_of_text));
    TRY(read_end_ids(state,
                     tokenizer_has_file(self, "generation_config.json") ? "generation_config.json" : "config.json"));
    if (self->end_of_text == NO_TOKEN && self->end_ids.bytes)
        self->end_of_text = (int32_t)((const int64_t *)self->end_ids.data)[0];
    self->padding =
        find_token(self, configured(self, "pad_token", self->model.kind == MODEL_WORDPIECE ? "[PAD]" : "<pad>"));
    if (self->padding == NO_TOKEN)
        self->padding = (int32_t)snug_max(self->end_of_text, 0);
    return SNUG_OK;
}

static snug_status load(loader *state)
{
    TRY(read_config(state));
    TRY(read_vocabulary(state));
    TRY(read_stages(state));
    TRY(read_added_tokens(state));
    TRY(read_roles(state));
    json_object_del(state->self->config, "added_tokens_decoder"); /* it can be megabytes */
    return tokenizer_index_ids(state->self);
}

snug_status tokenizer_load(ledger *memory, const char *folder, tokenizer *out_tokenizer)
{
    *out_tokenizer = (tokenizer){.memory = memory, .folder = folder, .model.memory = memory};
    loader state = {.self = out_tokenizer};
    const snug_status status = load(&state);
    normalizer_add_doubts(&out_tokenizer->normalizer, &out_tokenizer->doubted);
    pre_tokenizer_add_doubts(&out_tokenizer->pre_tokenizer, &out_tokenizer->doubted);
    json_decref(state.pipeline.root);
    json_decref(state.config.root);
    json_decref(state.other.root);
    return status;
}

void tokenizer_close(tokenizer *self)
{
    normalizer_close(&self->normalizer);
    pre_tokenizer_close(&self->pre_tokenizer);
    json_decref(self->config);
}
