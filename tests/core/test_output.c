/* The output folder holds one run, loses none of its work, and gives back its best or newest weights. */
#include "runs.h"

#include <math.h>
#include <signal.h>
#include <snug/data.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utime.h>

/* `keys` are overrides, as pairs that end with NULL. */
static void open_run(harness *test, const char *folder, int steps, const char *const *keys)
{
    harness_open(test,
                 "{" MLP ", 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 8, 'steps': %d, 'eval_every': 4}, "
                 "'optimizer': {'lr': 0.01}, 'output': {'dir': '%s'}}",
                 mlp_data(24), mlp_data(24), steps, folder);
    for (; *keys; keys += 2)
        assert_ok(test, snug_set(test->runtime, keys[0], json_text("%s", keys[1])));
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PLAIN KEYS(NULL)

/* Returns the last evaluation's loss. */
static double train(const char *folder, int steps, const char *const *keys)
{
    harness test;
    open_run(&test, folder, steps, keys);
    assert_ok(&test, snug_resume(test.runtime));
    assert_ok(&test, snug_train(test.runtime));
    const double loss = harness_number(&test, "eval", -1, "loss");
    harness_close(&test);
    return loss;
}

static double evaluate(const char *folder, const char *const *keys)
{
    harness test;
    open_run(&test, folder, 1, keys);
    assert_ok(&test, snug_load_weights(test.runtime, NULL));
    assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL));
    const double loss = harness_number(&test, "eval", -1, "loss");
    harness_close(&test);
    return loss;
}

static bool holds(const char *folder, const char *name)
{
    return access(scratch_path("%s/%s", folder, name), F_OK) == 0;
}

static int count_lines(const char *folder, const char *start)
{
    char *metrics = read_whole_file(scratch_path("%s/metrics.jsonl", folder), NULL);
    int count = 0;
    for (const char *at = metrics; (at = strstr(at, json_text("%s", start))); at++)
        count++;
    free(metrics);
    return count;
}

static void a_resume_does_not_begin_again_over_weights_that_have_no_snapshot(void **state)
{
    (void)state;
    const double trained = train("bare", 8, KEYS("output.keep_snapshots", "0"));
    harness test;
    open_run(&test, "bare", 9, PLAIN);
    assert_ok(&test, snug_resume(test.runtime));
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "weights but no snapshot");
    harness_close(&test);
    assert_near(evaluate("bare", PLAIN), trained, 0);
}

static void an_overwritten_run_leaves_nothing_but_the_weights_that_the_new_one_starts_from(void **state)
{
    (void)state;
    for (int from_them = 0; from_them < 2; from_them++) {
        const char *folder = json_text("replaced%d", from_them);
        train(folder, 8, PLAIN);
        scratch_write(json_text("%s/adapter_config.json", folder), "{}", 2);
        scratch_write(json_text("%s/notes.txt", folder), "mine", 4);
        harness test;
        open_run(&test, folder, 8,
                 KEYS("output.overwrite", "true", "optimizer", "{'use': 'sgd', 'lr': 1e30}", "weights",
                      from_them ? scratch_path("%s/weights.safetensors", folder) : "null"));
        assert_fails(&test, snug_train(test.runtime), SNUG_NOT_FINITE, "not finite");
        harness_close(&test);
        assert_int_equal(holds(folder, "weights.safetensors"), from_them);
        assert_false(holds(folder, "snapshot-00000008.snug") || holds(folder, "adapter_config.json"));
        assert_true(holds(folder, "notes.txt"));
        assert_int_equal(count_lines(folder, "'step': 8"), 0);
    }
}

static void evaluation_takes_a_snapshot_that_is_newer_than_the_weights(void **state)
{
    (void)state;
    const char *const *const variants[] = {PLAIN, KEYS("freeze", "layers.0.*"), KEYS("adapter", "lora")};
    for (int i = 0; i < 3; i++) {
        const char *folder = json_text("newest%d", i),
                   *file = json_text("%s/%s.safetensors", folder, i == 2 ? "adapter_model" : "weights");
        const double early = train(folder, 4, variants[i]);
        size_t bytes;
        char *old = read_whole_file(scratch_path("%s", file), &bytes);
        const double late = train(folder, 12, variants[i]);
        assert_true(late < early);
        /* As a kill would leave it, with old weights and with none. */
        scratch_write(file, old, bytes);
        free(old);
        assert_near(evaluate(folder, variants[i]), late, 0);
        assert_int_equal(unlink(scratch_path("%s", file)), 0);
        assert_near(evaluate(folder, variants[i]), late, 0);
    }
}

