/* With a tokenizer whose ids are ASCII codes. ^ starts a text, $ ends one, and # is a further special token. A sample
 * is shown as its text, with brackets around the tokens that count in the loss. */
#include "data/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#define DATA "'tokenizer': 'ascii', 'path': 'data.jsonl'"
#define SAY(role, content) "{'role': '" role "', 'content': '" content "'}"
#define TWO_TURNS \
    SAY("system", "S") "," SAY("user", "a") "," SAY("assistant", "b") "," SAY("user", "c") "," SAY("assistant", "d")
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define PLAIN "{{ bos_token }}" EACH("{{ m.role[0] }}:{{ m.content }}$ ") PROMPT("a:")
#define WITH_TOOLS                                                                                               \
    "{% if tools %}{{ tools | map(attribute='name') | join }} {% endif %}" EACH(                                 \
        "{{ m.role[0] }}:{{ m.content or '' }}{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% " \
        "endfor %}$") PROMPT("a:")

static const consumer language_model = {.inputs = {INPUT("input_ids", I64, ANY)}, .target = CLASS_TARGET(128)};
static const consumer classifier = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("token_type_ids", I64, ANY)},
                                    .target = REAL_TARGET};

static int write_tokenizer(void **state)
{
    (void)state;
    scratch_folder("ascii");
    FILE *file = fopen(scratch_path("ascii/tokenizer.json"), "w");
    fputs(json_text("{'added_tokens': [{'content': '#', 'special': true}], 'decoder': {'type': 'Fuse'}, "
                    "'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'^': {'ids': [94]}}, "
                    "'single': [{'SpecialToken': {'id': '^'}}, {'Sequence': {'id': 'A'}}], 'pair': [{'Sequence': "
                    "{'id': 'A'}}, {'Sequence': {'id': 'B', 'type_id': 1}}]}, 'model': {'merges': [], 'vocab': {"),
          file);
    for (int code = 0; code < 128; code++)
        fprintf(file, "\"\\u%04x\": %d%s", code, code, code < 127 ? ", " : "}}}");
    scratch_text("ascii/tokenizer_config.json", json_text("{'bos_token': '^', 'eos_token': '$', 'pad_token': '$'}"));
    return fclose(file);
}

static void use(const char *template, const char *lines)
{
    scratch_text("ascii/chat_template.jinja", template);
    scratch_text("data.jsonl", json_text("%s", lines));
}

static const char *shown(driver *test, int64_t index)
{
    char text[400], *end = text;
    test->request.flags = SNUG_READ_UNPADDED;
    assert_int_equal(driver_read(test, &index, 1), SNUG_OK);
    const int64_t count = test->arrays[0].type.shape[1];
    bool is_marked = false;
    for (int64_t i = 0; i <= count; i++) {
        const bool counts = i > 0 && driver_value(test, "labels", i - 1) >= 0;
        if (counts != is_marked)
            *end++ = counts ? '[' : ']';
        is_marked = counts;
        *end++ = (char)(i < count ? driver_value(test, "input_ids", i) : driver_value(test, "labels", i - 1));
        assert_true(!counts || end[-1] == driver_value(test, "labels", i - 1));
    }
    stpcpy(end, "]");
    return json_text("%s", text);
}

static void assert_first_is(const char *options, const char *wanted)
{
    driver test;
    assert_loads(&test, "text", &language_model, options);
    assert_string_equal(shown(&test, 0), json_text("%s", wanted));
    driver_close(&test);
}

