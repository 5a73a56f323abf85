/* The data plugins under the real runtime. */
#include "driver.h"
#include "pictures.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/data/fixtures/"
#define TRANSFORMER "'layers': 1, 'width': 8, 'heads': 2, 'vocabulary': 330, 'seq': 8"

enum { STEPS = 7, STEPS_BEFORE_SNAPSHOT = 4 };

static int make_data(void **state)
{
    static uint8_t records[5 * 3073];
    uint16_t ids[50];
    uint64_t seed = 1;
    (void)state;
    for (size_t i = 0; i < sizeof records; i++)
        records[i] = (uint8_t)test_random_below(&seed, i % 3073 ? 256 : 10);
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++)
        ids[i] = (uint16_t)test_random_below(&seed, 330);
    scratch_write("batch.bin", records, sizeof records);
    scratch_write("ids.bin", ids, sizeof ids);
    scratch_text("table.csv", "a,b,kind\n1,20,low\n2,10,low\n7,30,high\n8,20,high\n3,30,low\n");
    scratch_folder("photos");
    for (int i = 0; i < 5; i++) {
        if (i < 2)
            scratch_folder(json_text("photos/%d", i));
        write_jpeg(json_text("photos/%d/%d.jpg", i % 2, i), (picture_form){40 + i, 50, .orientation = i + 1});
    }
    return 0;
}

static double take_step(harness *test)
{
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_step(test->runtime, NULL, &result));
    return result.loss;
}

static void test_a_resumed_run_sees_the_same_samples(void **state)
{
    static const char *const setups[][2] = {
        {"'mlp', 'inputs': 6, 'width': 4", "'arrays', 'path': '" FIXTURES "deflated.npz'"},
        {"'mlp', 'inputs': 6, 'width': 4", "'synthetic'"},
        {"'mlp', 'inputs': 2, 'width': 4",
         "'csv', 'path': 'table.csv', 'columns': {'x': ['*'], 'labels': ['kind']}, 'standardize': true"},
        {"'cifar_resnet', 'depth': 8", "'cifar', 'path': 'batch.bin'"},
        {"'cifar_resnet', 'depth': 8", "'images', 'path': 'photos'"},
        {"'gpt2', " TRANSFORMER, "'tokens', 'path': 'ids.bin'"},
        {"'gpt2', " TRANSFORMER, "'text', 'path': '" FIXTURES "bpe/merges.txt', 'tokenizer': '" FIXTURES "bpe'"},
        {"'bert', " TRANSFORMER, "'text', 'path': '" FIXTURES "cases.jsonl', 'tokenizer': '" FIXTURES "wordpiece'"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof setups / sizeof *setups; i++) {
        const char *manifest =
            json_text("{'model': {'use': 'zoo', 'name': %s}, 'data': {'train': {'use': %s}},"
                      " 'train': {'batch': 2, 'steps': 100}, 'device': {'use': 'cpu', 'threads': 1}}",
                      setups[i][0], setups[i][1]);
        harness whole, resumed;
        harness_open(&whole, "%s", manifest);
        harness_open(&resumed, "%s", manifest);
        for (int step = 0; step < STEPS_BEFORE_SNAPSHOT; step++)
            take_step(&whole);
        assert_ok(&whole, snug_save_snapshot(whole.runtime, scratch_path("snapshot")));
        assert_ok(&resumed, snug_load_snapshot(resumed.runtime, scratch_path("snapshot")));
        for (int step = STEPS_BEFORE_SNAPSHOT; step < STEPS; step++)
            assert_near(take_step(&resumed), take_step(&whole), 0);
        harness_close(&whole);
        harness_close(&resumed);
    }
}

static void test_a_silent_pipe_does_not_hold_up_the_end(void **state)
{
    static const char rows[] = "a,kind\n1,0\n2,1\n";
    int ends[2];
    harness test;
    (void)state;
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], rows, sizeof rows - 1), sizeof rows - 1);
    harness_open(
        &test,
        "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'width': 4}, 'train': {'batch': 2, 'steps': 1},"
        " 'data': {'train': {'use': 'csv', 'path': '/dev/fd/%d', 'columns': {'x': ['a'], 'labels': ['kind']}}}}",
        ends[0]);
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_count(&test, "step"), 1);

    harness_close(&test);
    close(ends[0]);
    close(ends[1]);
}

static void assert_command(const char *verb, const char *more, int wanted_status, const char *words)
{
    const char *output = scratch_path("output");
    const int status =
        system(json_text("%s %s %s %s >%s 2>&1", SNUG_COMMAND, verb, scratch_path("manifest.json"), more, output));
    char *text = read_whole_file(output, NULL);
    assert_contains(text, words);
    if (WEXITSTATUS(status) != wanted_status)
        fail_msg("exit status %d: %s", WEXITSTATUS(status), text);
    free(text);
}

