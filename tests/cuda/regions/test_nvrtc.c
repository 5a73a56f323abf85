/* The emulation builds the compiled kernels as host code, so only the real NVRTC sees their PTX and their constants. */
#include <glob.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

enum { SAMPLES = 6 };

static void expect_compiles(const char *path, const char *architecture)
{
    FILE *file = fopen(path, "r");
    char *text = NULL;
    assert_true(file && getdelim(&text, &(size_t){0}, 0, file) > 0 && fclose(file) == 0);
    nvrtcProgram program;
    const char *const options[] = {architecture, "-std=c++17", "-default-device", "-w"};
    assert_int_equal(nvrtcCreateProgram(&program, text, path, 0, NULL, NULL), NVRTC_SUCCESS);
    const nvrtcResult result = nvrtcCompileProgram(program, sizeof options / sizeof *options, options);
    size_t bytes = 0;
    nvrtcGetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    nvrtcGetProgramLog(program, log);
    /* That is how ptxas says that it made Hopper's products wait for each other. */
    if (result || strstr(log, "serialized"))
        fail_msg("%s with %s: %s", path, architecture, log);
    nvrtcDestroyProgram(&program);
    free(log);
    free(text);
}

static void expect_kind_compiles(const char *kind, const char *oldest)
{
    char pattern[4096];
    snprintf(pattern, sizeof pattern, SOURCES_DIR "/%s_kernel_*.cu", kind);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_true(found.gl_pathc >= SAMPLES);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (i < SAMPLES)
            expect_compiles(found.gl_pathv[i], i % 2 ? oldest : "-arch=sm_90a");
        unlink(found.gl_pathv[i]); /* so that none outlasts a change of the kernels */
    }
    globfree(&found);
}

static void each_kind_compiles_for_the_gpus_that_it_runs_on(void **state)
{
    (void)state;
    expect_kind_compiles("sweep", "-arch=sm_75");
    expect_kind_compiles("thin", "-arch=sm_80");
    expect_kind_compiles("product", "-arch=sm_90a");
    expect_kind_compiles("attention", "-arch=sm_90a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_kind_compiles_for_the_gpus_that_it_runs_on)};
    return cmocka_run_group_tests_name("nvrtc", tests, NULL, NULL);
}