static void test_only_replies_count_whatever_the_template(void **state)
{
    static const char *const cases[][2] = {
        {PLAIN, "^s:S$ u:a$ a:[b$] u:c$ a:[d$]"},
        /* Only the last reply keeps its thoughts. */
        {EACH("{{ m.role[0] }}:{{ 'T' if loop.last and m.role == 'assistant' }}{{ m.content }}$") PROMPT("a:"),
         "s:S$u:a$a:[b$]u:c$a:[Td$]"},
        /* The system message moves to the last question. */
        {"{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}{% for m in messages[1:] %}{% if "
         "m.role == 'user' %}({{ messages[0].content if m == last }}{{ m.content }}){% else %}{{ m.content }}${% endif "
         "%}{% endfor %}",
         "(a)[b$](Sc)[d$]"},
        /* The prompt has more than a reply starts with. */
        {EACH("{{ m.role[0] }}:{{ m.content }}$") PROMPT("a:T"), "s:S$u:a$a:[b$]u:c$a:[d$]"},
        /* A turn ends with a token that no file names, and the whole with another. */
        {EACH("{{ m.role[0] }}:{{ m.content }}# ") "{{ 'a:' if add_generation_prompt else eos_token }}",
         "s:S# u:a# a:[b#] u:c# a:[d#]"},
        /* Nothing ends a turn. */
        {EACH("{{ m.role[0] }}:{{ m.content }};") PROMPT("a:"), "s:S;u:a;a:[b;]u:c;a:[d;$]"},
        {EACH("{{ m.role[0] }}:{% generation %}{{ m.content }}{% endgeneration %}$") PROMPT("a:"),
         "s:S$u:a$a:[b$]u:c$a:[d$]"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        use(cases[i][0], "{'messages': [" TWO_TURNS "," SAY("user", "left over") "]}");
        assert_first_is(DATA, cases[i][1]);
    }
    use(cases[1][0], "{'messages': [" TWO_TURNS "]}");
    check_allocation_failures("text", &language_model, DATA);
}

static void test_every_form_of_a_chat_reads_alike(void **state)
{
    static const char *const forms[][3] = {
        {"a.jsonl", "{'id': 123456789012345678901, 'messages': [" TWO_TURNS "]}", ""},
        {"a.json", "[\n {\n  'messages': [\n" TWO_TURNS "\n  ]\n },\n{'messages': [" TWO_TURNS "]}]\n", ""},
        {"a.txt", "[{'messages': [" TWO_TURNS "]}]", ""},
        {"a.json", "{\n'chat': [" TWO_TURNS "]\n}", ", 'keys': {'messages': 'chat'}"},
        {"a.jsonl",
         "{'system': 'S', 'conversations': [{'from': 'human', 'value': 'a'}, {'from': 'gpt', 'value': 'b'}, {'from': "
         "'Human', 'value': 'c'}, {'from': 'gpt', 'value': 'd', 'tool_calls': null}]}",
         ""},
        {"a.jsonl",
         "{'system': 'S', 'history': [['a', 'b']], 'instruction': 'c', 'input': '', 'output': 'd', 'text': 'x'}", ""},
        {"a.jsonl",
         "{'system': 'S', 'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'a'}]}," SAY(
             "assistant", "b") "," SAY("user", "c") "," SAY("assistant", "d") "]}",
         ""},
        {"a.CSV", "My chats\n\nSystem;History;Question;Answer\r\nS;'[[''a'', ''b'']]';c;d\r\n",
         ", 'keys': {'instruction': 'question', 'output': 'answer'}"},
    };
    (void)state;
    use(PLAIN, "{'instruction': 'a', 'input': 'b', 'output': 'c'}");
    assert_first_is(DATA, "^u:a\n\nb$ a:[c$]");
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        scratch_text(forms[i][0], json_text("%s", forms[i][1]));
        assert_first_is(json_text("'tokenizer': 'ascii', 'path': '%s'%s", forms[i][0], forms[i][2]),
                        "^s:S$ u:a$ a:[b$] u:c$ a:[d$]");
    }
    use(PLAIN,
        "{'prompt': [" SAY("user", "a") "," SAY("assistant", "b") "], 'completion': [" SAY("assistant", "c") "]}");
    assert_first_is(DATA, "^u:a$ a:b$ a:[c$]");
    use(PLAIN, "{'messages': [{'role': 'assistant', 'content': 'b', 'weight': 0}," SAY("assistant", "c") "]}");
    assert_first_is(DATA, "^a:b$ a:[c$]");
}

#define ONE_TURN SAY("user", "a") "," SAY("assistant", "4")
#define SHOWN_TURN "^u:a$ a:[4$]"

