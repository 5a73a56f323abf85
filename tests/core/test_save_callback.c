/* Weights and snapshots that go to the program's function instead of a file. */
#include "runs.h"

#include <stdlib.h>
#include <string.h>

#define RUN "{" GPT ", " SYNTHETIC ", 'train': {'batch': 4}, 'device': {'threads': 1}, 'parallel': %s}"

static const char *const layouts[] = {"{}", "{'data': {'size': 2, 'shard_optimizer': true}}", "{'pipeline': 2}",
                                      "{'tensor': 2}"};

typedef struct received {
    char *data;
    size_t bytes;
    int calls, failing_call;
} received;

static snug_status receive(void *user, const void *data, int64_t bytes)
{
    received *self = user;
    if (++self->calls == self->failing_call)
        return SNUG_OUT_OF_MEMORY;
    self->data = realloc(self->data, self->bytes + (size_t)bytes);
    assert_non_null(self->data);
    memcpy(self->data + self->bytes, data, (size_t)bytes);
    self->bytes += (size_t)bytes;
    return SNUG_OK;
}

static void assert_is_file(const received *got, const char *path)
{
    size_t bytes;
    char *file = read_whole_file(path, &bytes);
    assert_int_equal(got->bytes, bytes);
    assert_memory_equal(got->data, file, bytes);
    free(file);
}

static void the_bytes_are_those_of_the_file_and_a_run_resumes_from_them(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        harness test, resumed;
        received file = {0}, snapshot = {0};
        harness_open(&test, RUN, layouts[i]);
        take_steps(&test, 2);
        assert_ok(&test, snug_save_weights_to(test.runtime, receive, &file));
        assert_ok(&test, snug_save_weights(test.runtime, scratch_path("weights")));
        assert_is_file(&file, scratch_path("weights"));
        assert_ok(&test, snug_save_snapshot_to(test.runtime, receive, &snapshot));
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("snapshot")));
        assert_is_file(&snapshot, scratch_path("snapshot"));

        harness_open(&resumed, RUN, layouts[i]);
        assert_ok(&resumed, snug_add_file(resumed.runtime, "kept", snapshot.data, (int64_t)snapshot.bytes));
        assert_ok(&resumed, snug_load_snapshot(resumed.runtime, "kept"));
        take_steps(&test, 1);
        take_steps(&resumed, 1);
        assert_same_bits(read_weights(&test), read_weights(&resumed));
        harness_close(&test);
        harness_close(&resumed);
        free(file.data);
        free(snapshot.data);
    }
}

static void a_receiver_that_gives_up_ends_the_save_and_not_the_run(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        harness test;
        harness_open(&test, RUN, layouts[i]);
        assert_fails(&test, snug_save_weights_to(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "NULL");
        for (int call = 1; call < 12; call += 5) {
            received got = {.failing_call = call};
            take_steps(&test, 1);
            assert_fails(&test, snug_save_snapshot_to(test.runtime, receive, &got), SNUG_OUT_OF_MEMORY, "gave up");
            assert_int_equal(got.calls, call);
            free(got.data);
        }
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bytes_are_those_of_the_file_and_a_run_resumes_from_them),
        cmocka_unit_test(a_receiver_that_gives_up_ends_the_save_and_not_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
