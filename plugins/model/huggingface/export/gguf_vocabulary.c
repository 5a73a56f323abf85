/* tokenizer.json in llama.cpp's terms. That has its own tokenizers, which a file only names and gives a vocabulary. */
#include "gguf.h"

#include "common/text.h"

#include <inttypes.h>

enum { NORMAL_TOKEN = 1, UNKNOWN_TOKEN, CONTROL_TOKEN, USER_TOKEN, UNUSED_TOKEN, BYTE_TOKEN };
enum { LONGEST_MERGE = 4096 };

#define SPACE_MARK "\xE2\x96\x81"
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS CONTRACTIONS "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+"
#define UPPER "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define REST(line_ends) "| ?[^\\s\\p{L}\\p{N}]+[" line_ends "]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* The patterns that split a text for byte-level BPE, and their names with and without `ignore_merges`. */
static const struct {
    const char *pattern, *names[2];
} splits[] = {
    {WORDS "|\\p{N}{1,3}" REST("\\r\\n"), {"dbrx", "llama-bpe"}},
    {WORDS "|\\p{N}" REST("\\r\\n"), {"qwen2", NULL}},
    {UPPER "*" LOWER "+|" UPPER "+" LOWER "*|\\p{N}" REST("\\r\\n/"), {"tekken", "tekken"}},
    {UPPER "*" LOWER "+" CONTRACTIONS "?|" UPPER "+" LOWER "*" CONTRACTIONS "?|\\p{N}{1,3}" REST("\\r\\n/"),
     {"gpt-4o", "gpt-4o"}},
};

typedef struct token {
    const char *text; /* NULL for a row of the model that no token has */
    int32_t type;
    float score;
} token;

typedef struct vocabulary {
    gguf *out;
    snug_host *host;
    json_t *tokenizer, *settings, *special, *config; /* the files; all but the first may be NULL */
    const json_t *model;
    bool falls_back; /* on bytes: it is SentencePiece's BPE */
    token *tokens;
    int64_t count;
} vocabulary;