static void test_files_as_people_save_them(void **state)
{
    static const char *const forms[][4] = {
        {"a.jsonl", "{'instruction': 'a', 'context': 'b', 'response': 'c', 'category': 'qa'}", "", "^u:a\n\nb$ a:[c$]"},
        {"a.jsonl", "{'instruction': 'a', 'Input': 'b', 'input': null, 'OUTPUT': 'c'}", "", "^u:a\n\nb$ a:[c$]"},
        {"a.csv", "Context;Question;Answer\nb;a;c", "", "^u:a\n\nb$ a:[c$]"},
        {"a.jsonl", "{'q': 'a', 'Passage': 'b', 'r': 'c'}",
         ", 'keys': {'instruction': 'Q', 'context': 'passage', 'output': 'r'}", "^u:a\n\nb$ a:[c$]"},
        {"a.jsonl", "{'System Prompt': 'S', 'query': 'a', 'response': -0.1}", "", "^s:S$ u:a$ a:[-0.1$]"},
        {"a.jsonl", "[{'role': 'developer', 'content': 'S'}," ONE_TURN "]", "", "^s:S$ u:a$ a:[4$]"},
        {"a.jsonl", "[" ONE_TURN "]\n\n[" ONE_TURN "]\n", "", SHOWN_TURN},
        {"a.txt", "[{'From': 'human', 'Value': 'a'}, {'ROLE': 'Assistant', 'Content': 4}]\n[" ONE_TURN "]", "",
         SHOWN_TURN},
        {"a.json", "[\n[" ONE_TURN "],\n[" ONE_TURN "]]", "", SHOWN_TURN},
        {"a.jsonl", "{'conversation': [" ONE_TURN "]}", "", SHOWN_TURN},
        {"a.jsonl", "{'Messages': [" ONE_TURN "], 'prompt': 'a', 'output': '4 ', 'text': 'Q: a A: 4'}", "", SHOWN_TURN},
        {"a.jsonl", "{'question': 'a', 'answer': 4, 'id': 123456789012345678901}", "", SHOWN_TURN},
        {"a.jsonl", "{'input': 'a', 'output': 4}", "", SHOWN_TURN},
        {"a.jsonl", "{'instruction': 'a', 'context': 'b', 'output': 4}", ", 'keys': {'context': ''}", SHOWN_TURN},
        {"a.json", "{'tags': ['x'], 'data': [{'messages': [" ONE_TURN "]}], 'version': 1}", "", SHOWN_TURN},
        {"a.json", "{'rows': [\n{'Question': 'a', 'Answer': '4'}\n]}\n", "", SHOWN_TURN},
        {"a.json", "{\n'data':\n[[" ONE_TURN "]]}", "", SHOWN_TURN},
    };
    (void)state;
    use(PLAIN, "");
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        driver test;
        char options[200];
        snprintf(options, sizeof options, "'tokenizer': 'ascii', 'path': '%s'%s", forms[i][0], forms[i][2]);
        scratch_text(forms[i][0], json_text("%s", forms[i][1]));
        assert_loads(&test, "text", &language_model, options);
        assert_string_equal(shown(&test, 0), forms[i][3]);
        assert_string_equal(test.log, "");
        driver_close(&test);
        if (i % 4 == 2)
            check_allocation_failures("text", &language_model, options);
    }
    use("{{ '!' if messages[0].role == 'developer' }}" PLAIN, forms[5][1]);
    assert_first_is(DATA, "!^d:S$ u:a$ a:[4$]");
}

