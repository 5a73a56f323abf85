#include "data/driver.h"
#include "fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TEXTS "'path': '" TEXT_FIXTURES "texts.jsonl', 'tokenizer': 'words'"
#define DATA "'path': 'data', 'tokenizer': 'words'"
#define LETTERS \
    "'model': {'type': 'BPE', 'merges': [], 'vocab': {'a': 0, 'b': 1, '_': 2, '<s>': 3, '</s>': 4, 'ab': 5}}"

static const consumer classifier = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("token_type_ids", I64, ANY)},
                                    .target = CLASS_TARGET(2)};
static const consumer language_model = {.inputs = {INPUT("input_ids", I64, ANY)}, .target = CLASS_TARGET(400)};

static int make_folder(void **state)
{
    (void)state;
    scratch_folder("words");
    return 0;
}

static void write_variant(const json_t *lines, size_t line, size_t flags)
{
    json_t *tokenizer = fixture_tokenizer(lines, line);
    assert_int_equal(json_dump_file(tokenizer, scratch_path("words/tokenizer.json"), flags), 0);
    json_decref(tokenizer);
}

static void write_tokenizer(const char *members)
{
    scratch_text("words/tokenizer.json", json_text("{%s}", members));
}

static void read_unpadded(driver *test, int64_t index)
{
    test->request.flags = SNUG_READ_UNPADDED;
    assert_int_equal(driver_read(test, &index, 1), SNUG_OK);
}

static void assert_decodes_to(driver *test, const char *wanted)
{
    const snug_array *ids = driver_array(test, "input_ids");
    char text[1024] = "";
    for (int64_t count = 1; count <= snug_type_elements(&ids->type); count++) {
        const char *part;
        assert_int_equal(test->table->decode_next(&test->host, ids->data, count, &part), SNUG_OK);
        json_t *whole_characters = json_string(part);
        assert_non_null(whole_characters);
        json_decref(whole_characters);
        strncat(text, part, sizeof text - strlen(text) - 1);
    }
    assert_string_equal(text, wanted);
}

/* With sorted keys, the merges come before the vocabulary, and the model before the stages that feed it. */
static void test_every_stage_does_as_the_library(void **state)
{
    json_t *lines = read_fixture("tokenizers.jsonl");
    (void)state;
    assert_true(json_array_size(lines) > 30);
    for (size_t line = 1; line < json_array_size(lines); line++) {
        const json_t *variant = json_array_get(lines, line), *ids = json_object_get(variant, "ids");
        driver test;
        write_variant(lines, line, line % 2 ? JSON_SORT_KEYS | JSON_ENSURE_ASCII : JSON_INDENT(1));
        assert_loads(&test, "text", &classifier, TEXTS);
        for (size_t i = 0; i < json_array_size(ids); i++) {
            const char *decoded = json_string_value(json_array_get(json_object_get(variant, "decoded"), i));
            read_unpadded(&test, (int64_t)i);
            if (strcmp(driver_values(&test, "input_ids"), json_string_value(json_array_get(ids, i))) != 0)
                fail_msg("line %zu, text %zu: %s", line + 1, i + 1, driver_values(&test, "input_ids"));
            if (decoded)
                assert_decodes_to(&test, decoded);
        }
        assert_values(&test, "token_type_ids", json_string_value(json_object_get(variant, "pair_types")));
        driver_close(&test);
        if (line % 7 == 1)
            check_allocation_failures("text", &classifier, TEXTS);
    }
    json_decref(lines);
}

