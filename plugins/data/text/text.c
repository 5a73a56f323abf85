/* Raw text: running text, labelled sentences, prompts with their completions, or chats. */
#include "corpus.h"

#include "chat/messages.h"
#include "chat/replies.h"
#include "data/shared/check.h"
#include "data/shared/hash.h"
#include "data/shared/lines.h"
#include "data/shared/unicode.h"
#include "groups.h"
#include "label_lists.h"
#include "packing.h"

#include <inttypes.h>
#include <snug/loss.h>
#include <stdio.h>

static const char *const task_names[] = {"", "text", "label", "completion", "chat"};

typedef struct text {
    ledger memory;
    tokenizer tokenizer;
    chat_template template;
    class_set classes;
    corpus corpus;
    sequences batches;
    packing packed;
    int64_t model_length;      /* the most tokens that it takes, or 0 */
    int64_t prompt_length;     /* the most tokens that the model takes when it generates */
    buffer prompt, prompt_ids; /* int32_t and int64_t */
} text;

/* ---- Setting up ---- */

static text_task saved_task(const json_t *saved)
{
    const char *name = json_string_value(json_object_get(saved, "task"));
    text_task task = TASK_CHAT;
    while (task && (!name || strcmp(name, task_names[task]) != 0))
        task--;
    return task;
}

/* Of what decides which id a piece has. */
static json_int_t vocabulary_hash(const tokenizer *coder)
{
    const vocabulary *words = &coder->model.words;
    uint64_t sum = 0; /* so that the order in the file makes no difference */
    for (int32_t number = 0; number < words->pieces.count; number++) {
        const span piece = vocabulary_piece(words, number);
        sum += hash_block((uint64_t)vocabulary_id(words, number), piece.text, piece.length);
    }
    return (json_int_t)(sum >> 16);
}

/* `binding` is the preparation that must be followed, or NULL. */
static snug_status load_tokenizer(text *self, const snug_data_context *context, const json_t *binding)
{
    snug_host *host = self->memory.host;
    const snug_model_info described = model_described(context);
    const char *given = snug_attr_string(host->options, "tokenizer"), *folder = given ? given : described.folder;
    const json_t *trained = json_object_get(binding, "vocabulary");
    TRY(sequences_choose_length(host, context, json_integer_value(json_object_get(binding, "max_length")),
                                &self->batches));
    if (!folder)
        return REFUSE(
            host, "the model has no tokenizer of its own; give \"tokenizer\", a folder, to the data plugin \"text\"");
    TRY(tokenizer_load(&self->memory, folder, &self->tokenizer));
    if (trained && json_integer_value(trained) != vocabulary_hash(&self->tokenizer))
        return REFUSE(host, "the tokenizer in %s is not the one that the weights were trained with; give that one",
                      folder);
    self->template.tokenizer = &self->tokenizer;
    self->prompt_length =
        described.max_length && !self->batches.is_fixed ? described.max_length : self->batches.max_length;
    return SNUG_OK;
}

static snug_status open_tokenizer(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    text *self = ledger_create_self(host, sizeof *self);
    json_t *saved;
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    TRY(preparation_load(host, context, "text", &saved));
    const snug_status status = load_tokenizer(self, context, saved);
    json_decref(saved);
    out_info->held_bytes = self->memory.peak;
    return status;
}

static snug_status report_cuts(const text *self, int64_t samples)
{
    snug_host *host = self->memory.host;
    const corpus *source = &self->corpus;
    const char *path = source->bad.path;
    const int64_t length = source->max_length, lost = source->without_target;
    if (lost && samples == 0)
        return REFUSE(host,
                      "%s has no target: in none of its %" PRId64 " chats does a reply start within the first %" PRId64
                      " tokens; raise \"max_length\"",
                      path, lost, length);
    TRY(faults_report(&source->bad, path, samples));
    if (lost)
        host->log(host, SNUG_LOG_WARNING,
                  "%" PRId64 " of the %" PRId64 " examples in %s are cut to %" PRId64 " tokens, and %" PRId64
                  " of those are left out, as that leaves them no target; raise \"max_length\"",
                  source->cut + lost, samples + lost, path, length, lost);
    else if (source->cut)
        host->log(host, SNUG_LOG_WARNING, "%" PRId64 " of the %" PRId64 " examples in %s are cut to %" PRId64 " tokens",
                  source->cut, samples, path, length);
    return SNUG_OK;
}

