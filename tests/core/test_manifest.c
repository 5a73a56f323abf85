#include "runs.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLEAN "{\n  " MLP ",\n  " SYNTHETIC ",\n  'train': {'batch': %s, 'steps': 2},\n  'output': {'dir': '%s'}\n}\n"

static snug_status plan_file(harness *test, const void *text, size_t bytes)
{
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    const snug_status status = snug_read_manifest(test->runtime, scratch_write("m.json", text, bytes));
    return status ? status : snug_plan(test->runtime);
}

static void refuses(const char *text, const char *words)
{
    harness test;
    text = json_text("%s", text);
    assert_fails(&test, plan_file(&test, text, strlen(text)), SNUG_BAD_INPUT, words);
    harness_close(&test);
}

static void trains_into_the_named_folder(const void *text, size_t bytes)
{
    harness test;
    const char *weights_file = scratch_path("d\xC3\xA9j\xC3\xA0-\xF0\x9F\x98\x80/weights.safetensors");
    assert_ok(&test, plan_file(&test, text, bytes));
    assert_ok(&test, snug_set(test.runtime, "output.overwrite", "true"));
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_number(&test, "step", -1, "samples"), 10);
    assert_int_equal(unlink(weights_file), 0);
    harness_close(&test);
}

static void a_manifest_as_people_save_it_reads_as_a_clean_one(void **state)
{
    (void)state;
    static const char *const counts[] = {"10", "1e1", "10.0"};
    for (int form = 0; form < 6; form++) {
        const char *saved = json_text("%s" CLEAN "\r\n", form % 2 ? "\uFEFF" : "", counts[form % 3], "déjà-😀");
        trains_into_the_named_folder(saved, strlen(saved));
    }
}

static void a_manifest_in_another_encoding_is_refused(void **state)
{
    (void)state;
    static const uint16_t wide[] = u"\uFEFF{}";
    harness test;
    refuses("{'output': {'dir': 'd\xE9j\xE0'}}", "save it as UTF-8");
    assert_fails(&test, plan_file(&test, wide, sizeof wide - 2), SNUG_BAD_INPUT, "save it as UTF-8");
    harness_close(&test);
}

static void a_mistake_gives_file_place_and_the_nearest_valid_name(void **state)
{
    (void)state;
    refuses("{\n" MLP ",\n  'trian': {}}", "m.json:3:3: trian: unknown key; did you mean \"train\"?");
    refuses("{" MLP ",\n 'train': {'steps': 1,\n   'batch_size': 3}}",
            "m.json:3:4: train.batch_size: unknown key; did you mean \"batch\"?");
    refuses("{" MLP ", 'optimizer': {'use': 'sgd', 'learning_rate': 1}}", "did you mean \"lr\"?");
    refuses("{" MLP ", 'optimizer': 'adamm'}", "no optimizer plugin \"adamm\"; did you mean \"adam\"?");
    refuses("{'model': {'use': 'zoo', 'name': 'lenet5'}}", "did you mean \"lenet\"?");
    refuses("{" MLP ",\n'swaps': [{'after_step': 1},\n{'after_step': 2, 'scalar': 'none'}]}",
            "m.json:3:19: swaps[1].scalar: unknown key; did you mean \"scaler\"?");
    refuses("{" MLP ", 'optimizer': {'groups': [{'params': 'x', 'lrr': 1}]}}", "optimizer.groups[0].lrr: unknown key");
    refuses("{" MLP ", 'optimizer': {'schedule': 'cosin'}}", "did you mean \"cosine\"?");
}

