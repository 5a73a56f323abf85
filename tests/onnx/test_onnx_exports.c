/* Real exports train to PyTorch's losses. fixtures/README.md says how they were made. */
#include "support/harness.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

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
        assert_int_equal(harness_create(&test, 0), SNUG_OK);
        assert_ok(&test, snug_read_manifest(test.runtime, json_text("%s/manifest.json", folder)));
        assert_ok(&test, snug_set(test.runtime, "model.use", "onnx"));
        assert_ok(&test, snug_set(test.runtime, "model.path", model));
        if (strstr(model, "/script") && access(json_text("%s/roles.json", folder), F_OK) == 0) {
            char *roles = read_whole_file(json_text("%s/roles.json", folder), NULL);
            assert_ok(&test, snug_set(test.runtime, "model.roles", roles));
            free(roles);
        }
        assert_ok(&test, snug_train(test.runtime));

        char *losses = read_whole_file(json_text("%s/losses.txt", folder), NULL), *next = losses;
        assert_int_equal(harness_count(&test, "step"), 4);
        for (int step = 0; step < 4; step++) {
            const double expected = strtod(next, &next);
            assert_near(harness_number(&test, "step", step, "loss"), expected, 2e-5 * expected);
        }
        free(losses);
        harness_close(&test);
    }
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(exports_train_to_pytorchs_losses)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