static snug_status offer_fields(text *self, const snug_data_context *context, snug_data_info *out_info)
{
    const corpus *source = &self->corpus;
    sequences *batches = &self->batches;
    const bool is_running = source->task == TASK_RUNNING_TEXT;
    batches->path = source->bad.path;
    if (!is_running)
        batches->max_length = batches->max_example;
    batches->tokens = &source->tokens.file;
    batches->format = NATIVE_FORMAT('i', int32_t);
    batches->has_marks = true;
    batches->shifts = source->has_labels && source->task != TASK_LABEL;
    batches->packs = batches->shifts && !is_running && !batches->is_fixed &&
                     model_described(context).takes_packed_samples &&
                     snug_attr_int(self->memory.host->options, "packing");
    self->packed.may_share = model_described(context).takes_shared_prefix;
    self->model_length = model_described(context).max_length;
    batches->padding = self->tokenizer.padding;
    if (source->group.kind) {
        out_info->samples = group_samples(source);
        TRY(report_cuts(self, out_info->samples));
        return group_offer(source, context, batches);
    }
    out_info->samples =
        is_running ? sequences_count_windows(batches) : source->examples.file.bytes / (int64_t)sizeof(sequence);
    out_info->overlap = is_running && batches->shifts;
    TRY(report_cuts(self, out_info->samples));
    const int64_t longest = is_running ? sequences_window(batches, 0).count : source->longest;
    return sequences_offer(&self->memory, context, batches, longest - batches->shifts,
                           source->has_fractions ? SNUG_F32 : SNUG_I64);
}

/* A template that prints the date keeps that of the first run, so that a resumed one sees the same samples. */
static snug_status save_preparation(text *self, const json_t *binding, snug_data_info *out_info)
{
    const text_task task = self->corpus.group.kind ? TASK_UNKNOWN : self->corpus.task;
    const bool is_labelled = task == TASK_LABEL;
    json_t *made =
        json_pack("{ss sI so*}", "task", task_names[task], "max_length", (json_int_t)self->batches.max_length,
                  "classes", is_labelled ? classes_json(&self->classes) : NULL);
    bool is_made = made != NULL;
    if (is_made && (!binding || json_object_get(binding, "vocabulary")))
        is_made = !json_object_set_new(made, "vocabulary", json_integer(vocabulary_hash(&self->tokenizer)));
    if (is_made && self->template.has_read_clock)
        is_made = !json_object_set_new(made, "time", json_integer(self->template.now));
    if (!is_made)
        json_decref(made);
    return preparation_save(&self->memory, "text", is_made ? made : NULL, out_info);
}

static snug_status load(text *self, const snug_data_context *context, const json_t *saved, snug_data_info *out_info)
{
    const char *path = snug_attr_string(self->memory.host->options, "path");
    const json_t *binding = preparation_binds(saved) ? saved : NULL, *date = json_object_get(saved, "time");
    const bool has_labels = label_name(context) != NULL;
    if (!path)
        return REFUSE(self->memory.host, "\"path\" is missing; name the file to read");
    TRY(classes_start(&self->memory, saved, &self->classes));
    TRY(load_tokenizer(self, context, binding));
    self->template.now = date ? (time_t)json_integer_value(date) : time(NULL);
    /* A language model may move between running text, completions and chats, so there the file decides. */
    const text_task task = saved_task(binding) == TASK_LABEL || !has_labels ? saved_task(binding) : TASK_UNKNOWN;
    self->corpus = (corpus){
        &self->tokenizer, &self->template, &self->classes, task, has_labels, .max_length = self->batches.max_example};
    self->corpus.takes_label_lists = target_flags(context) & SNUG_LOSS_OF_PROBABILITIES;
    TRY(group_choose(&self->corpus, context));
    TRY(corpus_load(&self->corpus, path));
    TRY(offer_fields(self, context, out_info));
    TRY(classes_finish(&self->classes, path, out_info));
    if (self->corpus.label_lists.bytes)
        TRY(label_lists_offer(&self->corpus, &self->batches.fields));
    TRY(save_preparation(self, binding, out_info));
    self->template.now = 0;
    fields_describe(&self->batches.fields, &self->memory, out_info);
    return SNUG_OK;
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    text *self = ledger_create_self(host, sizeof *self);
    json_t *saved;
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    TRY(preparation_load(host, context, "text", &saved));
    const snug_status status = load(self, context, saved, out_info);
    json_decref(saved);
    return status;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    text *self = host->self;
    const sequences *batches = &self->batches;
    TRY(fields_bind(host, &self->batches.fields, fields, count));
    if (self->corpus.task == TASK_LABEL && !fields_bound(&batches->fields, ROLE_MASK))
        host->log(host, SNUG_LOG_WARNING,
                  "the model takes no attention_mask, so it sees the padding of short sentences");
    if (self->corpus.label_lists.bytes)
        return SNUG_OK;
    return classes_check_field(&self->classes, batches->path, fields_bound(&batches->fields, ROLE_LABEL));
}

