/* Which samples train and which are evaluated, with a plugin that knows nothing of that. */
#include "support/harness.h"

#include <snug/data.h>
#include <stdlib.h>

enum { MOST_ROWS = 300000 };
enum { TRAINED = 1, EVALUATED = 2 };

static struct {
    int64_t count, overlap;
    struct row {
        int32_t id, label;
    } rows[MOST_ROWS];
    uint8_t uses[MOST_ROWS]; /* by id */
} data;

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    static const snug_field fields[] = {{.name = "x", .type = {SNUG_F32, 2, {1, 1}}},
                                        {.name = "labels", .type = {SNUG_I64, 1, {1}}}};
    (void)host, (void)context;
    *out_info = (snug_data_info){out_info->size, data.count, 2, fields, .overlap = data.overlap};
    return SNUG_OK;
}

static snug_status bind(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_OK;
}

static snug_status read_rows(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host;
    for (int64_t i = 0; i < read->count; i++) {
        const struct row row = data.rows[read->indexes[i]];
        ((float *)read->arrays[0].data)[i] = (float)row.id / MOST_ROWS;
        ((int64_t *)read->arrays[1].data)[i] = row.label;
        data.uses[row.id] |= read->training ? TRAINED : EVALUATED;
    }
    *out_count = read->count;
    return SNUG_OK;
}

/* Sorted by class, as the folders of pictures are. Later classes are rarer. */
static void make_rows(int64_t count, int64_t classes)
{
    data.count = count;
    data.overlap = 0;
    for (int32_t i = 0; i < count; i++) {
        const double place = (double)i / (double)count;
        data.rows[i] = (struct row){i, (int32_t)(place * place * (double)classes)};
    }
}

static void shuffle_rows(uint64_t seed)
{
    for (int64_t i = 1; i < data.count; i++) {
        const int64_t other = test_random_below(&seed, i + 1);
        const struct row row = data.rows[i];
        data.rows[i] = data.rows[other];
        data.rows[other] = row;
    }
}

static void open_run(harness *test, const char *data_keys, const char *train_keys, bool from_weights)
{
    static const snug_data table = {sizeof table, describe, bind, .read = read_rows};
    static const snug_entry entry = {sizeof entry, "data", "rows", .table = &table};
    harness_open(test,
                 "{'model': {'use': 'zoo', 'name': 'mlp', 'depth': 0}, 'device': {'use': 'cpu', 'threads': 1}, %s"
                 " 'data': {'train': 'rows', %s}, 'train': {%s 'batch': 4096, 'epochs': 1}}",
                 from_weights ? "'weights': 'trained.safetensors'," : "", data_keys, train_keys);
    assert_ok(test, snug_add_entry(test->runtime, &entry, NULL));
}

/* Leaves the weights, a snapshot and the uses. Returns how many samples were evaluated. */
static int64_t train(const char *data_keys, const char *train_keys, bool from_weights)
{
    harness test;
    open_run(&test, data_keys, train_keys, from_weights);
    assert_ok(&test, snug_plan(test.runtime));
    memset(data.uses, 0, sizeof data.uses);
    assert_ok(&test, snug_train(test.runtime));
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("trained.safetensors")));
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("trained.snug")));
    const double evaluated = harness_count(&test, "eval") ? harness_number(&test, "eval", -1, "samples") : 0;
    harness_close(&test);
    return (int64_t)evaluated;
}

typedef enum later_use { EVALUATE, RESUME, FINE_TUNE } later_use;

static void assert_refused(later_use use, const char *data_keys, const char *train_keys, const char *words)
{
    harness test;
    open_run(&test, data_keys, train_keys, use != RESUME);
    assert_fails(&test,
                 use == EVALUATE ? snug_evaluate(test.runtime, NULL, NULL)
                 : use == RESUME ? snug_load_snapshot(test.runtime, scratch_path("trained.snug"))
                                 : snug_plan(test.runtime),
                 SNUG_BAD_INPUT, words);
    harness_close(&test);
}

