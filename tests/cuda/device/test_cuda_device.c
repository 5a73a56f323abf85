/* The `cuda` device on emulated machines: what it asks of the driver, and what it says when that fails. */
#include "core/runs.h"

#include "emulation/emulation.h"
#include "stranger.h"

#include <stdlib.h>

#define RUN SYNTHETIC ", 'train': {'batch': 6, 'steps': 4}"
#define ON_GPU RUN ", 'device': 'cuda'"

static int set_up(void **state)
{
    (void)state;
    stranger = (stranger_habits){0};
    emulation_configure("");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    return emulation_take_misuses() || emulation_live_objects();
}

static weights train(const char *keys, const snug_plugin *plugin)
{
    harness test;
    harness_open(&test, "{%s}", keys);
    assert_ok(&test, plugin ? snug_add_plugin(test.runtime, plugin) : SNUG_OK);
    assert_ok(&test, snug_train(test.runtime));
    const weights trained = read_weights(&test);
    harness_close(&test);
    return trained;
}

static void refuses(const char *machine, const char *keys, snug_status status, const char *words)
{
    harness test;
    emulation_configure(machine);
    harness_open(&test, "{" MLP ", %s}", keys);
    assert_fails(&test, snug_train(test.runtime), status, words);
    harness_close(&test);
}

static void a_machine_that_cannot_train_says_why(void **state)
{
    (void)state;
    refuses("driver=0", ON_GPU, SNUG_BAD_INPUT, "no NVIDIA driver");
    refuses("driver=11040", ON_GPU, SNUG_BAD_INPUT, "the NVIDIA driver is for CUDA 11.4");
    refuses("gpus=0", ON_GPU, SNUG_BAD_INPUT, "finds no GPU");
    refuses("capability=61", ON_GPU, SNUG_BAD_INPUT, "compute capability 6.1) is too old");
    refuses("capability=75", ON_GPU ", 'precision': 'bf16'", SNUG_BAD_INPUT, "7.5) is too old to compute in bfloat16");
    refuses("memory=1052000", ON_GPU, SNUG_OUT_OF_MEMORY, "too little free memory");
    refuses("gpus=2", RUN ", 'device': {'use': 'cuda', 'ids': [2]}", SNUG_BAD_INPUT, "only GPUs 0 to 1");
    refuses("", RUN ", 'device': {'use': 'cuda', 'ids': []}", SNUG_BAD_INPUT, "has no GPU");
    refuses("", RUN ", 'device': {'use': 'auto', 'idz': [0]}", SNUG_BAD_INPUT, "ids");
    refuses("driver=0", RUN ", 'device': {'use': 'auto', 'idz': [0]}", SNUG_BAD_INPUT, "ids");
}

static void a_swap_to_bfloat16_on_an_old_gpu_changes_nothing(void **state)
{
    (void)state;
    harness test;
    emulation_configure("capability=75 pools=0");
    harness_open(&test, "{" MLP ", " ON_GPU ", 'precision': 'fp16'}");
    take_steps(&test, 2);
    assert_fails(&test, snug_swap(test.runtime, json_text("{'precision': 'bf16'}")), SNUG_BAD_INPUT, "too old");
    take_steps(&test, 2);
    const weights trained = read_weights(&test);
    harness_close(&test);
    assert_same_bits(trained, train(MLP ", " ON_GPU ", 'precision': 'fp16'", NULL));
}

static void auto_takes_a_gpu_when_there_is_one(void **state)
{
    (void)state;
    static const char *const machines[][2] = {
        {"", "device=cuda"}, {"driver=0", "device=cpu"}, {"gpus=0", "device=cpu"}, {"capability=61", "device=cpu"}};
    for (size_t i = 0; i < sizeof machines / sizeof *machines; i++) {
        harness test;
        emulation_configure(machines[i][0]);
        harness_open(&test, "{" MLP ", " RUN ", 'device': {'use': 'auto', 'threads': 1, 'ids': [0], 'tf32': false, "
                            "'cudnn': true, 'graphs': true, 'offload': false}}");
        take_steps(&test, 1);
        assert_contains(test.events, machines[i][1]);
        assert_int_equal(strstr(test.events, "takes \"cpu\"") != NULL, i > 0);
        harness_close(&test);
    }
}

