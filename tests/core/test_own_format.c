/* A trainer with a format of its own: one file of bare data, whose table it keeps in memory. */
#include "runs.h"

#include <snug/trainer.h>
#include <snug/util.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TENSORS = 16 };

static struct {
    char name[64];
    snug_type type;
} saved[MOST_TENSORS];
static int32_t saved_count;
static int64_t excess; /* elements that it reads, or axes that it lists, beyond what there is */

static snug_status save(snug_host *host, const snug_saving *saving)
{
    static char data[1 << 16];
    char *next = data;
    (void)host;
    assert_in_range(saved_count = saving->tensors.count, 1, MOST_TENSORS);
    assert_string_equal(snug_attr_string(saving->metadata, "snug.step"), "2");
    for (int32_t i = 0; i < saved_count; next += snug_type_bytes(&saved[i++].type)) {
        snprintf(saved[i].name, sizeof saved[i].name, "%s", saving->tensors.arrays[i].name);
        saved[i].type = saving->tensors.arrays[i].type;
        assert_in_range(next - data + snug_type_bytes(&saved[i].type), 0, sizeof data);
        SNUG_TRY(saving->read(saving, i, 0, snug_type_elements(&saved[i].type) + excess, next));
    }
    scratch_write("bare.bin", data, (size_t)(next - data));
    return SNUG_OK;
}

static snug_status list(snug_host *host, snug_loading *loading)
{
    (void)host;
    for (int64_t i = 0, offset = 0; i < saved_count; offset += snug_type_bytes(&saved[i++].type)) {
        snug_type type = saved[i].type;
        type.rank += (int32_t)excess;
        SNUG_TRY(loading->add_tensor(loading, saved[i].name, &type, "float", offset));
    }
    return SNUG_OK;
}

static snug_status compare(snug_host *host, const char *path, const char *before, const char *own, int32_t match)
{
    (void)host, (void)path;
    assert_string_equal(before, "{}");
    assert_contains(own, "\"name\":\"mlp\"");
    assert_int_equal(match, SNUG_MATCH_WEIGHTS);
    return SNUG_OK;
}

static snug_status train(snug_host *host, snug_run *run)
{
    (void)host;
    SNUG_TRY(run->prepare(run));
    while (run->step < 2)
        SNUG_TRY(run->take_step(run, NULL));
    return run->save_weights(run, scratch_path("bare.bin"));
}

static snug_status find_weights(snug_host *host, const char *folder, bool has_adapter, const char **out_path,
                                bool *out_is_snapshot)
{
    (void)host, (void)folder, (void)has_adapter;
    *out_path = NULL;
    *out_is_snapshot = false;
    return SNUG_OK;
}

static void open_run(harness *test, bool has_format, const char *more)
{
    static const snug_trainer tables[] = {{sizeof *tables, train, train, .find_weights = find_weights},
                                          {sizeof *tables, train, train, find_weights, save, list, compare}};
    static const snug_entry entries[] = {{sizeof *entries, "trainer", "mine", .table = &tables[0]},
                                         {sizeof *entries, "trainer", "mine", .table = &tables[1]}};
    harness_open(test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'trainer': 'mine'%s}", more);
    assert_ok(test, snug_add_entry(test->runtime, &entries[has_format], NULL));
}

static void weights_come_back_in_its_format_or_else_in_the_standard_one(void **state)
{
    (void)state;
    for (int has_format = 0; has_format < 2; has_format++) {
        harness trained, loaded;
        open_run(&trained, has_format, "");
        assert_ok(&trained, snug_train(trained.runtime));
        assert_int_equal(saved_count > 0, has_format);
        open_run(&loaded, has_format, ", 'weights': 'bare.bin'");
        assert_same_bits(read_weights(&trained), read_weights(&loaded));
        harness_close(&trained);
        harness_close(&loaded);
    }
}

static void a_read_or_a_type_that_cannot_be_is_an_error(void **state)
{
    (void)state;
    harness test;
    open_run(&test, true, "");
    assert_ok(&test, snug_train(test.runtime));
    excess = SNUG_MAX_RANK;
    assert_fails(&test, snug_load_weights(test.runtime, scratch_path("bare.bin")), SNUG_FAILED, "no valid type");
    assert_fails(&test, snug_train(test.runtime), SNUG_FAILED, "trainer \"mine\": it reads elements");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(weights_come_back_in_its_format_or_else_in_the_standard_one),
                                       cmocka_unit_test(a_read_or_a_type_that_cannot_be_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