static void test_from_a_table_to_class_names(void **state)
{
    (void)state;
    scratch_text("manifest.json",
                 json_text("{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 2, 'width': 16, 'num_classes': 2},"
                           " 'data': {'train': {'use': 'csv', 'path': 'table.csv', 'columns': {'x': ['*'], 'labels': "
                           "['kind']}, 'standardize': true}},"
                           " 'train': {'batch': 5, 'steps': 40}, 'optimizer': {'use': 'adam', 'lr': 0.03}, 'output': "
                           "{'dir': 'table_run'}}"));
    assert_command("train", "", 0, "");
    const char *predict = json_text("--output - --set data.train.path=absent --input %s",
                                    scratch_text("new.csv", "b;a\n20;7,5\n20;1,5\n"));
    assert_command("predict", predict, 0, "new.csv line 2,high");
    assert_command("predict", predict, 0, "new.csv line 3,low");
    assert_command("generate", "", 2, "has no tokenizer");
}

static void test_from_completions_to_a_continuation(void **state)
{
    (void)state;
    scratch_text("pairs.jsonl",
                 json_text("{'prompt': '1', 'completion': ' é2'}\n{'prompt': '3', 'completion': ' film'}"));
    scratch_text("manifest.json",
                 json_text("{'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 1, 'width': 16, 'heads': 2, "
                           "'vocabulary': 330, 'dropout': 0},"
                           " 'data': {'train': {'use': 'text', 'path': 'pairs.jsonl', 'tokenizer': '" FIXTURES "bpe'}},"
                           " 'train': {'batch': 2, 'steps': 120}, 'optimizer': {'use': 'adam', 'lr': 0.01}, 'output': "
                           "{'dir': 'text_run'}}"));
    assert_command("train", "", 0, "");
    assert_command("generate", "--prompt 1", 0, "1 é2\n");
    assert_command("generate", "--prompt 3 --temperature 0.1 --json", 0, "\"3 film\"");
    assert_command("generate", "--tokens many", 2, "take a number");
}

static void test_unshuffled_class_folders_hold_out_every_class(void **state)
{
    (void)state;
    scratch_text(
        "manifest.json",
        json_text("{'model': {'use': 'zoo', 'name': 'lenet'}, 'output': {'dir': 'photo_run'}, 'data': {'train': "
                  "{'use': 'images', 'path': 'photos'}, 'holdout': 0.4}, 'train': {'batch': 3, 'steps': 1, "
                  "'shuffle': false}}"));
    assert_command("train", "", 0, "");
    assert_command("predict", "--output -", 0, "photos/0/4.jpg");
    assert_command("predict", "--output -", 0, "photos/1/3.jpg");
}

static void test_a_resume_refuses_reordered_rows(void **state)
{
    (void)state;
    scratch_text("rows.csv", "a,y\n1,0\n2,1\n3,0\n4,1\n5,0\n6,1\n");
    scratch_text("manifest.json",
                 json_text("{'model': {'use': 'zoo', 'name': 'mlp', 'width': 4}, 'output': {'dir': 'row_run'}, 'data': "
                           "{'train': {'use': 'csv', 'path': 'rows.csv', 'columns': {'x': ['a'], 'labels': ['y']}}}, "
                           "'train': {'batch': 2, 'steps': 1}}"));
    assert_command("train", "", 0, "");
    assert_command("eval", "--set data.holdout=0.3", 2, "trained on all of this data");
    scratch_text("rows.csv", "a,y\n6,1\n5,0\n4,1\n3,0\n2,1\n1,0\n");
    assert_command("train", "--resume --set train.steps=2", 2, "their order have changed");
    scratch_text("rows.csv", "y;a\n0;1\n1;2\n0;3\n1;4\n1;5\n1;6\n");
    assert_command("train", "--resume --set train.steps=2", 0, "resuming after step 1");
}

static void test_a_table_is_cached_only_while_there_is_no_budget(void **state)
{
    enum { ROWS = 50000, TABLE_BYTES = ROWS * 3 * sizeof(double) };
    double losses[2][2];
    long long held[2][2];
    FILE *file = fopen(scratch_path("long.csv"), "w");
    (void)state;
    fputs("a,y\n", file);
    for (int i = 0; i < ROWS; i++)
        fprintf(file, "0.%d,%d\n", i, i % 2);
    fclose(file);
    for (int budgeted = 0; budgeted < 2; budgeted++) {
        harness test;
        harness_open(&test,
                     "{'model': {'use': 'zoo', 'name': 'mlp', 'width': 4}, 'train': {'batch': 8}, 'data': {'train': "
                     "{'use': 'csv', 'path': 'long.csv', 'columns': {'x': ['a'], 'labels': ['y']}}}%s}",
                     budgeted ? ", 'memory': {'budget': '1GiB'}" : "");
        for (int step = 0; step < 2; step++) {
            losses[budgeted][step] = take_step(&test);
            held[budgeted][step] = test.live_bytes;
            assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': '1GiB'}}")));
        }
        harness_close(&test);
    }
    assert_memory_equal(losses[0], losses[1], sizeof losses[0]);
    assert_true(held[0][0] > held[1][0] + TABLE_BYTES);
    assert_true(held[0][1] < held[1][1] + TABLE_BYTES / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_resumed_run_sees_the_same_samples),
        cmocka_unit_test(test_a_silent_pipe_does_not_hold_up_the_end),
        cmocka_unit_test(test_from_a_table_to_class_names),
        cmocka_unit_test(test_from_completions_to_a_continuation),
        cmocka_unit_test(test_unshuffled_class_folders_hold_out_every_class),
        cmocka_unit_test(test_a_resume_refuses_reordered_rows),
        cmocka_unit_test(test_a_table_is_cached_only_while_there_is_no_budget),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