/* A text over 64 KiB is encoded in parts. Since an added token parts it too, its ids are known from shorter texts. */
static void test_long_text_has_the_ids_of_its_pieces(void **state)
{
    static const char *const words[] = {" lovelier", "film", "   ", " ", "深度",  "e\u0301",
                                        "4",         "42",   "...", "-", "oooooo"};
    static char piece[40000];
    json_t *lines = read_fixture("tokenizers.jsonl");
    uint64_t seed = 1;
    (void)state;
    for (char *end = stpcpy(piece, "<s>"); end < piece + sizeof piece - 20;)
        end = stpcpy(end, words[test_random_below(&seed, sizeof words / sizeof *words)]);
    scratch_text("data", json_text("{'label': 0, 'text': '%s'}\n{'label': 0, 'text': '%s%s%s%s'}", piece, piece, piece,
                                   piece, piece));
    for (size_t line = 1; line < json_array_size(lines); line++) {
        if (json_object_get(json_object_get(json_array_get(lines, line), "change"), "post_processor"))
            continue;
        driver test;
        write_variant(lines, line, 0);
        assert_int_equal(driver_open(&test, "text", &classifier, DATA ", 'max_length': 1000000"), SNUG_OK);
        read_unpadded(&test, 0);
        const size_t bytes = (size_t)snug_type_bytes(&test.arrays[0].type);
        void *once = memcpy(malloc(bytes), test.arrays[0].data, bytes);
        read_unpadded(&test, 1);
        assert_int_equal(snug_type_bytes(&test.arrays[0].type), 4 * bytes);
        for (size_t i = 0; i < 4; i++)
            assert_memory_equal((char *)test.arrays[0].data + i * bytes, once, bytes);
        free(once);
        driver_close(&test);
    }
    json_decref(lines);
}

static void test_a_long_run_is_merged_as_a_whole_or_refused(void **state)
{
    enum { RUN = 200001, HUGE_RUN = 3 << 20 };
    char *text = calloc(HUGE_RUN + 1, 1);
    driver test;
    (void)state;
    write_tokenizer("'model': {'vocab': {'a': 0, 'aa': 1, 'aaaa': 2, ' ': 3}, 'merges': ['a a', 'aa aa']}, "
                    "'pre_tokenizer': {'type': 'WhitespaceSplit'}");
    scratch_text("data", memset(text, 'a', RUN));
    assert_loads(&test, "text", &language_model, DATA ", 'max_length': 1000000");
    assert_int_equal(test.arrays[0].type.shape[1], RUN / 4);
    for (int64_t i = 0; i < RUN / 4; i++)
        assert_int_equal(driver_value(&test, "labels", i), i + 1 < RUN / 4 ? 2 : 0);
    driver_close(&test);
    scratch_text("data", memset(text, ' ', HUGE_RUN));
    assert_refused("text", &language_model, DATA, "longer than the limit of 1 MiB");
    free(text);
}

static void test_the_config_names_special_tokens(void **state)
{
    static const char *const configs[][3] = {
        {"tokenizer_config.json", "{'added_tokens_decoder': {'6': {'content': 'ba'}, '5': {'content': 'ab'}}}",
         "5 6 0"},
        {"tokenizer_config.json", "{'additional_special_tokens': ['ab', 'ba']}", "5 1 0 0"},
        {"special_tokens_map.json", "{'pad_token': {'content': 'ab'}}", "5 1 0 0"},
        {"added_tokens.json", "{'aa': 7, 'bb': 6}", "0 6 7"},
    };
    driver test;
    (void)state;
    write_tokenizer(LETTERS);
    scratch_text("data", json_text("{'text': 'abbaa', 'label': 0}"));
    for (size_t i = 0; i < sizeof configs / sizeof *configs; i++) {
        const char *path = scratch_text(json_text("words/%s", configs[i][0]), json_text("%s", configs[i][1]));
        assert_loads(&test, "text", &classifier, DATA);
        assert_values(&test, "input_ids", configs[i][2]);
        driver_close(&test);
        unlink(path);
    }
}

