/* The emulation must refuse what a GPU would, or the tests that run on it show nothing. */
#include "support/harness.h"

#include "emulation/emulation.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)
#define assert_misuse(call) (assert_int_not_equal(call, cudaSuccess), assert_int_equal(emulation_take_misuses(), 1))

static cudaStream_t first, second;
static cudaEvent_t event;
static int *device, *pinned;

static int set_up(void **state)
{
    (void)state;
    emulation_configure("gpus=2");
    return cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking) ||
           cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking) ||
           cudaEventCreateWithFlags(&event, cudaEventDisableTiming) || cudaMalloc((void **)&device, 256) ||
           cudaHostAlloc((void **)&pinned, 256, cudaHostAllocDefault);
}

static int tear_down(void **state)
{
    (void)state;
    emulation_configure("gpus=2");
    return cudaStreamDestroy(first) || cudaStreamDestroy(second) || cudaEventDestroy(event) || cudaFree(device) ||
           cudaFreeHost(pinned) || emulation_live_objects() || emulation_take_misuses();
}

static cudaError_t add_one(void *arguments)
{
    ++**(int **)arguments;
    return cudaSuccess;
}

static cudaError_t enqueue_add_one(cudaStream_t stream, int *number)
{
    return emulation_enqueue(stream, "add_one", add_one, &number, sizeof number);
}

