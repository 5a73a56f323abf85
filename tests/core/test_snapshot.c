#include "runs.h"

#include <stdlib.h>
#include <unistd.h>

static void open_run(harness *test, const char *keys, const char *folder, int steps)
{
    harness_open(test, "{%s, 'output': {'dir': '%s', 'snapshot_every': 2}}", keys, folder);
    assert_ok(test, snug_set(test->runtime, "train.steps", json_text("%d", steps)));
}

/* A run of 9 steps, against one that ends after `pause` steps and is resumed by a new runtime. */
static void check_resume(const char *keys, int pause, const char *key, const char *value)
{
    static int runs;
    const char *folder = json_text("resumed%d", ++runs);
    harness whole, part;
    open_run(&whole, keys, json_text("whole%d", runs), 9);
    assert_ok(&whole, snug_train(whole.runtime));
    open_run(&part, keys, folder, pause);
    assert_ok(&part, snug_resume(part.runtime));
    assert_ok(&part, snug_train(part.runtime));
    harness_close(&part);

    open_run(&part, keys, folder, 9);
    if (key)
        assert_ok(&part, snug_set(part.runtime, key, value));
    assert_ok(&part, snug_resume(part.runtime));
    assert_ok(&part, snug_train(part.runtime));
    assert_int_equal(harness_count(&part, "step"), 9 - pause);
    for (int step = pause; step < 9; step++)
        for (const char *const *field = (const char *const[]){"step", "loss", "lr", "loss_scale", "skipped", NULL};
             *field; field++)
            assert_near(harness_number(&part, "step", step - pause, *field),
                        harness_number(&whole, "step", step, *field), 0);
    assert_same_bits(read_weights(&whole), read_weights(&part));
    harness_close(&whole);
    harness_close(&part);
}

static void resuming_gives_the_same_bits_in_every_precision_with_dropout_and_shuffling(void **state)
{
    (void)state;
    static const char *const precisions[] = {
        "'fp32'", "'bf16'", "'fp16', 'scaler': {'init_scale': 5e5, 'growth_interval': 2}", "'int16'", "'auto'"};
    for (int i = 0; i < 5; i++) {
        const char *keys =
            json_text(GPT ", 'data': {'train': %s}, 'train': {'batch': 4, 'clip_norm': 1}, 'precision': %s, "
                          "'optimizer': {'schedule': {'use': 'cosine', 'warmup_steps': 2, 'total_steps': 9}}",
                      gpt_data(14), precisions[i]);
        check_resume(keys, 3 + i % 3, NULL, NULL);
        check_resume(keys, 7, "checkpoint", "recursive");
    }
    check_resume(RESNET ", " SYNTHETIC
                        ", 'train': {'batch': 4, 'micro_batch': 2}, 'optimizer': {'use': 'sgd', 'momentum': 0.9}",
                 4, "memory.budget", "95%");
}

static void a_resumed_run_has_the_swaps_that_were_passed(void **state)
{
    (void)state;
    const char *keys =
        MLP ", " SYNTHETIC
            ", 'train': {'batch': 4}, 'swaps': [{'after_step': 2, 'optimizer': {'use': 'sgd', 'momentum': 0.5}, "
            "'plugins': '" FIXTURE_DIR
            "/late_a.so', 'checkpoint': 'late_a'}, {'after_step': 5, 'optimizer': {'lr': 0.2}, 'precision': 'fp16'}]";
    for (int pause = 1; pause < 8; pause++)
        check_resume(keys, pause, NULL, NULL);
}

static void a_snapshot_keeps_what_the_program_changed(void **state)
{
    (void)state;
    harness first, second;
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {2, 6}}, (float[12]){1, 2, 3}},
                                 {"labels", {SNUG_U8, 1, {2}}, (uint8_t[]){0, 2}}};
    const snug_batch batch = {arrays, 2};
    harness_open(&first, "{" MLP "}");
    harness_open(&second, "{" MLP "}");
    assert_ok(&first, snug_swap(first.runtime, json_text("{'optimizer': {'use': 'sgd', 'momentum': 0.9}}")));
    assert_ok(&first, snug_set_learning_rate(first.runtime, 0.3));
    assert_ok(&first, snug_step(first.runtime, &batch, NULL));
    assert_ok(&first, snug_save_snapshot(first.runtime, scratch_path("own.snug")));
    assert_ok(&second, snug_load_snapshot(second.runtime, scratch_path("own.snug")));
    assert_ok(&first, snug_step(first.runtime, &batch, NULL));
    assert_ok(&second, snug_step(second.runtime, &batch, NULL));
    assert_same_bits(read_weights(&first), read_weights(&second));
    harness_close(&first);
    harness_close(&second);
}

