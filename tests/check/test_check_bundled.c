/* Every bundled plugin and every sample passes `snug check`, and skips only what this machine cannot run. */
#include "command/process.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define FIXTURE(path) SNUG_SOURCE_DIR "/tests/" path

static const struct {
    const char *file, *settings;
} needs[] = {
    {"adapter_lora.so", "--set use_dora=true"},
    {"checkpoint_manual.so", "--set keep=['*1*']"},
    {"data_arrays.so", "--set path=" FIXTURE("onnx/fixtures/lenet/train.npz")},
    {"data_cifar.so", "--set path=batch.bin"},
    {"data_csv.so", "--set path=table.csv --set columns={'x':['a','b'],'labels':['kind']}"},
    {"data_images.so", "--set path=pictures --set size=8"},
    {"data_text.so", "--set path=prose.txt --set max_length=4 --set tokenizer=" FIXTURE("data/fixtures/bpe")},
    {"data_tokens.so", "--set path=tokens.bin --set max_length=4"},
    {"model_huggingface.so", "--set path=" FIXTURE("language/fixtures/llama/model") " --set num_labels=2 --set seq=4"},
    {"model_onnx.so", "--set path=" FIXTURE("onnx/fixtures/lenet/script-1.onnx")},
    {"model_zoo.so", "--set name=bert --set layers=1 --set width=8 --set heads=2 --set seq=4 --set vocabulary=11"},
    {"schedule_step.so", "--set step_size=2"},
};

static void write_text(const char *name, const char *text)
{
    scratch_write(name, text, strlen(text));
}

static int write_data(void **state)
{
    (void)state;
    setenv("OMPI_MCA_orte_tmpdir_base", scratch_path("mpi"), 1); /* apart from the launchers of other tests */
    /* One grey pixel. */
    static const char png[] =
        "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3A\x7E\x9B\x55"
        "\0\0\0\nIDAT\x78\x9C\x63\x68\0\0\0\x82\0\x81\x77\xCD\x72\xB6\0\0\0\0IEND\xAE\x42\x60\x82";
    mkdir(scratch_path("pictures"), 0777);
    for (int label = 0; label < 2; label++) {
        mkdir(scratch_path("pictures/%d", label), 0777);
        scratch_write(json_text("pictures/%d/grey.png", label), png, sizeof png - 1);
    }
    uint8_t bytes[2 * 3073];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 7);
    scratch_write("batch.bin", bytes, sizeof bytes);
    scratch_write("tokens.bin", bytes, 64);
    write_text("table.csv", "a,b,kind\n1,2,0\n3,4,1\n5,6,0\n");
    write_text("prose.txt", "the quick brown fox jumps over the lazy dog, and the dog does not mind");
    return 0;
}

static void expect_passes(const char *pattern, size_t least)
{
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    assert_true(files.gl_pathc >= least);
    int faults = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *name = strrchr(files.gl_pathv[i], '/') + 1, *settings = "";
        for (size_t k = 0; k < sizeof needs / sizeof *needs; k++)
            settings = strcmp(name, needs[k].file) == 0 ? needs[k].settings : settings;
        const outcome run = run_snug("check %s %s", files.gl_pathv[i], settings);
        const bool needs_more = strstr(name, "device_auto") || strstr(name, "kernel_host") || strstr(name, "cuda") ||
                                strstr(name, "nccl") || strstr(name, "mpi");
        /* A loss that mixes samples has no split to check. */
        const char *tally = strcmp(name, "loss_contrastive.so") == 0 ? " 0 failed, 1 skipped" : " 0 failed, 0 skipped";
        if (run.exit_status != 0 || !(needs_more || strstr(run.out, tally))) {
            print_error("%s gives the status %d:\n%s%s\n", name, run.exit_status, run.out, run.errors);
            faults++;
        }
    }
    globfree(&files);
    assert_int_equal(faults, 0);
}

static void every_bundled_plugin_passes(void **state)
{
    (void)state;
    expect_passes(SNUG_PLUGIN_DIR "/*.so", 25);
}

static void every_sample_plugin_passes(void **state)
{
    (void)state;
    expect_passes(SNUG_BUILD_DIR "/samples/*.so", 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_bundled_plugin_passes),
                                       cmocka_unit_test(every_sample_plugin_passes)};
    return cmocka_run_group_tests_name("check_bundled", tests, write_data, NULL);
}
