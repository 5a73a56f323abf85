/* Structs both shorter and longer than today's load. Each lies alone on the heap, so ASan sees a read past its end. */
#include "core/runs.h"

#include "v1/all.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { LONGER = 40, MOST_BLOCKS = 256 };

static void *blocks[MOST_BLOCKS];
static int block_count;

/* `rows` structs, each with another size; what is new in them is not zero. A last row of zeros follows if asked. */
static void *resized(const void *from, size_t rows, bool terminated, uint32_t bytes)
{
    uint32_t own;
    memcpy(&own, from, sizeof own);
    assert_true(block_count < MOST_BLOCKS);
    char *copy = blocks[block_count++] = calloc(rows + terminated, bytes);
    for (size_t i = 0; i < rows; i++) {
        memset(copy + i * bytes, 0xA5, bytes);
        memcpy(copy + i * bytes, (const char *)from + i * own, own < bytes ? own : bytes);
        memcpy(copy + i * bytes, &bytes, sizeof bytes);
    }
    return copy;
}

static const snug_option *resized_options(const snug_option *options, uint32_t bytes)
{
    size_t rows = 0;
    while (options && options[rows].size)
        rows++;
    return rows ? resized(options, rows, true, bytes) : NULL;
}

/* With `shortest`, a table ends after its last required slot, and an option after its default. */
static void add_resized(harness *test, const char *file, uint32_t shortest)
{
    void *library = dlopen(json_text(SNUG_PLUGIN_DIR "/%s.so", file), RTLD_NOW | RTLD_NODELETE);
    assert_non_null(library);
    const snug_plugin *(*main_of)(void);
    *(void **)&main_of = dlsym(library, "snug_plugin_main");
    const snug_entry *real = main_of()->entries[0];
    const bool plain = !real->create && !real->destroy;
    const uint32_t entry_bytes = !shortest ? sizeof *real + LONGER
                                 : plain   ? offsetof(snug_entry, create)
                                           : sizeof *real;
    snug_entry *entry = resized(real, 1, false, entry_bytes);
    entry->table = resized(real->table, 1, false, shortest ? shortest : *(const uint32_t *)real->table + LONGER);
    entry->options =
        resized_options(real->options, shortest ? offsetof(snug_option, help) : sizeof(snug_option) + LONGER);
    const snug_entry **entries = (const snug_entry **)(blocks[block_count++] = calloc(2, sizeof(void *)));
    entries[0] = entry;
    snug_plugin *plugin = resized(main_of(), 1, false, sizeof *plugin + (shortest ? 0 : LONGER));
    plugin->entries = entries;
    assert_ok(test, snug_add_plugin(test->runtime, plugin));
    dlclose(library);
}

typedef enum sizes { AS_TODAY, SHORTER_THAN_TODAY, LONGER_THAN_TODAY } sizes;

static weights train_with(sizes wanted)
{
    static const struct {
        const char *file;
        uint32_t shortest;
    } plugins[] = {
        {"device_cpu", offsetof(snug_device, native_queue)},
        {"data_synthetic", offsetof(snug_data, locate)},
        {"model_zoo", sizeof(snug_model)},
        {"loss_cross_entropy", sizeof(snug_loss)},
        {"optimizer_sgd", offsetof(snug_optimizer, inspect)},
        {"precision_fp32", offsetof(snug_precision, scaler)},
        {"scaler_none", offsetof(snug_scaler, scale)},
        {"checkpoint_sqrt", sizeof(snug_checkpoint)},
        {"comm_local", sizeof(snug_comm)},
        {"parallel_pipeline", offsetof(snug_parallel, route_gradients)},
        {"kernel_reference", offsetof(snug_kernels, fuse)},
        {"rewrite_simplify", sizeof(snug_rewrite)},
    };
    harness test;
    harness_open(
        &test,
        "{" MLP ", " SYNTHETIC ", 'train': {'batch': 8}, 'optimizer': {'use': 'sgd', 'lr': 0.1}, "
        "'checkpoint': 'sqrt', 'device': {'threads': 1}, 'parallel': {'pipeline': 2}, 'kernels': ['reference']}");
    for (size_t i = 0; wanted != AS_TODAY && i < sizeof plugins / sizeof *plugins; i++)
        add_resized(&test, plugins[i].file, wanted == SHORTER_THAN_TODAY ? plugins[i].shortest : 0);
    take_steps(&test, 2);
    const weights trained = read_weights(&test);
    harness_close(&test);
    while (block_count > 0)
        free(blocks[--block_count]);
    return trained;
}

static void plugins_with_shorter_or_longer_structs_load_and_give_the_same_bits(void **state)
{
    (void)state;
    assert_same_bits(train_with(SHORTER_THAN_TODAY), train_with(AS_TODAY));
    assert_same_bits(train_with(LONGER_THAN_TODAY), train_with(AS_TODAY));
}

static void a_programs_config_and_result_may_be_shorter_or_longer(void **state)
{
    (void)state;
    for (int longer = 0; longer < 2; longer++) {
        const snug_config *config = resized(&(snug_config){.size = sizeof *config}, 1, false,
                                            longer ? sizeof *config + LONGER : offsetof(snug_config, allocate));
        snug_result *result = resized(&(snug_result){.size = sizeof *result}, 1, false,
                                      longer ? sizeof *result + LONGER : offsetof(snug_result, samples));
        snug_runtime *runtime;
        assert_int_equal(snug_create(config, &runtime), SNUG_OK);
        assert_int_equal(
            snug_parse_manifest(runtime, json_text("{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}}"), NULL), SNUG_OK);
        assert_int_equal(snug_step(runtime, NULL, result), SNUG_OK);
        assert_int_equal(result->step, 1);
        assert_true(!longer || (result->samples == 2 && ((unsigned char *)result)[sizeof *result] == 0xA5));
        snug_destroy(runtime);
        while (block_count > 0)
            free(blocks[--block_count]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plugins_with_shorter_or_longer_structs_load_and_give_the_same_bits),
        cmocka_unit_test(a_programs_config_and_result_may_be_shorter_or_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