static void a_repeated_key_a_wrong_type_or_bad_json_is_refused(void **state)
{
    (void)state;
    refuses("{'train': {'batch': 1,\n'batch': 2}}",
            "m.json:2:7: not valid JSON: duplicate object key near '\"batch\"'");
    refuses("{'train': {'batch': 1,}}", "trailing commas");
    refuses("", "m.json:1:0: not valid JSON");
    refuses("[1]", "expected a JSON object");
    refuses("{'train': {'batch': '8'}}", "train.batch: expected a whole number, found \"8\"");
    refuses("{'train': {'batch': 1.5}}", "expected a whole number, found 1.5");
    refuses("{'train': {'batch': 0}}", "must be from 1 to");
    refuses("{'train': 3}", "train: expected an object");
    refuses("{'train': {'micro_batch': 'half'}}", "expected \"auto\" or a whole number");
    refuses("{'model': {'name': 'mlp'}}", "expected the model plugin's name");
    refuses("{}", "model: is missing");
    refuses("{" MLP "}", "train.batch: is missing");
    refuses("{" MLP ", 'parallel': {'data': 1.5}}", "count of ranks");
    refuses("{" MLP ", 'parallel': {'pipeline': {'size': 65}}}", "from 1 to 64");
    refuses("{" MLP ", 'parallel': {'data': {'size': 2, 'shard_optimiser': true}}}", "shard_optimizer");
    refuses("{" MLP ", 'comm': {'timeout_s': 0}}", "positive number of seconds");
}

static void input_past_the_limits_is_refused_at_once(void **state)
{
    (void)state;
    enum { BYTES = 17 << 20 };
    char *text = malloc(BYTES);
    harness test;
    memset(text, '[', BYTES);
    assert_fails(&test, plan_file(&test, text, 100000), SNUG_BAD_INPUT, "maximum parsing depth");
    harness_close(&test);
    assert_fails(&test, plan_file(&test, text, BYTES), SNUG_BAD_INPUT, "above the limit");
    harness_close(&test);
    free(text);
    refuses("{" MLP ", 'train': {'batch': 1e18}}", "must be from 1 to");
}

static void a_budget_is_bytes_a_size_or_a_share(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        double bytes;
    } cases[] = {{"3000000", 3e6}, {"3e6", 3e6}, {"512MiB", 536870912}, {"2 GB", 2e9}, {"1.5gib", 1610612736},
                 {"900 kB", 9e5},  {"150%", 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        harness_open(&test, "{" MLP ", 'train': {'batch': 4}}");
        assert_ok(&test, snug_set(test.runtime, "memory.budget", cases[i].text));
        assert_ok(&test, snug_plan(test.runtime));
        assert_near(harness_number(&test, "plan", 0, "budget_bytes"),
                    cases[i].bytes ? cases[i].bytes : 1.5 * harness_number(&test, "plan", 0, "unconstrained_bytes"), 0);
        harness_close(&test);
    }
    refuses("{'memory': {'budget': '2 gigs'}}", "such as \"512MiB\"");
    refuses("{'memory': {'budget': '2G'}}", "such as \"512MiB\"");
    refuses("{'memory': {'budget': -1}}", "positive");
}

static double rate_after(const char *optimizer, const char *key, const char *value)
{
    harness test;
    double rate;
    harness_open(&test, "{" MLP ", 'optimizer': %s}", optimizer);
    assert_ok(&test, snug_set(test.runtime, key, json_text("%s", value)));
    assert_ok(&test, snug_get_learning_rate(test.runtime, &rate));
    harness_close(&test);
    return rate;
}

static void an_override_merges_into_a_slot_and_a_changed_use_drops_its_options(void **state)
{
    (void)state;
    assert_near(rate_after("'sgd'", "optimizer.lr", "0.5"), 0.5, 0);
    assert_near(rate_after("{'use': 'sgd', 'lr': 0.25}", "optimizer", "sgd"), 0.25, 0);
    assert_near(rate_after("{'use': 'sgd', 'lr': 0.25}", "optimizer", "{'momentum': 0.9}"), 0.25, 0);
    assert_near(rate_after("{'use': 'sgd', 'lr': 0.25, 'momentum': 0.9}", "optimizer", "adam"), 0.001, 0);
    assert_near(rate_after("{'use': 'sgd', 'lr': 0.25, 'momentum': 0.9}", "optimizer.use", "adam"), 0.001, 0);
    assert_near(rate_after("{'use': 'adam', 'lr': 0.25}", "optimizer.lr", "null"), 0.001, 0);

    harness test;
    harness_open(&test, "{" MLP "}");
    assert_fails(&test, snug_set(test.runtime, "train..batch", "1"), SNUG_BAD_INPUT, "is not a key");
    assert_ok(&test, snug_set(test.runtime, "train.btach", "1"));
    assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, "train.btach (override): unknown key");
    harness_close(&test);
}