static void test_a_start_token_opens_each_text_and_no_space_opens_a_completion(void **state)
{
    driver test;
    snug_tokens tokens = {.size = sizeof tokens};
    (void)state;
    write_tokenizer(
        LETTERS ", 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_'}, 'post_processor': {'type': "
                "'TemplateProcessing', 'special_tokens': {'s': {'ids': [3]}}, 'single': [{'SpecialToken': {'id': "
                "'s'}}, {'Sequence': {'id': 'A'}}], 'pair': [{'Sequence': {'id': 'A'}}, {'Sequence': {'id': 'B'}}]}");
    const char *path = scratch_text("words/generation_config.json", json_text("{'eos_token_id': [4, 5]}"));
    scratch_text("data", json_text("{'text': 'a'}\n{'text': 'b'}"));
    assert_loads(&test, "text", &language_model, DATA);
    assert_values(&test, "input_ids", "3 2 0 4 3 2 1");
    assert_int_equal(test.table->encode(&test.host, "b a", &tokens), SNUG_OK);
    assert_int_equal(tokens.count, 5);
    assert_int_equal(tokens.end_id_count, 2);
    assert_memory_equal(tokens.end_ids, ((int64_t[]){4, 5}), 2 * sizeof(int64_t));
    driver_close(&test);
    scratch_text("data", json_text("{'prompt': 'a', 'completion': 'b'}\n{'prompt': 'aaaab', 'completion': 'b'}"));
    assert_loads(&test, "text", &language_model, DATA ", 'max_length': 4");
    assert_values(&test, "input_ids", "3 2 0 1 3 0 1 1");
    assert_values(&test, "labels", "-100 -100 1 4 -100 -100 1 4");
    driver_close(&test);
    unlink(path);
}

static void test_the_longer_of_a_pair_is_cut_first(void **state)
{
    driver test;
    (void)state;
    write_tokenizer(LETTERS ", 'post_processor': {'type': 'BertProcessing', 'cls': ['<s>', 3], 'sep': ['</s>', 4]}");
    scratch_text(
        "data",
        json_text("{'text': 'aaaaaa', 'other': 'b', 'label': 0}\n{'text': 'aaaa', 'other': 'bbbb', 'label': 0}"));
    assert_loads(&test, "text", &classifier, DATA ", 'max_length': 8, 'keys': {'text_pair': 'other'}");
    assert_values(&test, "input_ids", "3 0 0 0 0 4 1 4 3 0 0 4 1 1 1 4");
    assert_values(&test, "token_type_ids", "0 0 0 0 0 0 1 1 0 0 0 0 1 1 1 1");
    assert_contains(test.log, "2 of the 2 examples");
    driver_close(&test);
    assert_refused("text", &classifier, DATA ", 'keys': {'text_pair': 'second'}", "no \"second\" among its keys");
}

static void test_weights_refuse_another_vocabulary(void **state)
{
    driver test;
    consumer later = language_model;
    (void)state;
    write_tokenizer(LETTERS);
    scratch_text("data", "abab");
    assert_loads(&test, "text", &language_model, DATA);
    later.preparation = driver_preparation(&test);
    driver_close(&test);
    assert_loads(&test, "text", &later, DATA);
    driver_close(&test);
    write_tokenizer("'model': {'merges': [], 'vocab': {'a': 1, 'b': 0, '_': 2, '<s>': 3, '</s>': 4, 'ab': 5}}");
    assert_refused("text", &later, DATA, "not the one that the weights were trained with");
}

static void test_what_would_give_other_ids_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {LETTERS ", 'normalizer': {'type': 'Nmt'}", "a step \"Nmt\""},
        {LETTERS ", 'pre_tokenizer': {'type': 'UnicodeScripts'}", "a step \"UnicodeScripts\""},
        {LETTERS ", 'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': 'a\\\\h'}}", "has \\h in its regular"},
        {LETTERS ", 'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '[a&&b]'}}", "has && in its regular"},
        {LETTERS ", 'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '(a'}}", "does not read: missing"},
        {LETTERS ", 'post_processor': {'type': 'TemplateProcessing', 'single': []}", "must hold each text once"},
        {LETTERS ", 'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': '////'}", "is damaged"},
        {"'model': {'dropout': 0.1, 'vocab': {'a': 0}, 'merges': []}", "makes the ids random"},
        {"'model': {'unk_token': 'u', 'vocab': {'a': 0}, 'merges': []}", "not in the vocabulary"},
        {"'model': {'vocab': [['a', -1]]}", "has neither \"b\" nor a token"},
        {"'model': {'vocab': {'a': -1}}", "line 1: \"a\" has no id"},
        {"'model': {\n'vocab': {'a': 0\n'b': 1}}", "line 3: this is not the JSON"},
    };
    (void)state;
    scratch_text("data", "ab");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_tokenizer(cases[i][0]);
        assert_refused("text", &language_model, DATA, cases[i][1]);
    }
    scratch_text("words/tokenizer.json", "version 1\noid sha256:0\n");
    assert_refused("text", &language_model, DATA, "Git LFS pointer");
}

