/* In the tiny BPE vocabulary, the end of a text is 0, the digits 0 to 9 are 16 to 25, and a newline is 199. In the
 * WordPiece one, [CLS] is 2, [SEP] 3, "a" 18, "film" 120 and "bad" 124. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/data/fixtures/"
#define BPE "'path': 'data', 'tokenizer': '" FIXTURES "bpe'"
#define WORDPIECE "'path': 'data', 'tokenizer': '" FIXTURES "wordpiece'"
#define TOKENS INPUT("input_ids", I64, ANY), INPUT("attention_mask", I64, ANY)

static const consumer classifier = {.inputs = {TOKENS, INPUT("token_type_ids", I32, ANY)}, .target = CLASS_TARGET(2)};
static const consumer language_model = {.inputs = {TOKENS, INPUT("position_ids", I64, ANY)},
                                        .target = CLASS_TARGET(330)};
static const consumer predictor = {.inputs = {TOKENS}};

static void write_lines(const char *lines)
{
    scratch_text("data", json_text("%s", lines));
}

static void copy_fixture(const char *name, const char *copy)
{
    char *text = read_whole_file(json_text(FIXTURES "%s", name), NULL);
    scratch_text(copy, text);
    free(text);
}

static void test_ids_equal_those_of_hugging_face(void **state)
{
    static const char *const pairs[][2] = {{"bpe", "bpe"},
                                           {"bpe_json", "bpe"},
                                           {"split_json", "split"},
                                           {"wordpiece", "wordpiece"},
                                           {"wordpiece_json", "wordpiece"}};
    (void)state;
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        driver test;
        const char *options =
            json_text("'path': '" FIXTURES "cases.jsonl', 'tokenizer': '" FIXTURES "%s'", pairs[i][0]);
        char *wanted = read_whole_file(json_text(FIXTURES "%s.ids", pairs[i][1]), NULL), *place = wanted;
        assert_loads(&test, "text", &classifier, options);
        for (int64_t k = 0; k < snug_type_elements(&driver_array(&test, "input_ids")->type); k++)
            if (driver_value(&test, "attention_mask", k) == 1)
                assert_int_equal(driver_value(&test, "input_ids", k), strtol(place, &place, 10));
        assert_string_equal(place, "\n");
        free(wanted);
        driver_close(&test);
        check_allocation_failures("text", &classifier, options);
    }
}

/* Plain text is tokenized in parts, and a line of JSON at once. */
static void test_ids_do_not_depend_on_where_long_text_is_parted(void **state)
{
    static const char *const words[] = {" lovelier", "film", "   ", " ", "<|endoftext|>", "[SEP]",
                                        "深度",      "é",    "42",  ",", " it`s"};
    static const char *const tokenizers[] = {BPE, WORDPIECE};
    static char text[300000];
    uint64_t seed = 1;
    (void)state;
    for (char *end = text; end < text + sizeof text - 20;)
        end = stpcpy(end, words[test_random_below(&seed, sizeof words / sizeof *words)]);
    for (int framed = 0; framed < 2; framed++) {
        driver parted, whole;
        scratch_text("data", text);
        assert_loads(&parted, "text", &language_model, json_text("%s, 'max_length': 1000000", tokenizers[framed]));
        scratch_text("data", json_text("{'text': '%s', 'label': 0}", text));
        assert_loads(&whole, "text", &classifier, json_text("%s, 'max_length': 1000000", tokenizers[framed]));
        const snug_array *got = driver_array(&parted, "input_ids"), *wanted = driver_array(&whole, "input_ids");
        assert_int_equal(got->type.shape[1] + 1, wanted->type.shape[1] - 2 * framed);
        assert_memory_equal(got->data, (int64_t *)wanted->data + framed, snug_type_bytes(&got->type));
        driver_close(&parted);
        driver_close(&whole);
    }
}