static void paths_are_relative_to_the_manifest_or_for_an_override_to_the_working_directory(void **state)
{
    (void)state;
    harness test;
    assert_int_equal(mkdir(scratch_path("elsewhere"), 0777), 0);
    assert_int_equal(chdir(scratch_path("elsewhere")), 0);
    harness_open(&test, "{" MLP ", 'train': {'batch': 2}, 'weights': 'w.safetensors'}");
    assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, "/./w.safetensors: No such file");
    assert_ok(&test, snug_set(test.runtime, "weights", "w.safetensors"));
    assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, "/elsewhere/w.safetensors: No such file");
    harness_close(&test);
    assert_int_equal(chdir("/"), 0);
}

static void no_damaged_manifest_crashes_or_leaks(void **state)
{
    (void)state;
    const char *whole =
        json_text("{" MLP ", " SYNTHETIC
                  ", 'train': {'batch': 4, 'steps': 2}, 'freeze': ['fc.b*'], 'memory': {'budget': '9MiB'}, "
                  "'optimizer': {'use': 'sgd', 'groups': [{'params': ['*'], 'lr': 1}], 'schedule': {'use': 'step', "
                  "'step_size': 1}}, "
                  "'swaps': [{'after_step': 1, 'scaler': {'use': 'static'}}, {}]}");
    uint64_t seed = 7;
    for (int round = 0; round < 400; round++) {
        char text[1000];
        const size_t length = (size_t)snprintf(text, sizeof text, "%s", whole);
        for (int64_t edits = 1 + test_random_below(&seed, 2); edits > 0; edits--)
            text[test_random_below(&seed, (int64_t)length)] = "\"\\[]{}:,.-e1 x"[test_random_below(&seed, 15)];
        harness test;
        const snug_status status = plan_file(&test, text, length);
        assert_true(status == SNUG_OK ||
                    (status == SNUG_BAD_INPUT && strstr(snug_error_message(test.runtime), "m.json")));
        harness_close(&test);
    }
}

static void keys_that_are_null_or_ask_for_one_device_change_nothing(void **state)
{
    (void)state;
    harness plain, test;
    harness_open(&plain, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': {'lr': 0.1}}");
    harness_open(
        &test,
        "{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': {'use': null, 'lr': 0.1, "
        "'schedule': {'use': null}, 'groups': [{'params': '*', 'lr': null}]}, 'swaps': "
        "[{'after_step': 0, 'plugins': null}], 'parallel': {'data': {'size': 1}, 'tensor': 1}, 'comm': 'local'}");
    take_steps(&plain, 1);
    take_steps(&test, 1);
    assert_same_bits(read_weights(&plain), read_weights(&test));
    harness_close(&plain);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_manifest_as_people_save_it_reads_as_a_clean_one),
        cmocka_unit_test(a_manifest_in_another_encoding_is_refused),
        cmocka_unit_test(a_mistake_gives_file_place_and_the_nearest_valid_name),
        cmocka_unit_test(a_repeated_key_a_wrong_type_or_bad_json_is_refused),
        cmocka_unit_test(input_past_the_limits_is_refused_at_once),
        cmocka_unit_test(a_budget_is_bytes_a_size_or_a_share),
        cmocka_unit_test(an_override_merges_into_a_slot_and_a_changed_use_drops_its_options),
        cmocka_unit_test(paths_are_relative_to_the_manifest_or_for_an_override_to_the_working_directory),
        cmocka_unit_test(no_damaged_manifest_crashes_or_leaks),
        cmocka_unit_test(keys_that_are_null_or_ask_for_one_device_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