static void test_what_is_ambiguous_or_unreadable_is_named(void **state)
{
    static const char *const cases[][3] = {
        {"a.jsonl", "{'messages': [" ONE_TURN "], 'Context': 'b'}", "line 1: its \"context\" would be left out"},
        {"a.jsonl", "{'messages': [" TWO_TURNS "], 'system': 'T'}", "its \"system\" would be left out"},
        {"a.jsonl", "{'messages': [" ONE_TURN "], 'history': [['b', 'c']]}", "its \"history\" would be left out"},
        {"a.jsonl", "{'messages': [" ONE_TURN "," SAY("user", "b") "], 'answer': 'c'}", "its \"answer\" would be"},
        {"a.jsonl", "{'instruction': 'a', 'output': 'b', 'response': 'c'}", "its \"response\" would be left out"},
        {"a.jsonl", "{'instruction': 'a', 'input': 'b', 'Input': 'c', 'output': 'd'}", "its \"Input\" would be"},
        {"a.jsonl", "{'instruction': 'a', 'INPUT': 'b', 'Input': 'c', 'output': 'd'}", "both \"INPUT\" and \"Input\""},
        {"a.jsonl", "{'question': 'a', 'Choices': ['b', 'c'], 'answer': 1}", "its \"Choices\" would be left out"},
        {"a.csv", "question,passage,answer\na,b,c", "its \"passage\" would be left out"},
        {"a.csv", "system,prompt,completion\nS,a,b", "line 2: its \"system\" would be left out"},
        {"a.jsonl", "[{'role': 'assistant', 'content': 'a', 'reasoning_content': 'b'}]",
         "\"reasoning_content\", which"},
        {"a.jsonl", "{'instruction': 'a', 'output': 0.12345678901234567}", "put it in quotes"},
        {"a.jsonl", "{'instruction': 'a', 'output': 123456789012345678901}", "put it in quotes"},
        {"a.jsonl", "{'turns': [" ONE_TURN "]}\n{'turns': []}", "{\"messages\": ...} for a list of turns"},
        {"a.jsonl", SAY("user", "a") "\n" SAY("assistant", "b"), "it is one message"},
        {"a.json", "{'train': [{'text': 'a'}], 'test': [{'text': 'b'}]}", "several lists (\"train\", \"test\")"},
        {"a.json", "{'data': [{'text': 'a'},\n{'text'", "line 2: the file ends in the middle"},
        {"a.parquet", "PAR1\x15\x04\xFF", "is a Parquet file; convert it to JSON Lines"},
        {"a.arrow", "\xFF\xFF\xFF\xFF\x10", "is an Arrow file"},
    };
    (void)state;
    use(PLAIN, "");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        scratch_text(cases[i][0], json_text("%s", cases[i][1]));
        assert_refused("text", &language_model, json_text("'tokenizer': 'ascii', 'path': '%s'", cases[i][0]),
                       cases[i][2]);
    }
    scratch_text("a.csv", ",messages\n0,\"[{'role': 'user', 'content': 'a'}]\"\n");
    assert_refused("text", &language_model, "'tokenizer': 'ascii', 'path': 'a.csv'", "as Python prints it");
}

static void test_other_prose_is_named_once(void **state)
{
    driver test;
    (void)state;
    use(PLAIN, "");
    scratch_text("a.csv", "id,question,hint,answer\n1,a,,b\n2,a,some words,b\n3,a,more words,b\n");
    assert_loads(&test, "text", &language_model, "'tokenizer': 'ascii', 'path': 'a.csv'");
    assert_contains(test.log, "line 3: the text in \"hint\" is no part");
    assert_null(strstr(test.log, "line 4"));
    driver_close(&test);
}

static void test_tool_calls_count_and_their_results_do_not(void **state)
{
    static const char *const forms[] = {
        "{'tools': [{'name': 'f'}], 'messages': [" SAY(
            "user", "a") ", {'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'arguments': "
                         "{'x': 1}}}]}," SAY("tool", "r") "," SAY("assistant", "b") "]}",
        "{'tools': [{'name': 'f'}], 'messages': [" SAY(
            "user", "a") ", {'role': 'assistant', 'tool_calls': [{'function': {'arguments': "
                         "'{\\'x\\':1}'}}]}," SAY("tool", "r") "," SAY("assistant", "b") "]}",
        "{'tools': '[{\\'name\\': \\'f\\'}]', 'conversations': [{'from': 'human', 'value': 'a'}, {'from': "
        "'function_call', 'value': '{\\'arguments\\': {\\'x\\': 1}}'}, {'from': 'observation', 'value': 'r'}, "
        "{'from': 'gpt', 'value': 'b'}]}",
    };
    (void)state;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        use(WITH_TOOLS, forms[i]);
        assert_first_is(DATA, "f u:a$a:[{'x': 1}$]t:r$a:[b$]");
        use(PLAIN, forms[i]);
        assert_refused("text", &language_model, DATA, "would drop");
    }
    /* As Mistral's: the tools come before the last question, and a result must follow a call. */
    use(EACH("{{ raise_exception('') if m.role == 'tool' and not loop.previtem.tool_calls }}"
             "{{ 'tools' if m == messages | selectattr('role', 'eq', 'user') | list | last }}"
             "{{ m.role[0] }}:{{ 'call' if m.tool_calls else m.content }}$"),
        "{'messages': [" SAY("user", "a") ", {'role': 'assistant', 'tool_calls': [{}]}," SAY("tool", "r") "," SAY(
            "assistant", "b") "," SAY("user", "c") "," SAY("assistant", "d") "]}");
    assert_first_is(DATA, "u:a$a:[call$]t:r$a:[b$]toolsu:c$[a:d$]");
}