/* Evaluates the trained weights, which must have seen none of those samples. Returns their count. */
static int64_t evaluate_unseen(const char *data_keys, const char *train_keys)
{
    static uint8_t before[MOST_ROWS];
    harness test;
    snug_result result = {.size = sizeof result};
    memcpy(before, data.uses, sizeof before);
    open_run(&test, data_keys, train_keys, true);
    assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL));
    memset(data.uses, 0, sizeof data.uses);
    assert_ok(&test, snug_evaluate(test.runtime, NULL, &result));
    harness_close(&test);
    for (int64_t id = 0; id < MOST_ROWS; id++)
        assert_false(data.uses[id] && (before[id] & TRAINED));
    memcpy(data.uses, before, sizeof before);
    return result.samples;
}

static int64_t count_uses(int32_t label, int uses)
{
    int64_t count = 0;
    for (int64_t i = 0; i < data.count; i++)
        count += (label < 0 || data.rows[i].label == label) && data.uses[data.rows[i].id] == uses;
    return count;
}

static void test_every_class_gives_its_share(void **state)
{
    uint64_t seed = 1;
    (void)state;
    for (int round = 0; round < 24; round++) {
        const int32_t classes = 1 + (int32_t)test_random_below(&seed, 10);
        const double share = (double)(1 + test_random_below(&seed, 50)) / 100;
        make_rows(60 + test_random_below(&seed, 400), classes);
        const int64_t held = train(json_text("'holdout': %g", share), round % 2 ? "'shuffle': false," : "", false);
        assert_int_equal(count_uses(-1, EVALUATED), held);
        assert_int_equal(count_uses(-1, TRAINED), data.count - held);
        for (int32_t label = 0; label < classes; label++) {
            const int64_t evaluated = count_uses(label, EVALUATED), trained = count_uses(label, TRAINED);
            assert_true(evaluated > 0 && trained > 0);
            assert_near((double)evaluated, share * (double)(evaluated + trained), 1.5);
        }
    }
}

static void test_held_out_samples_stay_held_out(void **state)
{
    uint8_t first[400];
    (void)state;
    make_rows(400, 3);
    assert_int_equal(train("'holdout': 0.25", "'seed': 1,", false), 100);
    memcpy(first, data.uses, sizeof first);
    shuffle_rows(2);
    assert_int_equal(evaluate_unseen("'holdout': 0.25", "'seed': 2,"), 100);
    assert_int_equal(evaluate_unseen("'holdout': 0.25", "'shuffle': false,"), 100);
    assert_int_equal(evaluate_unseen("'holdout': 0.1", ""), 40);
    assert_refused(EVALUATE, "'holdout': 0.3", "", "trained with a smaller share");
    assert_refused(RESUME, "'holdout': 0.25", "'seed': 1,", "their order have changed");
    data.count = 250;
    assert_in_range(evaluate_unseen("'holdout': 0.25", ""), 45, 80);

    data.count = 600;
    for (int32_t id = 400; id < data.count; id++)
        data.rows[id] = (struct row){id, id % 4};
    assert_in_range(train("'holdout': 0.25", "'seed': 3,", true), 130, 170);
    assert_memory_equal(data.uses, first, sizeof first);
    assert_near((double)count_uses(3, EVALUATED), 50 * 0.25, 0.5);
}

static void test_the_last_samples_are_checked_by_their_places(void **state)
{
    (void)state;
    make_rows(200, 1);
    assert_int_equal(train("'holdout': 0.25", "'shuffle': false,", false), 50);
    assert_true(data.uses[149] == TRAINED && data.uses[150] == EVALUATED);
    assert_int_equal(evaluate_unseen("'holdout': 0.25", ""), 50);
    assert_refused(FINE_TUNE, "'holdout': 0.26", "", "samples that it would hold out");
    make_rows(240, 1);
    assert_int_equal(evaluate_unseen("'holdout': 0.25", ""), 60);
    make_rows(200, 1);
    data.rows[7].id = 170;
    data.rows[170].id = 7;
    assert_refused(EVALUATE, "'holdout': 0.25", "'shuffle': false,", "known by their places");
    assert_refused(RESUME, "'holdout': 0.25", "'shuffle': false,", "known by their places");
    shuffle_rows(1);
    assert_refused(FINE_TUNE, "'holdout': 0.25", "'shuffle': false,", "data.fresh");
}

