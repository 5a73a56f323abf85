/* snug_generate: the key-value cache against whole passes, sampling, and the budget. */
#include "folders.h"

#include <math.h>
#include <snug/generator.h>
#include <stdlib.h>

enum { TOKENS = 19, LONGEST = 2000, NO_END = -1 };

static const char *const decoders[] = {"llama",  "llama_whole", "mistral", "qwen2", "gemma2",
                                       "gemma3", "phi3",        "smollm3", "gpt2",  NULL};

/* A tokenizer for which "a" is 0, "b" is 1, and so on. */
static struct {
    int64_t window, end;
} letters;

static snug_status describe_letters(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)host, (void)context, (void)out_info;
    return SNUG_OK;
}

static snug_status bind_letters(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_FAILED;
}

static snug_status read_letters(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host, (void)read, *out_count = 0;
    return SNUG_FAILED;
}

static snug_status encode(snug_host *host, const char *text, snug_tokens *out_tokens)
{
    static int64_t ids[LONGEST];
    (void)host;
    for (size_t i = 0; text[i]; i++)
        ids[i] = text[i] - 'a';
    *out_tokens = (snug_tokens){sizeof *out_tokens, ids, (int64_t)strlen(text), .max_length = letters.window,
                                .end_of_text = letters.end};
    return SNUG_OK;
}

static snug_status decode(snug_host *host, int64_t id, const char **out_text)
{
    static char text[2];
    (void)host;
    text[0] = (char)('a' + id % 26);
    *out_text = text;
    return SNUG_OK;
}

static void add_letters(harness *test, int64_t window)
{
    static const snug_data table = {sizeof table,     describe_letters, bind_letters,    read_letters,
                                    .encode = encode, decode,           describe_letters};
    static const snug_entry entry = {sizeof entry, "data", "letters", .table = &table};
    letters.window = window;
    letters.end = NO_END;
    assert_ok(test, snug_add_entry(test->runtime, &entry, NULL));
    apply_settings(test, "data.predict=letters");
}

typedef struct text {
    int64_t ids[LONGEST], count, stop_at;
} text;

static int32_t append(void *user, int64_t id, const char *piece)
{
    text *self = user;
    assert_int_equal(piece[0], 'a' + id % 26);
    self->ids[self->count++] = id;
    return self->count == self->stop_at;
}

/* The text holds the prompt too. */
static snug_generated generate(harness *test, snug_generation request, text *out)
{
    snug_generated result = {.size = sizeof result};
    for (out->count = 0; request.prompt[out->count]; out->count++)
        out->ids[out->count] = request.prompt[out->count] - 'a';
    request.size = sizeof request;
    request.receive = append;
    request.user = out;
    assert_ok(test, snug_generate(test->runtime, &request, &result));
    assert_int_equal(result.prompt_tokens + result.tokens, out->count);
    return result;
}

/* Of the token after the first `count`, from a whole pass. The caller frees them. */
static float *predict_next(harness *test, const int64_t *ids, int64_t count, int64_t *out_tokens)
{
    const snug_array input = {"input_ids", {SNUG_I64, 2, {1, count}}, (void *)ids};
    snug_array logits = {0};
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){&input, 1}, &logits, 1));
    logits.type.dtype = SNUG_F32;
    logits.data = malloc((size_t)snug_type_bytes(&logits.type));
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){&input, 1}, &logits, 1));
    *out_tokens = logits.type.shape[2];
    return memmove(logits.data, (float *)logits.data + (count - 1) * *out_tokens, (size_t)*out_tokens * sizeof(float));
}

static void expect_likeliest(harness *test, const text *made, int64_t start, int64_t place)
{
    int64_t tokens;
    float *logits = predict_next(test, made->ids + start, place - start, &tokens);
    for (int64_t id = 0; id < tokens; id++)
        assert_true(logits[id] <= logits[made->ids[place]] + 1e-5F);
    free(logits);
}

static snug_status keep_last_logits(void *user, const snug_prediction *prediction)
{
    const snug_array *logits = prediction->outputs.arrays;
    assert_int_equal(logits->type.dtype, SNUG_F32);
    memcpy(user, (float *)logits->data + snug_type_elements(&logits->type) - TOKENS, TOKENS * sizeof(float));
    return SNUG_OK;
}

