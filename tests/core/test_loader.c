#include "runs.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *copy_fixture(const char *fixture, const char *name, double share)
{
    size_t bytes;
    char *contents = read_whole_file(json_text(FIXTURE_DIR "/%s.so", fixture), &bytes);
    const char *path = scratch_write(name, contents, (size_t)((double)bytes * share));
    free(contents);
    return path;
}

static void refuses(const char *path, const char *cause)
{
    harness test;
    harness_open(&test, "{" MLP ", 'train': {'batch': 2}, 'plugins': ['%s']}", path);
    assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, cause);
    assert_contains(snug_error_message(test.runtime), path);
    harness_close(&test);
}

static void a_file_that_cannot_be_a_plugin_is_named_with_the_cause(void **state)
{
    (void)state;
    refuses("/nowhere/plugin.so", "No such file");
    refuses(scratch_write("text.so", "hello", 5), "not a shared object");
    refuses(copy_fixture("late_a", "half.so", 0.5), "truncated");
    refuses(FIXTURE_DIR, "not a regular file");
    refuses(FIXTURE_DIR "/no_entry.so", "does not export snug_plugin_main");
    refuses(FIXTURE_DIR "/other_abi.so", "built for ABI version 99");
    refuses(FIXTURE_DIR "/missing_slot.so", "a required slot; see snug/checkpoint.h");
}

static void two_definitions_of_one_operator_name_both_files(void **state)
{
    (void)state;
    refuses(FIXTURE_DIR "/second_relu.so", "operator_standard.so");
}

static snug_status plan_with(harness *test, const char *strategy)
{
    harness_open(test, "{" MLP ", 'train': {'batch': 2}, 'checkpoint': '%s'}", strategy);
    return snug_plan(test->runtime);
}

static void plugins_are_found_on_the_search_path_but_never_in_the_working_directory(void **state)
{
    (void)state;
    harness test;
    assert_int_equal(mkdir(scratch_path("pl[u]gins"), 0777), 0);
    copy_fixture("late_a", "pl[u]gins/checkpoint_late_a.so", 1);
    copy_fixture("other_abi", "pl[u]gins/checkpoint_old.so", 1);
    assert_int_equal(chdir(scratch_path("pl[u]gins")), 0);

    setenv("SNUG_PLUGIN_PATH", ":.:/some/folder:", 1);
    assert_fails(&test, plan_with(&test, "late_a"), SNUG_BAD_INPUT,
                 "checkpoint_late_a.so in SNUG_PLUGIN_PATH and beside libsnug: /some/folder, /");
    harness_close(&test);

    setenv("SNUG_PLUGIN_PATH", scratch_path("pl[u]gins"), 1);
    assert_ok(&test, plan_with(&test, "late_a"));
    assert_ok(&test, snug_describe(test.runtime, "plugins"));
    assert_contains(test.events, "plugin kind=checkpoint name=late_a");
    assert_contains(test.events, "checkpoint_old.so message=it was built for ABI version 99");
    assert_contains(test.events, "option kind=optimizer plugin=sgd name=momentum");
    harness_close(&test);
    unsetenv("SNUG_PLUGIN_PATH");
    assert_int_equal(chdir("/"), 0);
}

static void a_file_replaced_at_a_loaded_path_is_refused(void **state)
{
    (void)state;
    harness test;
    const char *path = copy_fixture("late_a", "mine.so", 1);
    harness_open(&test, "{" MLP ", 'train': {'batch': 2}, 'plugins': 'mine.so', 'checkpoint': 'late_a'}");
    assert_ok(&test, snug_plan(test.runtime));
    harness_close(&test);
    assert_int_equal(rename(copy_fixture("late_b", "next.so", 1), path), 0);
    refuses("mine.so", "was replaced after this process loaded it");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_cannot_be_a_plugin_is_named_with_the_cause),
        cmocka_unit_test(two_definitions_of_one_operator_name_both_files),
        cmocka_unit_test(plugins_are_found_on_the_search_path_but_never_in_the_working_directory),
        cmocka_unit_test(a_file_replaced_at_a_loaded_path_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
