/* Generators, on a made-up model whose next token depends on all that it has seen. */
#include "kinds.h"

#include <snug/generator.h>

enum { TOKENS = 11, END = 0, WINDOW = 64, PROMPT = 5, WANTED = 20 };

typedef struct script {
    snug_decoder decoder; /* first, so that the service can find the rest */
    snug_model_info model;
    int64_t cache[WINDOW];
    int64_t text[PROMPT + WANTED], count;
    double temperature;
} script;

static const int64_t prompt[PROMPT] = {3, 1, 4, 1, 5};

/* Never the end token. */
static int64_t likeliest_after(const int64_t *ids, int64_t count)
{
    return 1 + (int64_t)(hash_bytes(0, ids, count * (int64_t)sizeof *ids) % (TOKENS - 1));
}

static const snug_array *input_named(const snug_batch *batch, const char *name)
{
    for (int32_t i = 0; i < batch->count; i++)
        if (strcmp(batch->arrays[i].name, name) == 0 && batch->arrays[i].type.dtype == SNUG_I64 &&
            batch->arrays[i].data)
            return &batch->arrays[i];
    flunk("it gives the model no int64 \"%s\"", name);
}

static snug_status predict(const snug_decoder *decoder, const snug_batch *batch, int64_t cache_length,
                           snug_prediction_fn *receive, void *user)
{
    script *self = (script *)decoder;
    const snug_array *ids = input_named(batch, "input_ids");
    const int64_t length = ids->type.shape[1], rows = cache_length ? 1 : length;
    const int64_t *places = cache_length ? input_named(batch, "position_ids")->data : NULL;
    if (length > WINDOW || cache_length > (self->model.has_cache ? WINDOW : 0) ||
        (places && places[length - 1] >= cache_length))
        flunk("it goes past the model's positions or its cache");
    float logits[WINDOW][TOKENS] = {{0}};
    for (int64_t i = 0; i < length; i++) {
        const int64_t place = places ? places[i] : i;
        self->cache[place] = ((const int64_t *)ids->data)[i];
        if (!places || i == length - 1)
            logits[places ? 0 : i][likeliest_after(self->cache, place + 1)] = 3;
    }
    const snug_array output = {"logits", {SNUG_F32, 3, {1, rows, TOKENS}}, logits};
    return receive(user, &(snug_prediction){sizeof(snug_prediction), .samples = 1, .outputs = {&output, 1}});
}

static snug_status encode(snug_host *host, const char *text, snug_tokens *out_tokens)
{
    (void)host, (void)text;
    *out_tokens = (snug_tokens){sizeof *out_tokens, prompt, PROMPT, .max_length = WINDOW, .end_of_text = END};
    return SNUG_OK;
}

static snug_status decode(snug_host *host, int64_t id, const char **out_text)
{
    (void)host;
    *out_text = &"abcdefghijk"[id];
    return SNUG_OK;
}

static int32_t hear(void *user, int64_t id, const char *text)
{
    (void)text;
    script *self = user;
    if (self->count == PROMPT + WANTED)
        flunk("it makes more than max_new_tokens");
    self->text[self->count++] = id;
    return 0;
}

static void generate_on(snug_host *host, void *argument)
{
    static const snug_data tokenizer = {sizeof tokenizer, .encode = encode, .decode = decode};
    script *self = argument;
    self->decoder = (snug_decoder){sizeof self->decoder, &self->model, {host, &tokenizer}, predict};
    self->model.size = sizeof self->model;
    memcpy(self->text, prompt, sizeof prompt);
    self->count = PROMPT;
    const snug_generation request = {sizeof request,    .prompt = "a",   .max_new_tokens = WANTED,
                                     self->temperature, .receive = hear, .user = self};
    snug_generated result = {.size = sizeof result};
    must_on(host, ((const snug_generator *)tested.entry->table)->generate(host, &request, &self->decoder, &result));
    if (result.tokens != self->count - PROMPT)
        flunk("it counts other tokens than it hands over");
}

uint64_t exercise_generator(void)
{
    script self = {.model.has_cache = 1, .temperature = 1};
    with_instance(generate_on, &self);
    return hash_bytes(0, self.text, sizeof self.text);
}

void check_greedy_text(void)
{
    for (int32_t has_cache = 0; has_cache < 2; has_cache++) {
        script self = {.model.has_cache = has_cache};
        with_instance(generate_on, &self);
        for (int64_t i = PROMPT; i < PROMPT + WANTED; i++)
            if (self.text[i] != likeliest_after(self.text, i))
                flunk("%s a cache, new token %d is not the likeliest", has_cache ? "with" : "without", (int)i - PROMPT);
    }
}
