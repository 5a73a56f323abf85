/* Chats through a folder's own tokenizer and template, in the library and in the command. */
#include "folders.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static const char *manifest;

static int write_manifest(void **state)
{
    (void)state;
    const char *text = json_text("{'model': {'use': 'huggingface', 'path': '%s'}, 'device': {'threads': 1}}",
                                 copy_with_letters("llama_whole/model"));
    manifest = scratch_write("chat.json", text, strlen(text));
    return 0;
}

static int32_t append(void *user, int64_t id, const char *text)
{
    (void)id;
    snprintf((char *)user + strlen(user), 16, "%s", text);
    return 0;
}

static const char *reply_to(const char *messages, const char *prompt, int64_t prompt_tokens)
{
    char reply[128] = "";
    harness test;
    assert_int_equal(harness_create(&test, 0), SNUG_OK);
    assert_ok(&test, snug_read_manifest(test.runtime, manifest));
    const snug_generation request = {sizeof request, prompt, json_text("%s", messages), 3, .receive = append, reply};
    snug_generated result = {.size = sizeof result};
    assert_ok(&test, snug_generate(test.runtime, &request, &result));
    assert_true(!prompt_tokens || result.prompt_tokens == prompt_tokens);
    harness_close(&test);
    assert_true(strlen(reply) > 0);
    return json_text("%s", reply);
}

static void expect_output(const char *input, const char *words, int exit_status, const char *wanted)
{
    const char *output = scratch_path("output"), *typed = scratch_write("typed", input, strlen(input));
    const int status = system(json_text("%s %s %s <%s >%s 2>&1", SNUG_COMMAND, words, manifest, typed, output));
    char *text = read_whole_file(output, NULL);
    assert_contains(text, wanted);
    assert_int_equal(WEXITSTATUS(status), exit_status);
    free(text);
}

static void a_prompt_is_the_next_message_of_a_chat(void **state)
{
    (void)state;
    /* <s> c d </s> <s> */
    const char *reply = reply_to("[]", "cd", 5);
    assert_string_equal(reply_to("{'messages': [{'role': 'user', 'content': 'cd'}]}", NULL, 5), reply);
    expect_output("", "generate --chat --prompt cd --tokens 3 --json", 0,
                  json_text("'text': '%s', 'prompt_tokens': 5, 'tokens': 3", reply));
}

static void a_conversation_keeps_its_turns(void **state)
{
    (void)state;
    const char *start = "{'role': 'system', 'content': 'k'}", *first = reply_to(json_text("[%s]", start), "cd", 0);
    const char *history =
        json_text("[%s, {'role': 'user', 'content': 'cd'}, {'role': 'assistant', 'content': '%s'}]", start, first);
    expect_output("cd\r\n\ne\n", "generate --chat --system k --tokens 3", 0,
                  json_text("%s\n%s\n", first, reply_to(history, "e", 0)));
}

static void wrong_options_are_named(void **state)
{
    (void)state;
    expect_output("", "generate --top-p 0", 2, "--top-p takes");
    expect_output("", "generate --top-k 1.5", 2, "no fraction");
    expect_output("", "generate --system k", 2, "--system needs --chat");
    expect_output("", "export --format gguf", 2, "--output PATH");
    expect_output("", json_text("export --set parallel.tensor=2 --format gguf --output %s", scratch_path("a.gguf")), 0,
                  "a.gguf");
}

static double embedded_bytes(const harness *test)
{
    const char *lookup = strstr(test->events, " op=gather ");
    assert_non_null(lookup);
    return strtod(strstr(lookup, " bytes=") + strlen(" bytes="), NULL);
}

static void a_shared_prompt_and_long_rows_change_no_loss(void **state)
{
    (void)state;
    static const char *const names[] = {"llama_whole", "mistral", "gemma2"};
    static const char *const ways[] = {"data.train.packing=false", "train.micro_batch=5", "", "parallel.tensor=2"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        harness runs[4];
        for (int way = 0; way < 4; way++) {
            train_on_completions(&runs[way], names[i], json_text("train.profile=true %s", ways[way]));
            for (int step = 0; step < 3; step++)
                assert_near(harness_number(&runs[way], "step", step, "loss"),
                            harness_number(&runs[0], "step", step, "loss"), 2e-5);
        }
        assert_true(embedded_bytes(&runs[2]) < embedded_bytes(&runs[1]));
        for (int way = 0; way < 4; way++)
            harness_close(&runs[way]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shared_prompt_and_long_rows_change_no_loss),
        cmocka_unit_test(a_prompt_is_the_next_message_of_a_chat),
        cmocka_unit_test(a_conversation_keeps_its_turns),
        cmocka_unit_test(wrong_options_are_named),
    };
    return cmocka_run_group_tests(tests, write_manifest, NULL);
}