static void test_cut_chats_are_counted(void **state)
{
    driver test;
    (void)state;
    use(PLAIN, "{'messages': [" SAY("user", "a") "," SAY("assistant", "b") "]}\n{'messages': [" SAY("user", "a") "," SAY("assistant", "bcdefg") "]}\n{'messages': [" SAY(
                   "user",
                   "a long question") "," SAY("assistant",
                                              "b") "]}\n{'messages': [" SAY("user",
                                                                            "") "," SAY("assistant",
                                                                                        "b") "," SAY("user",
                                                                                                     "c") "," SAY("assi"
                                                                                                                  "stan"
                                                                                                                  "t",
                                                                                                                  "d") "]}");
    assert_loads(&test, "text", &language_model, DATA ", 'max_length': 10");
    assert_int_equal(test.info.samples, 3);
    assert_string_equal(shown(&test, 1), "^u:a$ a:[bcd]");
    assert_string_equal(shown(&test, 2), "^u:$ a:[b$]");
    assert_contains(test.log, "3 of the 4 examples");
    assert_contains(test.log, "1 of those are left out");
    driver_close(&test);
    assert_refused("text", &language_model, DATA ", 'max_length': 6", "has no target");
}

static void test_bad_chats_and_templates(void **state)
{
    static const char *const cases[][3] = {
        {PLAIN, "{'messages': [" SAY("user", "a") "]}", "line 1: it has no target"},
        {PLAIN, "{'messages': [" SAY("user", "a") "," SAY("asistant", "b") "]}", "message 2 has the role \"asistant\""},
        {PLAIN, "{'messages': [{'role': 'assistant', 'content': null}]}", "no \"content\""},
        {PLAIN, "{'messages': ['a']}", "message 1 is no object"},
        {PLAIN, "{'messages': [{'role': 'user', 'content': [{'type': 'image'}]}]}", "not text"},
        {PLAIN, "{'instruction': 'a', 'reply': 'b'}", "no \"output\" among its keys"},
        {PLAIN, "[{'messages': [" TWO_TURNS "]},\n{'messages':\n [,]}]", "line 3: "},
        {PLAIN, "[{'messages': [" TWO_TURNS "]},\n", "ends in the middle"},
        {"\n{{ raise_exception('No system') }}", "{'messages': [" TWO_TURNS "]}",
         "chat_template.jinja fails at its line 2: it raises \"No system\""},
        {"{% for m in messages %}", "{'messages': [" TWO_TURNS "]}", "chat_template.jinja cannot be read"},
        {"{{ messages[0].content }}", "{'messages': [" SAY("user", "a") "," SAY("assistant", "b") "]}",
         "leaves its last reply out"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        use(cases[i][0], cases[i][1]);
        assert_refused("text", &language_model, DATA, cases[i][2]);
    }
    remove(scratch_path("ascii/chat_template.jinja"));
    assert_refused("text", &language_model, DATA, "has no chat template");
    scratch_text("own.jinja", PLAIN);
    assert_first_is(DATA ", 'chat_template': 'own.jinja'", "^u:a$ a:[b$]");
}

static void test_questions_alone_are_enough_to_predict(void **state)
{
    consumer predictor = {.inputs = {INPUT("input_ids", I64, ANY)}};
    driver test;
    (void)state;
    use(PLAIN, "");
    scratch_text("a.csv", "Question\nab\n");
    predictor.preparation = json_text("{'plugin': 'text', 'task': 'chat'}");
    assert_loads(&test, "text", &predictor, "'tokenizer': 'ascii', 'path': 'a.csv'");
    assert_int_equal(driver_value(&test, "input_ids", 4), 'b');
    driver_close(&test);
}

static void test_a_run_keeps_the_date_of_its_start(void **state)
{
    consumer resumed = language_model;
    driver test;
    (void)state;
    use("{{ strftime_now('%Y') }}" PLAIN, "{'messages': [" SAY("assistant", "b") "]}");
    resumed.preparation = json_text("{'plugin': 'text', 'task': 'chat', 'time': 1000000000}");
    assert_loads(&test, "text", &resumed, DATA);
    assert_string_equal(shown(&test, 0), "2001^a:[b$]");
    assert_contains(test.info.preparation, "1000000000");
    driver_close(&test);
}

static void test_a_conversation_becomes_a_prompt(void **state)
{
    snug_tokens tokens = {.size = sizeof tokens};
    driver test;
    (void)state;
    use("{{ bos_token }}" EACH("{{ m.content }}#") PROMPT(">"), "{'text': 'ab'}");
    assert_loads(&test, "text", &language_model, DATA);
    assert_int_equal(test.table->encode_chat(&test.host, json_text("[" SAY("user", "a") "]"), &tokens), SNUG_OK);
    assert_int_equal(tokens.count, 4);
    assert_memory_equal(tokens.ids, ((int64_t[]){'^', 'a', '#', '>'}), 4 * sizeof(int64_t));
    assert_int_equal(tokens.end_id_count, 2);
    assert_int_equal(tokens.end_ids[1], '#');
    assert_int_equal(test.table->encode_chat(&test.host, "[]", &tokens), SNUG_BAD_INPUT);
    assert_contains(test.message, "no messages");
    driver_close(&test);
}

static void test_a_table_reads_as_its_json_lines(void **state)
{
    static const char *const tables[] = {
        "text,text_pair,label\n'a, ''b''\n c', d,0.5\ne,,-2\n",
        "\uFEFFSome title\n,,\nid;LABEL;Text Pair;Text\r\n1;0.5;' d'; 'a, ''b''\r\n c'\r\n\r\n2;-2;;e"};
    driver lines, cells;
    (void)state;
    use(PLAIN, "{'text': 'a, \\'b\\'\\n c', 'text_pair': ' d', 'label': 0.5}\n{'text': 'e', 'label': -2}");
    assert_loads(&lines, "text", &classifier, DATA);
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        scratch_text("a.csv", json_text("%s", tables[i]));
        assert_loads(&cells, "text", &classifier, "'tokenizer': 'ascii', 'path': 'a.csv'");
        for (int32_t f = 0; f < lines.field_count; f++)
            assert_values(&cells, lines.arrays[f].name, driver_values(&lines, lines.arrays[f].name));
        driver_close(&cells);
    }
    driver_close(&lines);
    check_allocation_failures("text", &classifier, "'tokenizer': 'ascii', 'path': 'a.csv'");
    scratch_text("a.csv", "text,label\na, b,1\n");
    assert_refused("text", &classifier, "'tokenizer': 'ascii', 'path': 'a.csv'", "line 2: it has 3 cells");
    scratch_text("a.csv", "review,stars\na,1\n");
    assert_refused("text", &classifier, "'tokenizer': 'ascii', 'path': 'a.csv'", "has \"review\", \"stars\"");
}