/* A generator that feeds a random text in chunks of random lengths. The request's temperature is the tolerance. */
static snug_status compare_with_whole_passes(snug_host *host, const snug_generation *request,
                                             const snug_decoder *decoder, snug_generated *out_result)
{
    enum { LENGTH = 12, FIRST_CHUNK = 7 /* past LongRoPE's short length */ };
    (void)host, (void)out_result;
    int64_t ids[LENGTH], places[LENGTH], ends[LENGTH], chunks = 0;
    float cached[LENGTH][TOKENS], whole[TOKENS];
    uint64_t random = request->seed;
    for (int64_t i = 0; i < LENGTH; i++) {
        ids[i] = test_random_below(&random, TOKENS);
        places[i] = i;
    }
    assert_true(decoder->model->has_cache);
    for (int64_t first = 0; first < LENGTH; first = ends[chunks++]) {
        ends[chunks] = first ? first + 1 + test_random_below(&random, first < LENGTH - 1 ? 2 : 1) : FIRST_CHUNK;
        const snug_type type = {SNUG_I64, 2, {1, ends[chunks] - first}};
        const snug_array arrays[] = {{"input_ids", type, ids + first}, {"position_ids", type, places + first}};
        const snug_status status =
            decoder->predict(decoder, &(snug_batch){arrays, 2}, LENGTH, keep_last_logits, cached[chunks]);
        if (status)
            return status;
    }
    for (int64_t i = 0; i < chunks; i++) {
        const snug_array input = {"input_ids", {SNUG_I64, 2, {1, ends[i]}}, ids};
        assert_int_equal(decoder->predict(decoder, &(snug_batch){&input, 1}, 0, keep_last_logits, whole), SNUG_OK);
        for (int id = 0; id < TOKENS; id++)
            assert_near(cached[i][id], whole[id], request->temperature);
    }
    return SNUG_OK;
}

static void the_cache_gives_the_logits_of_a_whole_pass(void **state)
{
    (void)state;
    static const snug_generator table = {sizeof table, compare_with_whole_passes};
    static const snug_entry entry = {sizeof entry, "generator", "comparing", .table = &table};
    static const char *const layouts[] = {"",
                                          "kernels=['reference'] rewrites=[]",
                                          "parallel.pipeline=2",
                                          "parallel.data=2",
                                          "parallel.tensor=2",
                                          "precision=bf16"};
    for (const char *const *name = decoders; *name; name++) {
        for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
            harness test;
            open_fixture(&test, *name, json_text("generator=comparing %s", layouts[i]));
            add_letters(&test, 12);
            assert_ok(&test, snug_add_entry(test.runtime, &entry, NULL));
            const snug_generation request = {sizeof request, .temperature = strstr(layouts[i], "bf16") ? 0.15 : 2e-5,
                                             .seed = (uint64_t)(name - decoders) + i};
            assert_ok(&test, snug_generate(test.runtime, &request, NULL));
            harness_close(&test);
        }
    }
}

static void greedy_text_is_that_of_whole_passes_in_every_layout(void **state)
{
    (void)state;
    static const char *const layouts[] = {"", "parallel.tensor=2", "parallel.pipeline=2"};
    for (const char *const *name = decoders; *name; name++) {
        for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
            harness test;
            text made = {0};
            open_fixture(&test, *name, layouts[i]);
            add_letters(&test, 12);
            take_steps(&test, (int)(name - decoders) % 2);
            assert_int_equal(generate(&test, (snug_generation){.prompt = "dhe", .max_new_tokens = 9}, &made).tokens, 9);
            for (int64_t place = 3; place < made.count; place++)
                expect_likeliest(&test, &made, 0, place);
            take_steps(&test, 1);
            harness_close(&test);
        }
    }
}