/* Each word is one unknown token, unless it is in the vocabulary. */
static void write_word_counter(const char *stages)
{
    write_tokenizer(json_text("%s, 'model': {'type': 'WordPiece', 'unk_token': '?', 'max_input_chars_per_word': 9, "
                              "'vocab': {'?': 0, 'a': 1, 'aa': 2, '\uA7CD': 3}}",
                              stages));
}

#define SPLIT(expression) \
    "'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" expression "'}}"
#define BERT "'normalizer': {'type': 'BertNormalizer'}, 'pre_tokenizer': {'type': 'BertPreTokenizer'}"

static void test_rare_characters_are_classed_as_in_the_library(void **state)
{
    static const char *const cases[][3] = {
        {SPLIT("\\\\p{L}+"), "a\U00031350a", "0"},    /* a letter of Unicode 15 */
        {SPLIT("[^\\\\p{L}]"), "a\U000105C0a", "0"},  /* and of 16 */
        {SPLIT("\\\\P{L}"), "a\U000323B0a", "1 0 1"}, /* but not one of 17 */
        {SPLIT("\\\\p{Han}"), "a\U0002EBF0a", "1 0 1"},
        {SPLIT("\\\\d"), "a\U00011F50a", "1 0 1"},
        {SPLIT("\\\\p{S}"), "a\U0001FAE9a", "1 0 1"}, /* an emoji of 16 */
        {SPLIT("[\\\\P{L}]"), "a\U0001FAE9a", "1 0 1"},
        {"'pre_tokenizer': {'type': 'Digits'}", "a\U00011DE0a", "1 0 1"},
        {"'normalizer': {'type': 'Lowercase'}", "\uA7CC", "3"},
        {"'normalizer': {'type': 'NFKC'}, " SPLIT("."), "\u00AA\u32FF",
         "1 0"},                     /* not the two that it has stood for since 12 */
        {BERT, "a\u2E43a", "0"},     /* punctuation since Unicode 9 */
        {BERT, "a\u166Da", "1 0 1"}, /* and until 12 */
        {BERT, "a\u07FDa a\u0890a a\u1734a", "0 0 2"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        driver test;
        write_word_counter(cases[i][0]);
        scratch_text("data", json_text("{'label': 0, 'text': '%s'}", cases[i][1]));
        assert_loads(&test, "text", &classifier, DATA);
        read_unpadded(&test, 0);
        assert_values(&test, "input_ids", cases[i][2]);
        driver_close(&test);
    }
}

static void test_a_character_that_cannot_be_classed_is_a_bad_sample(void **state)
{
    driver test;
    (void)state;
    write_word_counter(SPLIT("[\\\\P{L}]"));
    scratch_text("data", json_text("{'label': 0, 'text': 'a'}\n{'label': 0, 'text': 'a\U000105C0a'}"));
    if (driver_open(&test, "text", &classifier, DATA) == SNUG_OK) { /* where PCRE2 has Unicode 16 */
        read_unpadded(&test, 1);
        assert_values(&test, "input_ids", "0");
    } else {
        assert_contains(test.message, "line 2: it has the character U+105C0");
        driver_close(&test);
        assert_loads(&test, "text", &classifier, DATA ", 'skip_bad': true");
        assert_int_equal(test.info.samples, 1);
    }
    driver_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_stage_does_as_the_library),
        cmocka_unit_test(test_long_text_has_the_ids_of_its_pieces),
        cmocka_unit_test(test_a_long_run_is_merged_as_a_whole_or_refused),
        cmocka_unit_test(test_the_config_names_special_tokens),
        cmocka_unit_test(test_a_start_token_opens_each_text_and_no_space_opens_a_completion),
        cmocka_unit_test(test_the_longer_of_a_pair_is_cut_first),
        cmocka_unit_test(test_weights_refuse_another_vocabulary),
        cmocka_unit_test(test_what_would_give_other_ids_is_refused),
        cmocka_unit_test(test_rare_characters_are_classed_as_in_the_library),
        cmocka_unit_test(test_a_character_that_cannot_be_classed_is_a_bad_sample),
    };
    return cmocka_run_group_tests(tests, make_folder, NULL);
}
