/* Training on several GPUs, emulated or real, against one plain batch on the CPU. */
#include "core/runs.h"

#include <cuda_runtime_api.h>
#include <math.h>

#ifdef SNUG_EMULATED
#include "emulation/emulation.h"
#endif

/* Of nine samples in fours, the third batch leaves a rank with none. */
enum { SAMPLES = 9, STEPS = 4 };

typedef struct layout {
    const char *model, *parallel, *keys;
    int ranks;
    double tolerance;
} layout;

static const char *pictures(void)
{
    float pixels[SAMPLES * 3 * 8 * 8];
    int64_t labels[SAMPLES];
    uint64_t seed = 3;
    for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++)
        pixels[i] = test_random_float(&seed);
    for (int i = 0; i < SAMPLES; i++)
        labels[i] = test_random_below(&seed, 10);
    return json_text("{'use': 'arrays', 'files': {'x': '%s', 'labels': '%s'}}",
                     write_npy("pixels.npy", "<f4", json_text("%d, 3, 8, 8", SAMPLES), pixels, sizeof pixels),
                     write_npy("classes.npy", "<i8", json_text("%d,", SAMPLES), labels, sizeof labels));
}

static void open_run(harness *test, const layout *asked, const char *device, const char *parallel)
{
    const char *data = strcmp(asked->model, GPT) == 0   ? gpt_data(SAMPLES)
                       : strcmp(asked->model, MLP) == 0 ? mlp_data(SAMPLES)
                                                        : pictures();
    harness_open(test,
                 "{%s, 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 4, 'steps': 9, 'clip_norm': 1}, "
                 "'optimizer': {'use': "
                 "'sgd', 'lr': 0.05, 'momentum': 0.9}, 'device': '%s', 'parallel': {%s}%s}",
                 asked->model, data, data, device, parallel, asked->keys);
}

static void need_gpus(int ranks)
{
#ifdef SNUG_EMULATED
    emulation_configure(json_text("gpus=%d", ranks));
#endif
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus < ranks) {
        print_message("There are too few GPUs.\n");
        skip();
    }
}

static void matches_the_cpu(void **state)
{
    const layout *asked = *state;
    need_gpus(asked->ranks);
    harness cpu, gpus;
    open_run(&cpu, asked, "cpu", "");
    open_run(&gpus, asked, "cuda", asked->parallel);
    take_steps(&cpu, STEPS);
    take_steps(&gpus, STEPS);
    assert_ok(&cpu, snug_evaluate(cpu.runtime, NULL, NULL));
    assert_ok(&gpus, snug_evaluate(gpus.runtime, NULL, NULL));
    for (int i = 0; i <= STEPS; i++) {
        const char *event = i < STEPS ? "step" : "eval";
        const double loss = harness_number(&cpu, event, i % STEPS, "loss");
        assert_near(harness_number(&gpus, event, i % STEPS, "loss"), loss, asked->tolerance * fmax(loss, 1));
    }
    assert_near(largest_difference(read_weights(&cpu), read_weights(&gpus)), 0, asked->tolerance);
    harness_close(&cpu);
    harness_close(&gpus);
#ifdef SNUG_EMULATED
    assert_true(emulation_count("nccl") >= asked->ranks * (STEPS - 1));
    assert_int_equal(emulation_take_misuses(), 0);
    assert_int_equal(emulation_live_objects(), 0);
#endif
}

#ifdef SNUG_EMULATED
static void a_failure_of_nccl_on_one_rank_ends_the_step_on_all(void **state)
{
    (void)state;
    static const char *const calls[] = {"ncclAllReduce", "ncclGroupEnd", "ncclAsyncError"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        need_gpus(2);
        harness test;
        open_run(&test, &(layout){.model = MLP, .keys = ", 'comm': {'timeout_s': 5}"}, "cuda", "'data': 2");
        take_steps(&test, 1);
        emulation_inject(calls[i], 1, cudaErrorUnknown);
        assert_fails(&test, snug_train(test.runtime), SNUG_FAILED, "nccl");
        harness_close(&test);
        assert_int_equal(emulation_take_misuses(), 0);
        assert_int_equal(emulation_live_objects(), 0);
    }
}
#endif

#define LAYOUT(name, ...)                            \
    {                                                \
        name, matches_the_cpu, NULL, NULL, &(layout) \
        {                                            \
            __VA_ARGS__                              \
        }                                            \
    }

int main(int count, char **words)
{
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    const struct CMUnitTest tests[] = {
        LAYOUT("data", MLP, "'data': {'size': 2, 'bucket_bytes': 256}", "", 2, 2e-5),
        LAYOUT("data_with_uneven_shards", GPT, "'data': {'size': 3, 'shard_optimizer': true}", "", 3, 2e-5),
        LAYOUT("sharded_gradients", GPT, "'data': {'size': 3, 'shard': 'gradients'}", "", 3, 2e-5),
        LAYOUT("sharded_weights", GPT, "'data': {'size': 3, 'shard': 'weights'}", "", 3, 2e-5),
        LAYOUT("sharded_weights_in_stages", GPT, "'data': {'size': 2, 'shard': 'weights'}, 'pipeline': 2", "", 4, 2e-5),
        LAYOUT("data_with_batch_norm", RESNET, "'data': {'size': 2, 'sync_batch_norm': true}", "", 2, 1e-3),
        LAYOUT("data_in_fp16", MLP, "'data': {'size': 2, 'wire': 'fp16'}",
               ", 'precision': 'fp16', 'scaler': {'use': 'dynamic', 'init_scale': 16}", 2, 2e-3),
        LAYOUT("pipeline", GPT, "'pipeline': 2", "", 2, 2e-5),
        LAYOUT("tensor", GPT, "'tensor': 2", "", 2, 2e-5),
        LAYOUT("all_three", GPT, "'data': 2, 'pipeline': 2, 'tensor': 2", "", 8, 2e-5),
#ifdef SNUG_EMULATED
        cmocka_unit_test(a_failure_of_nccl_on_one_rank_ends_the_step_on_all),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
