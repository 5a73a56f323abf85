#include "generate.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { USUAL_TOKENS = 50, USUAL_REPLY_TOKENS = 512 };

/* A string that grows. */
typedef struct buffer {
    FILE *stream;
    char *text;
    size_t bytes;
} buffer;

typedef struct listener {
    display *screen;
    const char *unsaid; /* the prompt comes late, after any notes about the model */
    buffer said;
} listener;

static snug_status fail(display *screen, snug_status status, const char *message)
{
    display_event(screen, "error", SNUG_ATTRS(SNUG_STRING("message", message)));
    return status;
}

static bool read_number(const char *text, double fallback, double most, bool whole, double *out_number)
{
    char *end = NULL;
    const double number = *out_number = text ? strtod(text, &end) : fallback;
    return !text || (end != text && !*end && number >= 0 && number <= most && (!whole || number == floor(number)));
}

static const char *read_request(const arguments *given, snug_generation *out)
{
    double tokens, top_k, seed;
    *out = (snug_generation){.size = sizeof *out};
    if (!read_number(given->tokens, given->chat ? USUAL_REPLY_TOKENS : USUAL_TOKENS, 1e9, true, &tokens) ||
        !read_number(given->top_k, 0, 1e9, true, &top_k) || !read_number(given->seed, 0, 1e9, true, &seed))
        return "--tokens, --top-k and --seed take a number from 0 to 1e9, with no fraction";
    if (!read_number(given->temperature, given->top_k || given->top_p, 1e9, false, &out->temperature))
        return "--temperature takes a number from 0 to 1e9";
    if (!read_number(given->top_p, 1, 1, false, &out->top_p) || out->top_p == 0)
        return "--top-p takes a number above 0, up to 1";
    out->max_new_tokens = (int64_t)tokens;
    out->top_k = (int64_t)top_k;
    out->seed = (uint64_t)seed;
    return given->system && !given->chat ? "--system needs --chat" : NULL;
}

/* It stops once nobody reads the output. */
static int32_t say(void *user, int64_t id, const char *text)
{
    (void)id;
    listener *self = user;
    fprintf(self->said.stream, "%s%s", self->unsaid, text);
    if (!self->screen->json)
        fprintf(self->screen->out, "%s%s", self->unsaid, text);
    self->unsaid = "";
    return fflush(self->screen->out) != 0;
}

static void add_message(FILE *history, const char *role, const char *content)
{
    fprintf(history, "%c{\"role\": \"%s\", \"content\": ", ftell(history) ? ',' : '[', role);
    print_json_string(history, content);
    fputc('}', history);
}

/* A reply is added to `history`, which is NULL for a plain text. */
static snug_status run(snug_runtime *runtime, snug_generation request, display *screen, FILE *history)
{
    listener self = {screen, .unsaid = request.prompt ? request.prompt : ""};
    if (!(self.said.stream = open_memstream(&self.said.text, &self.said.bytes)))
        return fail(screen, SNUG_OUT_OF_MEMORY, "out of memory");
    request.receive = say;
    request.user = &self;
    snug_generated result = {.size = sizeof result};
    snug_status status = snug_generate(runtime, &request, &result);
    if (!status)
        say(&self, 0, "");
    if (fclose(self.said.stream) && !status)
        status = fail(screen, SNUG_OUT_OF_MEMORY, "out of memory");
    if (!status && screen->json)
        display_event(screen, "text",
                      SNUG_ATTRS(SNUG_STRING("text", self.said.text), SNUG_INT("prompt_tokens", result.prompt_tokens),
                                 SNUG_INT("tokens", result.tokens), SNUG_FLAG("ended", result.ended),
                                 SNUG_FLOAT("prompt_ms", result.prompt_ms),
                                 SNUG_FLOAT("generate_ms", result.generate_ms)));
    else if (!status)
        fputc('\n', screen->out);
    if (!status && history)
        add_message(history, "assistant", self.said.text);
    free(self.said.text);
    return status;
}

static snug_status answer(snug_runtime *runtime, snug_generation request, display *screen, buffer *history,
                          const char *question)
{
    add_message(history->stream, "user", question);
    char *messages = NULL;
    if (fflush(history->stream) || asprintf(&messages, "%s]", history->text) < 0)
        return fail(screen, SNUG_OUT_OF_MEMORY, "out of memory");
    request.messages = messages;
    const snug_status status = run(runtime, request, screen, history->stream);
    free(messages);
    return status;
}

/* Each line of standard input is the user's next message. */
static snug_status converse(snug_runtime *runtime, snug_generation request, display *screen, buffer *history)
{
    const bool prompts = isatty(STDIN_FILENO) && !screen->json;
    char *line = NULL;
    size_t capacity = 0;
    snug_status status = snug_encode_text(runtime, "", &(snug_tokens){.size = sizeof(snug_tokens)});
    if (!status && prompts)
        fputs("Type a message, or Ctrl-D to end.\n", stderr);
    while (!status && !ferror(screen->out)) {
        fflush(screen->out);
        fputs(prompts ? "> " : "", stderr);
        if (getline(&line, &capacity, stdin) < 0)
            break;
        line[strcspn(line, "\r\n")] = 0;
        if (line[0])
            status = answer(runtime, request, screen, history, line);
    }
    fputs(prompts && !status ? "\n" : "", stderr);
    free(line);
    return status;
}

snug_status generate(snug_runtime *runtime, const arguments *given, display *screen)
{
    snug_generation request;
    const char *wrong = read_request(given, &request);
    if (wrong)
        return fail(screen, SNUG_BAD_INPUT, wrong);
    if (!given->chat) {
        request.prompt = given->prompt;
        return run(runtime, request, screen, NULL);
    }
    buffer history = {0};
    if (!(history.stream = open_memstream(&history.text, &history.bytes)))
        return fail(screen, SNUG_OUT_OF_MEMORY, "out of memory");
    if (given->system)
        add_message(history.stream, "system", given->system);
    const snug_status status = given->prompt ? answer(runtime, request, screen, &history, given->prompt)
                                             : converse(runtime, request, screen, &history);
    fclose(history.stream);
    free(history.text);
    return status;
}