/* Its layers fill whole blocks. */
static void greedy_text_is_that_of_whole_passes_with_blocks_and_under_a_budget(void **state)
{
    (void)state;
    static const char *const variants[] = {"adapter=null freeze=['*'] quantize=q8_0",
                                           "adapter.lora_alpha=64 quantize=q4_0", "quantize=q8_0 parallel.tensor=2",
                                           "quantize=q8_0 memory.budget=700000",
                                           "adapter=null freeze=['*'] device.threads=3"};
    const char *folder = write_deep_llama();
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        harness test;
        text made = {0};
        open_deep_llama(&test, folder, variants[i]);
        add_letters(&test, 64);
        take_steps(&test, strstr(variants[i], "freeze") ? 0 : 1);
        assert_int_equal(generate(&test, (snug_generation){.prompt = "dhe", .max_new_tokens = 5}, &made).tokens, 5);
        for (int64_t place = 3; place < made.count; place++)
            expect_likeliest(&test, &made, 0, place);
        harness_close(&test);
    }
}

static const char *random_prompt(int length)
{
    static char prompt[LONGEST];
    uint64_t random = 3;
    for (int i = 0; i <= length; i++)
        prompt[i] = (char)(i < length ? 'a' + test_random_below(&random, TOKENS) : 0);
    return prompt;
}

static void long_prompts_come_in_chunks_and_long_texts_outgrow_the_cache_and_the_window(void **state)
{
    (void)state;
    static text made;
    harness test;
    open_fixture(&test, "llama_whole", "device.threads=1");
    add_letters(&test, 1200);
    generate(&test, (snug_generation){.prompt = random_prompt(301), .max_new_tokens = 905}, &made);
    static const int64_t places[] = {301, 302, 1114, 1115, 1116, 1200};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        expect_likeliest(&test, &made, 0, places[i]);
    expect_likeliest(&test, &made, 301, 1201);
    expect_likeliest(&test, &made, 301, 1205);
    assert_contains(test.events, "it sees only the end");
    harness_close(&test);
}

static void training_goes_on_with_the_same_bits_and_the_budget_holds(void **state)
{
    (void)state;
    const char *folder = write_deep_llama();
    static text made[2];
    harness runs[2];
    for (int i = 0; i < 2; i++) {
        open_deep_llama(&runs[i], folder, i ? "optimizer=adamw memory.budget=1100KiB" : "optimizer=adamw");
        add_letters(&runs[i], 100);
        for (int step = 0; step < 3; step++) {
            take_steps(&runs[i], 1);
            if (i || step == 2)
                generate(&runs[i], (snug_generation){.prompt = random_prompt(60), .max_new_tokens = 8}, &made[i]);
        }
    }
    assert_memory_equal(made[0].ids, made[1].ids, sizeof made[0].ids);
    assert_same_bits(read_weights(&runs[0]), read_weights(&runs[1]));

    /* The cache of a text is 8 layers of 512 bytes for each token. */
    letters.window = LONGEST;
    const snug_generation request = {sizeof request, random_prompt(300), .max_new_tokens = 100};
    assert_fails(&runs[1], snug_generate(runs[1].runtime, &request, NULL), SNUG_OVER_BUDGET, "cannot be met");
    const double least = harness_number(&runs[1], "error", -1, "minimum_bytes");
    assert_true(least > 399 * 8 * 512);
    take_steps(&runs[1], 1);
    assert_ok(&runs[1], snug_swap(runs[1].runtime, json_text("{'memory': {'budget': %.0f}}", least)));
    assert_ok(&runs[1], snug_generate(runs[1].runtime, &request, NULL));
    harness_close(&runs[0]);
    harness_close(&runs[1]);
}

static void a_refusal_names_a_budget_that_lasts_to_the_end_of_the_text(void **state)
{
    (void)state;
    static const char *const layouts[] = {"", "parallel.pipeline=2"};
    static text made[2];
    const char *folder = write_llama_with_tokens(100001);
    const snug_generation request = {sizeof request, random_prompt(12), .max_new_tokens = 4};
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        harness test;
        double budget = 1;
        for (int round = 0; round < 3; round++) {
            open_deep_llama(&test, folder, json_text("%s memory.budget=%.0f", layouts[i], round < 2 ? budget : 1e9));
            add_letters(&test, 100);
            if (round == 0) {
                assert_fails(&test, snug_generate(test.runtime, &request, NULL), SNUG_OVER_BUDGET, "cannot be met");
                budget = harness_number(&test, "error", -1, "minimum_bytes");
            } else {
                assert_int_equal(generate(&test, request, &made[round - 1]).tokens, 4);
            }
            harness_close(&test);
        }
        assert_memory_equal(made[0].ids, made[1].ids, sizeof made[0].ids);
    }
}

