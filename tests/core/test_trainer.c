#include "runs.h"

#include <math.h>
#include <snug/data.h>
#include <stdlib.h>

static weights train(const char *manifest, const char *key, const char *value, harness *test)
{
    harness_open(test, "%s", manifest);
    if (key)
        assert_ok(test, snug_set(test->runtime, key, json_text("%s", value)));
    assert_ok(test, snug_train(test->runtime));
    return read_weights(test);
}

/* The batch of 5 leaves a short last one, and the first micro-batch of 2 has no valid target. */
static void micro_batches_give_the_result_of_one_plain_batch_dropout_included(void **state)
{
    (void)state;
    const char *manifest = json_text(
        "{" GPT ", 'data': {'train': %s}, 'train': {'batch': 5, 'epochs': 2, 'shuffle': false, 'clip_norm': 0.5}, "
        "'optimizer': {'use': 'sgd', 'lr': 0.1, 'momentum': 0.9}}",
        gpt_data(13));
    for (int micro = 1; micro <= 4; micro++) {
        harness whole, split;
        assert_near(largest_difference(train(manifest, NULL, NULL, &whole),
                                       train(manifest, "train.micro_batch", json_text("%d", micro), &split)),
                    0, 2e-6);
        assert_int_equal(harness_count(&split, "step"), 6);
        for (int step = 0; step < 6; step++)
            assert_near(harness_number(&split, "step", step, "loss"), harness_number(&whole, "step", step, "loss"),
                        1e-5);
        harness_close(&whole);
        harness_close(&split);
    }
}

static void a_batch_with_no_valid_target_gives_a_loss_and_gradients_of_zero(void **state)
{
    (void)state;
    for (int micro = 1; micro <= 2; micro++) {
        harness test;
        harness_open(
            &test,
            "{" GPT
            ", 'data': {'train': %s}, 'train': {'batch': 2, 'micro_batch': %d, 'shuffle': false}, 'optimizer': 'sgd'}",
            gpt_data(13), micro);
        const weights before = read_weights(&test);
        take_steps(&test, 1);
        assert_near(harness_number(&test, "step", 0, "loss"), 0, 0);
        assert_same_bits(before, read_weights(&test));
        harness_close(&test);
    }
}

static void running_statistics_move_once_for_each_micro_batch(void **state)
{
    (void)state;
    harness steps, split;
    const char *manifest =
        "{" RESNET ", " SYNTHETIC ", 'train': {'batch': 2, 'steps': 3}, 'optimizer': {'use': 'sgd', 'lr': 0}}";
    assert_same_bits(train(manifest, NULL, NULL, &steps),
                     train(manifest, "train", "{'batch': 6, 'micro_batch': 2, 'steps': 1}", &split));
    harness_close(&steps);
    harness_close(&split);
}

static double moved(harness *test, harness *start, const char *name)
{
    snug_array weight = {0};
    for (int32_t i = 0; !weight.name || strcmp(weight.name, name) != 0; i++) {
        assert_ok(test, snug_list_weight(test->runtime, i, &weight));
        assert_non_null(weight.name);
    }
    weights both[2];
    for (int i = 0; i < 2; i++) {
        weight.data = malloc((size_t)snug_type_bytes(&weight.type));
        both[i] = (weights){weight.data, (size_t)snug_type_elements(&weight.type)};
        assert_ok(test, snug_read_weight((i ? start : test)->runtime, &weight));
    }
    return largest_difference(both[0], both[1]);
}

static void frozen_parts_keep_their_weights_and_statistics_and_get_no_gradient_work(void **state)
{
    (void)state;
    harness start, test;
    const char *manifest = "{" RESNET ", " SYNTHETIC ", 'train': {'batch': 2, 'steps': 2}}";
    harness_open(&start, "%s", manifest);
    free(train(manifest, "freeze", "['*', '!fc.*']", &test).values);
    assert_true(moved(&test, &start, "bn1.running_mean") == 0 && moved(&test, &start, "conv1.weight") == 0 &&
                moved(&test, &start, "fc.weight") > 0);
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    assert_null(strstr(test.events, "conv_grad"));
    harness_close(&test);
    free(train(manifest, "train.freeze_batch_norm", "true", &test).values);
    assert_true(moved(&test, &start, "bn1.running_mean") == 0 && moved(&test, &start, "bn1.weight") > 0);
    harness_close(&test);
    harness_close(&start);
}