static void test_running_text(void **state)
{
    static const char *const forms[] = {"012\n345", "\uFEFF012\r\n345", "012\r345"};
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        scratch_text("data", forms[i]);
        assert_loads(&test, "text", &language_model, BPE ", 'max_length': 4");
        assert_values(&test, "input_ids", "16 17 18 199 19 20 0 0");
        assert_values(&test, "labels", "17 18 199 19 20 21 -100 -100");
        assert_values(&test, "position_ids", "0 1 2 3 0 1 2 3");
        driver_close(&test);
    }
    write_lines("{'text': '01'}\n{'text': '2'}");
    assert_loads(&test, "text", &language_model, BPE);
    assert_values(&test, "labels", "17 0 18 0");
    driver_close(&test);
}

static void test_the_prompt_is_left_out_of_the_loss(void **state)
{
    driver test;
    consumer later = predictor;
    (void)state;
    write_lines("{'prompt': '012', 'completion': '3'}\n{'prompt': '0', 'completion': ''}\n"
                "{'prompt': '0123456', 'completion': '7'}\n{'prompt': '0123', 'completion': '56789'}\n");
    assert_loads(&test, "text", &language_model, BPE ", 'max_length': 5");
    assert_values(&test, "input_ids", "16 17 18 19 0 16 0 0 0 0 19 20 21 22 23 17 18 19 21 22");
    assert_values(&test, "labels", "-100 -100 19 0 -100 0 -100 -100 -100 -100 -100 -100 -100 23 0 -100 -100 21 22 23");
    assert_contains(test.log, "2 of the 4 examples");
    later.preparation = driver_preparation(&test);
    driver_close(&test);
    scratch_text("data", "0123456\n9\n");
    assert_loads(&test, "text", &later, BPE);
    assert_values(&test, "input_ids", "18 19 20 21 22 25 0 0 0 0");
    driver_close(&test);
}

static void test_labelled_sentences(void **state)
{
    driver test;
    consumer later = classifier;
    (void)state;
    write_lines("\uFEFF{'review': 'A film', 'label': 'good'}\r\n\r\n{'review': 'bad bad bad film', 'label': ' bad'}");
    assert_loads(&test, "text", &classifier, WORDPIECE ", 'max_length': 5, 'keys': {'text': 'review'}");
    assert_values(&test, "input_ids", "2 18 120 3 0 2 124 124 124 3");
    assert_values(&test, "attention_mask", "1 1 1 1 0 1 1 1 1 1");
    assert_values(&test, "token_type_ids", "0 0 0 0 0 0 0 0 0 0");
    assert_values(&test, "labels", "1 0");
    assert_contains(driver_locate(&test, 1), "data line 3");
    later.preparation = driver_preparation(&test);
    driver_close(&test);
    write_lines("{'text': 'a', 'label': 'good'}\n{'text': 'a', 'label': 0}");
    assert_loads(&test, "text", &later, WORDPIECE);
    assert_values(&test, "labels", "1 0");
    driver_close(&test);
    later.target.name = NULL;
    scratch_text("data", "a\n\nfilm\n");
    assert_loads(&test, "text", &later, WORDPIECE);
    assert_values(&test, "input_ids", "2 18 3 2 120 3");
    assert_string_equal(test.info.class_names[0], "bad");
    driver_close(&test);
}

static void test_batches_take_the_length_of_a_bucket(void **state)
{
    static const int words[] = {3, 14, 15, 100, 200}, buckets[] = {16, 16, 32, 128, 202};
    FILE *file = fopen(scratch_path("data"), "w");
    driver test;
    (void)state;
    for (int i = 0; i < 5; i++) {
        fputs("{\"label\": 1, \"text\": \"", file);
        for (int word = 0; word < words[i]; word++)
            fputs("a ", file);
        fputs("\"}\n", file);
    }
    assert_int_equal(fclose(file), 0);
    assert_loads(&test, "text", &classifier, WORDPIECE);
    for (int64_t i = 0; i < 5; i++) {
        assert_int_equal(driver_read(&test, (int64_t[]){i, 0}, 2), SNUG_OK);
        assert_int_equal(driver_array(&test, "attention_mask")->type.shape[1], buckets[i]);
        assert_int_equal(driver_value(&test, "input_ids", buckets[i] + 4), 3);
    }
    driver_close(&test);
    assert_loads(&test, "text", &(consumer){.inputs = {INPUT("input_ids", I64, 300)}}, WORDPIECE);
    assert_int_equal(driver_array(&test, "input_ids")->type.shape[1], 300);
    driver_close(&test);
}

