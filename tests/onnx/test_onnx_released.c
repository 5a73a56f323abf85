/* The first release's snapshots and weights open, though its importer built other states. released/make.py wrote them.
 */
#include "support/harness.h"

#include <stdlib.h>

#define RELEASED SNUG_SOURCE_DIR "/tests/onnx/released/"

static void open_released(harness *test, const char *name, const char *roles)
{
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    assert_ok(test, snug_read_manifest(test->runtime, RELEASED "manifest.json"));
    assert_ok(test, snug_set(test->runtime, "model.path", json_text(RELEASED "%s.onnx", name)));
    assert_ok(test, snug_set(test->runtime, "model.roles", json_text("%s", roles)));
}

static void assert_opens_with_its_losses(const char *name, const char *roles)
{
    char *text = read_whole_file(json_text(RELEASED "%s.txt", name), NULL), *rest;
    const double evaluated = strtod(text, &rest), next = strtod(rest, NULL);
    free(text);
    const char *weights = json_text(RELEASED "%s.safetensors", name);
    enum { NAMED, LOADED, RESUMED, RESUMED_AGAIN };
    for (int way = NAMED; way <= RESUMED_AGAIN; way++) {
        harness test;
        snug_result result = {.size = sizeof result};
        open_released(&test, name, roles);
        assert_ok(&test, way == NAMED     ? snug_set(test.runtime, "weights", weights)
                         : way == LOADED  ? snug_load_weights(test.runtime, weights)
                         : way == RESUMED ? snug_load_snapshot(test.runtime, json_text(RELEASED "%s.snug", name))
                                          : snug_load_snapshot(test.runtime, scratch_path("again.snug")));
        assert_ok(&test, snug_evaluate(test.runtime, NULL, &result));
        assert_near(result.loss, evaluated, 1e-5);
        if (way == RESUMED)
            assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("again.snug")));
        assert_ok(&test, snug_step(test.runtime, NULL, &result));
        assert_near(result.loss, next, 1e-5);
        harness_close(&test);
    }
}

static void tensors_that_are_now_parted_or_fixed_keep_their_values(void **state)
{
    (void)state;
    assert_opens_with_its_losses("merged", "{}");
}

static void tensors_of_another_role_and_statistics_that_were_reset_keep_their_values(void **state)
{
    (void)state;
    assert_opens_with_its_losses("roles", "{'*': 'parameter', 'gain': 'buffer'}");
    assert_opens_with_its_losses("roles", "{'mean': 'buffer', 'gain': 'parameter'}");
}

/* Where a tensor begins in a snapshot's bytes. */
static const char *data_of(const char *snapshot, const char *name)
{
    int64_t header;
    memcpy(&header, snapshot, sizeof header);
    const char *entry = strstr(snapshot + sizeof header, json_text("'%s'", name));
    assert_non_null(entry);
    return snapshot + sizeof header + header + strtol(strchr(strstr(entry, "data_offsets"), '[') + 1, NULL, 10);
}

static void a_parted_tensor_takes_the_merged_ones_optimizer_state(void **state)
{
    (void)state;
    harness test;
    open_released(&test, "merged", "{}");
    assert_ok(&test, snug_load_snapshot(test.runtime, RELEASED "merged.snug"));
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("parted.snug")));
    harness_close(&test);
    char *old = read_whole_file(RELEASED "merged.snug", NULL),
         *now = read_whole_file(scratch_path("parted.snug"), NULL);
    static const char *const kinds[] = {"", "optimizer/exp_avg/", "optimizer/exp_avg_sq/"};
    for (int i = 0; i < 3; i++)
        for (int norm = 1; norm <= 2; norm++)
            assert_memory_equal(data_of(now, json_text("%snorm%d.weight", kinds[i], norm)),
                                data_of(old, json_text("%snorm1.weight", kinds[i])), 4 * sizeof(float));
    free(old);
    free(now);
}

static void weights_that_lack_only_some_of_the_parted_tensors_are_refused(void **state)
{
    (void)state;
    harness test;
    open_released(&test, "merged", "{}");
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("whole.safetensors")));
    size_t bytes;
    char *file = read_whole_file(scratch_path("whole.safetensors"), &bytes);
    *strstr(file + sizeof(int64_t), "norm2.bias") = 'f';
    assert_fails(&test, snug_load_weights(test.runtime, scratch_write("short.safetensors", file, bytes)),
                 SNUG_BAD_INPUT, "missing, such as norm2.bias");
    free(file);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_that_are_now_parted_or_fixed_keep_their_values),
        cmocka_unit_test(tensors_of_another_role_and_statistics_that_were_reset_keep_their_values),
        cmocka_unit_test(a_parted_tensor_takes_the_merged_ones_optimizer_state),
        cmocka_unit_test(weights_that_lack_only_some_of_the_parted_tensors_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