/* Chat number n has a reply of n's letter. */
static void write_random_chats(int count, int64_t *out_lengths)
{
    uint64_t seed = 1;
    use(PLAIN, "");
    FILE *file = fopen(scratch_path("data.jsonl"), "w");
    for (int i = 0; i < count; i++) {
        char reply[64] = "";
        const int64_t length = 1 + test_random_below(&seed, 1 + test_random_below(&seed, 56));
        fputs(json_text("{'instruction': '', 'output': '%s'}\n", (char *)memset(reply, 'A' + i, (size_t)length)), file);
        out_lengths[i] = (int64_t)strlen("^u:$ a:") + length;
    }
    assert_int_equal(fclose(file), 0);
}

static void test_packed_rows_hold_each_sample_once(void **state)
{
    enum { CHATS = 26, PROMPT_LENGTH = 7 };
    const consumer model = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("position_ids", I64, ANY)},
                            .target = CLASS_TARGET(128),
                            .takes_packed_samples = true};
    int64_t lengths[CHATS];
    driver test;
    (void)state;
    write_random_chats(CHATS, lengths);
    assert_loads(&test, "text", &model, DATA);
    test.request.flags = SNUG_READ_MAY_PACK;
    for (int64_t count = 1; count <= CHATS; count++) {
        assert_int_equal(driver_read_range(&test, 0, count), SNUG_OK);
        assert_int_equal(test.count, count);
        const int64_t tokens = snug_type_elements(&test.arrays[0].type), width = test.arrays[0].type.shape[1];
        int64_t found = 0, used = 0;
        for (int64_t place = 0; place < tokens; place++) {
            if (driver_value(&test, "input_ids", place) != '^') {
                assert_int_equal((int64_t)driver_value(&test, "labels", place), -100);
                continue;
            }
            const int64_t chat = (int64_t)driver_value(&test, "input_ids", place + PROMPT_LENGTH) - 'A';
            assert_true(place % width + lengths[chat] <= width && !(found >> chat & 1));
            for (int64_t i = 0; i < lengths[chat]; i++) {
                assert_int_equal(driver_value(&test, "position_ids", place + i), i);
                assert_int_equal((int64_t)driver_value(&test, "labels", place + i), i < PROMPT_LENGTH - 1   ? -100
                                                                                    : i + 1 < lengths[chat] ? 'A' + chat
                                                                                                            : '$');
            }
            found |= INT64_C(1) << chat;
            used += lengths[chat];
            place += lengths[chat] - 1;
        }
        assert_int_equal(found, (INT64_C(1) << count) - 1);
        assert_true(count < CHATS || tokens < used * 5 / 4);
    }
    driver_close(&test);
}