static void test_bad_lines(void **state)
{
    static const char *const cases[][2] = {
        {"{'text': 'a', 'label': 'x'", "one whole object on each line"},
        {"[1]", "it is an array"},
        {"{'text': 'a', 'lable': 'x'}", "no \"label\" among its keys (\"text\", \"lable\")"},
        {"{'text': 3, 'label': 'x'}", "\"text\" is not a string"},
        {"{'text': 'a', 'label': null}", "is not a number or a class name"},
        {"{'text': 'a', 'label': ''}", "the label is empty"},
        {"{'text': 'a', 'label': 1}", "is a number, and others are words"},
        {"{'text': 'caf\xE9', 'label': 'x'}", "set \"encoding\""},
        {"{'text': '\\ud800', 'label': 'x'}", "invalid Unicode"},
    };
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_lines(json_text("{'text': 'a', 'label': 'x'}\n%s\n{'text': 'film', 'label': 'y'}", cases[i][0]));
        assert_refused("text", &classifier, WORDPIECE, cases[i][1]);
        assert_refused("text", &classifier, WORDPIECE, "data line 2: ");
        assert_loads(&test, "text", &classifier, WORDPIECE ", 'skip_bad': true");
        assert_values(&test, "input_ids", "2 18 3 2 120 3");
        assert_contains(test.log, "skipped 1 bad sample");
        driver_close(&test);
    }
    assert_refused("text", &classifier, WORDPIECE ", 'keys': {'txet': 'a'}", "takes only");
    scratch_text("data", "");
    assert_refused("text", &language_model, BPE, "has no samples");
}

static void test_bad_tokenizers(void **state)
{
    (void)state;
    scratch_text("data", "some text");
    scratch_folder("broken");
    const char *options = "'path': 'data', 'tokenizer': 'broken'";
    assert_refused("text", &language_model, options, "is not a folder with tokenizer.json");
    scratch_text("broken/vocab.txt", "a\nb\n");
    assert_refused("text", &language_model, options, "[UNK]");
    copy_fixture("bpe/vocab.json", "broken/vocab.json");
    assert_refused("text", &language_model, options, "merges.txt: No such file");
    scratch_text("broken/merges.txt", "v e\nno pair\n");
    assert_refused("text", &language_model, options, "merge 2 is not a pair");
    scratch_text("broken/tokenizer.json", json_text("{'model': {'type': 'WordLevel', 'vocab': {'a': 0}}}"));
    assert_refused("text", &language_model, options, "\"WordLevel\"");
}

static void test_corrupted_files(void **state)
{
    static const char *const files[][3] = {{"wordpiece/vocab.txt", "words", "vocab.txt"},
                                           {"bpe/vocab.json", "bytes", "vocab.json"},
                                           {"bpe/merges.txt", "bytes", "merges.txt"},
                                           {"split_json/tokenizer.json", "whole", "tokenizer.json"}};
    (void)state;
    copy_fixture("cases.jsonl", "data");
    assert_true(check_corruptions("text", &classifier, WORDPIECE, "data", 150) > 50);
    check_corruptions("text", &language_model, BPE ", 'skip_bad': true, 'encoding': 'UTF-16'", "data", 20);
    scratch_folder("words");
    scratch_folder("bytes");
    scratch_folder("whole");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        copy_fixture(files[i][0], json_text("%s/%s", files[i][1], files[i][2]));
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        assert_true(check_corruptions("text", &classifier, json_text("'path': 'data', 'tokenizer': '%s'", files[i][1]),
                                      json_text("%s/%s", files[i][1], files[i][2]), 150) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ids_equal_those_of_hugging_face),
        cmocka_unit_test(test_ids_do_not_depend_on_where_long_text_is_parted),
        cmocka_unit_test(test_running_text),
        cmocka_unit_test(test_the_prompt_is_left_out_of_the_loss),
        cmocka_unit_test(test_labelled_sentences),
        cmocka_unit_test(test_batches_take_the_length_of_a_bucket),
        cmocka_unit_test(test_bad_lines),
        cmocka_unit_test(test_bad_tokenizers),
        cmocka_unit_test(test_corrupted_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