static void a_snapshot_outdates_the_weights_that_its_run_started_from(void **state)
{
    (void)state;
    const char *path = scratch_path("again/weights.safetensors");
    train("again", 12, PLAIN);
    size_t bytes;
    char *start = read_whole_file(path, &bytes);
    harness test;
    open_run(&test, "again", 4, KEYS("weights", path, "output.overwrite", "true"));
    assert_ok(&test, snug_train(test.runtime));
    const double loss = harness_number(&test, "eval", -1, "loss");
    harness_close(&test);
    /* As a kill would leave it. */
    scratch_write("again/weights.safetensors", start, bytes);
    free(start);
    assert_int_equal(utime(path, &(struct utimbuf){1, 1}), 0);
    assert_near(evaluate("again", PLAIN), loss, 0);
}

static void a_run_that_saved_nothing_is_not_evaluated_with_the_starting_weights(void **state)
{
    (void)state;
    train("empty", 4, KEYS("output.keep_snapshots", "0"));
    assert_int_equal(unlink(scratch_path("empty/weights.safetensors")), 0);
    harness test;
    open_run(&test, "empty", 4, PLAIN);
    assert_fails(&test, snug_load_weights(test.runtime, NULL), SNUG_BAD_INPUT, "has saved no weights");
    harness_close(&test);
}

static void the_best_weights_are_those_of_the_lowest_evaluation_however_the_run_is_paused(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < 6; round++) {
        const char *folder = json_text("best%d", round);
        double lowest = INFINITY;
        for (int steps = 0; steps < 30;) {
            harness test;
            open_run(&test, folder, steps += 1 + (int)test_random_below(&seed, 7),
                     KEYS("train.keep_best", "true", "optimizer.lr", "0.3"));
            assert_ok(&test, snug_resume(test.runtime));
            assert_ok(&test, snug_train(test.runtime));
            for (int i = 0; i < harness_count(&test, "eval"); i++)
                lowest = fmin(lowest, harness_number(&test, "eval", i, "loss"));
            harness_close(&test);
            assert_near(evaluate(folder, PLAIN), lowest, 0);
        }
    }
}

static void a_resume_weighs_losses_only_against_best_weights_that_it_has(void **state)
{
    (void)state;
    train("late", 12, PLAIN);
    const double worse = train("late", 16, KEYS("train.keep_best", "true", "optimizer.lr", "3"));
    assert_near(evaluate("late", PLAIN), worse, 0);

    harness test;
    open_run(&test, "late", 20, KEYS("train.keep_best", "true", "data.eval_samples", "6"));
    assert_ok(&test, snug_resume(test.runtime));
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "chosen on 24 samples, and the evaluation now has 6");
    harness_close(&test);
    assert_near(evaluate("late", PLAIN), worse, 0);
}

static void a_new_run_removes_neither_its_input_nor_the_file_of_another_program(void **state)
{
    (void)state;
    train("input", 4, PLAIN);
    harness test;
    open_run(&test, "input", 2,
             KEYS("output.overwrite", "true", "weights", scratch_path("input/snapshot-00000004.snug")));
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "which this run starts from");
    harness_close(&test);
    assert_true(holds("input", "snapshot-00000004.snug") && holds("input", "weights.safetensors"));

    scratch_write("metrics.jsonl", "{\"loss\": 1}\n", 12);
    open_run(&test, ".", 2, PLAIN);
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "metrics.jsonl; move it");
    harness_close(&test);
    assert_int_equal(count_lines(".", "{'loss': 1}"), 1);
}