/* The chats' prompts are alike, and the label of their last token is the reply's first. */
static void test_a_long_row_holds_the_shared_prompt_once(void **state)
{
    enum { CHATS = 26, PREFIX = 6 };
    const consumer model = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("position_ids", I64, ANY)},
                            .target = CLASS_TARGET(128),
                            .takes_packed_samples = true,
                            .takes_shared_prefix = true,
                            .max_length = 256};
    int64_t lengths[CHATS];
    driver test;
    (void)state;
    write_random_chats(CHATS, lengths);
    assert_loads(&test, "text", &model, DATA);
    test.request.flags = SNUG_READ_MAY_PACK | SNUG_READ_MAY_LENGTHEN;
    for (int64_t count = 2; count <= CHATS; count++) {
        assert_int_equal(driver_read_range(&test, 0, count), SNUG_OK);
        const int64_t rows = test.arrays[0].type.shape[0], width = test.arrays[0].type.shape[1];
        int64_t found = 0, used = rows * PREFIX;
        assert_in_range(width, 1, model.max_length);
        for (int64_t place = 0; place < rows * width; place++) {
            const int64_t label = (int64_t)driver_value(&test, "labels", place), column = place % width;
            assert_int_equal(driver_value(&test, "position_ids", place), column < PREFIX ? column : PREFIX);
            if (column < PREFIX)
                assert_int_equal(driver_value(&test, "input_ids", place), "^u:$ a"[column]);
            if (label == -100)
                continue;
            const int64_t chat = label - 'A', own = lengths[chat] - PREFIX;
            assert_true(column >= PREFIX && column + own <= width && !(found >> chat & 1));
            for (int64_t i = 0; i < own; i++) {
                assert_int_equal(driver_value(&test, "position_ids", place + i), PREFIX + i);
                assert_int_equal(driver_value(&test, "input_ids", place + i), i ? label : ':');
                assert_int_equal(driver_value(&test, "labels", place + i), i + 1 < own ? label : '$');
            }
            found |= INT64_C(1) << chat;
            used += own;
            place += own - 1;
        }
        assert_int_equal(found, (INT64_C(1) << count) - 1);
        assert_true(count < CHATS / 2 || rows * (width - 16) <= used);
    }
    driver_close(&test);
}

