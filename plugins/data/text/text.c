/* Raw text: running text, labelled sentences, or prompts with their completions. */
#include "corpus.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const task_names[] = {"", "text", "label", "completion"};

typedef struct text {
    ledger memory;
    tokenizer tokenizer;
    class_set classes;
    corpus corpus;
    sequences batches;
    buffer prompt; /* int64_t */
} text;

static text_task saved_task(const json_t *saved)
{
    const char *name = json_string_value(json_object_get(saved, "task"));
    text_task task = TASK_COMPLETION;
    while (task && (!name || strcmp(name, task_names[task]) != 0))
        task--;
    return task;
}

static snug_status prepare(text *self, const snug_data_context *context, const json_t *saved)
{
    snug_host *host = self->memory.host;
    corpus *source = &self->corpus;
    TRY(classes_start(&self->memory, saved, &self->classes));
    saved = preparation_binds(saved) ? saved : NULL;
    TRY(sequences_choose_length(host, context, json_integer_value(json_object_get(saved, "max_length")),
                                &self->batches));
    source->tokenizer = &self->tokenizer;
    source->classes = &self->classes;
    source->has_labels = label_name(context) != NULL;
    source->max_length = self->batches.max_example;
    /* A language model may move between running text and completions, so there the file decides. */
    source->task = saved_task(saved) == TASK_LABEL || !source->has_labels ? saved_task(saved) : TASK_UNKNOWN;
    return SNUG_OK;
}

static snug_status offer_fields(text *self, const snug_data_context *context, snug_data_info *out_info)
{
    snug_host *host = self->memory.host;
    const corpus *source = &self->corpus;
    sequences *batches = &self->batches;
    const bool is_running = source->task == TASK_RUNNING_TEXT;
    batches->path = source->bad.path;
    if (!is_running)
        batches->max_length = batches->max_example;
    batches->tokens = &source->tokens.file;
    batches->format = NATIVE_FORMAT('i', int32_t);
    batches->shifts = source->has_labels && source->task != TASK_LABEL;
    batches->padding = self->tokenizer.padding;
    out_info->samples =
        is_running ? sequences_count_windows(batches) : source->examples.file.bytes / (int64_t)sizeof(sequence);
    TRY(faults_report(&source->bad, batches->path, out_info->samples));
    if (source->truncated)
        host->log(host, SNUG_LOG_WARNING, "%" PRId64 " of the %" PRId64 " examples in %s are cut to %" PRId64 " tokens",
                  source->truncated, out_info->samples, batches->path, batches->max_length);
    const int64_t longest = is_running ? sequences_window(batches, 0).count : source->longest;
    return sequences_offer(&self->memory, context, batches, longest - batches->shifts,
                           source->has_fractions ? SNUG_F32 : SNUG_I64);
}

static snug_status load_tokenizer(text *self, const snug_data_context *context)
{
    snug_host *host = self->memory.host;
    const char *folder = snug_attr_string(host->options, "tokenizer");
    if (!folder && context->model->size > offsetof(snug_model_info, folder))
        folder = context->model->folder;
    if (!folder)
        return REFUSE(
            host, "the model has no tokenizer of its own; give \"tokenizer\", a folder, to the data plugin \"text\"");
    return tokenizer_load(&self->memory, folder, &self->tokenizer);
}