static void a_truncated_or_corrupted_snapshot_is_refused_and_changes_nothing(void **state)
{
    (void)state;
    harness test, clean;
    harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    harness_open(&clean, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}}");
    take_steps(&test, 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("good.snug")));
    take_steps(&test, 1);
    size_t bytes;
    char *file = read_whole_file(scratch_path("good.snug"), &bytes);
    uint64_t seed = 11;
    for (int round = 0; round < 300; round++) {
        const size_t place = round < 16   ? (size_t)round
                             : round < 32 ? bytes - (size_t)round + 15
                                          : (size_t)test_random_below(&seed, (int64_t)bytes);
        const char flip = (char)(1 << test_random_below(&seed, 8));
        file[place] ^= flip;
        assert_fails(&test, snug_load_snapshot(test.runtime, scratch_write("bad.snug", file, bytes)), SNUG_BAD_INPUT,
                     "bad.snug");
        file[place] ^= flip;
        assert_fails(&test, snug_load_snapshot(test.runtime, scratch_write("bad.snug", file, place)), SNUG_BAD_INPUT,
                     "bad.snug");
    }
    free(file);
    take_steps(&test, 1);
    take_steps(&clean, 3);
    assert_same_bits(read_weights(&clean), read_weights(&test));
    harness_close(&test);
    harness_close(&clean);
}

static void resuming_another_run_says_what_differs(void **state)
{
    (void)state;
    const char *keys = json_text(MLP ", 'data': {'train': %s}, 'train': {'batch': 4}", mlp_data(10));
    const char *const cases[][3] = {
        {"model.width", "8", "layers.0.weight is float32[16, 6] there and float32[8, 6] here"},
        {"model.depth", "3", "it lacks layers.2.weight"},
        {"optimizer", "sgd", "it also has optimizer/exp_avg/"},
        {"optimizer", "adam", "its optimizer has another name, \"adamw\" rather than \"adam\""},
        {"optimizer.betas", "[0.5, 0.9]", "another betas, [0.9, 0.999] rather than [0.5, 0.9]"},
        {"loss.label_smoothing", "0.1", "its loss has another label_smoothing"},
        {"train.seed", "1", "its train.seed is 0, not 1"},
        {"data.train", mlp_data(11), "had 10 samples, not 11"}};
    harness test;
    open_run(&test, keys, "other", 2);
    assert_ok(&test, snug_train(test.runtime));
    harness_close(&test);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        open_run(&test, keys, "other", 4);
        assert_ok(&test, snug_set(test.runtime, cases[i][0], cases[i][1]));
        assert_fails(&test, snug_resume(test.runtime), SNUG_BAD_INPUT, cases[i][2]);
        assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "holds another run");
        harness_close(&test);
    }
}

static void the_last_few_are_kept_and_the_newest_whole_one_is_resumed(void **state)
{
    (void)state;
    const char *keys = MLP ", " SYNTHETIC ", 'train': {'batch': 4}";
    harness test, second;
    open_run(&test, keys, "a/few", 10);
    assert_ok(&test, snug_train(test.runtime));
    for (int step = 2; step <= 10; step += 2)
        assert_int_equal(access(scratch_path("a/few/snapshot-%08d.snug", step), F_OK), step >= 6 ? 0 : -1);
    open_run(&second, keys, "a/few", 12);
    assert_fails(&second, snug_resume(second.runtime), SNUG_BAD_INPUT, "another run is using");
    harness_close(&test);

    assert_int_equal(truncate(scratch_path("a/few/snapshot-00000010.snug"), 500), 0);
    assert_ok(&second, snug_resume(second.runtime));
    assert_contains(second.events, "trying an older snapshot");
    assert_ok(&second, snug_train(second.runtime));
    assert_int_equal(harness_number(&second, "step", 0, "step"), 9);
    assert_ok(&second, snug_load_snapshot(second.runtime, scratch_path("a/few/snapshot-00000010.snug")));
    assert_ok(&second, snug_train(second.runtime));
    harness_close(&second);

    /* The metrics hold each step once, although some were taken twice. */
    char *metrics = read_whole_file(scratch_path("a/few/metrics.jsonl"), NULL), *line = metrics;
    for (int step = 1; step <= 12; step++, line = strchr(line, '\n') + 1)
        assert_ptr_equal(strstr(line, json_text("{'event': 'step', 'step': %d, 'loss': ", step)), line);
    assert_string_equal(line, "");
    free(metrics);
}