#define MANIFEST                                                                                                   \
    "{'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 2, 'width': 8, 'heads': 2, 'vocabulary': 128, 'seq': 64, " \
    "'dropout': 0}, 'optimizer': {'use': 'sgd', 'lr': 1}, 'data': {'holdout': 0.3, 'train': {'use': 'text', " DATA \
    "}}, 'train': {'batch': 7, 'steps': 4}}"

static void test_packing_gives_the_losses_of_training_apart(void **state)
{
    static const char *const settings[][2] = {{"data.train.packing", "false"}, {"data.train.packing", "true"},
                                              {"train.micro_batch", "2"},      {"parallel.data", "2"},
                                              {"parallel.pipeline", "2"},      {"parallel.tensor", "2"}};
    harness apart, packed;
    (void)state;
    write_random_chats(26, (int64_t[26]){0});
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        harness *test = i ? &packed : &apart;
        harness_open(test, MANIFEST);
        assert_ok(test, snug_set(test->runtime, settings[i][0], settings[i][1]));
        assert_ok(test, snug_train(test->runtime));
        for (int step = 0; i && step <= 4; step++) {
            const char *event = step < 4 ? "step" : "eval";
            const int nth = step < 4 ? step : -1;
            assert_near(harness_number(test, event, nth, "loss"), harness_number(&apart, event, nth, "loss"), 2e-5);
            assert_int_equal(harness_number(test, event, nth, "samples"),
                             harness_number(&apart, event, nth, "samples"));
        }
        if (i)
            harness_close(test);
    }
    harness_close(&apart);
}

static void assert_command_prints(const char *flags, int exit_status, const char *words)
{
    const int status = system(
        json_text("%s data %s %s >%s 2>&1", SNUG_COMMAND, scratch_path("job.json"), flags, scratch_path("printed")));
    char *printed = read_whole_file(scratch_path("printed"), NULL);
    assert_contains(printed, words);
    assert_int_equal(WEXITSTATUS(status), exit_status);
    free(printed);
}

static void test_the_command_shows_samples(void **state)
{
    (void)state;
    use(PLAIN, "{'messages': [" TWO_TURNS "]}\n{'instruction': '', 'output': 'b'}");
    scratch_text("job.json", json_text(MANIFEST));
    assert_command_prints(
        "", 0, "data.jsonl line 1): 24 tokens in, and 4 «marked» ones in the loss\n  ^s:S$ u:a$ a:«b$» u:c$ a:«d$»\n");
    assert_command_prints("--count 9 --json", 0, "\"labels\": [-100, -100, -100, -100, -100, -100, 98, 36], ");
    assert_command_prints("--set data.holdout=0 --set data.train.use=synthetic --count 2", 0,
                          "Sample 2\n  input_ids: ");
    assert_command_prints("--count 0", 2, "--count takes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_replies_count_whatever_the_template),
        cmocka_unit_test(test_every_form_of_a_chat_reads_alike),
        cmocka_unit_test(test_files_as_people_save_them),
        cmocka_unit_test(test_what_is_ambiguous_or_unreadable_is_named),
        cmocka_unit_test(test_other_prose_is_named_once),
        cmocka_unit_test(test_tool_calls_count_and_their_results_do_not),
        cmocka_unit_test(test_cut_chats_are_counted),
        cmocka_unit_test(test_bad_chats_and_templates),
        cmocka_unit_test(test_questions_alone_are_enough_to_predict),
        cmocka_unit_test(test_a_run_keeps_the_date_of_its_start),
        cmocka_unit_test(test_a_conversation_becomes_a_prompt),
        cmocka_unit_test(test_a_table_reads_as_its_json_lines),
        cmocka_unit_test(test_packed_rows_hold_each_sample_once),
        cmocka_unit_test(test_a_long_row_holds_the_shared_prompt_once),
        cmocka_unit_test(test_packing_gives_the_losses_of_training_apart),
        cmocka_unit_test(test_the_command_shows_samples),
    };
    return cmocka_run_group_tests(tests, write_tokenizer, NULL);
}