static snug_status open_tokenizer(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    text *self = ledger_create_self(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    TRY(sequences_choose_length(host, context, 0, &self->batches));
    TRY(load_tokenizer(self, context));
    out_info->held_bytes = self->memory.peak;
    return SNUG_OK;
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    text *self = ledger_create_self(host, sizeof *self);
    const char *path = snug_attr_string(host->options, "path");
    json_t *saved;
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    if (!path)
        return REFUSE(host, "\"path\" is missing; name the file to read");
    TRY(preparation_load(host, context, "text", &saved));
    const snug_status status = prepare(self, context, saved);
    json_decref(saved);
    TRY(status);
    TRY(load_tokenizer(self, context));
    TRY(corpus_load(&self->corpus, path));
    TRY(offer_fields(self, context, out_info));
    TRY(classes_finish(&self->classes, path, out_info));
    TRY(preparation_save(&self->memory, "text",
                         json_pack("{ss sI so*}", "task", task_names[self->corpus.task], "max_length",
                                   (json_int_t)self->batches.max_length, "classes",
                                   self->corpus.task == TASK_LABEL ? classes_json(&self->classes) : NULL),
                         out_info));
    fields_describe(&self->batches.fields, &self->memory, out_info);
    return SNUG_OK;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    text *self = host->self;
    const sequences *batches = &self->batches;
    TRY(fields_bind(host, &self->batches.fields, fields, count));
    if (self->corpus.task == TASK_LABEL && !fields_bound(&batches->fields, ROLE_MASK))
        host->log(host, SNUG_LOG_WARNING,
                  "the model takes no attention_mask, so it sees the padding of short sentences");
    return classes_check_field(&self->classes, batches->path, fields_bound(&batches->fields, ROLE_LABEL));
}

static snug_status read_example(const text *self, int64_t index, sequence *out_example)
{
    const int64_t bytes = sizeof *out_example;
    TRY(file_read(self->memory.host, &self->corpus.examples.file, index * bytes, out_example, bytes));
    out_example->label = classes_label(&self->classes, out_example->label);
    return SNUG_OK;
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    const text *self = host->self;
    const sequences *batches = &self->batches;
    if (self->corpus.task == TASK_RUNNING_TEXT)
        return sequences_read_windows(host, batches, read, out_count);
    sequence example;
    int64_t longest = 0;
    for (int64_t row = 0; row < read->count; row++) {
        TRY(read_example(self, read->indexes[row], &example));
        longest = snug_max(longest, example.count - batches->shifts);
    }
    const int64_t length = sequences_shape(batches, read, longest);
    for (int64_t row = 0; row < read->count; row++) {
        TRY(read_example(self, read->indexes[row], &example));
        TRY(sequences_fill(host, batches, read, row, length, &example));
    }
    *out_count = read->count;
    return SNUG_OK;
}

static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    const text *self = host->self;
    sequence example;
    if (self->corpus.task != TASK_RUNNING_TEXT && read_example(self, index, &example) == SNUG_OK)
        snprintf(out_text, (size_t)capacity, "%s line %" PRId64, self->batches.path, example.line);
    else
        sequences_locate_window(&self->batches, index, out_text, capacity);
}

static snug_status encode(snug_host *host, const char *prompt, snug_tokens *out_tokens)
{
    text *self = host->self;
    tokenizer *coder = &self->tokenizer;
    const int64_t length = (int64_t)strlen(prompt), most = self->batches.max_length;
    if (valid_utf8_bytes(prompt, length) < length)
        return REFUSE(host, "the text is not valid UTF-8");
    coder->ids.bytes = coder->pending.bytes = self->prompt.bytes = 0;
    TRY(tokenizer_emit(coder, coder->first));
    TRY(tokenizer_write(coder, prompt, length));
    TRY(tokenizer_finish(coder));
    const int64_t count = BUFFER_COUNT(coder->ids, int32_t);
    for (int64_t i = 0; i < count; i++)
        TRY(buffer_append(&self->memory, &self->prompt, &(int64_t){((const int32_t *)coder->ids.data)[i]},
                          sizeof(int64_t)));
    out_tokens->ids = self->prompt.data;
    out_tokens->count = count;
    out_tokens->min_length = self->batches.is_fixed ? most : 1;
    out_tokens->max_length = most;
    out_tokens->end_of_text = coder->end_of_text;
    return SNUG_OK;
}

/* A model may have more outputs than the vocabulary has tokens. Those stand for nothing. */
static snug_status decode(snug_host *host, int64_t id, const char **out_text)
{
    const tokenizer *coder = &((const text *)host->self)->tokenizer;
    if (!coder->is_bpe)
        return REFUSE(host, "WordPiece loses spaces and case, so its tokens cannot be turned back into text");
    *out_text = "";
    for (int32_t piece = 0; piece < coder->pieces.count; piece++)
        if (tokenizer_piece_id(coder, piece) == id)
            *out_text = names_text(&coder->pieces, piece);
    return SNUG_OK;
}

static void destroy(snug_host *host)
{
    text *self = host->self;
    if (!self)
        return;
    corpus_close(&self->corpus);
    bpe_close(&self->tokenizer.bpe);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH, .help = "plain text or JSON Lines"),
    SNUG_OPTION("tokenizer", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "a folder with tokenizer.json, or vocab.json and merges.txt, or vocab.txt"),
    MAX_LENGTH_OPTION,
    SNUG_OPTION("keys", STRING, NULL, .flags = SNUG_OPTION_MAP,
                .help = "other JSON keys for text, label, prompt or completion"),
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
                                .open_tokenizer = open_tokenizer};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "text",
    .summary = "plain text, labelled sentences, or prompts and completions, with a BPE or WordPiece tokenizer",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
