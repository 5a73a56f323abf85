/* The parsers of the plugin `text`: tokenizers, chat templates, and files of examples. */
#include "data/driver.h"
#include "targets.h"
#include "text/fixtures.h"
#include "text/render.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/data/fixtures/"
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* An input is a byte that chooses a row of this table, and then those files, with a zero byte between two. */
static const char *const tokenizer_forms[][3] = {{"input", "words/tokenizer.json", "words/tokenizer_config.json"},
                                                 {"input", "words/vocab.json", "words/merges.txt"},
                                                 {"input", "words/vocab.txt", "words/tokenizer_config.json"}};

static bool run_tokenizer(const uint8_t *data, size_t bytes)
{
    static const consumer models[] = {
        {.inputs = {INPUT("input_ids", I64, ANY), INPUT("attention_mask", I64, ANY)}, .target = CLASS_TARGET(2)},
        {.inputs = {INPUT("input_ids", I64, ANY)}, .target = CLASS_TARGET(400)}};
    static const char *paths[COUNT_OF(tokenizer_forms)][3];
    if (!paths[0][0]) {
        scratch_folder("words");
        for (size_t i = 0; i < 3 * COUNT_OF(tokenizer_forms); i++)
            paths[i / 3][i % 3] = scratch_path("%s", tokenizer_forms[i / 3][i % 3]);
    }
    if (bytes < 2)
        return false;
    const char *const *form = paths[data[0] % COUNT_OF(paths)];
    size_t at = 1;
    for (int i = 0; i < 3 && at < bytes; i++) {
        const size_t length = strnlen((const char *)data + at, bytes - at);
        overwrite(form[i], data + at, length);
        at += length + 1;
    }
    char *text = strndup((const char *)data + 1, bytes - 1);
    const bool loaded = load_data("text", &models[data[0] / COUNT_OF(paths) % 2],
                                  "'path': 'input', 'tokenizer': 'words', 'max_length': 8", text);
    free(text);
    for (int i = 0; i < 3; i++)
        unlink(form[i]);
    return loaded;
}

static void seed_tokenizers(seed_fn *add)
{
    static const struct {
        char form;
        const char *first, *second;
    } published[] = {{0, "bpe_json/tokenizer.json", NULL},
                     {0, "split_json/tokenizer.json", NULL},
                     {0, "wordpiece_json/tokenizer.json", NULL},
                     {1, "bpe/vocab.json", "bpe/merges.txt"},
                     {2, "wordpiece/vocab.txt", NULL}};
    const char *const texts[] = {
        json_text("{'text': 'A bad film, café 12!', 'label': 'no'}\n{'text': '\\u4e2d [SEP]', 'label': 'yes'}\n"),
        "It's 2024, and the  naïve 中文 film <|endoftext|> goes on,\nand on, and on, and on, and on.\n",
        json_text("{'prompt': 'a film', 'completion': ' is bad'}\n")};
    for (size_t i = 0; i < COUNT_OF(published) * COUNT_OF(texts); i++) {
        const size_t k = i / COUNT_OF(texts), text = i % COUNT_OF(texts);
        char *first = read_whole_file(json_text(FIXTURES "%s", published[k].first), NULL), *seed = NULL;
        char *second =
            published[k].second ? read_whole_file(json_text(FIXTURES "%s", published[k].second), NULL) : NULL;
        const int bytes = asprintf(&seed, "%c%s%c%s%c%s", published[k].form + (text ? 3 : 0), texts[text], 0, first, 0,
                                   second ? second : "{\"do_lower_case\": true}");
        assert_true(bytes > 0);
        add(seed, (size_t)bytes);
        free(seed);
        free(first);
        free(second);
    }
    json_t *lines = read_fixture("tokenizers.jsonl");
    for (size_t line = 1; line < json_array_size(lines); line++) {
        json_t *tokenizer = fixture_tokenizer(lines, line);
        char *text = json_dumps(tokenizer, JSON_COMPACT), *seed = NULL;
        const int bytes = asprintf(&seed, "%c%s%c%s", 0, texts[0], 0, text);
        assert_true(bytes > 0);
        add(seed, (size_t)bytes);
        free(seed);
        free(text);
        json_decref(tokenizer);
    }
    json_decref(lines);
}

const fuzz_target tokenizer_target = {"tokenizer", run_tokenizer, seed_tokenizers, mutate_json_number};

static bool run_template(const uint8_t *data, size_t bytes)
{
    static json_t *lines;
    lines = lines ? lines : read_fixture("templates.jsonl");
    json_t *source = json_stringn(bytes ? (const char *)data : "", bytes); /* NULL unless it is UTF-8 */
    json_t *result = source ? render_template(json_string_value(source), bytes, json_array_get(lines, 0)) : NULL;
    const bool is_rendered = json_object_get(result, "text") != NULL;
    assert_true(!source || is_rendered || json_string_length(json_object_get(result, "error")));
    json_decref(result);
    json_decref(source);
    return is_rendered;
}

static void seed_templates(seed_fn *add)
{
    json_t *lines = read_fixture("templates.jsonl");
    for (size_t line = 1; line < json_array_size(lines); line++) {
        const json_t *source = json_object_get(json_array_get(lines, line), "template");
        add(json_string_value(source), json_string_length(source));
    }
    json_decref(lines);
}

const fuzz_target template_target = {"template", run_template, seed_templates, NULL};