/* Every later release must open this file. It is the last snapshot of `snug train fixtures/snapshot.json`. */
static void a_snapshot_of_format_1_resumes(void **state)
{
    (void)state;
    harness test, fresh;
    for (harness *each = &test; each; each = each == &test ? &fresh : NULL) {
        assert_int_equal(harness_create(each, 0), SNUG_OK);
        assert_ok(each, snug_read_manifest(each->runtime, SNUG_SOURCE_DIR "/tests/core/fixtures/snapshot.json"));
    }
    assert_ok(&test, snug_load_snapshot(test.runtime, SNUG_SOURCE_DIR "/tests/core/fixtures/format-1.snug"));
    take_steps(&test, 2);
    take_steps(&fresh, 6);
    assert_int_equal(harness_number(&test, "step", -1, "step"), 6);
    assert_near(largest_difference(read_weights(&test), read_weights(&fresh)), 0, 1e-5);
    harness_close(&test);
    harness_close(&fresh);
}

static void resuming_with_a_larger_batch_does_not_split_it(void **state)
{
    (void)state;
    harness test;
    open_run(&test, MLP ", " SYNTHETIC ", 'train': {'batch': 4}", "larger", 2);
    assert_ok(&test, snug_train(test.runtime));
    harness_close(&test);
    open_run(&test, MLP ", " SYNTHETIC ", 'train': {'batch': 16}", "larger", 4);
    assert_ok(&test, snug_resume(test.runtime));
    assert_int_equal(harness_number(&test, "plan", -1, "micro_batch"), 16);
    harness_close(&test);
}

/* They are not the model's typical ones, and a share of the peak depends on them. */
static void a_program_resumes_with_the_shapes_that_it_fed(void **state)
{
    (void)state;
    int32_t ids[4][3] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
    const snug_array arrays[] = {{"input_ids", {SNUG_I32, 2, {4, 3}}, ids}, {"labels", {SNUG_I32, 2, {4, 3}}, ids}};
    for (int before = 0; before < 2; before++) {
        harness runs[2];
        for (int i = 0; i < 2; i++) {
            harness_open(&runs[i], "{" GPT ", 'memory': {'budget': '100%%'}}");
            if (i == 0 && before)
                assert_ok(&runs[i], snug_step(runs[i].runtime, &(snug_batch){arrays, 2}, NULL));
            assert_ok(&runs[i], (i ? snug_load_snapshot : snug_save_snapshot)(runs[i].runtime, scratch_path("fed")));
            assert_ok(&runs[i], snug_step(runs[i].runtime, &(snug_batch){arrays, 2}, NULL));
        }
        assert_near(harness_number(&runs[1], "plan", -1, "budget_bytes"),
                    harness_number(&runs[0], "plan", -1, "budget_bytes"), 0);
        assert_same_bits(read_weights(&runs[0]), read_weights(&runs[1]));
        harness_close(&runs[0]);
        harness_close(&runs[1]);
    }
}