static int read_on(cudaStream_t stream)
{
    assert_cuda(cudaMemcpyAsync(pinned, device, sizeof(int), cudaMemcpyDefault, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    return *pinned;
}

static bool faults(void (*action)(void))
{
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        close(STDERR_FILENO);
        action();
        _exit(0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status != 0;
}

static void read_from_the_host(void)
{
    (void)*(volatile int *)device;
}

static void write_within(void)
{
    enqueue_add_one(first, device + 63);
    cudaStreamSynchronize(first);
}

static void write_past_the_end(void)
{
    enqueue_add_one(first, device + 64);
    cudaStreamSynchronize(first);
}

static void write_from_another_gpu(void)
{
    cudaSetDevice(1);
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    write_within();
}

static void only_a_gpus_own_work_reaches_its_memory(void **state)
{
    (void)state;
    assert_int_equal(read_on(first), -1); /* fresh memory is not zero */
    assert_false(faults(write_within));
    assert_true(faults(read_from_the_host));
    assert_true(faults(write_past_the_end));
    assert_true(faults(write_from_another_gpu));
    assert_misuse(cudaMemsetAsync(device, 0, 257, first));
    assert_misuse(cudaMemcpyAsync(device + 1, pinned, 256, cudaMemcpyDefault, first));
    assert_misuse(cudaMemcpyAsync(device, pinned, 4, cudaMemcpyDeviceToHost, first));
    assert_misuse(cudaMemcpyAsync(device, device + 1, 8, cudaMemcpyDefault, first));
    assert_misuse(cudaMemsetAsync(device, 0, 4, NULL));
    assert_misuse(!emulation_check_memory("test", device + 1, 4, 16));
    assert_cuda(cudaSetDevice(1));
    assert_misuse(enqueue_add_one(first, device));
}

static void a_missing_wait_reads_stale_data(void **state)
{
    (void)state;
    assert_cuda(cudaMemsetAsync(device, 0, 4, first));
    assert_int_equal(read_on(second), -1);
    assert_cuda(cudaEventRecord(event, first));
    assert_cuda(enqueue_add_one(first, device));
    assert_cuda(cudaStreamWaitEvent(second, event, 0));
    assert_int_equal(read_on(second), 0);
    emulation_configure("eager=1");
    assert_int_equal(read_on(second), 1);
}

static void pinned_memory_is_read_when_the_copy_runs(void **state)
{
    (void)state;
    pinned[1] = 5;
    assert_cuda(cudaMemcpyAsync(device, pinned + 1, 4, cudaMemcpyHostToDevice, first));
    pinned[1] = 6;
    assert_int_equal(read_on(first), 6);
}

static void a_graph_runs_only_when_launched_and_each_time(void **state)
{
    (void)state;
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    assert_cuda(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));
    assert_cuda(cudaEventRecord(event, first));
    assert_cuda(cudaStreamWaitEvent(second, event, 0));
    assert_cuda(enqueue_add_one(second, device));
    assert_cuda(cudaEventRecord(event, second));
    assert_cuda(cudaStreamWaitEvent(first, event, 0));
    assert_cuda(enqueue_add_one(first, device));
    assert_cuda(cudaStreamEndCapture(first, &graph));
    assert_cuda(cudaGraphInstantiate(&instance, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    assert_int_equal(read_on(first), -1);
    assert_cuda(cudaGraphLaunch(instance, first));
    assert_cuda(cudaGraphLaunch(instance, first));
    assert_cuda(cudaGraphExecDestroy(instance));
    assert_int_equal(read_on(first), 3);
}

static void a_capture_refuses_what_cannot_be_replayed(void **state)
{
    (void)state;
    cudaGraph_t graph;
    void *memory;
    assert_cuda(cudaEventRecord(event, second));
    for (int flaw = 0; flaw < 4; flaw++) {
        assert_cuda(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));
        assert_misuse(cudaMemcpyAsync(device, &flaw, 4, cudaMemcpyDefault, first));
        assert_misuse(flaw == 0   ? cudaMalloc(&memory, 4)
                      : flaw == 1 ? cudaStreamSynchronize(first)
                      : flaw == 2 ? cudaFree(device)
                                  : cudaStreamWaitEvent(first, event, 0));
        assert_int_equal(cudaStreamEndCapture(first, &graph), cudaErrorStreamCaptureInvalidated);
    }
    assert_cuda(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));
    assert_cuda(cudaEventRecord(event, first));
    assert_cuda(cudaStreamWaitEvent(second, event, 0));
    assert_cuda(enqueue_add_one(second, device));
    assert_int_equal(cudaStreamEndCapture(first, &graph), cudaErrorStreamCaptureUnjoined);
    assert_int_equal(emulation_take_misuses(), 1);
    assert_misuse(cudaStreamWaitEvent(first, event, 0));
}

static cudaError_t await_flag(void *arguments)
{
    return **(int **)arguments ? cudaSuccess : cudaErrorNotReady;
}

static void work_that_is_not_ready_lets_other_streams_run(void **state)
{
    (void)state;
    int raised = 0, *flag = &raised;
    assert_cuda(emulation_enqueue(first, "await_flag", await_flag, &flag, sizeof flag));
    assert_int_equal(cudaStreamQuery(first), cudaErrorNotReady);
    assert_cuda(enqueue_add_one(second, flag));
    assert_cuda(enqueue_add_one(second, flag));
    assert_cuda(cudaStreamSynchronize(first));
    assert_int_equal(raised, 1);
    assert_cuda(cudaDeviceSynchronize());
    assert_int_equal(raised, 2);
}

static void a_failure_of_work_comes_late_and_sticks(void **state)
{
    (void)state;
    emulation_inject("add_one", 2, cudaErrorIllegalAddress);
    for (int i = 0; i < 3; i++)
        assert_cuda(enqueue_add_one(first, device));
    assert_int_equal(cudaStreamSynchronize(first), cudaErrorIllegalAddress);
    assert_int_equal(emulation_count("add_one"), 2);
    assert_int_equal(cudaGetLastError(), cudaErrorIllegalAddress);
    assert_int_equal(cudaMemsetAsync(device, 0, 4, second), cudaErrorIllegalAddress);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(only_a_gpus_own_work_reaches_its_memory),   TEST(a_missing_wait_reads_stale_data),
        TEST(pinned_memory_is_read_when_the_copy_runs),  TEST(a_graph_runs_only_when_launched_and_each_time),
        TEST(a_capture_refuses_what_cannot_be_replayed), TEST(work_that_is_not_ready_lets_other_streams_run),
        TEST(a_failure_of_work_comes_late_and_sticks),
    };
    return cmocka_run_group_tests_name("cuda_emulation", tests, NULL, NULL);
}