static void resuming_a_finished_run_adds_no_line_to_the_metrics(void **state)
{
    (void)state;
    for (int steps = 4; steps < 6; steps++) {
        const char *folder = json_text("finished%d", steps);
        assert_near(train(folder, steps, PLAIN), train(folder, steps, PLAIN), 0);
        assert_int_equal(count_lines(folder, "'event': 'eval'"), steps - 3);
    }
}

static void snapshots_are_taken_by_the_clock_and_after_the_first_best_weights(void **state)
{
    (void)state;
    const char *const *const variants[] = {PLAIN, KEYS("output.snapshot_minutes", "1e-12"),
                                           KEYS("train.keep_best", "true")};
    const int snapshots[] = {1, 10, 2};
    for (int i = 0; i < 3; i++) {
        harness test;
        open_run(&test, json_text("timed%d", i), 10, variants[i]);
        assert_ok(&test, snug_train(test.runtime));
        assert_int_equal(harness_count(&test, "snapshot"), snapshots[i]);
        harness_close(&test);
    }
}

static void train_with_files_of_at_most(const char *folder, int steps, const char *const *keys, rlim_t bytes)
{
    harness test;
    struct rlimit usual;
    open_run(&test, folder, steps, keys);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, usual.rlim_max}), 0);
    const snug_status status = snug_train(test.runtime);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_fails(&test, status, SNUG_IO_ERROR, "File too large");
    harness_close(&test);
}

static void weights_are_saved_where_a_snapshot_does_not_fit(void **state)
{
    (void)state;
    train_with_files_of_at_most("tight", 8, PLAIN, 4000);
    assert_near(evaluate("tight", PLAIN), train("roomy", 8, PLAIN), 0);
}

static void the_metrics_keep_the_line_that_met_a_full_disk(void **state)
{
    (void)state;
    for (int round = 0; round < 8; round++) {
        const char *folder = json_text("full%d", round);
        train_with_files_of_at_most(folder, 100, PLAIN, 12000 + 100 * (rlim_t)round);
        train(folder, 100, PLAIN);
        assert_int_equal(count_lines(folder, "{'event': 'step'"), 100);
        assert_int_equal(count_lines(folder, "{'event': 'eval'"), 25);
        assert_int_equal(count_lines(folder, "}\n"), 125);
    }
}

static void a_run_that_made_no_update_or_weights_that_are_not_finite_fails(void **state)
{
    (void)state;
    const struct {
        const char *const *keys;
        const char *words;
    } cases[] = {
        {KEYS("precision", "fp16", "scaler.init_scale", "1e30"), "made no update"},
        {KEYS("optimizer", "{'use': 'sgd', 'lr': 3e38, 'weight_decay': 100}"), "is not finite"},
        {KEYS("optimizer", "{'use': 'sgd', 'lr': 3e38, 'weight_decay': 100}", "output.dir", "null"), "is not finite"},
        {KEYS("optimizer", "{'lr': 3e38, 'weight_decay': 100}", "parallel.data", "2"), "is not finite"}};
    for (int i = 0; i < 4; i++) {
        harness test;
        open_run(&test, json_text("useless%d", i), 1, cases[i].keys);
        assert_fails(&test, snug_train(test.runtime), SNUG_NOT_FINITE, cases[i].words);
        assert_int_equal(harness_count(&test, "weights"), 0);
        assert_int_equal(harness_count(&test, "snapshot"), i == 0);
        harness_close(&test);
    }
    harness test;
    harness_open(&test, "{" GPT ", 'data': {'train': %s}, 'train': {'batch': 2, 'steps': 1, 'shuffle': false}}",
                 gpt_data(4));
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "no batch had a target");
    harness_close(&test);
}

static snug_runtime *runtime_to_stop;

static snug_status describe_endless(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)host, (void)context;
    out_info->samples = SNUG_ENDLESS;
    return SNUG_OK;
}

static snug_status bind_anything(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_OK;
}

static snug_status read_and_stop(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host;
    for (int32_t i = 0; i < 2; i++)
        memset(read->arrays[i].data, 0, (size_t)snug_type_bytes(&read->arrays[i].type));
    *out_count = read->count;
    snug_stop(runtime_to_stop);
    return SNUG_OK;
}