static void the_logits_of_a_long_prompt_are_never_held(void **state)
{
    (void)state;
    static text made;
    harness test;
    harness_open(&test,
                 "{'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 1, 'width': 8, 'heads': 2, 'vocabulary': 20000}, "
                 "'memory': {'budget': '2MiB'}, 'device': {'threads': 1}}");
    add_letters(&test, 1024);
    generate(&test, (snug_generation){.prompt = random_prompt(600), .max_new_tokens = 2}, &made);
    assert_true(test.peak_bytes < 4 << 20);
    harness_close(&test);
}

static void an_end_token_or_the_receiver_ends_the_text(void **state)
{
    (void)state;
    harness test;
    text whole = {0}, cut = {.stop_at = 5};
    open_fixture(&test, "llama", "");
    add_letters(&test, 24);
    const snug_generation request = {sizeof request, "dhe", .max_new_tokens = 8};
    assert_false(generate(&test, request, &whole).ended);
    assert_int_equal(generate(&test, request, &cut).tokens, 2);
    letters.end = whole.ids[3];
    const snug_generated result = generate(&test, request, &cut);
    assert_true(result.ended && result.tokens == 0);

    letters.end = NO_END;
    assert_fails(&test, snug_generate(test.runtime, &(snug_generation){sizeof request, .max_new_tokens = 1}, NULL),
                 SNUG_BAD_INPUT, "give a prompt");
    assert_fails(&test, snug_generate(test.runtime, &(snug_generation){sizeof request, .top_p = 2}, NULL),
                 SNUG_BAD_INPUT, "top_p");
    assert_fails(&test, snug_generate(test.runtime, &(snug_generation){sizeof request, .temperature = NAN}, NULL),
                 SNUG_BAD_INPUT, "temperature");
    assert_fails(&test, snug_generate(test.runtime, &(snug_generation){sizeof request, .messages = "[]"}, NULL),
                 SNUG_BAD_INPUT, "no chat templates");
    snug_cancel(test.runtime);
    assert_fails(&test, snug_generate(test.runtime, &request, NULL), SNUG_CANCELLED, "");
    harness_close(&test);

    open_fixture(&test, "qwen3", "");
    add_letters(&test, 24);
    assert_fails(&test, snug_generate(test.runtime, &request, NULL), SNUG_BAD_INPUT, "cannot continue a text");
    harness_close(&test);
}

/* As transformers has them: the temperature first, then top-k, then top-p among what is left. */
static void expected_shares(const float *logits, const snug_generation *request, double *out_shares)
{
    double odds[TOKENS], kept = 0, total = 0;
    for (int id = 0; id < TOKENS; id++) {
        int likelier = 0;
        for (int other = 0; other < TOKENS; other++)
            likelier += logits[other] > logits[id];
        kept += odds[id] = request->top_k && likelier >= request->top_k ? 0 : exp(logits[id] / request->temperature);
    }
    for (int id = 0; id < TOKENS; id++) {
        double before = 0;
        for (int other = 0; other < TOKENS; other++)
            before += logits[other] > logits[id] ? odds[other] : 0;
        total += out_shares[id] = request->top_p > 0 && before >= request->top_p * kept ? 0 : odds[id];
    }
    for (int id = 0; id < TOKENS; id++)
        out_shares[id] /= total;
}

