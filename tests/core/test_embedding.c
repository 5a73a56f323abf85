#include "runs.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { SAMPLES = 20 };

typedef struct own_data {
    float x[SAMPLES][6];
    int64_t labels[SAMPLES];
    snug_array arrays[2];
    snug_batch batch;
} own_data;

static void make_data(own_data *data, int64_t samples)
{
    uint64_t seed = 3;
    for (int i = 0; i < SAMPLES; i++) {
        data->labels[i] = i % 3;
        for (int k = 0; k < 6; k++)
            data->x[i][k] = test_random_float(&seed) + (float)(k == i % 3) * 2;
    }
    data->arrays[0] = (snug_array){"x", {SNUG_F32, 2, {samples, 6}}, data->x};
    data->arrays[1] = (snug_array){"labels", {SNUG_I64, 1, {samples}}, data->labels};
    data->batch = (snug_batch){data->arrays, 2};
}

static void a_program_learns_from_its_own_batches_of_any_size(void **state)
{
    (void)state;
    harness test;
    own_data data;
    snug_result result = {.size = sizeof result};
    harness_open(&test, "{" MLP ", 'optimizer': {'lr': 0.02}}");
    for (int step = 1; step <= 60; step++) {
        make_data(&data, 1 + step * 7 % SAMPLES);
        assert_ok(&test, snug_step(test.runtime, &data.batch, &result));
        assert_true(result.step == step && result.samples == 1 + step * 7 % SAMPLES);
    }
    make_data(&data, SAMPLES);
    assert_ok(&test, snug_evaluate(test.runtime, &data.batch, &result));
    assert_near(result.accuracy, 1, 0);

    /* The prediction runs in chunks, and must agree with the loss. */
    double logits[SAMPLES][3], loss = 0;
    snug_array output = {0};
    data.batch.count = 1;
    assert_ok(&test, snug_predict(test.runtime, &data.batch, &output, 1));
    assert_true(output.type.rank == 2 && output.type.shape[0] == SAMPLES && output.type.shape[1] == 3);
    output.type.dtype = SNUG_F64;
    output.data = logits;
    assert_ok(&test, snug_predict(test.runtime, &data.batch, &output, 1));
    for (int i = 0; i < SAMPLES; i++)
        loss += (log(exp(logits[i][0]) + exp(logits[i][1]) + exp(logits[i][2])) - logits[i][i % 3]) / SAMPLES;
    assert_near(result.loss, loss, 1e-6);
    output.name = "logit";
    assert_fails(&test, snug_predict(test.runtime, &data.batch, &output, 1), SNUG_BAD_INPUT, "did you mean \"logits\"");
    harness_close(&test);
}

static void a_bad_batch_is_named_changes_nothing_and_the_next_step_works(void **state)
{
    (void)state;
    harness test, clean;
    own_data data;
    harness_open(&test, "{" MLP "}");
    harness_open(&clean, "{" MLP "}");
    make_data(&data, 8);
    assert_ok(&test, snug_step(test.runtime, &data.batch, NULL));
    data.labels[5] = 3;
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_BAD_INPUT,
                 "sample 5 of the batch: \"labels\" holds 3, but the model takes 0 to 2");
    make_data(&data, 8);
    data.x[6][1] = NAN;
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_NOT_FINITE,
                 "sample 6 of the batch: the input \"x\" holds nan");
    data.arrays[1] = (snug_array){"labels", {SNUG_F32, 1, {8}}, (float[8]){0, 1, 1.5F}};
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_BAD_INPUT,
                 "sample 2 of the batch: \"labels\" holds 1.5");
    data.arrays[1].type.shape[0] = 7;
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_BAD_INPUT, "has 7 samples");
    data.batch.count = 1;
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_BAD_INPUT, "target \"labels\" is missing");
    make_data(&data, 8);
    data.arrays[0].type.shape[1] = 5;
    assert_fails(&test, snug_step(test.runtime, &data.batch, NULL), SNUG_BAD_INPUT, "the model needs float32[any, 6]");
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "data.train: is missing");
    assert_fails(&test, snug_step(test.runtime, &data.batch, &(snug_result){0}), SNUG_BAD_INPUT, "lacks its size");

    make_data(&data, 8);
    assert_ok(&test, snug_step(test.runtime, &data.batch, NULL));
    for (int i = 0; i < 2; i++)
        assert_ok(&clean, snug_step(clean.runtime, &data.batch, NULL));
    assert_same_bits(read_weights(&test), read_weights(&clean));
    harness_close(&test);
    harness_close(&clean);
}