static void only_the_chosen_gpu_is_touched_and_the_callers_stays_current(void **state)
{
    (void)state;
    harness test;
    int current = -1;
    emulation_configure("gpus=3");
    harness_open(&test, "{" MLP ", " RUN ", 'device': {'use': 'cuda', 'ids': [2]}}");
    take_steps(&test, 2);
    assert_int_equal(cudaGetDevice(&current), cudaSuccess);
    assert_int_equal(current, 0);
    assert_int_equal(cudaSetDevice(1), cudaSuccess);
    take_steps(&test, 2);
    harness_close(&test);
    assert_int_equal(cudaGetDevice(&current), cudaSuccess);
    assert_int_equal(current, 1);
    assert_int_equal(emulation_count("context 0"), 0);
    assert_true(emulation_peak_bytes(0) == 0 && emulation_peak_bytes(1) == 0 && emulation_peak_bytes(2) > 0);
}

static void ranks_take_a_gpu_each_or_else_all_take_the_cpu(void **state)
{
    (void)state;
    if (!SNUG_HAS_NCCL)
        skip(); /* ranks on GPUs need NCCL's headers */
    const char *keys = GPT ", 'optimizer': 'sgd', 'parallel': {'data': 2}, " RUN;
    emulation_configure("gpus=3");
    const weights on_gpus = train(json_text("%s, 'device': {'use': 'auto', 'ids': [2, 1]}", keys), NULL);
    assert_true(emulation_peak_bytes(0) == 0 && emulation_peak_bytes(1) > 0 && emulation_peak_bytes(2) > 0);
    assert_true(emulation_count("context 0") == 0 && emulation_count("cudaGraphLaunch") > 0);
    assert_int_equal(emulation_count("cudaMemPoolSetAccess"), 2);
    assert_near(largest_difference(on_gpus, train(keys, NULL)), 0, 1e-6);

    emulation_configure("gpus=1");
    assert_same_bits(train(json_text("%s, 'device': 'auto'", keys), NULL), train(keys, NULL));
    assert_int_equal(emulation_peak_bytes(0), 0);
    refuses("gpus=1", ON_GPU ", 'parallel': {'data': 2}", SNUG_BAD_INPUT, "rank 1 of this machine has no GPU");
}

static int64_t allocations(void)
{
    return emulation_count("cudaMalloc") + emulation_count("cudaMallocFromPoolAsync") +
           emulation_count("cudaHostAlloc");
}

static void a_plan_takes_nothing_and_what_the_driver_holds_is_reported(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" MLP ", " ON_GPU "}");
    assert_ok(&test, snug_plan(test.runtime));
    assert_int_equal(allocations(), 0);
    take_steps(&test, 1);
    const double overhead = harness_number(&test, "device", -1, "overhead_bytes");
    assert_near(overhead + harness_number(&test, "device", -1, "free_bytes") + (double)emulation_live_bytes(0), 0x1p32,
                0);
    emulation_hold_bytes(100 << 20);
    take_steps(&test, 1);
    assert_near(harness_number(&test, "device", -1, "overhead_bytes"), overhead + (100 << 20), 0);
    emulation_hold_bytes(-(100 << 20));
    harness_close(&test);
}

static void later_steps_replay_graphs_and_allocate_nothing(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" GPT ", 'data': {'train': %s}, 'train': {'batch': 4, 'micro_batch': 2}, 'device': 'cuda'}",
                 gpt_data(8));
    take_steps(&test, 1);
    const int64_t on_host = test.allocations, on_gpu = allocations();
    take_steps(&test, 1);
    const int64_t graphs = emulation_count("cudaGraphInstantiate"), launches = emulation_count("cudaGraphLaunch");
    take_steps(&test, 2);
    assert_true(graphs > 0 && emulation_count("cudaGraphLaunch") >= launches + 2 * graphs);
    assert_int_equal(emulation_count("cudaGraphInstantiate"), graphs);
    assert_int_equal(allocations(), on_gpu);
    assert_int_equal(test.allocations, on_host);
    const weights replayed = read_weights(&test);
    harness_close(&test);

    emulation_configure("");
    assert_same_bits(replayed, train(json_text(GPT ", 'data': {'train': %s}, 'train': {'batch': 4, 'micro_batch': 2, "
                                                   "'steps': 4}, 'device': {'use': 'cuda', 'graphs': false}",
                                               gpt_data(8)),
                                     NULL));
    assert_int_equal(emulation_count("cudaStreamBeginCapture"), 0);
}