static void destroy(snug_host *host)
{
    text *self = host->self;
    if (!self)
        return;
    corpus_close(&self->corpus);
    tokenizer_close(&self->tokenizer);
}

/* ---- Samples ---- */

static snug_status find_sample(const text *self, int64_t index, sequence *out_sample)
{
    const int64_t bytes = sizeof *out_sample;
    if (self->corpus.task == TASK_RUNNING_TEXT) {
        *out_sample = sequences_window(&self->batches, index);
        return SNUG_OK;
    }
    if (self->corpus.group.kind)
        return group_find(&self->corpus, index, out_sample);
    TRY(file_read(self->memory.host, &self->corpus.examples.file, index * bytes, out_sample, bytes));
    out_sample->label = self->corpus.label_lists.bytes ? 0 : classes_label(&self->classes, out_sample->label);
    return SNUG_OK;
}

static snug_status read_packed(text *self, const snug_read *read, int64_t *out_count)
{
    packing *packed = &self->packed;
    packed->count = (int32_t)read->count;
    packed->longest_row = read_flags(read) & SNUG_READ_MAY_LENGTHEN ? self->model_length : 0;
    for (int64_t i = 0; i < read->count; i++)
        TRY(find_sample(self, read->indexes[i], &packed->samples[i]));
    *out_count = read->count;
    return write_packed(self->memory.host, &self->batches, read, packed);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    text *self = host->self;
    const sequences *batches = &self->batches;
    if (self->corpus.task == TASK_RUNNING_TEXT)
        return sequences_read_windows(host, batches, read, out_count);
    if (self->corpus.group.kind)
        return group_read(&self->corpus, batches, read, out_count);
    if (batches->packs && (read_flags(read) & SNUG_READ_MAY_PACK) && read->count <= MAX_PACKED_SAMPLES)
        return read_packed(self, read, out_count);
    sequence sample;
    int64_t longest = 0;
    for (int64_t i = 0; i < read->count; i++) {
        TRY(find_sample(self, read->indexes[i], &sample));
        longest = snug_max(longest, sample.count - batches->shifts);
    }
    const int64_t length = sequences_bucket(batches, read, longest);
    sequences_pad(batches, read, read->count, length);
    for (int64_t i = 0; i < read->count; i++) {
        TRY(find_sample(self, read->indexes[i], &sample));
        TRY(sequences_fill(host, batches, read, i * length, length, &sample));
    }
    *out_count = read->count;
    return self->corpus.label_lists.bytes ? label_lists_write(&self->corpus, &batches->fields, read) : SNUG_OK;
}

static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    const text *self = host->self;
    sequence sample;
    if (self->corpus.task != TASK_RUNNING_TEXT && find_sample(self, index, &sample) == SNUG_OK)
        snprintf(out_text, (size_t)capacity, "%s line %" PRId64, self->batches.path, sample.line);
    else
        sequences_locate_window(&self->batches, index, out_text, capacity);
}

static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    const text *self = host->self;
    sequence sample;
    TRY(find_sample(self, index, &sample));
    if (!self->corpus.label_lists.bytes)
        *out_target = sample.label;
    return sequences_identify(host, &self->batches, &sample, out_key);
}

/* ---- The tokenizer ---- */