static void test_weights_that_saw_everything_have_nothing_to_hold_out(void **state)
{
    (void)state;
    make_rows(100, 2);
    train("'holdout': 0", "", false);
    assert_refused(EVALUATE, "'holdout': 0.2", "", "trained on all of this data");
    assert_refused(FINE_TUNE, "'holdout': 0.2", "", "trained on all of this data");
    assert_int_equal(train("'holdout': 0.2, 'fresh': true", "", true), 20);
    for (int32_t i = 0; i < data.count; i++)
        data.rows[i].id += 1000;
    assert_int_equal(train("'holdout': 0.5", "", true), 50);
}

static void test_duplicates_stay_together_and_common_cases_do_not(void **state)
{
    (void)state;
    make_rows(300, 1);
    for (int32_t i = 0; i < data.count; i++)
        data.rows[i].id = i % 100;
    assert_int_equal(train("'holdout': 0.2", "", false), 60);
    assert_int_equal(count_uses(-1, TRAINED | EVALUATED), 0);
    for (int32_t i = 0; i < data.count; i++)
        data.rows[i].id = i % 4;
    assert_int_equal(train("'holdout': 0.2", "", false), 60);
    assert_int_equal(count_uses(-1, TRAINED | EVALUATED), data.count);
}

static void test_duplicates_stay_together_in_data_that_is_not_shuffled(void **state)
{
    (void)state;
    make_rows(300, 1);
    for (int32_t i = 0; i < data.count; i++)
        data.rows[i].id = i % 100;
    assert_int_equal(train("'holdout': 0.2", "'shuffle': false,", false), 60);
    for (int32_t id = 0; id < 100; id++)
        assert_int_equal(data.uses[id], id < 80 ? TRAINED : EVALUATED);

    data.count = 350; /* late copies of rows that trained are not held out */
    for (int32_t i = 300; i < data.count; i++)
        data.rows[i] = (struct row){i < 330 ? i : i - 330, 0};
    assert_in_range(evaluate_unseen("'holdout': 0.2", ""), 68, 72);
    for (int32_t i = 300; i < data.count; i++)
        data.rows[i].id = i - 300;
    assert_refused(EVALUATE, "'holdout': 0.2", "", "samples that it would hold out");

    for (int32_t i = 0; i < data.count; i++)
        data.rows[i].id = i % 4;
    assert_int_equal(train("'holdout': 0.2", "'shuffle': false,", false), 70);
    assert_int_equal(count_uses(-1, TRAINED | EVALUATED), data.count);
}

static void test_oversampled_rows_stay_together(void **state)
{
    (void)state;
    make_rows(400, 1);
    for (int32_t i = 200; i < data.count; i++)
        data.rows[i] = (struct row){200 + i % 10, 1};
    assert_int_equal(train("'holdout': 0.2", "", false), 80);
    assert_int_equal(count_uses(1, EVALUATED), 40);
    assert_int_equal(count_uses(-1, TRAINED | EVALUATED), 0);
    memmove(data.rows, data.rows + 195, 205 * sizeof *data.rows);
    data.count = 205;
    assert_in_range(evaluate_unseen("'holdout': 0.2", ""), 40, 45);
}

static void test_a_small_part_of_the_training_data_is_recognised(void **state)
{
    (void)state;
    for (int64_t count = 600; count < 10000; count *= 10) {
        make_rows(count, 1);
        train("'holdout': 0.1", "", false);
        shuffle_rows(1);
        data.count = count / 30;
        assert_refused(EVALUATE, "'holdout': 0.5", "", "trained with a smaller share");
    }
}

static void test_the_data_of_earlier_runs_is_recognised(void **state)
{
    (void)state;
    make_rows(200, 2);
    train("'holdout': 0.02", "", false);
    for (int run = 0; run < 3; run++) {
        make_rows(200, 2);
        for (int32_t i = 0; i < data.count; i++)
            data.rows[i].id += 1000 * (run + 1);
        assert_int_equal(train("'holdout': 0.2", "", true), 40);
        assert_int_equal(evaluate_unseen("'holdout': 0.2", ""), 40);
        make_rows(200, 2);
        assert_refused(EVALUATE, "'holdout': 0.2", "", "an earlier run trained the weights");
        assert_refused(FINE_TUNE, "'holdout': 0.2", "'shuffle': false,", "an earlier run trained the weights");
    }
}