static void weights_are_read_and_written_by_name_and_gradients_match_the_update(void **state)
{
    (void)state;
    harness test;
    own_data data;
    float bias[3] = {1, 2, 3}, gradient[3], after[3];
    make_data(&data, 9);
    harness_open(&test, "{" MLP ", 'optimizer': {'use': 'sgd', 'lr': 1}}");
    assert_ok(&test, snug_write_weight(test.runtime, &(snug_array){"fc.bias", {SNUG_F32, 1, {3}}, bias}));
    assert_ok(&test, snug_gradients(test.runtime, &data.batch, &(snug_array){"fc.bias", {SNUG_F32, 1, {3}}, gradient},
                                    1, NULL));
    assert_ok(&test, snug_set_learning_rate(test.runtime, 0.5));
    assert_ok(&test, snug_step(test.runtime, &data.batch, NULL));
    assert_ok(&test, snug_read_weight(test.runtime, &(snug_array){"fc.bias", {SNUG_F32, 1, {3}}, after}));
    for (int i = 0; i < 3; i++)
        assert_near(after[i], bias[i] - 0.5 * gradient[i], 1e-6);
    assert_true(fabsf(gradient[2]) > 0.1);
    assert_fails(&test, snug_read_weight(test.runtime, &(snug_array){"fc.bais", {SNUG_F32, 1, {3}}, after}),
                 SNUG_BAD_INPUT, "did you mean \"fc.bias\"");
    assert_fails(&test, snug_write_weight(test.runtime, &(snug_array){"fc.bias", {SNUG_F32, 1, {2}}, after}),
                 SNUG_BAD_INPUT, "is float32[3]");
    assert_fails(&test, snug_set(test.runtime, "train.seed", "1"), SNUG_BAD_INPUT, "only through snug_swap");
    harness_close(&test);
}

static void *cancel_soon(void *runtime)
{
    usleep(3000);
    snug_cancel(runtime);
    return NULL;
}

static void after_a_cancelled_step_the_state_is_that_of_the_last_whole_step(void **state)
{
    (void)state;
    harness test, clean;
    const char *manifest = json_text("{" GPT ", 'data': {'train': %s}, 'train': {'batch': 4}}", gpt_data(10));
    harness_open(&test, "%s", manifest);
    harness_open(&clean, "%s", manifest);
    snug_cancel(test.runtime);
    assert_fails(&test, snug_plan(test.runtime), SNUG_CANCELLED, "cancelled");
    int steps = 0;
    for (int round = 0; round < 10; round++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, cancel_soon, test.runtime), 0);
        snug_status status;
        while ((status = snug_step(test.runtime, NULL, NULL)) == SNUG_OK)
            steps++;
        assert_int_equal(status, SNUG_CANCELLED);
        pthread_join(thread, NULL);
        take_steps(&test, 1);
        steps++;
    }
    take_steps(&clean, steps);
    assert_same_bits(read_weights(&test), read_weights(&clean));
    harness_close(&test);
    harness_close(&clean);
}

static void *train_alone(void *test)
{
    return snug_train(((harness *)test)->runtime) ? NULL : test;
}

static void two_runtimes_on_two_threads_each_get_the_bits_they_get_alone(void **state)
{
    (void)state;
    harness tests[3];
    pthread_t threads[2];
    for (int i = 0; i < 3; i++)
        harness_open(&tests[i],
                     "{" GPT ", " SYNTHETIC ", 'train': {'batch': 4, 'steps': 5}, 'device': {'threads': 2}}");
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train_alone, &tests[i]), 0);
    for (int i = 0; i < 2; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    /* The caller's rounding mode neither changes a result nor is lost. */
    fesetround(FE_UPWARD);
    assert_ok(&tests[2], snug_train(tests[2].runtime));
    const int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_UPWARD);
    for (int i = 0; i < 2; i++)
        assert_same_bits(read_weights(&tests[i]), read_weights(&tests[2]));
    for (int i = 0; i < 3; i++)
        harness_close(&tests[i]);
}

static void call_back_in(void *user, const char *event, snug_attrs fields)
{
    (void)event, (void)fields;
    assert_int_equal(snug_step(*(snug_runtime **)user, NULL, NULL), SNUG_BAD_INPUT);
}

static void a_call_from_a_callback_is_refused(void **state)
{
    (void)state;
    snug_runtime *runtime;
    snug_result result = {.size = sizeof result};
    assert_int_equal(snug_create(&(snug_config){sizeof(snug_config), &runtime, .on_event = call_back_in}, &runtime),
                     SNUG_OK);
    assert_int_equal(snug_parse_manifest(runtime, json_text("{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}}"), NULL),
                     SNUG_OK);
    assert_int_equal(snug_step(runtime, NULL, &result), SNUG_OK);
    assert_int_equal(result.step, 1);
    snug_destroy(runtime);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_learns_from_its_own_batches_of_any_size),
        cmocka_unit_test(a_bad_batch_is_named_changes_nothing_and_the_next_step_works),
        cmocka_unit_test(weights_are_read_and_written_by_name_and_gradients_match_the_update),
        cmocka_unit_test(after_a_cancelled_step_the_state_is_that_of_the_last_whole_step),
        cmocka_unit_test(two_runtimes_on_two_threads_each_get_the_bits_they_get_alone),
        cmocka_unit_test(a_call_from_a_callback_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