static void groups_have_their_own_rate_and_decay(void **state)
{
    (void)state;
    harness start, plain, test;
    const char *manifest =
        "{" MLP ", " SYNTHETIC
        ", 'train': {'batch': 4, 'steps': 1}, 'optimizer': {'use': 'sgd', 'lr': 0.1, 'weight_decay': 0.5}}";
    harness_open(&start, "%s", manifest);
    free(train(manifest, NULL, NULL, &plain).values);
    free(train(manifest, "optimizer.groups",
               "[{'params': 'fc.bias', 'lr': 0.3}, {'params': 'fc.*', 'weight_decay': 0}]", &test)
             .values);
    assert_near(moved(&test, &start, "fc.bias"), 3 * moved(&plain, &start, "fc.bias"), 1e-6);
    assert_true(moved(&test, &plain, "fc.weight") > 1e-3);
    assert_near(moved(&test, &plain, "layers.0.weight"), 0, 0);
    harness_close(&test);
    harness_close(&plain);
    harness_close(&start);
}

static void clipping_scales_all_gradients_to_the_norm(void **state)
{
    (void)state;
    harness test;
    harness_open(
        &test, "{" GPT ", " SYNTHETIC
               ", 'train': {'batch': 2, 'clip_norm': 0.25}, 'optimizer': {'use': 'sgd', 'lr': 1}, 'scaler': 'static'}");
    const weights before = read_weights(&test);
    take_steps(&test, 1);
    const weights after = read_weights(&test);
    double squares = 0;
    for (size_t i = 0; i < before.count; i++)
        squares += pow(after.values[i] - before.values[i], 2);
    assert_near(sqrt(squares), 0.25, 1e-5);
    largest_difference(before, after);
    harness_close(&test);
}

static void schedules_follow_their_formulas(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        double rates[6];
    } cases[] = {
        {"'schedule': 'constant'", {1, 1, 1, 1, 1, 1}},
        {"'schedule': {'use': 'warmup', 'warmup_steps': 4}", {0, 0.25, 0.5, 0.75, 1, 1}},
        {"'schedule': {'use': 'step', 'step_size': 2, 'gamma': 0.5}", {1, 1, 0.5, 0.5, 0.25, 0.25}},
        {"'schedule': {'use': 'linear', 'warmup_steps': 2}", {0, 0.5, 1, 0.75, 0.5, 0.25}},
        {"'schedule': {'use': 'cosine', 'total_steps': 3, 'eta_min': 0.2}", {1, 0.8, 0.4, 0.2, 0.2, 0.2}},
        {"'lr_reference_batch': 8", {0.5, 0.5, 0.5, 0.5, 0.5, 0.5}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        free(train(json_text("{" MLP ", 'data': {'train': %s}, 'train': {'batch': 4, 'epochs': 2}, 'optimizer': "
                             "{'use': 'sgd', 'lr': 1, %s}}",
                             mlp_data(10), cases[i].options),
                   NULL, NULL, &test)
                 .values);
        for (int step = 0; step < 6; step++)
            assert_near(harness_number(&test, "step", step, "lr"), cases[i].rates[step], 1e-12);
        harness_close(&test);
    }
}

/* A data plugin that counts how often training and evaluation read each sample. */
enum { COUNTED = 103 };
static int reads[2][2][COUNTED], first_index[2];

static snug_status describe_counted(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)host, (void)context;
    out_info->samples = COUNTED;
    return SNUG_OK;
}

static snug_status bind_counted(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_OK;
}

static snug_status read_counted(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host;
    for (int32_t i = 0; i < 2; i++)
        memset(read->arrays[i].data, 0, (size_t)snug_type_bytes(&read->arrays[i].type));
    for (int64_t i = 0; i < read->count && read->epoch < 2; i++) {
        reads[read->training][read->epoch][read->indexes[i]]++;
        if (read->training && first_index[read->epoch] < 0)
            first_index[read->epoch] = (int)read->indexes[i];
    }
    *out_count = read->count;
    return SNUG_OK;
}

