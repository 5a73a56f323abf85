/* Data that is read once, in order, and may fall silent. */
#include "runs.h"

#include <snug/data.h>
#include <unistd.h>

static struct source {
    snug_runtime *runtime;
    int batches, bad_batch, silent_after;
} source;

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)host, (void)context;
    out_info->samples = SNUG_STREAM;
    return SNUG_OK;
}

static snug_status bind(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_OK;
}

static snug_status read_batch(snug_host *host, const snug_read *read, int64_t *out_count)
{
    if (source.batches == source.silent_after) {
        snug_stop(source.runtime);
        return host->poll_cancel(host) ? SNUG_CANCELLED : host->fail(host, SNUG_FAILED, "it would wait for ever");
    }
    for (int32_t i = 0; i < 2; i++)
        memset(read->arrays[i].data, 0, (size_t)snug_type_bytes(&read->arrays[i].type));
    *(int64_t *)read->arrays[1].data = ++source.batches == source.bad_batch ? 9 : 0;
    *out_count = read->count;
    return SNUG_OK;
}

static void open_stream(harness *test, const char *folder, int bad_batch, int silent_after)
{
    static const snug_data table = {sizeof table, describe, bind, .read = read_batch};
    static const snug_entry entry = {sizeof entry, "data", "stream", .table = &table};
    static const snug_entry *const entries[] = {&entry, NULL};
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    harness_open(test,
                 "{" MLP ", 'data': {'train': 'stream', 'eval': 'synthetic'}, 'output': {'dir': '%s'}, "
                 "'train': {'batch': 2, 'steps': 5, 'eval_every': 2}}",
                 folder);
    assert_ok(test, snug_add_plugin(test->runtime, &plugin));
    source = (struct source){test->runtime, 0, bad_batch, silent_after};
}

static void only_the_batches_that_are_used_are_read(void **state)
{
    (void)state;
    harness test;
    open_stream(&test, "used", 3, -1);
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "holds 9");
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_count(&test, "step"), 5);
    harness_close(&test);
    assert_int_equal(source.batches, 6);
}

static void a_stop_saves_while_the_stream_is_silent(void **state)
{
    (void)state;
    harness test;
    open_stream(&test, "silent", 0, 3);
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_number(&test, "snapshot", -1, "step"), 3);
    source.silent_after = -1;
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(harness_count(&test, "step"), 5);
    harness_close(&test);
}

static void a_stop_before_the_first_step_saves_no_weights(void **state)
{
    (void)state;
    harness test;
    open_stream(&test, "unused", 0, 0);
    assert_ok(&test, snug_train(test.runtime));
    assert_int_equal(access(scratch_path("unused/weights.safetensors"), F_OK), -1);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_batches_that_are_used_are_read),
        cmocka_unit_test(a_stop_saves_while_the_stream_is_silent),
        cmocka_unit_test(a_stop_before_the_first_step_saves_no_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