#define DEEP                                                                                         \
    "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 8, 'width': 160, 'depth': 4}, " SYNTHETIC ", " \
    "'train': {'batch': 64, 'micro_batch': 64, 'steps': 3}"

/* A missing wait shows as other bits, in one order of the streams or the other. */
static void offloading_holds_the_least_budget_in_any_order_of_the_streams(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{" DEEP ", 'device': {'use': 'cuda', 'offload': true}, 'memory': {'budget': 1}}");
    assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "cannot be met");
    const double least = harness_number(&test, "error", -1, "minimum_bytes");
    harness_close(&test);
    for (int eager = 0; eager < 2; eager++) {
        emulation_configure(json_text("eager=%d", eager));
        harness_open(&test, "{" DEEP ", 'device': {'use': 'cuda', 'offload': true}, 'memory': {'budget': %.0f}}",
                     least);
        assert_ok(&test, snug_train(test.runtime));
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("offloaded.snug")));
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("offloaded.snug")));
        take_steps(&test, 1);
        assert_true(harness_number(&test, "plan", 0, "offloaded_bytes") > 0);
        assert_in_range(emulation_peak_bytes(0), least * 0.9, least);
        const weights offloaded = read_weights(&test);
        harness_close(&test);

        harness_open(&test, "{" DEEP ", 'device': 'cuda'}");
        take_steps(&test, 4);
        assert_same_bits(offloaded, read_weights(&test));
        harness_close(&test);
    }
}

static void a_node_with_only_a_cpu_kernel_runs_on_the_host_and_the_plan_says_so(void **state)
{
    (void)state;
    harness test;
    harness_open(&test, "{'model': 'mine', " ON_GPU "}");
    assert_ok(&test, snug_add_plugin(test.runtime, &stranger_for_the_cpu));
    assert_ok(&test, snug_describe(test.runtime, "tasks"));
    assert_int_equal(harness_number(&test, "plan", 0, "host_tasks"), 3);
    assert_contains(test.events, "3 of the step's tasks have no kernel for the device \"cuda\"");
    assert_contains(test.events, "op=mine::cube plugin=host kernel=mine");
    harness_close(&test);

    assert_near(largest_difference(train("'model': 'mine', 'optimizer': 'sgd', " ON_GPU, &stranger_for_the_cpu),
                                   train("'model': 'mine', 'optimizer': 'sgd', " RUN, &stranger_for_the_cpu)),
                0, 1e-6);
    assert_same_bits(
        train("'model': 'mine', 'precision': 'bf16', 'checkpoint': 'recursive', " ON_GPU, &stranger_for_the_cpu),
        train("'model': 'mine', 'precision': 'bf16', " ON_GPU, &stranger_for_both));
}

static void open_stranger(harness *test, const char *train_keys)
{
    harness_open(test, "{'model': 'mine', " SYNTHETIC ", 'train': {'batch': 6%s}, 'device': 'cuda'}", train_keys);
    assert_ok(test, snug_add_plugin(test->runtime, &stranger_for_both));
}

static void a_kernel_that_cannot_be_captured_is_launched_plainly(void **state)
{
    (void)state;
    harness test;
    stranger.waits = true;
    open_stranger(&test, "");
    take_steps(&test, 4);
    assert_contains(test.events, "cannot be recorded: mine::cube");
    assert_int_equal(emulation_take_misuses(), 1);
    const weights plain = read_weights(&test);
    harness_close(&test);
    stranger.waits = false;
    assert_same_bits(plain, train("'model': 'mine', " ON_GPU, &stranger_for_both));
}