static void an_epoch_reads_each_sample_once_and_none_that_is_held_out(void **state)
{
    (void)state;
    static const snug_data table = {sizeof table, describe_counted, bind_counted, .read = read_counted};
    static const snug_entry entry = {sizeof entry, "data", "counted", .table = &table}, *const entries[] = {&entry,
                                                                                                            NULL};
    harness test;
    first_index[0] = first_index[1] = -1;
    harness_open(&test, "{" MLP ", 'data': {'train': 'counted', 'holdout': 0.2}, 'train': {'batch': 8, 'epochs': 2}}");
    assert_ok(&test, snug_add_plugin(test.runtime, &(snug_plugin){sizeof(snug_plugin), SNUG_ABI_VERSION, entries}));
    assert_ok(&test, snug_plan(test.runtime));
    memset(reads[0], 0, sizeof reads[0]); /* choosing what to hold out has read each sample */
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_count(&test, "eval"), 2);
    assert_int_equal(harness_number(&test, "eval", 0, "samples"), 21);
    harness_close(&test);
    int held_out_early = 0;
    for (int i = 0; i < COUNTED; i++) {
        assert_int_equal(reads[1][0][i], reads[1][1][i]);
        assert_int_equal(2 * reads[1][0][i] + reads[0][0][i], 2);
        held_out_early += i < COUNTED / 2 && reads[0][0][i];
    }
    assert_in_range(held_out_early, 4, 17);
    assert_int_not_equal(first_index[0], first_index[1]);
}

static void the_best_weights_are_kept_and_training_stops_early(void **state)
{
    (void)state;
    harness test;
    /* Labels that cannot be learnt, so the evaluation loss soon rises. */
    const char *manifest = json_text(
        "{" MLP ", 'data': {'train': %s, 'eval': 'synthetic'}, 'optimizer': {'lr': 0.05}, 'output': {'dir': 'best'},"
        "'train': {'batch': 16, 'epochs': 100, 'keep_best': true, 'patience': 3}}",
        mlp_data(32));
    free(train(manifest, NULL, NULL, &test).values);
    const int count = harness_count(&test, "eval");
    assert_in_range(count, 4, 20);
    assert_contains(test.events, json_text("stopping early after step %d:", 2 * count));
    const double best = harness_number(&test, "eval", count - 4, "loss");
    assert_true(harness_number(&test, "eval", -1, "loss") > best);
    harness_close(&test);

    harness_open(&test, "%s", manifest);
    assert_ok(&test, snug_load_weights(test.runtime, NULL));
    assert_ok(&test, snug_evaluate(test.runtime, NULL, NULL));
    assert_near(harness_number(&test, "eval", 0, "loss"), best, 0);
    harness_close(&test);
}

static void a_label_out_of_range_in_a_file_names_the_sample(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" MLP ", 'data': {'train': %s}, 'train': {'batch': 2, 'epochs': 1}}", mlp_data(5));
    write_npy("y5.npy", "<i8", "5,", (int64_t[]){0, 1, 2, 7, 1}, 40);
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "data.train: sample 3");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(micro_batches_give_the_result_of_one_plain_batch_dropout_included),
        cmocka_unit_test(a_batch_with_no_valid_target_gives_a_loss_and_gradients_of_zero),
        cmocka_unit_test(running_statistics_move_once_for_each_micro_batch),
        cmocka_unit_test(frozen_parts_keep_their_weights_and_statistics_and_get_no_gradient_work),
        cmocka_unit_test(groups_have_their_own_rate_and_decay),
        cmocka_unit_test(clipping_scales_all_gradients_to_the_norm),
        cmocka_unit_test(schedules_follow_their_formulas),
        cmocka_unit_test(an_epoch_reads_each_sample_once_and_none_that_is_held_out),
        cmocka_unit_test(the_best_weights_are_kept_and_training_stops_early),
        cmocka_unit_test(a_label_out_of_range_in_a_file_names_the_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