static snug_status refuse(const vocabulary *self, const char *reason)
{
    return self->host->fail(self->host, SNUG_BAD_INPUT, "%s/tokenizer.json %s", self->out->from->tokenizer_folder,
                            reason);
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* A stage of the pipeline is one step, or a Sequence of them under the key `list`. */
static const json_t *find_step(const json_t *stage, const char *list, const char *type)
{
    const json_t *steps = json_object_get(stage, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (strcmp(text_of(json_array_get(steps, i), "type"), type) == 0)
            return json_array_get(steps, i);
    return strcmp(text_of(stage, "type"), type) == 0 ? stage : NULL;
}

/* NULL if llama.cpp has none like it. */
static const char *name_split(const vocabulary *self)
{
    const json_t *stage = json_object_get(self->tokenizer, "pre_tokenizer");
    const json_t *bytes = find_step(stage, "pretokenizers", "ByteLevel");
    const json_t *digits = find_step(stage, "pretokenizers", "Digits");
    const json_t *split = find_step(stage, "pretokenizers", "Split");
    const bool ignores_merges = json_is_true(json_object_get(self->model, "ignore_merges"));
    if (!bytes || json_is_true(json_object_get(bytes, "add_prefix_space")) ||
        json_array_size(json_object_get(stage, "pretokenizers")) > (digits || split ? 2U : 1U))
        return NULL;
    if (!json_is_false(json_object_get(bytes, "use_regex")))
        return split || ignores_merges                                      ? NULL
               : !digits                                                    ? "gpt-2"
               : json_is_true(json_object_get(digits, "individual_digits")) ? "smollm"
                                                                            : NULL;
    for (size_t i = 0; i < sizeof splits / sizeof *splits; i++)
        if (strcmp(text_of(json_object_get(split, "pattern"), "Regex"), splits[i].pattern) == 0)
            return splits[i].names[ignores_merges];
    return NULL;
}

static bool starts_with_space(const vocabulary *self)
{
    const json_t *marker = find_step(json_object_get(self->tokenizer, "pre_tokenizer"), "pretokenizers", "Metaspace");
    return find_step(json_object_get(self->tokenizer, "normalizer"), "normalizers", "Prepend") ||
           (marker && !snug_is_one_of(text_of(marker, "prepend_scheme"), "never") &&
            !json_is_false(json_object_get(marker, "add_prefix_space")));
}

static snug_status place(vocabulary *self, const json_t *id, const char *text, int32_t type)
{
    const double number = json_number_value(id);
    if (!json_is_number(id) || number < 0 || !text)
        return refuse(self, "has a token without its id or text; download the file again");
    /* Some tokenizers have tokens that the model has no row for. */
    if (number < (double)self->count)
        self->tokens[(int64_t)number] = (token){text, type, -1e9F};
    else if (type == NORMAL_TOKEN)
        return refuse(self, "has more tokens than the model; name the model's own tokenizer");
    return SNUG_OK;
}

static snug_status list_tokens(vocabulary *self)
{
    const json_t *added = json_object_get(self->tokenizer, "added_tokens");
    const char *text, *unknown = text_of(self->model, "unk_token");
    json_t *id;
    json_object_foreach (json_object_get(self->model, "vocab"), text, id) {
        const bool is_byte = self->falls_back && strlen(text) == 6 && strncmp(text, "<0x", 3) == 0 && text[5] == '>';
        TRY(place(self, id, text, is_byte ? BYTE_TOKEN : NORMAL_TOKEN));
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        text = json_string_value(json_object_get(entry, "content"));
        TRY(place(self, json_object_get(entry, "id"), text,
                  self->falls_back && text && strcmp(text, unknown) == 0 ? UNKNOWN_TOKEN
                  : json_is_true(json_object_get(entry, "special"))      ? CONTROL_TOKEN
                                                                         : USER_TOKEN));
    }
    return SNUG_OK;
}

/* A merge is "left right", or a list of the two. */
static bool join_merge(const json_t *merge, const char *between, char *out_text)
{
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *space = left && !json_is_array(merge) ? strchr(left, ' ') : NULL;
    const char *right = space ? space + 1 : json_string_value(json_array_get(merge, 1));
    return left && right &&
           snprintf(out_text, LONGEST_MERGE, "%.*s%s%s", (int)(space ? (size_t)(space - left) : strlen(left)), left,
                    between, right) < LONGEST_MERGE;
}

/* SentencePiece has no merges, but joins the pair whose result has the best score. */
static snug_status put_merges(vocabulary *self)
{
    const json_t *merges = json_object_get(self->model, "merges"), *ids = json_object_get(self->model, "vocab");
    const size_t count = json_array_size(merges);
    if (!self->falls_back)
        gguf_array(self->out, "tokenizer.ggml.merges", GGUF_STRING, (int64_t)count);
    for (size_t rank = 0; rank < count; rank++) {
        char text[LONGEST_MERGE];
        if (!join_merge(json_array_get(merges, rank), self->falls_back ? "" : " ", text))
            return refuse(self, "has a merge that is no pair of tokens; download the file again");
        const json_t *id = self->falls_back ? json_object_get(ids, text) : NULL;
        token *made =
            id && json_number_value(id) < (double)self->count ? &self->tokens[(int64_t)json_number_value(id)] : NULL;
        if (made && made->score < -(float)rank)
            made->score = -(float)rank;
        if (!self->falls_back)
            gguf_item(self->out, text);
    }
    if (self->falls_back)
        gguf_array(self->out, "tokenizer.ggml.scores", GGUF_FLOAT32, self->count);
    for (int64_t i = 0; self->falls_back && i < self->count; i++)
        output_write(&self->out->file, &self->tokens[i].score, sizeof(float));
    return SNUG_OK;
}

/* An added token is matched before spaces are marked. */
static void put_unmarked(const vocabulary *self, const char *text)
{
    char plain[LONGEST_MERGE];
    size_t length = 0;
    for (; *text && length + 1 < sizeof plain; length++) {
        const bool marked = strncmp(text, SPACE_MARK, strlen(SPACE_MARK)) == 0;
        plain[length] = *(marked ? " " : text);
        text += marked ? strlen(SPACE_MARK) : 1;
    }
    plain[length] = 0;
    gguf_item(self->out, plain);
}

static void put_tokens(const vocabulary *self)
{
    gguf_array(self->out, "tokenizer.ggml.tokens", GGUF_STRING, self->count);
    for (int64_t i = 0; i < self->count; i++) {
        char filler[32];
        snprintf(filler, sizeof filler, "[PAD%" PRId64 "]", i);
        if (self->falls_back && self->tokens[i].type == USER_TOKEN)
            put_unmarked(self, self->tokens[i].text);
        else
            gguf_item(self->out, self->tokens[i].text ? self->tokens[i].text : filler);
    }
    gguf_array(self->out, "tokenizer.ggml.token_type", GGUF_INT32, self->count);
    for (const token *at = self->tokens; at < self->tokens + self->count; at++)
        output_write(&self->out->file, &(int32_t){at->text ? at->type : UNUSED_TOKEN}, sizeof(int32_t));
}

static int64_t id_of(const vocabulary *self, const char *text)
{
    for (int64_t i = 0; text && i < self->count; i++)
        if (self->tokens[i].text && strcmp(self->tokens[i].text, text) == 0)
            return i;
    return NO_TOKEN;
}

/* `role` is like "bos". The tokenizer's settings name a token by its text, and config.json by its id. */
static int64_t special_id(const vocabulary *self, const char *role)
{
    char key[32];
    snprintf(key, sizeof key, "%s_token", role);
    const json_t *named =
        json_member(self->settings, key) ? json_member(self->settings, key) : json_member(self->special, key);
    const int64_t id =
        id_of(self, json_string_value(json_is_object(named) ? json_object_get(named, "content") : named));
    snprintf(key, sizeof key, "%s_token_id", role);
    const json_t *listed = json_object_get(self->config, key);
    listed = json_is_array(listed) ? json_array_get(listed, 0) : listed;
    return id == NO_TOKEN && json_is_number(listed) && json_number_value(listed) < (double)self->count &&
                   json_number_value(listed) >= 0
               ? (int64_t)json_number_value(listed)
               : id;
}

static void put_id(const vocabulary *self, const char *key, int64_t id)
{
    if (id >= 0 && id < self->count)
        gguf_count(self->out, key, id);
}

/* llama.cpp stops at three ids: the end of a text, of a turn and of a message. */
static void put_special_tokens(const vocabulary *self)
{
    const exporter *from = self->out->from;
    const json_t *frame = json_object_get(
        find_step(json_object_get(self->tokenizer, "post_processor"), "processors", "TemplateProcessing"), "single");
    const int64_t added = id_of(
        self, json_string_value(json_object_get(json_object_get(json_array_get(frame, 0), "SpecialToken"), "id")));
    const int64_t end = special_id(self, "eos");
    gguf_flag(self->out, "tokenizer.ggml.add_bos_token", added != NO_TOKEN);
    gguf_flag(self->out, "tokenizer.ggml.add_eos_token", false);
    put_id(self, "tokenizer.ggml.bos_token_id", added != NO_TOKEN ? added : special_id(self, "bos"));
    put_id(self, "tokenizer.ggml.eos_token_id", end);
    put_id(self, "tokenizer.ggml.unknown_token_id", special_id(self, "unk"));
    put_id(self, "tokenizer.ggml.padding_token_id", special_id(self, "pad"));
    const char *const keys[] = {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};
    for (size_t i = json_array_size(from->end_ids), used = 0; i-- > 0 && used < 2;)
        if (json_integer_value(json_array_get(from->end_ids, i)) != end)
            put_id(self, keys[used++], json_integer_value(json_array_get(from->end_ids, i)));
}

static snug_status put_template(const vocabulary *self)
{
    const exporter *from = self->out->from;
    char *own = NULL;
    const snug_status status =
        read_optional_file(self->host, from->tokenizer_folder, "chat_template.jinja", &own, &(int64_t){0});
    const json_t *listed = json_object_get(self->settings, "chat_template");
    const char *text = from->own_template ? from->own_template : own ? own : json_string_value(listed);
    for (size_t i = 0; !text && i < json_array_size(listed); i++)
        if (snug_is_one_of(text_of(json_array_get(listed, i), "name"), "default"))
            text = text_of(json_array_get(listed, i), "template");
    if (text && !status)
        gguf_text(self->out, "tokenizer.chat_template", text);
    self->host->release(self->host, own);
    return status;
}

static snug_status put_all(vocabulary *self)
{
    const exporter *from = self->out->from;
    TRY(read_optional_json(self->host, from->tokenizer_folder, "tokenizer.json", &self->tokenizer));
    TRY(read_optional_json(self->host, from->tokenizer_folder, "tokenizer_config.json", &self->settings));
    TRY(read_optional_json(self->host, from->tokenizer_folder, "special_tokens_map.json", &self->special));
    TRY(read_optional_json(self->host, from->folder, "config.json", &self->config));
    if (!self->tokenizer)
        return refuse(self, "is missing, and a GGUF file holds its tokenizer; download it");
    self->model = json_object_get(self->tokenizer, "model");
    self->falls_back = json_is_true(json_object_get(self->model, "byte_fallback"));
    const char *split = self->falls_back ? "default" : name_split(self);
    if (!json_is_object(json_object_get(self->model, "vocab")) ||
        !json_is_array(json_object_get(self->model, "merges")) || !split)
        return refuse(self, "is of a kind that Snug cannot name for llama.cpp; export with the format huggingface, and "
                            "convert that with llama.cpp's convert_hf_to_gguf.py");
    if (!(self->tokens = self->host->allocate(self->host, self->count * (int64_t)sizeof *self->tokens)))
        return SNUG_OUT_OF_MEMORY;
    TRY(list_tokens(self));
    gguf_text(self->out, "tokenizer.ggml.model", self->falls_back ? "llama" : "gpt2");
    gguf_text(self->out, "tokenizer.ggml.pre", split);
    gguf_flag(self->out, "tokenizer.ggml.add_space_prefix", self->falls_back && starts_with_space(self));
    put_tokens(self);
    TRY(put_merges(self));
    put_special_tokens(self);
    return put_template(self);
}

snug_status gguf_add_tokenizer(gguf *out)
{
    vocabulary self = {out, out->from->host, .count = out->from->described->model.vocabulary};
    const snug_status status = put_all(&self);
    self.host->release(self.host, self.tokens);
    json_decref(self.tokenizer);
    json_decref(self.settings);
    json_decref(self.special);
    json_decref(self.config);
    return status;
}