static void bad_input_that_a_kernel_finds_changes_no_state(void **state)
{
    (void)state;
    harness test;
    open_stranger(&test, "");
    for (int step = 0; step < 3; step++) {
        const weights before = read_weights(&test);
        stranger.faults = true;
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "it dislikes 24 numbers");
        assert_contains(snug_error_message(test.runtime), "mine::cube");
        assert_same_bits(before, read_weights(&test));
        stranger.faults = false;
        take_steps(&test, 1);
    }
    harness_close(&test);
}

static void an_error_of_the_gpu_names_the_node(void **state)
{
    (void)state;
    static const struct {
        const char *train_keys;
        int good_steps;
        const char *words;
    } cases[] = {
        {"", 0, "mine::cube"}, {", 'profile': true", 2, "mine::cube"}, {"", 2, "run again with train.profile"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        emulation_configure("");
        open_stranger(&test, cases[i].train_keys);
        take_steps(&test, cases[i].good_steps);
        emulation_inject("cube", 2, cudaErrorIllegalAddress);
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_FAILED, "cudaErrorIllegalAddress");
        assert_contains(snug_error_message(test.runtime), cases[i].words);
        assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_FAILED, "cudaErrorIllegalAddress");
        harness_close(&test);
    }
    free(train(MLP ", " RUN, NULL).values);
}

/* Either the run says which call failed, or it did without that call and has the same bits. */
static void any_call_of_the_driver_may_fail(void **state)
{
    (void)state;
    static const char *const calls[] = {
        "cudaGetDeviceCount",   "cudaGetDeviceProperties", "cudaSetDevice",          "cudaStreamCreateWithFlags",
        "cudaMemPoolCreate",    "cudaMallocFromPoolAsync", "cudaHostAlloc",          "cudaMemsetAsync",
        "cudaMemcpyAsync",      "cudaMemGetInfo",          "cudaStreamBeginCapture", "cudaStreamEndCapture",
        "cudaGraphInstantiate", "cudaGraphLaunch"};
    const char *keys = "'model': 'mine', " ON_GPU;
    const weights expected = train(keys, &stranger_for_both);
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        int64_t nth = 1;
        for (bool reached = true; reached; nth += 1 + nth / 4) {
            harness test;
            emulation_configure("");
            emulation_inject(calls[i], nth, cudaErrorUnknown);
            harness_open(&test, "{%s}", keys);
            assert_ok(&test, snug_add_plugin(test.runtime, &stranger_for_both));
            const snug_status status = snug_train(test.runtime);
            reached = emulation_count(calls[i]) >= nth;
            assert_true(reached || nth > 1);
            emulation_configure("");
            if (status) {
                assert_contains(snug_error_message(test.runtime), "cudaErrorUnknown");
            } else {
                const weights trained = read_weights(&test);
                assert_memory_equal(trained.values, expected.values, expected.count * sizeof(float));
                free(trained.values);
            }
            harness_close(&test);
            assert_int_equal(emulation_live_objects(), 0);
        }
    }
    free(expected.values);
}

int main(void)
{
    setenv("SNUG_PLUGIN_PATH", SNUG_EMULATED_DIR, 1);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_machine_that_cannot_train_says_why),
        TEST(a_swap_to_bfloat16_on_an_old_gpu_changes_nothing),
        TEST(auto_takes_a_gpu_when_there_is_one),
        TEST(only_the_chosen_gpu_is_touched_and_the_callers_stays_current),
        TEST(ranks_take_a_gpu_each_or_else_all_take_the_cpu),
        TEST(a_plan_takes_nothing_and_what_the_driver_holds_is_reported),
        TEST(later_steps_replay_graphs_and_allocate_nothing),
        TEST(offloading_holds_the_least_budget_in_any_order_of_the_streams),
        TEST(a_node_with_only_a_cpu_kernel_runs_on_the_host_and_the_plan_says_so),
        TEST(a_kernel_that_cannot_be_captured_is_launched_plainly),
        TEST(bad_input_that_a_kernel_finds_changes_no_state),
        TEST(an_error_of_the_gpu_names_the_node),
        TEST(any_call_of_the_driver_may_fail),
    };
    return cmocka_run_group_tests_name("cuda_device", tests, NULL, NULL);
}