static void a_stop_cuts_a_long_evaluation_short_and_the_resume_makes_it(void **state)
{
    (void)state;
    static const snug_data table = {sizeof table, describe_endless, bind_anything, .read = read_and_stop};
    static const snug_entry entry = {sizeof entry, "data", "stopping", .table = &table};
    for (int ranks = 1; ranks <= 2; ranks++) {
        const char *folder = json_text("stopped%d", ranks);
        harness test;
        open_run(&test, folder, 8,
                 KEYS("data.eval", "stopping", "data.eval_samples", "1e15", "parallel.data", json_text("%d", ranks)));
        assert_ok(&test, snug_add_entry(runtime_to_stop = test.runtime, &entry, NULL));
        assert_ok(&test, snug_train(test.runtime));
        assert_int_equal(harness_count(&test, "eval"), 0);
        assert_int_equal(harness_number(&test, "snapshot", -1, "step"), 4);
        harness_close(&test);
        train(folder, 8, PLAIN);
        assert_int_equal(count_lines(folder, "'event': 'eval'"), 2);
    }
}

static void meddle(void *user, const char *event, snug_attrs fields)
{
    const char *const *move = user; /* from, and to; or NULL to remove it */
    if (strcmp(event, "step") != 0 || snug_attr_int(fields, "step") != 2)
        return;
    if (move[1])
        assert_int_equal(rename(move[0], move[1]), 0);
    else
        assert_false(unlink(json_text("%s/metrics.jsonl", move[0])) || rmdir(move[0]));
}

static void a_run_is_saved_although_its_folder_is_moved_or_removed(void **state)
{
    (void)state;
    for (int removes = 0; removes < 2; removes++) {
        char from[4096], to[4096];
        snprintf(from, sizeof from, "%s", scratch_path("meddled"));
        snprintf(to, sizeof to, "%s", scratch_path("moved"));
        const char *move[] = {from, removes ? NULL : to};
        snug_runtime *runtime = NULL;
        assert_int_equal(snug_create(&(snug_config){sizeof(snug_config), .on_event = meddle, .user = move}, &runtime),
                         SNUG_OK);
        const char *manifest = json_text(
            "{" MLP ", 'data': {'train': 'synthetic'}, 'train': {'batch': 8, 'steps': 3}, 'output': {'dir': '%s'}}",
            from);
        assert_int_equal(snug_parse_manifest(runtime, manifest, NULL), SNUG_OK);
        assert_int_equal(snug_train(runtime), SNUG_OK);
        snug_destroy(runtime);
        assert_true(holds(removes ? "meddled" : "moved", "weights.safetensors"));
        assert_true(holds(removes ? "meddled" : "moved", "snapshot-00000003.snug"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_resume_does_not_begin_again_over_weights_that_have_no_snapshot),
        cmocka_unit_test(an_overwritten_run_leaves_nothing_but_the_weights_that_the_new_one_starts_from),
        cmocka_unit_test(evaluation_takes_a_snapshot_that_is_newer_than_the_weights),
        cmocka_unit_test(a_snapshot_outdates_the_weights_that_its_run_started_from),
        cmocka_unit_test(a_run_that_saved_nothing_is_not_evaluated_with_the_starting_weights),
        cmocka_unit_test(the_best_weights_are_those_of_the_lowest_evaluation_however_the_run_is_paused),
        cmocka_unit_test(a_resume_weighs_losses_only_against_best_weights_that_it_has),
        cmocka_unit_test(a_new_run_removes_neither_its_input_nor_the_file_of_another_program),
        cmocka_unit_test(a_run_is_saved_although_its_folder_is_moved_or_removed),
        cmocka_unit_test(resuming_a_finished_run_adds_no_line_to_the_metrics),
        cmocka_unit_test(snapshots_are_taken_by_the_clock_and_after_the_first_best_weights),
        cmocka_unit_test(weights_are_saved_where_a_snapshot_does_not_fit),
        cmocka_unit_test(the_metrics_keep_the_line_that_met_a_full_disk),
        cmocka_unit_test(a_run_that_made_no_update_or_weights_that_are_not_finite_fails),
        cmocka_unit_test(a_stop_cuts_a_long_evaluation_short_and_the_resume_makes_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