static void a_resume_compares_swaps_by_their_content(void **state)
{
    (void)state;
#define FIRST "{'after_step': 1, 'optimizer': {'lr': 0.5}}"
    static const struct {
        const char *key, *value, *refusal;
        double rate;
    } cases[] = {
        {"optimizer.lr", "0.25", NULL, 0.5},
        {"swaps", "null", NULL, 0.5},
        {"swaps", "[{'after_step': 4, 'optimizer': {'lr': 0.125}}]", NULL, 0.125},
        {"swaps", "[" FIRST ", {'after_step': 3, 'optimizer': {'lr': 0.125}}]", NULL, 0.125},
        {"swaps", "[{'after_step': 1, 'optimizer': {'lr': 0.125}}]", "swaps[0] (override): the run is past it", 0},
        {"swaps", "[" FIRST ", {'after_step': 2, 'precision': 'bf16'}]", "an after_step of at least 3", 0},
        {"optimizer.lr", "0.125", "a swap has taken its place", 0}};
    const char *keys = MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'optimizer': {'lr': 0.25}, 'swaps': [" FIRST "]";
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        /* The second resume finds the swaps as the first has recorded them. */
        for (int steps = 3; steps < 8; steps += 2) {
            open_run(&test, keys, json_text("swapped%zu", i), steps);
            if (steps > 3)
                assert_ok(&test, snug_set(test.runtime, cases[i].key, json_text("%s", cases[i].value)));
            if (steps > 3 && cases[i].refusal) {
                assert_fails(&test, snug_resume(test.runtime), SNUG_BAD_INPUT, cases[i].refusal);
            } else {
                assert_ok(&test, snug_resume(test.runtime));
                assert_ok(&test, snug_train(test.runtime));
                assert_near(harness_number(&test, "step", -1, "lr"), steps > 3 ? cases[i].rate : 0.5, 0);
            }
            harness_close(&test);
        }
    }
}

static void weights_are_refused_by_a_model_whose_options_give_them_another_meaning(void **state)
{
    (void)state;
    static const struct {
        const char *key, *value, *refusal;
        bool resumes;
    } cases[] = {{"model.heads", "4", "another heads, 2 rather than 4", false},
                 {"model.layers", "1", "", false},
                 {"model.dropout", "0.5", NULL, false},
                 {"model.dropout", "0.1", NULL, true},
                 {"optimizer", "{'lr': 0.5, 'weight_decay': 1e-2, 'betas': [0.9, 0.999]}", NULL, true}};
    const char *keys = GPT ", 'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 2}";
    harness test;
    open_run(&test, keys, "meant", 1);
    assert_ok(&test, snug_train(test.runtime));
    harness_close(&test);
    enum { RESUME, EVALUATE, LOAD, FINE_TUNE, USES };
    for (size_t i = 0; i < USES * sizeof cases / sizeof *cases; i++) {
        const size_t use = i % USES;
        const char *path = scratch_path("meant/weights.safetensors"), *refusal = cases[i / USES].refusal;
        open_run(&test, keys, use == FINE_TUNE ? json_text("tuned%zu", i) : "meant", 2);
        assert_ok(&test, snug_set(test.runtime, cases[i / USES].key, json_text("%s", cases[i / USES].value)));
        if (use == EVALUATE || use == FINE_TUNE)
            assert_ok(&test, use == EVALUATE ? snug_load_weights(test.runtime, NULL)
                                             : snug_set(test.runtime, "weights", path));
        const snug_status status = use == RESUME     ? snug_resume(test.runtime)
                                   : use == EVALUATE ? snug_evaluate(test.runtime, NULL, NULL)
                                   : use == LOAD     ? snug_load_weights(test.runtime, path)
                                                     : snug_train(test.runtime);
        const bool refused = use == RESUME ? !cases[i / USES].resumes : refusal != NULL;
        assert_fails(&test, status, refused ? SNUG_BAD_INPUT : SNUG_OK, refusal ? refusal : "");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resuming_gives_the_same_bits_in_every_precision_with_dropout_and_shuffling),
        cmocka_unit_test(a_resumed_run_has_the_swaps_that_were_passed),
        cmocka_unit_test(a_snapshot_keeps_what_the_program_changed),
        cmocka_unit_test(a_truncated_or_corrupted_snapshot_is_refused_and_changes_nothing),
        cmocka_unit_test(resuming_another_run_says_what_differs),
        cmocka_unit_test(the_last_few_are_kept_and_the_newest_whole_one_is_resumed),
        cmocka_unit_test(a_snapshot_of_format_1_resumes),
        cmocka_unit_test(resuming_with_a_larger_batch_does_not_split_it),
        cmocka_unit_test(a_program_resumes_with_the_shapes_that_it_fed),
        cmocka_unit_test(a_resume_compares_swaps_by_their_content),
        cmocka_unit_test(weights_are_refused_by_a_model_whose_options_give_them_another_meaning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
