#include "fixtures.h"
#include "render.h"
#include "support/harness.h"

#include <stdlib.h>

/* Gives the text or the error, until the program ends. */
static const char *outcome(const char *source, const char *key)
{
    json_t *result = render_template(source, strlen(source), NULL);
    const char *text = json_string_value(json_object_get(result, key));
    if (!text)
        fail_msg("no %s from %.200s", key, source);
    text = json_text("%s", text);
    json_decref(result);
    return text;
}

static void test_templates_render_or_fail_as_in_jinja2(void **state)
{
    json_t *lines = read_fixture("templates.jsonl");
    (void)state;
    assert_true(json_array_size(lines) > 50);
    for (size_t i = 1; i < json_array_size(lines); i++) {
        const char *source = json_string_value(json_object_get(json_array_get(lines, i), "template"));
        const json_t *wanted = json_object_get(json_array_get(lines, i), "text");
        json_t *result = render_template(source, strlen(source), json_array_get(lines, 0));
        if (json_is_null(wanted) ? !json_object_get(result, "error")
                                 : !json_equal(json_object_get(result, "text"), wanted))
            fail_msg("%s\ngives %s\nand not %s", source, json_dumps(result, 0), json_dumps(wanted, JSON_ENCODE_ANY));
        json_decref(result);
    }
    json_decref(lines);
}

static void test_what_is_lacking_is_refused_by_name(void **state)
{
    static const char *const cases[][2] = {
        {"a\n{{ 'a' | wordwrap }}", "line 2: Snug\"s Jinja lacks the filter \"wordwrap\""},
        {"{{ 'a' is escaped }}", "the test \"escaped\""},
        {"{{ 'a'.zfill(3) }}", "the method \"zfill\""},
        {"{{ 'a'.startswith('a', 1) }}", "such arguments for \"startswith\""},
        {"{{ cycler(1) }}", "the function \"cycler\""},
        {"{% include 'other' %}", "Jinja lacks the tag \"include\""},
        {"{% if 1 %}{% endfor %}", "the tag \"endfor\" does not belong to the block"},
        {"{% break %}", "the tag \"break\" is not directly in a loop"},
        {"{% for x in [] recursive %}{% endfor %}", "\"recursive\""},
        {"{% macro f() %}{{ varargs }}{% endmacro %}", "\"varargs\""},
        {"{{ '{:>3}'.format(1) }}", "\":>3\""},
        {"{{ 2 ** 64 }}", "over 64 bits"},
        {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}", "read twice"},
        {"\n\n{{ raise_exception('Roles must alternate') }}", "line 3: it raises \"Roles must alternate\""},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(outcome(cases[i][0], "error"), cases[i][1]);
}

static void test_time_size_and_depth_have_limits(void **state)
{
    static const char *const cases[][2] = {
        {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{{ 1 in r }}{{ -1 in r }}{% endfor %}{% endfor %}",
         "steps"},
        {"{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "MiB"},
        {"{{ '' * 2 ** 62 }}", "steps"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper"},
        {"{% set n = namespace(l=[]) %}{% for a in range(9999) %}{% set n.l = [n.l] %}{% endfor %}{{ n.l }}",
         "nests deeper"},
    };
    static char deep[100000] = "{{";
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(outcome(cases[i][0], "error"), cases[i][1]);
    for (const char *opener = "([-"; *opener; opener++) {
        memset(deep + 2, *opener, sizeof deep - 5);
        memcpy(deep + sizeof deep - 3, "}}", 3);
        assert_contains(outcome(deep, "error"), *opener == '-' ? "nests deeper" : "not closed");
    }
}

/* Slices of a string and of its characters take different paths. */
static void test_random_slices_agree(void **state)
{
    uint64_t seed = 1;
    (void)state;
    for (int round = 0; round < 300; round++) {
        int bounds[3];
        for (int i = 0; i < 3; i++)
            bounds[i] = (int)test_random_below(&seed, 17) - 8;
        const char *slice = json_text("[%d:%d:%d]", bounds[0], bounds[1], round % 2 || !bounds[2] ? 1 : bounds[2]);
        assert_string_equal(outcome(json_text("{{ 'aé深🙂ef'%s }}", slice), "text"),
                            outcome(json_text("{{ ('aé深🙂ef' | list)%s | join }}", slice), "text"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_templates_render_or_fail_as_in_jinja2),
        cmocka_unit_test(test_what_is_lacking_is_refused_by_name),
        cmocka_unit_test(test_time_size_and_depth_have_limits),
        cmocka_unit_test(test_random_slices_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