/* With a window of one token, every draw is from the row of the token before. */
static void tokens_are_drawn_with_their_probabilities(void **state)
{
    (void)state;
    static const snug_generation requests[] = {{.temperature = 1.5},
                                               {.temperature = 2, .top_k = 4},
                                               {.temperature = 1, .top_p = 0.6},
                                               {.temperature = 3, .top_k = 9, .top_p = 0.5}};
    static text made, again;
    harness test;
    open_fixture(&test, "llama_whole", "device.threads=1");
    add_letters(&test, 1);
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        snug_generation request = requests[i];
        request.prompt = "a";
        request.max_new_tokens = LONGEST - 1;
        double shares[TOKENS][TOKENS], expected[TOKENS] = {0}, drawn[TOKENS] = {0};
        for (int64_t id = 0, tokens; id < TOKENS; id++) {
            float *logits = predict_next(&test, &id, 1, &tokens);
            expected_shares(logits, &request, shares[id]);
            free(logits);
        }
        generate(&test, request, &made);
        for (int64_t place = 1; place < made.count; place++) {
            assert_true(shares[made.ids[place - 1]][made.ids[place]] > 0);
            drawn[made.ids[place]]++;
            for (int id = 0; id < TOKENS; id++)
                expected[id] += shares[made.ids[place - 1]][id];
        }
        for (int id = 0; id < TOKENS; id++)
            assert_near(drawn[id], expected[id], 4 * sqrt(expected[id]) + 1);
        request.max_new_tokens = 30;
        request.seed = i % 2;
        generate(&test, request, &again);
        assert_true((memcmp(made.ids, again.ids, 30 * sizeof *made.ids) == 0) == (request.seed == 0));
    }
    harness_close(&test);
}

static void an_imported_model_generates_with_no_cache(void **state)
{
    (void)state;
    harness test;
    text made = {0};
    harness_open(&test, "{'model': {'use': 'onnx', 'path': '" FIXTURES "/causal.onnx'}}");
    add_letters(&test, 8);
    assert_int_equal(generate(&test, (snug_generation){.prompt = "dhe", .max_new_tokens = 5}, &made).tokens, 5);
    for (int64_t place = 3; place < made.count; place++)
        expect_likeliest(&test, &made, 0, place);
    harness_close(&test);
}

/* The samples of the last row go on from its first two tokens. */
static void packed_samples_have_the_logits_that_they_have_apart(void **state)
{
    (void)state;
    enum { ROWS = 3, LENGTH = 6, PREFIX = 2 };
    int64_t ids[ROWS][LENGTH] = {{3, 7, 4, 9, 5, 6}, {8, 3, 3, 11, 12, 4}, {6, 9, 4, 3, 12, 7}},
            places[ROWS][LENGTH] = {{0, 1, 0, 1, 2, 3}, {0, 1, 2, 3, 4, 0}, {0, 1, 2, 2, 3, 4}};
    const snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {ROWS, LENGTH}}, ids},
                                 {"position_ids", {SNUG_I64, 2, {ROWS, LENGTH}}, places}};
    for (const char *const *name = decoders; *name; name++) {
        harness test;
        float packed[ROWS][LENGTH][TOKENS];
        open_fixture(&test, *name, (name - decoders) % 2 ? "parallel.tensor=2" : "");
        snug_array output = {NULL, {SNUG_F32, 3, {ROWS, LENGTH, TOKENS}}, packed};
        assert_ok(&test, snug_predict(test.runtime, &(snug_batch){arrays, 2}, &output, 1));
        for (int i = 0; i < ROWS * LENGTH; i++) {
            const int row = i / LENGTH, column = i % LENGTH;
            const int64_t place = places[row][column];
            int64_t sample[LENGTH];
            for (int64_t k = 0; k <= place; k++)
                sample[k] = ids[row][row == ROWS - 1 && k < PREFIX ? k : column - place + k];
            float *apart = predict_next(&test, sample, place + 1, &(int64_t){0});
            for (int id = 0; id < TOKENS; id++)
                assert_near(packed[row][column][id], apart[id], 2e-5);
            free(apart);
        }
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cache_gives_the_logits_of_a_whole_pass),
        cmocka_unit_test(greedy_text_is_that_of_whole_passes_in_every_layout),
        cmocka_unit_test(greedy_text_is_that_of_whole_passes_with_blocks_and_under_a_budget),
        cmocka_unit_test(long_prompts_come_in_chunks_and_long_texts_outgrow_the_cache_and_the_window),
        cmocka_unit_test(training_goes_on_with_the_same_bits_and_the_budget_holds),
        cmocka_unit_test(a_refusal_names_a_budget_that_lasts_to_the_end_of_the_text),
        cmocka_unit_test(the_logits_of_a_long_prompt_are_never_held),
        cmocka_unit_test(an_end_token_or_the_receiver_ends_the_text),
        cmocka_unit_test(tokens_are_drawn_with_their_probabilities),
        cmocka_unit_test(an_imported_model_generates_with_no_cache),
        cmocka_unit_test(packed_samples_have_the_logits_that_they_have_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
