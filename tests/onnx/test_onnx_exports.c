/* Real exports train to PyTorch's losses. fixtures/README.md says how they were made. */
#include "support/harness.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

static void open_fixture(harness *test, const char *folder, const char *model)
{
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    assert_ok(test, snug_read_manifest(test->runtime, json_text("%s/manifest.json", folder)));
    assert_ok(test, snug_set(test->runtime, "model.use", "onnx"));
    assert_ok(test, snug_set(test->runtime, "model.path", model));
}

static void assert_export_evaluates_alike(harness *trained, const char *folder, double loss)
{
    const snug_export_request request = {sizeof request, "onnx", .path = scratch_path("trained.onnx")};
    assert_ok(trained, snug_export(trained->runtime, &request));
    assert_fails(trained, snug_export(trained->runtime, &request), SNUG_BAD_INPUT, "exists already");
    harness test;
    snug_result result = {.size = sizeof result};
    open_fixture(&test, folder, request.path);
    assert_ok(&test, snug_evaluate(test.runtime, NULL, &result));
    assert_near(result.loss, loss, 1e-6);
    harness_close(&test);
    unlink(request.path);
}

static void exports_train_to_pytorchs_losses(void **state)
{
    (void)state;
    glob_t found;
    assert_int_equal(glob(SNUG_SOURCE_DIR "/tests/onnx/fixtures/*/*.onnx", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *model = found.gl_pathv[i];
        const char *folder = json_text("%.*s", (int)(strrchr(model, '/') - model), model);
        print_message("%s\n", strrchr(folder, '/') + 1 - folder + model);
        harness test;
        harness_open_export(&test, model);
        assert_ok(&test, snug_train(test.runtime));

        char *losses = read_whole_file(json_text("%s/losses.txt", folder), NULL), *next = losses;
        const int steps = harness_count(&test, "step"), evaluations = harness_count(&test, "eval");
        assert_true(steps >= 4);
        for (int step = 0; step < steps + (evaluations > 0); step++) {
            const double expected = strtod(next, &next);
            assert_near(step < steps ? harness_number(&test, "step", step, "loss")
                                     : harness_number(&test, "eval", evaluations - 1, "loss"),
                        expected, 2e-5 * expected);
        }
        if (evaluations)
            assert_export_evaluates_alike(&test, folder, harness_number(&test, "eval", evaluations - 1, "loss"));
        free(losses);
        harness_close(&test);
    }
    globfree(&found);
}

static void a_run_goes_on_only_with_its_own_graph(void **state)
{
    (void)state;
#define LENET SNUG_SOURCE_DIR "/tests/onnx/fixtures/lenet/"
    size_t bytes;
    char *file = read_whole_file(LENET "script-1.onnx", &bytes);
    scratch_write("moved.onnx", file, bytes);
    for (char *at = file; (at = memmem(at, bytes - (size_t)(at - file), "Tanh", 4));)
        memcpy(at, (char[]){'R', 'e', 'l', 'u'}, 4);
    scratch_write("other.onnx", file, bytes);
    free(file);
    const char *const paths[] = {LENET "script-1.onnx", "moved.onnx", "other.onnx"};
    for (int i = 0; i < 3; i++) {
        harness test;
        harness_open(&test,
                     "{'model': {'use': 'onnx', 'path': '%s'}, 'data': {'train': {'use': 'arrays', 'path': '" LENET
                     "train.npz'}}, "
                     "'train': {'batch': 2, 'steps': %d}, 'output': {'dir': 'own'}}",
                     paths[i], i + 1);
        assert_fails(&test, snug_resume(test.runtime), i < 2 ? SNUG_OK : SNUG_BAD_INPUT,
                     i < 2 ? "" : "its model has another graph");
        assert_ok(&test, i < 2 ? snug_train(test.runtime)
                               : snug_load_weights(test.runtime, scratch_path("own/weights.safetensors")));
        harness_close(&test);
    }
}

static void a_file_that_is_not_pytorchs_model_is_refused_by_a_weights_name(void **state)
{
    (void)state;
    static const char folder[] = SNUG_SOURCE_DIR "/tests/onnx/fixtures/frozen";
    size_t bytes;
    char *file = read_whole_file(json_text("%s/snug.onnx", folder), &bytes);
    /* With no record of its detach calls, the no_grad block has a gradient. The loss is as it was. */
    for (size_t i = 0; i + 11 < bytes; i++)
        if (memcmp(file + i, "aten.detach", 11) == 0)
            file[i + 5] = 'r';
    const char *path = scratch_write("edited.onnx", file, bytes);
    free(file);
    for (int skips = 0; skips < 2; skips++) {
        harness test;
        open_fixture(&test, folder, path);
        assert_ok(&test, snug_set(test.runtime, "model.self_test", skips ? "skip" : "first"));
        assert_ok(&test, snug_plan(test.runtime));
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), skips ? SNUG_OK : SNUG_BAD_INPUT,
                     skips ? "" : "the gradient of first.weight has a norm of");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exports_train_to_pytorchs_losses), cmocka_unit_test(a_run_goes_on_only_with_its_own_graph),
        cmocka_unit_test(a_file_that_is_not_pytorchs_model_is_refused_by_a_weights_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