/* An input is a digit that chooses the file's name and one of two models, the file, a zero byte, and a chat template.
 */
static bool read_examples(const consumer models[2], const uint8_t *data, size_t bytes)
{
    static const char *const names[] = {"examples.json", "examples.csv"};
    static const char *paths[COUNT_OF(names)], *options[COUNT_OF(names)], *template;
    template = template ? template : scratch_path("chat.jinja");
    for (size_t i = 0; i < COUNT_OF(names) && !paths[i]; i++) {
        paths[i] = scratch_path("%s", names[i]);
        options[i] = json_text("'path': '%s', 'tokenizer': '" FIXTURES
                               "bpe_json', 'chat_template': 'chat.jinja', 'max_length': 64",
                               names[i]);
    }
    if (bytes < 2)
        return false;
    const size_t length = strnlen((const char *)data + 1, bytes - 1), rest = 1 + length + (length < bytes - 1);
    overwrite(paths[data[0] % 2], data + 1, length);
    overwrite(template, data + rest, bytes - rest);
    const bool loaded = load_data("text", &models[data[0] / 2 % 2], options[data[0] % 2], NULL);
    unlink(paths[data[0] % 2]); /* to write over a file would wait for the disk */
    unlink(template);
    return loaded;
}

static void seed_with_template(seed_fn *add, const char *const *files, size_t count)
{
    static const char template[] =
        "{{ tools }}{% for m in messages %}{{ m.role[0] }}{{ 'T' if loop.last }}{{ m.content }}{{ m.tool_calls }}{{ "
        "eos_token }}{% endfor %}{{ 'a' if add_generation_prompt }}";
    for (size_t i = 0; i < count; i++) {
        char *seed = NULL;
        const int bytes = asprintf(&seed, "%s%c%s", json_text("%s", files[i]), 0, template);
        assert_true(bytes > 0);
        add(seed, (size_t)bytes);
        free(seed);
    }
}

static bool run_examples(const uint8_t *data, size_t bytes)
{
    static const consumer models[] = {{.inputs = {INPUT("input_ids", I64, ANY)}, .target = CLASS_TARGET(400)},
                                      {.inputs = {INPUT("input_ids", I64, ANY)}}};
    return read_examples(models, data, bytes);
}

static void seed_examples(seed_fn *add)
{
    static const char *const files[] = {
        "0{'messages': [{'role': 'user', 'content': [{'text': 'a'}]}, {'role': 'assistant', 'content': 'b', 'weight': "
        "1}, {'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'arguments': '{}'}}]}], 'tools': "
        "[1.5]}\n",
        "0[\n{'conversations': [{'from': 'human', 'value': 'a'}, {'from': 'function_call', 'value': '[{}]'}]},\n "
        "{'system': 's', 'history': [['a', 'b']], 'instruction': 'c', 'input': 'd', 'output': 'e'}]",
        "2{'prompt': [{'role': 'user', 'content': 'a'}], 'completion': [{'role': 'gpt', 'content': 'b'}], "
        "'chat_template_kwargs': {'eos_token': '.'}}",
        "1Title\ninstruction;Output;tools\n'a; ''b''\nc';d;[]\n",
        "1text,text_pair,label\na, b,0\n",
    };
    seed_with_template(add, files, COUNT_OF(files));
}

const fuzz_target examples_target = {"examples", run_examples, seed_examples, NULL};

static bool run_pairs(const uint8_t *data, size_t bytes)
{
    static const consumer models[] = {
        {.inputs = {INPUT("input_ids", I64, ANY, ANY), INPUT("attention_mask", I64, ANY, ANY)},
         .target = CLASS_TARGET(400),
         .loss_flags = SNUG_LOSS_OF_EMBEDDINGS},
        {.inputs = {INPUT("input_ids", I64, ANY), INPUT("position_ids", I64, ANY)},
         .target = CLASS_TARGET(400),
         .loss_flags = SNUG_LOSS_OF_PREFERENCES,
         .takes_packed_samples = true}};
    return read_examples(models, data, bytes);
}

static void seed_pairs(seed_fn *add)
{
    static const char *const files[] = {
        "0{'anchor': 'a film', 'positive': 'a bad film'}\n{'Anchor': 'b', 'positive': 'c'}\n",
        "0[{'anchor': 'a', 'positive': 'b', 'negative': ['c', 'd']}, {'anchor': 'e', 'positive': 'f', 'negative': "
        "['g', 'h']}]",
        "1anchor;positive;negative\n'a; b';c;d\ne;f;g\n",
        "2{'prompt': 'a film', 'chosen': ' is good', 'rejected': ' is bad'}\n{'prompt': '', 'chosen': 'a', 'rejected': "
        "'b'}\n",
        "2{'prompt': [{'role': 'user', 'content': 'a'}], 'chosen': [{'role': 'assistant', 'content': 'b'}], "
        "'rejected': [{'role': 'assistant', 'content': 'c'}]}\n",
        "2{'chosen': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b'}], "
        "'rejected': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'c'}]}\n",
        "2{'prompt': 'a', 'chosen': [{'role': 'assistant', 'content': 'b'}], 'rejected': [{'role': 'assistant', "
        "'content': 'c'}]}",
        "3prompt,chosen,rejected\na,b,c\n",
    };
    seed_with_template(add, files, COUNT_OF(files));
}

const fuzz_target pairs_target = {"pairs", run_pairs, seed_pairs, NULL};