static void test_inputs_that_two_classes_share_are_no_leak(void **state)
{
    (void)state;
    make_rows(40, 1);
    for (int32_t i = 20; i < data.count; i++)
        data.rows[i] = (struct row){39 - i, 1};
    assert_int_equal(train("'holdout': 0.25", "'shuffle': false,", false), 10);
    assert_int_equal(train("'holdout': 0.25", "'shuffle': false,", true), 10);
}

static void test_no_training_window_overlaps_a_held_out_one(void **state)
{
    (void)state;
    make_rows(300, 3);
    data.overlap = 7;
    assert_int_equal(train("'holdout': 0.2", "", false), 60);
    for (int64_t i = 0; i < data.count; i++)
        for (int64_t other = 0; other < data.count && data.uses[i] & EVALUATED; other++)
            assert_false(llabs(other - i) <= data.overlap && (data.uses[other] & TRAINED));
    assert_int_equal(count_uses(-1, 0), 5 * data.overlap);
    data.overlap = 30;
    assert_refused(FINE_TUNE, "'holdout': 0.2", "", "every window of class \"1\"");
    data.overlap = 300;
    assert_refused(FINE_TUNE, "'holdout': 0.2", "", "windows that overlap");
}

static void test_eval_samples_span_the_classes(void **state)
{
    static const char *const keys[] = {"'holdout': 0.5", "'eval': 'rows'"};
    (void)state;
    make_rows(500, 10);
    for (int64_t most = 10; most < 100; most *= 3) {
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
            assert_int_equal(train(json_text("%s, 'eval_samples': %d", keys[i], (int)most), "", false), most);
            for (int32_t label = 0; label < 10; label++)
                assert_true(count_uses(label, EVALUATED) + count_uses(label, TRAINED | EVALUATED) > 0);
        }
    }
}

static void test_memory_does_not_grow_with_the_samples(void **state)
{
    harness test;
    (void)state;
    make_rows(MOST_ROWS, 3);
    shuffle_rows(1);
    assert_int_equal(train("'holdout': 0.1", "", false), MOST_ROWS / 10);
    assert_int_equal(count_uses(-1, TRAINED), MOST_ROWS - MOST_ROWS / 10);
    open_run(&test, "'holdout': 0.1", "", true);
    assert_ok(&test, snug_plan(test.runtime));
    assert_in_range(test.peak_bytes, 1, 3 << 20);
    harness_close(&test);
}

static void test_each_failed_allocation_is_an_error(void **state)
{
    (void)state;
    make_rows(40, 2);
    train("'holdout': 0.25", "", false);
    bool reached = true;
    for (long long nth = 1; reached; nth++) {
        harness test;
        open_run(&test, "'holdout': 0.25, 'eval_samples': 4", "", true);
        test.failing_allocation = test.allocations + nth;
        const snug_status status = snug_evaluate(test.runtime, NULL, NULL);
        reached = test.allocations >= test.failing_allocation;
        assert_fails(&test, status, reached ? SNUG_OUT_OF_MEMORY : SNUG_OK, "");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_class_gives_its_share),
        cmocka_unit_test(test_held_out_samples_stay_held_out),
        cmocka_unit_test(test_the_last_samples_are_checked_by_their_places),
        cmocka_unit_test(test_weights_that_saw_everything_have_nothing_to_hold_out),
        cmocka_unit_test(test_duplicates_stay_together_and_common_cases_do_not),
        cmocka_unit_test(test_duplicates_stay_together_in_data_that_is_not_shuffled),
        cmocka_unit_test(test_oversampled_rows_stay_together),
        cmocka_unit_test(test_a_small_part_of_the_training_data_is_recognised),
        cmocka_unit_test(test_the_data_of_earlier_runs_is_recognised),
        cmocka_unit_test(test_inputs_that_two_classes_share_are_no_leak),
        cmocka_unit_test(test_no_training_window_overlaps_a_held_out_one),
        cmocka_unit_test(test_eval_samples_span_the_classes),
        cmocka_unit_test(test_memory_does_not_grow_with_the_samples),
        cmocka_unit_test(test_each_failed_allocation_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