static snug_status give_prompt(text *self, snug_tokens *out_tokens)
{
    const tokenizer *coder = &self->tokenizer;
    const int64_t count = BUFFER_COUNT(self->prompt, int32_t);
    TRY(buffer_reserve(&self->memory, &self->prompt_ids, count * (int64_t)sizeof(int64_t)));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)self->prompt_ids.data)[i] = ((const int32_t *)self->prompt.data)[i];
    const snug_tokens tokens = {out_tokens->size,
                                self->prompt_ids.data,
                                count,
                                self->batches.is_fixed ? self->prompt_length : 1,
                                self->prompt_length,
                                coder->end_of_text,
                                coder->end_ids.data,
                                BUFFER_COUNT(coder->end_ids, int64_t)};
    memcpy(out_tokens, &tokens, (size_t)snug_min(out_tokens->size, sizeof tokens));
    return SNUG_OK;
}

static snug_status encode(snug_host *host, const char *prompt, snug_tokens *out_tokens)
{
    text *self = host->self;
    const span words = span_of(prompt);
    if (valid_utf8_bytes(words.text, words.length) < words.length)
        return REFUSE(host, "the text is not valid UTF-8");
    self->prompt.bytes = 0;
    TRY(tokenizer_open_text(&self->tokenizer, &self->prompt));
    TRY(tokenizer_encode(&self->tokenizer, words, PLACE_START, &self->prompt));
    return give_prompt(self, out_tokens);
}

static snug_status encode_conversation(text *self, json_t *example, faults *bad)
{
    const key_names keys = {.names = {[KEY_MESSAGES] = "messages", [KEY_TOOLS] = "tools"}};
    conversation chat;
    snug_status status = conversation_read(&self->template, &keys, example, false, bad, &chat);
    if (!status)
        status = encode_prompt(&self->template, &chat, (int64_t)json_array_size(chat.messages), bad, &self->prompt);
    conversation_release(&chat);
    return status;
}

static snug_status encode_chat(snug_host *host, const char *messages, snug_tokens *out_tokens)
{
    text *self = host->self;
    faults bad = {.host = host, .path = "the conversation", .skip = true}; /* which only keeps the message */
    json_error_t error;
    json_t *given;
    TRY(template_load(&self->template));
    TRY(parse_sample(host, span_of(messages), 0, &given, &error));
    if (!given)
        return REFUSE(host, "the conversation is not JSON: %s", error.text);
    json_t *example = json_is_array(given) ? json_pack("{so}", "messages", given) : given;
    const snug_status status = example ? encode_conversation(self, example, &bad) : check_json(host, false);
    json_decref(example);
    TRY(status == SAMPLE_SKIPPED ? REFUSE(host, "%s", bad.first) : status);
    return give_prompt(self, out_tokens);
}

static snug_status decode(snug_host *host, int64_t id, const char **out_text)
{
    return tokenizer_decode(&((text *)host->self)->tokenizer, id, out_text);
}

static snug_status decode_next(snug_host *host, const int64_t *ids, int64_t count, const char **out_text)
{
    return tokenizer_decode_next(&((text *)host->self)->tokenizer, ids, count, out_text);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "plain text, JSON Lines, a JSON array, CSV or TSV"),
    SNUG_OPTION("tokenizer", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help =
                    "a folder with tokenizer.json, or vocab.json and merges.txt, or vocab.txt; by default the model's"),
    SNUG_OPTION("chat_template", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "a Jinja file; by default the tokenizer's"),
    MAX_LENGTH_OPTION,
    SNUG_OPTION("packing", BOOL, "true", .flags = SNUG_OPTION_PER_FILE,
                .help = "put several chats or completions in a row of a batch, if the model keeps them apart"),
    SNUG_OPTION("keys", STRING, NULL, .flags = SNUG_OPTION_MAP | SNUG_OPTION_PER_FILE,
                .help = "other keys or columns for text, text_pair, label, prompt, completion, messages and so on"),
    CLASSES_OPTION,
    ENCODING_OPTION,
    SKIP_BAD_OPTION,
    {0},
};

static const snug_data table = {.size = sizeof table,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .locate = locate,
                                .encode = encode,
                                .decode = decode,
                                .open_tokenizer = open_tokenizer,
                                .encode_chat = encode_chat,
                                .decode_next = decode_next,
                                .identify = identify};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "text",
    .summary = "plain text, labelled sentences, completions or chats, with a BPE, WordPiece or Unigram tokenizer",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
