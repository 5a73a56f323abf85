/* The generator plugin `sampling`: one token at a time, until an end token. */
#include "context.h"

#include "common/util.h"

#include <jansson.h>
#include <math.h>
#include <time.h>

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static snug_status check(snug_host *host, const snug_generation *request)
{
    const char *wrong = request->max_new_tokens < 0                                      ? "max_new_tokens"
                        : !(request->temperature >= 0 && isfinite(request->temperature)) ? "temperature"
                        : request->top_k < 0                                             ? "top_k"
                                                                                         : NULL;
    if (wrong)
        return host->fail(host, SNUG_BAD_INPUT, "%s must be a number from 0", wrong);
    if (!(request->top_p >= 0 && request->top_p <= 1))
        return host->fail(host, SNUG_BAD_INPUT, "top_p is %g, and must be from 0 to 1", request->top_p);
    return SNUG_OK;
}

/* The conversation with the prompt as the user's next message. The text is the caller's to release. */
static snug_status add_message(snug_host *host, const snug_generation *request, char **out_text)
{
    json_error_t error;
    json_auto_t *root = json_loads(request->messages, 0, &error);
    json_t *list = json_is_object(root) ? json_object_get(root, "messages") : root;
    if (!json_is_array(list))
        return host->fail(host, SNUG_BAD_INPUT, "messages must be a JSON list, or an object with \"messages\"%s%s",
                          root ? "" : ": ", root ? "" : error.text);
    if (json_array_append_new(list, json_pack("{ssss}", "role", "user", "content", request->prompt)))
        return host->fail(host, SNUG_BAD_INPUT, "the prompt is not UTF-8");
    const size_t bytes = json_dumpb(root, NULL, 0, JSON_COMPACT);
    if (!(*out_text = host->allocate(host, (int64_t)bytes + 1)))
        return SNUG_OUT_OF_MEMORY;
    return bytes && json_dumpb(root, *out_text, bytes, JSON_COMPACT) == bytes
               ? SNUG_OK
               : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
}

static snug_status encode(snug_host *host, const snug_generation *request, snug_tokenizer tokenizer, snug_tokens *out)
{
    if (!request->messages)
        return tokenizer.table->encode(tokenizer.host, request->prompt ? request->prompt : "", out);
    if (!tokenizer.table->encode_chat)
        return host->fail(host, SNUG_BAD_INPUT, "the data's plugin has no chat templates; the plugin \"text\" has");
    char *longer = NULL;
    snug_status status = request->prompt ? add_message(host, request, &longer) : SNUG_OK;
    if (!status)
        status = tokenizer.table->encode_chat(tokenizer.host, longer ? longer : request->messages, out);
    host->release(host, longer);
    return status;
}

static bool is_end(const snug_tokens *tokens, int64_t id)
{
    for (int64_t i = 0; i < tokens->end_id_count; i++)
        if (tokens->end_ids[i] == id)
            return true;
    return id == tokens->end_of_text;
}

/* What the last token adds to the text that starts at `first`. */
static snug_status last_text(const context *text, int64_t first, const char **out_text)
{
    const snug_tokenizer tokenizer = text->decoder->tokenizer;
    if (tokenizer.table->decode_next)
        return tokenizer.table->decode_next(tokenizer.host, text->ids + first, text->count - first, out_text);
    return tokenizer.table->decode(tokenizer.host, text->ids[text->count - 1], out_text);
}

static snug_status start(context *text, const snug_tokens *prompt)
{
    text->min_length = prompt->min_length;
    text->max_length = prompt->max_length > 0 ? prompt->max_length : INT32_MAX;
    for (int64_t i = 0; i < prompt->count; i++)
        TRY(context_append(text, prompt->ids[i]));
    if (text->count > 0)
        return SNUG_OK;
    /* The end of one text is the start of the next. */
    if (prompt->end_of_text < 0)
        return text->host->fail(text->host, SNUG_BAD_INPUT, "this tokenizer has no token to start from; give a prompt");
    return context_append(text, prompt->end_of_text);
}

static snug_status continue_text(context *text, const snug_generation *request, snug_generated *out)
{
    snug_tokens prompt = {.size = sizeof prompt};
    TRY(encode(text->host, request, text->decoder->tokenizer, &prompt));
    TRY(start(text, &prompt));
    out->prompt_tokens = text->count;
    while (out->tokens < request->max_new_tokens) {
        int64_t id = 0;
        const char *piece = "";
        const double before = now_ms();
        TRY(context_next(text, request->max_new_tokens - out->tokens, &id));
        *(out->tokens ? &out->generate_ms : &out->prompt_ms) += now_ms() - before;
        out->ended = is_end(&prompt, id);
        if (out->ended)
            break;
        TRY(context_append(text, id));
        out->tokens++;
        TRY(last_text(text, request->messages ? out->prompt_tokens : 0, &piece));
        if (request->receive && request->receive(request->user, id, piece))
            break;
    }
    return SNUG_OK;
}

static snug_status generate(snug_host *host, const snug_generation *request, const snug_decoder *decoder,
                            snug_generated *out_result)
{
    TRY(check(host, request));
    context text = {host, decoder, .sampler = {.host = host, .request = request}};
    const snug_status status = continue_text(&text, request, out_result);
    context_release(&text);
    return status;
}

static const snug_generator table = {sizeof table, generate};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "generator",
    .name = "sampling",
    .summary = "greedy decoding, or sampling with temperature, top-k and top-p",
    .table = &table,
};

SNUG_PLUGIN(&entry)
